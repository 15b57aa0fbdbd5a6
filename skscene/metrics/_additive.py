"""Additive kernels, which sum a similarity over the bins of two histograms."""

import math
from typing import Any

import numpy as np

from skscene._core.parallel import make_chunks, map_in_order
from skscene._core.sparse_matrix import SparseRows
from skscene._core.validation import Float64Array, check_number
from skscene._kernels.dispatch import kernels

# One task computes a band of output rows for a range of output columns.
_MAX_BAND_ROWS = 1024
_MAX_BAND_NONZEROS = 2**21
_MAX_BAND_DENSE_SIZE = 2**30  # rows × features
_MAX_TASK_COLUMNS = 2048

_POSTPROCESSING_ROWS = 256  # limits the temporary arrays of operations on the output


def _as_sparse_pair(X: Any, Y: Any) -> tuple[SparseRows, SparseRows]:
    """Validate and convert `X` and `Y`. Return the same object twice if `Y` is None or `X`."""
    x_rows = SparseRows.from_matrix(X, "X")
    y_rows = x_rows if Y is None or Y is X else SparseRows.from_matrix(Y, "Y")
    if x_rows.n_features != y_rows.n_features:
        raise ValueError(
            f"X has {x_rows.n_features} features and Y has {y_rows.n_features}; "
            "encode both with the same vocabulary and levels"
        )
    return x_rows, y_rows


def _choose_band_size(rows: SparseRows) -> int:
    """Return the rows per band. Bands have equal sizes, to balance the load of the threads."""
    min_bands = max(
        len(rows) / _MAX_BAND_ROWS,
        len(rows.values) / _MAX_BAND_NONZEROS,
        len(rows) * rows.n_features / _MAX_BAND_DENSE_SIZE,
    )
    n_bands = max(1, math.ceil(min_bands))
    return math.ceil(len(rows) / n_bands)


def _mirror_upper_triangle(matrix: Float64Array) -> None:
    """Overwrite the lower triangle of `matrix` with the transpose of its upper triangle."""
    for block in make_chunks(len(matrix), _POSTPROCESSING_ROWS):
        matrix[block, : block.start] = matrix[: block.start, block].T
        diagonal_block = matrix[block, block]
        matrix[block, block] = np.triu(diagonal_block) + np.triu(diagonal_block, 1).T


def _sum_over_bins(
    X: SparseRows, Y: SparseRows, *, harmonic: bool, workers: int | None
) -> Float64Array:
    """Compute Σ min(x, y) for each pair of rows, or Σ x y / (x + y) if `harmonic`."""
    result = np.zeros((len(X), len(Y)))
    is_symmetric = X is Y
    # `columns` fill the SIMD lanes, and the zeros of `rows` are skipped. It is faster to use the
    # smaller operand as `columns`.
    if len(X) < len(Y):
        rows, columns, out = Y, X, result.T
    else:
        rows, columns, out = X, Y, result
    block_size = kernels.additive_kernels.BLOCK_COLUMNS

    def compute_task(task: tuple[slice, slice]) -> None:
        band, column_range = task
        row_starts = rows.starts[band.start : band.stop + 1]
        n_columns = column_range.stop - column_range.start
        packed_band = kernels.additive_kernels.SparseBand(
            rows.values, rows.features, row_starts, rows.n_features, n_columns
        )
        for block in make_chunks(column_range.stop, block_size, column_range.start):
            row_stop = min(band.stop, block.stop) if is_symmetric else band.stop
            packed_band.add_block(
                columns.values,
                columns.features,
                columns.starts[block.start : block.stop + 1],
                harmonic,
                out[band.start : row_stop, block],
            )

    tasks = []
    for band in make_chunks(len(rows), _choose_band_size(rows)):
        first_column = band.start if is_symmetric else 0
        for column_range in make_chunks(len(columns), _MAX_TASK_COLUMNS, first_column):
            tasks.append((band, column_range))
    for _ in map_in_order(compute_task, tasks, workers):
        pass
    if is_symmetric:
        _mirror_upper_triangle(out)
    return result


