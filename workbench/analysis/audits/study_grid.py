"""Expand a study's grid into cells, each with a name and checked settings. No model is needed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import product
from os import PathLike, fspath
from typing import Any, NamedTuple

from workbench.analysis.results.study_files import run_name
from workbench.core.arguments import python_number, required_count
from workbench.core.errors import WorkbenchError, check_choice, preview
from workbench.data.evidence import Evidence, evidence_named
from workbench.tokens.methods.known_methods import METHODS
from workbench.tokens.plugins import OwnModules, split_own_modules
from workbench.tokens.presets import resolve_settings
from workbench.tokens.settings import Settings, why_inapplicable

_SETTINGS = ("preset", *(field.name for field in fields(Settings)))
_AUDIT_OPTIONS = ("metric", "limit", "interventions", "max_new_tokens", "split_seed")
# These are arguments of `resolve_settings`, and apply to every method.
_DEFAULTS = {"preset": "cpu", "text": True}
_EXAMPLE = 'grid={"method": ["g-retriever", "two-stage"], "seed": [0, 1, 2]}'


@dataclass(frozen=True)
class Cell:
    """One run. `name` is its variant's, and `choices` has its value on each axis but the method's."""

    name: str
    choices: dict[str, Any]
    settings: Settings
    modules: OwnModules

    @property
    def run(self) -> str:
        return run_name(self.name, self.settings.seed)


class Grid(NamedTuple):
    """`notes` say what was left out for a method."""

    cells: list[Cell]
    notes: list[str]

    @property
    def evidence(self) -> Evidence:
        return evidence_named(self.cells[0].settings.evidence)


class _Choice(NamedTuple):
    """One value of an axis: a setting's value, or a named variant."""

    axis: str
    value: Any
    label: str
    settings: Mapping[str, Any]


