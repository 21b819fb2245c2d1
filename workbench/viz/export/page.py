"""Redraw panels with Matplotlib, as one page of PDF, SVG or PNG."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.figure import Figure

from workbench.viz.export.drawing.cells import Cell
from workbench.viz.export.drawing.colors import rgba
from workbench.viz.export.drawing.facet_grid import draw_facets
from workbench.viz.export.drawing.fonts import TIMES, open_fonts
from workbench.viz.export.drawing.frame import match_ranges
from workbench.viz.export.drawing.layout import EDGE, arrange
from workbench.viz.export.drawing.proofreading import proofread
from workbench.viz.export.drawing.typesetting import Typesetter
from workbench.viz.export.facets import without_spare_cells
from workbench.viz.export.panels import Grid, letters
from workbench.viz.export.supported import UndrawableError
from workbench.viz.export.venues import Venue

_PNG_DPI = 600
_MEASURING_DPI = 288
_SETTINGS = {
    "font.family": TIMES,
    "mathtext.fontset": "stix",
    # TrueType, since venues reject Type 3.
    "pdf.fonttype": 42,
    "text.hinting": "no_hinting",
    "path.simplify": False,
    "svg.hashsalt": "workbench",
}
# Without dates, the same figure gives the same bytes.
_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@contextmanager
def drawn_page(
    grid: Grid, venue: Venue, *, width: float, height: float | None, columns: int | None
) -> Iterator[Figure]:
    """The page lives in this block, outside of pyplot and of the user's own Matplotlib style."""
    with matplotlib.style.context(["default", _SETTINGS]), open_fonts() as fonts:
        panels = grid.panels
        paper, *others = {rgba(panel.layout.get("paper_bgcolor", "white")) for panel in panels}
        if others:
            raise UndrawableError("panels that differ in paper_bgcolor")
        page = Figure((width, 4), dpi=_MEASURING_DPI, facecolor=paper)
        FigureCanvasAgg(page)
        renderer = RendererAgg(1, 1, _MEASURING_DPI)
        setters = [
            Typesetter(venue, fonts, renderer, panel.layout.get("font", {})) for panel in panels
        ]
        if grid.is_faceted:
            draw_facets(page, without_spare_cells(grid), setters[0], height)
        else:
            _draw_lettered(page, grid, setters, height=height, columns=columns)
        proofread(page, renderer)
        yield page


def _draw_lettered(
    page: Figure,
    grid: Grid,
    setters: list[Typesetter],
    *,
    height: float | None,
    columns: int | None,
) -> None:
    names = letters(len(grid.panels))
    cells = [Cell(page, *parts) for parts in zip(grid.panels, setters, names, strict=True)]
    match_ranges({cell.panel: cell.axes for cell in cells})
    title = setters[0].wrapped(setters[0].large(grid.title), 72 * page.get_figwidth() - 2 * EDGE)
    arrange(
        page,
        cells,
        columns=min(columns or grid.columns, len(cells)),
        may_reflow=columns is None,
        headroom=1.15 * title.size * (title.text.count("\n") + 1) + 5 if title.text else 0,
        height=None if height is None else 72 * height,
    )
    top = 1 - EDGE / 72 / page.get_figheight()
    page.text(0.5, top, title.text, ha="center", va="top", **title.style)


def page_bytes(page: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    page.savefig(buffer, format=kind, dpi=_PNG_DPI, metadata=_METADATA[kind])
    return buffer.getvalue()
