"""Low-rank factors by module: one adapter's as a flat vector, and many adapters' stacked."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from workbench.core.errors import WorkbenchError

# Stacked at a time: few enough to be still in a CPU's cache when they are rearranged.
_STACKED_VALUES = 2**21


class LowRank(NamedTuple):
    """An adapter's update to the weight of one linear layer, which is `scale * b @ a`.

    Attributes:
        a: The [rank, inputs] factor, which PEFT calls `lora_A`.
        b: The [outputs, rank] factor, which PEFT calls `lora_B`.
        scale: The number that multiplies their product, usually LoRA's alpha over its rank.
    """

    a: Float[Tensor, "rank inputs"]
    b: Float[Tensor, "outputs rank"]
    scale: float


Factors = Mapping[str, LowRank]


def linear_shape(module: Any) -> tuple[int, int]:
    """Inputs and outputs. Not from the weight, which quantisation packs."""
    layer = getattr(module, "base_layer", module)
    # GPT-2's Conv1D has other names for them.
    return (
        (layer.in_features, layer.out_features)
        if isinstance(layer, nn.Linear)
        else (layer.nx, layer.nf)
    )


def joined(updates: Sequence[LowRank]) -> LowRank:
    """The sum of updates, exactly: their ranks side by side."""
    return LowRank(
        torch.cat([update.a for update in updates]),
        torch.cat([update.b * update.scale for update in updates], dim=1),
        1.0,
    )


@dataclass(frozen=True)
class Layout:
    """Where the factors lie in a flat vector: A, then B, for each module of `shapes` in turn.

    One vector is read, stacked and stepped by an optimiser far faster than hundreds of factors.
    """

    # Each module's inputs and outputs.
    shapes: dict[str, tuple[int, int]]
    rank: int
    scale: float

    @cached_property
    def sizes(self) -> list[int]:
        return [self.rank * side for shape in self.shapes.values() for side in shape]

    def in_parts(self, values: int) -> list["Layout"]:
        """Consecutive stretches of whole modules, each of about that many values at most."""
        modules = list(self.shapes.items())
        count = max(1, values // (self.rank * max(map(sum, self.shapes.values()))))
        return [
            replace(self, shapes=dict(modules[start : start + count]))
            for start in range(0, len(modules), count)
        ]

    def initial(self, seed: int) -> Float[Tensor, " value"]:
        """PEFT's start: A uniform within 1/sqrt(inputs), and B zero."""
        generator = torch.Generator().manual_seed(seed)
        parts = []
        for inputs, outputs in self.shapes.values():
            uniform = 2 * torch.rand(self.rank * inputs, generator=generator) - 1
            parts += [uniform / math.sqrt(inputs), torch.zeros(outputs * self.rank)]
        return torch.cat(parts)

    def factors(self, vector: Float[Tensor, " value"]) -> "FlatFactors":
        return FlatFactors(self, vector)

    def split(self, vectors: Float[Tensor, "*batch value"]) -> dict[str, LowRank]:
        pieces = iter(vectors.split(self.sizes, dim=-1))
        return {
            module: LowRank(
                next(pieces).unflatten(-1, (self.rank, inputs)),
                next(pieces).unflatten(-1, (outputs, self.rank)),
                self.scale,
            )
            for module, (inputs, outputs) in self.shapes.items()
        }


class FlatFactors(Mapping[str, LowRank]):
    def __init__(self, layout: Layout, vector: Float[Tensor, " value"]) -> None:
        self.layout = layout
        self.vector = vector

    @cached_property
    def _by_module(self) -> dict[str, LowRank]:
        return self.layout.split(self.vector)

    def __getitem__(self, module: str) -> LowRank:
        return self._by_module[module]

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout.shapes)

    def __len__(self) -> int:
        return len(self.layout.shapes)


def shapes_of(factors: Factors) -> dict[str, tuple[int, int]]:
    if isinstance(factors, FlatFactors):
        return factors.layout.shapes
    return {module: (update.a.shape[1], update.b.shape[0]) for module, update in factors.items()}


class Stack(NamedTuple):
    """Each row's updates to one module, their ranks side by side. Padding has scale 0."""

    a: Float[Tensor, "row rank inputs"]
    b: Float[Tensor, "row rank outputs"]
    scale: Float[Tensor, "row rank 1"]


Weighted = Sequence[tuple[Factors, float]]


def stacked(rows: Sequence[Weighted]) -> Iterator[tuple[str, Stack]]:
    """For each module that any row adapts, all rows' factors."""
    everyone = [factors for row in rows for factors, _ in row]
    flat = [factors for factors in everyone if isinstance(factors, FlatFactors)]
    if flat and len(flat) == len(everyone) and all(_alike(factors, flat[0]) for factors in flat):
        yield from _stacked_flat(rows, flat[0])
        return
    for module in dict.fromkeys(module for factors in everyone for module in factors):
        yield module, _stacked_module(rows, module)


def _alike(first: FlatFactors, second: FlatFactors) -> bool:
    same_order = list(first) == list(second)
    return (
        same_order and first.layout == second.layout and first.vector.device == second.vector.device
    )


def _stacked_flat(rows: Sequence[Weighted], example: FlatFactors) -> Iterator[tuple[str, Stack]]:
    layout, slots = example.layout, max(map(len, rows))
    nothing = (layout.factors(torch.zeros_like(example.vector)), 0.0)
    cells = [cell for row in rows for cell in (*row, *[nothing] * (slots - len(row)))]
    scales = torch.tensor([layout.scale * weight for _, weight in cells], dtype=torch.float64)
    scale = scales.repeat_interleave(layout.rank).view(len(rows), -1, 1)
    parts = layout.in_parts(_STACKED_VALUES // len(cells))
    sizes = [sum(part.sizes) for part in parts]
    pieces = [
        factors.vector.split(sizes) for factors, _ in cells if isinstance(factors, FlatFactors)
    ]
    for part, stretches in zip(parts, zip(*pieces, strict=True), strict=True):
        vectors = torch.stack(stretches).unflatten(0, (len(rows), slots))
        for module, (a, b, _) in part.split(vectors).items():
            yield module, Stack(a.flatten(1, 2), b.mT.flatten(1, 2), scale)


def _stacked_module(rows: Sequence[Weighted], module: str) -> Stack:
    updates = [
        [(factors[module], weight) for factors, weight in row if module in factors] for row in rows
    ]
    present = [update for row in updates for update, _ in row]
    if len({(update.a.shape[1], update.b.shape[0]) for update in present}) > 1:
        raise WorkbenchError(
            f"The adapters give {module} different shapes, so they are for different base models."
        )
    no_a, no_b = present[0].a[:0], present[0].b.T[:0]
    a = [torch.cat([no_a, *(update.a.to(no_a) for update, _ in row)]) for row in updates]
    b = [torch.cat([no_b, *(update.b.T.to(no_b) for update, _ in row)]) for row in updates]
    scales = [
        torch.tensor(
            [update.scale * weight for update, weight in row for _ in range(len(update.a))],
            dtype=torch.float64,
        )
        for row in updates
    ]
    down, up, scale = (pad_sequence(side, batch_first=True) for side in (a, b, scales))
    return Stack(down, up, scale[..., None])
