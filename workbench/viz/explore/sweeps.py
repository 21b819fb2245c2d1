"""The probe explorer: a heatmap of sites by targets, and the cell that was clicked."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import Sweep
from workbench.analysis.measures.comparison import ALPHA
from workbench.core.errors import WorkbenchError, preview
from workbench.data.dataset import Dataset
from workbench.viz.explore import markup
from workbench.viz.explore.heatmap_cells import add_outline, label_axis
from workbench.viz.explore.scene import Scene, Settings, View, as_options, choose
from workbench.viz.explore.sweep_details import cell_cards
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import literal, new_figure


class SweepScene(Scene):
    names = ("target", "site")

    def __init__(self, sweeps: Mapping[str, Sweep], data: Dataset | None) -> None:
        self.sweeps = {name or "labels": sweep for name, sweep in sweeps.items()}
        self.questions = None if data is None else _questions(self.sweeps, data)
        self.table = pd.concat(
            [_cells(name, sweep) for name, sweep in self.sweeps.items()], ignore_index=True
        )
        self.sites = list(dict.fromkeys(self.table["site"]))

    def draw(self, settings: Settings) -> View:
        target = choose("Target", settings.get("target"), as_options(self.sweeps))
        sweep, cells = self.sweeps[target.value], self.table[self.table["target"] == target.value]
        site = choose("Site", settings.get("site"), as_options(cells["site"]), sweep.best_site)
        cell = cells[cells["site"] == site.value].iloc[0]
        return View(
            source=sweep,
            heading=markup.heading("Probes.", "Click a cell for its controls and its errors."),
            controls={"target": target, "site": site},
            drawing=self._figure(target.value, site.value),
            details=cell_cards(sweep, cell, self.questions),
            table=self.table,
            on_click=self._clicked,
        )

    def _clicked(self, trace: int, cell: Sequence[int]) -> Settings:
        target, site = list(self.sweeps)[cell[0]], self.sites[cell[1]]
        probed = site in list(self.sweeps[target].to_frame()["site"])
        return {"target": target, "site": site} if probed else {}

    def _figure(self, target: str, site: Any) -> go.Figure:
        table, targets = self.table, list(self.sweeps)
        rows = table["target"].map(targets.index).to_numpy()
        columns = table["site"].map(self.sites.index).to_numpy()
        effects = np.full((len(targets), len(self.sites)), np.nan)
        effects[rows, columns] = table["effect"]
        hover = np.full(effects.shape, "", dtype=object)
        hover[rows, columns] = [
            f"{literal(cell.target, 50)} at {literal(cell.site, 60)}<br>"
            f"{readable(cell.metric)} {cell.score:.3f} [{cell.low:.3f}, {cell.high:.3f}], "
            f"effect {cell.effect:.2f}"
            for cell in table.itertuples()
        ]
        pattern, names = _abbreviated(list(map(str, self.sites)))
        height = max(240, 130 + 34 * len(targets)) + 70 * (max(map(len, names)) > 8)
        figure = new_figure("", literal(pattern, 80), "target", height=height)
        figure.add_heatmap(
            z=effects,
            zmin=0,
            zmax=1,
            colorscale="Blues",
            colorbar={"title": {"text": "effect (share of gap)", "side": "right"}, "thickness": 12},
            hovertext=hover.tolist(),
            hoverinfo="text",
            hoverongaps=False,
        )
        found = (table["p_value"] < ALPHA).to_numpy()
        figure.add_scatter(
            x=columns[found].tolist(),
            y=rows[found].tolist(),
            mode="markers",
            marker={"color": "white", "size": 7, "line": {"color": "black", "width": 1}},
            name=f"p &lt; {ALPHA}, corrected for the target's sites",
            showlegend=True,
            hoverinfo="skip",
        )
        add_outline(figure, targets.index(target), self.sites.index(site))
        label_axis(figure.layout.xaxis, names)
        labels = [
            f"{markup.shortened(name, 24)} ({readable(sweep.metric)})"
            for name, sweep in self.sweeps.items()
        ]
        label_axis(figure.layout.yaxis, labels, downwards=True, most=len(labels))
        legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
        # Grey shows where a target was not probed at a site.
        return figure.update_layout(legend=legend, margin_t=40, plot_bgcolor="#dddddd")


def _cells(target: str, sweep: Sweep) -> pd.DataFrame:
    """`effect` is `Sweep.effect` for each site, which puts all metrics on one scale."""
    table, gap = sweep.to_frame(), 1 - sweep.reference
    table.insert(0, "target", target)
    table.insert(2, "metric", sweep.metric)
    effect = (table["score"] - sweep.reference) / gap if gap > 1e-12 else 0.0
    return table.assign(reference=sweep.reference, effect=effect)


def _questions(sweeps: Mapping[str, Sweep], data: Dataset) -> dict[str, str]:
    questions = {example.id: example.question for example in data}
    for name, sweep in sweeps.items():
        if missing := [key for key in sweep.predictions.index if key not in questions]:
            raise WorkbenchError(
                f"data= lacks the ids {preview(missing)} of the sweep {name!r}. Pass the examples "
                "that it was captured on, or leave data= out."
            )
    return questions


def _abbreviated(sites: list[str]) -> tuple[str, list[str]]:
    """An axis title with what the names share, as in "blocks.*.hook_resid_post", and the rest."""
    parts = [re.split(r"([.@ ])", site) for site in sites]
    start = _shared_start([site[:-1] for site in parts])
    end = _shared_start([site[len(start) + 1 :][::-1] for site in parts])[::-1]
    if len(sites) == 1 or not (start or end):
        return "site", sites
    rests = ["".join(site[len(start) : len(site) - len(end)]) for site in parts]
    return f"site: {''.join(start)}*{''.join(end)}", rests


def _shared_start(lists: list[list[str]]) -> list[str]:
    columns = zip(*lists, strict=False)
    return [same[0] for same in takewhile(lambda column: len(set(column)) == 1, columns)]
