"""One contract for every channel, the manual's own among them, and what is particular to each."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import workbench as wb
from benchmarks.planted import ANSWERS, embed, planted_model, world
from workbench.analysis.measures.use_rules import use_shown

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
MANUAL = Path(__file__).parents[2] / "docs/channels.md"
QUICK = {"max_new_tokens": 1, "text_encoder": embed}


@pytest.fixture(scope="module")
def examples():
    return wb.Dataset(world(0, False, 24), name="planted")


@pytest.fixture(scope="module")
def bank(lm, examples):
    return wb.parameterize(lm, examples, steps=2)


def documented_channel(lm):
    (code,) = re.findall(
        r"```python\n((?:(?!```).)*class Steering.*?)```", MANUAL.read_text(), re.S
    )
    assert len(code.splitlines()) < 100
    exec(code, names := {})
    return names["Steering"](lm, layer=0)


@pytest.fixture(
    scope="module",
    params=[
        "text",
        "graph text",
        "graph tokens",
        "passage tokens",
        "adapters",
        "adapters and text",
        "manual",
    ],
)
def channel(request, lm, bank, examples, model):
    def passage_tokens():
        def tokens(batch):
            return embed([example.passages[0].text for example in batch])

        parts = {"train": world(1, False, 8), "test": examples, "text_encoder": embed}
        renamed = [replace(example, id=f"t{example.id}") for example in parts.pop("train")]
        return wb.wrap(tokens, lm=lm, train=renamed, evidence="passages", text=False, **parts)

    return {
        "text": lambda: wb.channels.Text(lm),
        "graph text": lambda: wb.channels.Text(lm, evidence="graph"),
        "graph tokens": lambda: wb.channels.Tokens(model),
        "passage tokens": lambda: wb.channels.Tokens(passage_tokens()),
        "adapters": lambda: wb.channels.Adapters(lm, bank),
        "adapters and text": lambda: wb.channels.Adapters(lm, bank, text=True),
        "manual": lambda: documented_channel(lm),
    }[request.param]()


def unasked(rows):
    return [replace(row, question="") for row in rows]


def test_every_channel_keeps_the_contract(channel, examples, tmp_path):
    def examine(**options):
        return wb.examine(channel, examples, interventions=["none", unasked], **QUICK, **options)

    def nll(rows):
        return channel.run(rows, max_new_tokens=0).nll.to_numpy()

    result = examine(out=tmp_path / "out")
    lines = dict(list(result.predictions.groupby("condition")))
    real = channel.rows(examples, examples)
    assert list(result.conditions.index) == ["real", "swap", "none", "unasked"]
    assert [row.id for row in real] == examples.ids == list(lines["swap"].id)
    np.testing.assert_allclose(lines["real"].nll, nll(real), rtol=1e-4)
    np.testing.assert_allclose(lines["unasked"].nll, nll(unasked(real)), rtol=1e-4)
    # Each swapped row is the example's under exactly one source, which is another example.
    for place in (0, 5):
        asked = [examples[place]] * len(examples)
        gaps = np.abs(nll(channel.rows(asked, examples)) - lines["swap"].nll.iloc[place])
        assert gaps.min() < 1e-4
        assert gaps.argmin() != place

    verdict, swap = result.verdict, result.conditions.loc["swap"]
    assert swap.nll_delta == pytest.approx(
        lines["swap"].nll.mean() - lines["real"].nll.mean(), abs=1e-6
    )
    assert {type(verdict.used_by_score), type(verdict.used_by_nll)} == {bool}
    assert (verdict.collapsed is None) == (result.geometry is None) == (channel.name == "text")
    assert len(result.decoding.table)
    assert "best_fixed_answer" in result.baselines.index
    assert channel.name in verdict.explanation
    assert verdict.label in repr(result)
    assert verdict.label in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert result.plot().data
    if result.geometry is not None:
        assert len(wb.explore(result, example=examples[0].id).table) == len(result.to_frame())
    assert wb.load_audit(tmp_path / "out").summary() == result.summary()
    assert wb.compare(result, tmp_path / "out").differing == ()

    with pytest.raises(wb.WorkbenchError, match="holds another examination"):
        examine(out=tmp_path / "out", seed=1)
    if not real[0].edits:
        assert examine(out=tmp_path / "out").summary() == result.summary()


def test_an_audit_is_a_view_of_the_examination(model, audit):
    result = wb.examine(wb.channels.Tokens(model))
    columns = ["score", "delta", "p_value", "nll", "nll_delta"]
    names = ["real", "graph_swap", "shuffle_token", "mean_token", "zero_token", "no_token"]
    same = audit.to_frame().set_index("condition").loc[names, columns]
    np.testing.assert_allclose(result.conditions[columns], same, atol=1e-4)
    pd.testing.assert_frame_equal(result.decoding.table, audit.decoding.table)
    assert result.geometry.to_dict() == audit.geometry.to_dict()


def test_specificity_is_a_view_of_the_examination(lm, bank, examples):
    result = wb.examine(
        wb.channels.Adapters(lm, bank), examples, interventions="all", seed=2, **QUICK
    )
    view = wb.adapters.specificity(
        lm, examples, bank, interventions=[unasked], max_new_tokens=1, seed=2
    )
    assert list(view.table.condition) == ["own", "other", "mean", "random", "none", "unasked"]
    np.testing.assert_allclose(result.conditions.nll, view.table.nll[:5], rtol=1e-5)


def test_an_adapters_vector_has_the_lengths_and_angles_of_its_dense_update(lm, bank, examples):
    doubled = [
        replace(one, passages=one.passages + other.passages)
        for one, other in zip(examples[:5], examples[3:8], strict=True)
    ]
    sources = [*doubled, doubled[0], examples[9]]

    def dense(passage):
        parts = bank[passage.id].factors()
        return torch.cat(
            [
                (parts[name].scale * parts[name].b @ parts[name].a).flatten()
                for name in sorted(parts)
            ]
        )

    updates = np.stack([sum(map(dense, source.passages)).double().numpy() for source in sources])
    vectors = wb.channels.Adapters(lm, bank).vectors(sources, sources)
    np.testing.assert_allclose(vectors @ vectors.T, updates @ updates.T, rtol=1e-4)


class Colour(wb.channels.Channel):
    """Puts into the prompt the colour of the source's passage, or else always the same word."""

    def __init__(self, lm, informative):
        super().__init__(lm)
        self.informative = informative

    def rows(self, examples, sources):
        return [
            wb.Row(
                id=example.id,
                question=example.question,
                answer=example.answers[0],
                evidence=source.passages[0].text.split()[1] if self.informative else "red",
            )
            for example, source in zip(examples, sources, strict=True)
        ]


