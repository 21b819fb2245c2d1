"""Give a result its `setup`: what it was computed from, which an exported figure keeps beside it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_MOST_LISTED = 16


def recorded(analysis: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The analysis, with each of its arguments described in its result's `setup`."""

    @wraps(analysis)
    def with_setup(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        result: Any = analysis(*arguments, **options)
        given = inspect.signature(analysis).bind(*arguments, **options)
        given.apply_defaults()
        return replace(result, setup={"analysis": analysis.__name__, **_described(given.arguments)})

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
    """Models, data sets and banks describe themselves. Anything else large is only named."""
    if hasattr(value, "_described"):
        return value._described()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and len(value) <= _MOST_LISTED:
        return {str(key): _described(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_described, value)) if len(value) <= _MOST_LISTED else f"{len(value)} items"
    return f"{type(value).__name__} {getattr(value, 'id', getattr(value, 'shape', ''))}".strip()
