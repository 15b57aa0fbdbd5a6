"""Fisher vectors: the gradient of the patches' log-likelihood under a Gaussian mixture."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from skscene import encoding
from skscene._core.validation import Float32Array, Float64Array, check_number
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encodings.base import (
    UNIT_SQUARE,
    Sample,
    gather_patches,
    learn_with_fallback,
)
from skscene._vectorize.encodings.fisher_attribution import (
    attribute_asymmetry_terms,
    attribute_gradient_terms,
)
from skscene._vectorize.encodings.regional import RegionalConfig, RegionalEncoding, count_regions
from skscene._vectorize.encodings.symmetry import Symmetry, learn_symmetric_pca, make_symmetry
from skscene.encoding._aggregation import (
    compute_fisher_statistics,
    compute_fisher_vector,
    partition_points,
)
from skscene.encoding._positions import find_cell_index

_MAX_EM_ITERATIONS = 8
_MIN_POSTERIOR = 0.01


def _append_coordinates(
    values: Float32Array,
    positions: NDArray[Any],
    scales: NDArray[Any],
    position_weight: float,
    scale_weight: float,
) -> Float32Array:
    """Append the weighted position and log scale to `values`. A weight of 0 omits its columns."""
    columns = [values]
    if position_weight:
        columns.append(position_weight * (positions - 0.5))
    if scale_weight:
        columns.append(scale_weight * np.log2(scales)[:, np.newaxis])
    return np.concatenate(columns, axis=1, dtype=np.float32)


@dataclass(frozen=True)
class FisherEncoding(RegionalEncoding):
    """Encodes points that consist of a projected descriptor, its position and its log scale."""

    tag: ClassVar = "fisher"

    mixture: encoding.Mixture
    min_posterior: float
    scale_weight: float = 0
    equal_splits: bool = False  # whether the splits have equal weights, instead of the regions
    symmetry: Symmetry | None = None
    # The maximum norm of the asymmetry features, which end the vector. There is one per Gaussian,
    # and they distinguish an image from its mirror image.
    asymmetry: float = 0
    fused: bool = False  # whether the fused kernel, with its 16-bit projection, may be used

    def __post_init__(self) -> None:
        for name in ("min_posterior", "scale_weight", "asymmetry"):
            check_number(name, getattr(self, name), zero_allowed=True)
        means = self.mixture.means_
        self._check_fields(means[:, :-1] if self.scale_weight else means)
        if self.asymmetry >= 1:
            raise ValueError(f"asymmetry={self.asymmetry} must be less than 1")
        if self.symmetry and self.symmetry.direction.shape != means[0].shape:
            raise ValueError(
                f"symmetry.direction has shape {self.symmetry.direction.shape}; expected "
                f"{means[0].shape} from the mixture"
            )

    @cached_property
    def asymmetric_columns(self) -> slice:
        start = 2 * count_regions(self.regions) * self.mixture.means_.size
        n_columns = len(self.mixture.means_) if self.asymmetry else 0
        return slice(start, start + n_columns)

    @property
    def length(self) -> int:
        return int(self.asymmetric_columns.stop)

    @property
    def region_weights(self) -> list[float]:
        """A weight for each region, proportional to the squared norm of its vector."""
        weights: list[float] = []
        for rows, cols in self.regions:
            n_regions = rows * cols
            weights += [1 / n_regions if self.equal_splits else 1] * n_regions
        return weights

    def _make_points(
        self, grids: list[Grid]
    ) -> tuple[Float32Array, Float64Array, Float32Array | None]:
        """Return the mixture's input points, positions and mirror signs for the valid patches."""
        values, positions = gather_patches(grids, self.offset)
        patch_counts = [grid.get_valid_mask().sum() for grid in grids]
        scales = np.repeat([grid.scale for grid in grids], patch_counts)
        points = _append_coordinates(
            values, positions, scales, self.position_weight, self.scale_weight
        )
        if self.symmetry is None:
            return points, positions, None
        points, mirror_signs = self.symmetry.canonicalize(points)
        return points, positions, mirror_signs

    def summarize(self, vectors: Float32Array) -> Float32Array:
        gradients = vectors[:, : self.asymmetric_columns.start]
        return self._summarize_regions(gradients, self.mixture.means_.shape)

    def pool(self, grids: list[Grid]) -> Float32Array:
        points, positions, mirror_signs = self._make_points(grids)
        partition = partition_points(points, self.regions, positions, UNIT_SQUARE, None)
        statistics = compute_fisher_statistics(
            partition, self.mixture, self.min_posterior, mirror_signs=mirror_signs
        )
        norm = math.sqrt(1 - self.asymmetry**2)
        vector = compute_fisher_vector(
            partition, statistics, self.mixture, self.power, norm, self.region_weights
        )
        if not self.asymmetry:
            return vector
        sign_sums = statistics.mirror_sign_sums / (len(points) * np.sqrt(self.mixture.weights_))
        asymmetry_features = np.sign(sign_sums) * np.abs(sign_sums) ** self.power
        asymmetry_features *= self.asymmetry / max(1, float(np.linalg.norm(asymmetry_features)))
        return np.concatenate([vector, asymmetry_features], dtype=np.float32)

    def attribute_to_patches(self, grids: list[Grid], terms: Float64Array) -> list[Float64Array]:
        points, positions, mirror_signs = self._make_points(grids)
        gradient_terms = terms[: self.asymmetric_columns.start]
        region_terms = gradient_terms.reshape(-1, 2, *self.mixture.means_.shape)

        contributions = np.zeros(len(points))
        first_region = 0
        for rows, cols in self.regions:
            row_indices = find_cell_index(positions[:, 0], rows)
            col_indices = find_cell_index(positions[:, 1], cols)
            region_indices = row_indices * cols + col_indices
            split_terms = region_terms[first_region : first_region + rows * cols]
            contributions += attribute_gradient_terms(
                points, self.mixture, region_indices, split_terms
            )
            first_region += rows * cols
        if self.asymmetry and mirror_signs is not None:
            contributions += attribute_asymmetry_terms(
                points, self.mixture, mirror_signs, terms[self.asymmetric_columns]
            )

        contribution_maps = []
        start = 0
        for grid in grids:
            valid_mask = grid.get_valid_mask()
            stop = start + int(valid_mask.sum())
            contribution_map = np.zeros(valid_mask.shape)
            contribution_map[valid_mask] = contributions[start:stop]
            contribution_maps.append(contribution_map)
            start = stop
        return contribution_maps