@pytest.mark.parametrize("informative", [True, False])
def test_probes_on_the_states_find_what_the_channel_carries_and_no_more(lm, informative):
    """The questions give the answers away, so a probe that saw them would find the passage."""
    examples = world(0, True, 100)
    assert {example.passages[0].text.split()[1] for example in examples} == set(ANSWERS)
    result = wb.examine(Colour(lm, informative), examples, **QUICK)
    assert result.decoding.design == "states"
    assert result.decoding.table.set_index("target").found["passage_answer"] == informative
    assert result.verdict.encodes == ("passage",) * informative
    assert any("changed no row" in message for message in result.warnings) != informative


def test_a_parametric_audit_probes_the_states_under_its_adapters(lm, bank, examples, tmp_path):
    options = {"bank": bank, "hypernetwork_steps": 0, "stress": [], **QUICK}
    audit = wb.audit_parametric(lm, examples, out=tmp_path / "out", **options)
    alone = wb.examine(wb.channels.Adapters(lm, bank), examples, interventions=[], **QUICK)
    pd.testing.assert_frame_equal(
        wb.load_audit(tmp_path / "out").decoding.table, alone.decoding.table
    )
    assert audit.verdict.used_by_nll == alone.verdict.used_by_nll
    assert "What can be read from the adapters?" in (tmp_path / "out/report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("changes", "noise", "expected"),
    [
        ({}, 0.0, (True, True)),
        ({"delta": -0.02}, 0.0, (False, True)),
        ({"p_groups": 0.06}, 0.0, (False, True)),
        ({"nll_delta": 0.04}, 0.0, (True, False)),
        ({"nll_delta": -1.0}, 0.0, (True, False)),
        ({"nll_p_value": 0.06}, 0.0, (True, False)),
        ({}, 0.3, (True, False)),
        ({"nll_delta": np.nan}, None, (True, None)),
    ],
)
def test_use_by_score_and_use_by_nll_are_judged_apart(changes, noise, expected):
    swap = {"delta": -0.1, "p_value": 0.01, "p_groups": 0.01, "nll_delta": 0.2, "nll_p_value": 0.01}
    assert tuple(use_shown(pd.Series(swap | changes), noise).values()) == expected


def test_use_by_nll_alone_has_its_own_label_and_is_never_called_constant():
    examples = world(0, False, 120)

    def answer(rows):
        gold = embed([row.answer or "" for row in rows])
        held = [
            np.zeros(32) if row.soft_tokens is None else row.soft_tokens[0].numpy() for row in rows
        ]
        return {"output": ["red"] * len(rows), "nll": np.linalg.norm(gold - held, axis=1)}

    model = wb.wrap(
        lambda batch: embed([example.graph.nodes[1] for example in batch]),
        answer=answer,
        train=examples[:20],
        test=examples[20:],
        text_encoder=embed,
    )
    assert wb.examine(wb.channels.Tokens(model)).verdict.label == "graph-nll-only"
    verdict = wb.audit(model, min_effect=1, interventions=[]).verdict
    assert (verdict.used, verdict.used_by_score, verdict.used_by_nll) == (False, False, True)
    assert "no use of the graph" not in verdict.explanation
    assert "By NLL: shown" in verdict.explanation


def test_a_used_token_is_found_used_by_examine():
    model = planted_model("graph used", 0, True, 100, "passages", "passages")
    verdict = wb.examine(wb.channels.Tokens(model)).verdict
    assert (verdict.label, verdict.used, verdict.condition) == ("passage-used", True, "swap")


def test_a_channel_that_breaks_the_contract_is_refused(lm, examples):
    def broken(**members):
        return type("Broken", (Colour,), members)(lm, True)

    for channel, message in [
        (broken(rows=lambda self, examples, sources: []), "by id and in order"),
        (
            broken(
                rows=lambda self, examples, sources: [
                    wb.Row(id=one.id, question="", answer=other.answers[0])
                    for one, other in zip(examples, sources, strict=True)
                ]
            ),
            "the answer from the example",
        ),
        (broken(vectors=lambda self, examples, sources: np.ones(3)), r"must give \[24, width\]"),
        (broken(controls=lambda self, examples, seed: {"swap": unasked}), "cannot be called"),
        (broken(evidence="table"), "Unknown evidence"),
        (lm, "Expected a channel"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.examine(channel, examples, **QUICK)
    with pytest.raises(wb.WorkbenchError, match="Give the examples"):
        wb.examine(wb.channels.Text(lm))
    with pytest.raises(wb.WorkbenchError, match="24 examples have no passages"):
        wb.examine(
            wb.channels.Text(lm, evidence="passages"),
            examples.map(lambda one: replace(one, passages=())),
        )
