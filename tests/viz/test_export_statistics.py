"""Histograms, box plots, annotated heatmaps and facets are drawn as their data file says."""

import re

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import pytest
from matplotlib.colors import to_hex
from plotly.subplots import make_subplots

import workbench as wb
from tests.viz.test_export_figures import Drawing, pdf_inches, pdf_text
from workbench.viz.export.page import drawn_page
from workbench.viz.export.panels import read_grid
from workbench.viz.export.venues import VENUES
from workbench.viz.figures import style

pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning:matplotlib")
RUNS = pd.DataFrame(
    [
        ("small", "a", "early", 1.0),
        ("small", "a", "late", 2.0),
        ("small", "b", "late", 30.0),
        ("large", "b", "last", 4.0),
    ],
    columns=["model", "seed", "stage", "loss"],
)


def data(figure, folder):
    return pd.read_csv(wb.export(figure, folder / "data.csv", overwrite=True))


def page_of(figure):
    grid = read_grid(figure)
    with drawn_page(grid, VENUES["acl"], width=6, height=None, columns=None) as page:
        return page


def words(texts):
    return [text.get_text() for text in texts]


def test_a_histograms_bars_cover_their_bins_and_stack(tmp_path):
    figure = style.new_figure("", "", "").update_layout(barmode="stack")
    bins = {"start": 0, "end": 6, "size": 2}
    figure.add_histogram(x=[0, 1, 2], xbins=bins, name="first")
    figure.add_histogram(x=[1.9, 4, 5, 6], xbins=bins, name="second", marker_color="red")
    bars = Drawing(figure, tmp_path).outlines("patch", "fill: #ff0000")
    corners = np.array([[*bar.min(0), *bar.max(0)] for bar in bars])
    assert corners == pytest.approx(np.array([[0, 2, 2, 3], [2, 1, 4, 1], [4, 0, 6, 2]]), abs=1e-3)
    table = pd.read_csv(tmp_path / "drawing.csv").query("series == 'second'")
    assert table[["bin_start", "bin_end", "y"]].to_numpy().tolist() == [
        [0, 2, 1],
        [2, 4, 0],
        [4, 6, 2],
    ]
    assert set(table.mark) == {"histogram"}


def test_a_box_has_plotlys_quartiles_and_not_numpys(tmp_path):
    """By hand: the quartiles of six values are the second and the fifth. NumPy has 2.25 and 4.75."""
    figure = style.new_figure("", "", "").add_box(y=[1, 2, 3, 4, 5, 20], x0=1, line_color="red")
    drawing = Drawing(figure, tmp_path)
    (box,) = drawing.outlines("patch", "fill: #ff0000")
    assert [box[:, 1].min(), box[:, 1].max()] == pytest.approx([2, 5], abs=1e-3)
    lines = {tuple(line[:, 1].round(2)) for line in drawing.outlines("line2d", "#ff0000")}
    assert lines == {(2, 1), (1, 1), (5, 5), (3.5, 3.5)}
    assert drawing.markers() == pytest.approx(np.array([[1, 20]]), abs=1e-3)
    table = pd.read_csv(tmp_path / "drawing.csv").set_index("mark")
    numbers = ["count", "whisker_low", "q1", "median", "q3", "whisker_high"]
    assert table.loc["box", numbers].tolist() == [6, 1, 2, 3.5, 5, 5]
    assert table.loc["outlier", "y"] == 20
    (row,) = data(figure.update_traces(boxpoints=False), tmp_path).itertuples()
    assert row.whisker_high == 20


def test_a_cells_number_is_in_its_cell_and_can_be_read():
    figure = px.imshow([[0, 0.25], [np.nan, 1]], text_auto=".1f", color_continuous_scale="gray")
    texts = page_of(figure.update_xaxes(side="top")).axes[0].texts
    assert [(text.xy, text.get_text(), to_hex(text.get_color())) for text in texts] == [
        ((0, 0), "0.0", "#ffffff"),
        ((1, 0), "0.3", "#ffffff"),
        ((1, 1), "1.0", "#000000"),
    ]


def facets(**options):
    return px.bar(RUNS, x="stage", y="loss", color="seed", **options)


def test_facets_share_ranges_categories_and_one_legend():
    page = page_of(facets(facet_col="model", facet_row="seed"))
    assert len(page.axes) == 4
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in page.axes}) == 1
    assert np.ptp([axes.bbox.size for axes in page.axes], axis=0) == pytest.approx(0, abs=0.01)
    last = page.axes[-1]
    assert words(last.get_xticklabels()) == ["early", "late", "last"]
    assert [(bar.get_center()[0], bar.get_height()) for bar in last.patches] == [(2, 4)]
    assert last.get_ylim()[1] > 30
    assert [axes.get_title() for axes in page.axes] == ["model=small", "model=large", "", ""]
    assert words(page.legends[0].get_texts()) == ["seed", "a", "b"]


