"""Low-rank adapters, added to each row's activations in a hook. Base weights are never touched."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from workbench.errors import WorkbenchError

# An adapter of higher rank that several rows share is applied once, not copied for each.
_MOST_COPIED_RANK = 16


class LowRank(NamedTuple):
    """The update `scale * b @ a` to one linear layer, in PEFT's orientation."""

    a: Float[Tensor, "rank inputs"]
    b: Float[Tensor, "outputs rank"]
    scale: float


Factors = Mapping[str, LowRank]


@dataclass(frozen=True)
class Base:
    """The model that an adapter was made for, as far as that is known."""

    name: str = ""
    checkpoint: str = ""


@dataclass(frozen=True, eq=False)
class Adapter:
    """Updates by module name, read only when needed. `key` changes whenever their values do."""

    id: str
    key: str = field(repr=False)
    read: Callable[[Collection[str] | None], Factors] = field(repr=False)
    base: Base = field(default=Base(), repr=False)
    weight: float = 1.0

    @classmethod
    def holding(cls, name: str, key: str, factors: Factors, base: Base) -> "Adapter":
        return cls(
            name,
            key,
            lambda modules: {
                m: own for m, own in factors.items() if modules is None or m in modules
            },
            base,
        )

    def factors(self, modules: Collection[str] | None = None) -> dict[str, LowRank]:
        return {
            module: own._replace(scale=own.scale * self.weight)
            for module, own in self.read(modules).items()
        }

    def scaled(self, weight: float) -> "Adapter":
        return replace(self, weight=self.weight * weight)


def linear_shape(module: nn.Module) -> tuple[int, int]:
    """Inputs and outputs. GPT-2 stores its weights transposed."""
    rows, columns = module.get_parameter("weight").shape
    return (columns, rows) if isinstance(module, nn.Linear) else (rows, columns)


def joined(updates: Sequence[LowRank]) -> LowRank:
    """The sum of updates, exactly: their ranks side by side."""
    return LowRank(
        torch.cat([own.a for own in updates]),
        torch.cat([own.b * own.scale for own in updates], dim=1),
        1.0,
    )


class _Update(NamedTuple):
    """For a batch: either factors per row, or one set of factors and a weight per row."""

    down: Tensor
    up: Tensor
    weights: Tensor | None


class BatchAdapters:
    """The adapters of a batch's rows, stacked by module."""

    def __init__(self, rows: Sequence[Sequence[Adapter]], linears: Mapping[str, nn.Module]) -> None:
        self._linears = linears
        self._updates: dict[str, list[_Update]] = {}
        weights: dict[str, list[float]] = {}
        distinct: dict[str, Adapter] = {}
        for line, own in enumerate(rows):
            for adapter in own:
                distinct[adapter.key] = adapter
                weights.setdefault(adapter.key, [0.0] * len(rows))[line] += adapter.weight
        per_row: dict[str, list[list[LowRank]]] = {}
        for key, adapter in distinct.items():
            users = [line for line, weight in enumerate(weights[key]) if weight]
            for module, update in adapter.read(None).items():
                self._check(adapter, module, update)
                if len(users) > 1 and (
                    len(users) == len(rows) or len(update.a) > _MOST_COPIED_RANK
                ):
                    self._add(
                        module,
                        update.a,
                        update.b.T,
                        torch.tensor(weights[key])[:, None, None] * update.scale,
                    )
                    continue
                for line in users:
                    lines = per_row.setdefault(module, [[] for _ in rows])
                    lines[line].append(update._replace(scale=update.scale * weights[key][line]))
        for module, lines in per_row.items():
            some = next(own[0] for own in lines if own)
            sums = [
                joined(own) if own else LowRank(some.a[:0], some.b[:, :0], 1.0) for own in lines
            ]
            down, up = (
                pad_sequence(side, batch_first=True)
                for side in ([own.a for own in sums], [own.b.T for own in sums])
            )
            self._add(module, down, up, None)

    def keep(self, lines: list[int]) -> None:
        """Follow the batch as finished rows leave it."""
        for updates in self._updates.values():
            updates[:] = [
                _Update(down[lines], up[lines], None)
                if weights is None
                else _Update(down, up, weights[lines])
                for down, up, weights in updates
            ]

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module, updates in self._updates.items():
                stack.enter_context(
                    self._linears[module].register_forward_hook(
                        partial(_adapted, updates=updates), prepend=True
                    )
                )
            yield

    def _add(self, module: str, down: Tensor, up: Tensor, weights: Tensor | None) -> None:
        device = self._linears[module].get_parameter("weight").device
        moved = _Update(
            down.to(device), up.to(device), None if weights is None else weights.to(device)
        )
        self._updates.setdefault(module, []).append(moved)

    def _check(self, adapter: Adapter, module: str, update: LowRank) -> None:
        if module not in self._linears:
            raise WorkbenchError(
                f"Adapter {adapter.id!r} changes {module}, which is not a linear layer in this model's blocks. "
                "Was it made for another base model?"
            )
        if (shape := (update.a.shape[1], update.b.shape[0])) != linear_shape(self._linears[module]):
            raise WorkbenchError(
                f"Adapter {adapter.id!r} was made for another base model: it gives {module} the shape {shape}, "
                f"not {linear_shape(self._linears[module])}."
            )


def _adapted(_: nn.Module, inputs: Any, output: Tensor, updates: list[_Update]) -> Tensor:
    for down, up, weights in updates:
        narrow = inputs[0].to(down.dtype) @ down.mT
        output = output + ((narrow if weights is None else narrow * weights) @ up).to(output.dtype)
    return output
