"""The published findings on parametric injection (Tang et al.), each tested on the run at hand."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probes.paired import Difference, Estimate, mean_interval, paired_difference
from workbench.analysis.audits.dynamic import Dynamic
from workbench.analysis.measures.comparison import ALPHA, deciding_p_text
from workbench.analysis.measures.doubts import Paired
from workbench.analysis.results.parametric_result import IDENTICAL, MARGIN
from workbench.analysis.results.pks_result import PKS

# A hypernetwork with a larger relative error has not been trained enough to stand for DyP-RAG.
UNFITTED = 0.9
# It has learned from the passage if its error is this much under the mean adapter's.
_LEARNED = 0.05


Rule = Callable[[Estimate], str]


class Finding(NamedTuple):
    """`questions_needed` would settle an unresolved one, if their outcomes were like these."""

    finding: str
    measure: str
    value: float
    low: float
    high: float
    status: str
    questions_needed: int | None = None


def findings_table(
    arms: pd.DataFrame, noise: pd.DataFrame | None, pks: PKS, dynamic: Dynamic | None
) -> pd.DataFrame:
    """`arms` and `noise` are predictions. Intervals are 95%, each on its own."""
    table = pd.DataFrame(_findings(arms, noise, pks, dynamic))
    return table.astype({"questions_needed": float})


def compared(
    finding: str,
    predictions: pd.DataFrame,
    first: str,
    second: str,
    rule: Rule,
    metric: str = "has_answer",
) -> Finding:
    """A finding about one condition's score minus another's."""
    pairs = Paired.of(predictions, first, second, metric)
    found = _finding(finding, f"{first} - {second}", pairs.difference(), rule)
    if not found.status.startswith("unresolved"):
        return found

    def settled(gap: Difference) -> bool:
        # No sample shows a difference that is not there, but one can show that it is small.
        return not rule(gap).startswith("unresolved") or near_zero(gap) == "replicated"

    if settled(pairs.difference()):
        return found._replace(status=f"not replicated (the difference is under {MARGIN})")
    return found._replace(questions_needed=pairs.examples_until(settled))


def _finding(finding: str, measure: str, estimate: Estimate, rule: Rule) -> Finding:
    return Finding(finding, measure, estimate.value, estimate.low, estimate.high, rule(estimate))


def _findings(
    arms: pd.DataFrame, noise: pd.DataFrame | None, pks: PKS, dynamic: Dynamic | None
) -> Iterator[Finding]:
    yield compared("PT-RAG beats T-RAG", arms, "pt_rag", "t_rag", above_zero)
    yield compared("PT-RAG beats P-RAG", arms, "pt_rag", "p_rag", above_zero)
    yield compared("P-RAG trails T-RAG", arms, "t_rag", "p_rag", above_zero)
    if dynamic is not None:
        generated = [compared("DyP-RAG is near vanilla", arms, "dyp_rag", "vanilla", near_zero)]
        if dynamic.cosine is not None:
            status = "replicated" if dynamic.cosine >= IDENTICAL else "not replicated"
            finding, measure = "DyP-RAG's adapters are nearly identical", "mean cosine of updates"
            generated.append(Finding(finding, measure, dynamic.cosine, np.nan, np.nan, status))
        if doubt := _doubt_about(dynamic):
            status = f"unresolved ({doubt})"
            generated = [
                found._replace(status=status, questions_needed=None) for found in generated
            ]
        yield from generated
    if noise is not None:
        yield compared("All-noise P-RAG stays at vanilla", noise, "p_rag/all", "vanilla", near_zero)
    if pks.scores_without is not None and pks.scores.shape[1] > 1:
        rise = pks.scores - pks.scores_without
        split = rise.shape[1] - max(1, rise.shape[1] // 4)
        early, late = rise[:, :split].mean(axis=1), rise[:, split:].mean(axis=1)
        mean, excess = mean_interval(late, pks.groups), paired_difference(late, early, pks.groups)
        measure = "gold-answer PKS change, last quarter of layers"
        yield _finding("Injection raises PKS in the last layers", measure, mean, above_zero)
        measure = "that change minus the earlier layers'"
        yield _finding("It raises PKS more there than earlier", measure, excess, above_zero)


def _doubt_about(dynamic: Dynamic) -> str | None:
    if dynamic.error > UNFITTED:
        return "hypernetwork unfitted"
    # Our form starts at the mean adapter, so one that has not left it has alike adapters by design.
    if dynamic.error > dynamic.error_of_mean - _LEARNED:
        return "hypernetwork no better than the mean adapter"
    return None


def above_zero(estimate: Estimate) -> str:
    """By the interval, unless either test of a difference does not bear it out."""
    excludes_zero = estimate.low > 0 or estimate.high < 0
    if excludes_zero and isinstance(estimate, Difference):
        tests = estimate.p_value, estimate.p_groups
        if max(tests) >= ALPHA:
            return f"unresolved ({deciding_p_text(*tests)} decides)"
    if not excludes_zero:
        return "unresolved"
    return "replicated" if estimate.low > 0 else "not replicated"


def near_zero(estimate: Estimate) -> str:
    """By the interval alone: a p-value says nothing of how large a gap is."""
    if estimate.low > -MARGIN and estimate.high < MARGIN:
        return "replicated"
    return "not replicated" if estimate.low > MARGIN or estimate.high < -MARGIN else "unresolved"
