"""What the user does to a figure by hand: zooming, and hiding series in the legend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import plotly.graph_objects as go


@dataclass(frozen=True)
class Adjustments:
    """`ranges` has the zoomed axes by name, and `hidden` the places of the hidden traces."""

    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    hidden: Sequence[int] = ()

    def carried_over(self, old: go.Figure, new: go.Figure) -> "Adjustments":
        """A zoom lasts while its axis keeps its range, and hiding while the series are the same."""
        before, after = _ranges(old), _ranges(new)
        ranges = {name: span for name, span in self.ranges.items() if name in before}
        return Adjustments(
            {name: span for name, span in ranges.items() if before[name] == after.get(name)},
            self.hidden if _series(old) == _series(new) else (),
        )

    def applied(self, figure: go.Figure) -> go.Figure:
        copy, whole = go.Figure(figure), _ranges(figure)
        for place in self.hidden:
            copy.data[place].visible = "legendonly"
        for name, span in self.ranges.items():
            if not np.allclose(span, whole[name], rtol=0, atol=1e-6 * np.ptp(whole[name])):
                copy.layout[name].range = span
                # A title that states the scale no longer holds.
                copy.update_annotations({"text": "Zoomed by hand"}, {"name": f"scale{name[5:]}"})
        return copy

    def for_browser(self, figure: go.Figure) -> dict[str, Any]:
        drawn = self.applied(figure).to_plotly_json()
        for name, span in _ranges(figure).items():
            # Autoscale goes back to this range. Fitted to its points, a collapsed cloud looks healthy.
            limits = {"minallowed": min(span), "maxallowed": max(span)}
            drawn["layout"][name]["autorangeoptions"] = limits
        if figure.layout.dragmode != "lasso":
            drawn["layout"]["modebar"] = {"remove": ["select", "lasso"]}
        return drawn


def _ranges(figure: go.Figure) -> dict[str, list[float]]:
    axes = (*figure.select_xaxes(), *figure.select_yaxes())
    return {axis.plotly_name: list(axis.range) for axis in axes if axis.range is not None}


def _series(figure: go.Figure) -> list[tuple[Any, ...]]:
    """Names count, so that a class hidden in the legend does not hide its successor."""
    return [(trace.type, trace.xaxis, trace.name) for trace in figure.data]
