"""Figures of the token's way through the language model."""

import pandas as pd
import plotly.graph_objects as go

from workbench.viz.figures import style
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import guide, literal


def _by_layer(table: pd.DataFrame, series: str, column: str, *titles: str) -> go.Figure:
    title, x_title, y_title = titles
    figure = style.layer_figure(literal(title), x_title, f"{y_title}, 95% interval", table["layer"])
    for number, (name, part) in enumerate(table.groupby(series, sort=False)):
        label = literal(readable(str(name))).replace("_", " ")
        style.banded_line(figure, part, column, label, number)
    return figure


def probe_layers_figure(table: pd.DataFrame, title: str) -> go.Figure:
    y_title = f"held-out {readable(table['metric'].iloc[0])}"
    chance = table.groupby("layer")["chance"].max()
    figure = _by_layer(table, "position", "score", title, "after layer", y_title)
    return figure.add_trace(guide(chance.index, chance, "chance"))


def logit_lens_figure(table: pd.DataFrame, title: str) -> go.Figure:
    y_title = "answer's log-probability (nats)"
    return _by_layer(table, "condition", "log_probability", title, "after layer", y_title)


def patch_figure(table: pd.DataFrame, title: str) -> go.Figure:
    measure = table["measure"].iloc[0].split(" of ")[0] if "measure" in table else "NLL"
    titles = title, "patched before layer", f"{measure} regained (nats)"
    figure = _by_layer(table, "position", "gain", *titles)
    if table["recovered"].notna().all():
        largest = table.loc[table["gain"].abs().idxmax()]
        damage = largest["gain"] / largest["recovered"]
        figure.add_trace(guide([0, table["layer"].max()], [damage] * 2, "all of the damage"))
    return figure


def neurons_figure(table: pd.DataFrame, title: str) -> go.Figure:
    labels = [f"layer {line.layer}, neuron {line.neuron}" for line in table.itertuples()]
    figure = style.forest(
        literal(title), "mean absolute change in activation, 95% interval", labels
    )
    style.add_estimates(figure, table, "change")
    return figure


def steering_figure(table: pd.DataFrame, title: str) -> go.Figure:
    figure = style.new_figure(
        literal(title), "dose (share of the activations' norm)", _effect_title(table)
    )
    randoms = table[table["direction"] != "given"].groupby("direction", sort=False)
    for number, (_, part) in enumerate(randoms):
        line = guide(part["dose"], part["effect"], "random directions", "solid")
        figure.add_trace(line.update(showlegend=not number, meta=None))
    given = table[table["direction"] == "given"]
    style.banded_line(figure, given, "effect", "given direction", 0, along="dose")
    return figure


def erasure_figure(table: pd.DataFrame, title: str) -> go.Figure:
    edited = table[table["condition"] != "real"].reset_index(drop=True)
    labels = [readable(name, of="direction") for name in edited["condition"]]
    figure = style.forest(literal(title), _effect_title(table), labels)
    style.add_estimates(figure, edited, "effect")
    return figure


def _effect_title(table: pd.DataFrame) -> str:
    measure = table["measure"].iloc[0].split(" of ")[0]
    return f"{'change in ' * (not measure.startswith('KL'))}{measure} (nats), 95% interval"
