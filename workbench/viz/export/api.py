"""Export a figure or a table, in the format that the file's name asks for."""

import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from plotly.basedatatypes import BaseFigure

from workbench.core.errors import WorkbenchError, WorkbenchWarning, check_choice, check_counts
from workbench.core.files import PathLike
from workbench.viz.export import provenance, sidecars, tables
from workbench.viz.export.facets import standing_alone
from workbench.viz.export.figure_data import any_figure_data, figure_data
from workbench.viz.export.named_places import with_named_places
from workbench.viz.export.page import drawn_page, page_bytes
from workbench.viz.export.panels import Grid, joined, read_grid
from workbench.viz.export.supported import Json, UndrawableError
from workbench.viz.export.venues import VENUES, checked_inches
from workbench.viz.export.webpage import to_webpage

_FIGURE_SUFFIXES = (".pdf", ".svg", ".png", ".html")


def export(
    what: Any,
    path: PathLike,
    *,
    venue: str = "acl",
    width: str | float | None = None,
    height: float | None = None,
    columns: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a figure to .pdf, .svg, .png or .html, or a table to .tex, .md or .csv.

    Beside a figure go its data (.csv) and its provenance (.json). Whatever cannot be drawn is an
    error.

    Args:
        what: A Plotly figure, a list of them for lettered panels, a DataFrame, or a result, of which
            the path's suffix picks `plot()` or `to_frame()`. An explorer gives its current view.
        path: The file to write. Its suffix chooses the format.
        venue: "acl", "neurips", "icml" or "iclr". It sets the widths and the type sizes.
        width: "column", "full", "half" or inches. By default a column for one panel, and else full.
        height: In inches. By default, what the panels need.
        columns: Panels in a row. By default as on screen, or fewer if they would be cramped.
        overwrite: Whether the file at `path` may be replaced, with the data and the record that an
            earlier export wrote for it. No other file is ever lost.

    Returns:
        The path of the file.

    Example:
        wb.export(audit.plot("effects"), "paper/effects.pdf", venue="acl")
    """
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    check_choice("file type", suffix, [*_FIGURE_SUFFIXES, *tables.WRITERS])
    venue = str(venue).lower()
    check_choice("venue", venue, VENUES)
    check_counts(columns=columns)
    inches = None if width is None else VENUES[venue].inches(width)
    height = None if height is None else checked_inches("height", height)
    if not overwrite:
        sidecars.refuse_existing([target])
    if suffix in tables.WRITERS:
        sidecars.write_table(target, tables.WRITERS[suffix](_table(what, suffix)).encode())
        return target

    results = list(what) if isinstance(what, list | tuple) else [what]
    if not results:
        raise WorkbenchError("The list of figures is empty.")
    figures = [with_named_places(_figure(result)) for result in results]
    options: Json = {}
    if suffix == ".html":
        content, data = to_webpage(figures, target.stem).encode(), _any_data(figures)
    else:
        grid = _grid(figures, columns)
        inches = inches or VENUES[venue].inches("column" if len(grid.panels) == 1 else "full")
        with drawn_page(grid, VENUES[venue], width=inches, height=height, columns=columns) as page:
            content, data = page_bytes(page, suffix[1:]), figure_data(grid)
            size = {"width": inches, "height": page.get_figheight()}
        options = {"venue": venue, **size, "columns": columns}
    table = tables.to_csv(data).encode()
    record = provenance.new_record(figures, table)
    record["files"] = {target.name: provenance.file_entry(content, options)}
    sidecars.write_figure(
        target, content, table, record, overwrite=overwrite, redraws=partial(_redraws, figures)
    )
    return target


def _redraws(figures: list[BaseFigure], name: str, entry: Json) -> bool:
    """Whether the figures, drawn with the options in a file's entry, give that very file."""
    options, kind = entry.get("options", {}), Path(name).suffix.lower()[1:]
    if options.get("venue") not in VENUES:
        return False
    venue, size = VENUES[options["venue"]], {key: options[key] for key in ("width", "columns")}
    # The entry does not say whether its height was asked for or worked out.
    for height in (None, options["height"]):
        with (
            suppress(WorkbenchError),
            warnings.catch_warnings(action="ignore", category=WorkbenchWarning),
            drawn_page(_grid(figures, size["columns"]), venue, height=height, **size) as page,
        ):
            if provenance.sha256(page_bytes(page, kind)) == entry.get("sha256"):
                return True
    return False


def _is_ours(result: Any) -> bool:
    return type(result).__module__.startswith(("workbench.", "probes."))


def _figure(result: Any) -> BaseFigure:
    if isinstance(result, pd.DataFrame | pd.Series):
        raise WorkbenchError("A table exports to .tex, .md or .csv.")
    figure = result
    if _is_ours(result):
        figure = result.plot() if hasattr(result, "plot") else getattr(result, "figure", None)
    if not isinstance(figure, BaseFigure):
        raise WorkbenchError(
            f"A {type(result).__name__} is not a figure. Pass a Plotly figure, a list of them, or "
            "a result that has plot()."
        )
    return figure


def _grid(figures: list[BaseFigure], columns: int | None = None) -> Grid:
    """Facets keep their grid only where they fill the page and are not to be rearranged."""
    grids = [read_grid(figure) for figure in figures]
    if len(grids) == 1 and columns is None:
        return grids[0]
    return joined([standing_alone(grid) for grid in grids])


def _any_data(figures: list[BaseFigure]) -> pd.DataFrame:
    try:
        return figure_data(_grid(figures))
    except UndrawableError:
        return any_figure_data(figures)


def _table(what: Any, suffix: str) -> pd.DataFrame:
    if isinstance(what, BaseFigure) and suffix == ".csv":
        return _any_data([with_named_places(what)])
    table = what if isinstance(what, pd.DataFrame) else None
    if table is None and hasattr(what, "to_frame"):
        table = what.to_frame()
    elif _is_ours(what):
        table = getattr(what, "table", None)
    if not isinstance(table, pd.DataFrame):
        raise WorkbenchError(
            f"A {type(what).__name__} is not a table. Pass a DataFrame or a result that has "
            f"to_frame(). Figures export to {', '.join(_FIGURE_SUFFIXES)}."
        )
    if not len(table.columns):
        raise WorkbenchError("The table has no columns.")
    return tables.flat(table)
