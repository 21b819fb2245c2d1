"""Transfer against scikit-learn, and with groups that several sets share."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probes

GROUPS = np.arange(120) // 2


def sets_and_labels(real=False):
    rng, sets, labels = np.random.default_rng(0), {}, {}
    for name, angle in (("a", 0.0), ("b", 0.8), ("c", 3.0)):
        labels[name] = rng.normal(size=120) + angle if real else rng.integers(2, size=120)
        direction = np.r_[np.cos(angle), np.sin(angle), np.zeros(6)]
        sets[name] = 1.5 * labels[name][:, None] * direction + rng.normal(size=(120, 8)) + angle / 3
    return sets, labels


@pytest.mark.parametrize(
    ("options", "model", "grid"),
    [
        ({"penalties": [10]}, RidgeClassifier(), {"alpha": [10]}),
        ({"penalties": [10], "metric": "auroc"}, RidgeClassifier(), {"alpha": [10]}),
        ({"penalties": [2], "probe": "logistic"}, LogisticRegression(), {"C": [0.5]}),
        ({"penalties": [0.1, 30, 1e4], "metric": "r2"}, Ridge(), {"alpha": [0.1, 30, 1e4]}),
    ],
)
def test_it_equals_scikit_learn(options, model, grid):
    metric = options.get("metric", "accuracy")
    sets, labels = sets_and_labels(real=metric == "r2")
    keys = np.array([f"{group:03}" for group in GROUPS])
    result = probes.transfer(sets, labels, groups=dict.fromkeys(sets, keys), **options)
    folds = probes.sweep(
        sets["a"], labels["a"], groups=keys, permutations=0
    ).predictions.fold.to_numpy()
    pipeline = make_pipeline(StandardScaler(), model)
    grid = {f"{pipeline.steps[1][0]}__{name}": values for name, values in grid.items()}
    for trained in sets:
        fitted = [
            GridSearchCV(
                pipeline, grid, cv=PredefinedSplit(folds[train]), scoring="neg_mean_squared_error"
            ).fit(sets[trained][train], labels[trained][train])
            for train in (folds != fold for fold in range(5))
        ]
        for tested, truth in labels.items():
            predicted, pairs, ranked = np.empty(120), [], []
            for fold, probe in enumerate(fitted):
                test = folds == fold
                predicted[test] = probe.predict(sets[tested][test])
                if metric == "auroc":
                    pairs.append(truth[test].sum() * (1 - truth[test]).sum())
                    ranked.append(
                        roc_auc_score(truth[test], probe.decision_function(sets[tested][test]))
                    )
            score = r2_score if metric == "r2" else accuracy_score
            expected = np.average(ranked, weights=pairs) if pairs else score(truth, predicted)
            assert result.matrix.loc[trained, tested] == pytest.approx(expected)
    cells = result.to_frame()
    assert ((cells.low < cells.score) & (cells.score < cells.high)).all()
    assert set(cells.shared_groups) == {60}


def test_a_probe_cannot_carry_a_groups_label_to_another_set():
    """The features say only which group a row is of, and its label is the same in both sets."""
    rng = np.random.default_rng(0)
    groups, labels = np.arange(100), rng.integers(2, size=100)
    names = rng.normal(size=(100, 300))
    sets = {"plain": names, "reworded": names[::-1] + 0.1 * rng.normal(size=(100, 300))}
    given = {"plain": labels, "reworded": labels[::-1]}
    apart = probes.transfer(
        sets, given, groups={"plain": groups, "reworded": groups[::-1] * 1.0}, penalties=[1]
    )
    assert apart.matrix.loc["plain", "reworded"] < 0.65
    assert probes.transfer(sets, given, penalties=[1]).matrix.loc["plain", "reworded"] > 0.8


def test_caches_give_their_labels_and_groups_and_the_figure_its_numbers():
    class Cache(dict):
        groups = GROUPS

    sets, labels = sets_and_labels()
    caches = {f"<{name}>": Cache(one=sets[name], two=-sets[name]) for name in sets}
    for cache, values in zip(caches.values(), labels.values(), strict=True):
        cache.labels = pd.DataFrame({"label": values})
    result = probes.transfer(caches, "label", site="one")
    assert result.matrix.loc["<a>", "<c>"] < 0.5 < result.matrix.loc["<a>", "<b>"]
    figure = result.plot()
    (cells,) = figure.data
    assert (cells.z[0, 2], cells.texttemplate) == (result.matrix.iloc[0, 2], "%{z:.2f}")
    interval = result.to_frame().iloc[2][["low", "high"]]
    assert list(cells.customdata[0][2]) == list(interval)
    assert (figure.layout.xaxis.title.text, figure.layout.xaxis.ticktext[0]) == (
        "tested on",
        "&lt;a&gt;",
    )
    assert "<a>" not in result._repr_html_()
    with pytest.raises(ValueError, match="Choose one with site="):
        probes.transfer(caches, "label")


def test_sets_that_do_not_match_are_refused():
    sets, labels = sets_and_labels()
    for changed_sets, changed_labels, message in (
        ({}, {"b": np.array(["no", "yes"])[labels["b"]]}, "Write each class the same way"),
        ({"b": sets["b"][:, :3]}, {}, "widths"),
        ({"d": sets["b"]}, {}, "an entry for 'd'"),
    ):
        with pytest.raises(ValueError, match=message):
            probes.transfer(sets | changed_sets, labels | changed_labels)
