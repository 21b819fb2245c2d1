"""Normalised words, for deciding whether one text occurs in another."""

import re
import unicodedata

Words = tuple[str, ...]

ARTICLES = frozenset(("a", "an", "the"))
# Chinese and Japanese have no spaces, so each character is a word.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\s{_IDEOGRAPHS}]+")


def words(text: str) -> Words:
    """Lower-cased words without punctuation or articles, unless that would leave nothing."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    spaced = "".join(" " if _separates(text, place) else char for place, char in enumerate(text))
    found = _WORD.findall(spaced) or text.split()
    return tuple(word for word in found if word not in ARTICLES) or tuple(found)


def find(text: Words, part: Words) -> int | None:
    """Where `part` first occurs in `text`."""
    starts = range(len(text) - len(part) + 1 if part else 0)
    return next((start for start in starts if text[start : start + len(part)] == part), None)


def contains(text: Words, part: Words) -> bool:
    return find(text, part) is not None


def _separates(text: str, place: int) -> bool:
    char = text[place]
    if char == "." and text[place - 1 : place].isdigit() and text[place + 1 : place + 2].isdigit():
        return False
    return char in "|$`<>" or unicodedata.category(char).startswith("P")
