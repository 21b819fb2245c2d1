"""Verdicts: a label, the findings behind it, and the reasons in words."""

from dataclasses import dataclass
from textwrap import fill, indent


@dataclass(frozen=True, kw_only=True, repr=False)
class BaseVerdict:
    """What every verdict has. The attributes are described in its two subclasses."""

    label: str
    used_by_score: bool
    used_by_nll: bool | None
    reasons: tuple[str, ...]
    conclusive: bool = True
    doubt: str = ""
    follows: float | None = None
    binds: bool | None = None
    advice: str = ""

    @property
    def explanation(self) -> str:
        """All the reasons, with their numbers, as one text."""
        return " ".join(self.reasons)

    def _findings(self) -> dict[str, str]:
        """Each question that the run asked, with its answer in a word or two."""
        shown = {True: "yes", False: "not shown", None: "not measured"}
        found = {
            "Its own evidence gives a higher score than another's": shown[self.used_by_score],
            "Its own evidence makes the right answer more likely": shown[self.used_by_nll],
            "Answers that follow a changed fact": (
                "not tested" if self.follows is None else f"{self.follows:.0%}"
            ),
        }
        if self.binds is not None:
            found["It tells which value belongs to which fact"] = "yes" if self.binds else "no"
        return found

    def __repr__(self) -> str:
        findings = self._findings()
        width = max(map(len, findings)) + 1
        lines = [
            *(fill(line, 100) for line in headline(self, "\n").splitlines()),
            *(indent(fill(reason, 98), "  ") for reason in self.reasons[:1]),
            *(f"    {question + ':':<{width}} {answer}" for question, answer in findings.items()),
            "  verdict.explanation has the numbers.",
        ]
        return "\n".join([*lines, *(["Next step:", indent(self.advice, "  ")] * bool(self.advice))])


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict(BaseVerdict):
    """The findings of an examination or a token audit, in brief. It is `audit.verdict`.

    The swap, on which most of them rest, gives each question another example's evidence.

    Attributes:
        label: the finding in a word, such as "graph-used" or "graph-ignored" (docs/concepts.md).
        collapsed: whether the vectors are nearly the same for all examples. None if there are none.
        encodes: what probes can read from the channel, such as "question" and "graph".
        used: whether the swap is shown to lower the score by over 2 points.
        used_by_score: the same, by the stricter rule that all channels share.
        used_by_nll: whether the swap makes the right answer less likely. None without an NLL.
        follows: the share of outputs that follow an edited answer. None if that was not tested.
        binds: whether the model tells which value belongs to which fact. None if that is not known.
        conclusive: whether the run can support its label.
        doubt: why it cannot, or "".
        condition: the name of the swap in `audit.conditions`.
        reasons: a sentence or two on each finding. `explanation` joins them.
        advice: the next step, as Python to paste.

    Example:
        >>> verdict = audit.verdict
        >>> swap = audit.conditions.loc[verdict.condition]
        >>> quotable = verdict.conclusive and verdict.used
    """

    collapsed: bool | None
    encodes: tuple[str, ...]
    used: bool
    condition: str

    def _findings(self) -> dict[str, str]:
        found = {}
        if self.collapsed is not None:
            found["Collapsed to nearly one vector"] = "yes" if self.collapsed else "no"
        found["Probes can read from it"] = ", ".join(self.encodes).replace("_", " ") or "nothing"
        return found | super()._findings()


@dataclass(frozen=True, kw_only=True, repr=False)
class ParametricVerdict(BaseVerdict):
    """Whether adapters hold their own passages. It is the `verdict` of a parametric audit.

    It does not say which arm scores best: the audit's `arms` and `findings` do.

    Attributes:
        label: "document-specific" if another example's adapters do worse, in score or in NLL;
            else "generic" if adapters help at all; else "inert".
        document_specific: whether the label is "document-specific".
        used_by_score: whether another example's adapters are shown to lower the score.
        used_by_nll: whether they are shown to make the right answer less likely.
        follows: the share of answers that follow adapters of a passage with a changed fact. None
            if the conflict test did not run.
        binds: always None. `wb.examine` tests it.
        conclusive: whether the run can support its label.
        doubt: why it cannot, or "".
        reasons: the findings in sentences. `explanation` joins them.
        advice: the next step, as Python to paste.
    """

    document_specific: bool


def headline(verdict: BaseVerdict, between: str = " ") -> str:
    """What a notebook, a terminal and an explorer lead with."""
    if verdict.conclusive:
        return f"Verdict: {verdict.label}"
    return f"Inconclusive: {verdict.doubt}.{between}Verdict: {verdict.label}"
