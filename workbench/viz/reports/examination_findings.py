"""What an examination or a token audit found, in sentences that are worked out from its numbers."""

from collections.abc import Iterator

import pandas as pd

from workbench.analysis.measures.comparison import ALPHA, MIN_DROP, p_text, score_dropped
from workbench.analysis.measures.fixed_answers import BEST_FIXED
from workbench.analysis.measures.use_rules import least_nats
from workbench.analysis.results.edits import ANSWER_EDIT, BINDING
from workbench.analysis.results.examination import Audit, Examination
from workbench.core.display import format_number
from workbench.data.evidence import EVIDENCE
from workbench.viz.figures.labels import readable
from workbench.viz.reports import phrases
from workbench.viz.reports.phrases import change_text, is_shown, percent, score_text
from workbench.viz.reports.terms import score_meaning

NO_TEXT = "notext_"
_READS_ELSE = "reads-something-else"
# By channel: its name, and what the model answers with.
_CHANNELS = {
    "token": ("soft token", "a soft token (learned vectors in its prompt)"),
    "text": ("prompt's text", "the {} as text in its prompt"),
    "adapter": ("adapters", "adapters (small changes to its weights) for the {}"),
}
# By edit test: its change, and its control.
_EDITS = {
    ANSWER_EDIT: ("the answer was changed", "under the swap"),
    BINDING: (
        "the answer and another value of its kind changed places",
        "when only the answer was changed",
    ),
}
_EVIDENCE = {"graph": "a graph of facts", "passages": "passages of text"}


