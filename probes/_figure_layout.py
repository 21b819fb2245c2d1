"""Lay Plotly figures out so that they can be read at any width from a phone's upwards.

Plotly neither wraps text nor moves panels when a window narrows. So panels are stacked, and all
text is wrapped and given its room here, for the narrowest window. A wider one only widens the plots.
"""

import re
from collections.abc import Sequence
from html import unescape
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import east_asian_width

from probes._hover import name_points

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Plotly reads this as <br>. The capitals mark a break that is only there for the screen's sake.
SOFT_BREAK = "<BR>"
# All lengths are in pixels. A window of 390 leaves this much inside a page's margins.
NARROWEST = 340
_LABEL_SIZE, _TITLE_SIZE, _LINE_SPACING = 12, 14, 1.3
_WIDEST_ROW_LABEL, _WIDEST_COLUMN_LABEL = 145, 95
_NUMBER_WIDTH, _COLOUR_BAR_WIDTH = 45, 90
_EDGE, _GAP, _TOOLBAR_HEIGHT = 16, 12, 26
_LEGEND_KEY_WIDTH, _LEGEND_ROW_HEIGHT = 47, 19
# In multiples of the type size, for Verdana and DejaVu Sans: the widest fonts that Plotly falls to.
_LETTER_WIDTHS = {
    **dict.fromkeys("iljI.,:;'|! ", 0.34),
    **dict.fromkeys("ftr()[]-/", 0.43),
    **dict.fromkeys("ABCDEGHKNOQRUVXZ", 0.75),
    **dict.fromkeys("<>=+#&\N{MINUS SIGN}\N{MULTIPLICATION SIGN}", 0.85),
    **dict.fromkeys("mwMW%@…", 1.0),
}
_LINE_BREAK = re.compile("<br>", re.IGNORECASE)
# Where a line may break, best first: at a pause, at a space, inside a code name, and anywhere.
_BREAKS = [
    re.compile(pattern)
    for pattern in (r"(?<=[,:])(?= )|(?= \()", r"(?= )", r"(?<=[_./=@-])(?=\D)", r"(?![#\w]*;)")
]


def text_width(text: str, size: float = _LABEL_SIZE) -> float:
    """The width of the longest line of escaped text."""

    def letter_width(letter: str) -> float:
        return 1.05 if east_asian_width(letter) in "WF" else _LETTER_WIDTHS.get(letter, 0.64)

    return size * max(sum(map(letter_width, unescape(line))) for line in _LINE_BREAK.split(text))


def text_height(text: str, size: float = _LABEL_SIZE) -> float:
    return _LINE_SPACING * size * len(_LINE_BREAK.split(text)) if text else 0


def unwrapped(text: str) -> str:
    return text.replace(SOFT_BREAK, "")


def wrapped(text: str | None, width: float, size: float = _LABEL_SIZE) -> str:
    """Escaped text in lines of at most `width`. `unwrapped` gives the text back."""

    def lines(rest: str) -> list[str]:
        if text_width(rest, size) <= width:
            return [rest]
        for breaks in _BREAKS:
            ends = [found.start() for found in breaks.finditer(rest, 1)]
            end = max((end for end in ends if text_width(rest[:end], size) <= width), default=0)
            # A pause is worth a short line only if one more line then ends the text.
            if end and (breaks is not _BREAKS[0] or text_width(rest[end:], size) <= width):
                return [rest[:end], *lines(rest[end:])]
        return [rest]

    return "<br>".join(SOFT_BREAK.join(lines(line)) for line in unwrapped(text or "").split("<br>"))


class _Panel(NamedTuple):
    """A figure with one pair of axes, the height of its plot, and the room on the plot's sides."""

    figure: "Figure"
    height: float
    left: float
    right: float


