"""What all results share: a record of how they were made, and how they show themselves."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import pandas as pd

from workbench.analysis.results.verdict import BaseVerdict, headline
from workbench.core.display import card_html, format_number
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, write_text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Setup(TypedDict, total=False):
    """What a result was computed from. A single analysis has its name and its arguments instead."""

    analysis: str
    description: str
    channel: str
    evidence: str
    model: str | None
    model_details: dict[str, str]
    data: str
    data_id: str
    examples_id: str
    data_notes: list[str]
    examples: int
    groups: int
    training_examples: int
    passages: int
    augmented: bool
    bank_passages_id: str
    metric: str
    options: dict[str, Any]
    settings: dict[str, Any]
    libraries: dict[str, str]
    nll_noise: float | None
    token_gap: dict[str, float]


class Card(NamedTuple):
    """What a notebook or a terminal shows of a result."""

    title: str
    lines: Sequence[str] = ()
    tables: Sequence[pd.DataFrame] = ()
    warnings: Sequence[str] = ()
    advice: str = ""
    # A notebook folds these away.
    details: Sequence[str] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """What an analysis returns. It shows itself in a notebook, and has a table and a figure.

    Attributes:
        setup: what it was computed from, such as the model, the data, the options and the versions.
    """

    # A new kind of result also needs a line in viz/kinds.py, which names its figure.

    setup: Setup = field(default_factory=Setup)

    def to_frame(self) -> pd.DataFrame:
        """The result's main table, to filter, join or export.

        Returns:
            A copy, which you may change.

        Example:
            >>> scores = audit.decoding.to_frame()[["target", "score", "chance"]]
        """
        return vars(self)["table"].copy()

    @abstractmethod
    def _card(self) -> Card: ...

    def plot(self) -> "Figure":
        """Draw the result.

        Returns:
            A Plotly figure, which a notebook shows and `wb.export` prepares for a paper.

        Example:
            >>> figure = audit.decoding.plot()
        """
        return self._view("figure")

    def _view(self, view: str, *arguments: Any) -> Any:
        from workbench.viz import kinds  # Late: the one import that points upwards.

        return getattr(kinds.views_of(self), view)(self, *arguments)

    def __repr__(self) -> str:
        title, lines, tables, warnings, *_ = self._card()
        return "\n".join([title, *(fill(line, 100) for line in lines), *_text(tables, warnings)])

    def _repr_html_(self) -> str:
        return card_html(*self._card())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JudgedResult(Result):
    """A result with a verdict, a summary and a report. Its parts share its `setup`."""

    if TYPE_CHECKING:

        @property
        def verdict(self) -> BaseVerdict: ...
        @property
        def warnings(self) -> tuple[str, ...]: ...

    def __post_init__(self) -> None:
        def shared(part: Any) -> Any:
            if isinstance(part, dict):
                return {name: shared(value) for name, value in part.items()}
            return replace(part, setup=self.setup) if isinstance(part, Result) else part

        for name in vars(self).keys() - {"setup"}:
            object.__setattr__(self, name, shared(getattr(self, name)))

    @property
    @abstractmethod
    def caption(self) -> str: ...

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""

    @abstractmethod
    def _main_tables(self) -> list[pd.DataFrame]: ...

    def report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a web page that explains the result to someone who has never used this package.

        It says what was found, how sure that is and what to do next, and has a methods-and-results
        text to paste into a paper. It is one file, which opens without a network.

        Args:
            path: the HTML file to write.
            overwrite: whether a file that is already there may be replaced.

        Returns:
            The path of the file.

        Example:
            >>> audit.report("report.html", overwrite=True).name
            'report.html'
        """
        target = Path(path).expanduser()
        if target.exists() and not overwrite:
            raise WorkbenchError(
                f"{target} already exists. Pass overwrite=True, or choose another name."
            )
        write_text(target, self._view("report"))
        return target

    def _card(self) -> Card:
        verdict = self.verdict
        findings = pd.DataFrame(verdict._findings().items(), columns=["test", "finding"])
        return Card(
            headline(verdict),
            [*verdict.reasons[:1], self.caption],
            [findings, *self._main_tables()],
            self.warnings,
            verdict.advice,
            verdict.reasons[1:],
        )

    def __repr__(self) -> str:
        # The verdict comes last, where a terminal leaves it in view.
        parts = [fill(self.caption, 100), *_text(self._main_tables(), ()), repr(self.verdict)]
        return "\n\n".join([*parts, *_text((), self.warnings)])


def _text(tables: Sequence[pd.DataFrame], warnings: Sequence[str]) -> list[str]:
    return [
        *(table.to_string(index=False, na_rep="", float_format=format_number) for table in tables),
        *(fill(f"Warning: {message}", 100, subsequent_indent="  ") for message in warnings),
    ]
