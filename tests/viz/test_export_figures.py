"""The files are read back with other tools: pypdf for PDF, and an XML parser for SVG."""

import json
import re
import socket
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import plotly.io as pio
import pytest
from matplotlib.font_manager import findSystemFonts, fontManager
from PIL import Image
from plotly.subplots import make_subplots
from pypdf import PdfReader

import workbench as wb
from workbench.viz.export.drawing.fonts import OLD_TEXT_ENGINE
from workbench.viz.figures import style

pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning:matplotlib")
NASTY = r"=1 <script>x</script> <b>$5 $6 7% %{x} a_b \ | é &amp;"


def line(title="Loss"):
    figure = style.new_figure(title, "step", "loss")
    return figure.add_scatter(x=[1, 2, 3], y=[3.0, 1.0, 20.0], name="first", mode="lines+markers")


def pdf_text(path):
    return " ".join(PdfReader(path).pages[0].extract_text().split())


def pdf_inches(path):
    box = PdfReader(path).pages[0].mediabox
    return box.width / 72, box.height / 72


def embedded_fonts(path):
    for font in PdfReader(path).pages[0]["/Resources"]["/Font"].values():
        assert font.get_object()["/Subtype"] == "/Type0"
        inner = font.get_object()["/DescendantFonts"][0].get_object()
        yield inner["/Subtype"], inner["/FontDescriptor"]["/FontFile2"].get_data()[:4]


class Drawing:
    """Reads an SVG as a reader would: positions become values by way of the tick labels."""

    def __init__(self, figure, folder, log_y=False, **options):
        path = wb.export(figure, folder / "drawing.svg", overwrite=True, **options)
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        self.axes = self.groups(ElementTree.parse(path, parser).getroot(), "axes_1")[0]
        self.log_y = log_y

    @staticmethod
    def groups(parent, pattern):
        return [node for node in parent.iter() if re.fullmatch(pattern, node.get("id", ""))]

    def ticks(self, letter):
        return {
            next(tick.iter(ElementTree.Comment)).text.strip().replace("\N{MINUS SIGN}", "-"): float(
                tick.find(".//{*}use").get(letter)
            )
            for tick in self.groups(self.axes, rf"{letter}tick_\d+")
        }

    def values(self, positions):
        columns = []
        for letter, column in zip("xy", np.transpose(positions), strict=True):
            ticks, log = self.ticks(letter), self.log_y and letter == "y"
            labels = np.array(list(ticks), dtype=float)
            fit = np.polyfit(list(ticks.values()), np.log10(labels) if log else labels, 1)
            columns.append(10 ** np.polyval(fit, column) if log else np.polyval(fit, column))
        return np.column_stack(columns)

    def outlines(self, kind, paint):
        return [
            self.values(np.array(re.findall(r"[ML] (\S+) (\S+)", path.get("d")), dtype=float))
            for group in self.groups(self.axes, rf"{kind}_\d+")
            for path in group.findall("{*}path")
            if paint in path.get("style", "") and path.get("clip-path")
        ]

    def markers(self):
        (group,) = self.groups(self.axes, r"PathCollection_\d+")
        uses = group.findall(".//{*}use")
        return self.values([(float(use.get("x")), float(use.get("y"))) for use in uses])


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **options):
        raise AssertionError("An export opened a socket or started a program.")

    monkeypatch.setattr(socket, "socket", refuse)
    monkeypatch.setattr(subprocess, "Popen", refuse)


def test_every_format_needs_no_browser_no_network_and_leaves_matplotlib_alone(tmp_path, offline):
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "pdf.fonttype": 3}):
        before = dict(dict.items(matplotlib.rcParams))
        for suffix in ("pdf", "svg", "png", "html"):
            wb.export(line(), tmp_path / f"f.{suffix}", width=3)
        assert dict(dict.items(matplotlib.rcParams)) == before
    assert pdf_inches(tmp_path / "f.pdf")[0] == 3
    assert ElementTree.parse(tmp_path / "f.svg").getroot().get("width") == "216pt"
    with Image.open(tmp_path / "f.png") as image:
        assert image.width == 1800
    page = (tmp_path / "f.html").read_text(encoding="utf-8")
    assert "plotly.js v" in page[:2000]
    assert not re.search(r"<[^<>]* src=", page.split("</head>")[-1] + page[:500])
    record = json.loads((tmp_path / "f.json").read_text())
    assert list(record["files"]) == ["f.pdf", "f.svg", "f.png", "f.html"]


