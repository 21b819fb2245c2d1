"""The result of a sweep, and how it shows itself."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from probes._fitting import LateProbe
from probes._sweep_files import read_sweep, write_sweep

_ALPHA = 0.05


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep:
    """What `probes.sweep` found: how well the labels can be decoded, and at which site.

    Attributes:
        best_site: The site with the highest score in `to_frame()`. With a fixed test set, it is the
            one that the training rows chose.
        score: The held-out score, with both site and penalty chosen without the held-out rows. This
            is the number to report. It is usually a little below the best site's own.
        interval: The 95% interval of `score`, from resampling the groups.
        p_value: The test of "no site carries the labels", or with a baseline of "no site adds to
            it". It is 1 unless `score` beats `reference`, and NaN if there were no permutations.
            Where it and the interval disagree, go by the p-value.
        metric: The name of the score, such as "accuracy".
        chance: The score of the best constant prediction, or the mean score with permuted labels if
            that is higher.
        baseline_score: The score of the baseline features alone, or None if there were none.
        reference: The score to beat, which is the larger of `chance` and `baseline_score`.
        effect: The share of the gap from `reference` to 1 that `score` closes.
        predictions: A DataFrame of the held-out predictions behind `score`, indexed by example id.
        setup: The sweep's options, and under "sites" the `setup` of a cache.

    Example:
        >>> labels = np.arange(100) % 2
        >>> features = np.random.default_rng(0).normal(size=(100, 4)) + 5 * labels[:, None]
        >>> sweep = probes.sweep(features, labels)
        >>> sweep.score, sweep.p_value
        (1.0, 0.005)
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
    _probe: LateProbe
    _sites: pd.DataFrame
    _by_site: dict[str, dict[str, np.ndarray]]
    _cautions: tuple[str, ...] = ()
    _has_repeats: bool = False

    @property
    def probe(self) -> Any:
        """The probe of `best_site` alone, fitted on every row outside a fixed test set.

        Use it on new data, or pass it to `wb.steer` as a direction.
        """
        if (probe := self._probe.get()) is None:
            raise ValueError(
                f"No single {self.setup['probe']} estimator predicts such labels. Sweep with "
                "probe='ridge', or one column of classes at a time."
            )
        return probe

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sweep and its probe to one safetensors file, which `probes.load_sweep` reads.

        Args:
            path: The new file. One that exists is never overwritten.
        """
        write_sweep(path, vars(self))

    def to_frame(self) -> pd.DataFrame:
        """List the results of each site.

        Returns:
            A DataFrame with a row for each `site`, in the order given. It has the held-out `score`
            with its 95% interval from `low` to `high`, `chance`, a `p_value` that is corrected for
            the search over sites, and the median `penalty`. `control_score` is the score on the
            control task, and `selectivity` is `score` minus that. With `mdl=True` it also has
            `code_length` and `compression`.
        """
        return self._sites.copy()

    def errors(self, site: str) -> pd.DataFrame:
        """Find the examples that one site's probe gets wrong.

        For classes the error is 0 or 1. For R² it is the squared error over the targets' variance.
        For AUROC it is the share of the example's pairs that are ranked wrongly, or NaN if it is in
        none. For retrieval it is the chance of a miss.

        Args:
            site: The site's name.

        Returns:
            A DataFrame with each example's `fold` and held-out `error`, indexed by id. Unless the
            labels are a matrix, it also has the `label` and the `prediction`.

        Example:
            >>> labels = np.arange(100) % 2
            >>> features = np.random.default_rng(0).normal(size=(100, 4)) + labels[:, None]
            >>> probes.sweep({"late": features}, labels).errors("late").query("error == 1")
        """
        if site not in self._by_site:
            raise ValueError(f"There is no site {site!r}. The sweep has {list(self._by_site)}.")
        return self.predictions.filter(["fold", "label"]).assign(**self._by_site[site])

    def plot(self) -> Any:
        """Draw the scores as a curve by layer, a heatmap of heads, or a point for each site.

        Returns:
            A Plotly figure, which `wb.export` can write for a paper.
        """
        return plot_sweeps({"": self})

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


def load_sweep(path: str | os.PathLike[str]) -> Sweep:
    """Open a saved sweep. This needs neither the activations nor the model.

    Args:
        path: The file that `sweep.save(path)` wrote.

    Returns:
        The `Sweep`, with its fitted `probe`.

    Example:
        >>> labels = np.arange(100) % 2
        >>> features = np.random.default_rng(0).normal(size=(100, 4)) + labels[:, None]
        >>> probes.sweep(features, labels).save("sweep.safetensors")
        >>> probes.load_sweep("sweep.safetensors").probe.direction_.shape
        (4,)
    """
    return Sweep(**read_sweep(path))


def plot_sweeps(sweeps: Mapping[str, Sweep]) -> Any:
    """Draw several sweeps in one plot, each as a line by layer with its 95% interval as a band.

    Args:
        sweeps: Sweeps of one metric, in a dict by the names that the legend shows.

    Returns:
        A Plotly figure, which `wb.export` can write for a paper.

    Example:
        >>> labels = np.arange(100) % 2
        >>> noise = np.random.default_rng(0).normal(size=(100, 4))
        >>> sites = {f"layer.{layer}": noise + layer * labels[:, None] for layer in range(3)}
        >>> ridge = probes.sweep(sites, labels, permutations=0)
        >>> means = probes.sweep(sites, labels, probe="mass-mean", permutations=0)
        >>> figure = probes.plot_sweeps({"ridge": ridge, "class means": means})
    """
    from probes._figures import sweeps_figure

    given = sweeps.values() if isinstance(sweeps, Mapping) else ()
    if not given or not all(isinstance(sweep, Sweep) for sweep in given):
        raise ValueError("Give the sweeps by name, as in {'cities': sweep}.")
    return sweeps_figure({str(name): sweep for name, sweep in sweeps.items()})
