"""Draw the markers of a scatter trace."""

import numpy as np
from matplotlib.lines import Line2D

from workbench.viz.export.colors import INK, color_values, rgba
from workbench.viz.export.properties import for_each, get, numbers
from workbench.viz.export.supported import MARKERS, Json, UndrawableError, is_list
from workbench.viz.export.surface import Surface, opacities
from workbench.viz.export.venues import PIXEL

_STROKE_MARKERS = "|_+x"
# Matplotlib draws these smaller than Plotly does, next to a circle of the same size.
_ENLARGED = {"*": 1.45, "^": 1.1, "v": 1.1, "X": 1.2, "P": 1.2, "D": 0.92}
_LARGEST_KEY = 5.5


def marker_sizes(trace: Json, count: int) -> np.ndarray:
    return PIXEL * np.nan_to_num(numbers(for_each(get(trace, "marker.size", 6), count)))


def draw_markers(
    surface: Surface, trace: Json, x: np.ndarray, y: np.ndarray, color: str, layer: float
) -> Line2D:
    """Returns their key for a legend."""
    colors, sizes = surface.colors(trace, color, len(x)), marker_sizes(trace, len(x))
    symbols = np.array([s or "circle" for s in for_each(get(trace, "marker.symbol"), len(x))])
    bubbles = is_list(get(trace, "marker.size"))
    outline = PIXEL * get(trace, "marker.line.width", 1 if bubbles else 0)
    outlines = np.tile(
        rgba(get(trace, "marker.line.color", "white" if bubbles else INK)), (len(x), 1)
    )
    outlines[:, 3] *= opacities(trace, len(x))
    keys = []
    for symbol in dict.fromkeys(symbols.tolist()):
        marker, own = MARKERS.get(str(symbol).removesuffix("-open")), symbols == symbol
        if marker is None:
            raise UndrawableError(f"marker.symbol={symbol!r} of {trace['name']!r}")
        face, edge, width = colors[own], outlines[own], outline
        if symbol.endswith("-open"):
            face, edge, width = face * [1, 1, 1, 0], face, outline or 1.2 * PIXEL
        size = sizes[own] * _ENLARGED.get(marker, 1)
        # Given one look for all points, Matplotlib stores the marker once.
        face, edge, size = (a[:1] if (a == a[0]).all() else a for a in (face, edge, size))
        paint = (
            {"facecolors": edge}
            if marker in _STROKE_MARKERS
            else {"facecolors": face, "edgecolors": edge}
        )
        surface.axes.scatter(
            x[own],
            y[own],
            size.squeeze() ** 2,
            marker=marker,
            linewidths=width,
            zorder=layer,
            **paint,
        )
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
