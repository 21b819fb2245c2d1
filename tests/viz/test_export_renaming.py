"""`labels` and `colors` change words and colours, and nothing else."""

import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import pytest

import workbench as wb
from tests.viz.test_export_figures import Drawing, line, pdf_text
from workbench.viz.figures import style

pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning:matplotlib")


def data(figure, folder, **options):
    return pd.read_csv(wb.export(figure, folder / "data.csv", overwrite=True, **options))


def test_every_kind_of_text_is_renamed_in_a_copy(tmp_path):
    figure = px.bar(
        {"arm": ["x1", "x2"], "f1": [1, 2], "size": ["s1", "s2"], "task": "t1"},
        **{"x": "arm", "y": "f1", "color": "size", "facet_col": "task", "title": "old title"},
    )
    before = figure.to_json()
    labels = {"arm": "Method", "f1": "Score", "size": "Model", "old title": "Results"}
    labels |= {"x1": "Ours", "s2": "Large", "task": "", "t1": "Trivia"}
    text = pdf_text(wb.export(figure, tmp_path / "f.pdf", labels=labels))
    assert all(new in text and old not in text for old, new in labels.items()), text
    table = pd.read_csv(tmp_path / "f.csv")
    assert table[["x_label", "series", "y"]].to_numpy().tolist() == [
        ["Ours", "s1", 1],
        ["x2", "Large", 2],
    ]
    assert figure.to_json() == before


def test_a_code_name_finds_its_readable_label_unless_it_is_shown_itself(tmp_path):
    def renamed(names):
        figure = style.forest("", "", names, zero_line=False).add_scatter(x=[1, 2], y=[0, 1])
        return data(figure, tmp_path, labels={"p_rag": "Ours"}).y_label.tolist()

    assert renamed(["P-RAG", "T-RAG"]) == ["Ours", "T-RAG"]
    assert renamed(["P-RAG", "p_rag"]) == ["P-RAG", "Ours"]


def test_renamed_categories_keep_their_places_and_their_counts(tmp_path):
    figure = px.histogram(x=["a", "b", "b", "c", "c", "c"])
    table = data(figure, tmp_path, labels={"a": "b", "b": "a", "c": "a"})
    assert table[["x", "x_label", "y"]].to_numpy().tolist() == [
        [0, "b", 1],
        [1, "a", 2],
        [2, "a", 3],
    ]
    boxes = go.Figure([go.Box(y=[1], name="a"), go.Box(y=[2], name="b")])
    table = data(boxes, tmp_path, labels={"a": "b"})
    assert table[["x", "x_label", "series"]].to_numpy().tolist() == [[0, "b", "b"], [1, "b", "b"]]


def test_a_series_is_recoloured_with_its_band_and_no_other_is(tmp_path):
    figure = style.new_figure("", "", "")
    table = pd.DataFrame({"layer": [0, 1], "gain": [2, 3], "low": [1, 0], "high": [4, 5]})
    style.banded_line(figure, table, "gain", "first", 0)
    style.banded_line(figure, table + 1, "gain", "second", 1)
    drawing = Drawing(figure, tmp_path, labels={"first": "Ours"}, colors={"Ours": "red"})
    (band,), (curve,) = drawing.outlines("patch", "#ff0000"), drawing.outlines("line2d", "#ff0000")
    assert curve[:, 1] == pytest.approx([2, 3], abs=1e-3)
    assert band[:, 1] == pytest.approx([4, 5, 0, 1], abs=1e-3)
    page = (tmp_path / "drawing.svg").read_text()
    assert style.BLUE.lower() not in page and style.VERMILION.lower() in page


def test_a_name_has_to_be_in_only_one_of_several_figures(tmp_path):
    figures = [line("One"), px.histogram(x=[1, 2])]
    path = wb.export(figures, tmp_path / "f.svg", labels={"One": "Uno"}, colors={"": "#123456"})
    assert "Uno" in path.read_text() and "#123456" in path.read_text()


@pytest.mark.parametrize(
    ("what", "name", "options", "message"),
    [
        (line(), "f.pdf", {"labels": {"frist": "x"}}, "Unknown label 'frist'.*first"),
        (line(), "f.html", {"labels": {"p_rag": "x"}}, "Unknown label 'p_rag'"),
        (line(), "f.pdf", {"colors": {"Loss": "red"}}, "Unknown series 'Loss'. Choose from: first"),
        (line(), "f.pdf", {"colors": {"first": "reddish"}}, "'reddish' is no colour"),
        (line(), "f.pdf", {"colors": ["red"]}, "colors is a dict"),
        (line(), "f.pdf", {"labels": {"first": None}}, "labels is a dict"),
        (line(), "f.pdf", {"columns": ["score"]}, "number of panels"),
        (
            line().update_traces(marker_color=[1, 2, 3]),
            "f.pdf",
            {"colors": {"first": "red"}},
            "each point",
        ),
        (pd.DataFrame({"a": [1]}), "f.tex", {"colors": {"a": "red"}}, "for figures"),
        (pd.DataFrame({"a": [1]}), "f.tex", {"labels": {"b": "c"}}, "Unknown label 'b'"),
        (pd.DataFrame({"a": [1]}), "f.tex", {"columns": ["b"]}, "Unknown column 'b'"),
    ],
)
def test_a_name_that_is_not_there_is_an_error(what, name, options, message, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.export(what, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
