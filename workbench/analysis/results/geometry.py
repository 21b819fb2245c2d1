"""The result of measuring collapse."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.analysis.results.base import Card, Result
from workbench.core.display import format_number

COLLAPSE_THRESHOLD = 0.98


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Geometry(Result):
    """How alike some vectors are. It is `audit.geometry`, and what `wb.geometry` returns.

    A vector's residual is its difference from the mean vector. A measure is None if what it needs
    was not given: a language model, several tokens for an example, or a trained model.

    Attributes:
        count: the number of examples.
        width: the number of entries in a vector.
        slots: the number of tokens for an example.
        cosine: the mean cosine between two examples' vectors. From 0.98 they count as collapsed.
        residual_ratio: the residuals' mean length, over the length of the mean vector.
        coefficient_of_variation: an entry's mean standard deviation, over its mean absolute value.
        effective_rank: the number of directions that the residuals use, by entropy.
        participation_ratio: the same by variance, so that weak directions count for less.
        token_norm: the vectors' mean length.
        residual_norm: the residuals' mean length.
        token_norm_in_words: `token_norm`, in lengths of the median word embedding.
        residual_norm_in_words: `residual_norm`, in those lengths.
        rounding_over_residual: how far rounding to the language model's dtype moves a token, over
            `residual_norm`. None if nothing varies.
        nearest_words: the words whose embeddings are nearest to the mean vector.
        within_example_cosine: the mean cosine between the tokens of one example.
        slot_cosines: `cosine` for each slot, where the slots' order has a meaning.
        vectors: a vector for each example, which is its token or the mean of its tokens.
        stages: the main measures at each stage from the input to the token.
        stage_vectors: the vectors behind each row of `stages` but the last, which are `vectors`.

    Example:
        >>> wb.geometry(np.ones((5, 8))).residual_ratio
        0.0
    """

    count: int
    width: int
    slots: int
    cosine: float
    residual_ratio: float
    coefficient_of_variation: float
    effective_rank: float
    participation_ratio: float
    token_norm: float
    residual_norm: float
    token_norm_in_words: float | None = None
    residual_norm_in_words: float | None = None
    rounding_over_residual: float | None = None
    nearest_words: list[str] | None = None
    within_example_cosine: float | None = None
    slot_cosines: list[float] | None = None
    vectors: Float[np.ndarray, "example width"] = field(metadata={"large": True})
    stages: pd.DataFrame | None = field(default=None, metadata={"large": True})
    stage_vectors: dict[str, np.ndarray] = field(default_factory=dict, metadata={"large": True})

    def to_dict(self) -> dict[str, Any]:
        """The measures as plain values, without the vectors.

        Returns:
            Each measure that is not None, by its name.

        Example:
            >>> audit.geometry.to_dict()["cosine"] == audit.geometry.cosine
            True
        """
        names = [item.name for item in fields(self) if not item.metadata and item.name != "setup"]
        measures = {name: getattr(self, name) for name in names}
        if self.stages is not None:
            measures["stages"] = self.stages.to_dict("index")
        return {name: value for name, value in measures.items() if value is not None}

    def to_frame(self) -> pd.DataFrame:
        measures = [(name, value) for name, value in self.to_dict().items() if name != "stages"]
        return pd.DataFrame(measures, columns=["measure", "value"], dtype=object)

    def _card(self) -> Card:
        stages = [] if self.stages is None else [self.stages.reset_index()]
        title = f"{self.setup.get('channel', 'token').capitalize()} geometry"
        return Card(title, tables=[shown_measures(self), *stages])

    def __repr__(self) -> str:
        lines = [f"{name:<26}{value}" for name, value in shown_measures(self).to_numpy()]
        if self.stages is not None:
            lines += ["", self.stages.to_string(float_format=format_number)]
        return "\n".join(lines)


def shown_measures(geometry: Geometry) -> pd.DataFrame:
    measures = geometry.to_frame()
    return measures.assign(value=measures["value"].map(_shown))


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(repr(item) if isinstance(item, str) else _shown(item) for item in value)
    return format_number(value) if isinstance(value, float) else str(value)
