"""The concatenated descriptors of all patches, as the input of a latent model."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from skscene._core.validation import Float32Array, Float64Array, check_integer
from skscene._format.records import saved_as
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encodings.base import (
    Encoding,
    EncodingConfig,
    Sample,
    compute_entropy,
    gather_patches,
)


@dataclass(frozen=True)
class RawPatches(Encoding):
    """A flattened square grid. A masked patch is replaced by the mean of the valid patches."""

    tag: ClassVar = "raw-patches"

    patches_per_axis: int = field(metadata=saved_as("side"))
    n_features: int = field(metadata=saved_as("depth"))

    def __post_init__(self) -> None:
        check_integer("patches_per_axis", self.patches_per_axis)
        check_integer("n_features", self.n_features)

    @property
    def length(self) -> int:
        return self.patches_per_axis**2 * self.n_features

    @property
    def regions_per_axis(self) -> int:
        return self.patches_per_axis

    def pool(self, grids: list[Grid]) -> Float32Array:
        shapes = [grid.values.shape for grid in grids]
        expected_shape = self.patches_per_axis, self.patches_per_axis, self.n_features
        if shapes != [expected_shape]:
            raise ValueError(
                f"encoding='patches' requires one square grid of shape {expected_shape} for "
                f"every image, but the descriptor returned shapes {shapes}"
            )
        (grid,) = grids
        if grid.valid_mask is None:
            return grid.values.ravel()
        valid_values, _ = gather_patches(grids, offset=0)
        mean = valid_values.mean(axis=0)
        return np.where(grid.valid_mask[..., np.newaxis], grid.values, mean).ravel()

    def summarize(self, vectors: Float32Array) -> Float32Array:
        patches = vectors.reshape(len(vectors), -1, self.n_features)
        mean = patches.mean(axis=1)
        squared_norm = np.einsum("npd,npd->n", patches, patches)
        return np.column_stack([squared_norm, (mean**2).sum(axis=1), compute_entropy(np.abs(mean))])

    def attribute_to_patches(self, grids: list[Grid], terms: Float64Array) -> list[Float64Array]:
        """Sum each patch's terms. Those of masked patches are divided among the valid patches."""
        valid_mask = grids[0].get_valid_mask()
        totals = terms.reshape(self.patches_per_axis, self.patches_per_axis, -1).sum(axis=2)
        masked_total = totals[~valid_mask].sum()
        return [valid_mask * (totals + masked_total / valid_mask.sum())]


@dataclass(frozen=True)
class RawPatchConfig(EncodingConfig):
    @property
    def is_square_grid(self) -> bool:
        return True

    def estimate_row_bytes(self, n_descriptors: float, n_features: int) -> float:
        return 4 * n_descriptors * n_features

    def learn(self, sample: Sample, seed: int, workers: int) -> RawPatches:
        return RawPatches(sample.grid_shape[0], sample.points.shape[1])
