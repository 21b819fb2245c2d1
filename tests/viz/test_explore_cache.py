import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import probes
import workbench as wb
from tests.viz.page import control, details, move, state

TRUTH = np.arange(80) % 2
ARRAYS = np.random.default_rng(0).normal(size=(80, 3, 100))
ARRAYS[:, 2, :20] += 2 * TRUTH[:, None]


@pytest.fixture(scope="module")
def cache():
    labels = {
        "text": [f"<b>Row</b> {n}" for n in range(80)],
        "label": TRUTH,
        "third": np.arange(80) % 3,
    }
    return wb.as_cache(ARRAYS, labels=pd.DataFrame(labels))


def test_the_slider_shows_each_layers_principal_components(cache):
    explorer = wb.explore(cache)
    for layer in (0, 2):
        move(explorer, "layer", float(layer))
        expected = PCA(2, svd_solver="full").fit_transform(cache[f"layer.{layer}"])
        assert_allclose(abs(explorer.table[["map_x", "map_y"]]), abs(expected), atol=1e-3)
    drawn = np.concatenate([trace.x for trace in explorer.figure.data if trace.name == "1"])
    assert_allclose(sorted(drawn), sorted(explorer.table["map_x"][TRUTH == 1]), atol=1e-5)


def test_a_probes_axis_is_held_out_so_noise_does_not_separate(cache):
    """With more features than rows, the training scores would separate any labels."""
    areas = [
        roc_auc_score(TRUTH, wb.explore(cache, layer=layer, axis="probe").table["map_x"])
        for layer in (0, 2)
    ]
    assert areas[0] < 0.7 < 0.99 < areas[1]


def test_a_given_direction_is_the_horizontal_axis(cache):
    table = wb.explore(cache, layer=1, direction=3 * np.eye(100)[4]).table
    assert_allclose(table["map_x"], ARRAYS[:, 1, 4] - ARRAYS[:, 1, 4].mean(), atol=1e-5)


def test_search_and_selection_narrow_the_table_and_text_stays_text(cache):
    explorer = wb.explore(cache, search="row</B> 7")
    assert list(explorer.table["id"]) == ["7", *map(str, range(70, 80))]
    explorer.select(["7", "8"])
    assert list(explorer.table["id"]) == ["7"]
    assert "&lt;b&gt;Row" in details(explorer)


def test_a_label_that_is_overwritten_colours_the_next_view():
    cache = wb.as_cache(ARRAYS[:4], labels=pd.DataFrame({"label": list("aabb")}))
    explorer = wb.explore(cache)
    cache.labels["label"] = list("cddd")
    explorer.update(layer=0)
    assert {trace.name: len(trace.x) for trace in explorer.figure.data} == {"c": 1, "d": 3}


def test_a_sweep_gives_the_curve_and_opens_its_best_layer(cache, tmp_path):
    sweep = probes.sweep(cache, "label", permutations=0)
    explorer = wb.explore(cache, sweep=sweep)
    (curve,) = (trace for trace in explorer.figure.data if trace.meta == "curve")
    assert_allclose(curve.y, sweep.to_frame()["score"])
    assert "at layer.2" in state(explorer)["heading"]
    assert control(explorer, "curve")["value"] is True
    wb.export(explorer.figure, tmp_path / "map.pdf", venue="acl")
    explorer.update(color="third")
    (curve,) = (trace for trace in explorer.figure.data if trace.meta == "curve")
    assert max(curve.y) < 0.6


@pytest.mark.parametrize(
    "settings",
    [{"layer": 3}, {"color": "none"}, {"color": "third", "axis": "probe"}, {"direction": [1, 2]}],
    ids=str,
)
def test_a_setting_that_cannot_be_shown_is_refused(settings, cache):
    with pytest.raises(wb.WorkbenchError):
        wb.explore(cache, **settings)
