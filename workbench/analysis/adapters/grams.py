"""Inner products between adapters, module by module, without ever forming an update."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch.nn.utils.rnn import pad_sequence

from workbench.errors import WorkbenchError
from workbench.lm.adapters import Adapter, LowRank
from workbench.parametric.hypernetwork import layer_and_projection

_BYTES_AT_ONCE = 512 * 2**20
_PRODUCT_VALUES = 2**24

Gram = Float[np.ndarray, "adapter adapter"]


def by_module(adapters: Sequence[Adapter]) -> Iterator[tuple[str, list[LowRank]]]:
    """Every adapter's update to each module, holding only as many modules as fit in memory.

    An adapter that leaves a module alone gets an update of rank 0 there.
    """
    sizes: dict[str, int] = {}
    for adapter in adapters:
        for module, update in adapter.read(None).items():
            sizes[module] = sizes.get(module, 0) + update.a.nbytes + update.b.nbytes
    modules = sorted(sizes, key=layer_and_projection)
    count = max(1, _BYTES_AT_ONCE // max(sizes.values()))
    for start in range(0, len(modules), count):
        chosen = modules[start : start + count]
        factors = [adapter.factors(set(chosen)) for adapter in adapters]
        for module in chosen:
            present = [own[module] for own in factors if module in own]
            if len({(update.a.shape[1], update.b.shape[0]) for update in present}) > 1:
                raise WorkbenchError(
                    f"The adapters give {module} different shapes, so they are for different base models."
                )
            nothing = LowRank(present[0].a[:0], present[0].b[:, :0], 1.0)
            yield module, [own.pop(module, nothing) for own in factors]


def update_gram(updates: Sequence[LowRank]) -> Gram:
    """<B1 A1, B2 A2> is the sum of the elementwise product of A1 A2^T and B1^T B2."""
    a = pad_sequence([update.a.double() for update in updates], batch_first=True)
    b = pad_sequence([update.b.T.double() * update.scale for update in updates], batch_first=True)
    count, rank, _ = a.shape
    step = max(1, _PRODUCT_VALUES // (count * rank * rank))
    blocks = [
        ((some_a.flatten(0, 1) @ a.flatten(0, 1).T) * (some_b.flatten(0, 1) @ b.flatten(0, 1).T))
        .view(-1, rank, count, rank)
        .sum(dim=(1, 3))
        for some_a, some_b in zip(a.split(step), b.split(step), strict=True)
    ]
    return torch.cat(blocks).numpy()


def factor_gram(updates: Sequence[LowRank]) -> Gram:
    """Of A and B, flattened into one vector."""
    if len({len(update.a) for update in updates}) > 1:
        raise WorkbenchError(
            "Raw factors can only be compared at one rank on the same modules. Use of='updates'."
        )
    flat = torch.stack(
        [torch.cat([update.a.flatten(), update.b.flatten()]) for update in updates]
    ).double()
    return (flat @ flat.T).numpy()


def cosines(gram: Gram) -> Gram:
    """0 where one of the two is zero, and NaN where both are."""
    norms = np.sqrt(np.maximum(np.diag(gram), 0))
    safe = np.where(norms > 0, norms, 1)
    return np.where(
        np.outer(norms == 0, norms == 0), np.nan, np.clip(gram / np.outer(safe, safe), -1, 1)
    )


def common_shares(gram: Gram) -> Float[np.ndarray, " adapter"]:
    """The share of each one's squared norm that lies along the mean of all the others."""
    own = np.diag(gram)
    with_others = gram.sum(axis=1) - own
    others = gram.sum() - 2 * with_others - own
    return np.divide(
        np.maximum(with_others, 0) ** 2,
        own * others,
        out=np.zeros(len(own)),
        where=own * others > 0,
    )
