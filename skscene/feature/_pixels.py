"""Patches of raw pixels, which describe the finest texture and its color."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from skscene._core.pixels import as_planes
from skscene._core.validation import Float32Array, check_integer, check_number
from skscene.feature._grid import compute_grid_shape


def dense_pixels(
    image: ArrayLike,
    *,
    size: int = 5,
    step: int = 3,
    floor: float = 0.05,
    channel_axis: int | None = None,
) -> Float32Array:
    """Return the normalized pixels of each `size` × `size` patch, ordered by channel.

    The patch's mean over all channels is subtracted, and the result `x` is divided by
    ``√(‖x‖² + floor²)``.
    """
    planes = as_planes(image, channel_axis)
    check_number("floor", floor)
    size = check_integer("size", size, 3)
    n_rows, n_cols = compute_grid_shape(planes.shape[1:], size, step, f"size={size}")
    windows = sliding_window_view(planes, (size, size), (1, 2))[:, ::step, ::step]
    # With the patches along the last axis, NumPy's inner loops are long.
    values = np.array(windows.transpose(0, 3, 4, 1, 2), order="C").reshape(-1, n_rows * n_cols)
    values -= values[0].copy()  # so that a flat patch is exactly zero
    values -= values.mean(axis=0)
    squared_norms = np.einsum("ij,ij->j", values, values)
    values /= np.sqrt(squared_norms + np.float32(floor**2))
    return np.ascontiguousarray(values.T).reshape(n_rows, n_cols, -1)
