"""Draw facets, which Matplotlib's constrained layout arranges."""

import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from workbench.core.errors import WorkbenchError
from workbench.viz.export.drawing import frame
from workbench.viz.export.drawing.colors import ColorScale
from workbench.viz.export.drawing.legends import Key, PanelLegend
from workbench.viz.export.drawing.marks import draw_panel, style_color_bar
from workbench.viz.export.drawing.ticks import label_axis
from workbench.viz.export.drawing.typesetting import Typesetter
from workbench.viz.export.panels import Grid, Panel
from workbench.viz.export.supported import Json

# All lengths are in points.
_PAD, _WIDEST_NAME, _LOWEST_AXES, _HIGHEST_AXES, _LARGEST_SQUARE = 2, 100, 55, 100, 160
# Ticks and line breaks depend on the axes' size, and the size on them.
_PASSES = 3


def draw_facets(page: Figure, grid: Grid, setter: Typesetter, height: float | None) -> None:
    """`height` is the page's, in inches. Without one, the page is as high as the facets need."""
    columns = sorted({panel.domain("x") for panel in grid.panels})
    rows = sorted({panel.domain("y") for panel in grid.panels}, reverse=True)
    widths, heights = np.diff(columns).ravel(), np.diff(rows).ravel()
    cells = page.add_gridspec(len(rows), len(columns), width_ratios=widths, height_ratios=heights)
    facets = {
        panel: page.add_subplot(
            cells[rows.index(panel.domain("y")), columns.index(panel.domain("x"))]
        )
        for panel in grid.panels
    }
    keys: list[Key] = []
    color_scales: dict[str, tuple[ColorScale, list[Axes]]] = {}
    for panel, axes in facets.items():
        panel_keys, panel_scales = draw_panel(axes, panel, setter)
        keys += panel_keys
        for name, scale in panel_scales.items():
            color_scales.setdefault(name, (scale, []))[1].append(axes)
    frame.match_ranges(facets)
    shapes = _fixed_shapes(facets)
    bars = [
        style_color_bar(page.colorbar(scale.mappable, ax=users, pad=0.02, aspect=25), scale.bar)
        for scale, users in color_scales.values()
        if scale.bar is not None
    ]
    room = 72 * page.get_figwidth() - 2 * _PAD
    turns = {id(trace): turn for turn, trace in enumerate(grid.panels[0].figure_traces)}
    keys.sort(key=lambda key: turns.get(id(key[0]), len(turns)))
    PanelLegend(grid.panels[0], keys, setter).draw(page, room)
    if (title := setter.wrapped(setter.large(grid.title), room)).text:
        page.suptitle(title.text, **title.style)

    engine = ConstrainedLayoutEngine(w_pad=_PAD / 72, h_pad=_PAD / 72, wspace=0.02, hspace=0.02)
    page.set_figheight(height or 2 + 1.5 * len(rows))
    for turn in range(_PASSES + 1):
        for panel, axes in facets.items():
            _label(axes, panel, setter)
        for axes, bar in bars:
            length = _size(axes)[1]
            label_axis(axes.yaxis, bar, setter, length=length, widest=_WIDEST_NAME)
        _lay_out(page, engine)
        if height is None and turn < _PASSES:
            wanted = max(
                _natural_height(axes, panel, setter, shapes) for panel, axes in facets.items()
            )
            lack = wanted - max(_size(axes)[1] for axes in facets.values())
            page.set_figheight(page.get_figheight() + lack * heights.sum() / heights.max() / 72)
    for panel, shape in shapes.items():
        facets[panel].set_box_aspect(shape)


def _fixed_shapes(facets: dict[Panel, Axes]) -> dict[Panel, float]:
    """Height over width, where it is fixed. Express ties the units of only the first facet."""
    shapes = {panel: frame.fixed_shape(axes, panel) for panel, axes in facets.items()}
    shared = {(panel.x.group, panel.y.group): shape for panel, shape in shapes.items() if shape}
    return {
        panel: shape
        for panel, own in shapes.items()
        if (
            shape := own
            or (panel.x.group and panel.y.group and shared.get((panel.x.group, panel.y.group)))
        )
    }


def _size(axes: Axes) -> tuple[float, float]:
    points = 72 / axes.figure.dpi
    return axes.bbox.width * points, axes.bbox.height * points


def _label(axes: Axes, panel: Panel, setter: Typesetter) -> None:
    width, height = _size(axes)
    label_axis(axes.xaxis, panel.x, setter, length=width, widest=_WIDEST_NAME, room=width)
    label_axis(axes.yaxis, panel.y, setter, length=height, widest=_WIDEST_NAME)
    font: Json = panel.title.get("font", {})
    title = setter.wrapped(setter.small(panel.title.get("text", ""), font), width)
    axes.set_title(title.text, pad=3, **title.style)


def _natural_height(
    axes: Axes, panel: Panel, setter: Typesetter, shapes: dict[Panel, float]
) -> float:
    width = _size(axes)[0]
    if panel in shapes:
        return min(width * shapes[panel], _LARGEST_SQUARE)
    lines = max((text.get_text().count("\n") + 1 for text in axes.get_yticklabels()), default=1)
    for_names = len(panel.y.labels()) * setter.small("").size * (0.45 + lines)
    return max(min(0.7 * width, _HIGHEST_AXES), _LOWEST_AXES, for_names)


def _lay_out(page: Figure, engine: ConstrainedLayoutEngine) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "constrained_layout not applied")
        try:
            engine.execute(page)
        except UserWarning:
            raise WorkbenchError(
                "The labels leave no room for the facets. Pass a larger width= or height=, or put "
                "fewer facets in a row with facet_col_wrap= in Plotly Express."
            ) from None
