"""LEACE: the least change to features after which no linear probe can read a concept."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from sklearn.base import TransformerMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from probes._estimators import Probe
from probes._tensors import without_tensors


class Leace(TransformerMixin, Probe):
    """Erase a concept from features, with the least change that hides it from linear probes.

    This is least-squares concept erasure (Belrose et al., 2023, arXiv 2306.03819). After
    `transform`, the rows that it was fitted on have no covariance with the labels, so all classes
    have one mean. Other rows come close to that only if it was fitted on many more rows than there
    are features.

    Args:
        shrinkage: From 0 to 1, how far the covariance is moved towards its diagonal. 0 is the
            paper's closed form. With few rows to fit on, a larger value changes new rows less.

    Example:
        >>> labels = np.arange(100) % 2
        >>> features = np.random.default_rng(0).normal(size=(100, 3)) + labels[:, None]
        >>> erased = probes.Leace().fit(features, labels).transform(features)
        >>> np.allclose(erased[labels == 0].mean(axis=0), erased[labels == 1].mean(axis=0))
        True
    """

    def __init__(self, *, shrinkage: float = 0.0) -> None:
        self.shrinkage = shrinkage

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the directions that carry the concept.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: The concept. Each example's class or fractional value, or a column for each of
                several concepts. A single column of whole numbers counts as classes.

        Returns:
            This eraser, fitted.
        """
        if not 0 <= self.shrinkage <= 1:
            raise ValueError(f"shrinkage must lie from 0 to 1, not {self.shrinkage!r}.")
        # The result does not depend on the features' scales, and standardising keeps small ones.
        features, labels = self._fit_scale(X, y, multi_output=True)
        if type_of_target(labels) in ("binary", "multiclass"):
            labels = labels.reshape(-1, 1) == np.unique(labels)
        concepts = labels.reshape(len(labels), -1).astype(np.float64)
        concepts = orth(concepts - concepts.mean(axis=0), rcond=1e-10)
        if not concepts.size:
            raise ValueError("Every example has the same label, so there is nothing to erase.")
        _, spread, axes = np.linalg.svd(features, full_matrices=False)
        kept = spread > spread[0] * 1e-7
        axes, variances = axes[kept], np.square(spread[kept]) / len(features)
        sizes = np.sqrt((1 - self.shrinkage) * variances + self.shrinkage)[:, None]
        whitened = orth(axes @ (features.T @ concepts) / sizes, rcond=1e-10)
        gain = self.inverse_scale_
        self.readers_ = (whitened / sizes).T @ axes * gain
        self.writers_ = (whitened * sizes).T @ axes / np.where(gain > 0, gain, np.inf)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Remove the concept from features.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            A new array of the same shape, which is `X - (X - mean_) @ readers_.T @ writers_`.
        """
        check_is_fitted(self)
        features = validate_data(self, without_tensors(X), dtype=np.float64, reset=False)
        return features - (features - self.mean_) @ self.readers_.T @ self.writers_
