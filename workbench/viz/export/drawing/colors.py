"""Plotly's colours and colour scales, in Matplotlib's terms."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba

from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import color_values, get
from workbench.viz.export.supported import Json, UndrawableError, is_list

Rgba = tuple[float, float, float, float]
INK = "#444444"


def rgba(color: Any, opacity: float = 1) -> Rgba:
    name = str(color).replace(" ", "").lower()
    try:
        if match := re.fullmatch(r"rgba?\(([\d.,]+)\)", name):
            red, green, blue, alpha = [*map(float, match[1].split(",")), 1][:4]
            return red / 255, green / 255, blue / 255, alpha * opacity
        red, green, blue, alpha = to_rgba(name)
    except ValueError:
        raise UndrawableError(f"the colour {color!r}, which is no name, hex or rgb()") from None
    return red, green, blue, alpha * opacity


def contrasting(fill: Any) -> str:
    """Black or white, whichever reads better on this RGBA colour over white paper."""
    shown = 1 - fill[3] * (1 - np.array(fill[:3]))
    return "white" if shown @ [0.299, 0.587, 0.114] < 0.5 else "black"


@dataclass(frozen=True)
class ColorScale:
    """`bar` has the colour bar's properties, if one is shown. Traces with one `key` share it."""

    key: str
    mappable: ScalarMappable
    bar: Json | None


def _holder(trace: Json) -> Json:
    return trace if trace["type"] == "heatmap" else trace.get("marker", {})


def color_scale(trace: Json, panel: Panel) -> ColorScale:
    scale, members = _holder(trace), [trace]
    letter, shown = ("z", True) if trace["type"] == "heatmap" else ("c", False)
    # Plotly shows any colour bar that is styled. Its templates style them all, but not by these keys.
    styled = {"title", "thickness", "len", "tickvals"} & set(scale.get("colorbar", {}))
    shown = shown or bool(styled)
    if shared := scale.get("coloraxis"):
        members = [t for t in panel.figure_traces if _holder(t).get("coloraxis") == shared]
        scale, letter, shown = panel.layout.get(shared, {}), "c", True
    parts = [part.ravel() for part in map(color_values, members) if part is not None]
    low, high = _limits(np.concatenate(parts), scale, letter)
    stops = scale.get("colorscale")
    if stops is None or scale.get("autocolorscale"):
        kind = "diverging" if low * high < 0 else "sequential" if low >= 0 else "sequentialminus"
        stops = get(panel.layout, f"colorscale.{kind}")
    if not is_list(stops):
        raise UndrawableError(f"the colours of {trace['name']!r} without a colorscale")
    colormap = LinearSegmentedColormap.from_list("", [(at, rgba(color)) for at, color in stops])
    if scale.get("reversescale"):
        colormap = colormap.reversed()
    return ColorScale(
        shared or str(id(trace)),
        ScalarMappable(Normalize(low, high), colormap),
        scale.get("colorbar", {}) if scale.get("showscale", shown) else None,
    )


def _limits(values: np.ndarray, scale: Json, letter: str) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high, middle = (scale.get(letter + end) for end in ("min", "max", "mid"))
    # As in Plotly, limits are ignored unless there are two, in order.
    if scale.get(f"{letter}auto", low is None or high is None or low >= high):
        low = high = None
    else:
        middle = None
    low, high = (finite.min() if low is None else low), (finite.max() if high is None else high)
    if middle is not None:
        reach = max(high - middle, middle - low)
        low, high = middle - reach, middle + reach
    return (low - 0.5, high + 0.5) if low == high else (low, high)