def test_5000_points_a_heatmap_and_a_colour_bar_are_vectors_with_embedded_fonts(tmp_path):
    points = np.random.default_rng(0).normal(size=(5000, 2))
    cloud = go.Figure(go.Scattergl(x=points[:, 0], y=points[:, 1], mode="markers"))
    path = wb.export([cloud, px.imshow(points[:6])], tmp_path / "f.pdf")
    page = PdfReader(path).pages[0]
    assert not re.search(rb"/Subtype\s*/Image", path.read_bytes())
    assert b"\nBI" not in page.get_contents().get_data()
    assert page.get_contents().get_data().count(b" Do") >= 5000
    assert set(embedded_fonts(path)) == {("/CIDFontType2", b"\0\1\0\0")}


@pytest.mark.parametrize(
    ("venue", "width", "inches"),
    [
        ("acl", None, 7.7 / 2.54),
        ("acl", "full", 16 / 2.54),
        ("icml", "column", 3.25),
        ("neurips", "half", 2.64),
        ("ICLR", "full", 5.5),
    ],
)
def test_the_page_is_as_large_as_asked(venue, width, inches, tmp_path):
    path = wb.export(line(), tmp_path / "f.pdf", venue=venue, width=width, height=1.5)
    assert pdf_inches(path) == pytest.approx((inches, 1.5))


@pytest.mark.parametrize("log", [False, True])
def test_points_lines_intervals_and_shapes_are_drawn_where_the_figure_has_them(log, tmp_path):
    figure = line().update_traces(
        line_color="#ff0000", error_y={"array": [1, 2, 3], "arrayminus": [0.5, 0.25, 4]}
    )
    figure.add_scatter(x=[1, 2], y=[50, 60], visible="legendonly", line_color="#0000ff")
    figure.add_hline(y=7, line_color="#00ff00").add_vrect(x0=1.5, x1=2.5, fillcolor="#123456")
    figure.update_xaxes(range=[4, 0]).update_yaxes(type="log" if log else "linear")
    drawing = Drawing(figure, tmp_path, log_y=log)
    points = np.array([[1, 3], [2, 1], [3, 20]])
    assert drawing.markers() == pytest.approx(points, abs=1e-3)
    assert drawing.outlines("line2d", "#ff0000")[0] == pytest.approx(points, abs=1e-3)
    bars = np.array(drawing.outlines("LineCollection", "#ff0000"))
    assert bars[:, :, 1].ravel() == pytest.approx([2.5, 4, 0.75, 3, 16, 23], abs=1e-3)
    assert drawing.outlines("line2d", "#00ff00")[0].ravel() == pytest.approx([4, 7, 0, 7], abs=1e-3)
    assert set(drawing.outlines("patch", "#123456")[0][:, 0].round(3)) == {1.5, 2.5}
    assert drawing.ticks("x")["4.0"] < drawing.ticks("x")["0.0"]
    assert not drawing.outlines("line2d", "#0000ff")


@pytest.mark.parametrize(
    ("mode", "corners"),
    [
        ("group", [[0, 0, 0.4, 4], [1, -1, 1.4, 0]]),
        ("overlay", [[-0.4, 0, 0.4, 4], [0.6, -1, 1.4, 0]]),
        ("stack", [[-0.4, 1, 0.4, 5], [0.6, 1, 1.4, 2]]),
        ("relative", [[-0.4, 1, 0.4, 5], [0.6, -1, 1.4, 0]]),
    ],
)
def test_bars_stand_where_plotly_puts_them(mode, corners, tmp_path):
    figure = style.new_figure("", "", "").add_bar(y=[1, 2]).update_layout(barmode=mode)
    bars = Drawing(figure.add_bar(y=[4, -1], marker_color="red"), tmp_path).outlines(
        "patch", "fill: #ff0000"
    )
    assert np.array([[*bar.min(0), *bar.max(0)] for bar in bars]) == pytest.approx(
        np.array(corners), abs=1e-3
    )


