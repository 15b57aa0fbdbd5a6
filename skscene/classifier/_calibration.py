"""Calibration of one-vs-rest scores into comparable logits, fitted on held-out scores.

A class with few images gets low scores even on its positives, so it is rarely predicted. Each class
therefore gets Platt scaling with balanced weights, regularized toward a sigmoid pooled over all
classes. A class with no held-out image gets only the pooled sigmoid. A ridge-penalized multinomial
logistic regression follows, which separates similar classes.

Held-out scores of very small classes can be anticorrelated with the labels, because holding out an
image weakens its class. Every step therefore has a prior that a higher score means a more probable
class, and no step may reverse that order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skscene._core.threads import one_blas_thread
from skscene._core.validation import BoolArray, Float32Array, Float64Array, IndexArray

_PSEUDO_COUNT = 5  # weight, in images, of the pooled mean and variance in those of each class
_PRIOR_SIGMOID = np.array([0.5, 1.5])  # log slope and threshold, on standardized scores
_POOLED_SIGMOID_PENALTY = 1.0  # on the pooled sigmoid's deviation from _PRIOR_SIGMOID
_CLASS_SIGMOID_PENALTY = 3.0  # on each class's deviation from the pooled sigmoid
_MAX_NEGATIVES = 300_000  # with more scores than this, the negatives are subsampled
_MARGIN_QUANTILE = 0.05
_MIN_MARGIN_SAMPLES = 10  # held-out images needed to estimate that quantile
_MIXING_PENALTY = 6.0
_REGRESSION_MIXING_PENALTY = 1.5
_TEMPERATURE_PENALTY = 5.0
_MAX_REVERSAL = 0.8  # fraction of a score's margin that the mixing weights may cancel
_MAX_SLOPE_PER_IMAGE = 0.5  # logits per unit of score, for each held-out image


@dataclass(frozen=True)
class Calibration:
    """An affine map from a head's scores to logits."""

    tag: ClassVar = "calibration"

    mixing: Float64Array  # (n_classes, n_classes)
    offset: Float64Array

    def __post_init__(self) -> None:
        if self.offset.ndim != 1 or self.mixing.shape != self.offset.shape * 2:
            raise ValueError(
                f"calibration.mixing has shape {self.mixing.shape} and calibration.offset has "
                f"shape {self.offset.shape}; expected (n_classes, n_classes) and (n_classes,)"
            )

    @classmethod
    def make_identity(cls, n_classes: int) -> "Calibration":
        return cls(np.eye(n_classes), np.zeros(n_classes))

    def __call__(self, scores: Float64Array) -> Float64Array:
        return scores @ self.mixing + self.offset


class _ClasswiseAffine(NamedTuple):
    """An independent affine map for each class."""

    slope: Float64Array
    offset: Float64Array

    def __call__(self, scores: Float64Array) -> Float64Array:
        return scores * self.slope + self.offset


def softmax(logits: Float64Array) -> Float64Array:
    """Compute the softmax over the last axis. Importing SciPy's would slow prediction's startup."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _minimize_loss(
    loss: Callable[..., tuple[float, Float64Array]],
    initial_parameters: Float64Array,
    arguments: tuple[Any, ...],
    max_iter: int,
) -> Float64Array:
    """Minimize `loss`, which returns its value and gradient, with L-BFGS-B."""
    from scipy.optimize import minimize

    options = {"maxiter": max_iter, "ftol": 1e-6}
    with one_blas_thread:
        result = minimize(
            loss, initial_parameters, arguments, "L-BFGS-B", jac=True, options=options
        )
    return result.x


def _fit_standardizer(scores: Float64Array, weights: Float64Array) -> _ClasswiseAffine:
    """Fit the map that gives each column of `scores` a weighted mean of 0 and a variance of 1.

    Each column's statistics are shrunk toward those pooled over all columns.
    """
    class_weights = weights.sum(axis=0)
    smoothed_weights = class_weights + _PSEUDO_COUNT
    weighted_scores = weights * scores
    pooled_mean = weighted_scores.sum() / class_weights.sum()
    mean = (weighted_scores.sum(axis=0) + _PSEUDO_COUNT * pooled_mean) / smoothed_weights
    sum_squares = (weights * (scores - mean) ** 2).sum(axis=0)
    pooled_variance = sum_squares.sum() / class_weights.sum() + 1e-4 * scores.var() + 1e-12
    std = np.sqrt((sum_squares + _PSEUDO_COUNT * pooled_variance) / smoothed_weights)
    return _ClasswiseAffine(1 / std, -mean / std)


def _unpack_sigmoids(parameters: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Split `parameters` into the pooled (log slope, threshold) and (2, n_classes) deviations."""
    return parameters[:2], parameters[2:].reshape(2, -1)


