"""Numbers as Plotly writes them."""

import math
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext

from workbench.viz.export.supported import Json, UndrawableError

_PREFIXES = dict(zip(range(-15, 15, 3), [*"fpnμm", "", *"kMBT"], strict=True))


def formatted(value: float, pattern: str, setting: str = "tickformat") -> str:
    """The part of d3's number formats that Python shares. `setting` names the pattern in an error."""
    match = re.fullmatch(r"(\+?)(,?)(?:(\.\d+)(~?)([fe%])|(d?))", pattern)
    if not match:
        raise UndrawableError(f"{setting}={pattern!r}")
    sign, comma, digits, trim, kind, whole = match.groups()
    if kind == "%":
        return formatted(100 * value, pattern[:-1] + "f") + "%"
    if not kind and not whole:
        return format(value, f"{sign}z{comma}.12g")
    # d3 rounds a half away from zero, and Python's floats to the even neighbour.
    with localcontext(rounding=ROUND_HALF_UP):
        exact = Decimal(float(value)) if value else 0.0
        text = format(exact, f"{sign or 'z'}{comma}{digits + kind if kind else '.0f'}")
    text = re.sub(r"\.?0*(?=$|e)", "", text, count=1) if trim and "." in text else text
    return re.sub(r"e([+-])0(?=\d)", r"e\1", text)


def as_on_hover(value: float, axis: Json) -> str:
    """A number without a format of its own: in that of its axis, or else to seven digits."""
    if pattern := axis.get("hoverformat") or axis.get("tickformat"):
        return formatted(value, pattern, "the axis's format")
    magnitude = math.floor(math.log10(abs(value) or 1) + 0.01)
    style = axis.get("exponentformat", "B")
    exponent, ending = 0, ""
    if abs(magnitude) > 3 and style != "none":
        if style == "B" and -15 <= magnitude <= 14:
            exponent = 3 * round((magnitude - 1) / 3)
            ending = _PREFIXES[exponent]
        else:
            # Not as a raised power, which the data's plain text would turn from 10^4 into 104.
            exponent, ending = magnitude, f"e{magnitude:+d}"
    decimals = 6 - magnitude + exponent
    scaled = value * 10.0**-exponent
    if decimals < 0:
        scaled, decimals = round(scaled, decimals), 0
    return formatted(scaled, f".{decimals}~f") + ending
