"""Task scores of one output against its gold answers, each from 0 to 1.

An output may list several answers, separated by "|" or by line breaks. Matches respect word boundaries.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import pandas as pd

from workbench.text import ARTICLES, Words, contains, find, words

Score = Callable[[str, Sequence[str]], float]
_ITEM_END = re.compile(r"[|\n]")
_CLAUSE_END = re.compile(r"[|\n.,;:!]")
_MOST_LABELS = 3
# The ways to rule on a claim. Words in the same place mean the same.
_WORDINGS = [
    tuple(map(words, wording))
    for wording in (
        ("true", "false", "unknown"),
        ("yes", "no", "maybe"),
        ("supports", "refutes", "not enough info"),
        ("supported", "refuted", "not enough information"),
    )
]


def _distinct(texts: Iterable[str]) -> list[Words]:
    return [item for item in dict.fromkeys(map(words, texts)) if item]


def _items(output: str) -> list[Words]:
    return _distinct(_ITEM_END.split(output))


def accuracy(output: str, answers: Sequence[str]) -> float:
    """The share of gold answers that occur in the output, as RoG and G-Retriever define it."""
    gold, items = (
        _distinct(answers),
        [words(output)] if any("|" in a for a in answers) else _items(output),
    )
    return sum(any(contains(item, answer) for item in items) for answer in gold) / max(len(gold), 1)


def hit(output: str, answers: Sequence[str]) -> float:
    """Whether any gold answer occurs in the output."""
    return float(accuracy(output, answers) > 0)


def hit_at_1(output: str, answers: Sequence[str]) -> float:
    """Whether a gold answer occurs in the first item, starting before any comma or semicolon."""
    first = _ITEM_END.split(output.strip())[0]
    reach = len(words(re.split(r"[,;]\s", first)[0]))
    places = (find(words(first), answer) for answer in _distinct(answers))
    return float(any(place is not None and place < reach for place in places))


def exact_match(output: str, answers: Sequence[str]) -> float:
    """Whether the output lists exactly the gold answers, in any order."""
    items = set(_items(output))
    return float(bool(items) and items == set(_items("|".join(answers))))


def f1(output: str, answers: Sequence[str]) -> float:
    """The harmonic mean of `accuracy` and the share of listed items that hold a gold answer."""
    gold, items = _distinct(answers), _items(output)
    precision = sum(any(contains(item, answer) for answer in gold) for item in items) / max(
        len(items), 1
    )
    return harmonic_mean(precision, accuracy(output, answers))


def hit_substring(output: str, answers: Sequence[str]) -> float:
    """Upstream's rule, under which "female" contains "male". Only for comparing with its tables."""

    def squeeze(text: str) -> str:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return " ".join(word for word in bare.split() if word not in ARTICLES)

    return float(any(squeeze(answer) in squeeze(output) for answer in answers))


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision and recall else 0.0


GRAPH_SCORES: dict[str, Score] = {
    score.__name__: score for score in (exact_match, accuracy, hit, hit_at_1, f1, hit_substring)
}


def has_answer(output: str, answers: Sequence[str]) -> float:
    """Whether the answer or one of its aliases occurs in the output. Of yes and no, the first counts."""
    gold = _distinct(answers)
    if gold in ([("yes",)], [("no",)]):
        return float(first_named(output, ("yes", "no")) in gold)
    return float(any(contains(words(output), answer) for answer in gold))


def equals_answer(output: str, answers: Sequence[str]) -> float:
    return float(words(output) in _distinct(answers))


def token_f1(output: str, answers: Sequence[str]) -> float:
    """SQuAD's overlap of words, with the alias that fits best."""

    def bag(text: Words) -> Counter[str]:
        return Counter([word for word in text if word not in ARTICLES] or text)

    said = bag(words(output))
    shared = [((said & gold).total(), gold.total()) for gold in map(bag, _distinct(answers))]
    return max(
        (harmonic_mean(count / said.total(), count / length) for count, length in shared if count),
        default=0.0,
    )


def first_named(output: str, candidates: Iterable[str]) -> Words | None:
    """The candidate that the output names first; of two that start together, the longer."""
    return _first_of(words(output), _distinct(candidates))


def _first_of(text: Words, candidates: Iterable[Words]) -> Words | None:
    found = [
        (place, -len(own), own) for own in candidates if (place := find(text, own)) is not None
    ]
    return min(found)[2] if found else None


def closed_labels(all_answers: Iterable[Sequence[str]]) -> set[Words]:
    """The labels, if the answers are rulings on claims or a few that repeat. Otherwise none."""
    gold = list(all_answers)
    labels = set(_distinct(answer for answers in gold for answer in answers))
    if wording := _wording_of(labels):
        return labels | set(wording[:2])  # A small sample may lack one of the two.
    return labels if len(labels) <= _MOST_LABELS and len(gold) >= 2 * len(labels) else set()


def _wording_of(labels: set[Words]) -> tuple[Words, ...]:
    return next((wording for wording in _WORDINGS if labels and labels <= set(wording)), ())


def named_label(output: str, labels: set[Words]) -> Words | None:
    """The label that the output names first, where "Yes." names true and "not true" names false."""
    meanings = {label: label for label in labels}
    if own := _wording_of(labels):
        # Only as the whole first clause, or "has no pet" would be a ruling.
        opening = next(filter(None, map(words, _CLAUSE_END.split(output))), ())
        for wording in _WORDINGS:
            if opening in wording and (meant := own[wording.index(opening)]) in labels:
                return meant
        meanings |= {("not", *own[0]): own[1], ("not", *own[1]): own[0]}
    named = _first_of(words(output), meanings)
    return meanings[named] if named else None


def passage_scores(all_answers: Iterable[Sequence[str]]) -> dict[str, Score]:
    """The scores of the adapter channel, where an example's answers are aliases of one another.

    If the answers are a few labels, `has_answer` asks that the right one be named first, or else
    "true or false" would always score.
    """
    labels = closed_labels(all_answers)

    def names_first(output: str, answers: Sequence[str]) -> float:
        return float(named_label(output, labels) in _distinct(answers))

    return {
        "has_answer": names_first if labels else has_answer,
        "exact_match": equals_answer,
        "token_f1": token_f1,
    }


def score_table(
    outputs: Iterable[str], answers: Iterable[Sequence[str]], scores: Mapping[str, Score]
) -> pd.DataFrame:
    pairs = [(output, tuple(gold)) for output, gold in zip(outputs, answers, strict=True)]
    # Most conditions repeat most outputs.
    scored = {pair: [score(*pair) for score in scores.values()] for pair in set(pairs)}
    return pd.DataFrame([scored[pair] for pair in pairs], columns=list(scores))
