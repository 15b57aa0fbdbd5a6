"""Ridge regression on targets of ±1: exactly from a Gram matrix, or iteratively from disk.

With H = (G + 1 + λI)⁻¹ the dual weights are A = HY, and a model trained without the rows S would
give them the scores Y_S − (H_SS)⁻¹ A_S. So one factorization gives every group's held-out scores.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from skscene._core.parallel import make_chunks, map_in_order, run_chunks
from skscene._core.validation import BoolArray, Float32Array, Float64Array, IndexArray
from skscene._runtime.feature_matrix import QUANTIZED_BYTES_PER_VALUE, QuantizedMatrix
from skscene._runtime.rows import as_dense
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.encoder import Encoder
from skscene._vectorize.parameters import Parameters
from skscene.classifier._heads import LinearHead
from skscene.classifier._solvers.base import (
    MAX_CROSS_VALIDATED_ROWS,
    EncodedSet,
    HeldOut,
    KernelConfig,
    LinearConfig,
    Solution,
    Solver,
    cross_validate,
    score_matrix,
)

_UNIT_PENALTY = 0.1  # λ at C = 1
_CANDIDATE_PENALTIES = (0.01, 0.1, 1.0)
_MIN_SELECTED_PENALTY_PER_ROW = 1e-5
_MIN_PENALTY_PER_ROW = 1e-6  # keeps the matrix positive definite in float32
_MAX_TRIAL_ROWS = 2000
_ASYMMETRY_WEIGHTS = (0.1, 1.0)  # relative to the whole vector
_MIN_RELATIVE_GAIN = 0.02  # in held-out error

_STREAMING_PASSES = 6
_STREAMING_PENALTY = 0.3  # a smaller one needs more passes
_COLUMNS_PER_TASK = 8192


def _make_regression_targets(targets: IndexArray, n_classes: int) -> Float64Array:
    return np.where(targets[:, np.newaxis] == np.arange(n_classes), 1.0, -1.0)


def _factorize_inverse(gram: NDArray[Any], penalty: float) -> NDArray[Any]:
    """Return the triangular F with H = F Fᵀ, in the memory of `gram`."""
    from scipy.linalg import cholesky, get_lapack_funcs

    gram += 1  # a constant feature, for the intercept
    gram[np.diag_indices_from(gram)] += penalty
    lower = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    inverse, _ = get_lapack_funcs("trtri", [lower])(lower, lower=True, overwrite_c=True)
    return inverse.T


def _find_holdout_rows(targets: IndexArray, groups: IndexArray) -> BoolArray:
    """Mark the rows whose group can be held out without removing a whole class."""
    pair_targets, pair_groups = np.unique([targets, groups], axis=1)
    is_only_group = np.bincount(pair_targets)[pair_targets] == 1
    return ~np.isin(groups, pair_groups[is_only_group])


def _solve_dual(
    gram: NDArray[Any], penalty: float, targets: IndexArray, groups: IndexArray
) -> tuple[Float64Array, HeldOut]:
    """Return the (rows, classes) dual weights and the held-out scores. It overwrites `gram`."""
    factor = _factorize_inverse(gram, penalty)
    regression_targets = _make_regression_targets(targets, targets.max() + 1)
    # The intercept is regularized toward -1, which is nearly every target with many classes.
    shifted_targets = (regression_targets + 1).astype(factor.dtype)
    dual = (factor @ (factor.T @ shifted_targets)).astype(np.float64)
    inverse_diagonal = np.einsum("ij,ij->i", factor, factor)
    scores = regression_targets - dual / inverse_diagonal[:, np.newaxis]
    is_scored = _find_holdout_rows(targets, groups)
    for group in np.flatnonzero(np.bincount(groups[is_scored]) > 1):
        rows = np.flatnonzero(groups == group)
        block = factor[rows]
        scores[rows] = regression_targets[rows] - np.linalg.solve(block @ block.T, dual[rows])
    scores[~is_scored] = np.nan
    return dual, HeldOut(scores, is_scored)


def sample_trial_rows(data: EncodedSet) -> IndexArray:
    """Return the rows on which a setting is tried: all of a small set, or else random groups."""
    ranks = np.random.default_rng(data.seed).permutation(data.groups.max() + 1)[data.groups]
    return np.sort(np.argsort(ranks, kind="stable")[:_MAX_TRIAL_ROWS])


def compute_held_out_errors(
    gram: NDArray[Any], penalty: float, data: EncodedSet, rows: IndexArray
) -> Float64Array:
    """Return the squared error of each of `rows` that can be held out. It overwrites `gram`."""
    targets = data.targets[rows]
    _, (scores, is_scored) = _solve_dual(gram, penalty, targets, data.groups[rows])
    residuals = scores - _make_regression_targets(targets, scores.shape[1])
    return np.square(residuals)[is_scored].sum(axis=1)


def _read_asymmetry_features(
    matrix: QuantizedMatrix, encoder: Encoder
) -> tuple[IndexArray, Float32Array]:
    """Return the columns that distinguish left from right, and their values."""
    spans = []
    for branch, columns in zip(encoder.branches, encoder.columns, strict=True):
        span = branch.encoding.asymmetric_columns
        spans.append(slice(columns.start + span.start, columns.start + span.stop))
    values = np.hstack([matrix.read_tile(slice(None), span) for span in spans])
    return np.concatenate([np.arange(span.start, span.stop) for span in spans]), values


def _select_asymmetry_weight(
    gram: Float32Array, features: Float32Array, penalty: float, data: EncodedSet
) -> float:
    """Return the extra weight of `features` in the kernel, which is 0 unless the gain is clear."""
    rows = sample_trial_rows(data)
    trial_gram, feature_gram = gram[np.ix_(rows, rows)], features[rows] @ features[rows].T
    if not feature_gram.any():
        return 0
    weights = [weight / float(feature_gram.diagonal().mean()) for weight in _ASYMMETRY_WEIGHTS]

    def compute_errors(weight: float) -> Float64Array:
        return compute_held_out_errors(trial_gram + weight * feature_gram, penalty, data, rows)

    best_weight = 0.0
    best_errors, *trial_errors = map_in_order(compute_errors, [0.0, *weights], data.workers)
    if len(best_errors) == 0:
        return 0
    for weight, errors in zip(weights, trial_errors, strict=True):
        gains = best_errors - errors
        standard_error = np.sqrt(len(gains) * gains.var())
        if gains.sum() > max(_MIN_RELATIVE_GAIN * best_errors.sum(), 3 * standard_error):
            best_weight, best_errors = weight, errors
    return best_weight


def _get_selected_params(C: float | None, penalty: float) -> dict[str, Any]:
    return {"C": _UNIT_PENALTY / penalty} if C is None else {}


@dataclass(frozen=True)
class RidgeSolver(KernelConfig, Solver):
    name: ClassVar = "ridge"
    storage: ClassVar = "quantized"

    C: float | None = None  # type: ignore[assignment]

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        if self.kernel != "linear" or self.feature_map:
            return super().estimate_memory(n_rows, row_bytes)
        return n_rows * row_bytes / 4 * QUANTIZED_BYTES_PER_VALUE + 4.0 * n_rows**2

    def _select_penalty(self, gram: NDArray[Any], data: EncodedSet) -> float:
        if self.C is not None:
            return max(_UNIT_PENALTY / self.C, _MIN_PENALTY_PER_ROW * max(data.n_rows, 10))
        rows = sample_trial_rows(data)

        def compute_error(penalty: float) -> float:
            return compute_held_out_errors(gram[np.ix_(rows, rows)], penalty, data, rows).sum()

        errors = map_in_order(compute_error, _CANDIDATE_PENALTIES, data.workers)
        _, best_penalty = min(zip(errors, _CANDIDATE_PENALTIES, strict=True))
        return max(best_penalty, _MIN_SELECTED_PENALTY_PER_ROW * data.n_rows)

    def _solve_quantized(self, matrix: QuantizedMatrix, data: EncodedSet) -> Solution:
        gram = matrix.compute_gram(data.workers)
        penalty = self._select_penalty(gram, data)
        selected_params = _get_selected_params(self.C, penalty)
        columns, features = _read_asymmetry_features(matrix, data.encoder)
        weight = _select_asymmetry_weight(gram, features, penalty, data)
        if weight:
            selected_params["left_and_right"] = True
            for rows in make_chunks(data.n_rows, 256):
                gram[rows] += weight * features[rows] @ features.T
        dual, held_out = _solve_dual(gram, penalty, data.targets, data.groups)
        del gram
        coef = matrix.combine_rows(dual.T.astype(np.float32), data.workers)
        coef[:, columns] *= 1 + weight
        return Solution(LinearHead(None, coef, dual.sum(axis=0) - 1), held_out, selected_params)

    def solve(self, data: EncodedSet) -> Solution:
        if isinstance(data.matrix, QuantizedMatrix):
            return self._solve_quantized(data.matrix, data)
        features, gram = self.compute_gram(data)
        penalty = self._select_penalty(gram, data)
        dual, held_out = _solve_dual(gram, penalty, data.targets, data.groups)
        head = self.make_head(features, np.arange(data.n_rows), dual.T.copy(), dual.sum(axis=0) - 1)
        return Solution(head, held_out, _get_selected_params(self.C, penalty))


class _BlockCoordinateDescent:
    """Solves exactly for one block's dual weights at a time, so it needs no learning rate."""

    def __init__(self, data: EncodedSet, penalty: float) -> None:
        self._data, self._penalty = data, penalty
        # Without centering, the blocks are strongly coupled and convergence is slow.
        total = sum(as_dense(rows).sum(axis=0, dtype=float) for rows in data.matrix.iter_blocks())
        self._mean = np.divide(total, data.n_rows).astype(np.float32)
        self._rng = np.random.default_rng(data.seed)
        self._dual = np.zeros((data.n_rows, data.n_classes))
        self._coef = np.zeros((data.n_classes, data.matrix.n_features), np.float32)
        self._intercept = np.zeros(data.n_classes)

    def _update_block(self, rows: Float32Array, indices: IndexArray) -> None:
        data, n_features = self._data, rows.shape[1]

        def compute_products(columns: slice) -> Float32Array:
            tile = rows[:, columns]
            return np.hstack([tile @ tile.T, tile @ self._coef[:, columns].T])

        def update_coef(columns: slice) -> None:
            self._coef[:, columns] += dual_change.T @ rows[:, columns]

        products = run_chunks(compute_products, n_features, _COLUMNS_PER_TASK, data.workers)
        gram, scores = np.hsplit(np.sum(products, axis=0).astype(np.float64), [len(rows)])
        regression_targets = _make_regression_targets(data.targets[indices], data.n_classes)
        residuals = regression_targets - scores - self._intercept
        residuals -= self._penalty * self._dual[indices]
        gram += self._penalty * np.eye(len(rows))
        dual_change = np.linalg.solve(gram, residuals).astype(np.float32)
        self._dual[indices] += dual_change
        run_chunks(update_coef, n_features, _COLUMNS_PER_TASK, data.workers)

    def fit_head(self, is_used: BoolArray) -> LinearHead:
        """Continue the descent on the rows `is_used`, which must include those used before."""
        matrix = self._data.matrix
        class_sizes = np.bincount(self._data.targets[is_used], minlength=self._data.n_classes)
        self._intercept = 2 * class_sizes / class_sizes.sum() - 1
        for _ in range(_STREAMING_PASSES):
            for block_index in self._rng.permutation(len(matrix.blocks)):
                block = matrix.blocks[block_index]
                offsets = np.flatnonzero(is_used[block])
                if len(offsets) == 0:
                    continue
                rows = as_dense(matrix.read_block(block))
                rows -= self._mean
                if len(offsets) < len(rows):
                    rows = rows[offsets]
                self._update_block(rows, block.start + offsets)
        return LinearHead(None, self._coef, self._intercept - self._coef @ self._mean)


