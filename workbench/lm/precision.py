"""Choose a model's dtype by its measured error, and say when a user's own choice is a poor one."""

import gc
from collections.abc import Callable
from typing import Any

import torch

from workbench.core.errors import warn
from workbench.core.files import cache_home, caching, is_reachable_cache, write_text
from workbench.core.progress import is_quiet, note
from workbench.lm import casting, cpu_bfloat16
from workbench.lm.backbone import OffloadedError
from workbench.lm.model import LanguageModel
from workbench.lm.model_identity import checkpoint_id, skips_soft_cap
from workbench.lm.sample import COARSE, bfloat16_error, measure_rounding, sample_log_probabilities

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# Up to this many weights, a second copy in float32 is read, which shows the weights' rounding too.
_SMALL_MODEL = 5e8
# With fewer weights, so much of the time goes to other things that bfloat16 is not suggested.
_WORTH_SUGGESTING = 1e8


def read_in_best_dtype(
    read: Callable[[torch.dtype], LanguageModel],
    read_float32: Callable[[], Any],
    dtype: torch.dtype | None,
    device: torch.device,
) -> LanguageModel:
    """The model in `dtype`, or else in the fastest one that is exact enough and fits."""

    def measured(dtype: torch.dtype) -> LanguageModel:
        lm, exact = read(dtype), None
        if dtype != torch.float32 and lm.hf_model.num_parameters() <= _SMALL_MODEL:
            exact = sample_log_probabilities(lm, read_float32())
        measure_rounding(lm, exact)
        return lm

    lm = measured(dtype or _pick_dtype(device))
    if dtype is None and _gains_from_bfloat16(lm):
        _suggest_bfloat16(lm)
    if (
        cpu_bfloat16.is_emulated(lm.device, lm.dtype)
        and lm.hf_model.num_parameters() >= _WORTH_SUGGESTING
    ):
        note(
            f"On this CPU, {lm.dtype} saves memory but no time. Use dtype='float32', which is more "
            "exact, if the model fits in memory that way."
        )
    if dtype is not None or lm._rounding_error <= COARSE:
        return lm
    coarse = lm.dtype
    del lm
    try:
        _free_memory()
        return measured(torch.float32)
    except (torch.OutOfMemoryError, OffloadedError):
        pass  # Out here, the failed attempt's weights are let go.
    _free_memory()
    return measured(coarse)


def warn_of_adopted(lm: LanguageModel, dtype: torch.dtype | None) -> None:
    """For a model that the user loaded, and asked to have in `dtype`."""
    if cpu_bfloat16.is_emulated(lm.device, lm.dtype) and dtype is None:
        warn(
            f"This model is in {lm.dtype} on this CPU, which saves no time and rounds away "
            "small differences between tokens. Pass dtype='float32'."
        )
    changed = casting.changed_buffers(lm.hf_model, lm._stock_buffers)
    if any(casting.is_rounded(changed[key], lm._stock_buffers[key]) for key in changed):
        flaw = "was cast after loading, which rounded its rotary frequencies"
    else:
        flaw = "skips its attention's soft cap" if skips_soft_cap(lm.hf_model) else ""
    if flaw:
        warn(
            f"This model {flaw}, so it differs from the same one loaded by name. To mend that, "
            f"pass dtype={str(lm.dtype).removeprefix('torch.')!r}."
        )


def _gains_from_bfloat16(lm: LanguageModel) -> bool:
    hf_model = lm.hf_model
    return (
        (lm.device.type, lm.dtype) == ("cpu", torch.float32)
        and cpu_bfloat16.is_native()
        and hf_model.num_parameters() >= _WORTH_SUGGESTING
        and not getattr(hf_model, "is_quantized", False)
        # Pythia's logits can be near 1,000, so one sample that passes would not vouch for it.
        and hf_model.config.model_type != "gpt_neox"
    )


def _suggest_bfloat16(lm: LanguageModel) -> None:
    """If it is exact enough. Measuring takes two passes, so only a checkpoint's first load does."""
    tried = cache_home() / "tried-in-bfloat16" / checkpoint_id(lm)
    if is_quiet() or not is_reachable_cache(tried) or tried.exists():
        return
    try:
        error = bfloat16_error(lm)
    except RuntimeError:  # Some models hold float32 values that do not mix with 16-bit weights.
        error = torch.inf
    if error <= COARSE:
        note(
            f"This CPU computes in bfloat16 about twice as fast, and that moves a token's log-probability "
            f"under {lm.name} by only {error:.2g} nats. To use it, load with dtype='bfloat16'."
        )
    with caching():
        write_text(tried, "")


def _pick_dtype(device: torch.device) -> torch.dtype:
    """The dtype to try first."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
