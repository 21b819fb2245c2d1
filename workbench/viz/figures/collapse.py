"""Figures of token collapse."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import geometry as formulas
from probes.internal import numbered, parts_of, short_names
from workbench.analysis.results.geometry import COLLAPSE_THRESHOLD, Geometry
from workbench.core.display import format_number
from workbench.viz.figures import style
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import finished, guide, literal, new_figure

_MOST_POINTS = 5000
# Identical vectors are at distance 0, which a log axis cannot show.
_DISTANCE_FLOOR = 1e-8


def _cosine_text(cosine: float) -> str:
    return ">0.999999" if 0.9999995 <= cosine < 1 else format_number(cosine)


def _carrier(geometry: Geometry) -> str:
    return literal(geometry.setup.get("channel", "token"))


def token_map(
    geometry: Geometry, hover: Sequence[str] | None = None, *, zoom: bool = False
) -> go.Figure:
    """The first two principal components in units of the mean token's length.

    Autoscaling would make any collapsed cloud look healthy, so only `zoom` allows it.
    """
    length = np.linalg.norm(formulas.mean_vector(geometry.vectors)) or geometry.token_norm
    shown = np.sort(np.random.default_rng(0).permutation(geometry.count)[:_MOST_POINTS])
    places = formulas.principal_coordinates(geometry.vectors[shown]) / length
    spread = float(np.abs(places).max())
    noun = _carrier(geometry)
    title = f"{noun.capitalize()}s at true scale"
    if zoom:
        title = "Zoomed in" if spread else f"Zoomed in: all {noun}s are identical"
    if len(shown) < geometry.count:
        title += f" ({len(shown):,} sampled)"
    figure = new_figure(title, f"PC 1 (mean-{noun} lengths)", f"PC 2 (mean-{noun} lengths)")
    if not zoom:
        angles = np.linspace(0, 2 * np.pi, 121)
        figure.add_trace(guide(np.cos(angles), np.sin(angles), f"length of the mean {noun}"))
    figure.add_scatter(
        x=places[:, 0],
        y=places[:, 1],
        mode="markers",
        marker={"color": style.BLUE, "size": 5, "opacity": 0.6},
        hovertext=[literal(hover[index] if hover else f"example {index}") for index in shown],
        hoverinfo="text",
        showlegend=False,
    )
    reach = 1.1 * (spread if zoom and spread else max(spread, 1))
    axis = {"range": [-reach, reach], "constrain": "domain"}
    if reach < 0.01:
        # Such numbers are long, so only a few fit.
        power = 10 ** np.floor(np.log10(reach))
        axis["dtick"] = max(step * power for step in (1, 2, 5) if step <= max(reach / power, 1))
    return figure.update_xaxes(axis).update_yaxes(axis, scaleanchor="x")


def token_maps(geometry: Geometry, hover: Sequence[str] | None = None) -> list[go.Figure]:
    return [token_map(geometry, hover), token_map(geometry, hover, zoom=True)]


def cosine_histogram(geometry: Geometry, threshold: float = COLLAPSE_THRESHOLD) -> go.Figure:
    cosines = formulas.pairwise_cosines(geometry.vectors)
    lowest = -1.0 if cosines.min(initial=0) < 0 else 0.0
    title = f"Pairwise cosine: mean {literal(_cosine_text(geometry.cosine))}"
    figure = new_figure(title, f"cosine between two {_carrier(geometry)}s", "share of pairs")
    bars = style.add_shares(figure, cosines, np.linspace(lowest, 1, 101), style.BLUE)
    top = 1.05 * max(bars.update(showlegend=False).y)
    figure.add_trace(guide([threshold] * 2, [0, top], f"collapse threshold, {threshold}"))
    return figure.update_xaxes(range=[lowest, 1.02])


def stage_figure(stages: pd.DataFrame, threshold: float = COLLAPSE_THRESHOLD) -> go.Figure:
    labels = [
        f"{readable(str(stage))} ({_cosine_text(cosine)})"
        for stage, cosine in stages["cosine"].items()
    ]
    title, x_title = "Collapse by stage, from input to token", "mean cosine between examples"
    figure = style.forest(title, x_title, labels, zero_line=False)
    style.add_line(figure, stages["cosine"], list(range(len(labels))), "", 0, showlegend=False)
    span = figure.layout.yaxis.range
    figure.add_trace(guide([threshold] * 2, span, f"collapse threshold, {threshold}"))
    return figure.update_xaxes(range=[min(0, stages["cosine"].min() - 0.05), 1.04])


def _layers_figure(stages: pd.DataFrame) -> go.Figure:
    table = numbered(stages.rename_axis("site").reset_index())
    figure = style.layer_figure(
        "Mean cosine by layer", "layer", "mean cosine between rows", table["layer"]
    )
    names = short_names(list(table["kind"].unique()))
    for series, (kind, part) in enumerate(table.groupby("kind", sort=False)):
        style.add_line(
            figure,
            part["layer"],
            part["cosine"],
            literal(names[kind]),
            series,
            showlegend=len(names) > 1,
        )
    return figure


def geometry_figure(geometry: Geometry) -> go.Figure:
    figures = [*token_maps(geometry), cosine_histogram(geometry)]
    if geometry.stages is not None:
        by_layer = all(
            np.isnan(head) and not np.isnan(layer)
            for _, layer, head in map(parts_of, geometry.stages.index)
        )
        figures.append((_layers_figure if by_layer else stage_figure)(geometry.stages))
    return finished(figures, geometry, measures=geometry.to_dict())


def training_figure(
    history: pd.DataFrame, threshold: float = COLLAPSE_THRESHOLD
) -> list[go.Figure]:
    steps = history["step"]
    loss = new_figure("Loss over training", "step", "loss (nats per token)")
    for series, name in enumerate(("train", "validation")):
        style.add_line(loss, steps, history[f"{name}_loss"], name, series)
    kept = history[history["kept"]]
    ring = {"symbol": "circle-open", "size": 15, "color": style.GREY, "line_width": 2}
    style.add_marks(loss, kept["step"], kept["validation_loss"], "weights kept", **ring)

    collapse = new_figure(
        "Collapse over training", "step", "1 \N{MINUS SIGN} mean cosine (lower is more collapsed)"
    )
    earlier = ("cosine_projector_hidden", "cosine_encoder_output")
    columns = ["cosine", *(name for name in earlier if name in history)]
    for series, column in enumerate(columns):
        name = "token" if column == "cosine" else readable(column.removeprefix("cosine_"))
        distance = (1 - history[column]).clip(lower=_DISTANCE_FLOOR)
        style.add_line(collapse, steps, distance, name, series)
    collapse.add_trace(guide([steps.min(), steps.max()], [1 - threshold] * 2, "threshold"))
    distances = np.concatenate([trace.y for trace in collapse.data])
    if np.nanmin(distances) <= _DISTANCE_FLOOR:
        floor = [_DISTANCE_FLOOR] * 2
        collapse.add_trace(guide([steps.min(), steps.max()], floor, "this or less", "dot"))
    # Whole powers of ten, so that the axis has ticks and needs none between them.
    powers = np.log10(np.maximum(distances, _DISTANCE_FLOOR))
    span = [np.floor(np.nanmin(powers)) - 0.1, np.ceil(np.nanmax(powers)) + 0.1]
    collapse.update_yaxes(type="log", dtick=1, range=span)
    return [loss, collapse]
