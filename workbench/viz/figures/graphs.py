"""A graph, drawn."""

from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes.internal import text_width
from workbench.viz.figures.style import literal, new_figure

_MOST_LABELLED_EDGES = 15
_MOST_EVEN_NODES = 60
# The plot reaches this far beyond the outermost nodes. Its size in pixels is that on a phone.
_REACH, _PLOT_PIXELS = 1.3, np.array([235, 460])
_LINE_PIXELS, _MARKER_PIXELS = 14, 18
# Where on its edge a relation's name may stand, best first.
_ALONG_EDGE = (0.5, 0.4, 0.6, 0.3, 0.7)


class _Names:
    """Hands out room for names, so that none is printed over another. Hovering shows them all."""

    def __init__(self) -> None:
        self._taken: list[tuple[np.ndarray, np.ndarray]] = []

    def claim(self, name: str, place: np.ndarray, lift: float = 0) -> bool:
        """Take the room `lift` pixels above a place, if it is free and within the plot."""
        middle = place / _REACH * _PLOT_PIXELS / 2 + (0, lift)
        half = np.array([text_width(name), _LINE_PIXELS]) / 2
        is_free = (np.abs(middle) + half <= _PLOT_PIXELS / 2).all() and not any(
            (np.abs(middle - other) < half + other_half).all() for other, other_half in self._taken
        )
        if is_free:
            self._taken.append((middle, half))
        return is_free

    def side_for(self, name: str, place: np.ndarray) -> str | None:
        """Plotly's text position for a node's name, if it finds room."""
        half = text_width(name) / 2 + _MARKER_PIXELS / 2
        rows = (("top", 1), ("bottom", -1))[:: 1 if place[1] > -0.2 else -1]
        for (column, across), (row, up) in product(
            (("center", 0), ("right", 1), ("left", -1)), rows
        ):
            shift = np.array([across * half * 2 * _REACH / _PLOT_PIXELS[0], 0])
            if self.claim(name, place + shift, up * _MARKER_PIXELS):
                return f"{row} {column}"
        return None


def _places(graph: nx.Graph) -> np.ndarray:
    """The nodes, spread over the whole square from -1 to 1 to leave room for their names."""
    layout = nx.spring_layout(graph, seed=0)
    if len(graph) <= _MOST_EVEN_NODES and nx.is_connected(graph):
        # This makes edges equally long, where springs alone crowd the leaves.
        layout = nx.kamada_kawai_layout(graph, pos=layout)
    places = np.array([layout[node] for node in graph])
    places -= places.mean(axis=0)
    places = places @ np.linalg.svd(places.T @ places)[0][:, ::-1]  # The long side goes upright.
    places -= (places.max(axis=0) + places.min(axis=0)) / 2
    return places / np.maximum(np.abs(places).max(axis=0), 0.1)


def key_nodes_figure(table: pd.DataFrame, title: str) -> go.Figure:
    edges = [(head, *edge) for head, leaving in enumerate(table["edges"]) for edge in leaving]
    graph = nx.empty_graph(len(table))
    graph.add_edges_from((head, tail) for head, _, tail in edges)
    places = _places(graph)
    figure = new_figure(literal(title.replace("\n", " "), 90), "", "", height=100 + _PLOT_PIXELS[1])
    gap = (np.nan, np.nan)
    lines: np.ndarray = np.reshape(
        [[places[head], places[tail], gap] for head, _, tail in edges], (-1, 2)
    )
    plain = {"mode": "lines", "line_color": "#cccccc", "hoverinfo": "skip", "showlegend": False}
    figure.add_scatter(x=lines[:, 0], y=lines[:, 1], **plain)
    middles = (lines[::3] + lines[1::3]) / 2
    names = [literal(relation, 24) for _, relation, _ in edges]
    unmarked = {"mode": "none", "hoverinfo": "text", "showlegend": False}
    figure.add_scatter(x=middles[:, 0], y=middles[:, 1], text=names, **unmarked)
    room, nodes = _Names(), [literal(node, 24) for node in table["node"]]
    # Key nodes get their room first, and relations last.
    order = table.sort_values("key", ascending=False, kind="stable").index
    sides = {node: room.side_for(nodes[node], places[node]) for node in order}
    if len(edges) <= _MOST_LABELLED_EDGES:
        # Annotations have a background, so the edge does not strike its name through.
        style = {"showarrow": False, "bgcolor": "white", "borderpad": 0, "font_color": "#555555"}
        for (head, _, tail), relation in zip(edges, names, strict=True):
            spots = (places[head] + share * (places[tail] - places[head]) for share in _ALONG_EDGE)
            if (
                spot := next((one for one in spots if room.claim(relation, one)), None)
            ) is not None:
                figure.add_annotation(x=spot[0], y=spot[1], text=relation, **style)
    for name, symbol, part in (
        ("key", "star", table[table["key"]]),
        ("auxiliary", "circle", table[~table["key"]]),
    ):
        figure.add_scatter(
            x=places[part.index, 0],
            y=places[part.index, 1],
            name=name,
            text=[nodes[node] if sides[node] else "" for node in part.index],
            hovertext=[
                f"{literal(row.node)}<br>p = {row.probability:.2f}, error {row.error:.3g}"
                for row in part.itertuples()
            ],
            hoverinfo="text",
            mode="markers+text",
            textposition=[sides[node] or "top center" for node in part.index],
            marker={
                "symbol": symbol,
                "size": 20 if len(table) <= 10 else 14,
                "color": part["error"],
                "coloraxis": "coloraxis",
                "line": {"color": "black", "width": 1},
            },
        )
    hidden = {"visible": False, "range": [-_REACH, _REACH]}
    colours = {
        "colorscale": "Viridis",
        "cmin": 0,
        # Plotly ignores one limit without the other.
        "cmax": table["error"].max() or 1,
        "colorbar": {"title": {"text": "reconstruction error", "side": "right"}, "thickness": 12},
    }
    return figure.update_layout(xaxis=hidden, yaxis=hidden, coloraxis=colours)
