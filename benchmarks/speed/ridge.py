"""A ridge sweep with its permutation test, beside refitting scikit-learn for each permutation."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import PredefinedSplit, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probes
from benchmarks.speed.timing import OURS, Job

_ROWS, _WIDTH, _CLASSES, _PERMUTATIONS = 2000, 576, 4, 100
_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5)


def labelled_features(rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    labels = rng.integers(_CLASSES, size=rows)
    centres = 0.07 * rng.normal(size=(_CLASSES, width))
    return (centres[labels] + rng.normal(size=(rows, width))).astype(np.float32), labels


def job(scratch: Path) -> Job:
    features, labels = labelled_features(_ROWS, _WIDTH)

    def ours() -> probes.Sweep:
        options = {"penalties": _PENALTIES, "permutations": _PERMUTATIONS, "progress": False}
        return probes.sweep(features, labels, metric="accuracy", control=False, **options)

    folds = PredefinedSplit(ours().predictions["fold"])

    def refitted() -> Any:
        probe = make_pipeline(StandardScaler(), RidgeClassifierCV(alphas=_PENALTIES))
        return permutation_test_score(
            probe, features, labels, cv=folds, n_permutations=_PERMUTATIONS, n_jobs=-1
        )

    def agree(sweep: probes.Sweep, other: Any) -> None:
        # It picks the penalty by leave-one-out and we by inner folds, so the scores are only close.
        score, permuted, p_value = other
        assert abs(sweep.score - score) < 0.02
        assert abs(sweep.chance - permuted.mean()) < 0.02
        assert sweep.p_value == p_value

    size = (
        f"{_ROWS:,} by {_WIDTH}, 5 folds, {len(_PENALTIES)} penalties, {_PERMUTATIONS} permutations"
    )
    return Job(
        "Ridge sweep",
        size,
        {OURS: ours, "`RidgeClassifierCV`, refitted": refitted},
        agree,
        most_rounds=2,
    )
