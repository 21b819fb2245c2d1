"""The sweep's arithmetic, against scikit-learn and brute force."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probes
from probes._labels import make_task
from probes._models import Fit, Model
from probes._tasks import pooled_score
from probes._vector_tasks import expected_top1


def run(*args, **options):
    return probes.sweep(*args, **{"permutations": 0, "control": False} | options)


def data(rows=100, width=8, targets=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    Y = X[:, :4] @ rng.normal(size=(4, targets)) + 2 * rng.normal(size=(rows, targets)) + 1
    return X * rng.uniform(0.1, 10, width) + 3, Y


def oracle(model, X, y, result):
    folds = PredefinedSplit(result.predictions["fold"])
    return cross_val_predict(make_pipeline(StandardScaler(), model), X, y, cv=folds)


@pytest.mark.parametrize("width", [8, 150])
@pytest.mark.parametrize("penalty", [0.01, 30])
def test_ridge_matches_scikit_learn(width, penalty):
    X, Y = data(width=width)
    result = run(X, Y, penalties=[penalty])
    expected = oracle(Ridge(penalty), X, Y, result)
    assert_allclose(result.predictions.filter(like="prediction"), expected, atol=1e-5, rtol=0)
    assert result.score == pytest.approx(r2_score(Y, expected, multioutput="variance_weighted"))

    y = np.array(list("dcba"))[Y.argmax(1)]
    result = run(X, y, penalties=[penalty])
    expected = oracle(RidgeClassifier(penalty), X, y, result)
    assert_array_equal(result.predictions["prediction"], expected)
    assert result.score == pytest.approx(np.mean(expected == y))


def test_site_and_penalty_are_chosen_as_a_nested_grid_search_would():
    X, Y = data()
    sites, y, grid = {"a": X[:, [0, 2, 4]], "b": X[:, [1, 3, 5]]}, Y[:, 0], [1, 10, 30, 100]
    result = run(sites, y, penalties=grid)
    folds = result.predictions["fold"].to_numpy()
    for fold in range(5):
        train = folds != fold
        searches = {
            name: GridSearchCV(
                make_pipeline(StandardScaler(), Ridge()),
                {"ridge__alpha": grid},
                scoring="neg_mean_squared_error",
                cv=PredefinedSplit(folds[train]),
            ).fit(site[train], y[train])
            for name, site in sites.items()
        }
        best = max(searches, key=lambda name: searches[name].best_score_)
        held_out = result.predictions[~train]
        assert set(held_out["site"]) == {best}
        assert_allclose(held_out["prediction"], searches[best].predict(sites[best][~train]))


def test_balanced_accuracy_finds_a_rare_class():
    rng = np.random.default_rng(0)
    y = np.arange(400) < 40
    result = run(rng.normal(size=(400, 1)) + 1.5 * y[:, None], y, metric="balanced_accuracy")
    assert result.score == pytest.approx(balanced_accuracy_score(y, result.predictions.prediction))
    assert result.score == pytest.approx(0.77, abs=0.08)  # The normal CDF at 0.75.


def test_auroc_compares_pairs_within_folds_and_splits_ties():
    X, Y = data()
    X, truth = np.sign(X[:, :2] - 3), np.column_stack([Y > 1, np.zeros(100, bool)])
    result = run(X, truth)
    scores = result.predictions.filter(like="prediction").to_numpy().round(9)
    folds = [result.predictions["fold"].to_numpy() == fold for fold in range(5)]
    expected = [
        np.average(
            [roc_auc_score(y[rows], score[rows]) for rows in folds],
            weights=[y[rows].sum() * (~y[rows]).sum() for rows in folds],
        )
        for y, score in zip(truth.T[:4], scores.T[:4], strict=True)
    ]
    assert result.score == pytest.approx(np.mean(expected))


def test_auroc_interval_has_the_width_of_delong():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    x = rng.normal(size=600) + y
    wins = x[y == 1, None] > x[y == 0]
    error = np.sqrt((wins.mean(0).var() + wins.mean(1).var()) / 300)
    low, high = run(x[:, None], y, metric="auroc").interval
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.15)


@pytest.mark.parametrize(
    ("beaten", "tied", "lost"), [(22, 0, 0), (20, 0, 2), (17, 4, 1), (2, 2, 0)]
)
def test_expected_top1_equals_enumeration(beaten, tied, lost):
    others = [-1] * beaten + [0] * tied + [1] * lost
    draws = combinations(others, min(19, len(others)))
    expected = np.mean([0 if 1 in draw else 1 / (1 + draw.count(0)) for draw in draws])
    assert expected_top1(*map(np.array, (beaten, tied, len(others)))) == pytest.approx(expected)


def test_retrieval_equals_sampled_distractors():
    X, Y = data(rows=200)
    Y[:40] = Y[0]
    result = run(X, Y, metric="retrieval")
    predicted = result.predictions.filter(like="prediction").to_numpy()
    folds, rng, hits = result.predictions["fold"].to_numpy(), np.random.default_rng(0), []
    for row in range(200):
        mean = Y[folds != folds[row]].mean(0)
        similarity = cosine_similarity(predicted[[row]] - mean, Y - mean)[0]
        others = similarity[(folds == folds[row]) & (Y[row] != Y).any(1)]
        draws = rng.permuted(np.tile(others, (500, 1)), axis=1)[:, :19]
        hits.append(np.mean(draws.max(1) < similarity[row]))
    assert result.score == pytest.approx(np.mean(hits), abs=0.004)


def test_retrieval_in_small_folds_warns_and_raises_chance():
    with pytest.warns(UserWarning, match="fewer than 19"):
        assert run(*data(rows=50), metric="retrieval").chance == pytest.approx(1 / 10)


@pytest.mark.parametrize("width", [8, 150])
@pytest.mark.parametrize("targets", [4, 60])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auroc", "r2", "retrieval"])
def test_batched_permutations_equal_one_fit_each(metric, targets, width):
    X, Y = data(width=width, targets=targets)
    X[70:80] = X[70]
    labels = Y.argmax(1) if "accuracy" in metric else Y > 1 if metric == "auroc" else Y
    task, rng = make_task(labels, metric), np.random.default_rng(1)
    orders = np.stack([np.arange(100), rng.permutation(100), rng.integers(100, size=100)])
    train, test = orders[:, :70], orders[:, 70:]
    fit = Model("ridge", np.array([1.0, 1e3]), 0).fit(X, train[0], test[0])
    expected = np.empty((3, 2))
    for order, penalty in np.ndindex(3, 2):
        shift = fit.shifts(task, train[order])[:, penalty]
        earned, possible = task.row_points(shift, train[order], test[order])
        expected[order, penalty] = pooled_score(earned.sum(0), possible.sum(0))
    for route in (type(fit), Fit):
        batches = route.permuted_totals(fit, task, train, test)
        assert_allclose(np.vstack([pooled_score(*batch) for batch in batches]), expected, atol=1e-5)