def _compute_sigmoid_loss(
    parameters: Float64Array,
    z_scores: Float64Array,
    class_indices: IndexArray,
    soft_targets: Float64Array,
    weights: Float64Array,
) -> tuple[float, Float64Array]:
    """Compute the penalized cross-entropy of the per-class sigmoids, and its gradient."""
    pooled, deviations = _unpack_sigmoids(parameters)
    log_slope, threshold = pooled[:, np.newaxis] + deviations
    slope = np.exp(log_slope)[class_indices]
    logits = slope * (z_scores - threshold[class_indices])
    softplus = np.logaddexp(0, logits)
    prior_deviation = pooled - _PRIOR_SIGMOID

    pooled_penalty = _POOLED_SIGMOID_PENALTY * prior_deviation @ prior_deviation
    class_penalty = _CLASS_SIGMOID_PENALTY * (deviations**2).sum()
    loss = weights @ (softplus - soft_targets * logits)
    loss += pooled_penalty + class_penalty

    residuals = weights * (np.exp(logits - softplus) - soft_targets)
    n_classes = len(threshold)
    log_slope_gradient = np.bincount(class_indices, residuals * logits, n_classes)
    threshold_gradient = np.bincount(class_indices, residuals * -slope, n_classes)
    data_gradient = np.array([log_slope_gradient, threshold_gradient])
    pooled_gradient = data_gradient.sum(axis=1) + 2 * _POOLED_SIGMOID_PENALTY * prior_deviation
    deviation_gradient = data_gradient + 2 * _CLASS_SIGMOID_PENALTY * deviations
    return loss, np.append(pooled_gradient, deviation_gradient)


def _fit_sigmoids(
    z_scores: Float64Array, positive_weights: Float64Array, negative_weights: Float64Array
) -> _ClasswiseAffine:
    """Fit Platt scaling for each class, with equal total weight on its positives and negatives."""
    if z_scores.size > _MAX_NEGATIVES:
        sampling_rate = _MAX_NEGATIVES / z_scores.size
        is_sampled = np.random.default_rng(0).random(z_scores.shape) < sampling_rate
        negative_weights = negative_weights * is_sampled
    positive_totals = positive_weights.sum(axis=0)
    negative_totals = np.maximum(negative_weights.sum(axis=0), 1e-9)
    weights = positive_weights + negative_weights * positive_totals / negative_totals

    # Platt's smoothed targets keep the slope finite when the classes are separable.
    n_positives = positive_weights.sum()
    positive_target = (n_positives + 1) / (n_positives + 2)
    rows, columns = np.nonzero(weights)
    is_positive = positive_weights[rows, columns] > 0
    soft_targets = np.where(is_positive, positive_target, 1 - positive_target)

    initial_parameters = np.append(_PRIOR_SIGMOID, np.zeros(2 * z_scores.shape[1]))
    arguments = (z_scores[rows, columns], columns, soft_targets, weights[rows, columns])
    parameters = _minimize_loss(_compute_sigmoid_loss, initial_parameters, arguments, max_iter=100)
    pooled, deviations = _unpack_sigmoids(parameters)
    log_slope, threshold = pooled[:, np.newaxis] + deviations
    slope = np.exp(log_slope)
    return _ClasswiseAffine(slope, -slope * threshold)


