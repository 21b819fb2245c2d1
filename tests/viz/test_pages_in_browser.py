"""What plotly.js makes of our figures and pages, in headless Chromium."""

import copy
import pickle
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import pytest
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

import probes
import workbench as wb
from tests.viz.lab import chromium
from tests.viz.overlap import text_faults
from tests.viz.test_export_gallery import drawn_table
from workbench.analysis.results.table_result import TableResult
from workbench.viz.reports.probing_report import probing_report

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
LONG = "A name that goes on and on, blocks.11.attn.hook_z@last_prompt 很长的名字"
TOKENS = ["<s>", "</s>", "<b>", "<br>", "<think>", "<|end|>", "$", "Paris</s>"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def draw(browser):
    """Draws a figure from its JSON alone, as a notebook does, and gives the tab."""
    tab = browser.new_page(offline=True)
    tab.set_content("<!doctype html><body style='margin: 0'><div id='figure'></div>")
    tab.add_script_tag(content=get_plotlyjs())

    def draw(figure, width=1280):
        tab.set_viewport_size({"width": width, "height": 720})
        script = "async text => { Plotly.purge('figure'); await Plotly.newPlot('figure', JSON.parse(text)) }"
        tab.evaluate(script, to_json_plotly(figure))
        return tab

    return draw


@pytest.fixture
def visit(browser):
    tab = browser.new_page(offline=True)

    def visit(path):
        tab.goto(path.as_uri())
        tab.wait_for_function(
            "[...document.querySelectorAll('.plotly-graph-div')].every(div => div.querySelector('.modebar-btn'))"
        )
        return tab

    yield visit
    tab.close()


def can_share(tab):
    titles = tab.eval_on_selector_all(".modebar-btn", "all => all.map(one => one.dataset.title)")
    assert "Zoom" in titles
    return any("Share" in title for title in titles)


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def transfer(names):
    labels = np.arange(40) % 2
    sets = dict.fromkeys(names, np.random.default_rng(0).normal(size=(40, 3)) + labels[:, None])
    return probes.transfer(sets, dict.fromkeys(names, labels))


def test_no_figure_of_a_result_offers_to_upload_itself(draw, audit, model, bank):
    results = [audit, audit.geometry, audit.decoding, model, wb.tracing.neurons(model, top=2)]
    results.append(probes.sweep({"a": np.eye(40)}, np.arange(40) % 2, permutations=0))
    for result in [*results, wb.adapter_similarity(bank, text_encoder=None)]:
        assert not can_share(draw(result.plot()))
    figure = audit.plot("effects")
    for again in (copy.deepcopy(figure), pickle.loads(pickle.dumps(figure)), go.Figure(figure)):
        assert type(again) is go.Figure
        assert not can_share(draw(again.update_layout(template="plotly_white")))
    # A user's own figure is as Plotly makes it.
    assert can_share(draw(px.bar(y=[1, 2])))


def test_no_page_offers_to_upload_its_figures(visit, audit, tmp_path):
    assert not can_share(visit(audit.report(tmp_path / "report.html")))
    assert not can_share(visit(wb.export(px.bar(y=[1, 2]), tmp_path / "users.html")))
    audit.plot("effects").write_html(tmp_path / "written.html")
    assert not can_share(visit(tmp_path / "written.html"))


def test_tokens_are_text_in_a_figure_of_ours(draw, audit):
    labels = [*TOKENS, "&amp;", "$x$"]
    shares = pd.DataFrame({"answer": labels, "training": 0.1, "empty_question": 0.1})
    tab = draw(replace(audit, answer_frequencies=shares).plot("answers"))
    assert sorted(texts(tab, ".ytick text")) == sorted(labels)


def test_tokens_are_text_in_an_exported_page(visit, tmp_path):
    figure = px.bar(x=TOKENS, y=np.ones(len(TOKENS)), color=TOKENS, title="</s>")
    tab = visit(wb.export(figure.add_vline(x="</s>"), tmp_path / "f.html"))
    assert texts(tab, ".xtick text") == texts(tab, ".legendtext") == TOKENS
    assert texts(tab, ".gtitle") == ["</s>"]
    tab.evaluate("Plotly.Fx.hover('figure-0', [{curveNumber: 1, pointNumber: 0}])")
    assert "color=</s>x=</s>" in tab.locator(".hovertext").text_content()


def test_a_page_has_its_lines_notes_and_ranges_on_the_named_categories(visit, tmp_path):
    figure = go.Figure(go.Heatmap(x=["8", "16", "32"], y=["2", "1"], z=np.eye(2, 3)))
    figure.add_vline(x="16").add_annotation(x="32", y="2", text="here", showarrow=False)
    with pytest.warns(wb.WorkbenchWarning, match="by the categories' names"):
        tab = visit(wb.export(figure.update_xaxes(range=["16", "32"]), tmp_path / "f.html"))

    def middle(selector, text=None):
        box = tab.locator(selector, has_text=text).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    assert texts(tab, ".xtick text") == ["16", "32"]
    assert middle(".shapelayer path")[0] == pytest.approx(middle(".xtick text", "16")[0], abs=3)
    cell = middle(".xtick text", "32")[0], middle(".ytick text", "2")[1]
    assert middle(".annotation-text") == pytest.approx(cell, abs=3)


@pytest.mark.parametrize(
    ("x", "axis"),
    [
        ([1e-5, 1e-7, 0.1, 1e21, 2.0, -0.0], {}),
        ([True, False], {"categoryarray": ["false", "true"]}),
        (np.array([0.5, 16], dtype="float32"), {}),
        ([10, 9, 100], {"categoryorder": "category ascending"}),
        (["2024-02-01", "2024-01-01", "&quot;", "&amp;"], {}),
    ],
)
def test_categories_have_the_names_and_order_that_plotly_gives_them(x, axis, draw, tmp_path):
    figure = go.Figure(go.Bar(x=x, y=np.ones(len(x))), {"xaxis": {"type": "category", **axis}})
    table = pd.read_csv(wb.export(figure, tmp_path / "f.csv"), dtype={"x_label": str})
    assert table.sort_values("x").x_label.tolist() == texts(draw(figure), ".xtick text")


PLANTED = """
<style>div { position: relative; width: 100px; white-space: nowrap; margin: 30px 0 }</style>
<section id="faulty">
  <div>under <span style="position: absolute; left: 5px">over</span></div>
  <div style="overflow: hidden; text-overflow: ellipsis">a line that is cut off by its box</div>
  <div style="left: 370px">off the window</div>
  <svg width="300" height="150">
    <text x="10" y="20">first</text><text x="20" y="24">second</text>
    <text x="280" y="20">off the canvas</text>
    <clipPath id="small"><rect width="30" height="150"/></clipPath>
    <g clip-path="url(#small)"><text y="50">behind a clip path</text></g>
    <text transform="translate(200 130) rotate(-90)">upright</text><text x="180" y="110">across</text>
  </svg>
</section>
<section id="sound">
  <p style="width: 100px; line-height: 1">tightly set <b>lines</b> that wrap, x<sup>2</sup></p>
  <div style="overflow: auto">a line that can be scrolled to, however far it goes on, past the window's edge</div>
  <div>shown <span style="position: absolute; left: 0; opacity: 0">unseen</span></div>
  <details><summary>closed</summary>its content</details>after
  <svg width="300" height="150">
    <text transform="translate(20 20) rotate(45)">slanted labels</text>
    <text transform="translate(50 20) rotate(45)">side by side</text>
  </svg>
</section>
"""


def test_planted_faults_are_found_and_nothing_else(browser):
    with browser.new_page(viewport={"width": 390, "height": 300}) as tab:
        tab.set_content(PLANTED)
        assert text_faults(tab, "#sound") == []
        assert text_faults(tab) == [
            '"a line that is cut off by its box" is clipped',
            '"across" overlaps "upright"',
            '"behind a clip path" is clipped',
            '"first" overlaps "second"',
            '"off the canvas" is clipped',
            '"off the window" is clipped',
            '"over" overlaps "under"',
        ]


def probing_page(path):
    labels = pd.DataFrame({"text": [f"{LONG} {n}" for n in range(40)], "label": np.arange(40) % 2})
    cache = wb.as_cache(np.random.default_rng(0).normal(size=(40, 3, 5)), labels=labels)
    page = probing_report(probes.sweep(cache, "label", permutations=3), cache, LONG)
    path.write_text(page, encoding="utf-8")
    return path


def parametric_page(path):
    (found,) = ROOT.glob("artifacts/audits/*/arms.parquet")
    return wb.load_audit(found.parent).report(path)


REPORTS = {
    "token audit": lambda path: wb.load_audit(ROOT / "artifacts/audits/cities-grounded").report(
        path
    ),
    "examination": lambda path: wb.load_audit(ROOT / "tests/formats/v2/examination").report(path),
    "parametric audit": parametric_page,
    "probing": probing_page,
}
ALL_FIGURES_FILL_THEIR_BOX = """[...document.querySelectorAll('.plotly-graph-div')].every(
    div => Math.abs(div.querySelector('.main-svg').clientWidth - div.clientWidth) < 2)"""


@pytest.mark.parametrize("kind", REPORTS)
def test_no_text_of_a_report_overlaps_or_is_clipped(kind, visit, tmp_path):
    tab = visit(REPORTS[kind](tmp_path / "report.html"))
    tab.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    for width in (1280, 800, 390):
        tab.set_viewport_size({"width": width, "height": 720})
        tab.wait_for_function(ALL_FIGURES_FILL_THEIR_BOX)
        assert text_faults(tab) == [], width
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate(
        "[...document.querySelectorAll('.plotly-graph-div')].every(div => !div._fullLayout.dragmode)"
    )


def test_long_names_fit_the_figures_that_no_report_has(draw, audit):
    names = [f"{number} {LONG}" for number in range(6)]
    tables = {
        "compare": drawn_table("compare").assign(run=names),
        "key_nodes": drawn_table("key_nodes").assign(node=names),
        "patch": drawn_table("patch").assign(position=names),
        "study_tests": drawn_table("study_tests").assign(name=names, reference=LONG),
        "study_scores": pd.DataFrame(product(names[:2], names), columns=["by", "name"]).assign(
            mean=0.5, low=0.4, high=0.6
        ),
    }
    figures = {kind: TableResult(kind, LONG, (), table).plot() for kind, table in tables.items()}
    sweep = probes.sweep(dict.fromkeys(names[:2], np.eye(40)), np.arange(40) % 2, permutations=0)
    figures["sweeps"] = probes.plot_sweeps(dict.fromkeys(names[:2], sweep))
    figures |= {"overview": audit.plot(), "transfer": transfer(names[:3]).plot()}
    for (kind, figure), width in product(figures.items(), (358, 800)):
        # Plotly's fonts differ between machines, and this is the widest of them.
        figure.update_layout(font_family="Verdana, DejaVu Sans")
        assert text_faults(draw(figure, width)) == [], (kind, width)


def test_a_transfers_names_slant_only_where_they_must_and_none_is_dropped(draw):
    names = [
        "cities",
        "neg_cities",
        "larger_than",
        "smaller_than",
        "sp_en_trans",
        "companies_true_false",
    ]
    figure = transfer(names).plot()
    for width, slanted in ((800, False), (358, True)):
        tab = draw(figure, width)
        labels = tab.locator(".xtick text").filter(visible=True)
        assert labels.all_text_contents() == names
        assert ("rotate" in labels.first.get_attribute("transform")) == slanted
        assert text_faults(tab) == []
    assert len(texts(tab, ".heatmap-label text")) == len(names) ** 2


def test_hovering_names_a_point_that_stands_beside_its_row(draw):
    table = pd.DataFrame(
        {"by": ["a", "b", "b"], "name": ["x", "x", "<b>y"], "mean": [0.1, 0.2, 0.7]}
    )
    table = table.assign(low=table["mean"] - 0.05, high=table["mean"] + 0.1)
    tab = draw(TableResult("study_scores", "Score", (), table).plot())
    tab.locator(".scatterlayer .point").last.hover(force=True)
    tab.wait_for_selector(".hovertext")
    lines = ["<b>y", "b", "score: 0.7", "95% interval: 0.65 to 0.8"]
    assert texts(tab, ".hovertext tspan.line") == lines


def test_on_a_dark_phone_a_figure_keeps_its_paper_and_a_swipe_scrolls(browser, audit, tmp_path):
    audit.plot().write_html(tmp_path / "figure.html")
    phone = {"viewport": {"width": 390, "height": 600}, "has_touch": True, "color_scheme": "dark"}
    with browser.new_page(offline=True, **phone) as tab:
        tab.goto((tmp_path / "figure.html").as_uri())
        paper = tab.locator(".main-svg").first
        assert (
            paper.evaluate("svg => getComputedStyle(svg).backgroundColor") == "rgb(255, 255, 255)"
        )
        ticks, plot = texts(tab, ".xtick text"), tab.locator(".nsewdrag").first.bounding_box()
        x, y = plot["x"] + 50, plot["y"] + plot["height"] - 20
        touch = tab.context.new_cdp_session(tab)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
            points = [{"x": x + 5 * step, "y": y - 25 * step}] * (kind != "touchEnd")
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        tab.wait_for_function("scrollY > 0")
        assert texts(tab, ".xtick text") == ticks
