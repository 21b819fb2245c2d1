"""A self-contained HTML page of sections: no network, and no kernel."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader
from plotly.offline import get_plotlyjs

from workbench.core.display import table_html
from workbench.store.manifest import to_json
from workbench.viz.figures.style import PAGE_CONFIG
from workbench.viz.reports.phrases import SYNTHETIC_WARNING, is_synthetic, listed
from workbench.viz.reports.terms import Term, terms_in

# Finds the warnings about how outputs were cut or scored, which stand beside the table of scores.
ABOUT_OUTPUTS = (
    r"cut to fit|max_new_tokens|name no label|same answer under|change in NLL|NLL covers"
)
_VARIABLES = {
    "model": "model is the trained model",
    "channel": "channel is what was examined",
    "lm": "lm is the language model",
    "data": "data holds the questions",
}


class Caution(NamedTuple):
    text: str


class Code(NamedTuple):
    text: str


class Quotable(NamedTuple):
    """Text that one click selects."""

    text: str


class Folded(NamedTuple):
    """Parts that show after a click."""

    title: str
    parts: Sequence["Part"]


# A list is shown as bullets, and a dict as terms with their meanings.
Part: TypeAlias = (
    str | list[str] | dict[str, str] | go.Figure | pd.DataFrame | Caution | Code | Quotable | Folded
)


class Section:
    """A heading and its parts, which the page shows in that order. Empty parts are left out."""

    def __init__(self, title: str, *parts: Part) -> None:
        self.title = title
        self.parts = [part for part in parts if isinstance(part, go.Figure) or len(part)]

    @property
    def lead(self) -> int:
        """How many parts come before the first figure or table. New terms are defined there."""
        drawn = (isinstance(part, go.Figure | pd.DataFrame | Quotable) for part in self.parts)
        return next((place for place, is_drawn in enumerate(drawn) if is_drawn), len(self.parts))

    @property
    def has_cautions(self) -> bool:
        return any(isinstance(part, Caution) for part in self.parts)


@dataclass(frozen=True, kw_only=True)
class Report:
    """What every report says, in the order in which a newcomer needs it.

    Attributes:
        title: the question that was asked.
        about: the model and the data, in a line.
        headline: the answer, in a line.
        finding: the answer, in two or three plain sentences.
        figure: the figure that bears it out.
        figure_caption: how to read that figure.
        certainty: how sure the finding is.
        cautions: the warnings that concern the whole run. The others stand in their sections.
        next_steps: what to do next.
        sections: the results in detail.
        paper_text: methods and results, to paste into a paper.
        reasons: the verdict as the result stores it, if it has one.
        setup: what the result was computed from.
    """

    title: str
    about: str
    headline: str
    finding: Sequence[str]
    figure: go.Figure
    figure_caption: str
    certainty: Sequence[str]
    cautions: Sequence[Caution]
    next_steps: Sequence[Part]
    sections: Sequence[Section]
    paper_text: str
    reasons: Sequence[str] = ()
    setup: Mapping[str, Any]

    def html(self) -> str:
        environment = Environment(
            loader=PackageLoader("workbench.viz"), autoescape=True, trim_blocks=True
        )
        environment.filters |= {"table": table_html, "figure": _figure_html, "kind": _kind}
        sections = self._all_sections()
        opening = Section("", *self.finding, self.figure, self.figure_caption)
        opening_terms, *terms = _new_terms([opening, *sections])
        return environment.get_template("report.html").render(
            report=self,
            synthetic=SYNTHETIC_WARNING * is_synthetic(self.setup),
            opening_terms=opening_terms,
            sections=list(zip(sections, terms, strict=True)),
            plotly=get_plotlyjs(),
        )

    def _all_sections(self) -> list[Section]:
        warned = [f"“{section.title}”" for section in self.sections if section.has_cautions]
        pointer = [f"Read the warnings under {listed(warned)} too."] if warned else []
        check = " It leaves out this page's warnings: add those that matter to your claim."
        return [
            Section("How sure is this?", [*self.certainty, *pointer], *self.cautions),
            Section("What to do next", *self.next_steps),
            *self.sections,
            Section(
                "Methods and results, for a paper",
                "This text has this run's numbers. Click it to select it."
                + check * bool(warned or self.cautions),
                Quotable(self.paper_text),
            ),
            Section(
                "Data and settings",
                *self.setup.get("data_notes", ()),
                *[Folded("The verdict in full", list(self.reasons))] * bool(self.reasons),
                Folded("Settings and library versions", [Code(to_json(self.setup))]),
            ),
        ]


def advice_parts(advice: str) -> list[Part]:
    """A verdict's advice, as a sentence and its code."""
    lines = advice.splitlines()
    why = " ".join(line.removeprefix("# ") for line in lines if line.startswith("# "))
    code = "\n".join(line for line in lines if not line.startswith("# "))
    used = (text for name, text in _VARIABLES.items() if re.search(rf"(?<![.\w]){name}[.,)]", code))
    how = f"In Python, where {listed(['wb is the package workbench', *used])}:"
    return [why, how, Code(code)] if code else []


def split_off(pattern: str, warnings: Iterable[str]) -> tuple[list[str], list[str]]:
    """The warnings in which the pattern occurs, and the rest."""
    found: dict[bool, list[str]] = {True: [], False: []}
    for warning in warnings:
        found[bool(re.search(pattern, warning))].append(warning)
    return found[True], found[False]


def _kind(part: Part) -> str:
    return type(part).__name__


def _figure_html(figure: go.Figure) -> str:
    # With no drag mode, a swipe scrolls the page. The toolbar still has zoom.
    return str(
        go.Figure(figure)
        .update_layout(dragmode=False)
        .to_html(
            full_html=False,
            include_plotlyjs=False,
            default_height=figure.layout.height,
            config={**PAGE_CONFIG, "responsive": True},
        )
    )


def _new_terms(sections: Iterable[Section]) -> Iterator[list[Term]]:
    """For each section, the terms that no earlier one has used."""
    defined: set[Term] = set()
    for section in sections:
        used = terms_in("\n".join(["", *_texts(section.parts), ""]))
        yield [term for term in used if term not in defined]
        defined.update(used)


def _texts(parts: Iterable[Part]) -> Iterator[str]:
    """What a reader sees of the parts without unfolding any, but for figures."""
    for part in parts:
        if isinstance(part, str):
            yield part
        elif isinstance(part, Caution):
            yield part.text
        elif isinstance(part, list):
            yield from part
        elif isinstance(part, dict):
            yield from part.values()
        elif isinstance(part, pd.DataFrame):
            yield from [*part.columns, *part.get("Measured by", ()), *part.get("Finding", ())]
