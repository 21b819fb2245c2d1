"""Every field of an input counts in its identity. A field added later fails here until it is listed."""

from dataclasses import dataclass, fields, replace

import pytest
import torch

import workbench as wb
from workbench.core.identity import fingerprint, identity_of
from workbench.data.records import Counterfactual, QuestionAnswer
from workbench.lm.internals import adapter_holding
from workbench.parametric.bank import Bank

ADAPTER = adapter_holding("a", "key", {})
PASSAGE = wb.Passage("p", "text")
ROW_CHANGES = {
    "question": "another",
    "evidence": "a fact",
    "reply_start": "So",
    "answer": "another",
    "soft_tokens": torch.ones(1, 4),
    "soft_prompt": torch.ones(1, 4),
    "adapters": (ADAPTER,),
    "edits": (wb.Edit("site", "prompt", abs),),
    "evidence_limit": 1,
    "answer_limit": 1,
    "verbatim": True,
    "tokens_at": "end",
}
EXAMPLE_CHANGES = {
    "id": "another",
    "question": "another",
    "answers": ("a", "b"),
    "graph": wb.Graph(("node",)),
    "passages": (PASSAGE,),
    "counterfactual": Counterfactual((PASSAGE,), ("b",)),
    "group": "g",
    "split": "test",
    "meta": {"type": 1},
}
PASSAGE_CHANGES = {
    "id": "another",
    "text": "another",
    "title": "title",
    "rewrites": ("again",),
    "pairs": (QuestionAnswer("q", "a"),),
}


@pytest.mark.parametrize(
    ("value", "changes", "held", "left_out"),
    [
        # Rows that differ only by id have one outcome, and are run once.
        (wb.Row(question="q", answer="an answer"), ROW_CHANGES, lambda row: row, {"id"}),
        (wb.Example("e", "q", ("a",)), EXAMPLE_CHANGES, lambda one: wb.Dataset([one]), set()),
        (PASSAGE, PASSAGE_CHANGES, lambda passage: passage, set()),
        (
            PASSAGE,
            PASSAGE_CHANGES,
            lambda passage: wb.Dataset([wb.Example("e", "q", ("a",), passages=(passage,))]),
            set(),
        ),
    ],
)
def test_each_field_changes_the_identity(value, changes, held, left_out):
    assert {field.name for field in fields(value)} == changes.keys() | left_out
    changed = [replace(value, **{name: new}) for name, new in changes.items()]
    assert len({fingerprint(held(one)) for one in [value, *changed]}) == len(changes) + 1
    assert fingerprint(held(replace(value))) == fingerprint(held(value))


def test_a_bank_is_its_adapters_their_weights_and_its_merge_rule():
    banks = [
        Bank([ADAPTER]),
        Bank([ADAPTER.scaled(2)]),
        Bank([adapter_holding("a", "other factors", {})]),
        Bank([adapter_holding("b", "key", {})]),
        Bank([ADAPTER], merge_rule="mean"),
    ]
    assert len(set(map(fingerprint, banks))) == len(banks)


def test_a_job_lists_its_inputs_whole():
    @dataclass
    class Settings:
        rank: int
        teachers: tuple

    job = {"settings": Settings(2, (ADAPTER,)), "seed": 0}
    expected = {"settings": {"rank": 2, "teachers": [["key", 1.0]]}, "seed": 0}
    assert identity_of(job) == expected
    assert fingerprint(job) == fingerprint(expected)
    with pytest.raises(TypeError, match="cannot be hashed"):
        fingerprint({"hook": abs})
