"""Open a language model: by its name or folder, or one that the user has loaded."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from workbench.core.arguments import python_number
from workbench.core.errors import WorkbenchError, check_choice, first_line, warn
from workbench.core.files import PathLike
from workbench.core.hub import cached_revision, full_name
from workbench.core.workers import default_device
from workbench.lm import casting
from workbench.lm.anatomy import GivenPaths, Paths, checked_paths
from workbench.lm.checkpoints import Checkpoint
from workbench.lm.load_check import inspect_model
from workbench.lm.model import LanguageModel
from workbench.lm.model_identity import skips_soft_cap
from workbench.lm.peft_models import unwrapped
from workbench.lm.precision import DTYPES, read_in_best_dtype, warn_of_adopted
from workbench.lm.prompts import StartToken
from workbench.lm.quantised import batch_caution, is_quantised, keep_differentiable
from workbench.lm.sample import measure_rounding, rounding_caution, sample_log_probabilities


def load_model(
    model: PathLike | nn.Module,
    *,
    tokenizer: Any = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    prompt: str = "auto",
    start_token: StartToken = "auto",
    device_map: str | Mapping[str, Any] | None = None,
    gradient_checkpointing: bool = False,
    revision: str | None = None,
    paths: GivenPaths | None = None,
) -> LanguageModel:
    """Open a decoder-only language model, and check on a short text what it supports.

    Args:
        model: The Hugging Face hub name or the folder of a model or of a PEFT adapter. Or a model
            that you have loaded, which may be a `PeftModel` or quantised. That is left as it is,
            unless you give `device` or `dtype`.
        tokenizer: Needed with a loaded model. Otherwise the model's own is the default.
        device: Where to run it, such as "cpu" or "cuda:1". By default a GPU, if there is one.
        dtype: "float32", "bfloat16" or "float16". The default is bfloat16 on a GPU that has it, if
            that changes a token's log-probability by at most 0.1 nats, and else float32. A coarser
            choice gives a warning.
        prompt: How a question is put to the model. "chat" uses its chat template, and "plain" the
            words "Question:" and "Answer:". "auto" is "chat" if the tokenizer has a template, and
            else "plain". "g-retriever" is the prompt of G-Retriever's code.
        start_token: True adds the start token to every input that lacks it, and False to none.
            "auto" adds it to the plain prompt, follows the template in a chat, and follows the
            tokenizer for text that is used verbatim.
        device_map: Passed to Transformers, such as "auto" to spread a large model over several
            GPUs.
        gradient_checkpointing: Train more slowly, in less memory.
        revision: A branch, tag or commit on the hub, such as Pythia's "step1000".
        paths: Module paths for parts of the model that are not found, or are not the ones you mean.
            The keys "blocks" and "final_norm" take paths in the model. "attention",
            "attention_out", "query_value", "ffn_inputs", "ffn_down" and "ffn_out" take paths in a
            block.

    Returns:
        A `LanguageModel`, which other functions take as `lm`. It has `run`, `hooks`, `lens`,
        `sites` and `hf_model`.

    Example:
        >>> lm = wb.load_model("EleutherAI/pythia-70m")
        >>> lm.run([wb.Row(question="What is the capital of Japan?", answer="Tokyo")])
    """
    if dtype is not None:
        dtype = str(dtype).removeprefix("torch.")
        check_choice("dtype", dtype, DTYPES)
    if device_map is not None and (device is not None or isinstance(model, nn.Module)):
        raise WorkbenchError(
            "device_map= places a model as it is read, so it takes neither device= nor a loaded model."
        )
    chosen = None if dtype is None else DTYPES[dtype]
    prompting = {"prompt": prompt, "start_token": python_number(start_token)}
    given = checked_paths(paths)
    if isinstance(model, nn.Module):
        if revision is not None:
            raise WorkbenchError("revision= needs a hub name, not a loaded model.")
        # Hooks need the model that `torch.compile` wraps.
        hf_model = unwrapped(getattr(model, "_orig_mod", model))
        lm = _adopted(hf_model, tokenizer, device, chosen, prompting, given)
    else:
        source = Checkpoint(full_name(model), revision)
        lm = _read(source, tokenizer, _pick_device(device), chosen, device_map, prompting, given)
        if prompt == "auto" and not lm._prompter.knows_turn_end:
            warn(
                f"{lm.name} has a chat template but does not list its end of turn as an end token, as is the case "
                "for base models. If it is one, pass prompt='plain'; if not, prompt='chat'."
            )
    lm.gradient_checkpointing = gradient_checkpointing
    for caution in filter(None, [rounding_caution(lm), batch_caution(lm.hf_model, lm.name)]):
        warn(caution)
    return lm


def _adopted(
    hf_model: Any,
    tokenizer: Any,
    device: str | torch.device | None,
    dtype: torch.dtype | None,
    prompting: dict[str, Any],
    paths: Paths,
) -> LanguageModel:
    name = _name_of_loaded(hf_model, tokenizer)
    if dtype is not None and is_quantised(hf_model):
        raise WorkbenchError(
            "A quantised model cannot be cast. Leave dtype= out, and give it to from_pretrained."
        )
    # Before anything is moved or cast, so that a refused model is left as it was.
    lm = LanguageModel(hf_model, tokenizer, name=name, **prompting)
    keep_differentiable(hf_model)
    if device is not None:
        hf_model.to(_pick_device(device))
    if dtype is not None and skips_soft_cap(hf_model):
        hf_model.set_attn_implementation("eager")
    exact = None
    if dtype not in (None, torch.float32) and lm.dtype == torch.float32:
        exact = sample_log_probabilities(lm, hf_model)
    if dtype is not None:
        casting.cast(hf_model, dtype)
    if device is not None or dtype is not None:
        lm = LanguageModel(hf_model, tokenizer, name=name, **prompting)
    inspect_model(lm, paths)
    measure_rounding(lm, exact)
    warn_of_adopted(lm, dtype)
    return lm


def _read(
    source: Checkpoint,
    tokenizer: Any,
    device: torch.device,
    dtype: torch.dtype | None,
    device_map: Any,
    prompting: dict[str, Any],
    paths: Paths,
) -> LanguageModel:
    def read(dtype: torch.dtype) -> LanguageModel:
        hf_model = source.model(dtype, device, device_map)
        words = source.tokenizer() if tokenizer is None else tokenizer
        lm = LanguageModel(hf_model, words, name=source.name, **prompting)
        lm._revision = cached_revision(source.name, source.revision)
        lm._asked_revision = source.revision or ""
        inspect_model(lm, paths)
        return lm

    def read_float32() -> Any:
        return source.model(torch.float32, torch.device("cpu"), None)

    return read_in_best_dtype(read, read_float32, dtype, device)


def _name_of_loaded(model: Any, tokenizer: Any) -> str:
    if tokenizer is None:
        raise WorkbenchError(
            "A loaded model needs its tokenizer: wb.load_model(model, tokenizer=...)."
        )
    if not isinstance(model, PreTrainedModel) or model.get_output_embeddings() is None:
        raise WorkbenchError(
            f"{type(model).__name__} has no language-model head. Load it with AutoModelForCausalLM."
        )
    return str(model.config.name_or_path or type(model).__name__)


def _pick_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return default_device()
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise WorkbenchError(
            f"The device {str(device)!r} cannot be used: {first_line(error)}"
        ) from error
