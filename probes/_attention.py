"""A probe that learns which of an example's tokens to read."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from probes._estimators import Classifier, Probe
from probes._scaling import mean_and_gain
from probes._sequences import Sequences
from probes._tensors import without_tensors


class AttentionProbe(Classifier, Probe):
    """A classifier for sequences of tokens, which learns which of an example's tokens to read.

    It is logistic regression on a weighted mean of the tokens. The weights are a softmax over each
    token's product with one learned query. Training starts from the plain mean, and uses no random
    numbers.

    Args:
        alpha: The L2 penalty on the query and the weights, with standardised tokens.
        max_iter: The most steps of the optimiser, L-BFGS.

    Example:
        Here only the third token tells the classes apart, and the probe finds it:

        >>> tokens = np.random.default_rng(0).normal(size=(200, 6, 4))
        >>> labels = np.arange(200) % 2
        >>> tokens[:, 2, :2] += np.c_[np.full(200, 6), 6 * labels - 3]
        >>> probe = probes.AttentionProbe().fit(tokens, labels)
        >>> int(probe.attention(tokens)[0].argmax())
        2
    """

    def __init__(self, *, alpha: float = 1.0, max_iter: int = 100) -> None:
        self.alpha = alpha
        self.max_iter = max_iter

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Learn the query and the classifier.

        Args:
            X: A list with a [token, width] array for each example. Or one [example, token, width]
                array, in which tokens that are all zero are padding.
            y: Each example's class.

        Returns:
            This probe, fitted.
        """
        sequences, labels = Sequences.of(X), np.asarray(without_tensors(y))
        if not self.alpha > 0:
            raise ValueError(f"alpha must be a positive number, not {self.alpha!r}.")
        if labels.shape != (len(sequences),):
            raise ValueError(f"y must hold a class for each of the {len(sequences)} examples.")
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The labels hold only one class. A probe needs at least two.")
        self.mean_, self.inverse_scale_ = mean_and_gain(sequences.tokens)
        self.n_features_in_, count = len(self.mean_), len(self.classes_)
        start = np.zeros((count + 1) * self.n_features_in_ + count)
        given = self._scaled(sequences), np.eye(count)[codes], self.alpha
        limit = {"maxiter": self.max_iter}
        best = minimize(loss_and_gradient, start, given, "L-BFGS-B", jac=True, options=limit).x
        vectors, self.bias_ = _unpacked(best, count)
        self.query_, self.weights_ = vectors[0], vectors[1:]
        return self

    def attention(self, X: Any) -> list[np.ndarray]:
        """Show which tokens the probe reads.

        Args:
            X: The examples' tokens, as for `fit`.

        Returns:
            A list with an array for each example, which has the weight of each of its tokens,
            without the padding. An example's weights add up to 1.
        """
        sequences = self._scaled(Sequences.of(X))
        return np.split(_weights(sequences, sequences.tokens @ self.query_), sequences.starts[1:])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class.

        Args:
            X: The examples' tokens, as for `fit`.

        Returns:
            An [example, class] array, with the classes in the order of `classes_`.
        """
        sequences = self._scaled(Sequences.of(X))
        weights = _weights(sequences, sequences.tokens @ self.query_)
        by_token = weights[:, None] * (sequences.tokens @ self.weights_.T)
        return softmax(sequences.sums(by_token) + self.bias_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Predict each example's class.

        Args:
            X: The examples' tokens, as for `fit`.

        Returns:
            An array with the likeliest class of each example.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _scaled(self, sequences: Sequences) -> Sequences:
        check_is_fitted(self)
        if (width := sequences.tokens.shape[1]) != self.n_features_in_:
            raise ValueError(f"The tokens have width {width}, not {self.n_features_in_}.")
        return Sequences((sequences.tokens - self.mean_) * self.inverse_scale_, sequences.lengths)


def loss_and_gradient(
    flat: np.ndarray, sequences: Sequences, truth: np.ndarray, alpha: float
) -> tuple[float, np.ndarray]:
    """The summed cross-entropy plus the penalty. `flat` holds the query, the weights and the bias."""
    vectors, bias = _unpacked(flat, truth.shape[1])
    products = sequences.tokens @ vectors.T
    weights, votes = _weights(sequences, products[:, 0]), products[:, 1:]
    pooled = sequences.sums(weights[:, None] * votes)
    log_probabilities = log_softmax(pooled + bias, axis=1)
    errors = np.exp(log_probabilities) - truth
    by_token = weights[:, None] * errors.repeat(sequences.lengths, axis=0)
    of_query = (by_token * (votes - pooled.repeat(sequences.lengths, axis=0))).sum(axis=1)
    gradient = np.column_stack([of_query, by_token]).T @ sequences.tokens + alpha * vectors
    loss = alpha / 2 * np.square(vectors).sum() - (truth * log_probabilities).sum()
    return float(loss), np.append(gradient, errors.sum(axis=0))


def _unpacked(flat: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    return flat[:-classes].reshape(classes + 1, -1), flat[-classes:]


def _weights(sequences: Sequences, scores: np.ndarray) -> np.ndarray:
    """A softmax within each example."""
    highest = np.maximum.reduceat(scores, sequences.starts)
    masses = np.exp(scores - highest.repeat(sequences.lengths))
    return masses / sequences.sums(masses).repeat(sequences.lengths)
