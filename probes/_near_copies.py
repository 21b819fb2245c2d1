"""Finding repeats of one example that differ a little, as rows from other batches do in bfloat16."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from probes._class_tasks import Accuracy
from probes._scaling import mean_and_gain
from probes._tasks import Task

# Distances are taken from a sample of the rows, in a random projection, so the cost is linear.
_SAMPLED_ROWS = 256
_SKETCH_WIDTH = 32
# A row's copies are this many times nearer to it than the next row is.
_GAP = 5
# Such gaps also open by chance: for a fifth of the rows on a curve, and hardly ever in more dimensions.
_LEAST_SHARE = 0.3


def near_copy_share(
    features: Float[np.ndarray, "n d"], task: Task, fold_of_row: Int[np.ndarray, " n"]
) -> float:
    """The share of rows with a near copy in another fold, or 0 if few give their label away."""
    rng, (mean, gain) = np.random.default_rng(0), mean_and_gain(features)
    sketch = (features - mean) @ (rng.normal(size=(len(gain), _SKETCH_WIDTH)) * gain[:, None])
    if np.linalg.matrix_rank(sketch, rtol=0.01) <= 2:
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
    """By row, how many alike rows can be repeats. More are a category, or the row's class itself."""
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
