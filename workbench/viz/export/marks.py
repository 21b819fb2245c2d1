"""Draw a panel's traces, with Plotly's defaults for whatever they leave unset."""

from matplotlib.artist import Artist

from workbench.viz.export.bar_places import Stacks
from workbench.viz.export.bars import draw_bars
from workbench.viz.export.heatmaps import draw_heatmap
from workbench.viz.export.legends import Key
from workbench.viz.export.scatter import Points, draw_scatter
from workbench.viz.export.surface import Surface

# Plotly layers by type first, and then in the traces' order.
_LAYERS = {"heatmap": 0.2, "bar": 1, "scatter": 2, "scattergl": 2}


def draw_traces(surface: Surface) -> list[Key]:
    """Returns the keys of those that belong in the legend."""
    panel, keys = surface.panel, []
    stacks = Stacks(panel)
    previous: Points | None = None
    for index, trace in enumerate(panel.traces):
        x, y = panel.x.places(trace["x"]), panel.y.places(trace["y"])
        if not len(x):
            continue
        layer = _LAYERS[trace["type"]] + index * 1e-4
        key: tuple[Artist, ...] = ()
        if trace["type"] == "heatmap":
            draw_heatmap(surface, trace, x, y, layer)
        elif trace["type"] == "bar":
            key = draw_bars(surface, trace, x, y, layer, stacks)
        else:
            key = draw_scatter(surface, trace, x, y, layer, previous)
            previous = x, y
        if trace["in_legend"]:
            keys.append((trace, key))
    return keys
