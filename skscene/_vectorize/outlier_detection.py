"""Outlier p-values of images relative to a set of images, regardless of class.

The statistic is the Mahalanobis distance of the features from `Encoder.summarize`, with a
Ledoit-Wolf covariance. Similarity between encodings is unsuitable, because a blank image is more
similar to every image than a natural image is.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float32Array, Float64Array, IndexArray
from skscene._format.records import saved_as

UNKNOWN_THRESHOLD = 0.01  # an image with a lower p-value is out of distribution

_N_FOLDS = 5
_MIN_IMAGES = 10  # to detect outliers within a set
_TRIM_FRACTION = 0.2
_N_TRIM_ITERATIONS = 2
_SMALL_SAMPLE_SIZE = 8  # the number of images at which the log distances are corrected by 1
_MAX_COVARIANCE_ROWS = 5000
_MAX_KNOTS = 200
_MIN_SHRINKAGE = 0.01
_EPSILON = 1e-6  # prevents division by zero
_MIN_RELATIVE_STD = 1e-4  # of a feature's absolute mean; about 800 times float32's epsilon
_TAIL_LENGTH = 20  # in e-folds; beyond it the p-value is constant and close to 0
_TAIL_SCALE = 0.5  # standard deviations per e-fold, about that of a normal tail at 2 sigma
_PSEUDO_COUNT = 5  # weight, in images, of the prior variance in a sample's variance
_PRIOR_DISTANCE_STD = 0.3  # of log distances


@dataclass(frozen=True)
class Gaussian:
    """A multivariate normal distribution, stored as its mean and whitening matrix."""

    tag: ClassVar = "gaussian"

    mean: Float32Array
    whitening: Float32Array

    def __post_init__(self) -> None:
        if self.mean.ndim != 1 or self.whitening.shape != self.mean.shape * 2:
            raise ValueError(
                f"gaussian.whitening has shape {self.whitening.shape} and gaussian.mean has shape "
                f"{self.mean.shape}; expected (n_features, n_features) and (n_features,)"
            )

    @classmethod
    def fit(cls, features: Float32Array, weights: Float64Array) -> "Gaussian":
        """Estimate the weighted mean and covariance, with Ledoit-Wolf shrinkage of the correlation.

        scikit-learn's `LedoitWolf` takes no weights, and takes longer to import than this runs.
        """
        if len(features) > _MAX_COVARIANCE_ROWS:
            rng = np.random.default_rng(0)
            rows = rng.choice(len(weights), _MAX_COVARIANCE_ROWS, p=weights / weights.sum())
            features = features[rows]
            weights = np.ones(_MAX_COVARIANCE_ROWS)
        weights = weights / weights.sum()
        mean = weights @ features
        std = np.sqrt(weights @ (features - mean) ** 2) + _EPSILON
        # Whitening a constant feature would amplify its rounding error, which depends on the CPU.
        std = np.maximum(std, _MIN_RELATIVE_STD * np.abs(mean))
        z_scores = (features - mean) / std
        correlation = (z_scores.T * weights) @ z_scores

        identity = np.eye(len(mean))
        squared_norms = (z_scores**2).sum(axis=1)
        estimation_error = weights**2 @ (squared_norms**2 - (correlation**2).sum())
        distance_to_identity = ((correlation - identity) ** 2).sum()
        shrinkage = estimation_error / max(distance_to_identity, _EPSILON)
        # With very few rows the error estimate is unreliable, so shrink by 1 / n_effective or more.
        shrinkage = np.clip(shrinkage, max(_MIN_SHRINKAGE, weights @ weights), 1)

        cholesky_factor = np.linalg.cholesky((1 - shrinkage) * correlation + shrinkage * identity)
        whitening = np.linalg.inv(cholesky_factor).T / std[:, np.newaxis]
        return cls(mean.astype(np.float32), np.ascontiguousarray(whitening, np.float32))

    def compute_log_distances(self, features: Float32Array) -> Float64Array:
        """Compute ``log(1 + mean(whitened ** 2))`` for each row of `features`."""
        whitened = ((features - self.mean) @ self.whitening).astype(np.float64)
        return np.log1p((whitened**2).mean(axis=1))


@dataclass(frozen=True)
class SurvivalFunction:
    """The fraction of a sample that exceeds a value, interpolated log-linearly between knots."""

    tag: ClassVar = "survival"

    knots: Float64Array
    log_probabilities: Float64Array = field(metadata=saved_as("log_shares"))

    def __post_init__(self) -> None:
        knots = self.knots
        log_probabilities = self.log_probabilities
        if knots.ndim != 1 or not knots.size or knots.shape != log_probabilities.shape:
            raise ValueError(
                "knots and log_probabilities must be non-empty 1-D arrays of equal length, "
                f"got shapes {knots.shape} and {log_probabilities.shape}"
            )
        is_valid = (log_probabilities > -100) & (log_probabilities <= 0)
        if not is_valid.all():
            raise ValueError(
                f"log_probabilities must be in (-100, 0], got {log_probabilities[~is_valid][0]}"
            )

    @classmethod
    def fit(
        cls, values: Float64Array, weights: Float64Array, prior_std: float
    ) -> "SurvivalFunction":
        """Fit the weighted empirical survival function of `values`.

        It decays exponentially beyond the largest value, so that even a small sample can give a
        p-value below `UNKNOWN_THRESHOLD`.
        """
        order = np.argsort(-values)
        values = values[order]
        weights = weights[order] / weights.sum()
        n_effective = 1 / (weights @ weights)
        midranks = np.cumsum(weights) - weights / 2
        probabilities = (midranks + 0.5 / n_effective) / (1 + 1 / n_effective)

        sample_variance = weights @ (values - weights @ values) ** 2
        variance = np.average([sample_variance, prior_std**2], weights=[n_effective, _PSEUDO_COUNT])
        std = np.sqrt(variance)

        # Geometric spacing of the ranks makes the knots densest in the upper tail.
        knot_ranks = np.unique(np.geomspace(1, len(values), _MAX_KNOTS).round().astype(int))
        knot_indices = knot_ranks[::-1] - 1
        log_probabilities = np.log(probabilities[knot_indices])
        first_knot = values[-1] - std
        last_knot = values[0] + _TAIL_LENGTH * _TAIL_SCALE * std
        return cls(
            np.concatenate([[first_knot], values[knot_indices], [last_knot]]),
            np.concatenate([[0], log_probabilities, [log_probabilities[-1] - _TAIL_LENGTH]]),
        )

    def __call__(self, values: Float64Array) -> Float64Array:
        return np.exp(np.interp(values, self.knots, self.log_probabilities))


def compute_balanced_weights(targets: IndexArray) -> Float64Array:
    """Give each class a total weight of 1, so that a rare, distinct class is not an outlier."""
    return 1 / np.bincount(targets)[targets]


def _compute_held_out_distances(
    features: Float32Array, weights: Float64Array, groups: IndexArray
) -> Float64Array:
    """Compute each row's log distance from a Gaussian that is fitted to the other folds.

    Folds do not divide a group, unless there is only one group.
    """
    _, group_indices = np.unique(groups, return_inverse=True)
    fold_indices = group_indices % _N_FOLDS
    if not fold_indices.any():
        fold_indices = np.arange(len(groups)) * _N_FOLDS // len(groups)
    distances = np.empty(len(features))
    for fold_index in np.unique(fold_indices):
        is_held_out = fold_indices == fold_index
        gaussian = Gaussian.fit(features[~is_held_out], weights[~is_held_out])
        distances[is_held_out] = gaussian.compute_log_distances(features[is_held_out])
    return distances


def _trim_outliers(
    features: Float32Array, targets: IndexArray, groups: IndexArray
) -> tuple[Float64Array, Float64Array]:
    """Return weights that exclude the most distant rows, and the held-out distances under them.

    Outliers would inflate the covariance and mask other outliers. At least half of the rows of
    each class are retained.
    """
    balanced_weights = compute_balanced_weights(targets)
    weights = balanced_weights
    distances = _compute_held_out_distances(features, weights, groups)
    n_classes = targets.max() + 1
    for _ in range(_N_TRIM_ITERATIONS):
        class_medians = [np.median(distances[targets == target]) for target in range(n_classes)]
        cutoff = np.quantile(distances, 1 - _TRIM_FRACTION, method="higher")
        class_cutoffs = np.maximum(class_medians, cutoff)
        weights = balanced_weights * np.where(distances <= class_cutoffs[targets], 1, 1e-9)
        distances = _compute_held_out_distances(features, weights, groups)
    return weights, distances


@dataclass(frozen=True)
class MahalanobisModel:
    """The p-value of an image's distance: the fraction of training images with a larger one."""

    tag: ClassVar = "typicality"

    gaussian: Gaussian
    distance_survival: SurvivalFunction = field(metadata=saved_as("distances"))

    @classmethod
    def fit(
        cls, features: Float32Array, targets: IndexArray, groups: IndexArray
    ) -> "MahalanobisModel":
        weights, distances = _trim_outliers(features, targets, groups)
        # A vocabulary that is learned from few images overfits them, which lowers their distances.
        distances += (_SMALL_SAMPLE_SIZE / len(features)) ** 1.5
        balanced_weights = compute_balanced_weights(targets)
        survival = SurvivalFunction.fit(distances, balanced_weights, _PRIOR_DISTANCE_STD)
        return cls(Gaussian.fit(features, weights), survival)

    def __call__(self, features: Float32Array) -> Float64Array:
        return self.distance_survival(self.gaussian.compute_log_distances(features))


@one_blas_thread
def compute_outlier_p_values(
    features: Float32Array, groups: IndexArray | None = None
) -> Float64Array:
    """Estimate, for each image of a set, the fraction of the set that has a larger distance.

    The p-values of the most distant images are extrapolated from the rest, so the number that fall
    below a threshold is not limited by their ranks.
    """
    n_images = len(features)
    if n_images < _MIN_IMAGES:
        return np.ones(n_images)
    if groups is None:
        groups = np.arange(n_images)
    _, distances = _trim_outliers(features, np.zeros(n_images, np.intp), groups)
    empirical_p_values = 1 - np.searchsorted(np.sort(distances), distances) / n_images

    cutoff = np.quantile(distances, 1 - _TRIM_FRACTION)
    median_to_cutoff = max(cutoff - np.median(distances), _PRIOR_DISTANCE_STD)
    tail_scale = median_to_cutoff / np.log(0.5 / _TRIM_FRACTION)
    tail_exponents = np.clip((distances - cutoff) / tail_scale, 0, _TAIL_LENGTH)
    tail_p_values = _TRIM_FRACTION * np.exp(-tail_exponents)
    return np.where(distances <= cutoff, empirical_p_values, tail_p_values)
