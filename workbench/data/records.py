"""Plain, immutable containers for one example."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.identity import fingerprint
from workbench.data.triple_names import triple_columns

Triple = tuple[str, str, str]
ALIASES = "alias_answers"
# In `meta`, the numbers that the csv form of the graph's text gives its nodes.
NODE_IDS = "upstream_node_ids"


@dataclass(frozen=True)
class Graph:
    """A directed graph with a text on each node and edge, as the evidence of an example.

    `Graph.from_triples` is the easier way to make one, unless two nodes have the same name.

    Args:
        nodes: The nodes' names. They may repeat.
        edges: A (head, relation, tail) for each edge, where head and tail are positions in `nodes`.

    Example:
        >>> wb.Graph(("Emma", "Jane Austen"), ((0, "written_by", 1),)).triples
        [('Emma', 'written_by', 'Jane Austen')]
    """

    nodes: tuple[str, ...] = ()
    edges: tuple[tuple[int, str, int], ...] = ()

    def __post_init__(self) -> None:
        for head, relation, tail in self.edges:
            if not (0 <= head < len(self.nodes) and 0 <= tail < len(self.nodes)):
                raise WorkbenchError(
                    f"Edge ({head}, {relation!r}, {tail}) points outside the graph's "
                    f"{len(self.nodes)} nodes."
                )

    @classmethod
    def from_triples(cls, triples: Iterable[Sequence[str] | Mapping[str, str]]) -> "Graph":
        """Make a graph from facts, with one node for each distinct name.

        Args:
            triples: The facts. Each is (head, relation, tail), or a dict with those keys.

        Returns:
            The `Graph`, with its nodes in order of first mention and its edges in the order given.

        Example:
            >>> wb.Graph.from_triples([("Emma", "written_by", "Jane Austen")]).nodes
            ('Emma', 'Jane Austen')
        """
        index: dict[str, int] = {}
        edges = tuple(
            (index.setdefault(head, len(index)), relation, index.setdefault(tail, len(index)))
            for head, relation, tail in map(_in_order, triples)
        )
        return cls(tuple(index), edges)

    @property
    def triples(self) -> list[Triple]:
        """The edges as (head, relation, tail), with the nodes' names in place of their positions."""
        return [
            (self.nodes[head], relation, self.nodes[tail]) for head, relation, tail in self.edges
        ]

    @cached_property
    def _key(self) -> str:
        """Equal for graphs that state the same facts, in whatever order."""
        return fingerprint([sorted(self.nodes), sorted(self.triples)])


def _in_order(triple: Sequence[str] | Mapping[str, str]) -> Iterable[str]:
    """Unpacking a dict would give its keys."""
    if isinstance(triple, dict):
        named = {str(key).lower(): value for key, value in triple.items()}
        if columns := triple_columns(named):
            return [named[column] for column in columns]
    elif len(parts := tuple(triple)) == 3:
        return parts
    raise WorkbenchError(
        f"{triple!r:.60} is not a triple. Give a list of (head, relation, tail), such as "
        "frame[['head', 'relation', 'tail']].to_numpy() for a DataFrame."
    )


@dataclass(frozen=True)
class QuestionAnswer:
    """A question and its answer about one passage, on which that passage's adapter is trained.

    Args:
        question: A question that the passage answers.
        answer: The short answer. Training drops a pair whose answer does not occur in the passage.
        full_answer: The answer as a sentence, if the source has one. It is kept, but not trained
            on.

    Example:
        >>> pair = wb.QuestionAnswer("Who wrote Emma?", "Jane Austen")
        >>> passage = wb.Passage("emma-1", "Jane Austen wrote Emma.", pairs=(pair,))
    """

    question: str
    answer: str
    _: KW_ONLY
    full_answer: str = ""


@dataclass(frozen=True)
class Passage:
    """A piece of a document, as the evidence of an example or as what an adapter is trained on.

    Args:
        id: A name that no other passage has. The passage's adapter gets the same id.
        text: The passage itself.
        title: The article that it is from. Passages with one title count as related, so a test
            never gives one of them as the unrelated stand-in for another.
        rewrites: The same facts in other words, to train its adapter on.
        pairs: Questions and answers about it, to train its adapter on. `wb.adapters.augment` writes
            both these and the rewrites.

    Example:
        >>> passage = wb.Passage("emma-1", "Jane Austen wrote Emma.", title="Emma")
        >>> example = wb.Example("q1", "Who wrote Emma?", ("Jane Austen",), passages=(passage,))
    """

    id: str
    text: str
    _: KW_ONLY
    title: str = ""
    rewrites: tuple[str, ...] = ()
    pairs: tuple[QuestionAnswer, ...] = ()

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Counterfactual:
    """An example's passages, edited to support another answer than the true one.

    The edit tests and `wb.adapters.conflict` use it to see whether the model's answer follows the
    evidence.

    Args:
        passages: The edited passages. Give them ids of their own, as each needs its own adapter.
        answers: The answers that they support.

    Example:
        >>> edited = wb.Passage("emma-1-edited", "Mary Shelley wrote Emma.", title="Emma")
        >>> counterfactual = wb.Counterfactual((edited,), ("Mary Shelley",))
    """

    passages: tuple[Passage, ...]
    answers: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    """A question with its right answers and its evidence, which is a graph, passages or both.

    Args:
        id: A name that no other example of the data set has.
        question: The whole text that the model is asked, with any instruction.
        answers: The right answers, with the canonical one first. A model that reads the graph must
            give all of them, except those that `meta["alias_answers"]` lists as other names. With
            passages, any one of them is right.
        graph: The facts, as a `wb.Graph`.
        passages: The `wb.Passage` objects, with the most relevant first.
        counterfactual: Edited passages that support another answer, if you have them.
        group: A name for related examples, such as the entity that they ask about. Examples that
            share a group or a graph are never split between training and test.
        split: "train", "validation" or "test", where the source fixes it. Set it for all examples
            or for none.
        meta: Anything else about it, as JSON values. Plain ones become labels to probe for.

    Example:
        >>> graph = wb.Graph.from_triples([("Emma", "written_by", "Jane Austen")])
        >>> wb.Example("q1", "Who wrote Emma?", ("Jane Austen",), graph=graph, group="Emma").answers
        ('Jane Austen',)
    """

    id: str
    question: str
    answers: tuple[str, ...]
    _: KW_ONLY
    graph: Graph = Graph()
    passages: tuple[Passage, ...] = ()
    counterfactual: Counterfactual | None = None
    group: str = ""
    split: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        # A bare string would otherwise be scored letter by letter.
        answers = (self.answers,) if isinstance(self.answers, str) else tuple(self.answers)
        object.__setattr__(self, "answers", answers)


def aliases_of(example: Example) -> tuple[str, ...]:
    """Those of its answers that are only other names for the rest."""
    listed = example.meta.get(ALIASES)
    listed = listed if isinstance(listed, list | tuple) else ()
    return tuple(answer for answer in example.answers[1:] if answer in listed)


def with_aliases(example: Example, aliases: Iterable[str]) -> Example:
    """Add other names for the example's answers, marked so that none is taken for a further answer."""
    answers = tuple(dict.fromkeys((*example.answers, *aliases)))
    added = [answer for answer in answers[1:] if answer not in example.answers]
    meta = {**example.meta, ALIASES: added} if added else example.meta
    return replace(example, answers=answers, meta=meta)
