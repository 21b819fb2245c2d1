"""The result of a sweep, and how it shows itself."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

_ALPHA = 0.05
_BLUE, _VERMILION, _GREEN, _GREY = "#0072B2", "#D55E00", "#009E73", "#777777"
_AXIS = {
    "showline": True,
    "linecolor": "#333333",
    "ticks": "outside",
    "showgrid": False,
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 12},
}
# Plotly's own templates are large, and copying one takes longer than drawing the figure.
_TEMPLATE = {
    "layout": {
        "plot_bgcolor": "white",
        "font": {"color": "#222222", "size": 12},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep:
    """What `probes.sweep` found.

    Attributes:
        best_site: The site with the highest score in `to_frame()`.
        score: Held-out score with both site and penalty chosen without the held-out rows. It is
            the number to report, and is usually a little below the best site's own.
        interval: 95% bootstrap interval of `score`, over groups.
        p_value: For "no site carries the labels", or with a baseline "no site adds to it".
            It is 1 unless `score` beats `reference`, and NaN if there were no permutations.
            Where it and the interval disagree, it decides.
        chance: The score of the best constant prediction, or the mean score with permuted labels
            if that is higher.
        baseline_score: Score of the baseline features alone, if any were given.
        reference: The score to beat: the larger of `chance` and `baseline_score`.
        effect: The share of the gap from `reference` to 1 that `score` closes.
        predictions: The held-out predictions behind `score`, indexed by example id.
        setup: The sweep's options, and in `sites` the `setup` of a cache.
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
    setup: dict[str, Any]
    _sites: pd.DataFrame
    _by_site: dict[str, dict[str, np.ndarray]]
    _cautions: tuple[str, ...] = ()
    _has_repeats: bool = False

    def to_frame(self) -> pd.DataFrame:
        """One row per site, in the order given."""
        return self._sites.copy()

    def errors(self, site: str) -> pd.DataFrame:
        """One site's held-out `error` for each example id, behind its score in `to_frame()`.

        The error is 0 or 1 for classes; for R², the squared error over the targets' variance; for
        AUROC, the share of the example's pairs that are ranked wrongly (NaN if it is in none); and
        for retrieval, the chance of a miss. Unless the labels are a matrix, `label` and
        `prediction` stand beside it.
        """
        if site not in self._by_site:
            raise ValueError(f"There is no site {site!r}. The sweep has {list(self._by_site)}.")
        return self.predictions.filter(["fold", "label"]).assign(**self._by_site[site])

    def plot(self) -> Any:
        """A Plotly figure of each site's score and interval, against chance and the control."""
        import plotly.graph_objects as go

        table = self._sites
        # Plotly reads tags, and hands whatever stands between two dollar signs to MathJax.
        names = [escape(str(site), quote=False).replace("$", "&#36;") for site in table["site"]]
        errors = {
            "array": table["high"] - table["score"],
            "arrayminus": table["score"] - table["low"],
            "thickness": 1.5,
            "width": 3,
        }
        figure = go.Figure(layout={"template": _TEMPLATE}).add_scatter(
            x=names,
            y=table["score"],
            error_y=errors,
            name="probe",
            mode="markers",
            marker={"color": _BLUE, "size": 8},
        )
        alone = np.nan if self.baseline_score is None else self.baseline_score
        for name, level, color, dash in (
            ("chance", table["chance"], _GREY, "dash"),
            ("control task", table["control_score"], _VERMILION, "dot"),
            ("baseline alone", np.full(len(table), alone), _GREEN, "dashdot"),
        ):
            if np.isfinite(level).any():
                mode = "lines" if len(table) > 1 else "markers"
                line = {"color": color, "dash": dash, "width": 1.5}
                figure.add_scatter(x=names, y=level, name=name, mode=mode, line=line)
        return figure.update_layout(
            xaxis={"title": "site", "type": "category"},
            yaxis={"title": f"held-out {self.metric.replace('_', ' ')}, 95% interval"},
            height=400,
            meta={"source": {"kind": "Sweep", "setup": self.setup}},
            margin={"l": 60, "r": 20, "t": 30, "b": 50},
            modebar={"remove": ["sendChartToCloud"]},  # That button would upload the figure.
        )

    def __repr__(self) -> str:
        return "\n".join([f"Sweep({self._summary()})", *self._notes()])

    def _repr_html_(self) -> str:
        table = self._sites.dropna(axis="columns", how="all")
        rows = table.to_html(index=False, escape=True, float_format="{:.3g}".format)
        lines = (f"<p>{escape(line)}</p>" for line in (self._summary(), *self._notes()))
        return "".join(lines) + rows

    def _notes(self) -> list[str]:
        return [*self._deciding_notes(), *(f"Warning: {line}" for line in self._cautions)]

    def _deciding_notes(self) -> list[str]:
        """A sentence if an interval and its p-value, overall or of a site, point different ways."""
        lows = np.append(self._sites["low"], self.interval[0])
        p_values = np.append(self._sites["p_value"], self.p_value)
        to_beat = np.append(self._sites["chance"], self.chance).clip(min=self.reference)
        if np.isnan(self.p_value) or ((lows > to_beat + 1e-6) == (p_values < _ALPHA)).all():
            return []
        level = "chance" if self.baseline_score is None else "the score to beat"
        return [
            f"An interval lies above {level} while its p-value is not under {_ALPHA}, or the "
            "reverse. The p-value decides: the intervals allow neither for refitting the probe nor "
            "for the search over sites."
        ]

    def _summary(self) -> str:
        low, high = self.interval
        baseline = "" if self.baseline_score is None else f"baseline {self.baseline_score:.3f}, "
        test = "not tested" if np.isnan(self.p_value) else f"p = {self.p_value:.3g}"
        return (
            f"{self.metric} {self.score:.3f} [{low:.3f}, {high:.3f}], chance {self.chance:.3f}, "
            f"{baseline}{test}, best site {self.best_site!r} of {len(self._sites)}"
        )
