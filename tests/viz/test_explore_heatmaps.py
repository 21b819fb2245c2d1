import html
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import (
    accuracy_score,
    balanced_accuracy_score,
    confusion_matrix,
    r2_score,
    roc_auc_score,
)

import probes
import workbench as wb
from tests.viz import page
from workbench.viz.explore import adapter_scenes as adapters

COUNT = 120
HOSTILE = "<b>$a$ 中文"


def click(explorer, row, column):
    page.send(explorer, "click", trace=0, point=[row, column])
    assert page.state(explorer)["error"] == ""


@pytest.fixture(scope="module")
def world():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(COUNT, 3))
    sites = {
        f"blocks.{layer}.out": signal + noise * rng.normal(size=signal.shape)
        for layer, noise in enumerate((30, 1, 0.3))
    }
    return sites, signal, np.array(["ant", "bee", HOSTILE])[signal.argmax(axis=1)]


@pytest.fixture(scope="module")
def sweeps(world):
    sites, signal, classes = world
    later = {name: sites[name] for name in list(sites)[:0:-1]}
    return {
        "class": probes.sweep(sites, classes, permutations=39),
        "size": probes.sweep(later, signal[:, 0], permutations=0),
    }


def test_each_sites_errors_give_its_score(world):
    sites, signal, classes = world

    def within_folds(own):
        folds = [part for _, part in own.groupby("fold")]
        pairs = [part["label"].sum() * (~part["label"].astype(bool)).sum() for part in folds]
        return np.average(
            [roc_auc_score(part["label"], part["prediction"]) for part in folds], weights=pairs
        )

    for metric, labels, oracle in (
        ("accuracy", classes, accuracy_score),
        ("balanced_accuracy", classes, balanced_accuracy_score),
        ("r2", signal[:, 0], r2_score),
        ("auroc", signal[:, 0] > 0.5, None),
    ):
        sweep = probes.sweep(sites, labels, metric=metric, permutations=0, control=False)
        for site, score in sweep.to_frame()[["site", "score"]].to_numpy():
            own = sweep.errors(site)
            found = oracle(labels, own["prediction"]) if oracle else within_folds(own)
            assert found == pytest.approx(score)
            if metric == "r2":
                expected = (own["prediction"] - labels) ** 2 / labels.var()
            elif oracle:
                expected = own["prediction"] != labels
            else:
                scores, sign = own["prediction"].to_numpy(), np.where(labels, 1, -1)
                rivals = (own["fold"].to_numpy()[:, None] == own["fold"].to_numpy()) & (
                    sign[:, None] != sign
                )
                wrong = sign[:, None] * (scores[:, None] - scores) < 0
                expected = (wrong & rivals).sum(axis=1) / rivals.sum(axis=1)
            np.testing.assert_allclose(own["error"], expected, atol=1e-9)
    with pytest.raises(ValueError, match="no site 'x'"):
        sweep.errors("x")


@pytest.mark.parametrize("metric", ["r2", "retrieval"])
def test_vector_targets_keep_one_error_a_row(world, metric):
    sites, signal, _ = world
    vectors = signal @ np.random.default_rng(1).normal(size=(3, 200))
    sweep = probes.sweep(sites, vectors, metric=metric, permutations=0, control=False)
    assert len(pickle.dumps(sweep)) < 1.5 * vectors.nbytes
    for site, score in sweep.to_frame()[["site", "score"]].to_numpy():
        assert 1 - sweep.errors(site)["error"].mean() == pytest.approx(score)
    assert f">{sweep.errors(sweep.best_site)['error'].max():.4g}<" in page.details(
        wb.explore(sweep)
    )


def test_a_sweeps_plot_keeps_dollars_literal_and_is_small(world):
    figure = probes.sweep({HOSTILE: world[1]}, world[2], permutations=0).plot()
    assert figure.layout.yaxis.ticktext == ("&lt;b&gt;&#36;a&#36; 中文",)
    assert len(figure.to_json()) < 3000


def test_the_heatmap_puts_metrics_on_one_scale_and_sites_in_their_columns(world, sweeps):
    figure = wb.explore(sweeps).figure
    majority = pd.Series(world[2]).value_counts(normalize=True).max()
    accuracy, r2 = (own.to_frame()["score"].to_numpy() for own in sweeps.values())
    expected = [(accuracy - majority) / (1 - majority), [np.nan, r2[1], r2[0]]]
    np.testing.assert_allclose(figure.data[0].z, expected)
    assert (figure.data[1].x, figure.data[1].y) == ((1, 2), (0, 0))
    assert figure.layout.xaxis.ticktext == ("0", "1", "2")
    assert figure.layout.xaxis.title.text == "site: blocks.*.out"


def test_a_click_opens_the_cells_controls_and_errors(world, sweeps):
    explorer = wb.explore(sweeps, target="size")
    click(explorer, 0, 1)
    details, cell = page.details(explorer), sweeps["class"].to_frame().iloc[1]
    assert "class at blocks.1.out" in details
    for column in ("score", "low", "high", "chance", "control_score", "selectivity", "p_value"):
        assert f"{cell[column]:.3f}" in details
    names = sorted(set(world[2]))
    counts = confusion_matrix(world[2], sweeps["class"].errors("blocks.1.out")["prediction"])
    listed = re.findall(
        r"<tr><td[^>]*>([^<]*)</td><td[^>]*>([^<]*)</td><td[^>]*>(\d+) of (\d+)<", details
    )
    assert {tuple(map(html.unescape, own)) for own in listed} == {
        (names[one], names[other], str(count), str(counts[one].sum()))
        for (one, other), count in np.ndenumerate(counts)
        if count and one != other
    }
    assert f"Wrong on {COUNT - counts.trace()} of {COUNT}" in details
    click(explorer, 1, 0)
    assert page.details(explorer) == details


