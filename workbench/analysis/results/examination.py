"""The results of `wb.examine` and of `wb.audit`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.analysis.measures.comparison import deciding_notes
from workbench.analysis.measures.nll_noise import noise_note
from workbench.analysis.results.base import JudgedResult
from workbench.analysis.results.decoding import Decoding
from workbench.analysis.results.edits import Edits
from workbench.analysis.results.geometry import Geometry
from workbench.analysis.results.verdict import Verdict
from workbench.data.dataset import Dataset
from workbench.store.manifest import plain

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_BRIEF = ["condition", "score", "delta", "delta_low", "delta_high", "p_value", "p_holm", "nll"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Examination(JudgedResult):
    """What `wb.examine` found: whether a channel varies, can be decoded, is used and is followed.

    Start with `verdict`, or with `report`. Scores are fractions, and each `delta` is a row's score
    minus that of its `reference`, on the same examples.

    Attributes:
        verdict: the findings in brief, and the next step.
        examples: the examined examples, in the order of the geometry's vectors.
        geometry: how alike the channel's vectors are. None for a channel without any, such as text.
        decoding: what probes can read from the channel.
        edits: whether the answer follows a changed fact.
        conditions: a row for the unchanged channel and for each change to it, with scores and tests.
        baselines: the same for what the model is compared with, such as the best fixed answer.
        predictions: every output, in a line for each condition and example.
        warnings: what makes the numbers mean less than they seem to.

    Example:
        >>> audit.conditions[["reference", "score", "delta"]]
    """

    verdict: Verdict
    examples: Dataset
    geometry: Geometry | None
    decoding: Decoding
    edits: Edits
    conditions: pd.DataFrame
    baselines: pd.DataFrame
    predictions: pd.DataFrame
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The conditions and the baselines in one table.

        Returns:
            A row for each, with its score, its change against `reference`, and 95% intervals.

        Example:
            >>> audit.to_frame()[["condition", "score", "low", "high"]]
        """
        parts = self.conditions.assign(kind="intervention"), self.baselines.assign(kind="baseline")
        return pd.concat(parts).reset_index()

    def summary(self) -> dict[str, Any]:
        """The verdict and the main numbers, as plain values. It is what summary.json holds.

        Returns:
            A dict that `json.dumps` accepts, with a key for each part of the result.

        Example:
            >>> audit.summary()["verdict"]["label"] == audit.verdict.label
            True
        """
        return plain(
            {
                "verdict": {**asdict(self.verdict), "explanation": self.verdict.explanation},
                "warnings": self.warnings,
                "geometry": self.geometry and self.geometry.to_dict(),
                "conditions": self.conditions.to_dict("index"),
                "baselines": self.baselines.to_dict("index"),
                "probes": self.decoding.table.set_index("target").to_dict("index"),
                "edits": self.edits.table.to_dict("index"),
                "setup": self.setup,
            }
        )

    def plot(self, figure: str = "overview") -> "Figure":
        """Draw one of the result's figures.

        Args:
            figure: "overview"; "effects" or "nll", for what each condition does to the score or the
                NLL; "probes"; or "edits". A channel with vectors also has "tokens" and "cosines", a
                token "stages", and an audit "training" and "answers".

        Returns:
            A Plotly figure, which a notebook shows and `wb.export` prepares for a paper.

        Example:
            >>> figure = audit.plot("effects")
        """
        return self._view("figure", figure)

    @property
    def caption(self) -> str:
        """The model, the data and the score, with any notes on how to read the table."""
        setup = self.setup
        held_out = "held-out " * (setup["channel"] == "token")
        sentences = [
            f"{setup['description']}. Score: {setup['metric']} on {setup['examples']} {held_out}examples."
        ]
        if gap := setup.get("token_gap"):
            sentences.append(
                f"Its tokens at inference and as in training have cosine {gap['cosine']:.4f}, and lie "
                f"{gap['distance_over_spread']:.2f} times the tokens' spread apart."
            )
        if (noise := setup.get("nll_noise")) is not None:
            sentences.append(noise_note(self.conditions.index[0], noise))
        if self.geometry and (rounding := self.geometry.rounding_over_residual):
            sentences.append(
                f"Rounding to the model's dtype is {rounding:.2g} times the token's residual."
            )
        return " ".join([*sentences, *deciding_notes(self.to_frame())])

    def _main_tables(self) -> list[pd.DataFrame]:
        return [self.to_frame()[_BRIEF]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Examination):
    """What `wb.audit` found: a soft token's examination, with and without the text, and more baselines.

    It has all that an `Examination` has. Start with `verdict`, or with `report`.

    Attributes:
        answer_frequencies: each answer's share in training, and its share of the outputs when the
            model gets the token and an empty question.
        history: the losses and the tokens' cosine during training. Empty if that was done elsewhere.

    Example:
        >>> audit.verdict
        >>> audit.baselines["score"]
    """

    geometry: Geometry
    answer_frequencies: pd.DataFrame
    history: pd.DataFrame

    def summary(self) -> dict[str, Any]:
        gaps = self.answer_frequencies["training"] - self.answer_frequencies["empty_question"]
        return {**super().summary(), "empty_question_distance": plain(gaps.abs().sum() / 2)}
