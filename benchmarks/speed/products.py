"""A job's matrix products with nothing around them: the time below which no tuning can take it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

PRODUCTS = "our matrix products alone"


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        self.calls: list[tuple[int, Tensor, bool]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is linear:
            inputs, weight = args[:2]
            self.calls.append((inputs.shape[:-1].numel(), weight.detach(), inputs.requires_grad))
        return func(*args, **(kwargs or {}))


def products_alone(work: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
    """The work's result, and a function that repeats its linear layers' products, backward too."""
    with _Recorder() as recorder:
        result = work()
    most = max(rows * max(weight.shape) for rows, weight, _ in recorder.calls)
    source, target = torch.randn(most), torch.zeros(most)

    def repeat() -> None:
        for rows, weight, backward in recorder.calls:
            for matrix in (weight.T, weight)[: 1 + backward]:
                inputs = source[: rows * len(matrix)].view(rows, -1)
                torch.mm(inputs, matrix, out=target[: rows * matrix.shape[1]].view(rows, -1))

    return result, repeat
