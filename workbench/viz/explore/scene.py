"""What an explorer shows, as plain data with no widget in it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

Settings = Mapping[str, Any]
# The one setting without a control: the ids in the slice, or None for all.
SELECTION = "selection"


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

    `on_click(trace, point)` and `on_lasso({trace: points})` give the settings that change.
    """

    source: object
    heading: str
    controls: dict[str, Control]
    figure: go.Figure
    details: str
    table: pd.DataFrame
    on_click: Callable[[int, Any], Settings] | None = None
    on_lasso: Callable[[Mapping[int, list[int]]], Settings] | None = None


class Scene(ABC):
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
    known = list(options)
    value = next(own for own in (wanted, default, known[0]) if own in known)
    return Choice(label, value, options, wide=wide)


def as_options(values: Any) -> dict[Any, str]:
    return {value: str(value) for value in values}
