"""The allow-list: which of Plotly's properties are drawn, and which cannot change a printed figure."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError

Json = dict[str, Any]


class UndrawableError(WorkbenchError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"PDF, SVG and PNG export cannot draw {what}. Take it out of the figure, or export to "
            ".html, which Plotly draws itself."
        )


# A property takes one value, a list of values, one of a set of values, or is without effect in print.
ONE, MANY, IDLE = "one", "many", "idle"
Rules = Mapping[str, str | Collection[Any]]

MARKERS = {
    "circle": "o",
    "square": "s",
    "diamond": "D",
    "cross": "P",
    "x": "X",
    "triangle-up": "^",
    "triangle-down": "v",
    "triangle-left": "<",
    "triangle-right": ">",
    "pentagon": "p",
    "hexagon": "h",
    "octagon": "8",
    "star": "*",
    "diamond-tall": "d",
    "line-ns": "|",
    "line-ew": "_",
    "cross-thin": "+",
    "x-thin": "x",
}
DASHES = {
    "solid": "solid",
    "dot": (0, (1, 1.8)),
    "dash": (0, (4.5, 3)),
    "longdash": (0, (8, 3)),
    "dashdot": (0, (4.5, 2, 1, 2)),
    "longdashdot": (0, (8, 2, 1, 2)),
}
STEPS = {"linear": "default", "hv": "steps-post", "vh": "steps-pre", "hvh": "steps-mid"}


def _all(rule: str, names: str) -> Rules:
    return dict.fromkeys(names.split(), rule)


def _under(prefix: str, rules: Rules) -> Rules:
    return {f"{prefix}.{name}": rule for name, rule in rules.items()}


_FONT: Rules = {
    **_all(ONE, "size color family"),
    "weight": ("normal", "bold"),
    "style": ("normal", "italic"),
}
_TITLE: Rules = {"text": ONE, **_under("font", _FONT)}
_LINE: Rules = {**_all(ONE, "color width"), "dash": DASHES}
_TICKS: Rules = {
    **_all(MANY, "tickvals ticktext"),
    **_all(ONE, "dtick tick0 nticks tickformat tickprefix ticksuffix showticklabels"),
    **_all(ONE, "ticks tickcolor"),
    **_under("tickfont", _FONT),
    **_under("title", _TITLE),
    "tickmode": ("auto", "linear", "array"),
    "exponentformat": ("power", "e", "none"),
}
# Positions and sizes on screen are idle, because the page is laid out anew for the venue.
_COLOUR_SCALE: Rules = {
    "colorscale": MANY,
    **_all(ONE, "reversescale showscale autocolorscale"),
    **_under("colorbar", {**_TICKS, "outlinewidth": ONE}),
    **_under("colorbar", _all(IDLE, "thickness len x y xanchor yanchor xpad ypad title.side")),
}
_COLOUR_RANGE: Rules = _all(ONE, "cmin cmax cmid cauto")
_MARKER: Rules = {
    **_COLOUR_SCALE,
    **_COLOUR_RANGE,
    **_all(MANY, "color opacity"),
    **_all(ONE, "coloraxis line.color line.width"),
}
_ERRORS: Rules = {
    **_all(MANY, "array arrayminus"),
    **_all(ONE, "visible symmetric color thickness width value valueminus"),
    "type": ("data", "constant", "percent"),
}
_TRACE: Rules = {
    **_all(MANY, "x y"),
    **_all(ONE, "type name visible opacity showlegend legend legendrank xaxis yaxis"),
    **_all(IDLE, "uid ids meta customdata uirevision legendgroup selected unselected"),
    **_all(IDLE, "hoverinfo hoverlabel hovertext hovertemplate hoveron hoverongaps"),
    **_all(IDLE, "xhoverformat yhoverformat zhoverformat"),
}
_POINTS: Rules = {
    **_TRACE,
    **_under("marker", _MARKER),
    **_under("error_x", _ERRORS),
    **_under("error_y", _ERRORS),
    **_under("textfont", _FONT),
    "text": MANY,
    "texttemplate": ONE,
}
_BAR_LOOK: Rules = {
    **_all(ONE, "orientation offsetgroup alignmentgroup texttemplate"),
    **_all(ONE, "marker.pattern.fgcolor marker.pattern.size marker.pattern.solidity"),
    "marker.pattern.shape": ("", "/", "\\", "x", "-", "|", "+", "."),
    "marker.pattern.fillmode": ("overlay", "replace"),
    "textposition": ("auto", "inside", "outside", "none"),
}
_ONE_MARKER: Rules = _under("marker", _all(ONE, "color opacity line.color line.width"))
_BINS: Rules = _all(ONE, "start end size")
_SCATTER: Rules = {
    **_POINTS,
    **_under("line", {**_LINE, "shape": STEPS}),
    **_all(MANY, "marker.size marker.symbol textposition"),
    **_all(ONE, "mode fillcolor connectgaps"),
    "cliponaxis": (True,),
    "fill": ("none", "toself", "tozeroy", "tonexty"),
    # These matter only with a stack group or a fill pattern's shape, which are refused.
    **_all(IDLE, "orientation fillpattern.fillmode fillpattern.size fillpattern.solidity"),
}
TRACES: dict[str, Rules] = {
    "scatter": _SCATTER,
    "scattergl": _SCATTER,
    "bar": {**_POINTS, **_BAR_LOOK, "width": ONE},
    "histogram": {
        **_TRACE,
        **_BAR_LOOK,
        **_ONE_MARKER,
        **_under("textfont", _FONT),
        **_under("xbins", _BINS),
        **_under("ybins", _BINS),
        **_all(ONE, "nbinsx nbinsy bingroup histfunc histnorm"),
        **_all(ONE, "cumulative.enabled cumulative.direction"),
        "cumulative.currentbin": ("include",),
        # Templates style a colour bar, which one colour never has.
        "marker.colorbar": IDLE,
    },
    "box": {
        **_TRACE,
        **_ONE_MARKER,
        **_all(ONE, "x0 y0 orientation offsetgroup alignmentgroup width whiskerwidth"),
        **_all(ONE, "quartilemethod notched jitter pointpos"),
        **_all(ONE, "line.color line.width fillcolor marker.size marker.symbol"),
        "boxpoints": ("outliers", "all", False),
        "boxmean": (True, False),
        "text": IDLE,
    },
    "heatmap": {
        **_TRACE,
        **_COLOUR_SCALE,
        **_all(ONE, "zmin zmax zmid zauto coloraxis"),
        "z": MANY,
        "showlegend": (False,),
        "zsmooth": (False,),
        **_under("textfont", _FONT),
        "text": MANY,
        "texttemplate": ONE,
    },
}
AXIS: Rules = {
    **_TICKS,
    **_all(MANY, "range domain categoryarray labelalias"),
    **_all(ONE, "visible anchor matches tickangle color scaleanchor scaleratio"),
    **_all(ONE, "showline linecolor linewidth showgrid gridcolor gridwidth"),
    **_all(ONE, "zeroline zerolinecolor zerolinewidth"),
    "griddash": DASHES,
    "mirror": (True, False),
    "side": ("bottom", "left", "top"),
    "type": ("-", "linear", "log", "category"),
    "autorange": (True, False, "reversed"),
    "rangemode": ("normal", "tozero"),
    "categoryorder": ("trace", "array", "category ascending", "category descending"),
    **_all(IDLE, "automargin constrain title.standoff fixedrange hoverformat uirevision"),
    **_all(IDLE, "showspikes spikemode spikecolor spikethickness spikedash spikesnap"),
}
LEGEND: Rules = {
    **_all(ONE, "x y xanchor yanchor orientation visible bgcolor bordercolor borderwidth"),
    **_under("font", _FONT),
    **_under("title", _TITLE),
    "traceorder": ("normal", "reversed"),
    "itemsizing": ("constant", "trace"),
    **_all(IDLE, "tracegroupgap itemclick itemdoubleclick groupclick uirevision"),
}
COLOUR_AXIS: Rules = {**_COLOUR_SCALE, **_COLOUR_RANGE}
ANNOTATION: Rules = {
    **_TITLE,
    **_all(ONE, "visible x y xref yref xanchor yanchor xshift yshift align textangle opacity"),
    **_all(ONE, "showarrow ax ay axref ayref arrowcolor arrowwidth arrowsize standoff"),
    **_all(ONE, "startstandoff bgcolor bordercolor borderwidth borderpad"),
    "arrowhead": range(6),
    **_all(IDLE, "name hovertext hoverlabel captureevents"),
}
SHAPE: Rules = {
    **_all(ONE, "visible x0 x1 y0 y1 xref yref fillcolor opacity name showlegend"),
    **_under("line", _LINE),
    "type": ("line", "rect", "circle"),
    "layer": ("above", "below", "between"),
    "editable": IDLE,
}
LAYOUT: Rules = {
    **_under("title", {**_TITLE, **_all(IDLE, "x y xref yref xanchor yanchor pad automargin")}),
    **_under("font", _FONT),
    **_all(MANY, "colorway colorscale.sequential colorscale.sequentialminus colorscale.diverging"),
    **_all(ONE, "showlegend paper_bgcolor plot_bgcolor bargap bargroupgap autotypenumbers"),
    **_all(ONE, "boxmode boxgap boxgroupgap"),
    "barmode": ("group", "stack", "relative", "overlay"),
    **_all(IDLE, "width height autosize margin meta modebar transition newshape newselection"),
    **_all(IDLE, "hovermode hoverlabel hoverdistance spikedistance clickmode dragmode"),
    **_all(IDLE, "selectdirection uirevision datarevision editrevision selectionrevision"),
}


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def check(properties: Json, rules: Rules, where: str) -> None:
    if refused := list(_refused(properties, rules, "")):
        raise UndrawableError(f"{', '.join(refused)} of {where}")


def _refused(properties: Json, rules: Rules, prefix: str) -> Iterator[str]:
    for key, value in properties.items():
        name = prefix + key
        rule = rules.get(name)
        if value is None or rule in (IDLE, MANY):
            continue
        if isinstance(value, dict):
            yield from _refused(value, rules, f"{name}.")
        elif is_list(value):
            if len(value):
                yield f"a list as {name}" if rule else name
        elif rule is None:
            yield name
        elif rule != ONE and value not in rule:
            yield f"{name}={value!r}"


def numbered(layout: Json, kind: str) -> list[str]:
    """The keys such as xaxis, xaxis2 and xaxis3."""
    return [key for key in layout if re.fullmatch(rf"{kind}\d*", key)]
