"""Draw a panel's traces, with Plotly's defaults for whatever they leave unset."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from workbench.viz.export.bars import Stacks, bar_slot
from workbench.viz.export.colors import INK, ColorScale, color_scale, color_values, rgba
from workbench.viz.export.intervals import error_interval
from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import for_each, get, numbers
from workbench.viz.export.supported import (
    DASHES,
    HATCHES,
    MARKERS,
    STEPS,
    Json,
    UndrawableError,
    is_list,
)
from workbench.viz.export.typesetting import Typesetter
from workbench.viz.export.venues import PIXEL

_STROKE_MARKERS = "|_+x"
# Matplotlib draws these smaller than Plotly does, next to a circle of the same size.
_ENLARGED = {"*": 1.45, "^": 1.1, "v": 1.1, "X": 1.2, "P": 1.2, "D": 0.92}
_LARGEST_KEY = 5.5


class Marks:
    """Draws traces in turn, and gathers their legend keys and colour scales."""

    def __init__(self, axes: Axes, panel: Panel, setter: Typesetter) -> None:
        self.axes, self.panel, self.setter = axes, panel, setter
        self.keys: list[tuple[Json, tuple[Artist, ...]]] = []
        self.color_scales: dict[str, ColorScale] = {}
        self._stacks = Stacks(panel)
        self._previous: tuple[np.ndarray, np.ndarray] | None = None

    def draw(self) -> None:
        draw = {"heatmap": self._heatmap, "bar": self._bars}
        for index, trace in enumerate(self.panel.traces):
            x, y = self.panel.x.places(trace["x"]), self.panel.y.places(trace["y"])
            # Plotly layers by type first, and then in the traces' order.
            layer = {"heatmap": 0.2, "bar": 1}.get(trace["type"], 2) + index * 1e-4
            key = draw.get(trace["type"], self._scatter)(trace, x, y, layer) if len(x) else ()
            if trace["in_legend"] and len(x):
                self.keys.append((trace, key))

    def _scale(self, trace: Json) -> ColorScale:
        scale = color_scale(trace, self.panel)
        return self.color_scales.setdefault(scale.key, scale)

    def _colors(self, trace: Json, default: str, count: int) -> np.ndarray:
        """A colour for each marker or bar."""
        values, color = color_values(trace), get(trace, "marker.color", default)
        if values is not None:
            values = numbers(for_each(values, count))
            colors = np.array(self._scale(trace).mappable.to_rgba(values))
            colors[np.isnan(values)] = rgba(INK)
        elif is_list(color):
            colors = np.array([rgba(item or INK) for item in for_each(color, count)])
        else:
            colors = np.tile(rgba(color), (count, 1))
        colors[:, 3] *= _opacities(trace, count)
        return colors

    def _scatter(
        self, trace: Json, x: np.ndarray, y: np.ndarray, layer: float
    ) -> tuple[Artist, ...]:
        modes = trace.get("mode", "lines+markers" if len(x) < 20 else "lines").split("+")
        marker_color = get(trace, "marker.color")
        if is_list(marker_color) or "markers" not in modes:
            marker_color = None
        line_color = get(trace, "line.color") if "lines" in modes else None
        color = line_color or marker_color or trace["default_color"]
        joined = np.isfinite(x + y) if trace.get("connectgaps") else np.ones(len(x), bool)
        key: list[Artist] = []
        if trace.get("fill", "none") != "none":
            key.append(self._fill(trace, x[joined], y[joined], color, layer - 5e-5))
        if "lines" in modes:
            style = {
                "color": rgba(color, trace.get("opacity", 1)),
                "linewidth": PIXEL * get(trace, "line.width", 2),
                "linestyle": DASHES[get(trace, "line.dash", "solid")],
            }
            if style["linewidth"]:
                steps = STEPS[get(trace, "line.shape", "linear")]
                self.axes.plot(x[joined], y[joined], drawstyle=steps, zorder=layer, **style)
                key.append(Line2D([], [], **style))
        self._error_bars(trace, x, y, color, layer)
        if "markers" in modes:
            key.append(self._markers(trace, x, y, color, layer + 5e-5))
        if "text" in modes:
            places = for_each(trace.get("textposition"), len(x))
            gaps = 0.65 * _sizes(trace, len(x)) + 1 if "markers" in modes else np.zeros(len(x))
            self._texts(trace, x, y, [place or "middle center" for place in places], gaps)
        self._include(x, y)
        self._previous = x, y
        return tuple(key)

    def _include(self, x: np.ndarray, y: np.ndarray) -> None:
        self.axes.update_datalim(np.column_stack([x, y])[np.isfinite(x + y)])

    def _fill(self, trace: Json, x: np.ndarray, y: np.ndarray, color: str, layer: float) -> Patch:
        half = 1 if "fillcolor" in trace else 0.5
        face = rgba(trace.get("fillcolor", color), half * trace.get("opacity", 1))
        if trace["fill"] == "toself":
            outlines = np.split(np.column_stack([x, y]), np.flatnonzero(np.isnan(x + y)))
        else:
            if trace.get("line", {}).get("shape", "linear") != "linear":
                raise UndrawableError(f"the fill under the steps of {trace['name']!r}")
            floor = self._previous if trace["fill"] == "tonexty" else None
            if floor is None and self.panel.y.is_log:
                raise UndrawableError(f"the fill of {trace['name']!r} down to zero on a log axis")
            floor_x, floor_y = floor or (x, np.where(np.isnan(y), np.nan, 0))
            outlines = [np.column_stack([np.r_[x, floor_x[::-1]], np.r_[y, floor_y[::-1]]])]
        for outline in outlines:
            corners = outline[np.isfinite(outline).all(axis=1)]
            if len(corners):
                self.axes.fill(*corners.T, facecolor=face, linewidth=0, zorder=layer)
        return Patch(facecolor=face, linewidth=0)

    def _markers(
        self, trace: Json, x: np.ndarray, y: np.ndarray, color: str, layer: float
    ) -> Line2D:
        colors, sizes = self._colors(trace, color, len(x)), _sizes(trace, len(x))
        symbols = np.array([s or "circle" for s in for_each(get(trace, "marker.symbol"), len(x))])
        bubbles = is_list(get(trace, "marker.size"))
        outline = PIXEL * get(trace, "marker.line.width", 1 if bubbles else 0)
        outlines = np.tile(
            rgba(get(trace, "marker.line.color", "white" if bubbles else INK)), (len(x), 1)
        )
        outlines[:, 3] *= _opacities(trace, len(x))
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
            self.axes.scatter(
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

    def _error_bars(
        self, trace: Json, x: np.ndarray, y: np.ndarray, color: str, layer: float
    ) -> None:
        for letter, values, across in (("x", x, y), ("y", y, x)):
            interval = error_interval(trace, letter, values)
            if interval is None:
                continue
            error = trace[f"error_{letter}"]
            ink = rgba(error.get("color", color), trace.get("opacity", 1))
            width = PIXEL * error.get("thickness", 2)
            draw = self.axes.hlines if letter == "x" else self.axes.vlines
            low, high = interval
            if np.isinf(interval).any():
                raise UndrawableError(f"the infinite interval in {trace['name']!r}")
            # An interval with only one known end still has that half.
            start, end = np.where(np.isnan(interval), values, interval)
            draw(across, start, end, colors=[ink], linewidth=width, zorder=layer)
            ends = np.r_[low, high], np.r_[across, across]
            self.axes.plot(
                *(ends if letter == "x" else ends[::-1]),
                linestyle="none",
                marker="|" if letter == "x" else "_",
                markersize=2 * PIXEL * error.get("width", 4),
                markeredgewidth=width,
                color=ink,
                zorder=layer,
            )

    def _texts(
        self, trace: Json, x: np.ndarray, y: np.ndarray, places: list[str], gaps: np.ndarray
    ) -> None:
        texts = for_each(trace.get("text"), len(x))
        for text, *point, place, gap in zip(texts, x, y, places, gaps, strict=True):
            if text is None or text == "" or not np.isfinite(point).all():
                continue
            if isinstance(text, float) and text.is_integer():
                text = int(text)
            label = self.setter.small(text, trace.get("textfont"))
            right = ("right" in place) - ("left" in place)
            up = ("top" in place) - ("bottom" in place)
            self.axes.annotate(
                label.text,
                (point[0], point[1]),
                (right * gap, up * gap),
                textcoords="offset points",
                ha=("center", "left", "right")[right],
                va=("center", "bottom", "top")[up],
                alpha=trace.get("opacity"),
                **label.style,
            )

    def _bars(self, trace: Json, x: np.ndarray, y: np.ndarray, layer: float) -> tuple[Artist, ...]:
        lying = trace.get("orientation") == "h"
        places, lengths = (y, x) if lying else (x, y)
        offset, width = bar_slot(self.panel, trace, "y" if lying else "x")
        bases = self._stacks.add(lying, places, lengths)
        colors = self._colors(trace, trace["default_color"], len(x))
        style: dict[str, Any] = {
            "edgecolor": rgba(get(trace, "marker.line.color", INK), trace.get("opacity", 1)),
            "linewidth": PIXEL * get(trace, "marker.line.width", 0),
        }
        if shape := get(trace, "marker.pattern.shape"):
            overlaid = get(trace, "marker.pattern.fillmode") == "overlay"
            ink = get(trace, "marker.pattern.fgcolor")
            spacing = get(trace, "marker.pattern.size", 8)
            style |= {
                "hatch": HATCHES[shape] * max(1, round(36 / spacing)),
                "hatchcolor": rgba(ink or INK) if ink or overlaid else tuple(colors[0]),
                "hatch_linewidth": 2 * get(trace, "marker.pattern.solidity", 0.3),
            }
            colors[:, 3] *= overlaid
        drawn = np.isfinite(places + lengths)
        (self.axes.barh if lying else self.axes.bar)(
            places[drawn] + offset,
            lengths[drawn],
            width,
            bases[drawn],
            facecolor="none",
            zorder=layer,
            **style,
        )
        for bar, color in zip(self.axes.containers[-1], colors[drawn], strict=True):
            bar.set_facecolor(tuple(color))
        tips = (bases + lengths, places + offset)[:: 1 if lying else -1]
        error = trace.get("error_x" if lying else "error_y", {})
        if bases.any() and "value" in error and error.get("type") != "constant":
            raise UndrawableError(f"error bars in percent on the stacked {trace['name']!r}")
        self._error_bars(trace, tips[0], tips[1], INK, layer + 0.5)
        if trace.get("textposition") != "none":
            stacked = self.panel.layout.get("barmode") in ("stack", "relative")
            position = trace.get("textposition", "auto")
            sides = ("left", "right") if lying else ("bottom", "top")
            where = [sides[int(length >= 0)] for length in lengths]
            if position == "inside" or (stacked and position == "auto"):
                tips = (bases + lengths / 2, places + offset)[:: 1 if lying else -1]
                where = ["center"] * len(x)
            self._texts(trace, tips[0], tips[1], where, np.full(len(x), 1.5))
        return (Patch(facecolor=tuple(colors[0]), **style),)

    def _heatmap(
        self, trace: Json, x: np.ndarray, y: np.ndarray, layer: float
    ) -> tuple[Artist, ...]:
        mappable, values = self._scale(trace).mappable, trace["z"]
        if self.panel.x.is_log or self.panel.y.is_log:
            raise UndrawableError("a heatmap on a log axis")
        opacity = trace.get("opacity", 1)
        self.axes.pcolormesh(
            _edges(x, values.shape[1]),
            _edges(y, values.shape[0]),
            np.ma.masked_invalid(values),
            cmap=mappable.cmap,
            clim=mappable.get_clim(),
            alpha=None if opacity == 1 else opacity,
            # Without an outline, PDF viewers show hairlines between the cells.
            edgecolors="face",
            linewidth=min(0.4, 20 / max(values.shape)) if opacity == 1 else 0,
            zorder=layer,
        )
        return ()


def _opacities(trace: Json, count: int) -> np.ndarray:
    default = 0.7 if is_list(get(trace, "marker.size")) else 1
    own = numbers(for_each(get(trace, "marker.opacity", default), count))
    return np.nan_to_num(own, nan=1) * trace.get("opacity", 1)


def _sizes(trace: Json, count: int) -> np.ndarray:
    return PIXEL * np.nan_to_num(numbers(for_each(get(trace, "marker.size", 6), count)))


def _edges(places: np.ndarray, cells: int) -> np.ndarray:
    steps = np.diff(places)
    if not np.isfinite(places).all() or not ((steps > 0).all() or (steps < 0).all()):
        raise UndrawableError("a heatmap whose rows or columns repeat or are out of order")
    if len(places) > cells:
        return places
    if cells == 1:
        return places[0] + np.array([-0.5, 0.5])
    return np.r_[places[0] - steps[0] / 2, places[:-1] + steps / 2, places[-1] + steps[-1] / 2]
