"""Everything that decides a training run, and which settings each method has."""

import os
from dataclasses import dataclass, fields
from typing import Literal

from workbench.core.arguments import plain_number, use_python_numbers
from workbench.core.errors import WorkbenchError, check_choice, check_counts, check_rates
from workbench.core.hub import full_name
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER
from workbench.data.evidence import EVIDENCE, EvidenceName
from workbench.lm.rows import TOKEN_PLACES, TokensAt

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
    """The defaults are the "cpu" preset with the graph text."""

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
    # None validates once an epoch.
    validate_every: int | None = 20
    max_validation: int | None = 96
    patience: int = 3

    pretrain_steps: int = 300
    pretrain_batch_size: int = 32
    pretrain_learning_rate: float = 1e-3
    contrast_target: str = "auto"
    cross_fit: bool = False
    # "published" is the method as its authors have it, where that differs from ours.
    form: str = "workbench"

    sampling_rate: float = 0.3
    masking: str = "learned"
    reconstruction: str = "jepa"

    # The length of each of AMAR's three lists.
    retrieved: int = 4

    kl_weight: float = 2.0
    max_restated_tokens: int = 64

    # The ingredients of "grounded", all off. `hops` is the reach of pooler="attention".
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
