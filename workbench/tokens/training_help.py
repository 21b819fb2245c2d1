"""What the help of `wb.train` says of each setting: which methods have it, and their defaults."""

from dataclasses import fields
from typing import Any

from workbench.core.settings_help import lists_settings
from workbench.tokens.methods.known_methods import METHODS
from workbench.tokens.presets import preset_values
from workbench.tokens.settings import Settings, why_inapplicable

# It has no defaults of its own, so it shows what a preset does to all methods.
_PLAIN_METHOD = "g-retriever"


def _methods_with(setting: str) -> str:
    """A sentence that names the methods that have it or those that lack it, whichever are fewer."""
    lacking = [method for method in METHODS if why_inapplicable(setting, method)]
    having = [method for method in METHODS if method not in lacking]
    if len(having) <= len(lacking):
        return f"Only for {', '.join(having)}."
    return f"Not for {', '.join(lacking)}." if lacking else ""


def _own_defaults(method: str, preset: str, text: bool = True) -> dict[str, Any]:
    return {
        name: value
        for name, value in preset_values(method, preset, text, {}).items()
        if (name, value) not in preset_values(_PLAIN_METHOD, preset, text, {}).items()
    }


def _other_defaults() -> dict[str, dict[str, Any]]:
    changes = {
        'preset="cpu", text=False': preset_values(_PLAIN_METHOD, "cpu", False, {}),
        'preset="paper"': preset_values(_PLAIN_METHOD, "paper", True, {}),
    }
    for method in METHODS:
        own = {preset: _own_defaults(method, preset) for preset in ("cpu", "paper")}
        common = {
            name: value
            for name, value in own["cpu"].items()
            if (name, value) in own["paper"].items()
        }
        changes[f'method="{method}"'] = common
        for preset, values in own.items():
            changes[f'method="{method}", preset="{preset}"'] = {
                name: value for name, value in values.items() if name not in common
            }
        changes[f'method="{method}", preset="cpu", text=False'] = {
            name: value
            for name, value in _own_defaults(method, "cpu", text=False).items()
            if (name, value) not in own["cpu"].items()
        }
    return {arguments: values for arguments, values in changes.items() if values}


lists_training_settings = lists_settings(
    Settings,
    # The first three are arguments of `wb.train` itself.
    {field.name: _methods_with(field.name) for field in fields(Settings)[3:]},
    _other_defaults(),
)
