import re
from dataclasses import replace
from html import escape, unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import workbench as wb
from probes._figure_layout import SOFT_BREAK, text_width, unwrapped, wrapped
from workbench.analysis.measures.comparison import compare_conditions
from workbench.analysis.results.table_result import TableResult
from workbench.viz.figures.collapse import token_map
from workbench.viz.figures.labels import readable

NASTY = "<script>alert(1)</script> $x$ 猫"


def rows(axis):
    return list(map(unwrapped, axis.ticktext))


def estimates(figure, name=None):
    """The value and the interval's ends that are drawn on each row."""
    drawn = {}
    for trace in figure.select_traces(lambda one: name in (None, unwrapped(one.name or ""))):
        if (errors := trace.error_x).array is not None:
            names = rows(figure.layout[(trace.yaxis or "y").replace("y", "yaxis")])
            ends = zip(trace.x, trace.y, errors.arrayminus, errors.array, strict=True)
            drawn |= {names[round(y)]: (x, x - minus, x + plus) for x, y, minus, plus in ends}
    return drawn


def wilson(hits):
    return pytest.approx((hits.mean(), *proportion_confint(hits.sum(), len(hits), method="wilson")))


@pytest.fixture(scope="module")
def answers():
    """Thirty unrelated questions under each arm, with the arms in another order than their table's."""
    rng = np.random.default_rng(0)
    lines = pd.DataFrame(
        [(arm, key, key) for arm in ("p_rag", "vanilla", "t_rag") for key in range(30)],
        columns=["condition", "id", "group"],
    )
    return lines.assign(
        **{name: rng.random(90) < 0.4 for name in ("has_answer", "exact_match")},
        **{name: rng.random(90) for name in ("token_f1", "nll")},
        outcome=rng.choice(["counterfactual", "original", "other"], 90),
        output="",
    )


@pytest.fixture(scope="module")
def arms(answers):
    references = {"vanilla": None, "t_rag": "vanilla", "p_rag": "vanilla"}
    table = compare_conditions(answers, references, "has_answer", ["exact_match", "token_f1"])
    return TableResult("arms", "Arms", (), table.reset_index(), answers)


def test_effects_show_the_tables_numbers(audit):
    drawn = estimates(audit.plot("nll"))
    table = audit.to_frame().set_index("condition").dropna(subset="nll_delta")
    table = table.rename(index=readable)[["nll_delta", "nll_delta_low", "nll_delta_high"]]
    assert set(drawn) == set(table.index)
    for name, values in drawn.items():
        assert values == pytest.approx(tuple(table.loc[name]))


def test_every_panel_of_a_table_has_all_its_rows(audit, arms):
    score, nll = audit.plot("effects").layout, audit.plot("nll").layout
    labels = rows(score.yaxis)
    assert labels == rows(nll.yaxis) == list(map(readable, audit.to_frame()["condition"]))
    assert not any("_" in label for label in labels)
    unmeasured = [labels[note.y] for note in nll.annotations if note.text == "not measured"]
    assert unmeasured == ["commonest answer", "best fixed answer"]

    layout = arms.plot().layout
    assert rows(layout.yaxis) == rows(layout.yaxis2) == ["no retrieval", "T-RAG", "P-RAG"]
    assert layout.yaxis2.domain[1] < layout.yaxis.domain[0]


def test_every_score_of_an_arm_has_its_interval(arms, answers):
    figure = arms.plot()
    for arm, lines in answers.groupby("condition"):
        for metric in ("has_answer", "exact_match"):
            assert estimates(figure, readable(metric))[readable(arm)] == wilson(lines[metric])
        f1 = lines["token_f1"]
        expected = f1.mean(), *stats.ttest_1samp(f1, 0).confidence_interval()
        assert estimates(figure, "word F1")[readable(arm)] == pytest.approx(expected)


def test_every_outcome_of_a_conflict_has_its_interval(arms, answers):
    table = arms.table.assign(memorisation_ratio=arms.table["score"])
    figure = TableResult("conflict", "Conflict", (), table, answers).plot()
    for arm, lines in answers.groupby("condition"):
        for outcome, name in (("counterfactual", "the passage's answer"), ("other", "neither")):
            assert estimates(figure, name)[readable(arm)] == wilson(lines["outcome"] == outcome)


def test_what_an_edit_is_compared_with_is_the_tables_share_with_an_interval():
    edits = wb.load_audit(Path(__file__).parents[1] / "formats/v2/audit-with-edits").edits
    for column, name in (("unedited", "without the edit"), ("control", "under another change")):
        drawn, shares = estimates(edits.plot(), name), edits.table[column].dropna()
        assert {row: ends[0] for row, ends in drawn.items()} == dict(shares.rename(readable))
        assert drawn and all(low < high for _, low, high in drawn.values())


def test_labels_are_plain_and_unknown_names_stay():
    assert readable("notext_scale_2") == "token \N{MULTIPLICATION SIGN} 2, no text"
    assert readable("pt_rag/all") == "PT-RAG, all replaced"
    assert (readable("other", of="adapters"), readable("other")) == ("another's adapters", "other")
    for name in ("my_control", "t_rag/mine", "scale_", "random_1", ""):
        assert readable(name) == name


@pytest.mark.parametrize(
    "text", ["one, two three " * 5, "a_b." * 20, "W" * 50, "猫" * 30, "<&>" * 20]
)
def test_wrapping_keeps_every_letter_and_splits_no_escape(text):
    lines = wrapped(escape(text), 100)
    assert "".join(map(unescape, lines.split(SOFT_BREAK))) == text
    assert text_width(lines) <= 100
    assert wrapped(lines, 100) == lines


@pytest.mark.parametrize(
    "name",
    ["overview", "tokens", "cosines", "effects", "nll", "stages", "training", "probes", "answers"],
)
def test_every_figure_has_data_and_titled_axes(name, audit):
    figure = audit.plot(name)
    assert figure.data
    assert all(axis.title.text for axis in figure.select_xaxes())


def test_a_collapsed_cloud_is_drawn_at_its_true_size():
    tokens = 100 * (np.eye(8)[0] + 1e-3 * np.random.default_rng(0).normal(size=(50, 8)))
    figure = token_map(wb.geometry(tokens))
    assert 1e-3 < np.abs(figure.data[-1].x).max() < 1e-2
    assert figure.layout.xaxis.range[1] > 1


@pytest.mark.parametrize("count", [2, 3])
def test_identical_and_few_tokens_are_one_point(count):
    result = wb.geometry(np.ones((count, 4)))
    assert not np.any(token_map(result, zoom=True).data[-1].x)
    assert result.plot().data


def test_users_text_stays_text_and_the_report_needs_no_network(audit, tmp_path):
    nasty = replace(
        audit,
        predictions=audit.predictions.assign(question=NASTY, output=NASTY),
        answer_frequencies=audit.answer_frequencies.assign(answer=NASTY),
        warnings=(NASTY,),
        setup={**audit.setup, "description": NASTY, "data_notes": [NASTY]},
    )
    report = nasty.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for page in (report, nasty._repr_html_()):
        assert "<script>alert" not in page
        assert "&lt;script&gt;alert(1)&lt;/script&gt; $x$ 猫" in page
    assert not re.search(r"<(script|link|img)[^<>]* (src|href)=", report.split("</head>")[1])
    assert "<script src" not in report[:2000]
    assert (
        "&lt;script&gt;alert(1)&lt;/script&gt; &#36;x&#36;"
        in nasty.plot("tokens").data[1].hovertext[0]
    )
    with pytest.raises(wb.WorkbenchError, match="already exists"):
        audit.report(tmp_path / "report.html")
