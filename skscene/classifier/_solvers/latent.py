"""SR-LSR, followed by its Eq. 18 or by a linear SVM on its label-free codes."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from skscene import latent
from skscene._core.validation import BoolArray, Float32Array, Float64Array, check_integer
from skscene._runtime.feature_matrix import MemoryMatrix
from skscene._runtime.rows import as_dense
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.parameters import (
    FIXED_PENALTIES,
    LATENT_MODEL,
    LATENT_PYRAMID,
    Parameters,
    get_field_names,
    replace_fields,
)
from skscene.classifier._heads import (
    LatentCodes,
    LatentPyramidHead,
    LatentSumHead,
    LinearHead,
    as_patches,
)
from skscene.classifier._solvers.base import (
    MAX_CROSS_VALIDATED_ROWS,
    EncodedSet,
    Solution,
    Solver,
    cross_validate,
)
from skscene.classifier._solvers.svm import LibsvmSolver

_SEARCHED_PENALTIES = ("gamma_g", "gamma_z", "mu")


def _get_vectors(data: EncodedSet) -> Float32Array:
    return as_dense(data.matrix.to_rows())


def _get_patch_layout(data: EncodedSet) -> tuple[int, tuple[int, ...]]:
    """Return the side length of the grid of patches, and each branch's features per patch."""
    encodings = [branch.encoding for branch in data.encoder.branches]
    side_lengths = [encoding.regions_per_axis for encoding in encodings]
    if len(set(side_lengths)) > 1:
        raise ValueError(
            "this method needs the same grid of patches from every descriptor, but their side "
            f"lengths are {side_lengths}"
        )
    n_patches = side_lengths[0] ** 2
    return side_lengths[0], tuple(encoding.length // n_patches for encoding in encodings)


@dataclass(frozen=True)
class _LatentSolver(Solver):
    name: ClassVar = "latent"

    n_components: int = 20
    alpha: float = 1.0
    gamma_f: float = 0.5
    gamma_g: float = 0.5
    gamma_z: float = 0.005
    mu: float = 0.1
    search: bool = False

    def apply_parameters(self, parameters: Parameters, config: EncoderConfig) -> Self:
        for branch in config.branches:
            if not branch.encoding.is_square_grid:
                raise ValueError(
                    "this method needs a square grid of patches, which "
                    f"encoding={branch.encoding_name!r} does not give with these settings; leave "
                    "encoding unset, and let regions be one square split, such as [(4, 4)]"
                )
        return replace_fields(self, parameters)

    def list_components(self, config: EncoderConfig) -> set[str]:
        return {LATENT_MODEL} if self.search else {LATENT_MODEL, FIXED_PENALTIES}

    def estimate_memory(self, n_rows: int, row_bytes: float) -> float:
        return 2 * n_rows * row_bytes

    def _make_estimator(self, data: EncodedSet) -> Any:
        names = get_field_names(_LatentSolver) - {"search"}
        parameters = {name: getattr(self, name) for name in names}
        return latent.SRLSR(**parameters, random_state=data.seed, n_jobs=data.workers)

    def _search_penalties(self, data: EncodedSet) -> dict[str, Any]:
        """Return the penalties with the best cross-validated accuracy, if `search` is set."""
        if not (self.search and data.folds):
            return {}
        folds = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in data.folds]
        options: dict[str, Any] = {} if self.mu else {"mu": [0]}
        patches = as_patches(_get_vectors(data), *_get_patch_layout(data))
        result = latent.search_penalties(
            self._make_estimator(data), patches, data.targets, cv=folds, **options
        )
        return {name: getattr(result.best_estimator, name) for name in _SEARCHED_PENALTIES}

    def _fit_head(
        self, data: EncodedSet, is_held_out: BoolArray | None = None, levels: int = 3
    ) -> LatentSumHead:
        """Fit SR-LSR on the rows that are not held out."""
        from sklearn.exceptions import ConvergenceWarning

        side_length, widths = _get_patch_layout(data)
        rows = np.arange(data.n_rows) if is_held_out is None else np.flatnonzero(~is_held_out)
        vectors = _get_vectors(data)
        patches = as_patches([vectors[row] for row in rows], side_length, widths)
        model = self._make_estimator(data)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(patches, data.targets[rows])
        codes = LatentCodes(
            model.theta_, model.b_, self.alpha, self.gamma_z, self.mu, side_length, widths, levels
        )
        return LatentSumHead(codes, model.W_, model.q_)


@dataclass(frozen=True)
class LatentSumSolver(_LatentSolver):
    is_regression: ClassVar = True

    def solve(self, data: EncodedSet) -> Solution:
        selected_params = self._search_penalties(data)
        solver = replace(self, **selected_params)

        def score_fold(is_held_out: BoolArray) -> Float64Array:
            head = solver._fit_head(data, is_held_out)
            return head.compute_scores(_get_vectors(data)[is_held_out], data.workers)

        folds = data.select_scored_folds(data.n_rows <= MAX_CROSS_VALIDATED_ROWS)
        held_out = cross_validate(data, folds, score_fold)
        return Solution(solver._fit_head(data), held_out, selected_params)


@dataclass(frozen=True)
class LatentPyramidSolver(_LatentSolver):
    C: float = 10
    levels: int = 3

    def __post_init__(self) -> None:
        check_integer("levels", self.levels)  # the table also allows one for each descriptor

    def list_components(self, config: EncoderConfig) -> set[str]:
        return super().list_components(config) | {LATENT_PYRAMID}

    def solve(self, data: EncodedSet) -> Solution:
        selected_params = self._search_penalties(data)
        solver = replace(self, **selected_params)
        vectors = _get_vectors(data)
        codes = solver._fit_head(data, None, self.levels).codes
        # Θ depends on the labels, so the SVM learns from codes of images that were held out of Θ.
        pyramids = codes.compute_pyramids(vectors, data.workers)
        for is_held_out in data.folds:
            fold_codes = solver._fit_head(data, is_held_out, self.levels).codes
            pyramids[is_held_out] = fold_codes.compute_pyramids(vectors[is_held_out], data.workers)
        svm = LibsvmSolver(self.C, feature_map=None, kernel="linear")
        solution = svm.solve(replace(data, matrix=MemoryMatrix(pyramids)))
        assert isinstance(solution.head, LinearHead)
        return Solution(LatentPyramidHead(codes, solution.head), solution.held_out, selected_params)
