"""Normalised words, for deciding whether one text equals another or occurs in it.

Two texts are equal if their words are. Occurring needs more than the words: "Ada's" equals "Adas"
but holds "Ada", while "count_of_turin" equals "count of turin" but does not hold "turin". So words
remember the pieces that they were written in. docs/scores.md has the rules.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from workbench.spelling import (
    FRACTION_SLASH,
    MINUS,
    SPACED_CHARACTER,
    UNSPACED_LETTER,
    pattern,
    standard_spelling,
)

Words = tuple[str, ...]

ARTICLES = frozenset(("a", "an", "the"))

_SIGN = r"[%‰°=≈≤≥\p{Extended_Pictographic}\p{Block=Arrows}]"
# Not the brackets of a tag or an arrow.
_COMPARISON = rf"(?:<|>(?<![-=]>|</?\w+>))(?= ?{MINUS}?\d)"
_IN_A_WORD = rf"[^\s\p{{P}}|$`<>~{_SIGN}{UNSPACED_LETTER}]"
_PIECE = pattern(
    rf"{UNSPACED_LETTER}\p{{M}}*|{_SIGN}|{_COMPARISON}"
    rf"|(?:{_IN_A_WORD}+|(?<=\d)[.:](?=\d)|(?<={SPACED_CHARACTER})#)+"
)
_AS_TYPED = str.maketrans(MINUS + FRACTION_SLASH, "-/")
_ONLY_LONG_WORDS = re.compile(r"(?:[A-Za-z]{2,}+[ ,]*+)++\.?")

_LETTER = rf"[\p{{L}}--{UNSPACED_LETTER}]"
_END = rf"(?!{_IN_A_WORD})"
# U.S. and U.S, then Ph.D., then J. K.
_ABBREVIATION = pattern(
    rf"(?<!{_IN_A_WORD}|\w')(?:(?P<tight>{_LETTER}(?:\.{_LETTER})+{_END})"
    rf"|{_LETTER}{{1,2}}(?:\.{_LETTER}{{1,2}})+{_END}|{_LETTER}(?:\. {_LETTER}(?=\.))+)"
)
_APOSTROPHE = pattern(
    rf"(?<={_LETTER}\p{{M}}*)'(?={_LETTER})|(?<={SPACED_CHARACTER})\.? ?'(?=[sS]{_END})"
)
_NAME = pattern(rf"(?:[{_IN_A_WORD}\-.'()_]++|[,:](?=_))++")
# French and Italian words that lose their vowel before the next, as in l'Italie.
_ELIDED = frozenset(("l", "d", "qu", "dell", "all", "nell", "dall", "sull", "un"))
_NEXT_WORD = pattern(rf"[ \t_]+[\"'“*]*({SPACED_CHARACTER}+)")
# These follow the letter A, and never the article.
_AFTER_A_LETTER = frozenset(("is", "was", "or", "and", "because", "since", "as", "seems", "would"))
_AFTER_THE_LETTER_I = frozenset(("is", "or", "because"))


class _Piece(NamedTuple):
    text: str
    word: int = 0
    """The position of the word that it is part of."""
    bound: bool = False
    """No match may start here or end just before, as at the "Brien" of "O'Brien"."""
    minor: bool = False
    """It is no answer by itself, as the article "a" or the "d" of "I'd"."""


class _WordsInPieces(tuple[str, ...]):
    """`pieces` start with a leading "A" that may be an option's letter, at the position -1."""

    pieces: tuple[_Piece, ...]


@lru_cache(maxsize=2**15)
def words(text: str) -> Words:
    """Lower-cased words without punctuation or a leading article. The A of "Serie A" stays."""
    if _ONLY_LONG_WORDS.fullmatch(text):
        plain = tuple(text.lower().replace(",", " ").rstrip(".").split())
        return plain[1:] if len(plain) > 1 and plain[0] in ARTICLES else plain
    text = standard_spelling(text)
    pieces = _read_pieces(text)
    if not pieces:
        return tuple(text.split())
    found = _WordsInPieces(
        "".join(piece.text for piece in word)
        for position, word in groupby(pieces, lambda piece: piece.word)
        if position >= 0
    )
    if len(found) == len(pieces) and not any(piece.bound or piece.minor for piece in pieces):
        return tuple(found)
    found.pieces = tuple(pieces)
    return found


def find(text: Words, part: Words) -> int | None:
    """Where `part` first occurs in `text`."""
    if not part:
        return None
    if not isinstance(text, _WordsInPieces) and not isinstance(part, _WordsInPieces):
        starts = range(len(text) - len(part) + 1 if part[0] in text else 0)
        return next((start for start in starts if text[start : start + len(part)] == part), None)
    pieces = _pieces(text)
    spellings = {part, tuple(piece.text for piece in _pieces(part) if piece.word >= 0)}
    for start, piece in enumerate(pieces):
        if part[0].startswith(piece.text) and any(
            _occurs_at(pieces, start, spelling) for spelling in spellings
        ):
            return max(piece.word, 0)
    return None


