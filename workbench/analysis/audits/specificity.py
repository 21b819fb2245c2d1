"""Does an adapter hold its own passage, or would any adapter of the bank do as well?"""

from collections.abc import Iterable

import pandas as pd

from probes.paired import holm
from workbench.analysis.channels.adapter_channel import Adapters, bank_cautions, warn_of_leaks
from workbench.analysis.channels.channel import NEW_TOKENS, RowChange, Subject
from workbench.analysis.channels.plan import listed, named_interventions
from workbench.analysis.measures import comparison
from workbench.analysis.measures.cautions import group_notes
from workbench.analysis.measures.comparison import ALPHA, MIN_DROP, p_text, score_dropped
from workbench.analysis.measures.nll_noise import noise_note
from workbench.analysis.measures.scoring import Scoring
from workbench.analysis.measures.use_rules import least_nats, use_notes
from workbench.analysis.questions.use import Answerer, against
from workbench.analysis.results.parametric_result import Specificity
from workbench.analysis.results.recording import recorded
from workbench.analysis.stress.answering import answerer_for, with_passages
from workbench.core.arguments import plain_count
from workbench.data.dataset import Dataset
from workbench.data.evidence import PASSAGES
from workbench.data.records import Example
from workbench.lm.model import LanguageModel
from workbench.parametric.bank import Bank

_MEANINGS = {
    "document-specific": "A passage's own adapter does better than another passage's.",
    "generic": "The adapters help, but another passage's is not shown to help less.",
    "inert": "The adapters are not shown to help, nor to differ from one another in effect.",
}
_TOLD = {"other": "another example's adapters", "mean": "the bank's mean", "none": "no adapter"}


@recorded
def specificity(
    lm: LanguageModel,
    data: Iterable[Example],
    bank: Bank,
    *,
    interventions: Iterable[RowChange] = (),
    max_new_tokens: int = NEW_TOKENS,
    seed: int = 0,
) -> Specificity:
    """Find out whether an adapter holds its own passage, or whether any adapter would do as well.

    Each question is answered with no passage in the prompt, under five conditions. They are its
    `own` adapters, an unrelated example's (`other`), the bank's `mean`, `random` ones of the same
    norm, and `none`.

    Args:
        lm: The language model that the bank was trained on.
        data: Examples with passages.
        bank: The adapters of those passages.
        interventions: Your own functions from a list of rows to the changed list. Each adds a
            condition under its name.
        max_new_tokens: The longest output.
        seed: Fixes the other example and the random adapters.

    Returns:
        A `Specificity`, whose table compares each condition with `own`. Its `label` is
        "document-specific" if `other` does worse, "generic" if only `none` does, and else "inert".
        Worse means a lower score or a less likely right answer.

    Example:
        >>> people = wb.load_data("demo")[:8]
        >>> bank = wb.parameterize(lm, people, steps=2)
        >>> result = wb.adapters.specificity(lm, people, bank)
        >>> result.to_frame()["condition"].tolist()
        ['own', 'other', 'mean', 'random', 'none']
    """
    answerer, examples = answerer_for(lm, max_new_tokens), with_passages(data)
    subject = Subject(Adapters(lm, bank), examples, plain_count("seed", seed, minimum=0))
    warn_of_leaks(examples, bank)
    return run_specificity(answerer, subject, bank, listed(interventions))


def run_specificity(
    answerer: Answerer, subject: Subject, bank: Bank, interventions: Iterable[str | RowChange] = ()
) -> Specificity:
    examples: Dataset = subject.examples
    controls = list(subject.controls)
    named = named_interventions([*controls, *interventions], ["own", "other", *controls], ())
    named |= {"own": "real", "other": "swap"}
    rows = {name: subject.rows(intervention) for name, intervention in named.items()}
    effects = answerer.effects(Scoring(PASSAGES, examples), rows, against("own", rows))
    table, noise = effects.table, effects.nll_noise
    nats = least_nats(noise)
    label = "generic" if _is_worse(table.loc["none"], nats) else "inert"
    if _is_worse(table.loc["other"], nats):
        label = "document-specific"
    notes = (
        _MEANINGS[label],
        *(_against_own(table, name, words) for name, words in _TOLD.items()),
        *_rule_notes(table, nats),
        *use_notes(table.loc["other"], noise),
        *comparison.deciding_notes(table.reset_index()),
        *([] if noise is None else [noise_note("own", noise)]),
        *group_notes(examples),
        *effects.cautions(),
        *bank_cautions(examples, bank),
    )
    parts = f"Specificity: {label}", notes, table.reset_index(), effects.predictions
    return Specificity("specificity", *parts, label=label, setup={"nll_noise": noise})


def _is_worse(row: pd.Series, nats: float) -> bool:
    """In score or in NLL, corrected for looking at both."""
    p_score, p_nll = holm([max(row["p_value"], row["p_groups"]), row["nll_p_value"]])
    return score_dropped(row["delta"], p_score) or bool(row["nll_delta"] > nats and p_nll < ALPHA)


def _rule_notes(table: pd.DataFrame, nats: float) -> list[str]:
    """State the rule, if a condition that decides the label looks worse than it is ruled to be."""

    def seems_worse(row: pd.Series) -> bool:
        by_score = row["delta_high"] < 0 or (row["delta"] < 0 and row["p_value"] < ALPHA)
        return bool(by_score or row["nll_delta_low"] > 0) and not _is_worse(row, nats)

    if not (names := [name for name in ("other", "none") if seems_worse(table.loc[name])]):
        return []
    return [
        f"Not counted as worse than own: {', '.join(names)}. What decides is a loss of over "
        f"{100 * MIN_DROP:.0f} points or {nats:.2g} nats, with p < {ALPHA} after allowing for "
        "related examples and for testing both."
    ]


def _against_own(table: pd.DataFrame, name: str, words: str) -> str:
    row = table.loc[name]
    return (
        f"With {words}, has_answer goes from {table.loc['own', 'score']:.3f} to {row['score']:.3f} "
        f"({p_text(row['p_value'])}), "
        f"and the gold answer's NLL changes by {row['nll_delta']:+.2f} nats "
        f"({row['nll_delta_low']:+.2f} to {row['nll_delta_high']:+.2f}, {p_text(row['nll_p_value'])})."
    )
