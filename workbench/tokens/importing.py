"""Read a checkpoint of the original G-Retriever code, running nothing from it and checking every key."""

import re
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError, preview
from workbench.core.files import PathLike
from workbench.data.dataset import Splits, as_dataset
from workbench.data.records import Example
from workbench.lm.internals import prompter_of
from workbench.lm.model import LanguageModel, check_lm
from workbench.store.foreign import read_tensors
from workbench.tokens.runs import untrained_model
from workbench.tokens.settings import PAPER_TEXT_ENCODER, Settings
from workbench.tokens.trained_model import GraphModel
from workbench.tokens.upstream_models import upstream_settings

_RENAMED = (
    (r"graph_encoder\.bns\.(\d+)\.", r"encoder.norms.\1.module."),
    (r"graph_encoder\.", "encoder."),
    (r"W_q\.", "conditioning."),
    (r"prompt_const$", "prompt_vector"),
    (r"const$", "vector"),
    # Older PyTorch Geometric stored GAT's one linear layer under two names.
    (r"(encoder\.convs\.\d+)\.lin_(?:src|dst)\.", r"\1.lin."),
)
_LORA = re.compile(r"model\.base_model\.model\.(.+)\.lora_([AB])\.default\.weight")


def import_g_retriever(
    checkpoint: PathLike,
    lm: LanguageModel,
    data: Iterable[Example] | Splits,
    *,
    text_encoder: PathLike = PAPER_TEXT_ENCODER,
    stage_1: PathLike | None = None,
) -> GraphModel:
    """Open a checkpoint of G-Retriever's code, or of Di Francesco et al.'s, as a model to audit.

    No code in the file is run, and every key and shape must fit. This has not met a published
    checkpoint, so check that the audit's `real` score is the one that you measured with that code.

    Args:
        checkpoint: The .pth file. The `model_name` in its config decides the architecture.
        lm: The language model that it was trained for, loaded with `prompt="g-retriever"`.
        data: The examples, with the split that it was trained on. Load them with `upstream=True` or
            from a folder of splits, or pass the result of `data.split()` on such data.
        text_encoder: The name or folder of the Sentence Transformers model that embedded its nodes,
            edges and questions.
        stage_1: For a two-stage checkpoint, the file that holds its graph network, which
            `ALIGN_CKPT` named in training.

    Returns:
        A model like those of `wb.train`, with an empty `history`.

    Example:
        >>> lm = wb.load_model("meta-llama/Llama-2-7b-hf", prompt="g-retriever")  # doctest: +SKIP
        >>> data = wb.load_data("train_dev.tsv", upstream=True)  # doctest: +SKIP
        >>> model = wb.import_g_retriever("checkpoint_best.pth", lm, data)  # doctest: +SKIP
    """
    check_lm(lm)
    if prompter_of(lm).style != "g-retriever":
        raise WorkbenchError(
            "The checkpoint was trained with upstream's prompt: load the model with prompt='g-retriever'."
        )
    if not isinstance(data, Splits):
        data = as_dataset(data)
        if not {"train", "test"} <= {example.split for example in data}:
            raise WorkbenchError(
                "The data must have the checkpoint's own train and test splits, or training examples would be "
                "audited. Load it with upstream=True, or from a folder of splits."
            )
    path = Path(checkpoint).expanduser()
    content = _read(path)
    weights: Any = content.get("model")
    config: Any = content.get("config")
    is_checkpoint = isinstance(config, Namespace) and isinstance(weights, Mapping)
    settings = upstream_settings(path, config) if is_checkpoint else {}
    if not is_checkpoint or "projector.0.weight" not in weights:
        raise WorkbenchError(
            f"{path} is not a G-Retriever checkpoint: it needs 'config', and 'model' with a projector."
        )
    if (settings["method"] == "two-stage") != (stage_1 is not None):
        raise WorkbenchError(
            f"{path} is not a two-stage checkpoint, so leave stage_1= out."
            if stage_1
            else f"{path} lacks its frozen encoder. Pass the file that ALIGN_CKPT named as stage_1=."
        )
    if stage_1 is not None:
        # The checkpoint's own batch-norm statistics count, as they went on adapting in stage 2.
        weights = {**_first_stage(Path(stage_1).expanduser()), **weights}
    settings |= {
        "text_encoder": str(text_encoder),
        "projector_width": len(weights["projector.0.weight"]),
        "lora": any(map(_LORA.fullmatch, weights)),
    }
    model = untrained_model(Settings(**settings), lm, data)
    if model._reads and config.gnn_in_dim != model._text_encoder.width:
        raise WorkbenchError(
            f"{path} reads embeddings of width {config.gnn_in_dim}, "
            f"but {text_encoder} gives {model._text_encoder.width}."
        )
    state, wanted = _our_state(path, dict(weights), model), model.network.state_dict()
    for problem, keys in (
        ("has unexpected keys", state.keys() - wanted.keys()),
        ("lacks", wanted.keys() - state.keys()),
        (
            f"does not fit {lm.name} and its own config in",
            {key for key in state.keys() & wanted.keys() if state[key].shape != wanted[key].shape},
        ),
    ):
        if keys:
            raise WorkbenchError(f"{path} {problem} {preview(sorted(keys))}.")
    model.network.load_state_dict(state)
    return model


def _read(path: Path) -> Mapping[str, Any]:
    with torch.serialization.safe_globals([Namespace]):
        return read_tensors(path)


def _first_stage(path: Path) -> dict[str, Tensor]:
    content = _read(path)
    parts = {name: content.get(name) for name in ("graph_encoder", "W_q")}
    if not all(isinstance(part, Mapping) for part in parts.values()):
        raise WorkbenchError(f"{path} is not a stage-1 file: it needs 'graph_encoder' and 'W_q'.")
    return {f"{name}.{key}": value for name in parts for key, value in content[name].items()}


def _our_state(path: Path, weights: dict[str, Tensor], model: GraphModel) -> dict[str, Tensor]:
    # Upstream saves the frozen word embeddings by accident, which lets us check the base model.
    if (words := weights.pop("word_embedding.weight", None)) is not None:
        ours = model.lm.hf_model.get_input_embeddings().weight.detach().float().cpu()
        if words.shape != ours.shape or (words.float() - ours).norm() > 0.01 * ours.norm():
            raise WorkbenchError(
                f"{path} was trained with other word embeddings than those of {model.lm.name}."
            )
    state: dict[str, Tensor] = {}
    lora = {}
    for key, value in weights.items():
        if match := _LORA.fullmatch(key):
            lora[match[1], match[2]] = value
        elif not key.endswith("rotary_emb.inv_freq"):
            for pattern, replacement in _RENAMED:
                key = re.sub(f"^{pattern}", replacement, key)
            if key in state and not torch.equal(state[key], value):
                raise WorkbenchError(f"{path} holds two different values for {key}.")
            state[key] = value
    if model._lora_layout is not None:
        shapes = {
            (module, side): factor.shape
            for module, update in model._lora_layout.factors(model._lora_layout.initial(0)).items()
            for side, factor in zip("AB", update[:2], strict=True)
        }
        if shapes != {key: value.shape for key, value in lora.items()}:
            raise WorkbenchError(
                f"The LoRA in {path} is not of rank 8 on every query and value projection of {model.lm.name}."
            )
        state["lora"] = torch.cat([lora[key].float().flatten() for key in shapes])
    return state
