import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import workbench as wb
from probes.paired import Estimate
from tests.tiny import COLOURS, tiny_lm
from workbench.analysis.audits.dynamic import Dynamic
from workbench.analysis.audits.published_findings import (
    _doubt_about,
    above_zero,
    compared,
    near_zero,
)
from workbench.analysis.measures.cautions import cut_notes
from workbench.analysis.measures.donors import articles, unrelated_donors
from workbench.analysis.measures.scores import passage_scores
from workbench.analysis.questions.use import Answerer
from workbench.analysis.results.parametric_result import disagreements
from workbench.cli import main
from workbench.core.errors import AuditWarning
from workbench.data.evidence import PASSAGES
from workbench.data.records import QuestionAnswer
from workbench.lm.lora import Adapter
from workbench.parametric.bank import Bank

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


@pytest.mark.parametrize(
    ("output", "answers", "expected"),
    [
        ("It is the Roman Catholic Church.", ["Catholic Church", "Church"], [1, 0, 4 / 7]),
        ("church", ["Catholic Church", "Church"], [1, 1, 1]),
        ("New Jersey", ["New York"], [0, 0, 0.5]),
        ("female", ["male"], [0, 0, 0]),
        ("yes, no doubt", ["no"], [0, 0, 0.5]),
        ("", ["x"], [0, 0, 0]),
    ],
)
def test_hand_worked_scores(output, answers, expected):
    assert [
        score(output, answers) for score in passage_scores([answers]).values()
    ] == pytest.approx(expected)


def test_naming_every_label_does_not_score_twice():
    has_answer = passage_scores([("true",), ("false",)] * 2)["has_answer"]
    assert [has_answer("false, not true", [label]) for label in ("true", "false")] == [0, 1]


@pytest.mark.parametrize(
    ("output", "labels", "named"),
    [
        ("Yes", "true|false", "true"),
        (":\n\nNo, that is not so.", "true|false", "false"),
        ("REFUTES", "true|false|unknown", "false"),
        ("Not enough info.", "true|false|unknown", "unknown"),
        ("Maybe, but it is false.", "true|false", "false"),
        ("True.", "Yes|No", "Yes"),
        ("yes", "SUPPORTS|REFUTES", "SUPPORTS"),
        ("The claim is not true.", "true|false", "false"),
        ("No doubt it is true.", "true|false", "true"),
        ("Vamek has no pet.", "true|false", None),
        ("false, although partly true", "true", None),
        ("yes", "support|counter", None),
        ("", "true|false", None),
    ],
)
def test_a_ruling_counts_in_any_wording(output, labels, named):
    has_answer = passage_scores([(label,) for label in labels.split("|")] * 2)["has_answer"]
    right = [label for label in labels.split("|") if has_answer(output, [label])]
    assert right == ([named] if named else [])


def test_outputs_without_a_label_and_constant_arms_are_noted(chat_lm, demo, bank, monkeypatch):
    claims = [replace(e, answers=("false" if n else "true",)) for n, e in enumerate(demo[:4])]
    place, run = {example.id: n for n, example in enumerate(claims)}, chat_lm.run

    def said(row):
        if row.evidence:
            return claims[place[row.id]].answers[0]
        outputs = ["yes", "Yes", "true", "Yes."] if row.adapters else ["true", "hm", "no", "no"]
        return outputs[place[row.id]]

    monkeypatch.setattr(
        chat_lm,
        "run",
        lambda rows, **_: run(rows, max_new_tokens=0).assign(output=list(map(said, rows))),
    )
    result = wb.adapters.transfer(chat_lm, {"claims": claims, "questions": demo[:4]}, bank)
    assert result.table.score[:4].tolist() == [0.75, 1, 0.25, 1]
    few, unnamed, constant = (note for note in result.notes if "Transfer to claims" in note)
    assert "independent groups" in few
    assert unnamed.endswith("no label (false, true), and so count as wrong, under vanilla (25%).")
    assert 'the same answer under p_rag ("true").' in constant


def test_every_arm_with_more_than_a_few_cuts_is_named():
    table = pd.DataFrame(
        {"condition": list("abc"), "output_cut": [0.76, 0.18, 0.01], "evidence_cut": [0, 0, 0.004]}
    )
    passages, outputs = cut_notes(table.set_index("condition"), PASSAGES)
    assert "under c (0.4%)." in passages
    assert "under a (76%), b (18%), which" in outputs


