"""The look that all figures share, and the pieces that they are built from."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

# Okabe and Ito's palette, which survives colour blindness.
BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#56B4E9",
    "#CC79A7",
    "#777777",
)
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "cross")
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
        "plot_bgcolor": "white",
        "font": {"color": "#222222"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def literal(text: object, limit: int = 120) -> str:
    """A user's text, safe from Plotly's HTML tags and from MathJax."""
    shown = str(text) if len(str(text)) <= limit else str(text)[: limit - 1] + "…"
    return html.escape(shown, quote=False).replace("$", "&#36;").replace("\n", "<br>")


def new_figure(title: str, x_title: str, y_title: str, *, height: int = 400) -> go.Figure:
    return go.Figure(layout={"template": _TEMPLATE}).update_layout(
        font_size=12,
        title={"text": title, "font_size": 14},
        xaxis={"title": x_title, "exponentformat": "power"},
        yaxis={"title": y_title, "exponentformat": "power"},
        height=height,
        margin={"l": 60, "r": 20, "t": 50, "b": 50},
    )


def layer_figure(title: str, x_title: str, y_title: str, layers: Iterable[int]) -> go.Figure:
    return new_figure(title, x_title, y_title).update_xaxes(dtick=1 + max(layers) // 16)


def guide(x: Iterable[Any], y: Iterable[Any], name: str = "", dash: str = "dash") -> go.Scatter:
    """A reference line. It is a trace rather than a shape, so that it moves with its panel."""
    line = {"color": GREY, "dash": dash, "width": 1}
    return go.Scatter(
        x=list(x),
        y=list(y),
        mode="lines",
        line=line,
        name=name,
        showlegend=bool(name),
        hoverinfo="skip",
    )


def error_bars(value: Any, low: Any, high: Any) -> dict[str, Any]:
    value = np.asarray(value, dtype=float)
    return {
        "array": np.asarray(high) - value,
        "arrayminus": value - np.asarray(low),
        "thickness": 1.5,
        "width": 3,
    }


def banded_line(
    figure: go.Figure, x: Any, value: Any, low: Any, high: Any, name: str, series: int
) -> None:
    """A line with its interval as a band."""
    color, x = PALETTE[series % len(PALETTE)], list(x)
    figure.add_scatter(
        x=x + x[::-1],
        y=list(high) + list(low)[::-1],
        fill="toself",
        fillcolor=color,
        opacity=0.15,
        mode="none",
        showlegend=False,
        legendgroup=name,
        hoverinfo="skip",
    )
    marker = {"symbol": SYMBOLS[series % len(SYMBOLS)], "size": 6}
    figure.add_scatter(
        x=x,
        y=list(value),
        mode="lines+markers",
        name=name,
        legendgroup=name,
        line_color=color,
        marker=marker,
    )


def forest(
    title: str, x_title: str, labels: Iterable[object], *, zero_line: bool = True
) -> go.Figure:
    """An empty plot with a line per label, top down, for `add_estimates`."""
    names = [literal(label, 40) for label in labels]
    figure = new_figure(title, x_title, "", height=max(260, 130 + 26 * len(names)))
    span = [len(names) - 0.5, -0.5]
    figure.update_yaxes(
        tickvals=list(range(len(names))), ticktext=names, range=span, ticks="", showgrid=True
    )
    return figure.add_trace(guide([0, 0], span)) if zero_line else figure


def add_estimates(
    figure: go.Figure, lines: Any, value: Any, low: Any, high: Any, name: str, series: int
) -> None:
    if len(lines):
        marker = {"color": PALETTE[series], "symbol": SYMBOLS[series], "size": 8}
        figure.add_scatter(
            x=list(value),
            y=list(lines),
            error_x=error_bars(value, low, high),
            mode="markers",
            marker=marker,
            name=name,
            showlegend=bool(name),
        )


def panels(figures: Sequence[go.Figure], *, columns: int, spacing: float = 0.12) -> go.Figure:
    """Several figures as one, each keeping its axes and its own legend."""
    rows = -(-len(figures) // columns)
    row_height = max(figure.layout.height for figure in figures)
    whole = make_subplots(
        rows,
        columns,
        figure=new_figure("", "", "", height=rows * (row_height + 40)),
        subplot_titles=[figure.layout.title.text for figure in figures],
        horizontal_spacing=spacing,
        vertical_spacing=185 / (rows * (row_height + 40)),
    )
    whole.update_annotations(font_size=14)
    plot_height = whole.layout.height - 160
    for place, figure in enumerate(figures):
        row, column = divmod(place, columns)
        suffix = str(place + 1) if place else ""
        for trace in figure.data:
            whole.add_trace(trace, row + 1, column + 1)
            whole.data[-1].legend = f"legend{suffix}"
        x_axis = whole.layout[f"xaxis{suffix}"].update(figure.layout.xaxis)
        y_axis = whole.layout[f"yaxis{suffix}"].update(figure.layout.yaxis)
        if y_axis.scaleanchor:
            y_axis.scaleanchor = f"x{suffix}"
        below = {"x": sum(x_axis.domain) / 2, "y": y_axis.domain[0] - 66 / plot_height}
        whole.update_layout(
            {
                f"legend{suffix}": {
                    **below,
                    "orientation": "h",
                    "xanchor": "center",
                    "yanchor": "top",
                }
            }
        )
    return whole.update_layout(margin_b=110)
