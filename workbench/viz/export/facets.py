"""Facets share titles and tick labels with their neighbours. Work out what belongs to each."""

from dataclasses import replace

import numpy as np

from workbench.viz.export.panels import Grid, Panel
from workbench.viz.export.properties import get
from workbench.viz.export.scales import Scale
from workbench.viz.export.supported import Json


def _row_title(panel: Panel) -> Json | None:
    """Plotly Express writes a row's name down the right side of its last facet."""
    for note in panel.annotations:
        is_placed = note["xref"] == note["yref"] == "domain" and note.get("textangle") == 90
        if is_placed and np.allclose([note["x"], note["y"]], [1, 0.5]):
            return note
    return None


def _facet_name(panel: Panel, panels: list[Panel]) -> str:
    """Such as "model=small, seed=1", from the titles of the facet's column and row."""
    row = [_row_title(other) for other in panels if other.domain("y") == panel.domain("y")]
    if not any(row):
        return str(panel.title.get("text", ""))
    top = next(other for other in panels if other.domain("x") == panel.domain("x"))
    return ", ".join(title["text"] for title in (panel.title or top.title, *row) if title)


def _labelled(panel: Panel, letter: str, panels: list[Panel]) -> Scale:
    """The axis with tick labels and a title, if those that it matches have them and agree."""
    scale = panel.scale(letter)
    if scale.group is None:
        return scale
    peers = [p.scale(letter).axis for p in panels if p.scale(letter).group == scale.group]
    titles = {get(axis, "title.text"): axis["title"] for axis in peers if get(axis, "title.text")}
    borrowed: Json = {"showticklabels": any(axis.get("showticklabels", True) for axis in peers)}
    if len(titles) == 1:
        (borrowed["title"],) = titles.values()
    return replace(scale, axis=scale.axis | borrowed)


def standing_alone(grid: Grid) -> Grid:
    """Facets as panels that can each be read alone, with their full name, labels and legend."""
    if not grid.is_faceted:
        return grid
    traces = grid.panels[0].figure_traces
    listed = {trace["name"] for trace in traces if trace["in_legend"]}
    panels = [
        replace(
            panel,
            x=_labelled(panel, "x", grid.panels),
            y=_labelled(panel, "y", grid.panels),
            title={"text": _facet_name(panel, grid.panels)},
            annotations=[note for note in panel.annotations if note is not _row_title(panel)],
            keyed_names=listed,
        )
        for panel in grid.panels
        if panel.traces
    ]
    return Grid(panels, grid.columns, grid.title)


def without_spare_cells(grid: Grid) -> Grid:
    """Leave out the cells that a wrapped last row does not fill. Those above take over their labels."""
    spare = [
        panel
        for panel in grid.panels
        if not panel.traces and not _facet_name(panel, grid.panels) and not panel.annotations
    ]
    kept = [panel for panel in grid.panels if panel not in spare]
    for gap in spare:
        column = [panel for panel in kept if panel.domain("x") == gap.domain("x")]
        if above := [panel for panel in column if panel.domain("y") > gap.domain("y")]:
            kept[kept.index(above[-1])] = replace(
                above[-1], x=_labelled(above[-1], "x", grid.panels)
            )
    return replace(grid, panels=kept)