def test_a_heatmaps_cells_have_their_places_and_colours(tmp_path):
    figure = style.new_figure("", "", "").add_heatmap(
        z=np.array([[0, 1.0], [-2, np.nan]]),
        x=[10, 20],
        zmid=0,
        colorscale=[[0, "#ff0000"], [0.4, "#00ff00"], [0.6, "#00ff00"], [1, "#0000ff"]],
        reversescale=True,
    )
    # Through JSON, arrays come back packed in base64.
    drawing = Drawing(pio.from_json(figure.to_json()), tmp_path)
    for paint, centre in (("#00ff00", [10, 0]), ("#0000ff", [10, 1])):
        (cell,) = drawing.outlines("QuadMesh", f"fill: {paint}")
        assert (cell.min(0) + cell.max(0)) / 2 == pytest.approx(centre, abs=1e-3)
    data = pd.read_csv(tmp_path / "drawing.csv").dropna(subset="value")
    assert data[["x", "y", "value"]].to_numpy().tolist() == [[10, 0, 0], [20, 0, 1], [10, 1, -2]]


def test_edited_words_reach_the_page(tmp_path):
    figure = line("H<sub>2</sub>O for $5").update_traces(name="_mine", showlegend=True)
    figure.update_xaxes(title_text="<b>epochs</b>", tickvals=[1, 3], ticktext=["early", "late"])
    figure.update_yaxes(tickformat=".0%", title_text="$5 or $6")
    figure.add_annotation(x=2, y=10, text="look here").update_layout(legend_title="runs")
    text = pdf_text(wb.export(figure, tmp_path / "f.pdf"))
    for words in ("for $5", "_mine", "epochs", "early", "1000%", "$5 or $6", "look here", "runs"):
        assert words in text
    assert "<" not in text


def test_panels_are_lettered_and_reflow_in_a_column(tmp_path):
    def places(name, **options):
        found = {}
        both = style.finished([line("One"), line("Two")], None)
        PdfReader(wb.export([both, line("Three")], tmp_path / name, **options)).pages[
            0
        ].extract_text(visitor_text=lambda text, at, *_: found.setdefault(text.strip(), at[4:]))
        return np.array([found[title] for title in ("(a) One", "(b) Two", "(c) Three")]).T

    x, y = places("full.pdf")
    assert (np.diff(x) > 100).all() and np.ptp(y) < 1
    x, y = places("column.pdf", width="column")
    assert (np.diff(y) < -100).all() and np.ptp(x) < 10
    x, y = places("two.pdf", columns=2)
    assert y[0] == pytest.approx(y[1], abs=1) and y[2] < y[0] - 100


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda f: f.add_violin(y=[1, 2]), "trace 1, which is a violin"),
        (lambda f: f.update_traces(line_shape="spline"), "line.shape='spline' of trace 0"),
        (lambda f: f.update_traces(marker_gradient_type="radial"), "marker.gradient.type"),
        (lambda f: f.update_traces(marker_symbol="bowtie"), "bowtie"),
        (lambda f: f.update_traces(marker_line_width=[1, 2, 3]), "a list as marker.line.width"),
        (lambda f: f.update_traces(stackgroup="a"), "stackgroup"),
        (lambda f: f.update_traces(x=["2024-01-01"] * 3), "dates on xaxis"),
        (lambda f: f.update_traces(x=[1, 2]), "2 x and 3 y"),
        (lambda f: f.update_traces(line_color="hsl(0, 50%, 50%)"), "hsl"),
        (lambda f: f.update_xaxes(rangeslider_visible=True), "rangeslider.visible of layout.xaxis"),
        (lambda f: f.update_xaxes(tickformat="~s"), "tickformat"),
        (lambda f: f.update_layout(barnorm="percent"), "barnorm"),
        (lambda f: f.update_layout(template_layout_barnorm="percent"), "barnorm"),
        (lambda f: f.update_layout(title_subtitle_text="more"), "title.subtitle.text"),
        (lambda f: f.update_layout(font_family="No Such Font"), "No Such Font"),
        (lambda f: f.update_layout(title_text="<u>a</u>"), "<u>"),
        (lambda f: f.update_layout(title_text=r"$\nosuch$"), "nosuch"),
        (lambda f: f.add_layout_image(source="data:,"), "images"),
        (lambda f: f.add_shape(type="path", path="M0,0L1,1"), "path"),
        (lambda f: f.add_scatter(y=[1], yaxis="y2"), "share an axis"),
        (lambda f: f.add_scatter(y=[1], xaxis="x2", yaxis="y2"), "overlap"),
        (lambda f: f.update(frames=[{}]), "animation"),
        (lambda f: f.update_xaxes(matches="y"), "matches='y'"),
    ],
)
def test_what_cannot_be_drawn_is_named_and_nothing_is_written(edit, named, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=f"{re.escape(named)}.*export to .html"):
        wb.export(edit(line()), tmp_path / "f.pdf")
    assert not list(tmp_path.iterdir())


