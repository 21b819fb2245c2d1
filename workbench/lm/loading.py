"""Load a language model, and refuse one that the family table describes wrongly."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from workbench.errors import WorkbenchError, check_choice, first_line, preview, warn
from workbench.files import PathLike
from workbench.hub import cached_revision, full_name, loading_from_hub
from workbench.lm.families import family_of
from workbench.lm.forward import frozen
from workbench.lm.model import LanguageModel
from workbench.workers import default_device

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    model: PathLike | nn.Module,
    *,
    tokenizer: Any = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    prompt: str = "auto",
    device_map: str | Mapping[str, Any] | None = None,
    gradient_checkpointing: bool = False,
) -> LanguageModel:
    """Open a causal language model: a hub name, a folder, or a loaded model with `tokenizer=`.

    The default is a GPU if there is one, in bfloat16 if it has that, and else float32. A loaded
    model stays where and as it is, unless `device` or `dtype` is given. `prompt` is "chat",
    "plain", "auto" for the chat template if the tokenizer has one, or "g-retriever" for upstream's.
    `device_map` is Transformers', such as "auto", and spreads a large model over several GPUs.
    `gradient_checkpointing` makes training slower, and fit in less memory.
    """
    if dtype is not None:
        dtype = str(dtype).removeprefix("torch.")
        check_choice("dtype", dtype, DTYPES)
    if device_map is not None and (device is not None or isinstance(model, nn.Module)):
        raise WorkbenchError(
            "device_map= places a model as it is read, so it takes neither device= nor a loaded model."
        )
    if isinstance(model, nn.Module):
        name, hf_model = _name_of_loaded(model, tokenizer), model
        if device is not None:
            hf_model.to(_pick_device(device))
        if dtype is not None:
            hf_model.to(DTYPES[dtype])
    else:
        name = full_name(model)
        place = _pick_device(device)
        with loading_from_hub(name, "model"):
            hf_model = _read_weights(
                name, DTYPES[dtype] if dtype else _pick_dtype(place), device_map
            )
            hf_model = hf_model.to(place) if device_map is None else hf_model
            tokenizer = AutoTokenizer.from_pretrained(name) if tokenizer is None else tokenizer
    if absent := [key for key, weight in hf_model.named_parameters() if weight.is_meta]:
        raise WorkbenchError(
            f"{preview(absent, 2)} of {name} were offloaded to the CPU or the disk, where they cannot be "
            "hashed or adapted. Use more GPUs, dtype='bfloat16' or a smaller model."
        )
    lm = LanguageModel(hf_model, tokenizer, name=name, prompt=prompt)
    lm.gradient_checkpointing = gradient_checkpointing
    # A model that the user loaded may be of any revision.
    lm._revision = "" if isinstance(model, nn.Module) else cached_revision(name)
    if lm.device.type == "cpu" and lm.dtype != torch.float32 and dtype is None:
        warn(
            f"This model is in {lm.dtype} on the CPU, which can be 200 times slower and rounds away "
            "small differences between tokens. Pass dtype='float32'."
        )
    if prompt == "auto" and not isinstance(model, nn.Module) and not lm._prompter.knows_turn_end:
        warn(
            f"{name} has a chat template but does not list its end of turn as an end token, as is the case for "
            "base models. If it is one, pass prompt='plain'; if not, prompt='chat'."
        )
    _check_wiring(lm)
    return lm


def _name_of_loaded(model: Any, tokenizer: Any) -> str:
    if tokenizer is None:
        raise WorkbenchError(
            "A loaded model needs its tokenizer: wb.load_model(model, tokenizer=...)."
        )
    if hasattr(model, "peft_config"):
        raise WorkbenchError(
            "This is a PEFT model. Pass model.merge_and_unload(), or its base model."
        )
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise WorkbenchError(
            f"{type(model).__name__} has no language-model head. Load it with AutoModelForCausalLM."
        )
    return str(model.config.name_or_path or type(model).__name__)


def _read_weights(name: str, dtype: torch.dtype, device_map: Any) -> Any:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    family_of(config.model_type, name)
    # The fused attention kernels skip Gemma 2's soft cap.
    options = (
        {"attn_implementation": "eager"} if getattr(config, "attn_logit_softcapping", None) else {}
    )
    hf_model, report = AutoModelForCausalLM.from_pretrained(
        name,
        dtype=dtype,
        device_map=device_map,
        output_loading_info=True,
        trust_remote_code=False,
        **options,
    )
    if report["missing_keys"]:
        raise WorkbenchError(
            f"The checkpoint {name} lacks {preview(sorted(report['missing_keys']))}, which would be "
            "filled with random numbers. Is it a causal language model?"
        )
    return hf_model.eval().requires_grad_(False)


def _pick_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return default_device()
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise WorkbenchError(
            f"The device {str(device)!r} cannot be used: {first_line(error)}"
        ) from error


def _pick_dtype(device: torch.device) -> torch.dtype:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


@torch.no_grad()
def _check_wiring(lm: LanguageModel) -> None:
    """The last block's parts must add up to its output, and that output's lens be the logits."""
    seen: dict[str, Tensor] = {}

    def keep(activation: Tensor, hook: Any) -> None:
        seen[hook.name.rsplit(".", 1)[1]] = activation.float()

    with frozen(lm), lm.hooks([(f"blocks.{lm.n_layers - 1}.hook_*", keep)]):
        logits = lm.hf_model(torch.arange(5, 9, device=lm.device)[None]).logits.float()
    if not torch.isfinite(logits).all():
        raise WorkbenchError(
            f"{lm.name} gives NaN or infinite logits in {lm.dtype}. Try dtype='float32'."
        )
    added = (
        seen["hook_resid_pre"].to(seen["hook_attn_out"])
        + seen["hook_attn_out"]
        + seen["hook_mlp_out"]
    )
    tolerance = 1e-4 if lm.dtype == torch.float32 else 3e-2
    for what, ours, theirs in (
        (
            "attention and FFN outputs do not add up to the residual stream",
            added,
            seen["hook_resid_post"],
        ),
        ("lens differs from the logits", lm.lens(seen["hook_resid_post"]), logits),
    ):
        if (ours.to(theirs) - theirs).norm() > tolerance * theirs.norm():
            raise WorkbenchError(
                f"{lm.name} is not built like other {lm.hf_model.config.model_type} models: the last "
                f"layer's {what}. Its analyses would be wrong, so it is not supported."
            )