def test_a_cell_names_its_interval_and_the_opened_one_is_outlined_only_on_screen(sweeps):
    explorer = wb.explore(sweeps)
    cell = sweeps["class"].to_frame().iloc[1]
    assert f"[{cell['low']:.3f}, {cell['high']:.3f}]" in explorer.figure.data[0].hovertext[0][1]
    assert page.state(explorer)["figure"]["data"][-1]["mode"] == "lines"
    assert "lines" not in [getattr(trace, "mode", None) for trace in explorer.figure.data]


def test_errors_show_their_own_questions(world):
    data = [wb.Example(f"e{own}", f"question {own}?", ("a",)) for own in range(COUNT)]
    labels = pd.Series(world[2], index=[own.id for own in data])
    sweep = probes.sweep(world[0]["blocks.1.out"], labels, permutations=0)
    details = page.details(wb.explore(sweep, data=data[::-1]))
    wrong = sweep.predictions.query("label != prediction").index[:50]
    assert re.findall(r"question (\d+)\?", details) == [key[1:] for key in wrong]
    with pytest.raises(wb.WorkbenchError, match="lacks the ids e0"):
        wb.explore(sweep, data=data[1:])


@pytest.fixture(scope="module")
def similarity(bank):
    found = wb.adapter_similarity(bank, text_encoder=None)
    # Articles alternate, so that the heatmap's order is not the bank's.
    return replace(found, articles=["ab"[own % 2] for own in range(len(found.ids))])


@pytest.mark.parametrize("block", [200, 4])
def test_a_similarity_click_shows_that_pairs_passages(similarity, bank, block, monkeypatch):
    monkeypatch.setattr(adapters, "BLOCK", block)
    order = similarity.ids[::2] + similarity.ids[1::2]
    explorer = wb.explore(similarity, first=order[5], second=order[0])
    row, column = (2 if block == 4 else 6), 1
    click(explorer, row, column)
    first, second = order[6], order[1]
    cosine = similarity.matrix[similarity.ids.index(first), similarity.ids.index(second)]
    assert explorer.figure.data[0].z[row][column] == cosine
    assert explorer.table.set_index("second").loc[second, "cosine"] == cosine
    assert explorer.table["cosine"].is_monotonic_decreasing
    shown = re.findall(r'"wb-passage">(.*?)</p>', re.sub("</?mark>", "", page.details(explorer)))
    assert list(map(html.unescape, shown)) == [bank.passages[key].text for key in (first, second)]
    assert (f"5 to 8 of {len(order)}" in explorer.figure.layout.yaxis.title.text) == (block == 4)
    assert similarity.matrix[0, 0] == pytest.approx(1)


def test_pks_is_shown_with_without_and_as_their_difference(chat_lm, bank):
    prompts, responses = ["the cat", "a dog"], [" sat on a mat", " saw $ a cat"]
    adapted = wb.pks(chat_lm, prompts, responses, adapters=[bank[key] for key in bank.ids[:2]])
    bare = wb.pks(chat_lm, prompts, responses)
    explorer = wb.explore(adapted, example=adapted.ids[1])
    with_adapters, without, change = explorer.figure.data
    np.testing.assert_array_equal(with_adapters.z, adapted.by_token[1])
    np.testing.assert_allclose(without.z, bare.by_token[1], atol=1e-6)
    np.testing.assert_allclose(change.z, adapted.by_token[1] - bare.by_token[1], atol=1e-6)
    assert with_adapters.zmax == without.zmax
    assert change.zmin == -change.zmax < -1e-5
    cell = explorer.table.set_index(["position", "layer"]).loc[2, 1]
    assert (cell["token"], cell["pks"]) == (adapted.tokens[1][2], adapted.by_token[1][2, 1])
    assert len(wb.explore(bare).figure.data) == 1
    twins = wb.explore(replace(bare, ids=["", ""]), example="1")
    np.testing.assert_array_equal(twins.figure.data[0].z, bare.by_token[1])


def test_a_parametric_audit_switches_between_its_two_views(similarity, chat_lm):
    pks = wb.pks(chat_lm, ["the cat"], [" sat on a mat"])
    stored = wb.load_audit(Path(__file__).parents[1] / "formats/v1/parametric")
    explorer = wb.explore(replace(stored, similarity=similarity, pks=pks))
    click(explorer, 1, 2)
    pair = page.details(explorer)
    page.move(explorer, "part", "pks")
    np.testing.assert_array_equal(explorer.figure.data[0].z, pks.by_token[0])
    with pytest.raises(wb.WorkbenchError, match="Unknown setting 'first'"):
        explorer.update(first=similarity.ids[0])
    explorer.update(part="similarity")
    assert page.details(explorer) == pair
