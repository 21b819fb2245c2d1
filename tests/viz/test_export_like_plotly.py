"""Bins, quartiles and written numbers are those that plotly.js works out, in headless Chromium."""

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import pytest
from playwright.sync_api import expect
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

import workbench as wb
from tests.viz.lab import chromium
from workbench.viz.export.drawing.boxes import box_slot
from workbench.viz.export.figure_data import figure_data
from workbench.viz.export.panels import read_grid
from workbench.viz.export.rich_text import plain_text

pytestmark = pytest.mark.slow
TIPS = px.data.tips()
READ = """async text => {
    const figure = await Plotly.newPlot('figure', JSON.parse(text));
    const words = selector => [...figure.querySelectorAll(selector)].map(one => one.textContent);
    return {
        texts: words('.heatmap-label text, .bartext'),
        traces: figure.calcdata.map(marks => marks.map(mark => ({
            place: mark.p ?? mark.pos, height: mark.s, q1: mark.q1, median: mark.med, q3: mark.q3,
            low: mark.lf, high: mark.uf, notch: mark.ln, points: mark.pts2?.map(point => point.v),
            offset: marks[0].t.bPos, half: marks[0].t.bdPos,
        }))),
    };
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def in_plotly(browser):
    tab = browser.new_page(offline=True)
    tab.set_content("<div id='figure'></div>")
    tab.add_script_tag(content=get_plotlyjs())
    return lambda figure: tab.evaluate(READ, to_json_plotly(figure))


def samples(seed, count):
    """Values of the kinds that Plotly's rules tell apart: whole, rounded, tiny, tied and few."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        size, scale = rng.choice([1, 2, 3, 5, 8, 32, 101, 500]), 10.0 ** rng.integers(-6, 5)
        yield [
            rng.normal(rng.integers(-3, 3), 1, size) * scale,
            rng.integers(-2, rng.choice([1, 6, 40, 3000]), size),
            rng.random(size).round(rng.integers(1, 3)),
            rng.integers(0, 5, size) * scale / 4,
            1 - rng.exponential(1e-5, size),
            rng.standard_t(2, size).round(1),
        ][index % 6]


def assert_same_bars(figure, in_plotly):
    panel = read_grid(figure).panels[0]
    for trace, marks in zip(panel.figure_traces, in_plotly(figure)["traces"], strict=True):
        along, across = "yx" if trace["orientation"] == "h" else "xy"
        places = panel.places(trace, along) if "bins" not in trace else trace[along]
        ours = np.column_stack([places, trace[across]])[np.nan_to_num(trace[across]) != 0]
        theirs = np.array([[mark["place"], mark["height"]] for mark in marks if mark["height"]])
        np.testing.assert_allclose(ours, theirs.reshape(-1, 2), rtol=1e-10, atol=1e-15)


def test_automatic_bins(in_plotly):
    traces = [
        go.Histogram(x=values, nbinsx=[None, None, 4, 10, 50][index % 5])
        for index, values in enumerate(samples(0, 150))
        if np.ptp(values)
    ]
    # Overlaid histograms each have their own bins, so one figure tries them all.
    for trace, marks in zip(traces, in_plotly(overlaid(traces))["traces"], strict=True):
        (ours,) = read_grid(overlaid([trace])).panels[0].traces
        assert ours["y"].tolist() == [mark["height"] for mark in marks]
        np.testing.assert_allclose(ours["x"], [mark["place"] for mark in marks], 1e-10, 1e-15)


def overlaid(traces):
    return go.Figure(traces, {"barmode": "overlay", "template": "none"})


