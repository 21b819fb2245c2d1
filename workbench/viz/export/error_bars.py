"""Draw the error bars of points and of bars."""

import numpy as np
from matplotlib.axes import Axes

from workbench.viz.export.colors import rgba
from workbench.viz.export.intervals import error_interval
from workbench.viz.export.supported import Json, UndrawableError
from workbench.viz.export.venues import PIXEL


def draw_error_bars(
    axes: Axes, trace: Json, x: np.ndarray, y: np.ndarray, color: str, layer: float
) -> None:
    for letter, values, across in (("x", x, y), ("y", y, x)):
        interval = error_interval(trace, letter, values)
        if interval is None:
            continue
        error = trace[f"error_{letter}"]
        ink = rgba(error.get("color", color), trace.get("opacity", 1))
        width = PIXEL * error.get("thickness", 2)
        draw = axes.hlines if letter == "x" else axes.vlines
        low, high = interval
        if np.isinf(interval).any():
            raise UndrawableError(f"the infinite interval in {trace['name']!r}")
        # An interval with only one known end still has that half.
        start, end = np.where(np.isnan(interval), values, interval)
        draw(across, start, end, colors=[ink], linewidth=width, zorder=layer)
        ends = np.r_[low, high], np.r_[across, across]
        axes.plot(
            *(ends if letter == "x" else ends[::-1]),
            linestyle="none",
            marker="|" if letter == "x" else "_",
            markersize=2 * PIXEL * error.get("width", 4),
            markeredgewidth=width,
            color=ink,
            zorder=layer,
        )
