"""Share a page's width among a table's columns, without running LaTeX.

Lengths are in points, for type of 9 points, and are estimated on the generous side.
"""

import re
import unicodedata
from collections.abc import Sequence

from workbench.core.errors import warn

COLUMN_GAP = 8
_TYPE_SIZE, _NARROW_TEXT = 9, 70
# In ems, as in Computer Modern, which is wider than the venues' Times.
_EMS = {**dict.fromkeys(" ,.:;'[]ijlft", 0.34), **dict.fromkeys("-+±×%mw", 0.85)}  # noqa: RUF001


def text_width(text: str) -> float:
    def ems(letter: str) -> float:
        if unicodedata.east_asian_width(letter) in "WF":
            return 1
        return _EMS.get(letter, 0.78 if letter.isupper() else 0.52)

    # LaTeX spells out an exponent: 1e-7 has a times sign and a ten.
    return _TYPE_SIZE * (sum(map(ems, text)) + 1.3 * len(re.findall(r"\de-?\d", text)))


def column_widths(
    columns: Sequence[Sequence[Sequence[str]]], are_numbers: Sequence[bool], room: float
) -> list[float]:
    """Each cell, the heading first, is given as the pieces between which its line may break.

    Headings wrap first, then long texts, and then an interval goes under its estimate.
    """
    least = [
        max(text_width(piece) for cell in column for piece in (*cell, "")) for column in columns
    ]
    whole = [[text_width(" ".join(cell)) for cell in column] for column in columns]
    widths = [max(column) for column in whole]
    unbroken = [max([low, *column[1:]]) for low, column in zip(least, whole, strict=True)]
    wrapped = [
        width if is_number else max(low, min(width, _NARROW_TEXT))
        for low, width, is_number in zip(least, unbroken, are_numbers, strict=True)
    ]
    stacked = [
        low if is_number else width
        for low, width, is_number in zip(least, wrapped, are_numbers, strict=True)
    ]
    room -= COLUMN_GAP * (len(columns) - 1)
    for narrower in (unbroken, wrapped, stacked, least):
        if sum(widths) <= room:
            return widths
        share = min((sum(widths) - room) / max(sum(widths) - sum(narrower), 1e-9), 1)
        widths = [
            wide - share * (wide - narrow) for wide, narrow in zip(widths, narrower, strict=True)
        ]
        if share < 1:
            return widths
    warn(
        f"The table is about {(sum(widths) - room) / 72:.1f} inches too wide. Choose fewer "
        "columns with columns=[...], shorten names with labels=, or pass a larger width=."
    )
    return widths
