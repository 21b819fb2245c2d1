"""What is particular to AGE: its key nodes, and the gap between its two ways to make a token."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.core.errors import WorkbenchError
from workbench.data.records import Example
from workbench.tokens.features import Features, featurize
from workbench.tokens.methods.age import Age
from workbench.tokens.token_model import traits_of, without_padding


def is_age(model: Any) -> bool:
    return isinstance(getattr(model, "network", None), Age)


def _network_and_features(model: Any, example: Example) -> tuple[Age, Features]:
    if not is_age(model):
        raise WorkbenchError("This applies to a model trained with the method 'age' or 'age-amar'.")
    return model.network.eval(), featurize(
        [example], traits_of(model).text_encoder, model.lm.device
    )


@torch.no_grad()
def training_token(model: Any, example: Example) -> Tensor:
    """The token from the target encoder, which is the one that the language model saw in training."""
    network, features = _network_and_features(model, example)
    output = network.finish(*network.encode(features, as_in_training=True), features)
    return without_padding(output.stages["soft_token"][0].cpu())


def token_gap(inference: Tensor, training: Tensor) -> dict[str, float]:
    """Between each example's two tokens. Collapse makes any cosine high, hence the second measure."""
    distance = (inference - training).norm(dim=1).mean()
    spread = (training - training.mean(dim=0)).norm(dim=1).mean()
    return {
        "cosine": float(torch.cosine_similarity(inference.double(), training.double()).mean()),
        "distance_over_spread": float(distance / spread),
    }


@recorded
@torch.no_grad()
def key_nodes(model: Any, example: Example) -> TableResult:
    """Show which nodes of a graph an AGE model keeps, and how well it reconstructs each node.

    Args:
        model: A model that was trained with the method "age" or "age-amar".
        example: One example with a graph.

    Returns:
        A `TableResult` with a row for each `node`. It says whether that is a `key` node, the
        sampler's `probability` for it, and the `error` of its reconstructed state. `plot()` draws
        the graph.

    Example:
        >>> age = wb.train("age", lm, data, max_steps=2)
        >>> wb.tracing.key_nodes(age, data[0]).to_frame()[["node", "key", "error"]]
    """
    network, features = _network_and_features(model, example)
    graph = example.graph
    if not graph.nodes:
        raise WorkbenchError(f"The graph of {example.id} is empty.")
    found = network.reconstruct(features)
    table = pd.DataFrame(
        {
            "node": graph.nodes,
            "key": found.key[0].tolist(),
            "probability": found.log_p[0].exp().tolist()
            if model.settings.masking == "learned"
            else 1 / len(graph.nodes),
            "error": found.error[0].tolist(),
            "edges": [
                [(relation, tail) for head, relation, tail in graph.edges if head == node]
                for node in range(len(graph.nodes))
            ],
        }
    )
    notes = ("The error is the mean squared distance from the target state.",)
    return TableResult("key_nodes", f"Key nodes: {example.question}", notes, table)
