"""How much the NLL moves when nothing changes but the batches, and what may then be claimed."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from workbench.analysis.measures.comparison import ALPHA, NLL_FLOOR
from workbench.core import workers
from workbench.core.errors import preview

if TYPE_CHECKING:
    from workbench.lm.rows import Row

_MOST_REPEATED = 32
_FIRST_PAIRS = 4
# Noise counts only above NLL_FLOOR. If no row of the first pairs comes near that, the rest are spared.
_NEGLIGIBLE = NLL_FLOOR / 10


def measure_nll_noise(
    run: Callable[..., pd.DataFrame], rows: Sequence["Row"], nll: ArrayLike
) -> float | None:
    """The mean absolute change from `nll` when a sample of the rows is run again, two at a time.

    Batching cannot shift a mean NLL by more than that. None if `run` gave no NLL.
    """
    first = np.asarray(nll, dtype=float)
    if not np.isfinite(first).all():
        return None
    sample = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_REPEATED)).round().astype(int)
    pairs = np.array_split(sample, max(1, len(sample) // 2))

    def changes(share: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        # A call for each pair, as one call would batch the rows much as before.
        for pair in share:
            again = run([rows[place] for place in pair], max_new_tokens=0)["nll"]
            yield np.abs(again.to_numpy(dtype=float) - first[pair])

    step = max(1, len(pairs) // _FIRST_PAIRS)
    moved = list(workers.share(pairs[::step], changes))
    if not (np.concatenate(moved) < _NEGLIGIBLE).all():
        moved += workers.share([pair for place, pair in enumerate(pairs) if place % step], changes)
    noise = float(np.concatenate(moved).mean())
    return noise if np.isfinite(noise) else None


def nll_floor(noise: float | None) -> float:
    """The change in mean NLL that has to be exceeded to count."""
    return max(NLL_FLOOR, noise or 0.0)


def noise_note(condition: str, noise: float) -> str:
    moved = f"{noise:.2g}" if noise > NLL_FLOOR else f"under {NLL_FLOOR}"
    return (
        f"Repeating {condition} in other batches moves the NLL by {moved} nats, so the noise floor "
        f"is {nll_floor(noise):.2g}."
    )


def noise_cautions(table: pd.DataFrame, noise: float | None) -> Iterator[str]:
    """Name the rows of a `compare_conditions` table whose NLL effect could be the batches'."""
    size = table["nll_delta"].abs()
    doubtful = (table["nll_p_value"] < ALPHA) & (size > NLL_FLOOR) & (size <= nll_floor(noise))
    if doubtful.any():
        yield (
            f"The change in NLL under {preview(table.index[doubtful])} is no effect, whatever its "
            f"p-value: batching alone moves the NLL by {noise:.2g} nats. Load the model with "
            "dtype='float32' to resolve smaller changes."
        )
