"""Split a figure into panels, each with one pair of axes, after checking that all of it can be drawn."""

from dataclasses import dataclass, field
from itertools import combinations, pairwise
from string import ascii_lowercase
from typing import Any

import numpy as np
from plotly.colors import qualitative

from workbench.viz.export import supported
from workbench.viz.export.binning import bin_histograms
from workbench.viz.export.matched_axes import (
    axis_values,
    leader,
    matched_scales,
    position_letter,
    trace_axis,
)
from workbench.viz.export.properties import axis_key, get, is_from_plot, numbers, traces_and_layout
from workbench.viz.export.quartiles import read_boxes
from workbench.viz.export.scales import Scale
from workbench.viz.export.supported import Json, UndrawableError, check, numbered
from workbench.viz.export.text_templates import filled_texts

_DECORATIONS = {"bgcolor", "bordercolor", "textangle", "opacity"}


@dataclass(eq=False)
class Panel:
    """One pair of axes, such as ("x2", "y2"), and what is drawn on it.

    A shape's or annotation's `xref` and `yref` become "axis" (data) or "domain" (shares of the panel).
    Each trace gains `default_color` and `in_legend`, which depend on the figure's other traces.
    A histogram has become bars, and a box trace has gained its `boxes`. `keyed_names` are the series
    that this panel's legend lists although their legend entry is another panel's.
    """

    references: tuple[str, str]
    x: Scale
    y: Scale
    traces: list[Json]
    figure_traces: list[Json]
    layout: Json
    title: Json = field(default_factory=dict)
    annotations: list[Json] = field(default_factory=list)
    shapes: list[Json] = field(default_factory=list)
    keyed_names: set[str] = field(default_factory=set)

    def scale(self, letter: str) -> Scale:
        return self.x if letter == "x" else self.y

    def places(self, trace: Json, letter: str) -> np.ndarray:
        return self.scale(letter).places(trace[letter])

    def ends(self, shape: Json, letter: str) -> list[float]:
        return [self.scale(letter).place(shape[letter + end]) for end in "01"]

    def has_heatmap(self) -> bool:
        return any(trace["type"] == "heatmap" for trace in self.traces)

    def offset_group(self, trace: Json) -> tuple[int, int] | None:
        """Which of how many places side by side its `offsetgroup` gives a trace, in every facet."""
        letter = position_letter(trace)
        groups = dict.fromkeys(
            other.get("offsetgroup")
            for other in self.figure_traces
            if (other["type"], position_letter(other)) == (trace["type"], letter)
            and other.get("alignmentgroup") == trace.get("alignmentgroup")
            and leader(trace_axis(other, letter), self.layout)
            == leader(trace_axis(trace, letter), self.layout)
        )
        return (list(groups).index(trace["offsetgroup"]), len(groups)) if all(groups) else None

    def domain(self, letter: str) -> tuple[float, float]:
        start, end = self.scale(letter).axis.get("domain", (0, 1))
        return start, end

    def share(self, letter: str, paper: float) -> float:
        """A share of the whole figure's width or height, as a share of this panel's."""
        start, end = self.domain(letter)
        return (paper - start) / (end - start)


@dataclass(frozen=True)
class Grid:
    """A figure's panels in reading order, and the title over them all.

    Facets are panels in a regular grid that have axes and one legend in common.
    """

    panels: list[Panel]
    columns: int
    title: Json
    is_faceted: bool = False


def read_grid(figure: Any) -> Grid:
    if figure.frames:
        raise UndrawableError("the frames of an animation")
    traces, layout = traces_and_layout(figure)
    shown = _shown_traces(traces, layout)
    _check_layout(layout)
    pairs = list(dict.fromkeys(_references(trace) for trace in traces)) or [("x", "y")]
    facets = _facet_pairs(pairs, shown, layout)
    scales: dict[str, Scale] = {}
    for key in (axis_key(reference) for pair in facets or pairs for reference in pair):
        if key not in scales:
            scales |= matched_scales(key, shown, layout)
    _work_out_marks(shown, scales, layout)
    panels = [_panel(pair, shown, scales, layout) for pair in facets or pairs]
    _check_apart(panels)
    panels.sort(key=lambda panel: (-round(panel.domain("y")[1], 3), panel.domain("x")[0]))
    for annotation in layout["annotations"]:
        _hand_out_annotation(annotation, panels)
    for shape in layout["shapes"]:
        if shape.get("visible", True) is True:
            panel, placed = _owner(shape, panels, ("0", "1"))
            panel.shapes.append(placed)
    title = layout.get("title", {})
    if len(panels) == 1 and not panels[0].title:
        panels[0].title, title = title, {}
    columns = len({panel.domain("x")[0] for panel in panels})
    if is_from_plot(layout):
        columns = _most_abreast(len(panels))
    return Grid(panels, columns, title, bool(facets))


def _most_abreast(count: int) -> int:
    return 2 if count == 4 else min(count, 3)


