"""The errors and warnings that the workbench raises on purpose."""

import inspect
import warnings
from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from numbers import Real

_NOT_THE_USER = ("workbench.", "contextlib", "torch.utils._contextlib")


class WorkbenchError(ValueError):
    """A mistake that you can fix. The message names the cause and the fix.

    It is a `ValueError`, so code that catches those catches this too.

    Example:
        >>> try:
        ...     wb.load_data("demo", hops=0)
        ... except wb.WorkbenchError as error:
        ...     print(error)
        hops must be a whole number of at least 1, not 0.
    """


class WorkbenchWarning(UserWarning):
    """The result was computed, but may not mean what it seems to.

    Read these warnings before you quote a number. An audit also keeps its own in `audit.warnings`.

    Example:
        To stop a script at the first one:

        >>> import warnings
        >>> warnings.simplefilter("error", wb.WorkbenchWarning)
    """


class AuditWarning(WorkbenchWarning):
    """One of an audit's own `warnings`, which the commands print with the audit instead."""


class UnknownKeyError(WorkbenchError, KeyError):
    """A missing entry of a cache or a bank. They are mappings, so it must be a KeyError too."""

    def __str__(self) -> str:
        return str(self.args[0])


def warn(message: str, category: type[WorkbenchWarning] = WorkbenchWarning) -> None:
    """Warn at the user's line. At a line of ours, Python would show only the first call's warning."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warned(message: str) -> str:
    """Warn, and return the message, so that a result can also keep it as a note."""
    warn(message)
    return message


def unknown_name(what: str, name: str, known: Iterable[str]) -> WorkbenchError:
    """The error for a misspelt choice: all choices if they are few, else the nearest."""
    choices = list(known)
    if len(choices) <= 12:
        return WorkbenchError(f"Unknown {what} {name!r}. Choose from: {', '.join(choices)}.")
    nearest = get_close_matches(str(name), choices, n=4, cutoff=0.0)
    return WorkbenchError(f"Unknown {what} {name!r}. The nearest are: {', '.join(nearest)}.")


def check_choice(what: str, name: str, known: Iterable[str]) -> None:
    choices = list(known)
    if not isinstance(name, Hashable) or name not in choices:
        raise unknown_name(what, name, choices)


def check_counts(minimum: int = 1, **counts: int | None) -> None:
    """Refuse options that must be whole numbers of at least `minimum`. None means unset."""
    for name, count in counts.items():
        if count is not None and (not hasattr(count, "__index__") or count < minimum):
            raise WorkbenchError(
                f"{name} must be a whole number of at least {minimum}, not {count!r}."
            )


def check_rates(weight_decay: float, **positive: float) -> None:
    for name, value in positive.items():
        if not isinstance(value, Real) or not value > 0:
            raise WorkbenchError(f"{name} must be positive, not {value!r}.")
    if not isinstance(weight_decay, Real) or not weight_decay >= 0:
        raise WorkbenchError(
            f"weight_decay must be a number that is not negative, not {weight_decay!r}."
        )


def preview(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
