"""An export shows what Plotly shows. Unless noted, the expectations are plotly.js's own output."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from matplotlib.colors import to_hex

import workbench as wb
from workbench.viz.export.page import drawn_page
from workbench.viz.export.panels import read_grid
from workbench.viz.export.venues import VENUES

pytestmark = pytest.mark.filterwarnings("error")
LETTERS, SIZES = ["a", "b", "c"], [1, 2, 4, 8]


def drawn(figure, width=3):
    with drawn_page(
        read_grid(figure), VENUES["acl"], width=width, height=None, columns=None
    ) as page:
        return page.axes[0]


def ticks(axis):
    labels = (label.get_text().replace("\N{MINUS SIGN}", "-") for label in axis.get_ticklabels())
    return dict(zip(axis.get_ticklocs().tolist(), labels, strict=True))


def along(x, **axis):
    return go.Figure(go.Scatter(x=x, y=np.arange(len(x))), {"xaxis": axis})


@pytest.mark.parametrize(
    ("x", "axis", "expected"),
    [
        (SIZES, {"tickvals": SIZES}, ["1", "2", "4", "8"]),
        (SIZES, {"tickvals": SIZES, "ticktext": list("wxyz")}, list("wxyz")),
        (LETTERS, {"ticktext": list("ABC")}, LETTERS),
        (LETTERS, {"tickvals": LETTERS, "ticktext": ["A"]}, ["A", "b", "c"]),
        (LETTERS, {"tickmode": "array"}, LETTERS),
        (LETTERS, {"ticksuffix": "%"}, ["a%", "b%", "c%"]),
        (LETTERS, {"ticksuffix": "%", "tickvals": ["a"], "ticktext": ["A"]}, ["A"]),
        (LETTERS, {"dtick": 1, "range": [-2, 4]}, LETTERS),
        (LETTERS, {"dtick": 0.5}, LETTERS),
        (LETTERS, {"range": ["b", "c"]}, LETTERS),
        ([10, 9, 100], {"categoryorder": "category ascending"}, ["10", "100", "9"]),
    ],
)
def test_categories_have_their_own_names(x, axis, expected):
    assert ticks(drawn(along(x, type="category", **axis)).xaxis) == dict(enumerate(expected))


def test_the_data_names_categories_that_have_no_tick(tmp_path):
    figure = along(SIZES, type="category", tickvals=[2], ticktext=["two"])
    data = pd.read_csv(wb.export(figure, tmp_path / "f.csv"))
    assert data.x_label.tolist() == ["1", "two", "4", "8"]


def test_a_gap_is_not_the_category_called_none():
    points = drawn(along(["None", "b", None])).lines[0].get_xdata()
    np.testing.assert_array_equal(points, [0, 1, np.nan])


@pytest.mark.parametrize(("at", "place"), [("2", 2), (2, 2), ("inf", 3)])
def test_a_notes_number_counts_categories(at, place):
    figure = along(["1", "2", "4", "inf"]).add_annotation(x=at, y=1, text="n", showarrow=False)
    assert drawn(figure).texts[0].xy[0] == place


def test_a_heatmap_does_not_spread_over_a_category_that_it_lacks():
    figure = go.Figure(go.Heatmap(x=["a", "c"], z=[[1, 2]])).update_xaxes(categoryarray=LETTERS)
    with pytest.raises(wb.WorkbenchError, match="skips some"):
        drawn(figure)


def test_an_automatic_range_stays_reversed():
    assert drawn(along([1, 2, 3], range=[4, 0], autorange=True)).xaxis_inverted()
