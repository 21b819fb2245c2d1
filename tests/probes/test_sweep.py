"""Sweeps over planted truth."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

import probes
from probes._labels import make_task
from probes._resampling import draw_orders
from probes._search import _control_tasks

finding_rate = runpy.run_path(str(Path(__file__).with_name("calibration.py")))["finding_rate"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_planted_site_is_found(rng):
    y = rng.integers(3, size=150)
    sites = {name: rng.normal(size=(150, 10)) for name in ("z", "<b>planted</b>", "a")}
    sites["<b>planted</b>"][:, :3] += 3 * np.eye(3)[y]
    result = probes.sweep(sites, y, mdl=True)
    table = result.to_frame()
    assert list(table["site"]) == list(sites)
    assert result.best_site == "<b>planted</b>"
    assert result.p_value == 1 / 200
    assert list(table["p_value"] < 0.05) == [False, True, False]
    assert 0.85 < result.interval[0] < result.score < result.interval[1] <= 1
    majority = np.bincount(y).max() / 150
    assert result.effect == pytest.approx((result.score - majority) / (1 - majority))
    assert table["selectivity"][1] > 0.45
    assert table["compression"][1] > 2
    assert table["code_length"][0] == pytest.approx(150 * np.log2(3), rel=0.08)
    assert table["compression"][0] == pytest.approx(1, abs=0.05)

    figure = result.plot()
    assert [trace.name for trace in figure.data] == ["probe", "chance", "control task"]
    assert list(figure.data[0].x) == list(table["score"])
    for shown in (result._repr_html_(), figure.layout.yaxis.ticktext[1]):
        assert "<b>" not in shown
        assert "&lt;b&gt;planted" in shown


def test_the_best_of_many_noise_sites_scores_chance(rng):
    sites = {f"layer {i}": rng.normal(size=(100, 4)) for i in range(25)}
    optimism = []
    for _ in range(4):
        result = probes.sweep(sites, rng.permutation(100) % 2, permutations=0, control=False)
        optimism.append((result.score, result.to_frame()["score"].max()))
    honest, cherry_picked = np.mean(optimism, axis=0)
    assert honest < 0.56 < cherry_picked


def test_p_values_pay_for_the_search(rng):
    y = rng.normal(size=100)
    weak = rng.normal(size=(100, 1)) + 0.25 * y[:, None]
    others = {f"layer {i}": rng.normal(size=(100, 1)) for i in range(20)}
    alone = probes.sweep(weak, y, control=False).p_value
    assert probes.sweep({"weak": weak} | others, y).to_frame()["p_value"][0] > 2 * alone


@pytest.mark.parametrize(
    ("study", "runs"),
    [
        ("constant labels, identical rows", 60),
        ("constant labels tied to size", 60),
        ("varying labels, correlated rows", 60),
        ("baseline, noisy copy, groups", 8),
        ("baseline, projection", 5),
        ("baseline, useful columns", 8),
    ],
)
def test_false_findings_are_rare(study, runs):
    assert finding_rate(study, runs) <= binom.ppf(0.999, runs, 0.05) / runs


@pytest.mark.parametrize("study", ["power, constant labels", "baseline, power"])
def test_true_findings_are_common(study):
    assert finding_rate(study, 10) >= 0.7


def test_groups_stop_leaks_and_widen_the_interval(rng):
    groups = np.repeat(np.arange(30), 8)
    X, y = rng.normal(size=(30, 40))[groups], groups % 2
    assert probes.sweep(X, y, permutations=0).score > 0.95
    result = probes.sweep(X, y, groups=groups, permutations=0)
    assert result.score < 0.75
    assert result.predictions["fold"].groupby(groups).nunique().max() == 1
    error = np.sqrt(result.score * (1 - result.score) / 30)
    assert np.ptp(result.interval) == pytest.approx(2 * 1.96 * error, rel=0.25)


def test_each_group_receives_the_labels_of_one_group(rng):
    groups = rng.permutation(np.repeat(np.arange(12), np.arange(1, 13)))
    for labels in (groups, np.arange(len(groups))):
        donors = groups[draw_orders(groups, labels, 50, rng)]
        assert all(len(set(zip(groups, row, strict=True))) == len(set(row)) == 12 for row in donors)
        assert (donors != groups).mean() > 0.5


def test_a_baseline_is_scored_alone_and_with_the_site(rng):
    known, extra = rng.normal(size=(2, 200, 4))
    y = known[:, 0] + extra[:, 0] + 0.1 * rng.normal(size=200)
    result = probes.sweep({"copy": 3 * known + 1, "new": extra}, y, baseline=known)
    assert result.baseline_score == probes.sweep(known, y, permutations=0).score
    assert result.score > 0.98
    assert result.effect == pytest.approx(1 - (1 - result.score) / (1 - result.baseline_score))
    assert list(result.to_frame()["p_value"]) == [1, 1 / 200]
    with pytest.warns(UserWarning, match="too many dimensions"):
        probes.sweep(extra[:30], y[:30], baseline=rng.normal(size=(30, 40)))


def test_controls_differ_from_the_labels(rng):
    for labels in ([0, 0, 1, 1], [0, 1, 1, 1]):
        task = make_task(np.array(labels), "accuracy")
        for _ in range(30):
            (control,) = _control_tasks(task, np.arange(4), True, rng)
            assert sorted(control.labels) == labels
            assert 0 < np.mean(control.labels == labels) < 1


def test_a_probe_that_memorises_words_has_no_selectivity(rng):
    words = rng.integers(20, size=200)
    X, y = rng.normal(size=(20, 30))[words], words % 2
    assert probes.sweep(X, y, control=words, permutations=0).to_frame()["selectivity"][0] < 0.05
    assert probes.sweep(X, y, permutations=0).to_frame()["selectivity"][0] > 0.35
    with pytest.warns(UserWarning, match="No control task"):
        assert probes.sweep(X, y, control=y).to_frame()["control_score"].isna().all()


def test_collapsed_tokens_are_decodable(rng):
    y = rng.integers(2, size=100)
    tokens = (rng.uniform(1, 2, 16) + 1e-6 * (rng.normal(size=(100, 16)) + y[:, None])).astype("f4")
    assert probes.sweep(tokens, y).score > 0.85
    assert probes.RidgeProbe().fit(tokens[:70], y[:70]).score(tokens[70:], y[70:]) > 0.85


@pytest.mark.parametrize("width", [4, 200])
@pytest.mark.parametrize(
    ("metric", "chance"), [("accuracy", 0.75), ("auroc", 0.5), ("r2", 0), ("retrieval", 0.05)]
)
def test_identical_rows_score_chance(rng, metric, chance, width):
    Y = rng.normal(size=(120, 40))
    labels = {"accuracy": np.arange(120) < 30, "auroc": Y > 1}.get(metric, Y)
    X = np.tile(rng.normal(size=width), (120, 1))
    result = probes.sweep(X, labels, metric=metric, permutations=19)
    tolerance = 0.04 if metric == "r2" else 1e-9
    assert result.score == pytest.approx(chance, abs=tolerance)
    assert result.chance == pytest.approx(chance, abs=tolerance)
    assert result.p_value == 1


def test_constant_and_almost_silent_columns_do_no_harm(rng):
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + 0.3 * rng.normal(size=100)
    silent = np.r_[5.0, 1e-9 * rng.normal(size=99)]
    padded = np.column_stack([X, np.full(100, 0.1), np.zeros(100), silent])
    assert probes.sweep(padded, y).score == pytest.approx(probes.sweep(X, y).score, abs=0.02)


@pytest.mark.parametrize("probe", ["ridge", "logistic", "mass-mean"])
def test_singleton_classes_are_missed_and_the_rest_found(rng, probe):
    y = np.array(["a"] + ["b", "c"] * 29 + ["d"])
    X = 0.1 * rng.normal(size=(60, 1)) + (y == "b")[:, None] + 9 * np.isin(y, ["a"])[:, None]
    X = np.hstack([X, (y == "c")[:, None], (y == "b")[:, None]])
    result = probes.sweep(X, y, probe=probe, folds=3, permutations=4, control=False)
    assert result.score == pytest.approx(58 / 60)
    assert result.p_value == 1 / 5


@pytest.mark.parametrize("probe", ["logistic", "mass-mean", "mlp"])
def test_other_probes_read_sets_of_labels(rng, probe):
    X = rng.normal(size=(90, 3))
    result = probes.sweep(X, X[:, :2] > 0, probe=probe, folds=3, permutations=0, control=False)
    assert result.metric == "auroc"
    assert result.score > 0.9


@pytest.mark.parametrize("metric", ["accuracy", "r2"])
def test_only_the_mlp_reads_a_product(rng, metric):
    X = rng.normal(size=(200, 2))
    y = X.prod(1) > 0 if metric == "accuracy" else X.prod(1)
    options = {"folds": 3, "permutations": 0, "control": False}
    assert probes.sweep(X, y, **options).effect < 0.4
    assert probes.sweep(X, y, probe="mlp", **options).effect > 0.75


CAPPED = """
import resource, sys
from pathlib import Path
import numpy as np
import probes

assert not {"pandas", "sklearn"} & set(sys.modules)
CAP, ROWS, WIDTH, SITES = 40 * 2**20, 100, 8192, 50
folder, y, rng = Path(sys.argv[1]), np.arange(ROWS) % 2, np.random.default_rng(0)
for site in range(SITES):
    values = rng.random((ROWS, WIDTH), dtype=np.float32)
    np.save(folder / f"{site}.npy", values + np.float32(site == 7) * (y == 1)[:, None])
assert sum(file.stat().st_size for file in folder.iterdir()) > 3.9 * CAP

class Cache:
    def keys(self):
        return [str(site) for site in range(SITES)]
    def __getitem__(self, site):
        return np.load(folder / f"{site}.npy")

probes.sweep(values[:, :200], y)  # Loads the libraries and their work buffers.
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + CAP, used + CAP))
assert probes.sweep(Cache(), y, folds=3, permutations=19).best_site == "7"
assert not {"torch", "workbench"} & set(sys.modules)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced address-space limit")
def test_a_cache_larger_than_the_memory_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    try:
        subprocess.run([sys.executable, "-c", CAPPED, tmp_path], check=True, timeout=300)
    finally:
        for file in tmp_path.iterdir():
            file.unlink()
