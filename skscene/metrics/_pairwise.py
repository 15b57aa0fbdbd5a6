"""Kernel selection by name, and weighted sums of kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skscene._core.parallel import make_chunks, map_in_order
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array, check_choice, check_number
from skscene.metrics._additive import chi2_kernel, chi2_similarity, intersection_kernel

HISTOGRAM_KERNELS = ("intersection", "chi2", "exp-chi2")  # these need non-negative features
KERNELS = (*HISTOGRAM_KERNELS, "linear")

_BLOCK_ROWS = 512
_MAX_SPARSE_DENSITY = 0.05  # above this fraction of nonzeros, BLAS is faster than a sparse product


def _as_matrix(name: str, rows: Any) -> Any:
    """Return `rows` as a CSR matrix or a 2-D array of real numbers."""
    matrix = rows.tocsr() if hasattr(rows, "tocsr") else np.asarray(rows)
    if matrix.ndim != 2 or matrix.dtype.kind not in "buif":
        raise ValueError(
            f"{name} must be a matrix of real numbers, but has shape {matrix.shape} and "
            f"dtype {matrix.dtype}"
        )
    return matrix


def _prepare_operand(block: Any) -> Any:
    """Convert `block` to floats, and to a dense array if that is faster to multiply."""
    if block.dtype not in (np.float32, np.float64):  # narrow dtypes would overflow
        block = block.astype(np.float64)
    is_sparse = hasattr(block, "toarray")
    if is_sparse and block.nnz > _MAX_SPARSE_DENSITY * np.prod(block.shape):
        return block.toarray()
    return block


@one_blas_thread
def _compute_linear_kernel(X: Any, Y: Any, workers: int | None) -> Float64Array:
    X = _as_matrix("X", X)
    Y = X if Y is None else _as_matrix("Y", Y)
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}; they must be equal")
    is_symmetric = Y is X
    out = np.empty((X.shape[0], Y.shape[0]))

    def compute_block(task: tuple[slice, slice]) -> None:
        rows, columns = task
        with np.errstate(invalid="ignore", over="ignore"):
            product = _prepare_operand(X[rows]) @ _prepare_operand(Y[columns]).T
        out[rows, columns] = product.toarray() if hasattr(product, "toarray") else product
        if not np.isfinite(out[rows, columns]).all():
            raise ValueError(
                f"X[{rows.start}:{rows.stop}] or Y[{columns.start}:{columns.stop}] contains NaN, "
                "infinity, or values whose product overflows; replace or rescale those values"
            )
        if is_symmetric:
            out[columns, rows] = out[rows, columns].T

    tasks = []
    for rows in make_chunks(out.shape[0], _BLOCK_ROWS):
        column_stop = rows.stop if is_symmetric else out.shape[1]
        for columns in make_chunks(column_stop, _BLOCK_ROWS):
            tasks.append((rows, columns))
    for _ in map_in_order(compute_block, tasks, workers):
        pass
    return out


def pairwise_kernel(
    X: Any,
    Y: Any = None,
    *,
    kernel: str = "intersection",
    gamma: float = 1.0,
    workers: int | None = None,
) -> Float64Array:
    """Compute the kernel named by `kernel` between rows.

    Parameters
    ----------
    X : (n_x, n_features) array_like or sparse matrix
        Non-negative rows, which are converted to float32.
    Y : (n_y, n_features) array_like or sparse matrix, default=None
        As in `intersection_kernel`.
    kernel : {"intersection", "chi2", "exp-chi2", "linear"}, default="intersection"
        `intersection_kernel`, `chi2_similarity`, `chi2_kernel` or the dot product.
    gamma : float, default=1.0
        The parameter of "exp-chi2".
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
    chi2_kernel : The exponential χ² kernel.

    Examples
    --------
    >>> from skscene.metrics import pairwise_kernel
    >>> pairwise_kernel([[1, 2]], [[3, 4]], kernel="linear")
    array([[11.]])
    """
    check_choice("kernel", kernel, KERNELS)
    if kernel == "linear":
        return _compute_linear_kernel(X, Y, workers)
    if kernel == "exp-chi2":
        return chi2_kernel(X, Y, gamma=gamma, workers=workers)
    if kernel == "chi2":
        return chi2_similarity(X, Y, workers=workers)
    return intersection_kernel(X, Y, workers=workers)


def fused_kernel(
    Xs: Sequence[Any],
    Ys: Sequence[Any] | None = None,
    *,
    weights: Sequence[float],
    kernel: str | Sequence[str] = "intersection",
    gamma: float = 1.0,
    workers: int | None = None,
) -> Float64Array:
    """Compute a weighted sum of the kernels of several encodings of the same images.

    Parameters
    ----------
    Xs : sequence of (n_x, n_features_i) array_like or sparse matrix
        One matrix for each descriptor.
    Ys : sequence of (n_y, n_features_i) array_like or sparse matrix, default=None
        The corresponding matrices of a second set of images. None uses `Xs`.
    weights : sequence of float
        The weight of each descriptor.
    kernel : str or sequence of str, default="intersection"
        A name from `pairwise_kernel`, or one for each descriptor.
    gamma : float, default=1.0
        The parameter of "exp-chi2".
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_x, n_y) ndarray of float64
        The weighted sum, for ``KernelSVM(kernel="precomputed")``.

    Examples
    --------
    >>> from skscene.metrics import fused_kernel
    >>> fused_kernel([[[1, 0]], [[1]]], [[[0, 1]], [[1]]], weights=[0.56, 0.44])
    array([[0.44]])
    """
    kernel_names = [kernel] * len(Xs) if isinstance(kernel, str) else kernel
    y_matrices = [None] * len(Xs) if Ys is None else Ys
    if not 0 < len(Xs) == len(y_matrices) == len(weights) == len(kernel_names):
        raise ValueError(
            f"got {len(Xs)} matrices in Xs, {len(y_matrices)} in Ys, {len(weights)} weights and "
            f"{len(kernel_names)} kernels; pass one of each for every descriptor"
        )
    total = None
    for X, Y, weight, kernel_name in zip(Xs, y_matrices, weights, kernel_names, strict=True):
        term = pairwise_kernel(X, Y, kernel=kernel_name, gamma=gamma, workers=workers)
        term *= check_number("weight", weight, zero_allowed=True)
        if total is None:
            total = term
        elif total.shape == term.shape:
            total += term
        else:
            raise ValueError(
                f"Xs and Ys produce kernel matrices of shapes {total.shape} and {term.shape}; "
                "the matrices of each sequence must describe the same images, one per row"
            )
    assert total is not None
    return total
