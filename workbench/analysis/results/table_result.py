"""The result of an analysis that comes down to one table and one figure."""

from dataclasses import dataclass

import pandas as pd

from workbench.analysis.measures.comparison import deciding_notes
from workbench.analysis.results.base import Card, Result

_ROWS_SHOWN = 40
_DETAILS = ["p_groups", "outputs_changed", "nll_delta_low", "nll_delta_high"]
_DETAILS += ["evidence_cut", "output_cut", "edges", "measure"]


@dataclass(frozen=True, eq=False, repr=False)
class NotedTable(Result):
    """The result of an analysis that comes down to one table. `plot()` draws it.

    Attributes:
        title: what the table is about.
        notes: how to read it, and what to beware of.
        table: the numbers. `to_frame()` gives a copy.
    """

    _kind: str  # Names the analysis, and so picks the figure.
    title: str
    notes: tuple[str, ...]
    table: pd.DataFrame

    def _card(self) -> Card:
        cut = f"The first {_ROWS_SHOWN} of {len(self.table):,} rows; to_frame() has them all."
        unsaid = [note for note in deciding_notes(self.table) if note not in " ".join(self.notes)]
        lines = [*self.notes, *unsaid, *([cut] if len(self.table) > _ROWS_SHOWN else [])]
        return Card(self.title, lines, [brief(self.table)])


@dataclass(frozen=True, eq=False, repr=False)
class TableResult(NotedTable):
    """One table with notes on how to read it, and the outputs behind it. `plot()` draws it.

    Attributes:
        predictions: a line for each condition and example. None if the analysis generated no answers.
    """

    predictions: pd.DataFrame | None = None


def kind_of(result: Result) -> str:
    """The result's key in viz/kinds.py. A table is drawn in the way of the analysis that made it."""
    return result._kind if isinstance(result, NotedTable) else type(result).__name__


def brief(table: pd.DataFrame) -> pd.DataFrame:
    """What fits on a screen."""
    return table.head(_ROWS_SHOWN).drop(columns=_DETAILS, errors="ignore")
