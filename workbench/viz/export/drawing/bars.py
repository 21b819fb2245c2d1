"""Draw a bar trace: its bars, side by side or on each other by Plotly's rules, and their texts."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.patches import Patch
from plotly.offline import get_plotlyjs_version

from workbench.viz.export.drawing.colors import INK, contrasting, rgba
from workbench.viz.export.drawing.placed_trace import PlacedTrace
from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import get
from workbench.viz.export.supported import Json, UndrawableError
from workbench.viz.export.venues import PIXEL

# Plotly 5's Express gives each colour an offsetgroup, which its plotly.js 2 ignores in stacked bars.
_OFFSETS_IN_ANY_MODE = not get_plotlyjs_version().startswith("2.")


class Stacks:
    """The height reached so far at each place of a panel."""

    def __init__(self, panel: Panel) -> None:
        self._mode = panel.layout.get("barmode")
        self.is_stacked = self._mode in ("stack", "relative")
        self._reached: dict[tuple[bool, float, bool], float] = {}

    def add(self, lying: bool, places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns where each of these bars starts."""
        bases = np.zeros(len(places))
        if self.is_stacked:
            for index, (place, length) in enumerate(zip(places, lengths, strict=True)):
                stack = lying, place, self._mode == "relative" and length < 0
                bases[index] = self._reached.get(stack, 0)
                self._reached[stack] = bases[index] + np.nan_to_num(length)
        return bases


def draw_bars(placed: PlacedTrace, stacks: Stacks) -> tuple[Artist, ...]:
    """Returns the trace's key for a legend."""
    trace, axes = placed.trace, placed.axes
    lying = _is_lying(trace)
    places, lengths = (placed.y, placed.x) if lying else (placed.x, placed.y)
    offset, width = _bar_slot(placed.panel, trace, "y" if lying else "x")
    bases = stacks.add(lying, places, lengths)
    colors = placed.colors(trace["default_color"])
    style: dict[str, Any] = {
        "edgecolor": rgba(get(trace, "marker.line.color", INK), trace.get("opacity", 1)),
        "linewidth": PIXEL * get(trace, "marker.line.width", 0),
    }
    if shape := get(trace, "marker.pattern.shape"):
        overlaid = get(trace, "marker.pattern.fillmode") == "overlay"
        ink = get(trace, "marker.pattern.fgcolor")
        spacing = get(trace, "marker.pattern.size", 8)
        style |= {
            "hatch": shape * max(1, round(36 / spacing)),
            "hatchcolor": rgba(ink or INK) if ink or overlaid else tuple(colors[0]),
            "hatch_linewidth": 2 * get(trace, "marker.pattern.solidity", 0.3),
        }
        colors[:, 3] *= overlaid
    drawn, centres = np.isfinite(places + lengths), places + offset
    draw = axes.barh if lying else axes.bar
    paint: dict[str, Any] = style | {"facecolor": colors[drawn], "zorder": placed.layer}
    draw(centres[drawn], lengths[drawn], width, bases[drawn], **paint)

    def along_bars(share: float | np.ndarray) -> PlacedTrace:
        """The trace with its points moved that far from each bar's base to its tip."""
        reached = bases + share * lengths
        x, y = (reached, centres) if lying else (centres, reached)
        return replace(placed, x=x, y=y, layer=placed.layer + 0.5)

    error = trace.get("error_x" if lying else "error_y", {})
    if bases.any() and "value" in error and error.get("type") != "constant":
        raise UndrawableError(f"error bars in percent on the stacked {trace['name']!r}")
    along_bars(1).draw_error_bars(INK)
    position, gaps = trace.get("textposition", "auto"), np.full(len(places), 1.5)
    is_alone = sum(other["type"] == "bar" for other in placed.panel.traces) == 1 and not bases.any()
    if position == "inside" or (stacks.is_stacked and not is_alone and position == "auto"):
        # A bar of no length has no inside: its text would lie on the edge between two others.
        middles = along_bars(np.where(lengths == 0, np.nan, 0.5))
        middles.draw_texts(["center"] * len(places), gaps, [contrasting(fill) for fill in colors])
    elif position != "none":
        sides = ("left", "right") if lying else ("bottom", "top")
        along_bars(1).draw_texts([sides[int(length >= 0)] for length in lengths], gaps)
    return (Patch(facecolor=tuple(colors[0]), **style),)


def _is_lying(trace: Json) -> bool:
    return trace.get("orientation") == "h"


def _bar_slot(panel: Panel, trace: Json, letter: str) -> tuple[float, float]:
    """How far a trace's bars are from their places, and how wide."""
    layout, scale = panel.layout, panel.scale(letter)
    if scale.is_log:
        raise UndrawableError(f"the bars of {trace['name']!r} along a log axis")
    lying = letter == "y"
    bars = [bar for bar in panel.traces if bar["type"] == "bar" and _is_lying(bar) == lying]
    mode = layout.get("barmode", "group")
    groups = list(dict.fromkeys(bar.get("offsetgroup") or id(bar) for bar in bars))
    several = len({bar.get("offsetgroup") or "" for bar in bars}) > 1
    if mode != "group" and several and _OFFSETS_IN_ANY_MODE:
        raise UndrawableError(f"several offsetgroups with barmode={mode!r}")
    members = [trace] if mode == "overlay" else bars
    places = np.concatenate([panel.places(bar, letter) for bar in members])
    distinct = np.unique(places[np.isfinite(places)])
    step = np.diff(distinct).min() if len(distinct) > 1 and not scale.categories else 1
    if "bins" in trace and len(trace[letter]):
        step = np.ptp(trace["bins"][:, 0])
    room, offset = step * (1 - layout.get("bargap", 0.2)), 0.0
    slot = panel.offset_group(trace)
    if slot is None and len(distinct) < np.isfinite(places).sum():
        slot = groups.index(trace.get("offsetgroup") or id(trace)), len(groups)
    if mode == "group" and slot:
        turn, count = slot
        offset, room = room * ((turn + 0.5) / count - 0.5), room / count
    return offset, trace.get("width", room * (1 - layout.get("bargroupgap", 0)))
