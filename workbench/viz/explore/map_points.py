"""A map's points. The browser paints them itself, and a plain figure gets them as traces.

Plotly takes seconds to redraw 100,000 points, and does so for each step of a lasso. So on screen it
draws only the axes, and `points.js` paints the points from data that a click does not send again.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from workbench.viz.explore.coloring import Coloring
from workbench.viz.figures.style import literal

LONGEST_TEXT = 160
# Beyond this many, points are small, and a plain figure draws them with WebGL.
_MANY = 2000
# Beyond this many, a plain figure has no text for its points, which would be most of its size.
_MOST_WITH_TEXT = 20_000
_TOP_LAYER, _LAYER_GROWTH = 32, 1.5
_OUTSIDE = "#d4d4d4"
# The `meta` of a trace without points, which holds a series' place in the legend or a panel's axes.
_STAND_IN = "stand-in"


@dataclass(frozen=True, kw_only=True, eq=False)
class Points:
    """`places` has each panel's coordinates, by its axes' suffix: "" or "2".

    `inside` is true for the rows of the slice. `opened` has the clicked row, if there is one.
    """

    places: Mapping[str, np.ndarray]
    texts: Sequence[str]
    coloring: Coloring
    inside: np.ndarray
    opened: Sequence[int] = ()
    neighbours: Sequence[int] = ()

    @property
    def bulk(self) -> dict[str, Any]:
        """The large parts. Each is sent to the browser only when it is another object than before."""
        places = {f"places{panel}": places for panel, places in self.places.items()}
        return {"texts": self.texts, "colors": self.coloring.for_browser, **places}

    def for_browser(self) -> dict[str, Any]:
        """The small parts, which a click or a lasso changes."""
        packed = b64encode(np.packbits(self.inside).tobytes()).decode()
        return {
            "panels": list(self.places),
            **self._marker,
            "inside": None if self.inside.all() else packed,
            "rings": [{"rows": list(map(int, rows)), "size": size} for rows, size in self._rings],
        }

    def unpacked_rows(self, packed: str) -> np.ndarray:
        """The rows in a lasso, which the browser sends as one bit for each point."""
        bits = np.unpackbits(np.frombuffer(b64decode(packed), np.uint8), count=len(self.inside))
        return np.flatnonzero(bits)

    def add_to(self, figure: go.Figure) -> go.Figure:
        """Give the figure a trace without points for each series, and the layout of a map."""
        blank = {"type": "scatter", "x": [None], "y": [None], "mode": "markers", "meta": _STAND_IN}
        keys = [
            {"name": series.name, "marker": series.marker, "showlegend": bool(series.name)}
            for series in self.coloring.series
        ]
        others = [{**_axes(panel), "showlegend": False} for panel in self.places if panel]
        figure.add_traces([blank | trace for trace in (*keys, *others)])
        legend: dict[str, Any] = {
            "title_text": literal(self.coloring.label, 28),
            "tracegroupgap": 0,
        }
        if any(series.values is not None for series in self.coloring.series):
            # The colour bar has the legend's usual place.
            legend = {"x": 0, "y": 1, "xanchor": "left"}
        return figure.update_layout(
            dragmode="lasso",
            hovermode="closest",
            hoverlabel={"bgcolor": "white", "font_color": "#222222", "align": "left"},
            legend={"itemsizing": "constant", **legend},
            showlegend=True,
            margin_t=48,
        )

    def drawn_in(self, figure: go.Figure, *, marked: bool) -> go.Figure:
        """A copy of a figure from `add_to`, with the points. `marked` shows the slice and the rings."""
        stand_ins = [trace for trace in figure.data if trace.meta == _STAND_IN]
        visible = [trace.visible for trace in stand_ins]
        first = next(place for place, trace in enumerate(figure.data) if trace.meta == _STAND_IN)
        before, after = figure.data[:first], figure.data[first + len(stand_ins) :]
        hover = self._hover()
        points = [
            trace for panel in self.places for trace in self._traces(panel, hover, visible, marked)
        ]
        return go.Figure([*before, *points, *after], figure.layout)

    @property
    def _marker(self) -> dict[str, float]:
        many = len(self.inside) > _MANY
        return {"size": 4, "opacity": 0.5} if many else {"size": 7, "opacity": 0.8}

    @property
    def _rings(self) -> list[tuple[Sequence[int], int]]:
        return [(self.neighbours, 13), (self.opened, 19)]

    def _hover(self) -> np.ndarray | None:
        if len(self.texts) > _MOST_WITH_TEXT:
            return None
        label, pairs = self.coloring.label, zip(self.texts, self.coloring.as_texts(), strict=True)
        lines = [
            f"{literal(text, 90)}<br>{literal(label, 40)}: {literal(value, 50)}"
            for text, value in pairs
        ]
        return np.array(lines, dtype=object)

    def _traces(
        self, panel: str, hover: np.ndarray | None, visible: Sequence[Any], marked: bool
    ) -> Iterator[dict[str, Any]]:
        places, all_series = self.places[panel], self.coloring.series
        inside = self.inside if marked else np.ones_like(self.inside)

        def trace(rows: Any, marker: dict[str, Any], **options: Any) -> dict[str, Any]:
            return {
                "type": "scattergl" if len(places) > _MANY else "scatter",
                "x": places[rows, 0],
                "y": places[rows, 1],
                **_axes(panel),
                "mode": "markers",
                "marker": self._marker | marker,
                "showlegend": False,
                **options,
            }

        if not inside.all():
            yield trace(~inside, {"color": _OUTSIDE, "size": self._marker["size"] - 2})
        mixed = len(all_series) > 1 or len(places) > _MANY
        listed = set()
        for depth, in_layer in enumerate(_layers(len(places)) if mixed else [inside]):
            for place, series in list(enumerate(all_series))[:: -1 if depth % 2 else 1]:
                rows = series.rows[(in_layer & inside)[series.rows]]
                if not len(rows):
                    continue
                is_key = not panel and place not in listed
                listed.add(place)
                marker = series.marker
                if series.values is not None:
                    marker = marker | {"color": series.values[rows], "showscale": is_key}
                yield trace(
                    rows,
                    marker,
                    name=series.name,
                    legendgroup=str(place),
                    legendrank=place + 1,
                    showlegend=is_key and bool(series.name),
                    visible=visible[place],
                    **({} if hover is None else {"hovertext": hover[rows], "hoverinfo": "text"}),
                )
        for ringed, size in self._rings:
            if marked and len(ringed):
                ring = {"symbol": "circle-open", "size": size, "color": "black"}
                yield trace(list(ringed), ring | {"line_width": size / 9})


def _axes(panel: str) -> dict[str, str]:
    return {"xaxis": f"x{panel}", "yaxis": f"y{panel}"}


def _layers(count: int) -> list[np.ndarray]:
    """Masks that deal the rows at random into layers, from the bottom up.

    A trace has one class, so classes take turns within each layer, or the last would cover the rest.
    Where points are dense only the top layers show, so those are the smallest.
    """
    ranks = np.random.default_rng(0).permutation(count)
    layers, start, size = [], 0, _TOP_LAYER
    while start < count:
        layers.append((start <= ranks) & (ranks < start + size))
        start, size = start + size, int(size * _LAYER_GROWTH)
    return layers[::-1]
