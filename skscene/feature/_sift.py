"""Dense SIFT with a flat window."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.filters import apply_separable_filter, compute_gaussian_taps
from skscene._core.pixels import as_planes, to_gray
from skscene._core.validation import Float32Array, check_choice, check_integer, check_number
from skscene._kernels.dispatch import kernels
from skscene.feature._cells import CellLayout
from skscene.feature._grid import compute_grid_in_bands, compute_grid_shape

MAX_BIN_VALUE = 0.2  # the maximum value of a histogram entry after the first normalization

_WINDOW_SIGMA = 1.5  # in spatial bins
_N_ORIENTATIONS = 8
_N_FEATURES = 4 * 4 * _N_ORIENTATIONS


@functools.lru_cache(maxsize=16)
def compute_bin_weights(bin_size: int) -> Float32Array:
    """Compute the mean of the Gaussian window over each of the 4 × 4 spatial bins."""
    bin_centers = np.array([[-1.5], [-0.5], [0.5], [1.5]])
    offsets = np.arange(1 - bin_size, bin_size) / bin_size
    positions = offsets + bin_centers
    means = np.exp(-0.5 * (positions / _WINDOW_SIGMA) ** 2).mean(axis=1)
    return np.outer(means, means).astype(np.float32)


def compute_min_total_weight(bin_size: int, min_contrast: float) -> float:
    """Compute the sum of weighted gradient magnitudes below which a patch is flat."""
    return check_number("min_contrast", min_contrast, zero_allowed=True) * (3 * bin_size + 1) ** 2


def _convert_to_hsv(planes: Float32Array) -> Float32Array:
    """Convert to HSV like `skimage.color.rgb2hsv`, which is slower than the descriptor itself."""
    rgb_planes = np.broadcast_to(planes, (3, *planes.shape[1:]))
    red, green, blue = np.maximum(rgb_planes, 0)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    hue_numerator = np.where(
        blue == value,
        4 * chroma + red - green,
        np.where(green == value, 2 * chroma + blue - red, green - blue),
    )
    epsilon = np.float32(1e-30)
    hue = hue_numerator / (6 * chroma + epsilon)
    saturation = chroma / (value + epsilon)
    return np.stack([hue - np.floor(hue), saturation, value])


def dense_sift(
    image: ArrayLike,
    *,
    bin_size: int = 4,
    step: int = 3,
    channel_axis: int | None = None,
    color: str = "gray",
    root: bool = False,
    sigma: float | None = None,
    min_contrast: float = 0.005,
    workers: int | None = None,
) -> Float32Array:
    """Compute upright SIFT descriptors on a dense grid.

    A patch has 4 × 4 spatial bins of 8 orientations. The histogram is normalized, clipped at 0.2
    and normalized again [1]_.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        uint8, uint16 and bool are scaled to [0, 1]. Floats are not rescaled.
    bin_size : int, default=4
        The side length of a spatial bin. A patch is four times as wide.
    step : int, default=3
        The distance between adjacent patches in pixels.
    channel_axis : int, default=None
        The axis of the RGB channels. None means a grayscale image.
    color : {"gray", "hsv"}, default="gray"
        Describe the grayscale image, or concatenate the descriptors of hue, saturation and value.
    root : bool, default=False
        Return RootSIFT: the square root of the L1-normalized descriptor.
    sigma : float, default=None
        The standard deviation of the Gaussian filter that smooths the image, by default
        ``bin_size / 6``. 0 disables smoothing.
    min_contrast : float, default=0.005
        A patch whose mean weighted gradient is below this gives zeros.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (rows, cols, 128) ndarray of float32
        Unit vectors or zeros, ordered by spatial bin (row-major), then orientation. "hsv" gives
        384 values. ``rows = (H - 4 * bin_size) // step + 1``, and `cols` likewise.

    See Also
    --------
    dense_hog : The HOG patches of the SR-LSR paper.
    dense_hog2x2 : Felzenszwalb's HOG cells, stacked.

    Notes
    -----
    The values are those of VLFeat's dense SIFT with a flat window of size 1.5, as in ``vl_phow``,
    and bounds that start at ``bin_size // 2``. They are floats, and are not quantized to uint8.

    References
    ----------
    .. [1] D. Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 2004.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene.feature import dense_sift
    >>> dense_sift(data.camera(), step=8, root=True).shape
    (63, 63, 128)
    """
    planes = as_planes(image, channel_axis)
    check_choice("color", color, ("gray", "hsv"))
    check_integer("bin_size", bin_size)
    min_total_weight = compute_min_total_weight(bin_size, min_contrast)
    sigma = bin_size / 6 if sigma is None else check_number("sigma", sigma, zero_allowed=True)
    _, height, width = planes.shape
    n_rows, n_cols = compute_grid_shape((height, width), 4 * bin_size, step, f"bin_size={bin_size}")
    planes = _convert_to_hsv(planes) if color == "hsv" else to_gray(planes)
    if sigma:
        planes = apply_separable_filter(
            planes, compute_gaussian_taps(height, sigma), compute_gaussian_taps(width, sigma)
        )
    layout = CellLayout(4, bin_size, step)

    def describe_band(plane: Float32Array, first_row: int, out: Float32Array) -> None:
        map_shape = (layout.count_cells(len(out)), layout.count_cells(n_cols))
        cells = np.empty((*map_shape, _N_ORIENTATIONS), np.float32)
        kernels.orientation_histograms.compute_sift_histograms(
            plane, bin_size, first_row * step, layout.pitch, cells
        )
        kernels.block_normalization.stack_cells(
            cells,
            layout.patch_stride,
            layout.cell_stride,
            compute_bin_weights(bin_size),
            out,
            unit_length=True,
            min_total_weight=min_total_weight,
            clip=MAX_BIN_VALUE,
            take_root=root,
        )

    output_shape = (n_rows, n_cols, _N_FEATURES)
    grids = [
        compute_grid_in_bands(functools.partial(describe_band, plane), output_shape, workers)
        for plane in planes
    ]
    return grids[0] if len(grids) == 1 else np.concatenate(grids, axis=-1)
