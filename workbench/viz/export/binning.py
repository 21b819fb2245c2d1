"""Turn histograms into bars, with the very bins that plotly.js chooses.

Plotly bins in the browser, so a figure holds only the raw values. The rules here are those of
`autoBin` and of the histogram's `calc` in plotly.js, and a test in Chromium holds them to it.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from workbench.viz.export.matched_axes import position_letter, trace_axis
from workbench.viz.export.properties import get, numbers
from workbench.viz.export.scales import Scale, category_name
from workbench.viz.export.supported import Json, UndrawableError

_MOST_BINS = 10_000
_AGGREGATES = {"count": "size", "sum": "sum", "avg": "mean", "min": "min", "max": "max"}


def bin_histograms(traces: list[Json], scales: Mapping[str, Scale], layout: Json) -> None:
    """Make each histogram among the traces a bar trace. One of numbers also gains `bins`."""
    histograms = [trace for trace in traces if trace["type"] == "histogram"]
    numeric = []
    for trace in histograms:
        letter = position_letter(trace)
        scale = scales[trace_axis(trace, letter)]
        if scale.categories is None:
            numeric.append(trace)
        elif trace.get(f"{letter}bins"):
            raise UndrawableError(f"{letter}bins on the categories of {trace['name']!r}")
        else:
            _count_categories(trace, scale)
    for group in _bin_groups(numeric, scales, layout.get("barmode", "group")):
        edges, size = _edges(group, is_overlaid=layout.get("barmode") == "overlay")
        for trace in group:
            _count_numbers(trace, edges, size)
    for trace in histograms:
        trace |= {"type": "bar", "is_histogram": True}
    if numeric:
        # The bars of a histogram touch, unless they stand side by side with others.
        panels = [(trace_axis(t, "x"), trace_axis(t, "y")) for t in traces if t["type"] == "bar"]
        is_grouped = layout.get("barmode", "group") == "group" and len(set(panels)) < len(panels)
        layout.setdefault("bargap", 0.2 if is_grouped else 0)


def _bin_groups(traces: list[Json], scales: Mapping[str, Scale], mode: str) -> list[list[Json]]:
    """Histograms share bins if they are stacked or grouped together, or name one `bingroup`."""

    def axis(trace: Json, letter: str) -> str:
        return scales[trace_axis(trace, letter)].group or trace_axis(trace, letter)

    together: dict[Any, list[Json]] = {}
    for trace in traces:
        letter = position_letter(trace)
        key: Any = id(trace) if mode == "overlay" else (axis(trace, "x"), axis(trace, "y"), letter)
        if mode == "group" and trace.get("alignmentgroup"):
            key = axis(trace, letter)
        together.setdefault(key, []).append(trace)
    groups: dict[Any, list[Json]] = {}
    for key, members in together.items():
        groups.setdefault(members[0].get("bingroup") or key, []).extend(members)
    return list(groups.values())


def _positions(trace: Json) -> np.ndarray:
    values = numbers(trace[position_letter(trace)])
    return np.where(np.isfinite(values), values, np.nan)


def _edges(group: list[Json], *, is_overlaid: bool) -> tuple[np.ndarray, float]:
    """The edges of the group's bins, and their size."""
    name = f"the histogram {group[0]['name']!r}" if group[0]["name"] else "the histogram"
    given, *others = (trace.get(f"{position_letter(trace)}bins", {}) for trace in group)
    count, *other_counts = (trace.get(f"nbins{position_letter(trace)}") for trace in group)
    if any(other != given for other in others) or set(other_counts) - {count, None}:
        raise UndrawableError(f"{name} and those that share its bins, which ask for different bins")
    if not all(isinstance(value, Real) for value in given.values()) or given.get("size", 1) <= 0:
        raise UndrawableError(f"the bins {given} of {name}")
    values = np.concatenate([_positions(trace) for trace in group])
    known = values[~np.isnan(values)]
    if not len(known):
        raise UndrawableError(f"{name}, which has no values")
    size = given.get("size")
    if size is None and is_overlaid and not np.ptp(known):
        raise UndrawableError(f"{name}, which is overlaid and has a single value but no bin size")
    if size is None and not count and len(known) < len(values):
        # plotly.js sorts NaN among the numbers, with an outcome that depends on the browser.
        raise UndrawableError(f"the missing values in {name}, unless it has nbins or a bin size")
    size = size or _round_size(np.ptp(known) / count if count else _rough_size(known))
    start = _automatic_start(known, size)
    end = start + (1 + math.floor((known.max() - start) / size)) * size
    edges, end = [given.get("start", start)], given.get("end", end) - size / 1e6
    while edges[-1] < end:
        edges.append(_stepped(edges[-1], size))
        if len(edges) > _MOST_BINS:
            raise UndrawableError(f"{name}, which has over {_MOST_BINS:,} bins")
    return np.array(edges, dtype=float), size


def distinct_values(values: np.ndarray) -> tuple[np.ndarray, float]:
    """The values that differ by more than rounding, in order, and the least step between them."""
    ordered = np.unique(values).tolist()
    span = ordered[-1] - ordered[0] or 1
    noise, kept = span / max(len(values) - 1, 1) / 1e4, ordered[:1]
    for value in ordered:
        if value - kept[-1] > noise:
            kept.append(value)
    return np.array(kept), float(np.diff(kept).min(initial=span))


