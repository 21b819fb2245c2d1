"""Where bars stand, side by side or on each other, by Plotly's rules."""

import numpy as np

from workbench.viz.export.panels import Panel
from workbench.viz.export.supported import Json, UndrawableError


def bar_slot(panel: Panel, trace: Json, letter: str) -> tuple[float, float]:
    """How far a trace's bars are from their places, and how wide."""
    layout, scale = panel.layout, panel.scale(letter)
    if scale.is_log:
        raise UndrawableError(f"the bars of {trace['name']!r} along a log axis")
    lying = letter == "y"
    bars = [
        other
        for other in panel.traces
        if other["type"] == "bar" and (other.get("orientation") == "h") == lying
    ]
    mode = layout.get("barmode", "group")
    groups = list(dict.fromkeys(other.get("offsetgroup") or id(other) for other in bars))
    if mode != "group" and len({other.get("offsetgroup") or "" for other in bars}) > 1:
        raise UndrawableError(f"several offsetgroups with barmode={mode!r}")
    members = [trace] if mode == "overlay" else bars
    places = np.concatenate([scale.places(other[letter]) for other in members])
    distinct = np.unique(places[np.isfinite(places)])
    step = np.diff(distinct).min() if len(distinct) > 1 and not scale.categories else 1
    room, offset = step * (1 - layout.get("bargap", 0.2)), 0.0
    if mode == "group" and len(distinct) < np.isfinite(places).sum():
        room /= len(groups)
        offset = room * (groups.index(trace.get("offsetgroup") or id(trace)) + 0.5)
        offset -= room * len(groups) / 2
    return offset, trace.get("width", room * (1 - layout.get("bargroupgap", 0)))


class Stacks:
    """The height reached so far at each place of a panel."""

    def __init__(self, panel: Panel) -> None:
        self._mode = panel.layout.get("barmode")
        self._reached: dict[tuple[bool, float, bool], float] = {}

    def add(self, lying: bool, places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns where each of these bars starts."""
        bases = np.zeros(len(places))
        if self._mode in ("stack", "relative"):
            for index, (place, length) in enumerate(zip(places, lengths, strict=True)):
                stack = lying, place, self._mode == "relative" and length < 0
                bases[index] = self._reached.get(stack, 0)
                self._reached[stack] = bases[index] + np.nan_to_num(length)
        return bases
