"""Controls as the browser gets them."""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.viz.explore.scene import Choice, Control, Entry


def for_browser(controls: Mapping[str, Control]) -> list[dict[str, Any]]:
    """A choice of one option is left out."""
    return [
        {"name": name, "label": control.label, **_described(control)}
        for name, control in controls.items()
        if not isinstance(control, Choice) or len(control.options) > 1
    ]


def _described(control: Control) -> dict[str, Any]:
    if isinstance(control, Choice):
        key: Callable[[Any], Any] = float if control.slider else str
        return {
            "kind": "slider" if control.slider else "menu",
            "value": key(control.value),
            "options": [[key(value), label] for value, label in control.options.items()],
            "wide": control.wide,
        }
    if isinstance(control, Entry):
        return {"kind": "entry", "value": control.value, "placeholder": control.placeholder}
    return {"kind": "switch", "value": control.value}