@dataclass(frozen=True)
class StreamingRidgeSolver(LinearConfig, Solver):
    name: ClassVar = "streaming"
    storage: ClassVar = "disk"

    C: float | None = None  # type: ignore[assignment]

    def apply_parameters(self, parameters: Parameters, config: EncoderConfig) -> Self:
        if config.is_histogram:
            raise ValueError("svm='streaming' is not for word histograms; use svm='sgd'")
        return super().apply_parameters(parameters, config)

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        return 0

    def solve(self, data: EncodedSet) -> Solution:
        if self.C is None:
            penalty = max(_STREAMING_PENALTY, _MIN_SELECTED_PENALTY_PER_ROW * data.n_rows)
        else:
            penalty = _UNIT_PENALTY / self.C
        descent = None  # the final model starts from the last fold's

        def score_fold(is_held_out: BoolArray) -> Float64Array:
            nonlocal descent
            descent = _BlockCoordinateDescent(data, penalty)
            return score_matrix(descent.fit_head(~is_held_out), data.matrix, 1)[is_held_out]

        folds = data.select_scored_folds(data.n_rows <= MAX_CROSS_VALIDATED_ROWS)
        held_out = cross_validate(data, folds, score_fold)
        descent = descent or _BlockCoordinateDescent(data, penalty)
        head = descent.fit_head(np.ones(data.n_rows, bool))
        return Solution(head, held_out, _get_selected_params(self.C, penalty))
