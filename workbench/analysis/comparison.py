"""Compare conditions with their references, paired by example id."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from probes.paired import holm, mean_interval, paired_difference
from workbench.errors import WorkbenchError, preview

ALPHA = 0.05
# A swap has to cost more than this much score to count, as in the token-collapse paper.
MIN_DROP = 0.02
# A smaller change in NLL, in nats, may be significant but is too small to speak of. The noise that
# a run measures can raise this floor: see nll_noise.py.
NLL_FLOOR = 1e-3
_COLUMNS = [
    *("reference", "score", "low", "high", "delta", "delta_low", "delta_high"),
    *("p_value", "p_holm", "p_groups", "outputs_changed"),
    *("nll", "nll_delta", "nll_delta_low", "nll_delta_high", "nll_p_value"),
]


def compare_conditions(
    predictions: pd.DataFrame,
    references: Mapping[str, str | None],
    metric: str,
    averaged: Iterable[str],
) -> pd.DataFrame:
    """A row per condition. `p_holm` corrects for all the comparisons in the table.

    `predictions` needs the columns condition, id, group, output, nll, the metric, and those to be
    averaged. A `delta` is the condition minus its reference.
    """
    averaged = list(averaged)
    outcomes = {
        name: part.set_index("id") for name, part in predictions.groupby("condition", sort=False)
    }
    records = []
    for name, reference in references.items():
        own = outcomes[name]
        score = mean_interval(own[metric], own["group"])
        record = {
            "score": score.value,
            "low": score.low,
            "high": score.high,
            **own[["nll", *averaged]].astype(float).mean(),
        }
        if reference is not None:
            record |= {"reference": reference, **_against(own, outcomes[reference], metric)}
        records.append(record)
    table = pd.DataFrame(
        records, index=pd.Index(references, name="condition"), columns=_COLUMNS + averaged
    )
    tested = table["p_value"].notna()
    table.loc[tested, "p_holm"] = holm(table.loc[tested, "p_value"])
    return table


def _against(own: pd.DataFrame, reference: pd.DataFrame, metric: str) -> dict[str, Any]:
    if own.index.has_duplicates or set(own.index) != set(reference.index):
        raise WorkbenchError("Conditions can only be compared on the same examples, once each.")
    reference = reference.loc[own.index]
    change = paired_difference(own[metric], reference[metric], own["group"])
    record = {
        "delta": change.value,
        "delta_low": change.low,
        "delta_high": change.high,
        "p_value": change.p_value,
        "p_groups": change.p_groups,
        "outputs_changed": (own["output"] != reference["output"]).mean(),
    }
    if own["nll"].notna().all() and reference["nll"].notna().all():
        nll = paired_difference(own["nll"], reference["nll"], own["group"])
        record |= {
            "nll_delta": nll.value,
            "nll_delta_low": nll.low,
            "nll_delta_high": nll.high,
            "nll_p_value": nll.p_value,
        }
    return record


def score_dropped(delta: float, p_value: float) -> bool:
    # Rounded, or a drop of exactly 2 points could count as more.
    return bool(round(-delta, 12) > MIN_DROP and p_value < ALPHA)


def disagree(low: float, high: float, p_value: float) -> bool:
    """Whether only one of an effect's interval and its p-value tells it from zero."""
    return bool(pd.notna(p_value) and (low > 0 or high < 0) != (p_value < ALPHA))


def disagreement(low: float, high: float, p_value: float) -> str:
    side = "excludes" if low > 0 or high < 0 else "includes"
    return f"the interval {side} zero but {p_text(p_value)}"


def deciding_notes(table: pd.DataFrame) -> list[str]:
    """Say which decides, if a row's interval and its p-value disagree.

    Rows are named by their task and condition. A table without effects gets no note.
    """
    names = table.filter(["task", "condition"])
    found: list[str] = []
    for prefix, p_column, what in (("", "p_value", ""), ("nll_", "nll_p_value", " in NLL")):
        columns = [f"{prefix}delta_low", f"{prefix}delta_high", p_column]
        if set(columns) <= set(table):
            found += [
                f"{' '.join(map(str, name))}{what} ({disagreement(*effect)})"
                for name, effect in zip(
                    names.to_numpy(), table[columns].astype(float).to_numpy(), strict=True
                )
                if disagree(*effect)
            ]
    if not found:
        return []
    return [f"Where interval and p-value disagree, the p-value decides: {preview(found, 4)}."]


def p_text(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
