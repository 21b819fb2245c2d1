import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import probes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CLASSIFIERS = [probes.RidgeProbe, probes.LogisticProbe, probes.MassMeanProbe, probes.MLPProbe]


def data(width=6):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(60, width))
    return latent * rng.uniform(0.01, 100, width) + 50, latent[:, :3] + rng.normal(size=(60, 3))


@parametrize_with_checks(
    [kind() for kind in (*CLASSIFIERS[:3], probes.RidgeRegressionProbe)]
    + [probes.MLPProbe(hidden=16, max_iter=30)]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("width", [6, 90])
@pytest.mark.parametrize("kind", ["binary", "classes", "multi-label", "scalar", "vector"])
def test_ridge_matches_scikit_learn(kind, width):
    X, Y = data(width)
    y = {
        "binary": Y[:, 0] > 0,
        "classes": Y.argmax(1),
        "multi-label": (Y > 0).astype(int),
        "scalar": Y[:, 0],
        "vector": Y,
    }[kind]
    real = kind in ("scalar", "vector")
    probe = (probes.RidgeRegressionProbe if real else probes.RidgeProbe)(alpha=3)
    oracle = make_pipeline(StandardScaler(), (Ridge if real else RidgeClassifier)(alpha=3))
    probe.fit(X[:40], y[:40])
    oracle.fit(X[:40], y[:40])
    assert_allclose(probe.predict(X[40:]), oracle.predict(X[40:]), atol=1e-5, rtol=0)
    outputs = oracle.predict(X[40:]) if real else oracle.decision_function(X[40:])
    assert_allclose(np.squeeze(X[40:] @ probe.coef_.T + probe.intercept_), outputs, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_other_probes_match_scikit_learn(classes):
    X, Y = data()
    y, scaled = Y[:, :classes].argmax(1), StandardScaler().fit_transform(X)
    logistic = LogisticRegression(C=0.25).fit(scaled, y)
    ours = probes.LogisticProbe(alpha=4).fit(X, y)
    assert_allclose(ours.predict_proba(X), logistic.predict_proba(scaled), atol=1e-5)
    centroids = NearestCentroid().fit(scaled, y)
    assert_array_equal(probes.MassMeanProbe().fit(X, y).predict(X), centroids.predict(scaled))
    network = MLPClassifier((64,), solver="lbfgs", alpha=1, max_iter=10, random_state=0)
    ours = probes.MLPProbe(max_iter=10).fit(X, y)
    assert_allclose(ours.predict_proba(X), network.fit(scaled, y).predict_proba(scaled), atol=1e-5)


def test_directions_are_in_the_original_space():
    X, Y = data()
    weights = np.arange(1.0, 7.0)
    ridge = probes.RidgeRegressionProbe(alpha=1e-9).fit(X, X @ weights)
    assert_allclose(ridge.direction_, weights / np.linalg.norm(weights), atol=1e-6)
    for y in (Y[:, :2].argmax(1), Y.argmax(1)):
        difference = X[y == y.max()].mean(0) - X[y != y.max()].mean(0)
        direction = np.atleast_2d(probes.MassMeanProbe().fit(X, y).direction_)[-1]
        assert_allclose(direction, difference / np.linalg.norm(difference))


@pytest.mark.parametrize("kind", [*CLASSIFIERS, probes.RidgeRegressionProbe])
def test_a_saved_probe_predicts_the_same(kind, tmp_path):
    X, Y = data()
    X = pd.DataFrame(X, columns=list("abcdef"))
    y = Y if kind is probes.RidgeRegressionProbe else np.array(["007", "NA", "é"])[Y.argmax(1)]
    probe, path = kind().fit(X, y), tmp_path / "probe.safetensors"
    probe.save(path)
    with pytest.raises(ValueError, match="already exists"):
        probe.save(path)
    loaded = probes.load_probe(path)
    assert type(loaded) is kind
    assert_array_equal(loaded.predict(X), probe.predict(X))
    np.testing.assert_equal(vars(loaded), vars(probe))


def test_bad_files_are_refused(tmp_path):
    path = tmp_path / "probe"
    with pytest.raises(ValueError, match="no file"):
        probes.load_probe(path)
    probes.RidgeRegressionProbe().fit(*data()).save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        probes.load_probe(path)
    save_file({"x": np.zeros(1)}, path)
    with pytest.raises(ValueError, match="not a saved probe"):
        probes.load_probe(path)
    save_file({"x": np.zeros(1)}, path, metadata={"probe": json.dumps({"format_version": 2})})
    with pytest.raises(ValueError, match="format 2"):
        probes.load_probe(path)


def test_a_later_release_reads_this_format(tmp_path, monkeypatch):
    probe = probes.RidgeRegressionProbe().fit(*data())
    probe.save(tmp_path / "probe")
    monkeypatch.setattr("probes._storage.FORMAT_VERSION", 2)
    assert np.array_equal(probes.load_probe(tmp_path / "probe").coef_, probe.coef_)
