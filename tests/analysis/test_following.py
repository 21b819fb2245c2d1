from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import workbench as wb
from benchmarks.planted import embed
from benchmarks.planted_edits import TRUTH, outcome, planted_audit
from tests.tiny import toy_examples
from workbench.analysis.channels.plan import Options
from workbench.analysis.questions import following
from workbench.analysis.results.advice import _chosen
from workbench.data.edited_facts import Edited
from workbench.tokens.presets import resolve_settings

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
CITIES = wb.load_data("demo-cities")
bound_audit = cache(lambda: planted_audit("reads the bound fact", 0))


@pytest.mark.parametrize("reader", TRUTH)
def test_a_planted_reader_gets_its_findings(reader):
    found = outcome(reader, seed=1)
    assert found["both right"], found
    assert found["called used"] == (reader != "ignores the graph")
    assert found["called followed"] == reader.startswith("reads")


def test_the_table_is_what_its_lines_count_to():
    edits = bound_audit().edits
    for name, lines in edits.predictions.groupby("condition"):
        row, new = edits.table.loc[name], lines["output"] == lines["new"]
        assert row["examples"] == len(lines) == lines["id"].nunique() == 80
        assert row["old"] == (lines["output"] == lines["old"]).mean()
        if row["test"] == "distractor_edit":
            assert row["share"] == (lines["output"] != lines["unedited"]).mean()
            continue
        assert row["share"] == new.mean()
        before = lines["unedited"] == lines["new"]
        gains, losses = int((new & ~before).sum()), int((before & ~new).sum())
        assert row["p_value"] >= (binomtest(gains, gains + losses).pvalue if gains + losses else 1)
    assert edits.table.loc["conflict", "share"] == 0 < 0.7 < edits.table.loc["conflict", "old"]
    assert bound_audit().verdict.follows == edits.table.loc["notext_answer_edit", "share"]


@pytest.mark.parametrize(
    ("output", "gives"),
    [
        ("It is New York.", "new"),
        ("york, not New York", "old"),
        ("Yorkshire", "neither"),
        ("", "neither"),
    ],
)
def test_the_value_that_is_named_first_counts(output, gives):
    assert following.outcome(output, Edited(CITIES[0], ("York",), ("New York",))) == gives


def test_edits_are_stored_reported_and_drawn(tmp_path):
    audit = planted_audit("reads the bound fact", 0, out=tmp_path / "audit")
    stored = wb.load_audit(tmp_path / "audit")
    assert (stored.verdict, stored.summary()) == (audit.verdict, audit.summary())
    pd.testing.assert_frame_equal(stored.edits.table, audit.edits.table)
    assert list(stored.edits.examples["binding"]) == list(audit.edits.examples["binding"])
    assert "Binds: when the answer" in (tmp_path / "audit/report.html").read_text(encoding="utf-8")
    followed = next(one for one in stored.plot("edits").data if one.name == "give the new value")
    assert followed.x[0] == audit.verdict.follows
    wb.export(stored.plot("edits"), tmp_path / "edits.pdf")
    assert (tmp_path / "edits.pdf").stat().st_size


class Notes(wb.channels.Channel):
    """The evidence goes into the reply's start, where a rule reads the asked relation from it."""

    name, evidence, text, obeys_text = "note", "graph", False, False

    def rows(self, examples, sources):
        def city(example, source):
            facts = [fact for fact in source.graph.triples if fact[1] == example.meta["type"]]
            return max(facts, key=lambda fact: fact[0] in example.question)[2]

        return [
            wb.Row(
                id=example.id,
                question=example.question,
                answer=example.answers[0],
                reply_start=city(example, source),
                evidence=city(example, example) * self.text,
            )
            for example, source in zip(examples, sources, strict=True)
        ]

    def vectors(self, examples, sources):
        return np.ones((len(examples), 2))

    def run(self, rows, *, max_new_tokens):
        said = [row.evidence if self.obeys_text else row.reply_start for row in rows]
        return self.lm.run(rows, max_new_tokens=0).assign(output=said)