def _facet_pairs(
    used: list[tuple[str, str]], shown: list[Json], layout: Json
) -> list[tuple[str, str]]:
    """The axes of all facets, also of empty ones. There are none unless the panels are facets."""
    is_matched = any(layout[key].get("matches") for key in numbered(layout, "[xy]axis"))
    legends = {trace.get("legend", "legend") for trace in shown}
    if not is_matched or len(used) < 2 or len(legends) > 1:
        return []
    anchored = [
        (key.replace("axis", ""), layout[key]["anchor"])
        for key in numbered(layout, "xaxis")
        if layout[key].get("anchor", "free") != "free"
    ]
    pairs = list(dict.fromkeys(used + anchored))
    for references in zip(*pairs, strict=True):
        spans = {tuple(get(layout, f"{axis_key(name)}.domain", (0, 1))) for name in references}
        if any(end > start + 1e-6 for (_, end), (start, _) in pairwise(sorted(spans))):
            return []
    return pairs


def _work_out_marks(traces: list[Json], scales: dict[str, Scale], layout: Json) -> None:
    """Compute what plotly.js computes in the browser: bins, quartiles and templated texts."""
    bin_histograms(traces, scales, layout)
    for trace in traces:
        x, y = (scales[trace_axis(trace, letter)] for letter in "xy")
        for letter in trace.get("numbered_axes", ""):
            # There is no row 0.5 to put a tick at.
            scales[trace_axis(trace, letter)].axis["counts_cells"] = True
        if trace["type"] == "box":
            trace["boxes"] = read_boxes(trace, x, y)
        elif trace.get("texttemplate"):
            trace["text"] = filled_texts(trace, x, y)


def _references(trace: Json) -> tuple[str, str]:
    return trace.get("xaxis", "x"), trace.get("yaxis", "y")


def _shown_traces(traces: list[Json], layout: Json) -> list[Json]:
    colours = layout.get("colorway", qualitative.D3)
    listed = [t for t in traces if t["type"] != "heatmap" and t.get("visible") is not False]
    asked = any(item.get("showlegend") for item in [*listed, *layout["shapes"]])
    has_legend = layout.get("showlegend", len(listed) > 1 or asked)
    shown = []
    for index, trace in enumerate(traces):
        if trace.get("visible", True) is not True:
            if trace["type"] == "histogram":
                raise UndrawableError(f"trace {index}, a hidden histogram that may set the bins")
            continue
        if trace["type"] not in supported.TRACES:
            raise UndrawableError(f"trace {index}, which is a {trace['type']}")
        check(trace, supported.TRACES[trace["type"]], f"trace {index} ({trace['type']})")
        trace.setdefault("name", f"trace {index}")
        # A trace that is hidden from the legend too uses up no colour.
        turn = sum(earlier.get("visible") is not False for earlier in traces[:index])
        trace["default_color"] = colours[turn % len(colours)]
        trace["in_legend"] = has_legend and trace.get("showlegend", trace["type"] != "heatmap")
        _complete_coordinates(trace, index)
        shown.append(trace)
    return shown


def _complete_coordinates(trace: Json, index: int) -> None:
    if trace["type"] == "heatmap":
        if len({np.shape(row) for row in trace.get("z", [])}) != 1 or np.ndim(trace["z"]) != 2:
            raise UndrawableError(f"trace {index}, a heatmap whose z is not a matrix")
        trace["z"] = numbers(trace["z"])
        trace["numbered_axes"] = [letter for letter in "xy" if letter not in trace]
        for letter, count in zip("yx", trace["z"].shape, strict=True):
            if len(trace.setdefault(letter, np.arange(count))) not in (count, count + 1):
                raise UndrawableError(f"trace {index}, a heatmap whose {letter} does not fit its z")
        return
    if trace["type"] == "histogram":
        trace.setdefault(position_letter(trace), [])
        return
    if trace["type"] == "box":
        along = position_letter(trace)
        values = trace.setdefault("y" if along == "x" else "x", [])
        trace["orientation"] = "v" if along == "x" else "h"
        if along not in trace:
            trace[along] = axis_values(trace, along) * len(values)
    if trace["type"] == "bar" and "y" not in trace:
        trace.setdefault("orientation", "h")
    count = len(trace["x"] if "x" in trace else trace.get("y", []))
    lengths = [len(trace.setdefault(letter, np.arange(count))) for letter in "xy"]
    if lengths[0] != lengths[1]:
        raise UndrawableError(f"trace {index}, which has {lengths[0]} x and {lengths[1]} y values")


def _check_layout(layout: Json) -> None:
    rest = dict(layout)
    for kind, rules in (
        ("[xy]axis", supported.AXIS),
        ("legend", supported.LEGEND),
        ("coloraxis", supported.COLOUR_AXIS),
    ):
        for key in numbered(layout, kind):
            check(rest.pop(key), rules, f"layout.{key}")
    for key, rules in (("annotations", supported.ANNOTATION), ("shapes", supported.SHAPE)):
        for index, item in enumerate(rest.pop(key)):
            check(item, rules, f"layout.{key}[{index}]")
    check(rest, supported.LAYOUT, "the layout")


