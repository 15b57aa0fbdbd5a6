"""The Θ step: the ridge regression of Eq. 6–9, whose matrix is the same in every iteration."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from skscene._core.parallel import map_in_order
from skscene._core.validation import Float64Array
from skscene.latent._patches import PatchMatrix

# With more features, conjugate gradients (CG) are used, and no d × d matrix is formed.
MAX_CHOLESKY_FEATURES = 2500
_MAX_CG_ITERATIONS = 300
_MAX_CG_RTOL = 1e-2

# Dense blocks fit in the CPU cache. Each block's product is d × m, so sparse blocks must be large.
_DENSE_BLOCK_VALUES = 2**19
_SPARSE_BLOCK_NONZEROS = 2**22
_MIN_BLOCK_ROWS = 512


def _compute_block_rows(patches: PatchMatrix) -> int:
    n_patches, n_features = patches.features.shape
    if patches.is_sparse:
        n_rows = _SPARSE_BLOCK_NONZEROS * n_patches // max(1, patches.features.nnz)
    else:
        n_rows = _DENSE_BLOCK_VALUES // n_features
    return max(_MIN_BLOCK_ROWS, n_rows)


class PatchRegression:
    """Solver that minimizes Σ α_i |Z_i - X_i Θᵀ - 1bᵀ|² + γ_f |Θ|² for any codes Z."""

    def __init__(
        self, patches: PatchMatrix, alphas: Float64Array, gamma_f: float, workers: int | None
    ) -> None:
        self.gamma_f = gamma_f
        self.workers = workers
        self.is_sparse = patches.is_sparse
        self.weights = np.repeat(alphas, patches.patch_counts)
        self.total_weight = self.weights.sum()

        features = patches.features
        if self.is_sparse:
            features = features.astype(np.float64, copy=False)
        self.dtype = features.dtype
        n_patches, n_features = features.shape
        block_rows = _compute_block_rows(patches)
        self.blocks = [
            (slice(start, start + block_rows), features[start : start + block_rows])
            for start in range(0, n_patches, block_rows)
        ]

        feature_sum = self._sum_blocks(lambda rows, X: self.weights[rows] @ X)
        self.feature_mean = feature_sum / self.total_weight  # Eq. 8
        self.cholesky_factor = None
        if n_features <= MAX_CHOLESKY_FEATURES:
            scatter = self._sum_blocks(self._compute_scatter)
            if self.is_sparse:
                scatter -= self.total_weight * np.outer(self.feature_mean, self.feature_mean)
            normal_matrix = scatter + gamma_f * np.eye(n_features)
            self.cholesky_factor = linalg.cho_factor(normal_matrix, overwrite_a=True)
        else:
            squared_sums = self._sum_blocks(self._sum_squares)
            scatter_diagonal = squared_sums - self.total_weight * self.feature_mean**2
            self.normal_diagonal = np.maximum(scatter_diagonal, 0) + gamma_f

    def _sum_blocks(self, compute_term: Callable[[slice, Any], Any]) -> Any:
        """Sum ``compute_term(rows, X)`` over the blocks, in order and in float64."""
        terms = map_in_order(lambda block: compute_term(*block), self.blocks, self.workers)
        return functools.reduce(np.add, (np.asarray(term, np.float64) for term in terms))

    def _sum_squares(self, rows: slice, X: Any) -> Float64Array:
        squares = X.power(2) if self.is_sparse else X * X
        return self.weights[rows] @ squares

    def _compute_scatter(self, rows: slice, X: Any) -> Float64Array:
        """Return the weighted scatter matrix of block `X`, centered only if `X` is dense."""
        if self.is_sparse:
            weighted = sparse.diags_array(self.weights[rows]) @ X
            return (X.T @ weighted).toarray()
        centered = (X - self.feature_mean) * np.sqrt(self.weights[rows])[:, np.newaxis]
        return centered.T @ centered

    def _compute_cross_product(self, rows: slice, X: Any, centered_codes: Float64Array) -> Any:
        """Return the weighted ZᵀX of a block. Z is centered over all blocks, so X need not be."""
        weighted_codes = centered_codes * self.weights[rows, np.newaxis]
        return weighted_codes.astype(X.dtype, copy=False).T @ X

    def _run_conjugate_gradients(
        self, right_hand_side: Float64Array, initial_theta: Float64Array, tol: float
    ) -> Float64Array:
        """Solve Eq. 6 iteratively. Each iteration lowers the objective, so early exit is safe."""
        theta_shape = right_hand_side.shape

        def apply_normal_matrix(flat_theta: Float64Array) -> Float64Array:
            theta = flat_theta.reshape(theta_shape)
            projection = np.ascontiguousarray(theta.T, self.dtype)
            offset = theta @ self.feature_mean
            product = self._sum_blocks(
                lambda rows, X: self._compute_cross_product(rows, X, X @ projection - offset)
            )
            return (product + self.gamma_f * theta).ravel()

        def apply_preconditioner(flat_residual: Float64Array) -> Float64Array:
            return flat_residual.reshape(theta_shape) / self.normal_diagonal

        operator_shape = (right_hand_side.size, right_hand_side.size)
        min_rtol = 1e-9 if self.dtype == np.float64 else 1e-4
        solution, _ = cg(
            LinearOperator(operator_shape, apply_normal_matrix, dtype=float),
            right_hand_side.ravel(),
            initial_theta.ravel(),
            M=LinearOperator(operator_shape, apply_preconditioner, dtype=float),
            rtol=max(min(tol, _MAX_CG_RTOL), min_rtol),
            maxiter=_MAX_CG_ITERATIONS,
        )
        return solution.reshape(theta_shape)

    def solve_coefficients(
        self, codes: Float64Array, initial_theta: Float64Array, tol: float = 0
    ) -> tuple[Float64Array, Float64Array]:
        """Return Θ and b.

        Conjugate gradients start at `initial_theta`, and may stop at the relative residual `tol`.
        """
        code_mean = self.weights @ codes / self.total_weight  # Eq. 9
        right_hand_side = self._sum_blocks(
            lambda rows, X: self._compute_cross_product(rows, X, codes[rows] - code_mean)
        )
        if self.cholesky_factor is None:
            theta = self._run_conjugate_gradients(right_hand_side, initial_theta, tol)
        else:
            theta = linalg.cho_solve(self.cholesky_factor, right_hand_side.T).T  # Eq. 6
        b = code_mean - theta @ self.feature_mean  # Eq. 7
        return theta, b

    def compute_loss(
        self,
        theta: Float64Array,
        b: Float64Array,
        codes: Float64Array,
        predictions_out: Float64Array | None = None,
    ) -> float:
        """Return Σ α_i |Z_i - F_i|², and write the F of Eq. 2 to `predictions_out` unless None."""
        projection = np.ascontiguousarray(theta.T, self.dtype)

        def compute_block_loss(rows: slice, X: Any) -> float:
            out = None if predictions_out is None else predictions_out[rows]
            residuals = np.add(X @ projection, b, out=out) - codes[rows]
            return np.einsum("ij,ij->i", residuals, residuals) @ self.weights[rows]

        return float(self._sum_blocks(compute_block_loss))
