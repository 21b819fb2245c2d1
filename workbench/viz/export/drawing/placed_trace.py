"""A trace on its axes, and what points, bars and heatmaps share: colours, error bars and texts."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from workbench.viz.export.drawing.colors import INK, ColorScale, color_scale, rgba
from workbench.viz.export.drawing.typesetting import Typesetter
from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import color_values, error_interval, for_each, get, numbers
from workbench.viz.export.supported import Json, UndrawableError, is_list
from workbench.viz.export.venues import PIXEL


@dataclass(frozen=True)
class PlacedTrace:
    """`x` and `y` are its points' places on the axes, and `layer` is Matplotlib's zorder.

    A panel's traces share `color_scales`, which gathers those that were used, for the colour bars.
    """

    axes: Axes
    panel: Panel
    setter: Typesetter
    color_scales: dict[str, ColorScale]
    trace: Json
    x: np.ndarray
    y: np.ndarray
    layer: float

    def each(self, path: str, default: object = None) -> list:
        """A property of the trace, with one value for each point."""
        return for_each(get(self.trace, path, default), len(self.x))

    def color_scale(self) -> ColorScale:
        scale = color_scale(self.trace, self.panel)
        return self.color_scales.setdefault(scale.key, scale)

    def colors(self, default: str) -> np.ndarray:
        """A colour for each marker or bar."""
        if color_values(self.trace) is not None:
            values = numbers(self.each("marker.color"))
            colors = np.array(self.color_scale().mappable.to_rgba(values))
            colors[np.isnan(values)] = rgba(INK)
        elif is_list(color := get(self.trace, "marker.color", default)):
            colors = np.array([rgba(item or INK) for item in self.each("marker.color")])
        else:
            colors = np.tile(rgba(color), (len(self.x), 1))
        colors[:, 3] *= self.opacities()
        return colors

    def opacities(self) -> np.ndarray:
        default = 0.7 if is_list(get(self.trace, "marker.size")) else 1
        given = numbers(self.each("marker.opacity", default))
        return np.nan_to_num(given, nan=1) * self.trace.get("opacity", 1)

    def draw_error_bars(self, color: str) -> None:
        for letter, values, across in (("x", self.x, self.y), ("y", self.y, self.x)):
            interval = error_interval(self.trace, letter, values)
            if interval is None:
                continue
            error = self.trace[f"error_{letter}"]
            ink = rgba(error.get("color", color), self.trace.get("opacity", 1))
            width = PIXEL * error.get("thickness", 2)
            draw = self.axes.hlines if letter == "x" else self.axes.vlines
            if np.isinf(interval).any():
                raise UndrawableError(f"the infinite interval in {self.trace['name']!r}")
            # An interval with only one known end still has that half.
            start, end = np.where(np.isnan(interval), values, interval)
            draw(across, start, end, colors=[ink], linewidth=width, zorder=self.layer)
            caps = interval.ravel(), np.tile(across, 2)
            self.axes.plot(
                *(caps if letter == "x" else caps[::-1]),
                linestyle="none",
                marker="|" if letter == "x" else "_",
                markersize=2 * PIXEL * error.get("width", 4),
                markeredgewidth=width,
                color=ink,
                zorder=self.layer,
            )

    def draw_texts(self, sides: list[str], gaps: np.ndarray, inks: list[str] | None = None) -> None:
        """Each point's text goes on a side of it, such as "top left", at a gap in points.

        `inks` has a colour for each text, for a trace that does not choose one.
        """
        points = zip(self.each("text"), self.x, self.y, sides, gaps, strict=True)
        for index, (text, x, y, side, gap) in enumerate(points):
            if text is None or text == "" or not np.isfinite([x, y]).all():
                continue
            if isinstance(text, float) and text.is_integer():
                text = int(text)
            font = {"color": inks[index]} if inks else {}
            label = self.setter.small(text, font | self.trace.get("textfont", {}))
            right = ("right" in side) - ("left" in side)
            up = ("top" in side) - ("bottom" in side)
            self.axes.annotate(
                label.text,
                (x, y),
                (right * gap, up * gap),
                textcoords="offset points",
                ha=("center", "left", "right")[right],
                va=("center", "bottom", "top")[up],
                alpha=self.trace.get("opacity"),
                **label.style,
            )
