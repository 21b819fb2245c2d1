"""The probes of a sweep, each fitted on one split for all of its candidate settings."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from probes._attention import AttentionProbe
from probes._class_tasks import Accuracy, Auroc
from probes._estimators import LogisticProbe, MassMeanProbe, MLPProbe
from probes._large_ridge import LargeSmoother, is_large
from probes._ridge import SpectralSmoother
from probes._scaling import standardize_split
from probes._tasks import RowSets, Task, Totals
from probes._tensors import without_tensors

DEFAULT_PENALTIES = {
    "ridge": (0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5),
    "logistic": (0.1, 10.0, 1e3),
    "mass-mean": (np.nan,),
    "mlp": (1.0,),
    "attention": (1.0, 100.0),
}
# Candidate ratios of the site's total spread to the baseline's. With a fixed ratio, a wide site
# could drown a narrow baseline, or the reverse.
_SITE_WEIGHTS = (0.2, 1.0, 5.0)


class Fit(ABC):
    """Features of one split, ready to be fitted to any targets."""

    @abstractmethod
    def shifts(self, task: Task, train: np.ndarray) -> Float[np.ndarray, "target candidate test"]:
        """Held-out predictions less the training mean, given the targets of the rows `train`."""

    def permuted_totals(self, task: Task, train: RowSets, test: RowSets) -> Iterator[Totals]:
        for seen, unseen in zip(train, test, strict=True):
            yield task.totals(self.shifts(task, seen)[:, None], seen[None], unseen[None])


@dataclass(frozen=True)
class Model:
    probe: str
    penalties: np.ndarray
    seed: int
    baseline: np.ndarray | None = None

    def fit(self, features: Any, train: np.ndarray, test: np.ndarray) -> Fit:
        if self.probe == "attention":
            return _EstimatorFit(self, features[train], features[test])
        seen, unseen = standardize_split(features, train, test)
        views: Iterable[tuple[np.ndarray, np.ndarray]] = [(seen, unseen)]
        if self.baseline is not None:
            known, held_out = standardize_split(self.baseline, train, test)
            balance = np.sqrt(known.shape[1] / seen.shape[1])
            weights = balance * np.array(_SITE_WEIGHTS) if self.probe == "ridge" else [1.0]
            views = (
                (np.hstack([known, weight * seen]), np.hstack([held_out, weight * unseen]))
                for weight in weights
            )
        if self.probe == "ridge":
            factor = LargeSmoother if is_large(seen, self.penalties) else SpectralSmoother.factor
            return _RidgeFit([factor(*view, self.penalties) for view in views])
        return _EstimatorFit(self, *next(iter(views)))


def make_model(probe: str, penalties: Sequence[float] | None, seed: int, task: Task) -> Model:
    if not isinstance(probe, str) or probe not in DEFAULT_PENALTIES:
        raise ValueError(f"Unknown probe {probe!r}. Choose one of {list(DEFAULT_PENALTIES)}.")
    if probe in ("logistic", "mass-mean", "attention") and not isinstance(task, Accuracy | Auroc):
        raise ValueError(f"The {probe} probe cannot predict real values. Use 'ridge' or 'mlp'.")
    if penalties is None:
        return Model(probe, np.array(DEFAULT_PENALTIES[probe]), seed)
    if probe == "mass-mean":
        raise ValueError("The mass-mean probe has no penalty. Leave penalties out.")
    grid = np.unique(np.asarray(without_tensors(penalties), dtype=np.float64))
    if grid.size == 0 or not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"penalties must be one or more positive numbers, not {penalties!r}.")
    return Model(probe, grid, seed)


@dataclass(frozen=True)
class _RidgeFit(Fit):
    smoothers: list[SpectralSmoother | LargeSmoother]

    def shifts(self, task: Task, train: np.ndarray) -> np.ndarray:
        values = task.targets.take(train, axis=1)
        values -= values.mean(axis=1, keepdims=True)
        return np.concatenate([smoother(values) for smoother in self.smoothers], axis=1)

    def permuted_totals(self, task: Task, train: RowSets, test: RowSets) -> Iterator[Totals]:
        (smoother,) = self.smoothers  # Labels are not permuted when there is a baseline.
        return task.ridge_totals(smoother.compact(), train, test)


@dataclass(frozen=True)
class _EstimatorFit(Fit):
    model: Model
    seen: Any
    unseen: Any

    def shifts(self, task: Task, train: np.ndarray) -> np.ndarray:
        values = task.targets[:, train]
        mean = values.mean(axis=1, keepdims=True)
        shifts = np.zeros((len(values), len(self.model.penalties), len(self.unseen)))
        varying = np.flatnonzero(np.ptp(values, axis=1))
        if not getattr(self.seen, "tokens", self.seen).any() or not varying.size:
            return shifts
        for candidate, penalty in enumerate(self.model.penalties):
            if isinstance(task, Accuracy):
                shifts[:, candidate] = -mean
                shifts[varying, candidate] += self._class_scores(task.codes[train], penalty)
            elif self.model.probe == "mlp":
                shifts[:, candidate] = self._regress(values - mean, penalty)
            else:
                for label in varying:
                    score = self._label_score(values[label], penalty)
                    shifts[label, candidate] = score - mean[label]
        return shifts

    def _class_scores(self, codes: np.ndarray, penalty: float) -> np.ndarray:
        if self.model.probe == "mass-mean":
            probe = MassMeanProbe().fit(self.seen, codes)
            return probe.classes_[:, None] == probe.predict(self.unseen)
        return class_probabilities(self.model, penalty, self.seen, codes, self.unseen).T

    def _label_score(self, truth: np.ndarray, penalty: float) -> np.ndarray:
        if self.model.probe == "mass-mean":
            return MassMeanProbe().fit(self.seen, truth).decision_function(self.unseen)
        return class_probabilities(self.model, penalty, self.seen, truth, self.unseen)[:, 1]

    def _regress(self, centred: np.ndarray, penalty: float) -> np.ndarray:
        scale = centred.std()
        network = MLPRegressor(
            hidden_layer_sizes=(64,), solver="lbfgs", alpha=penalty, random_state=self.model.seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(self.seen, np.squeeze(centred.T) / scale)
        return network.predict(self.unseen).reshape(len(self.unseen), -1).T * scale


def class_probabilities(
    model: Model, penalty: float, seen: np.ndarray, codes: np.ndarray, unseen: np.ndarray
) -> Float[np.ndarray, "test seen_class"]:
    """From the MLP or attention probe if that is the model's, and otherwise from the logistic one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        if model.probe == "attention":
            return AttentionProbe(alpha=penalty).fit(seen, codes).predict_proba(unseen)
        if model.probe != "mlp":
            return LogisticProbe(alpha=penalty).fit(seen, codes).predict_proba(unseen)
        # The network's budget of steps is part of its definition, so using it up is no fault.
        warnings.simplefilter("ignore", ConvergenceWarning)
        probe = MLPProbe(alpha=penalty, random_state=model.seed)
        return probe.fit(seen, codes).predict_proba(unseen)
