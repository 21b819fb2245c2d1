"""Split points into the series of a map, by the values of one field."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from plotly.colors import sample_colorscale

from workbench.viz.explore.markup import number, shortened
from workbench.viz.figures.style import PALETTE, SYMBOLS, literal

# Each colour comes twice, with another symbol.
_MOST_CLASSES = 2 * len(PALETTE)
_FAINT = "#808080"
# Without its ends, of which one vanishes on a dark page and the other on a white one.
_VIRIDIS = list(
    zip(np.linspace(0, 1, 9), sample_colorscale("Viridis", 9, low=0.2, high=0.95), strict=True)
)
# A white middle would vanish against the paper.
_SIGNED = [(0.0, PALETTE[0]), (0.5, "#cccccc"), (1.0, PALETTE[1])]
_SHADES = 128


@dataclass(frozen=True)
class Series:
    """`values` are set for a colour scale, with one for every point of the map."""

    name: str
    rows: np.ndarray
    marker: dict[str, Any]
    values: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Coloring:
    """A field with a value for each point, in the order of the rows."""

    values: pd.Series
    label: str
    signed: bool

    @cached_property
    def series(self) -> list[Series]:
        return split(self.values, self.label, signed=self.signed)

    @cached_property
    def for_browser(self) -> dict[str, Any]:
        """Each point's look, and its value as text for the hover, by their places in two lists."""
        looks: list[dict[str, Any]] = []
        look_of = np.zeros(len(self.values), dtype=np.int32)
        for place, series in enumerate(self.series):
            marker = series.marker
            look_of[series.rows] = len(looks)
            colors = [marker.get("color")]
            if series.values is not None:
                colors = sample_colorscale([list(stop) for stop in marker["colorscale"]], _SHADES)
                ends = marker["cmin"], marker["cmax"]
                shades = np.interp(series.values[series.rows], ends, (0, _SHADES - 1))
                look_of[series.rows] += shades.round().astype(np.int32)
            symbol = marker.get("symbol", "circle")
            looks += [{"series": place, "color": color, "symbol": symbol} for color in colors]
        value_of, values = pd.factorize(np.array(self.as_texts(), dtype=object))
        return {
            "label": shortened(self.label, 40),
            "looks": looks,
            "lookOf": look_of,
            "values": list(values),
            "valueAt": value_of,
        }

    def as_texts(self) -> list[str]:
        return [
            (number(value) if isinstance(value, float) else shortened(str(value), 50))
            if known
            else "no value"
            for value, known in zip(self.values.tolist(), self.values.notna(), strict=True)
        ]


def recoloured(last: Coloring | None, values: pd.Series, label: str, *, signed: bool) -> Coloring:
    """The last colouring itself if nothing has changed, so that the browser is not sent it again."""
    if last and (last.label, last.signed) == (label, signed) and last.values.equals(values):
        return last
    return Coloring(values.copy(), label, signed)


def split(values: pd.Series, label: str, *, signed: bool) -> list[Series]:
    """Every point is in exactly one series. A `signed` field gets a scale that is centred on 0."""
    numeric = pd.api.types.is_numeric_dtype(values)
    known = (np.isfinite(values.astype(float)) if numeric else values.notna()).to_numpy()
    if numeric and values[known].nunique() > len(PALETTE):
        series = [_scale(values.to_numpy(float), known, label, signed)]
    else:
        series = _classes(values[known], numeric)
    if not known.all():
        marker = {"color": _FAINT, "symbol": "circle-open"}
        series.insert(0, Series("no value", np.flatnonzero(~known), marker))
    return series


def _scale(values: np.ndarray, known: np.ndarray, label: str, signed: bool) -> Series:
    low, high = float(values[known].min()), float(values[known].max())
    reach = max(-low, high)
    marker = {
        "colorscale": _SIGNED if signed else _VIRIDIS,
        "cmin": -reach if signed else low,
        "cmax": reach if signed else high,
        "colorbar": {
            "title": {"text": literal(label, 40), "side": "right"},
            "thickness": 12,
            "exponentformat": "power",
        },
    }
    return Series("", np.flatnonzero(known), marker, values)


def _classes(values: pd.Series, numeric: bool) -> list[Series]:
    # As text, since the values of one meta key may be of several types.
    classes = values if numeric else values.astype(str)
    counts = classes.value_counts().sort_index()
    if len(counts) > _MOST_CLASSES:
        counts = counts.sort_values(ascending=False, kind="stable")
    named = counts.index[: _MOST_CLASSES - (len(counts) > _MOST_CLASSES)]
    # Names are cut short only if that leaves them apart.
    longest = 24 if len({shortened(str(value), 24) for value in named}) == len(named) else 120
    series = []
    for place, value in enumerate(named):
        turn, color = divmod(place, len(PALETTE))
        marker = {"color": PALETTE[color], "symbol": SYMBOLS[(color + 3 * turn) % len(SYMBOLS)]}
        name = f"{value:.12g}" if isinstance(value, float) else literal(value, longest) or "(empty)"
        series.append(Series(name, values.index[classes == value].to_numpy(), marker))
    if rest := len(counts) - len(named):
        rows = values.index[~classes.isin(named)].to_numpy()
        series.insert(0, Series(f"{rest:,} rarer values", rows, {"color": _FAINT}))
    return series
