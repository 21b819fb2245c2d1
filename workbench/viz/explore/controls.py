"""The row of controls, which follows each view and reports what the user changes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ipywidgets as widgets

from workbench.viz.explore.scene import Choice, Control, Entry, Settings


class Toolbar:
    def __init__(self, on_change: Callable[[Settings], None]) -> None:
        self.box = widgets.HBox().add_class("wb-controls")
        self.widgets: dict[str, widgets.ValueWidget] = {}
        self._on_change = on_change
        self._following = False

    def show(self, controls: Mapping[str, Control]) -> None:
        self._following = True
        try:
            for name, control in controls.items():
                if name not in self.widgets:
                    self.widgets[name] = _widget(control)
                    self.widgets[name].observe(partial(self._changed, name), "value")
                _follow(self.widgets[name], control)
        finally:
            self._following = False
        self.box.children = [
            self.widgets[name]
            for name, control in controls.items()
            if not isinstance(control, Choice) or len(control.options) > 1
        ]

    def _changed(self, name: str, change: Any) -> None:
        if not self._following:
            self._on_change({name: change["new"]})


def _widget(control: Control) -> widgets.ValueWidget:
    """Descriptions are typeset as mathematics, so only our own words may go there."""
    if isinstance(control, Choice):
        kind = widgets.SelectionSlider if control.slider else widgets.Dropdown
        widget = kind(description=control.label, options=_options(control))
        return widget.add_class("wb-wide") if control.wide else widget
    if isinstance(control, Entry):
        return widgets.Text(
            description=control.label, placeholder=control.placeholder, continuous_update=False
        )
    return widgets.Checkbox(description=control.label, indent=False)


def _follow(widget: widgets.ValueWidget, control: Control) -> None:
    with widget.hold_sync():
        if isinstance(control, Choice) and widget.options != (options := _options(control)):
            widget.options = options
        widget.value = control.value


def _options(choice: Choice) -> tuple[tuple[str, Any], ...]:
    return tuple((label, value) for value, label in choice.options.items())
