"""An ordered collection of examples with unique ids."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np
import pandas as pd

from workbench.core.arguments import seeded
from workbench.core.display import card_html
from workbench.core.errors import WorkbenchError, check_counts, preview
from workbench.core.identity import fingerprint
from workbench.data.records import Example, Passage
from workbench.data.splits import assign_splits, linked_groups, links


class Splits(NamedTuple):
    """The three parts of a data set, from `data.split()` or `model.splits`. It unpacks as a tuple.

    Attributes:
        train: The examples to train on.
        validation: The examples that choose which weights are kept, and when training stops.
        test: The held-out examples, on which a model is audited.

    Example:
        >>> train, validation, test = data.split()
    """

    train: "Dataset"
    validation: "Dataset"
    test: "Dataset"


class Dataset(Sequence[Example]):
    """An ordered collection of examples, indexed by position, slice or id.

    `wb.load_data` makes one from a file. Build one yourself if your examples come from code. Its
    methods return a new data set, and never change this one.

    Args:
        examples: The `wb.Example` objects. Their ids must be unique.
        name: What reports call the data.
        notes: What a reader should know about the source, such as that it is synthetic. Reports
            repeat these.

    Example:
        >>> capitals = wb.Dataset(
        ...     [
        ...         wb.Example("q1", "What is the capital of Peru?", ("Lima",)),
        ...         wb.Example("q2", "What is the capital of Norway?", ("Oslo",)),
        ...     ],
        ...     name="capitals",
        ... )
        >>> capitals["q2"].answers
        ('Oslo',)
        >>> capitals[:1].ids
        ['q1']
    """

    def __init__(
        self, examples: Iterable[Example], *, name: str = "data", notes: Iterable[str] = ()
    ) -> None:
        self._examples = tuple(examples)
        self._by_id = {example.id: example for example in self._examples}
        self.name = name
        self.notes = tuple(notes)
        self._links = links
        if len(self._by_id) < len(self._examples):
            repeated = [key for key, count in Counter(self.ids).items() if count > 1]
            raise WorkbenchError(
                f"Example ids must be unique, but {name} repeats {preview(repeated)}."
            )

    def __len__(self) -> int:
        return len(self._examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self._examples)

    @overload
    def __getitem__(self, key: int | str) -> Example: ...
    @overload
    def __getitem__(self, key: slice) -> "Dataset": ...
    def __getitem__(self, key: int | str | slice) -> "Example | Dataset":
        if isinstance(key, slice):
            return self._holding(self._examples[key])
        return self._by_id[key] if isinstance(key, str) else self._examples[key]

    @property
    def ids(self) -> list[str]:
        """The examples' ids, in order."""
        return [example.id for example in self]

    @cached_property
    def groups(self) -> list[int]:
        """A number for each example, which is equal for related examples.

        Examples are related if they share a `group` name or a graph, or, without a graph, a
        question. Splits keep a group on one side, and intervals allow for its examples being alike.
        """
        return linked_groups(self._examples, self._links)

    @cached_property
    def passages(self) -> tuple[Passage, ...]:
        """The distinct passages of all examples."""
        by_id = {passage.id: passage for example in self for passage in example.passages}
        return tuple(by_id.values())

    def _identity(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Empty fields are left out, so that one added later does not disown stored work."""

        def filled(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in fields if value}

        return fingerprint([fingerprint(asdict(example, dict_factory=filled)) for example in self])

    def filter(self, keep: Callable[[Example], bool]) -> "Dataset":
        """Keep the examples that meet a condition.

        Args:
            keep: A function from an example to whether it stays.

        Returns:
            A `Dataset` of those examples, in the same order.

        Example:
            >>> small = data.filter(lambda example: len(example.graph.edges) <= 4)
        """
        return self._holding(example for example in self if keep(example))

    def map(self, change: Callable[[Example], Example]) -> "Dataset":
        """Change every example.

        Args:
            change: A function from an example to its replacement. Examples are immutable, so make
                it with `dataclasses.replace`.

        Returns:
            A `Dataset` of the changed examples, in the same order.

        Example:
            >>> from dataclasses import replace
            >>> loud = data.map(lambda example: replace(example, question=example.question.upper()))
        """
        return self._holding(change(example) for example in self)

    def sample(self, size: int, *, seed: int = 0) -> "Dataset":
        """Draw examples at random, whatever their groups.

        Args:
            size: How many to draw. If there are no more than that, all are kept.
            seed: Fixes the draw.

        Returns:
            A `Dataset` of the drawn examples, in their original order.

        Example:
            >>> len(data.sample(10))
            10
        """
        check_counts(size=size)
        chosen = np.sort(seeded(seed).permutation(len(self))[:size])
        return self._holding(self._examples[index] for index in chosen)

    def sample_groups(self, size: int, *, seed: int = 0) -> "Dataset":
        """Draw whole groups of related examples at random.

        Examples of one group often share passages, so this needs fewer adapters than `sample` does.

        Args:
            size: Groups are drawn until there are at least this many examples, or none are left.
            seed: Fixes the draw.

        Returns:
            A `Dataset` of the drawn examples, in their original order.

        Example:
            >>> len(data.sample_groups(10)) >= 10
            True
        """
        check_counts(size=size)
        sizes = np.bincount(self.groups)
        order = seeded(seed).permutation(len(sizes))
        chosen = set(order[: np.searchsorted(np.cumsum(sizes[order]), size) + 1].tolist())
        return self._holding(
            example for example, group in zip(self, self.groups, strict=True) if group in chosen
        )

    def split(self, *, validation: float = 0.1, test: float = 0.25, seed: int = 0) -> Splits:
        """Divide the examples into train, validation and test sets, keeping each group on one side.

        Splits that the source fixes are kept, and missing ones are taken out of its training set.
        Pass the result to `wb.train` to keep one split while the training seed varies.

        Args:
            validation: The share of examples to validate on.
            test: The share of examples to hold out. Whole groups can make either share a little
                larger.
            seed: Fixes which groups go where.

        Returns:
            A named tuple of three data sets, `train`, `validation` and `test`.

        Example:
            >>> train, validation, test = data.split(test=0.3)
            >>> len(train) + len(validation) + len(test) == len(data)
            True
        """
        names = assign_splits(
            self._examples, self.groups, validation=validation, test=test, seed=seed
        )
        parts: dict[str, list[Example]] = {name: [] for name in Splits._fields}
        for example, name in zip(self, names, strict=True):
            parts[name].append(example)
        return Splits(*map(self._holding, parts.values()))

    def to_frame(self) -> pd.DataFrame:
        """List the examples in a table.

        Returns:
            A DataFrame with a row for each example, indexed by id. It has the `question`, the
            `answer` (several are joined by `|`), a column for each entry of `meta`, the `group`
            number, and the counts of `nodes`, `edges` and `passages`.

        Example:
            >>> data.to_frame()["answer"].value_counts()
        """
        records = [
            {
                **example.meta,
                "question": example.question,
                "answer": "|".join(example.answers),
                "group": group,
                "nodes": len(example.graph.nodes),
                "edges": len(example.graph.edges),
                "passages": len(example.passages),
            }
            for example, group in zip(self, self.groups, strict=True)
        ]
        frame = pd.DataFrame(records, index=pd.Index(self.ids, name="id"))
        first = [column for column in ("question", "answer") if column in frame]
        return frame[first + [column for column in frame if column not in first]]

    def summary(self) -> dict[str, Any]:
        """Count what the data set holds, to see whether a file was understood.

        Returns:
            A dict with the counts of examples, groups, triples, passages and distinct answers. It
            also has the commonest answer and its share, the size of the largest graph, the ids of
            empty graphs, the sizes of any fixed splits, and the notes.

        Example:
            >>> wb.load_data("demo").summary()["examples"]
            720
        """
        answers = Counter(example.answers for example in self)
        top, top_count = answers.most_common(1)[0] if answers else ((), 0)
        return {
            "name": self.name,
            "examples": len(self),
            "groups": len(set(self.groups)),
            "triples": sum(len(example.graph.edges) for example in self),
            "largest_graph": max((len(example.graph.edges) for example in self), default=0),
            "empty_graphs": [example.id for example in self if not example.graph.nodes],
            "passages": len(self.passages),
            "distinct_answers": len(answers),
            "majority_answer": "|".join(top),
            "majority_share": top_count / max(len(self), 1),
            "splits": dict(Counter(example.split for example in self if example.split)),
            "notes": list(self.notes),
        }

    def _described(self) -> dict[str, Any]:
        return {"name": self.name, "examples": len(self), "id": self._fingerprint}

    def _holding(self, examples: Iterable[Example]) -> "Dataset":
        data = Dataset(examples, name=self.name, notes=self.notes)
        data._links = self._links
        return data

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {len(self):,} examples)"

    def _repr_html_(self) -> str:
        title = f"{self.name}: {len(self):,} examples"
        return card_html(title, self.notes, [self[:5].to_frame().reset_index()])


def as_dataset(data: Iterable[Example]) -> Dataset:
    """Accept a plain list of examples wherever a data set is wanted."""
    if isinstance(data, Dataset):
        return data
    examples = list(data) if isinstance(data, Iterable) else [data]
    if not all(isinstance(example, Example) for example in examples):
        raise WorkbenchError(
            f"Expected a Dataset or a list of Example, not {type(data).__name__}. "
            "Read a file with wb.load_data(path) first."
        )
    return Dataset(examples)
