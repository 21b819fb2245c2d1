"""Task scores of one output against its gold answers, each from 0 to 1.

An output may list several answers, separated by "|". Matches respect word boundaries.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

import pandas as pd

Score = Callable[[str, Sequence[str]], float]
Words = tuple[str, ...]

_ARTICLES = frozenset(("a", "an", "the"))
# Chinese and Japanese have no spaces, so each character is a word.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\s{_IDEOGRAPHS}]+")


def words(text: str) -> Words:
    """Lower-cased words without punctuation or articles, unless that would leave nothing."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    spaced = "".join(" " if _separates(text, place) else char for place, char in enumerate(text))
    found = _WORD.findall(spaced) or text.split()
    return tuple(word for word in found if word not in _ARTICLES) or tuple(found)


def _separates(text: str, place: int) -> bool:
    char = text[place]
    if char == "." and text[place - 1 : place].isdigit() and text[place + 1 : place + 2].isdigit():
        return False
    return char in "|$`<>" or unicodedata.category(char).startswith("P")


def _contains(text: Words, part: Words) -> bool:
    return bool(part) and any(
        text[i : i + len(part)] == part for i in range(len(text) - len(part) + 1)
    )


def _distinct(texts: Iterable[str]) -> list[Words]:
    return [item for item in dict.fromkeys(map(words, texts)) if item]


def accuracy(output: str, answers: Sequence[str]) -> float:
    """The share of gold answers that occur in the output, as RoG and G-Retriever define it."""
    gold, items = (
        _distinct(answers),
        _distinct([output] if any("|" in a for a in answers) else output.split("|")),
    )
    return sum(any(_contains(item, answer) for item in items) for answer in gold) / max(
        len(gold), 1
    )


def hit(output: str, answers: Sequence[str]) -> float:
    """Whether any gold answer occurs in the output."""
    return float(accuracy(output, answers) > 0)


def hit_at_1(output: str, answers: Sequence[str]) -> float:
    """Whether a gold answer occurs in the first item of the output."""
    return hit(output.split("|")[0], answers)


def exact_match(output: str, answers: Sequence[str]) -> float:
    """Whether the output lists exactly the gold answers, in any order."""
    items = set(_distinct(output.split("|")))
    return float(bool(items) and items == set(_distinct("|".join(answers).split("|"))))


def f1(output: str, answers: Sequence[str]) -> float:
    """The harmonic mean of `accuracy` and the share of listed items that hold a gold answer."""
    gold, items = _distinct(answers), _distinct(output.split("|"))
    precision = sum(any(_contains(item, answer) for answer in gold) for item in items) / max(
        len(items), 1
    )
    return harmonic_mean(precision, accuracy(output, answers))


def hit_substring(output: str, answers: Sequence[str]) -> float:
    """Upstream's rule, under which "female" contains "male". Only for comparing with its tables."""

    def squeeze(text: str) -> str:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return " ".join(word for word in bare.split() if word not in _ARTICLES)

    return float(any(squeeze(answer) in squeeze(output) for answer in answers))


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision and recall else 0.0


GRAPH_SCORES: dict[str, Score] = {
    score.__name__: score for score in (exact_match, accuracy, hit, hit_at_1, f1, hit_substring)
}


def score_table(
    outputs: Iterable[str], answers: Iterable[Sequence[str]], scores: Mapping[str, Score]
) -> pd.DataFrame:
    pairs = [(output, tuple(gold)) for output, gold in zip(outputs, answers, strict=True)]
    # Most conditions repeat most outputs.
    scored = {pair: [score(*pair) for score in scores.values()] for pair in set(pairs)}
    return pd.DataFrame([scored[pair] for pair in pairs], columns=list(scores))
