"""The grid of patches on which every dense descriptor is sampled."""

from collections.abc import Callable, Sequence

import numpy as np

from skscene._core.parallel import run_chunks
from skscene._core.validation import Float32Array, Float64Array, check_integer

_PATCHES_PER_BAND = 4096
_MIN_BAND_ROWS = 16


def compute_grid_shape(
    image_shape: Sequence[int], patch_size: int, step: int, size_argument: str = ""
) -> tuple[int, int]:
    """Return the number of rows and columns of patches.

    `size_argument` is the argument that determines `patch_size`, such as ``"bin_size=4"``. It
    appears in the error for an image that is smaller than a patch.
    """
    check_integer("step", step)
    height, width = image_shape
    if min(height, width) < patch_size:
        size_argument = size_argument or f"patch_size={patch_size}"
        raise ValueError(
            f"image is {height} × {width} pixels, but {size_argument} "
            f"needs at least {patch_size} × {patch_size}"
        )
    return (height - patch_size) // step + 1, (width - patch_size) // step + 1


def compute_grid_in_bands(
    describe_band: Callable[[int, Float32Array], None],
    shape: tuple[int, int, int],
    workers: int | None,
) -> Float32Array:
    """Compute a descriptor grid by calling ``describe_band(first_row, out)`` on bands of rows."""
    grid = np.empty(shape, np.float32)
    n_rows, n_cols, _ = shape
    rows_per_band = max(_MIN_BAND_ROWS, _PATCHES_PER_BAND // n_cols)
    run_chunks(lambda band: describe_band(band.start, grid[band]), n_rows, rows_per_band, workers)
    return grid


def patch_centers(
    image_shape: Sequence[int], *, patch_size: int = 13, step: int = 3
) -> Float64Array:
    """Return the position of each patch of a dense descriptor.

    Patches lie entirely inside the image, with their top-left corners at multiples of `step`.

    Parameters
    ----------
    image_shape : tuple of int
        The height and width of the image. A third entry, for channels, is ignored.
    patch_size : int, default=13
        The side length of a patch in pixels. See the documentation of each descriptor.
    step : int, default=3
        The distance between adjacent patches in pixels.

    Returns
    -------
    (rows, cols, 2) ndarray of float64
        The (row, col) of each patch's center.

    See Also
    --------
    dense_otc : The OTC descriptor of every patch of an image.

    Examples
    --------
    >>> from skscene.feature import patch_centers
    >>> patch_centers((16, 19))[1]
    array([[ 9.,  6.],
           [ 9.,  9.],
           [ 9., 12.]])
    """
    check_integer("patch_size", patch_size)
    grid_shape = compute_grid_shape(image_shape[:2], patch_size, step)
    corners = np.indices(grid_shape, np.float64) * step
    return np.moveaxis(corners, 0, -1) + (patch_size - 1) / 2
