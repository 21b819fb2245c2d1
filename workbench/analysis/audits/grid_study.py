"""`wb.study`: train and audit a grid of methods, settings and seeds on one split."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.analysis.audits.study_folders import VARYING, Place, place_cells, stored_runs
from workbench.analysis.audits.study_grid import Cell, Grid, blaming, expand_grid
from workbench.analysis.audits.token_plan import checked_interventions
from workbench.analysis.audits.train_and_audit import train_and_audit
from workbench.analysis.channels.plan import Options
from workbench.analysis.channels.token_channel import TokenSubject
from workbench.analysis.results.audit_folder import load_audit, with_warnings_raised
from workbench.analysis.results.study_files import ListedRun
from workbench.analysis.results.study_result import Study
from workbench.core import workers
from workbench.core.arguments import required_count
from workbench.core.errors import WorkbenchError, WorkbenchWarning, preview
from workbench.core.files import PathLike
from workbench.core.identity import identity_of
from workbench.core.progress import note, progress_bar
from workbench.data.dataset import Splits, as_dataset
from workbench.data.records import Example
from workbench.lm.model import LanguageModel, check_lm
from workbench.store.folders import OpenFolder, writing
from workbench.store.manifest import plain
from workbench.store.matching import check_same_inputs
from workbench.tokens.runs import untrained_model
from workbench.tokens.trained_model import GraphModel, recipe_of
from workbench.tokens.training_help import lists_training_settings


@lists_training_settings
def study(
    lm: LanguageModel,
    data: Iterable[Example] | Splits,
    *,
    grid: Mapping[str, Any],
    out: PathLike,
    metric: str = "auto",
    limit: int | None = None,
    interventions: str | Iterable[str] = "quick",
    max_new_tokens: int | None = None,
    split_seed: int = 0,
    **settings: Any,
) -> Study:
    """Train and audit every combination of methods, settings and seeds, all on one split.

    Every run is checked before the first is trained. A setting that a method does not have is left
    out for that method, with a note. One that no method has is an error. Use at least three seeds
    for differences that you will report.

    Args:
        lm: The language model, from `wb.load_model`.
        data: The examples, which are split once by group, or the result of `data.split(...)`.
        grid: What varies. Each key is an argument of `wb.train`, such as "method", "seed" or
            "text", with a list of its values. For an ablation, a key is any word, with a dict from
            names to settings, such as `{"variant": {"full": {}, "one layer": {"layers": 1}}}`.
        out: The study's folder. The same call resumes there, and another grid reuses the runs that
            it holds.
        metric: The score to compare by, as for `wb.audit`.
        limit: Audit only this many examples of the test split, the same for all runs.
        interventions: "quick", "all" or a list of names, as for `wb.audit`.
        max_new_tokens: The longest output, as for `wb.audit`.
        split_seed: Fixes the split, the audited examples and the swap. The grid's "seed" fixes only
            what is random in training.
        **settings: What all runs share. These are the `method`, `text`, `preset` and `seed` of
            `wb.train`, and the keyword arguments below. A named variant can override them.

    Returns:
        A `Study`. Its `table` has a row for each variant, `tests()` compares the variants, and
        `runs` and `audits` have the single runs. Its `warnings` are also raised, and
        `wb.load_audit(out)` reopens it.

    Example:
        Five steps and one seed are for a first try.

        >>> grid = {"method": ["g-retriever", "constant"], "seed": [0]}
        >>> study = wb.study(lm, data, grid=grid, max_steps=5, out="runs/methods")
        >>> study.table
        >>> study.tests()
    """
    seed = required_count("split_seed", split_seed, minimum=0)
    options = Options(interventions, metric, limit=limit, max_new_tokens=max_new_tokens, seed=seed)
    with workers.together():
        expanded = checked_grid(grid, settings, options)
        return with_warnings_raised(run_study(lm, data, expanded, options, out))


def checked_grid(grid: Mapping[str, Any], settings: Mapping[str, Any], options: Options) -> Grid:
    """This needs no model, so a command can refuse a mistake before it loads one."""
    expanded = expand_grid(grid, settings)
    named = checked_interventions(options, expanded.evidence)
    if functions := [name for name, intervention in named.items() if callable(intervention)]:
        raise WorkbenchError(
            f"A study takes interventions by name, as it could not tell if {functions[0]} changed "
            "between calls. Open a finished run with wb.load_run, and pass the function to wb.audit."
        )
    return expanded


def study_splits(data: Iterable[Example] | Splits, grid: Grid, seed: int) -> Splits:
    """Unless `data` fixes it, the split that `wb.train` would draw with this seed."""
    if isinstance(data, Splits):
        return Splits(*(grid.evidence.grouped(as_dataset(part)) for part in data))
    return grid.evidence.grouped(as_dataset(data)).split(seed=seed)


def run_study(
    lm: LanguageModel, data: Iterable[Example] | Splits, grid: Grid, options: Options, out: PathLike
) -> Study:
    check_lm(lm)
    if out is None:
        raise WorkbenchError(
            "A study keeps its runs in a folder. Name one, as in out='runs/study'."
        )
    job = _Job(lm, study_splits(data, grid, options.seed), options)
    recipes = [job.checked_recipe(cell) for cell in grid.cells]
    check_same_inputs(lambda: {cell.run: cell.settings for cell in grid.cells})
    named = checked_interventions(options, grid.evidence)
    identity = {"options": options.recorded(named), "model": lm, "data": job.splits._asdict()}
    with writing(out, "study", identity) as folder:
        places = workers.on_main(lambda: _placed(folder, grid, recipes))
        for message in grid.notes:
            note(message)
        if done := len({place for place in places if place.finished}):
            note(f"{done} of the {len(set(places))} runs are already in {folder.path}.")
        if not all(place.finished for place in places):
            folder.record_libraries()
        job.run_all(folder.path, dict(zip(places, grid.cells, strict=True)))
        return workers.on_main(lambda: _finished(folder, grid, places))


@dataclass(frozen=True)
class _Job:
    """Models are built when they are needed and then dropped, as a large grid's would fill a GPU."""

    lm: LanguageModel
    splits: Splits
    options: Options

    def checked_recipe(self, cell: Cell) -> dict[str, Any]:
        """Build the run's model and draw its swap, so that whatever is wrong with them fails now."""
        with blaming(cell.name):
            model = self._untrained(cell)
            TokenSubject.held_out(model, None, self.options.limit, self.options.seed).donors  # noqa: B018
        recipe = recipe_of(model)
        return plain(identity_of({key: recipe[key] for key in VARYING}))

    def run_all(self, study: Path, cells: Mapping[Place, Cell]) -> None:
        """In a launch each process takes whole runs, which needs no exchange at each step.

        Finished runs are opened too, which checks them and repairs a damaged one.
        """
        finished = [place for place in cells if place.finished]
        # Seed by seed, so that an interrupted study has something of every variant.
        waiting = [place for place in cells if not place.finished]
        waiting.sort(key=lambda place: cells[place].settings.seed)

        def work(places: Sequence[Place]) -> Iterator[Place]:
            for place in places:
                if not place.finished:
                    note(f"Run {waiting.index(place) + 1} of {len(waiting)}: {cells[place].run}.")
                with blaming(cells[place].run):
                    self._run(cells[place], study / place.folder, quietly=place.finished)
                yield place

        # Apart, so that the real work is dealt out evenly and the bar's estimate is of that alone.
        for places, doing in ((finished, "Reopening runs"), (waiting, "Study")):
            with progress_bar(len(places), doing, "run") as bar:
                for _ in workers.share(places, work):
                    bar.update()

    def _run(self, cell: Cell, folder: Path, *, quietly: bool) -> None:
        # The check before the first run has given these warnings.
        with warnings.catch_warnings(action="ignore", category=WorkbenchWarning):
            model = self._untrained(cell)
        train_and_audit(model, self.options, folder, with_constant=False, quietly=quietly)

    def _untrained(self, cell: Cell) -> GraphModel:
        return untrained_model(cell.settings, self.lm, self.splits, cell.modules)


def _placed(folder: OpenFolder, grid: Grid, recipes: list[dict[str, Any]]) -> list[Place]:
    folder.reopen(load_audit)  # It refuses to go on if another release's study is damaged.
    return place_cells(folder.path, grid.cells, recipes)


def _finished(folder: OpenFolder, grid: Grid, places: list[Place]) -> Study:
    """Only now does the manifest list this grid, so an interrupted extension leaves the last one whole."""
    runs = [
        ListedRun(
            name=cell.name, seed=cell.settings.seed, choices=cell.choices, folder=place.folder
        )
        for cell, place in zip(grid.cells, places, strict=True)
    ]
    folder.update(complete=True, runs=runs, notes=grid.notes)
    if others := sorted(stored_runs(folder.path).keys() - {place.folder for place in places}):
        note(f"{folder.path} also keeps runs that are not in this grid: {preview(others)}.")
    return load_audit(folder.path)