def test_an_audit_warns_once_of_each_caution_also_when_reopened(
    chat_lm, demo, text_encoder, tmp_path
):
    pair = QuestionAnswer(demo[0].question, demo[0].answers[0])
    leaky = replace(demo[0].passages[0], pairs=(pair,))
    options = {
        "bank": wb.parameterize(chat_lm, [leaky, *demo[:5].passages[1:]], steps=1),
        "hypernetwork_steps": 0,
        "stress": "transfer",
        "transfer": {"again": demo[:5]},
        "max_new_tokens": 1,
        "text_encoder": text_encoder,
    }
    for _ in range(2):
        with pytest.warns(wb.WorkbenchWarning) as caught:
            audit = wb.audit_parametric(chat_lm, demo[:5], out=tmp_path, **options)
        warned = [str(own.message) for own in caught if own.category is AuditWarning]
        assert warned == list(audit.warnings)
    for start in (
        "Outputs hit max",
        "The adapters were trained on 1",
        "Transfer to again: Outputs",
    ):
        assert any(message.startswith(start) for message in warned)
    verdict = audit.verdict
    public = {name: getattr(verdict, name) for name in dir(verdict) if not name.startswith("_")}
    assert audit.summary()["verdict"] == public | {"reasons": list(verdict.reasons)}
    assert repr(verdict).startswith("Inconclusive: the examples form only 4 independent groups")
    assert f"\nVerdict: {audit.specificity.label}\n" in repr(verdict)


def test_f1_and_has_answer_disagree_both_ways():
    table = pd.DataFrame(
        {"has_answer": [1, 1, 0, 0], "token_f1": [1, 0.2, 0.5, 0], "id": list("abcd")}
    )
    found = disagreements(table.assign(condition="", question="", answer="", output=""))
    assert dict(zip(found.id, found.kind, strict=True)) == {
        "b": "right, low F1",
        "c": "wrong, high F1",
    }


@pytest.mark.parametrize(
    ("low", "high", "above", "near"),
    [
        (0.1, 0.3, "replicated", "not replicated"),
        (-0.04, 0.04, "unresolved", "replicated"),
        (-0.2, -0.01, "not replicated", "unresolved"),
    ],
)
def test_a_findings_status_follows_its_interval(low, high, above, near):
    assert (above_zero(Estimate(0, low, high)), near_zero(Estimate(0, low, high))) == (above, near)


@pytest.fixture
def asked(monkeypatch):
    """The rows of every condition that an analysis runs."""
    seen, outcomes = {}, Answerer.outcomes
    monkeypatch.setattr(
        Answerer,
        "outcomes",
        lambda self, conditions: seen.update(conditions) or outcomes(self, conditions),
    )
    return seen


def test_each_arm_gets_its_own_evidence_and_the_judge_is_heard(chat_lm, demo, bank, asked):
    dynamic = Bank(
        replace(adapter, _key=adapter._key + "d", weight=0.5) for adapter in bank.values()
    )
    result = wb.adapters.arms(
        chat_lm,
        demo,
        bank,
        dynamic=dynamic,
        judge=lambda question, answers, output: "color" in question,
        max_new_tokens=2,
    )
    text, count = "\n".join(map(str, demo[0].passages)), len(demo[0].passages)
    assert {
        name: (rows[0].evidence, [adapter.weight for adapter in rows[0].adapters])
        for name, rows in asked.items()
    } == {
        "vanilla": ("", []),
        "t_rag": (text, []),
        "p_rag": ("", [1] * count),
        "pt_rag": (text, [1] * count),
        "dyp_rag": ("", [0.5] * count),
        "dypt_rag": (text, [0.5] * count),
    }
    alone = chat_lm.run(asked["pt_rag"], max_new_tokens=0).nll.mean()
    assert result.table.set_index("condition").nll["pt_rag"] == pytest.approx(alone, rel=1e-4)
    assert set(result.table.judged) == {np.mean(["color" in example.question for example in demo])}
    with pytest.raises(wb.WorkbenchError, match="True or False"):
        wb.adapters.arms(chat_lm, demo[:4], bank, judge=lambda *_: "no", max_new_tokens=1)


def test_noise_replaces_the_right_passages_with_other_articles(chat_lm, demo, bank, asked):
    wb.adapters.noise(chat_lm, demo, bank, max_new_tokens=1)
    for line, example in enumerate(demo):
        rest = len(example.passages) - 1
        for level, kept in {
            "clean": [True] * (rest + 1),
            "last": [True] * rest + [False],
            "first": [False] + [True] * rest,
            "all": [False] * (rest + 1),
        }.items():
            row = asked[f"pt_rag/{level}"][line]
            given = [bank.passages[adapter.id] for adapter in row.adapters]
            assert [passage.title == example.group for passage in given] == kept
            assert row.evidence == "\n".join(map(str, given))


