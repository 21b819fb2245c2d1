"""Fill in a trace's `texttemplate`, such as the "%{z:.2f}" of an annotated heatmap."""

import re
from typing import Any

import numpy as np
import pandas as pd

from workbench.viz.export.number_formats import as_on_hover, formatted
from workbench.viz.export.properties import for_each
from workbench.viz.export.scales import Scale, category_name, is_number
from workbench.viz.export.supported import Json, UndrawableError, is_list

_FIELD = re.compile(r"%\{([^:}]*)(?::([^}]*))?\}")
# A field's value, and the axis whose format it takes. A text has none.
_Field = tuple[Any, Scale | None]


def filled_texts(trace: Json, x: Scale, y: Scale) -> list[Any]:
    """A text for each point, or a row of texts for each row of a heatmap."""
    template, texts = trace["texttemplate"], trace.get("text")
    if trace["type"] == "heatmap":
        rows = for_each(texts if is_list(texts) else None, len(trace["z"]))
        if not all(row is None or is_list(row) for row in rows):
            raise UndrawableError(f"the text of {trace['name']!r}, which is not a matrix")
        colour_axis = Scale({}, None)
        return [
            [
                _filled(template, {"z": (value, colour_axis), "text": (text, None)})
                for value, text in zip(values, for_each(row, len(values)), strict=True)
            ]
            for values, row in zip(trace["z"], rows, strict=True)
        ]
    filled = []
    for across, up, text in zip(
        trace["x"], trace["y"], for_each(texts, len(trace["x"])), strict=True
    ):
        fields: dict[str, _Field] = {"x": (across, x), "y": (up, y), "text": (text, None)}
        if trace["type"] == "bar":
            fields["value"] = fields["x" if trace.get("orientation") == "h" else "y"]
        filled.append(_filled(template, fields))
    return filled


def _filled(template: str, fields: dict[str, _Field]) -> str:
    def word(field: re.Match[str]) -> str:
        name, pattern = field.groups()
        if name not in fields:
            raise UndrawableError(f"{field[0]} in a texttemplate")
        value, scale = fields[name]
        if pd.isna(value) or (isinstance(value, float | np.floating) and np.isinf(value)):
            return ""
        if pattern:
            if not is_number(value):
                raise UndrawableError(f"{field[0]} of {value!r}, which is no number")
            return _with_minus(formatted(float(value), pattern, "a texttemplate's format"))
        if scale is None:
            return category_name(value)
        text = category_name(value)
        if scale.categories is None:
            text = _with_minus(as_on_hover(float(value), scale.axis))
        return scale.tick_texts().get(scale.places([value])[0], scale.worded(text))

    return _FIELD.sub(word, template)


def _with_minus(number: str) -> str:
    return number.replace("-", "\N{MINUS SIGN}")
