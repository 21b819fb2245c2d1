"""Replace each example's passages with those that BM25 finds for its question."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from workbench.data.dataset import Dataset, as_dataset
from workbench.data.questions import without_instruction
from workbench.data.records import Example, Passage
from workbench.errors import WorkbenchError, check_counts, preview


def retrieve_passages(
    data: Iterable[Example], *, pool: Iterable[Passage] | None = None, top_k: int = 3
) -> Dataset:
    """Give each example the `top_k` best passages of `pool`, best first.

    The pool defaults to all the examples' own passages. Ties go to the smaller passage id, so the
    pool's order does not matter. `meta["gold_passages"]` stays, whether or not they were found.
    """
    # Importing it takes most of a second.
    import bm25s
    from bm25s.stopwords import STOPWORDS_EN

    def words(text: str) -> list[str]:
        return [word for word in re.findall(r"\w+", text.casefold()) if word not in stopwords]

    check_counts(top_k=top_k)
    data = as_dataset(data)
    passages = _distinct(data.passages if pool is None else pool)
    stopwords = frozenset(STOPWORDS_EN)
    documents = [words(f"{passage.title} {passage.text}") for passage in passages]
    if not any(documents):
        raise WorkbenchError(
            f"There are no passages to search for {data.name}. Give pool=load_passages(path)."
        )
    index = bm25s.BM25(method="lucene", k1=1.5, b=0.75)
    index.index(documents, show_progress=False)

    examples, unmatched = [], []
    for example in data:
        query = words(without_instruction(example.question))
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
    return Dataset(examples, name=data.name, notes=[*data.notes, *notes])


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