def test_conflict_counts_the_answer_named_first(chat_lm, demo, bank, monkeypatch):
    edited = {example.id: example.counterfactual.answers[0] for example in demo}
    said = {
        e.id: [f"{edited[e.id]}, not {e.answers[0]}", edited[e.id], e.answers[0], "no idea"][n % 4]
        for n, e in enumerate(demo)
    }
    run = chat_lm.run
    monkeypatch.setattr(
        chat_lm,
        "run",
        lambda rows, **_: run(rows, max_new_tokens=0).assign(output=[said[row.id] for row in rows]),
    )
    result = wb.adapters.conflict(chat_lm, demo, bank)
    assert result.table.loc[
        0, ["counterfactual", "original", "other", "memorisation_ratio"]
    ].tolist() == pytest.approx([5 / 9, 2 / 9, 2 / 9, 2 / 7])


def test_a_donor_shares_no_article_and_no_text(demo):
    retitled = [
        replace(demo[0], id=str(n), passages=(wb.Passage(str(n), "One text.", title=f"Title {n}"),))
        for n in range(4)
    ]
    with pytest.raises(wb.WorkbenchError, match="shares an article"):
        unrelated_donors(wb.Dataset(retitled), np.random.default_rng(0))
    for seed in range(20):
        donors = unrelated_donors(demo, np.random.default_rng(seed))
        assert not any(
            articles(example.passages) & articles(demo[donor].passages)
            for example, donor in zip(demo, donors, strict=True)
        )


@pytest.fixture(scope="module")
def learnable():
    """Facts that a tiny model's adapters can hold: each passage's pair teaches one colour."""
    lm, examples = tiny_lm(chat=True, initializer_range=0.1), []
    for number in range(16):
        colour = COLOURS[number % 4]
        passage = wb.Passage(
            f"p{number}", f"item {number} is {colour}", pairs=(QuestionAnswer("which?", colour),)
        )
        examples.append(
            wb.Example(
                str(number), f"what colour is item {number}?", (colour,), passages=(passage,)
            )
        )
    return lm, examples, wb.parameterize(lm, examples, steps=25, learning_rate=0.01, rank=8)


def test_a_bank_that_holds_its_passages_is_document_specific(learnable):
    result = wb.adapters.specificity(*learnable, max_new_tokens=2)
    assert result.table.condition.tolist() == ["own", "other", "mean", "random", "none"]
    assert (result.label, result.document_specific) == ("document-specific", True)


@pytest.mark.parametrize(("strength", "label"), [(1.0, "generic"), (1e-4, "inert")])
def test_one_shared_adapter_plus_noise_is_not(learnable, strength, label):
    lm, examples, trained = learnable
    shared = wb.adapters.merge(trained.values(), weights=[strength / 16] * 16)
    torch.manual_seed(0)
    planted = Bank(
        Adapter._holding(
            key,
            f"{key}{label}",
            {
                m: own._replace(b=own.b + 0.2 * own.b.std() * torch.randn_like(own.b))
                for m, own in shared.factors().items()
            },
            shared._base,
        )
        for key in trained
    )
    result = wb.adapters.specificity(lm, examples, planted, max_new_tokens=2)
    assert (result.label, result.document_specific) == (label, False)
    assert wb.adapter_similarity(planted).common_share.min() > 0.8


def test_the_command_writes_resumes_and_reopens(chat_lm, text_encoder, tmp_path, capsys):
    chat_lm.hf_model.save_pretrained(tmp_path / "lm")
    chat_lm.tokenizer.save_pretrained(tmp_path / "lm")
    out = tmp_path / "out"
    common = [
        "parametric",
        "--model",
        str(tmp_path / "lm"),
        "--limit",
        "5",
        f"--set=text_encoder={text_encoder}",
    ]
    command = [*common, "--set=steps=1", "--hypernetwork-steps", "1", "--out", str(out)]
    assert main(command) == 0
    printed = capsys.readouterr().out
    summary, audit = (
        json.loads((out / "summary.json").read_text(), parse_constant=pytest.fail),
        wb.load_audit(out),
    )
    assert list(summary["arms"]) == ["vanilla", "t_rag", "p_rag", "pt_rag", "dyp_rag", "dypt_rag"]
    assert list(summary["stress"]) == ["noise", "conflict", "transfer"]
    assert audit.summary() == summary
    assert [
        "unresolved (hypernetwork" in row["status"]
        for row in summary["findings"]
        if "DyP" in row["finding"]
    ] == [True] * 2
    assert summary["costs"]["p_rag"]["bytes_per_passage"] == 4 * 2 * 3 * 2 * (32 + 48)
    assert "Published findings" in (out / "report.html").read_text(encoding="utf-8")
    assert main(command) == 0
    assert capsys.readouterr().out == printed
    assert main([*command, "--top-k", "1"]) == 2
    assert "options.top_k (3 there, 1 now)" in capsys.readouterr().err
    reuse = [
        "--adapters",
        str(out / "bank"),
        "--hypernetwork-steps",
        "0",
        "--stress",
        "none",
        "--out",
        str(tmp_path / "again"),
    ]
    assert main([*common, *reuse]) == 0
    assert wb.load_audit(tmp_path / "again").arms.table.nll.tolist() == pytest.approx(
        audit.arms.table.nll[:4].tolist(), rel=1e-4
    )


