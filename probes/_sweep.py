"""Probe every site for the same labels, with statistics that cover the search."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from probes._cautions import (
    CautionWarning,
    group_cautions,
    imbalance_cautions,
    label_cautions,
    repeat_cautions,
    split_cautions,
)
from probes._class_tasks import Accuracy
from probes._folds import Folds, held_out_rows
from probes._inputs import Rows, as_features, whole_number
from probes._labels import make_task
from probes._models import make_model
from probes._result import Sweep
from probes._search import FOLDS, Search, stream
from probes._sequences import SequenceRows
from probes._words import bag_of_words


def sweep(
    sites: Any,
    labels: Any,
    *,
    groups: Any = None,
    test: Any = None,
    baseline: Any = None,
    probe: str = "ridge",
    metric: str = "auto",
    folds: int = 5,
    penalties: Sequence[float] | None = None,
    permutations: int | None = None,
    control: Any = True,
    mdl: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> Sweep:
    """Find out whether, and where, labels can be decoded from activations.

    A probe is trained at each site, such as each layer, and scored on held-out examples. The
    overall score and p-value allow for the search over sites and penalties. Wherever an array is
    taken, so is a tensor of any dtype and device.

    Args:
        sites: A mapping from each site's name to an [example, width] array, such as a cache from
            `wb.capture`. Or one array. If it has `ids`, as a cache does, any Series, DataFrame or
            dict among the other arguments is joined on them.
        labels: What to predict for each example. Classes, a 0/1 matrix, numbers or vectors, or the
            name of a column of a cache's `labels`.
        groups: A key for each example. Give related examples the same one, or the probe can score
            by recognising them. A group stays whole in folds, permutations and intervals. The
            default is a cache's own `groups`. A cache that was captured under a swap chooses them
            by the label's name, and needs them given for any other labels.
        test: A fixed test set, in place of cross-validation. True or False for each example, or
            "train" and "test", or the name of such a column. The other rows choose site and
            penalty.
        baseline: Features that each site has to add to. An [example, k] array, a text for each
            example (as a bag of words), or "words" for the texts in a cache's labels.
        probe: "ridge", "logistic", "mass-mean" or "mlp". Or "attention", for sites that hold each
            example's tokens, as a cache from `each_token=True`, an [example, token, width] array,
            or a list of [token, width] arrays.
        metric: "accuracy", "balanced_accuracy", "auroc", "r2", or "retrieval" (picking the
            example's own target vector out of 20). "auto" is accuracy for classes, AUROC for a 0/1
            matrix, and R² for fractional values. Counts can look like classes, so give "r2" for
            them.
        folds: The number of folds of the cross-validation, at least 3. For each fold, the others
            choose the site and the penalty among themselves.
        penalties: The L2 penalties to choose among, on standardised features. By default each probe
            has its own, such as the powers of ten from 0.1 to 100,000 for ridge.
        permutations: How often the labels are shuffled for the p-value. 0 skips the test. The
            default is 199, or 39 where each needs new fits (a probe other than ridge, without a
            baseline).
        control: A control task shows what the probe scores on meaningless labels. True shuffles the
            labels, and False skips it. With a key for each example, such as its word, each key gets
            one random label.
        mdl: For classes, also compute the minimum description length. That is the number of bits
            that it takes to send the labels, given the features.
        seed: Fixes the folds, the permutations, the control task and the intervals.
        progress: Show a bar once the sweep has taken a few seconds.

    Returns:
        A `Sweep`. Report its `score`, `interval` and `p_value`. `to_frame()` and `plot()` show each
        site, and `probe` is the fitted probe of `best_site`.

    Example:
        >>> labels = np.arange(100) % 2
        >>> noise = np.random.default_rng(0).normal(size=(100, 4))
        >>> sweep = probes.sweep({"early": noise, "late": noise + 3 * labels[:, None]}, labels)
        >>> sweep.best_site
        'late'
        >>> sweep.to_frame()[["site", "score", "p_value"]]
    """
    folds, seed = whole_number("folds", folds, 3), whole_number("seed", seed, 0)
    if permutations is None:
        permutations = 199 if probe == "ridge" or baseline is not None else 39
    permutations = whole_number("permutations", permutations, 0)

    if mdl and test is not None:
        raise ValueError(
            "The code length covers all examples, so it takes no test=. Leave one out."
        )
    if probe == "attention" and (mdl or baseline is not None):
        raise ValueError("The attention probe takes neither mdl= nor baseline=. Leave them out.")

    rows = SequenceRows(sites) if probe == "attention" else Rows(sites)
    named = labels if isinstance(labels, str) else None
    labels = labels if named is None else rows.column(named)
    inferred = metric == "auto"
    if inferred and isinstance(getattr(labels, "dtype", None), pd.CategoricalDtype):
        metric = "accuracy"
    labels = rows.align(labels, "labels")
    task = make_task(labels, metric)
    if mdl and not isinstance(task, Accuracy):
        raise ValueError(f"mdl=True needs class labels, not {task.metric} targets. Leave it out.")
    groups = rows.default_groups(named) if groups is None else groups
    groups = np.arange(len(task.labels)) if groups is None else rows.codes(groups, "groups")
    baseline, of_words = (None, False) if baseline is None else _baseline_features(rows, baseline)
    if test is not None:
        test = held_out_rows(
            rows.align(rows.column(test) if isinstance(test, str) else test, "test")
        )
    if not isinstance(control, bool | np.bool_):
        control = rows.codes(control, "control")
    model = make_model(probe, penalties, seed, task)

    split = Folds.draw(groups, folds, stream(seed, FOLDS), test)
    search = Search(task, model, groups, split)
    search.prepare(baseline, permutations, control, mdl)
    for name in tqdm(rows.names, "Probing", unit="site", delay=2, disable=not progress):
        search.add(name, rows.read(name))
    setup: dict[str, Any] = {
        "labels": named,
        "probe": probe,
        "metric": task.metric,
        "examples": len(groups),
        "groups": int(groups.max()) + 1,
        "baseline": baseline is not None,
        "folds": folds,
        "permutations": permutations,
        "seed": seed,
        "penalties": [penalty for penalty in model.penalties.tolist() if not np.isnan(penalty)],
        **({"words": True} if of_words else {}),
        **({} if test is None else {"test_examples": int(test.sum())}),
        "sites": getattr(rows.sites, "setup", None),
    }
    result = search.result(rows, labels, setup)
    found = result.p_value < 0.05 if permutations else result.interval[0] > result.reference
    # With a baseline, finding nothing can also mean that the baseline has it all.
    found = found or (baseline is not None and result.interval[0] > result.chance)
    cautions = (
        *(imbalance_cautions(task, found=found) if inferred else ()),
        *label_cautions(task, split.of_row),
        *group_cautions(int(search.scored_groups.max()) + 1),
        *(() if test is None else split_cautions(groups, test)),
        *repeat_cautions(search.repeated, search.nearly_repeated, len(groups)),
    )
    for message in cautions:
        warnings.warn(message, CautionWarning, stacklevel=2)
    return replace(result, _cautions=cautions)


def _baseline_features(rows: Rows, baseline: Any) -> tuple[np.ndarray, bool]:
    """The features, and whether they are a bag of words."""
    if isinstance(baseline, str):
        if baseline != "words":
            raise ValueError(f"baseline must be 'words', texts or features, not {baseline!r}.")
        columns = getattr(rows.sites, "labels", ())
        baseline = rows.column(
            "question" if "question" in columns and "text" not in columns else "text"
        )
    values = rows.align(baseline, "baseline")
    if values.ndim == 1 and all(isinstance(value, str) for value in values):
        with suppress(ValueError):  # Numbers that are written as text are still numbers.
            return as_features(values[:, None], "baseline"), False
        return bag_of_words(values), True
    return as_features(values[:, None] if values.ndim == 1 else values, "baseline"), False
