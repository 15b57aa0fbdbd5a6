"""Fitted heads, which map a batch of encoded images to one score per class using only NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from skscene import latent, metrics, svm
from skscene._core.sparse_matrix import PackedRows, SparseRows
from skscene._core.validation import (
    Float32Array,
    Float64Array,
    check_choice,
    check_integer,
    check_number,
    check_shape,
)
from skscene._format.records import packed_as, saved_as
from skscene._runtime.rows import Rows, as_dense
from skscene.encoding._pyramid import MAX_LEVELS
from skscene.metrics._pairwise import HISTOGRAM_KERNELS

_MAX_COMPONENTS = 4096
_MAX_SIDE_LENGTH = 128  # patches


class ScoreDecomposition(NamedTuple):
    """A score expressed as ``terms.sum() + intercept``, with one term per input feature."""

    terms: Float64Array
    intercept: float


class Head(Protocol):
    """The interface of a head. Implementations are frozen dataclasses, saved as records."""

    tag: ClassVar[str]

    def validate_fields(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless the fields are valid for `n_features` and `n_classes`."""

    def compute_scores(self, rows: Any, workers: int) -> Float64Array:
        """Compute the uncalibrated scores, of shape (n_rows, n_classes)."""

    def decompose_score(
        self, vector: Float32Array, class_weights: Float64Array
    ) -> ScoreDecomposition | None:
        """Decompose ``scores @ class_weights``, or return None if the head is not additive."""
        return None

    def compute_features(self, rows: Rows) -> Float32Array:
        """Compute the output of `SceneClassifier.transform`."""
        return as_dense(rows)

    def count_features(self, n_features: int) -> int:
        """Return the number of columns from `compute_features` for `n_features` input columns."""
        return n_features


def _compute_kernel_terms(kernel: str, x: Float32Array, y: Float32Array) -> Float32Array:
    """Compute the per-bin terms of the additive kernel "intersection" or "chi2"."""
    if kernel == "intersection":
        return np.minimum(x, y)
    return 2 * x * y / (x + y)


@dataclass(frozen=True)
class KernelHead(Head):
    """A weighted sum of kernel similarities to stored support histograms."""

    tag: ClassVar = "kernel-head"

    kernel: str
    gamma: float
    support: SparseRows = field(metadata=packed_as(SparseRows, PackedRows))
    dual: Float64Array  # (n_classes, n_support_vectors)
    intercept: Float64Array

    def validate_fields(self, n_features: int, n_classes: int) -> None:
        check_choice("kernel", self.kernel, HISTOGRAM_KERNELS)
        check_number("gamma", self.gamma)
        if self.support.n_features != n_features:
            raise ValueError(
                f"support has {self.support.n_features} features; "
                f"expected {n_features} from the encoder"
            )
        if not self.support.is_consistent():
            raise ValueError(f"support is not a valid sparse matrix of {n_features} features")
        check_shape("dual", self.dual, n_classes, len(self.support))
        check_shape("intercept", self.intercept, n_classes)

    def compute_scores(self, rows: Float32Array | SparseRows, workers: int) -> Float64Array:
        similarities = metrics.pairwise_kernel(
            rows, self.support, kernel=self.kernel, gamma=self.gamma, workers=workers
        )
        return similarities @ self.dual.T + self.intercept

    def decompose_score(
        self, vector: Float32Array, class_weights: Float64Array
    ) -> ScoreDecomposition | None:
        if self.kernel == "exp-chi2":
            return None
        support = self.support
        terms = np.zeros(len(vector))
        for row, weight in enumerate(class_weights @ self.dual):
            entries = slice(support.starts[row], support.starts[row + 1])
            bins = support.features[entries]
            kernel_terms = _compute_kernel_terms(self.kernel, vector[bins], support.values[entries])
            terms[bins] += weight * kernel_terms
        return ScoreDecomposition(terms, float(class_weights @ self.intercept))


