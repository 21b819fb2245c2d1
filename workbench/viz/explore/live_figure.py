"""The live explorer's figure: a bar for each candidate answer."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.viz.explore import markup
from workbench.viz.figures.style import BLUE, SKY, forest, literal

# Each kind of bar's column, name and colour. A third kind would crowd the labels of an export.
_PLAIN = (("probability", "now", BLUE), ("reference_probability", "as trained", "#b0b0b0"))
_EDITED = (
    ("probability", "after the edit", BLUE),
    ("unedited_probability", "before the edit", SKY),
)


def probability_bars(table: pd.DataFrame) -> go.Figure:
    labels = [
        markup.shortened(line.candidate, 28) + (f" ({line.role})" if line.role else "")
        for line in table.itertuples()
    ]
    figure = forest("", "probability that the reply begins with it", labels, zero_line=False)
    series = _EDITED if "unedited_probability" in table else _PLAIN
    for (column, name, color), shift in zip(series, (-0.19, 0.19), strict=True):
        figure.add_bar(
            x=table[column].to_numpy(),
            y=np.arange(len(table)) + shift,
            width=0.36,
            orientation="h",
            name=name,
            marker_color=color,
            text=[markup.number(value) for value in table[column]],
            textposition="outside",
            hovertext=[
                f"{literal(candidate)}<br>{name}: {markup.number(value)}"
                for candidate, value in zip(table["candidate"], table[column], strict=True)
            ],
            hoverinfo="text",
        )
    figure.update_xaxes(range=[0, 1.12], tickvals=[0, 0.25, 0.5, 0.75, 1])
    figure.update_yaxes(showgrid=False, title="candidate answer")
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    return figure.update_layout(
        barmode="overlay", legend=legend, height=110 + 36 * len(table), margin_t=36
    )
