"""Whole-number arguments, checked and made plain."""

import operator
from typing import Any

from workbench.errors import check_counts


def plain_count(name: str, value: Any, minimum: int = 1) -> Any:
    """A Python int, since a NumPy one cannot be hashed as JSON. None, for unset, stays None."""
    check_counts(minimum, **{name: value})
    return None if value is None else operator.index(value)
