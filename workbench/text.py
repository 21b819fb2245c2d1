"""Normalised words, for deciding whether one text occurs in another."""

import re
import unicodedata

Words = tuple[str, ...]

ARTICLES = frozenset(("a", "an", "the"))
# Chinese and Japanese have no spaces, so each character is a word.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\s{_IDEOGRAPHS}]+")
# A decimal point, a minus sign, and the sign in C#.
_PART_OF_A_WORD = re.compile(r"(?<=\d)\.(?=\d)|(?<![\w-])-(?=\d)|(?<=\w)#")


def words(text: str) -> Words:
    """Lower-cased words without punctuation or a leading article. The A of "Serie A" stays."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    meaningful = {match.start() for match in _PART_OF_A_WORD.finditer(text)}
    spaced = "".join(
        " " if _separates(char) and place not in meaningful else char
        for place, char in enumerate(text)
    )
    found = tuple(_WORD.findall(spaced) or text.split())
    return found[1:] if len(found) > 1 and found[0] in ARTICLES else found


def find(text: Words, part: Words) -> int | None:
    """Where `part` first occurs in `text`."""
    starts = range(len(text) - len(part) + 1 if part else 0)
    return next((start for start in starts if text[start : start + len(part)] == part), None)


def contains(text: Words, part: Words) -> bool:
    return find(text, part) is not None


def _separates(char: str) -> bool:
    return char in "|$`<>" or unicodedata.category(char).startswith("P")
