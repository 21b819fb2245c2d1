"""One FigureWidget that shows a series of plain figures.

Each FigureWidget sends the browser its own 5 MB of plotly.js, so an explorer keeps one, and sends
only what differs from the last figure. That also keeps the user's zoom.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import numpy as np
import plotly.graph_objects as go

_CONFIG = {
    "responsive": True,
    "displaylogo": False,
    # That button would upload the user's data.
    "showSendToCloud": False,
    # Plotly's reset goes back to the first figure's ranges, so autoscale stands in for it.
    "modeBarButtonsToRemove": ["resetScale2d", "zoomIn2d", "zoomOut2d"],
    "doubleClick": "autosize",
}


class Mouse(anywidget.AnyWidget):
    """Sends each click and lasso: its `kind`, its `points` by trace, and the figure's `revision`."""

    _esm = Path(__file__).with_name("mouse.js").read_text(encoding="utf-8")


class Canvas:
    def __init__(self, on_gesture: Callable[[dict[str, Any]], None]) -> None:
        self.widget = go.FigureWidget(layout={"template": {}})
        self.widget._config = {**self.widget._config, **_CONFIG}
        self.mouse = Mouse()
        self.mouse.on_msg(self._heard)
        self.box = widgets.Box([self.widget, self.mouse]).add_class("wb-canvas")
        self._on_gesture = on_gesture
        self._traces: list[dict[str, Any]] = []
        self._layout: dict[str, Any] = {}
        self._axes: set[str] = set()
        # False after a lasso, whose marks go only with their traces, or an edit that failed.
        self._editable = False

    def show(self, figure: go.Figure, revision: int) -> None:
        traces = [_sendable(trace.to_plotly_json()) for trace in figure.data]
        # Not `meta`, with which Plotly would read "%{x}" in any label as a template.
        layout = figure.layout.to_plotly_json() | {"editrevision": revision}
        if layout.get("dragmode") != "lasso":
            layout["modebar"] = {"remove": ["select", "lasso"]}
        for name, span in _ranges(layout).items():
            # Fitted to the points, a collapsed cloud would look healthy.
            layout[name]["autorangeoptions"] = {"minallowed": min(span), "maxallowed": max(span)}
        for name in {name for name in layout if name[1:5] == "axis"} - self._axes:
            self._axes.add(name)
            self.widget.layout[name] = {}
            self.widget.layout[name].on_change(partial(self._rescaled, name), "autorange")
        relayout = dict(_differences(self._layout, layout))
        editable = self._editable and "selections" not in self.widget.layout.to_plotly_json()
        self._editable = False
        if editable and _outline(traces) == _outline(self._traces):
            self._edit(traces, relayout)
        else:
            self._replace(traces, relayout, lassoed=not editable)
        if "height" in relayout:
            # A new height also fixes the width, until the figure is told again to follow its box.
            self.widget.plotly_relayout({"autosize": False})
            self.widget.plotly_relayout({"autosize": True})
        self._traces, self._layout, self._editable = traces, layout, True
        # Edits are lost on a page that is still loading, or is reloaded. This resends the whole.
        self.widget._repr_mimebundle_()

    def with_zoom(self, figure: go.Figure) -> go.Figure:
        """A copy of the shown figure, with the user's ranges, and without the series they hid."""
        copy = go.Figure(figure)
        for trace, shown in zip(copy.data, self.widget.data, strict=True):
            trace.visible = shown.visible
        for name, span in _ranges(self._layout).items():
            copy.layout[name].range = now = self.widget.layout[name].range
            if now is not None and not np.allclose(now, span, rtol=1e-6, atol=0):
                # A title that states the scale no longer holds.
                copy.update_annotations({"text": "Zoomed by hand"}, {"name": f"scale{name[5:]}"})
        return copy

    def _replace(
        self, traces: list[dict[str, Any]], relayout: dict[str, Any], *, lassoed: bool
    ) -> None:
        if lassoed:
            # Only changes are sent, and the kernel may not have heard of the outline yet.
            self.widget.plotly_relayout({"selections": []})
            self.widget.plotly_relayout({"selections": None})
        self.widget.data = []
        self.widget.plotly_relayout(relayout)
        self.widget.add_traces([dict(trace) for trace in traces])

    def _edit(self, traces: list[dict[str, Any]], relayout: dict[str, Any]) -> None:
        changes = {
            index: changed
            for index, pair in enumerate(zip(self._traces, traces, strict=True))
            if (changed := dict(_differences(*pair)))
        }
        paths = {path for changed in changes.values() for path in changed}
        restyle = {path: [_at(traces[index], path) for index in changes] for path in paths}
        self.widget.plotly_update(restyle, relayout, list(changes))

    def _rescaled(self, name: str, axis: Any, autorange: Any) -> None:
        """The browser does not say which range it went back to."""
        if autorange and (span := _ranges(self._layout).get(name)):
            self.widget.plotly_relayout({f"{name}.autorange": False, f"{name}.range": span})

    def _heard(self, _: Mouse, gesture: dict[str, Any], buffers: Any) -> None:
        self._editable &= gesture["kind"] != "lasso"
        self._on_gesture(gesture)


def _ranges(layout: dict[str, Any]) -> dict[str, list[float]]:
    axes = {name: own for name, own in layout.items() if name[1:5] == "axis"}
    return {name: list(own["range"]) for name, own in axes.items() if "range" in own}


def _at(properties: Any, path: str) -> Any:
    for key in path.split("."):
        properties = None if properties is None else properties.get(key)
    return properties


def _outline(traces: list[dict[str, Any]]) -> list[tuple[Any, ...]]:
    """Names count, so that a class hidden in the legend does not hide its successor."""
    return [(trace["type"], trace.get("xaxis"), trace.get("name")) for trace in traces]


def _sendable(trace: dict[str, Any]) -> dict[str, Any]:
    """Matrices travel as JSON, which has no NaN."""
    if isinstance(z := trace.get("z"), np.ndarray):
        cells = z.astype(object)
        cells[~np.isfinite(z)] = None
        return {**trace, "z": cells.tolist()}
    return trace


def _differences(
    old: dict[str, Any], new: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Dotted paths with their new values. None removes a property."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if key != "template" and (isinstance(before, dict) or isinstance(after, dict)):
            yield from _differences(before or {}, after or {}, f"{prefix}{key}.")
        elif isinstance(before, np.ndarray) or isinstance(after, np.ndarray):
            if not np.array_equal(before, after):  # type: ignore[arg-type]
                yield prefix + key, after
        elif before != after:
            yield prefix + key, after
