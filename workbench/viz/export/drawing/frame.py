"""A panel's axes: their scales, ranges, lines and grids."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from workbench.core.errors import warn
from workbench.viz.export.drawing.colors import INK, rgba
from workbench.viz.export.panels import Panel
from workbench.viz.export.rich_text import plain_text
from workbench.viz.export.scales import is_number
from workbench.viz.export.supported import DASHES, UndrawableError
from workbench.viz.export.venues import PIXEL

_SIDES = {"x": ("bottom", "top"), "y": ("left", "right")}


def set_scales(axes: Axes, panel: Panel) -> None:
    axes.set_facecolor(rgba(panel.layout.get("plot_bgcolor", "white")))
    axes.set_axisbelow(True)
    for letter in "xy":
        if panel.scale(letter).is_log:
            axes.set(**{f"{letter}scale": "log"})
            _warn_of_lost_points(panel, letter)


def _warn_of_lost_points(panel: Panel, letter: str) -> None:
    for trace in panel.traces:
        places = panel.places(trace, letter)
        # An empty bin has no bar on any axis.
        lost = (places < 0 if trace.get("is_histogram") else places <= 0).sum()
        if lost and trace.get("meta") != "guide":
            warn(
                f"{lost} points of {plain_text(trace['name'])!r} are not above zero, so the log "
                f"{letter} axis cannot show them. Use a linear axis, or say so in the caption."
            )


def set_ranges(axes: Axes, panel: Panel) -> None:
    """Call this once everything is drawn, since a range that is not given follows the contents."""
    axes.autoscale_view()
    for letter, (low, high) in (("x", axes.get_xlim()), ("y", axes.get_ylim())):
        scale = panel.scale(letter)
        if scale.axis.get("rangemode") == "tozero" and not scale.is_log:
            low, high = min(low, 0), max(high, 0)
        if scale.categories:
            low, high = min(low, -0.5), max(high, len(scale.categories) - 0.5)
        ends, automatic = [low, high], scale.axis.get("autorange", False)
        given = scale.axis.get("range", ())
        if not all(end is None or is_number(end) for end in given):
            # Plotly ignores a range that is given by the names of categories.
            given = ()
        # An automatic range keeps the direction of the one that it replaces.
        descends = len(given) == 2 and None not in given and float(given[0]) > float(given[1])
        if automatic == "reversed" or descends:
            ends.reverse()
        for index, end in enumerate(() if automatic else given):
            if end is None:
                continue
            place = float(end)
            if scale.is_log and abs(place) > 300:
                raise UndrawableError(f"a log axis up to 10 to the power {place:g}")
            ends[index] = 10**place if scale.is_log else place
        axes.set(**{f"{letter}lim": ends})


def match_ranges(drawn: Mapping[Panel, Axes]) -> None:
    """Give the axes that match each other one range, which takes in the contents of all."""
    groups: dict[tuple[int, str], list[tuple[Panel, Axes]]] = {}
    for panel, axes in drawn.items():
        for group in filter(None, (panel.x.group, panel.y.group)):
            groups.setdefault((id(panel.layout), group), []).append((panel, axes))
    for (_, group), members in groups.items():
        filled = [axes for panel, axes in members if panel.traces] or [members[0][1]]
        spans = [axes.get_xlim() if group[0] == "x" else axes.get_ylim() for axes in filled]
        ends = [min(map(min, spans)), max(map(max, spans))]
        for _, axes in members:
            axes.set(**{f"{group[0]}lim": ends if spans[0][0] < spans[0][1] else ends[::-1]})


def draw_lines(axes: Axes, panel: Panel) -> None:
    for letter, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        scale = panel.scale(letter)
        properties, visible = scale.axis, scale.axis.get("visible", True)
        axis.set_visible(visible)
        is_styled = "linecolor" in properties or "linewidth" in properties
        has_line = visible and properties.get("showline", is_styled)
        near, far = _SIDES[letter]
        if properties.get("side") == far == "top":
            near, far = far, near
            axes.xaxis.tick_top()
            axes.xaxis.set_label_position("top")
        for side, shown in ((near, True), (far, properties.get("mirror", False))):
            axes.spines[side].set(
                visible=has_line and shown,
                edgecolor=rgba(properties.get("linecolor", properties.get("color", INK))),
                linewidth=PIXEL * properties.get("linewidth", 1),
            )
        is_numeric = scale.categories is None
        if properties.get("showgrid", is_numeric) and not panel.has_heatmap():
            axis.grid(
                color=rgba(properties.get("gridcolor", "#eeeeee")),
                linewidth=PIXEL * properties.get("gridwidth", 1),
                linestyle=DASHES[properties.get("griddash", "solid")],
            )
        if visible and is_numeric and not scale.is_log and properties.get("zeroline", True):
            (axes.axvline if letter == "x" else axes.axhline)(
                0,
                color=rgba(properties.get("zerolinecolor", INK)),
                linewidth=PIXEL * properties.get("zerolinewidth", 1),
                zorder=0.15,
            )


def fixed_shape(axes: Axes, panel: Panel) -> float | None:
    """Height over width, if the units of the two axes are tied together."""
    if panel.y.axis.get("scaleanchor"):
        ratio = panel.y.axis.get("scaleratio", 1)
    elif panel.x.axis.get("scaleanchor"):
        ratio = 1 / panel.x.axis.get("scaleratio", 1)
    else:
        return None
    return float(ratio * axes.get_data_ratio())