def test_html_takes_other_traces_and_keeps_their_data_but_no_formulas(tmp_path):
    wb.export(go.Figure(go.Violin(y=[1.5, 2.5])), tmp_path / "f.html")
    assert pd.read_csv(tmp_path / "f.csv").value.tolist() == [1.5, 2.5]
    with pytest.raises(wb.WorkbenchError, match="MathJax"):
        wb.export(line(r"$\alpha$"), tmp_path / "g.html")


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (
            lambda f: f.update_traces(mode="text", text=["aaa", "bbb"], x=[1, 1], y=[1, 1]),
            "overlaps",
        ),
        (lambda f: f.update_layout(title_text="W" * 60), "cut off"),
        (lambda f: f.update_traces(y=[0, 1, 2]).update_yaxes(type="log"), "not above zero"),
        (
            lambda f: f.update_layout(showlegend=True, legend={"x": 1, "y": 1, "xanchor": "right"}),
            "legend lies over the data",
        ),
    ],
)
def test_a_flawed_page_is_warned_about(edit, complaint, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match=complaint):
        wb.export(edit(line()), tmp_path / "f.pdf")


def test_a_panel_that_borrows_its_neighbours_labels_gets_them_in_a_column(tmp_path):
    both = make_subplots(1, 2).add_traces(
        [go.Bar(y=["alpha"], x=[1], orientation="h")] * 2, 1, [1, 2]
    )
    both.update_layout(yaxis2_showticklabels=False)
    assert pdf_text(wb.export(both, tmp_path / "f.pdf")).count("alpha") == 1
    assert (
        pdf_text(wb.export(both, tmp_path / "g.pdf", width="column", columns=1)).count("alpha") == 2
    )


def test_line_breaks_for_a_narrow_screen_stay_off_the_page(tmp_path):
    title = "A title that is a good deal too long for the screen of a phone"
    figure = style.finished(line(title), None)
    assert figure.layout.title.text != title
    assert set(pd.read_csv(wb.export(figure, tmp_path / "f.csv")).title) == {title}
    renamed = wb.export(figure, tmp_path / "g.csv", labels={title: "Short"})
    assert set(pd.read_csv(renamed).title) == {"Short"}
    own = wb.export(line("two<BR>lines"), tmp_path / "h.csv")
    assert set(pd.read_csv(own).title) == {"two\nlines"}


def test_users_text_stays_literal(tmp_path):
    figure = style.forest(style.literal(NASTY), "x", [NASTY])
    table = pd.DataFrame({"score": [-2], "low": -3, "high": 0.5})
    style.add_estimates(figure, table, "score", style.literal(NASTY))
    assert pdf_text(wb.export(figure, tmp_path / "f.pdf", width="full")).count("=1 <script>") == 3
    assert NASTY in pdf_text(tmp_path / "f.pdf")
    row = pd.read_csv(tmp_path / "f.csv").query("mark == 'scatter'").iloc[0]
    assert row[["series", "y_label", "title"]].tolist() == ["'" + NASTY] * 3
    assert row[["x", "x_low", "x_high"]].tolist() == [-2, -3, 0.5]
    page = wb.export(figure, tmp_path / "f.html").read_text(encoding="utf-8")
    assert "<script>x" not in page
    # With layout.meta set, Plotly would replace this with nothing.
    assert "%{" not in figure.layout.title.text


@pytest.mark.skipif(
    not any("CJK" in path for path in findSystemFonts()), reason="No CJK font is installed."
)
def test_chinese_finds_a_font_that_is_embedded_as_what_the_pdf_says_it_is(tmp_path):
    known = list(fontManager.ttflist)
    path = wb.export(line("北京的猫 é"), tmp_path / "f.pdf")
    assert "北京的猫" in pdf_text(path)
    assert set(embedded_fonts(path)) == {("/CIDFontType2", b"\0\1\0\0")}
    assert b"LastResort" not in path.read_bytes()
    assert fontManager.ttflist == known


