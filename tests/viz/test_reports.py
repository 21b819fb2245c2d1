"""What a report says has to be true of its result, whatever the verdict and whatever was left out."""

import html
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from statsmodels.stats.proportion import proportion_confint

import probes
import workbench as wb
from benchmarks import planted, planted_edits
from workbench.analysis.channels import decoding_inputs
from workbench.analysis.measures.comparison import compare_conditions
from workbench.viz.figures.labels import LABELS
from workbench.viz.reports.examination_findings import ExaminationFindings
from workbench.viz.reports.examination_report import examination_page
from workbench.viz.reports.parametric_findings import ParametricFindings
from workbench.viz.reports.parametric_report import parametric_page
from workbench.viz.reports.phrases import percent, signed, with_labels
from workbench.viz.reports.probing_findings import ProbingFindings
from workbench.viz.reports.sections import Caution

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
FORMATS = Path(__file__).parents[1] / "formats"
stored = cache(lambda name: wb.load_audit(FORMATS / name))


@cache
def read_by(reader, **options):
    """An audit whose truth is planted, with no language model, no NLL and no probes."""
    with patch.object(decoding_inputs, "crossed_targets", return_value=[]):
        return planted_edits.planted_audit(reader, 1, **options)


def said(findings):
    parts = [findings.headline, *findings.opening, *findings.certainty]
    return " ".join(parts)


def visible(page):
    """The text of a page, without what is folded away."""
    body = re.sub(r"(?s)<(script|details|pre)\b.*?</\1>", " ", page.split("<body>")[1])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def cautions(parts):
    return [part.text for part in parts if isinstance(part, Caution)]


@pytest.mark.parametrize(
    ("reader", "headline", "meaning"),
    [
        ("reads the bound fact", "The model uses the graph", "so the model reads that fact."),
        ("reads a bag of nodes", "The model uses the graph", "which value belongs to which fact"),
        ("is only damaged by a mismatch", "not shown to follow the facts", "may merely disturb"),
        ("ignores the graph", "is not shown to use the graph", "did not allow a test"),
    ],
)
def test_a_planted_reader_is_described_as_what_it_is(reader, headline, meaning):
    found = ExaminationFindings(read_by(reader))
    assert headline in found.headline
    assert len(found.opening) == 3
    assert meaning in found.opening[2]
    # A rule answered, without text, so there is no model to name and no likelihood to quote.
    assert "in place of the graph as text" in found.opening[0]
    assert not re.search(r"NLL|likelihood|None|\bnan\b|was trained", said(found) + found.paper_text)


def test_the_numbers_are_those_of_the_outputs():
    audit = read_by("reads the bound fact")
    right = audit.predictions.assign(right=lambda lines: lines["output"] == lines["answer"])
    right = right.pivot(index="id", columns="condition", values="right")
    real, swap = right["notext_real"], right["notext_graph_swap"]
    found = ExaminationFindings(audit)

    def shown(pattern, text):
        return float(re.search(pattern, text)[1].replace("\N{MINUS SIGN}", "-"))

    for text, pattern, expected in [
        (found.opening[0], r"answered (\d+) questions", len(real)),
        (found.opening[0], r"scored ([\d.]+)%", 100 * real.mean()),
        (found.opening[1], r"scored ([\d.]+)%", 100 * swap.mean()),
        (found.paper_text, r"a change of (\S+) points", 100 * (swap.mean() - real.mean())),
        (found.paper_text, r"([\d.]+)% under the swap", 100 * swap.mean()),
        (found.paper_text, r"([\d.]+)% of 80 outputs", 100 * audit.verdict.follows),
    ]:
        assert shown(pattern, text) == pytest.approx(expected, abs=0.051)


def test_use_without_the_edit_tests_is_not_called_reading():
    found = ExaminationFindings(read_by("reads the bound fact", interventions=()))
    assert "did not test whether the model reads the facts" in found.opening[2]
    assert not re.search("new value|constant prompt", found.paper_text)


@pytest.mark.parametrize(
    ("source", "evidence", "meaning"),
    [
        ("constant", "passages", "Probes found no trace of the passages"),
        ("graph encoded, ignored", "graph", "Probes can recover something of the graph"),
    ],
)
def test_an_unused_token_is_said_to_hold_only_what_it_does(source, evidence, meaning):
    found = ExaminationFindings(planted.planted_audit(source, 0, True, 100, evidence))
    assert found.opening[2].startswith(meaning)
    assert f"beside the {evidence} as text" in found.opening[0]
    assert "is not ruled out" in found.certainty[0]
    assert ("graph" in said(found) + found.paper_text) == (evidence == "graph")


def with_swap(audit, verdict, **swap):
    conditions = audit.conditions.copy()
    conditions.loc[audit.verdict.condition, list(swap)] = list(swap.values())
    return ExaminationFindings(
        replace(audit, conditions=conditions, verdict=replace(audit.verdict, **verdict))
    )


SURE = {"p_value": 0.001, "p_groups": 0.001}
NLL = {"nll_delta": 0.4, "nll_delta_low": 0.3, "nll_delta_high": 0.5, "nll_p_value": 0.001}


