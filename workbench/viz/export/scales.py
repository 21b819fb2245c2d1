"""Where the values on one axis lie: as numbers, or as the places of categories."""

import datetime
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.viz.export.properties import get, numbers
from workbench.viz.export.supported import Json, UndrawableError


@dataclass(frozen=True)
class Scale:
    """`axis` has the axis's properties. `categories` is None on a numeric axis.

    Axes that match each other have the same `group`. That of any other axis is None.
    """

    axis: Json
    categories: dict[str, int] | None
    group: str | None = None

    @property
    def is_log(self) -> bool:
        return self.axis.get("type") == "log"

    @property
    def tick_mode(self) -> str:
        implied = "linear" if "dtick" in self.axis else "auto"
        mode = self.axis.get("tickmode", "array" if "tickvals" in self.axis else implied)
        return "auto" if mode == "array" and "tickvals" not in self.axis else mode

    def places(self, values: Any) -> np.ndarray:
        if self.categories is None:
            return numbers(values)
        # A gap does not belong to a category that is called "None" or "nan".
        names = (None if pd.isna(value) else category_name(value) for value in values)
        return np.array([np.nan if name is None else self.categories[name] for name in names])

    def place(self, value: Any) -> float:
        """The place of a shape or a note. Plotly takes a number, even in quotes, as that place."""
        if is_number(value):
            return float(value)
        if self.categories and value in self.categories:
            return self.categories[value]
        raise UndrawableError(f"something at {value!r}, which is not on its axis")

    def tick_places(self) -> list[float]:
        """The places of `tickvals`. Here a number is first of all the category of that name."""
        named = self.categories or {}
        return [
            named[name] if (name := category_name(value)) in named else self.place(value)
            for value in self.axis.get("tickvals", [])
        ]

    def tick_texts(self) -> dict[float, str]:
        if self.tick_mode != "array" or not len(texts := self.axis.get("ticktext", [])):
            return {}
        return dict(zip(self.tick_places(), map(category_name, texts), strict=False))

    def font(self, path: str) -> Json:
        """The font of the ticks or of the title, which inherit the axis's colour."""
        inherited = {"color": self.axis["color"]} if "color" in self.axis else {}
        return inherited | get(self.axis, path, {})

    def labels(self) -> dict[float, str]:
        """The names that stand in for numbers, by place, in Plotly's markup."""
        names: dict[float, str] = {
            place: self.alias(name, name) for name, place in (self.categories or {}).items()
        }
        return names | self.tick_texts()

    def affixed(self, text: str) -> str:
        return f"{self.axis.get('tickprefix', '')}{text}{self.axis.get('ticksuffix', '')}"

    def alias(self, text: str, default: str) -> str:
        """What `labelalias` puts in the place of this tick's whole label."""
        return str(self.axis.get("labelalias", {}).get(self.affixed(text), default))

    def worded(self, text: str) -> str:
        """A number or a category as its tick shows it."""
        return self.alias(text, self.affixed(text))


def category_name(value: Any) -> str:
    """The value as JavaScript writes it, since plotly.js tells categories apart by that text."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        if value == 0 or 1e-6 <= abs(float(value)) < 1e21:
            return np.format_float_positional(value + 0, trim="-")
        return np.format_float_scientific(value, trim="-", exp_digits=1)
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def is_number(value: Any) -> bool:
    """Python reads "inf", "nan", "1_2" and full-width digits as numbers, but they are text."""
    if isinstance(value, str) and ("_" in value or not value.isascii()):
        return False
    try:
        return math.isfinite(float(value)) or not isinstance(value, str)
    except (TypeError, ValueError):
        return False


def _is_date(value: Any) -> bool:
    if isinstance(value, str):
        return re.fullmatch(r"\d{4}-\d\d?(-\d\d?([ T][\d:.]+Z?)?)?", value) is not None
    return isinstance(value, datetime.date | np.datetime64 | np.timedelta64)


def read_scale(name: str, layout: Json, columns: list[Any]) -> Scale:
    """The scale of the layout's axis of that name, which has to hold the values in `columns`."""
    axis = layout.get(name, {})
    # Plotly's templates set this, and numbers in quotes are then categories.
    strict = layout.get("autotypenumbers") == "strict"
    if any(np.ndim(column) != 1 for column in columns):
        raise UndrawableError(f"categories of several levels on {name}")
    values = [value for column in columns for value in column if not pd.isna(value)]
    kind = axis.get("type", "-")
    if kind != "category" and any(map(_is_date, values)):
        raise UndrawableError(f"dates on {name}")
    texts = [value for value in values if isinstance(value, str | bool | np.bool_)]
    words = [text for text in texts if not isinstance(text, str) or not is_number(text)]
    if kind == "-":
        kind = "category" if words or (strict and texts) else "linear"
        if kind == "category" and len(texts) < len(values):
            raise UndrawableError(f"both numbers and text on {name}, unless its type is category")
    if kind != "category":
        if unplaced := [word for word in words if isinstance(word, str)]:
            raise UndrawableError(f"the text {unplaced[0]!r} on the {kind} axis {name}")
        return Scale(axis, None)
    order = axis.get("categoryorder", "array")
    first = axis.get("categoryarray", []) if order == "array" else []
    if order.startswith("category"):
        values.sort(key=category_name, reverse=order.endswith("descending"))
    names = dict.fromkeys(map(category_name, [*first, *values]))
    return Scale(axis, {name: place for place, name in enumerate(names)})
