"""Diagonal Gaussian mixtures: sufficient statistics and fitting by EM."""

import functools
import operator
from collections import deque
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.parallel import make_chunks, map_in_order
from skscene._core.validation import (
    Float32Array,
    Float64Array,
    Seed,
    check_finite,
    check_integer,
    check_number,
)
from skscene._kernels.dispatch import kernels
from skscene.encoding._assignment import as_descriptors
from skscene.encoding._vocabulary import cluster_descriptors, update_centers

_CHUNK_SIZE = 16384
_MIN_VARIANCE = 1e-30
_MIN_RELATIVE_VARIANCE = 0.01  # as a fraction of each feature's variance over the sample
_KMEANS_MAX_ITER = 4
_EM_MIN_POSTERIOR = 1e-3
_EM_MIN_COUNT = 1e-3  # avoids division by zero for a Gaussian with no points

# Callers encode many images with one GaussianMixture, which should be packed only once.
_mixture_cache: deque["Mixture"] = deque(maxlen=1)


class MixtureStatistics(NamedTuple):
    """Sums over points, with posteriors γ and z = (x - μ) / σ."""

    counts: Float32Array  # Σγ, of shape (n_cells, n_gaussians)
    # Σγz and Σγz², of shape (n_cells, n_gaussians, 2, n_features padded to full SIMD vectors)
    moments: Float32Array
    mirror_sign_sums: Float32Array  # Σγs for each Gaussian; s is the mirror sign of a point
    log_likelihood: float


class MixtureTables(NamedTuple):
    """Mixture parameters for the kernels, which operate on the points p = (x - center) * scale."""

    center: Float32Array
    scale: Float32Array
    means: Float32Array
    inverse_std: Float32Array  # 1 / σ
    log_peaks: Float64Array  # the logarithm of each weighted density at its mean
    coefficients: Float64Array  # of p₀, p₀², p₁, p₁², … in each Gaussian's log-likelihood
    constants: Float64Array


