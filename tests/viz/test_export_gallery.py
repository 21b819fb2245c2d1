"""Every figure of ours prints cleanly, and can be read without colour."""

import json
import warnings
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

import probes
import workbench as wb
from workbench.analysis.results.pks_result import PKS
from workbench.analysis.results.table_result import TableResult
from workbench.core.identity import identity_of
from workbench.viz.export.panels import read_grid
from workbench.viz.figures import style
from workbench.viz.figures.examined import figure_names
from workbench.viz.figures.labels import readable
from workbench.viz.kinds import KINDS

# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def lab(color, vision="normal", opacity=1):
    rgb = 1 - opacity * (1 - np.array(to_rgb(color)))
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = TO_XYZ @ np.clip(VISIONS[vision] @ linear, 0, 1) / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def drawn_table(kind):
    """One table with the columns of most analyses, so that no model has to run."""
    arms = ["t_rag", "p_rag", "pt_rag", "dyp_rag", "dypt_rag"]
    conditions = ["vanilla", *arms]
    if kind == "noise":
        conditions = ["vanilla", *(f"{arm}/{level}" for arm in arms for level in range(4))]
    rows = np.arange(len(conditions))
    value = np.linspace(0.2, 0.7, len(rows))
    middles = "score gain log_probability change token_f1 exact_match memorisation_ratio probability error"
    table = pd.DataFrame(
        dict.fromkeys(middles.split(), value)
        | {
            name + end: value + shift
            for name in (["swap"] if kind == "compare" else ["delta", "nll_delta"])
            for end, shift in (("", 0), ("_low", -0.1), ("_high", 0.1))
        }
    ).assign(low=value - 0.1, high=value + 0.1, chance=0.1, recovered=value, metric="accuracy")
    return table.assign(
        **dict.fromkeys(("run", "node"), conditions),
        condition=np.where(rows % 2, "swap", "real") if kind == "logit_lens" else conditions,
        reference="vanilla",
        layer=rows // 2,
        neuron=rows,
        position=np.where(rows % 2, "question", "soft_token"),
        task=np.where(rows % 2, "claims", "slots"),
        counterfactual=value,
        original=0.9 - value,
        other=0.1,
        key=rows < 2,
        edges=[[("to", tail) for tail in rows[1:]], *[[]] * (len(rows) - 1)],
    )


@pytest.fixture(scope="module")
def gallery(audit, bank, lm, toy, text_encoder, tmp_path_factory):
    rng = np.random.default_rng(0)
    scores = list(rng.random((8, 3, 4)))
    pks = PKS(
        variant="jsd",
        ids=list("abcdefgh"),
        groups=list(range(8)),
        questions=["?"] * 8,
        tokens=[["The", " $", "\n"]] * 8,
        by_token=scores,
        by_token_without=scores[::-1],
    )
    similarity = wb.adapter_similarity(bank, text_encoder=None)
    sites = {f"blocks.{layer}.hook_resid_post": rng.normal(size=(40, 3)) for layer in range(3)}
    prompts, vectors = ["the cat sat", "the dog sat"], rng.normal(size=(4, lm.width))
    where = {"site": "blocks.0.hook_resid_post", "answers": (" red", " blue")}
    edited = {
        "steer": wb.steer(lm, prompts, vectors[0], **where),
        "erase": wb.tracing.erase(lm, prompts, probes.Leace().fit(vectors, [0, 0, 1, 1]), **where),
    }
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        study = wb.study(
            lm,
            toy,
            grid={"method": ["constant", "question-only"], "seed": [0, 1]},
            out=tmp_path_factory.mktemp("study"),
            max_steps=0,
            max_new_tokens=1,
            text_encoder=text_encoder,
        )
    studied = {
        "study": study,
        "study_tests": study.tests(),
        "study_scores": study.scores(by="edges"),
    }
    return {
        **{kind: result.plot() for kind, result in (edited | studied).items()},
        **{name: audit.plot(name) for name in figure_names(audit)},
        **{
            kind: TableResult(kind, "Title", (), drawn_table(kind)).plot()
            for kind in KINDS
            if kind.islower() and kind not in edited | studied
        },
        "geometry": wb.geometry(1 + 1e-5 * rng.normal(size=(20, 4))).plot(),
        "pks": pks.plot(),
        "pks by token": pks.plot("a"),
        "similarity": similarity.plot(),
        "similarity by layer": similarity.plot("layers"),
        "sweep": probes.sweep(sites, np.arange(40) % 2, permutations=0).plot(),
    }


