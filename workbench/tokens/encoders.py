"""G-Retriever's three graph encoders. As upstream, only the transformer reads edge features."""

from jaxtyping import Float
from torch import Tensor, nn
from torch_geometric.nn import BatchNorm, GATConv, GCNConv, TransformerConv

from workbench.tokens.features import Features
from workbench.tokens.settings import Settings


class GraphEncoder(nn.Module):
    """Message passing from head to tail, with batch norm and ReLU between layers."""

    def __init__(self, settings: Settings, node_width: int, edge_width: int) -> None:
        super().__init__()
        self.width = settings.width
        self.ends_in_relu = settings.encoder_relu
        self.node_scaling = standardiser(node_width, settings)
        self.edge_scaling = standardiser(edge_width, settings)
        inputs = [node_width] + [settings.width] * (settings.layers - 1)
        self.convs = nn.ModuleList(_convolution(settings, width, edge_width) for width in inputs)
        self.norms = nn.ModuleList(
            BatchNorm(settings.width, allow_single_element=True) for _ in inputs[1:]
        )

    def forward(self, features: Features) -> Float[Tensor, "node width"]:
        states, relations = self.node_scaling(features.nodes), self.edge_scaling(features.edges)
        for layer, conv in enumerate(self.convs):
            edges = (relations,) if isinstance(conv, TransformerConv) else ()
            states = conv(states, features.edge_index, *edges)
            if layer < len(self.norms):
                states = self.norms[layer](states).relu()
        return states.relu() if self.ends_in_relu else states


def standardiser(width: int, settings: Settings) -> nn.Module:
    """Sentence embeddings share most of their length. This leaves what tells them apart."""
    if not settings.standardise:
        return nn.Identity()
    return BatchNorm(width, affine=False, allow_single_element=True)


def _convolution(settings: Settings, in_width: int, edge_width: int) -> nn.Module:
    if settings.encoder == "gcn":
        return GCNConv(in_width, settings.width)
    if settings.encoder == "gat":
        return GATConv(in_width, settings.width, heads=settings.heads, concat=False)
    return TransformerConv(
        in_width, settings.width // settings.heads, heads=settings.heads, edge_dim=edge_width
    )
