"""Local means and standard deviations of each channel."""

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.filters import apply_separable_filter, compute_box_taps
from skscene._core.pixels import as_planes
from skscene._core.validation import Float32Array, check_integer
from skscene._kernels.dispatch import kernels
from skscene.feature._cells import CellLayout, allocate_cells
from skscene.feature._grid import compute_grid_in_bands, compute_grid_shape

_UNIFORM_WEIGHTS = np.ones((4, 4), np.float32)


def dense_color_statistics(
    image: ArrayLike,
    *,
    cell_size: int = 4,
    step: int = 4,
    channel_axis: int | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Compute the mean and standard deviation of each channel in 4 × 4 cells, on a dense grid.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        uint8, uint16 and bool are scaled to [0, 1]. Floats are not rescaled.
    cell_size : int, default=4
        The side length of a cell. A patch is four times as wide.
    step : int, default=4
        The distance between adjacent patches in pixels.
    channel_axis : int, default=None
        The axis of the color channels. None means a grayscale image.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (rows, cols, 32 * channels) ndarray of float32
        For each cell in row-major order, the channel means and then the standard deviations.
        ``rows = (H - 4 * cell_size) // step + 1``, and `cols` likewise.

    See Also
    --------
    dense_otc : The OTC descriptor of every patch of an image.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene.feature import dense_color_statistics
    >>> dense_color_statistics(data.astronaut(), channel_axis=-1).shape
    (125, 125, 96)
    """
    planes = as_planes(image, channel_axis)
    check_integer("cell_size", cell_size)
    n_channels, height, width = planes.shape
    patch_size = 4 * cell_size
    n_rows, n_cols = compute_grid_shape((height, width), patch_size, step, f"cell_size={cell_size}")
    layout = CellLayout(4, cell_size, step)

    def describe_band(first_row: int, out: Float32Array) -> None:
        last_row = first_row + len(out) - 1
        band = planes[:, first_row * step : last_row * step + patch_size]
        # Centering reduces the cancellation in E[x²] - E[x]².
        band_means = band.mean(axis=(1, 2), keepdims=True)
        centered = band - band_means
        taps = [compute_box_taps(length, cell_size, layout.pitch) for length in band.shape[1:]]
        centered_means = apply_separable_filter(centered, *taps)
        squares = np.square(centered, out=centered)
        variances = apply_separable_filter(squares, *taps) - np.square(centered_means)
        means = centered_means + band_means
        standard_deviations = np.sqrt(np.maximum(variances, 0))

        cells = allocate_cells(means.shape[1], means.shape[2], 2 * n_channels)
        for index, statistic in enumerate([*means, *standard_deviations]):
            cells[..., index] = statistic
        kernels.block_normalization.stack_cells(
            cells, layout.patch_stride, layout.cell_stride, _UNIFORM_WEIGHTS, out
        )

    return compute_grid_in_bands(describe_band, (n_rows, n_cols, 32 * n_channels), workers)
