"""Fisher vectors and VLAD: residuals of descriptors from a vocabulary, pooled by region."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.validation import Float32Array, check_integer, check_number
from skscene._kernels.dispatch import kernels
from skscene.encoding._assignment import WordIndex, as_descriptors, as_word_index
from skscene.encoding._mixture import Mixture, MixtureStatistics, accumulate_statistics, as_mixture
from skscene.encoding._positions import find_cell_index, make_row_selector, normalize_positions
from skscene.encoding._vocabulary import update_centers

Regions = Sequence[Sequence[int]]

_MAX_REGIONS_PER_AXIS = 64


class Partition(NamedTuple):
    """Points assigned to the cells into which the boundaries of all regions divide the image."""

    points: Float32Array
    cell_indices: NDArray[np.int32]  # the cell of each point
    n_cells: int
    region_cells: list[list[int]]  # the cell indices of each region

    def sum_by_region(self, cell_sums: NDArray[Any]) -> NDArray[Any]:
        """Reduce `cell_sums` of shape (n_cells, ...) to the shape (n_regions, ...)."""
        region_sums = np.empty((len(self.region_cells), *cell_sums.shape[1:]), cell_sums.dtype)
        for region_sum, cells in zip(region_sums, self.region_cells, strict=True):
            region_sum[...] = cell_sums[cells[0]]
            for cell in cells[1:]:
                region_sum += cell_sums[cell]
        return region_sums


def _compute_cell_starts(split_counts: Sequence[int]) -> NDArray[Any]:
    """Return the sorted start fractions of the cells of an axis with several uniform splits."""
    starts: set[float] = set()
    for count in split_counts:
        check_integer("regions", count, maximum=_MAX_REGIONS_PER_AXIS)
        starts.update(index / count for index in range(count))
    # np.unique would import numpy.ma, which slows the first prediction of a process.
    return np.array(sorted(starts))


@functools.lru_cache(maxsize=16)
def split_regions_into_cells(
    regions: tuple[tuple[int, ...], ...],
) -> tuple[list[NDArray[Any]], list[list[int]]]:
    """Return the start fractions of the cells along each axis, and the cells of each region."""
    if not regions or any(len(split) != 2 for split in regions):
        raise ValueError(
            f"regions={regions} must list (rows, cols) splits, such as [(1, 1), (3, 1)]"
        )
    row_counts, col_counts = zip(*regions, strict=True)
    row_starts = _compute_cell_starts(row_counts)
    col_starts = _compute_cell_starts(col_counts)
    region_cells = []
    for n_rows, n_cols in regions:
        region_rows = find_cell_index(row_starts, n_rows)
        region_cols = find_cell_index(col_starts, n_cols)
        region_indices = region_rows[:, np.newaxis] * n_cols + region_cols
        for region_index in range(n_rows * n_cols):
            region_cells.append(np.flatnonzero(region_indices == region_index).tolist())
    return [row_starts, col_starts], region_cells


def partition_points(
    descriptors: Float32Array,
    regions: Regions,
    positions: ArrayLike | None,
    image_shape: Sequence[float] | None,
    mask: ArrayLike | None,
) -> Partition:
    """Flatten the descriptors that `mask` selects, and assign each to a cell of `regions`."""
    hashable_regions = tuple(tuple(np.ravel(split).tolist()) for split in regions)
    (row_starts, col_starts), region_cells = split_regions_into_cells(hashable_regions)
    leading_shape = descriptors.shape[:-1]
    selector = make_row_selector(leading_shape, mask)
    points = descriptors.reshape(-1, descriptors.shape[-1])[selector]
    cell_indices = np.zeros(len(points), np.int32)
    n_cells = len(row_starts) * len(col_starts)
    if n_cells > 1:
        fractions = normalize_positions(leading_shape, positions, image_shape, offset=0.5)
        fractions = fractions[selector] + 1e-9  # a boundary belongs to the next cell
        cell_indices[:] = np.searchsorted(row_starts[1:], fractions[:, 0]) * len(col_starts)
        cell_indices += np.searchsorted(col_starts[1:], fractions[:, 1]).astype(np.int32)
    return Partition(points, cell_indices, n_cells, region_cells)


def _normalize_in_place(vectors: Float32Array) -> None:
    """Scale the nonzero vectors along the last axis to unit L2 norm."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., np.newaxis]
    vectors *= 1 / np.where(norms > 0, norms, np.float32(1))


