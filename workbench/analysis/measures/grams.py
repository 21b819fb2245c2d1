"""Inner products between adapters, module by module, without ever forming an update."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np
import torch
from jaxtyping import Float

from workbench.core.errors import WorkbenchError
from workbench.lm.factors import Factors, FlatFactors, Stack, stacked
from workbench.lm.internals import unweighted_factors
from workbench.lm.lora import Adapter
from workbench.parametric.factor_networks import layer_and_projection

_VALUES_AT_ONCE = 2**26

Gram = Float[np.ndarray, "adapter adapter"]


def by_module(adapters: Sequence[Adapter]) -> Iterator[tuple[str, Stack]]:
    """Every adapter's update to each module, holding only as many modules as fit in memory."""
    sizes: Counter[str] = Counter()
    for adapter in adapters:
        sizes.update(_values_by_module(unweighted_factors(adapter)))
    modules = sorted(sizes, key=lambda module: layer_and_projection(module)[0])
    count = max(1, _VALUES_AT_ONCE // max(sizes.values()))
    for start in range(0, len(modules), count):
        chosen = set(modules[start : start + count])
        yield from stacked([[(unweighted_factors(one, chosen), one.weight)] for one in adapters])


def _values_by_module(factors: Factors) -> dict[str, int]:
    if isinstance(factors, FlatFactors):
        layout = factors.layout
        return {name: layout.rank * sum(shape) for name, shape in layout.shapes.items()}
    return {name: update.a.numel() + update.b.numel() for name, update in factors.items()}


def update_gram(updates: Stack) -> Gram:
    """<B1 A1, B2 A2> is the sum of the elementwise product of A1 A2^T and B1^T B2."""
    count, rank, _ = updates.a.shape
    # All in NumPy: its threads and torch's would take turns waiting for each other.
    a, b, scale = (part.detach().cpu().transpose(0, 1).numpy() for part in updates)
    a, b = np.multiply(a, scale, order="C"), b.astype(np.float64, order="C")
    half = np.zeros((count, count))
    # Ranks (i, j) give the transpose of (j, i), and NumPy halves a product with its own transpose.
    for first, second in combinations_with_replacement(range(rank), 2):
        block = a[first] @ a[second].T
        block *= b[first] @ b[second].T
        half += block if first != second else block / 2
    return half + half.T


def factor_gram(updates: Stack) -> Gram:
    """Of A and B, flattened into one vector."""
    if not updates.scale.all():
        raise WorkbenchError(
            "Raw factors can only be compared at one rank on the same modules. Use of='updates'."
        )
    flat = torch.cat([updates.a.flatten(1), updates.b.flatten(1)], dim=1).double().cpu().numpy()
    return flat @ flat.T


def cosines(gram: Gram) -> Gram:
    """0 where one of the two is zero, and NaN where both are."""
    norms = np.sqrt(np.maximum(np.diag(gram), 0))
    safe = np.where(norms > 0, norms, 1)
    both_zero = np.outer(norms == 0, norms == 0)
    return np.where(both_zero, np.nan, np.clip(gram / np.outer(safe, safe), -1, 1))


def common_shares(gram: Gram) -> Float[np.ndarray, " adapter"]:
    """The share of each one's squared norm that lies along the mean of all the others."""
    squares = np.diag(gram)
    with_others = gram.sum(axis=1) - squares
    most = squares * (gram.sum() - 2 * with_others - squares)
    return np.divide(with_others.clip(min=0) ** 2, most, out=np.zeros(len(gram)), where=most > 0)
