"""AMAR: three retrieved lists, aligned with each other and gated by the question. And AGE on it."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from workbench.core.errors import WorkbenchError
from workbench.tokens.encoders import standardiser
from workbench.tokens.features import Features
from workbench.tokens.methods.age import Age
from workbench.tokens.network import Blueprint, Output, TokenNetwork
from workbench.tokens.poolers import Pooled

Rows = Float[Tensor, "example row width"]
Lists = tuple[list[str], list[str], list[str]]


def retrieved_lists(features: Features, count: int) -> list[Lists]:
    """Each example's entities, relations and triples that are most like its question, best first.

    A triple's likeness is the sum of its three parts'. A list that is too short is repeated.
    """
    heads, tails = features.edge_index.tolist()
    owners, names = features.owner.tolist(), features.node_names
    questions = features.questions[features.owner]
    by_node = torch.cosine_similarity(features.nodes, questions).tolist()
    by_edge = torch.cosine_similarity(features.edges, questions[heads]).tolist()
    scored: list[list[dict[str, float]]] = [[{}, {}, {}] for _ in range(len(features))]
    for line, name, likeness in zip(owners, names, by_node, strict=True):
        scored[line][0][name] = likeness
    edges = zip(heads, features.relation_names, tails, by_edge, strict=True)
    for head, relation, tail, likeness in edges:
        _, relations, triples = scored[owners[head]]
        relations[relation] = likeness
        triple = f"{names[head]} {relation} {names[tail]}"
        triples[triple] = by_node[head] + likeness + by_node[tail]

    def best(likeness: dict[str, float]) -> list[str]:
        ranked = sorted(likeness, key=lambda text: (-likeness[text], text)) or [""]
        return [ranked[place % len(ranked)] for place in range(count)]

    return [(best(nodes), best(relations), best(triples)) for nodes, relations, triples in scored]


def _bottleneck(width: int, divisor: int) -> nn.Sequential:
    hidden = max(1, width // divisor)
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class AlignedLists(nn.Module):
    """`own_subgraphs` says that the caller gives the third list's rows, in place of the triples'."""

    def __init__(self, blueprint: Blueprint, *, own_subgraphs: bool = False) -> None:
        super().__init__()
        settings, width = blueprint.settings, blueprint.lm_width
        if width % settings.heads:
            raise WorkbenchError(
                f"AMAR attends at the model's width ({width}), so heads ({settings.heads}) must divide it."
            )
        self.vocabulary, self.count = blueprint.words, settings.retrieved
        self.readers = nn.ModuleList(
            nn.Sequential(standardiser(width, settings), _bottleneck(width, 16))
            for _ in range(2 if own_subgraphs else 3)
        )
        self.attentions = nn.ModuleList(
            nn.MultiheadAttention(width, settings.heads, batch_first=True) for _ in range(4)
        )
        self.question_reader = _bottleneck(width, 2)
        self.gates = nn.ModuleList(_bottleneck(width, 2) for _ in range(3))

    def embedded(self, features: Features) -> list[Rows]:
        """For each list, its texts' mean input embeddings. An empty graph gives zeros."""
        lists = list(zip(*retrieved_lists(features, self.count), strict=True))
        return [
            torch.stack([self._mean_piece(text) for row in texts for text in row])
            .unflatten(0, (len(features), self.count))
            .to(features.questions)
            for texts in lists[: len(self.readers)]
        ]

    def read(self, embedded: Sequence[Rows]) -> list[Rows]:
        return [
            reader(rows.flatten(0, 1)).view_as(rows)
            for reader, rows in zip(self.readers, embedded, strict=True)
        ]

    def aligned(
        self,
        entities: Rows,
        relations: Rows,
        subgraphs: Rows,
        present: Bool[Tensor, "example row"] | None = None,
    ) -> list[Rows]:
        """`present` marks the subgraph rows that are not padding."""

        def attend(number: int, asking: Rows, asked: Rows, mask: Tensor | None = None) -> Rows:
            hidden = None if mask is None else ~mask
            attention = self.attentions[number]
            return attention(asking, asked, asked, key_padding_mask=hidden, need_weights=False)[0]

        return [
            attend(0, entities, entities),
            attend(1, relations, relations),
            attend(2, entities, subgraphs, present) + attend(3, relations, subgraphs, present),
        ]

    def gated(self, aligned: Sequence[Rows], features: Features) -> Rows:
        """All three lists in a row, each item scaled by how well it fits the question."""
        pieces = [self.vocabulary.pieces(text).to(aligned[0]) for text in features.question_texts]
        lengths = [len(question) for question in pieces]
        words, lists = self.question_reader(torch.cat(pieces)), []
        for gate, rows in zip(self.gates, aligned, strict=True):
            # The mean of the dot products with the question's words is the dot product with their mean.
            asked = torch.stack([_mean(part) for part in gate(words).split(lengths)])
            lists.append(rows * (gate(rows) @ asked[..., None]).sigmoid())
        return torch.cat(lists, dim=1)

    def _mean_piece(self, text: str) -> Float[Tensor, " width"]:
        return _mean(self.vocabulary.pieces(text))


def _mean(rows: Float[Tensor, "row width"]) -> Float[Tensor, " width"]:
    return rows.sum(dim=0) / max(1, len(rows))


class Amar(TokenNetwork):
    reads = ("graph", "question")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.lists = AlignedLists(blueprint)
        # The gated rows are the tokens.
        self.projector = nn.Sequential(nn.Identity())
        self.picks_nodes = True

    def encode(self, features: Features) -> tuple[Pooled, Output]:
        embedded = self.lists.embedded(features)
        aligned = self.lists.aligned(*self.lists.read(embedded))
        stages = {"node_features": torch.cat(embedded, dim=1).mean(dim=1)}
        return Pooled.full(self.lists.gated(aligned, features)), Output(stages, {})


class AgeOnAmar(Age):
    """AGE's token for each node stands in for AMAR's subgraph texts."""

    reads = ("graph", "question")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.lists = AlignedLists(blueprint, own_subgraphs=True)
        self.ordered_slots = True

    def complete(self, tokens: Tensor, pooled: Pooled, features: Features) -> Tensor:
        entities, relations = self.lists.read(self.lists.embedded(features))
        aligned = self.lists.aligned(entities, relations, tokens, pooled.mask)
        return self.at_token_norm(self.lists.gated(aligned, features))