def _normalize_regions(vectors: Float32Array, power: float, normalize: bool) -> Float32Array:
    """Apply the signed `power` to (n_regions, n) `vectors`, and flatten them.

    If `normalize`, the nonzero regions get equal norms and the result has unit norm.
    """
    if check_number("power", power) != 1:
        magnitudes = np.abs(vectors)
        magnitudes **= power
        vectors = np.copysign(magnitudes, vectors, out=magnitudes)
    if normalize:
        _normalize_in_place(vectors)
        n_nonzero_regions = vectors.any(axis=1).sum()
        vectors *= np.float32(max(1, n_nonzero_regions) ** -0.5)
    return vectors.ravel()


def compute_fisher_statistics(
    partition: Partition,
    mixture: Mixture,
    min_posterior: float,
    workers: int | None = None,
    mirror_signs: Float32Array | None = None,
) -> MixtureStatistics:
    """Accumulate the statistics of each cell. `mirror_signs` has one value per point."""
    # A point's largest posterior is at least 1 / n_gaussians, so no point is discarded.
    min_posterior = min(min_posterior, 1 / len(mixture.weights_))
    return accumulate_statistics(
        partition.points,
        mixture,
        partition.cell_indices,
        partition.n_cells,
        min_posterior,
        workers,
        mirror_signs,
    )


def compute_fisher_vector(
    partition: Partition,
    statistics: MixtureStatistics,
    mixture: Mixture,
    power: float,
    norm: float,
    region_weights: Sequence[float] | None = None,
) -> Float32Array:
    """Compute the Fisher vector of each region from `statistics`, and concatenate them.

    `norm` is the L2 norm of the result, or 0 to disable normalization. The squared norms of the
    regions are proportional to `region_weights`, which are equal by default.
    """
    n_regions = len(partition.region_cells)
    cell_sizes = np.bincount(partition.cell_indices, minlength=partition.n_cells)
    vector = np.empty(n_regions * 2 * mixture.means_.size, np.float32)
    kernels.fisher.write_fisher_vector(
        cell_sizes.astype(np.int32),
        statistics.counts,
        statistics.moments,
        mixture.means_.shape[1],
        partition.region_cells,
        region_weights or [1] * n_regions,
        np.ascontiguousarray(mixture.weights_, np.float64),
        power,
        norm,
        vector,
    )
    return vector