def fitted(*figures: "Figure") -> "Figure":
    """The figures as one, top down, each with its own axes and legend. Points get hover labels.

    Each must have one pair of axes, a height and margins. The figures themselves stay unchanged.
    """
    panels = [_with_sides(type(figure)(figure)) for figure in figures]
    left, right = max(panel.left for panel in panels), max(panel.right for panel in panels)
    # Going down: where each plot starts, and how far under its end its legend starts.
    tops: list[float] = []
    legend_gaps: list[float] = []
    total, below = float(_TOOLBAR_HEIGHT), 0.0
    for figure, height, _, _ in panels:
        total += _GAP * bool(tops)
        title = wrapped(figure.layout.title.text, NARROWEST - _EDGE, _TITLE_SIZE)
        figure.layout.title.text = title
        tops.append(total + text_height(title, _TITLE_SIZE) + _GAP * bool(title))
        legend_gaps.append(_fit_x_axis(figure.layout.xaxis, left, right))
        below = legend_gaps[-1] + _fit_legend(figure, left, right) + _GAP
        total = tops[-1] + height + below
    margin = {"l": round(left), "r": round(right), "t": round(tops[0]), "b": round(below)}
    plots_height = total - below - tops[0]
    for (figure, height, _, _), top, legend_gap in zip(panels, tops, legend_gaps, strict=True):
        end = 1 - (top - tops[0]) / plots_height
        start = max(end - height / plots_height, 0)
        figure.layout.legend.y = start - legend_gap / plots_height
        if len(panels) > 1:
            figure.layout.yaxis.domain = start, end
    if len(panels) > 1:
        whole = _stacked([panel.figure for panel in panels], title_shift=(right - left) / 2)
    else:
        whole = panels[0].figure
        # Plotly hangs one line from its top, but several from the first one's baseline.
        drop = 10 * bool(_LINE_BREAK.search(whole.layout.title.text))
        whole.layout.title.update(x=0.5, y=1, yanchor="top", pad_t=_TOOLBAR_HEIGHT + 4 + drop)
    # Without a drag mode a swipe scrolls the page. The toolbar still offers zooming.
    return whole.update_layout(height=round(total), margin=margin, dragmode=False)


def _colour_bars(figure: "Figure") -> list[Any]:
    scales = [figure.layout.coloraxis, *figure.select_traces({"type": "heatmap"})]
    return [one.colorbar for one in scales if one.colorscale and one.showscale is not False]


def _with_sides(figure: "Figure") -> _Panel:
    """Wrap the y axis's text, and make the plot high enough for it."""
    layout, axis = figure.layout, figure.layout.yaxis
    name_points(figure, lambda text: wrapped(text, NARROWEST / 2 + _NUMBER_WIDTH))
    height = layout.height - layout.margin.t - layout.margin.b
    bars = _colour_bars(figure)
    left: float = 0 if axis.visible is False else _NUMBER_WIDTH
    if axis.ticktext:
        # A colour bar and an axis title take their room from the labels, and not from the plot.
        room = _WIDEST_ROW_LABEL - _NUMBER_WIDTH * bool(bars) - 30 * bool(axis.title.text)
        axis.ticktext = [wrapped(label, room) for label in axis.ticktext]
        height = max(height, len(axis.ticktext) * (max(map(text_height, axis.ticktext)) + 8))
        left = max(map(text_width, axis.ticktext))
    for title in (axis.title, *(bar.title for bar in bars)):
        title.text = wrapped(title.text, height + _GAP, _TITLE_SIZE)
    if axis.title.text:
        left += text_height(axis.title.text, _TITLE_SIZE) + _GAP
    return _Panel(figure, height, left + _GAP, _COLOUR_BAR_WIDTH if bars else _EDGE)


