"""Try the model on a fixed sample of text, to measure what its dtype and any hooks do to it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from workbench.core.errors import warn
from workbench.lm import widening
from workbench.lm.backbone import Backbone
from workbench.lm.forward import frozen

# The most that rounding may move a token's log-probability on average, in nats.
COARSE = 0.1
_SAMPLE = (
    "The old mill stands where two rivers meet, about 12 miles north of the town. It was built in "
    "1846 by a family of weavers, and is now a museum.\nmill | located in | Norway\nQuestion: Who "
    "built the mill, and in which country is it?\nAnswer: A family of weavers built it in Norway."
)


def sample_log_probabilities(
    lm: Backbone, hf_model: Any, *, widened: bool = False
) -> Float[Tensor, " token"]:
    """Of the sample's tokens under `hf_model`, which is `lm`'s own or another reading of it."""
    ids = _sample_ids(lm)
    return _predictions(lm, hf_model, ids, widened)[:-1].gather(1, ids[1:, None])[:, 0]


def depends_on_length(lm: Backbone) -> bool:
    """Whether what follows a token changes its prediction, as under a hook on the last position."""
    ids, widened = _sample_ids(lm), lm.dtype.itemsize < 4
    try:
        whole, *starts = (_predictions(lm, lm.hf_model, ids[:end], widened) for end in (None, 1, 8))
    except (IndexError, RuntimeError):  # The hook was written for other shapes.
        return True
    return any(not torch.allclose(start, whole[: len(start)], atol=1e-2) for start in starts)


def _sample_ids(lm: Backbone) -> Tensor:
    return torch.tensor(lm.tokenizer(_SAMPLE, verbose=False)["input_ids"][: lm._prompter.context])


@torch.no_grad()
def _predictions(
    lm: Backbone, hf_model: Any, ids: Tensor, widened: bool
) -> Float[Tensor, "token vocabulary"]:
    words = hf_model.get_input_embeddings().weight
    with frozen(lm), _in_float32(hf_model) if widened else widening.quickest_kernels(words):
        logits = hf_model(ids[None].to(words.device), use_cache=False).logits[0]
    return logits.cpu().double().log_softmax(dim=-1)


def measure_rounding(lm: Backbone, exact: Tensor | None = None) -> None:
    """Set the model's error in nats a token: against `exact`, or its weights in float32 arithmetic."""
    lm._measured_dtype, lm._rounding_error = lm.dtype, 0.0
    if lm.dtype.itemsize >= 4:
        return
    if exact is None:
        exact = sample_log_probabilities(lm, lm.hf_model, widened=True)
    error = (sample_log_probabilities(lm, lm.hf_model) - exact).abs().mean()
    lm._rounding_error = float(error) if error.isfinite() else torch.inf


def bfloat16_error(lm: Backbone) -> float:
    """The error that this float32 model would have in bfloat16, found without a second copy of it."""
    exact = sample_log_probabilities(lm, lm.hf_model)
    with _Converting(_narrowed):
        coarse = sample_log_probabilities(lm, lm.hf_model)
    return float((coarse - exact).abs().mean())


def recheck_rounding(lm: Backbone) -> None:
    """The owner may have cast `lm.hf_model` since it was loaded."""
    if lm.dtype != lm._measured_dtype:
        measure_rounding(lm)
        warn(
            f"{lm.name} was cast after wb.load_model, which can round its rotary frequencies: load "
            f"it again with dtype=. {rounding_caution(lm)}".strip()
        )


def rounding_caution(lm: Backbone) -> str:
    """A warning if the model's dtype is too coarse for it, and else nothing."""
    if lm._rounding_error <= COARSE:
        return ""
    return (
        f"{str(lm.dtype).removeprefix('torch.')} is too coarse for {lm.name}: against float32, it moves "
        f"a token's log-probability by {lm._rounding_error:.2f} nats on average, which changes scores "
        "and likelihoods. Load the model with dtype='float32', on more GPUs if need be."
    )


@contextmanager
def _in_float32(hf_model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        kernel = hf_model.config._attn_implementation
        if kernel not in ("eager", "sdpa"):  # FlashAttention takes only 16 bits.
            stack.callback(hf_model.set_attn_implementation, kernel)
            hf_model.set_attn_implementation("eager")
        stack.enter_context(_Converting(widening.widened))
        yield


class _Converting(TorchFunctionMode):
    """Converts each weight as it is used, so that a model too large to copy runs in another dtype."""

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._convert = convert

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(Tensor, self._convert, (args, kwargs or {}))
        return function(*args, **kwargs)


def _narrowed(tensor: Tensor) -> Tensor:
    """As in loading, buffers such as the rotary frequencies stay exact."""
    is_weight = isinstance(tensor, torch.nn.Parameter) and tensor.dtype == torch.float32
    return tensor.bfloat16() if is_weight else tensor
