"""Attribution of a linear score's terms to the patches of a Fisher vector.

Each element of the vector is a sum over patches, which normalization only rescales, so its term
can be distributed in proportion to the patches' summands. If the summands nearly cancel, those
proportions are large and arbitrary, so the term is instead distributed in proportion to the
patches' posteriors for that Gaussian.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skscene._core.parallel import make_chunks
from skscene._core.validation import Float32Array, Float64Array, IndexArray
from skscene.encoding import Mixture

_CHUNK_SIZE = 8192
_MAX_CACHED_POINTS = 4 * _CHUNK_SIZE
# A sum is treated as canceled below this many standard deviations of a sum of random summands.
_CANCELLATION_THRESHOLD = 1.0


class _Chunk(NamedTuple):
    rows: slice
    monomials: Float64Array  # (x, x², 1) for each point x
    posteriors: Float64Array  # strictly positive


def _iter_posteriors(points: Float32Array, mixture: Mixture) -> Iterator[_Chunk]:
    means, variances = mixture.means_, mixture.covariances_
    constants = np.log(mixture.weights_) - (np.log(variances) + means**2 / variances).sum(1) / 2
    coefficients = np.column_stack([means / variances, -0.5 / variances, constants])
    for rows in make_chunks(len(points), _CHUNK_SIZE):
        x = points[rows].astype(np.float64)
        monomials = np.column_stack([x, x**2, np.ones(len(x))])
        logits = monomials @ coefficients.T
        odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -60))
        yield _Chunk(rows, monomials, odds / odds.sum(axis=1, keepdims=True))


def _make_two_passes(points: Float32Array, mixture: Mixture) -> tuple[Iterator[_Chunk], ...]:
    """Return two iterators over the chunks, which are computed once if `points` is small."""
    if len(points) <= _MAX_CACHED_POINTS:
        return itertools.tee(_iter_posteriors(points, mixture))
    return _iter_posteriors(points, mixture), _iter_posteriors(points, mixture)


def _compute_rates(
    terms: Float64Array, sums: Float64Array, total_weights: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Compute a patch's contribution per unit of summand, and per unit of posterior.

    `terms` and `sums` are (Gaussians, n), and `total_weights` is (Gaussians, 1). The second rate
    distributes the remainder of `terms` that the first does not.
    """
    summand_rates = terms * sums / (sums**2 + _CANCELLATION_THRESHOLD**2 * total_weights)
    posterior_rates = (terms - summand_rates * sums).sum(axis=1) / total_weights[:, 0]
    return summand_rates, posterior_rates


def _compute_coefficients(
    terms: Float64Array, moments: Float64Array, mixture: Mixture
) -> Float64Array:
    """Express a patch's contribution in one region as coefficients of γ · (x, x², 1).

    The result has one row per Gaussian, and γ is the patch's posterior for that Gaussian.
    """
    means, variances = mixture.means_, mixture.covariances_
    stds = np.sqrt(variances)
    mean_terms, variance_terms = terms
    first_moments, second_moments, total_weights = np.hsplit(moments, [means.shape[1], -1])
    total_weights = np.maximum(total_weights, 1e-100)

    # The posterior-weighted sums of z and z², where z = (x - mean) / std.
    z_sums = (first_moments - total_weights * means) / stds
    z2_sums = (second_moments - 2 * means * first_moments + total_weights * means**2) / variances
    mean_rates, mean_remainders = _compute_rates(mean_terms, z_sums, total_weights)
    variance_rates, variance_remainders = _compute_rates(
        variance_terms, z2_sums - total_weights, 2 * total_weights
    )

    constants = variance_rates * (means**2 / variances - 1) - mean_rates * means / stds
    return np.column_stack(
        [
            mean_rates / stds - 2 * variance_rates * means / variances,
            variance_rates / variances,
            constants.sum(axis=1) + mean_remainders + 2 * variance_remainders,
        ]
    )


def attribute_gradient_terms(
    points: Float32Array, mixture: Mixture, region_indices: IndexArray, terms: Float64Array
) -> Float64Array:
    """Compute each point's contribution to the mean and variance gradient terms of one split.

    `region_indices` is the region of each point. `terms` is (regions, 2, Gaussians, coordinates).
    """
    first_pass, second_pass = _make_two_passes(points, mixture)
    moments = np.zeros((len(terms), len(mixture.means_), 2 * points.shape[1] + 1))
    for rows, monomials, posteriors in first_pass:
        for region_index, region_moments in enumerate(moments):
            in_region = region_indices[rows] == region_index
            region_moments += posteriors[in_region].T @ monomials[in_region]

    coefficients = [
        _compute_coefficients(region_terms, region_moments, mixture)
        for region_terms, region_moments in zip(terms, moments, strict=True)
    ]
    contributions = np.zeros(len(points))
    for rows, monomials, posteriors in second_pass:
        for region_index, region_coefficients in enumerate(coefficients):
            in_region = region_indices[rows] == region_index
            polynomials = monomials[in_region] @ region_coefficients.T
            contributions[rows][in_region] = (posteriors[in_region] * polynomials).sum(axis=1)
    return contributions


def attribute_asymmetry_terms(
    points: Float32Array, mixture: Mixture, mirror_signs: Float32Array, terms: Float64Array
) -> Float64Array:
    """Compute each point's contribution to the asymmetry features' `terms`, one per Gaussian."""
    first_pass, second_pass = _make_two_passes(points, mixture)
    sign_sums = np.zeros(len(terms))
    total_weights = np.zeros(len(terms))
    for rows, _, posteriors in first_pass:
        sign_sums += mirror_signs[rows] @ posteriors
        total_weights += posteriors.sum(axis=0)
    sign_rates, posterior_rates = _compute_rates(
        terms[:, np.newaxis], sign_sums[:, np.newaxis], total_weights[:, np.newaxis]
    )
    return np.concatenate(
        [
            mirror_signs[rows] * (posteriors @ sign_rates[:, 0]) + posteriors @ posterior_rates
            for rows, _, posteriors in second_pass
        ]
    )
