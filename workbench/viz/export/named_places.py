"""Put shapes, notes and ranges on the categories that they name.

plotly.js takes the text "16" for position 16, even on an axis that has a category "16".
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import plotly.graph_objects as go

from workbench.core.errors import preview, warn
from workbench.viz.export import supported
from workbench.viz.export.matched_axes import matched_scales
from workbench.viz.export.properties import axis_key, traces_and_layout
from workbench.viz.export.scales import category_name, is_number
from workbench.viz.export.supported import Json, UndrawableError, numbered


def with_named_places(figure: Any) -> Any:
    """The figure, or a copy with positions for names. Warns where the screen shows otherwise."""
    traces, layout = traces_and_layout(figure)
    coordinates: dict[str, dict[str, Any]] = {}
    for axis, path, value in _coordinates(figure.layout.to_plotly_json()):
        coordinates.setdefault(axis, {})[path] = value
    changes: dict[str, Any] = {}
    for axis in numbered(layout, "[xy]axis"):
        span = layout[axis].get("range", ())
        has_named_range = len(span) == 2 and all(_is_number_in_quotes(end) for end in span)
        if axis in coordinates or has_named_range:
            categories = _categories(axis, traces, layout)
            order = layout[axis].get("categoryorder", "trace")
            places = _places(axis, coordinates.get(axis, {}), categories, order)
            changes |= places | (_range(axis, span, categories, order) if has_named_range else {})
    if not changes:
        return figure
    copy = go.Figure(figure)
    for path, place in changes.items():
        copy.layout[path] = place
    return copy


def _coordinates(layout: Json) -> Iterator[tuple[str, str, Any]]:
    """For each coordinate of a shape or a note: its axis, its path in the layout, and its value."""
    for kind, keys in (("shapes", "x0 x1 y0 y1"), ("annotations", "x y ax ay")):
        for index, item in enumerate(layout.get(kind, ())):
            for key in keys.split():
                stem = key.rstrip("01")
                reference = str(item.get(f"{stem}ref", stem))
                is_on_axis = reference.rstrip("0123456789") in ("x", "y")
                if key in item and is_on_axis and item.get("visible", True) is True:
                    yield axis_key(reference), f"{kind}[{index}].{key}", item[key]


def _categories(axis: str, traces: list[Json], layout: Json) -> dict[str, int]:
    """Empty unless it is a category axis. Axes that match each other share their categories."""
    try:
        return matched_scales(axis, traces, layout)[axis].categories or {}
    except UndrawableError:
        # Dates or nested categories, which are left for Plotly to place.
        return {}


def _is_number_in_quotes(value: Any) -> bool:
    return isinstance(value, str) and is_number(value)


def _places(
    axis: str, coordinates: dict[str, Any], categories: dict[str, int], order: str
) -> dict[str, int]:
    """A number stays a position, as in Plotly. Anything else is a name, if a category has it."""
    places: dict[str, int] = {}
    misread, beyond, unknown = [], [], []
    for path, value in coordinates.items():
        place = categories.get(category_name(value))
        if place is None:
            if _seems_meant_as_a_name(value, categories):
                unknown.append(value)
            continue
        is_boolean = isinstance(value, bool | np.bool_)
        if is_number(value) and not is_boolean and not isinstance(value, str):
            if not -0.5 <= value <= len(categories) - 0.5:
                beyond.append(category_name(value))
            continue
        places[path] = place
        if is_boolean or (is_number(value) and float(value) != place):
            misread.append((value, place))
    if unknown:
        warn(
            f"A shape or note at {unknown[0]!r} names no category of {axis} ({preview(categories)}), "
            f"so it is drawn at position {float(unknown[0]):g}, counted from 0. Spell a category as "
            f"the axis does, or give a position from 0 to {len(categories) - 1} without quotes."
        )
    if beyond:
        warn(
            f"A shape or note at {beyond[0]} lies outside the categories of {axis}, since a number "
            f"there is a position, counted from 0. For the category, write {beyond[0]!r} in quotes."
        )
    if misread:
        value, place = misread[0]
        _warn_of_misreading(f"a shape or note at {value!r} on {axis}", place, order)
    return places if _is_known(order) else {}


def _seems_meant_as_a_name(value: Any, categories: dict[str, int]) -> bool:
    """A number in quotes, or one that lies well outside of categories that are all numbers."""
    if not categories or not is_number(value):
        return False
    is_outside = not -1 <= float(value) <= len(categories)
    return isinstance(value, str) or (is_outside and all(map(is_number, categories)))


def _range(axis: str, span: Any, categories: dict[str, int], order: str) -> dict[str, Any]:
    if not all(end in categories for end in span):
        return {}
    first, last = (categories[end] for end in span)
    # Half a place more at each end takes in those two categories whole.
    margin = 0.5 if first <= last else -0.5
    ends = [first - margin, last + margin]
    _warn_of_misreading(f"the range {list(span)} of {axis}", ends, order)
    return {f"{axis}.range": ends} if _is_known(order) else {}


def _is_known(order: str) -> bool:
    """Only plotly.js works out an order such as "total descending"."""
    return order in supported.AXIS["categoryorder"]


def _warn_of_misreading(what: str, position: object, order: str) -> None:
    if _is_known(order):
        warn(
            f"The export places {what} by the categories' names, which Plotly does not do on "
            f"screen. For both to agree, give the position instead: {position}."
        )
    else:
        warn(
            f"Plotly does not place {what} by the categories' names, and with categoryorder="
            f"{order!r} the export cannot either. Give the position instead, counted from 0."
        )
