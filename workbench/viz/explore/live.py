"""The live explorer: intervene on one example, and run the model again."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.channels.token_channel import Tokens, TokenSubject, swap_name
from workbench.analysis.channels.token_controls import GRAPH_CHANGES
from workbench.core.errors import WorkbenchError
from workbench.data.dataset import Dataset
from workbench.data.evidence import GRAPH
from workbench.tokens.token_model import TokenModel, traits_of
from workbench.viz.explore import live_details, markup, scene
from workbench.viz.explore.graph_svg import graph_svg
from workbench.viz.explore.live_candidates import Candidates, typed_candidates
from workbench.viz.explore.live_edit import (
    TARGETS,
    Renaming,
    Target,
    possible_targets,
    read_renaming,
)
from workbench.viz.explore.live_editor import Editor
from workbench.viz.explore.live_figure import probability_bars
from workbench.viz.explore.live_following import Following
from workbench.viz.explore.live_suggestions import Suggestions
from workbench.viz.explore.live_trials import Trial, Trials
from workbench.viz.explore.live_words import WordsCard
from workbench.viz.explore.markup import Markup, card, remark
from workbench.viz.explore.scene import Choice, Scene, Settings, View, check_obeyed, choose
from workbench.viz.explore.token_details import shown_evidence

# A collapsed token's residual has to grow by orders of magnitude before anything happens.
_FACTORS = (-1, 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)
# From this many training examples on, the mean token takes long enough to announce.
_LARGE_SPLIT = 5000


class LiveScene(Scene):
    def __init__(self, model: TokenModel, examples: Dataset) -> None:
        if not examples:
            raise WorkbenchError("There are no examples to intervene on. Pass some as data=.")
        # The audit's default seed, so that the swapped evidence is the audit's.
        self.subject = TokenSubject(Tokens(model), examples, seed=0)
        self.evidence = evidence = self.subject.evidence
        self.names = ("example", evidence.name, "candidates", "residual", "text", "edit")
        self.sources = {"real": "its own", swap_name(evidence): "another example's"}
        if evidence is GRAPH:
            self.sources |= {name: name.replace("_", " ") for name in GRAPH_CHANGES}
        self.source_label = f"{evidence.name.capitalize()} behind the token"
        self.options = {
            example.id: f"{example.id}: {markup.shortened(example.question, 100)}"
            for example in examples
        }
        self.trials = Trials(self.subject)
        self.candidates = Candidates(evidence, model.splits.train)
        self.suggestions = Suggestions(model.splits.train)
        self.words = WordsCard(self.subject)

    def checked(self, changes: Settings, current: Settings) -> Settings:
        changes = super().checked(changes, current)
        check_obeyed(changes, self._choices(changes))
        return {**changes, "edit": self._edit_after(changes, current)}

    def read(self, name: str, value: Any) -> Any:
        if name == "candidates":
            return "; ".join(typed_candidates(value))
        if name == "edit":
            return value
        value = super().read(name, value)
        if name == "text" and value not in (True, False):
            raise WorkbenchError(f"text must be True or False, not {value!r}.")
        if name == "residual" and not (isinstance(value, Real) and np.isfinite(float(value))):
            raise WorkbenchError(f"residual must be a finite number, not {value!r}.")
        return value

    def long_wait(self, settings: Settings) -> str:
        count = len(self.subject.model.splits.train)
        if count < _LARGE_SPLIT or not self.words.lacks_mean:
            return ""
        return f"Computing the mean token of {count:,} training examples."

    def _choices(self, settings: Settings) -> dict[str, Choice]:
        return {
            "example": choose("Example", settings.get("example"), self.options, wide=True),
            self.evidence.name: choose(
                self.source_label, settings.get(self.evidence.name), self.sources
            ),
        }

    def _trial(self, settings: Settings) -> Trial:
        """Without the edit."""
        example, source = self._choices(settings).values()
        place = self.subject.examples.ids.index(example.value)
        text = bool(settings.get("text", self.subject.model.text))
        return Trial(place, text, source.value, float(settings.get("residual", 1)))

    def _targets(self, trial: Trial) -> list[Target]:
        reads_graph = GRAPH.name in traits_of(self.subject.model).reads
        return possible_targets(token_reads_graph=reads_graph, text=trial.text)

    def _why_no_edit(self, trial: Trial) -> str:
        if self.evidence is not GRAPH:
            return "Passages cannot be edited here. Pass an example with changed ones as data=."
        if trial.source != "real":
            return "Only the example's own graph can be edited, so choose “its own” (graph='real')."
        if not self._targets(trial):
            return "An edit would reach nothing: the graph is in neither the token nor the prompt."
        return ""

    def _edit_after(self, changes: Settings, current: Settings) -> Renaming | None:
        """The edit that is asked for, or what the other changes leave of the current one."""
        before, trial = self._trial(current), self._trial({**current, **changes})
        if "edit" not in changes:
            edit: Renaming | None = current.get("edit")
            same_graph = (before.place, before.source) == (trial.place, trial.source)
            return edit.within(self._targets(trial)) if edit and same_graph else None
        if changes["edit"] is None:
            return None
        if reason := self._why_no_edit(trial):
            raise WorkbenchError(reason)
        graph = self.subject.examples[trial.place].graph
        return read_renaming(changes["edit"], graph, self._targets(trial))

    def draw(self, settings: Settings) -> View:
        model, trial = self.subject.model, self._trial(settings)
        example = self.subject.examples[trial.place]
        extra = typed_candidates(settings.get("candidates", ""))
        picked: Renaming | None = settings.get("edit")
        following = None
        if picked is not None and picked.name is not None:
            trial, following = replace(trial, edit=picked), Following(example, picked)
        table = self._table(trial, extra, following)

        finding = self._finding(trial, following, table) if following else Markup()
        outputs = live_details.example_card(example, table, finding)
        words = markup.cards(self.words.html(self.trials.token(trial), trial.residual))
        live, static = (
            markup.join([markup.cards(outputs, evidence), words])
            for evidence in self._evidence_cards(trial, picked)
        )
        factor = settings.get("residual", 1)
        factors = {step: f"{step:g}" for step in sorted({*_FACTORS, trial.residual})}
        return View(
            source=model,
            heading=markup.heading("Live intervention.", f"{model!r}."),
            controls={
                **self._choices(settings),
                "candidates": scene.Entry("More candidates", "; ".join(extra), "one; another"),
                "residual": Choice(
                    "Residual scale a, in m + a(t - m)", factor, factors, slider=True, wide=True
                ),
                "text": scene.Switch(
                    f"{self.evidence.noun.capitalize()} text in the prompt", trial.text
                ),
            },
            other_settings={"edit": trial.edit.as_setting()} if trial.edit else {},
            drawing=probability_bars(table),
            details=live,
            static_details=static,
            table=table,
        )

    def _table(self, trial: Trial, extra: list[str], following: Following | None) -> pd.DataFrame:
        subject, trials = self.subject, self.trials
        expected = following.candidate if following else None
        # Without the edit, so that an edit leaves the rivals as they were.
        encoded = trials.encoded(trial.unedited)
        roles = self.candidates.roles(subject.examples[trial.place], encoded, extra, expected)
        if following and following.old_name in roles and not following.touches_gold:
            roles[following.old_name] = "the old name"
        length = trials.room_for(expected)
        runs = {
            "": (trial, length),
            "reference_": (Trial(trial.place, subject.model.text), subject.answer_length),
            **({"unedited_": (trial.unedited, length)} if following else {}),
        }
        table = pd.DataFrame({"candidate": list(roles), "role": list(roles.values())})
        for prefix, (run, tokens) in runs.items():
            outcome = trials.outcome(run, tuple(roles), tokens)
            table[f"{prefix}probability"] = np.exp(-outcome.nll)
            table[f"{prefix}nll"] = outcome.nll
            table[f"{prefix}output"] = outcome.output
        return table

    def _finding(self, trial: Trial, following: Following, table: pd.DataFrame) -> Markup:
        graph, first = following.example.graph, table.iloc[0]
        others = self.suggestions.names(graph, following.edit.part) if following.old_name else []
        finding = following.finding(first["unedited_output"], first["output"], others)
        obstacles = self.trials.obstacles(trial, self.trials.room_for(following.candidate))
        cautions = [*obstacles, *following.cautions(first["unedited_output"])]
        return live_details.finding_lines(following, finding, cautions)

    def _evidence_cards(self, trial: Trial, picked: Renaming | None) -> tuple[Markup, Markup]:
        """The card for the live page, and the one for a reader without a kernel."""
        example, noun = self.subject.examples[trial.place], self.evidence.noun
        title = f"{self.source_label}: {self.sources[trial.source]}"
        own_text = f"the example's own {self.evidence.name} as text"
        state = remark(f"The prompt has {own_text if trial.text else f'no {noun} text'}.")
        if (reason := self._why_no_edit(trial)) or not example.graph.nodes:
            drawn = shown_evidence(self.evidence, self.trials.encoded(trial))
            return card(title, drawn, state, remark(reason)), card(title, drawn, state)
        if trial.edit:
            title = f"Graph, edited in {TARGETS[trial.edit.target]}"
            state = live_details.edit_remark(example, trial.edit, text=trial.text)
        shown = {"example": example.id, self.evidence.name: trial.source}
        editor = Editor(example.graph, shown, self._targets(trial), picked)
        form = editor.form(self.suggestions.names(example.graph, picked.part) if picked else [])
        drawing = partial(graph_svg, example.graph, example.question, example.answers)
        return (
            card(title, drawing(edit=picked, button=editor.button_attributes), state, form),
            card(title, drawing(edit=trial.edit), state, remark("Run the cell to edit the graph.")),
        )
