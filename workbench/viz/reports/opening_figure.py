"""The one figure that an audit's report opens with."""

import pandas as pd
import plotly.graph_objects as go

from probes.internal import fitted
from workbench.viz.figures.style import add_estimates, forest


def opening_figure(scores: pd.DataFrame) -> go.Figure:
    """A line for each row, under its index, with its `score` from `low` to `high` in percent."""
    figure = forest("Score on the same questions", "score (%)", scores.index, zero_line=False)
    percents = 100 * scores[["score", "low", "high"]].astype(float).reset_index(drop=True)
    add_estimates(figure, percents, "score", size=10)
    return fitted(figure.update_xaxes(range=[-3, 103]))
