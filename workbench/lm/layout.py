"""An adapter as one flat vector, which an optimiser steps far faster than hundreds of factors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from workbench.lm.adapters import LowRank, linear_shape
from workbench.lm.model import LanguageModel


@dataclass(frozen=True)
class Layout:
    """`shapes` has each adapted module's inputs and outputs."""

    shapes: dict[str, tuple[int, int]]
    rank: int
    scale: float

    @classmethod
    def of(cls, lm: LanguageModel, paths: Sequence[str], rank: int, alpha: float) -> "Layout":
        """The same `paths` in every block."""
        endings = tuple(f".{path}" for path in paths)
        return cls(
            {
                name: linear_shape(module)
                for name, module in lm.linears.items()
                if name.endswith(endings)
            },
            rank,
            alpha / rank,
        )

    def initial(self, seed: int) -> Float[Tensor, " value"]:
        """PEFT's start: A uniform within 1/sqrt(inputs), and B zero."""
        generator = torch.Generator().manual_seed(seed)
        parts = []
        for inputs, outputs in self.shapes.values():
            parts.append(
                (2 * torch.rand(self.rank * inputs, generator=generator) - 1) / math.sqrt(inputs)
            )
            parts.append(torch.zeros(outputs * self.rank))
        return torch.cat(parts)

    def factors(self, flat: Float[Tensor, " value"]) -> dict[str, LowRank]:
        pieces = iter(
            flat.split([self.rank * side for shape in self.shapes.values() for side in shape])
        )
        return {
            module: LowRank(
                next(pieces).view(self.rank, inputs),
                next(pieces).view(outputs, self.rank),
                self.scale,
            )
            for module, (inputs, outputs) in self.shapes.items()
        }