def test_bad_data_is_refused_before_any_training(chat_lm, demo, toy, tmp_path):
    one_article = [replace(demo[0], id=str(number)) for number in range(4)]
    for data, options, message in [
        (toy, {}, "have no passages"),
        (demo[:2], {}, "Too few examples"),
        (one_article, {}, "shares an article"),
        (demo, {"stress": ["nosie"]}, "Unknown stress test"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.audit_parametric(chat_lm, data, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_model_judge_rules_by_its_likelier_reply(chat_lm, demo, bank, monkeypatch):
    judge = tiny_lm(chat=True)
    monkeypatch.setattr(
        judge,
        "run",
        lambda rows, **_: pd.DataFrame(
            {"nll": [float(("color" in row.question) != (row.answer == "Yes")) for row in rows]}
        ),
    )
    table = wb.adapters.arms(chat_lm, demo, bank, judge=judge, max_new_tokens=1).predictions
    assert table.judged.tolist() == table.question.str.contains("color").tolist()
    assert table.judged.nunique() == 2


def test_an_edited_judge_does_not_get_the_old_rulings(chat_lm, demo, bank, text_encoder, tmp_path):
    options = {
        "bank": bank,
        "hypernetwork_steps": 0,
        "stress": [],
        "max_new_tokens": 1,
        "text_encoder": text_encoder,
        "out": tmp_path,
    }
    for _ in range(2):
        assert (
            wb.audit_parametric(
                chat_lm, demo[:5], judge=lambda *_: True, **options
            ).arms.table.judged.min()
            == 1
        )
    with pytest.raises(wb.WorkbenchError, match="another judge"):
        wb.audit_parametric(chat_lm, demo[:5], judge=lambda *_: False, **options)


def test_leaks_cuts_and_other_texts_in_a_bank_are_reported(chat_lm, demo):
    example = demo[0]
    leaky = replace(
        example.passages[0], pairs=(QuestionAnswer(example.question, example.answers[0]),)
    )
    bank = wb.parameterize(chat_lm, [leaky, *demo.passages[1:]], steps=5, max_passage_tokens=3)
    with pytest.warns(
        wb.WorkbenchWarning, match=f"trained on 1 of the evaluation questions: {example.id}"
    ):
        notes = " ".join(wb.adapters.arms(chat_lm, demo, bank, max_new_tokens=1).notes)
    assert f"{len(bank)} of {len(bank)} passages were cut" in notes
    assert "hit max_new_tokens" in notes
    with pytest.raises(wb.WorkbenchError, match="other texts of the same ids"):
        bank.of([replace(leaky, text="Something else.")])


@pytest.mark.parametrize(
    ("gains", "status", "needed"),
    [(8, "replicated", None), (3, "unresolved", 80), (0, "unresolved", 80)],
)
def test_an_unresolved_finding_says_how_many_questions_would_settle_it(gains, status, needed):
    # By hand: six gains give McNemar's p = 0.03, and no change in 80 leaves an interval of 0.046.
    predictions = pd.concat(
        pd.DataFrame(
            {
                "condition": name,
                "id": range(40),
                "group": range(40),
                "has_answer": np.arange(40) < right,
            }
        )
        for name, right in (("more", 10 + gains), ("less", 10))
    )
    found = compared("It helps", predictions, "more", "less", above_zero)
    assert (found.value, found.status, found.questions_needed) == (
        pytest.approx(gains / 40),
        status,
        needed,
    )


def test_a_tie_on_many_questions_is_settled():
    lines = {"id": range(200), "group": range(200), "has_answer": np.arange(200) % 2}
    predictions = pd.concat(pd.DataFrame({"condition": name, **lines}) for name in "ab")
    found = compared("It helps", predictions, "a", "b", above_zero)
    assert (found.status, found.questions_needed) == (
        "not replicated (the difference is under 0.05)",
        None,
    )


@pytest.mark.parametrize(
    ("error", "of_mean", "doubt"),
    [(0.95, 1.1, "unfitted"), (0.35, 0.36, "no better than"), (0.2, 0.36, "None")],
)
def test_only_a_hypernetwork_that_reads_its_passage_settles_a_finding(error, of_mean, doubt, bank):
    assert doubt in str(_doubt_about(Dynamic(bank, 1.0, 0, error, of_mean)))
