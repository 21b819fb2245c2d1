"""List a function's `**settings` in its docstring, from the dataclass that holds them.

Meanings come from that class's `Attributes:` section and defaults from its fields, so the help
cannot differ from what the code does.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
_ATTRIBUTE = re.compile(r"^    (\w+): (.+(?:\n        .+)*)", re.MULTILINE)
_wrapped = partial(textwrap.fill, width=96, initial_indent="    ", break_on_hyphens=False)


def lists_settings(
    settings: Any,
    remarks: Mapping[str, str],
    other_defaults: Mapping[str, Mapping[str, Any]],
) -> Callable[[Function], Function]:
    """A decorator that appends the settings to a function's docstring.

    `remarks` has the settings to list, each with a sentence to add or an empty one.
    `other_defaults` has, for arguments such as 'preset="paper"', the defaults that they change.
    """
    meanings = dict(_ATTRIBUTE.findall(inspect.getdoc(settings) or ""))
    defaults = {field.name: field.default for field in fields(settings)}

    def described(name: str) -> str:
        words = f"{name}: {meanings[name]} {remarks[name]} Default: `{_as_code(defaults[name])}`."
        return _wrapped(" ".join(words.split()), subsequent_indent=" " * 8)

    def changed(arguments: str) -> str:
        values = (
            f"`{name}={_as_code(value)}`" for name, value in other_defaults[arguments].items()
        )
        return _wrapped(f"- With `{arguments}`: {', '.join(values)}.", subsequent_indent=" " * 6)

    def append(function: Function) -> Function:
        if function.__doc__:  # `python -OO` strips docstrings.
            lines = [
                inspect.cleandoc(function.__doc__),
                "",
                "Keyword Args:",
                *map(described, remarks),
            ]
            lines += [
                "",
                "Note:",
                "    Some arguments change these defaults. The last line that applies counts.",
            ]
            function.__doc__ = "\n".join([*lines, "", *map(changed, other_defaults)])
        return function

    return append


def _as_code(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else repr(value)
