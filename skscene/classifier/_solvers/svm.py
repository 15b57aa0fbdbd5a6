"""One-against-all SVMs: libsvm on a Gram matrix, liblinear, and averaged SGD from disk."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skscene import svm
from skscene._core.parallel import make_chunks
from skscene._core.validation import BoolArray, Float64Array, IndexArray
from skscene._runtime.rows import to_numpy_or_scipy
from skscene.classifier._heads import LinearHead
from skscene.classifier._solvers.base import (
    MAX_CROSS_VALIDATED_ROWS,
    EncodedSet,
    KernelConfig,
    LinearConfig,
    Solution,
    Solver,
    cross_validate,
    score_matrix,
)

_MAX_CROSS_VALIDATED_SCORES = 500_000  # rows × classes, for libsvm
_LIBLINEAR_COPIES = 7  # of the rows: six inside liblinear, and the caller's
_FEATURE_MAP_WIDTHS = {"chi2": 3, "intersection": 7}
_SGD_EPOCHS = 10
_SGD_LEARNING_RATE = 0.5  # for rows of unit length


def _expand_binary_rows(values: Any) -> Any:
    """Return a row for each class. An SVM has only one row for two classes."""
    return np.concatenate([-values, values]) if len(values) == 1 else values


def _make_linear_head(model: Any, feature_map: str | None) -> LinearHead:
    coef = np.ascontiguousarray(_expand_binary_rows(model.coef_), np.float32)
    return LinearHead(feature_map, coef, _expand_binary_rows(model.intercept_).astype(np.float64))


@dataclass(frozen=True)
class LibsvmSolver(KernelConfig, Solver):
    """All folds share one Gram matrix."""

    name: ClassVar = "kernel"

    def solve(self, data: EncodedSet) -> Solution:
        from sklearn import config_context

        features, gram = self.compute_gram(data)

        def fit_dual(is_used: BoolArray | None) -> tuple[IndexArray, Float64Array, Float64Array]:
            model = svm.KernelSVM("precomputed", self.C, n_jobs=data.workers)
            with config_context(assume_finite=True):
                model.fit(gram, data.targets, is_used)
            dual = _expand_binary_rows(model.dual_coef_)
            return model.support_, dual, _expand_binary_rows(model.intercept_)

        def score_fold(is_held_out: BoolArray) -> Float64Array:
            support, dual, intercept = fit_dual(~is_held_out)
            rows = np.flatnonzero(is_held_out)
            batches = make_chunks(len(rows), 256)
            scores = [gram[rows[batch]][:, support] @ dual.T for batch in batches]
            return np.concatenate(scores) + intercept

        is_cheap = data.n_rows * data.n_classes <= _MAX_CROSS_VALIDATED_SCORES
        held_out = cross_validate(data, data.select_scored_folds(is_cheap), score_fold)
        return Solution(self.make_head(features, *fit_dual(None)), held_out)


@dataclass(frozen=True)
class LiblinearSolver(LinearConfig, Solver):
    name: ClassVar = "linear"

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        map_width = _FEATURE_MAP_WIDTHS.get(self.feature_map or "", 1)
        return n_rows * row_bytes * _LIBLINEAR_COPIES * map_width

    def solve(self, data: EncodedSet) -> Solution:
        matrix = to_numpy_or_scipy(data.matrix.to_rows())

        def fit_head(is_used: BoolArray | None) -> LinearHead:
            model = svm.LinearSVM(
                self.C, feature_map=self.feature_map, tol=1e-2, random_state=data.seed
            )
            return _make_linear_head(model.fit(matrix, data.targets, is_used), self.feature_map)

        def score_fold(is_held_out: BoolArray) -> Float64Array:
            return fit_head(~is_held_out).compute_scores(matrix[is_held_out], data.workers)

        folds = data.select_scored_folds(data.n_rows <= MAX_CROSS_VALIDATED_ROWS)
        held_out = cross_validate(data, folds, score_fold)
        return Solution(fit_head(None), held_out)


@dataclass(frozen=True)
class SgdSolver(LinearConfig, Solver):
    name: ClassVar = "sgd"
    storage: ClassVar = "disk"

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        return 0

    def _fit_heads(self, data: EncodedSet, subsets: list[BoolArray]) -> list[LinearHead]:
        """Train a model on each subset of the rows, in the same passes over the disk."""
        from sklearn.linear_model import SGDClassifier

        models = [
            SGDClassifier(
                alpha=1 / (self.C * subset.sum()),
                learning_rate="constant",
                eta0=_SGD_LEARNING_RATE,
                average=int(subset.sum()) + 1,
                random_state=np.random.RandomState(data.seed),
                n_jobs=data.workers,
            )
            for subset in subsets
        ]
        rng = np.random.default_rng(data.seed)
        classes = np.arange(data.n_classes)
        for _ in range(_SGD_EPOCHS):
            for block_index in rng.permutation(len(data.matrix.blocks)):
                block = data.matrix.blocks[block_index]
                rows = to_numpy_or_scipy(data.matrix.read_block(block))
                features = svm.map_features(rows, self.feature_map)
                for model, subset in zip(models, subsets, strict=True):
                    is_used = subset[block]
                    if is_used.any():
                        model.partial_fit(features[is_used], data.targets[block][is_used], classes)
        return [_make_linear_head(model, self.feature_map) for model in models]

    def solve(self, data: EncodedSet) -> Solution:
        folds = data.select_scored_folds(data.n_rows <= MAX_CROSS_VALIDATED_ROWS)
        subsets = [~is_held_out for is_held_out in folds] + [np.ones(data.n_rows, bool)]
        *fold_heads, head = self._fit_heads(data, subsets)

        def score_fold(is_held_out: BoolArray) -> Float64Array:
            return score_matrix(fold_heads.pop(0), data.matrix, data.workers)[is_held_out]

        return Solution(head, cross_validate(data, folds, score_fold))
