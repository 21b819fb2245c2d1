"""What makes a sweep's score mean less than it seems to."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from probes._class_tasks import Accuracy, Auroc
from probes._resampling import sum_by_group
from probes._scaling import mean_and_gain
from probes._tasks import Task

ENOUGH_GROUPS = 20
# From this share of one class on, a probe that knows the others still does best to name that one.
DOMINANT_SHARE = 0.9
# Labels are clearly imbalanced if one has this much more than an even share: 75% of two classes.
_CLEAR_EXCESS = 0.25
# As parts of an even share: 11% and 3.3% of the examples, among three classes.
_RARE, _VERY_RARE = 1 / 3, 0.1
_FEWEST_TO_LEARN = 5
_SKETCH_WIDTH = 8
# In standard deviations: far above float32's rounding, and far below the gap between two examples.
_ROUNDING = 1e-4


class CautionWarning(UserWarning):
    """One of the cautions that a sweep also shows beside its result."""


def imbalance_cautions(task: Task, *, found: bool) -> Iterator[str]:
    """For a metric that the sweep chose itself. `found` says that it told the labels from chance."""
    if not isinstance(task, Accuracy):
        return
    counts = np.bincount(task.codes)
    even, commonest = 1 / len(counts), counts.max() / counts.sum()
    # No metric would find a class that has hardly a row for each fold.
    rarest = counts[counts >= _FEWEST_TO_LEARN].min(initial=counts.sum()) / counts.sum()
    advice = f"Pass metric={'auroc' if len(counts) == 2 else 'balanced_accuracy'!r}."
    if commonest >= DOMINANT_SHARE or (not found and commonest >= even + _CLEAR_EXCESS):
        yield (
            f"{commonest:.1%} of the examples have one label, so accuracy can stay at chance even "
            f"where the rest are decodable. {advice}"
        )
    elif rarest < even * (_VERY_RARE if found else _RARE):
        yield (
            f"One label has only {rarest:.1%} of the examples, so accuracy hardly shows whether it "
            f"is decodable. {advice}"
        )


def label_cautions(task: Task, fold_of_row: np.ndarray) -> Iterator[str]:
    if isinstance(task, Auroc) and len(unscored := np.flatnonzero(~task.scorable(fold_of_row))):
        shown = ", ".join(map(str, unscored[:10])) + ", ..." * (len(unscored) > 10)
        yield (
            f"The AUROC leaves out {len(unscored)} of the {len(task.targets)} label columns "
            f"({shown}), as no fold holds both a positive and a negative of them."
        )


def group_cautions(groups: int) -> Iterator[str]:
    if groups < ENOUGH_GROUPS:
        yield (
            f"There are only {groups} independent groups of examples. With fewer than "
            f"{ENOUGH_GROUPS}, the interval is too narrow and the test can miss a real effect."
        )


def repeat_cautions(repeated: dict[str, int], examples: int) -> Iterator[str]:
    """`repeated` has `repeated_rows` for each site at which it is not 0."""
    if repeated:
        site = max(repeated, key=repeated.__getitem__)
        others = f" (and at {len(repeated) - 1} more)" * (len(repeated) > 1)
        yield (
            f"At the site {site!r}{others}, {repeated[site]} of {examples} rows are identical to a "
            "row in another fold, so a probe can score by recognising them. If they are repeats of "
            "one example, drop them or give them one key in groups=."
        )


def near_repeat_cautions(shares: dict[str, float]) -> Iterator[str]:
    """`shares` has `near_copy_share` for each site at which it is not 0."""
    if shares:
        site = max(shares, key=shares.__getitem__)
        others = f" (and at {len(shares) - 1} more)" * (len(shares) > 1)
        yield (
            f"At the site {site!r}{others}, about {shares[site]:.0%} of the rows are nearly "
            "identical to a row in another fold, so a probe can score by recognising them. If they "
            "are repeats of one example, drop them or give them one key in groups=."
        )


def repeated_rows(
    features: Float[np.ndarray, "n d"], task: Task, fold_of_row: Int[np.ndarray, " n"]
) -> int:
    """How many rows have a copy in another fold, or 0 if those copies do not give labels away.

    So rows that are all alike, as those of a collapsed token, do not count.
    """
    codes = _codes_within_rounding(features)
    cells = np.unique(codes * (fold_of_row.max() + 1) + fold_of_row, return_inverse=True)[1]
    copies = np.bincount(codes)[codes] - np.bincount(cells)[cells]
    if not (repeated := copies > 0).any():
        return 0
    targets = task.targets.T - task.targets.mean(axis=1)
    of_copies = sum_by_group(targets, codes)[codes] - sum_by_group(targets, cells)[cells]
    # The variance of the labels that is recovered by predicting the mean label of a row's copies.
    recalled = (np.einsum("nt,nt->n", targets, of_copies)[repeated] / copies[repeated]).sum()
    variance = np.square(targets).sum(axis=1)
    matters = recalled > max(0.25 * variance[repeated].sum(), 0.01 * variance.sum())
    return int(repeated.sum()) if matters else 0


def _codes_within_rounding(features: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """Equal for copies of one row, which another batch may have rounded differently."""
    mean, gain = mean_and_gain(features)
    directions = np.random.default_rng(0).normal(size=(len(gain), _SKETCH_WIDTH))
    sketch = (features - mean) @ (directions * gain[:, None]) / np.sqrt(max((gain > 0).sum(), 1))
    # On a line or in a plane, different examples can be as close as copies are.
    roomy = np.linalg.matrix_rank(sketch, rtol=0.01) > 2
    order = np.argsort(sketch[:, 0])
    steps = np.abs(np.diff(sketch[order], axis=0)).max(axis=1) > (_ROUNDING if roomy else 1e-12)
    return np.append(0, steps.cumsum())[np.argsort(order)]
