"""The same facts through all three channels: text, a soft token, and adapters."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import pandas as pd

from workbench.analysis.channels.adapter_channel import Adapters
from workbench.analysis.channels.channel import NEW_TOKENS
from workbench.analysis.channels.text_channel import Text
from workbench.analysis.channels.token_channel import TokenSubject
from workbench.analysis.measures.comparison import deciding_notes
from workbench.analysis.measures.donors import evidence_donors
from workbench.analysis.measures.scoring import Scoring
from workbench.analysis.measures.use_rules import use_notes
from workbench.analysis.questions.use import Answerer, against
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.stress.answering import answerer_for, with_passages
from workbench.core.errors import WorkbenchError
from workbench.data.evidence import PASSAGES
from workbench.data.records import Example
from workbench.lm.internals import prompter_of
from workbench.lm.rows import Row
from workbench.parametric.bank import Bank
from workbench.parametric.samples import REPLY_START, question_row
from workbench.tokens.token_model import TokenModel, traits_of


@recorded
def compare_channels(
    model: TokenModel,
    bank: Bank,
    data: Iterable[Example] | None = None,
    *,
    max_new_tokens: int = NEW_TOKENS,
    seed: int = 0,
) -> TableResult:
    """Answer the same questions from text, from a soft token, and from adapters.

    Each channel is also given another example's facts. Any trained channel teaches the model the
    form of an answer, so only the gap between those two shows that the facts arrive.

    Args:
        model: A soft-token model that was trained with `text=False`.
        bank: The adapters of the examples' passages, trained on the same language model.
        data: Examples with passages, by default the model's test split. Any that its training
            touched are left out.
        max_new_tokens: The longest output.
        seed: Fixes whose facts each example gets.

    Returns:
        A `TableResult` with a row for each of `none`, `text`, `token` and `adapter`, and three more
        that end in `_other`. The `score` is the share of outputs that hold the answer. A channel's
        `delta` is against `none`, and that of an `_other` row is against its channel.

    Example:
        >>> people = wb.load_data("demo")[:48]
        >>> token = wb.train("g-retriever", lm, people, text=False, max_steps=5)
        >>> bank = wb.parameterize(lm, token.splits.test, steps=2)
        >>> wb.compare_channels(token, bank).to_frame()[["condition", "score", "delta"]]
    """
    tokens = TokenSubject.held_out(model, data, None, 0)
    examples, lm = with_passages(tokens.examples), model.lm
    if model.text:
        raise WorkbenchError(
            "The token has to carry the facts alone: train the model with text=False."
        )
    # One draw of donors, one gold answer and one score for all, so that their rows can be compared.
    donors = [examples[donor] for donor in evidence_donors(PASSAGES, examples, seed)]
    scoring, answerer = Scoring(PASSAGES, examples), answerer_for(lm, max_new_tokens)
    rows = {"none": [question_row(example) for example in examples]}
    references: dict[str, str | None] = {"none": None}
    channels = (Text(lm, evidence="passages"), tokens.channel, Adapters(lm, bank))
    for channel in channels:
        for name, sources in ((channel.name, examples), (f"{channel.name}_other", donors)):
            rows[name] = [
                replace(row, answer=example.answers[0])
                for row, example in zip(channel.rows(examples, sources), examples, strict=True)
            ]
            references[name] = "none" if name == channel.name else channel.name
    by_token = {name: rows.pop(name) for name in ("token", "token_other")}
    # Through the model, which may have an answer function of its own.
    outcomes = Answerer(model, 0 if traits_of(model).answers_itself else max_new_tokens).outcomes(
        by_token
    )
    effects = answerer.effects(scoring, rows, against("none", rows))
    lines = pd.concat([effects.predictions, scoring.scored(outcomes)])
    # Every channel's own rows come before the swapped ones.
    order = sorted(references, key=lambda name: name.endswith("_other"))
    predictions = pd.concat(
        [lines[lines["condition"] == name] for name in order], ignore_index=True
    )
    effects = replace(effects, predictions=predictions, references=references)
    table = effects.table
    notes = (
        f"Score: has_answer on {len(examples)} questions. A row that ends in _other has another example's facts.",
        *_other_differences(model, by_token["token"][0]),
        *chain.from_iterable(
            use_notes(table.loc[f"{one.name}_other"], effects.nll_noise, f" of the {one.name}")
            for one in channels
        ),
        *deciding_notes(table.reset_index()),
        *effects.cautions(),
    )
    return TableResult(
        "channels", "Three channels, the same facts", notes, table.reset_index(), predictions
    )


def _other_differences(model: TokenModel, row: Row) -> list[str]:
    """What else sets the token's rows apart. Each channel keeps the prompt that it was trained with."""
    differences = []
    if traits_of(model).answers_itself:
        differences.append("your answer function answers them, and lm= the others")
    if prompter_of(model.lm).style == "chat":
        differences.append(f'the others\' replies begin with "{REPLY_START}", and theirs do not')
    if row.soft_prompt is not None or row.adapters:
        differences.append("they carry the method's learned prompt token or LoRA")
    if not differences:
        return []
    return [
        f"The token's rows differ in more than the channel: {'; '.join(differences)}. So compare "
        "token with token_other, and not its score or NLL with another channel's or with none."
    ]
