"""Places for the labels of a drawn graph, so that none is printed over another."""

from collections.abc import Sequence
from itertools import product
from unicodedata import east_asian_width

import numpy as np

LINE = 12
# The moves to try, nearest first. A sideways one counts half, as a label is wider than it is high.
_MOVES = np.array(
    sorted(
        product(range(-160, 161, 10), range(-120, 121, 4)),
        key=lambda move: np.hypot(move[0] / 2, move[1]),
    )
)

# The middle of a label's baseline, and its width.
Label = tuple[np.ndarray, float]


def text_width(text: str) -> float:
    """A generous guess for 12 px type, since the kernel does not know the browser's font."""

    def width(sign: str) -> float:
        if east_asian_width(sign) in "WF" or sign in "mwMW…%@↻":
            return 12.0
        return 4.6 if sign in "ijlftrI .,'" else 7.6 if sign.islower() or sign.isdigit() else 9.4

    return sum(map(width, text))


def free_place(wanted: Label, taken: Sequence[Label], size: np.ndarray) -> np.ndarray:
    """The nearest place within a picture of that size at which the label touches no taken one."""
    middle, width = wanted
    places = np.clip(middle + _MOVES, (width / 2, LINE), size - (width / 2, 4))
    free = np.ones(len(places), dtype=bool)
    for other, other_width in taken:
        free &= (abs(places - other) >= ((width + other_width) / 2 + 2, LINE)).any(axis=1)
    # If no place is free, this is the first, which is the wanted one.
    return places[free.argmax()]
