import html
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from statsmodels.stats.contingency_tables import mcnemar

import workbench as wb
from tests.viz import page
from workbench.viz.explore import slices
from workbench.viz.explore.coloring import split
from workbench.viz.explore.graph_svg import graph_svg
from workbench.viz.explore.token_set import TokenSet

HOSTILE = "=<script>x</script> $a_b$ 5% %{x} é 中文"


def cloud(count=40, width=12, spread=1e-3, seed=0):
    rng = np.random.default_rng(seed)
    return 5 + spread * rng.normal(size=(count, width)) * np.linspace(3, 1, width)


def point_traces(explorer, axis="x"):
    return {
        index: trace
        for index, trace in enumerate(explorer.figure.data)
        if trace.xaxis == axis and trace.mode == "markers" and trace.hoverinfo != "skip"
    }


def places(explorer, axis="x"):
    return np.concatenate([np.c_[own.x, own.y] for own in point_traces(explorer, axis).values()])


def neighbours(explorer):
    return [int(own) for own in re.findall(r">example (\d+)<", page.details(explorer))]


@pytest.fixture(scope="module")
def scored(audit):
    """The tiny model answers nothing rightly, so this plants scores, and shuffles the lines."""
    rng = np.random.default_rng(0)
    chance = np.where(audit.predictions["condition"] == "real", 0.9, 0.3)
    predictions = audit.predictions.assign(exact_match=1.0 * (rng.random(len(chance)) < chance))
    examples = audit.examples.map(
        lambda own: replace(own, meta={"kind": "abc"[int(own.id[1:]) % 3], "tags": [own.id]})
    )
    return replace(audit, examples=examples, predictions=predictions.sample(frac=1, random_state=0))


def test_the_map_is_pca_in_units_of_the_mean_token():
    vectors = cloud()
    explorer = wb.explore(wb.geometry(vectors))
    expected = PCA(2).fit_transform(vectors) / np.linalg.norm(vectors.mean(axis=0))
    for axis in ("x", "x2"):
        np.testing.assert_allclose(abs(places(explorer, axis)), abs(expected), rtol=1e-6)
    layout = explorer.figure.layout
    assert layout.xaxis.range == layout.yaxis.range == (-1.1, 1.1)
    stated = float(re.search(r"in ([\d,]+) times", layout.annotations[1].text)[1].replace(",", ""))
    assert stated == pytest.approx(2.2 / np.ptp(layout.xaxis2.range), rel=0.05)
    assert type(explorer.figure) is go.Figure


def test_healthy_and_centred_clouds_get_no_zoom():
    healthy = cloud(spread=10)
    assert not point_traces(wb.explore(wb.geometry(healthy)), "x2")
    centred = wb.explore(wb.geometry(healthy - healthy.mean(axis=0)))
    assert 0.5 < abs(places(centred)).max() < 3
    assert "mean length" in page.details(centred)


@pytest.mark.parametrize("projection", ["pca", "umap"])
@pytest.mark.parametrize(("distinct", "width"), [(1, 7), (2, 7), (3, 7), (3, 1), (3, 300)])
def test_identical_vectors_are_one_point_and_few_points_do_not_crash(projection, distinct, width):
    vectors = np.tile(cloud(distinct, width).astype(np.float32), (7, 1))
    explorer = wb.explore(wb.geometry(vectors), projection=projection, example=0)
    assert len(np.unique(places(explorer), axis=0)) == distinct
    assert "identical to 6 more" in page.details(explorer)
    assert ("so this is PCA" in page.details(explorer)) == (projection == "umap")


def test_neighbours_of_collapsed_tokens_are_ranked_exactly():
    vectors = cloud(200, 64, spread=1e-5).astype(np.float32)
    explorer = wb.explore(wb.geometry(vectors), example=17)
    exact = cdist(vectors[[17]].astype(float), vectors.astype(float))[0]
    assert neighbours(explorer) == np.argsort(exact)[1:6].tolist()
    nearest = np.sort(exact)[1] / np.linalg.norm(vectors.astype(float).mean(axis=0))
    assert f">{nearest:.3g}<" in page.details(explorer)


def test_a_click_opens_the_example_whose_text_and_colour_the_point_has(scored):
    explorer = wb.explore(scored, color="meta.kind")
    colors, keys = page.bulk(explorer, "colors"), page.state(explorer)["figure"]["data"][1:]
    for row, example in enumerate(scored.examples[:3]):
        assert page.bulk(explorer, "texts")[row] == example.question
        look = colors["looks"][colors["lookOf"][row]]
        key = keys[look["series"]]
        assert colors["values"][colors["valueAt"][row]] == key["name"] == example.meta["kind"]
        assert key["marker"] == {"color": look["color"], "symbol": look["symbol"]}
        page.send(explorer, "point", row=row)
        details = page.details(explorer)
        assert f"Example {example.id}<" in details
        assert all(f">{node}<" in details for node in example.graph.nodes)
        for line in scored.predictions.query("id == @example.id").dropna(subset="nll").itertuples():
            mark = "✓" if line.exact_match else "✗"
            row = re.search(f'title="{line.condition}">.*?</tr>', details, re.DOTALL)[0]
            assert mark in row
            assert html.escape(line.output) in row
            assert f"{line.nll:.3f}" in row


