"""Draw a scatter trace: its fill, line, error bars, markers and texts."""

from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from workbench.viz.export.drawing.colors import INK, rgba
from workbench.viz.export.drawing.placed_trace import PlacedTrace
from workbench.viz.export.properties import color_values, get, numbers
from workbench.viz.export.supported import DASHES, MARKERS, STEPS, Json, UndrawableError, is_list
from workbench.viz.export.venues import PIXEL

_STROKE_MARKERS = "|_+x"
# Matplotlib draws these smaller than Plotly does, next to a circle of the same size.
_ENLARGED = {"*": 1.45, "^": 1.1, "v": 1.1, "X": 1.2, "P": 1.2, "D": 0.92}
_LARGEST_KEY = 5.5
# A fill lies this far under its line, and markers this far over it: half the way to the next trace.
_STEP = 5e-5


def draw_scatter(placed: PlacedTrace, previous: PlacedTrace | None) -> tuple[Artist, ...]:
    """Returns the trace's key for a legend. "tonexty" fills to `previous`, the scatter before it."""
    trace, axes, x, y = placed.trace, placed.axes, placed.x, placed.y
    modes = trace.get("mode", "lines+markers" if len(x) < 20 else "lines").split("+")
    color = _main_color(trace, modes)
    joined = np.isfinite(x + y) if trace.get("connectgaps") else np.ones(len(x), bool)
    line = replace(placed, x=x[joined], y=y[joined])
    key: list[Artist] = []
    if trace.get("fill", "none") != "none":
        key.append(_fill(line, color, previous))
    if "lines" in modes:
        style = {
            "color": rgba(color, trace.get("opacity", 1)),
            "linewidth": PIXEL * get(trace, "line.width", 2),
            "linestyle": DASHES[get(trace, "line.dash", "solid")],
        }
        if style["linewidth"]:
            steps = STEPS[get(trace, "line.shape", "linear")]
            axes.plot(line.x, line.y, drawstyle=steps, zorder=placed.layer, **style)
            key.append(Line2D([], [], **style))
    placed.draw_error_bars(color)
    if "markers" in modes:
        key.append(draw_markers(placed, color))
    if "text" in modes:
        gaps = 0.65 * _marker_sizes(placed) + 1 if "markers" in modes else np.zeros(len(x))
        placed.draw_texts([side or "middle center" for side in placed.each("textposition")], gaps)
    axes.update_datalim(np.column_stack([x, y])[np.isfinite(x + y)])
    return tuple(key)


def _main_color(trace: Json, modes: list[str]) -> str:
    """A line and markers each fall back on the other's colour, even if the other is not drawn."""
    line, marker = get(trace, "line.color"), get(trace, "marker.color")
    marker = None if is_list(marker) else marker
    if "lines" in modes:
        return line or marker or trace["default_color"]
    return ("markers" in modes and (marker or line)) or trace["default_color"]


def _fill(placed: PlacedTrace, color: str, previous: PlacedTrace | None) -> Patch:
    trace, x, y = placed.trace, placed.x, placed.y
    half = 1 if "fillcolor" in trace else 0.5
    face = rgba(trace.get("fillcolor", color), half * trace.get("opacity", 1))
    if trace["fill"] == "toself":
        outlines = np.split(np.column_stack([x, y]), np.flatnonzero(np.isnan(x + y)))
    else:
        if get(trace, "line.shape", "linear") != "linear":
            raise UndrawableError(f"the fill under the steps of {trace['name']!r}")
        floor = (previous.x, previous.y) if previous and trace["fill"] == "tonexty" else None
        if floor is None and placed.panel.y.is_log:
            raise UndrawableError(f"the fill of {trace['name']!r} down to zero on a log axis")
        floor_x, floor_y = floor or (x, np.where(np.isnan(y), np.nan, 0))
        outlines = [np.column_stack([np.r_[x, floor_x[::-1]], np.r_[y, floor_y[::-1]]])]
    for outline in outlines:
        corners = outline[np.isfinite(outline).all(axis=1)]
        if len(corners):
            placed.axes.fill(*corners.T, facecolor=face, linewidth=0, zorder=placed.layer - _STEP)
    return Patch(facecolor=face, linewidth=0)


def _marker_sizes(placed: PlacedTrace) -> np.ndarray:
    return PIXEL * np.nan_to_num(numbers(placed.each("marker.size", 6)))


def draw_markers(placed: PlacedTrace, color: str) -> Line2D:
    """Returns their key for a legend."""
    trace, layer = placed.trace, placed.layer + _STEP
    colors, sizes = placed.colors(color), _marker_sizes(placed)
    symbols = np.array([symbol or "circle" for symbol in placed.each("marker.symbol")])
    bubbles = is_list(get(trace, "marker.size"))
    outline = PIXEL * get(trace, "marker.line.width", 1 if bubbles else 0)
    outline_color = get(trace, "marker.line.color", "white" if bubbles else INK)
    outlines = np.tile(rgba(outline_color), (len(colors), 1))
    outlines[:, 3] *= placed.opacities()
    keys = []
    for symbol in dict.fromkeys(symbols.tolist()):
        marker, chosen = MARKERS.get(str(symbol).removesuffix("-open")), symbols == symbol
        if marker is None:
            raise UndrawableError(f"marker.symbol={symbol!r} of {trace['name']!r}")
        face, edge, width = colors[chosen], outlines[chosen], outline
        if symbol.endswith("-open"):
            face, edge, width = face * [1, 1, 1, 0], face, outline or 1.2 * PIXEL
        size = sizes[chosen] * _ENLARGED.get(marker, 1)
        # Given one look for all points, Matplotlib stores the marker once.
        face, edge, size = (a[:1] if (a == a[0]).all() else a for a in (face, edge, size))
        paint: Json = {"facecolors": edge}
        if marker not in _STROKE_MARKERS:
            paint = {"facecolors": face, "edgecolors": edge}
        x, y, areas = placed.x[chosen], placed.y[chosen], size.squeeze() ** 2
        placed.axes.scatter(x, y, areas, marker=marker, linewidths=width, zorder=layer, **paint)
        # One colour cannot stand for a scale, so the key of such a trace shows only its symbol.
        is_scaled = color_values(trace) is not None and not symbol.endswith("-open")
        keys.append(
            Line2D(
                [],
                [],
                linestyle="none",
                marker=marker,
                markersize=min(size[0], _LARGEST_KEY * _ENLARGED.get(marker, 1)),
                markerfacecolor="#bbbbbb" if is_scaled else tuple(face[0]),
                markeredgecolor=tuple(edge[0]),
                markeredgewidth=width,
            )
        )
    return keys[0]
