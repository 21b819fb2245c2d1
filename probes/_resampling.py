"""Folds, permutations and bootstrap draws, all of which treat a group as one unit."""

import numpy as np
from jaxtyping import Float, Int

from probes._tasks import UnscorableError

BOOTSTRAP_DRAWS = 1000
_STRATUM_GROUPS = 6


def assign_folds(
    groups: Int[np.ndarray, " n"], folds: int, rng: np.random.Generator
) -> Int[np.ndarray, " n"]:
    """The fold of each row. Labels play no part, or permuting them would not be a fair test."""
    sizes = np.bincount(groups)
    if len(sizes) < folds:
        raise UnscorableError(
            f"{len(sizes)} groups cannot fill {folds} folds. Add examples, or lower folds."
        )
    shuffled = rng.permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), dtype=np.intp)
    filled = [0] * folds
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[group] = emptiest = filled.index(min(filled))
        filled[emptiest] += sizes[group]
    return fold_of_group[groups]


def draw_orders(
    groups: Int[np.ndarray, " n"],
    label_codes: Int[np.ndarray, " n"],
    count: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, "count n"]:
    """For each permutation, the row whose label each row receives.

    Every group takes the labels of one group of about its size, in a random order, cut or
    repeated to fit. That keeps the likeness of labels within groups, and their link to group size.
    """
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    by_group = np.argsort(groups, kind="stable")
    place = np.empty(len(groups), dtype=np.intp)
    place[by_group] = np.arange(len(groups)) - starts[groups[by_group]]
    constant = np.array_equal(label_codes, label_codes[by_group[starts]][groups])
    strata = _size_strata(sizes, constant)

    donors = np.empty((count, len(sizes)), dtype=np.intp)
    donors[:, np.argsort(strata, kind="stable")] = np.argsort(strata + rng.random(donors.shape) / 2)
    shuffled = np.argsort(groups + rng.random((count, len(groups))) / 2)
    donor = donors[:, groups]
    return np.take_along_axis(shuffled, starts[donor] + place % sizes[donor], axis=1)


def _size_strata(sizes: np.ndarray, constant_labels: bool) -> np.ndarray:
    """Groups of one size form a stratum; rare sizes join their neighbours to have partners."""
    distinct, size_of_group, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    strata = np.empty(len(distinct), dtype=np.intp)
    stratum, members, smallest = 0, 0, distinct[0]
    for position, size in enumerate(distinct):
        full = members >= _STRATUM_GROUPS and counts[position:].sum() >= _STRATUM_GROUPS
        # A few labels repeated over a much larger group would not resemble its own.
        too_large = size > 2 * smallest and not constant_labels
        if full or too_large:
            stratum, members, smallest = stratum + 1, 0, size
        strata[position] = stratum
        members += counts[position]
    return strata[size_of_group]


def sum_by_group(values: np.ndarray, groups: Int[np.ndarray, " n"]) -> np.ndarray:
    totals = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(totals, groups, values)
    return totals


def bootstrap_counts(groups: int, rng: np.random.Generator) -> Float[np.ndarray, "draws groups"]:
    """How often each group occurs in each resample."""
    counts = np.empty((BOOTSTRAP_DRAWS, groups), dtype=np.float32)
    for block in np.split(counts, 10):
        drawn = rng.integers(groups, size=block.shape) + groups * np.arange(len(block))[:, None]
        block[:] = np.bincount(drawn.ravel(), minlength=block.size).reshape(block.shape)
    return counts


def p_values(observed: np.ndarray, null_maxima: np.ndarray) -> np.ndarray:
    """Each statistic against the null of the largest one. Ties, to float32 rounding, count."""
    reached = (null_maxima >= observed[:, None] - 1e-6).sum(axis=1)
    return (1 + reached) / (1 + len(null_maxima))