def test_a_lasso_means_the_map_that_was_seen(scored):
    explorer = wb.explore({"audit": scored, "other": wb.geometry(cloud(5))})
    seen, count = page.state(explorer)["revision"], len(scored.examples)
    explorer.update(method="other")
    page.send(explorer, "lasso", rows=page.bits([0, 2, 9], count), revision=seen)
    explorer.update(method="audit")
    assert explorer.selection == [scored.examples.ids[row] for row in (0, 2, 9)]
    assert set(explorer.table["examples"]) == {3}
    assert "exploratory" in page.details(explorer)
    real = explorer.table.iloc[0]
    assert f"[{real['low']:.3f}, {real['high']:.3f}]" in page.details(explorer)
    page.send(explorer, "lasso", rows=page.bits([], count))
    assert explorer.selection == []


def test_a_slice_has_its_own_geometry_and_paired_effects(scored):
    rows = [9, 0, 3, 4, 7, 8, 11, 12, 13]
    ids = [scored.examples.ids[row] for row in rows]
    explorer = wb.explore(scored, stage="encoder_output")
    swap = explorer.select([*ids, ids[0]]).set_index("condition").loc["graph_swap"]
    wide = scored.predictions.pivot(index="id", columns="condition").loc[ids]
    real, swapped = wide["exact_match", "real"], wide["exact_match", "graph_swap"]
    counts = [[((real == one) & (swapped == other)).sum() for other in (0, 1)] for one in (0, 1)]
    assert swap["examples"] == 9
    assert swap["delta"] == pytest.approx((swapped - real).mean())
    assert swap["delta"] < 0
    assert swap["p_value"] == pytest.approx(mcnemar(counts, exact=True).pvalue)
    assert swap["nll_delta"] == pytest.approx(
        (wide["nll"]["graph_swap"] - wide["nll"]["real"]).mean()
    )
    vectors = scored.geometry.stage_vectors["encoder_output"][rows].astype(float)
    assert 1 - swap["cosine"] == pytest.approx(pdist(vectors, "cosine").mean())
    for name in ("residual_ratio", "effective_rank", "participation_ratio"):
        assert swap[name] == pytest.approx(getattr(wb.geometry(vectors), name))


def test_recomputing_all_examples_gives_the_audit_back(audit):
    recomputed = slices._effects(TokenSet(audit), np.arange(len(audit.examples)))
    pd.testing.assert_frame_equal(recomputed, audit.to_frame())
    assert set(wb.explore(audit).table["cosine"]) == {audit.geometry.cosine}


def test_a_slice_of_one_has_no_geometry(audit):
    table = wb.explore(audit).select(audit.examples.ids[0])
    assert table["cosine"].isna().all()
    assert table["p_value"].min() == 1


def test_colours_follow_their_examples(scored):
    explorer = wb.explore(scored, color="swap_nll")
    nll = scored.predictions.pivot(index="id", columns="condition")["nll"].loc[scored.examples.ids]
    *_, trace = point_traces(explorer).values()
    np.testing.assert_allclose(trace.marker.color, nll["graph_swap"] - nll["real"])
    assert trace.marker.cmin == -trace.marker.cmax
    shares = (trace.marker.color - trace.marker.cmin) / (2 * trace.marker.cmax)
    np.testing.assert_allclose(page.bulk(explorer, "colors")["lookOf"], 127 * shares, atol=0.51)
    for color in explorer._view.controls["color"].options:
        explorer.update(color=color)
        assert len(places(explorer)) == len(scored.examples)


def test_many_classes_and_missing_values_lose_no_point():
    values = pd.Series([f"v{own}" for own in range(50)] + ["v49"] * 5 + [None, 3, ""])
    series = split(values, "field", signed=False)
    assert sorted(np.concatenate([own.rows for own in series])) == list(range(58))
    assert [(own.name, len(own.rows)) for own in series[:3]] == [
        ("no value", 1),
        ("41 rarer values", 41),
        ("v49", 6),
    ]
    assert len({str(own.marker) for own in series}) == len(series)


def test_long_names_that_begin_alike_stay_apart():
    names = [f"a name that is long, and ends in {end}" for end in "ab"]
    assert [own.name for own in split(pd.Series(names), "field", signed=False)] == names


