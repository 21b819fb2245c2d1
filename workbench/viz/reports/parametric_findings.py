"""What a parametric audit found, in sentences that are worked out from its numbers."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.analysis.measures.doubts import Paired
from workbench.analysis.measures.use_rules import use_shown
from workbench.analysis.results.parametric_result import ParametricAudit
from workbench.viz.figures.labels import readable
from workbench.viz.reports import phrases
from workbench.viz.reports.phrases import change_text, is_shown, listed, percent
from workbench.viz.reports.report_tables import with_intervals

# How each arm gives the model its passages.
ARMS = {
    "vanilla": "no passages",
    "t_rag": "text alone",
    "p_rag": "adapters alone",
    "pt_rag": "text plus adapters",
    "dyp_rag": "generated adapters alone",
    "dypt_rag": "text plus generated adapters",
}


def arm_name(arm: str) -> str:
    """In plain words, with the name that papers use."""
    return ARMS[arm] if arm == "vanilla" else f"{ARMS[arm]} ({readable(arm)})"


class ParametricFindings:
    """The sentences of one audit. Each has to be true of any verdict and of any set of arms."""

    def __init__(self, audit: ParametricAudit) -> None:
        self.audit, self.verdict, self.setup = audit, audit.verdict, audit.setup
        self.arms = audit.arms.table.set_index("condition")
        self.adapters = audit.specificity.table.set_index("condition")
        scores = self.arms["score"].sort_values(ascending=False, kind="stable")
        is_top = np.isclose(scores, scores.iloc[0])
        self.best, self.others = list(scores.index[is_top]), list(scores.index[~is_top])
        # The best arm minus each lower one. With two best arms there is no winner to test.
        self.leads = {arm: self._lead_over(arm) for arm in self.others if len(self.best) == 1}
        self.close = [arm for arm, lead in self.leads.items() if not is_shown(lead)]

    def _lead_over(self, arm: str) -> pd.Series:
        lines = self.audit.arms.predictions
        gap = Paired.of(lines, self.best[0], arm, "has_answer").difference()
        ends = {"delta": gap.value, "delta_low": gap.low, "delta_high": gap.high}
        return pd.Series(ends | {"p_value": gap.p_value, "p_groups": gap.p_groups})

    def _score(self, arm: str) -> str:
        return percent(self.arms.loc[arm, "score"])

    @property
    def headline(self) -> str:
        best = [ARMS[arm] for arm in self.best]
        if not self.others:
            ranking = "Every way of giving the passages scored the same as giving none"
        elif len(best) > 1:
            ranking = f"A tie for the highest score: {'; '.join(best)}"
        elif self.best == ["vanilla"]:
            ranking = "The model scored highest without any passages"
        else:
            ranking = f"{phrases.capitalised(best[0])} scored highest"
        ranking += ", but the lead could be chance" * bool(self.close)
        doubt = "Inconclusive on what the adapters hold. " * (not self.verdict.conclusive)
        return doubt + ranking

    @property
    def opening(self) -> list[str]:
        return [
            f"The model answered {self.setup['examples']:,} questions, with their passages as text in "
            "its prompt or as adapters (small changes to its weights, trained on each passage).",
            self._ranking(),
            self.specificity,
        ]

    def _ranking(self) -> str:
        top = self._score(self.best[0])
        if not self.others:
            return f"It scored {top} in every case, and also with no passages."
        # The arms with generated adapters are a side issue, unless they are among the best.
        named = [arm for arm in self.others if not arm.startswith("dyp") or arm == self.others[0]]
        rest = listed(f"{self._score(arm)} with {ARMS[arm]}" for arm in named)
        text = (
            f"It scored {top} with {listed(map(arm_name, self.best), 'and with')}, against {rest}"
        )
        if self.close:
            return f"{text}; the lead over {ARMS[self.close[0]]} could be chance."
        return text + "; none of these gaps is likely to be chance" * bool(self.leads) + "."

    @property
    def specificity(self) -> str:
        """Whether an adapter holds its own passage, and on which measure that rests."""
        verdict, own = self.verdict, percent(self.adapters.loc["own", "score"])
        other = percent(self.adapters.loc["other", "score"])
        if not verdict.conclusive:
            doubt = verdict.doubt.replace("the swap", "a swap for another question's adapters")
            return (
                "The run cannot tell whether an adapter holds its own passage, because "
                f"{phrases.doubt_clause(doubt)}."
            )
        if verdict.document_specific:
            holds = "Adapters do hold something of their own passage"
            if verdict.used_by_score:
                return f"{holds}: with another question's adapters, the score fell from {own} to {other}."
            if verdict.used_by_nll:
                return (
                    f"{holds}, but by likelihood (NLL) alone: another question's adapters make the "
                    f"right answer less likely, with no clear drop in score ({own} to {other})."
                )
            return (
                "An earlier release judged that adapters hold their own passage, but by today's "
                f"rule that is not shown (the score goes from {own} to {other} with another's)."
            )
        unspecific = "a question's own are not shown to do better than another's"
        if verdict.label == "inert":
            return f"Adapters alone are not shown to help, and {unspecific}."
        by_score = use_shown(self.adapters.loc["none"], self.setup.get("nll_noise"))[
            "used_by_score"
        ]
        helps = (
            "raise the score" if by_score else "make the right answer more likely (by NLL alone)"
        )
        return f"Adapters {helps}, but {unspecific}, so they may only teach the task."

    @property
    def certainty(self) -> list[str]:
        other, lines = self.adapters.loc["other"], []
        if self.leads:
            lines.append(
                f"The best arm (way of giving the passages) leads the next, {arm_name(self.others[0])}, "
                f"by {change_text(self.leads[self.others[0]])}. It was picked after seeing the "
                "scores, which flatters its lead a little."
            )
        if len(self.close) > 1:
            close = listed(map(arm_name, self.close), "or over")
            lines.append(f"Its lead is not shown over {close}.")
        lines.append(
            "Against a question's own adapters, another's change the score by "
            f"{change_text(other)}, and the right answer's NLL by {phrases.nll_change_text(other)}."
        )
        if self.has_unfit_hypernetwork:
            lines.append(
                "The hypernetwork that made the generated adapters learned too little here, so "
                "those two arms say nothing about the published method, DyP-RAG."
            )
        return [*lines, phrases.sample_sentence(self.setup), *phrases.release_sentences(self.setup)]

    @property
    def has_unfit_hypernetwork(self) -> bool:
        return bool(self.audit.findings["status"].str.contains("hypernetwork").any())

    @property
    def next_steps(self) -> list[str]:
        """What the comparison of the arms calls for. The verdict's advice is about the adapters."""
        steps = []
        if self.close:
            steps.append("Ask more questions before you name a best arm.")
        if self.verdict.document_specific and not self.verdict.used_by_score:
            steps.append(
                "To claim that a passage's own adapters give better answers, and not only likelier "
                "ones, ask more questions or train the adapters longer."
            )
        needed = self.audit.findings.get("questions_needed", pd.Series(dtype=float)).dropna()
        if len(needed):
            steps.append(
                f"About {needed.max():,.0f} questions like these would settle {len(needed)} of the "
                "published findings that this run leaves open."
            )
        return steps

    @property
    def paper_text(self) -> str:
        return " ".join([*self._methods(), *self._results()])

    def _methods(self) -> Iterator[str]:
        setup, bank = self.setup, self.setup["options"].get("bank")
        yield (
            f"We compared ways of giving passages to {setup['model']}, on {setup['examples']:,} "
            f"questions of {phrases.data_name(setup)}, in {setup['groups']:,} groups of related questions."
        )
        rank = f" of rank {bank['rank']}" if isinstance(bank, dict) and "rank" in bank else ""
        yield f"We used LoRA adapters{rank} for {setup['passages']:,} passages."
        if "dyp_rag" in self.arms.index:
            unfit = ", and fitted too poorly to stand for DyP-RAG" * self.has_unfit_hypernetwork
            yield f"Generated adapters came from hypernetworks that were trained on other articles{unfit}."
        yield (
            "The score is the share of greedy outputs that contain the right answer, and conditions "
            f"were compared on the same questions ({phrases.BOTH_TESTS})."
        )

    def _results(self) -> Iterator[str]:
        arms = self.arms.reset_index()
        scores = zip(with_intervals(arms, "score"), map(arm_name, arms["condition"]), strict=True)
        yield f"Scores (with 95% intervals) were {listed(map(' with '.join, scores))}."
        if self.leads:
            yield (
                f"The highest score exceeded the next by {change_text(self.leads[self.others[0]])}, "
                "with no correction for picking it."
            )
        other = self.adapters.loc["other"]
        yield (
            "Without text, replacing a question's adapters by another's changed the score by "
            f"{change_text(other)}, and the gold answer's negative log-likelihood (NLL) by "
            f"{phrases.nll_change_text(other)}."
        )
        yield self._conclusion()

    def _conclusion(self) -> str:
        verdict = self.verdict
        if not verdict.conclusive:
            return "This run does not settle whether the adapters are specific to their passages."
        if verdict.document_specific and (verdict.used_by_score or verdict.used_by_nll):
            basis = (
                "by score" if verdict.used_by_score else "by NLL, but not shown to be so by score"
            )
            return f"In this single run, the adapters are specific to their passages {basis}."
        return "In this single run, the adapters are not shown to be specific to their passages."
