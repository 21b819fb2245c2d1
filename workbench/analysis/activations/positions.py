"""Which tokens of a row an analysis reads or edits: by name, by index, or by the words that they spell."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import pandas as pd

from workbench.core.errors import WorkbenchError, check_choice, preview, warn
from workbench.lm.prompts import Encoded
from workbench.lm.reading import GENERATED, PARTS, check_parts

# Chinese and Japanese have no spaces, so a word of theirs may begin or end anywhere.
_LETTER = r"[^\W\u3040-\u30ff\u3400-\u9fff]"


@dataclass(frozen=True)
class Span:
    """The tokens that spell some words of each text, as a position for `at=`.

    `wb.capture`, `wb.steer` and the tracing of a plain model take it. Give either `text` or
    `column`.

    Args:
        text: Whole words, in their letter case. Or a compiled regular expression, of which the
            first group counts if it has one. If they occur more than once, the first place is
            taken.
        column: For words that differ from row to row, the column of `wb.load_texts` that holds
            them. Or a tuple of two columns, with their start and end in characters.
        last: Take only the last of those tokens, which has seen all the others.

    Example:
        >>> texts = pd.DataFrame({"text": ["Oslo is cold.", "I like Lima."]})
        >>> texts["city"] = ["Oslo", "Lima"]
        >>> city = wb.Span(column="city", last=True)
        >>> cache = wb.capture(lm, texts, "blocks.*.hook_resid_post", at=city)
    """

    text: str | re.Pattern[str] | None = None
    _: KW_ONLY
    column: str | tuple[str, str] | None = None
    last: bool = False

    def __post_init__(self) -> None:
        is_text = isinstance(self.text, str | re.Pattern) and self.text != ""
        is_pair = isinstance(self.column, tuple) and len(self.column) == 2
        is_column = is_pair or isinstance(self.column, str)
        if not (is_text and self.column is None) and not (is_column and self.text is None):
            raise WorkbenchError(
                "A Span takes words or a pattern, or else column=NAME or (START, END)."
            )

    def __str__(self) -> str:
        column = ":".join(self.column) if isinstance(self.column, tuple) else self.column
        return f"{column or getattr(self.text, 'pattern', self.text)}{' (last)' * self.last}"


Position = str | int | slice | Span


def named_positions(at: Position | Iterable[Position]) -> dict[str, Position]:
    """The distinct positions, by the names that results give them."""
    several = isinstance(at, Iterable) and not isinstance(at, str)
    named: dict[str, Position] = {}
    for position in map(_checked, at if several else [at]):  # type: ignore[arg-type]
        name = str(position)
        if isinstance(position, slice):
            name = f"{position.start or ''}:{'' if position.stop is None else position.stop}"
        if named.setdefault(name, position) != position:
            raise WorkbenchError(
                f"Two positions are both called {name!r}. Take them one at a time."
            )
    return named


def _checked(position: Any) -> Position:
    if isinstance(position, slice) and position.step in (None, 1):
        return slice(
            *(None if end is None else _index(end) for end in (position.start, position.stop))
        )
    if isinstance(position, str):
        check_choice("position", position, (*PARTS, GENERATED))
    return position if isinstance(position, str | Span) else _index(position)


def _index(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise WorkbenchError(
            f"A position is a name such as 'last_prompt', an index, a slice such as slice(1, None), "
            f"or a wb.Span, not {value!r}."
        )
    return operator.index(value)


def part_of(name: str, position: Position) -> str:
    """Its key in `Encoded.parts`. A span may be called "answer" without being the answer."""
    return position if isinstance(position, str) else f"token at {name}"


def located(
    items: Sequence[Encoded], positions: Mapping[str, Position], labels: pd.DataFrame
) -> list[Encoded]:
    """The items with each position among their `parts`. `labels` has a line for each."""
    found = {
        part_of(name, position): _spelling(items, position, labels)
        if isinstance(position, Span)
        else [_counted(item.parts["prompt"], position) for item in items]
        for name, position in positions.items()
        if not isinstance(position, str)
    }
    items = [
        replace(item, parts=item.parts | {part: tokens[line] for part, tokens in found.items()})
        for line, item in enumerate(items)
    ]
    check_parts(items, [part_of(name, position) for name, position in positions.items()])
    return items


def _counted(prompt: list[int], position: int | slice) -> list[int]:
    if isinstance(position, slice):
        return prompt[position]
    return [prompt[position]] if -len(prompt) <= position < len(prompt) else []


def _spelling(items: Sequence[Encoded], span: Span, labels: pd.DataFrame) -> list[list[int]]:
    columns = span.column if isinstance(span.column, tuple) else [span.column] * bool(span.column)
    for column in columns:
        check_choice("column for a Span", str(column), labels.columns)
    tokens, repeated = [], []
    for item, given in zip(items, labels[list(columns)].to_numpy(object), strict=True):
        text, offsets = item.question
        wanted = given[0] if len(given) else span.text
        places = _given_place(item, given) if len(given) == 2 else _places(text, wanted)
        repeated += [item.row.id] * (len(places) > 1)
        start, end = places[0] if places else (0, 0)
        pairs = zip(item.parts["question"], offsets, strict=True)
        inside = [
            token for token, (first, stop) in pairs if first < end and stop > start and end > start
        ]
        tokens.append(inside[-1:] if span.last else inside)
    if repeated:
        warn(
            f"{span} occurs more than once in {len(repeated)} texts, and the first was taken: {preview(repeated)}."
        )
    return tokens


def _given_place(item: Encoded, ends: Sequence[Any]) -> list[tuple[int, int]]:
    """None if the two numbers are no stretch of the text. A chat template may have trimmed it."""
    start, end = pd.to_numeric(list(ends), errors="coerce")
    if not 0 <= start < end <= len(item.row.question):
        return []
    trimmed = max(0, item.row.question.find(item.question[0]))
    return [(int(start) - trimmed, int(end) - trimmed)]


def _places(text: str, wanted: Any) -> list[tuple[int, int]]:
    if not isinstance(wanted, re.Pattern):
        if pd.isna(wanted) or not (words := str(wanted).strip()):
            return []
        before = f"(?<!{_LETTER})" * bool(re.match(_LETTER, words))
        after = f"(?!{_LETTER})" * bool(re.match(_LETTER, words[-1]))
        wanted = re.compile(before + re.escape(words) + after)
    return [match.span(min(1, wanted.groups)) for match in wanted.finditer(text)]
