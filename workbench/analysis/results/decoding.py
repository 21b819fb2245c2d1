"""The result of the decoding probes."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

import pandas as pd

from workbench.analysis.measures.comparison import ALPHA
from workbench.analysis.results.base import Card, Result

_OF_QUESTIONS = ("question", "answer_prior")
_OF_EVIDENCE = {
    "graph": ("entities", "relations", "size", "text", "answer"),
    "passage": ("words", "length", "text", "answer"),
}
_DESIGNS = {
    "crossed": (
        "Each probed {carrier} was computed from one example's question and another example's {evidence}."
    ),
    "conditional": (
        "Only finished tokens were available, so each probe measures what the token adds to the other "
        "input's embedding. This is the weaker design: it misses whatever question and {evidence} share."
    ),
    "states": (
        "The probes read the model's states under each example's {carrier}, after its middle and last "
        "layers. All were asked one question, so the states differ only by the {evidence}."
    ),
}


class Words(TypedDict):
    """The nouns of a finding, as in "the token carries the graph"."""

    carrier: str
    evidence: str


@dataclass(frozen=True, eq=False, repr=False)
class Decoding(Result):
    """What probes can read from a channel. It is `audit.decoding`, and what `wb.decode` returns.

    A probe is a small predictor that is scored on held-out examples. What it finds is in the
    channel, but the model need not use it.

    Attributes:
        table: a row for each probe's `target`. `effect` is the share of the gap from `chance` to 1
            that its `score` closes. A target is `found` if that is large enough and `p_holm` is
            under 0.05. For a model that was trained here, `untrained` is the score before training.
        design: what the probes read: "crossed" tokens, made from one example's question and another's
            evidence; finished tokens, in the weaker "conditional" design; or the model's "states".

    Example:
        >>> audit.decoding.table[["target", "score", "chance", "found"]]
    """

    table: pd.DataFrame
    design: Literal["crossed", "conditional", "states"]
    _words: Words = field(default_factory=lambda: Words(carrier="token", evidence="graph"))
    # An audit keeps these among its own warnings.
    _cautions: tuple[str, ...] = ()

    @property
    def encodes(self) -> tuple[str, ...]:
        """The kinds of target that were found, such as "question" and "graph"."""
        found = set(self.table.loc[self.table["found"], "kind"])
        return tuple(kind for kind in (*_OF_QUESTIONS, *_OF_EVIDENCE) if kind in found)

    @property
    def explanation(self) -> str:
        """How the probes were made, which were left out, and what training added."""
        design = _DESIGNS[self.design].format(**self._words)
        return " ".join(
            [design, *self._left_out_notes(), *self._untrained_notes(), *self._deciding_notes()]
        )

    def _left_out_notes(self) -> list[str]:
        noun = self._words["evidence"]
        targets = [f"{noun}_{aspect}" for aspect in _OF_EVIDENCE[noun]]
        if self.design != "states":
            targets = [*_OF_QUESTIONS, *targets]
        missing = [name for name in targets if name not in set(self.table["target"])]
        note = f"Not probed, as too few groups differ or agree in them: {', '.join(missing)}."
        return [note] if missing else []

    def _untrained_notes(self) -> list[str]:
        """What training added, since a random network's output is decodable too."""
        if "untrained" not in self.table or (found := self.table[self.table["found"]]).empty:
            return []

        def listed(probes: pd.DataFrame) -> str:
            return ", ".join(
                f"{one.target} ({one.untrained:.2f} to {one.score:.2f})"
                for one in probes.itertuples()
            )

        raised, rest = found[found["above_untrained"]], found[~found["above_untrained"]]
        notes = [f"Training raised the probes of {listed(raised)}."] * bool(len(raised))
        return notes + [
            f"Against the untrained network, training is not shown to raise {listed(rest)}."
        ] * bool(len(rest))

    def _deciding_notes(self) -> list[str]:
        table = self.table
        clear = table["low"] > table["chance"] + 1e-6
        notes = []
        if disputed := list(table.loc[clear != table["found"], "target"]):
            notes.append(
                f"For {', '.join(disputed)}, the corrected p-value and the size of the effect decide "
                "what is found, and not the interval."
            )
        no_better = (table["score"] <= table["chance"]) & (table["p_value"] < ALPHA)
        if outdated := list(table.loc[no_better, "target"]):
            notes.append(
                f"Disregard the p-value of {', '.join(outdated)}: the score is not above chance, and "
                "release 0.1.0 tested another one. wb.decode(model) recomputes it."
            )
        return notes

    def _card(self) -> Card:
        found = ", ".join(self.encodes) or "nothing that these probes find"
        title = f"The {self._words['carrier']} encodes: {found}"
        return Card(title, [self.explanation], [self.table], self._cautions)
