"""The result of `wb.adapter_similarity`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.analysis.results.base import Card, Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Similarity(Result):
    """How alike the adapters of a bank are. `wb.adapter_similarity` returns it.

    Two adapters are related if their passages are of one article.

    Attributes:
        of: what was compared, such as the adapters' updates to the weights.
        ids: the adapters' ids, in the order of all the arrays.
        articles: each passage's article.
        texts: each passage, or "" where it is not known.
        matrix: the cosine between each two adapters, averaged over modules.
        common_share: the share of each update that points along the mean of the others.
        table: related against unrelated pairs, for `matrix`, for each projection, and for the
            passages' text embeddings.
        by_layer: the same for each module.
    """

    of: str
    ids: list[str]
    articles: list[str]
    texts: list[str]
    matrix: Float[np.ndarray, "adapter adapter"]
    common_share: Float[np.ndarray, " adapter"]
    table: pd.DataFrame
    by_layer: pd.DataFrame

    def plot(self, figure: str = "overview") -> "Figure":
        """Draw the cosines between the adapters.

        Args:
            figure: "matrix" for every pair, "pairs" for related against unrelated ones, "layers"
                for each layer, or "overview".

        Returns:
            A Plotly figure, which a notebook shows and `wb.export` prepares for a paper.

        Example:
            >>> bank = wb.parameterize(lm, wb.load_data("demo")[:4], steps=1)
            >>> figure = wb.adapter_similarity(bank, text_encoder=None).plot("matrix")
        """
        return self._view("figure", figure)

    @property
    def caption(self) -> str:
        """What was compared, and how much of an update is common to all."""
        return (
            f"Cosine between the {self.of} of {len(self.ids):,} adapters. "
            f"On average {self.common_share.mean():.0%} of an update is common to the bank."
        )

    def _card(self) -> Card:
        return Card("Adapter similarity", [self.caption], [self.table])