@pytest.mark.skipif(not OLD_TEXT_ENGINE, reason="This Matplotlib can shape text.")
def test_matplotlib_3_10_is_not_left_to_draw_hebrew_backwards(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Upgrade Matplotlib"):
        wb.export(line("שלום"), tmp_path / "f.png")


def test_a_character_without_a_font_is_an_error(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"U\+10FFF0.*fonts-noto"):
        wb.export(line("\U0010fff0"), tmp_path / "f.png")


def test_a_band_is_its_lines_interval_in_the_data(tmp_path):
    figure = style.new_figure("", "layer", "gain")
    table = pd.DataFrame({"layer": [0, 1], "gain": [2, 1 / 3], "low": [1, 0], "high": [4, 5]})
    style.banded_line(figure, table, "gain", "a", 0)
    data = pd.read_csv(wb.export(figure, tmp_path / "f.csv"))
    assert data[["x", "y", "y_low", "y_high"]].to_numpy().tolist() == [
        [0, 2, 1, 4],
        [1, 1 / 3, 0, 5],
    ]


def test_nothing_is_replaced_unasked(tmp_path):
    first = wb.export(line(), tmp_path / "f.pdf").read_bytes()
    with pytest.raises(wb.WorkbenchError, match=r"f.pdf already exists. Pass overwrite=True"):
        wb.export(line(), tmp_path / "f.pdf")
    assert wb.export(line(), tmp_path / "f.pdf", overwrite=True).read_bytes() == first
    other = line().update_traces(y=[7, 8, 9])
    with pytest.raises(wb.WorkbenchError, match=r"f.csv already exists"):
        wb.export(other, tmp_path / "f.svg")
    with pytest.warns(wb.WorkbenchWarning, match=r"no longer describe f.pdf"):
        wb.export(other, tmp_path / "f.svg", overwrite=True)
    assert list(json.loads((tmp_path / "f.json").read_text())["files"]) == ["f.svg"]


@pytest.mark.parametrize("name", ["summary.json", "summary.csv"])
def test_a_file_that_is_not_a_figures_is_never_taken_for_its_data(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(wb.WorkbenchError, match=f"{name} already exists and is not from a figure"):
        wb.export(line(), tmp_path / "summary.html", overwrite=True)


def test_a_failure_at_the_last_file_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    wb.export(line().update_traces(y=[7, 8, 9]), tmp_path / "f.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    replace = type(tmp_path).replace

    def full_disk(scratch, target):
        if target.suffix == ".html":
            raise OSError(28, "No space left on device")
        return replace(scratch, target)

    monkeypatch.setattr(type(tmp_path), "replace", full_disk)
    with pytest.raises(wb.WorkbenchError, match=r"nothing was exported.*No space"):
        wb.export(line(), tmp_path / "f.html", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("what", "name", "options", "message"),
    [
        (line(), "f.jpg", {}, "Unknown file type"),
        (line(), "f.pdf", {"venue": "nature"}, "acl, neurips"),
        (line(), "f.pdf", {"width": 600}, "in inches"),
        (line(), "f.pdf", {"width": "wide"}, "column, full"),
        ([line()] * 6, "f.pdf", {"width": 2, "columns": 6}, "no room"),
        (line(), "f.tex", {}, "not a table"),
        (pd.DataFrame({"a": [1]}), "f.pdf", {}, "exports to .tex"),
        ([], "f.pdf", {}, "empty"),
        ("text", "f.pdf", {}, "not a figure"),
    ],
)
def test_mistakes_are_explained(what, name, options, message, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.export(what, tmp_path / name, **options)


def test_a_point_between_named_ticks_gets_neither_name(tmp_path):
    figure = go.Figure(go.Scatter(x=[0, 0.25, 1, 1.3], y=[1, 2, 3, 4]))
    figure.update_xaxes(tickvals=[0, 1], ticktext=["mean", "real"])
    labels = pd.read_csv(wb.export(figure, tmp_path / "f.csv"))["x_label"]
    assert labels.fillna("").tolist() == ["mean", "", "real", ""]
