"""A channel is a way for evidence to reach a language model. A subject is one on some examples."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probes.internal import without_tensors
from workbench.analysis.measures.donors import evidence_donors
from workbench.analysis.questions.variety import token_geometry
from workbench.analysis.questions.verdicts import OtherInputs
from workbench.analysis.results.geometry import Geometry
from workbench.core.errors import WorkbenchError, preview, unknown_name
from workbench.core.identity import identity_of
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.data.evidence import Evidence, EvidenceName, evidence_in, evidence_named
from workbench.data.records import Example
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.rows import Row

RowChange = Callable[[list[Row]], list[Row]]
REAL, SWAP = "real", "swap"
NEW_TOKENS = 16
NO_ROW_CHANGED = "The swap changed no row. rows() must take the evidence from the sources."


class Channel(ABC):
    """A way for evidence to reach a language model. Subclass it to examine one of your own.

    Write `rows`, and `wb.examine` does the rest. `vectors`, `controls` and `run` are optional.

    Args:
        lm: The language model that answers, from `wb.load_model`.

    Attributes:
        name: What a verdict calls the carrier of the evidence, in the singular.
        evidence: What it carries, "graph" or "passages". None means passages if the examples have
            any.

    Example:
        >>> class NodeNames(wb.channels.Channel):
        ...     name, evidence = "list of nodes", "graph"
        ...
        ...     def rows(self, examples, sources):
        ...         return [
        ...             wb.Row(
        ...                 id=example.id,
        ...                 question=example.question,
        ...                 answer=example.answers[0],
        ...                 evidence=", ".join(source.graph.nodes),
        ...             )
        ...             for example, source in zip(examples, sources)
        ...         ]
        >>> wb.examine(NodeNames(lm), data, limit=20).verdict
    """

    name: str = "channel"
    evidence: EvidenceName | None = None

    def __init__(self, lm: LanguageModel) -> None:
        check_lm(lm)
        self.lm = lm

    @abstractmethod
    def rows(self, examples: Sequence[Example], sources: Sequence[Example]) -> list[Row]:
        """Build the model's inputs, each with one example's question and its source's evidence.

        Args:
            examples: The examples that are asked.
            sources: For each of them, the example whose evidence the channel carries. That is the
                example itself, or in a swap another one, or in an edit test a copy with one fact
                changed.

        Returns:
            A list with a `wb.Row` for each example, in order, with that example's id, question and
            answer.
        """

    def vectors(self, examples: Sequence[Example], sources: Sequence[Example]) -> np.ndarray | None:
        """Give what the channel adds to each row as a vector, for the geometry and the probes.

        Args:
            examples: The examples that are asked.
            sources: For each of them, the example whose evidence the channel carries.

        Returns:
            An [example, width] array, or None if the channel has no vectors. There is then no
            geometry, and the probes read the model's states under the rows.
        """
        return None

    def controls(self, examples: Dataset, seed: int) -> Mapping[str, RowChange]:
        """Offer further conditions to compare with, such as the channel switched off.

        Args:
            examples: The examples that are examined.
            seed: The examination's seed, for a control that draws at random.

        Returns:
            A mapping from each condition's name to a function, which takes the examples' own rows
            and returns the changed rows.
        """
        return {}

    def run(self, rows: list[Row], *, max_new_tokens: int) -> pd.DataFrame:
        """Answer rows. Override this only if `lm.run` cannot run your channel.

        Args:
            rows: The inputs, from `rows` or from a control.
            max_new_tokens: The longest output.

        Returns:
            A DataFrame with a line for each row, and the columns of `lm.run`.
        """
        return self.lm.run(rows, max_new_tokens=max_new_tokens)

    def __repr__(self) -> str:
        return f"{type(self).__name__} on {self.lm.name}"

    # The rest is what the built-in channels adjust. It is not promised to users' subclasses.

    # The controls that interventions="quick" runs. None means all.
    _quick: tuple[str, ...] | None = None
    # The examples that the channel was trained on, and the model, if they are known.
    _training: Dataset | None = None
    _known_lm = property(lambda self: self.lm)
    _runs_user_code = True

    def _evidence_in(self, examples: Iterable[Example]) -> Evidence:
        return evidence_in(examples) if self.evidence is None else evidence_named(self.evidence)

    def _examinable(self, data: Iterable[Example] | None) -> Dataset:
        if data is None:
            raise WorkbenchError("Give the examples too, as in wb.examine(channel, data).")
        examples = as_dataset(data)
        evidence = self._evidence_in(examples)
        if bare := [example.id for example in examples if not evidence.is_in(example)]:
            raise WorkbenchError(
                f"{len(bare)} examples have no {evidence.name}: {preview(bare)}. Leave them out with "
                "data.filter(...), or find passages with wb.retrieve_passages(data, pool=...)."
            )
        return evidence.grouped(examples)

    def _donors(self, examples: Dataset, seed: int) -> list[int]:
        return evidence_donors(self._evidence_in(examples), examples, seed)

    def _usual_metric(self, examples: Dataset) -> str:
        return "auto"

    def _answer_length(self, examples: Dataset) -> int:
        return NEW_TOKENS

    def _embedder(self) -> Embed:
        return as_embedder(DEFAULT_TEXT_ENCODER)

    def _geometry(self, subject: "Subject") -> Geometry | None:
        vectors = subject.vectors(subject.examples)
        return None if vectors is None else token_geometry(vectors)

    def _probed_vectors(self, subject: "Subject") -> np.ndarray | None:
        """Those of the swapped rows. With None, the probes read the model's states."""
        return subject.vectors(subject.sources)

    def _untrained_vectors(self, subject: "Subject") -> np.ndarray | None:
        """The probed vectors, from the channel's network as it was before training."""
        return None

    def _can_carry(self, edited: Example) -> bool:
        return True

    def _history(self) -> pd.DataFrame:
        """Of its training, if that was done here."""
        return pd.DataFrame()

    def _other_inputs(self, subject: "Subject") -> OtherInputs:
        return OtherInputs()

    def _cautions(self, subject: "Subject") -> Iterable[str]:
        if identity_of(subject.real) == identity_of(subject.swapped):
            yield NO_ROW_CHANGED
        if type(self).run is not Channel.run and type(self).vectors is Channel.vectors:
            yield (
                "The probes read the model's states under rows(), and so miss whatever your run() "
                "does. To probe what the channel adds, write vectors()."
            )

    def _settings(self) -> dict[str, Any]:
        """What sets two examinations apart in a comparison: the class, and its plain attributes."""
        plain = {
            name.lstrip("_"): value
            for name, value in vars(self).items()
            if isinstance(value, str | int | float)
        }
        return {"class": type(self).__name__, **plain}

    def _identity(self) -> dict[str, Any]:
        """All that decides the outcome of a row. A user's `run` cannot be hashed, so it never matches."""
        replaced = type(self).run is not Channel.run
        return {"model": self.lm, "answer_function": uuid.uuid4().hex if replaced else None}


