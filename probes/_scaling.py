"""Preparing features without losing the late digits of nearly constant ones."""

import numpy as np
from jaxtyping import Float, Int


def mean_and_gain(
    features: Float[np.ndarray, "n d"],
) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, " d"]]:
    """Column means and inverse standard deviations in float64. A constant column has gain 0."""
    _, shift, gain = centred(features)
    return features[0] + shift, gain


def centred(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features less their mean, that mean less the first row, and each column's gain."""
    # Offsets from one row are exact for identical values, which a rounded mean's are not.
    offsets = np.subtract(features, features[0], dtype=np.float64)
    shift = offsets.mean(axis=0)
    offsets -= shift
    spread = np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / len(features))
    varies = spread > 8 * np.finfo(np.float64).eps * np.abs(features[0] + shift)
    return offsets, shift, np.divide(1.0, spread, out=np.zeros_like(spread), where=varies)


def standardize(features: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    mean, gain = mean_and_gain(features)
    return (features - mean) * gain


def standardize_split(
    features: Float[np.ndarray, "n d"], train: np.ndarray, test: np.ndarray
) -> tuple[Float[np.ndarray, "train d"], Float[np.ndarray, "test d"]]:
    """Both parts, on the scale of the training rows."""
    seen, shift, gain = centred(features[train])
    unseen = np.subtract(features[test], features[train[0]], dtype=np.float64)
    unseen -= shift
    seen *= gain
    unseen *= gain
    # No training row can lie beyond sqrt(n). A neuron that is almost silent in training and fires
    # once afterwards would otherwise decide the score.
    limit = max(10.0, np.sqrt(len(train)))
    return seen, np.clip(unseen, -limit, limit, out=unseen)


def row_codes(values: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """Number the distinct rows in order of appearance, much faster than `np.unique` on an axis."""
    # Rows that differ in a few of their values differ, and wide ones nearly always do.
    if values.shape[1] > 256 and len(set(row_codes(values[:, :: values.shape[1] // 64]))) == len(
        values
    ):
        return np.arange(len(values))
    seen: dict[bytes, int] = {}
    rows = np.add(values, 0.0, order="C")  # -0.0 becomes 0.0
    return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])


def distinct_rows(
    values: Float[np.ndarray, "n d"],
) -> tuple[Float[np.ndarray, "distinct d"], Int[np.ndarray, " n"]]:
    """The rows without their repeats, and each row's place among those."""
    codes = row_codes(values)
    if codes.max() + 1 < len(values):
        values = values[np.unique(codes, return_index=True)[1]]
    return values, codes
