"""Draw a trace's texts beside its points or bars."""

import numpy as np

from workbench.viz.export.properties import for_each
from workbench.viz.export.supported import Json
from workbench.viz.export.surface import Surface


def draw_texts(
    surface: Surface, trace: Json, x: np.ndarray, y: np.ndarray, places: list[str], gaps: np.ndarray
) -> None:
    texts = for_each(trace.get("text"), len(x))
    for text, *point, place, gap in zip(texts, x, y, places, gaps, strict=True):
        if text is None or text == "" or not np.isfinite(point).all():
            continue
        if isinstance(text, float) and text.is_integer():
            text = int(text)
        label = surface.setter.small(text, trace.get("textfont"))
        right = ("right" in place) - ("left" in place)
        up = ("top" in place) - ("bottom" in place)
        surface.axes.annotate(
            label.text,
            (point[0], point[1]),
            (right * gap, up * gap),
            textcoords="offset points",
            ha=("center", "left", "right")[right],
            va=("center", "bottom", "top")[up],
            alpha=trace.get("opacity"),
            **label.style,
        )
