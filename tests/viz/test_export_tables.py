import csv
import html
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import workbench as wb
from workbench.analysis.results.table_result import TableResult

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


@pytest.fixture(scope="module")
def arms():
    rows = [
        ("vanilla", None, 0.1, 0.05, 0.2, np.nan, np.nan, np.nan, np.nan, np.nan),
        ("p_rag", "vanilla", 0.5, 0.4, 0.6, 0.4, -0.25, 0.7, 3e-7, 1e-6),
    ]
    names = "condition reference score low high delta delta_low delta_high p_holm p_groups"
    table = pd.DataFrame(rows, columns=names.split()).assign(output_tokens=[3.5, 4.5])
    return TableResult("arms", "Arms", (), table)


def test_a_results_table_has_plain_names_and_each_interval_by_its_estimate(arms, tmp_path):
    assert np.reshape(markdown_cells(exported(arms, tmp_path / "t.md")), (3, 4)).tolist() == [
        [
            "Condition",
            "Score (contains the answer) [95% CI]",
            "Change in score vs. no retrieval [95% CI]",
            "p (Holm)",
        ],
        ["no retrieval", "0.100 [0.050, 0.200]", "", ""],
        ["P-RAG", "0.500 [0.400, 0.600]", "0.400 [-0.250, 0.700]", "3.0e-7"],
    ]
    assert (
        r"P-RAG & $0.500$ $[0.400, 0.600]$ & $0.400$ $[-0.250, 0.700]$ & $3.0 \times 10^{-7}$ \\"
        in exported(arms, tmp_path / "t.tex")
    )


def test_the_csv_and_the_frame_keep_every_column_and_code_name(arms, tmp_path):
    whole = pd.read_csv(wb.export(arms, tmp_path / "t.csv", columns=2))
    assert list(whole) == list(arms.table) and whole.condition.tolist() == ["vanilla", "p_rag"]
    assert markdown_cells(exported(arms.to_frame(), tmp_path / "t.md"))[:11] == list(arms.table)


def test_columns_and_labels_choose_and_rename(arms, tmp_path):
    labels = {"p_rag": "Ours & co", "no retrieval": "none", "score": "Accuracy"}
    columns = ["condition", "reference", "output_tokens", "score"]
    path = wb.export(arms, tmp_path / "t.md", columns=columns, labels=labels)
    assert np.reshape(markdown_cells(path.read_text()), (3, 4)).tolist() == [
        ["Condition", "Against", "Output tokens", "Accuracy [95% CI]"],
        ["none", "", "3.500", "0.100 [0.050, 0.200]"],
        ["Ours &amp; co", "none", "4.500", "0.500 [0.400, 0.600]"],
    ]
    with pytest.raises(wb.WorkbenchError, match="Unknown column 'scor'"):
        wb.export(arms, tmp_path / "u.md", columns=["scor"])


def test_the_test_over_groups_is_shown_where_it_overrules_holms(arms, tmp_path):
    doubtful = replace(arms, table=arms.table.assign(p_groups=[np.nan, 0.3]))
    cells = markdown_cells(exported(doubtful, tmp_path / "t.md"))
    assert (cells[4], cells[-1]) == ("p (by group)", "0.300")


def test_a_users_names_stay_and_an_interval_skips_the_deviation(tmp_path):
    row = {"condition": "real", "mean": 0.5, "std": 0.1, "low": 0.2, "high": 0.8}
    scores = TableResult("study_scores", "", (), pd.DataFrame([row]))
    cells = markdown_cells(exported(scores, tmp_path / "t.md"))
    assert cells[3:] == ["real", "0.500 [0.200, 0.800]", "0.100"]


def test_a_table_that_cannot_fit_is_warned_about(arms, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="inches too wide"):
        wb.export(arms, tmp_path / "t.tex", width=2)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed.")
@pytest.mark.filterwarnings("error:The table is")
def test_latex_finds_that_the_tables_fit(arms, audit, tmp_path):
    asked = [(arms, 3.9), (arms, 5.5), (audit, 5.5), (audit.decoding, 5.5), (audit.edits, 6.3)]
    lines = [r"\documentclass[11pt]{article}\usepackage{booktabs}\begin{document}"]
    for number, (result, inches) in enumerate(asked):
        wb.export(result, tmp_path / f"{number}.tex", width=inches)
        lines.append(rf"\sbox0{{\input{{{number}}}\unskip}}\typeout{{WIDTH \the\wd0}}")
    (tmp_path / "paper.tex").write_text("\n".join([*lines, r"\end{document}"]))
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log
    for points, (_, inches) in zip(re.findall(r"WIDTH ([\d.]+)", log), asked, strict=True):
        assert float(points) <= 72.27 * inches
