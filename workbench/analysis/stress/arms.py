"""The six arms: no passages, or passages as text, as trained or generated adapters, or as both."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from workbench.analysis.channels.adapter_channel import bank_cautions, warn_of_leaks
from workbench.analysis.channels.channel import NEW_TOKENS
from workbench.analysis.questions.use import Answerer, Conditions
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.stress import answering
from workbench.analysis.stress.answering import answerer_for, arm_rows, with_passages
from workbench.analysis.stress.judging import Judge, check_judge, judge_cautions, judged
from workbench.core import workers
from workbench.data.dataset import Dataset
from workbench.data.records import Example
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row
from workbench.lm.sample import rounding_caution
from workbench.parametric.bank import Bank
from workbench.parametric.samples import question_row

_TIMED_QUESTIONS = 4


@recorded
def arms(
    lm: LanguageModel,
    data: Iterable[Example],
    bank: Bank,
    *,
    dynamic: Bank | None = None,
    judge: Judge | None = None,
    max_new_tokens: int = NEW_TOKENS,
) -> TableResult:
    """Compare giving a model its passages as text, as adapters, as both, and not at all.

    Each way is an arm. `vanilla` has no passages, `t_rag` has them as text, `p_rag` as adapters,
    and `pt_rag` as both. `dyp_rag` and `dypt_rag` are the last two with a hypernetwork's adapters.

    Args:
        lm: The language model that the bank was trained on.
        data: Examples with passages.
        bank: The adapters of those passages.
        dynamic: A hypernetwork's adapters for the same passages, from `network.adapters(...)`.
            Without them, its two arms are left out.
        judge: A second opinion on whether an output is right, which adds the column `judged`. A
            chat model, or a function from (question, answers, output) to True or False.
        max_new_tokens: The longest output.

    Returns:
        A `TableResult` with a row for each arm. The `score` is the share of outputs that hold the
        answer, and `delta` is its difference from `vanilla`, with a 95% interval. `predictions` has
        every output.

    Example:
        >>> people = wb.load_data("demo")[:8]
        >>> bank = wb.parameterize(lm, people, steps=2)
        >>> wb.adapters.arms(lm, people, bank).to_frame()["condition"].tolist()
        ['vanilla', 't_rag', 'p_rag', 'pt_rag']
    """
    answerer, examples = answerer_for(lm, max_new_tokens), with_passages(data)
    check_judge(judge, examples)
    warn_of_leaks(examples, bank)
    return run_arms(answerer, examples, arm_conditions(examples, bank, dynamic), bank, judge)


def arm_conditions(
    examples: Dataset, bank: Bank, dynamic: Bank | None = None
) -> dict[str, list[Row]]:
    conditions = {"vanilla": list(map(question_row, examples)), **arm_rows(examples, bank)}
    return conditions if dynamic is None else conditions | arm_rows(examples, dynamic, "dyp")


def run_arms(
    answerer: Answerer,
    examples: Dataset,
    conditions: Conditions,
    bank: Bank,
    judge: Judge | None = None,
) -> TableResult:
    effects = answering.vanilla_effects(answerer, examples, conditions)
    doubts = []
    if judge is not None:
        lines = effects.predictions
        lines["judged"] = workers.on_main(lambda: judged(judge, lines, examples))
        doubts = workers.on_main(lambda: judge_cautions(judge, examples))
    score = f"Score: has_answer on {len(examples)} questions. Each delta is against vanilla."
    lm = cast(LanguageModel, answerer.runner)
    cautions = [*filter(None, [rounding_caution(lm)]), *bank_cautions(examples, bank), *doubts]
    return answering.against_vanilla("arms", "Text against adapters", score, effects, *cautions)


def latency(answerer: Answerer, conditions: Conditions) -> dict[str, float]:
    """Seconds a question for each arm alone, in one small batch, reading its adapters included."""
    seconds = {}
    for name, rows in conditions.items():
        # Without the gold answer, which would let the runner skip decoding.
        unscored = [replace(row, answer=None) for row in rows[:_TIMED_QUESTIONS]]
        began = time.perf_counter()
        answerer.runner.run(unscored, max_new_tokens=answerer.max_new_tokens)
        seconds[name] = (time.perf_counter() - began) / len(unscored)
    return seconds
