"""A table as booktabs LaTeX, Markdown or CSV."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from workbench.viz.export.column_widths import COLUMN_GAP, column_widths, text_width
from workbench.viz.export.supported import is_list

_DECIMALS, _FEWEST_DIGITS = 3, 2
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r']")
_WORD = re.compile(r"\[95% CI\]|\S+")
_LATEX = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Estimate:
    """A cell that holds a number with its interval, or with its standard deviation."""

    value: float
    interval: tuple[float, float] | None
    deviation: float | None

    @classmethod
    def of(cls, value: Any, *, interval: Any = (None, None), deviation: Any = None) -> Any:
        """The cell for these numbers, which is the bare value if the others are missing."""
        low, high = interval
        ends = None if _is_missing(low) or _is_missing(high) else (float(low), float(high))
        spread = None if _is_missing(deviation) else float(deviation)
        if _is_missing(value) or (ends is None and spread is None):
            return value
        return cls(float(value), ends, spread)

    def pieces(self) -> list[str]:
        if self.interval:
            return [number_text(self.value), f"[{', '.join(map(number_text, self.interval))}]"]
        return [number_text(self.value), f"± {number_text(self.deviation or 0)}"]


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """With one row of headings, and with the index as columns unless it merely numbers the rows."""
    index = table.index
    if any(name is not None for name in index.names) or not pd.api.types.is_integer_dtype(index):
        names = ["" if name is None else name for name in index.names]
        table = table.reset_index(names=names, allow_duplicates=True)
    headings = [
        " ".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)
        for name in table.columns
    ]
    return table.set_axis(headings, axis="columns")


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | str):
        return value != value
    return not is_list(value) and bool(pd.isna(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, float | Real) and not isinstance(value, bool)


def number_text(value: float) -> str:
    """Three decimals, and more wherever three would pass a number off as 0 or as 1."""
    size = abs(value)
    if not size or not math.isfinite(size):
        return f"{size if not size else value:.{_DECIMALS}f}"
    if not 1e-4 <= size < 1e9:
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.{_FEWEST_DIGITS - 1}e}")
    decimals = max(_DECIMALS, _FEWEST_DIGITS - 1 - math.floor(math.log10(size)))
    # Never round a number onto 1 or a usual threshold for p, unless it is within 1e-12 of it.
    while decimals < 12 and any(
        round(size, decimals) == mark and abs(size - mark) > 1e-12 for mark in (1, 0.05, 0.01)
    ):
        decimals += 1
    return f"{value:.{decimals}f}"


def _text(value: Any) -> str:
    if _is_missing(value):
        return ""
    if isinstance(value, Estimate):
        return " ".join(value.pieces())
    if is_list(value):
        return ", ".join(f"({_text(item)})" if is_list(item) else _text(item) for item in value)
    if _is_number(value) and not isinstance(value, Integral):
        return number_text(float(value))
    return str(value)


def _columns(table: pd.DataFrame) -> list[list[Any]]:
    return [column.tolist() for _, column in table.items()]


def _is_numeric(column: list[Any]) -> bool:
    return all(_is_number(value) or _is_missing(value) for value in column)


def _is_right_aligned(column: list[Any]) -> bool:
    return _is_numeric([value for value in column if not isinstance(value, Estimate)])


def _with_counts_whole(column: list[Any]) -> list[Any]:
    """Counts as integers, where a gap has made them floats. A column of only 0 and 1 may be scores."""
    known = [value for value in column if not _is_missing(value)]
    is_whole = _is_numeric(column) and all(float(value).is_integer() for value in known)
    if is_whole and 1 < max(map(abs, known), default=0) < 1e15:
        return [value if _is_missing(value) else int(value) for value in column]
    return column


def _latex_math(numbers: str) -> str:
    numbers = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", numbers).replace("inf", r"\infty")
    return "$" + numbers.replace("±", r"{}\pm") + "$" if numbers else ""


def _latex_cell(value: Any) -> str:
    text = _text(value)
    if isinstance(value, Estimate):
        return " ".join(map(_latex_math, value.pieces()))
    if _is_number(value):
        return _latex_math(text)
    text = "".join(_LATEX.get(letter, letter) for letter in re.sub(r"\s*[\r\n]\s*", " ", text))
    # TeX would join these pairs into dashes and quotation marks.
    return re.sub(r"([-',])(?=\1)", r"\1{}", text).replace('"', r"\texttt{\char34}")


def _markdown_cell(value: Any) -> str:
    if _is_number(value) or isinstance(value, Estimate):
        return _text(value)
    return re.sub(r"\r\n?|\n", "<br>", re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", _text(value)))


def _rows(table: pd.DataFrame) -> list[tuple[Any, ...]]:
    return list(zip(*map(_with_counts_whole, _columns(table)), strict=True))


def _pieces(value: Any) -> list[str]:
    """The parts of a cell that stay on one line."""
    return value.pieces() if isinstance(value, Estimate) else _WORD.findall(_text(value))


def _fitted_cells(
    rows: list[tuple[Any, ...]], are_numbers: list[bool], inches: float
) -> list[list[str]]:
    """The rows in LaTeX, headings first. A cell that is wider than its column becomes a paragraph."""
    columns = [list(map(_pieces, column)) for column in zip(*rows, strict=True)]
    widths = column_widths(columns, are_numbers, 72 * inches)

    def fitted(value: Any, width: float, is_number: bool, edge: str) -> str:
        if text_width(" ".join(_pieces(value))) <= width:
            return _latex_cell(value)
        ragged = r"\raggedleft" if is_number else r"\raggedright"
        text = _latex_cell(value).replace(r"95\% CI]", r"95\%~CI]")
        return rf"\parbox[{edge}]{{{width:.1f}pt}}{{{ragged}\strut {text}\strut}}"

    return [
        [
            fitted(*cell, "t" if index else "b")
            for cell in zip(row, widths, are_numbers, strict=True)
        ]
        for index, row in enumerate(rows)
    ]


def to_latex(table: pd.DataFrame, inches: float | None = None) -> str:
    """With `inches`, the table is set small and its lines are broken to fit that width."""
    are_numbers = list(map(_is_right_aligned, _columns(table)))
    alignment = "".join("r" if is_number else "l" for is_number in are_numbers)
    rows = [tuple(table.columns), *_rows(table)]
    if inches is None:
        cells = [list(map(_latex_cell, row)) for row in rows]
    else:
        cells, alignment = _fitted_cells(rows, are_numbers, inches), f"@{{}}{alignment}@{{}}"
    heading, *body = (" & ".join(row) + r" \\" for row in cells)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        heading,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if inches is not None:
        small = rf"\begingroup\footnotesize\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2:g}pt}}%"
        lines = [small, *lines[:-1], lines[-1] + r"\endgroup"]
    if not "".join(lines).isascii():
        advice = r"% Accents need \usepackage[T1]{fontenc}; other scripts, XeLaTeX or LuaLaTeX and a font."
        # Those two engines would otherwise leave out, without stopping, what the font lacks.
        lines = [advice, r"\begingroup\tracinglostchars=3", *lines[:-1], lines[-1] + r"\endgroup"]
    return "\n".join([r"% Needs \usepackage{booktabs}.", *lines]) + "\n"


def to_markdown(table: pd.DataFrame) -> str:
    rows = [
        list(map(_markdown_cell, table.columns)),
        ["---:" if _is_right_aligned(column) else ":---" for column in _columns(table)],
        *(list(map(_markdown_cell, row)) for row in _rows(table)),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _csv_cell(value: Any) -> str:
    """Numbers keep every digit. Text that a spreadsheet would run gets one apostrophe in front."""
    if _is_missing(value):
        return ""
    if _is_number(value):
        return str(value)
    text = str(value.tolist() if isinstance(value, np.ndarray) else value)
    return "'" + text if _FORMULA_START.match(text) else text


def to_csv(table: pd.DataFrame) -> str:
    cells = table.astype(object).map(_csv_cell).rename(columns=_csv_cell)
    return cells.to_csv(index=False, lineterminator="\r\n")


WRITERS: dict[str, Callable[[pd.DataFrame], str]] = {
    ".tex": to_latex,
    ".md": to_markdown,
    ".csv": to_csv,
}
