import json
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest

import workbench as wb
from tests.tiny import toy_examples
from workbench.analysis.channels.token_channel import Tokens, token_interventions
from workbench.analysis.measures.comparison import compare_conditions
from workbench.analysis.questions.verdicts import reach_verdict
from workbench.data.evidence import GRAPH
from workbench.lm import resuming

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


def test_every_condition_is_there_with_its_own_reference(audit):
    assert list(audit.conditions.index) == [
        *token_interventions(GRAPH),
        *(f"notext_{name}" for name in token_interventions(GRAPH)),
    ]
    assert list(audit.baselines.index) == ["majority", "best_fixed_answer", "no_token", "constant"]
    references = audit.conditions.reference
    assert references[["graph_swap", "notext_real", "notext_graph_swap"]].tolist() == [
        "real",
        "real",
        "notext_real",
    ]
    assert len(audit.to_frame()) == 26
    assert len(audit.predictions) == 26 * 16


def test_predictions_are_those_of_rows_run_one_by_one(audit, model):
    table, test = audit.predictions.set_index(["condition", "id"]), model.splits.test
    for condition, rows in {
        "real": model.rows(test[:4]),
        "notext_zero_token": model.rows(test[:4], text=False, tokens=0 * model.tokens(test[:4])),
        "no_token": [replace(row, soft_tokens=None) for row in model.rows(test[:4])],
    }.items():
        for row in rows:
            alone = model.lm.run([row], max_new_tokens=12).iloc[0]
            assert table.loc[(condition, row.id), "output"] == alone.output
            assert table.loc[(condition, row.id), "nll"] == pytest.approx(alone.nll, rel=1e-4)
    means = audit.predictions.groupby("condition").nll.mean()
    assert audit.conditions.nll_delta["notext_scale"] == pytest.approx(
        means["notext_scale"] - means["notext_real"]
    )


def test_the_majority_answer_comes_from_training_and_brings_a_warning(audit, model):
    commonest = Counter(example.answers for example in model.splits.train).most_common(1)[0][0]
    assert (
        audit.baselines.score["majority"]
        == sum(example.answers == commonest for example in model.splits.test) / 16
    )
    assert any("not shown to beat the best fixed" in message for message in audit.warnings)


def test_a_blind_model_that_beats_the_training_majority_is_warned_of(toy, text_encoder):
    def answered(examples, answers):
        return [replace(own, answers=answer) for own, answer in zip(examples, answers, strict=True)]

    blind = wb.wrap(
        lambda examples: [[1.0, len(example.graph.edges)] for example in examples],
        answer=lambda rows: ["blue"] * len(rows),
        train=answered(toy[:21], ["red"] * 11 + ["blue"] * 10),
        test=answered(toy[24:], ["red"] * 4 + ["green"] * 14 + ["blue", "Blue."] * 11),
        text_encoder=text_encoder,
    )
    result = wb.audit(blind, interventions=[])
    assert result.baselines.score[:2].tolist() == pytest.approx([0.1, 0.55])
    assert result.baselines.p_value["majority"] < 0.05
    assert "(0.550) is not shown to beat the best fixed answer (0.550" in result.warnings[0]


def predictions(**scores):
    return pd.concat(
        pd.DataFrame(
            {
                "condition": name,
                "id": range(len(own)),
                "group": range(len(own)),
                "output": own,
                "nll": 1.0,
                "hit": own,
            }
        )
        for name, own in scores.items()
    )


def test_conditions_are_paired_by_id_not_by_order():
    table = predictions(real=[1] * 8 + [0] * 8, same=[1] * 8 + [0] * 8, worse=[0] * 16).sample(
        frac=1, random_state=0
    )
    result = compare_conditions(table, {"real": None, "same": "real", "worse": "real"}, "hit", [])
    assert result.outputs_changed["same"] == 0
    assert result.loc["worse", ["delta", "p_value", "p_holm"]].tolist() == pytest.approx(
        [-0.5, 2 / 256, 4 / 256]
    )
    with pytest.raises(wb.WorkbenchError, match="same examples"):
        compare_conditions(predictions(real=[1, 0], short=[1]), {"short": "real"}, "hit", [])


@pytest.mark.parametrize(
    ("size", "lost", "used"), [(100, 6, True), (100, 5, False), (1000, 20, False), (1000, 21, True)]
)
def test_used_needs_more_than_two_points_and_significance(size, lost, used, audit):
    table = predictions(real=[1] * size, graph_swap=[0] * lost + [1] * (size - lost))
    conditions = compare_conditions(table, {"real": None, "graph_swap": "real"}, "hit", [])
    verdict = reach_verdict(audit.geometry, audit.decoding, conditions, "graph_swap", 0.98)
    assert verdict.used is used
    assert (verdict.label == "graph-used") is used
    assert ("is ruled out" in verdict.explanation) is not used
    flipped = compare_conditions(table, {"graph_swap": None, "real": "graph_swap"}, "hit", [])
    assert not reach_verdict(audit.geometry, audit.decoding, flipped, "real", 0.98).used


def test_a_model_trained_without_text_is_judged_without_it(train_tiny):
    result = wb.audit(train_tiny(text=False), collapse_threshold=1.0)
    assert result.verdict.condition == "notext_graph_swap"
    assert set(result.baselines.reference) == {"notext_real"}
    assert [name for name in result.conditions.index if not name.startswith("notext_")] == [
        "real",
        "graph_swap",
    ]
    assert not result.verdict.collapsed


