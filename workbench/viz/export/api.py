"""Export a figure or a table, in the format that the file's name asks for."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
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
from workbench.viz.export.paper_tables import paper_table, relabelled
from workbench.viz.export.renaming import checked_mapping, restyled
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
    columns: int | Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    colors: Mapping[Any, str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a figure to .pdf, .svg, .png or .html, or a table to .tex, .md or .csv.

    A figure is redrawn at the size and in the type of the venue's template, without a browser or
    LaTeX. Beside it go its data (.csv) and a record of how it was made (.json). Whatever cannot be
    drawn as Plotly shows it is an error.

    A result's .tex or .md table is made for the page: its main columns under plain headings, with
    each interval beside its estimate. Its .csv has every column and digit. A DataFrame is written
    as it is.

    Args:
        what: A Plotly figure, a list of them for lettered panels, a DataFrame, or a result, of which
            the path's suffix picks the figure or the table. An explorer gives its current view.
        path: The file to write. Its suffix chooses the format.
        venue: "acl", "neurips", "icml" or "iclr". It sets the widths and the type sizes.
        width: "column", "full", "half" or inches. By default a column for one panel, and else full.
        height: A figure's height in inches. By default, what the panels need.
        columns: For a figure, the number of panels in a row: by default as on screen, or fewer if
            they would be cramped. For a table, a list of the columns to show, by their names in
            `to_frame()`.
        labels: New texts, such as {"p_rag": "Ours"}. A key is a whole title, series name, category,
            heading or cell as it is shown, or the code name behind it. An unknown key is an error.
        colors: New colours for a figure's series, such as {"chance": "black"}. A key is a series'
            name in the legend, or "" for one that has no name. An unknown key is an error.
        overwrite: Whether the file at `path` may be replaced, with the data and the record that an
            earlier export wrote for it. No other file is ever lost.

    Returns:
        The path of the file.

    Example:
        >>> figure = audit.plot("effects")
        >>> wb.export(figure, "paper/effects.pdf", labels={"mean_token": "mean"}).name
        'effects.pdf'
        >>> wb.export(audit, "paper/scores.tex", columns=["condition", "score"]).name
        'scores.tex'
    """
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    check_choice("file type", suffix, [*_FIGURE_SUFFIXES, *tables.WRITERS])
    venue = str(venue).lower()
    check_choice("venue", venue, VENUES)
    labels, colors = checked_mapping("labels", labels), checked_mapping("colors", colors)
    names = None
    if isinstance(columns, Iterable):
        names, columns = _checked_names(columns, suffix), None
    check_counts(columns=columns)
    inches = None if width is None else VENUES[venue].inches(width)
    height = None if height is None else checked_inches("height", height)
    if not overwrite:
        sidecars.refuse_existing([target])
    if suffix in tables.WRITERS:
        if colors:
            raise WorkbenchError("colors= is for figures. A table has no colours.")
        text = _table_text(what, suffix, names, labels, inches or VENUES[venue].full)
        sidecars.write_table(target, text.encode())
        return target

    results = list(what) if isinstance(what, list | tuple) else [what]
    if not results:
        raise WorkbenchError("The list of figures is empty.")
    figures = restyled([with_named_places(_figure(result)) for result in results], labels, colors)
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


def _checked_names(columns: Iterable[str], suffix: str) -> list[str]:
    if suffix not in tables.WRITERS:
        raise WorkbenchError(
            f"For a figure, columns is the number of panels in a row, not {columns!r}."
        )
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(map(str, columns)))
    if not names:
        raise WorkbenchError("The list of columns is empty.")
    return names


def _table_text(
    what: Any, suffix: str, columns: list[str] | None, labels: dict[str, str], inches: float
) -> str:
    if isinstance(what, BaseFigure) and suffix == ".csv":
        table, labels = _any_data(restyled([with_named_places(what)], labels, {})), {}
    else:
        table = _table(what)
    # Data sets and explorers have tables too, but their columns and texts are the user's.
    is_result = _is_ours(what) and hasattr(what, "to_frame") and hasattr(what, "plot")
    if is_result and suffix != ".csv":
        table = paper_table(what, table, columns, labels)
        return tables.to_latex(table, inches) if suffix == ".tex" else tables.to_markdown(table)
    for name in columns or ():
        check_choice("column", name, table.columns)
    return tables.WRITERS[suffix](relabelled(table[columns] if columns else table, labels))


def _table(what: Any) -> pd.DataFrame:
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