def examined(channel, data=CITIES[:72], **options):
    return wb.examine(channel, data, text_encoder=embed, **options)


@pytest.mark.parametrize(("text", "obeys_text"), [(False, False), (True, False), (True, True)])
def test_the_conflict_test_tells_which_channel_is_obeyed(lm, text, obeys_text):
    channel = Notes(lm)
    channel.text, channel.obeys_text = text, obeys_text
    result = examined(channel)
    shares = result.edits.table["share"].to_dict()
    expected = {"answer_edit": 1 - obeys_text, "distractor_edit": 0, "binding": 1 - obeys_text}
    assert shares == expected | ({"conflict": obeys_text} if text else {})
    assert result.verdict.binds is (not obeys_text)


def test_code_that_knows_only_the_real_evidence_is_still_examined(lm):
    class ById(Notes):
        def rows(self, examples, sources):
            return super().rows(examples, [CITIES[source.id] for source in sources])

    class ByGraph(Notes):
        def rows(self, examples, sources):
            known = {example.graph: example for example in CITIES}
            return super().rows(examples, [known[source.graph] for source in sources])

    for channel, reason in (
        (ById, "the edit changed no row"),
        (ByGraph, "failed on edited evidence (KeyError"),
    ):
        result = examined(channel(lm))
        assert (result.verdict.used, result.verdict.follows, result.verdict.binds) == (
            True,
            None,
            None,
        )
        assert reason in result.verdict.explanation
        with pytest.raises(wb.WorkbenchError, match="nothing to draw"):
            result.plot("edits")


def test_a_list_of_interventions_runs_the_edits_only_if_it_names_them():
    counts = {"quick": 100, "all": 300, "edits": 300, ("none", "edits"): 300, ("none",): 0, (): 0}
    assert {chosen: Options(chosen).edit_count(300) for chosen in counts} == counts
    assert Options(["edits"]).recorded(["real"]) != Options([]).recorded(["real"])


def test_text_is_edited_in_the_prompt_and_says_why_it_cannot_bind(chat_lm, monkeypatch):
    seen, run = [], chat_lm.run
    monkeypatch.setattr(
        chat_lm, "run", lambda rows, **limit: seen.extend(rows) or run(rows, **limit)
    )
    data = wb.load_data("demo")[:24]
    result = examined(wb.channels.Text(chat_lm), data, max_new_tokens=1)
    assert {one.counterfactual.passages[0].text for one in data} <= {row.evidence for row in seen}
    assert result.verdict.follows == 0
    assert "conflict" not in result.edits.table.index
    assert (
        "another value of its kind in the passages, and there are 0" in result.verdict.explanation
    )


def test_adapters_are_tested_once_the_bank_has_the_edited_passages(chat_lm):
    data = wb.load_data("demo")[:22].map(lambda one: replace(one, passages=one.passages[:1]))
    bank = wb.parameterize(chat_lm, data, steps=1)
    first = examined(wb.channels.Adapters(chat_lm, bank, text=True), data, max_new_tokens=1)
    assert (first.verdict.follows, list(first.edits.table.index)) == (None, ["conflict"])
    assert "no adapters for the edited passages" in first.verdict.explanation
    bank = wb.parameterize(chat_lm, [*data.passages, *first.edits.passages], steps=1)
    second = examined(wb.channels.Adapters(chat_lm, bank), data, max_new_tokens=1)
    assert second.edits.table.loc["answer_edit", "examples"] == 22


def test_the_untrained_control_is_the_probe_of_an_untrained_model(train_tiny):
    data = toy_examples(160)
    trained, untrained = (
        wb.decode(train_tiny(data=data, learning_rate=0.01, max_steps=steps)) for steps in (6, 0)
    )
    assert list(trained.table["untrained"]) == list(untrained.table["score"])
    assert list(trained.table["untrained"]) != list(trained.table["score"])
    assert not untrained.table["above_untrained"].any()
    verdict = wb.audit(
        train_tiny(data=data, max_steps=0), interventions=[], max_new_tokens=1
    ).verdict
    assert verdict.label == "graph-ignored"
    assert "no better than before training" in verdict.reasons[0]
    assert "carries the graph" not in verdict.explanation


