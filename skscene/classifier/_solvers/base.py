"""The protocol of solvers, their inputs and results, and the configuration that they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from skscene import metrics, svm
from skscene._core.validation import BoolArray, Float64Array, IndexArray
from skscene._runtime.feature_matrix import FeatureMatrix
from skscene._runtime.rows import select_rows_in_place, to_numpy_or_scipy
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.encoder import Encoder
from skscene._vectorize.parameters import (
    EXPONENTIAL_KERNEL,
    FEATURE_MAP,
    HISTOGRAM_KERNEL,
    LINEAR_SOLVER,
    SVM,
    Parameters,
    replace_fields,
)
from skscene.classifier._heads import Head, KernelHead, LinearHead

MAX_CROSS_VALIDATED_ROWS = 2500  # for a solver that trains again for each fold


@dataclass(frozen=True)
class EncodedSet:
    """The training images as rows: one for each image, or for each of its augmentations."""

    encoder: Encoder
    matrix: FeatureMatrix  # in random order if it is on disk
    image_indices: IndexArray
    targets: IndexArray
    groups: IndexArray
    folds: list[BoolArray]  # the rows that each holds out
    coverage: str  # the rows that need held-out scores: "all", "calibration" or "none"
    seed: int
    workers: int

    @property
    def n_rows(self) -> int:
        return len(self.targets)

    @property
    def n_classes(self) -> int:
        return int(self.targets.max()) + 1

    def select_scored_folds(self, is_cheap: bool) -> list[BoolArray]:
        """Return the folds to score. One suffices to calibrate a large set, and five are slow."""
        if self.coverage == "none":
            return []
        if is_cheap or self.coverage == "all":
            return self.folds
        return self.folds[:1]


class HeldOut(NamedTuple):
    """Each row's scores from a model that was trained without its group."""

    scores: Float64Array  # (rows, classes); NaN where `is_scored` is False
    is_scored: BoolArray


@dataclass(frozen=True)
class Solution:
    head: Head
    held_out: HeldOut
    selected_params: Mapping[str, Any] = field(default_factory=dict)


class Solver(Protocol):
    """A frozen dataclass whose fields are named as the estimator's parameters."""

    name: ClassVar[str]
    storage: ClassVar[str] = "memory"  # of its rows; see `build_feature_matrix`
    is_regression: ClassVar[bool] = False  # least-squares scores are calibrated differently

    def apply_parameters(self, parameters: Parameters, config: EncoderConfig) -> Self:
        """Return a copy with these parameters, for the vectors that `config` describes."""

    def list_components(self, config: EncoderConfig) -> set[str]:
        """List the components that the parameter table refers to."""

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        """Estimate the bytes that training needs, including the rows."""

    def solve(self, data: EncodedSet) -> Solution:
        """Train a head, and score the held-out rows. It may overwrite `data.matrix`."""


def cross_validate(
    data: EncodedSet, folds: list[BoolArray], score_fold: Callable[[BoolArray], Float64Array]
) -> HeldOut:
    """Collect the results of `score_fold`, which trains without some rows and scores them."""
    scores = np.full((data.n_rows, data.n_classes), np.nan)
    is_scored = np.zeros(data.n_rows, bool)
    for is_held_out in folds:
        scores[is_held_out] = score_fold(is_held_out)
        is_scored |= is_held_out
    return HeldOut(scores, is_scored)


def score_matrix(head: Head, matrix: FeatureMatrix, workers: int) -> Float64Array:
    """Score every row of `matrix`, one block at a time."""
    blocks = map(to_numpy_or_scipy, matrix.iter_blocks())
    return np.concatenate([head.compute_scores(block, workers) for block in blocks])


@dataclass(frozen=True)
class LinearConfig:
    """The parameters of a linear solver. Only histograms need a feature map."""

    C: float = 10
    feature_map: str | None = "hellinger"

    def apply_parameters(self, parameters: Parameters, config: EncoderConfig) -> Self:
        solver = replace_fields(self, parameters)
        return solver if config.is_histogram else replace(solver, feature_map=None)

    def list_components(self, config: EncoderConfig) -> set[str]:
        return {SVM, LINEAR_SOLVER, FEATURE_MAP} if config.is_histogram else {SVM, LINEAR_SOLVER}


@dataclass(frozen=True)
class KernelConfig(LinearConfig):
    """The parameters and steps that the solvers with a Gram matrix share."""

    kernel: str = "intersection"
    gamma: float = 0.5

    def apply_parameters(self, parameters: Parameters, config: EncoderConfig) -> Self:
        solver = super().apply_parameters(parameters, config)
        return solver if config.is_histogram else replace(solver, kernel="linear")

    def list_components(self, config: EncoderConfig) -> set[str]:
        if self.kernel == "linear":
            return super().list_components(config)
        if self.kernel == "exp-chi2":
            return {SVM, HISTOGRAM_KERNEL, EXPONENTIAL_KERNEL}
        return {SVM, HISTOGRAM_KERNEL}

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        return n_rows * row_bytes + 8.0 * n_rows**2

    def compute_gram(self, data: EncodedSet) -> tuple[Any, Float64Array]:
        """Return the rows after any feature map, and their Gram matrix."""
        features = data.matrix.to_rows()
        if self.kernel == "linear":
            features = svm.map_features(to_numpy_or_scipy(features), self.feature_map)
        gram = metrics.pairwise_kernel(
            features, kernel=self.kernel, gamma=self.gamma, workers=data.workers
        )
        return features, gram

    def make_head(
        self, features: Any, support: IndexArray, dual: Float64Array, intercept: Float64Array
    ) -> KernelHead | LinearHead:
        """Build a head from dual weights. A linear kernel needs no support vectors."""
        if self.kernel != "linear":
            support_vectors = select_rows_in_place(features, support)
            return KernelHead(self.kernel, self.gamma, support_vectors, dual, intercept)
        weights = np.zeros((len(dual), features.shape[0]), np.float32)
        weights[:, support] = dual
        return LinearHead(self.feature_map, np.ascontiguousarray(weights @ features), intercept)
