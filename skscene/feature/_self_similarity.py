"""Local self-similarity, which the OTC paper calls SSIM."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.pixels import as_planes
from skscene._core.validation import Float32Array, Int32Array, check_integer, check_number
from skscene._kernels.dispatch import kernels
from skscene.feature._grid import compute_grid_in_bands, compute_grid_shape


class _ShiftTable(NamedTuple):
    """The shifted patches in groups: the four one-pixel shifts, then each log-polar bin."""

    corners: Int32Array  # the flat index of each patch's top-left corner in the search window
    group_ends: Int32Array  # the end offset of each group in `corners`


@functools.lru_cache(maxsize=16)
def _make_shift_table(radius: int, window_size: int, n_radii: int, n_angles: int) -> _ShiftTable:
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    distances = np.hypot(y, x)
    ring_radii = radius ** (np.arange(1, n_radii + 1) / n_radii)
    rings = np.searchsorted(ring_radii + 1e-9, distances)
    sectors = np.floor(np.arctan2(y, x) / (2 * np.pi) * n_angles + 1e-9) % n_angles
    bins = np.where(distances > 0, rings * n_angles + sectors, -1)
    corners = (y + radius) * window_size + x + radius

    groups = [corners[distances == 1]]
    groups += [corners[bins == bin_index] for bin_index in range(n_radii * n_angles)]
    if any(len(group) == 0 for group in groups):
        raise ValueError(
            f"radius={radius} leaves empty log-polar bins with n_radii={n_radii} and "
            f"n_angles={n_angles}; use a larger radius or fewer bins"
        )
    # The kernel reads full batches, and a repeated shift does not change a group's extremum.
    batch_size = kernels.self_similarity.SHIFT_BATCH_SIZE
    groups = [np.pad(group, (0, -len(group) % batch_size), mode="edge") for group in groups]
    group_ends = np.cumsum([len(group) for group in groups], dtype=np.int32)
    return _ShiftTable(np.concatenate(groups, dtype=np.int32), group_ends)


def dense_self_similarity(
    image: ArrayLike,
    *,
    step: int = 4,
    channel_axis: int | None = None,
    patch_size: int = 5,
    radius: int = 40,
    n_radii: int = 3,
    n_angles: int = 10,
    noise_variance: float = 150 / 255**2,
    workers: int | None = None,
) -> Float32Array:
    """Compute local self-similarity descriptors on a dense grid.

    A small patch is compared with every patch within `radius` of it by the sum of squared
    differences `d`. Each log-polar bin stores its maximum ``exp(-d / variance)``, where the
    variance is `noise_variance` or, if larger, the maximum `d` for a shift of one pixel [1]_.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        uint8, uint16 and bool are scaled to [0, 1]. Floats are not rescaled.
    step : int, default=4
        The distance between adjacent descriptors in pixels.
    channel_axis : int, default=None
        The axis of the color channels, over which `d` is summed. None means a grayscale image.
    patch_size : int, default=5
        The side length of the compared patches, which must be odd.
    radius : int, default=40
        The maximum shift in pixels. The image is padded by reflection.
    n_radii : int, default=3
        The number of rings. Ring `k` ends at ``radius ** ((k + 1) / n_radii)``.
    n_angles : int, default=10
        The number of sectors. The angle increases from the column axis toward the row axis.
    noise_variance : float, default=0.002306805074971165
        The minimum variance. The default is 150 on a scale of 0 to 255.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (rows, cols, n_radii * n_angles) ndarray of float32
        Ordered by ring, then sector, and scaled so that the maximum is 1.
        ``rows = (H - patch_size) // step + 1``, and `cols` likewise.

    See Also
    --------
    dense_otc : The OTC descriptor of every patch of an image.

    References
    ----------
    .. [1] E. Shechtman and M. Irani, "Matching Local Self-Similarities across Images and Videos",
       CVPR 2007.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene.feature import dense_self_similarity
    >>> dense_self_similarity(data.camera(), step=16).shape
    (32, 32, 30)
    """
    planes = as_planes(image, channel_axis)
    if check_integer("patch_size", patch_size) % 2 == 0:
        raise ValueError(f"patch_size={patch_size} must be odd, so that a patch has a center pixel")
    window_size = 2 * check_integer("radius", radius) + patch_size
    noise_variance = check_number("noise_variance", noise_variance)
    n_rows, n_cols = compute_grid_shape(planes.shape[1:], patch_size, step)
    n_radii = check_integer("n_radii", n_radii)
    n_angles = check_integer("n_angles", n_angles)
    planes = np.pad(planes, [(0, 0), (radius, radius), (radius, radius)], "reflect")
    shifts = _make_shift_table(radius, window_size, n_radii, n_angles)

    def describe_band(first_row: int, out: Float32Array) -> None:
        kernels.self_similarity.describe_regions(
            planes,
            first_row * step,
            step,
            window_size,
            patch_size,
            shifts.corners,
            shifts.group_ends,
            noise_variance,
            out,
        )

    return compute_grid_in_bands(describe_band, (n_rows, n_cols, n_radii * n_angles), workers)