def _compute_mixing_loss(
    parameters: Float64Array,
    logits: Float32Array,
    features: Float32Array,
    soft_targets: Float32Array,
    weights: Float32Array,
    penalty: float,
) -> tuple[float, Float64Array]:
    """Compute the penalized cross-entropy of ``scale * logits + features @ coef`` and its gradient.

    `parameters` holds ``log(scale)`` followed by the flattened (n_features, n_classes) ``coef``.
    """
    log_scale = parameters[0]
    coef = parameters[1:]
    coef_matrix = coef.reshape(-1, logits.shape[1]).astype(features.dtype)
    scaled_logits = float(np.exp(log_scale)) * logits
    mixed_logits = scaled_logits + features @ coef_matrix
    mixed_logits -= mixed_logits.max(axis=1, keepdims=True)
    odds = np.exp(np.maximum(mixed_logits, -40))  # subnormal numbers are slow
    normalizers = odds.sum(axis=1)

    cross_entropies = np.log(normalizers) - np.einsum("ij,ij->i", soft_targets, mixed_logits)
    loss = float(weights @ cross_entropies)
    loss += penalty * coef @ coef + _TEMPERATURE_PENALTY * log_scale**2

    residuals = weights[:, np.newaxis] * (odds / normalizers[:, np.newaxis] - soft_targets)
    scale_gradient = (
        np.einsum("ij,ij->i", residuals, scaled_logits).sum() + 2 * _TEMPERATURE_PENALTY * log_scale
    )
    coef_gradient = (features.T @ residuals).ravel() + 2 * penalty * coef
    return loss, np.append(scale_gradient, coef_gradient)


def _fit_mixing(
    logits: Float64Array, class_mask: BoolArray, weights: Float64Array, penalty: float
) -> Calibration:
    """Fit a multinomial logistic regression that is regularized toward a multiple of `logits`."""
    n_rows, n_classes = logits.shape
    label_smoothing = 1 / (weights.sum() + 2)
    soft_targets = (1 - label_smoothing) * class_mask + label_smoothing / n_classes
    mean = logits.mean(axis=0)
    std = max(logits.std(), 1)
    features = np.column_stack([(logits - mean) / std, np.ones(n_rows)])

    arrays = [array.astype(np.float32) for array in (logits, features, soft_targets, weights)]
    initial_parameters = np.zeros(1 + n_classes * (n_classes + 1))
    parameters = _minimize_loss(
        _compute_mixing_loss, initial_parameters, (*arrays, penalty), max_iter=50
    )
    scale = np.exp(parameters[0])
    coef = parameters[1:].reshape(-1, n_classes)
    mixing = coef[:-1] / std
    intercept = coef[-1]

    # A higher score for a class must raise its logit more than it raises any other logit.
    reversal = (mixing.max(axis=1) - np.diag(mixing)) / (_MAX_REVERSAL * scale)
    mixing /= np.maximum(reversal, 1)[:, np.newaxis]
    return Calibration(scale * np.eye(n_classes) + mixing, intercept - mean @ mixing)


def _select_logit_scale(
    logits: Float64Array, class_mask: BoolArray, weights: Float64Array
) -> float:
    """Return the scale in [1, 2] that brings the mean confidence closest to the accuracy."""
    is_correct = class_mask[np.arange(len(class_mask)), logits.argmax(axis=1)]

    def compute_calibration_error(scale: float) -> float:
        confidence = softmax(scale * logits).max(axis=1)
        return abs(weights @ (confidence - is_correct))

    return min(np.linspace(1, 2, 21), key=compute_calibration_error)


