"""NumPy's numbers as Python's, which JSON, `random` and PyTorch's seeding all need."""

import operator
from typing import Any

import numpy as np

from workbench.errors import check_counts


def python_number(value: Any) -> Any:
    """Anything but a NumPy scalar is returned as it is."""
    return value.item() if isinstance(value, np.generic) else value


def use_python_numbers(record: Any, *names: str) -> None:
    """Convert these fields of a frozen dataclass in place, by default all of them."""
    for name in names or list(vars(record)):
        object.__setattr__(record, name, python_number(getattr(record, name)))


def plain_count(name: str, value: Any, minimum: int = 1) -> Any:
    """A Python int, checked to be at least `minimum`. None, for unset, stays None."""
    check_counts(minimum, **{name: value})
    return None if value is None else operator.index(value)