def test_the_selection_follows_ids_from_method_to_method():
    larger, smaller = cloud(30), cloud(10, seed=1)
    explorer = wb.explore({"larger": wb.geometry(larger), "smaller": wb.geometry(smaller)})
    explorer.select([1, 2, 5, 20])
    explorer.update(example=20)
    explorer.update(method="smaller")
    assert 1 - explorer.table["cosine"][0] == pytest.approx(
        pdist(smaller[[1, 2, 5]], "cosine").mean(), rel=1e-4
    )
    assert "1 selected ids are not in this audit" in page.details(explorer)
    assert neighbours(explorer) == []


def test_the_browser_gets_the_figure_after_any_changes(scored):
    explorer = wb.explore(scored)
    changes = [{"stage": "node_features"}, {"color": "nll"}, {"example": "colour"}]
    for change in [*changes, {"color": "swap_nll"}, {"stage": "soft_token"}, {"color": "answer"}]:
        explorer.update(**change)
        sent = page.bulk(explorer, "places").reshape(-1, 2)
        assert sorted(sent.tolist()) == sorted(places(explorer).tolist())


def test_a_large_figure_has_every_point_and_only_the_explorer_has_their_text():
    explorer = wb.explore(wb.geometry(cloud(20_001)))
    assert len(places(explorer)) == len(places(explorer, "x2")) == 20_001
    assert {(own.type, own.hovertext) for own in point_traces(explorer).values()} == {
        ("scattergl", None)
    }
    assert page.bulk(explorer, "texts")[20_000] == "example 20000"


def test_two_classes_in_one_dense_cloud_both_show_in_the_figure():
    explorer = wb.explore(wb.geometry(cloud(10_000)), color=np.repeat(["a", "b"], 5000))
    traces = point_traces(explorer, "x2").values()
    canvas = FigureCanvasAgg(Figure(figsize=(2, 2)))
    axes = canvas.figure.add_subplot()
    for trace in traces:
        axes.plot(trace.x, trace.y, "o", ms=4, color={"a": "red", "b": "blue"}[trace.name])
    canvas.draw()
    red, _, blue, _ = np.asarray(canvas.buffer_rgba())[75:125, 75:125].mean(axis=(0, 1))
    assert 0.4 < red / (red + blue) < 0.6
    listed = [trace for trace in explorer.figure.data if trace.showlegend]
    assert [trace.name for trace in sorted(listed, key=lambda own: own.legendrank)] == ["a", "b"]


def test_the_figure_has_no_marks_of_the_selection_or_the_opened_example(scored):
    plain = wb.explore(scored).figure
    marked = wb.explore(scored, example=scored.examples.ids[1], selection=scored.examples.ids[:4])
    assert marked.figure.update_layout(meta=None) == plain.update_layout(meta=None)
    static = [trace.marker.symbol for trace in marked._adjusted(marked=True).data]
    assert "circle-open" in static


