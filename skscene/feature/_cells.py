"""Cell maps for descriptors made of a square block of cells: HOG, SIFT and color statistics."""

import math
from typing import NamedTuple

import numpy as np

from skscene._core.validation import Float32Array
from skscene._kernels.dispatch import kernels

_DEPTH_MULTIPLE = 8  # the kernels need the values of a cell padded to a multiple of this


class OrientationBinning(NamedTuple):
    n_bins: int
    signed: bool  # whether opposite gradients fall in different bins
    soft: bool  # whether a gradient is interpolated between the two nearest bins


class CellLayout(NamedTuple):
    """Patches of `cells_per_side` × `cells_per_side` cells, `step` pixels apart.

    The cell map is sampled at the largest pitch that includes the cells of every patch.
    """

    cells_per_side: int
    cell_size: int
    step: int

    @property
    def pitch(self) -> int:
        """The distance in pixels between adjacent cells of the map."""
        return math.gcd(self.cell_size, self.step)

    @property
    def patch_stride(self) -> int:
        """The distance in map cells between adjacent patches."""
        return self.step // self.pitch

    @property
    def cell_stride(self) -> int:
        """The distance in map cells between adjacent cells of one patch."""
        return self.cell_size // self.pitch

    def count_cells(self, n_patches: int) -> int:
        """Return the number of map cells that `n_patches` patches span along one axis."""
        last_patch_start = (n_patches - 1) * self.patch_stride
        return last_patch_start + (self.cells_per_side - 1) * self.cell_stride + 1


def allocate_cells(n_rows: int, n_cols: int, depth: int) -> Float32Array:
    """Return a zero-filled cell map with `depth` values per cell, plus padding."""
    padded_depth = math.ceil(depth / _DEPTH_MULTIPLE) * _DEPTH_MULTIPLE
    return np.zeros((n_rows, n_cols, padded_depth), np.float32)


def compute_orientation_histograms(
    planes: Float32Array,
    binning: OrientationBinning,
    window: Float32Array,
    origin: tuple[int, int],
    pitch: int,
    shape: tuple[int, int],
) -> Float32Array:
    """Compute a cell map of gradient histograms, weighted by the separable `window`.

    The window of the first cell starts at the pixel `origin`, and cells are `pitch` pixels apart.
    """
    cells = allocate_cells(*shape, binning.n_bins)
    kernels.orientation_histograms.compute_histograms(
        planes, binning.n_bins, binning.signed, binning.soft, window, *origin, pitch, cells
    )
    return cells
