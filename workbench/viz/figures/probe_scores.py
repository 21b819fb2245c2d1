"""Figures of what the token encodes."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.decoding import Decoding
from workbench.viz.figures import style
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import FILLS, GREEN, GREY, add_estimates, finished, forest, literal

# R² has no lower bound, and one bad fit would squeeze all other scores together.
_LOWEST_SCORE = -0.5


def decoding_figure(decoding: Decoding) -> go.Figure:
    table = decoding.table
    labels = [
        f"{readable(str(probe.target))} ({readable(str(probe.metric))})"
        for probe in table.itertuples()
    ]
    carrier = decoding.setup.get("channel", "adapter" if decoding.design == "states" else "token")
    title = f"What probes read from the {literal(carrier)}"
    figure = forest(title, "held-out score, 95% interval", labels, zero_line=False, series=2)
    add_estimates(figure, table[table["found"]], "score", "found", 0)
    add_estimates(figure, table[~table["found"]], "score", "not found", 1)
    tick = {"symbol": "line-ns-open", "size": 16, "color": GREY, "line_width": 2}
    reference = "without the token" if decoding.design == "conditional" else "chance"
    style.add_marks(figure, table["chance"], table.index, reference, **tick)
    if "bag_of_nodes" in table and len(bags := table.dropna(subset="bag_of_nodes")):
        square = {"symbol": "square-open", "size": 9, "color": GREEN}
        style.add_marks(figure, bags["bag_of_nodes"], bags.index, "bag of nodes", **square)
    if "untrained" in table:
        add_estimates(
            figure,
            table,
            "untrained",
            "untrained",
            offset=0.25,
            symbol="circle-open",
            color=style.PURPLE,
        )
    if len(beyond := table[table["score"] < _LOWEST_SCORE]):
        x, arrow = [_LOWEST_SCORE] * len(beyond), {"symbol": "triangle-left", "color": GREY}
        style.add_marks(figure, x, beyond.index, "off the scale", size=9, **arrow).meta = "guide"
    figure.update_xaxes(range=[max(_LOWEST_SCORE, min(0, table["low"].min())) - 0.03, 1.03])
    return finished(figure, decoding, design=decoding.design, notes=[decoding.explanation])


def answers_figure(frequencies: pd.DataFrame, shown: int = 10) -> go.Figure:
    top = frequencies.loc[
        frequencies[["training", "empty_question"]].max(axis=1).nlargest(shown).index
    ]
    labels = [answer or "(nothing)" for answer in top["answer"]]
    figure = forest("Answers to an empty question", "share of examples", labels, zero_line=False)
    names = {"training": "training answers", "empty_question": "model, given only the token"}
    for series, (column, name) in enumerate(names.items()):
        lines = np.arange(len(top)) + 0.34 * series - 0.17
        bars = {"width": 0.34, "orientation": "h", "marker_color": FILLS[series]}
        figure.add_bar(x=top[column], y=lines, name=name, **bars)
    return figure.update_yaxes(showgrid=False, ticks="outside")
