"""Give a result its `setup`: what it was computed from, which an exported figure keeps beside it."""

import hashlib
import inspect
import os
from collections.abc import Callable, Mapping, Sized
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from workbench.data.records import Example, Passage
from workbench.fingerprint import LENGTH, fingerprint

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_MOST_LISTED = 16
_MOST_HASHED_ROWS = 256


def recorded(analysis: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The analysis, with each of its arguments described in its result's `setup`."""

    @wraps(analysis)
    def with_setup(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        result: Any = analysis(*arguments, **options)
        given = inspect.signature(analysis).bind(*arguments, **options)
        given.apply_defaults()
        return replace(
            result,
            setup={
                "analysis": analysis.__name__,
                **{name: _described(own) for name, own in given.arguments.items()},
            },
        )

    return with_setup


def share_setup(whole: Any, *parts: str) -> None:
    """Give these parts of a frozen result its own setup."""
    for name in parts:
        part = getattr(whole, name)
        if isinstance(part, dict):
            shared: Any = {key: replace(own, setup=whole.setup) for key, own in part.items()}
        else:
            shared = replace(part, setup=whole.setup)
        object.__setattr__(whole, name, shared)


def _described(value: Any) -> Any:
    """Models, data sets and banks describe themselves. Anything else large is counted and hashed."""
    if hasattr(value, "_described"):
        return value._described()
    if isinstance(value, np.generic | os.PathLike):
        return value.item() if isinstance(value, np.generic) else os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Example | Passage):
        return f"{type(value).__name__} {value.id} {fingerprint(repr(value))}"
    if hasattr(value, "setup"):  # A cache.
        return value.setup
    if isinstance(value, Mapping | pd.Series):
        return _brief({str(key): _described(own) for key, own in value.items()})
    if isinstance(value, list | tuple):
        return _brief([_described(own) for own in value])
    if hasattr(value, "shape"):
        return _described_array(value)
    return getattr(value, "__qualname__", type(value).__name__)


def _brief(items: Sized) -> Any:
    return items if len(items) <= _MOST_LISTED else f"{len(items)} items {fingerprint(items)}"


def _described_array(array: Any) -> str:
    """Hashed from a sample of its rows, as it may take gigabytes."""
    rows = array[:: max(1, len(array) // _MOST_HASHED_ROWS)]
    sample = np.asarray(rows.detach().cpu().double() if hasattr(rows, "detach") else rows)
    content = repr(sample.tolist()).encode() if sample.dtype == object else sample.tobytes()
    return f"array {list(array.shape)} {hashlib.sha256(content).hexdigest()[:LENGTH]}"