def test_each_row_of_the_data_names_its_facet(tmp_path):
    table = data(facets(facet_col="model", facet_row="seed"), tmp_path)
    assert sorted(table[["title", "x_label", "y"]].to_numpy().tolist()) == sorted(
        [f"model={run.model}, seed={run.seed}", run.stage, run.loss] for run in RUNS.itertuples()
    )
    assert set(table.x_title) == {"stage"} and set(table.y_title) == {"loss"}


def test_freed_axes_keep_their_own_ranges():
    small, large = page_of(facets(facet_col="model").update_yaxes(matches=None)).axes
    assert large.get_ylim()[1] < 5 < 30 < small.get_ylim()[1]


def test_a_facet_over_a_spare_cell_gets_the_labels():
    page = page_of(px.scatter(RUNS, x="loss", y="loss", facet_col="stage", facet_col_wrap=2))
    assert [axes.get_xlabel() for axes in page.axes] == ["", "loss", "loss"]
    assert all(words(page.axes[1].get_xticklabels()))


def test_facets_share_one_colour_bar_and_the_page_has_its_size(tmp_path):
    figure = px.imshow(np.arange(8).reshape(2, 2, 2), facet_col=0)
    first, second, _bar = page_of(figure).axes
    assert first.collections[0].get_clim() == second.collections[0].get_clim() == (0, 7)
    assert first.get_box_aspect() == second.get_box_aspect() == 1
    path = wb.export(figure, tmp_path / "f.pdf", width=3, height=1.5)
    assert pdf_inches(path) == pytest.approx((3, 1.5))


def test_rearranged_facets_are_lettered_and_each_can_be_read_alone(tmp_path):
    text = pdf_text(wb.export(facets(facet_col="model"), tmp_path / "f.pdf", columns=1))
    assert "(a) model=small" in text and "(b) model=large" in text
    assert [text.count(word) for word in ("loss", "early", "30", "seed")] == [2] * 4


def test_panels_outside_a_regular_grid_still_share_their_range():
    figure = make_subplots(2, 2, specs=[[{"colspan": 2}, None], [{}, {}]])
    for (row, column), top in {(1, 1): 1, (2, 1): 5, (2, 2): 100}.items():
        figure.add_scatter(y=[0, top], row=row, col=column)
    first, second, third = page_of(figure.update_layout(yaxis2_matches="y")).axes
    assert first.get_ylim() == second.get_ylim() != third.get_ylim()
    assert first.get_ylim()[1] > 5


@pytest.mark.parametrize(
    ("traces", "named"),
    [
        ([go.Histogram(x=[1, None, 3])], "missing values"),
        ([go.Histogram(x=[1], nbinsx=2), go.Histogram(x=[2], nbinsx=9)], "different bins"),
        ([go.Histogram(x=[1]), go.Histogram(x=[9], visible="legendonly")], "hidden histogram"),
        ([go.Histogram(x=[0, 1], xbins_size=1e-6)], "over 10,000 bins"),
        ([go.Histogram(x=["a"], y=[True], histfunc="avg")], "not numbers"),
        ([go.Histogram(x=[1], y=[1], histfunc="max", histnorm="percent")], "histnorm"),
        ([go.Histogram(x=["2024-01-01"])], "dates"),
        ([go.Box(q1=[1], median=[2], q3=[3])], "median, q1, q3"),
        ([go.Box(y=[1], boxmean="sd")], "boxmean='sd'"),
        ([go.Box(y=["a", "b"])], "not numbers"),
        ([go.Heatmap(z=[[1]], texttemplate="%{customdata}")], "%{customdata}"),
        ([go.Heatmap(z=[[1]], texttemplate="%{z:.2s}")], ".2s"),
        ([go.Heatmap(z=np.eye(41), colorscale="gray", texttemplate="%{z}")], "1,681 cells"),
    ],
)
def test_what_might_differ_from_the_screen_is_refused_by_name(traces, named, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=re.escape(named)):
        wb.export(go.Figure(traces, {"template": "none"}), tmp_path / "f.pdf")
    assert not list(tmp_path.iterdir())


def test_facets_without_room_are_an_error(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="no room for the facets"):
        wb.export(
            px.scatter(x=range(9), y=range(9), facet_row=range(9)),
            tmp_path / "f.pdf",
            height=1,
            width=1,
        )