def _power_of_ten(value: float) -> float:
    return 10.0 ** math.floor(math.log(value) / math.log(10))


def _rough_size(values: np.ndarray) -> float:
    """Twice the deviation over n^0.4, but no finer than the steps between the values."""
    step = distinct_values(values)[1]
    unit = _power_of_ten(step)
    finest = unit * max((at for at in (0.9, 1.9, 4.9, 9.9) if at <= step / unit), default=0.9)
    return max(finest, float(2 * values.std() / len(values) ** 0.4))


def _round_size(rough: float) -> float:
    if not rough:
        return 1
    unit = _power_of_ten(rough)
    return unit * next((factor for factor in (2, 5) if factor > rough / unit), 10)


def _stepped(value: float, step: float) -> float:
    """The sum, cleaned of floating-point noise as plotly.js cleans it."""
    scale = 1 / abs(step)
    total = (scale * value + scale * step) / scale if scale > 1 else value + step
    length, *parts = (len(category_name(float(number))) for number in (total, value, step))
    is_noisy = length > 16 and length >= sum(parts) and abs(total) < 1e12
    return float(f"{total:.12g}") if is_noisy else total


def _automatic_start(values: np.ndarray, size: float) -> float:
    """A multiple of the size, moved off it if many values would lie on the edges."""
    low, high = float(values.min()), float(values.max())
    start = _stepped(math.ceil((low - 1e-4 * (high - low)) / size) * size, -size)

    def on_edge(points: Any) -> Any:
        return np.fmod(1 + (points - start) * 100 / size, 100) < 2

    if (values % 1 == 0).all():
        if size < 1:
            return low - 0.5 * size
        return start - 0.5 + (size if start - 0.5 + size < low else 0)
    is_crowded = on_edge(values).sum() > 0.3 * len(values) or on_edge(low) or on_edge(high)
    if is_crowded and on_edge(values + size / 2).sum() < 0.1 * len(values):
        return start + (size / 2 if start + size / 2 < low else -size / 2)
    return start


def _count_numbers(trace: Json, edges: np.ndarray, size: float) -> None:
    bins = np.floor((_positions(trace) - edges[0]) / size + 1e-9)
    heights = _heights(trace, bins, np.diff(edges))
    filled = np.flatnonzero(np.nan_to_num(heights))
    shown = slice(filled[0], filled[-1] + 1) if len(filled) else slice(None)
    trace["bins"] = np.stack([edges[:-1], edges[1:]])[:, shown]
    _set_bars(trace, trace["bins"].mean(axis=0), heights[shown])


def _count_categories(trace: Json, scale: Scale) -> None:
    names = list(scale.categories or {})
    bins = scale.places(trace[position_letter(trace)])
    if get(trace, "cumulative.enabled"):
        raise UndrawableError(f"the cumulative histogram {trace['name']!r} of categories")
    heights = _heights(trace, bins, np.ones(len(names)))
    shown = np.unique(bins[~np.isnan(bins)]).astype(int)
    _set_bars(trace, [names[place] for place in shown], heights[shown])


def _set_bars(trace: Json, places: Any, heights: np.ndarray) -> None:
    is_lying = position_letter(trace) == "y"
    trace["x"], trace["y"] = (heights, places) if is_lying else (places, heights)
    trace["orientation"] = "h" if is_lying else "v"
    # These belong to the raw values, and not to the bars.
    trace.pop("hovertext", None)


def _heights(trace: Json, bins: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """`bins` has each value's bin. A value outside all bins counts for nothing, not even the total."""
    letter = "y" if position_letter(trace) == "x" else "x"
    function = trace.get("histfunc", "count") if letter in trace else "count"
    weights = np.ones(len(bins))
    if letter in trace and len(trace[letter]) != len(bins):
        raise UndrawableError(f"the histogram {trace['name']!r}, whose x and y differ in length")
    if function != "count":
        if any(isinstance(value, str | bool | np.bool_) for value in trace[letter]):
            raise UndrawableError(f"the {function} of a histogram's {letter}, which is not numbers")
        weights = numbers(trace[letter])
    norm, is_cumulative = trace.get("histnorm", ""), get(trace, "cumulative.enabled")
    adds_up = function in ("count", "sum")
    if not adds_up and (norm or is_cumulative):
        raise UndrawableError(f"histfunc={function!r} together with histnorm or cumulative")
    by_bin = pd.Series(weights).where(np.isfinite(weights)).groupby(bins)
    heights = by_bin.agg(_AGGREGATES[function]).reindex(np.arange(len(widths), dtype=float))
    if adds_up:
        heights = heights.fillna(0)
    if norm.startswith(("percent", "probability")):
        heights = heights / heights.sum() * (100 if norm == "percent" else 1)
    if is_cumulative:
        is_falling = get(trace, "cumulative.direction") == "decreasing"
        heights = heights.iloc[::-1].cumsum().iloc[::-1] if is_falling else heights.cumsum()
    elif norm.endswith("density"):
        heights = heights / widths
    return heights.to_numpy(dtype=float)