def intersection_kernel(X: Any, Y: Any = None, *, workers: int | None = None) -> Float64Array:
    """Compute the histogram intersection ``Σ min(x, y)`` between rows.

    Parameters
    ----------
    X : (n_x, n_features) array_like or sparse matrix
        Non-negative rows, which are converted to float32.
    Y : (n_y, n_features) array_like or sparse matrix, default=None
        The second operand. None uses `X`, and computes only one triangle of the symmetric result.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_x, n_y) ndarray of float64
        The similarities.

    See Also
    --------
    chi2_similarity : The additive χ² similarity.
    chi2_kernel : The exponential χ² kernel.
    pairwise_kernel : Select a kernel by name.

    Examples
    --------
    >>> from skscene.metrics import intersection_kernel
    >>> intersection_kernel([[0.5, 0.5], [1.0, 0.0]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    x_rows, y_rows = _as_sparse_pair(X, Y)
    return _sum_over_bins(x_rows, y_rows, harmonic=False, workers=workers)


def chi2_similarity(X: Any, Y: Any = None, *, workers: int | None = None) -> Float64Array:
    """Compute the positive definite additive χ² kernel ``Σ 2 x y / (x + y)`` between rows.

    Parameters
    ----------
    X : (n_x, n_features) array_like or sparse matrix
        Non-negative rows, which are converted to float32.
    Y : (n_y, n_features) array_like or sparse matrix, default=None
        As in `intersection_kernel`.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_x, n_y) ndarray of float64
        The similarities: 1 for two equal histograms that sum to 1.

    See Also
    --------
    intersection_kernel : The sum of minima.
    chi2_kernel : The exponential χ² kernel.
    pairwise_kernel : Select a kernel by name.

    Examples
    --------
    >>> from skscene.metrics import chi2_similarity
    >>> chi2_similarity([[0.75, 0.25]], [[0.25, 0.75]])
    array([[0.75]])
    """
    x_rows, y_rows = _as_sparse_pair(X, Y)
    similarity = _sum_over_bins(x_rows, y_rows, harmonic=True, workers=workers)
    similarity *= 2
    return similarity


def additive_chi2_kernel(X: Any, Y: Any = None, *, workers: int | None = None) -> Float64Array:
    """Compute ``-Σ (x - y)² / (x + y)`` between rows, as scikit-learn's function of this name does.

    Parameters
    ----------
    X : (n_x, n_features) array_like or sparse matrix
        Non-negative rows, which are converted to float32.
    Y : (n_y, n_features) array_like or sparse matrix, default=None
        As in `intersection_kernel`.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_x, n_y) ndarray of float64
        The negated χ² distances.

    Examples
    --------
    >>> from skscene.metrics import additive_chi2_kernel
    >>> additive_chi2_kernel([[0.75, 0.25]], [[0.25, 0.75]])
    array([[-0.5]])
    """
    x_rows, y_rows = _as_sparse_pair(X, Y)
    # (x - y)² / (x + y) = x + y - 4 x y / (x + y), and only the last term needs both rows.
    kernel = _sum_over_bins(x_rows, y_rows, harmonic=True, workers=workers)
    kernel *= 4
    x_sums, y_sums = x_rows.sum_rows(), y_rows.sum_rows()
    for band in make_chunks(len(kernel), _POSTPROCESSING_ROWS):
        kernel[band] -= x_sums[band, np.newaxis] + y_sums
    if x_rows is y_rows:
        np.fill_diagonal(kernel, 0)
    return np.minimum(kernel, 0, out=kernel)


def chi2_kernel(
    X: Any, Y: Any = None, *, gamma: float = 1.0, workers: int | None = None
) -> Float64Array:
    """Compute the exponential χ² kernel ``exp(-gamma Σ (x - y)² / (x + y))`` between rows.

    Parameters
    ----------
    X : (n_x, n_features) array_like or sparse matrix
        Non-negative rows, which are converted to float32.
    Y : (n_y, n_features) array_like or sparse matrix, default=None
        As in `intersection_kernel`.
    gamma : float, default=1.0
        The rate at which the similarity decays with the χ² distance.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_x, n_y) ndarray of float64
        The similarities.

    See Also
    --------
    intersection_kernel : The sum of minima.
    chi2_similarity : The additive χ² similarity.
    pairwise_kernel : Select a kernel by name.

    Examples
    --------
    >>> from skscene.metrics import chi2_kernel
    >>> chi2_kernel([[0.75, 0.25]], [[0.25, 0.75]], gamma=2).round(3)
    array([[0.368]])
    """
    gamma = check_number("gamma", gamma)
    kernel = additive_chi2_kernel(X, Y, workers=workers)
    kernel *= gamma
    return np.exp(kernel, out=kernel)
