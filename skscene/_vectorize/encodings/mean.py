"""Average pooling, for descriptors that are already semantic, such as a network's features."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from skscene._core.validation import Float32Array, Float64Array, check_integer, check_number
from skscene._format.records import saved_as
from skscene._runtime.image_errors import FullyMaskedError
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encodings.base import Encoding, EncodingConfig, Sample


def _sum_grid_means(grids: list[Grid]) -> Float32Array:
    """Sum the mean descriptors of `grids`, so that a grid's weight is independent of its size."""
    valid_values = (grid.get_valid_values() for grid in grids)
    means = [values.mean(axis=0) for values in valid_values if len(values)]
    if not means:
        raise FullyMaskedError
    return np.sum(means, axis=0)


@dataclass(frozen=True)
class MeanEncoding(Encoding):
    """The signed power of each feature, averaged over the patches and L2-normalized."""

    tag: ClassVar = "mean"

    n_features: int = field(metadata=saved_as("depth"))
    power: float

    def __post_init__(self) -> None:
        check_integer("n_features", self.n_features)
        check_number("power", self.power)

    @property
    def length(self) -> int:
        return self.n_features

    def encode_patches(self, descriptors: Float32Array) -> Float32Array:
        if descriptors.shape[-1] != self.n_features:
            raise ValueError(
                f"the descriptor returned {self.n_features} features for one image and "
                f"{descriptors.shape[-1]} for another; its length must be constant"
            )
        return np.copysign(np.abs(descriptors) ** float(self.power), descriptors)

    def pool(self, grids: list[Grid]) -> Float32Array:
        total = _sum_grid_means(grids)
        return total / (np.linalg.norm(total) or np.float32(1))

    def attribute_to_patches(self, grids: list[Grid], terms: Float64Array) -> list[Float64Array]:
        """Distribute each feature's term in proportion to the patches' values of that feature."""
        total = _sum_grid_means(grids)
        rates = np.divide(terms, total, out=np.zeros_like(terms), where=total != 0)
        contribution_maps = []
        for grid in grids:
            valid_mask = grid.get_valid_mask()
            contribution_maps.append((grid.values @ rates) * valid_mask / max(valid_mask.sum(), 1))
        return contribution_maps


@dataclass(frozen=True)
class MeanConfig(EncodingConfig):
    power: float = 0.5

    def estimate_row_bytes(self, n_descriptors: float, n_features: int) -> float:
        return 4 * n_features

    def learn(self, sample: Sample, seed: int, workers: int) -> MeanEncoding:
        return MeanEncoding(sample.points.shape[1], self.power)
