"""What the explorers' heatmaps share. Cells sit at whole numbers, so names may repeat."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from workbench.viz.explore.scene import MARK
from workbench.viz.figures.style import VERMILION, literal


def label_axis(axis: Any, names: Sequence[str], *, downwards: bool = False, most: int = 40) -> None:
    places = list(range(0, len(names), -(-len(names) // most)))
    span = [-0.5, len(names) - 0.5]
    axis.update(
        tickvals=places,
        ticktext=[literal(names[place].replace("\n", " "), 45) for place in places],
        range=span[::-1] if downwards else span,
        ticks="",
        showline=False,
    )


def add_outline(figure: go.Figure, row: int, column: int) -> None:
    figure.add_scatter(
        x=[column + side for side in (-0.5, 0.5, 0.5, -0.5, -0.5)],
        y=[row + side for side in (-0.5, -0.5, 0.5, 0.5, -0.5)],
        mode="lines",
        line={"color": VERMILION, "width": 3},
        showlegend=False,
        hoverinfo="skip",
        meta=MARK,
    )
