"""Draw a scatter trace: its fill, line, error bars, markers and texts."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from workbench.viz.export.colors import rgba
from workbench.viz.export.error_bars import draw_error_bars
from workbench.viz.export.markers import draw_markers, marker_sizes
from workbench.viz.export.point_texts import draw_texts
from workbench.viz.export.properties import for_each, get
from workbench.viz.export.supported import DASHES, STEPS, Json, UndrawableError, is_list
from workbench.viz.export.surface import Surface
from workbench.viz.export.venues import PIXEL

Points = tuple[np.ndarray, np.ndarray]


def draw_scatter(
    surface: Surface,
    trace: Json,
    x: np.ndarray,
    y: np.ndarray,
    layer: float,
    previous: Points | None,
) -> tuple[Artist, ...]:
    """Returns its key for a legend. "tonexty" fills to `previous`, the scatter trace before it."""
    modes = trace.get("mode", "lines+markers" if len(x) < 20 else "lines").split("+")
    color = _main_color(trace, modes)
    joined = np.isfinite(x + y) if trace.get("connectgaps") else np.ones(len(x), bool)
    key: list[Artist] = []
    if trace.get("fill", "none") != "none":
        key.append(_fill(surface, trace, x[joined], y[joined], color, layer - 5e-5, previous))
    if "lines" in modes:
        style = {
            "color": rgba(color, trace.get("opacity", 1)),
            "linewidth": PIXEL * get(trace, "line.width", 2),
            "linestyle": DASHES[get(trace, "line.dash", "solid")],
        }
        if style["linewidth"]:
            steps = STEPS[get(trace, "line.shape", "linear")]
            surface.axes.plot(x[joined], y[joined], drawstyle=steps, zorder=layer, **style)
            key.append(Line2D([], [], **style))
    draw_error_bars(surface.axes, trace, x, y, color, layer)
    if "markers" in modes:
        key.append(draw_markers(surface, trace, x, y, color, layer + 5e-5))
    if "text" in modes:
        places = for_each(trace.get("textposition"), len(x))
        gaps = 0.65 * marker_sizes(trace, len(x)) + 1 if "markers" in modes else np.zeros(len(x))
        draw_texts(surface, trace, x, y, [place or "middle center" for place in places], gaps)
    surface.axes.update_datalim(np.column_stack([x, y])[np.isfinite(x + y)])
    return tuple(key)


def _main_color(trace: Json, modes: list[str]) -> str:
    """A line and markers each fall back on the other's colour, even if the other is not drawn."""
    line, marker = get(trace, "line.color"), get(trace, "marker.color")
    marker = None if is_list(marker) else marker
    own = (line or marker) if "lines" in modes else (marker or line) if "markers" in modes else None
    return own or trace["default_color"]


def _fill(
    surface: Surface,
    trace: Json,
    x: np.ndarray,
    y: np.ndarray,
    color: str,
    layer: float,
    previous: Points | None,
) -> Patch:
    half = 1 if "fillcolor" in trace else 0.5
    face = rgba(trace.get("fillcolor", color), half * trace.get("opacity", 1))
    if trace["fill"] == "toself":
        outlines = np.split(np.column_stack([x, y]), np.flatnonzero(np.isnan(x + y)))
    else:
        if trace.get("line", {}).get("shape", "linear") != "linear":
            raise UndrawableError(f"the fill under the steps of {trace['name']!r}")
        floor = previous if trace["fill"] == "tonexty" else None
        if floor is None and surface.panel.y.is_log:
            raise UndrawableError(f"the fill of {trace['name']!r} down to zero on a log axis")
        floor_x, floor_y = floor or (x, np.where(np.isnan(y), np.nan, 0))
        outlines = [np.column_stack([np.r_[x, floor_x[::-1]], np.r_[y, floor_y[::-1]]])]
    for outline in outlines:
        corners = outline[np.isfinite(outline).all(axis=1)]
        if len(corners):
            surface.axes.fill(*corners.T, facecolor=face, linewidth=0, zorder=layer)
    return Patch(facecolor=face, linewidth=0)
