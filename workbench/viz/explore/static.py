"""An explorer's form for readers without a kernel: no script, and no network."""

import plotly.graph_objects as go

from workbench.viz.explore.markup import Markup, remark, tag
from workbench.viz.explore.panel import STYLE
from workbench.viz.explore.scene import Choice, View


def static_html(view: View, figure: go.Figure, own_class: str) -> Markup:
    settings = "; ".join(
        f"{own.label}: {own.options[own.value] if isinstance(own, Choice) else own.value}"
        for own in view.controls.values()
        if own.value != ""
    )
    return tag(
        "div",
        tag("style", Markup(STYLE)),
        Markup(view.heading),
        remark(f"A static view. Run the cell to explore. {settings}"),
        tag("div", _picture(figure), class_="wb-canvas", style="margin:8px 0"),
        Markup(view.details),
        class_=f"wb-explorer {own_class} tex2jax_ignore mathjax_ignore",
    )


def _picture(figure: go.Figure) -> Markup:
    return Markup()
