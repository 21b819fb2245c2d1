"""What the words of a report mean. A page defines each in the first section that uses it."""

import re
from typing import NamedTuple

from workbench.viz.figures.labels import readable


class Term(NamedTuple):
    """`pattern` finds the term in a section's text."""

    name: str
    pattern: str
    meaning: str


_TERMS = (
    Term(
        "Points",
        r"\d points|\(points\)",
        "Percentage points: going from 80% to 70% is a drop of 10 points.",
    ),
    Term(
        "95% interval",
        r"95% interval",
        "The range of values that fit the data. With other examples like these, the result could "
        "well lie anywhere in it.",
    ),
    Term(
        "p",
        r"\bp [=<]|\np\n|p-value",
        "How often chance alone would give a result this far out. Under 0.05, we call a difference "
        "shown. “Not shown” does not mean absent: the sample may be too small.",
    ),
    Term(
        "p (by group)",
        r"p \(by group\)",
        "The p-value when related questions count as one. If it is the larger one, it decides.",
    ),
    Term("p (Holm)", r"\(Holm\)", "The p-value, raised to allow for the number of tests made."),
    Term(
        "Best fixed answer",
        r"best fixed answer",
        "The one reply that would score best if it were given to every question. A model that "
        "does not beat it has not shown that it can do the task.",
    ),
    Term(
        "Constant prompt",
        r"constant prompt",
        "Trained vectors in the prompt that are the same for every question. They can teach the "
        "form of an answer, but cannot carry anything that was retrieved.",
    ),
    Term(
        "NLL",
        r"\bNLL\b",
        "Negative log-likelihood: how surprised the model is by the right answer, in a unit called "
        "nats. Lower is better, and a rise of 0.7 halves the right answer's probability. It can "
        "move while the model's answers stay the same.",
    ),
    Term(
        "Noise floor",
        r"noise floor",
        "How far NLL moves from rounding alone. Smaller changes do not count.",
    ),
    Term(
        "Probe",
        r"\b[Pp]robes?\b",
        "A small predictor that is trained to read one property from vectors, and is scored on "
        "examples that it never saw. It shows that the property is there, not that the model uses it.",
    ),
    Term(
        "Validation loss",
        r"validation loss",
        "The model's error on questions that were set aside to watch its training.",
    ),
    Term(
        "Seed",
        r"\bseeds?\b",
        "The number that fixes all random choices. Training with another can give another result.",
    ),
    Term(
        "Bind",
        r"\b[Bb]inds?\b|bound fact",
        "A model binds if it knows which value belongs to which fact: which city is the "
        "birthplace, say, and not just which cities are mentioned (a bag of values).",
    ),
    Term("Donor", r"\bdonors\b", "The other question from which the swap takes its evidence."),
    Term(
        "Cross-validation",
        r"cross-validation",
        "The texts are split into parts (folds), and each is scored by a probe trained on the others.",
    ),
    Term("Ridge", r"ridge probe", "A linear probe, whose weights a penalty keeps small."),
    Term(
        "Cosine",
        r"\b[Cc]osines?\b",
        "How nearly two vectors point the same way: 1 is the same direction, and 0 is unrelated.",
    ),
    Term(
        "AUROC",
        r"AUROC",
        "How often a case with the property is ranked above one without it: 0.5 is chance, and 1 "
        "is always.",
    ),
    Term("R²", r"R²", "The share of a number's variation that is predicted: 0 is none, 1 is all."),
    Term(
        "Retrieval",
        r"\nretrieval\n|\(retrieval",
        "As a probe's score: how often it picks the right text out of up to 20.",
    ),
    Term(
        "Hypernetwork",
        r"hypernetwork",
        "A network that makes a passage's adapter in one step, without training on that passage.",
    ),
    Term(
        "PKS",
        r"\bPKS\b",
        "Parametric knowledge score: how much one layer's feed-forward block changes the model's "
        "guess at the next word. A higher value is read as more use of what the weights hold.",
    ),
    Term(
        "Word F1",
        r"[Ww]ord F1",
        "The overlap between the words of an output and of the right answer, from 0 to 100%.",
    ),
    Term("Exact match", r"[Ee]xact match", "The share of outputs that are just the right answer."),
)
_SCORES = {
    "exact_match": "the share of outputs that are exactly the right answer",
    "has_answer": "the share of outputs that contain the right answer",
    "hit_at_1": "the share of outputs whose first item is a right answer",
    "hit": "the share of outputs in which any item is a right answer",
    "hit_substring": "the share of outputs that contain a right answer, even inside another word",
    "accuracy": "the average share of a question's right answers that its output names",
    "f1": "the average overlap between the answers listed and the right ones",
    "token_f1": "the average overlap between the words of an output and of the right answer",
}
_CONDITIONS = {
    "real": "Nothing is changed.",
    "swap": "The swap: it is made from another question's {evidence}.",
    "shuffle_token": "The whole token is that of another question.",
    "mean_token": "Every question gets the same token, the average of those of the training data.",
    "zero_token": "The token is replaced by zeros.",
    "training_token": "The token is made as it was during training.",
    "scale": "The token's length is changed, and its direction kept.",
    "scale_word": "The token is given the length of a typical word's vector.",
    "residual": "The token's distance from the average token is multiplied by that factor.",
    "random_nodes": "The token is made from a graph whose nodes have random texts.",
    "random_edges": "The token is made from a graph whose edges were rewired.",
    "random_relations": "The token is made from a graph whose edges have random texts.",
    "no_token": "The token is left out of the prompt.",
    "none": "There is no {carrier} at all.",
    "mean": "Every question gets the average of all adapters.",
    "random": "Random adapters of the same size stand in for the trained ones.",
    "constant": "A model that was trained with the same vectors for every question.",
    "majority": "Every question gets the commonest answer of the training data.",
    "best_fixed_answer": "Every question gets the one reply that scores best on these questions.",
}
_ALIASES = {"graph_swap": "swap", "passage_swap": "swap", "other": "swap", "own": "real"}
_BUILT_IN = ("token", "text", "adapter")


def terms_in(text: str) -> list[Term]:
    return [term for term in _TERMS if re.search(term.pattern, text)]


def score_meaning(metric: str) -> str:
    return _SCORES.get(metric, readable(metric))


def condition_meaning(name: str, carrier: str, evidence: str) -> str:
    """`name` is without the prefix notext_."""
    name = _ALIASES.get(name) or re.sub(r"_-?[\d.]+$", "", name)
    # A user's channel may give its own meaning to a name such as "mean".
    ours = carrier in _BUILT_IN or name in ("real", "swap", "majority", "best_fixed_answer")
    if not ours or name not in _CONDITIONS:
        return "A change that the author of this run defined."
    return _CONDITIONS[name].format(carrier=carrier, evidence=evidence)
