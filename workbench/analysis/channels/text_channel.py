"""Evidence as text in the prompt: ordinary retrieval-augmented generation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.channels.channel import Channel, RowChange
from workbench.data.dataset import Dataset
from workbench.data.evidence import GRAPH, EvidenceName, evidence_named
from workbench.data.records import Example
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row
from workbench.parametric.samples import question_row


class Text(Channel):
    """Evidence as text in the prompt, for `wb.examine`. This is ordinary retrieval augmentation.

    It shows what the model can do with the evidence at all. Its one control, `none`, leaves the
    text out.

    Args:
        lm: The language model that reads the text.
        evidence: "passages", or "graph" for the graph as a list of facts. By default passages, if
            the examples have any.

    Example:
        >>> text = wb.channels.Text(lm, evidence="graph")
        >>> wb.examine(text, data, limit=20, interventions=[]).verdict
    """

    name = "text"

    def __init__(self, lm: LanguageModel, *, evidence: EvidenceName | None = None) -> None:
        super().__init__(lm)
        self.evidence = evidence and evidence_named(evidence).name

    def rows(self, examples: Sequence[Example], sources: Sequence[Example]) -> list[Row]:
        kind = self._evidence_in(sources)
        return [
            replace(
                question_row(example),
                evidence=kind.text(source),
                answer="|".join(kind.wanted(example)),
            )
            for example, source in zip(examples, sources, strict=True)
        ]

    def controls(self, examples: Dataset, seed: int) -> Mapping[str, RowChange]:
        return {"none": lambda rows: [replace(row, evidence="") for row in rows]}

    def _usual_metric(self, examples: Dataset) -> str:
        # An untrained model goes on after its answer, so it would rarely match exactly.
        return "hit_at_1" if self._evidence_in(examples) is GRAPH else "auto"
