"""Numbers and stored sentences, in the words that all reports use."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from workbench.analysis.measures.comparison import ALPHA, p_text
from workbench.analysis.results.base import Setup
from workbench.analysis.results.verdict import BaseVerdict
from workbench.viz.figures.labels import readable

MINUS = "\N{MINUS SIGN}"
# A name with an underscore, unless it is a keyword or in quotes; or any name in a list such as
# `vanilla (76%)`.
_CODE_NAME = re.compile(
    r"""(?<![\w'"./])(?:[a-z]+(?:_[a-z0-9]+)+(?:/[a-z]+)?(?![\w='"(/])|[a-z]+(?= \(["\d]))"""
)
_IN_A_SENTENCE = {"max_new_tokens": "the length limit", "has_answer": "the score"}
BOTH_TESTS = "p is the larger of those from an exact McNemar test and a t test over groups"
SYNTHETIC_WARNING = (
    "The data is synthetic: a program generated it. These results show how the method "
    "behaves, and not how well it does on real data."
)


def percent(share: float) -> str:
    """To one decimal, but never rounded to all or to none."""
    value = round(100 * share, 8)
    if 0 < value < 0.05 or 99.95 <= value < 100:
        return "<0.1%" if value < 1 else ">99.9%"
    return f"{value:.1f}".removesuffix(".0") + "%"


def signed(value: float, decimals: int = 1) -> str:
    text = f"{value:+.{decimals}f}"
    return text[1:] if float(text) == 0 else text.replace("-", MINUS)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves names such as P-RAG alone."""
    return text[:1].upper() + text[1:]


def deciding_p(effect: pd.Series) -> float:
    """The larger of a difference's two p-values, which decides whether it is shown."""
    return float(effect[["p_value", "p_groups"]].max())


def is_shown(effect: pd.Series) -> bool:
    return deciding_p(effect) < ALPHA


def plain_change(effect: pd.Series) -> str:
    """A difference in score, for a sentence without statistics."""
    if abs(effect["delta"]) < 1e-12:
        return "the same score"
    if not is_shown(effect):
        return "a difference that could be chance"
    return f"a {'drop' if effect['delta'] < 0 else 'rise'} that is unlikely to be chance"


def score_text(row: pd.Series) -> str:
    return f"{percent(row['score'])} (95% interval {percent(row['low'])} to {percent(row['high'])})"


def change_text(effect: pd.Series) -> str:
    value, low, high = (signed(100 * effect[f"delta{end}"]) for end in ("", "_low", "_high"))
    return f"{value} points (95% interval {low} to {high}, {p_text(deciding_p(effect))})"


def nll_change_text(effect: pd.Series) -> str:
    decimals = 3 if abs(effect["nll_delta"]) < 0.1 else 2
    value, low, high = (
        signed(effect[f"nll_delta{end}"], decimals) for end in ("", "_low", "_high")
    )
    return f"{value} nats (95% interval {low} to {high}, {p_text(effect['nll_p_value'])})"


def with_labels(sentence: str, of: str = "") -> str:
    """A sentence that a result stores, with a plain label for each of our code names."""

    def label(name: re.Match[str]) -> str:
        # A comma inside a label would read as the end of an item of a list.
        return _IN_A_SENTENCE.get(name[0]) or readable(name[0], of=of).replace(", ", " with ")

    return _CODE_NAME.sub(label, sentence)


def verdict_line(verdict: BaseVerdict) -> str:
    """The label by which summary.json and the manual know the finding."""
    return f"Verdict in brief: {verdict.label}{' (inconclusive)' * (not verdict.conclusive)}."


def doubt_clause(doubt: str) -> str:
    """A verdict's doubt as one clause, with its scores in percent like all others on the page."""
    clause = re.sub(r"\((\d\.\d\d)\)", lambda score: f"({float(score[1]):.0%})", doubt)
    return clause.replace(". About", "; about")


def is_synthetic(setup: Mapping[str, Any]) -> bool:
    return any(note.startswith("Synthetic") for note in setup.get("data_notes", ()))


def data_name(setup: Setup) -> str:
    return f"the {'synthetic ' * is_synthetic(setup)}data set “{setup['data']}”"


def sample_sentence(setup: Setup) -> str:
    """What the intervals of an audit rest on."""
    return (
        f"This rests on {setup['examples']:,} questions, in {counted(setup['groups'], 'group')} of "
        "related ones. The intervals say how far the numbers could move with other such questions. "
        "They do not cover another model, or training again with another seed."
    )


def release_sentences(setup: Setup) -> list[str]:
    if setup.get("libraries", {}).get("injection-workbench") != "0.1.0":
        return []
    return [
        "Release 0.1.0 computed this result, and later releases corrected some scores and tests. "
        "Compute it again before you publish it."
    ]