def _fit_single_class(scores: Float64Array, label: int) -> Calibration:
    """Calibrate when only `label` has held-out scores.

    The `_MARGIN_QUANTILE` quantile of its margin is subtracted from its offset, so another class
    is predicted wherever the margin is smaller than that.
    """
    if len(scores) < _MIN_MARGIN_SAMPLES:
        return Calibration.make_identity(scores.shape[1])
    standardizer = _fit_standardizer(scores, np.ones_like(scores))
    z_scores = standardizer(scores)
    margins = z_scores[:, label] - np.delete(z_scores, label, axis=1).max(axis=1)
    offset = standardizer.offset.copy()
    offset[label] -= np.quantile(margins, _MARGIN_QUANTILE)
    return Calibration(np.diag(standardizer.slope), offset)


def _fit_multiclass(
    scores: Float64Array, targets: IndexArray, sample_weights: Float64Array, is_regression: bool
) -> Calibration:
    """Calibrate when two or more classes have held-out scores."""
    n_classes = scores.shape[1]
    class_counts = np.bincount(targets, sample_weights, n_classes)
    is_present = class_counts > 0
    class_mask = targets[:, np.newaxis] == np.arange(n_classes)
    balanced_weights = sample_weights * class_counts[is_present].mean() / class_counts[targets]
    positive_weights = class_mask * sample_weights[:, np.newaxis]
    negative_weights = ~class_mask * balanced_weights[:, np.newaxis]

    standardizer = _fit_standardizer(scores, negative_weights)
    sigmoids = _fit_sigmoids(standardizer(scores), positive_weights, negative_weights)
    platt = _ClasswiseAffine(sigmoids.slope * standardizer.slope, sigmoids(standardizer.offset))

    # The regression could only lower the logit of a class with no held-out image, so exclude it.
    logits = platt(scores)[:, is_present]
    class_mask = class_mask[:, is_present]
    penalty = _REGRESSION_MIXING_PENALTY if is_regression else _MIXING_PENALTY
    regression = _fit_mixing(logits, class_mask, balanced_weights, penalty)
    scale = 1.0
    if is_regression:
        scale = _select_logit_scale(regression(logits), class_mask, balanced_weights)

    mixing = np.diag(regression.mixing).mean() * np.eye(n_classes)
    mixing[np.ix_(is_present, is_present)] = regression.mixing
    intercept = np.zeros(n_classes)
    intercept[is_present] = regression.offset
    return Calibration(
        scale * platt.slope[:, np.newaxis] * mixing, scale * (platt.offset @ mixing + intercept)
    )


def fit_calibration(
    scores: Float64Array, targets: IndexArray, is_regression: bool, groups: IndexArray | None = None
) -> Calibration:
    """Fit a calibration to held-out `scores` of shape (n_images, n_classes).

    With two classes, the second column is the negative of the first. Rows with the same class and
    group, such as the frames of a burst, have a total weight of one image.

    `is_regression` is for the scores of SR-LSR's Eq. 18, which need more mixing between classes
    than those of an SVM or a kernel ridge. Their outliers also make the maximum-likelihood scale
    underconfident on the remaining images, so the scale is matched to the accuracy.
    """
    sample_weights = np.ones(len(targets))
    if groups is not None:
        pair_ids = groups * scores.shape[1] + targets
        _, pair_indices, pair_counts = np.unique(pair_ids, return_inverse=True, return_counts=True)
        sample_weights /= pair_counts[pair_indices]
    if (targets == targets[0]).all():
        calibration = _fit_single_class(scores, targets[0])
    else:
        calibration = _fit_multiclass(scores, targets, sample_weights, is_regression)
    # A small sample can have a low variance by chance, which standardization turns into a steep
    # slope.
    max_slope = _MAX_SLOPE_PER_IMAGE * sample_weights.sum()
    scale = min(1, max_slope / np.median(np.diag(calibration.mixing)))
    return Calibration(scale * calibration.mixing, scale * calibration.offset)
