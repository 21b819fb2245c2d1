"""Draw a box trace: its boxes, side by side by Plotly's rules, and their points."""

from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.patches import Patch

from workbench.viz.export.drawing.colors import rgba
from workbench.viz.export.drawing.placed_trace import PlacedTrace
from workbench.viz.export.drawing.scatter import draw_markers
from workbench.viz.export.matched_axes import position_letter
from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import get
from workbench.viz.export.supported import Json
from workbench.viz.export.venues import PIXEL


def draw_boxes(placed: PlacedTrace) -> tuple[Artist, ...]:
    """Returns the trace's key for a legend."""
    trace, boxes = placed.trace, placed.trace["boxes"]
    if not boxes:
        return ()
    is_lying, opacity = position_letter(trace) == "y", trace.get("opacity", 1)
    offset, width = box_slot(placed.panel, trace)
    color = get(trace, "line.color", get(trace, "marker.color", trace["default_color"]))
    ink = rgba(color, opacity)
    face = rgba(trace["fillcolor"], opacity) if "fillcolor" in trace else (*ink[:3], opacity / 2)
    line = {"color": ink, "linewidth": 0.75 * PIXEL * get(trace, "line.width", 2)}
    patch: Json = {"facecolor": face, "edgecolor": ink, "linewidth": line["linewidth"]}
    centres = np.array([box.place + offset for box in boxes])
    placed.axes.bxp(
        [
            {"q1": box.q1, "med": box.median, "q3": box.q3, "mean": box.mean}
            | dict(zip(("whislo", "whishi", "cilo", "cihi"), box.whiskers + box.notch, strict=True))
            for box in boxes
        ],
        centres,
        widths=width,
        capwidths=width * trace.get("whiskerwidth", 0.5),
        orientation="horizontal" if is_lying else "vertical",
        patch_artist=True,
        shownotches=trace.get("notched", False),
        showmeans=trace.get("boxmean", False),
        meanline=True,
        showfliers=False,
        manage_ticks=False,
        boxprops=patch,
        whiskerprops=line,
        capprops=line,
        medianprops=line,
        meanprops=line | {"linestyle": "dotted"},
        zorder=placed.layer,
    )
    values = np.concatenate([box.points for box in boxes])
    if not len(values):
        return (Patch(**patch),)
    shows_all = trace.get("boxpoints") == "all"
    # Only a point's value means anything, so its jitter need not be the one on screen.
    jitter = np.random.default_rng(0).uniform(-1, 1, len(values))
    shift = trace.get("pointpos", -1.5 * shows_all) + trace.get("jitter", 0.3 * shows_all) * jitter
    places = np.repeat(centres, [len(box.points) for box in boxes]) + shift * width / 2
    x, y = (values, places) if is_lying else (places, values)
    marker = draw_markers(replace(placed, x=x, y=y, layer=placed.layer + 0.5), color)
    # A strip plot is a box plot whose boxes are transparent.
    return (Patch(**patch) if ink[3] or face[3] else marker,)


def box_slot(panel: Panel, trace: Json) -> tuple[float, float]:
    """How far a trace's boxes are from their places, and how wide."""
    if trace.get("width"):
        return 0, trace["width"]
    layout, letter = panel.layout, position_letter(trace)
    boxes = [other for other in panel.traces if other["type"] == "box"]
    places = np.unique([box.place for other in boxes for box in other["boxes"]])
    step = np.diff(places).min() if len(places) > 1 and not panel.scale(letter).categories else 1
    room, offset = step * (1 - layout.get("boxgap", 0.3)), 0.0
    if layout.get("boxmode") == "group":
        # Plotly also counts the boxes of other facets here, which only pushes these off their ticks.
        every = list(map(id, boxes))
        turn, count = panel.offset_group(trace) or (every.index(id(trace)), len(every))
        offset, room = room * ((turn + 0.5) / count - 0.5), room / count
    return offset, room * (1 - layout.get("boxgroupgap", 0.3))
