"""Figures as one interactive page that needs no network."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from workbench.core.errors import WorkbenchError
from workbench.viz.export.panels import letters
from workbench.viz.export.rich_text import escape_stray_tags, is_formula
from workbench.viz.figures.style import PAGE_CONFIG

_MAPS = ("scattergeo", "scattermap", "choropleth", "densitymap")


def _texts(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in ("meta", "template", "customdata", "hovertext"):
                yield from _texts(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) and key in ("text", "name", "ticktext"):
        yield value


def _with_stray_tags_escaped(value: Any) -> Any:
    """Every text is changed alike, so a note at the category "<s>" still finds it."""
    if isinstance(value, dict):
        return {
            escape_stray_tags(name): item if name == "meta" else _with_stray_tags_escaped(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "OU"
    ):
        return [_with_stray_tags_escaped(item) for item in value]
    return escape_stray_tags(value) if isinstance(value, str) else value


def _check_offline(figure: go.Figure) -> None:
    for trace in figure.data:
        if trace.type.startswith(_MAPS):
            raise WorkbenchError(f"A {trace.type} needs the network. Use figure.write_html().")
    for image in figure.layout.images:
        if not str(image.source).startswith("data:"):
            raise WorkbenchError(f"The image {image.source} would not show offline. Embed it.")
    for text in filter(is_formula, _texts(figure.to_plotly_json())):
        raise WorkbenchError(
            f"The formula {text!r} needs MathJax, which an offline page lacks. Write it with "
            "Unicode, <sub> and <sup>, or write each $ as &#36; if it is no formula."
        )


def to_webpage(figures: list[go.Figure], title: str) -> str:
    for figure in figures:
        _check_offline(figure)
    parts = [
        to_html(
            _with_stray_tags_escaped(figure.to_plotly_json()),
            validate=False,
            full_html=False,
            include_plotlyjs=False,
            div_id=f"figure-{index}",
            default_height=figure.layout.height or 450,
            config=dict(PAGE_CONFIG),
        )
        for index, figure in enumerate(figures)
    ]
    environment = Environment(loader=PackageLoader("workbench.viz"), autoescape=True)
    return environment.get_template("figures.html").render(
        title=title, figures=zip(letters(len(parts)), parts, strict=True), plotly=get_plotlyjs()
    )
