"""The cosines between 200 adapters, beside forming every update."""

from pathlib import Path

import numpy as np
import torch

import workbench as wb
from benchmarks.speed.inputs import CHAT, model, random_bank
from benchmarks.speed.products import PRODUCTS
from benchmarks.speed.timing import OURS, Job

_ADAPTERS = 200


def job(scratch: Path) -> Job:
    bank = random_bank(model(CHAT), _ADAPTERS, scratch)
    factors = [adapter.factors() for adapter in bank.values()]

    def dense() -> np.ndarray:
        total, updates = torch.zeros(_ADAPTERS, _ADAPTERS), torch.empty(0)
        for module in factors[0]:
            a, b = (torch.stack([getattr(own[module], side) for own in factors]) for side in "ab")
            flat = torch.bmm(b, a, out=updates.resize_(0)).flatten(1)
            gram = flat @ flat.T
            total += gram / torch.outer(gram.diag().sqrt(), gram.diag().sqrt())
        return (total / len(factors[0])).numpy()

    shapes = [
        (len(own.a), side) for own in factors[0].values() for side in (own.a.shape[1], len(own.b))
    ]
    stacks = {
        own: np.random.default_rng(0).random((_ADAPTERS * own[0], own[1])) for own in set(shapes)
    }

    def products() -> None:
        for shape in shapes:
            np.matmul(stacks[shape], stacks[shape].T)

    sides = {
        OURS: lambda: wb.adapter_similarity(bank, text_encoder=None).matrix,
        "dense updates": dense,
        PRODUCTS: products,
    }
    return Job(
        "Similarity",
        f"{_ADAPTERS} SmolLM2 adapters",
        sides,
        lambda ours, other: np.testing.assert_allclose(ours, other, atol=1e-4),
        other_work=(PRODUCTS,),
        most_rounds=2,
    )
