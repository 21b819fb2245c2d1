"""A study's variants, each with its interval and its single runs."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.study_result import MEASURE_TITLES, Measure, Study
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import (
    add_estimates,
    add_marks,
    finished,
    forest,
    literal,
    series_marker,
    set_off,
)

_IN_POINTS = "change in score (points), 95% interval"


def study_figure(study: Study) -> go.Figure:
    names = list(study.table["name"])
    title = "Score" + " (small marks: seeds)" * (len(study.runs) > len(names))
    scores = forest(
        title, f"{readable(study.setup['metric'])}, 95% interval", names, zero_line=False
    )
    swap = forest(MEASURE_TITLES["swap"], _IN_POINTS, names)
    shown: dict[Measure, tuple[str, float]] = {"score": ("as trained", 0.0)}
    if any(audit.setup["settings"]["text"] for audit in study.audits.values()):
        shown = {"score": ("as trained", -0.17), "score_without_text": ("without the text", 0.17)}
    for series, (measure, (label, offset)) in enumerate(shown.items()):
        _add_measure(scores, study, measure, label, series, offset)
    _add_measure(swap, study, "swap", "", 0, 0.0)
    # Each seed's mark stands under its interval, and both panels get the same lines.
    height = max(180, 100 + 24 * len(shown) * len(names), scores.layout.height)
    figures = [scores.update_xaxes(range=[-0.02, 1.02]), swap]
    return finished([one.update_layout(height=height) for one in figures], study, kind="study")


def _add_measure(
    figure: go.Figure, study: Study, measure: Measure, label: str, series: int, offset: float
) -> None:
    unit = 100 if measure == "swap" else 1
    table = study.scores(measure).table
    lines = pd.Series(np.arange(len(table)) + offset, index=table["name"])
    add_estimates(
        figure, unit * table[["mean", "low", "high"]].set_axis(lines), "mean", label, series
    )
    if len(runs := study.runs) > len(table):
        places = list(runs["name"].map(lines) + 0.14)
        name = f"{label}, one seed" if label else "one seed"
        marker = series_marker(series, 4)
        marks = add_marks(figure, list(unit * runs[measure]), places, name, **marker)
        marks.update(showlegend=False)


def study_tests_figure(table: pd.DataFrame, title: str) -> go.Figure:
    figure = forest(literal(title), "difference (points), 95% interval", table["name"])
    # Each name is shortened by itself, so that a long one cannot push out the reference.
    pairs = table[["name", "reference"]].map(lambda name: literal(name, 60))
    figure.update_yaxes(ticktext=list(pairs["name"] + " \N{MINUS SIGN} " + pairs["reference"]))
    add_estimates(figure, 100 * table[["delta", "delta_low", "delta_high"]], "delta")
    return figure


def study_scores_figure(table: pd.DataFrame, title: str) -> go.Figure:
    """A line for each variant, or for each kind of example with a series for each variant."""
    is_swap = title.startswith(MEASURE_TITLES["swap"])
    lines, labels = pd.factorize(table.iloc[:, 0])
    x_title = _IN_POINTS if is_swap else "score, 95% interval"
    names = [] if table.columns[0] == "name" else list(table["name"].unique())
    figure = forest(literal(title), x_title, labels, zero_line=is_swap, series=len(names))
    estimates = (100 if is_swap else 1) * table[["mean", "low", "high"]]
    if not names:
        add_estimates(figure, estimates, "mean")
    for series, name in enumerate(names):
        chosen = (table["name"] == name).to_numpy()
        places = lines[chosen] + set_off(series, len(names))
        add_estimates(figure, estimates[chosen].set_axis(places), "mean", literal(name), series)
    return figure if is_swap else figure.update_xaxes(range=[-0.02, 1.02])