@dataclass(frozen=True)
class LinearHead(Head):
    """A linear model, applied after an optional explicit feature map."""

    tag: ClassVar = "linear-head"

    feature_map: str | None
    coef: Float32Array  # (n_classes, n_mapped_features)
    intercept: Float64Array

    def validate_fields(self, n_features: int, n_classes: int) -> None:
        outputs_per_feature = svm.map_features(np.ones((1, 1)), self.feature_map).size
        check_shape("coef", self.coef, n_classes, n_features * outputs_per_feature)
        check_shape("intercept", self.intercept, n_classes)

    def compute_scores(self, rows: Any, workers: int) -> Float64Array:
        return svm.map_features(rows, self.feature_map) @ self.coef.T + self.intercept

    def decompose_score(
        self, vector: Float32Array, class_weights: Float64Array
    ) -> ScoreDecomposition:
        mapped_features = svm.map_features(vector[np.newaxis], self.feature_map)
        products = mapped_features * (class_weights @ self.coef)
        terms = products.reshape(len(vector), -1).sum(axis=1)
        return ScoreDecomposition(terms, float(class_weights @ self.intercept))


def as_patches(
    rows: Float32Array | Sequence[Float32Array], side_length: int, widths: tuple[int, ...]
) -> Float32Array:
    """Rearrange encoded images to shape (n_rows, side_length, side_length, sum(widths)).

    Each row holds its branches consecutively, and branch i has ``widths[i]`` features per patch.
    """
    patches = np.empty((len(rows), side_length, side_length, sum(widths)), np.float32)
    branch_boundaries = side_length**2 * np.cumsum(widths[:-1], dtype=int)
    for row, image_patches in zip(rows, patches, strict=True):
        branch_patches = [
            branch_vector.reshape(side_length, side_length, -1)
            for branch_vector in np.split(row, branch_boundaries)
        ]
        np.concatenate(branch_patches, axis=2, out=image_patches)
    return patches


@dataclass(frozen=True)
class LatentCodes:
    """SR-LSR's map from a square grid of patches to label-free codes, and their spatial pyramid."""

    tag: ClassVar = "latent-codes"

    theta: Float64Array
    b: Float64Array
    alpha: float
    gamma_z: float
    mu: float
    side_length: int = field(metadata=saved_as("side"))  # of the grid, in patches
    widths: tuple[int, ...]  # the number of features per patch from each branch
    levels: int

    def validate_fields(self, n_features: int) -> None:
        """Raise ValueError unless the fields are valid for vectors of `n_features`."""
        check_integer("levels", self.levels, maximum=MAX_LEVELS)
        check_integer("n_components", len(self.b), maximum=_MAX_COMPONENTS)
        check_integer("side_length", self.side_length, maximum=_MAX_SIDE_LENGTH)
        features_per_patch = sum(check_integer("widths", width) for width in self.widths)
        n_grid_features = self.side_length**2 * features_per_patch
        if n_grid_features != n_features:
            raise ValueError(
                f"side_length={self.side_length} and widths={self.widths} give {n_grid_features} "
                f"features; expected {n_features} from the encoder"
            )
        check_shape("theta", self.theta, len(self.b), features_per_patch)
        check_number("alpha", self.alpha)
        for name in ("gamma_z", "mu"):
            check_number(name, getattr(self, name), zero_allowed=True)

    def split_into_patches(self, vectors: Float32Array) -> Float32Array:
        return as_patches(vectors, self.side_length, self.widths)

    def _compute_codes(self, vectors: Float32Array, workers: int) -> Float64Array:
        codes = latent.label_free_codes(
            self.split_into_patches(vectors),
            self.theta,
            self.b,
            alpha=self.alpha,
            gamma_z=self.gamma_z,
            mu=self.mu,
            workers=workers,
        )
        return np.array(codes)

    def _make_pooling_matrices(self) -> list[Float64Array]:
        """Return, for each level, an (n_cells, side_length) matrix that averages along one axis."""
        cell_counts = sorted({min(2**level, self.side_length) for level in range(self.levels)})
        matrices = []
        for n_cells in cell_counts:
            cell_indices = np.arange(self.side_length) * n_cells // self.side_length
            is_in_cell = cell_indices == np.arange(n_cells)[:, np.newaxis]
            matrices.append(is_in_cell / is_in_cell.sum(axis=1, keepdims=True))
        return matrices

    @property
    def pyramid_length(self) -> int:
        return len(self.b) * sum(len(pooling) ** 2 for pooling in self._make_pooling_matrices())

    def compute_pyramids(self, vectors: Float32Array, workers: int) -> Float32Array:
        """Compute the square root of each pyramid cell's mean code.

        The levels have equal weight, and each row has unit L2 norm.
        """
        codes = self._compute_codes(vectors, workers)
        levels = []
        for pooling in self._make_pooling_matrices():
            cell_means = np.einsum("ar,bc,nrcm->nabm", pooling, pooling, codes, optimize=True)
            levels.append(cell_means.reshape(len(codes), -1) / len(pooling) ** 2)
        pyramids = np.hstack(levels)
        totals = np.maximum(pyramids.sum(axis=1, keepdims=True), 1e-300)
        return np.sqrt(pyramids / totals).astype(np.float32)


