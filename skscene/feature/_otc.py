"""Oriented Texture Curves (Margolin, Zelnik-Manor and Tal, ECCV 2014)."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.pixels import as_planes
from skscene._core.validation import Float32Array, IndexArray, check_integer, check_number
from skscene._kernels.dispatch import kernels
from skscene.feature._grid import compute_grid_in_bands, compute_grid_shape


def otc_strips(patch_size: int = 13, *, n_orientations: int = 8) -> IndexArray:
    """Return the strip that each pixel of a patch belongs to, for each orientation.

    A pixel `x` columns right of and `y` rows below the center has
    ``u = (x cos θ + y sin θ) / (|cos θ| + |sin θ|)`` and lies in strip
    ``patch_size // 2 + round(u)``, halves rounded toward zero.

    Parameters
    ----------
    patch_size : int, default=13
        The side length N of the patch: odd, and at least 3.
    n_orientations : int, default=8
        The number of angles ``θ = kπ / n_orientations``.

    Returns
    -------
    (n_orientations, N, N) ndarray of int
        Strip indices from 0 to N - 1.

    See Also
    --------
    dense_otc : The OTC descriptor of every patch of an image.

    Examples
    --------
    >>> from skscene.feature import otc_strips
    >>> otc_strips(3, n_orientations=4)[1]
    array([[0, 1, 1],
           [1, 1, 1],
           [1, 1, 2]])
    """
    if check_integer("patch_size", patch_size, 3) % 2 == 0:
        raise ValueError(f"patch_size={patch_size} must be odd, so that a patch has a center pixel")
    check_integer("n_orientations", n_orientations)
    radius = patch_size // 2
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    theta = np.arange(n_orientations)[:, None, None] * np.pi / n_orientations
    cos, sin = np.cos(theta), np.sin(theta)
    u = (x * cos + y * sin) / (np.abs(cos) + np.abs(sin))
    # The tolerance rounds halves toward zero despite rounding errors in `u`.
    strip_offsets = np.sign(u) * np.ceil(np.abs(u) - 0.5 - 1e-9)
    return (radius + strip_offsets).astype(np.intp)


@functools.lru_cache(maxsize=16, typed=True)
def make_strip_table(patch_size: int, n_orientations: int) -> NDArray[np.int32]:
    """Return `otc_strips` as the int32 array that the kernels read."""
    return otc_strips(patch_size, n_orientations=n_orientations).astype(np.int32)


def dense_otc(
    image: ArrayLike,
    *,
    patch_size: int = 13,
    step: int = 3,
    n_orientations: int = 8,
    h_bin: float = 0.05,
    channel_axis: int | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Compute Oriented Texture Curves on a dense grid.

    Each patch is divided into strips along several orientations. The strip means form a curve,
    which is described by its sorted gradients and sorted curvatures [1]_.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        uint8, uint16 and bool are scaled to [0, 1]. Floats are not rescaled.
    patch_size : int, default=13
        The side length N of a patch: odd, and at least 3.
    step : int, default=3
        The distance between adjacent patches in pixels.
    n_orientations : int, default=8
        The number of curves.
    h_bin : float, default=0.05
        The constant that is prepended before normalization, so that the noise in a flat patch is
        not amplified. The default suits intensities in [0, 1].
    channel_axis : int, default=None
        The axis of the RGB channels. None means a grayscale image.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (rows, cols, 1 + n_orientations * (2 N - 3)) ndarray of float32
        Unit vectors: the H-bin, then for each orientation N - 1 gradients and N - 2 curvatures.
        ``rows = (H - N) // step + 1``, and `cols` likewise.

    See Also
    --------
    patch_centers : The position of each patch.
    otc_strips : The shape of the strips, which the paper does not specify.

    Notes
    -----
    A grayscale image passed as three equal channels has gradients that are √3 times larger, and
    therefore different descriptors.

    References
    ----------
    .. [1] R. Margolin, L. Zelnik-Manor and A. Tal, "OTC: A Novel Local Descriptor for Scene
       Classification", ECCV 2014.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene.feature import dense_otc
    >>> dense_otc(data.astronaut(), channel_axis=-1).shape
    (167, 167, 185)
    """
    planes = as_planes(image, channel_axis)
    h_bin = check_number("h_bin", h_bin, zero_allowed=True)
    patch_size = check_integer("patch_size", patch_size, 3)
    n_rows, n_cols = compute_grid_shape(planes.shape[1:], patch_size, step)
    strips = make_strip_table(patch_size, n_orientations)

    def describe_band(first_row: int, out: Float32Array) -> None:
        kernels.otc.describe_patches(planes, first_row * step, step, strips, h_bin, out)

    n_features = 1 + n_orientations * (2 * patch_size - 3)
    return compute_grid_in_bands(describe_band, (n_rows, n_cols, n_features), workers)


def otc(
    patch: ArrayLike,
    *,
    n_orientations: int = 8,
    h_bin: float = 0.05,
    channel_axis: int | None = None,
) -> Float32Array:
    """Compute the Oriented Texture Curves descriptor of one patch.

    Parameters
    ----------
    patch : (N, N[, 3]) array_like
        A square with an odd side length of at least 3.
    n_orientations : int, default=8
        The number of curves.
    h_bin : float, default=0.05
        The homogeneity bin; see `dense_otc`.
    channel_axis : int, default=None
        The axis of the RGB channels. None means a grayscale patch.

    Returns
    -------
    (1 + n_orientations * (2 N - 3),) ndarray of float32
        The descriptor, ordered as in `dense_otc`.

    See Also
    --------
    dense_otc : The OTC descriptor of every patch of an image.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.feature import otc
    >>> otc(np.full((13, 13), 0.5))[:3]
    array([1., 0., 0.], dtype=float32)
    """
    planes = as_planes(patch, channel_axis)
    _, height, width = planes.shape
    if height != width or height % 2 == 0 or height < 3:
        raise ValueError(
            f"patch is {height} × {width} pixels, but must be square with an odd side length of "
            "at least 3; use dense_otc for an entire image"
        )
    grid = dense_otc(
        planes, patch_size=height, n_orientations=n_orientations, h_bin=h_bin, channel_axis=0
    )
    return grid[0, 0]
