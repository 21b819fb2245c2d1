"""Plotly's text, with its tags and entities, as plain text or as Matplotlib's mathtext."""

import html
import re
from dataclasses import dataclass

from workbench.viz.export.supported import UndrawableError

# Plotly reads only these as tags. Anything else in angle brackets is text.
_TAG = re.compile(r"<(/?)(br|b|i|em|sub|sup|a|span|s|u)(?:\s[^<>]*|/)?>", re.IGNORECASE)
_ENTITY = re.compile(r"&(#\d+|#x[\da-fA-F]+|amp|lt|gt|quot|mu|nbsp|times|plusmn|deg);")
_FORMULA = re.compile(r"\$[^$]+\$")
_MATH_ESCAPES = {" ": r"\ ", "\\": r"\backslash ", "^": r"\^{\ }", "~": r"\sim ", "-": "{-}"}


@dataclass(frozen=True)
class Words:
    text: str
    is_math: bool = False
    bold: bool = False
    italic: bool = False


def is_formula(markup: object) -> bool:
    """Only text that is wholly between two dollar signs is TeX, so "$5 or $6" is not."""
    return _FORMULA.fullmatch(str(markup)) is not None


def _runs(markup: object) -> list[tuple[str, frozenset[str]]]:
    """Each stretch of text, with the tags that are open there."""
    pieces = _TAG.split(re.sub(r"\r\n?|\n|\t", " ", str(markup)))
    runs: list[tuple[str, frozenset[str]]] = []
    tags: frozenset[str] = frozenset()
    for text, closing, tag in zip(
        pieces[::3], [*pieces[1::3], ""], [*pieces[2::3], ""], strict=True
    ):
        if text:
            runs.append((_ENTITY.sub(lambda entity: html.unescape(entity[0]), text), tags))
        tag = tag.lower().replace("em", "i")
        if tag == "br":
            runs.append(("\n", tags))
        elif tag:
            tags = tags - {tag} if closing else tags | {tag}
    return runs


def plain_text(markup: object) -> str:
    return "".join(text for text, _ in _runs(markup))


def read_words(markup: object) -> Words:
    if "%{meta" in str(markup):
        raise UndrawableError(f"the template in {markup!r}")
    if is_formula(markup):
        return Words(str(markup), is_math=True)
    runs = _runs(markup)
    styles = {tags for text, tags in runs if text.strip()}
    used = frozenset().union(*styles)
    if refused := used & {"a", "span", "s", "u"}:
        raise UndrawableError(f"the <{min(refused)}> tag in {markup!r}")
    if len(styles) <= 1 and used <= {"b", "i"}:
        return Words(plain_text(markup), bold="b" in used, italic="i" in used)
    return Words("".join(_mathtext(text, tags) for text, tags in runs), is_math=True)


def _mathtext(text: str, tags: frozenset[str]) -> str:
    if not tags or not text.strip():
        return text.replace("$", r"\$")
    escaped = "".join(
        "\\" + letter if letter in "$%#_{}" else _MATH_ESCAPES.get(letter, letter)
        for letter in text
    )
    face = ("bf" if "b" in tags else "") + ("it" if "i" in tags else "") or "rm"
    shift = "_" if "sub" in tags else "^" if "sup" in tags else ""
    return rf"${shift}{{\math{face}{{{escaped}}}}}$"