@dataclass(frozen=True)
class _LatentHead(Head):
    """The base class of the heads on SR-LSR's latent concepts."""

    codes: LatentCodes

    def compute_features(self, rows: Rows) -> Float32Array:
        return self.codes.compute_pyramids(as_dense(rows), workers=1)

    def count_features(self, n_features: int) -> int:
        return self.codes.pyramid_length


@dataclass(frozen=True)
class LatentSumHead(_LatentHead):
    """Eq. 18 of the SR-LSR paper."""

    tag: ClassVar = "latent-sum-head"

    W: Float64Array
    q: Float64Array

    def validate_fields(self, n_features: int, n_classes: int) -> None:
        self.codes.validate_fields(n_features)
        check_shape("W", self.W, len(self.codes.b), n_classes)
        check_shape("q", self.q, n_classes)

    def compute_scores(self, rows: Float32Array, workers: int) -> Float64Array:
        codes = self.codes
        n_patches = codes.side_length**2
        patch_sums = codes.split_into_patches(rows).sum(axis=(1, 2), dtype=np.float64)
        return (patch_sums @ codes.theta.T + n_patches * codes.b) @ self.W + self.q

    def decompose_score(
        self, vector: Float32Array, class_weights: Float64Array
    ) -> ScoreDecomposition:
        codes = self.codes
        n_patches = codes.side_length**2
        patch_coef = self.W @ class_weights @ codes.theta
        branch_coefs = np.split(patch_coef, np.cumsum(codes.widths[:-1], dtype=int))
        coef = np.concatenate([np.tile(branch_coef, n_patches) for branch_coef in branch_coefs])
        intercepts = n_patches * codes.b @ self.W + self.q
        return ScoreDecomposition(vector * coef, float(intercepts @ class_weights))


@dataclass(frozen=True)
class LatentPyramidHead(_LatentHead):
    """A linear SVM on the pyramid of label-free codes."""

    tag: ClassVar = "latent-pyramid-head"

    linear: LinearHead

    def validate_fields(self, n_features: int, n_classes: int) -> None:
        self.codes.validate_fields(n_features)
        self.linear.validate_fields(self.codes.pyramid_length, n_classes)

    def compute_scores(self, rows: Float32Array, workers: int) -> Float64Array:
        return self.linear.compute_scores(self.codes.compute_pyramids(rows, workers), workers)


# The head records that a model file may contain.
HEADS: list[type[Head]] = [KernelHead, LinearHead, LatentSumHead, LatentPyramidHead]
