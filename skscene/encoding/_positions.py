"""Normalized positions of descriptors in their image, and selection by a mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.validation import Float64Array, IndexArray


def compute_grid_positions(shape: tuple[int, ...], offset: float) -> Float64Array:
    """Return (rows, cols, 2) positions as fractions of the image size.

    Row r of R has the position (r + offset) / R, and columns likewise.
    """
    row_positions = (np.arange(shape[0]) + offset) / max(1, shape[0])
    col_positions = (np.arange(shape[1]) + offset) / max(1, shape[1])
    grid = np.empty((*shape, 2))
    grid[..., 0] = row_positions[:, np.newaxis]
    grid[..., 1] = col_positions
    return grid


def normalize_positions(
    shape: tuple[int, ...],
    positions: ArrayLike | None,
    image_shape: Sequence[float] | None,
    *,
    offset: float,
) -> Float64Array:
    """Return the (n, 2) positions of descriptors as fractions of the image size.

    `shape` is the leading shape of the descriptors. If `positions` is None, they must form a grid,
    and `offset` is as in `compute_grid_positions`.
    """
    if positions is None:
        if len(shape) != 2:
            raise ValueError(
                f"descriptors has the leading shape {shape}, which is not a (rows, cols) grid; "
                "pass positions and image_shape"
            )
        return compute_grid_positions(shape, offset).reshape(-1, 2)
    if image_shape is None:
        raise ValueError(
            "positions requires image_shape, got image_shape=None; "
            "pass the height and width of the image"
        )
    pixel_positions = np.asarray(positions, np.float64)
    if pixel_positions.shape != (*shape, 2):
        raise ValueError(
            f"positions has shape {pixel_positions.shape}, but must be {(*shape, 2)}: "
            "a (row, col) for each descriptor"
        )
    normalized = pixel_positions.reshape(-1, 2) / np.asarray(image_shape[:2], np.float64)
    if normalized.size and not (normalized.min() >= 0 and normalized.max() < 1):
        raise ValueError(
            f"positions must be (row, col) pairs inside image_shape={tuple(image_shape[:2])}, "
            f"but range from {pixel_positions.min():g} to {pixel_positions.max():g}"
        )
    return normalized


def find_cell_index(fractions: Float64Array, n_cells: int) -> IndexArray:
    """Return the index of the cell that contains each fraction, for `n_cells` equal cells.

    A boundary belongs to the cell with the higher index.
    """
    return np.minimum((fractions * n_cells + 1e-9).astype(np.intp), n_cells - 1)


def make_row_selector(shape: tuple[int, ...], mask: ArrayLike | None) -> slice | NDArray[Any]:
    """Return an index that selects the flattened descriptors where `mask` is True.

    `shape` is the leading shape of the descriptors. Raise ValueError if none is selected.
    """
    if 0 in shape:
        raise ValueError(f"there are no descriptors to encode: their leading shape is {shape}")
    if mask is None:
        return slice(None)
    mask_array = np.asarray(mask)
    if mask_array.shape != shape or mask_array.dtype != bool:
        raise ValueError(
            f"mask is {mask_array.dtype} of shape {mask_array.shape}, but must be bool of shape "
            f"{shape}: True for each descriptor to use"
        )
    if not mask_array.any():
        raise ValueError(
            f"mask is False for all {mask_array.size} descriptors, which leaves no descriptor to "
            "encode; set it to True for each descriptor to use"
        )
    return mask_array.ravel()