@dataclass(frozen=True)
class Subject:
    """A channel and the examples under study, with the rows that several questions share."""

    channel: Channel
    examples: Dataset
    seed: int

    @cached_property
    def evidence(self) -> Evidence:
        return self.channel._evidence_in(self.examples)

    @cached_property
    def donors(self) -> list[int]:
        """For each example, the place of the one whose evidence it gets in the swap."""
        return self.channel._donors(self.examples, self.seed)

    @cached_property
    def sources(self) -> list[Example]:
        return [self.examples[donor] for donor in self.donors]

    @cached_property
    def answer_length(self) -> int:
        return self.channel._answer_length(self.examples)

    @cached_property
    def controls(self) -> Mapping[str, RowChange]:
        return self.channel.controls(self.examples, self.seed)

    @cached_property
    def real(self) -> list[Row]:
        return self.checked(self.channel.rows(self.examples, self.examples), "A channel's rows()")

    @cached_property
    def swapped(self) -> list[Row]:
        rows = self.checked(self.channel.rows(self.examples, self.sources), "A channel's rows()")
        if [row.answer for row in rows] != [row.answer for row in self.real]:
            raise WorkbenchError(
                "A channel's rows() must take only the evidence from a source, and the answer from the example."
            )
        return rows

    def rows(self, intervention: str | RowChange) -> list[Row]:
        """The rows under the swap, a control or a user's function."""
        if not isinstance(intervention, str):
            return self.changed(self.real, intervention)
        if intervention in (REAL, SWAP):
            return self.real if intervention == REAL else self.swapped
        if intervention not in self.controls:
            raise unknown_name("intervention", intervention, [REAL, SWAP, *self.controls])
        return self.changed(self.real, self.controls[intervention])

    def changed(self, rows: list[Row], change: RowChange) -> list[Row]:
        return self.checked(change([_copied(row) for row in rows]), "An intervention")

    def checked(self, rows: Any, maker: str) -> list[Row]:
        return checked_rows(rows, self.examples, maker)

    def vectors(self, sources: Sequence[Example]) -> np.ndarray | None:
        vectors: Any = self.channel.vectors(self.examples, sources)
        if vectors is None:
            return None
        array = np.asarray(without_tensors(vectors))
        if array.ndim != 2 or len(array) != len(sources):
            raise WorkbenchError(
                f"A channel's vectors() must give [{len(sources)}, width], not {list(array.shape)}."
            )
        return array


def checked_rows(rows: Any, examples: Dataset, maker: str) -> list[Row]:
    ids = [getattr(row, "id", None) for row in rows] if isinstance(rows, Sequence) else None
    if ids != examples.ids or not all(isinstance(row, Row) for row in rows):
        raise WorkbenchError(
            f"{maker} must return a list of the same rows as there are examples, by id and in order."
        )
    return list(rows)


def _copied(row: Row) -> Row:
    """Conditions share their tensors, and a user's function may edit in place."""
    soft, prompt = (
        None if part is None else part.clone() for part in (row.soft_tokens, row.soft_prompt)
    )
    return replace(row, soft_tokens=soft, soft_prompt=prompt)
