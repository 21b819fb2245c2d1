"""Finding rows that repeat in another fold, exactly or nearly, and so give their labels away."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from probes._class_tasks import Accuracy
from probes._resampling import sum_by_group
from probes._scaling import centred
from probes._tasks import Task

# Distances are taken from a sample of the rows, in a random projection, so the cost is linear.
_SAMPLED_ROWS = 256
_SKETCH_WIDTH = 32
# A row's copies are this many times nearer to it than the next row is.
_GAP = 5
# Such gaps also open by chance: for a fifth of the rows on a curve, and hardly ever in more dimensions.
_LEAST_SHARE = 0.3
_EXACT_SKETCH_WIDTH = 8
# In standard deviations: far above float32's rounding, and far below the gap between two examples.
_ROUNDING = 1e-4


def near_copy_share(
    features: Float[np.ndarray, "n d"], task: Task, fold_of_row: Int[np.ndarray, " n"]
) -> float:
    """The share of rows with a near copy in another fold, or 0 if few give their label away."""
    rng = np.random.default_rng(0)
    sketch, _ = _sketch(features, _SKETCH_WIDTH, rng)
    if _is_flat(sketch):
        return 0.0
    rows = rng.permutation(len(sketch))[:_SAMPLED_ROWS]
    targets = task.targets.T - task.targets.mean(axis=1)
    repeated, recalled, variance = 0, 0.0, 0.0
    for row, most in zip(rows, _largest_clusters(task)[rows], strict=True):
        cluster = _cluster(cdist(sketch[[row]], sketch)[0], most)
        if len(copies := cluster[fold_of_row[cluster] != fold_of_row[row]]):
            repeated += 1
            recalled += targets[row] @ targets[copies].mean(axis=0)
            variance += targets[row] @ targets[row]
    share = repeated / len(rows)
    return share if share >= _LEAST_SHARE and recalled > variance / 2 else 0.0


def _largest_clusters(task: Task) -> Int[np.ndarray, " n"]:
    """For each row, the most alike rows that count as repeats. More are a category, such as its class."""
    count = len(task.codes)
    most = np.full(count, min(max(10, count // 20), count - 1))
    if isinstance(task, Accuracy):
        return np.minimum(most, np.bincount(task.codes)[task.codes] // 2)
    return most


def _cluster(distances: Float[np.ndarray, " n"], most: int) -> Int[np.ndarray, " member"]:
    """Up to `most` rows that are far nearer than all others. The row itself is among them."""
    nearest = np.argpartition(distances, most)[: most + 1]
    nearest = nearest[np.argsort(distances[nearest])]
    gaps = np.flatnonzero(distances[nearest[1:]] > _GAP * distances[nearest[:-1]])
    return nearest[: gaps.max(initial=0) + 1]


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
    sketch, varying = _sketch(features, _EXACT_SKETCH_WIDTH, np.random.default_rng(0))
    sketch /= np.sqrt(max(varying, 1))
    tolerance = 1e-12 if _is_flat(sketch) else _ROUNDING
    order = np.argsort(sketch[:, 0])
    steps = np.abs(np.diff(sketch[order], axis=0)).max(axis=1) > tolerance
    return np.append(0, steps.cumsum())[np.argsort(order)]


def _sketch(features: np.ndarray, width: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """A random projection of the standardised features, and how many of those vary."""
    offsets, _, gain = centred(features)
    directions = rng.normal(size=(len(gain), width))
    return offsets @ (directions * gain[:, None]), int((gain > 0).sum())


def _is_flat(sketch: np.ndarray) -> bool:
    """On a line or in a plane, different examples can be as close as copies are."""
    return bool(np.linalg.matrix_rank(sketch, rtol=0.01) <= 2)
