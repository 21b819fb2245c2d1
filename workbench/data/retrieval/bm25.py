"""Replace each example's passages with those that BM25 finds for its question."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError, check_counts, preview
from workbench.core.spelling import SPACED_CHARACTER, UNSPACED_LETTER, pattern, plain_characters
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.records import Example, Passage
from workbench.data.task_wording import without_instruction

_RUN = pattern(rf"(?P<unspaced>(?:{UNSPACED_LETTER}\p{{M}}*)+)|[{SPACED_CHARACTER}_]+")
_CHARACTER = pattern(r".\p{M}*")
# Full-width letters are Latin by script, but are typed in Chinese and Japanese text.
_NOT_LATIN = pattern(r"[[\p{L}\d\p{M}]--[\p{Latin}\p{Common}\p{Inherited}]]|[\uff10-\uff5a]")
# A passage counts as Latin if at most this share of its characters is in other scripts.
_MOST_QUOTED = 0.25


def retrieve_passages(
    data: Iterable[Example], *, pool: Iterable[Passage] | None = None, top_k: int = 3
) -> Dataset:
    """Replace each example's passages with those that a BM25 search finds for its question.

    Text may be in any script. `meta["gold_passages"]` stays as it was, whether or not those
    passages were found.

    Args:
        data: The examples, whose questions are the queries.
        pool: The passages to search, such as those of `wb.load_passages`. By default, the passages
            of all the examples. Ties go to the smaller passage id, so their order does not matter.
        top_k: How many passages each example gets.

    Returns:
        A `Dataset` of the examples with their new passages, the best first. Its notes say how often
        a gold passage was found.

    Example:
        >>> pool = [wb.Passage("a", "Birds fly."), wb.Passage("b", "Fish swim.")]
        >>> asked = [wb.Example("q", "Who can swim?", ("fish",))]
        >>> wb.retrieve_passages(asked, pool=pool, top_k=1)["q"].passages[0].text
        'Fish swim.'
    """
    # Importing it takes most of a second.
    import bm25s
    from bm25s.stopwords import STOPWORDS_EN

    def words(text: str, latin: bool) -> list[str]:
        return [term for term in _terms(text, by_character=not latin) if term not in stopwords]

    @cache
    def index_for(latin: bool) -> Any:
        # For a question in Latin letters, a name quoted in Chinese does not make a passage longer.
        documents = [words(text, latin and _is_mostly_latin(text)) for text in texts]
        if not any(documents):
            raise WorkbenchError(
                f"There are no passages to search for {dataset.name}. Give pool=load_passages(path)."
            )
        index = bm25s.BM25(method="lucene", k1=1.5, b=0.75)
        index.index(documents, show_progress=False)
        return index

    check_counts(top_k=top_k)
    top_k = int(top_k)
    dataset = as_dataset(data)
    passages = _distinct(dataset.passages if pool is None else pool)
    stopwords = frozenset(STOPWORDS_EN)
    texts = [f"{passage.title} {passage.text}" for passage in passages]

    examples, unmatched = [], []
    for example in dataset:
        question = without_instruction(example.question)
        latin = not _NOT_LATIN.search(question)
        index, query = index_for(latin), words(question, latin)
        scores = index.get_scores(query) if query else np.zeros(len(passages))
        best = _best(scores, top_k)
        if not scores[best[0]]:
            unmatched.append(example.id)
        examples.append(replace(example, passages=tuple(passages[i] for i in best)))

    notes = [f"Passages are BM25's top {min(top_k, len(passages))} of {len(passages):,}."]
    notes += _gold_notes(examples, passages)
    if unmatched:
        notes.append(
            f"Questions that share no word with the pool got arbitrary passages "
            f"({len(unmatched):,}): {preview(unmatched)}."
        )
    return Dataset(examples, name=dataset.name, notes=[*dataset.notes, *notes])


def _is_mostly_latin(text: str) -> bool:
    return text.isascii() or len(_NOT_LATIN.findall(text)) <= _MOST_QUOTED * len(text)


def _terms(text: str, *, by_character: bool) -> list[str]:
    """The words. With `by_character`, a script without spaces gives characters and their pairs."""
    terms = []
    for run in _RUN.finditer(plain_characters(text).casefold()):
        if by_character and run["unspaced"]:
            characters = _CHARACTER.findall(run[0])
            terms += [*characters, *map("".join, pairwise(characters))]
        else:
            terms.append(run[0])
    return terms


def _distinct(pool: Iterable[Passage]) -> list[Passage]:
    by_id: dict[str, Passage] = {}
    for passage in pool if isinstance(pool, Iterable) else [pool]:
        if not isinstance(passage, Passage):
            raise WorkbenchError("pool= takes passages. Read a file with load_passages(path).")
        if by_id.setdefault(passage.id, passage).text != passage.text:
            raise WorkbenchError(f"Two different passages in the pool have the id {passage.id!r}.")
    return [by_id[key] for key in sorted(by_id)]


def _best(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the k highest scores, the earlier first among equals."""
    # Most of a large pool scores zero, and ranking those passages would be most of the work.
    candidates = np.flatnonzero(scores > 0)
    if len(candidates) < k:
        candidates = np.union1d(candidates, np.arange(min(k, len(scores))))
    else:
        matched = scores[candidates]
        candidates = candidates[matched >= np.partition(matched, -k)[-k]]
    return candidates[np.argsort(-scores[candidates], kind="stable")[:k]]


def _gold_notes(examples: Sequence[Example], pool: Sequence[Passage]) -> list[str]:
    known = [
        (set(example.meta["gold_passages"]), {passage.id for passage in example.passages})
        for example in examples
        if example.meta.get("gold_passages")
    ]
    if not known:
        return ["No gold passages are known, so retrieval could not be checked."]
    some = sum(not gold.isdisjoint(found) for gold, found in known)
    every = sum(gold <= found for gold, found in known)
    notes = [
        f"A gold passage was found for {some:,} of {len(known):,} ({some / len(known):.1%}), "
        f"and all gold passages for {every:,} ({every / len(known):.1%})."
    ]
    available = {passage.id for passage in pool}
    if absent := sum(gold.isdisjoint(available) for gold, _ in known):
        notes.append(f"For {absent:,}, the pool has no gold passage with the same title and text.")
    return notes
