"""Choose an axis's ticks for its printed length, and word them."""

import math
from itertools import pairwise

import numpy as np
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator

from workbench.viz.export.drawing.colors import INK, rgba
from workbench.viz.export.drawing.typesetting import Label, Typesetter
from workbench.viz.export.number_formats import formatted
from workbench.viz.export.properties import get
from workbench.viz.export.scales import Scale
from workbench.viz.export.supported import UndrawableError

_MOST_TICKS = 1000
_POINTS_BETWEEN_TICKS = {"x": 22, "y": 16}
_GAP = 3


def _regular(scale: Scale, low: float, high: float) -> np.ndarray:
    step, start = scale.axis.get("dtick", 1), scale.axis.get("tick0", 0)
    if isinstance(step, str) or isinstance(start, str) or step <= 0:
        raise UndrawableError(f"dtick={step!r} from tick0={start!r}")
    if scale.is_log:
        low, high = math.log10(low), math.log10(high)
    first, last = math.ceil((low - start) / step - 1e-9), math.floor((high - start) / step + 1e-9)
    if last - first > _MOST_TICKS:
        raise UndrawableError(f"dtick={step!r}, which makes over {_MOST_TICKS} ticks")
    places = start + step * np.arange(first, last + 1)
    return 10.0**places if scale.is_log else places


def _automatic(scale: Scale, low: float, high: float, count: int) -> np.ndarray:
    if scale.is_log and high / low >= 10:
        steps = (1, 2, 5) if 3 * math.log10(high / low) <= max(count, 6) else (1,)
        return np.asarray(LogLocator(subs=steps, numticks=count + 2).tick_values(low, high))
    locator = MaxNLocator(count, steps=[1, 2, 5, 10])
    if scale.axis.get("counts_cells"):
        locator.set_params(integer=True, min_n_ticks=1)
    return np.asarray(locator.tick_values(low, high))


def _places(scale: Scale, low: float, high: float, count: int) -> np.ndarray:
    if scale.tick_mode == "array":
        places = np.array(scale.tick_places())
    elif scale.tick_mode == "linear":
        places = _regular(scale, low, high)
        if scale.categories is not None:
            places = np.intersect1d(places, np.arange(len(scale.categories)))
    elif scale.categories is not None:
        places = np.arange(len(scale.categories))
    else:
        places = _automatic(scale, low, high, scale.axis.get("nticks") or count)
    below, above = (low, high) if scale.is_log else (high - low,) * 2
    places = places[(places >= low - 1e-9 * below) & (places <= high + 1e-9 * above)]
    if scale.tick_mode == "auto" and scale.categories is None and scale.axis.get("tickformat"):
        return _unrounded(places, scale)
    return places


def _unrounded(places: np.ndarray, scale: Scale) -> np.ndarray:
    """Drop the ticks that the format would misname ("d" writes 1.5 as 2), if two or more are left."""
    values = _denoised(places, scale)
    texts = [_tick_text(value, scale.axis["tickformat"]) for value in values]
    read = [float(text.replace(",", "").replace("%", "e-2")) for text in texts]
    exact = np.equal(read, values)
    return places[exact] if exact.sum() >= 2 else places


def _denoised(places: np.ndarray, scale: Scale) -> list[float]:
    """Round off floating-point noise, but keep the digits that tell close ticks apart."""
    largest = np.abs(places).max(initial=0)
    digits = 15 if len(places) > 1 and np.ptp(places) < 1e-9 * largest else 12
    tiny = 0 if scale.is_log else 1e-12 * largest
    return [0.0 if abs(place) <= tiny else float(f"{place:.{digits}g}") for place in places]


def _tick_text(value: float, pattern: str) -> str:
    """A tick at 0.15 is meant as a half, although the nearest float lies just below."""
    return formatted(value * (1 + 1e-15), pattern)


def _numbers(places: np.ndarray, scale: Scale) -> list[str]:
    """In Plotly's markup. Every tick carries its own power of ten, so none can be overlooked."""
    values = _denoised(places, scale)
    sizes = [abs(value) for value in values if value] or [1]
    style = scale.axis.get("exponentformat", "power")
    if pattern := scale.axis.get("tickformat"):
        texts = [_tick_text(value, pattern) for value in values]
    elif style != "none" and (max(sizes) >= 1e5 or (min if scale.is_log else max)(sizes) < 1e-3):
        texts = [_with_exponent(value, style) for value in values]
    else:
        texts = [np.format_float_positional(value, trim="-") for value in values]
        if not scale.is_log:
            decimals = max((len(text.partition(".")[2]) for text in texts), default=0)
            texts = [f"{value:.{decimals}f}" for value in values]
    return [text.replace("-", "\N{MINUS SIGN}") for text in texts]


