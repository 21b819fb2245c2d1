"""Paired effects with their intervals."""

import pandas as pd
import plotly.graph_objects as go

from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import (
    GREY,
    Panels,
    add_estimates,
    add_marks,
    forest,
    literal,
)


def labelled(table: pd.DataFrame, of: str = "") -> pd.DataFrame:
    """A table of conditions, indexed by their labels. The column `against` names each one's series."""
    labels = [readable(name, of=of) for name in table["condition"]]
    if "reference" in table:
        against = [
            f"against {readable(name, of=of)}" if pd.notna(name) else None
            for name in table["reference"]
        ]
        table = table.assign(against=against)
    return table.set_axis(labels)


def effects_figure(table: pd.DataFrame, title: str, *, nll: bool = False) -> go.Figure:
    """A line for every row of a `labelled` table, so that the panels of one table line up."""
    column, unit = ("nll_delta", 1) if nll else ("delta", 100)
    x_title = f"change in {'gold-answer NLL (nats)' if nll else 'score (points)'}, 95% interval"
    figure = forest(title, x_title, table.index)
    table = table.reset_index(drop=True)
    for series, (name, part) in enumerate(table.groupby("against", sort=False)):
        scaled = unit * part[[column, f"{column}_low", f"{column}_high"]].astype(float)
        add_estimates(figure, scaled.dropna(subset=column), column, literal(name), series)
    is_reference = table["against"].isna()
    if lines := list(table.index[is_reference]):
        ring = {"symbol": "circle-open", "size": 8, "color": GREY}
        add_marks(figure, [0] * len(lines), lines, "reference", **ring).meta = "guide"
    note = {"showarrow": False, "bgcolor": "white", "font_color": "#555555"}
    for line in table.index[table[column].isna() & ~is_reference]:
        figure.add_annotation(x=0.5, xref="x domain", y=line, text="not measured", **note)
    return figure


def nll_figure(table: pd.DataFrame) -> go.Figure:
    return effects_figure(table, "Effect on NLL (lower is better)", nll=True)


def scores_figure(table: pd.DataFrame, title: str, metric: str) -> go.Figure:
    figure = forest(title, f"{readable(metric)}, 95% interval", table.index, zero_line=False)
    add_estimates(figure, table.reset_index(drop=True), "score")
    return figure.update_xaxes(range=[-0.02, 1.02])


def _paired_effects(table: pd.DataFrame) -> Panels:
    return [effects_figure(table, "Effect on the score"), nll_figure(table)]


def specificity_figure(table: pd.DataFrame, title: str) -> Panels:
    return _paired_effects(labelled(table, "adapters"))


def removal_figure(table: pd.DataFrame, title: str) -> Panels:
    return _paired_effects(labelled(table, "direction"))


def comparison_figure(table: pd.DataFrame, title: str) -> Panels:
    runs = table.set_index("run")
    swaps = runs.rename(columns=lambda name: name.replace("swap", "delta")).assign(against="")
    effects = effects_figure(swaps, "Effect of another example's evidence")
    return [scores_figure(runs, "Score", "score"), effects]


def channels_figure(table: pd.DataFrame, title: str) -> go.Figure:
    return scores_figure(labelled(table, "channels"), literal(title), "has_answer")
