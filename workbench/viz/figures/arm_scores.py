"""Figures of the arms and the stress tests."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.table_result import TableResult
from workbench.viz.figures import style
from workbench.viz.figures.effects import labelled, nll_figure, scores_figure
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import (
    Panels,
    add_estimates,
    forest,
    guide,
    literal,
    means_by_condition,
    new_figure,
    set_off,
)

_OUTCOMES = {
    "counterfactual": "the passage's answer",
    "original": "the original answer",
    "other": "neither",
}


def _means(result: TableResult, lines: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """A mean with its interval for each row of the result's table."""
    means = means_by_condition(lines, values)
    return means.loc[result.table["condition"]].reset_index(drop=True)


def _shares_figure(result: TableResult, title: str, shares: dict[str, pd.DataFrame]) -> go.Figure:
    x_title, labels = "share of questions, 95% interval", labelled(result.table).index
    figure = forest(title, x_title, labels, zero_line=False, series=len(shares))
    for series, (name, means) in enumerate(shares.items()):
        add_estimates(figure, means, "mean", name, series, offset=set_off(series, len(shares)))
    return figure.update_xaxes(range=[-0.02, 1.02])


def arms_figure(result: TableResult) -> Panels:
    table, lines = result.table.reset_index(drop=True), result.predictions
    scores = {readable("has_answer"): table.assign(mean=table["score"])}
    # The table has no intervals of the other scores, so they come from the single answers.
    if lines is not None:
        for metric in ("token_f1", "exact_match"):
            scores[readable(metric)] = _means(result, lines, lines[metric])
    figure = _shares_figure(result, "Score", scores).update_xaxes(title="score, 95% interval")
    return [figure, nll_figure(labelled(table))]


def noise_figure(table: pd.DataFrame, title: str) -> go.Figure:
    y_title = f"{readable('has_answer')}, 95% interval"
    figure = new_figure(literal(title), "passages replaced by irrelevant ones", y_title)
    span, vanilla = [-0.4, 3.4], table.iloc[[0, 0]]
    style.add_band(figure, span, vanilla["low"], vanilla["high"], style.GREY, "vanilla")
    level = guide(span, vanilla["score"], readable("vanilla"))
    figure.add_trace(level.update(legendgroup="vanilla", legendrank=1001))
    parts = table["condition"].str.partition("/")
    arms = table[parts[2] != ""].groupby(parts[0], sort=False)
    for series, (arm, part) in enumerate(arms):
        x = np.arange(len(part)) + 0.7 * set_off(series, len(arms))
        marker = style.series_marker(series, 8)
        marks = style.add_marks(figure, x, part["score"], readable(str(arm)), **marker)
        marks.error_y = style.error_bars(part, "score")
    figure.update_xaxes(
        tickvals=[0, 1, 2, 3], ticktext=["none", "last", "first", "all"], range=span
    )
    return figure.update_yaxes(range=[-0.02, 1.02])


def conflict_figure(result: TableResult) -> Panels:
    x_title = "original / (original + passage's answer), 95% interval"
    ratio = forest("Memorisation ratio", x_title, labelled(result.table).index, zero_line=False)
    add_estimates(ratio, result.table.reset_index(drop=True), "memorisation_ratio")
    ratio.update_xaxes(range=[-0.02, 1.02])
    if (lines := result.predictions) is None:
        return ratio
    shares = {
        name: _means(result, lines, lines["outcome"] == outcome)
        for outcome, name in _OUTCOMES.items()
    }
    return [_shares_figure(result, "Which answer comes out", shares), ratio]


def transfer_figure(table: pd.DataFrame, title: str) -> Panels:
    return [
        scores_figure(labelled(part), f"Task: {literal(task)}", "has_answer")
        for task, part in table.groupby("task", sort=False)
    ]
