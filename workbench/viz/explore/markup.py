"""The explorers' HTML. Arguments are text, and are escaped here, unless they are `Markup`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np

from workbench.analysis.measures.comparison import p_text
from workbench.core.display import format_number
from workbench.viz.figures.labels import readable

_MOST_NARROW_COLUMNS = 3


class Markup(str):
    """HTML that is already safe."""


def join(parts: Iterable[object]) -> Markup:
    return Markup(
        "".join(part if isinstance(part, Markup) else escape(str(part)) for part in parts)
    )


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """`class_` stands for class, and `font_size` for font-size."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{join(content)}</{name}>")


def heading(title: str, caption: str) -> Markup:
    return tag("div", tag("strong", title), " ", tag("span", caption, class_="wb-quiet"))


def card(title: object, *content: object, grow: int = 1) -> Markup:
    return tag("section", tag("h4", title), *content, class_="wb-card", style=f"flex-grow:{grow}")


def cards(*content: object) -> Markup:
    return tag("div", *content, class_="wb-cards")


def remark(*content: object) -> Markup:
    return tag("p", *content, class_="wb-quiet")


def caution(*content: object) -> Markup:
    return tag("p", *content, class_="wb-caution")


def link(text: object, changes: Mapping[str, object]) -> Markup:
    """A click on it changes the explorer's settings."""
    return tag("button", text, class_="wb-link", data_settings=json.dumps(changes))


def named(code_name: str, *, of: str = "") -> Markup:
    """A plain label. Pointing at it shows the name that the tables use."""
    return tag("span", readable(code_name, of=of), title=code_name)


def mark(score: float) -> Markup:
    if score in (0, 1):
        return tag("span", "✓" if score else "✗", class_="wb-good" if score else "wb-bad")
    return join([number(score)])


def figures(values: Iterable[tuple[str, object]]) -> Markup:
    """Large numbers, each over its name."""
    tiles = (tag("div", tag("b", value), tag("span", name)) for name, value in values)
    return tag("div", *tiles, class_="wb-figures")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, text: int = 1) -> Markup:
    """The first `text` columns hold words, and the others numbers."""

    kinds = ["wb-text"] * text + ["wb-number"] * (len(columns) - text)
    # A narrow card shows each row of a wide table as a list, with the columns' names in it.
    wide = len(columns) > _MOST_NARROW_COLUMNS

    def line(cell: str, values: Sequence[object]) -> Markup:
        cells = (
            tag(cell, value, **({"data_column": column} if wide else {}), class_=kind)
            for value, column, kind in zip(values, columns, kinds, strict=True)
        )
        return tag("tr", *cells)

    body = tag("tbody", *(line("td", row) for row in rows))
    whole = tag("table", tag("thead", line("th", columns)), body)
    return tag("div", whole, class_="wb-table wb-many-columns" if wide else "wb-table")


def number(value: float) -> str:
    return "" if np.isnan(value) else format_number(value)


def estimate(value: float, low: float, high: float, form: str = ".3f") -> Markup:
    if np.isnan(value):
        return Markup()
    return join(
        [f"{value:{form}} ", tag("span", f"[{low:{form}}, {high:{form}}]", class_="wb-quiet")]
    )


def p_value(value: float) -> str:
    return "" if np.isnan(value) else p_text(value).removeprefix("p ").removeprefix("= ")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