def test_every_figure_prints_in_a_column_without_a_complaint(gallery, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="matplotlib")
        # The overview's panels are each drawn on their own as well, and four fill a page.
        wb.export(gallery["overview"], tmp_path / "overview.pdf")
        for name in gallery.keys() - {"overview"}:
            wb.export(gallery[name], tmp_path / f"{name}.svg", width="column")
    for name in gallery.keys() - {"sweep"}:
        (source,) = json.loads((tmp_path / f"{name}.json").read_text(encoding="utf-8"))["sources"]
        assert source["kind"] != "unknown", name


def test_an_audits_numbers_and_setup_lie_beside_its_edited_figure(audit, tmp_path):
    wb.export(audit.plot("nll").update_layout(title_text="Mine"), tmp_path / "f.svg", venue="icml")
    table = audit.to_frame().set_index("condition").dropna(subset="nll_delta")
    table = table.rename(index=readable)
    data = pd.read_csv(tmp_path / "f.csv").query("mark == 'scatter'").set_index("y_label")
    assert data.loc[table.index, ["x", "x_low", "x_high"]].to_numpy() == pytest.approx(
        table[["nll_delta", "nll_delta_low", "nll_delta_high"]].to_numpy()
    )
    record = json.loads((tmp_path / "f.json").read_text(encoding="utf-8"))
    assert record["sources"][0]["setup"] == audit.summary()["setup"]
    assert record["files"]["f.svg"]["options"]["venue"] == "icml"
    assert {"matplotlib", "plotly", "torch"} <= set(record["files"]["f.svg"]["libraries"])


def test_the_suffix_picks_a_results_table_or_its_figure(audit, model, tmp_path):
    table = pd.read_csv(wb.export(audit, tmp_path / "table.csv"))
    assert table.score.tolist() == pytest.approx(audit.to_frame().score.tolist())
    wb.export(model, tmp_path / "run.html")
    (source,) = json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))["sources"]
    assert source["setup"]["network"] == identity_of(model)["network"]


def test_an_explorer_exports_its_current_view(audit, tmp_path):
    explorer = wb.explore(audit, color="answer")
    wb.export(explorer, tmp_path / "map.svg")
    points = pd.read_csv(tmp_path / "map.csv").query("mark == 'scatter'")
    assert set(points.series) == {example.answers[0] for example in audit.examples}
    assert len(pd.read_csv(wb.export(explorer, tmp_path / "slice.csv"))) == len(explorer.table)


def test_a_score_below_the_axis_is_marked(audit):
    table = audit.decoding.table.copy()
    table.loc[1, ["score", "low", "high"]] = -3, -4, -2
    figure = replace(audit.decoding, table=table).plot()
    (mark,) = figure.select_traces({"name": "off the scale"})
    assert 1 in mark.y and min(mark.x) > figure.layout.xaxis.range[0]


@pytest.mark.parametrize("vision", VISIONS)
def test_the_colours_stay_apart_under_colour_blindness(vision):
    def nearest(colors):
        pairs = combinations([lab(color, vision) for color in colors], 2)
        return min(np.linalg.norm(first - second) for first, second in pairs)

    assert nearest(style.PALETTE) > 15
    assert nearest(style.FILLS) > 15
    if vision == "deuteranopia":
        assert nearest(["#d62728", "#2ca02c"]) < 15


def test_in_greyscale_series_differ_in_lightness_symbol_or_dash(gallery):
    def look(trace):
        marker, mode = trace.get("marker", {}), trace.get("mode", "")
        color = trace.get("line", {}).get("color") or marker.get("color")
        color = color if isinstance(color, str) else trace["default_color"]
        symbol = marker.get("symbol", "circle") if "markers" in mode else None
        dash = trace.get("line", {}).get("dash", "solid") if "lines" in mode else None
        return (trace["type"], symbol, dash), lab(color, opacity=trace.get("opacity", 1))[0]

    compared = 0
    for name, figure in gallery.items():
        for panel in read_grid(figure).panels:
            looks = [look(trace) for trace in panel.traces if trace["in_legend"]]
            for (shape, lightness), (other_shape, other_lightness) in combinations(looks, 2):
                assert shape != other_shape or abs(lightness - other_lightness) > 15, name
                compared += shape == other_shape
    assert compared >= 2  # The bars of the answers, and those of the adapters' pairs.


def test_colour_scales_run_from_dark_to_light(gallery):
    for name in ("pks by token", "similarity"):
        (heatmap,) = gallery[name].select_traces({"type": "heatmap"})
        assert (np.diff([lab(color)[0] for _, color in heatmap.colorscale]) > 0).all()
