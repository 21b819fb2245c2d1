"""Figures of the parametric knowledge score."""

import plotly.graph_objects as go

from workbench.analysis.results.pks_result import PKS
from workbench.core.errors import check_choice
from workbench.viz.figures import style
from workbench.viz.figures.style import Panels, finished, forest, guide, layer_figure, literal


def pks_figure(pks: PKS, example: str | None) -> go.Figure:
    unit = "nats" if pks.variant == "jsd" else "ReDEeP's units"
    figure = _by_layer(pks, unit) if example is None else _by_token(pks, example, unit)
    return finished(figure, pks, variant=pks.variant, examples=len(pks.ids), example=example)


def _by_layer(pks: PKS, unit: str) -> Panels:
    table = pks.to_frame()
    layers = table["layer"]
    level = layer_figure(
        "Parametric knowledge score (PKS) by layer", "layer", f"PKS ({unit}), 95% interval", layers
    )
    if "delta" not in table:
        style.banded_line(level, table, "pks", "PKS", 0)
        return level
    style.banded_line(level, table, "pks", "with adapters", 0)
    style.banded_line(level, table, "without", "without adapters", 1)
    y_title = f"change in PKS ({unit}), 95% interval"
    change = layer_figure("Paired difference", "layer", y_title, layers)
    style.banded_line(change, table, "delta", "with minus without", 2)
    change.update_traces(line_dash="solid")
    return [level, change.add_trace(guide([0, layers.max()], [0, 0]))]


def _by_token(pks: PKS, example: str, unit: str) -> go.Figure:
    check_choice("example id", example, pks.ids)
    index = pks.ids.index(example)
    values, title = pks.by_token[index], "PKS"
    colours = {"colorscale": "Viridis", "zmin": 0, "zmax": values.max() or 1}
    if pks.by_token_without is not None:
        values, title = values - pks.by_token_without[index], "Change in PKS under the adapters"
        # A red and blue scale would lose the sign in greyscale. This one is grey at zero.
        colours = {"colorscale": "Cividis", "zmid": 0}
    figure = forest(
        f"{title}: {literal(example)}", "layer", map(repr, pks.tokens[index]), zero_line=False
    )
    bar = {"title": {"text": unit, "side": "right"}, "thickness": 12}
    hover = "token %{y}<br>layer %{x}<br>%{z:.4g}<extra></extra>"
    figure.add_heatmap(z=values, colorbar=bar, hovertemplate=hover, **colours)
    # The colour bar needs this height, however few the tokens.
    figure.update_layout(
        height=max(figure.layout.height, 240), xaxis_dtick=1 + values.shape[1] // 6
    )
    return figure.update_yaxes(title="response token", showgrid=False)