@dataclass(frozen=True)
class FisherConfig(RegionalConfig):
    # These fields are set by a method's preset, and are not estimator parameters.
    scale_weight: float = 0
    equal_splits: bool = False
    symmetry: str | None = None  # a value of `augment`
    asymmetry: float = 0

    def estimate_row_bytes(self, n_descriptors: float, n_features: int) -> float:
        moment_bytes = super().estimate_row_bytes(n_descriptors, n_features)
        if self.scale_weight:
            moment_bytes += 4 * count_regions(self.regions) * self.n_words
        asymmetry_bytes = 4 * self.n_words
        return 2 * moment_bytes + asymmetry_bytes

    def learn(self, sample: Sample, seed: int, workers: int) -> FisherEncoding:
        n_components = min(self.n_pca, *sample.points.shape)
        # A split into columns distinguishes left from right, so it excludes mirror invariance.
        has_column_split = any(cols != 1 for _, cols in self.regions)
        matrices = None if has_column_split else sample.symmetry_matrices
        if self.symmetry and matrices:
            pca = learn_symmetric_pca(sample.points, n_components, matrices, self.symmetry)
        else:
            pca = encoding.learn_pca(sample.points, n_components)
        values = encoding.reduce_descriptors(sample.points, pca, workers=workers)
        points = _append_coordinates(
            values, sample.positions, sample.scales, self.position_weight, self.scale_weight
        )
        symmetry = None
        if self.symmetry and matrices:
            has_position = bool(self.position_weight)
            symmetry = make_symmetry(pca, matrices, self.symmetry, points.shape[1], has_position)
            points, _ = symmetry.canonicalize(points)

        def learn_mixture(n_words: int) -> encoding.Mixture:
            return encoding.learn_gmm(
                points, n_words, max_iter=_MAX_EM_ITERATIONS, rng=seed, workers=workers
            )

        return FisherEncoding(
            pca,
            self.position_weight,
            self.power,
            self.regions,
            offset=0.5,
            mixture=learn_with_fallback(learn_mixture, self.n_words),
            min_posterior=_MIN_POSTERIOR,
            scale_weight=self.scale_weight,
            equal_splits=self.equal_splits,
            symmetry=symmetry,
            asymmetry=self.asymmetry if symmetry else 0,
            fused=True,
        )
