"""Preparing features without losing the late digits of nearly constant ones."""

import numpy as np
from jaxtyping import Float, Int


def mean_and_gain(
    features: Float[np.ndarray, "n d"],
) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, " d"]]:
    """Column means and inverse standard deviations in float64. A constant column has gain 0."""
    # Offsets from one row are exact for identical values, which a rounded mean's are not.
    offsets = np.subtract(features, features[0], dtype=np.float64)
    shift = offsets.mean(axis=0)
    offsets -= shift
    mean = features[0] + shift
    spread = np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / len(features))
    varies = spread > 8 * np.finfo(np.float64).eps * np.abs(mean)
    return mean, np.divide(1.0, spread, out=np.zeros_like(spread), where=varies)


def standardize(features: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    mean, gain = mean_and_gain(features)
    return (features - mean) * gain


def standardize_split(
    features: Float[np.ndarray, "n d"], train: np.ndarray, test: np.ndarray
) -> tuple[Float[np.ndarray, "train d"], Float[np.ndarray, "test d"]]:
    """Both parts, on the scale of the training rows."""
    seen = features[train]
    mean, gain = mean_and_gain(seen)
    seen, unseen = seen - mean, features[test] - mean
    seen *= gain
    unseen *= gain
    # No training row can lie beyond sqrt(n). A neuron that is almost silent in training and fires
    # once afterwards would otherwise decide the score.
    limit = max(10.0, np.sqrt(len(train)))
    return seen, np.clip(unseen, -limit, limit, out=unseen)


def row_codes(values: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """Number the distinct rows in order of appearance, much faster than `np.unique` on an axis."""
    seen: dict[bytes, int] = {}
    rows = np.add(values, 0.0, order="C")  # -0.0 becomes 0.0
    return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