@pytest.mark.parametrize(
    ("verdict", "swap", "true", "untrue"),
    [
        ({}, {"delta": -0.01, **SURE}, "not over the 2 points", "could be chance"),
        ({}, {"delta": 0.1, "delta_low": 0.05, **SURE}, "a rise that", "not ruled out"),
        ({}, {"delta": -0.04, "p_value": 0.001, "p_groups": 0.2}, "p = 0.2)", "unlikely to be"),
        ({"used_by_nll": True}, NLL, "did make the right answer less likely", "does not count"),
        ({"label": "reads-something-else"}, {}, "Not sure enough to quote", "small at most"),
    ],
)
def test_a_marginal_swap_is_not_overstated(verdict, swap, true, untrue):
    text = said(with_swap(read_by("ignores the graph"), verdict, **swap))
    assert true in text
    assert untrue not in text


def test_a_loss_from_zeroing_the_token_is_explained_and_the_data_called_synthetic():
    audit = read_by("ignores the graph")
    assert audit.conditions.loc["notext_zero_token", "score"] == 0
    loss = 100 * audit.conditions.loc["notext_real", "score"]
    audit = replace(audit, setup={**audit.setup, "data_notes": wb.load_data("demo").notes})
    text = visible(examination_page(audit).html())
    assert f"Zeroing the token costs {loss:.1f} points, but that does not show" in text
    assert text.index("The data is synthetic") < text.index("The model answered")
    assert "questions of the synthetic data set" in text


@pytest.mark.parametrize("name", ["v1/audit", "v2/examination", "v1/parametric", "v2/parametric"])
def test_a_stored_result_gets_a_page_that_stands_alone(name):
    result = stored(name)
    report = (parametric_page if "parametric" in name else examination_page)(result)
    page = report.html()
    text = visible(page)
    assert not result.verdict.conclusive
    assert report.headline.startswith("Inconclusive")
    assert re.search("is inconclusive|does not settle", report.paper_text)
    assert ("Release 0.1.0 computed" in text) == name.startswith("v1")
    assert ("The data is synthetic" in text) == (result.setup["data"] == "demo")
    places = [text.index(part) for part in (report.headline, "How sure", "What to do", "Warning:")]
    assert places[0] < places[1] < min(places[2:])
    assert result.verdict.advice.splitlines()[-1] in html.unescape(page)
    # The one code name that is left says what the score is called in the files.
    assert {word for word in re.findall(r"\w+_\w+", text) if word in LABELS} <= {"has_answer"}
    assert not re.search(r"\bnan\b", text)
    for term in ("NLL", "p", "95% interval", "Points", "Cosine"):
        assert page.count(f"<dt>{term}</dt>") == 1
    given = cautions([*report.cautions, *(part for one in report.sections for part in one.parts)])
    assert {with_labels(warning) for warning in result.warnings} <= set(given)
    # So that a swipe over a figure scrolls the page.
    body = page.split("<body>")[1]
    assert body.count('"dragmode":false') == body.count("Plotly.newPlot") > 3


def test_a_warning_stands_beside_what_it_concerns():
    cut = "Outputs hit max_new_tokens under notext_real (50%), which can hide a late answer."
    probed, unknown = "No probe could test whether the token holds the graph.", "Something new."
    report = examination_page(
        replace(read_by("ignores the graph"), warnings=(cut, probed, unknown))
    )
    placed = {one.title: cautions(one.parts) for one in report.sections if one.has_cautions}
    assert placed == {
        "What changes the score?": [
            "Outputs hit the length limit under own evidence with no text (50%), which can hide a "
            "late answer."
        ],
        "What can be read from the soft token?": [probed],
    }
    assert cautions(report.cautions) == [unknown]


def outcomes(right, nll=None):
    """A table and its predictions, where each condition gets the first so many of 200 questions right."""
    noise = np.random.default_rng(0).normal(0, 0.1, (len(right), 200))
    lines = pd.concat(
        pd.DataFrame(
            {
                "condition": name,
                "id": range(200),
                "group": range(200),
                "output": "",
                "has_answer": (np.arange(200) < count) * 1.0,
                "nll": (nll or {}).get(name, 1.0) + noise[place],
            }
        )
        for place, (name, count) in enumerate(right.items())
    )
    references = dict.fromkeys(right, next(iter(right))) | {next(iter(right)): None}
    table = compare_conditions(lines, references, "has_answer", []).reset_index()
    return {"table": table, "predictions": lines}


def scripted(arms=(0, 120, 20, 160), label="document-specific", adapters=(60, 10, 0), nll=None):
    audit = stored("v2/parametric")
    names = ("vanilla", "t_rag", "p_rag", "pt_rag", "dyp_rag", "dypt_rag")
    specificity = outcomes(dict(zip(("own", "other", "none"), adapters, strict=True)), nll)
    return ParametricFindings(
        replace(
            audit,
            arms=replace(audit.arms, **outcomes(dict(zip(names, arms, strict=False)))),
            specificity=replace(audit.specificity, label=label, **specificity),
            findings=audit.findings[~audit.findings["finding"].str.contains("DyP")],
        )
    )


