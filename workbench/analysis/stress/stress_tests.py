"""Stress tests: irrelevant passages, passages that contradict the truth, and other tasks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from probes.paired import Estimate, mean_interval
from workbench.analysis.channels.adapter_channel import warn_of_leaks
from workbench.analysis.channels.channel import NEW_TOKENS
from workbench.analysis.measures.comparison import deciding_notes, interval_columns
from workbench.analysis.measures.donors import sources
from workbench.analysis.measures.scores import alike_answer_notes, first_named
from workbench.analysis.measures.scoring import Scoring
from workbench.analysis.questions.use import Answerer
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.stress import answering
from workbench.analysis.stress.answering import answerer_for, arm_rows, with_passages
from workbench.analysis.stress.arms import arm_conditions, run_arms
from workbench.core.arguments import plain_count
from workbench.core.errors import WorkbenchError, preview
from workbench.core.words import words
from workbench.data.dataset import Dataset
from workbench.data.evidence import PASSAGES
from workbench.data.records import Example, Passage
from workbench.lm.model import LanguageModel
from workbench.parametric.bank import Bank
from workbench.parametric.samples import question_row

NOISE_LEVELS = ("clean", "last", "first", "all")
CONFLICT_OUTCOMES = ("counterfactual", "original", "other")


@recorded
def noise(
    lm: LanguageModel,
    data: Iterable[Example],
    bank: Bank,
    *,
    max_new_tokens: int = NEW_TOKENS,
    seed: int = 0,
) -> TableResult:
    """Test how text and adapters cope when retrieval returns irrelevant passages.

    Each example's `last`, `first` or `all` passages are replaced by passages of the bank that are
    from other articles. Under `clean`, none is replaced.

    Args:
        lm: The language model that the bank was trained on.
        data: Examples with passages.
        bank: The adapters of those passages. The irrelevant ones are drawn from it too.
        max_new_tokens: The longest output.
        seed: Fixes which passages are drawn.

    Returns:
        A `TableResult` like that of `wb.adapters.arms`, with a row for each arm and level, such as
        `p_rag/first`. Each `delta` is against `vanilla`, which has no passages.

    Example:
        >>> people = wb.load_data("demo")[:8]
        >>> bank = wb.parameterize(lm, people, steps=2)
        >>> result = wb.adapters.noise(lm, people, bank, max_new_tokens=4)
        >>> result.to_frame()[["condition", "score", "delta"]]
    """
    seed = plain_count("seed", seed, minimum=0)
    return run_noise(answerer_for(lm, max_new_tokens), with_passages(data), bank, seed)


def run_noise(answerer: Answerer, examples: Dataset, bank: Bank, seed: int) -> TableResult:
    rng = np.random.default_rng(seed)
    noisy: dict[str, list[Example]] = {level: [] for level in NOISE_LEVELS}
    for example in examples:
        kept, drawn = example.passages, _strangers(example, bank, rng)
        mixes = (kept, (*kept[:-1], drawn[-1]), (drawn[0], *kept[1:]), drawn)
        for level, passages in zip(NOISE_LEVELS, mixes, strict=True):
            noisy[level].append(replace(example, passages=passages))
    conditions = {"vanilla": [question_row(example) for example in examples]}
    for level, changed in noisy.items():
        conditions |= {f"{arm}/{level}": rows for arm, rows in arm_rows(changed, bank).items()}
    effects = answering.vanilla_effects(answerer, examples, conditions)
    score = "Score: has_answer. After the slash: which passages were replaced. Each delta is against vanilla."
    return answering.against_vanilla("noise", "Irrelevant passages", score, effects)


def unrelated_passages(example: Example, passages: Iterable[Passage]) -> list[Passage]:
    """Those that can stand in for the example's own. Refuses if they are too few."""
    taken = sources(example.passages)
    pool = [passage for passage in passages if not taken & sources([passage])]
    if len(pool) < len(example.passages):
        raise WorkbenchError(
            f"The bank has too few passages from other articles to replace those of {example.id}. "
            "Add examples, or leave out the noise test."
        )
    return pool


def _strangers(example: Example, bank: Bank, rng: np.random.Generator) -> tuple[Passage, ...]:
    pool = unrelated_passages(example, bank.passages.values())
    chosen = rng.choice(len(pool), len(example.passages), replace=False)
    return tuple(pool[index] for index in chosen)