def test_a_constant_prompt_is_called_constant(train_tiny):
    result = wb.audit(train_tiny("constant"))
    assert (
        result.verdict.label,
        result.verdict.collapsed,
        result.verdict.encodes,
        result.verdict.used,
    ) == ("constant", True, (), False)
    assert result.conditions.nll_delta["graph_swap"] == 0
    assert (result.decoding.table.p_value > 0.9).all()


def test_training_examples_are_never_audited(model, toy):
    assert Tokens(model)._examinable(toy).ids == model.splits.test.ids
    fresh = toy_examples(20, seed=1)
    assert Tokens(model)._examinable(fresh).ids == fresh.ids
    renamed = replace(model.splits.train[0], id="new", question="other words", group="")
    with pytest.warns(wb.WorkbenchWarning, match="Left out 1 of 21"):
        assert Tokens(model)._examinable([*fresh, renamed]).ids == fresh.ids
    with pytest.raises(wb.WorkbenchError, match="Too few held-out examples: 0"):
        wb.audit(model, model.splits.train)


def test_the_smallest_audit_runs(model):
    assert wb.audit(model, limit=10).setup["examples"] == 10


def test_a_users_own_intervention(model):
    def shouted(rows):
        return [replace(row, question=row.question.upper()) for row in rows]

    def dropped(rows):
        return rows[1:]

    assert wb.audit(model, interventions=[shouted]).conditions.nll_delta["shouted"] != 0
    with pytest.raises(wb.WorkbenchError, match="same rows"):
        wb.audit(model, interventions=[dropped])


def test_an_interrupted_audit_resumes_and_reopens(model, tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "ROWS_PER_SHARD", 40)
    expected, run, sizes = wb.audit(model), model.lm.run, []

    def interrupted(rows, **options):
        sizes.append(len(rows))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return run(rows, **options)

    monkeypatch.setattr(model.lm, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wb.audit(model, out=tmp_path)
    wb.audit(model, out=tmp_path)
    # Only the noise floor repeats rows, in pairs. shuffle_token shares graph_swap's rows.
    assert sum(size for size in sizes if size != 2) - 40 == 8 * 16
    assert 8 <= 2 * sizes.count(2) <= 16
    reopened = wb.load_audit(tmp_path)
    assert (
        reopened.summary()
        == expected.summary()
        == json.loads((tmp_path / "summary.json").read_text())
    )
    assert reopened.verdict == expected.verdict
    pd.testing.assert_frame_equal(reopened.predictions, expected.predictions, check_dtype=False)
    assert reopened.plot().to_json() == expected.plot().to_json()
    with pytest.raises(wb.WorkbenchError, match=r"differs in options\.seed"):
        wb.audit(model, seed=1, out=tmp_path)


def test_bad_options_are_refused(model, train_tiny):
    for options, message in [
        ({"interventions": ["graph_swop"]}, "graph_swap"),
        ({"interventions": [lambda rows: rows]}, "function name"),
        ({"metric": "bleu"}, "Unknown metric"),
        ({"collapse_threshold": 98}, "collapse_threshold must be a number from -1 to 1"),
        ({"constant": model}, "wb.train\\('constant'"),
        ({"constant": train_tiny("constant", text=False, max_steps=0)}, "text= setting"),
        ({"constant": train_tiny("constant", seed=1, max_steps=0)}, "training split"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.audit(model, **options)


def test_nan_tokens_are_refused_by_id(train_tiny):
    broken = train_tiny(max_steps=0)
    broken.network.projector[-1].bias.data[0] = float("nan")
    with pytest.raises(wb.WorkbenchError, match="NaN"):
        wb.audit(broken)


def test_an_intervention_that_edits_in_place_changes_only_itself(model, audit):
    def erased(rows):
        for row in rows:
            row.soft_tokens[:] = 0
        return rows

    nll = wb.audit(model, interventions=[erased]).conditions.nll
    assert nll[["real", "erased"]].tolist() == pytest.approx(
        audit.conditions.nll[["real", "zero_token"]].tolist(), rel=1e-4
    )


def test_overlapping_splits_are_refused_or_reported(train_tiny, toy):
    splits = toy.split()
    with pytest.raises(wb.WorkbenchError, match="more than one split"):
        train_tiny(data=splits._replace(test=splits.train[:12]))
    renamed = splits.train[:12].map(
        lambda example: replace(example, id=f"again-{example.id}", group="")
    )
    result = wb.audit(train_tiny(data=splits._replace(test=renamed), max_steps=0), interventions=[])
    assert any("12 of 12 audited examples share a graph" in message for message in result.warnings)


def test_a_wrapped_models_stored_audit_is_never_stale(lm, model, toy, text_encoder, tmp_path):
    def run(out, train=toy[:20], **options):
        wrapped = wb.wrap(
            model.tokens, train=train, test=toy[40:], text_encoder=text_encoder, **options
        )
        return wb.audit(wrapped, interventions=[], max_new_tokens=1, out=tmp_path / out)

    assert run("ours", lm=lm).summary() == run("ours", lm=lm).summary()
    with pytest.raises(wb.WorkbenchError, match=r"run\.train"):
        run("ours", train=toy[20:40], lm=lm)
    run("theirs", answer=lambda rows: ["red"] * len(rows))
    with pytest.raises(wb.WorkbenchError, match="answer_function"):
        run("theirs", answer=lambda rows: ["blue"] * len(rows))
