"""The intervals of a trace's points, from its error bars or from the band behind it."""

import numpy as np

from workbench.viz.export.properties import for_each, numbers
from workbench.viz.export.supported import Json

Interval = tuple[np.ndarray, np.ndarray]


def error_interval(trace: Json, letter: str, values: np.ndarray) -> Interval | None:
    error = trace.get(f"error_{letter}", {})
    if not error.get("visible", bool({"array", "value"} & set(error))):
        return None
    kind = error.get("type", "data" if "array" in error else "percent")
    plus, minus = ("array", "arrayminus") if kind == "data" else ("value", "valueminus")
    if error.get("symmetric", minus not in error):
        minus = plus
    below, above = (
        numbers(for_each(error.get(key, 0 if kind == "data" else 10), len(values)))
        for key in (minus, plus)
    )
    unit = np.abs(values) / 100 if kind == "percent" else 1
    return values - below * unit, values + above * unit


def band_interval(band: Json, line: Json) -> Interval | None:
    """The edges of `band`, if it is the band that `style.banded_line` draws for `line`."""
    if band.get("fill") != "toself" or not band.get("legendgroup"):
        return None
    x = list(line["x"])
    if band["legendgroup"] != line.get("legendgroup") or list(band["x"]) != x + x[::-1]:
        return None
    there, back = numbers(band["y"])[: len(x)], numbers(band["y"])[len(x) :][::-1]
    return np.minimum(there, back), np.maximum(there, back)
