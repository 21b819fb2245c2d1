import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import entropy, ortho_group
from sklearn.decomposition import PCA

from probes import geometry


@pytest.mark.parametrize("spread", [1.0, 1e-4])
@pytest.mark.parametrize("shape", [(40, 7), (9, 30), (3, 2)])
def test_formulas_equal_scipy_and_scikit_learn(shape, spread, monkeypatch):
    monkeypatch.setattr(geometry, "_CHUNK_VALUES", 50)
    rng = np.random.default_rng(0)
    tokens = (rng.normal(size=shape[1]) + spread * rng.normal(size=shape)).astype(np.float32)
    exact = tokens.astype(np.float64)
    mean = exact.mean(axis=0)
    singular = np.linalg.svd(exact - mean, compute_uv=False)
    spectrum = geometry.singular_values(tokens)
    assert 1 - geometry.mean_pairwise_cosine(tokens) == pytest.approx(
        pdist(exact, "cosine").mean(), rel=1e-3
    )
    assert np.sort(geometry.pairwise_cosines(tokens)) == pytest.approx(
        np.sort(1 - pdist(exact, "cosine"))
    )
    assert geometry.residual_ratio(tokens) == pytest.approx(
        np.linalg.norm(exact - mean, axis=1).mean() / np.linalg.norm(mean)
    )
    assert geometry.coefficient_of_variation(tokens) == pytest.approx(
        exact.std(axis=0).mean() / np.abs(exact).mean()
    )
    assert geometry.effective_rank(spectrum) == pytest.approx(np.exp(entropy(singular)))
    assert geometry.participation_ratio(spectrum) == pytest.approx(
        (singular**2).sum() ** 2 / (singular**4).sum()
    )
    expected = PCA(2, svd_solver="full").fit_transform(exact)
    assert np.abs(geometry.principal_coordinates(tokens)) == pytest.approx(
        np.abs(expected), abs=1e-8
    )


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2, 1)])
def test_identical_vectors_are_exactly_one_point(shape):
    tokens = np.tile(np.random.default_rng(0).normal(size=shape[1]), (shape[0], 1))
    spectrum = geometry.singular_values(tokens)
    assert geometry.mean_pairwise_cosine(tokens) == 1
    assert geometry.residual_ratio(tokens) == 0
    assert geometry.effective_rank(spectrum) == geometry.participation_ratio(spectrum) == 0
    assert np.array_equal(geometry.principal_coordinates(tokens), np.zeros((shape[0], 2)))


def measures(tokens):
    spectrum = geometry.singular_values(tokens)
    return (
        geometry.effective_rank(spectrum),
        geometry.participation_ratio(spectrum),
        geometry.mean_pairwise_cosine(tokens),
        geometry.residual_ratio(tokens),
    )


@pytest.mark.parametrize("seed", range(20))
def test_measures_ignore_what_they_should(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    count, width = rng.integers(2, 20, size=2)
    rank = rng.integers(1, min(count - 1, width) + 1)
    tokens = rng.normal(size=width) + rng.normal(size=(count, rank)) @ rng.normal(
        size=(rank, width)
    )
    expected = measures(tokens)
    assert np.count_nonzero(geometry.singular_values(tokens) > 1e-5) == rank
    assert 1 - 1e-6 <= expected[1] <= expected[0] + 1e-6 <= rank + 1e-5
    monkeypatch.setattr(geometry, "_CHUNK_VALUES", rng.integers(1, 60))
    for same in (
        rng.permutation(tokens),
        tokens @ ortho_group.rvs(width, random_state=rng),
        tokens * 10.0 ** rng.integers(-12, 12),
        np.pad(tokens, ((0, 0), (0, 25))),
    ):
        assert measures(same) == pytest.approx(expected, rel=1e-6)
    assert measures(tokens + 100 * rng.normal(size=width))[:2] == pytest.approx(
        expected[:2], rel=1e-6
    )
    assert measures(tokens * rng.uniform(0.1, 10, size=(count, 1)))[2] == pytest.approx(expected[2])


def test_a_hand_worked_cross():
    cross = np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
    assert geometry.mean_pairwise_cosine(cross) == pytest.approx(-1 / 3)
    assert geometry.effective_rank(geometry.singular_values(cross)) == pytest.approx(2)
