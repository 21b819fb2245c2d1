"""Everything that decides a training run, and which settings each method has."""

import os
from dataclasses import dataclass, fields
from typing import Literal

from workbench.core.arguments import plain_number, use_python_numbers
from workbench.core.errors import WorkbenchError, check_choice, check_counts, check_rates
from workbench.core.hub import full_name
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER
from workbench.data.evidence import EVIDENCE, EvidenceName
from workbench.lm.token_places import TOKEN_PLACES, TokensAt

# By default, a soft token's loss and NLL cover this many tokens of the gold answers.
MAX_ANSWER_TOKENS = 64
GRAPH_FORMATS = ("triples", "csv")
PAPER_TEXT_ENCODER = "sentence-transformers/all-roberta-large-v1"
# A setting that starts like this stands for a module of the user's.
OWN_MODULE = "own:"
# AGE as that release had it.
FIRST_FORM = "0.1.0"
AGE_METHODS = ("age", "age-amar")
AMAR_METHODS = ("amar", "age-amar")
# These keep some of the nodes: `slots` of them, or a share of `pool_ratio`.
RANKING_POOLERS = ("topk", "sag", "sagM")
_CHOICES = {
    "evidence": tuple(EVIDENCE),
    "encoder": ("transformer", "gat", "gcn"),
    "pooler": (
        *("mean", "virtual", "diffpool", "mincut"),
        *(*RANKING_POOLERS, "randk", "nodes", "attention"),
    ),
    "lora_on": ("query_value", "ffn"),
    "tokens_at": TOKEN_PLACES,
    "projector": ("sigmoid", "gelu"),
    "graph_format": GRAPH_FORMATS,
    "contrast_target": ("auto", "answer", "graph"),
    "form": ("workbench", "published", FIRST_FORM),
    "masking": ("learned", "random"),
    "reconstruction": ("jepa", "generative"),
}
_GRAPH_METHODS = ("g-retriever", "two-stage", "age", "grounded")
_BASELINES = ("constant", "question-only")
# The constant baseline keeps these, and has the default for the rest of `_ONLY_FOR`.
_NOT_FOR = {
    "passage-token": (
        ("layers", "heads", "width", "graph_format"),
        "which has no graph and no encoder to train. Its size is set by projector_width.",
    ),
    "amar": (
        ("layers", "width", "projector"),
        "which has no graph encoder and no projector. Its sizes follow from the model's width.",
    ),
    "grasp": (("heads", "projector"), "whose attention has one head, and its projector a tanh."),
}
_ONLY_FOR = {
    "encoder": (*_GRAPH_METHODS, "age-amar"),
    **dict.fromkeys(("pooler", "slots", "pool_ratio", "hops"), _GRAPH_METHODS),
    "encoder_relu": _GRAPH_METHODS,
    **dict.fromkeys(("standardise", "edit_share"), (*_GRAPH_METHODS, *AMAR_METHODS, "grasp")),
    "retrieved": AMAR_METHODS,
    **dict.fromkeys(("teach_attention", "copy_slots"), ("g-retriever", "grounded")),
    # Two-stage has a prompt token of its own.
    "prompt_tokens": (
        *("g-retriever", "age", "grounded", "passage-token", "grasp"),
        *(*AMAR_METHODS, *_BASELINES),
    ),
    **dict.fromkeys(
        ("pretrain_steps", "pretrain_batch_size", "pretrain_learning_rate"),
        ("two-stage", "passage-token", "g-retriever", "grounded"),
    ),
    **dict.fromkeys(("contrast_target", "cross_fit"), ("two-stage",)),
    "form": ("two-stage", *AGE_METHODS),
    **dict.fromkeys(("sampling_rate", "masking", "reconstruction"), AGE_METHODS),
    **dict.fromkeys(("kl_weight", "max_restated_tokens"), ("passage-token",)),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decided a training run, as `model.settings` has it.

    The defaults here are those of G-Retriever with the "cpu" preset and the evidence's text.

    Attributes:
        method: How the token is made, such as "g-retriever".
        text: Whether the evidence is also in the prompt as text.
        seed: Fixes all that is random in training.
        evidence: What the examples' evidence is, "graph" or "passages". The method decides that, so
            set it only to train a baseline on passages.
        text_encoder: The name or folder of the Sentence Transformers model that embeds nodes,
            edges, questions and passages.
        encoder: The graph network. "transformer", "gat", "gcn", or a module of your own, which is
            copied and called as `module(x, edge_index)`.
        layers: The number of layers of the graph network.
        heads: The number of attention heads.
        width: The width of the states from which the token is projected.
        pooler: How the nodes' states become tokens. "mean" gives one token. "virtual", "diffpool"
            and "mincut" give `slots` learned summaries. "topk" and "sag" keep the best-scoring
            nodes, "sagM" those and the mean, "randk" random nodes, and "nodes" all of them.
            "attention" weights the nodes by the question. A module of your own is copied and called
            as `module(states, batch)`.
        slots: The number of tokens, for a pooler that takes a count.
        pool_ratio: In place of `slots`, the share of the nodes that "topk", "sag" or "sagM" keeps.
        encoder_relu: Apply a ReLU to the graph network's output, as GRetPool does.
        projector: The activation of the two-layer network that maps a state to a token, "sigmoid"
            or "gelu". Or a module of your own, which is copied and maps to `lm.width`.
        projector_width: The width of the projector's hidden layer.
        lora: Also train a LoRA adapter of rank 8 on the language model.
        lora_on: Where that adapter goes, "query_value" (in the attention) or "ffn".
        lora_alpha: That adapter's update is multiplied by this over its rank.
        tokens_at: "start" puts the tokens before the text, and "end" after the whole prompt.
        graph_format: How a graph is written as text. "triples" lists its facts, and "csv" gives the
            two tables of G-Retriever's code.
        max_graph_tokens: The text of the graph, or of the passages, is cut to this many tokens.
        max_answer_tokens: The loss and the NLL cover this many tokens of the answer. None covers
            all.
        learning_rate: AdamW's learning rate, which stays constant.
        weight_decay: AdamW's weight decay.
        batch_size: The number of examples in a step.
        epochs: The most passes over the training split. If you give this alone, there is no limit
            on steps.
        max_steps: The most steps, or None for no limit. If you give a number alone, there is no
            limit on epochs.
        validate_every: The number of steps between validations. None validates once an epoch.
        max_validation: The most examples to validate on. None uses all.
        patience: Training stops after this many validations in a row that bring no new best loss.
        pretrain_steps: The steps of a first stage. In it "two-stage" aligns its graph network,
            "passage-token" learns to restate passages, and `teach_attention` trains the attention.
        pretrain_batch_size: The number of examples in a step of that first stage.
        pretrain_learning_rate: The learning rate of that first stage.
        contrast_target: What the first stage aligns the graph network with. It is the embedding of
            the "answer" or of the text of the "graph". "auto" takes the graph if there are under 16
            distinct answers.
        cross_fit: Train the two stages on separate halves of the training groups.
        form: "published" follows the method's authors where our "workbench" form departs from them.
            "0.1.0" is AGE as that release had it.
        sampling_rate: The share of a graph's nodes that are key nodes, from which the rest are
            reconstructed.
        masking: Whether the choice of key nodes is "learned" or "random".
        reconstruction: What is reconstructed. "jepa" takes the states of a second, target encoder.
            "generative", the paper's ablation, takes those of the graph network itself.
        retrieved: How many entities, how many relations and how many triples are taken from the
            graph.
        kl_weight: The weight of a second loss, the KL divergence from the model's predictions when
            it reads the passages as text. 0 leaves it out.
        max_restated_tokens: The first stage scores this many tokens of a passage.
        standardise: Apply batch norm to the input embeddings and to what a projector gets, which
            takes away what all examples share.
        hops: With `pooler="attention"`, the most edges in a path that it follows.
        teach_attention: With `pooler="attention"`, first train it to pick the answers' nodes, and
            then freeze it.
        copy_slots: With `pooler="attention"`, add up to this many tokens that spell the names of
            the nodes that it picks.
        token_norm: Scale each projected token to this many times the median norm of a word
            embedding. None leaves it as it is.
        prompt_tokens: The number of further learned tokens, which are the same for all examples.
        text_dropout: The share of training steps whose prompts lack the evidence's text.
        edit_share: The share of training examples in which the answer is changed to another value,
            in the evidence too. They can only be answered by reading it.

    Example:
        >>> model.settings.method
        'g-retriever'
    """

    method: str
    text: bool = True
    seed: int = 0
    evidence: EvidenceName = "graph"

    text_encoder: str = DEFAULT_TEXT_ENCODER
    encoder: str = "transformer"
    layers: int = 2
    heads: int = 4
    width: int = 128
    pooler: str = "mean"
    slots: int = 4
    pool_ratio: float | None = None
    encoder_relu: bool = False
    projector: str = "sigmoid"
    projector_width: int = 256
    lora: bool = False
    lora_on: Literal["query_value", "ffn"] = "query_value"
    lora_alpha: float = 16.0
    tokens_at: TokensAt = "start"

    graph_format: str = "triples"
    max_graph_tokens: int = 512
    max_answer_tokens: int | None = MAX_ANSWER_TOKENS

    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    batch_size: int = 8
    epochs: int = 10
    max_steps: int | None = 120
    validate_every: int | None = 20
    max_validation: int | None = 96
    patience: int = 3

    pretrain_steps: int = 300
    pretrain_batch_size: int = 32
    pretrain_learning_rate: float = 1e-3
    contrast_target: str = "auto"
    cross_fit: bool = False
    form: str = "workbench"

    sampling_rate: float = 0.3
    masking: str = "learned"
    reconstruction: str = "jepa"

    retrieved: int = 4

    kl_weight: float = 2.0
    max_restated_tokens: int = 64

    # The ingredients of "grounded", all off.
    standardise: bool = False
    hops: int = 2
    teach_attention: bool = False
    copy_slots: int = 0
    token_norm: float | None = None
    prompt_tokens: int = 0
    text_dropout: float = 0.0
    edit_share: float = 0.0

    def __post_init__(self) -> None:
        use_python_numbers(self)
        if not isinstance(self.text_encoder, str | os.PathLike):
            raise WorkbenchError(
                "text_encoder must be the name or folder of a Sentence Transformers model, as a run "
                "has to find it again. To embed with a function of your own, use wb.wrap."
            )
        object.__setattr__(self, "text_encoder", full_name(self.text_encoder))
        may_be_zero = ["seed", "max_steps", "copy_slots", "prompt_tokens"]
        if self.method in ("passage-token", "g-retriever", "grounded"):
            may_be_zero.append("pretrain_steps")
        for item in fields(self):
            value = getattr(self, item.name)
            if item.name in _CHOICES and not str(value).startswith(OWN_MODULE):
                check_choice(item.name, value, _CHOICES[item.name])
            if item.type is bool and not isinstance(value, bool):
                raise WorkbenchError(f"{item.name} must be true or false, not {value!r}.")
            if item.type is int and value is None:
                raise WorkbenchError(f"{item.name} must be a whole number, not None.")
            if item.type in (int, int | None):
                check_counts(0 if item.name in may_be_zero else 1, **{item.name: value})
        has_encoder = self.method in _ONLY_FOR["encoder"]
        if has_encoder and self.encoder == "transformer" and self.width % self.heads:
            raise WorkbenchError(
                f"width ({self.width}) must be a multiple of heads ({self.heads})."
            )
        check_rates(
            self.weight_decay,
            learning_rate=self.learning_rate,
            pretrain_learning_rate=self.pretrain_learning_rate,
            sampling_rate=self.sampling_rate,
            lora_alpha=self.lora_alpha,
        )
        plain_number("kl_weight", self.kl_weight, 0, 1000)
        if self.pool_ratio is not None:
            plain_number("pool_ratio", self.pool_ratio, 0.001, 1)
            if self.pooler not in RANKING_POOLERS:
                raise WorkbenchError(
                    f"pool_ratio needs a pooler that ranks nodes: {', '.join(RANKING_POOLERS)}."
                )
        self._check_ingredients()
        needed = "passages" if self.method == "passage-token" else "graph"
        if self.evidence != needed and self.method not in _BASELINES:
            raise WorkbenchError(
                f"{self.method} makes its token from the {needed}, so leave evidence= out. It applies "
                f"to {', '.join(_BASELINES)}."
            )
        if self.sampling_rate >= 1:
            raise WorkbenchError(
                "sampling_rate is the share of key nodes, and must leave some to predict."
            )
        if self.form == FIRST_FORM and self.method != "age":
            raise WorkbenchError(f"form={FIRST_FORM!r} is AGE's. Two-stage had 'workbench' then.")
        if self.method == "age" and self.pooler == "virtual":
            raise WorkbenchError(
                "AGE aggregates over the original edges, and so cannot add virtual nodes."
            )

    def _check_ingredients(self) -> None:
        plain_number("text_dropout", self.text_dropout, 0, 1)
        plain_number("edit_share", self.edit_share, 0, 1)
        if self.token_norm is not None:
            plain_number("token_norm", self.token_norm, 0.001, 1000)
        for name in ("teach_attention", "copy_slots"):
            if getattr(self, name) and self.pooler != "attention":
                raise WorkbenchError(f"{name} needs pooler='attention'.")

    def _as_constant(self) -> "Settings":
        """The constant baseline that is trained the same way."""
        defaults = {
            item.name: item.default
            for item in fields(self)
            if "constant" not in _ONLY_FOR.get(item.name, ("constant",))
        }
        projector = "gelu" if self.projector.startswith(OWN_MODULE) else self.projector
        return Settings(**{**vars(self), **defaults, "method": "constant", "projector": projector})


def why_inapplicable(name: str, method: str) -> str:
    """Why the method has no such setting, or nothing if it has."""
    if method not in _ONLY_FOR.get(name, (method,)):
        return f"{name} applies to {', '.join(_ONLY_FOR[name])}, not to {method}."
    lacking, reason = _NOT_FOR.get(method, ((), ""))
    return f"{name} does not apply to {method}, {reason}" if name in lacking else ""
