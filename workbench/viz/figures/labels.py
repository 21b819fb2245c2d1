"""The plain label of each code name, for figures, reports and papers. Tables keep the code names."""

import re

# A word that means different things in different tables has its subject in front: see `readable`.
LABELS = {
    # Conditions of an examination or a token audit.
    "real": "own evidence",
    "swap": "another's evidence",
    "graph_swap": "another graph",
    "passage_swap": "other passages",
    "shuffle_token": "another's token",
    "mean_token": "average token",
    "zero_token": "all-zero token",
    "training_token": "token as in training",
    "scale": "token halved",
    "scale_word": "token at word length",
    "residual": "deviation \N{MULTIPLICATION SIGN} 10",
    "random_nodes": "random nodes",
    "random_edges": "rewired edges",
    "random_relations": "random relations",
    "empty_question": "empty question",
    # Baselines.
    "no_token": "no token",
    "constant": "constant prompt",
    "majority": "commonest answer",
    "best_fixed_answer": "best fixed answer",
    # Edit tests.
    "answer_edit": "answer edited",
    "distractor_edit": "other fact edited",
    "binding": "two facts exchanged",
    "conflict": "only the text edited",
    # Removing a direction.
    "direction:real": "nothing removed",
    "direction:removed": "direction removed",
    "direction:erased": "concept erased",
    # Arms of parametric RAG, and their stress tests.
    "vanilla": "no retrieval",
    "t_rag": "T-RAG",
    "p_rag": "P-RAG",
    "pt_rag": "PT-RAG",
    "dyp_rag": "DyP-RAG",
    "dypt_rag": "DyPT-RAG",
    "noise:clean": "none replaced",
    "noise:last": "last replaced",
    "noise:first": "first replaced",
    "noise:all": "all replaced",
    "adapters:own": "own adapters",
    "adapters:real": "own adapters",
    "adapters:other": "another's adapters",
    "adapters:swap": "another's adapters",
    "adapters:mean": "average adapter",
    "adapters:random": "random adapters",
    "adapters:none": "no adapters",
    "token:none": "no token",
    "text:real": "own text",
    "text:swap": "another's text",
    "text:none": "no text",
    "channels:none": "no evidence",
    "channels:text": "own text",
    "channels:token": "own token",
    "channels:adapters": "own adapters",
    "text_other": "another's text",
    "token_other": "another's token",
    "adapters_other": "another's adapters",
    # Stages on the way to a token.
    "node_features": "node features",
    "question_features": "question features",
    "passage_features": "passage features",
    "node_states": "node states",
    "encoder_output": "encoder output",
    "projector_hidden": "inside the projector",
    "soft_token": "soft token",
    # What probes try to read.
    "answer_prior": "question's answer",
    "graph_entities": "graph's entities",
    "graph_relations": "graph's relations",
    "graph_size": "graph's size",
    "graph_text": "graph's text",
    "graph_answer": "graph's answer",
    "passage_words": "passage's words",
    "passage_length": "passage's length",
    "passage_text": "passage's text",
    "passage_answer": "passage's answer",
    "bag_of_nodes": "bag of nodes",
    # Metrics.
    "exact_match": "exact match",
    "has_answer": "contains the answer",
    "token_f1": "word F1",
    "f1": "F1",
    "hit_at_1": "Hit@1",
    "hit_substring": "hit as a substring",
    "balanced_accuracy": "balanced accuracy",
    "auroc": "AUROC",
    "r2": "R²",
    "nll": "NLL",
    "pks": "PKS",
    # Other columns.
    "delta": "change in score",
    "nll_delta": "change in NLL",
    "p_value": "p",
    "p_holm": "p (Holm)",
    "p_groups": "p (by group)",
    "nll_p_value": "p of NLL",
    "outputs_changed": "outputs changed",
    "output_tokens": "output tokens",
    "evidence_cut": "evidence cut off",
    "output_cut": "output cut off",
    "score_without_text": "score without the text",
    "used_by_score": "used, by score",
    "used_by_nll": "used, by NLL",
    "needs_edges": "needs the edges",
    "above_untrained": "above untrained",
    "control_score": "control task",
    "memorisation_ratio": "memorisation ratio",
    "log_probability": "log-probability",
    "residual_ratio": "residual ratio",
    "effective_rank": "effective rank",
    "participation_ratio": "participation ratio",
    "common_share": "common share",
    "train_loss": "training loss",
    "validation_loss": "validation loss",
    "bytes_per_passage": "bytes per passage",
    "shared_bytes": "shared bytes",
    "training_seconds_per_passage": "training seconds per passage",
    "seconds_per_question": "seconds per question",
}
_WITH_FACTOR = re.compile(r"(scale|residual)_(-?\d+(?:\.\d+)?)")


def readable(name: str, *, of: str = "") -> str:
    """The plain label of a condition, arm, stage, probe target, metric or column.

    It is for the workbench's own names: a user's label that happens to be "real" would change too.

    Args:
        name: A code name, as it stands in a result's table.
        of: The subject of the table, which decides what words such as "none" and "other" mean:
            "token", "text", "adapters", "channels" or "direction".

    Returns:
        The label, as plain text. A name that is not known comes back unchanged.

    Example:
        >>> from workbench.viz.figures.labels import readable
        >>> readable("notext_graph_swap"), readable("none", of="adapters"), readable("my_control")
        ('another graph, no text', 'no adapters', 'my_control')
    """
    if label := LABELS.get(f"{of}:{name}") or LABELS.get(name):
        return label
    if name.startswith("notext_"):
        return f"{readable(name.removeprefix('notext_'), of=of)}, no text"
    if match := _WITH_FACTOR.fullmatch(name):
        scaled = "token" if match[1] == "scale" else "deviation"
        return f"{scaled} \N{MULTIPLICATION SIGN} {match[2]}"
    if of == "direction" and name.startswith("random_"):
        return f"random direction {name.removeprefix('random_')}"
    arm, _, level = name.partition("/")
    if arm in LABELS and f"noise:{level}" in LABELS:
        return f"{LABELS[arm]}, {LABELS[f'noise:{level}']}"
    return name
