"""Intensity statistics for any number of bands, which texture descriptors do not measure."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from skscene._core.validation import check_integer
from skscene._preprocessing.image import PreparedImage
from skscene._vectorize.descriptors.base import Grid, Options, PatchGrid, make_grid


@dataclass(frozen=True)
class BandStatistics:
    """The mean and the standard deviation of each band, in each of a patch's 2 × 2 cells."""

    tag: ClassVar = "band-statistics"
    is_self_contained: ClassVar = True
    is_local: ClassVar = True
    name: ClassVar = "bands"
    scales: ClassVar = (1.0,)

    n_bands: int
    cell_size: int

    def __post_init__(self) -> None:
        check_integer("cell_size", self.cell_size, maximum=255)

    @property
    def option_names(self) -> Collection[str]:
        return ()

    @property
    def min_side_length(self) -> int:
        return 2 * self.cell_size

    def with_options(self, options: Options, scales: tuple[float, ...]) -> Self:
        return replace(self)

    def estimate_shape(self, area: float) -> tuple[float, int]:
        return area / self.cell_size**2, 8 * self.n_bands

    def __call__(self, image: PreparedImage) -> list[Grid]:
        cell_size = self.cell_size
        rows, cols = (length // cell_size for length in image.shape)
        planes = image.planes[:, : rows * cell_size, : cols * cell_size]
        cells = planes.reshape(-1, rows, cell_size, cols, cell_size)
        cells = cells.transpose(2, 4, 0, 1, 3).copy()  # (cell_size, cell_size, bands, rows, cols)
        statistics = np.concatenate([cells.mean(axis=(0, 1)), cells.std(axis=(0, 1))])
        statistics = np.moveaxis(statistics, 0, -1)
        values = np.dstack(
            [statistics[:-1, :-1], statistics[:-1, 1:], statistics[1:, :-1], statistics[1:, 1:]]
        )
        centers = [cell_size * np.arange(1.0, n_cells) for n_cells in (rows, cols)]
        patches = PatchGrid(np.ascontiguousarray(values), centers, size=2 * cell_size, margin=0)
        return [make_grid(patches, image)]
