"""Settings given as arrays and NumPy scalars, and the count of distinct points."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.cluster.hierarchy import fclusterdata

import workbench as wb
from tests.viz import page
from workbench.viz.explore.cloud import Cloud

VECTORS = np.random.default_rng(0).normal(size=(12, 5))
NUMBERS = np.arange(12.0) ** 2


def series_of(explorer):
    traces = explorer.figure.data
    return {trace.name: list(trace.hovertext) for trace in traces if trace.showlegend}


@pytest.mark.parametrize(
    "given",
    [
        NUMBERS,
        NUMBERS.astype(object),
        NUMBERS.astype(np.uint8),
        list(NUMBERS),
        iter(NUMBERS),
        torch.tensor(NUMBERS, dtype=torch.bfloat16, requires_grad=True),
        list(torch.tensor(NUMBERS)),
        pd.Series(NUMBERS),
        pd.Series(NUMBERS, dtype="Int64")[::-1],
        {str(row): NUMBERS[row] for row in reversed(range(12))},
    ],
    ids=lambda given: type(given).__name__,
)
def test_colours_may_be_given_as_numbers(given):
    explorer = wb.explore(wb.geometry(VECTORS), color=given)
    (scale,) = (trace for trace in explorer.figure.data if trace.marker.showscale)
    np.testing.assert_array_equal(scale.marker.color, NUMBERS)


def test_given_colours_follow_ids_and_stay_on_offer(audit):
    first, second, *others = audit.examples
    kinds = pd.Series({second.id: "<b>", first.id: "x", others[0].id: pd.NA}, name="kind")
    explorer = wb.explore(audit, color=kinds)
    shown = series_of(explorer)
    assert shown["x"] == [f"{first.question}<br>kind: x"]
    assert shown["&lt;b&gt;"] == [f"{second.question}<br>kind: &lt;b&gt;"]
    assert len(shown["no value"]) == len(others)
    page.move(explorer, "color", "nll")
    page.move(explorer, "color", "given")
    assert series_of(explorer) == shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"color": NUMBERS[:5]}, "each of the 12 tokens, but has 5"),
        ({"color": VECTORS}, "Each value of color= must be a single value"),
        ({"color": set(NUMBERS)}, "not a set"),
        ({"color": pd.Series(NUMBERS, index=list("abcdefghijkl"))}, "indexed by a, b, c"),
        ({"color": pd.Series(NUMBERS, index=[0] * 12)}, "not distinct ids"),
        ({"color": len}, "Unknown color"),
        ({"colour": NUMBERS}, "Unknown setting 'colour'"),
        ({"stage": np.array(["a", "b"])}, "stage must be a single value"),
        ({"example": [1, 2]}, "example must be a single value"),
        ({"selection": np.ones((2, 2), int)}, "Each id must be a single value"),
    ],
)
def test_mistakes_are_refused_before_umap_is_fitted(settings, message, monkeypatch):
    monkeypatch.setattr(Cloud, "umap", property(lambda _: pytest.fail("UMAP was fitted.")))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.explore(wb.geometry(VECTORS), projection="umap", **settings)


def test_numpy_and_torch_scalars_are_settings(model):
    results = {seed: wb.geometry(VECTORS[seed:]) for seed in (0, 1)}
    explorer = wb.explore(results, method=np.int64(1), example=torch.tensor(10), selection="10")
    assert "method='1'" in repr(explorer)
    assert "example='10'" in repr(explorer)
    assert explorer.selection == ["10"]
    explorer.select(torch.arange(3))
    assert explorer.selection == ["0", "1", "2"]

    plain = wb.explore(model, residual=2.5, text=False, candidates=["a b"])
    arrays = wb.explore(model, residual=np.array(2.5), text=np.False_, candidates=np.array(["a b"]))
    pd.testing.assert_frame_equal(arrays.table, plain.table)


@pytest.mark.parametrize("name", ["with-text", "virtual-nodes"])
def test_the_shipped_tokens_are_as_many_as_their_graphs(name):
    audit = wb.load_audit(Path(__file__).parents[2] / "artifacts/audits" / name)
    graphs = {frozenset(example.graph.triples) for example in audit.examples}
    stated = re.search(r"(\d+) distinct points \(to within 1e-06 ", page.details(wb.explore(audit)))
    assert int(stated[1]) == len(graphs) == 119


@pytest.mark.parametrize("seed", range(12))
def test_vectors_that_differ_by_rounding_are_one_point(seed):
    rng = np.random.default_rng(seed)
    count, width = rng.integers(1, 400), rng.integers(20, 60)
    centres = 10.0 ** rng.integers(-6, 6) * (
        1 + rng.choice([1e-5, 1]) * rng.normal(size=(count, width))
    )
    planted = rng.integers(count, size=700)
    vectors = (centres[planted] * (1 + 1e-7 * rng.normal(size=(700, width)))).astype(np.float32)
    exact = vectors.astype(float)
    clusters = fclusterdata(exact, 1e-6 * np.linalg.norm(exact, axis=1).mean(), "distance")
    cloud = Cloud(vectors)
    assert cloud.distinct == len(set(planted)) == len(set(clusters))
    assert len(set(zip(cloud.point_of, planted, strict=True))) == cloud.distinct
