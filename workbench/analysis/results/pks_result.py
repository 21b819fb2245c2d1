"""The result of `wb.pks`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.paired import holm, mean_interval, paired_difference
from workbench.analysis.measures.comparison import disagree, interval_columns
from workbench.analysis.results.base import Card, Result
from workbench.core.errors import preview

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Scores = Float[np.ndarray, "token layer"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PKS(Result):
    """The parametric knowledge score of each layer. `wb.pks` returns it.

    It is how much a layer's feed-forward block changes the model's guess at the next token.

    Attributes:
        variant: the formula, such as "jsd".
        ids: the examples' ids, in the order of all the lists.
        groups: each example's group. The intervals take a group's examples as related.
        questions: each example's question.
        tokens: the tokens of each response.
        by_token: for each example, the score of each of those tokens in each layer.
        by_token_without: the same responses' scores without adapters. None if no row had any.
    """

    variant: str
    ids: list[str]
    groups: list[int]
    questions: list[str]
    tokens: list[list[str]]
    by_token: list[Scores]
    by_token_without: list[Scores] | None

    @property
    def scores(self) -> Float[np.ndarray, "example layer"]:
        """Each example's score in each layer, averaged over its tokens."""
        return np.stack([scores.mean(axis=0) for scores in self.by_token])

    @property
    def scores_without(self) -> Float[np.ndarray, "example layer"] | None:
        """`scores` without the adapters. None if no row had any."""
        without = self.by_token_without
        return None if without is None else np.stack([scores.mean(axis=0) for scores in without])

    def to_frame(self) -> pd.DataFrame:
        """The mean score of each layer, with its 95% interval.

        Returns:
            A row for each layer. If the rows had adapters, `delta` is the score with them minus that
            without, and `p_holm` allows for testing every layer.
        """
        records, without = [], self.scores_without
        for layer, scores in enumerate(self.scores.T):
            record = {"layer": layer, **interval_columns(mean_interval(scores, self.groups), "pks")}
            if without is not None:
                base = mean_interval(without[:, layer], self.groups)
                change = paired_difference(scores, without[:, layer], self.groups)
                record |= interval_columns(base, "without", "without_")
                record |= {**interval_columns(change, "delta", "delta_"), "p_value": change.p_value}
            records.append(record)
        table = pd.DataFrame(records)
        return table if without is None else table.assign(p_holm=holm(table["p_value"]))

    def plot(self, example: str | None = None) -> "Figure":
        """Draw the scores by layer.

        Args:
            example: an example's id, to draw that one by layer and token.

        Returns:
            A Plotly figure, which a notebook shows and `wb.export` prepares for a paper.

        Example:
            >>> scores = wb.pks(lm, [wb.Row(question="What colour is the sky?", answer="blue")])
            >>> figure = scores.plot()
        """
        return self._view("figure", example)

    def _card(self) -> Card:
        table, title = self.to_frame(), f"PKS ({self.variant}) of {len(self.ids):,} responses"
        return Card(title, _deciding_notes(table), [table])


def _deciding_notes(table: pd.DataFrame) -> list[str]:
    if "p_holm" not in table:
        return []
    effects = table[["delta_low", "delta_high", "p_holm"]].to_numpy()
    if not (layers := [layer for layer, effect in enumerate(effects) if disagree(*effect)]):
        return []
    return [
        f"In layers {preview(layers, 8)}, the interval and p_holm disagree. p_holm decides, as it "
        "allows for testing every layer."
    ]
