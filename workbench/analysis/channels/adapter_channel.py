"""Evidence as LoRA adapters, one for each passage: parametric retrieval-augmented generation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from workbench.analysis.channels.channel import Channel, RowChange, Subject
from workbench.analysis.measures.donors import unrelated_donors
from workbench.analysis.measures.grams import by_module, update_gram
from workbench.analysis.results.geometry import Geometry
from workbench.core.errors import WorkbenchError, preview, warn
from workbench.core.identity import identity_of
from workbench.core.words import words
from workbench.data.dataset import Dataset
from workbench.data.records import Example
from workbench.lm.lora import Adapter
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row
from workbench.parametric.bank import Bank
from workbench.parametric.merging import merge, norm_matched_random
from workbench.parametric.samples import question_row

_MOST_IN_MEAN = 256


class Adapters(Channel):
    """Evidence as LoRA adapters, for `wb.examine`. Those of an example's passages are applied.

    Its controls are the bank's `mean` adapter, `random` adapters of the same norm, and `none`.

    Args:
        lm: The language model that the bank was trained on.
        bank: The adapters, from `wb.parameterize` or `wb.load_adapters`.
        text: Also put the example's own passages in the prompt, as PT-RAG does. A swap leaves that
            text in place.

    Example:
        >>> people = wb.load_data("demo")[:12]
        >>> bank = wb.parameterize(lm, people, steps=2)
        >>> wb.examine(wb.channels.Adapters(lm, bank), people, interventions=[]).verdict
    """

    name, evidence = "adapter", "passages"

    def __init__(self, lm: LanguageModel, bank: Bank, *, text: bool = False) -> None:
        super().__init__(lm)
        if not isinstance(bank, Bank):
            raise WorkbenchError(
                f"Expected a bank from wb.parameterize or wb.load_adapters, not a {type(bank).__name__}."
            )
        self._bank, self._text = bank, text

    def rows(self, examples: Sequence[Example], sources: Sequence[Example]) -> list[Row]:
        texts = [example.passages if self._text else () for example in examples]
        return [
            question_row(example, passages=text, adapters=self._bank.of(source.passages))
            for example, text, source in zip(examples, texts, sources, strict=True)
        ]

    def vectors(self, examples: Sequence[Example], sources: Sequence[Example]) -> np.ndarray:
        """Short vectors with the lengths and angles of the rows' whole updates, which are never formed."""
        distinct = list(dict.fromkeys(tuple(source.passages) for source in sources))
        merged = [merge(self._bank.of(passages)) for passages in distinct]
        values, axes = np.linalg.eigh(sum(update_gram(stack) for _, stack in by_module(merged)))
        placed = dict(zip(distinct, axes * np.sqrt(values.clip(min=0)), strict=True))
        return np.stack([placed[tuple(source.passages)] for source in sources])

    def controls(self, examples: Dataset, seed: int) -> Mapping[str, RowChange]:
        @cache
        def mean() -> Adapter:
            ids, chosen = self._bank.ids, np.random.default_rng(seed).permutation(len(self._bank))
            sample = [self._bank[ids[place]] for place in sorted(chosen[:_MOST_IN_MEAN])]
            return merge(sample, rule="mean")

        def under(adapters: Callable[[Row], tuple[Adapter, ...]]) -> RowChange:
            return lambda rows: [replace(row, adapters=adapters(row)) for row in rows]

        return {
            "mean": under(lambda row: (mean().scaled(len(row.adapters)),)),
            "random": under(lambda row: (norm_matched_random(merge(row.adapters), seed),)),
            "none": under(lambda row: ()),
        }

    def __repr__(self) -> str:
        return super().__repr__() + ", with the passages' text" * self._text

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | identity_of(self._bank)

    def _donors(self, examples: Dataset, seed: int) -> list[int]:
        # After the mean's sample, so that a seed draws the donors that it drew in release 0.1.0.
        rng = np.random.default_rng(seed)
        rng.permutation(len(self._bank))
        return unrelated_donors(examples, rng)

    def _geometry(self, subject: Subject) -> Geometry | None:
        # This one measure depends on the axes, and those of `vectors` are not the weights'.
        geometry = super()._geometry(subject)
        return geometry and replace(geometry, coefficient_of_variation=np.nan)

    def _probed_vectors(self, subject: Subject) -> None:
        return None

    def _can_carry(self, edited: Example) -> bool:
        # A user's counterfactual may keep the id of the passage that it contradicts.
        return all(
            passage.id in self._bank
            and self._bank.passages.get(passage.id, passage).text == passage.text
            for passage in edited.passages
        )

    def _cautions(self, subject: Subject) -> Iterable[str]:
        return bank_cautions(subject.examples, self._bank)


def bank_cautions(examples: Dataset, bank: Bank) -> Iterator[str]:
    """How the adapters' training tilts a comparison on these examples."""
    yield from _leak_notes(examples, bank)
    used = [passage.id for passage in examples.passages if passage.id in bank.passages]
    if bank.training is not None and (cut := bank.training["cut"].reindex(used).sum()):
        yield f"{cut:.0f} of {len(used)} passages were cut for training, while the text arms see them whole."


def warn_of_leaks(examples: Dataset, bank: Bank) -> None:
    for message in _leak_notes(examples, bank):
        warn(message)


def _leak_notes(examples: Dataset, bank: Bank) -> Iterator[str]:
    used = filter(None, (bank.passages.get(passage.id) for passage in examples.passages))
    trained = {words(pair.question) for passage in used for pair in passage.pairs}
    if leaked := [example.id for example in examples if words(example.question) in trained]:
        yield f"The adapters were trained on {len(leaked)} of the evaluation questions: {preview(leaked)}."