@dataclass(frozen=True)
class Mixture:
    """A diagonal Gaussian mixture as NumPy arrays, named as in scikit-learn's GaussianMixture.

    Attributes
    ----------
    weights_ : (n_gaussians,) ndarray
        The priors.
    means_ : (n_gaussians, n_features) ndarray
        The means.
    covariances_ : (n_gaussians, n_features) ndarray
        The variances.

    Examples
    --------
    >>> from skscene.encoding import learn_gmm
    >>> learn_gmm([[0], [2]], 1).means_
    array([[1.]])
    """

    tag: ClassVar = "mixture"

    weights_: Float64Array
    means_: Float64Array
    covariances_: Float64Array

    def __post_init__(self) -> None:
        self._validate_parameters()

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, self._parameters

    @property
    def _parameters(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        return self.weights_, self.means_, self.covariances_

    def _validate_parameters(self) -> None:
        shape = self.means_.shape
        if (
            len(shape) != 2
            or 0 in shape
            or self.weights_.shape != shape[:1]
            or self.covariances_.shape != shape
        ):
            raise ValueError(
                f"gmm has means of shape {shape}, covariances of shape {self.covariances_.shape} "
                f"and weights of shape {self.weights_.shape}; fit it with covariance_type='diag'"
            )
        for values in self._parameters:
            check_finite("gmm", values)
        min_weight = self.weights_.min()
        min_variance = self.covariances_.min()
        if min_weight <= 0 or min_variance < _MIN_VARIANCE:
            raise ValueError(
                f"gmm must have weights > 0 and variances >= {_MIN_VARIANCE:g}, but the minimum "
                f"weight is {min_weight:g} and the minimum variance is {min_variance:g}"
            )

    def _get_packed(self) -> Any:
        """Return the kernel's packed mixture, cached until the arrays or the SIMD level change."""
        cache_key = (kernels.fisher, *(array.tobytes() for array in self._parameters))
        cached_key, packed = self.__dict__.get("_packed", (None, None))
        if cached_key != cache_key:
            self._validate_parameters()
            packed = kernels.fisher.Mixture(compute_mixture_tables(self))
            self.__dict__["_packed"] = (cache_key, packed)
        return packed


def compute_mixture_tables(mixture: Mixture) -> MixtureTables:
    """Express `mixture` in coordinates where it has zero mean and unit variance."""
    weights, means, variances = (
        np.asarray(array, np.float64, order="C") for array in mixture._parameters
    )
    priors = weights / weights.sum()
    center = np.einsum("k,ki->i", priors, means).astype(np.float32)
    centered_means = means - center
    total_variances = np.einsum("k,ki->i", priors, centered_means**2 + variances)
    scale = (total_variances**-0.5).astype(np.float32)

    scaled_means = centered_means * scale
    precisions = 1 / (variances * np.square(scale, dtype=np.float64))
    log_peaks = np.log(weights) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
    linear_coefficients = scaled_means * precisions
    coefficients = np.stack([linear_coefficients, -0.5 * precisions], axis=-1)
    constants = log_peaks - 0.5 * np.einsum("ki,ki->k", linear_coefficients, scaled_means)
    return MixtureTables(
        center,
        scale,
        scaled_means.astype(np.float32),
        np.sqrt(precisions.astype(np.float32)),
        log_peaks,
        coefficients.reshape(len(means), -1),
        constants,
    )


def as_mixture(gmm: Any) -> Mixture:
    """Return `gmm`, a `Mixture` or a fitted diagonal GaussianMixture, as a `Mixture`."""
    if isinstance(gmm, Mixture):
        return gmm
    expected = "gmm must come from learn_gmm or be a fitted GaussianMixture(covariance_type='diag')"
    if not hasattr(gmm, "covariances_"):
        raise ValueError(f"{expected}, got a {type(gmm).__name__} without covariances_")
    if getattr(gmm, "covariance_type", "diag") != "diag":
        raise ValueError(f"{expected}, got covariance_type={gmm.covariance_type!r}")
    parameters = (gmm.weights_, gmm.means_, gmm.covariances_)
    for cached in tuple(_mixture_cache):  # a copy, since another thread may append
        if all(map(np.array_equal, parameters, cached._parameters)):
            return cached
    mixture = Mixture(*(np.array(array, np.float64) for array in parameters))
    _mixture_cache.append(mixture)
    return mixture


def _add_statistics(first: MixtureStatistics, second: MixtureStatistics) -> MixtureStatistics:
    return MixtureStatistics(*map(operator.add, first, second))


def accumulate_statistics(
    points: Float32Array,
    mixture: Mixture,
    cell_indices: NDArray[np.int32],
    n_cells: int,
    min_posterior: float,
    workers: int | None,
    mirror_signs: Float32Array | None = None,
) -> MixtureStatistics:
    """Sum the statistics of `points` by cell, ignoring posteriors below `min_posterior`."""
    packed = mixture._get_packed()
    n_gaussians = len(mixture.weights_)

    def accumulate_chunk(chunk: slice) -> MixtureStatistics:
        counts = np.empty((n_cells, n_gaussians), np.float32)
        moments = np.empty((n_cells, n_gaussians, 2, packed.padded_length), np.float32)
        sign_sums = np.empty(n_gaussians, np.float32)
        signs = None if mirror_signs is None else mirror_signs[chunk]
        log_likelihood = packed.accumulate_statistics(
            points[chunk], cell_indices[chunk], signs, min_posterior, counts, moments, sign_sums
        )
        return MixtureStatistics(counts, moments, sign_sums, log_likelihood)

    chunks = make_chunks(len(points), _CHUNK_SIZE)
    total = functools.reduce(_add_statistics, map_in_order(accumulate_chunk, chunks, workers))
    if not np.isfinite(total.log_likelihood):
        check_finite("descriptors", points)
        raise ValueError(
            f"descriptors has values of magnitude {np.abs(points).max():g}, whose log-likelihood "
            "under the mixture is not finite; use the same scale for both"
        )
    return total


def learn_gmm(
    descriptors: ArrayLike,
    n_gaussians: int,
    *,
    max_iter: int = 25,
    tol: float = 1e-2,
    rng: Seed = None,
    workers: int | None = None,
) -> Mixture:
    """Fit a diagonal Gaussian mixture by EM, initialized with k-means.

    Each variance is at least 1% of its feature's variance over the entire sample, so that
    repeated descriptors, such as those of flat patches, cannot collapse a Gaussian.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        A sample of descriptors, usually from `reduce_descriptors`.
    n_gaussians : int
        The number of Gaussians.
    max_iter : int, default=25
        The maximum number of iterations.
    tol : float, default=0.01
        Stop when an iteration increases the mean log-likelihood by less than this.
    rng : int or numpy.random.Generator, default=None
        The seed of the initialization.
    workers : int, default=None
        The number of threads; -1 uses every core. It does not affect the result.

    Returns
    -------
    Mixture
        The fitted mixture, for `fisher_encode`.

    Raises
    ------
    TooFewDescriptorsError
        A ValueError: there are fewer distinct descriptors than Gaussians.

    See Also
    --------
    fisher_encode : Encode descriptors against the mixture.

    Examples
    --------
    >>> from skscene.encoding import learn_gmm
    >>> learn_gmm([[0], [2]], 1).covariances_
    array([[1.]])
    """
    check_integer("n_gaussians", n_gaussians)
    check_integer("max_iter", max_iter)
    check_number("tol", tol, zero_allowed=True)
    points = as_descriptors(descriptors)
    n_features = points.shape[-1]
    points = points.reshape(-1, n_features)
    centers, labels, _, _ = cluster_descriptors(
        points, n_gaussians, metric="l2", max_iter=_KMEANS_MAX_ITER, tol=0, rng=rng, workers=workers
    )

    feature_variances = points.var(axis=0, dtype=np.float64)
    # A constant feature also needs a positive variance.
    min_feature_variance = 1e-4 * feature_variances.max() or 1
    min_variances = _MIN_RELATIVE_VARIANCE * np.maximum(feature_variances, min_feature_variance)
    # The variance of a cluster is the mean of its squared residuals.
    variances = np.zeros_like(centers)
    cluster_sizes = update_centers(
        np.square(points - centers[labels]), labels, variances, "l2", workers
    )
    smoothed_sizes = cluster_sizes + 1
    mixture = Mixture(
        smoothed_sizes / smoothed_sizes.sum(),
        centers.astype(np.float64),
        np.maximum(variances, min_variances),
    )

    cell_indices = np.zeros(len(points), np.int32)  # all points are in a single cell
    previous_log_likelihood = -np.inf
    for _ in range(max_iter):
        statistics = accumulate_statistics(
            points, mixture, cell_indices, 1, _EM_MIN_POSTERIOR, workers
        )
        counts = np.maximum(statistics.counts[0], _EM_MIN_COUNT, dtype=np.float64)
        moments = statistics.moments[0, ..., :n_features]
        mean_z, mean_z_squared = np.moveaxis(moments, 1, 0) / counts[:, np.newaxis]
        mixture = Mixture(
            counts / counts.sum(),
            mixture.means_ + mean_z * np.sqrt(mixture.covariances_),
            np.maximum(mixture.covariances_ * (mean_z_squared - mean_z**2), min_variances),
        )
        if statistics.log_likelihood - previous_log_likelihood < tol * len(points):
            break
        previous_log_likelihood = statistics.log_likelihood
    return mixture
