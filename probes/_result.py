"""The result of a sweep, and how it shows itself."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep:
    """What `probes.sweep` found.

    Attributes:
        best_site: The site with the highest score in `to_frame()`.
        score: Held-out score with both site and penalty chosen without the held-out rows. It is
            the number to report, and is usually a little below the best site's own.
        interval: 95% bootstrap interval of `score`, over groups.
        p_value: For "no site carries the labels", or with a baseline "no site adds to it".
            NaN if there were no permutations.
        chance: Mean score with permuted labels. With a baseline or no permutations, the score of
            the best constant prediction.
        baseline_score: Score of the baseline features alone, if any were given.
        reference: The score to beat: the baseline's, or else the larger of chance and the best
            constant prediction's.
        effect: The share of the gap from `reference` to 1 that `score` closes.
        predictions: The held-out predictions behind `score`, indexed by example id.
    """

    best_site: str
    score: float
    interval: tuple[float, float]
    p_value: float
    metric: str
    chance: float
    baseline_score: float | None
    reference: float
    effect: float
    predictions: pd.DataFrame
    _sites: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """One row per site, in the order given."""
        return self._sites.copy()

    def plot(self) -> Any:
        """A Plotly figure of each site's score and interval, against chance and the control."""
        import plotly.graph_objects as go

        table = self._sites
        names = [escape(str(site)) for site in table["site"]]
        errors = {
            "array": table["high"] - table["score"],
            "arrayminus": table["score"] - table["low"],
        }
        figure = go.Figure(
            go.Scatter(x=names, y=table["score"], error_y=errors, name="probe", mode="markers")
        )
        levels = {"chance": table["chance"], "control task": table["control_score"]}
        if self.baseline_score is not None:
            levels["baseline alone"] = np.full(len(table), self.baseline_score)
        for (name, level), dash in zip(levels.items(), ("dash", "dot", "dashdot"), strict=False):
            if np.isfinite(level).any():
                mode = "lines" if len(table) > 1 else "markers"
                figure.add_scatter(x=names, y=level, name=name, mode=mode, line={"dash": dash})
        return figure.update_layout(
            template="simple_white",
            xaxis={"title": "site", "type": "category"},
            yaxis={"title": self.metric.replace("_", " ")},
        )

    def __repr__(self) -> str:
        return f"Sweep({self._summary()})"

    def _repr_html_(self) -> str:
        table = self._sites.dropna(axis="columns", how="all")
        rows = table.to_html(index=False, escape=True, float_format="{:.3g}".format)
        return f"<p>{escape(self._summary())}</p>{rows}"

    def _summary(self) -> str:
        low, high = self.interval
        baseline = "" if self.baseline_score is None else f"baseline {self.baseline_score:.3f}, "
        test = "not tested" if np.isnan(self.p_value) else f"p = {self.p_value:.3g}"
        return (
            f"{self.metric} {self.score:.3f} [{low:.3f}, {high:.3f}], chance {self.chance:.3f}, "
            f"{baseline}{test}, best site {self.best_site!r} of {len(self._sites)}"
        )
