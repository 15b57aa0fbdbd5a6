"""Explicit feature maps that approximate additive kernels (Vedaldi and Zisserman, 2012)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skscene._core.sparse_matrix import SparseRows
from skscene._core.validation import Float32Array, Float64Array, check_choice

FEATURE_MAPS = ("hellinger", "chi2", "intersection")


class _Expansion(NamedTuple):
    """The cosine series of the signature of a kernel k(x, y) = √(x y) · signature(log(x / y)).

    `period` trades the resolution of the series against the ratio x / y at which it wraps around.
    """

    signature: Callable[[Float64Array], Float64Array]
    n_harmonics: int
    period: float


_EXPANSIONS = {
    "chi2": _Expansion(lambda t: 1 / np.cosh(t / 2), n_harmonics=1, period=8.0),
    "intersection": _Expansion(lambda t: np.exp(-np.abs(t) / 2), n_harmonics=3, period=6.0),
}


@functools.cache
def _compute_cosine_series(feature_map: str) -> tuple[Float32Array, Float32Array]:
    """Return the frequencies, ascending from 0, and the square roots of their coefficients."""
    signature, n_harmonics, period = _EXPANSIONS[feature_map]
    t = np.linspace(-period / 2, period / 2, 1000, endpoint=False)
    frequencies = 2 * np.pi / period * np.arange(n_harmonics + 1)
    multiplicities = np.where(frequencies, 2, 1)  # a nonzero frequency occurs with both signs
    coefficients = np.cos(np.outer(frequencies, t)) @ signature(t) * multiplicities
    amplitudes = np.sqrt(coefficients / coefficients.sum(), dtype=np.float32)
    return frequencies.astype(np.float32), amplitudes


def _expand_values(values: Float32Array, feature_map: str) -> Float32Array:
    """Map positive `values` of shape (n,) to shape (n, n_terms)."""
    square_roots = np.sqrt(values)[:, np.newaxis]
    if feature_map == "hellinger":
        return square_roots
    frequencies, amplitudes = _compute_cosine_series(feature_map)
    phases = np.log(values)[:, np.newaxis] * frequencies
    # The sine of frequency 0 is always 0, so its column is omitted.
    terms = np.hstack([np.cos(phases) * amplitudes, (np.sin(phases) * amplitudes)[:, 1:]])
    return square_roots * terms


def map_features(X: Any, feature_map: str | None) -> Any:
    """Map histograms so that a linear model on the result approximates a kernel model.

    Parameters
    ----------
    X : (n_samples, n_features) array_like or sparse matrix
        Non-negative rows.
    feature_map : {"hellinger", "chi2", "intersection"} or None
        The kernel to approximate. The maps produce 1, 3 and 7 consecutive columns per feature,
        respectively. "hellinger" is the square root, and is exact. None returns `X` unchanged.

    Returns
    -------
    ndarray or sparse array of float32
        Sparse if `X` is.

    See Also
    --------
    KernelSVM : An SVM on a Gram matrix.
    LinearSVM : A linear SVM, for many samples.

    References
    ----------
    .. [1] A. Vedaldi and A. Zisserman, "Efficient Additive Kernels via Explicit Feature Maps",
       IEEE TPAMI 2012.

    Examples
    --------
    >>> from skscene.svm import map_features
    >>> map_features([[0.25, 0.0]], "hellinger")
    array([[0.5, 0. ]], dtype=float32)
    """
    if feature_map is None:
        return X
    check_choice("feature_map", feature_map, FEATURE_MAPS)
    matrix = SparseRows.from_matrix(X)
    expanded = _expand_values(matrix.values, feature_map)
    n_terms = expanded.shape[1]
    if hasattr(X, "tocsr"):
        term_offsets = np.arange(n_terms, dtype=np.int32)
        column_indices = matrix.features[:, np.newaxis] * n_terms + term_offsets
        mapped = SparseRows(
            expanded.ravel(),
            column_indices.ravel(),
            matrix.starts * n_terms,
            matrix.n_features * n_terms,
        )
        return mapped.to_scipy()
    n_samples = len(matrix)
    row_indices = np.repeat(np.arange(n_samples), np.diff(matrix.starts))
    dense = np.zeros((n_samples, matrix.n_features, n_terms), np.float32)
    dense[row_indices, matrix.features] = expanded
    return dense.reshape(n_samples, -1)
