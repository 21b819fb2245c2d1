"""The result of the decoding probes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.display import card_html, format_number

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

KINDS = ("question", "answer_prior", "graph")
_DESIGNS = {
    "crossed": "Each probed token was computed from one example's question and another example's graph.",
    "conditional": (
        "Only finished tokens were available, so each probe measures what the token adds to the other "
        "input's embedding. This is the weaker design: it misses whatever question and graph share."
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """A probe per row. `effect` is the share of the gap from `chance` to 1 that the probe closes.

    A target is `found` if its Holm-corrected p-value is under 0.05 and its effect large enough.
    """

    table: pd.DataFrame
    design: str
    setup: dict[str, Any] = field(default_factory=dict)

    @property
    def encodes(self) -> tuple[str, ...]:
        found = set(self.table.loc[self.table["found"], "kind"])
        return tuple(kind for kind in KINDS if kind in found)

    @property
    def explanation(self) -> str:
        return _DESIGNS[self.design]

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def plot(self) -> "Figure":
        from workbench.viz.decoding import decoding_figure

        return decoding_figure(self)

    def _title(self) -> str:
        return f"The token encodes: {', '.join(self.encodes) or 'nothing that these probes find'}"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.explanation}\n{self.table.to_string(index=False, float_format=format_number)}"

    def _repr_html_(self) -> str:
        return card_html(self._title(), [self.explanation], [self.table])
