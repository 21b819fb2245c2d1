"""Train a probe on each of several sets, and test it on all of them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from probes import _nested as nested
from probes._cautions import CautionWarning, group_cautions
from probes._class_tasks import Accuracy, Auroc
from probes._fitting import estimator_for
from probes._folds import Folds, renumbered
from probes._inputs import Rows, whole_number
from probes._labels import make_task
from probes._models import Model, make_model
from probes._nested import HeldOut
from probes._resampling import assign_folds, bootstrap_counts
from probes._tasks import Task

_METRICS = ("accuracy", "auroc", "r2")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Transfer:
    """What `probes.transfer` found: how well a probe from each set does on every set.

    Attributes:
        matrix: A DataFrame of the held-out scores. A row is the set that was trained on, and a
            column the set that was tested on.
        metric: The name of the score, such as "accuracy".
        setup: The options, and the `setup` of each cache.
    """

    matrix: pd.DataFrame
    metric: str
    setup: dict[str, Any]
    _cells: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """List the scores with their uncertainty.

        Returns:
            A DataFrame with a row for each pair of `trained_on` and `tested_on`. It has the `score`
            with its 95% interval from `low` to `high`, `chance`, and the number of `shared_groups`
            that both sets have.
        """
        return self._cells.copy()

    def plot(self) -> Any:
        """Draw the matrix as a heatmap, with each score written in its cell.

        Returns:
            A Plotly figure, which `wb.export` can write for a paper.
        """
        from probes._figures import transfer_figure

        return transfer_figure(self)

    def __repr__(self) -> str:
        return f"{self._title()}\n{self._shown().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._title())}</p>{self._shown().to_html(escape=True)}"

    def _title(self) -> str:
        return f"Transfer at {self.setup['site']!r}: held-out {self.metric}, with 95% intervals"

    def _shown(self) -> pd.DataFrame:
        cells = self._cells.itertuples()
        texts = [f"{cell.score:.2f} [{cell.low:.2f}, {cell.high:.2f}]" for cell in cells]
        return pd.DataFrame(np.reshape(texts, self.matrix.shape), *self.matrix.axes)


@dataclass(frozen=True)
class _Set:
    features: np.ndarray
    labels: np.ndarray
    # Numbers that mean the same group in every set.
    groups: np.ndarray
    fold_of_row: np.ndarray
    task: Task


def transfer(
    sets: Mapping[str, Any],
    labels: Any,
    *,
    site: Any = None,
    groups: Any = None,
    probe: str = "ridge",
    metric: str = "auto",
    folds: int = 5,
    penalties: Sequence[float] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Transfer:
    """Find out whether a probe that was trained on one set of examples reads the labels of another.

    All sets share one division of the groups into folds. Each row is predicted by a probe that saw
    no row of its group in any set. So give a statement and its negation the same group.

    Args:
        sets: At least two sets, by name. Each is a cache, a mapping from sites to [example, width]
            arrays, or one such array.
        labels: The name of a column that every cache's `labels` has, or a dict with each set's
            labels under the set's name.
        site: The site to probe. It can be left out if there is only one.
        groups: The name of a column, or a dict with each set's keys. Equal keys are one group, also
            across sets. By default each cache's `groups`, and without those each row stands alone.
        probe: "ridge", "logistic", "mass-mean" or "mlp".
        metric: "accuracy", "auroc" (for two classes), "r2", or "auto" as for `probes.sweep`. A mere
            shift between two sets lowers accuracy, but not AUROC.
        folds: The number of folds of the cross-validation, at least 3.
        penalties: The L2 penalties, among which each training set chooses by its own folds. By
            default those of `probes.sweep`.
        seed: Fixes the folds and the intervals.
        progress: Show a bar once it has taken a few seconds.

    Returns:
        A `Transfer`. Its `matrix` has a row for each set that was trained on, and a column for each
        that was tested on.

    Example:
        >>> truth = np.arange(100) % 2
        >>> features = np.random.default_rng(0).normal(size=(100, 4)) + 5 * truth[:, None]
        >>> sets = {"plain": features, "negated": features}
        >>> result = probes.transfer(sets, {"plain": truth, "negated": 1 - truth})
        >>> result.matrix.loc["plain"].tolist()
        [1.0, 0.0]
    """
    folds, seed = whole_number("folds", folds, 3), whole_number("seed", seed, 0)
    if not isinstance(sets, Mapping) or hasattr(sets, "ids") or len(sets) < 2:
        raise ValueError("Give at least two sets by name, as in {'cities': a, 'negated': b}.")
    if probe == "attention":
        raise ValueError("transfer takes one vector for each example. Choose another probe.")
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))
    rows = {name: Rows(sites) for name, sites in sets.items()}
    site = _chosen_site(rows, site)
    known = _read_sets(rows, site, labels, groups, metric, folds, rng)
    metric = next(iter(known.values())).task.metric
    cells = []
    for trained in tqdm(known, "Training", unit="set", delay=2, disable=not progress):
        source = known[trained]
        model = make_model(probe, penalties, seed, source.task)
        fitted = _fitted_by_fold(trained, source, model, folds)
        for tested, target in known.items():
            shared = len(np.intersect1d(source.groups, target.groups))
            scores = _scores(fitted, target, np.random.default_rng([seed, 1]))
            cells.append(
                {"trained_on": trained, "tested_on": tested, **scores, "shared_groups": shared}
            )
    for message in group_cautions(min(len(set(one.groups)) for one in known.values())):
        warnings.warn(message, CautionWarning, stacklevel=2)
    table = pd.DataFrame(cells)
    axes = (
        pd.Index(list(known), name=name, tupleize_cols=False)
        for name in ("trained on", "tested on")
    )
    setup = {
        "site": site,
        "labels": labels if isinstance(labels, str) else None,
        **{"probe": probe, "metric": metric, "folds": folds, "seed": seed},
        "penalties": [value for value in model.penalties.tolist() if not np.isnan(value)],
        "sets": {str(name): getattr(sites, "setup", None) for name, sites in sets.items()},
    }
    matrix = pd.DataFrame(table["score"].to_numpy().reshape(len(known), -1), *axes)
    return Transfer(matrix=matrix, metric=metric, setup=setup, _cells=table)


def _chosen_site(rows: Mapping[str, Rows], site: Any) -> Any:
    names = next(iter(rows.values())).names
    if site is None and len(names) > 1:
        raise ValueError(
            f"There are {len(names)} sites. Choose one with site=, such as {names[-1]!r}."
        )
    site = names[0] if site is None else site
    if lacking := [name for name, one in rows.items() if site not in one.names]:
        raise ValueError(
            f"The set {lacking[0]!r} has no site {site!r}, but such as {rows[lacking[0]].names[0]!r}."
        )
    return site


def _for_set(given: Any, name: str, rows: Rows, what: str) -> np.ndarray:
    if not isinstance(given, str) and not (isinstance(given, Mapping) and name in given):
        raise ValueError(f"{what} must be a column's name, or a dict with an entry for {name!r}.")
    values = given if isinstance(given, str) else given[name]
    array = rows.align(
        rows.column(values) if isinstance(values, str) else values, f"{what} of {name!r}"
    )
    if array.ndim != 1:
        raise ValueError(
            f"The {what} of {name!r} have shape {array.shape}. Give one for each example."
        )
    return array


def _read_sets(
    rows: Mapping[str, Rows],
    site: Any,
    labels: Any,
    groups: Any,
    metric: str,
    folds: int,
    rng: np.random.Generator,
) -> dict[str, _Set]:
    values = {name: _for_set(labels, name, one, "labels") for name, one in rows.items()}
    metric = make_task(next(iter(values.values())), metric).metric
    if metric not in _METRICS:
        raise ValueError(f"transfer scores by one of {_METRICS}, not by {metric}.")
    _check_classes(values, metric)
    keys: list[str] = []
    for name, one in rows.items():
        given = (
            groups
            if groups is not None
            else {name: one.default_groups(labels if isinstance(labels, str) else None)}
        )
        if groups is None and given[name] is None:
            keys += [f"row {place} of {name}" for place in range(len(values[name]))]
        else:
            # As text, and 3.0 as 3, since each file's column has a type of its own.
            keys += [
                f"key {key}".removesuffix(".0")
                for key in _for_set(given, name, one, "groups").tolist()
            ]
    codes = renumbered(np.array(keys, dtype=object))
    ends = np.cumsum([len(part) for part in values.values()])[:-1]
    parts = zip(
        rows, np.split(codes, ends), np.split(assign_folds(codes, folds, rng), ends), strict=True
    )
    known = {
        name: _Set(
            rows[name].read(site), values[name], groups, of_row, make_task(values[name], metric)
        )
        for name, groups, of_row in parts
    }
    if len(widths := {one.features.shape[1] for one in known.values()}) > 1:
        raise ValueError(f"The sets have the widths {sorted(widths)}. Capture all with one model.")
    return known


def _check_classes(labels: Mapping[str, np.ndarray], metric: str) -> None:
    """A class that a training set lacks can never be predicted, which would pass for poor transfer."""
    classes = {name: set(values.tolist()) for name, values in labels.items()}
    first, *others = classes
    for name in others if metric != "r2" else ():
        if odd := classes[first] ^ classes[name]:
            raise ValueError(
                f"Only one of {first!r} and {name!r} has the labels {sorted(map(repr, odd))[:5]}. "
                "Write each class the same way in all sets, and leave out those that a set lacks."
            )


def _fitted_by_fold(name: str, source: _Set, model: Model, folds: int) -> list[Any]:
    """For each fold, a probe that was fitted and tuned without it."""
    if len(np.unique(source.fold_of_row)) < folds:
        raise ValueError(
            f"The set {name!r} has too few groups for {folds} folds. Add some, or lower folds."
        )
    inner = np.zeros((folds, 1))
    if len(model.penalties) > 1:
        (inner,) = nested.inner_scores(
            source.features, model, [source.task], Folds(source.fold_of_row)
        )
    fitted = []
    for fold, scores in enumerate(inner):
        penalty = float(model.penalties[nested.best_setting(scores)])
        if (estimator := estimator_for(model.probe, penalty, model.seed, source.task)) is None:
            raise ValueError(f"The {model.probe} probe transfers only classes. Use probe='ridge'.")
        train = source.fold_of_row != fold
        fitted.append(estimator.fit(source.features[train], source.labels[train]))
    return fitted


def _scores(fitted: Sequence[Any], target: _Set, rng: np.random.Generator) -> dict[str, float]:
    task, held_out = target.task, []
    for fold in np.unique(target.fold_of_row):
        test = np.flatnonzero(target.fold_of_row == fold)
        probe, features, truth = fitted[fold], target.features[test], target.labels[test]
        if isinstance(task, Auroc):
            linear = hasattr(probe, "decision_function")
            ranked = (
                probe.decision_function(features) if linear else probe.predict_proba(features)[:, 1]
            )
            points = task.row_points(ranked[None], test, test)
        elif isinstance(task, Accuracy):
            points = (probe.predict(features) == truth)[:, None] * 1.0, np.ones((len(test), 1))
        else:
            spread = np.square(truth - target.labels.mean())[:, None]
            points = spread - np.square(probe.predict(features) - truth)[:, None], spread
        held_out.append(HeldOut(test, np.nan, np.nan, truth, *points))
    groups = renumbered(target.groups)
    low, high = nested.interval(held_out, task, groups, bootstrap_counts(groups.max() + 1, rng))
    chance = task.blind_score(target.fold_of_row)
    return {"score": nested.score(held_out), "low": low, "high": high, "chance": chance}
