"""Where the values on one axis lie: as numbers, or as the places of categories."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.viz.export.properties import numbers
from workbench.viz.export.supported import Json, UndrawableError


@dataclass(frozen=True)
class Scale:
    """`axis` has the axis's properties. `categories` is None on a numeric axis."""

    axis: Json
    categories: dict[str, int] | None

    @property
    def is_log(self) -> bool:
        return self.axis.get("type") == "log"

    def places(self, values: Any) -> np.ndarray:
        if self.categories is None:
            return numbers(values)
        return np.array([self.categories.get(_category(value), np.nan) for value in values])

    def place(self, value: Any) -> float:
        """The place of a shape, a note or a tick, which may also lie between categories."""
        if isinstance(value, str) and self.categories and value in self.categories:
            return self.categories[value]
        if not _is_number(value):
            raise UndrawableError(f"something at {value!r}, which is not on its axis")
        return float(value)

    def labels(self) -> dict[float, str]:
        """The names that stand in for numbers, by place, in Plotly's markup."""
        if self.axis.get("tickmode", "array") == "array" and "ticktext" in self.axis:
            pairs = zip(self.axis.get("tickvals", []), self.axis["ticktext"], strict=False)
            return {self.place(value): str(text) for value, text in pairs}
        return {place: name for name, place in (self.categories or {}).items()}


def _category(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _is_date(value: Any) -> bool:
    if isinstance(value, str):
        return re.fullmatch(r"\d{4}-\d\d?(-\d\d?([ T][\d:.]+Z?)?)?", value) is not None
    return isinstance(value, datetime.date | np.datetime64 | np.timedelta64)


def read_scale(name: str, axis: Json, columns: list[Any], *, strict: bool) -> Scale:
    """With `strict`, as in Plotly's templates, numbers in quotes are categories."""
    if any(np.ndim(column) != 1 for column in columns):
        raise UndrawableError(f"categories of several levels on {name}")
    values = [value for column in columns for value in column if not pd.isna(value)]
    kind = axis.get("type", "-")
    if kind != "category" and any(map(_is_date, values)):
        raise UndrawableError(f"dates on {name}")
    texts = [value for value in values if isinstance(value, str | bool | np.bool_)]
    words = [text for text in texts if not isinstance(text, str) or not _is_number(text)]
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
        values.sort(key=str if texts else float, reverse=order.endswith("descending"))
    names = dict.fromkeys(map(_category, [*first, *values]))
    return Scale(axis, {name: place for place, name in enumerate(names)})
