"""Draw a panel's contents, with Plotly's defaults for whatever they leave unset."""

from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar

from workbench.viz.export.drawing import frame
from workbench.viz.export.drawing.bars import Stacks, draw_bars
from workbench.viz.export.drawing.boxes import draw_boxes
from workbench.viz.export.drawing.colors import ColorScale, contrasting
from workbench.viz.export.drawing.legends import Key
from workbench.viz.export.drawing.notes import draw_annotation, draw_shape
from workbench.viz.export.drawing.placed_trace import PlacedTrace
from workbench.viz.export.drawing.scatter import draw_scatter
from workbench.viz.export.drawing.typesetting import Typesetter
from workbench.viz.export.panels import Panel
from workbench.viz.export.scales import Scale
from workbench.viz.export.supported import Json, UndrawableError

# Plotly layers by type first, and then in the traces' order.
_LAYERS = {"heatmap": 0.2, "bar": 1, "box": 1.2, "scatter": 2, "scattergl": 2}
# More numbers than this cannot be read on a page.
_MOST_WORDED_CELLS = 1600


def draw_panel(
    axes: Axes, panel: Panel, setter: Typesetter
) -> tuple[list[Key], dict[str, ColorScale]]:
    """Returns the keys that belong in the legend, and the colour scales that were used."""
    frame.set_scales(axes, panel)
    keys, color_scales = _draw_traces(axes, panel, setter)
    for shape in panel.shapes:
        key = draw_shape(axes, panel, shape)
        if shape.get("showlegend") and panel.layout.get("showlegend", True):
            legend = keys[0][0].get("legend", "legend") if keys else "legend"
            keys.append(({**shape, "legend": legend}, key))
    for annotation in panel.annotations:
        draw_annotation(axes, panel, annotation, setter)
    frame.set_ranges(axes, panel)
    frame.draw_lines(axes, panel)
    return keys, color_scales


def style_color_bar(bar: Colorbar, properties: Json) -> tuple[Axes, Scale]:
    """Returns the bar's axes, and the scale to label them by."""
    if bar.solids is not None:
        bar.solids.set(rasterized=False, edgecolor="face", linewidth=0.4)
    bar.ax.spines["outline"].set_linewidth(0.4 * properties.get("outlinewidth", 1))
    return bar.ax, Scale({"ticks": "outside"} | properties, None)


def _draw_traces(
    axes: Axes, panel: Panel, setter: Typesetter
) -> tuple[list[Key], dict[str, ColorScale]]:
    keys, stacks, previous = [], Stacks(panel), None
    color_scales: dict[str, ColorScale] = {}
    for index, trace in enumerate(panel.traces):
        x, y = panel.places(trace, "x"), panel.places(trace, "y")
        if not len(x):
            continue
        layer = _LAYERS[trace["type"]] + index * 1e-4
        placed = PlacedTrace(axes, panel, setter, color_scales, trace, x, y, layer)
        key: tuple[Artist, ...] = ()
        if trace["type"] == "heatmap":
            _draw_heatmap(placed)
        elif trace["type"] == "bar":
            key = draw_bars(placed, stacks)
        elif trace["type"] == "box":
            key = draw_boxes(placed)
        else:
            key = draw_scatter(placed, previous)
            previous = placed
        if trace["in_legend"] or trace["name"] in panel.keyed_names:
            keys.append((trace, key))
    return keys, color_scales


def _draw_heatmap(placed: PlacedTrace) -> None:
    """Cell by cell, so that it stays a vector drawing."""
    trace, panel, x, y = placed.trace, placed.panel, placed.x, placed.y
    mappable, values = placed.color_scale().mappable, trace["z"]
    if panel.x.is_log or panel.y.is_log:
        raise UndrawableError("a heatmap on a log axis")
    for scale, places, cells in zip((panel.y, panel.x), (y, x), values.shape, strict=True):
        # Its cells would spread over the categories that it has no values for.
        if scale.categories and (len(places) != cells or np.ptp(places) >= cells):
            raise UndrawableError("a heatmap that skips some of its axis's categories")
    opacity = trace.get("opacity", 1)
    x_edges, y_edges = _edges(x, values.shape[1]), _edges(y, values.shape[0])
    placed.axes.pcolormesh(
        x_edges,
        y_edges,
        np.ma.masked_invalid(values),
        cmap=mappable.cmap,
        clim=mappable.get_clim(),
        alpha=None if opacity == 1 else opacity,
        # Without an outline, PDF viewers show hairlines between the cells.
        edgecolors="face",
        linewidth=min(0.4, 20 / max(values.shape)) if opacity == 1 else 0,
        zorder=placed.layer,
    )
    if trace.get("texttemplate"):
        _write_in_cells(placed, x_edges, y_edges)


def _write_in_cells(placed: PlacedTrace, x_edges: np.ndarray, y_edges: np.ndarray) -> None:
    values = placed.trace["z"].ravel()
    if len(values) > _MOST_WORDED_CELLS:
        raise UndrawableError(f"a text in each of a heatmap's {len(values):,} cells")
    x, y = np.meshgrid(*((edges[:-1] + edges[1:]) / 2 for edges in (x_edges, y_edges)))
    fills = placed.color_scale().mappable.to_rgba(values)
    texts = [text for row in placed.trace["text"] for text in row]
    # As on screen, the type is smaller where there are many cells.
    font = {"size": 10} if x.shape[1] > 6 else {}
    trace = placed.trace | {"text": texts, "textfont": font | placed.trace.get("textfont", {})}
    replace(placed, trace=trace, x=x.ravel(), y=y.ravel()).draw_texts(
        ["center"] * len(texts), np.zeros(len(texts)), [contrasting(fill) for fill in fills]
    )


def _edges(places: np.ndarray, cells: int) -> np.ndarray:
    steps = np.diff(places)
    if not np.isfinite(places).all() or not ((steps > 0).all() or (steps < 0).all()):
        raise UndrawableError("a heatmap whose rows or columns repeat or are out of order")
    if len(places) > cells:
        return places
    if cells == 1:
        return places[0] + np.array([-0.5, 0.5])
    return np.r_[places[0] - steps[0] / 2, places[:-1] + steps / 2, places[-1] + steps[-1] / 2]
