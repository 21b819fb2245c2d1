"""New adapters from old ones."""

from collections.abc import Collection, Iterable, Sequence

import torch

from workbench.core.errors import WorkbenchError, check_choice
from workbench.core.identity import fingerprint, identity_of
from workbench.lm.factors import LowRank, joined
from workbench.lm.internals import (
    base_of,
)
from workbench.lm.lora import Adapter

MERGE_RULES = ("sum", "mean", "average_factors")


def merge(
    adapters: Iterable[Adapter], *, weights: Sequence[float] | None = None, rule: str = "sum"
) -> Adapter:
    """Combine several adapters into one.

    Args:
        adapters: Adapters for the same language model.
        weights: A factor for each adapter, with the rule "sum".
        rule: "sum" adds their updates exactly, as P-RAG does and as a row does with its adapters.
            "mean" divides that sum by their number. "average_factors" is DyP-RAG's rule, which
            averages the matrices A and B separately and does not scale by alpha over rank.

    Returns:
        One `Adapter`, for a `wb.Row` or for `write_peft`.

    Example:
        >>> passages = [wb.Passage("emma", "Emma is rich."), wb.Passage("kim", "Kim is poor.")]
        >>> bank = wb.parameterize(lm, passages, steps=2)
        >>> wb.adapters.merge(bank.values(), weights=[1.0, 0.5]).id
        'emma+kim'
    """
    check_choice("merge rule", rule, MERGE_RULES)
    parts = list(adapters)
    if not parts:
        raise WorkbenchError("There are no adapters to merge.")
    if rule == "mean" and weights is None:
        weights, rule = [1 / len(parts)] * len(parts), "sum"
    if weights is not None:
        if len(weights) != len(parts) or rule != "sum":
            raise WorkbenchError("weights= needs the rule 'sum', and one weight for each adapter.")
        parts = [adapter.scaled(weight) for adapter, weight in zip(parts, weights, strict=True)]
    if rule != "sum" and any(adapter.weight != 1 for adapter in parts):
        raise WorkbenchError(
            "The rule 'average_factors' ignores scales, so it cannot take scaled adapters."
        )
    for field in ("name", "checkpoint"):
        if len({getattr(base_of(adapter), field) for adapter in parts} - {""}) > 1:
            raise WorkbenchError("These adapters were made for different base models.")

    def read(modules: Collection[str] | None) -> dict[str, LowRank]:
        by_module: dict[str, list[LowRank]] = {}
        for adapter in parts:
            for module, update in adapter.factors(modules).items():
                by_module.setdefault(module, []).append(update)
        return {
            module: joined(updates) if rule == "sum" else _averaged(updates, len(parts))
            for module, updates in by_module.items()
        }

    key = fingerprint([rule, parts])
    name = "+".join(adapter.id for adapter in parts) if len(parts) <= 3 else f"{len(parts)} merged"
    return Adapter(
        name,
        key,
        read,
        max((base_of(adapter) for adapter in parts), key=lambda base: (base.checkpoint, base.name)),
    )


def _averaged(updates: Sequence[LowRank], count: int) -> LowRank:
    if len(updates) < count or len({len(update.a) for update in updates}) > 1:
        raise WorkbenchError(
            "The rule 'average_factors' needs adapters of one rank on the same modules."
        )
    a, b = (torch.stack([getattr(update, side) for update in updates]).mean(dim=0) for side in "ab")
    return LowRank(a, b, 1.0)


def norm_matched_random(adapter: Adapter, seed: int) -> Adapter:
    """Random factors whose update has, in every module, the rank and Frobenius norm of this one's."""

    def read(modules: Collection[str] | None) -> dict[str, LowRank]:
        factors = {}
        for module, update in adapter.factors(modules).items():
            generator = torch.Generator().manual_seed(
                int(fingerprint([seed, adapter.id, module])[:15], 16)
            )
            a, b = (torch.randn(side.shape, generator=generator).to(side) for side in update[:2])
            drawn = LowRank(a, b, 1.0)
            factors[module] = drawn._replace(scale=update_norm(update) / update_norm(drawn))
        return factors

    return Adapter(
        f"random like {adapter.id}",
        fingerprint(["random", seed, adapter.id, *identity_of(adapter)]),
        read,
        base_of(adapter),
    )


def update_norm(update: LowRank) -> float:
    a, b = update.a.double(), update.b.double()
    return abs(update.scale) * float(((a @ a.T) * (b.T @ b)).sum().clamp(min=0).sqrt())