def contains(text: Words, part: Words) -> bool:
    return find(text, part) is not None


def overlap_words(text: Words, other: Words, *, letters: bool) -> list[str]:
    """The words of `text` that count in an overlap with `other`.

    Articles do not, but with `letters` the letter A does. An underscored name that `other` lacks
    is one word.
    """
    counted: list[str] = []
    for name in _names(text):
        counted += name if len(name) == 1 or contains(other, name) else ["_".join(name)]
    counted = [word for word in counted if word not in ARTICLES]
    if letters and contains(text, ("a",)):
        counted.append("a")
    return counted or list(text)


def _names(text: Words) -> Iterator[Words]:
    """Each word by itself, except that those of an underscored name come together."""
    first_pieces = {piece.word: piece for piece in reversed(_pieces(text))}
    starts = [place for place in range(len(text)) if not first_pieces[place].bound]
    return (text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=False))


def _pieces(text: Words) -> Sequence[_Piece]:
    if isinstance(text, _WordsInPieces):
        return text.pieces
    return [_Piece(word, position) for position, word in enumerate(text)]


def _occurs_at(pieces: Sequence[_Piece], start: int, part: Words) -> bool:
    end = start
    for wanted in part:
        word_start, spelt = end, ""
        while len(spelt) < len(wanted) and end < len(pieces):
            if pieces[end].word != pieces[word_start].word:
                return False
            spelt += pieces[end].text
            end += 1
        if spelt != wanted:
            return False
    cuts_a_name = pieces[start].bound or (end < len(pieces) and pieces[end].bound)
    return not cuts_a_name and not (end == start + 1 and pieces[start].minor)


def _read_pieces(text: str) -> list[_Piece]:
    matches = list(_PIECE.finditer(text))
    joined, bound, minor = _joints(text)
    pieces: list[_Piece] = []
    word, letter_named = -1, False
    for match in matches:
        start, written = match.start(), match[0].casefold().translate(_AS_TYPED)
        is_minor = start in minor
        if written in ("a", "i") and not is_minor:
            is_minor = not _is_a_letter(text, start, letter_named)
        letter_named |= len(written) == 1 and written.isascii() and not is_minor
        word += start not in joined or not pieces
        pieces.append(_Piece(written, word, start in bound, is_minor))
    if word < 1 or pieces[0].text not in ARTICLES or pieces[1].word == 0:
        return pieces
    if pieces[0].text == "a" and not _NEXT_WORD.match(text, matches[0].end()):
        return pieces
    # "A Lisbon" may be an option and its text, so its "A" can still be found.
    kept = pieces if pieces[0].text == "a" and not pieces[0].minor else pieces[1:]
    return [
        piece._replace(word=piece.word - 1, bound=piece.bound and piece is not pieces[1])
        for piece in kept
    ]


def _joints(text: str) -> tuple[set[int], set[int], set[int]]:
    """Where the pieces start that continue a word, that are bound, and that are minor."""
    joined: set[int] = set()
    bound: set[int] = set()
    minor: set[int] = set()
    for name in _NAME.finditer(text) if "_" in text else ():
        if "_" in name[0].strip("_.()'"):
            first, *others = list(_PIECE.finditer(text, *name.span())) or [name]
            # "the_beatles" holds "The Beatles", whose article is not among its words.
            bound.update(piece.start() for piece in others[first[0].casefold() in ARTICLES :])
    for abbreviation in _ABBREVIATION.finditer(text) if "." in text else ():
        later = [piece.start() for piece in _PIECE.finditer(text, *abbreviation.span())][1:]
        joined.update(later)
        bound.update(later if abbreviation["tight"] else ())
    if "'" in text:
        ending_at = {piece.end(): piece for piece in _PIECE.finditer(text)}
        for apostrophe in _APOSTROPHE.finditer(text):
            before, place = ending_at[apostrophe.start()], apostrophe.end()
            head, tail = before[0].casefold(), next(_PIECE.finditer(text, place))[0].casefold()
            joined.add(place)
            bound.discard(place)
            if head in _ELIDED and len(tail) > 1:
                minor.add(before.start())
            elif tail == "t" or (len(head) == 1 and tail != "s"):
                bound.add(place)
            else:
                minor.add(place)
    return joined, bound, minor


def _is_a_letter(text: str, place: int, letter_named: bool) -> bool:
    """Whether the "a" or "I" at `place` is a letter, as of an option, or an article or pronoun."""
    following = _NEXT_WORD.match(text, place + 1)
    if following is None:
        # "B, it is a" was cut short.
        return not (letter_named and text[max(place - 4, 0) :] == " is a")
    if text[place] in "iI":
        return following[1] in _AFTER_THE_LETTER_I or not following[1][0].islower()
    if following[1] in _AFTER_A_LETTER:
        return True
    if text[place] == "a":
        return False
    within_a_sentence = text[max(place - 2, 0) : place].rstrip(" ").isalpha()
    # The "A" of "B. A Coruña" belongs to option B's text.
    return within_a_sentence or not (following[1][0].islower() or letter_named)
