"""`wb.audit`: the examination of a soft token, with and without the text, beside more baselines."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.analysis.audits import token_plan
from workbench.analysis.channels.channel import RowChange
from workbench.analysis.channels.examine import ask, computed_or_reopened
from workbench.analysis.channels.plan import Options, Plan
from workbench.analysis.channels.token_channel import TokenSubject
from workbench.analysis.channels.token_controls import tokens_in
from workbench.analysis.questions.probing import MIN_EFFECT
from workbench.analysis.results.base import Setup
from workbench.analysis.results.examination import Audit
from workbench.analysis.results.geometry import COLLAPSE_THRESHOLD
from workbench.analysis.tracing.key_nodes import token_gap
from workbench.core import workers
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint, identity_of
from workbench.core.words import words
from workbench.data.dataset import Dataset
from workbench.data.records import Example
from workbench.tokens.token_model import TokenModel, pooled, traits_of
from workbench.tokens.trained_model import GraphModel, baseline_identity


def audit(
    model: TokenModel,
    data: Iterable[Example] | None = None,
    *,
    interventions: str | Iterable[str | RowChange] = "quick",
    constant: GraphModel | None = None,
    metric: str = "auto",
    collapse_threshold: float = COLLAPSE_THRESHOLD,
    min_effect: float = MIN_EFFECT,
    limit: int | None = None,
    max_new_tokens: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Audit:
    """Find out whether a trained soft token carries its evidence into the language model.

    On held-out examples, the audit asks four questions. Does the token vary between examples? What
    can probes decode from it? Is it used, so that the score drops when it is made from another
    example's evidence (the swap)? And does the answer follow when one fact is changed (the edit
    tests)?

    Args:
        model: A model from `wb.train`, `wb.load_run` or `wb.wrap`.
        data: The examples to audit, by default the model's test split. Any that its training or
            validation touched are left out.
        interventions: The changes to the token that are tried, beside the swap, which always is.
            Give "quick", "all", or a list of names and of your own functions from rows to rows.

            - "quick" is "shuffle_token" (another example's token), "mean_token" and "zero_token",
              with the edit tests on a part of the examples.
            - "all" adds "scale" (halved), "scale_word" (at a word's norm), "residual" (ten times as
              far from the mean token) and, for graphs, "random_nodes", "random_edges" and
              "random_relations". The edit tests then use every example.
            - A list may also name a factor, as in "scale_2" or "residual_100". It runs the edit
              tests only if it has "edits" in it.

        constant: A baseline to compare with, from `wb.train("constant", ...)` with the same data,
            seed and `text`.
        metric: The score behind the verdict. For graphs it is "exact_match", "hit_at_1", "hit",
            "accuracy", "f1" or "hit_substring", and for passages "has_answer", "exact_match" or
            "token_f1". "auto" is "has_answer" for passages. For graphs it is "exact_match" if every
            example has one answer, and else "hit_at_1".
        collapse_threshold: The tokens count as collapsed if their mean cosine is at least this.
        min_effect: A probe's target counts as found if it is significant, and closes at least this
            share of the gap from chance to a perfect score.
        limit: Audit only this many examples, drawn at random.
        max_new_tokens: The longest output. By default enough for the right answers, from 12 to 64.
        seed: Fixes that draw, the swap and the probes' folds.
        out: A folder in which the audit resumes, and which gets `report.html` and `summary.json`.
            `wb.load_audit` reopens it.

    Returns:
        An `Audit`. Start with its `verdict` and `report(path)`. The findings behind them are in
        `geometry`, `decoding`, `conditions`, `edits` and `baselines`, and every output is in
        `predictions`. Its `warnings` are also raised.

    Example:
        >>> audit = wb.audit(model, interventions=["zero_token"])
        >>> audit.verdict
        >>> audit.conditions[["score", "delta", "p_value"]]
    """
    options = Options(
        interventions, metric, collapse_threshold, min_effect, limit, max_new_tokens, seed
    )
    with workers.together():
        subject = TokenSubject.held_out(model, data, limit, seed)
        plan = token_plan.plan_audit(subject, options, constant)
        identity = partial(_identity, plan, model, constant)
        return computed_or_reopened(out, "audit", identity, partial(run_audit, plan, model))


def _identity(plan: Plan, model: TokenModel, constant: GraphModel | None) -> dict[str, Any]:
    return {
        "options": plan.options.recorded(plan.interventions),
        "run": model,
        "constant": constant and baseline_identity(constant),
        "examples": plan.subject.examples,
        # Hash rows on the main process only: other processes may round tokens differently.
        "rows": workers.on_main(plan.rows_id),
    }


def run_audit(plan: Plan, model: TokenModel, folder: Path | None) -> Audit:
    examination, effects = ask(plan, folder)
    unasked = effects.predictions.groupby("condition")["output"].get_group(
        token_plan.EMPTY_QUESTION
    )
    setup: Setup = {
        **examination.setup,
        "data_id": fingerprint(
            sorted(identity_of(Dataset([example])) for part in model.splits for example in part)
        ),
        "training_examples": len(model.splits.train),
        "settings": traits_of(model).settings,
    }
    if trained := plan.rows.get(
        token_plan.condition_name(token_plan.TRAINING_TOKEN, text=model.text)
    ):
        both = [pooled(tokens_in(rows)) for rows in (plan.subject.real, trained)]
        setup["token_gap"] = workers.on_main(lambda: token_gap(*both))
    return Audit(
        **{**vars(examination), "setup": setup},
        answer_frequencies=_answer_frequencies(model.splits.train, unasked),
        history=model.history,
    )


def _answer_frequencies(train: Dataset, unasked_outputs: Iterable[str]) -> pd.DataFrame:
    """How often each answer comes first in training, and when the model gets no question."""
    trained = Counter(" ".join(words(example.answers[0])) for example in train)
    unasked = Counter(" ".join(words(output.split("|")[0])) for output in unasked_outputs)
    answers = [answer for answer, _ in (trained + unasked).most_common()]
    lines = [
        (one, trained[one] / trained.total(), unasked[one] / unasked.total()) for one in answers
    ]
    return pd.DataFrame(lines, columns=["answer", "training", "empty_question"])
