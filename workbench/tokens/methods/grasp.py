"""GraSP: attention along edges, steered by the question, and a token for each entity."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch_geometric.utils import scatter, softmax

from workbench.tokens.encoders import standardiser
from workbench.tokens.features import Features
from workbench.tokens.network import Blueprint, Output, TokenNetwork
from workbench.tokens.poolers import EveryNode, Pooled

_DROPOUT = 0.1
# Rows of the relation table. Each relation of the training graphs then has two: forwards, and back.
UNSEEN, SHORTCUT, _FIRST_RELATION = 0, 1, 2


def shortcuts(edge_index: Int[Tensor, "2 edge"], nodes: int) -> Int[Tensor, "2 shortcut"]:
    """A loop at each node, and an edge between nodes that are two hops apart and not linked."""
    neighbours: list[set[int]] = [set() for _ in range(nodes)]
    for head, tail in edge_index.T.tolist():
        neighbours[head].add(tail)
        neighbours[tail].add(head)
    pairs = [
        (node, far)
        for node, near in enumerate(neighbours)
        for far in sorted({far for middle in near for far in neighbours[middle]} - near | {node})
    ]
    return edge_index.new_tensor(pairs).reshape(-1, 2).T


class QuestionAttention(nn.Module):
    """One layer. The same map scores both ends: the question with the target, the source with the relation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(2 * width, width)
        self.message = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(
        self,
        states: Float[Tensor, "node width"],
        questions: Float[Tensor, "node width"],
        edge_index: Int[Tensor, "2 edge"],
        relations: Float[Tensor, "edge width"],
    ) -> Float[Tensor, "node width"]:
        source, target = edge_index
        wanted = self.score(torch.cat([questions, states], dim=1))[target]
        offered = self.score(torch.cat([states[source], relations], dim=1))
        weights = softmax((wanted * offered).sum(dim=1), target, num_nodes=len(states))
        messages = self.dropout(weights)[:, None] * self.message(states)[source]
        return (scatter(messages, target, dim_size=len(states)) + self.bias).relu()


class Grasp(TokenNetwork):
    reads = ("graph", "question")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        settings = blueprint.settings
        width, hidden = settings.width, settings.projector_width
        names = sorted({edge[1] for one in blueprint.training_examples for edge in one.graph.edges})
        self.relation_ids = {name: _FIRST_RELATION + 2 * place for place, name in enumerate(names)}
        self.relations = nn.Embedding(_FIRST_RELATION + 2 * len(names), width)
        self.node_scaling = standardiser(blueprint.text_width, settings)
        self.question_scaling = standardiser(blueprint.text_width, settings)
        self.inputs = nn.Linear(blueprint.text_width, width)
        self.layers = nn.ModuleList(QuestionAttention(width) for _ in range(settings.layers))
        self.pooler = EveryNode(width, settings.slots, blueprint.text_width)
        self.projector = nn.Sequential(
            nn.Linear(width, hidden),
            nn.Tanh(),
            nn.Dropout(_DROPOUT),
            nn.Linear(hidden, blueprint.lm_width),
        )
        self.ordered_slots = False

    def edges(self, features: Features) -> tuple[Int[Tensor, "2 edge"], Int[Tensor, " edge"]]:
        """The graphs' edges, their reverses and the shortcuts, and each one's row in the table."""
        given, added = features.edge_index, shortcuts(features.edge_index, len(features.nodes))
        forwards = [self.relation_ids.get(name, UNSEEN) for name in features.relation_names]
        backwards = [UNSEEN if row == UNSEEN else row + 1 for row in forwards]
        rows = given.new_tensor([*forwards, *backwards, *[SHORTCUT] * added.shape[1]])
        return torch.cat([given, given.flip(0), added], dim=1), rows

    def encode(self, features: Features) -> tuple[Pooled, Output]:
        edge_index, rows = self.edges(features)
        states = self.inputs(self.node_scaling(features.nodes))
        questions = self.inputs(self.question_scaling(features.questions))[features.owner]
        for layer in self.layers:
            states = layer(states, questions, edge_index, self.relations(rows))
        stages = {"node_features": features.mean_pool(features.nodes)}
        return self.pooler(states, features), Output(stages, {})
