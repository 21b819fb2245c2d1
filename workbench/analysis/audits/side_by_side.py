"""Audits side by side, with the settings in which they differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import pandas as pd

from workbench.analysis.audits.compared_runs import runs_by_name
from workbench.analysis.measures.comparison import ALPHA, DECIDING_RULE, EFFECT, ruling
from workbench.analysis.results.base import Setup
from workbench.analysis.results.examination import Audit, Examination
from workbench.analysis.results.run_measures import (
    deciding_swap,
    doubt_notes,
    over_seeds,
    run_measures,
)
from workbench.analysis.results.table_result import NotedTable
from workbench.core.errors import WorkbenchError

# These follow from the settings, or only describe them.
_DERIVED = {"description", "data_notes", "groups", "passages", "training_examples", "token_gap"}
_DERIVED |= {"nll_noise", "bank_passages_id"}
# An audit records the examples that it was given, and not what they were drawn from.
_NOT_POOLED = (
    "by_seed does not pool runs with different data_id, and a seed that draws the subset, as with "
    "--limit, changes it. To vary the seed alone, use --limit 0, or draw the subset once in Python."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(NotedTable):
    """Audits side by side, from `wb.compare`. Its `table` has a row for each.

    Attributes:
        differing: The names of the settings that are not the same in all runs.
        by_seed: A DataFrame with a row for each set of runs that differ only in their seed. It has
            their means and standard deviations, beside the method and the other settings of
            `differing`. Runs on different subsets of the data are not pooled, even if the seed drew
            the subsets.
    """

    differing: tuple[str, ...]
    by_seed: pd.DataFrame


def compare(*audits: Any) -> Comparison:
    """Set finished audits side by side, with the settings in which they differ.

    This tests no difference between them. For that, train them together with `wb.study`.

    Args:
        *audits: Results or their folders, one by one, in a list, or in a dict by name. Token audits
            and examinations of any channel can be compared, but parametric audits only with each
            other. A study, or a folder that holds several runs, stands for all its finished runs.

    Returns:
        A `Comparison`. Its `table` has a row for each audit, and `by_seed` pools those that differ
        only in their seed.

    Example:
        >>> no_text = wb.examine(wb.channels.Tokens(model, text=False), interventions=[])
        >>> comparison = wb.compare({"with the text": audit, "token alone": no_text})
        >>> comparison.table[["run", "score", "swap"]]
    """
    named, skipped = runs_by_name(
        audits[0] if len(audits) == 1 and isinstance(audits[0], Mapping | list | tuple) else audits
    )
    if len({isinstance(audit, Examination) for audit in named.values()}) > 1:
        raise WorkbenchError(
            "Compare token audits with each other, or parametric audits. Across the two, "
            "use wb.examine or wb.compare_channels."
        )
    setups = [audit.setup for audit in named.values()]
    settings = pd.concat(
        pd.json_normalize({name: value for name, value in setup.items() if name not in _DERIVED})
        for setup in setups
    )
    settings = settings.map(
        lambda value: ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
    ).set_axis(list(named))
    differing = [name for name in settings if settings[name].map(repr).nunique() > 1]
    differing = [name for name in differing if name != "examples_id"]
    measures = pd.DataFrame(map(run_measures, named.values()), index=list(named))
    shown = _short_names(settings[differing])
    differences = f"The runs differ in: {', '.join(differing)}."
    notes = [*doubt_notes(named), differences if differing else "The runs have the same settings."]
    if settings["examples_id"].nunique() > 1:
        notes.append("They were scored on different examples; a seed also draws the split.")
    if "data_id" in differing and any(name.endswith("seed") for name in differing):
        notes.append(_NOT_POOLED)
    notes += skipped
    notes += filter(None, (_swap_note(name, audit) for name, audit in named.items()))
    return Comparison(
        "compare",
        "Runs side by side",
        tuple(notes),
        shown.join(measures).rename_axis("run").reset_index(),
        setup=cast(Setup, {name: audit.setup for name, audit in named.items()}),
        differing=tuple(differing),
        by_seed=_by_seed(settings, differing, measures),
    )


def _swap_note(name: str, audit: Any) -> str:
    swap = deciding_swap(audit)
    if not (text := ruling(*swap[EFFECT])):
        return ""
    note = f"{DECIDING_RULE}. For the swap in {name}, it is {text}."
    if isinstance(audit, Audit) and audit.verdict.used and swap["p_groups"] >= ALPHA:
        return f"{note} That run's verdict rests on p_value alone."
    return note


def _by_seed(settings: pd.DataFrame, differing: list[str], measures: pd.DataFrame) -> pd.DataFrame:
    # A seed also changes how many examples the split by group leaves.
    fixed = [name for name in differing if not name.endswith("seed") and name != "examples"]
    others, everything = (
        pd.Series([repr(list(values)) for values in part.to_numpy()], index=settings.index)
        for part in (settings[fixed], settings[differing])
    )
    # Runs with the same seed are repeats or differ in something unrecorded, and are not pooled.
    groups = measures.groupby([others, everything.groupby(everything).cumcount()], sort=False)
    shown = _short_names(settings.filter(list(dict.fromkeys(["settings.method", *fixed])))).astype(
        object
    )
    return pd.DataFrame(
        {"runs": ", ".join(runs.index), **shown.loc[runs.index[0]], **over_seeds(runs, ", ".join)}
        for _, runs in groups
    )


def _short_names(settings: pd.DataFrame) -> pd.DataFrame:
    return settings.rename(columns=lambda name: name.removeprefix("settings."))
