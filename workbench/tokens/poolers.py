"""From node states to one vector for each soft token. A pooler is a class and a table entry."""

from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch_geometric.nn import SAGPooling, TopKPooling, dense_diff_pool, dense_mincut_pool
from torch_geometric.utils import to_dense_adj, to_dense_batch

from workbench.tokens.features import Features

_ALL_NODES = 2**31 - 1


class Pooled(NamedTuple):
    """`loss` is the pooler's own regulariser. `log_weights` is its attention, if it has one."""

    states: Float[Tensor, "example slot width"]
    mask: Bool[Tensor, "example slot"]
    loss: Tensor | float = 0.0
    log_weights: Float[Tensor, " node"] | None = None

    @classmethod
    def full(
        cls, states: Float[Tensor, "example slot width"], loss: Tensor | float = 0.0
    ) -> "Pooled":
        return cls(states, torch.ones_like(states[..., 0], dtype=torch.bool), loss)

    def mean(self, values: Float[Tensor, "example slot any"]) -> Float[Tensor, "example any"]:
        return (values * self.mask[..., None]).sum(dim=1) / self.mask.sum(dim=1, keepdim=True)


def by_graph(
    states: Float[Tensor, "node width"], owner: Tensor, graphs: int
) -> tuple[Tensor, Tensor]:
    """[example, node, width] and its mask, with room for one node even if all graphs are empty."""
    most = max(1, int(owner.bincount(minlength=1).max()))
    return to_dense_batch(states, owner, batch_size=graphs, max_num_nodes=most)


class Pooler(nn.Module):
    """The mean of the nodes: one token."""

    # Whether there is a fixed number of slots, each with a meaning.
    ordered = True

    def __init__(self, width: int, slots: int, text_width: int) -> None:
        super().__init__()
        self.width, self.slots = width, slots

    def extend(self, features: Features) -> Features:
        """The graphs as the encoder should see them."""
        return features

    def forward(self, states: Float[Tensor, "node width"], features: Features) -> Pooled:
        return Pooled.full(features.mean_pool(states)[:, None])


class VirtualNodes(Pooler):
    """Learned nodes, linked both ways to every node of the graph, whose states are the tokens."""

    def __init__(self, width: int, slots: int, text_width: int) -> None:
        super().__init__(width, slots, text_width)
        self.nodes = nn.Parameter(torch.randn(slots, text_width) / text_width**0.5)
        self.edge = nn.Parameter(torch.randn(text_width) / text_width**0.5)

    def extend(self, features: Features) -> Features:
        count, device = len(features.nodes), features.nodes.device
        real = torch.arange(count, device=device).repeat_interleave(self.slots)
        virtual = (
            count
            + features.owner[real] * self.slots
            + torch.arange(self.slots, device=device).repeat(count)
        )
        links = torch.cat([torch.stack([real, virtual]), torch.stack([virtual, real])], dim=1)
        owners = torch.arange(len(features), device=device).repeat_interleave(self.slots)
        return replace(
            features,
            nodes=torch.cat([features.nodes, self.nodes.repeat(len(features), 1)]),
            edge_index=torch.cat([features.edge_index, links], dim=1),
            edges=torch.cat([features.edges, self.edge.expand(links.shape[1], -1)]),
            owner=torch.cat([features.owner, owners]),
        )

    def forward(self, states: Float[Tensor, "node width"], features: Features) -> Pooled:
        return Pooled.full(
            states[-len(features) * self.slots :].view(len(features), self.slots, -1)
        )


class DiffPool(Pooler):
    """Each token is a soft cluster of nodes."""

    cluster = staticmethod(dense_diff_pool)

    def __init__(self, width: int, slots: int, text_width: int) -> None:
        super().__init__(width, slots, text_width)
        self.assign = nn.Linear(width, slots)

    def forward(self, states: Float[Tensor, "node width"], features: Features) -> Pooled:
        dense, mask = by_graph(states, features.owner, len(features))
        clusters, filled = dense.new_zeros(len(features), self.slots, self.width), mask.any(dim=1)
        if not filled.any():
            return Pooled.full(clusters)
        linked = to_dense_adj(
            features.edge_index,
            features.owner,
            batch_size=len(features),
            max_num_nodes=mask.shape[1],
        )
        # Self-loops, because MinCut divides by the degree.
        adjacency = (linked + linked.mT + torch.diag_embed(mask.to(linked))).clamp(max=1)
        clusters[filled], _, *losses = self.cluster(
            dense[filled], adjacency[filled], self.assign(dense[filled]), mask[filled]
        )
        return Pooled.full(clusters, sum(losses))


class MinCutPool(DiffPool):
    cluster = staticmethod(dense_mincut_pool)


class EveryNode(Pooler):
    """A token for each node. An empty graph gets one, from a state of zeros."""

    ordered = False

    def select(self, states: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        return states, features.owner

    def forward(self, states: Float[Tensor, "node width"], features: Features) -> Pooled:
        dense, mask = by_graph(
            *(self.select(states, features) if len(states) else (states, features.owner)),
            len(features),
        )
        mask[:, 0] = True
        return Pooled(dense, mask)


class TopK(EveryNode):
    """A token for each of the best-scoring nodes: at most `slots`, or a `ratio` of them, rounded up."""

    scorer = TopKPooling

    def __init__(self, width: int, slots: int, text_width: int, ratio: float | None = None) -> None:
        super().__init__(width, slots, text_width)
        # PyG takes a ratio of 1 for a count, and would keep one node.
        self.pooling = self.scorer(width, ratio=_ALL_NODES if ratio == 1 else ratio or slots)

    def select(self, states: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        kept, _, _, owner, *_ = self.pooling(states, features.edge_index, batch=features.owner)
        return kept, owner


class SelfAttentionPool(TopK):
    scorer = SAGPooling


class MeanThenSelfAttention(SelfAttentionPool):
    """The mean of all nodes, and then the nodes that self-attention keeps."""

    def forward(self, states: Float[Tensor, "node width"], features: Features) -> Pooled:
        kept, mean = (
            super().forward(states, features),
            Pooled.full(features.mean_pool(states)[:, None]),
        )
        return Pooled(
            torch.cat([mean.states, kept.states], 1), torch.cat([mean.mask, kept.mask], 1)
        )


class RandomNodes(EveryNode):
    """At most `slots` nodes. At inference the graph fixes the draw, so that it has one set of tokens."""

    def select(self, states: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        chosen = []
        for line, seed in enumerate(features.seeds):
            nodes = (features.owner == line).nonzero()[:, 0]
            generator = None if self.training else torch.Generator().manual_seed(seed)
            chosen.append(nodes[torch.randperm(len(nodes), generator=generator)[: self.slots]])
        kept = torch.cat(chosen)
        return states[kept], features.owner[kept]


POOLERS: dict[str, type[Pooler]] = {
    "mean": Pooler,
    "virtual": VirtualNodes,
    "diffpool": DiffPool,
    "mincut": MinCutPool,
    "topk": TopK,
    "sag": SelfAttentionPool,
    "sagM": MeanThenSelfAttention,
    "randk": RandomNodes,
    "nodes": EveryNode,
}
