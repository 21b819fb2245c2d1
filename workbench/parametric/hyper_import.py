"""Open a checkpoint of DyP-RAG's own code (github.com/Trae1ounG/DyPRAG) as a hypernetwork."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError, preview
from workbench.core.files import PathLike
from workbench.lm.internals import lora_layout
from workbench.lm.model import LanguageModel, check_lm
from workbench.parametric.factor_networks import Published, Target, layer_and_projection
from workbench.parametric.hypernetwork import Hypernetwork
from workbench.store.foreign import read_tensors

_UPSTREAM_PASSAGE_TOKENS = 3000
# Upstream registers each layer twice, and so saves it under two names.
_SECOND_NAME = re.compile(r"([AB])_hypernet\.linear([12])\.")


def import_dyprag(checkpoint: PathLike, lm: LanguageModel) -> Hypernetwork:
    """Open a hypernetwork that DyP-RAG's own `train_dyprag.py` saved.

    This follows DyP-RAG's source, and has not met a published checkpoint.

    Args:
        checkpoint: A file such as `epoch_0.pt`. No code in it is run.
        lm: The language model that it was trained for. The file does not name it, so only shapes
            are checked.

    Returns:
        A `Hypernetwork` of the published form. As in DyP-RAG, its updates are not scaled by alpha
        over rank, and a question's adapters are merged by "average_factors". It does not know its
        training passages, so keep those out of your tests yourself.

    Example:
        >>> network = wb.adapters.import_dyprag("epoch_0.pt", lm)  # doctest: +SKIP
        >>> dynamic = network.adapters(wb.load_data("demo")[:8].passages)  # doctest: +SKIP
    """
    check_lm(lm)
    path = Path(checkpoint).expanduser()
    weights = _weights(path)
    shapes = lora_layout(lm, "ffn", 1, 1).shapes
    keys = {
        _key(module, stage, side) for module in shapes for stage in ("pre", "post") for side in "AB"
    }
    for problem, names in (("lacks", keys - weights.keys()), ("also has", weights.keys() - keys)):
        if names:
            raise WorkbenchError(
                f"{path} is not for the FFN of {lm.name}: it {problem} {preview(sorted(names), 2)}."
            )
    some = next(iter(shapes))
    values, hidden = weights[_key(some, "post", "A")].shape
    rank = max(1, values // shapes[some][0])
    with torch.device("meta"):
        targets = {module: Target(*shape, rank, 1.0) for module, shape in shapes.items()}
        network = Published(targets, lm.width, hidden)
    network.to_empty(device=lm.device)
    for stage, stacks in (("pre", network.first), ("post", network.second)):
        for number, ((modules, _), stack) in enumerate(zip(network.sizes, stacks, strict=True)):
            for module, ours in zip(modules, stack.detach(), strict=True):
                theirs = weights[key := _key(module, stage, "AB"[number % 2])]
                if theirs.shape != ours.shape:
                    raise WorkbenchError(
                        f"{path} was trained for another model than {lm.name}: {key} is "
                        f"{list(theirs.shape)}, where it needs {list(ours.shape)}."
                    )
                ours.copy_(theirs)
    return Hypernetwork(lm, network, (), _UPSTREAM_PASSAGE_TOKENS, "average_factors")


def _key(module: str, stage: str, side: str) -> str:
    layer, projection = layer_and_projection(module)
    return f"projector.{projection.split('.')[-1]}_{layer}.projector.{stage}_{side}_linear.weight"


def _weights(path: Path) -> dict[str, Tensor]:
    stored = read_tensors(path).get("model_state_dict")
    if not isinstance(stored, Mapping):
        raise WorkbenchError(f"{path} is not a DyP-RAG checkpoint: it has no 'model_state_dict'.")
    weights: dict[str, Tensor] = {}
    for key, value in stored.items():
        if not (isinstance(value, Tensor) and value.ndim == 2 and value.isfinite().all()):
            raise WorkbenchError(f"In {path}, {key} is not a matrix of finite numbers.")
        name = _SECOND_NAME.sub(
            lambda match: f"{'pre' if match[2] == '1' else 'post'}_{match[1]}_linear.", str(key)
        )
        if not torch.equal(weights.setdefault(name, value), value):
            raise WorkbenchError(f"{path} holds two different values for {name}.")
    return weights
