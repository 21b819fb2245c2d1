"""One panel on the page: its axes, and the title, labels, colour bars and legend around them."""

from dataclasses import dataclass, replace

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from workbench.viz.export.drawing import frame
from workbench.viz.export.drawing.legends import PanelLegend
from workbench.viz.export.drawing.marks import draw_panel, style_color_bar
from workbench.viz.export.drawing.ticks import label_axis
from workbench.viz.export.drawing.typesetting import Typesetter
from workbench.viz.export.panels import Panel
from workbench.viz.export.scales import Scale
from workbench.viz.export.supported import Json

# All lengths are in points.
_WIDEST_NAME = 100
_BAR_WIDTH, _BAR_GAP, _GAP, _WORDED_CELL = 5, 5, 3, 24
_LOWEST_AXES, _HIGHEST_AXES, _LARGEST_SQUARE, _LARGEST_DRAWING = 85, 120, 118, 230


@dataclass(frozen=True)
class Margins:
    """How far the labels reach beyond the axes."""

    left: float
    right: float
    below: float
    above: float


class Cell:
    """Draws its panel when it is made, and is then placed. Positions count from the page's lower left."""

    def __init__(self, page: Figure, panel: Panel, setter: Typesetter, letter: str) -> None:
        self.panel, self._page, self._setter = panel, page, setter
        self.axes = axes = page.add_axes((0, 0, 1, 1))
        keys, color_scales = draw_panel(axes, panel, setter)
        # A matrix needs more room than a map of points, and so does a panel that stands alone.
        self._largest_square = _LARGEST_SQUARE * (1.2 if panel.has_heatmap() or not letter else 1)
        for trace in panel.traces:
            if trace["type"] == "heatmap" and trace.get("texttemplate"):
                self._largest_square = max(
                    self._largest_square, _WORDED_CELL * max(trace["z"].shape)
                )
        self._widest_name = _WIDEST_NAME * min(page.get_figwidth() / 3, 1.4)
        self._y = panel.y
        self.shape = frame.fixed_shape(axes, panel)
        self._legend = PanelLegend(panel, keys, setter)
        with_bars = [scale for scale in color_scales.values() if scale.bar is not None]
        self._bars = [self._color_bar(scale.mappable, scale.bar or {}) for scale in with_bars]
        self._heading = setter.large(panel.title, f"({letter})" if letter else "")
        self._title = page.text(0, 0, "", ha="center", va="top", **self._heading.style)

    def _color_bar(self, colors: ScalarMappable, properties: Json) -> tuple[Axes, Scale]:
        axes = self._page.add_axes((0, 0, 1, 1))
        bar = self._page.colorbar(colors, cax=axes)
        axes.set_axes_locator(None)  # type: ignore[arg-type]
        return style_color_bar(bar, properties)

    def set_leftmost(self, is_leftmost: bool) -> None:
        """A panel that reads its y labels off its neighbour gets its own if it starts a row."""
        self._y = self.panel.y
        if is_leftmost and self.panel.domain("x")[0] > 0:
            self._y = replace(self._y, axis=self._y.axis | {"showticklabels": True})

    def natural_height(self, width: float) -> float:
        """The height that suits axes of this width."""
        if self.shape is not None:
            return min(width * self.shape, self._largest_square * min(max(self.shape, 1), 1.5))
        if not self.panel.y.axis.get("visible", True):
            return min(0.85 * width, _LARGEST_DRAWING)
        if names := self.panel.y.labels():
            labels = self.axes.get_yticklabels()
            lines = max((label.get_text().count("\n") + 1 for label in labels), default=1)
            size = self._setter.small("", self.panel.y.axis.get("tickfont")).size
            # Markers and texts that are set off from their line need room of their own.
            if any(
                (self.panel.places(trace, "y") % 1 > 0).any()
                for trace in self.panel.traces
                if "markers" in trace.get("mode", "")
                or (trace["type"] == "bar" and "text" in trace)
            ):
                lines = max(lines, 2)
            ticks = self.panel.y.tick_places() if self.panel.y.tick_mode == "array" else names
            return max(len(ticks) * size * (0.45 + lines), 65)
        return min(max(0.6 * width, _LOWEST_AXES), _HIGHEST_AXES)

    def _box(self, artist: Artist) -> Bbox:
        pixels = artist.get_tightbbox(self._setter.renderer) or Bbox.null()
        return Bbox(pixels.get_points() * 72 / self._page.dpi)

    def _move(self, axes: Axes, box: Bbox) -> None:
        axes.set_position(Bbox(box.get_points() / (72 * self._page.get_size_inches())))

    def place(self, box: Bbox, span: tuple[float, float]) -> Margins:
        """Put the axes at `box`, in a cell that reaches across `span`, and label them."""
        axes, panel, room = self.axes, self.panel, span[1] - span[0]
        self._move(axes, box)
        if legend := axes.get_legend():
            legend.remove()
        widest = self._widest_name
        label = label_axis(
            axes.xaxis, panel.x, self._setter, length=box.width, widest=widest, room=room
        )
        label_axis(axes.yaxis, self._y, self._setter, length=box.height, widest=widest)
        # A title that is wider than its axes may use the room under the y labels.
        middle = _centred(box, self._setter.width(label), span)
        axes.xaxis.label.set_x((middle - box.x0) / box.width)

        reach = self._reach(axes)
        for bar, scale in self._bars:
            start = max(reach.x1, box.x1) + _BAR_GAP
            self._move(bar, Bbox.from_bounds(start, box.y0, _BAR_WIDTH, box.height))
            label_axis(bar.yaxis, scale, self._setter, length=box.height, widest=widest)
            reach = Bbox.union([reach, self._reach(bar)])
        return Margins(box.x0 - reach.x0, reach.x1 - box.x1, box.y0 - reach.y0, reach.y1 - box.y1)

    def _reach(self, axes: Axes) -> Bbox:
        """The box around the axes and their labels. An axis title's length is left out: it wraps."""
        pixels = axes.get_tightbbox(self._setter.renderer, for_layout_only=True) or axes.bbox
        return Bbox(pixels.get_points() * 72 / self._page.dpi)

    def place_title(self, box: Bbox, span: tuple[float, float], bottom: float) -> float:
        """Stand the title on the height `bottom`. Returns the room that it takes."""
        label = self._setter.wrapped(self._heading, span[1] - span[0])
        size = 72 * self._page.get_size_inches()
        middle = _centred(box, self._setter.width(label), span)
        self._title.set_text(label.text)
        height = self._box(self._title).height + _GAP + 1 if label.text else 0
        self._title.set_position((middle / size[0], (bottom + height) / size[1]))
        return height

    def place_legend(
        self, box: Bbox, span: tuple[float, float], below: float, above: float
    ) -> tuple[float, float]:
        """Draw the legend. Returns the room that it takes under the height `below` and over `above`."""
        side = self._legend.side
        legend = self._legend.draw(self.axes, box.width if side == "inside" else span[1] - span[0])
        if legend is None or side == "inside":
            return 0, 0
        extent = self._box(legend)
        left = _centred(box, extent.width, span) - extent.width / 2
        top = below - _GAP / 2 if side == "below" else above + extent.height + _GAP / 2
        legend.set_bbox_to_anchor(((left - box.x0) / box.width, (top - box.y0) / box.height))
        room = extent.height + _GAP / 2
        return (room, 0) if side == "below" else (0, room)


def _centred(box: Bbox, width: float, span: tuple[float, float]) -> float:
    """The middle of something that is centred on the axes as far as the cell allows."""
    return min(max((box.x0 + box.x1) / 2, span[0] + width / 2), span[1] - width / 2)