@pytest.mark.parametrize(
    ("arms", "headline", "ranking"),
    [
        ((0, 120, 20, 160), "Text plus adapters scored highest", "none of these gaps is likely"),
        (
            (0, 160, 20, 157),
            "Text alone scored highest, but the lead could be chance",
            "the lead over text plus adapters could be chance",
        ),
        (
            (0, 160, 20, 160),
            "A tie for the highest score: text alone; text plus adapters",
            "80% with text alone (T-RAG) and with text plus adapters (PT-RAG), against 10%",
        ),
        ((90, 20, 20, 20), "The model scored highest without any passages", "45% with no passages"),
        (
            (0, 0, 0, 0),
            "Every way of giving the passages scored the same as giving none",
            "0% in every case",
        ),
        (
            (0, 120, 20, 100, 0, 180),
            "Text plus generated adapters scored highest",
            "90% with text plus generated adapters (DyPT-RAG), against 60% with text alone",
        ),
    ],
)
def test_the_opening_says_which_arm_won(arms, headline, ranking):
    found = scripted(arms)
    assert found.headline == headline
    assert ranking in found.opening[1]
    assert ("enerated" in said(found) + found.paper_text) == (len(arms) == 6)


def test_the_best_arms_lead_has_its_own_test():
    text = scripted((0, 160, 20, 157)).paper_text
    low, high = proportion_confint(160, 200, method="wilson")
    assert f"80% ({low:.1%} to {high:.0%}) with text alone" in text
    assert re.search(rf"next by \+1.5 points \([^)]*p = {binomtest(0, 3).pvalue}\)", text)


@pytest.mark.parametrize(
    ("label", "adapters", "nll", "opening", "conclusion"),
    [
        ("document-specific", (60, 10, 0), {}, "fell from 30% to 5%", "passages by score."),
        ("document-specific", (60, 59, 0), {"other": 2}, "(NLL) alone", "by NLL, but not shown"),
        ("generic", (60, 60, 0), {}, "Adapters raise the score, but", "not shown to be specific"),
        ("generic", (0, 0, 0), {"none": 2}, "(by NLL alone)", "not shown to be specific"),
        ("inert", (0, 0, 0), {}, "not shown to help", "not shown to be specific"),
    ],
)
def test_the_opening_says_what_the_adapters_verdict_rests_on(
    label, adapters, nll, opening, conclusion
):
    found = scripted(label=label, adapters=adapters, nll=nll)
    assert opening in found.opening[2]
    assert conclusion in found.paper_text


@pytest.mark.parametrize(
    ("signal", "baseline", "headline", "next_step"),
    [
        (3, False, "can be decoded from the model's activations", "--words"),
        (0, False, "is not shown to be decodable from", "Add texts"),
        (3, True, "can be decoded beyond the words", "wb.steer"),
    ],
)
def test_a_probing_study_claims_only_what_it_found(signal, baseline, headline, next_step):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    features = rng.normal(size=(60, 4)) + signal * labels[:, None]
    words = rng.normal(size=(60, 2)) if baseline else None
    sweep = probes.sweep({"blocks.3.hook_resid_post": features}, labels, baseline=words)
    found = ProbingFindings(sweep)
    assert headline in found.headline
    assert next_step in str(found.next_steps)
    assert ("output of layer 3" in found.opening[2]) == bool(signal)
    accuracy = (sweep.predictions["prediction"] == labels).mean()
    assert f"scored {accuracy:.3f} in accuracy" in found.paper_text("a model.")


def test_rounding_never_makes_a_share_all_or_none():
    assert list(map(percent, (0, 0.0004, 0.5, 0.9996, 1))) == [
        "0%",
        "<0.1%",
        "50%",
        ">99.9%",
        "100%",
    ]
    assert (signed(-0.01), signed(0.26)) == ("0.0", "+0.3")


def test_keywords_and_quoted_text_keep_their_names():
    sentence = "Under p_rag (\"zero_token\"), pass metric='balanced_accuracy' or max_new_tokens=9."
    assert with_labels(sentence) == sentence.replace("p_rag", "P-RAG")


def test_a_report_replaces_a_file_only_when_asked(tmp_path):
    audit, path = read_by("ignores the graph"), tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(wb.WorkbenchError, match=r"already exists.*overwrite=True"):
        audit.report(path)
    assert path.read_text() == "mine"
    assert audit.report(path, overwrite=True) == path
    assert "How sure is this?" in path.read_text(encoding="utf-8")


def test_a_printed_verdict_is_short_and_a_notebook_keeps_every_reason():
    audit = read_by("reads the bound fact")
    lines = repr(audit.verdict).splitlines()
    assert len(lines) <= 14
    assert any(line.endswith(f" {audit.verdict.follows:.0%}") for line in lines)
    assert all(html.escape(reason) in audit._repr_html_() for reason in audit.verdict.reasons)
