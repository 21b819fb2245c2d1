"""Examples as the tensors that a token network reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import to_dense_batch

from workbench.data.embeddings import Embed
from workbench.data.evidence import GRAPH, Evidence
from workbench.data.records import Example, Graph


@dataclass(frozen=True)
class Features:
    """A batch of graphs as one disjoint graph, and each example's question."""

    nodes: Float[Tensor, "node text_width"]
    edge_index: Int[Tensor, "2 edge"]
    edges: Float[Tensor, "edge text_width"]
    owner: Int[Tensor, " node"]
    questions: Float[Tensor, "example text_width"]
    # A number fixed by each graph's content, for draws that must not depend on the batch.
    seeds: tuple[int, ...]
    # Each example's passages, padded, and which of them are real. None if the evidence is a graph.
    passages: (
        tuple[Float[Tensor, "example slot text_width"], Bool[Tensor, "example slot"]] | None
    ) = None
    node_names: tuple[str, ...] = ()
    relation_names: tuple[str, ...] = ()
    question_texts: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.questions)

    def mean_pool(self, states: Float[Tensor, "node width"]) -> Float[Tensor, "example width"]:
        """Zeros for an empty graph. The explicit size keeps one at the end from vanishing."""
        return global_mean_pool(states, self.owner, size=len(self))


def texts_of(examples: Iterable[Example], evidence: Evidence) -> list[str]:
    """Every distinct text that the features of these examples need."""
    texts = []
    for example in examples:
        texts.append(example.question)
        if evidence is GRAPH:
            texts += [*example.graph.nodes, *(relation for _, relation, _ in example.graph.edges)]
        else:
            texts += [passage.text for passage in example.passages]
    return list(dict.fromkeys(texts))


def featurize(
    examples: Sequence[Example], encoder: Embed, device: torch.device, evidence: Evidence = GRAPH
) -> Features:
    """Only the given kind of evidence is embedded."""

    def embed(texts: list[str]) -> Tensor:
        return torch.from_numpy(encoder(texts)).to(device)

    def indices(values: list[int] | list[tuple[int, int]]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    graphs = [example.graph if evidence is GRAPH else Graph() for example in examples]
    starts = accumulate((len(graph.nodes) for graph in graphs), initial=0)
    ends = [
        (start + head, start + tail)
        for graph, start in zip(graphs, starts, strict=False)
        for head, _, tail in graph.edges
    ]
    relations = [relation for graph in graphs for _, relation, _ in graph.edges]
    passages = None
    if evidence is not GRAPH:
        passages = to_dense_batch(
            embed([passage.text for example in examples for passage in example.passages]),
            indices([line for line, example in enumerate(examples) for _ in example.passages]),
            batch_size=len(examples),
        )
    return Features(
        nodes=embed([name for graph in graphs for name in graph.nodes]),
        edge_index=indices(ends).reshape(-1, 2).T,
        edges=embed(relations),
        owner=indices([line for line, graph in enumerate(graphs) for _ in graph.nodes]),
        questions=embed([example.question for example in examples]),
        seeds=tuple(int(GRAPH.key(example)[:15], 16) for example in examples),
        passages=passages,
        node_names=tuple(name for graph in graphs for name in graph.nodes),
        relation_names=tuple(relations),
        question_texts=tuple(example.question for example in examples),
    )
