"""Interventions on the soft token: each takes rows and returns rows, and changes no weight."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from workbench.analysis.geometry import median_norm
from workbench.analysis.pairing import choose_donors
from workbench.data.dataset import Dataset
from workbench.data.records import Graph
from workbench.errors import WorkbenchError, unknown_name
from workbench.graph.model import GraphModel
from workbench.lm.rows import Row

NO_TEXT = "notext_"
RowChange = Callable[[list[Row]], list[Row]]


@dataclass(frozen=True)
class Subject:
    """A model and the examples under study, with what several interventions share."""

    model: GraphModel
    examples: Dataset
    seed: int

    @cached_property
    def tokens(self) -> Tensor:
        return self.model.tokens(self.examples)

    @cached_property
    def mean_token(self) -> Tensor:
        return self.model.tokens(self.model.splits.train).double().mean(dim=0).float()

    @cached_property
    def donors(self) -> list[int]:
        return choose_donors([example.graph.key for example in self.examples], self.seed, "graph")

    @cached_property
    def crossed_tokens(self) -> Tensor:
        """Each from the example's own question and its donor's graph."""
        return self.tokens_from(self.examples[donor].graph for donor in self.donors)

    def tokens_from(self, graphs: Iterable[Graph]) -> Tensor:
        return self.model.tokens(
            replace(example, graph=graph)
            for example, graph in zip(self.examples, graphs, strict=True)
        )

    def rows(self, intervention: str | RowChange, *, text: bool) -> list[Row]:
        rows = self.model.rows(self.examples, text=text, tokens=self.tokens)
        changed = (
            find_intervention(intervention)(rows, self)
            if isinstance(intervention, str)
            else intervention(rows)
        )
        if (
            not isinstance(changed, Sequence)
            or [getattr(row, "id", None) for row in changed] != self.examples.ids
        ):
            raise WorkbenchError(
                "An intervention must return a list of the same rows, by id and in order."
            )
        return list(changed)


Intervention = Callable[[list[Row], Subject], list[Row]]


def _with_tokens(rows: list[Row], tokens: Iterable[Tensor]) -> list[Row]:
    return [replace(row, soft_tokens=own) for row, own in zip(rows, tokens, strict=True)]


def real(rows: list[Row], subject: Subject) -> list[Row]:
    return rows


def mean_token(rows: list[Row], subject: Subject) -> list[Row]:
    return _with_tokens(rows, [subject.mean_token] * len(rows))


def shuffle_token(rows: list[Row], subject: Subject) -> list[Row]:
    return _with_tokens(rows, subject.tokens[subject.donors])


def graph_swap(rows: list[Row], subject: Subject) -> list[Row]:
    return _with_tokens(rows, subject.crossed_tokens)


def zero_token(rows: list[Row], subject: Subject) -> list[Row]:
    return _with_tokens(rows, torch.zeros_like(subject.tokens))


def scale(rows: list[Row], subject: Subject, factor: float = 0.5) -> list[Row]:
    return _with_tokens(rows, factor * subject.tokens)


def scale_word(rows: list[Row], subject: Subject) -> list[Row]:
    word_norm = median_norm(subject.model.lm.word_embeddings())
    return _with_tokens(rows, word_norm * torch.nn.functional.normalize(subject.tokens, dim=-1))


def residual(rows: list[Row], subject: Subject, factor: float = 10.0) -> list[Row]:
    return _with_tokens(rows, subject.mean_token + factor * (subject.tokens - subject.mean_token))


def random_nodes(rows: list[Row], subject: Subject) -> list[Row]:
    """A node's features are its name's embedding, so this draws names."""
    draw = _drawing(
        [name for example in subject.model.splits.train for name in example.graph.nodes],
        subject.seed,
    )
    graphs = (
        Graph(tuple(draw() for _ in example.graph.nodes), example.graph.edges)
        for example in subject.examples
    )
    return _with_tokens(rows, subject.tokens_from(graphs))


def random_relations(rows: list[Row], subject: Subject) -> list[Row]:
    draw = _drawing(
        [edge[1] for example in subject.model.splits.train for edge in example.graph.edges],
        subject.seed,
    )
    graphs = (
        Graph(
            example.graph.nodes,
            tuple((head, draw(), tail) for head, _, tail in example.graph.edges),
        )
        for example in subject.examples
    )
    return _with_tokens(rows, subject.tokens_from(graphs))


def random_edges(rows: list[Row], subject: Subject) -> list[Row]:
    rng = np.random.default_rng(subject.seed)

    def rewire(graph: Graph) -> Graph:
        ends = [rng.choice(len(graph.nodes), 2, replace=len(graph.nodes) < 2) for _ in graph.edges]
        edges = (
            (int(head), edge[1], int(tail))
            for (head, tail), edge in zip(ends, graph.edges, strict=True)
        )
        return Graph(graph.nodes, tuple(edges))

    return _with_tokens(
        rows, subject.tokens_from(rewire(example.graph) for example in subject.examples)
    )


def _drawing(pool: list[str], seed: int) -> Callable[[], str]:
    rng = np.random.default_rng(seed)

    def draw() -> str:
        if not pool:
            raise WorkbenchError(
                "The training graphs have no nodes or edges to draw random ones from."
            )
        return pool[rng.integers(len(pool))]

    return draw


INTERVENTIONS: dict[str, tuple[Intervention, str]] = {
    "real": (real, "no change"),
    "mean_token": (mean_token, "the mean token of the training split"),
    "shuffle_token": (shuffle_token, "another example's token"),
    "graph_swap": (graph_swap, "the token recomputed from another example's graph"),
    "zero_token": (zero_token, "a token of zeros"),
    "scale": (scale, "the token halved"),
    "scale_word": (scale_word, "the token rescaled to the median word's norm"),
    "residual": (residual, "the token moved 10 times as far from the mean token"),
    "random_nodes": (random_nodes, "node features drawn from training nodes"),
    "random_edges": (random_edges, "edges rewired inside the graph"),
    "random_relations": (random_relations, "edge features drawn from training edges"),
}
_WITH_FACTOR = re.compile(r"(scale|residual)_(-?\d+(?:\.\d+)?)")


def find_intervention(name: str) -> Intervention:
    """By name, or as in "scale_2" and "residual_100" with a factor of one's own."""
    if match := _WITH_FACTOR.fullmatch(name):
        return partial(scale if match[1] == "scale" else residual, factor=float(match[2]))
    if name not in INTERVENTIONS:
        raise unknown_name("intervention", name, INTERVENTIONS)
    return INTERVENTIONS[name][0]


def condition_name(intervention: str, *, text: bool) -> str:
    return intervention if text else NO_TEXT + intervention
