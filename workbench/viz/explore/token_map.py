"""The token explorer's axes: the cloud at true scale, with a zoom or a UMAP beside it."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from workbench.viz.explore.cloud import Cloud
from workbench.viz.figures.style import guide, new_figure

_ZOOM_BELOW = 0.5


def token_axes(cloud: Cloud, *, umap: bool) -> tuple[go.Figure, dict[str, np.ndarray]]:
    """The figure without its points, and their places in each of its panels."""
    spread = float(np.abs(cloud.pca).max())
    unit = "mean lengths" if cloud.centred else "mean-vector lengths"
    figure = new_figure("", f"PC 1 ({unit})", f"PC 2 ({unit})", height=400)
    angles = np.linspace(0, 2 * np.pi, 121)
    figure.add_trace(guide(np.cos(angles), np.sin(angles)))
    reach = 1.1 * max(spread, 1)
    _frame(figure, "", "True scale", np.zeros(2), reach, [0, 1])

    if umap and cloud.umap_possible:
        places, axes = cloud.umap, ("UMAP 1 (no unit)", "UMAP 2 (no unit)")
        title = f"UMAP (true spread: {cloud.from_mean.mean():.2g})"
    elif 0 < spread < _ZOOM_BELOW:
        places, axes = cloud.pca, (f"PC 1 ({unit})", f"PC 2 ({unit})")
        title = "Zoomed in"
    else:
        return figure, {"": cloud.pca}
    centre, near = (
        (places.max(axis=0) + places.min(axis=0)) / 2,
        0.55 * np.ptp(places, axis=0).max(),
    )
    if title == "Zoomed in":
        title += f" {float(f'{reach / near:.2g}'):,.10g} times"
    figure.update_layout(
        xaxis_domain=[0, 0.42],
        xaxis2={"title": axes[0], "anchor": "y2", "exponentformat": "power", "mirror": True},
        yaxis2={"title": axes[1], "anchor": "x2", "exponentformat": "power", "mirror": True},
    )
    figure.layout.annotations[0].x = 0.21
    _frame(figure, "2", title, centre, near, [0.55, 1])
    return figure, {"": cloud.pca, "2": places}


def _frame(
    figure: go.Figure, panel: str, title: str, centre: np.ndarray, reach: float, domain: list[float]
) -> None:
    x_range, y_range = ([float(middle - reach), float(middle + reach)] for middle in centre)
    figure.layout[f"xaxis{panel}"].update(range=x_range, domain=domain, constrain="domain")
    figure.layout[f"yaxis{panel}"].update(
        range=y_range, scaleanchor=f"x{panel}", constrain="domain"
    )
    add_panel_title(figure, title, domain)
    if not title.startswith("UMAP"):
        figure.layout.annotations[-1].name = f"scale{panel}"


def add_panel_title(figure: go.Figure, title: str, domain: Sequence[float]) -> None:
    figure.add_annotation(
        text=title,
        x=sum(domain) / 2,
        y=1,
        xref="paper",
        yref="paper",
        xanchor="center",
        yanchor="bottom",
        showarrow=False,
        yshift=3,
        font_size=13,
    )