def test_shared_bins_sums_and_norms(in_plotly):
    gaps = TIPS.assign(tip=TIPS.tip.where(TIPS.index % 7 > 0))
    first, second = TIPS.tip, TIPS.total_bill
    for figure in (
        px.histogram(TIPS, x="tip", color="sex", histnorm="probability density"),
        px.histogram(TIPS, y="tip", color="day", barmode="overlay", histnorm="percent"),
        px.histogram(TIPS, x="total_bill", color="sex", barmode="group", facet_col="time"),
        px.histogram(TIPS, x="tip", facet_row="day").update_xaxes(matches=None),
        px.histogram(gaps, x="total_bill", y="tip", histfunc="avg"),
        px.histogram(gaps, x="size", y="tip", histfunc="min", color="sex"),
        px.histogram(gaps, x="tip", nbins=12, cumulative=True, histnorm="density"),
        px.histogram(TIPS, x="day", y="tip", color="time", facet_col="sex", histnorm="probability"),
        px.histogram(TIPS, x="tip", histnorm="percent").update_traces(
            xbins={"start": 2, "end": 5.2, "size": 0.5},
            cumulative={"enabled": True, "direction": "decreasing"},
        ),
        px.histogram(TIPS, x="tip").update_traces(xbins_size=0.1),
        px.histogram(TIPS, x="tip").update_traces(xbins_start=2.2),
        px.histogram(x=[0.3, 0.3]),
        px.histogram(x=[True, False, True]),
        go.Figure([go.Histogram(x=first), go.Histogram(x=second)]),
        overlaid([go.Histogram(x=first), go.Histogram(x=second)]),
    ):
        assert_same_bars(figure, in_plotly)


def test_quartiles_whiskers_outliers_and_places(in_plotly):
    methods = ["linear", "linear", "inclusive", "exclusive", "linear"]
    many = [
        go.Box(y=values, quartilemethod=methods[index % 5] if len(values) > 1 else None)
        for index, values in enumerate(samples(1, 90))
    ]
    for figure in (
        go.Figure(many),
        px.box(TIPS, x="day", y="tip", color="smoker", facet_col="time", notched=True),
        px.box(TIPS, y="size", x="tip", color="day", orientation="h", points="all"),
        go.Figure([go.Box(x=["a", "b", None, "a"], y=[1, 2, 3, None])] * 2, {"boxmode": "group"}),
    ):
        panels = read_grid(figure).panels
        for trace, marks in zip(panels[0].figure_traces, in_plotly(figure)["traces"], strict=True):
            (panel,) = (p for p in panels if any(trace is other for other in p.traces))
            for box, mark in zip(trace["boxes"], marks, strict=True):
                ours = [box.place, box.q1, box.median, box.q3, *box.whiskers, box.notch[0]]
                names = ("place", "q1", "median", "q3", "low", "high", "notch")
                assert ours == pytest.approx([mark[name] for name in names], rel=1e-10, abs=1e-15)
                assert box.points.tolist() == mark["points"]
            assert box_slot(panel, trace) == pytest.approx(
                (marks[0]["offset"], 2 * marks[0]["half"])
            )


def test_numbers_in_cells_and_on_bars(in_plotly):
    values = np.array(
        [
            [0, 1 / 3, -0.001, 1.005, 0.125, 2.5],
            [12345.678, 999.99999, 1e-5, -2e9, 0.0012, np.nan],
            [0.995, 1234, 9999, 1e6, 0.285, 4e13],
        ]
    )
    wide = {"width": 2400}
    for figure in (
        *(px.imshow(values, text_auto=auto, **wide) for auto in (True, ".2f", ".0%", ".1e")),
        px.imshow(values[:1], text_auto=",d", **wide),
        go.Figure(go.Heatmap(z=[[1, 2]], text=[["a", 0.5]], texttemplate="%{text}: %{z:.1~f}")),
        px.histogram(TIPS, x="day", y="tip", histfunc="avg", text_auto=True),
        px.bar(y=[0.256, 0.5], text_auto=True).update_yaxes(tickformat=".0%"),
        px.bar(x=[15000.5, 2], y=["a", "b"]).update_traces(texttemplate="%{y} %{x}"),
    ):
        shown = [
            plain_text(text).replace("-", "\N{MINUS SIGN}") for text in in_plotly(figure)["texts"]
        ]
        texts = figure_data(read_grid(figure))["text"]
        assert [text for text in texts if not pd.isna(text) and text] == shown


def test_a_page_shows_the_new_labels(browser, tmp_path):
    figure = px.histogram(x=["<s>", "p_rag", "p_rag"])
    labels = {"<s>": "start", "p_rag": "Ours"}
    tab = browser.new_page(offline=True)
    tab.goto(wb.export(figure, tmp_path / "f.html", labels=labels).as_uri())
    expect(tab.locator(".xtick text")).to_have_text(["start", "Ours"])