def fisher_encode(
    descriptors: ArrayLike,
    gmm: Any,
    *,
    regions: Regions = ((1, 1),),
    power: float = 0.5,
    normalize: bool = True,
    min_posterior: float = 1e-6,
    positions: ArrayLike | None = None,
    image_shape: Sequence[float] | None = None,
    mask: ArrayLike | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Encode an image's descriptors as a Fisher vector.

    With posteriors γ and ``z = (x - μ) / σ``, a Gaussian of weight `w` contributes
    ``mean(γ z) / √w`` and ``mean(γ (z² - 1)) / √(2 w)`` [1]_.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        The descriptors. Regions need a grid that covers the image uniformly, or `positions`.
    gmm : Mixture or sklearn.mixture.GaussianMixture
        A fitted mixture with diagonal covariances.
    regions : sequence of (int, int), default=((1, 1),)
        Uniform (rows, cols) splits of the image. ``[(1, 1), (3, 1)]`` is the entire image and
        three horizontal bands.
    power : float, default=0.5
        The signed power applied to each value. 1 disables it.
    normalize : bool, default=True
        Scale the regions to equal L2 norms, and the concatenated vector to unit norm.
    min_posterior : float, default=1e-06
        Posteriors below this threshold are set to 0. A larger threshold is faster.
    positions : (..., 2) array_like, default=None
        The (row, col) of each descriptor, if the descriptors do not form a grid.
    image_shape : tuple, default=None
        As in `spm_encode`.
    mask : array_like of bool, default=None
        True for each descriptor to use.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_regions * 2 * n_gaussians * n_features,) ndarray of float32
        For each region, the mean gradients of all Gaussians, then the variance gradients.

    See Also
    --------
    spm_encode : A spatial pyramid of word counts.
    vlad_encode : A VLAD vector.
    learn_gmm : Learn the mixture.

    Notes
    -----
    The order and signs are VLFeat's. `skimage.feature.fisher_vector` prepends the weight gradients,
    and its variance gradients have the opposite sign.

    References
    ----------
    .. [1] F. Perronnin, J. Sánchez and T. Mensink, "Improving the Fisher Kernel for Large-Scale
       Image Classification", ECCV 2010.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import encoding, feature
    >>> grid = feature.dense_sift(data.camera(), step=8, root=True)
    >>> grid = encoding.reduce_descriptors(grid, encoding.learn_pca(grid, 30), position_weight=1)
    >>> gmm = encoding.learn_gmm(grid, 16, rng=0)
    >>> encoding.fisher_encode(grid, gmm, regions=[(1, 1), (3, 1)]).shape
    (4096,)
    """
    mixture = as_mixture(gmm)
    check_number("min_posterior", min_posterior, zero_allowed=True)
    values = as_descriptors(descriptors, mixture.means_.shape[1])
    partition = partition_points(values, regions, positions, image_shape, mask)
    statistics = compute_fisher_statistics(partition, mixture, min_posterior, workers)
    power = check_number("power", power)
    norm = 1.0 if normalize else 0.0
    return compute_fisher_vector(partition, statistics, mixture, power, norm)


def vlad_encode(
    descriptors: ArrayLike,
    vocabulary: ArrayLike | WordIndex,
    *,
    regions: Regions = ((1, 1),),
    power: float = 0.5,
    normalize: bool = True,
    normalize_words: bool = False,
    positions: ArrayLike | None = None,
    image_shape: Sequence[float] | None = None,
    mask: ArrayLike | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Encode an image's descriptors as VLAD: the sum of the residuals assigned to each word.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        The descriptors. Regions need a grid that covers the image uniformly, or `positions`.
    vocabulary : (n_words, n_features) array_like or WordIndex
        The visual words. Assignment uses the L2 distance, or the metric of a `WordIndex`.
    regions : sequence of (int, int), default=((1, 1),)
        As in `fisher_encode`.
    power : float, default=0.5
        The signed power applied to each value. 1 disables it.
    normalize : bool, default=True
        Scale the regions to equal L2 norms, and the concatenated vector to unit norm.
    normalize_words : bool, default=False
        First scale each word's sum to unit norm (intra-normalization).
    positions : (..., 2) array_like, default=None
        The (row, col) of each descriptor, if the descriptors do not form a grid.
    image_shape : tuple, default=None
        As in `spm_encode`.
    mask : array_like of bool, default=None
        True for each descriptor to use.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (n_regions * n_words * n_features,) ndarray of float32
        Ordered by region, then word.

    See Also
    --------
    spm_encode : A spatial pyramid of word counts.
    fisher_encode : A Fisher vector.

    Examples
    --------
    >>> from skscene.encoding import vlad_encode
    >>> vlad_encode([[1], [2], [9]], [[0], [10]], power=1, normalize=False)
    array([ 3., -1.], dtype=float32)
    """
    index = as_word_index(vocabulary, "l2")
    n_words, n_features = index.vocabulary.shape
    values = as_descriptors(descriptors, n_features)
    partition = partition_points(values, regions, positions, image_shape, mask)
    word_indices = index.assign(partition.points, workers=workers)

    # Each (cell, word) pair is a cluster, whose residuals sum to count × (mean - word).
    labels = partition.cell_indices * n_words + word_indices
    means = np.zeros((partition.n_cells, n_words, n_features), np.float32)
    counts = update_centers(partition.points, labels, means.reshape(-1, n_features), "l2", workers)
    residual_sums = (means - index.vocabulary) * counts.reshape(-1, n_words, 1).astype(np.float32)

    vectors = partition.sum_by_region(residual_sums)
    if normalize_words:
        _normalize_in_place(vectors)
    return _normalize_regions(vectors.reshape(len(vectors), -1), power, normalize)