def expand_grid(grid: Mapping[str, Any], common: Mapping[str, Any]) -> Grid:
    """The cells in the grid's order, with each variant's seeds together."""
    if not isinstance(grid, Mapping) or not grid:
        raise WorkbenchError(
            f"grid must be a dict from settings to their values, as in {_EXAMPLE}."
        )
    for name in common:
        check_choice("setting", name, _SETTINGS)
        if name in grid:
            raise WorkbenchError(f"{name} is both in the grid and common to all. Give it once.")
    axes = {axis: _choices(axis, values) for axis, values in grid.items()}
    _check_separate(axes)
    shared = dict(common)
    seeds = [choice.value for choice in axes.pop("seed", [])] or [shared.pop("seed", 0)]
    seeds = [required_count("seed", seed, minimum=0) for seed in seeds]
    variants = list(_variants(list(axes.values()), shared))
    notes = _left_out(variants, [choice for axis in axes.values() for choice in axis], shared)
    cells = [cell for variant in variants for cell in _cells(variant, shared, seeds)]
    if repeated := [run for run, count in Counter(cell.run for cell in cells).items() if count > 1]:
        raise WorkbenchError(f"Two runs would be called {repeated[0]!r}. Rename a variant.")
    _check_one_evidence(cells)
    return Grid(cells, notes)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which part of the grid an error is about."""
    try:
        yield
    except WorkbenchError as error:
        raise WorkbenchError(f"In the study's {name!r}: {error}") from error


def _choices(axis: str, values: Any) -> list[_Choice]:
    if not isinstance(axis, str):
        raise WorkbenchError(f"The grid's keys must be text, not {axis!r}, as in {_EXAMPLE}.")
    if axis in _AUDIT_OPTIONS:
        raise WorkbenchError(
            f"{axis} cannot vary, as all runs must be scored alike. Pass it beside the grid."
        )
    if isinstance(values, Mapping):
        choices = [_named_choice(axis, name, settings) for name, settings in values.items()]
    else:
        check_choice("setting", axis, _SETTINGS)
        if isinstance(values, str | Set) or not isinstance(values, Iterable):
            raise WorkbenchError(f"The grid's {axis} must be a list of values, not {values!r}.")
        choices = [_plain_choice(axis, value) for value in values]
    if not choices:
        raise WorkbenchError(f"The grid's {axis} is empty. Give it a value, or leave it out.")
    counts = Counter(choice.value for choice in choices)
    if repeated := [value for value, count in counts.items() if count > 1]:
        raise WorkbenchError(f"The grid's {axis} repeats {preview(repeated)}. Give each once.")
    return choices


def _plain_choice(axis: str, value: Any) -> _Choice:
    value = fspath(value) if isinstance(value, PathLike) else python_number(value)
    if not isinstance(value, str | int | float | None):
        raise WorkbenchError(
            f"A {type(value).__name__} in the grid's {axis} cannot label a row. Name it, as in "
            f'"variant": {{"mine": {{"{axis}": ...}}, "usual": {{}}}}.'
        )
    return _Choice(
        axis, value, str(value) if axis == "method" else f"{axis}={value}", {axis: value}
    )


def _named_choice(axis: str, name: str, settings: Any) -> _Choice:
    if not (isinstance(name, str) and name.strip() and isinstance(settings, Mapping)):
        raise WorkbenchError(
            f"The grid's {axis} is a dict, so it must lead from names to dicts of settings, as in "
            '{"full": {}, "one layer": {"layers": 1}}.'
        )
    if axis == "seed" or "seed" in settings:
        raise WorkbenchError('All variants get the same seeds. List them as "seed": [0, 1, 2].')
    with blaming(name):
        for setting in settings:
            check_choice("setting", setting, _SETTINGS)
    return _Choice(axis, name, name, settings)


def _check_separate(axes: Mapping[str, list[_Choice]]) -> None:
    owners: dict[str, str] = {}
    for axis, choices in axes.items():
        for setting in (setting for choice in choices for setting in choice.settings):
            if owners.setdefault(setting, axis) != axis:
                raise WorkbenchError(
                    f"The grid sets {setting} under both {owners[setting]!r} and {axis!r}. Keep one."
                )


class _Variant(NamedTuple):
    method: str
    choices: tuple[_Choice, ...]

    @property
    def name(self) -> str:
        return ", ".join(choice.label for choice in self.choices) or self.method


def _variants(axes: list[list[_Choice]], shared: Mapping[str, Any]) -> Iterator[_Variant]:
    """A method is crossed with the values that apply to it, and passes over an axis that has none."""
    own = next((axis for axis in axes if any("method" in one.settings for one in axis)), None)
    leads: list[_Choice | None] = [None] if own is None else [*own]
    for lead in leads:
        method = {**shared, **(lead.settings if lead else {})}.get("method")
        if method is None:
            whose = f" for {lead.label!r}" if lead else ""
            raise WorkbenchError(f"No method is given{whose}. Pass method=, or {_EXAMPLE}.")
        check_choice("method", method, METHODS)
        others = [
            [
                choice
                for choice in axis
                if not any(why_inapplicable(name, method) for name in choice.settings)
            ]
            for axis in axes
            if axis is not own
        ]
        for choices in product(*filter(None, others)):
            yield _Variant(method, (lead, *choices) if lead else choices)


def _left_out(
    variants: list[_Variant], choices: list[_Choice], shared: Mapping[str, Any]
) -> list[str]:
    """A note for each method that goes without something. What no method can use is a mistake."""
    methods = list(dict.fromkeys(variant.method for variant in variants))
    leading = {choice.axis for choice in choices if "method" in choice.settings}
    parts = [(name, [name]) for name in shared]
    parts += [(one.label, list(one.settings)) for one in choices if one.axis not in leading]
    unused: dict[str, list[str]] = {}
    for label, settings in parts:
        refusals = {
            method: reason
            for method in methods
            for setting in settings
            if (reason := why_inapplicable(setting, method))
        }
        if len(refusals) == len(methods):
            raise WorkbenchError(
                f"No method of the study can use {label!r}: {refusals[methods[0]]} Leave it out, "
                "or add such a method."
            )
        for method in refusals:
            unused.setdefault(method, []).append(repr(label))
    return [
        f"Left out for {method}, which has no such setting: {', '.join(labels)}."
        for method, labels in unused.items()
    ]


def _cells(variant: _Variant, shared: Mapping[str, Any], seeds: list[int]) -> list[Cell]:
    given = {
        name: value for name, value in shared.items() if not why_inapplicable(name, variant.method)
    }
    for choice in variant.choices:
        given |= choice.settings
    overrides, modules = split_own_modules(_DEFAULTS | given)
    overrides.pop("method")
    preset, text = overrides.pop("preset"), overrides.pop("text")
    choices = {
        one.axis: one.value for one in variant.choices if one.settings != {"method": one.value}
    }
    with blaming(variant.name):
        resolved = [
            resolve_settings(variant.method, preset, text, seed, overrides) for seed in seeds
        ]
    return [Cell(variant.name, choices, settings, modules) for settings in resolved]


def _check_one_evidence(cells: list[Cell]) -> None:
    names = {cell.settings.evidence: cell.name for cell in reversed(cells)}
    if len(names) > 1:
        raise WorkbenchError(
            f"{names['graph']!r} reads graphs and {names['passages']!r} passages, which are grouped "
            "and scored by different rules. Give each its own study, and pass both folders to "
            "wb.compare. For a baseline on passages, add evidence='passages'."
        )
