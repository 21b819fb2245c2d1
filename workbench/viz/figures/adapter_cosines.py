"""Figures of adapter similarity."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.similarity import Similarity
from workbench.core.errors import check_choice
from workbench.viz.figures import style
from workbench.viz.figures.style import Panels, finished, layer_figure, literal, new_figure

_MOST_SHOWN = 300


def _matrix(similarity: Similarity) -> go.Figure:
    order = np.argsort(pd.factorize(pd.Series(similarity.articles))[0], kind="stable")[:_MOST_SHOWN]
    matrix = similarity.matrix[np.ix_(order, order)]
    np.fill_diagonal(matrix, np.nan)
    names = [literal(similarity.articles[index], 40) for index in order]
    shown = "" if len(order) == len(similarity.ids) else f" (first {len(order)})"
    axis = "adapter, by article"
    figure = new_figure(f"Cosine between {similarity.of}{shown}", axis, axis, height=420)
    figure.add_heatmap(
        z=matrix,
        colorscale="Viridis",
        colorbar={"title": {"text": "cosine", "side": "right"}, "thickness": 12},
        text=[[f"{first}<br>{second}" for second in names] for first in names],
        hovertemplate="%{text}<br>%{z:.3f}<extra></extra>",
    )
    figure.update_xaxes(constrain="domain")
    return figure.update_yaxes(range=[len(order) - 0.5, -0.5], scaleanchor="x", constrain="domain")


def _pairs(similarity: Similarity) -> go.Figure:
    cells, articles = np.triu_indices(len(similarity.ids), k=1), np.array(similarity.articles)
    values, related = similarity.matrix[cells], articles[cells[0]] == articles[cells[1]]
    overall, title = similarity.table.iloc[0], "All pairs"
    if not np.isnan(overall["auroc"]):
        title = f"Related against unrelated: AUROC {overall['auroc']:.2f}"
    if not np.isnan(overall["auroc_low"]):
        title += f" (95% interval {overall['auroc_low']:.2f} to {overall['auroc_high']:.2f})"
    figure = new_figure(title, f"cosine between {similarity.of}", "share of pairs")
    edges = np.linspace(min(0, np.nanmin(values)), 1, 61)
    sides = {"different articles": values[~related], "same article": values[related]}
    for series, (name, cosines) in enumerate(sides.items()):
        if len(cosines):
            bars = style.add_shares(figure, cosines, edges, style.FILLS[series])
            # The later bars let the earlier ones show through.
            bars.update(name=name, opacity=0.7 if series else 1)
    return figure.update_layout(barmode="overlay")


def _layers(similarity: Similarity) -> go.Figure:
    table = similarity.by_layer
    figure = layer_figure(
        "Similarity by layer", "layer", f"mean cosine between {similarity.of}", table["layer"]
    )
    for series, (projection, part) in enumerate(table.groupby("projection", sort=False)):
        for pairs, dash in (("related", "solid"), ("unrelated", "dot")):
            if part[pairs].notna().any():
                x, name = part["layer"], f"{literal(projection)}, {pairs}"
                style.add_line(figure, x, part[pairs], name, series, line_dash=dash, marker_size=6)
    return figure


def _overview(similarity: Similarity) -> Panels:
    return [_pairs(similarity), _matrix(similarity)]


_FIGURES = {"overview": _overview, "matrix": _matrix, "pairs": _pairs, "layers": _layers}


def similarity_figure(similarity: Similarity, name: str) -> go.Figure:
    check_choice("figure", name, _FIGURES)
    figure = _FIGURES[name](similarity)
    return finished(figure, similarity, figure=name, notes=[similarity.caption])
