"""How many answers follow each edit."""

import plotly.graph_objects as go

from workbench.analysis.results.edits import DISTRACTOR_EDIT, Edits
from workbench.core.errors import WorkbenchError
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import (
    GREEN,
    GREY,
    add_estimates,
    finished,
    forest,
    means_by_condition,
)

# What each share is compared with: its column, its name, its place beside the line, and its look.
_COMPARED = (
    ("unedited", "without the edit", -0.22, "circle-open", GREY),
    ("control", "under another change", 0.22, "square-open", GREEN),
)


def edits_figure(edits: Edits) -> go.Figure:
    table, lines = edits.to_frame(), edits.predictions
    if table.empty:
        raise WorkbenchError(f"There is nothing to draw. {edits.explanation}")
    title, x_title = "Does the answer follow the facts?", "share of outputs, 95% interval"
    figure = forest(title, x_title, map(readable, table["condition"]), zero_line=False, series=3)
    distracted = table["test"] == DISTRACTOR_EDIT
    add_estimates(figure, table[~distracted], "share", "give the new value", 0)
    add_estimates(figure, table[distracted], "share", "change, but should not", 1)
    for column, name, offset, symbol, color in _COMPARED:
        known = table["condition"][table[column].notna()]
        means = means_by_condition(lines, lines[f"{column}_gives"] == "new")
        means = means.loc[known].set_axis(known.index)
        add_estimates(figure, means, "mean", name, offset=offset, symbol=symbol, color=color)
    return finished(figure.update_xaxes(range=[-0.03, 1.03]), edits, notes=[edits.explanation])
