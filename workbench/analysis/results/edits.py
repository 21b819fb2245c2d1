"""The result of the edit tests: does the answer follow a changed fact?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from workbench.analysis.measures.comparison import p_text
from workbench.analysis.results.base import Card, Result
from workbench.analysis.results.decoding import Words
from workbench.data.dataset import Dataset
from workbench.data.records import Passage

ANSWER_EDIT, DISTRACTOR_EDIT, BINDING, CONFLICT = TESTS = (
    "answer_edit",
    "distractor_edit",
    "binding",
    "conflict",
)
COLUMNS = [
    *("test", "examples", "share", "low", "high", "unedited", "control", "old", "neither"),
    *("delta", "delta_low", "delta_high", "p_value", "shown"),
]
# To say that a model does not bind, the interval must rule out that this share of answers move.
BINDING_RULED_OUT = 0.25
NOT_ASKED = 'they were not asked for: add "edits" to interventions='
NO_ADAPTERS = "the bank has no adapters for the edited passages"
NOT_STORED = "this folder was stored without them: audit into a new one"
_HOW_TO_READ = (
    "share is that of the outputs which give the new value, or for a distractor edit, which change. "
    "unedited is that share without the edit, and control under another change of the evidence. "
    "old and neither are the shares that keep the old answer, or give something else."
)


@dataclass(frozen=True, eq=False, repr=False)
class Edits(Result):
    """Whether the answer follows a changed fact. It is `audit.edits`.

    Attributes:
        table: a row for each test, where `share` is that of the outputs which follow the edit. A
            test is `shown` if that is significantly above both `unedited` and `control`.
        predictions: every output, in a line for each test and example.
        examples: each test's edited examples.
        untested: for each test that did not run, the reason.

    Example:
        >>> print(audit.edits.explanation)
    """

    table: pd.DataFrame
    predictions: pd.DataFrame
    examples: Mapping[str, Dataset]
    untested: Mapping[str, str]
    _words: Words
    # What the names of the conditions behind the verdict start with.
    _prefix: str = ""

    @property
    def passages(self) -> list[Passage]:
        """The edited examples' passages. A bank needs their adapters for these tests."""
        held = (passage for part in self.examples.values() for passage in part.passages)
        return list({passage.id: passage for passage in held}.values())

    @property
    def explanation(self) -> str:
        """What each test found, or why it did not run."""
        return " ".join(self._reasons())

    def to_frame(self) -> pd.DataFrame:
        return self.table.reset_index()

    def _row(self, test: str) -> pd.Series | None:
        name = self._prefix + test
        return self.table.loc[name] if name in self.table.index else None

    @property
    def _follows(self) -> float | None:
        return None if (row := self._row(ANSWER_EDIT)) is None else float(row["share"])

    @property
    def _followed(self) -> bool | None:
        return None if (row := self._row(ANSWER_EDIT)) is None else bool(row["shown"])

    @property
    def _binds(self) -> bool | None:
        if (row := self._row(BINDING)) is None:
            return None
        return True if row["shown"] else False if row["delta_high"] < BINDING_RULED_OUT else None

    def _reasons(self) -> list[str]:
        if len(set(self.untested.values())) == 1 and len(self.untested) > 2:
            reasons = [f"The edit tests did not run, as {self.untested[ANSWER_EDIT]}."]
        else:
            reasons = [" ".join(self._following()), self._binding()]
        if CONFLICT in self.table.index:
            row = self.table.loc[CONFLICT]
            reasons.append(
                f"When only the text is edited, {row['share']:.0%} of outputs obey the text, and "
                f"{row['old']:.0%} keep the old answer, which the {self._words['carrier']} still holds."
            )
        return reasons

    def _following(self) -> Iterator[str]:
        if (row := self._row(ANSWER_EDIT)) is None:
            yield f"The answer edit did not run, as {self.untested[ANSWER_EDIT]}."
            return
        yield (
            f"{'Followed' if row['shown'] else 'Not shown to be followed'}: with the answer changed "
            f"in the {self._words['carrier']}, {_share(row)} give the new value, against "
            f"{row['unedited']:.0%} without the edit and {row['control']:.0%} with another example's "
            f"{self._words['evidence']} ({p_text(row['p_value'])})."
        )
        for name, other in self.table[self.table["test"] == ANSWER_EDIT].iloc[1:].iterrows():
            yield f"{'With' if name == ANSWER_EDIT else 'Without'} the text, {other['share']:.0%} do."
        if (distracted := self._row(DISTRACTOR_EDIT)) is not None:
            yield f"Changing a fact that is not asked about changes {distracted['share']:.0%} of outputs."

    def _binding(self) -> str:
        if (row := self._row(BINDING)) is None:
            return f"The binding test did not run, as {self.untested[BINDING]}."
        finding = {
            True: "Binds",
            False: "Does not bind",
            None: "Too few examples to tell if it binds",
        }
        bound = f" A gain of more than {100 * max(row['delta_high'], 0):.0f} points is ruled out."
        return (
            f"{finding[self._binds]}: when the answer and another value of its kind change places, "
            f"{_share(row)} give the other value, against {row['unedited']:.0%} without the change "
            f"and {row['control']:.0%} under the answer edit ({p_text(row['p_value'])})."
        ) + bound * (not row["shown"])

    def _card(self) -> Card:
        tables = [self.to_frame().drop(columns="test")] if len(self.table) else []
        lines = [*self._reasons(), *[_HOW_TO_READ] * len(tables)]
        return Card("Does the answer follow the facts?", lines, tables)


def not_run(words: Words, reason: str) -> Edits:
    table = pd.DataFrame(columns=COLUMNS).rename_axis("condition")
    return Edits(table, pd.DataFrame(), {}, dict.fromkeys(TESTS[:3], reason), words)


def _share(row: pd.Series) -> str:
    return (
        f"{row['share']:.0%} of {row['examples']} outputs ({row['low']:.0%} to {row['high']:.0%})"
    )
