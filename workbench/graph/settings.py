"""Everything that decides a training run, with presets for a CPU and for the paper's sizes."""

from dataclasses import dataclass, fields
from typing import Any

from workbench.data.embeddings import DEFAULT_TEXT_ENCODER
from workbench.errors import WorkbenchError, check_choice, check_counts, check_rates
from workbench.hub import full_name

ENCODERS = ("transformer", "gat", "gcn")
PROJECTORS = ("sigmoid", "gelu")
GRAPH_FORMATS = ("triples", "csv")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are the "cpu" preset with the graph text."""

    method: str
    text: bool = True
    seed: int = 0

    text_encoder: str = DEFAULT_TEXT_ENCODER
    encoder: str = "transformer"
    layers: int = 2
    heads: int = 4
    width: int = 128
    projector: str = "sigmoid"
    projector_width: int = 256

    graph_format: str = "triples"
    max_graph_tokens: int = 512

    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    batch_size: int = 8
    epochs: int = 10
    max_steps: int | None = 120
    # None validates once an epoch.
    validate_every: int | None = 20
    max_validation: int | None = 96
    patience: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(self, "text_encoder", full_name(self.text_encoder))
        check_choice("encoder", self.encoder, ENCODERS)
        check_choice("projector", self.projector, PROJECTORS)
        check_choice("graph format", self.graph_format, GRAPH_FORMATS)
        sizes = ("layers", "heads", "width", "projector_width", "max_graph_tokens", "batch_size")
        limits = ("epochs", "validate_every", "max_validation", "patience")
        check_counts(**{name: getattr(self, name) for name in sizes + limits})
        if unset := [
            name for name in (*sizes, "epochs", "patience") if getattr(self, name) is None
        ]:
            raise WorkbenchError(f"{unset[0]} must be a whole number, not None.")
        check_counts(minimum=0, seed=self.seed, max_steps=self.max_steps)
        if self.encoder == "transformer" and self.width % self.heads:
            raise WorkbenchError(
                f"width ({self.width}) must be a multiple of heads ({self.heads})."
            )
        check_rates(self.weight_decay, learning_rate=self.learning_rate)


# Without its graph text a row is a third as long, and the token has more to learn.
_CPU_WITHOUT_TEXT = {"learning_rate": 2e-3, "max_steps": 400, "validate_every": 50}
_PAPER = {
    "text_encoder": "sentence-transformers/all-roberta-large-v1",
    "layers": 4,
    "width": 1024,
    "projector_width": 2048,
    "graph_format": "csv",
    "learning_rate": 1e-5,
    "max_steps": None,
    "validate_every": None,
    "max_validation": None,
    "patience": 2,
}


def resolve_settings(
    method: str, preset: str, text: bool, seed: int, overrides: dict[str, Any]
) -> Settings:
    check_choice("preset", preset, ("cpu", "paper"))
    for name in overrides:
        check_choice("setting", name, [field.name for field in fields(Settings)][3:])
    values: dict[str, Any] = {
        **(_PAPER if preset == "paper" else {} if text else _CPU_WITHOUT_TEXT)
    }
    if "epochs" in overrides:
        values["max_steps"] = None  # Or the preset's cap would cut the epochs short unnoticed.
    return Settings(method=method, text=text, seed=seed, **{**values, **overrides})