def _panel(
    references: tuple[str, str], shown: list[Json], scales: dict[str, Scale], layout: Json
) -> Panel:
    traces = [trace for trace in shown if _references(trace) == references]
    for reference, partner in (references, references[::-1]):
        key = axis_key(reference)
        axis = layout.get(key, {})
        for link in ("anchor", "scaleanchor"):
            if axis.get(link, partner) not in (partner, False):
                raise UndrawableError(f"{link}={axis[link]!r} of layout.{key}")
        # Plotly lays such a heatmap over the partner traces' categories, and not beside them.
        unnamed = [trace for trace in traces if reference[0] in trace.get("numbered_axes", "")]
        if scales[key].categories and 0 < len(unnamed) < len(traces):
            raise UndrawableError(f"a heatmap without {reference[0]} on the category axis {key}")
    x, y = (scales[axis_key(reference)] for reference in references)
    return Panel(references, x, y, traces, shown, layout)


def _check_apart(panels: list[Panel]) -> None:
    for first, second in combinations(panels, 2):
        names = f"{'/'.join(first.references)} and {'/'.join(second.references)}"
        if set(first.references) & set(second.references):
            raise UndrawableError(f"the panels {names}, which share an axis")
        spans = [(first.domain(letter), second.domain(letter)) for letter in "xy"]
        if all(max(a[0], b[0]) + 1e-6 < min(a[1], b[1]) for a, b in spans):
            raise UndrawableError(f"the panels {names}, which overlap")


def _hand_out_annotation(annotation: Json, panels: list[Panel]) -> None:
    if not annotation.get("visible", True):
        return
    panel, placed = _owner(annotation, panels, ("",))
    # This is where make_subplots puts a panel's title.
    is_on_top = placed["xref"] == placed["yref"] == "domain" and placed.get("yanchor") == "bottom"
    is_title = is_on_top and np.allclose([placed["x"], placed["y"]], [0.5, 1])
    is_plain = placed.get("showarrow") is False and not _DECORATIONS & set(placed)
    if is_title and is_plain and not panel.title:
        panel.title = placed
    else:
        panel.annotations.append(placed)


def _owner(item: Json, panels: list[Panel], ends: tuple[str, ...]) -> tuple[Panel, Json]:
    """The panel of a shape or an annotation, and the item in that panel's terms."""
    references = {letter: item.get(f"{letter}ref", letter) for letter in "xy"}
    on_paper = [letter for letter in "xy" if references[letter] == "paper"]
    named = {reference.split()[0] for reference in references.values()} - {"paper"}
    owners = [panel for panel in panels if named <= set(panel.references)]
    what = f"the annotation {item.get('text')!r}" if ends == ("",) else "a shape"
    if not owners:
        raise UndrawableError(f"{what} on {' and '.join(sorted(named))}, where no trace is")
    if any(letter + end not in item for letter in "xy" for end in ends):
        raise UndrawableError(f"{what} without all of its x and y coordinates")

    def distance(panel: Panel) -> float:
        shares = [panel.share(letter, item[letter + end]) for letter in on_paper for end in ends]
        return sum(max(-share, share - 1, 0) for share in shares)

    panel, placed = min(owners, key=distance), dict(item)
    if len(panels) > 1 and len(ends) > 1 and distance(panel) > 1e-6:
        raise UndrawableError("a shape that spans several panels")
    for letter, reference in references.items():
        placed[f"{letter}ref"] = "axis" if reference in panel.references else "domain"
        tail = get(item, f"a{letter}ref", "pixel")
        if tail != "pixel" and (tail != reference or placed[f"{letter}ref"] != "axis"):
            raise UndrawableError(f"a{letter}ref={tail!r} of {what}")
    for letter in on_paper:
        placed |= {letter + end: panel.share(letter, item[letter + end]) for end in ends}
    return panel, placed


def joined(grids: list[Grid]) -> Grid:
    """Several figures' panels as one grid. A title over several panels goes before each one's own."""
    if len(grids) == 1:
        return grids[0]
    for grid in grids:
        for panel in grid.panels if grid.title.get("text") else ():
            texts = filter(None, (grid.title["text"], panel.title.get("text")))
            panel.title = panel.title | {"text": ": ".join(texts)}
    panels = [panel for grid in grids for panel in grid.panels]
    return Grid(panels, _most_abreast(len(panels)), {})


def letters(count: int) -> list[str]:
    """a to z, then aa, bb and so on. A lone panel has none."""
    names = [ascii_lowercase[index % 26] * (index // 26 + 1) for index in range(count)]
    return names if count > 1 else [""]
