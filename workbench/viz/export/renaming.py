"""The `labels` and `colors` of an export: new words and colours, by the names that a figure shows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import plotly.graph_objects as go

from probes.internal import unwrapped
from workbench.core.errors import WorkbenchError, unknown_name
from workbench.viz.export.drawing.colors import rgba
from workbench.viz.export.matched_axes import matched_scales, position_letter
from workbench.viz.export.properties import traces_and_layout
from workbench.viz.export.rich_text import plain_text
from workbench.viz.export.scales import category_name
from workbench.viz.export.supported import UndrawableError, is_list, numbered
from workbench.viz.figures.labels import LABELS, readable

_SUBJECTS = {name.rpartition(":")[0] for name in LABELS}
# Gives the new text for a name, or None to leave it.
Rename = Callable[[str], str | None]


def checked_mapping(option: str, given: Any) -> dict[str, str]:
    """With its keys as text, so that 16 finds the category "16"."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(new, str) for new in given.values()):
        new = "'Ours'" if option == "labels" else "'#0072B2'"
        raise WorkbenchError(f"{option} is a dict from names to text, as in {{'p_rag': {new}}}.")
    return {category_name(name): new for name, new in given.items()}


def _one_line(text: str) -> str:
    return " ".join(text.split())


def by_shown_name(mapping: Mapping[str, str], names: Iterable[str], what: str) -> dict[str, str]:
    """The mapping by the names that are shown. A key is one of them, or the code name behind one."""
    shown = list(dict.fromkeys(names))
    found = {name: mapping[name] for name in shown if name in mapping}
    for key in [key for key in mapping if key not in found]:
        labels = {_one_line(readable(key, of=subject)) for subject in _SUBJECTS}
        meant = [name for name in shown if _one_line(name) in labels]
        if not meant:
            if not shown:
                raise WorkbenchError(f"There is no {what} {key!r}, nor any other.")
            raise unknown_name(what, key, [name or '""' for name in shown])
        found = dict.fromkeys(meant, mapping[key]) | found
    return found


def restyled(figures: list[Any], labels: dict[str, str], colors: dict[str, str]) -> list[Any]:
    """Copies of the figures with the new labels and colours. A name has to be in at least one."""
    if not labels and not colors:
        return figures
    copies = [go.Figure(figure) for figure in figures]
    names: list[str] = []
    for figure in copies:
        _rename(figure, names.append)
    new_labels = by_shown_name(labels, filter(None, names), "label")
    series = [name for figure in copies for name, _ in _series(figure)]
    # A series that is being renamed answers to its new name too.
    renamed = {new_labels[name]: name for name in series if name in new_labels}
    colors = {key if key in series else renamed.get(key, key): new for key, new in colors.items()}
    new_colors = by_shown_name(colors, series, "series")
    for figure in copies:
        for name, trace in _series(figure):
            if name in new_colors:
                _recolor(trace, name, new_colors[name])
        _rename(figure, new_labels.get)
    return copies


def _rename(figure: go.Figure, rename: Rename) -> None:
    """Offer each of the figure's texts to `rename`."""

    def new(markup: Any) -> Any:
        label = rename(plain_text(unwrapped(markup))) if isinstance(markup, str) else None
        return markup if label is None else label

    def edit(holder: Any, *paths: str) -> None:
        for path in paths:
            if path in holder and (old := holder[path]) is not None:
                holder[path] = [new(text) for text in old] if is_list(old) else new(old)

    traces, layout = traces_and_layout(figure)
    for key in numbered(layout, "[xy]axis"):
        if key in figure.layout:
            edit(figure.layout[key], "title.text", "ticktext")
        # Only the ticks change: two categories that were given one name in the data would merge.
        with suppress(UndrawableError):
            scale = matched_scales(key, traces, layout)[key]
            aliases = {}
            for name in scale.categories or ():
                if (label := rename(plain_text(scale.alias(name, name)))) is not None:
                    aliases[scale.affixed(name)] = label
            if aliases:
                figure.update_layout({key: {}})
                figure.layout[key].labelalias = scale.axis.get("labelalias", {}) | aliases
    edit(figure.layout, "title.text")
    for key in numbered(figure.layout.to_plotly_json(), "legend"):
        edit(figure.layout[key], "title.text")
    for key in numbered(figure.layout.to_plotly_json(), "coloraxis"):
        edit(figure.layout[key], "colorbar.title.text", "colorbar.ticktext")
    for shape in figure.layout.shapes:
        edit(shape, "name")
    for note in figure.layout.annotations:
        if note.text is not None:
            label = new(note.text)
            note.text = _facet_title(label, new) if label == note.text else label
    for trace, properties in zip(figure.data, traces, strict=True):
        if trace.visible is False:
            continue
        place = position_letter(properties)
        if trace.type == "box" and not {place, f"{place}0"} & set(properties):
            # Such a box stands at its name, and has to stay there.
            trace[f"{place}0"] = trace.name
        edit(trace, "name", "colorbar.title.text", "marker.colorbar.title.text")
        if trace.type == "bar" or "text" in properties.get("mode", ""):
            edit(trace, "text")


def _facet_title(title: str, new: Callable[[str], str]) -> str:
    """Express names a facet "column=value". Each half is a label, and "" drops the first."""
    column, equals, value = title.partition("=")
    if not equals or not column or "<" in column:
        return title
    return f"{new(column)}={new(value)}" if new(column) else new(value)


def _series(figure: go.Figure) -> Iterator[tuple[str, Any]]:
    """Each trace that has a colour, with its name. A band without a name has that of its line."""
    traces = [
        trace
        for trace in figure.data
        if trace.visible is not False and "marker" in trace and "color" in trace.marker
    ]
    names = {trace.legendgroup: trace.name for trace in traces if trace.legendgroup and trace.name}
    for trace in traces:
        name = plain_text(unwrapped(trace.name or names.get(trace.legendgroup, "")))
        if name or trace.meta != "guide":
            yield name, trace


def _recolor(trace: Any, name: str, color: str) -> None:
    try:
        *channels, alpha = rgba(color)
    except UndrawableError:
        raise WorkbenchError(
            f"{color!r} is no colour. Give a name such as 'black', or '#0072B2' or 'rgb(0,114,178)'."
        ) from None
    if is_list(trace.marker.color):
        raise WorkbenchError(
            f"The series {name!r} has a colour for each point, which one colour would wipe out. "
            "Change its marker.color or its colorscale in the figure instead."
        )

    def tinted(old: str | None) -> str:
        """The new colour, as transparent as the old one was."""
        red, green, blue = (round(255 * channel) for channel in channels)
        return f"rgba({red},{green},{blue},{alpha * rgba(old or 'black')[3]:.3g})"

    own = {trace[path] for path in ("marker.color", "line.color") if path in trace} - {None}
    for path in ("marker.color", "line.color"):
        if path in trace:
            trace[path] = tinted(trace[path])
    if "fillcolor" in trace and trace.fillcolor:
        trace.fillcolor = tinted(trace.fillcolor)
    for path in ("error_x.color", "error_y.color", "marker.line.color", "textfont.color"):
        if path in trace and not is_list(trace[path]) and trace[path] in own:
            trace[path] = tinted(trace[path])
