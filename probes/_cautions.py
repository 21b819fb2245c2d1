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
_SKETCH_WIDTH = 8
# In standard deviations: far above float32's rounding, and far below the gap between two examples.
_ROUNDING = 1e-4


class CautionWarning(UserWarning):
    """One of the cautions that a sweep also shows beside its result."""


def label_cautions(task: Task, fold_of_row: np.ndarray, *, inferred: bool) -> Iterator[str]:
    """`inferred` says that the user left the choice of metric to the sweep."""
    if inferred and isinstance(task, Accuracy):
        share = task.blind_score(fold_of_row)
        if share >= DOMINANT_SHARE:
            better = "auroc" if len(task.classes) == 2 else "balanced_accuracy"
            yield (
                f"{share:.1%} of the examples have one label, so accuracy can stay at chance even "
                f"where the rest are decodable. Pass metric={better!r}."
            )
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