def _fit_x_axis(axis: Any, left: float, right: float) -> float:
    """Wrap the x axis's text. Returns how far it reaches below the plot."""
    if axis.visible is False:
        return _GAP
    width = NARROWEST - left - right
    # Plotly slants numbers that crowd each other, and they then reach lower than one line.
    depth: float = 26
    if axis.ticktext:
        names, column = list(map(unwrapped, axis.ticktext)), width / len(axis.ticktext) - 4
        words = [word for name in names for word in _BREAKS[2].sub(" ", name).split()]
        if max(map(text_width, words), default=0) <= column:
            axis.ticktext = [wrapped(name, column) for name in names]
            depth = max(map(text_height, axis.ticktext))
        else:
            # Plotly turns these only in a window where they do not fit side by side.
            # Turned upright on a phone, a name can have as many lines as its column is wide.
            lines = max(width / len(names) // (_LABEL_SIZE + 2), 1)
            labels = [wrapped(name, _WIDEST_COLUMN_LABEL) for name in names]
            fit = all(len(_LINE_BREAK.split(label)) <= lines for label in labels)
            axis.ticktext = labels if fit else names
            depth = max(map(text_width, axis.ticktext))
    axis.title.text = wrapped(axis.title.text, width + 2 * min(left, right) - 4, _TITLE_SIZE)
    return 8 + depth + _GAP + text_height(axis.title.text, _TITLE_SIZE)


def _fit_legend(figure: "Figure", left: float, right: float) -> float:
    """Set the legend in rows, and wrap its names. Returns its height in the narrowest window."""
    listed = [one for one in figure.data if one.type != "heatmap" and one.showlegend is not False]
    if not listed:
        return 0
    for trace in listed:
        trace.name = wrapped(trace.name, NARROWEST - right - _LEGEND_KEY_WIDTH - 4) or None
    widths = [text_width(trace.name or "") + _LEGEND_KEY_WIDTH for trace in listed]
    width = NARROWEST - left - right
    # An entry that is wider than the plot has to grow to the left, under the y labels.
    x, anchor = (0.5, "center") if max(widths) <= width + 2 * min(left, right) else (1, "right")
    figure.layout.legend.update(orientation="h", traceorder="normal", yanchor="top")
    figure.layout.legend.update(x=x, xanchor=anchor)
    abreast = len(listed) if sum(widths) < width else max(int(width // max(widths)), 1)
    heights = [max(text_height(trace.name or "") + 3, _LEGEND_ROW_HEIGHT) for trace in listed]
    return 10 + sum(max(heights[at : at + abreast]) for at in range(0, len(listed), abreast))


def _stacked(figures: Sequence["Figure"], title_shift: float) -> "Figure":
    """Gather figures whose y axes have their domains. `title_shift` centres titles in the window."""
    first = figures[0].layout
    shared = {key: first[key] for key in ("template", "font", "modebar", "paper_bgcolor")}
    whole = type(figures[0])(layout=shared)
    titles, notes = [], []
    for place, figure in enumerate(figures):
        layout, number = figure.layout, str(place + 1) if place else ""
        x, y, legend = f"x{number}", f"y{number}", f"legend{number}"
        start, end = layout.yaxis.domain
        for bar in _colour_bars(figure):
            bar.update(y=end, yanchor="top", len=end - start)
        for trace in figure.data:
            whole.add_trace(trace.update(xaxis=x, yaxis=y, legend=legend))
        layout.xaxis.update(anchor=y, domain=(0, 1))
        layout.yaxis.update(anchor=x, scaleanchor=layout.yaxis.scaleanchor and x)
        parts = {f"xaxis{number}": layout.xaxis, f"yaxis{number}": layout.yaxis}
        whole.update_layout(parts | {legend: layout.legend})
        whole.layout.barmode = layout.barmode or whole.layout.barmode
        for note in layout.annotations:
            xref, yref = (note.xref or "x").replace("x", x), (note.yref or "y").replace("y", y)
            notes.append(note.update(xref=xref, yref=yref))
        if layout.title.text:
            title = {"text": layout.title.text, "font_size": _TITLE_SIZE, "showarrow": False}
            title |= {"xref": "paper", "x": 0.5, "xanchor": "center", "xshift": title_shift}
            titles.append(title | {"yref": "paper", "y": end, "yanchor": "bottom", "yshift": 6})
    return whole.update_layout(annotations=[*titles, *notes])
