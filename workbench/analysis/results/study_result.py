"""The result of `wb.study`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from probes.paired import holm
from workbench.analysis.measures.seed_intervals import Outcomes, mean_change, mean_score
from workbench.analysis.results.base import Card, Result
from workbench.analysis.results.examination import Audit
from workbench.analysis.results.run_measures import (
    AVERAGED,
    WITHOUT_TEXT,
    deciding_swap,
    doubt_notes,
    over_seeds,
)
from workbench.analysis.results.table_result import NotedTable
from workbench.core.errors import WorkbenchError, check_choice, preview
from workbench.data.dataset import Dataset

Measure = Literal["score", "score_without_text", "swap"]
MEASURE_TITLES = {
    "score": "Score",
    "score_without_text": "Score without the text",
    "swap": "Effect of another example's evidence",
}
_MISSING = "(missing)"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Result):
    """Variants that were trained with the same seeds on one split, and audited on the same examples.

    Attributes:
        table: a row for each variant, with means and standard deviations over its seeds.
        runs: a row for each run, with its variant's `name`, its seed, its measures and its folder.
        audits: each run's audit, by the text in the column `run`.
        notes: what of the grid was left out for a method.
        warnings: those of the runs, each kind once.
    """

    runs: pd.DataFrame
    audits: dict[str, Audit]
    notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"name": name, "seeds": len(runs), **over_seeds(runs, _tally)}
            for name, runs in self.runs.groupby("name", sort=False)
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*_twin_warnings(self.runs), *_gap_warnings(self.runs), *_run_warnings(self.audits))

    def to_frame(self) -> pd.DataFrame:
        """The study's main table.

        Returns:
            A row for each variant, with the means and standard deviations over its seeds.
        """
        return self.table

    def tests(self, measure: Measure = "score", *, against: str | None = None) -> NotedTable:
        """Test the differences between variants, paired by example.

        Args:
            measure: "score", "score_without_text" or "swap".
            against: the name of a variant to compare all others with. By default every pair is tested.

        Returns:
            A table with a row for each pair, where `delta` is `name` minus `reference`. The interval
            and `p_value` cover what the column `covers` says, and `p_holm` corrects for the table's
            rows. `p_examples` takes the trained runs as given.

        Example:
            >>> grid = {"method": ["constant", "question-only"]}
            >>> study = wb.study(lm, data, grid=grid, max_steps=1, out="runs/study")
            >>> study.tests("score", against="constant").table
        """
        outcomes = self._outcomes(measure)
        if len(outcomes) < 2:
            raise WorkbenchError(
                "This study has one variant, so there is nothing to test. Add a method or a setting "
                "to its grid, and repeat the call with the same out."
            )
        pairs = [(name, reference) for reference, name in combinations(outcomes, 2)]
        if against is not None:
            check_choice("variant", against, outcomes)
            pairs = [(name, against) for name in outcomes if name != against]
        groups, most = self._examples.groups, 2.0 if measure == "swap" else 1.0
        table = pd.DataFrame(
            [
                (name, reference, *mean_change(outcomes[name], groups, outcomes[reference], most=most))
                for name, reference in pairs
            ],
            columns=["name", "reference", "delta", "delta_low", "delta_high", "p_value", "p_examples"],
        )  # fmt: skip
        table.insert(6, "p_holm", holm(table["p_value"]))
        notes = (
            f"Each delta is name minus reference, in {self.setup['metric']}, paired by example. "
            "p_holm corrects p_value for the rows of this table, and decides.",
            f"{self._coverage_note} p_examples takes the trained runs as given.",
        )
        title = f"{MEASURE_TITLES[measure]}: differences between variants"
        table["covers"] = self._covers
        return NotedTable("study_tests", title, notes, table, setup=self.setup)

    def scores(self, measure: Measure = "score", *, by: str | None = None) -> NotedTable:
        """Each variant's mean with its 95% interval, on all audited examples or on each kind of them.

        Args:
            measure: "score", "score_without_text" or "swap".
            by: a key of the examples' `meta`, or a column of `data.to_frame()` such as "answer".

        Returns:
            A table with a row for each value of `by` and each variant. `std` is over the seeds, and
            `low` and `high` cover what the column `covers` says.

        Example:
            >>> study = wb.study(lm, data, grid={"method": ["constant"]}, max_steps=1, out="runs/one")
            >>> study.scores(by="answer").table
        """
        outcomes, groups = self._outcomes(measure), np.array(self._examples.groups)
        parts = {None: list(range(len(groups)))} if by is None else places_by(self._examples, by)
        estimate = mean_change if measure == "swap" else mean_score
        lines = []
        for value, places in parts.items():
            for name, all_outcomes in outcomes.items():
                part = all_outcomes[:, places]
                found, spread = estimate(part, groups[places]), pd.Series(part.mean(axis=1)).std()
                lines.append((value, name, len(places), found.value, spread, found.low, found.high))
        table = pd.DataFrame(
            lines, columns=["by", "name", "examples", "mean", "std", "low", "high"]
        )
        table["covers"] = self._covers
        values = table.pop("by")
        if by is not None:
            table.insert(0, f"meta.{by}" if by in table else by, values)
        title = MEASURE_TITLES[measure] + ("" if by is None else f", by {by}")
        notes = (f"In {self.setup['metric']}. {self._coverage_note}",)
        return NotedTable("study_scores", title, notes, table, setup=self.setup)

    @property
    def _examples(self) -> Dataset:
        return next(iter(self.audits.values())).examples

    @property
    def _seeds(self) -> list[int]:
        return list(self.runs["seed"].unique())

    @property
    def _covers(self) -> str:
        return "examples and seeds" if len(self._seeds) > 1 else "examples only"

    @property
    def _coverage_note(self) -> str:
        if len(self._seeds) > 1:
            return (
                "Intervals and tests cover the draw of the examples, by group, and the variation "
                f"between the {len(self._seeds)} seeds."
            )
        return (
            "With one seed, intervals and tests cover only the draw of the examples, by group: "
            "another seed may give another result. Add seeds to the grid to include that."
        )

    def _outcomes(self, measure: str) -> dict[str, Outcomes]:
        check_choice("measure", measure, get_args(Measure))
        ids = self._examples.ids
        return {
            str(name): np.array([_per_example(self.audits[run], measure, ids) for run in runs])
            for name, runs in self.runs.groupby("name", sort=False)["run"]
        }

    def _card(self) -> Card:
        setup, methods = self.setup, ", ".join(self.runs["method"].unique())
        caption = (
            f"Score: {setup['metric']} on the same {setup['examples']} held-out examples of "
            f"{setup['data']}, in the text setting that each run was trained in. swap is its change "
            "with another example's evidence in the token. std is the standard deviation over seeds "
            f"({preview(self._seeds, 10)}), and no interval: tests() and scores() have those."
        )
        title = f"Study of {methods} on {setup['model']}"
        return Card(
            title, [*doubt_notes(self.audits), caption, *self.notes], [self.table], self.warnings
        )


def places_by(examples: Dataset, column: str) -> dict[Any, list[int]]:
    """The places of the examples with each value, sorted by it. Those without one come last."""
    frame = examples.to_frame()
    check_choice("column", column, frame.columns)
    # The frame would turn whole numbers into floats, and put its own counts over a user's column.
    in_meta = any(column in example.meta for example in examples)
    values = [example.meta.get(column) for example in examples] if in_meta else frame[column]
    places: dict[Any, list[int]] = {}
    missing = []
    for place, value in enumerate(values):
        if value is None or value != value:
            missing.append(place)
        else:
            key = value if isinstance(value, str | int | float) else str(value)
            places.setdefault(key, []).append(place)
    ordered = dict(sorted(places.items(), key=lambda item: (isinstance(item[0], str), item[0])))
    if missing:
        ordered.setdefault(_MISSING, []).extend(missing)
    return ordered


def _per_example(audit: Audit, measure: str, ids: list[str]) -> np.ndarray:
    def scores(condition: str) -> np.ndarray:
        lines = audit.predictions[audit.predictions["condition"] == condition]
        return lines.set_index("id").loc[ids, audit.setup["metric"]].to_numpy(float)

    real = deciding_swap(audit)["reference"]
    if measure == "swap":
        return scores(audit.verdict.condition) - scores(real)
    return scores(real if measure == "score" else WITHOUT_TEXT)


def _tally(texts: Iterable[str]) -> str:
    counts = Counter(texts).most_common()
    if len(counts) == 1:
        return counts[0][0]
    return ", ".join(f"{text} ({count})" for text, count in counts)


def _twin_warnings(runs: pd.DataFrame) -> list[str]:
    sharing = dict.fromkeys(tuple(names) for _, names in runs.groupby("folder", sort=False)["name"])
    return [
        f"{' and '.join(map(repr, names))} have the same settings, so their rows show the same runs."
        for names in sharing
        if len(names) > 1
    ]


def _gap_warnings(runs: pd.DataFrame) -> list[str]:
    return [
        f"{measure} is known for only {count} of the {len(part)} seeds of {name!r}, and its mean "
        "leaves out the rest."
        for name, part in runs.groupby("name", sort=False)
        for measure in AVERAGED
        if measure in part and 0 < (count := part[measure].count()) < len(part)
    ]


def _run_warnings(audits: dict[str, Audit]) -> list[str]:
    """Warnings that differ only in their numbers are given once, in the words of the first run."""
    kinds: dict[str, dict[str, str]] = {}
    for run, audit in audits.items():
        for message in audit.warnings:
            kinds.setdefault(re.sub(r"[\d.]*\d", "", message), {}).setdefault(run, message)
    warnings = []
    for messages in kinds.values():
        run, message = next(iter(messages.items()))
        if len(messages) == len(audits) and len(set(messages.values())) == 1:
            warnings.append(f"In all runs: {message}")
        elif len(messages) == 1:
            warnings.append(f"In {run!r}: {message}")
        else:
            warnings.append(f"In {len(messages)} of {len(audits)} runs, such as {run!r}: {message}")
    return warnings
