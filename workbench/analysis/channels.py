"""The same facts through all three channels: text, a soft token, and adapters."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from workbench.analysis.adapters.answering import (
    NEW_TOKENS,
    Answerer,
    arm_rows,
    compared,
    with_passages,
)
from workbench.analysis.adapters.cautions import cut_notes, label_notes
from workbench.analysis.adapters.specificity import unrelated_donors
from workbench.analysis.recording import recorded
from workbench.analysis.table_result import TableResult
from workbench.analysis.tokens.heldout import held_out
from workbench.data.records import Example
from workbench.errors import WorkbenchError
from workbench.graph.base import TokenModel
from workbench.parametric.bank import Bank
from workbench.parametric.samples import question_row


@recorded
def compare_channels(
    model: TokenModel,
    bank: Bank,
    data: Iterable[Example] | None = None,
    *,
    max_new_tokens: int = NEW_TOKENS,
    seed: int = 0,
) -> TableResult:
    """Answer held-out examples from their passages, from their graph's token, and from their adapters.

    Each channel also gets another example's facts, since any trained channel teaches the form of an
    answer as well. `model` must be trained with text=False, and `bank` on the same language model.
    """
    examples = with_passages(held_out(model, data))
    if model.text:
        raise WorkbenchError(
            "The token has to carry the facts alone: train the model with text=False."
        )
    conditions = {"none": [question_row(example) for example in examples]}
    references: dict[str, str | None] = {"none": None}
    donors = [examples[donor] for donor in unrelated_donors(examples, np.random.default_rng(seed))]
    for suffix, sources in (("", list(examples)), ("_other", donors)):
        arms = arm_rows(examples, [source.passages for source in sources], bank)
        graphs = [
            replace(example, graph=source.graph)
            for example, source in zip(examples, sources, strict=True)
        ]
        tokens = [
            replace(row, answer=example.answers[0])
            for row, example in zip(model.rows(graphs), examples, strict=True)
        ]
        for channel, rows in {
            "text": arms["t_rag"],
            "token": tokens,
            "adapter": arms["p_rag"],
        }.items():
            conditions[channel + suffix] = rows
            references[channel + suffix] = channel if suffix else "none"
    predictions = Answerer(model.lm, max_new_tokens).predict(examples, conditions)
    order = [
        "none",
        *(
            channel + suffix
            for channel in ("text", "token", "adapter")
            for suffix in ("", "_other")
        ),
    ]
    table = compared(predictions, {name: references[name] for name in order})
    notes = (
        f"Score: has_answer on {len(examples)} questions. A row that ends in _other has another example's facts.",
        *cut_notes(table),
        *label_notes(predictions, examples),
    )
    return TableResult("channels", "Three channels, the same facts", notes, table, predictions)
