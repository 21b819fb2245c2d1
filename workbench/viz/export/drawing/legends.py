"""A panel's legend, in as many columns as its room allows."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from workbench.viz.export.drawing.colors import INK, rgba
from workbench.viz.export.drawing.notes import anchored_side
from workbench.viz.export.drawing.typesetting import Typesetter
from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import get
from workbench.viz.export.supported import Json, UndrawableError
from workbench.viz.export.venues import PIXEL

Key = tuple[Json, tuple[Artist, ...]]
# In multiples of the type size.
_HANDLE, _HANDLE_GAP, _COLUMN_GAP, _BORDER = 1.7, 0.4, 1.0, 0.2
_ROWS = {"bottom": "lower", "center": "center", "top": "upper"}


class PanelLegend:
    """`side` is "inside", "above" or "below". One that is beside the panel on screen goes below."""

    def __init__(self, panel: Panel, keys: list[Key], setter: Typesetter) -> None:
        names = {trace.get("legend", "legend") for trace, _ in keys}
        if len(names) > 1:
            raise UndrawableError(f"several legends for one panel ({', '.join(sorted(names))})")
        self._properties = properties = panel.layout.get(names.pop(), {}) if names else {}
        self._setter = setter
        keys = sorted(keys, key=lambda key: key[0].get("legendrank", 1000))
        if properties.get("traceorder") == "reversed":
            keys.reverse()
        self._keys = keys if properties.get("visible", True) else []
        lying = properties.get("orientation") == "h"
        x = panel.share("x", properties.get("x", 0 if lying else 1.02))
        y = panel.share("y", properties.get("y", -0.1 if lying else 1))
        self._point = x, y
        across = anchored_side(properties.get("xanchor", "left"), "x", x)
        default = "auto" if "y" in properties else "top"
        upright = anchored_side(properties.get("yanchor", default), "y", y)
        self._corner = f"{_ROWS[upright]} {across}".replace("center center", "center")
        if y > 1 or (y == 1 and upright == "bottom"):
            self.side = "above"
        else:
            self.side = "inside" if 0 <= x <= 1 and y >= 0 else "below"

    def draw(self, host: Axes | Figure, room: float) -> Legend | None:
        """Draw the legend, at most `room` wide. That of a whole page goes below its facets.

        That of a panel is then moved by its cell, unless it is inside the axes.
        """
        if not self._keys:
            return None
        properties, setter = self._properties, self._setter
        font = properties.get("font", {})
        labels = [setter.small(trace.get("name", ""), font) for trace, _ in self._keys]
        handles: list[Any] = [handle for _, handle in self._keys]
        if title := get(properties, "title.text"):
            # On a line of its own, it would read as a second title of the x axis.
            font = {"style": "italic"} | font | get(properties, "title.font", {})
            labels.insert(0, setter.small(title, font))
            handles.insert(0, ())
        size = labels[0].size
        room -= 2 * _BORDER * size
        labels = [setter.wrapped(label, room - (_HANDLE + _HANDLE_GAP) * size) for label in labels]
        widths = [setter.width(label) + (_HANDLE + _HANDLE_GAP) * size for label in labels]
        is_inside = self.side == "inside" and isinstance(host, Axes)
        upright = is_inside and properties.get("orientation") != "h"
        corner = self._corner if is_inside else "upper left"
        where: dict[str, Any] = {"loc": corner, "bbox_to_anchor": self._point}
        if isinstance(host, Figure):
            where = {"loc": "outside lower center"}
        legend = host.legend(
            [handle or Line2D([], [], linestyle="none") for handle in handles],
            ["key"] * len(labels),
            ncols=1 if upright else _columns(widths, room, _COLUMN_GAP * size),
            fontsize=size,
            handlelength=_HANDLE,
            handletextpad=_HANDLE_GAP,
            columnspacing=_COLUMN_GAP,
            borderpad=_BORDER,
            borderaxespad=0,
            # A tall handle gives rows one height, whether or not their text has descenders.
            handleheight=1.2,
            labelspacing=0.1,
            fancybox=False,
            framealpha=None,
            **where,
        )
        legend.get_frame().set(
            alpha=None,
            facecolor=rgba(properties.get("bgcolor", "none")),
            edgecolor=rgba(properties.get("bordercolor", INK)),
            linewidth=PIXEL * properties.get("borderwidth", 0),
        )
        # Set afterwards, since Matplotlib leaves out labels that start with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label.text, **label.style)
        return legend


def _columns(widths: list[float], room: float, gap: float) -> int:
    """The fewest columns that give the fewest rows."""
    for rows in range(1, len(widths)):
        columns = np.array_split(widths, math.ceil(len(widths) / rows))
        if sum(column.max() + gap for column in columns) - gap <= room:
            return len(columns)
    return 1
