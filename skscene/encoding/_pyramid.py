"""Spatial pyramids of word counts (Lazebnik, Schmid and Ponce, CVPR 2006)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.validation import Float32Array, IndexArray, check_integer
from skscene.encoding._assignment import WordIndex, as_descriptors, as_word_index
from skscene.encoding._positions import find_cell_index, make_row_selector, normalize_positions

MAX_LEVELS = 6


def get_level_weight(level: int, levels: int) -> float:
    """Return the weight of `level` in a pyramid of `levels` levels. The weights sum to 1."""
    return 2.0 ** (max(level, 1) - levels)


def _assign_cells(
    shape: tuple[int, ...],
    cells_per_side: int,
    positions: ArrayLike | None,
    image_shape: Sequence[float] | None,
) -> IndexArray:
    """Return the row-major cell index of each descriptor, for the leading shape `shape`."""
    if positions is None and len(shape) == 2:  # the two axes of a grid are separable
        cell_rows, cell_cols = (
            find_cell_index(np.arange(length) / length, cells_per_side) for length in shape
        )
        return np.add.outer(cell_rows * cells_per_side, cell_cols).ravel()
    fractions = normalize_positions(shape, positions, image_shape, offset=0)
    cell_rows, cell_cols = find_cell_index(fractions, cells_per_side).T
    return cell_rows * cells_per_side + cell_cols


def spm_histogram(
    words: ArrayLike,
    n_words: int,
    *,
    levels: int = 3,
    positions: ArrayLike | None = None,
    image_shape: Sequence[float] | None = None,
    mask: ArrayLike | None = None,
) -> Float32Array:
    """Compute a spatial pyramid of histograms from word indices.

    Parameters
    ----------
    words : (rows, cols) or (n,) array_like of int
        The word index of each patch.
    n_words : int
        The size of the vocabulary.
    levels : int, default=3
        The number of levels, at most 6. With 1, the result is a bag of words.
    positions : (..., 2) array_like, default=None
        The (row, col) of each descriptor, if the descriptors do not form a grid.
    image_shape : tuple, default=None
        As in `spm_encode`.
    mask : array_like of bool, default=None
        True for each descriptor to use.

    Returns
    -------
    (n_words * (4**levels - 1) / 3,) ndarray of float32
        The pyramid, as in `spm_encode`.

    See Also
    --------
    learn_vocabulary : Learn words from descriptors.
    assign_words : Find each descriptor's nearest word.

    Examples
    --------
    >>> from skscene.encoding import spm_histogram
    >>> spm_histogram([[0, 0], [0, 1]], 2, levels=1)
    array([0.75, 0.25], dtype=float32)
    """
    check_integer("levels", levels, maximum=MAX_LEVELS)
    check_integer("n_words", n_words)
    labels = np.asarray(words)
    selector = make_row_selector(labels.shape, mask)
    bins = labels.ravel()[selector]
    if labels.dtype.kind not in "iu":
        raise ValueError(f"words must be integers, got dtype {labels.dtype}")
    if bins.min() < 0 or bins.max() >= n_words:
        raise ValueError(
            f"words must be integers from 0 to n_words - 1 = {n_words - 1}, "
            f"got values from {bins.min()} to {bins.max()}"
        )
    cells_per_side = 2 ** (levels - 1)
    if levels > 1:
        cell_indices = _assign_cells(labels.shape, cells_per_side, positions, image_shape)
        bins = cell_indices[selector] * n_words + bins.astype(np.intp)
    counts = np.bincount(bins, minlength=cells_per_side**2 * n_words).astype(np.float32)

    # Start at the finest level, and sum 2 × 2 cells to get each coarser level.
    histograms = []
    for level in reversed(range(levels)):
        divisor = np.float32(len(bins) / get_level_weight(level, levels))
        histograms.append(counts.ravel() / divisor)
        if level > 0:
            counts = counts.reshape(2**level, 2**level, n_words)
            counts = counts[::2] + counts[1::2]
            counts = counts[:, ::2] + counts[:, 1::2]
    return np.concatenate(histograms[::-1])


def spm_encode(
    descriptors: ArrayLike,
    vocabulary: ArrayLike | WordIndex,
    *,
    levels: int = 3,
    metric: str = "l1",
    positions: ArrayLike | None = None,
    image_shape: Sequence[float] | None = None,
    mask: ArrayLike | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Encode an image's descriptors as a spatial pyramid of word histograms.

    Level `l` has ``2**l × 2**l`` cells. Grid row `r` of `R` falls in cell row
    ``r * 2**l // R``, and columns likewise.

    Parameters
    ----------
    descriptors : (rows, cols, n_features) or (n, n_features) array_like
        A grid that covers the image uniformly, or descriptors at `positions`.
    vocabulary : (n_words, n_features) array_like or WordIndex
        The visual words. The metric of a `WordIndex` overrides `metric`.
    levels : int, default=3
        The number of levels, at most 6. With 1, the result is a bag of words.
    metric : {"l1", "l2"}, default="l1"
        The distance metric for word assignment.
    positions : (..., 2) array_like, default=None
        The (row, col) of each descriptor, if the descriptors do not form a grid.
    image_shape : tuple, default=None
        The height and width of the image that `positions` refer to.
    mask : array_like of bool, default=None
        True for each descriptor to use.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_words * (4**levels - 1) / 3,) ndarray of float32
        Counts divided by the number of descriptors and weighted by ``2**(max(l, 1) - levels)``,
        so that they sum to 1. Ordered by level, then cell (row-major), then word.

    See Also
    --------
    fisher_encode : A Fisher vector.
    vlad_encode : A VLAD vector.

    References
    ----------
    .. [1] S. Lazebnik, C. Schmid and J. Ponce, "Beyond Bags of Features: Spatial Pyramid Matching
       for Recognizing Natural Scene Categories", CVPR 2006.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import encoding, feature
    >>> grid = feature.dense_otc(data.camera(), step=8)
    >>> vocabulary = encoding.learn_vocabulary(grid, 50, rng=0)
    >>> encoding.spm_encode(grid, vocabulary).shape
    (1050,)
    """
    index = as_word_index(vocabulary, metric)
    values = as_descriptors(descriptors)
    leading_shape = values.shape[:-1]
    selector = make_row_selector(leading_shape, mask)
    points = values.reshape(-1, values.shape[-1])[selector]
    words = np.zeros(leading_shape, np.int32)
    words.reshape(-1)[selector] = index.assign(points, workers=workers)
    return spm_histogram(
        words,
        len(index.vocabulary),
        levels=levels,
        positions=positions,
        image_shape=image_shape,
        mask=mask,
    )
