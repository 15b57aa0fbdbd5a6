"""The preprocessed image that every descriptor takes as its input."""

from dataclasses import dataclass

import numpy as np

from skscene._core.filters import (
    Taps,
    apply_separable_filter,
    compute_gaussian_taps,
    compute_resize_taps,
)
from skscene._core.validation import BoolArray, Float32Array

# For each value of `augment`, the arguments of `rotate_and_flip`. The identity comes first.
AUGMENTATIONS = {
    None: [(0, False)],
    "mirror": [(0, False), (0, True)],
    "turns": [(n_rotations, False) for n_rotations in range(4)],
    "all": [(n_rotations, mirror) for mirror in (False, True) for n_rotations in range(4)],
}


def make_support_taps(taps: Taps) -> Taps:
    """Return a filter whose output is positive wherever `taps` reads a positive value."""
    return Taps(taps.sources, np.abs(taps.weights))


@dataclass(frozen=True)
class PreparedImage:
    planes: Float32Array  # (channels, rows, cols)
    mask: BoolArray | None = None  # True for the pixels to ignore

    @property
    def shape(self) -> tuple[int, int]:
        return self.planes.shape[1], self.planes.shape[2]

    @property
    def image(self) -> Float32Array:
        """The pixels as (rows, cols) or (rows, cols, 3), without any additional bands."""
        return self.planes[0] if len(self.planes) < 3 else np.moveaxis(self.planes[:3], 0, -1)

    def _apply_filter(self, row_taps: Taps, col_taps: Taps) -> "PreparedImage":
        """Apply a separable filter, and mask each output pixel that reads a masked pixel."""
        mask = self.mask
        if mask is not None:
            mask_plane = mask[np.newaxis].astype(np.float32, order="C")
            filtered_mask = apply_separable_filter(
                mask_plane, make_support_taps(row_taps), make_support_taps(col_taps)
            )
            mask = filtered_mask[0] > 0
        return PreparedImage(apply_separable_filter(self.planes, row_taps, col_taps), mask)

    def resize(self, shape: tuple[int, int]) -> "PreparedImage":
        if shape == self.shape:
            return self
        row_taps, col_taps = map(compute_resize_taps, self.shape, shape)
        return self._apply_filter(row_taps, col_taps)

    def sharpen(self, amount: float, sigma: float) -> "PreparedImage":
        """Apply an unsharp mask with a Gaussian blur of `sigma` pixels."""
        if amount == 0:
            return self
        row_taps, col_taps = (compute_gaussian_taps(length, sigma) for length in self.shape)
        blurred = self._apply_filter(row_taps, col_taps)
        detail = self.planes - blurred.planes
        return PreparedImage(self.planes + np.float32(amount) * detail, blurred.mask)

    def rotate_and_flip(self, n_rotations: int, mirror: bool) -> "PreparedImage":
        """Flip horizontally if `mirror` is true, then rotate by `n_rotations` × 90°."""

        def transform_array(array: np.ndarray) -> np.ndarray:
            if mirror:
                array = array[..., ::-1]
            return np.ascontiguousarray(np.rot90(array, n_rotations, (-2, -1)))

        if not (n_rotations or mirror):
            return self
        mask = None if self.mask is None else transform_array(self.mask)
        return PreparedImage(transform_array(self.planes), mask)

    def crop(self, rows: slice, cols: slice) -> "PreparedImage":
        mask = None if self.mask is None else self.mask[rows, cols]
        return PreparedImage(self.planes[:, rows, cols], mask)
