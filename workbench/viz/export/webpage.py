"""Figures as one interactive page that needs no network."""

from collections.abc import Iterator
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader
from plotly.offline import get_plotlyjs

from workbench.errors import WorkbenchError
from workbench.viz.export.markup import is_formula
from workbench.viz.export.panels import letters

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
        figure.to_html(
            full_html=False,
            include_plotlyjs=False,
            div_id=f"figure-{index}",
            default_height=figure.layout.height or 450,
            config={"displaylogo": False},
        )
        for index, figure in enumerate(figures)
    ]
    environment = Environment(loader=PackageLoader("workbench.viz"), autoescape=True)
    return environment.get_template("figures.html").render(
        title=title, figures=zip(letters(len(parts)), parts, strict=True), plotly=get_plotlyjs()
    )