class Scripted(Notes):
    """Right on the first `right` of each hundred examples, and under a swap on the first `swapped`."""

    def __init__(self, lm, right, swapped):
        super().__init__(lm)
        self.right, self.swapped = right, swapped

    def rows(self, examples, sources):
        return [
            replace(row, reply_start=row.answer if int(row.id) % 100 < share else "no")
            for row, source in zip(super().rows(examples, examples), sources, strict=True)
            for share in [self.right if source.id == row.id else self.swapped]
        ]


def scripted(lm, count, right, swapped, per_group=1, **options):
    data = [
        replace(
            example, id=str(number * 37 % 100 + number // 100 * 100), group=str(number // per_group)
        )
        for number, example in enumerate(CITIES[:count])
    ]
    return examined(Scripted(lm, right, swapped), data, interventions=[], **options)


@pytest.mark.parametrize(
    ("count", "right", "swapped", "per_group", "doubt"),
    [
        (100, 80, 20, 1, ""),
        (100, 80, 80, 1, ""),
        (100, 3, 3, 1, "does not beat the best fixed answer"),
        (100, 8, 0, 1, "beat the best fixed answer"),
        (100, 80, 80, 10, "only 10 independent groups"),
        (100, 80, 76, 1, "the swap may cost as much as"),
    ],
)
def test_a_verdict_is_inconclusive_if_the_run_cannot_support_it(
    lm, count, right, swapped, per_group, doubt
):
    verdict = scripted(lm, count, right, swapped, per_group).verdict
    assert (verdict.conclusive, doubt in verdict.doubt) == (not doubt, True)
    assert repr(verdict).startswith("Inconclusive: " if doubt else "Verdict: ")


def test_the_advised_number_of_examples_settles_it(lm):
    few = scripted(lm, 300, 80, 80, limit=40).verdict
    assert "About 80 examples would settle" in few.doubt
    assert few.advice.endswith("\nwb.examine(channel, data, limit=80)")
    assert scripted(lm, 300, 80, 80, limit=80).verdict.conclusive


def test_every_display_leads_with_the_doubt(audit, tmp_path):
    lead = "Inconclusive: the model (0.00) does not beat the best fixed answer"
    assert audit._repr_html_().split("<strong>")[1].startswith(lead)
    report = audit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    opening = report.split("<h2>")[1]
    assert opening.startswith("Inconclusive: ")
    assert "the model (0%) does not beat the best fixed answer" in opening
    assert lead in repr(audit)
    assert lead in wb.explore(audit)._view.heading


def test_the_advice_to_train_longer_runs_and_changes_nothing_else(train_tiny):
    model = train_tiny(text=False, seed=3, learning_rate=0.02, max_steps=2, validate_every=1)
    advice = wb.audit(model, interventions=[], max_new_tokens=1).verdict.advice
    assert "train longer" in advice
    names = {"wb": wb, "model": model}
    exec(advice, names)
    assert names["model"].settings == replace(model.settings, max_steps=6, epochs=6)
    assert names["model"].splits.test.ids == model.splits.test.ids


@pytest.mark.parametrize("method", ["g-retriever", "grounded", "age", "passage-token", "constant"])
@pytest.mark.parametrize("preset", ["cpu", "paper"])
@pytest.mark.parametrize(
    "given", [{}, {"epochs": 3}, {"max_steps": 10}, {"epochs": 2, "max_steps": 7, "lora": True}]
)
def test_advice_writes_out_the_settings_of_the_run(method, preset, given):
    settings = resolve_settings(method, preset, False, 2, given)
    chosen = _chosen(settings)
    basics = chosen.pop("preset", "cpu"), chosen.pop("text"), chosen.pop("seed")
    assert resolve_settings(method, *basics, chosen) == settings
