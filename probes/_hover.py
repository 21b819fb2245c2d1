"""Hover labels that name a point's series and row, and give its value with its interval."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def name_points(figure: "Figure", wrap: Callable[[str], str]) -> None:
    """Label the points of every trace that has no hover label of its own.

    Plotly would show a row's number in place of its name wherever a point is set off from its line.
    """
    for before, trace in zip([None, *figure.data], figure.data, strict=False):
        if trace.type == "heatmap" or trace.hoverinfo or trace.hovertemplate:
            continue
        # Rows are named before their values.
        letters = "yx" if figure.layout.yaxis.ticktext else "xy"
        columns = [
            _along(figure.layout[f"{letter}axis"], trace[letter], _interval(trace, letter, before))
            for letter in letters
        ]
        labels = (
            "<br>".join(filter(None, [trace.name, *lines])) for lines in zip(*columns, strict=True)
        )
        # Not hovertext, which counts as data and would be exported with the figure's numbers.
        trace.hovertemplate = [
            re.sub("(?i)<br> ?", "<br>", wrap(label)) + "<extra></extra>" for label in labels
        ]


def _interval(trace: Any, letter: str, before: Any) -> tuple[Any, Any] | None:
    """The low and high ends, from error bars or from the band that is drawn just before a line."""
    if (errors := trace[f"error_{letter}"]).array is not None:
        values = np.asarray(trace[letter], dtype=float)
        return values - errors.arrayminus, values + errors.array
    if letter == "y" and trace.legendgroup and getattr(before, "fill", None) == "toself":
        high, low = np.split(np.asarray(before.y), 2)
        return low[::-1], high
    return None


def _along(axis: Any, values: Any, interval: tuple[Any, Any] | None) -> list[str]:
    if axis.ticktext:
        ticks = np.asarray(axis.tickvals)
        return [axis.ticktext[np.abs(ticks - value).argmin()] for value in values]
    measure = (axis.title.text or "value").removesuffix(", 95% interval")
    lines = [f"{measure}: {_number(value)}" for value in values]
    if interval is None:
        return lines
    return [
        f"{line}<br>95% interval: {_number(low)} to {_number(high)}"
        for line, low, high in zip(lines, *interval, strict=True)
    ]


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
