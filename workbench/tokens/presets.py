"""Each method's defaults, for a CPU and at its paper's sizes, and a user's overrides of them."""

from dataclasses import fields
from numbers import Integral
from typing import Any

from workbench.core.errors import WorkbenchError, check_choice
from workbench.tokens.settings import FIRST_FORM, PAPER_TEXT_ENCODER, Settings, why_inapplicable

# Without its graph text a row is a third as long, and the token has more to learn.
_CPU_WITHOUT_TEXT = {"learning_rate": 2e-3, "max_steps": 400, "validate_every": 50}
_PAPER = {
    "text_encoder": PAPER_TEXT_ENCODER,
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
# AGE is validated on its decoder, which lags behind a target that is still learning. So the validation
# loss can rise for a while before it falls, and this patience lasts for all 400 steps.
_AGE_WITHOUT_TEXT = {"patience": 8}
_AGE_PAPER = {"layers": 2, "learning_rate": 1e-4, "patience": 3}
_AMAR = {"lora": True, "lora_on": "ffn", "lora_alpha": 32.0, "prompt_tokens": 4}
_AMAR_PAPER = {"prompt_tokens": 16, "learning_rate": 5e-5, "batch_size": 16, "epochs": 8}
# Without standardised inputs its tokens stay collapsed for longer than a CPU can train.
_AMAR_ON_CPU = {"standardise": True, "learning_rate": 5e-4, "max_steps": 200, "validate_every": 50}
_GRASP = {"lora": True, "tokens_at": "end", "layers": 2, "width": 128, "projector_width": 128}
_GRASP_PAPER = {"learning_rate": 2e-4, "weight_decay": 0.01, "batch_size": 2, "epochs": 3}
_GROUNDED = {
    "standardise": True,
    "projector": "gelu",
    "pooler": "attention",
    "token_norm": 3.0,
    "prompt_tokens": 4,
    "text_dropout": 0.7,
    "edit_share": 0.5,
}
# These go with the attention, and so are left out if another pooler is chosen.
_GROUNDED_ATTENTION = {"teach_attention": True, "copy_slots": 32}
_GROUNDED_ON_CPU = {"learning_rate": 1e-3, "batch_size": 16, "max_steps": 100, "validate_every": 50}
# Restating runs the language model, so it costs far more than two-stage's pretraining.
_RESTATING_ON_CPU = {"pretrain_steps": 100, "pretrain_batch_size": 8}
# By method: its settings in both presets, in "cpu" alone, and in "paper" alone.
_BY_METHOD: dict[str, tuple[dict[str, Any], ...]] = {
    "two-stage": ({"projector": "gelu"}, {}, {}),
    "age": ({}, {}, _AGE_PAPER),
    "amar": (_AMAR, _AMAR_ON_CPU, _AMAR_PAPER),
    "age-amar": (_AMAR | {"pooler": "nodes"}, _AMAR_ON_CPU, _AGE_PAPER | _AMAR_PAPER),
    "grasp": (_GRASP, {}, _GRASP_PAPER),
    "grounded": (_GROUNDED, _GROUNDED_ON_CPU, {}),
    "passage-token": (
        {"evidence": "passages", "projector": "gelu"},
        _RESTATING_ON_CPU,
        {"max_restated_tokens": 180},
    ),
}


def resolve_settings(
    method: str, preset: str, text: bool, seed: int, overrides: dict[str, Any]
) -> Settings:
    check_choice("preset", preset, ("cpu", "paper"))
    for name in overrides:
        check_choice("setting", name, [field.name for field in fields(Settings)][3:])
        if reason := why_inapplicable(name, method):
            raise WorkbenchError(reason)
    values = preset_values(method, preset, text, overrides)
    settings = Settings(method=method, text=text, seed=seed, **{**values, **overrides})
    _check_all_take_effect(settings, overrides)
    return settings


def preset_values(
    method: str, preset: str, text: bool, overrides: dict[str, Any]
) -> dict[str, Any]:
    """What takes the place of the defaults in `Settings`, before the `overrides` do."""
    always, on_cpu, in_paper = _BY_METHOD.get(method, ({}, {}, {}))
    values: dict[str, Any]
    if preset == "paper":
        values = _PAPER | always | in_paper
        if method == "two-stage" and overrides.get("form", "published") == "published":
            values |= {"form": "published", "max_answer_tokens": 32}
        if overrides.get("form") == FIRST_FORM:
            values["patience"] = 2
    else:
        values = ({} if text else _CPU_WITHOUT_TEXT) | always | on_cpu
        if method == "age" and not text and overrides.get("form") != FIRST_FORM:
            values |= _AGE_WITHOUT_TEXT
    if method == "grounded" and overrides.get("pooler", "attention") == "attention":
        values |= _GROUNDED_ATTENTION
    # Whichever of the two is set, the preset's other must not cut it short unnoticed.
    if "epochs" in overrides:
        values["max_steps"] = None
    elif isinstance(overrides.get("max_steps"), Integral):
        values["epochs"] = max(1, overrides["max_steps"])
    return values


def _check_all_take_effect(settings: Settings, overrides: dict[str, Any]) -> None:
    if "slots" in overrides and settings.pooler in ("mean", "nodes", "attention"):
        raise WorkbenchError("slots needs a pooler that takes a count, such as pooler='virtual'.")
    if "slots" in overrides and settings.pool_ratio is not None:
        raise WorkbenchError("slots and pool_ratio both say how many nodes are kept. Give one.")
    if "hops" in overrides and settings.pooler != "attention":
        raise WorkbenchError("hops is the reach of pooler='attention', so it needs that pooler.")
    if overrides.keys() & {"lora_on", "lora_alpha"} and not settings.lora:
        raise WorkbenchError("lora_on and lora_alpha need lora=True.")
    pretraining = [name for name in overrides if name.startswith("pretrain_")]
    if pretraining and settings.method == "g-retriever" and not settings.teach_attention:
        raise WorkbenchError(
            f"{pretraining[0]} applies to two-stage, passage-token and grounded, and to g-retriever "
            "only with teach_attention=True."
        )
