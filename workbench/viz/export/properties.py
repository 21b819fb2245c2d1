"""A Plotly figure as plain dictionaries, with its template applied."""

import base64
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from probes.internal import unwrapped
from workbench.viz.export.supported import Json, is_list, numbered

_NUMBERED = ("xaxis", "yaxis", "legend", "coloraxis")
# A template styles these kinds of plot whether or not the figure has one.
_OTHER_PLOTS = ("geo", "map", "mapbox", "polar", "scene", "smith", "ternary")
_OTHER_DEFAULTS = ("sliderdefaults", "updatemenudefaults", "imagedefaults")


def get(properties: Json, path: str, default: Any = None) -> Any:
    """The value at a dotted path."""
    value: Any = properties
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return default if value is None else value


def numbers(values: Any) -> np.ndarray:
    """Floats, with NaN for each gap."""
    array = np.asarray(values)
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    return array.astype(float)


def for_each(value: Any, count: int) -> list[Any]:
    """A property that is given once, or once for each point. Points beyond a list get None."""
    return [*value, *[None] * count][:count] if is_list(value) else [value] * count


def _decoded(value: Any) -> Any:
    """Plotly packs numeric arrays in base64."""
    if isinstance(value, dict):
        if "bdata" not in value:
            return {key: _decoded(item) for key, item in value.items()}
        array = np.frombuffer(base64.b64decode(value["bdata"]), dtype=value["dtype"])
        return array.reshape([int(size) for size in str(value.get("shape", -1)).split(",")])
    return [_decoded(item) for item in value] if isinstance(value, list | tuple) else value


def is_from_plot(layout: Json) -> bool:
    """Whether a `plot()` made the figure. It then has its panels stacked and its text wrapped."""
    return isinstance(get(layout, "meta.source"), dict)


def _unwrapped(value: Any) -> Any:
    """Without the line breaks that are only there for a narrow screen."""
    if isinstance(value, dict):
        return {key: _unwrapped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_unwrapped, value))
    return unwrapped(value) if isinstance(value, str) else value


def merged(defaults: Json, overrides: Json) -> Json:
    result = dict(defaults)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        elif value is not None:
            result[key] = value
    return result


def traces_and_layout(figure: Any) -> tuple[list[Json], Json]:
    layout = _decoded(figure.layout.to_plotly_json())
    template = layout.pop("template", {})
    traces: list[Json] = []
    for trace in figure.data:
        styles = get(template, f"data.{trace.type}") or [{}]
        earlier = sum(seen["type"] == trace.type for seen in traces)
        traces.append(merged(styles[earlier % len(styles)], _decoded(trace.to_plotly_json())))
        for letter in "xy":
            layout.setdefault(axis_key(traces[-1].get(f"{letter}axis", letter)), {})

    defaults = {
        key: value
        for key, value in template.get("layout", {}).items()
        if key not in _OTHER_PLOTS + _OTHER_DEFAULTS
    }
    for kind in _NUMBERED:
        for key in numbered(layout, kind):
            layout[key] = merged(defaults.get(key, defaults.get(kind, {})), layout[key])
    for kind in ("annotation", "shape"):
        style = defaults.pop(f"{kind}defaults", {})
        items = [*defaults.pop(f"{kind}s", []), *layout.get(f"{kind}s", [])]
        layout[f"{kind}s"] = [merged(style, item) for item in items]
    layout = merged(defaults, layout)
    return (_unwrapped(traces), _unwrapped(layout)) if is_from_plot(layout) else (traces, layout)


def axis_key(reference: str) -> str:
    """The layout's key for a reference such as x2."""
    return f"{reference[0]}axis{reference[1:]}"


def color_values(trace: Json) -> np.ndarray | None:
    """The numbers that a trace shows as colours, if any."""
    if trace["type"] == "heatmap":
        return numbers(trace["z"])
    color = get(trace, "marker.color")
    if is_list(color) and all(item is None or isinstance(item, Real) for item in color):
        return numbers(color)
    return None


def error_interval(trace: Json, letter: str, values: np.ndarray) -> np.ndarray | None:
    """The low and high ends [2, point] of the error bars along x or y, if the trace has any."""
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
    return np.stack([values - below * unit, values + above * unit])