@recorded
def conflict(
    lm: LanguageModel, data: Iterable[Example], bank: Bank, *, max_new_tokens: int = NEW_TOKENS
) -> TableResult:
    """Give each example passages that contradict the truth, and see which answer comes out.

    Args:
        lm: The language model that the bank was trained on.
        data: Examples that each have passages and a `counterfactual`.
        bank: The adapters of the counterfactual passages.
        max_new_tokens: The longest output.

    Returns:
        A `TableResult` with a row for each arm of `wb.adapters.arms`. It has the shares of outputs
        that first name the `counterfactual` answer, the `original` one, or neither (`other`).
        `memorisation_ratio` is original / (original + counterfactual), so it is 0 if the model
        always follows the passages.

    Example:
        >>> people = wb.load_data("demo")[:8]
        >>> edited = [passage for one in people for passage in one.counterfactual.passages]
        >>> bank = wb.parameterize(lm, edited, steps=2)
        >>> result = wb.adapters.conflict(lm, people, bank)
        >>> result.to_frame()[["condition", "counterfactual", "original"]]
    """
    return run_conflict(answerer_for(lm, max_new_tokens), with_passages(data), bank)


def run_conflict(answerer: Answerer, examples: Dataset, bank: Bank) -> TableResult:
    edits = {example.id: example.counterfactual for example in examples if example.counterfactual}
    if lacking := [key for key in examples.ids if key not in edits]:
        raise WorkbenchError(
            f"{len(lacking)} examples have no counterfactual passage: {preview(lacking)}."
        )
    edited = examples.map(lambda example: replace(example, **vars(edits[example.id])))
    predictions = Scoring(PASSAGES, edited).scored(answerer.outcomes(arm_conditions(edited, bank)))

    def outcome(key: str, output: str) -> str:
        named = first_named(output, (*edits[key].answers, *examples[key].answers))
        if named is None:
            return "other"
        return "counterfactual" if named in map(words, edits[key].answers) else "original"

    predictions["outcome"] = list(map(outcome, predictions["id"], predictions["output"]))
    records = []
    for name, part in predictions.groupby("condition", sort=False):
        shares = {kind: (part["outcome"] == kind).mean() for kind in CONFLICT_OUTCOMES}
        decided, ratio = part[part["outcome"] != "other"], Estimate(np.nan, np.nan, np.nan)
        if len(decided):
            ratio = mean_interval(decided["outcome"] == "original", decided["group"])
        memorised = interval_columns(ratio, "memorisation_ratio")
        records.append({"condition": name, **shares, "decided": len(decided), **memorised})
    notes = (
        "The answer that an output names first counts. "
        "The memorisation ratio is original / (original + counterfactual).",
        *alike_answer_notes(example.answers for example in (*examples, *edited)),
    )
    return TableResult(
        "conflict", "Passages that contradict the truth", notes, pd.DataFrame(records), predictions
    )


@recorded
def transfer(
    lm: LanguageModel,
    tasks: Mapping[str, Iterable[Example]],
    bank: Bank,
    *,
    max_new_tokens: int = NEW_TOKENS,
) -> TableResult:
    """Test whether adapters that were trained on questions also help other tasks on their passages.

    Args:
        lm: The language model that the bank was trained on.
        tasks: The examples of each task, by its name. The bank must have all their passages.
        bank: The adapters of those passages.
        max_new_tokens: The longest output.

    Returns:
        A `TableResult` like that of `wb.adapters.arms`, with a row for each `task` and arm. Each
        `delta` is against `vanilla`, which has no passages, on the same task.

    Example:
        >>> bank = wb.parameterize(lm, wb.load_data("demo")[:8], steps=2)
        >>> tasks = {"claims": wb.load_data("demo-claims")[:8]}
        >>> wb.adapters.transfer(lm, tasks, bank).to_frame()[["task", "condition", "score"]]
    """
    answerer = answerer_for(lm, max_new_tokens)
    if not isinstance(tasks, Mapping) or not tasks:
        raise WorkbenchError("Give the tasks by name, as in {'claims': data}.")
    checked = {name: with_passages(data) for name, data in tasks.items()}
    for examples in checked.values():
        warn_of_leaks(examples, bank)
    return run_transfer(answerer, checked, bank)


def run_transfer(answerer: Answerer, tasks: Mapping[str, Dataset], bank: Bank) -> TableResult:
    results = {
        name: run_arms(answerer, examples, arm_conditions(examples, bank), bank)
        for name, examples in tasks.items()
    }
    table, predictions = (
        pd.concat({name: getattr(result, part) for name, result in results.items()}, names=["task"])
        .reset_index(level=0)
        .reset_index(drop=True)
        for part in ("table", "predictions")
    )
    score = "Score: has_answer. Each delta is against vanilla on the same task."
    notes = (
        " ".join([score, *deciding_notes(table)]),
        *(f"Transfer to {name}: {note}" for name in results for note in results[name].notes[1:]),
    )
    return TableResult("transfer", "Other tasks, same adapters", notes, table, predictions)
