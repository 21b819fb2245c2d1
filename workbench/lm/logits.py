"""From the residual stream to logits."""

import copy
from collections.abc import Callable, Iterable, Iterator

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from workbench.core.errors import WorkbenchError
from workbench.lm.backbone import Backbone
from workbench.lm.widening import quickest_kernels

# Logits of this many words stay in a CPU's cache, which makes the unembedding about twice as fast.
_TILE = 2048


def exact_lens(lm: Backbone) -> Callable[[Tensor], Tensor]:
    """The lens in float32 whatever the model's dtype, whose rounding would pass for a divergence."""
    modules = _modules(lm, _norm_paths(lm) + lm._head.modules)
    if lm.dtype != torch.float32:
        modules = [copy.deepcopy(module).float() for module in modules]
    return lambda residual: _finished(lm, _in_turn(modules, residual))


def final_norm(lm: Backbone, residual: Float[Tensor, "... width"]) -> Float[Tensor, "... width"]:
    """What lies between the last block and the head. In OPT-350m that is a projection."""
    modules = _modules(lm, _norm_paths(lm))
    return _in_turn(modules, torch.as_tensor(residual).to(lm.dtype))


def unembed(lm: Backbone, hidden: Float[Tensor, "... width"]) -> Float[Tensor, "... vocabulary"]:
    with quickest_kernels(lm.hf_model.get_input_embeddings().weight):
        logits = _in_turn(_modules(lm, lm._head.modules), hidden)
    return _finished(lm, logits.float())


def greedy(lm: Backbone, hidden: Float[Tensor, "position width"]) -> list[int]:
    return _best([(start, *logits.max(dim=-1)) for start, logits in _tiles(lm, hidden)])


def losses_and_greedy(
    lm: Backbone, hidden: Float[Tensor, "position width"], gold: Int[Tensor, " position"]
) -> tuple[Float[Tensor, " position"], list[int]]:
    """The differentiable cross-entropy of each gold token, and the model's own choice there."""
    peaks, masses, picked = [], [], []
    for start, logits in _tiles(lm, hidden):
        peaks.append((start, *logits.detach().max(dim=-1)))
        masses.append((logits - peaks[-1][1][:, None]).exp_().sum(dim=-1))
        place = (gold.to(logits.device) - start)[:, None]
        at_gold = logits.gather(1, place.clamp(0, logits.shape[1] - 1))
        picked.append(at_gold.where((place >= 0) & (place < logits.shape[1]), 0)[:, 0])
    # From the highest logit down, as Pythia's are near 1,000, where float32 has few decimals.
    tops = torch.stack([top for _, top, _ in peaks])
    highest = tops.amax(dim=0)
    total = (torch.stack(masses) * (tops - highest).exp()).sum(dim=0)
    return total.log() + (highest - torch.stack(picked).sum(dim=0)), _best(peaks)


def _tiles(lm: Backbone, hidden: Tensor) -> Iterator[tuple[int, Tensor]]:
    """The logits of consecutive stretches of the vocabulary, each with its first word."""
    head, *others = _modules(lm, lm._head.modules)
    # A hook, a device map or quantisation all need the head to be called as it is.
    altered = others or "forward" in vars(head) or head._forward_hooks or head._forward_pre_hooks
    if type(head) is not nn.Linear or altered or not head.weight.is_cpu:
        yield 0, unembed(lm, hidden)
        return
    weight, hidden = head.weight[: lm._head.vocabulary], hidden.to(head.weight.dtype)
    for start in range(0, len(weight), _TILE):
        words = slice(start, min(start + _TILE, len(weight)))
        bias = None if head.bias is None else head.bias[words]
        with quickest_kernels(weight):
            logits = nn.functional.linear(hidden, weight[words], bias)
        yield start, _finished(lm, logits.float())


def _best(peaks: list[tuple[int, Tensor, Tensor]]) -> list[int]:
    words = torch.stack([start + place for start, _, place in peaks])
    winners = torch.stack([top for _, top, _ in peaks]).argmax(dim=0, keepdim=True)
    return words.gather(0, winners)[0].tolist()


def _norm_paths(lm: Backbone) -> tuple[str, ...]:
    if lm._final_norm is None:
        raise WorkbenchError(
            f"{lm.name} has no logit lens: no modules were found that turn its last block's output "
            "into its logits. If there are such, name them with paths={'final_norm': ...}."
        )
    return lm._final_norm


def _modules(lm: Backbone, paths: Iterable[str]) -> list[nn.Module]:
    return [lm.hf_model.get_submodule(path) for path in paths]


def _in_turn(modules: Iterable[nn.Module], values: Tensor) -> Tensor:
    for module in modules:
        if (weight := next(module.parameters(), None)) is not None:
            # A quantised weight's dtype is not the one that its layer computes in.
            values = values.to(weight if weight.dtype.itemsize > 1 else weight.device)
        values = module(values)
    return values


def _finished(lm: Backbone, logits: Tensor) -> Tensor:
    _, vocabulary, scale, cap = lm._head
    logits = logits[..., :vocabulary] if scale == 1 else logits[..., :vocabulary] * scale
    return torch.tanh(logits / cap) * cap if cap else logits