class ExaminationFindings:
    """The sentences of one result. Each has to be true of any verdict and of any partial run."""

    def __init__(self, result: Examination) -> None:
        self.result, self.verdict, self.setup = result, result.verdict, result.setup
        self.swap = result.conditions.loc[self.verdict.condition]
        self.real = result.conditions.loc[self.swap["reference"]]
        self.carrier = self.setup["channel"]
        self.noun = EVIDENCE[self.setup["evidence"]].noun
        # As in "a question's graph" and "a question's passages".
        self.evidence = self.setup["evidence"]
        other = f"channel “{self.carrier}”"
        self.channel = _CHANNELS[self.carrier][0] if self.carrier in _CHANNELS else other
        self.prefix = NO_TEXT * self.verdict.condition.startswith(NO_TEXT)

    @property
    def subject(self) -> str:
        """The `of` of `readable`."""
        return {"adapter": "adapters"}.get(self.carrier, self.carrier)

    @property
    def question(self) -> str:
        return f"Does the model use the {self.evidence} through the {self.channel}?"

    @property
    def headline(self) -> str:
        verdict, through = self.verdict, f"the {self.evidence} through the {self.channel}"
        if not verdict.conclusive:
            return f"Inconclusive: this run does not settle whether the model uses {through}"
        if verdict.label == _READS_ELSE:
            return f"Not tested: the {self.channel} depends on something other than the {self.evidence}"
        if verdict.used:
            edit = self._edit(ANSWER_EDIT)
            if edit is not None and not edit["shown"]:
                return f"The score depends on {through}, but the answers are not shown to follow the facts"
            return f"The model uses {through}"
        if verdict.used_by_nll:
            return (
                f"The model's confidence depends on {through}, but its score is not shown to gain"
            )
        return f"The model is not shown to use {through}"

    @property
    def opening(self) -> list[str]:
        given = f"the {self.channel}"
        if self.carrier in _CHANNELS:
            given = _CHANNELS[self.carrier][1].format(self.evidence)
        change = phrases.plain_change(self.swap)
        if self._is_small_drop:
            change += f", but not over the {100 * MIN_DROP:.0f} points that we count as use"
        kept = ", and the text left as it was" * self._has_text_too
        return [
            f"The model answered {self.setup['examples']:,} questions that each come with "
            f"{_EVIDENCE[self.evidence]}, and scored {percent(self.real['score'])} with "
            f"{given}{self._text_setting}.",
            f"With the {self.channel} made from another question's {self.evidence} instead "
            f"(“the swap”){kept}, it scored {percent(self.swap['score'])}: {change}.",
            self._meaning(),
        ]

    @property
    def _is_small_drop(self) -> bool:
        return is_shown(self.swap) and self.swap["delta"] < 0 and not self.verdict.used

    @property
    def _has_text_too(self) -> bool:
        return isinstance(self.result, Audit) and not self.prefix

    @property
    def _text_setting(self) -> str:
        """Only an audit records whether the text stood beside the token."""
        if not isinstance(self.result, Audit):
            return ""
        return f" {'beside' if self._has_text_too else 'in place of'} the {self.evidence} as text"

    def _meaning(self) -> str:
        verdict = self.verdict
        if not verdict.conclusive:
            return f"This is inconclusive, because {phrases.doubt_clause(verdict.doubt)}."
        if verdict.label == _READS_ELSE:
            return (
                f"That says little, because the {self.channel} draws on something that the swap "
                "leaves in place."
            )
        if verdict.used:
            return self._following()
        if verdict.used_by_nll:
            return (
                "The swap did make the right answer less likely, so the model is not blind to it."
            )
        return self._holding()

    def _edit(self, test: str) -> pd.Series | None:
        table = self.result.edits.table
        return table.loc[self.prefix + test] if self.prefix + test in table.index else None

    def _following(self) -> str:
        if (edit := self._edit(ANSWER_EDIT)) is None:
            return (
                "This run did not test whether the model reads the facts, or is merely disturbed "
                "by the wrong ones."
            )
        followed = (
            f"When the answer was changed in the {self.channel}, {percent(edit['share'])} of the "
            "outputs gave the new one"
        )
        if not edit["shown"]:
            return f"{followed}, which is not shown to be more than chance, so the swap may merely disturb the model."
        if self.verdict.binds is False:
            return (
                f"{followed}, but the model is not shown to tell which value belongs to which fact."
            )
        return f"{followed}, so the model reads that fact{' at least sometimes' * bool(edit['share'] < 0.5)}."

    @property
    def _evidence_probes(self) -> pd.DataFrame:
        table = self.result.decoding.table
        return table[table["kind"] == self.noun]

    @property
    def _is_as_untrained(self) -> bool:
        found = self._evidence_probes.query("found")
        return "above_untrained" in found and not found["above_untrained"].any()

    def _holding(self) -> str:
        probes = self._evidence_probes
        if probes.empty:
            return f"The data did not allow a test of whether anything of the {self.evidence} gets through."
        if not probes["found"].any():
            return f"Probes found no trace of the {self.evidence} getting through."
        untrained = ", though no better than before training" * self._is_as_untrained
        gain = "gains little" if self._is_small_drop else "is not shown to gain"
        return (
            f"Probes can recover something of the {self.evidence}{untrained}, so the information "
            f"is there, but the score {gain} from it."
        )

    @property
    def certainty(self) -> list[str]:
        swap, fixed = self.swap, self.result.baselines.loc[BEST_FIXED]
        change = f"{self._strength} The swap changes the score by {change_text(swap)}."
        if not self.verdict.used:
            most = -100 * swap["delta_low"]
            change += f" A drop of up to {most:.1f} points is not ruled out." * bool(most > 0)
        lines = [change, *self._likelihood(), *self._other_reliance()]
        if is_shown(fixed) and fixed["delta"] < 0:
            lines.append(
                f"The model beats the best fixed answer ({percent(fixed['score'])}), so there is "
                "something for the swap to take away."
            )
        return [
            *lines,
            *self._other_setting(),
            phrases.sample_sentence(self.setup),
            *phrases.release_sentences(self.setup),
        ]

    @property
    def _strength(self) -> str:
        if not self.verdict.conclusive or self.verdict.label == _READS_ELSE:
            return "Not sure enough to quote as a finding."
        if self.verdict.used:
            return "The drop is too large for chance, also when related questions count as one."
        return "On these questions, any gain in score is small at most."

    def _likelihood(self) -> Iterator[str]:
        if self.verdict.used_by_nll is not None:
            nats = least_nats(self.setup.get("nll_noise"))
            counts = "counts" if self.verdict.used_by_nll else "does not count"
            yield (
                f"It changes the right answer's NLL by {phrases.nll_change_text(self.swap)}. That "
                f"{counts} as an effect, which takes a rise of over {nats:.2g} with p < {ALPHA}."
            )

    def _other_reliance(self) -> Iterator[str]:
        name, conditions = f"{self.prefix}shuffle_token", self.result.conditions
        if self.verdict.used or name not in conditions.index:
            return
        if score_dropped((whole := conditions.loc[name])["delta"], phrases.deciding_p(whole)):
            yield (
                "The model does rely on something else in the token: with another question's whole "
                f"token, it scores {percent(whole['score'])}."
            )

    def _other_setting(self) -> Iterator[str]:
        """An audit repeats the swap with the text if the model was trained without it, and the reverse."""
        name = NO_TEXT * (not self.prefix) + self.verdict.condition.removeprefix(NO_TEXT)
        conditions = self.result.conditions
        if isinstance(self.result, Audit) and name in conditions.index:
            swap = conditions.loc[name]
            here, there = ("without", "With") if self.prefix else ("with", "Without")
            yield (
                f"The finding is for prompts {here} the {self.evidence} as text. {there} the text, "
                f"the model scores {percent(conditions.loc[swap['reference'], 'score'])}, and "
                f"{percent(swap['score'])} under the swap."
            )

    @property
    def paper_text(self) -> str:
        return " ".join([*self._methods(), *self._results(), self._conclusion()])

    def _methods(self) -> Iterator[str]:
        setup = self.setup
        yield (
            f"We tested whether {setup['model'] or 'the model'} uses the {self.evidence} through "
            f"the {self.channel}{self._text_setting}."
        )
        if isinstance(self.result, Audit) and not (history := self.result.history).empty:
            in_vain = ", without lowering the validation loss" * bool(history["kept"].iloc[0])
            yield (
                f"The token (method: {setup['settings']['method']}) was trained on "
                f"{setup['training_examples']:,} questions{in_vain}."
            )
        yield (
            f"We used {setup['examples']:,} {'held-out ' * (self.carrier == 'token')}questions of "
            f"{phrases.data_name(setup)}, in {setup['groups']:,} groups of related questions; the "
            f"score is {score_meaning(setup['metric'])}."
        )
        lines = self.result.predictions
        compared = lines["condition"].isin([self.verdict.condition, self.swap["reference"]])
        binary = lines.loc[compared, setup["metric"]].isin([0, 1]).all()
        yield (
            f"With the weights and all else fixed, we made the {self.channel} from another "
            f"question's {self.evidence} (the swap), and compared the two conditions on the same questions "
            f"({phrases.BOTH_TESTS if binary else 't test over groups'})."
        )

    def _results(self) -> Iterator[str]:
        result, baselines = self.result, self.result.baselines
        yield (
            f"The model scored {score_text(self.real)}, and {percent(self.swap['score'])} under "
            f"the swap, a change of {change_text(self.swap)}."
        )
        if self.verdict.used_by_nll is not None:
            yield f"The gold answer's negative log-likelihood changed by {phrases.nll_change_text(self.swap)}."
        named = {BEST_FIXED: "the best fixed answer", "constant": "a trained constant prompt"}
        scores = (
            f"{words} scored {percent(baselines.loc[name, 'score'])}"
            for name, words in named.items()
            if name in baselines.index
        )
        yield f"{phrases.capitalised(phrases.listed(scores))}."
        if result.geometry is not None:
            cosine = format_number(result.geometry.cosine)
            yield f"The mean cosine between the {self.carrier}s of two questions was {cosine}."
        yield from self._probe_results()
        for test, (change, control) in _EDITS.items():
            if (row := self._edit(test)) is not None:
                yield (
                    f"When {change} in the {self.channel}, {percent(row['share'])} of "
                    f"{row['examples']:,} outputs gave the new value, against "
                    f"{percent(row['unedited'])} without the edit and {percent(row['control'])} "
                    f"{control} ({p_text(row['p_value'])})."
                )

    def _probe_results(self) -> Iterator[str]:
        if (probes := self._evidence_probes).empty:
            return
        found = probes.query("found")
        text = f"Linear probes recovered {len(found)} of {len(probes)} tested properties of the {self.evidence}"
        if found.empty:
            yield f"{text}."
            return
        best = found.loc[found["effect"].idxmax()]
        before = f", {best['untrained']:.2f} before training" if "untrained" in best else ""
        reference = "baseline" if self.result.decoding.design == "conditional" else "chance"
        which = "most clearly" if len(found) > 1 else "namely"
        yield (
            f"{text}, {which} the {readable(best['target'])} ({readable(best['metric'])} "
            f"{best['score']:.2f}, {reference} {best['chance']:.2f}{before})."
        )

    def _conclusion(self) -> str:
        if not self.verdict.conclusive:
            return f"The test is inconclusive, because {phrases.doubt_clause(self.verdict.doubt).partition(';')[0]}."
        if self.verdict.label == _READS_ELSE:
            return f"The test says little, as the {self.channel} depends on an input that the swap leaves in place."
        return f"In this single run, {self.headline[0].lower()}{self.headline[1:]}."
