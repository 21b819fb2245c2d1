"""What an explorer shows, as plain data with no widget in it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import WorkbenchError, check_choice, preview, unknown_name
from workbench.viz.explore.map_points import Points

Settings = Mapping[str, Any]
# A setting without a control: the ids in the slice, or None for all.
SELECTION = "selection"
# The `meta` of a trace that shows what the user has opened. It stays out of an exported figure.
MARK = "mark"


@dataclass(frozen=True)
class Choice:
    """`options` maps each value to its label."""

    label: str
    value: Any
    options: Mapping[Any, str]
    slider: bool = False
    wide: bool = False


@dataclass(frozen=True)
class Switch:
    label: str
    value: bool


@dataclass(frozen=True)
class Entry:
    label: str
    value: str
    placeholder: str


Control = Choice | Switch | Entry


@dataclass(frozen=True, kw_only=True)
class View:
    """`heading` and `details` are HTML, above and below the figure of the result `source`.

    Plotly draws `drawing` in the browser. A map's `points` are painted there, and are not in it.
    `on_click(trace, point)` for the drawing, and `on_point(row)` and `on_lasso(rows)` for the
    points, give the settings that change.
    `other_settings` shape the view without a control, and are recorded with its figure.
    `static_details` replace details that invite gestures, for a reader without a kernel.
    """

    source: object
    heading: str
    controls: dict[str, Control]
    drawing: go.Figure
    details: str
    table: pd.DataFrame
    points: Points | None = None
    other_settings: Settings = field(default_factory=dict)
    static_details: str | None = None
    on_click: Callable[[int, Any], Settings] | None = None
    on_point: Callable[[int], Settings] | None = None
    on_lasso: Callable[[np.ndarray], Settings] | None = None

    @property
    def figure(self) -> go.Figure:
        """A plain figure, with the points and without the marks of what was opened or selected."""
        return self.completed(self.drawing, marked=False)

    def completed(self, drawing: go.Figure, *, marked: bool) -> go.Figure:
        """`drawing` is this view's, perhaps zoomed or with series hidden."""
        if self.points is not None:
            return self.points.drawn_in(drawing, marked=marked)
        traces = [trace for trace in drawing.data if marked or trace.meta != MARK]
        return go.Figure(traces, drawing.layout)

    @property
    def settings(self) -> dict[str, Any]:
        values = {name: control.value for name, control in self.controls.items()}
        return {**values, **self.other_settings}


class Scene(ABC):
    # The settings that a user may give.
    names: tuple[str, ...]

    def checked(self, changes: Settings, current: Settings) -> Settings:
        """The changes as `draw` takes them. What can be refused before any work is refused here."""
        for name in changes:
            check_choice("setting", name, self.names)
        return {name: self.read(name, value) for name, value in changes.items()}

    def read(self, name: str, value: Any) -> Any:
        return single_value(name, value)

    @abstractmethod
    def draw(self, settings: Settings) -> View:
        """A setting that is missing, or that another has made impossible, takes its default."""

    def long_wait(self, settings: Settings) -> str:
        """What to tell the user first, if drawing this will take long."""
        return ""


def choose(
    label: str, wanted: Any, options: Mapping[Any, str], default: Any = None, *, wide: bool = False
) -> Choice:
    """The wanted option if there is one, else the default, else the first."""
    # By their text, so that 3 finds the id "3", and the browser's "3" finds the site 3.
    known = {str(option): option for option in options}
    texts = (str(value) for value in (wanted, default) if value is not None)
    value = next((known[text] for text in texts if text in known), next(iter(options)))
    return Choice(label, value, options, wide=wide)


def as_options(values: Any) -> dict[Any, str]:
    return {value: str(value) for value in values}


def single_value(name: str, value: Any) -> Any:
    """The Python value of a NumPy or torch scalar. Several values are refused."""
    if getattr(value, "ndim", None) == 0:
        return value.item()
    if isinstance(value, str | bytes) or not np.iterable(value):
        return value
    raise WorkbenchError(f"{name} must be a single value, not {type(value).__name__}.")


def selected_ids(value: Any, known: Collection[str]) -> tuple[str, ...] | None:
    """The setting `selection`, from one id or several. None selects all."""
    if value is None:
        return None
    given = value if np.iterable(value) and not isinstance(value, str | bytes) else [value]
    texts = (key if type(key) is str else str(single_value("Each id", key)) for key in given)
    ids = tuple(dict.fromkeys(texts))
    if not ids:
        raise WorkbenchError("The selection is empty. Pass some ids, or None for all examples.")
    if unknown := [key for key in ids if key not in known]:
        raise WorkbenchError(
            f"No example has the id {preview(unknown)}. An id looks like {min(known)!r}."
        )
    return ids


def check_obeyed(changes: Settings, controls: Mapping[str, Control]) -> None:
    """A scene falls back on its defaults, which must not hide a misspelling."""
    for name, control in controls.items():
        if name in changes and isinstance(control, Choice):
            wanted = changes[name]
            if control.value != wanted and str(control.value) != str(wanted):
                raise unknown_name(name, wanted, map(str, control.options))
