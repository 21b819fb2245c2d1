"""Axes that match each other, as those of facets do, and so have one scale."""

from typing import Any

from workbench.viz.export.properties import axis_key, get
from workbench.viz.export.scales import Scale, read_scale
from workbench.viz.export.supported import Json, UndrawableError, numbered

# Plotly takes each of these from the leading axis, or else from the first that has it.
_SHARED = ("range", "autorange", "rangemode", "categoryorder", "categoryarray")


def leader(key: str, layout: Json) -> str:
    """The axis that this one matches in the end, or this one itself."""
    seen = [key]
    while matched := get(layout, f"{seen[-1]}.matches"):
        if axis_key(matched) == seen[-1]:
            break
        if axis_key(matched) in seen or matched[0] != key[0]:
            raise UndrawableError(f"matches={matched!r} of layout.{seen[-1]}")
        seen.append(axis_key(matched))
    return seen[-1]


def trace_axis(trace: Json, letter: str) -> str:
    return axis_key(trace.get(f"{letter}axis", letter))


def position_letter(trace: Json) -> str:
    """The axis along which a trace's bars, bins or boxes stand."""
    only = {"box": "x", "histogram": "y"}.get(trace["type"])
    is_lying = [letter for letter in "xy" if letter in trace] == [only]
    return "y" if trace.get("orientation", "h" if is_lying else "v") == "h" else "x"


def axis_values(trace: Json, letter: str) -> Any:
    """What the trace puts on its x or y axis."""
    is_position = letter == position_letter(trace)
    if trace["type"] == "histogram" and not is_position:
        return []
    if trace["type"] == "box" and is_position and letter not in trace:
        return [trace.get(f"{letter}0", trace.get("name", ""))]
    return trace.get(letter, [])


def matched_scales(key: str, traces: list[Json], layout: Json) -> dict[str, Scale]:
    """The scales of this axis and of all that match it, by their keys in the layout."""
    letter, first = key[0], leader(key, layout)
    others = [name for name in numbered(layout, f"{letter}axis") if leader(name, layout) == first]
    axes = {name: layout.get(name, {}) for name in (first, *others)}
    shared = {
        name: axis[name] for axis in reversed(axes.values()) for name in _SHARED if name in axis
    }
    on_axes = [
        trace
        for trace in traces
        if trace.get("visible", True) is True and trace_axis(trace, letter) in axes
    ]
    used = {trace_axis(trace, letter) for trace in on_axes} or {first}
    kind, *other_kinds = {axes[name].get("type", "-").replace("linear", "-") for name in used}
    if other_kinds:
        raise UndrawableError(f"axes of different types that match {first}")
    shared["type"] = axes[min(used)].get("type", kind)
    columns = [axis_values(trace, letter) for trace in on_axes]
    categories = read_scale(key, layout | {key: shared}, columns).categories
    group = first if len(axes) > 1 else None
    return {name: Scale(axis | shared, categories, group) for name, axis in axes.items()}
