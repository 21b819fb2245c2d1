import csv
import html
import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import workbench as wb

TEXTS = [
    "<script>alert(1)</script>",
    "$5 or $6, 7% & a_b_c *d* `e` ~~f~~",
    r"a\|b | c\ [g](h) &amp;",
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    "'quoted",
    "é 北京",
]


def exported(table, path):
    return wb.export(table, path).read_text(encoding="utf-8")


def markdown_cells(text):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    return re.findall(r"<t[dh][^>e]*(?: style[^>]*)?>(.*)</t[dh]>", page)


def test_markdown_renders_to_the_same_text(tmp_path):
    cells = markdown_cells(exported(pd.DataFrame({"a|b": TEXTS}), tmp_path / "t.md"))
    assert not any("<" in cell for cell in cells)
    assert [html.unescape(cell) for cell in cells] == ["a|b", *(text.strip() for text in TEXTS)]


def test_csv_is_exact_runs_no_formula_and_can_be_undone(tmp_path):
    texts = [*TEXTS, 'two\nlines, "quoted"']
    values = -np.random.default_rng(0).random(len(texts))
    wb.export(pd.DataFrame({"=text": texts, "value": values}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        written, numbers = zip(*csv.reader(file), strict=True)
    assert not any(text.lstrip().startswith(tuple("=+-@")) for text in written)
    assert [text.removeprefix("'") for text in written] == ["=text", *texts]
    assert list(map(float, numbers[1:])) == values.tolist()


def test_latex_is_booktabs_with_escaped_text(tmp_path):
    table = pd.DataFrame(
        {"p_value": [3e-7, np.nan], "n": [1200, np.nan], "delta": [-0.25, 0.0]},
        index=pd.Index([r"<b> $5 7% & \ {x}", "[1] a--b | ~^#"], name="run"),
    )
    assert exported(table, tmp_path / "t.tex").splitlines()[1:] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"run & p\_value & n & delta \\",
        r"\midrule",
        r"\textless{}b\textgreater{} \$5 7\% \& \textbackslash{} \{x\} & $3.0 \times 10^{-7}$ & $1200$ & $-0.250$ \\",
        r"{[}1] a-{}-b \textbar{} \textasciitilde{}\textasciicircum{}\# &  &  & $0.000$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.9998, "0.9998"),
        (0.99999996, "0.99999996"),
        (-0.99996, "-0.99996"),
        (1.0, "1.000"),
        (0.0002, "0.00020"),
        (1e-30, "1.0e-30"),
        (0.0496, "0.0496"),
        (0.05, "0.050"),
        (0.12345, "0.123"),
        (-0.0, "0.000"),
        (7, "7"),
        (True, "True"),
    ],
)
def test_numbers_keep_their_meaning(value, text, tmp_path):
    assert markdown_cells(exported(pd.DataFrame({"v": [value]}), tmp_path / "t.md")) == ["v", text]


def test_an_index_and_nested_headings_are_kept(tmp_path):
    table = pd.DataFrame({"k": ["a", "a"], "v": [1, 3]}).groupby("k").agg(["min", "max"])
    assert exported(table, tmp_path / "t.csv").split("\n")[:2] == ["k,v min,v max", "a,1,3"]
    labelled = pd.DataFrame({"v": [1]}, index=["row"])
    assert "row,1" in exported(labelled, tmp_path / "u.csv")
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        wb.export(table, tmp_path / "t.csv")
