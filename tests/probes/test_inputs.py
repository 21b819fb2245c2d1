"""Labels reach the right rows, or the sweep refuses."""

import weakref

import numpy as np
import pandas as pd
import pytest

import probes

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 4)), RNG.integers(2, size=60)
X[:, 0] += 2 * Y
IDS = [f"q{row}" for row in range(60)]
LABELS = pd.Series(Y, index=IDS)


class Cache(dict):
    ids = IDS
    groups = None
    labels = LABELS.to_frame("truth")[::-1]


def run(sites, labels, **options):
    return probes.sweep(sites, labels, **{"permutations": 0, "control": False} | options)


def test_inputs_with_ids_are_joined_on_them():
    groups, baseline = np.arange(60) // 2, X[:, 1:]
    expected = run(Cache(site=X), Y, groups=groups, baseline=baseline)
    assert list(expected.predictions.index) == IDS
    shuffled = pd.concat([LABELS, pd.Series({"surplus": np.nan})]).sample(frac=1, random_state=0)
    for labels in (shuffled, shuffled.to_dict(), shuffled.to_frame(), "truth"):
        result = run(
            Cache(site=X[:, None]),
            labels,
            groups=pd.Series(groups, index=IDS)[::-1],
            baseline=dict(zip(IDS[::-1], baseline[::-1], strict=True)),
        )
        pd.testing.assert_frame_equal(result.predictions, expected.predictions, check_dtype=False)
        assert result.baseline_score == expected.baseline_score


def test_the_groups_of_a_cache_are_the_default():
    cache = Cache(site=X)
    cache.groups = [f"graph {row // 6}" for row in range(60)]
    assert (run(cache, Y).predictions["fold"].to_numpy().reshape(10, 6).std(axis=1) == 0).all()


def test_one_site_is_held_at_a_time():
    read = []

    class Lazy(dict):
        def __getitem__(self, name):
            assert all(site() is None for site in read)
            read.append(weakref.ref(site := X.copy()))
            return site

    run(Lazy.fromkeys("abc"), Y, permutations=9, control=True)
    assert len(read) == 3


def test_the_seed_alone_decides_the_draws():
    first, second = (run(X, Y, permutations=19, control=control) for control in (True, False))
    assert (first.interval, first.chance) == (second.interval, second.chance)
    assert not first.predictions.equals(run(X, Y, seed=1).predictions)
    assert np.isnan(run(X, Y).p_value)


@pytest.mark.parametrize(
    ("labels", "metric"),
    [
        (Y.astype(float), "accuracy"),
        (np.arange(60) % 5, "accuracy"),
        (pd.Series(np.arange(60) % 3 * 100, dtype="category"), "accuracy"),
        (list("abc") * 20, "accuracy"),
        (X > 0, "auroc"),
        (X[:, 0], "r2"),
        (pd.Series(list(X)), "r2"),
    ],
)
def test_the_metric_follows_the_labels(labels, metric):
    assert run(X, labels).metric == metric


@pytest.mark.parametrize(
    ("sites", "labels", "options", "message"),
    [
        (Cache(site=X), LABELS[1:], {}, "missing 1 .* 'q0'"),
        (Cache(site=X), pd.concat([LABELS, LABELS[:1]]), {}, "'q0' is repeated"),
        (Cache(site=X), pd.Series(Y), {}, "missing 60"),
        (Cache(site=X), "colour", {}, "no label column 'colour'"),
        (X, LABELS.to_dict(), {}, "no .ids"),
        (X, LABELS, {"groups": LABELS[::-1]}, "indexed differently"),
        (pd.DataFrame(X, index=IDS), LABELS[::-1], {}, "indexed differently"),
        (pd.DataFrame(X), pd.Series(Y)[::-1], {}, "indexed differently"),
        (X, Y[1:], {}, "60 rows, but there are 59"),
        (X, Y, {"groups": Y[1:]}, "groups has 59 rows"),
        (X, ["a", "b", np.nan] * 20, {}, "missing values"),
        (X, [[0], [0, 1]] * 30, {}, "different lengths"),
        (X, np.zeros(60), {}, "same label"),
        (X, np.arange(60), {}, "classes or quantities"),
        (X, np.arange(60) % 4 + 3, {}, "classes or quantities"),
        (X, np.arange(60.0) % 4, {}, "classes or quantities"),
        (X, np.r_[np.inf, X[1:, 0]], {}, "infinite"),
        (X, X[:, 0], {"metric": "accuracy"}, "one class per example"),
        (X, X, {"metric": "auroc"}, "0/1 matrix"),
        (X, X[:, 0], {"metric": "retrieval"}, "vector per example"),
        (X, X, {"probe": "logistic"}, "real values"),
        (X, X, {"mdl": True}, "class labels"),
        ({"bad": np.where(X > 2, np.nan, X)}, Y, {}, "'bad' holds NaN"),
        ({"slots": X.reshape(60, 2, 2)}, Y, {}, "'slots' has shape"),
        ({}, Y, {}, "no sites"),
        (X, Y, {"groups": Y}, "2 groups cannot fill 5 folds"),
        (X, Y, {"folds": 2}, "at least 3"),
        (X, Y, {"penalties": [0]}, "positive"),
        (X, Y, {"permutations": -1}, "at least 0"),
        (X, Y, {"metric": "f1"}, "Unknown metric"),
        (X, Y, {"probe": "svm"}, "Unknown probe"),
    ],
)
def test_bad_input_is_refused(sites, labels, options, message):
    with pytest.raises(ValueError, match=message):
        run(sites, labels, **options)
