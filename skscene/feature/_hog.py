"""Histograms of oriented gradients, in the variants that the SR-LSR and OTC papers use."""

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.pixels import as_planes
from skscene._core.validation import Float32Array, check_integer, check_number
from skscene._kernels.dispatch import kernels
from skscene.feature._cells import (
    CellLayout,
    OrientationBinning,
    allocate_cells,
    compute_orientation_histograms,
)
from skscene.feature._grid import compute_grid_in_bands, compute_grid_shape

_UNIFORM_WEIGHTS = np.ones((2, 2), np.float32)
_HOG_BINNING = OrientationBinning(18, signed=False, soft=True)
_FELZENSZWALB_BINNING = OrientationBinning(18, signed=True, soft=False)
_FELZENSZWALB_DEPTH = 31  # 18 signed orientations, 9 unsigned orientations and 4 energies


def dense_hog(
    image: ArrayLike,
    *,
    patch_size: int = 16,
    step: int = 16,
    channel_axis: int | None = None,
    min_contrast: float = 1e-6,
    workers: int | None = None,
) -> Float32Array:
    """Compute the 72-value HOG of the SR-LSR paper on a dense grid.

    A patch has 2 × 2 square cells of 18 unsigned orientations, 10° apart from 0° (a gradient along
    the row). Each gradient's magnitude is interpolated between its two nearest bins.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        uint8, uint16 and bool are scaled to [0, 1]. Floats are not rescaled.
    patch_size : int, default=16
        The side length of a patch, which must be even.
    step : int, default=16
        The distance between adjacent patches in pixels.
    channel_axis : int, default=None
        The axis of the color channels. Each pixel uses the channel with the largest gradient.
        None means a grayscale image.
    min_contrast : float, default=1e-06
        A patch is flat if its mean gradient is below this fraction of the image's maximum absolute
        value. The default only prevents normalization from amplifying rounding errors.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (rows, cols, 72) ndarray of float32
        Unit vectors, or zeros for a flat patch, ordered by cell (row-major), then orientation.
        ``rows = (H - patch_size) // step + 1``, and `cols` likewise.

    See Also
    --------
    dense_hog2x2 : Felzenszwalb's HOG cells, stacked.
    dense_sift : Dense SIFT.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene.feature import dense_hog
    >>> dense_hog(data.camera()).shape
    (32, 32, 72)
    """
    planes = as_planes(image, channel_axis)
    if check_integer("patch_size", patch_size, 2) % 2:
        raise ValueError(f"patch_size={patch_size} must be even, so that a patch has 2 × 2 cells")
    n_rows, n_cols = compute_grid_shape(planes.shape[1:], patch_size, step)
    layout = CellLayout(2, patch_size // 2, step)
    min_contrast = check_number("min_contrast", min_contrast, zero_allowed=True)
    max_magnitude = float(max(-planes.min(), planes.max()))
    min_total_weight = min_contrast * patch_size**2 * max_magnitude
    box_window = np.ones(layout.cell_size, np.float32)

    def describe_band(first_row: int, out: Float32Array) -> None:
        cells = compute_orientation_histograms(
            planes,
            _HOG_BINNING,
            box_window,
            origin=(first_row * step, 0),
            pitch=layout.pitch,
            shape=(layout.count_cells(len(out)), layout.count_cells(n_cols)),
        )
        kernels.block_normalization.stack_cells(
            cells,
            layout.patch_stride,
            layout.cell_stride,
            _UNIFORM_WEIGHTS,
            out,
            unit_length=True,
            min_total_weight=min_total_weight,
        )

    return compute_grid_in_bands(describe_band, (n_rows, n_cols, 4 * _HOG_BINNING.n_bins), workers)


def dense_hog2x2(
    image: ArrayLike,
    *,
    cell_size: int = 8,
    channel_axis: int | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Compute HOG2x2: Felzenszwalb's HOG of 2 × 2 neighboring cells, stacked.

    Each cell has 18 signed orientations, 9 unsigned ones and 4 gradient energies. They are
    normalized by each of the four blocks that contain the cell and clipped at 0.2 [1]_.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        uint8, uint16 and bool are scaled to [0, 1]. Floats are not rescaled.
    cell_size : int, default=8
        The side length of a cell. A patch is twice as wide, and patches are one cell apart.
    channel_axis : int, default=None
        The axis of the color channels. Each pixel uses the channel with the largest gradient.
        None means a grayscale image.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (H // cell_size - 1, W // cell_size - 1, 124) ndarray of float32
        The 31 values of each of the four cells, in row-major order.

    See Also
    --------
    dense_hog : The HOG patches of the SR-LSR paper.
    dense_sift : Dense SIFT.

    Notes
    -----
    The values are those of VLFeat's UoCTTI HOG, except in the two outer rings of cells: VLFeat
    drops the edge pixels and keeps a last cell that is half outside the image.

    References
    ----------
    .. [1] P. Felzenszwalb, R. Girshick, D. McAllester and D. Ramanan, "Object Detection with
       Discriminatively Trained Part-Based Models", IEEE TPAMI 2010.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene.feature import dense_hog2x2
    >>> dense_hog2x2(data.camera()).shape
    (63, 63, 124)
    """
    planes = as_planes(image, channel_axis)
    check_integer("cell_size", cell_size)
    n_rows, n_cols = compute_grid_shape(
        planes.shape[1:], 2 * cell_size, cell_size, f"cell_size={cell_size}"
    )
    # Each pixel is interpolated bilinearly between the cells with the nearest centers.
    offsets = np.arange(-(cell_size // 2), cell_size + cell_size // 2)
    triangular_window = (1 - np.abs((offsets + 0.5) / cell_size - 0.5)).astype(np.float32)

    def describe_band(first_row: int, out: Float32Array) -> None:
        # Block normalization needs one more row of cells above and below the band.
        top = max(first_row - 1, 0)
        bottom = min(first_row + len(out) + 2, n_rows + 1)
        map_shape = (bottom - top, n_cols + 1)
        cells = compute_orientation_histograms(
            planes,
            _FELZENSZWALB_BINNING,
            triangular_window,
            origin=(top * cell_size + offsets[0], offsets[0]),
            pitch=cell_size,
            shape=map_shape,
        )
        normalized = allocate_cells(*map_shape, _FELZENSZWALB_DEPTH)
        kernels.block_normalization.normalize_felzenszwalb(cells, normalized)
        kernels.block_normalization.stack_cells(
            normalized[first_row - top :], 1, 1, _UNIFORM_WEIGHTS, out
        )

    return compute_grid_in_bands(describe_band, (n_rows, n_cols, 4 * _FELZENSZWALB_DEPTH), workers)
