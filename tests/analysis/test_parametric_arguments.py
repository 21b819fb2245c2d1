"""A parametric audit is never stale, and refuses a bad argument before it trains anything."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from benchmarks.planted import embed
from tests.tiny import save_tiny_text_encoder
from workbench.parametric.bank import Bank

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


@pytest.fixture
def audit(chat_lm, demo, tmp_path):
    quick = {"hypernetwork_steps": 0, "stress": [], "max_new_tokens": 1, "text_encoder": embed}

    def run(data=demo[:5], **options):
        return wb.audit_parametric(chat_lm, data, **quick | {"out": tmp_path / "out"} | options)

    return run


def test_another_merge_rule_other_passages_or_another_encoder_do_not_reopen_it(audit, bank):
    first, passages = audit(bank=bank), list(bank.passages.values())
    vectors = embed(first.similarity.texts)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = (unit @ unit.T)[np.triu_indices(len(unit), k=1)]
    assert first.summary()["similarity"]["text embeddings"]["mean"] == pytest.approx(
        cosines.mean(), abs=1e-6
    )
    assert first.setup["nll_noise"] < 1e-3
    retitled = [replace(passage, title=passage.id) for passage in passages]
    for options, cause in [
        ({"bank": Bank(bank.values(), passages, merge_rule="mean")}, "merge_rule"),
        ({"bank": Bank(bank.values(), retitled)}, "other titles"),
        ({"bank": bank, "text_encoder": lambda texts: embed(texts) + 1}, "another text_encoder"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=cause):
            audit(**options)
    assert audit(bank=bank).summary() == first.summary()


def test_a_local_encoder_may_move_but_not_change(audit, bank, text_encoder, tmp_path):
    first = audit(bank=bank, text_encoder=text_encoder)
    moved = shutil.copytree(text_encoder, tmp_path / "moved")
    assert audit(bank=bank, text_encoder=moved).summary() == first.summary()
    save_tiny_text_encoder(moved, seed=1)
    with pytest.raises(wb.WorkbenchError, match="another text_encoder"):
        audit(bank=bank, text_encoder=moved)


def test_numpy_integers_give_the_same_audit_and_identity(audit, chat_lm, demo, bank):
    counts = {"seed": 1, "top_k": 1, "max_new_tokens": 1, "steps": 1, "rank": 1}
    first = audit(**{name: np.int64(count) for name, count in counts.items()})
    assert audit(**counts).summary() == first.summary()
    for analysis in (wb.adapters.specificity, wb.adapters.noise):
        plain, numpy = (
            analysis(chat_lm, demo[:5], bank, seed=kind(1), max_new_tokens=kind(1)).table
            for kind in (int, np.int64)
        )
        assert numpy.equals(plain)


def test_bad_arguments_are_refused_before_any_training(audit, demo, tmp_path):
    passages = [wb.Passage(f"p{number}", f"text {number}") for number in range(4)]
    lopsided = [
        replace(example, passages=tuple(passages[3:] if number else passages[:3]))
        for number, example in enumerate(demo[:4])
    ]
    for options, message in [
        ({"text_encoder": lambda texts: [1.0] * len(texts)}, "text_encoder"),
        ({"text_encoder": lambda texts: np.nan * embed(texts)}, "text_encoder"),
        ({"judge": "a model's name"}, "judge= takes"),
        ({"judge": lambda *_: "yes"}, "True or False"),
        ({"bank": "runs/bank"}, "bank= takes"),
        ({"transfer": [demo]}, "by name"),
        ({"seed": 0.5}, "whole number"),
        ({"data": lopsided, "stress": "noise"}, "too few passages"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            audit(**options)
    assert not (tmp_path / "out").exists()