def _with_exponent(value: float, style: str) -> str:
    if not value:
        return "0"
    digits, exponent = np.format_float_scientific(value, trim="-").split("e")
    if style == "e":
        return f"{digits}e{int(exponent)}"
    factor = {"1": "", "-1": "-"}.get(digits, f"{digits}\N{MULTIPLICATION SIGN}")
    return f"{factor}10<sup>{int(exponent)}</sup>"


def _labels(places: np.ndarray, scale: Scale, setter: Typesetter) -> list[Label]:
    if scale.categories is None:
        plain = _numbers(places, scale)
    else:
        names = dict(enumerate(scale.categories))
        plain = [names.get(math.floor(place + 0.5), "") for place in places]
    given = scale.tick_texts()
    return [
        setter.small(given.get(place, text and scale.worded(text)), scale.font("tickfont"))
        for place, text in zip(places, plain, strict=True)
    ]


def label_axis(
    axis: Axis,
    scale: Scale,
    setter: Typesetter,
    *,
    length: float,
    widest: float,
    room: float | None = None,
) -> Label:
    """Set the ticks, and the title in lines of at most `room`, or a little over the axis's length."""
    _set_ticks(axis, scale, setter, length=length, widest=widest)
    title = setter.axis_title(get(scale.axis, "title.text", ""), scale.font("title.font"))
    label = setter.wrapped(title, room or length + 14)
    axis.set_label_text(label.text, **label.style)
    axis.labelpad = 2.5
    return label


def _set_ticks(
    axis: Axis, scale: Scale, setter: Typesetter, *, length: float, widest: float
) -> None:
    """Numbers that would collide are thinned out. Names are all kept.

    Names on the x axis are wrapped or slanted if need be, and those on the y axis wrapped to `widest`.
    """
    properties, letter = scale.axis, "x" if isinstance(axis, XAxis) else "y"
    low, high = sorted(axis.get_view_interval())
    angle = properties.get("tickangle", "auto")
    angle = None if angle == "auto" else -float(angle)

    def fit(places: np.ndarray, labels: list[Label], *, turned: bool) -> bool:
        ends = axis.get_transform().transform(np.r_[low, high, places])
        centres = (ends[2:] - ends[0]) / (ends[1] - ends[0]) * length
        sizes = [
            setter.width(label) + _GAP
            if letter == "x" and not turned
            else label.size * (label.text.count("\n") + 1) * (1.3 if letter == "x" else 1)
            for label in labels
        ]
        spans = sorted(zip(centres, sizes, strict=True))
        return all(b - a >= (first + second) / 2 for (a, first), (b, second) in pairwise(spans))

    count = max(4, min(round(length / _POINTS_BETWEEN_TICKS[letter]), 11))
    every = places = _places(scale, low, high, count)
    labels = _labels(places, scale, setter)
    if scale.categories is None and scale.tick_mode != "array":
        stride = 1
        while len(places) > 2 and not fit(places, labels, turned=bool(angle)):
            stride += 1
            # Counting from the tick nearest to zero keeps that one.
            places = every[np.abs(every).argmin() % stride :: stride]
            if len(places) < 2:
                # One tick gives no scale.
                places = every[[0, -1]]
            labels = _labels(places, scale, setter)
    elif letter == "y":
        labels = [setter.wrapped(label, widest) for label in labels]
    elif not angle and not fit(places, labels, turned=False):
        narrow = [setter.wrapped(label, length / len(labels) - _GAP) for label in labels]
        if fit(places, narrow, turned=False):
            labels = narrow
        elif angle is None:
            angle = 45 if fit(places, labels, turned=True) else 90

    axis.set_major_locator(FixedLocator(places.tolist()))
    axis.minorticks_off()
    direction = properties.get("ticks", "")
    axis.set_tick_params(
        direction="in" if direction == "inside" else "out",
        length=2.5 if direction else 0,
        width=0.5,
        pad=2 if direction else 3,
        color=rgba(properties.get("tickcolor", properties.get("color", INK))),
    )
    shown = properties.get("showticklabels", True)
    texts = axis.set_ticklabels([label.text if shown else "" for label in labels])
    for text, label in zip(texts, labels, strict=True):
        text.set(rotation=angle or 0, **label.style)
        if letter == "x" and angle:
            is_on_top = properties.get("side") == "top"
            side = "right" if (angle > 0) != is_on_top else "left"
            edge = "center" if abs(angle) > 60 else "bottom" if is_on_top else "top"
            text.set(ha=side, va=edge, rotation_mode="anchor")
