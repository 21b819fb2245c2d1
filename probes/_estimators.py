"""Probes that follow scikit-learn's contract and standardise their features inside `fit`."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from probes._scaling import mean_and_gain
from probes._storage import write_probe
from probes._tensors import without_tensors


class Probe(BaseEstimator):
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted probe to one safetensors file, which `probes.load_probe` reads.

        Args:
            path: The new file. One that exists is never overwritten.
        """
        check_is_fitted(self)
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        write_probe(path, type(self).__name__, self.get_params(), fitted)

    def _fit_scale(self, X: ArrayLike, y: ArrayLike, **checks: bool) -> tuple[Any, Any]:
        features, labels = validate_data(
            self, without_tensors(X), without_tensors(y), dtype=np.float64, **checks
        )
        if isinstance(self, ClassifierMixin):
            check_classification_targets(labels)
            if len(np.unique(labels)) < 2:
                raise ValueError("The labels hold only one class. A probe needs at least two.")
        self.mean_, self.inverse_scale_ = mean_and_gain(features)
        return (features - self.mean_) * self.inverse_scale_, labels

    def _scale(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        features = validate_data(self, without_tensors(X), dtype=np.float64, reset=False)
        return (features - self.mean_) * self.inverse_scale_


class Classifier(ClassifierMixin):
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the probe's accuracy. Give it other examples than those that it was fitted on.

        Args:
            X: The features, as for `fit`.
            y: The true labels.
            sample_weight: A weight for each example. By default all count alike.

        Returns:
            The share of examples that `predict` gets right.
        """
        return float(super().score(X, without_tensors(y), without_tensors(sample_weight)))


class _LinearProbe(Probe):
    def _set_weights(self, weights: np.ndarray, bias: ArrayLike) -> None:
        self.weights_ = np.atleast_2d(weights)
        self.bias_ = np.atleast_1d(np.asarray(bias, dtype=np.float64))
        self.coef_ = self.weights_ * self.inverse_scale_
        self.intercept_ = self.bias_ - self.coef_ @ self.mean_
        self.direction_ = _unit_rows(self.coef_)

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        # Centring first avoids the cancellation that coef_ suffers on nearly constant features.
        outputs = self._scale(X) @ self.weights_.T + self.bias_
        return outputs[:, 0] if len(self.weights_) == 1 else outputs


class _LinearClassifier(Classifier, _LinearProbe):
    classes_: np.ndarray

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the linear scores behind the predictions.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            An [example, class] array. With two classes it has one score for each example, which is
            positive for the second of `classes_`.
        """
        return self._outputs(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict each example's class.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            An array with the best-scoring class of each example. A `RidgeProbe` that was fitted on
            a 0/1 matrix gives such a matrix.
        """
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


class RidgeProbe(_LinearClassifier):
    """A fast linear classifier, fitted by ridge regression. It is the default of a sweep.

    It follows scikit-learn's interface, and standardises the features in `fit`.

    Args:
        alpha: The L2 penalty on the weights of the standardised features. More gives a smoother
            fit.

    Attributes:
        classes_: The classes, sorted.
        coef_: The weights, in the units of the original features.
        intercept_: The bias that goes with them.
        direction_: The weights at unit length. With two classes it is one vector, which points to
            the second, and otherwise it has a row for each class.

    Example:
        >>> labels = np.arange(100) % 2
        >>> features = np.random.default_rng(0).normal(size=(100, 4)) + 5 * labels[:, None]
        >>> probe = probes.RidgeProbe(alpha=10).fit(features[:80], labels[:80])
        >>> probe.score(features[80:], labels[80:])
        1.0
    """

    def __init__(self, *, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the weights.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: Each example's class, or a 0/1 matrix with a column for each label.

        Returns:
            This probe, fitted.
        """
        features, labels = self._fit_scale(X, y, multi_output=True)
        model = RidgeClassifier(alpha=self.alpha).fit(features, labels)
        self.classes_ = model.classes_
        self.multilabel_ = type_of_target(labels) == "multilabel-indicator"
        self._set_weights(model.coef_, model.intercept_)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return (self._outputs(X) > 0).astype(int) if self.multilabel_ else super().predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class RidgeRegressionProbe(RegressorMixin, _LinearProbe):
    """A linear probe for numbers or vectors, which is fitted by ridge regression.

    It follows scikit-learn's interface, and standardises the features in `fit`.

    Args:
        alpha: The L2 penalty on the weights of the standardised features. More gives a smoother
            fit.

    Attributes:
        coef_: The weights, in the units of the original features.
        intercept_: The bias that goes with them.
        direction_: The weights at unit length. It is one vector for a single target, and otherwise
            has a row for each.

    Example:
        >>> features = np.random.default_rng(0).normal(size=(100, 4))
        >>> sizes = 3 * features[:, 0] + 1
        >>> probe = probes.RidgeRegressionProbe().fit(features[:80], sizes[:80])
        >>> round(probe.score(features[80:], sizes[80:]), 2)
        1.0
    """

    def __init__(self, *, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the weights.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: A number for each example, or an [example, target] array.

        Returns:
            This probe, fitted.
        """
        features, targets = self._fit_scale(X, y, multi_output=True, y_numeric=True)
        model = Ridge(alpha=self.alpha).fit(features, targets)
        self._set_weights(model.coef_, model.intercept_)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict each example's target.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            An array with a number for each example, or [example, target] for several targets.
        """
        return self._outputs(X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the probe's fit. Give it other examples than those that it was fitted on.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: The true targets.
            sample_weight: A weight for each example. By default all count alike.

        Returns:
            R², the share of the variance that `predict` explains, averaged over the targets. 1 is
            perfect, and 0 is no better than their mean.
        """
        return float(super().score(X, without_tensors(y), without_tensors(sample_weight)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class LogisticProbe(_LinearClassifier):
    """A linear classifier that also gives probabilities, by multinomial logistic regression.

    It follows scikit-learn's interface, and standardises the features in `fit`.

    Args:
        alpha: The L2 penalty on the weights of the standardised features. It is the inverse of
            scikit-learn's `C`.
        max_iter: The most steps of the optimiser.

    Attributes:
        classes_: The classes, sorted.
        coef_: The weights, in the units of the original features.
        intercept_: The bias that goes with them.
        direction_: The weights at unit length. With two classes it is one vector, which points to
            the second, and otherwise it has a row for each class.
        n_iter_: The number of steps that the optimiser took.

    Example:
        >>> labels = np.arange(100) % 2
        >>> features = np.random.default_rng(0).normal(size=(100, 4)) + 5 * labels[:, None]
        >>> probe = probes.LogisticProbe().fit(features[:80], labels[:80])
        >>> probe.predict_proba(features[80:]).shape
        (20, 2)
    """

    def __init__(self, *, alpha: float = 1.0, max_iter: int = 1000) -> None:
        self.alpha = alpha
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the weights.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: Each example's class.

        Returns:
            This probe, fitted.
        """
        if not self.alpha > 0:
            raise ValueError(f"alpha must be a positive number, not {self.alpha!r}.")
        features, labels = self._fit_scale(X, y)
        model = LogisticRegression(C=1 / self.alpha, max_iter=self.max_iter).fit(features, labels)
        self.classes_, self.n_iter_ = model.classes_, int(model.n_iter_.max())
        self._set_weights(model.coef_, model.intercept_)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Estimate the probability of each class.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            An [example, class] array, with the classes in the order of `classes_`.
        """
        return _probabilities(self._outputs(X))


class MassMeanProbe(_LinearClassifier):
    """A classifier that picks the class whose mean is nearest, after standardising the features.

    It has no settings, and follows scikit-learn's interface. Its direction is the one to add or
    remove in an intervention.

    Attributes:
        classes_: The classes, sorted.
        coef_: The weights, in the units of the original features.
        intercept_: The bias that goes with them.
        direction_: The second class's mean minus the first's, in the original features and at unit
            length. With more classes it has a row for each, which sets that class against the rest.

    Example:
        >>> features = np.array([[0.0, 1.0], [0.0, -1.0], [4.0, 1.0], [4.0, -1.0]])
        >>> probes.MassMeanProbe().fit(features, [0, 0, 1, 1]).direction_
        array([1., 0.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Compute the mean of each class.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: Each example's class.

        Returns:
            This probe, fitted.
        """
        features, labels = self._fit_scale(X, y)
        self.classes_ = np.unique(labels)
        means = np.stack([features[labels == label].mean(axis=0) for label in self.classes_])
        bias = -np.square(means).sum(axis=1) / 2
        if len(means) == 2:
            means, bias = np.diff(means, axis=0), np.diff(bias)
        self._set_weights(means, bias)
        gain = self.inverse_scale_
        self.direction_ = _unit_rows(means / np.where(gain > 0, gain, 1))
        return self


class MLPProbe(Classifier, Probe):
    """A classifier with one hidden ReLU layer, to check for what a linear probe misses.

    It follows scikit-learn's interface, and standardises the features in `fit`.

    Args:
        hidden: The width of the hidden layer.
        alpha: The L2 penalty on the weights.
        max_iter: The most steps of the optimiser, L-BFGS.
        random_state: Fixes the initial weights.

    Attributes:
        classes_: The classes, sorted.
        n_iter_: The number of steps that the optimiser took.

    Example:
        No line separates these classes:

        >>> features = np.random.default_rng(0).normal(size=(300, 2))
        >>> labels = features[:, 0] * features[:, 1] > 0
        >>> probe = probes.MLPProbe().fit(features[:200], labels[:200])
        >>> probe.score(features[200:], labels[200:]) > 0.9
        True
    """

    def __init__(
        self, *, hidden: int = 64, alpha: float = 1.0, max_iter: int = 200, random_state: int = 0
    ) -> None:
        self.hidden = hidden
        self.alpha = alpha
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the network.

        Args:
            X: The features, as an [example, width] array or tensor.
            y: Each example's class.

        Returns:
            This probe, fitted.
        """
        features, labels = self._fit_scale(X, y)
        model = MLPClassifier(
            (self.hidden,),
            solver="lbfgs",
            alpha=self.alpha,
            max_iter=self.max_iter,
            random_state=self.random_state,
        ).fit(features, labels)
        self.classes_, self.n_iter_ = model.classes_, model.n_iter_
        self.hidden_weights_, self.output_weights_ = model.coefs_
        self.hidden_bias_, self.output_bias_ = model.intercepts_
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Estimate the probability of each class.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            An [example, class] array, with the classes in the order of `classes_`.
        """
        hidden = np.maximum(self._scale(X) @ self.hidden_weights_ + self.hidden_bias_, 0)
        logits = hidden @ self.output_weights_ + self.output_bias_
        return _probabilities(logits[:, 0] if len(self.classes_) == 2 else logits)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict each example's class.

        Args:
            X: The features, as an [example, width] array or tensor.

        Returns:
            An array with the likeliest class of each example.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    unit = rows / np.where(norms > 0, norms, 1)
    return unit[0] if len(unit) == 1 else unit


def _probabilities(logits: np.ndarray) -> np.ndarray:
    if logits.ndim == 1:
        return np.column_stack([expit(-logits), expit(logits)])
    return softmax(logits, axis=1)
