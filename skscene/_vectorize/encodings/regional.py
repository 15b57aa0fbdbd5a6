"""Base classes of Fisher vectors and VLAD: PCA-projected descriptors, pooled by region."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skscene import encoding
from skscene._core.validation import Float32Array, check_integer, check_number
from skscene._vectorize.encodings.base import (
    Encoding,
    EncodingConfig,
    compute_entropy,
    compute_log_distance,
)

Regions = tuple[tuple[int, ...], ...]  # the (rows, cols) of each split of the image


def check_regions(name: str, regions: Regions) -> None:
    if np.shape(regions)[1:] != (2,) or len(regions) > 8:
        raise ValueError(
            f"{name}={regions} must list 1 to 8 (rows, cols) splits, such as [(1, 1), (3, 1)]"
        )
    for count in np.ravel(regions).tolist():
        check_integer(name, count, maximum=8)


def count_regions(regions: Regions) -> int:
    return sum(rows * cols for rows, cols in regions)


def _is_square_grid(regions: Regions) -> bool:
    return len(regions) == 1 and regions[0][0] == regions[0][1]


@dataclass(frozen=True)
class RegionalEncoding(Encoding):
    pca: encoding.Projection
    position_weight: float
    power: float
    regions: Regions
    offset: float  # the position of a patch within its grid cell, as a fraction of the step

    def _check_fields(self, centers: NDArray[Any]) -> None:
        """Validate the fields, and check that the projection matches the vocabulary `centers`."""
        check_number("position_weight", self.position_weight, zero_allowed=True)
        check_number("power", self.power)
        check_regions("regions", self.regions)
        components, mean = self.pca.components_, self.pca.mean_
        if components.shape[1:] != mean.shape:
            raise ValueError(
                f"pca.mean_ has shape {mean.shape}; expected {components.shape[1:]} from "
                "pca.components_"
            )
        n_coordinates = len(components) + (2 if self.position_weight else 0)
        if centers.shape[1:] != (n_coordinates,):
            raise ValueError(
                f"the vocabulary has shape {centers.shape}; expected (n_words, {n_coordinates}) "
                f"from pca.components_ and position_weight={self.position_weight}"
            )

    @property
    def regions_per_axis(self) -> int:
        return self.regions[0][0] if _is_square_grid(self.regions) else 1

    def encode_patches(self, descriptors: Float32Array) -> NDArray[Any]:
        return encoding.reduce_descriptors(descriptors, self.pca)

    def _summarize_regions(
        self, vectors: Float32Array, centers_shape: tuple[int, ...]
    ) -> Float32Array:
        """Summarize the patches' dispersion about their words, and the top-to-bottom distance."""
        region_vectors = vectors.reshape(len(vectors), count_regions(self.regions), -1)
        first_split_size = count_regions(self.regions[:1])
        last_split_size = count_regions(self.regions[-1:])
        if first_split_size == 1:
            global_vectors = region_vectors[:, 0]
        else:
            global_vectors = region_vectors[:, :first_split_size].mean(axis=1)

        moments = global_vectors.reshape(len(vectors), -1, *centers_shape)
        energy = np.einsum("nkd,nkd->nk", moments[:, 0], moments[:, 0])
        has_second_moments = moments.shape[1] == 2
        if has_second_moments:
            columns = [energy.sum(axis=1), np.einsum("nkd->n", moments[:, 1])]
        else:
            columns = [compute_entropy(energy)]
        if last_split_size > 1:
            top, bottom = region_vectors[:, -last_split_size], region_vectors[:, -1]
            columns.append(compute_log_distance(top, bottom))
        return np.column_stack(columns)


@dataclass(frozen=True)
class RegionalConfig(EncodingConfig):
    n_words: int = 128
    n_pca: int = 64
    regions: Regions = ((1, 1), (3, 1))
    position_weight: float = 0.5
    power: float = 0.35
    n_descriptors: int = 100_000

    @property
    def sample_size(self) -> int:
        return self.n_descriptors

    @property
    def is_square_grid(self) -> bool:
        return _is_square_grid(self.regions)

    def estimate_row_bytes(self, n_descriptors: float, n_features: int) -> float:
        """Count one float32 for each coordinate of each word in each region."""
        n_coordinates = min(self.n_pca, n_features) + 2
        return 4 * count_regions(self.regions) * self.n_words * n_coordinates
