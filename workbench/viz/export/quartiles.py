"""The boxes of a box plot, by the rules of plotly.js, which differ from NumPy's and Matplotlib's."""

from dataclasses import dataclass

import numpy as np

from workbench.viz.export.binning import distinct_values
from workbench.viz.export.matched_axes import position_letter
from workbench.viz.export.properties import numbers
from workbench.viz.export.scales import Scale
from workbench.viz.export.supported import Json, UndrawableError


@dataclass(frozen=True)
class Box:
    """`points` are the values that are drawn one by one: the outliers, all, or none."""

    place: float
    count: int
    mean: float
    q1: float
    median: float
    q3: float
    whiskers: tuple[float, float]
    notch: tuple[float, float]
    points: np.ndarray


def read_boxes(trace: Json, x: Scale, y: Scale) -> list[Box]:
    """A box for each place at which the trace has values."""
    letter = position_letter(trace)
    along, across = (x, y) if letter == "x" else (y, x)
    if across.categories is not None:
        raise UndrawableError(f"the boxes of {trace['name']!r}, whose values are not numbers")
    if along.is_log:
        raise UndrawableError(f"the boxes of {trace['name']!r} along a log axis")
    places, values = along.places(trace[letter]), numbers(trace["y" if letter == "x" else "x"])
    if along.categories is None and not np.isfinite(places).all():
        raise UndrawableError(f"the boxes of {trace['name']!r}, where some {letter} is missing")
    known = np.isfinite(places + values)
    if not known.any():
        return []
    centres, step = distinct_values(places[np.isfinite(places)])
    owners = np.searchsorted(centres - step / 2, places[known], side="right") - 1
    return [
        _box(float(centres[owner]), np.sort(values[known][owners == owner]), trace)
        for owner in np.unique(owners)
    ]


def _quantile(ordered: np.ndarray, share: float) -> float:
    return float(np.quantile(ordered, share, method="hazen"))


def _box(place: float, ordered: np.ndarray, trace: Json) -> Box:
    count, method = len(ordered), trace.get("quartilemethod", "linear")
    q1, median, q3 = (_quantile(ordered, share) for share in (0.25, 0.5, 0.75))
    if count % 2 and method != "linear":
        half = count // 2 + (method == "inclusive")
        if not half:
            raise UndrawableError(f"the exclusive quartiles of a single value in {trace['name']!r}")
        q1, q3 = _quantile(ordered[:half], 0.5), _quantile(ordered[-half:], 0.5)
    # A value that is 1.5 interquartile ranges from the box, but for rounding, is no outlier.
    slack = 1e-9 * np.ptp(ordered) / max(count - 1, 1)
    low = ordered[ordered >= 2.5 * q1 - 1.5 * q3 - slack].min(initial=q1)
    high = ordered[ordered <= 2.5 * q3 - 1.5 * q1 + slack].max(initial=q3)
    shown = trace.get("boxpoints", "outliers")
    if not shown:
        low, high = ordered[0], ordered[-1]
    points = ordered if shown == "all" else ordered[(ordered < low) | (ordered > high)]
    reach = 1.57 * (q3 - q1) / count**0.5
    whiskers, notch = (float(low), float(high)), (median - reach, median + reach)
    return Box(place, count, float(ordered.mean()), q1, median, q3, whiskers, notch, points)
