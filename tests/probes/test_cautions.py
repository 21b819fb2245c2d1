"""A sweep's numbers agree with each other, and it warns where they mislead."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import roc_auc_score

import probes
from probes import paired

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sweep(sites, labels, **options):
    return probes.sweep(sites, labels, **{"control": False, "permutations": 39} | options)


@pytest.mark.parametrize("with_baseline", [False, True])
def test_no_score_under_a_constant_guess_is_significant(with_baseline):
    significant = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        labels = rng.integers(25, size=120)
        means = rng.normal(size=(25, 6))[labels]
        sites = {size: rng.normal(size=(120, 6)) + size * means for size in (0, 0.3, seed / 6)}
        baseline = rng.normal(size=(120, 2)) if with_baseline else None
        result = sweep(sites, labels, baseline=baseline)
        guess = DummyClassifier().fit(means, labels).score(means, labels)
        table = result.to_frame()
        rows = table[["score", "low", "high", "chance", "p_value"]].to_numpy().tolist()
        for score, low, high, chance, p_value in [
            *rows,
            (result.score, *result.interval, result.chance, result.p_value),
        ]:
            assert low <= score <= high
            assert chance >= guess - 1e-12
            assert score > chance or p_value == 1
            significant += p_value < 0.05
        assert result.p_value == table["p_value"].min()
        assert result.reference >= result.chance
    assert significant


def test_the_p_value_decides_where_the_interval_disagrees(rng):
    labels = np.arange(100) % 2
    features = rng.normal(size=(100, 3)) + 3 * labels[:, None]
    weak = sweep(features, labels, permutations=7)
    assert (weak.p_value, weak.interval[0] > weak.chance) == (1 / 8, True)
    assert all("The p-value decides" in shown for shown in (repr(weak), weak._repr_html_()))
    assert "decides" not in repr(sweep(features, labels))


@pytest.mark.parametrize("jitter", [0, 1e-6])
@pytest.mark.parametrize("metric", ["accuracy", "r2"])
def test_repeated_rows_warn_until_they_are_grouped(rng, jitter, metric):
    groups = np.tile(np.arange(50), 4)
    features = rng.normal(size=(50, 64))[groups] + jitter * rng.normal(size=(200, 64))
    labels = groups % 2 if metric == "accuracy" else rng.normal(size=50)[groups]
    with pytest.warns(UserWarning, match="identical to a row in another fold") as caught:
        result = sweep(features, labels)
    folds = result.predictions["fold"].groupby(groups).transform("nunique")
    assert f"{(folds > 1).sum()} of 200 rows" in str(caught[0].message)
    assert "Warning: At the site 'features'" in repr(result)
    assert sweep(features, labels, groups=groups).p_value > 0.05


def test_rows_that_give_no_label_away_do_not_warn(rng):
    labels = rng.integers(2, size=1000)
    line = np.outer(rng.normal(size=1000) + 3 * labels, rng.normal(size=8))
    sites = {
        "collapsed": np.ones((1000, 8)),
        "a few values": rng.normal(size=(3, 8))[rng.integers(3, size=1000)],
        "close together on a line": line,
    }
    assert sweep(sites, labels, permutations=0).best_site == "close together on a line"


def test_rare_positives_warn_and_the_named_metric_finds_them(rng):
    labels = np.arange(500) < 10
    features = rng.normal(size=(500, 4))
    features[:, 0] = rng.uniform(size=500) + labels
    assert roc_auc_score(labels, features[:, 0]) == 1
    with pytest.warns(UserWarning, match=r"98\.0% of the examples .* metric='auroc'"):
        assert sweep(features, labels).p_value == 1
    assert sweep(features, labels, metric="auroc").p_value < 0.05
    assert sweep(features, labels, metric="accuracy").chance == pytest.approx(0.98)
    with pytest.warns(UserWarning, match="metric='balanced_accuracy'"):
        sweep(features, labels * (1 + np.arange(500) % 2))


def test_few_groups_and_unscored_labels_are_named(rng):
    features = rng.normal(size=(100, 3))
    with pytest.warns(UserWarning, match="only 10 independent groups"):
        sweep(features, features[:, 0], groups=np.arange(100) // 10)
    with pytest.warns(UserWarning, match=r"leaves out 1 of the 3 label columns \(1\)"):
        sweep(features, features > [0, 99, 0])


def test_numpy_integers_are_as_good_as_python_ones(rng):
    features = rng.normal(size=(60, 3))
    counts = {"seed": 3, "folds": 4, "permutations": 255}
    plain, numpy = (
        sweep(features, features[:, 0], **{name: kind(count) for name, count in counts.items()})
        for kind in (int, np.uint8)
    )
    assert numpy.to_frame().equals(plain.to_frame())
    assert repr(numpy.setup) == repr(plain.setup)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_tensors_give_what_their_values_give(rng, dtype):
    with warnings.catch_warnings(action="ignore"):
        import torch

    values = torch.tensor(rng.normal(size=(60, 5)), dtype=getattr(torch, dtype), requires_grad=True)
    exact = values.detach().double().numpy()

    def results(data):
        features, target, classes = data[:, :3], data[:, 0], (data[:, 0] > 0) + 0 * data[:, 0]
        for sites in (features, {"features": list(features)}):
            yield sweep(sites, target, baseline=data[:, 3:]).to_frame().drop(columns="site")
        yield sweep(features, list(classes), penalties=abs(data[0])).score
        for kind in (probes.RidgeProbe, probes.LogisticProbe, probes.MassMeanProbe):
            probe = kind().fit(features, classes)
            yield [*probe.decision_function(features), probe.score(features, classes)]
        yield probes.MLPProbe(hidden=2).fit(features, classes).score(features, classes)
        yield probes.RidgeRegressionProbe().fit(features, target).score(features, target)

    for found, expected in zip(results(values), results(exact), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.slow
def test_the_progress_bar_is_text_even_in_a_kernel():
    """In a kernel, tqdm.auto gives a widget, which a saved notebook cannot show again."""
    code = "import sys, probes; probes.sweep; print('tqdm.autonotebook' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("jitter", [3e-4, 0.01, 0.1])
@pytest.mark.parametrize("metric", ["accuracy", "r2"])
def test_nearly_repeated_rows_warn_until_they_are_grouped(rng, jitter, metric):
    groups = np.tile(np.arange(50), 4)
    features = rng.normal(size=(50, 64))[groups] + jitter * rng.normal(size=(200, 64))
    labels = groups % 2 if metric == "accuracy" else rng.normal(size=50)[groups]
    with pytest.warns(UserWarning, match="identical to a row in another fold"):
        sweep(features, labels, permutations=0)
    sweep(features, labels, groups=groups, permutations=0)
    sweep(features, rng.permutation(labels), permutations=0)


@pytest.mark.parametrize("classes", [2, 5, 40])
@pytest.mark.parametrize("width", [1, 3, 64])
def test_well_separated_classes_are_not_taken_for_repeats(rng, classes, width):
    labels = np.arange(200) % classes
    means, noise = rng.normal(size=(classes, width))[labels], rng.normal(size=(200, width))
    sites = {spread: means + spread * noise for spread in (0.01, 0.1, 1)}
    assert sweep(sites, labels, permutations=0)._cautions == ()


@pytest.mark.parametrize("share", [0.11, 0.15, 0.2])
def test_accuracy_that_finds_nothing_on_imbalanced_labels_names_auroc(rng, share):
    labels = np.arange(500) < 500 * share
    noise = rng.normal(size=(500, 16))
    weak, strong = (noise + size * np.outer(labels, np.eye(16)[0]) for size in (0.7, 6))
    with pytest.warns(UserWarning, match="metric='auroc'"):
        assert sweep(weak, labels).p_value > 0.05
    assert sweep(weak, labels, metric="auroc").p_value < 0.05
    assert sweep(strong, labels).p_value < 0.05


def test_a_very_rare_class_beside_two_common_ones_names_balanced_accuracy(rng):
    labels = np.repeat([0, 1, 2], [245, 245, 10])
    for separated in (2, 0):
        features = rng.normal(size=(500, 4)) + 6 * (labels == separated)[:, None]
        with pytest.warns(UserWarning, match=r"only 2\.0% .* metric='balanced_accuracy'"):
            sweep(features, labels)


def test_paired_outcomes_may_be_any_tensors():
    with warnings.catch_warnings(action="ignore"):
        import torch

    values, groups = [0.5, 0.25, 1.0, 0.75], [0, 0, 1, 2]
    tensor = torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)
    assert paired.mean_interval(tensor, torch.tensor(groups)) == paired.mean_interval(
        values, groups
    )
    assert paired.paired_difference(tensor, 0 * tensor) == paired.paired_difference(values, [0] * 4)
    assert paired.holm(tensor).tolist() == paired.holm(values).tolist()
