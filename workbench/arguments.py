"""NumPy's numbers as Python's, which JSON, `random` and PyTorch's seeding all need."""

from typing import Any

import numpy as np


def python_number(value: Any) -> Any:
    """Anything but a NumPy scalar is returned as it is."""
    return value.item() if isinstance(value, np.generic) else value


def use_python_numbers(record: Any, *names: str) -> None:
    """Convert these fields of a frozen dataclass in place, by default all of them."""
    for name in names or list(vars(record)):
        object.__setattr__(record, name, python_number(getattr(record, name)))