def test_a_failure_in_a_callback_is_shown_and_the_control_goes_back(audit, monkeypatch):
    explorer = wb.explore(audit)
    before = explorer.figure
    with monkeypatch.context() as patch:
        patch.setattr("probes.geometry.principal_coordinates", lambda _: 1 / 0)
        page.move(explorer, "stage", "encoder_output")
    assert "ZeroDivisionError" in page.state(explorer)["error"]
    assert page.control(explorer, "stage")["value"] == "soft_token"
    assert explorer.figure == before
    page.move(explorer, "stage", "encoder_output")
    assert page.state(explorer)["error"] == ""
    assert explorer.figure != before


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda audit: wb.explore(audit, colour="nll"), "Unknown setting 'colour'.*color"),
        (lambda audit: wb.explore(audit, stage="encoder"), "Unknown stage.*encoder_output"),
        (lambda audit: wb.explore(audit, example="zebra"), "No example has the id 'zebra'"),
        (lambda audit: wb.explore(audit).select(["zebra"]), "No example has the id zebra"),
        (lambda audit: wb.explore(audit).select([]), "selection is empty"),
        (lambda audit: wb.explore(audit, data=audit.examples), "data= applies only"),
        (lambda audit: wb.explore({"a": audit, "b": 3}), "holds Audit, int"),
        (lambda audit: wb.explore({}), "holds nothing"),
        (lambda audit: wb.explore(audit.geometry.vectors), r"wb\.geometry\(array\)"),
    ],
)
def test_mistakes_are_named(audit, mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake(audit)


def test_hostile_text_is_escaped(audit):
    graph = wb.Graph.from_triples([(HOSTILE, HOSTILE, "b")])
    examples = audit.examples.map(
        lambda own: replace(own, question=HOSTILE, graph=graph, meta={HOSTILE: HOSTILE})
    )
    hostile = replace(
        audit, examples=examples, predictions=audit.predictions.assign(output=HOSTILE)
    )
    explorer = wb.explore(hostile, example="中文", color=f"meta.{HOSTILE}")
    assert html.escape(HOSTILE) in page.details(explorer)
    assert "<script" not in page.details(explorer)
    *_, trace = point_traces(explorer).values()
    assert html.unescape(trace.hovertext[0]).startswith(HOSTILE)
    for text in (trace.name, trace.hovertext[0], explorer.figure.layout.legend.title.text):
        assert "<script" not in text
        assert "$" not in text


@pytest.mark.parametrize(
    ("graph", "circles", "arrows"),
    [
        (wb.Graph(), 0, 0),
        (wb.Graph(("alone",)), 1, 0),
        (wb.Graph(("a", "a", "apart"), ((0, "is", 0), (0, "r", 1), (1, "s", 0))), 3, 2),
        (wb.Graph.from_triples((f"n{own}", "next", f"n{own + 1}") for own in range(500)), 24, 23),
    ],
)
def test_any_graph_is_drawn(graph, circles, arrows):
    drawn = graph_svg(graph, "what follows n300?", ("n301",))
    assert (drawn.count("<circle"), drawn.count("<polygon")) == (circles, arrows)
    assert "nan" not in drawn
    assert ("Only 24 of 501 nodes" in drawn and ">n301<" in drawn) == (len(graph.nodes) > 24)


@pytest.mark.slow
def test_a_stored_audit_is_explored_without_torch_or_umap(model, tmp_path):
    with pytest.warns(wb.WorkbenchWarning):
        wb.audit(model, out=tmp_path / "audit")
    script = """
import sys, workbench as wb
audit = wb.load_audit(sys.argv[1])
explorer = wb.explore(audit, example="colour")
explorer.select(audit.examples.ids[:5])
explorer._ipython_display_()
assert not {"torch", "umap"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "audit"], check=True)


@pytest.mark.slow
def test_umap_keeps_copies_together_and_shows_the_true_spread(monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_QUIET", "0")
    # Two clusters, closer together than float32 can tell.
    distinct = cloud(40, spread=1e-10) + 1e-8 * (np.arange(40) < 20)[:, None]
    vectors = np.tile(distinct, (3, 1))
    explorer = wb.explore(wb.geometry(vectors))
    assert "UMAP" not in capsys.readouterr().err
    explorer.update(projection="umap")
    assert "Fitting UMAP" in capsys.readouterr().err

    embedded = places(explorer, "x2")
    assert len(np.unique(embedded, axis=0)) == 40
    np.testing.assert_array_equal(embedded[:40], embedded[80:])
    assert pdist(embedded[:20]).max() < cdist(embedded[:20], embedded[20:40]).min()
    mean = vectors.mean(axis=0)
    spread = np.linalg.norm(vectors - mean, axis=1).mean() / np.linalg.norm(mean)
    assert f"true spread: {spread:.2g}" in explorer.figure.layout.annotations[1].text
    assert abs(places(explorer)).max() < 1e-8
    assert explorer.figure.layout.xaxis.range == (-1.1, 1.1)
    fewest = wb.explore(wb.geometry(cloud(5, 1)), projection="umap")
    assert np.isfinite(places(fewest, "x2")).all()


def test_the_static_form_and_the_export_show_the_current_view(audit, tmp_path, monkeypatch):
    outputs = []
    monkeypatch.setattr(
        "workbench.viz.explore.explorer.display", lambda own, raw: outputs.append(own)
    )
    explorer = wb.explore(audit, color="nll", example=audit.examples.ids[2])
    explorer.select(audit.examples.ids[:4])
    explorer._ipython_display_()
    _, live, static = outputs
    assert "application/vnd.jupyter.widget-view+json" in live
    for part in ("data:image/png;base64,iVBOR", audit.examples[2].question, "Slice: 4 of"):
        assert part in static["text/html"]
    record = wb.export(explorer.figure, tmp_path / "map.pdf").with_suffix(".json").read_text()
    assert audit.setup["examples_id"] in record
    assert f'"{audit.examples.ids[3]}"' in record


def test_a_view_zoomed_by_hand_drops_its_stated_scale_and_hidden_series(tmp_path):
    explorer = wb.explore(wb.geometry(cloud()))
    assert explorer.figure.layout.annotations[1].text.endswith("times")
    span = [bound / 10 for bound in explorer.figure.layout.xaxis2.range]
    page.send(explorer, "adjust", ranges={"xaxis": [-1.1, 1.1], "xaxis2": span}, hidden=[0])
    explorer.update(example=3)
    assert page.state(explorer)["figure"]["layout"]["xaxis2"]["range"] == span
    figure = explorer.figure
    assert [own.text for own in figure.layout.annotations] == ["True scale", "Zoomed by hand"]
    assert figure.data[0].visible == "legendonly"
    assert wb.export(explorer, tmp_path / "view.pdf").exists()
