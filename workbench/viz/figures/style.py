"""The look that all figures share, and the pieces that they are built from."""

import html
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes.internal import fitted
from probes.paired import mean_interval
from workbench.store.manifest import plain
from workbench.viz.export.rich_text import has_words

# Okabe and Ito's palette, which survives colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
SKY, PURPLE, GREY = "#56B4E9", "#CC79A7", "#777777"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
# Several of those are one grey in print, so each series also has a symbol of its own.
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "cross", "triangle-down", "star")
# Where two lines coincide, as they do under a collapsed token, the first shows through the second.
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
# Bars have no symbol, so their colours go from dark to light.
FILLS = (BLUE, ORANGE, "#DDDDDD")
_AXIS = {
    "showline": True,
    "linecolor": "#333333",
    "ticks": "outside",
    "showgrid": False,
    "gridcolor": "#e8e8e8",
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 12},
}
# Plotly's own templates are large, and copying one takes longer than drawing the figure.
_TEMPLATE = {
    "layout": {
        "colorway": PALETTE,
        # Opaque, so that in a dark theme the figure reads as it will on paper.
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "shapedefaults": {"line": {"width": 1}},
        "font": {"color": "#222222"},
        # Plotly would cut a long name in the middle of an escape such as &lt;.
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}
# Plotly's "Share chart" button uploads the figure. Removed in the layout, it stays away however the
# figure is shown, copied or saved, which a `config` would not.
_MODEBAR = {"remove": ["sendChartToCloud"]}
# For whole pages, which also hold figures that users made.
PAGE_CONFIG = {"displaylogo": False, "showSendToCloud": False}
# One plot, or several that `finished` will stack.
Panels: TypeAlias = go.Figure | list[go.Figure]


def literal(text: object, limit: int = 120) -> str:
    """A user's text, safe from Plotly's HTML tags, from its %{templates} and from MathJax."""
    shown = str(text) if len(str(text)) <= limit else str(text)[: limit - 1] + "…"
    escaped = html.escape(shown, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")
    # A line break with no words around it would leave the label blank.
    return escaped.replace("\n", "<br>" if has_words(shown) else r"\n")


def with_source(figure: go.Figure, result: object, /, **details: Any) -> go.Figure:
    """Note in the figure what it shows, for the record that `export` writes beside it."""
    source = {"kind": type(result).__name__, **details}
    if setup := getattr(result, "setup", None):
        source["setup"] = setup
    figure.layout.meta = {"source": plain(source)}
    return figure.update_layout(modebar=_MODEBAR)


def finished(drawn: Panels, result: object, /, **details: Any) -> go.Figure:
    """What `plot()` returns: one figure that fits any window, with a note of what it shows."""
    figures = drawn if isinstance(drawn, list) else [drawn]
    return with_source(fitted(*figures), result, **details)


def series_marker(series: int, size: float) -> dict[str, Any]:
    color, symbol = PALETTE[series % len(PALETTE)], SYMBOLS[series % len(SYMBOLS)]
    return {"color": color, "symbol": symbol, "size": size}


def new_figure(title: str, x_title: str, y_title: str, *, height: int = 360) -> go.Figure:
    return go.Figure(layout={"template": _TEMPLATE, "modebar": _MODEBAR}).update_layout(
        font_size=12,
        title={"text": title, "font_size": 14},
        xaxis={"title": x_title, "exponentformat": "power"},
        yaxis={"title": y_title, "exponentformat": "power"},
        height=height,
        margin={"l": 60, "r": 20, "t": 50, "b": 50},
    )


def layer_figure(title: str, x_title: str, y_title: str, layers: Iterable[int]) -> go.Figure:
    last = max(layers)
    step, margin = next((step for step in (1, 2, 5) if last <= 10 * step), 10), 0.3 + last / 60
    return new_figure(title, x_title, y_title).update_xaxes(
        dtick=step, range=[-margin, last + margin]
    )


def guide(x: Iterable[Any], y: Iterable[Any], name: str = "", dash: str = "dash") -> go.Scatter:
    """A reference line. It is a trace rather than a shape, so that it moves with its panel."""
    line = {"color": GREY, "dash": dash, "width": 1}
    legend = {"name": name, "showlegend": bool(name), "hoverinfo": "skip"}
    return go.Scatter(x=list(x), y=list(y), mode="lines", line=line, meta="guide", **legend)


def _estimates(table: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series, pd.Series]:
    """A column and its interval's ends, which are named like delta_low, or else just low and high."""
    prefix = f"{column}_" if f"{column}_low" in table else ""
    return table[column], table[f"{prefix}low"], table[f"{prefix}high"]


def error_bars(table: pd.DataFrame, column: str) -> dict[str, Any]:
    value, low, high = (part.to_numpy(float) for part in _estimates(table, column))
    return {"array": high - value, "arrayminus": value - low, "thickness": 1.5, "width": 3}


def means_by_condition(lines: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """The columns mean, low and high of values that belong to these lines of a result's predictions."""
    estimates = {
        name: mean_interval(part, lines.loc[part.index, "group"])
        for name, part in values.groupby(lines["condition"], sort=False)
    }
    rows = [(one.value, one.low, one.high) for one in estimates.values()]
    return pd.DataFrame(rows, list(estimates), ["mean", "low", "high"])


def add_line(figure: go.Figure, x: Any, y: Any, name: str, series: int, **style: Any) -> None:
    """A line with markers, in the colour, dash and symbol of its series."""
    line = {"color": PALETTE[series % len(PALETTE)], "dash": DASHES[series % len(DASHES)]}
    figure.add_scatter(x=x, y=y, name=name, mode="lines+markers", line=line)
    figure.data[-1].update(marker_symbol=SYMBOLS[series % len(SYMBOLS)]).update(style)


def add_marks(figure: go.Figure, x: Any, y: Any, name: str, **marker: Any) -> go.Scatter:
    return figure.add_scatter(x=x, y=y, name=name, mode="markers", marker=marker).data[-1]


def add_shares(figure: go.Figure, values: Any, edges: np.ndarray, color: str) -> go.Bar:
    """A histogram whose bars are the shares of all the values."""
    shares, middles = (
        np.histogram(values, edges)[0] / max(len(values), 1),
        (edges[:-1] + edges[1:]) / 2,
    )
    marker = {"color": color, "line_width": 0}
    return figure.add_bar(x=middles, y=shares, width=edges[1] - edges[0], marker=marker).data[-1]


def add_band(figure: go.Figure, x: Any, low: Any, high: Any, color: str, group: str) -> None:
    """An interval along x, for the line of that legend group which is added next."""
    x, low, high = list(x), list(low), list(high)
    fill = {"fill": "toself", "fillcolor": color, "opacity": 0.15}
    unlisted = {"showlegend": False, "legendgroup": group, "hoverinfo": "skip"}
    figure.add_scatter(x=x + x[::-1], y=high + low[::-1], mode="none", **fill, **unlisted)


def banded_line(
    figure: go.Figure,
    table: pd.DataFrame,
    column: str,
    name: str,
    series: int,
    along: str = "layer",
) -> None:
    """A column along another, with its interval as a band."""
    x, value, low, high = map(list, (table[along], *_estimates(table, column)))
    add_band(figure, x, low, high, PALETTE[series % len(PALETTE)], name)
    add_line(figure, x, value, name, series, legendgroup=name, marker=series_marker(series, 6))


def forest(
    title: str,
    x_title: str,
    labels: Iterable[object],
    *,
    zero_line: bool = True,
    series: int = 1,
) -> go.Figure:
    """An empty plot with a line per label, top down, and room for so many `series` on each line."""
    names = [literal(label, 60) for label in labels]
    line_height = max(26, 8 + 13 * series)
    figure = new_figure(title, x_title, "", height=max(180, 100 + line_height * len(names)))
    span = [len(names) - 0.5, -0.5]
    figure.update_yaxes(
        tickvals=list(range(len(names))), ticktext=names, range=span, ticks="", showgrid=True
    )
    return figure.add_trace(guide([0, 0], span)) if zero_line else figure


def set_off(series: int, count: int) -> float:
    """How far from their line the marks of one series stand, so that no interval hides another."""
    return 0.66 * ((series + 0.5) / count - 0.5)


def add_estimates(
    figure: go.Figure,
    table: pd.DataFrame,
    column: str,
    name: str = "",
    series: int = 0,
    *,
    offset: float = 0,
    **marker: Any,
) -> None:
    """A column with its intervals, on the lines that the table's index names."""
    if len(table):
        values, lines = list(table[column]), list(table.index + offset)
        marks = add_marks(figure, values, lines, name, **series_marker(series, 8) | marker)
        marks.update(error_x=error_bars(table, column), showlegend=bool(name))
