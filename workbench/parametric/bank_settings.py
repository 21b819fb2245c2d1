"""Everything that decides how a bank is trained."""

from dataclasses import dataclass, fields
from typing import Any

from workbench.core.arguments import required_count, use_python_numbers
from workbench.core.errors import check_choice, check_counts, check_rates, warn
from workbench.core.settings_help import lists_settings

_PAPER = {"learning_rate": 3e-4, "steps": None, "max_passage_tokens": 3000}


@dataclass(frozen=True, kw_only=True)
class BankSettings:
    """Everything that decides how a bank is trained. The defaults are the "cpu" preset.

    Attributes:
        seed: Fixes the initial factors and the order of the samples.
        rank: The rank of each adapter's update to a layer.
        alpha: An update is multiplied by this over its rank.
        learning_rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        steps: The training steps of each adapter, with one sample in a step. None goes by `epochs`.
        epochs: The passes over a passage's samples. It counts only if `steps` is None, which it
            becomes if you give `epochs` alone.
        max_passage_tokens: A passage is cut to this many tokens for training.
    """

    seed: int = 0
    rank: int = 2
    alpha: float = 32.0
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    steps: int | None = 8
    epochs: int = 2
    max_passage_tokens: int = 256

    def __post_init__(self) -> None:
        use_python_numbers(self)
        check_counts(
            rank=self.rank or 0,
            steps=self.steps,
            epochs=self.epochs or 0,
            max_passage_tokens=self.max_passage_tokens or 0,
        )
        required_count("seed", self.seed, minimum=0)
        check_rates(self.weight_decay, learning_rate=self.learning_rate, alpha=self.alpha)


# The seed is an argument of its own.
_OVERRIDABLE = [field.name for field in fields(BankSettings)][1:]
lists_bank_settings = lists_settings(
    BankSettings, dict.fromkeys(_OVERRIDABLE, ""), {'preset="paper"': _PAPER}
)


def bank_settings(preset: str, seed: int, overrides: dict[str, Any]) -> BankSettings:
    check_choice("preset", preset, ("cpu", "paper"))
    for name in overrides:
        check_choice("setting", name, _OVERRIDABLE)
    values: dict[str, Any] = dict(_PAPER) if preset == "paper" else {}
    if "epochs" in overrides:
        values["steps"] = None
        if overrides.get("steps") is not None:
            warn("epochs= is not used, as steps= is set. Give only one of them.")
    return BankSettings(seed=seed, **{**values, **overrides})
