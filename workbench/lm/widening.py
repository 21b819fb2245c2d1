"""Multiply a 16-bit model's numbers in float32, where a CPU is quicker that way.

Without instructions for 16 bits, PyTorch's own products can be 200 times slower than in float32.
They too add up in float32 and round the sum, so the results differ only as between two machines.
Weights and activations stay in 16 bits, and so take no more memory.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from workbench.lm import cpu_bfloat16

_16_BITS = (torch.bfloat16, torch.float16)
# With more columns than this, attention and its gradient are as fast in native bfloat16.
_SHORT = 512
# Weights that are widened at a time: 8 MB, which stay in the CPU's cache for their product.
_TILE = 2**21
# For so few tokens, PyTorch's own linear layer is done before the weights would be widened.
_FEW_TOKENS = 8


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _16_BITS else tensor


def quickest_kernels(weight: Tensor, columns: int = 0) -> AbstractContextManager[Any]:
    """Around a pass of the model that has this weight, over rows of so many columns."""
    if cpu_bfloat16.is_emulated(weight.device, weight.dtype):
        return _Replacing(_WHERE_EMULATED)
    # On short rows, attention's backward pass takes twice as long in bfloat16 as in float32.
    trains_short_rows = torch.is_grad_enabled() and 0 < columns <= _SHORT
    if weight.device.type == "cpu" and weight.dtype == torch.bfloat16 and trains_short_rows:
        return _Replacing({functional.scaled_dot_product_attention: _in_float32})
    return nullcontext()


class _Replacing(TorchFunctionMode):
    """A replacement gets the function and then its arguments, if the first is in 16 bits."""

    def __init__(self, replacements: Mapping[Any, Callable[..., Tensor]]) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in self._replacements and args and args[0].dtype in _16_BITS:
            return self._replacements[function](function, *args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))


class _WeightProduct(torch.autograd.Function):
    """`values @ weight + bias`, for frozen weights.

    Left to itself, autograd would keep each weight's float32 copy until the backward pass.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(
        values: Float[Tensor, "... inputs"],
        weight: Float[Tensor, "inputs outputs"],
        bias: Float[Tensor, " outputs"] | None,
    ) -> Float[Tensor, "... outputs"]:
        wide, step = values.float(), max(1, _TILE // len(weight))
        tiles = []
        for start in range(0, weight.shape[1], step):
            outputs = slice(start, start + step)
            product = wide @ weight[:, outputs].float()
            tiles.append((product if bias is None else product + bias[outputs]).to(values.dtype))
        return torch.cat(tiles, dim=-1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _WeightProduct.apply(gradient, ctx.saved_tensors[0].T, None), None, None


def _in_float32(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    wide_args, wide_kwargs = tree_map_only(Tensor, widened, (args, kwargs))
    return function(*wide_args, **wide_kwargs).to(args[0].dtype)


def _linear(
    function: Callable[..., Tensor], values: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    few = values.shape[:-1].numel() <= _FEW_TOKENS and not values.requires_grad
    if few or weight.ndim != 2 or not _is_frozen_layer(values, weight, bias):
        return function(values, weight, bias)
    return _WeightProduct.apply(values, weight.T, bias)


def _addmm(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """The linear layers of GPT-2."""
    if len(args) == 3 and not kwargs:
        bias, values, weight = args
        if bias.shape == weight.shape[1:] and _is_frozen_layer(values, weight, bias):
            return _WeightProduct.apply(values, weight, bias)
    return function(*args, **kwargs)


def _matmul(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """The linear layers of Falcon, and the products of eager attention."""
    if len(args) == 2 and not kwargs:
        values, other = args
        if other.ndim == 2 and _is_frozen_layer(values, other):
            return _WeightProduct.apply(values, other, None)
        if other.ndim == 4 and other.dtype == values.dtype:
            return _in_float32(function, values, other)
    return function(*args, **kwargs)


def _grouped_mm(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A mixture of experts. The tokens are sorted by expert, and `offs` has the end of each group."""
    given = {name for name, value in kwargs.items() if value is not None}
    if [arg.ndim for arg in args[:2]] != [2, 3] or given != {"offs"} or not _is_frozen_layer(*args):
        return function(*args, **kwargs)
    values, experts = args
    *groups, unassigned = values.tensor_split(kwargs["offs"].tolist())
    products = [
        _WeightProduct.apply(group, weight, None)
        for group, weight in zip(groups, experts, strict=True)
        if len(group)
    ]
    return torch.cat([*products, values.new_zeros(len(unassigned), experts.shape[2])])


def _is_frozen_layer(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """False for quantised weights, and for a layer that a user's hook trains. PyTorch does those."""
    trained = torch.is_grad_enabled() and any(
        part is not None and part.requires_grad for part in (weight, bias)
    )
    plain = type(weight) in (Tensor, nn.Parameter) and weight.dtype == values.dtype
    return plain and weight.numel() > 0 and not trained


_WHERE_EMULATED: Mapping[Any, Callable[..., Tensor]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
    torch.matmul: _matmul,
    Tensor.matmul: _matmul,
    torch._grouped_mm: _grouped_mm,
    functional.scaled_dot_product_attention: _in_float32,
}
