"""The result of `wb.audit_parametric`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from workbench.analysis.measures.cautions import FEW_GROUPS
from workbench.analysis.measures.comparison import deciding_notes
from workbench.analysis.measures.doubts import Doubt, Paired, doubt_about_swap, doubt_text
from workbench.analysis.measures.use_rules import use_shown
from workbench.analysis.results.advice import adapter_advice
from workbench.analysis.results.base import JudgedResult
from workbench.analysis.results.decoding import Decoding
from workbench.analysis.results.pks_result import PKS
from workbench.analysis.results.similarity import Similarity
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.results.verdict import ParametricVerdict
from workbench.store.manifest import plain

# The findings call an arm "near" vanilla within this much has_answer, and adapters "nearly identical"
# at or above this cosine.
MARGIN, IDENTICAL = 0.05, 0.9
NEAR_RULE = (
    f"Whether an arm is near vanilla (within {MARGIN}) is a matter of size, which the findings "
    "judge by the interval alone."
)
_BRIEF = [
    *("condition", "score", "low", "high", "delta", "p_value"),
    *("exact_match", "token_f1", "nll", "output_tokens"),
]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Specificity(TableResult):
    """Whether an adapter holds its own passage. `wb.adapters.specificity` returns it.

    The table has a row for each kind of adapter, and each `delta` is against `own`.

    Attributes:
        label: "document-specific" if another example's adapters do worse, in score or in NLL;
            else "generic" if adapters help at all; else "inert".
    """

    label: str

    @property
    def document_specific(self) -> bool:
        """Whether another example's adapters are shown to do worse than an example's own."""
        return self.label == "document-specific"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParametricAudit(JudgedResult):
    """What `wb.audit_parametric` found about adapters that were trained on passages.

    Start with `report`. Each part that is not a plain table has its own `to_frame()` and `plot()`.

    Attributes:
        arms: the score with the passages as text, as adapters, as both, and without them.
        specificity: whether an example's own adapters do better than another's.
        similarity: how alike the adapters are.
        pks: how much the adapters change each layer's contribution.
        stress: the stress tests that ran, out of "noise", "conflict" and "transfer".
        costs: each arm's storage and time.
        findings: the published findings on parametric RAG, each tested on this run.
        decoding: what probes read from the model's states under the adapters. An old folder lacks it.
    """

    arms: TableResult
    specificity: Specificity
    similarity: Similarity
    pks: PKS
    stress: dict[str, TableResult]
    costs: pd.DataFrame
    findings: pd.DataFrame
    decoding: Decoding | None = None

    @property
    def verdict(self) -> ParametricVerdict:
        """Whether the adapters hold their own passages, and the next step."""
        swap = self.specificity.table.set_index("condition").loc["other"]
        doubt, follows = self._doubt(), None
        if conflict := self.stress.get("conflict"):
            follows = float(conflict.table.set_index("condition").loc["p_rag", "counterfactual"])
        return ParametricVerdict(
            conclusive=doubt is None,
            doubt=doubt_text(doubt),
            follows=follows,
            advice=adapter_advice(self.specificity.label, doubt, self.setup),
            label=self.specificity.label,
            document_specific=self.specificity.document_specific,
            reasons=self.specificity.notes,
            **use_shown(swap, self.setup.get("nll_noise")),
        )

    def _doubt(self) -> Doubt | None:
        """The label also rests on NLL, so the adapters need not beat a fixed answer."""
        predictions = self.specificity.predictions
        if self.specificity.document_specific or predictions is None:
            return None
        return doubt_about_swap(Paired.of(predictions, "other", "own", "has_answer"), used=False)

    @property
    def disagreements(self) -> pd.DataFrame:
        """The outputs on which token F1 and has_answer disagree."""
        return disagreements(self.arms.predictions)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What tilts the comparison of the arms, on the questions and on the transfer tasks; and the probes."""
        # The first note names the score. The noise test's cautions would repeat the arms'.
        results = (self.arms, self.stress.get("transfer"))
        notes = [note for result in filter(None, results) for note in result.notes[1:]]
        notes += self.decoding._cautions if self.decoding else ()
        # The probes count groups too. Their table says what they left out for want of more.
        few_groups = [note for note in notes if FEW_GROUPS in note]
        return tuple(note for note in notes if note not in few_groups[1:])

    def to_frame(self) -> pd.DataFrame:
        """The table of the arms.

        Returns:
            A row for each arm, with its score, its change against no retrieval, and 95% intervals.
        """
        return self.arms.to_frame()

    def summary(self) -> dict[str, Any]:
        """The verdict and the main numbers, as plain values. It is what summary.json holds.

        Returns:
            A dict that `json.dumps` accepts, with a key for each part of the result.
        """

        def by(key: str, table: pd.DataFrame) -> dict[Any, Any]:
            return table.set_index(key).to_dict("index")

        common_share = self.similarity.common_share.mean()
        summary = {
            "verdict": {**vars(self.verdict), "explanation": self.verdict.explanation},
            "warnings": self.warnings,
            "arms": by("condition", self.arms.table),
            "specificity": by("condition", self.specificity.table),
            "similarity": {"common_share": common_share, **by("compared", self.similarity.table)},
            "probes": self.decoding and by("target", self.decoding.table),
            "pks": self.pks.to_frame().to_dict("records"),
            "stress": {name: test.table.to_dict("records") for name, test in self.stress.items()},
            "costs": by("arm", self.costs),
            "findings": self.findings.to_dict("records"),
        }
        return plain({**summary, "setup": self.setup})

    @property
    def caption(self) -> str:
        """The model, the data and the score, with any notes on how to read the table."""
        caption = (
            "{model} on {data}: {examples} questions and {passages} passages. Score: has_answer."
        )
        notes = deciding_notes(self.arms.table)
        if notes and self.findings["measure"].str.endswith("- vanilla").any():
            notes.append(NEAR_RULE)
        return " ".join([caption.format(**self.setup), *notes])

    def _main_tables(self) -> list[pd.DataFrame]:
        return [self.arms.table[_BRIEF], self.findings]


def disagreements(predictions: pd.DataFrame) -> pd.DataFrame:
    """Where token F1 misleads: right but wordy (F1 under 0.5), or wrong but overlapping (0.5 or more)."""
    right, overlapping = predictions["has_answer"] == 1, predictions["token_f1"] >= 0.5
    table = predictions.assign(kind=right.map({True: "right, low F1", False: "wrong, high F1"}))
    shown = ["kind", "condition", "id", "question", "answer", "output", "token_f1"]
    return table.loc[right != overlapping, shown]
