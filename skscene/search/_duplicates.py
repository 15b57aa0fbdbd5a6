"""Finding copies and burst frames: nearest neighbors by layout, then geometric verification.

No global similarity separates a shifted copy from another image of a similar scene. But only in a
copy do many patches each have a unique match, with all matches agreeing on one affine transform.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skscene._core.parallel import make_chunks, map_in_order, run_chunks
from skscene._core.threads import one_blas_thread
from skscene._core.validation import BoolArray, Float32Array, Float64Array, IndexArray
from skscene._kernels.dispatch import kernels
from skscene._runtime.context import ExecutionContext
from skscene._runtime.spill_store import SpillStore
from skscene._vectorize.inspection import ImageInspector, ImageTable, inspect_images
from skscene._vectorize.thumbnails import (
    MAX_THUMBNAIL_MEMORY_BYTES,
    THUMBNAIL_BYTES,
    THUMBNAIL_SIDE,
    ThumbnailRef,
)
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import list_sources
from skscene.search._neighbors import find_neighbors

_RAW_LAYOUT_LENGTH = 128
_LAYOUT_LENGTH = 96
_N_NEIGHBORS = 6
_SMALL_SET_CANDIDATES = 1000  # a set with fewer candidate pairs gets more neighbors
_MAX_ITERATIONS = 3
# 6 × 6 patches of 8 × 8 pixels. A common border or caption does not cover the inner ones.
_PATCH_CORNERS = np.ascontiguousarray(np.mgrid[2:39:7, 2:39:7].reshape(2, -1).T, np.intp)
_IS_INNER_PATCH = np.pad(np.ones((4, 4), bool), 1).ravel()
_CENTER = (THUMBNAIL_SIDE - 1) / 2
_SUFFICIENT_INLIERS = 10  # of 36 patches
_MIN_INLIERS = 6  # accepted if they are nearly all of the unique matches
_MIN_INNER_INLIERS = 4
_MIN_ALIGNED_SIMILARITY = 0.65
_MIN_FIXED_CAMERA_FRACTION = 0.8  # of a class


def _make_gaussian_matrix(
    centers: NDArray[Any], sigma: float, length: int = THUMBNAIL_SIDE
) -> Float32Array:
    weights = np.exp(-0.5 * ((np.arange(length) - centers[:, np.newaxis]) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # subnormal products are slow
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_FINE_BLUR = _make_gaussian_matrix(np.arange(THUMBNAIL_SIDE), 0.6)
_COARSE_BLUR = _make_gaussian_matrix(np.arange(THUMBNAIL_SIDE), 1.5)
_WIDE_BLUR = _make_gaussian_matrix(np.arange(THUMBNAIL_SIDE), 3)
_CELL_POOLING = _make_gaussian_matrix(np.linspace(9, THUMBNAIL_SIDE - 12, 4), 5, THUMBNAIL_SIDE - 2)
_DCT_BASIS = np.cos(np.pi / 4 * np.outer(np.arange(4), np.arange(4) + 0.5), dtype=np.float32)


def _stack_buffers(buffers: Iterable[bytes], dtype: type[np.uint8 | np.int8]) -> NDArray[Any]:
    return np.frombuffer(b"".join(buffers), dtype).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def _read_thumbnails(thumbnails: list[ThumbnailRef]) -> Float32Array:
    return _stack_buffers(map(ThumbnailRef.read_pixels, thumbnails), np.uint8).astype(np.float32)


def _filter_both_axes(images: Float32Array, matrix: Float32Array) -> Float32Array:
    return matrix @ images @ matrix.T


def _compute_detail(images: Float32Array) -> NDArray[np.int8]:
    """Band-pass the images, and divide by the local root mean square."""
    detail = _filter_both_axes(images, _FINE_BLUR)
    detail -= _filter_both_axes(detail, _COARSE_BLUR)
    local_rms = np.sqrt(_filter_both_axes(detail**2, _WIDE_BLUR) + 1)
    return np.clip(np.rint(32 * detail / local_rms), -127, 127).astype(np.int8)


def _compute_gradient_directions(images: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the gradients, scaled to nearly unit length wherever they exceed the noise."""
    down = images[:, 2:, 1:-1] - images[:, :-2, 1:-1]
    right = images[:, 1:-1, 2:] - images[:, 1:-1, :-2]
    gain = 1 / (np.sqrt(down**2 + right**2) + 4)
    return down * gain, right * gain


def _compute_layouts(images: Float32Array) -> Float32Array:
    """Compute histograms of 8 orientations in 4 × 4 soft cells, in the frequency domain."""
    down, right = _compute_gradient_directions(images)
    positive_bins, negative_bins = [], []
    for slope in (down, (down + right) * 0.5**0.5, right, (right - down) * 0.5**0.5):
        strength = np.square(np.square(slope))
        positive_strength = strength * (slope > 0)
        positive_bins.append(_filter_both_axes(positive_strength, _CELL_POOLING))
        negative_bins.append(_filter_both_axes(strength - positive_strength, _CELL_POOLING))
    histograms = np.sqrt(np.stack(positive_bins + negative_bins, axis=1))
    spectra = np.fft.rfft(_filter_both_axes(histograms, _DCT_BASIS), axis=1)
    layouts = np.hstack([spectra.real, spectra.imag[:, 1:4]], dtype=np.float32)
    return layouts.reshape(len(images), -1)


def _whiten_layouts(layouts: Float32Array) -> Float32Array:
    """Return unit rows. Frequencies replace principal axes, which a few bursts would dominate."""
    variances = np.array([column.var() for column in layouts.T])
    columns = np.argsort(variances, kind="stable")[-_LAYOUT_LENGTH:]
    rows = layouts.take(columns, axis=1)
    rows -= rows.mean(axis=0)
    rows /= np.sqrt(variances[columns] + 0.1 * variances.mean() + 1e-12)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, np.newaxis] + 1e-12
    return rows


def _find_candidate_pairs(
    layouts: Float32Array, groups: IndexArray, queries: IndexArray, workers: int
) -> IndexArray:
    """Return the distinct pairs of a query and one of its neighbors in another group."""
    n_images = len(groups)
    k = min(n_images, max(_N_NEIGHBORS, _SMALL_SET_CANDIDATES // n_images))
    neighbors = find_neighbors(layouts, groups, queries, k, workers)
    pairs = np.column_stack([np.repeat(queries, k), neighbors.ravel()])
    pairs = np.sort(pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]], axis=1)
    pair_codes = np.unique(pairs @ [n_images, 1])
    return np.column_stack(np.divmod(pair_codes, n_images))


def _fit_transforms(shifts: Float32Array, is_unique: BoolArray) -> tuple[Float64Array, BoolArray]:
    """Fit each pair's affine displacement from its modal shift, and return it with its inliers."""
    row_gaps, col_gaps = (
        np.abs(axis[..., np.newaxis] - axis[:, np.newaxis]) for axis in shifts.transpose(2, 0, 1)
    )
    is_near = (np.maximum(row_gaps, col_gaps) <= 2) & is_unique[:, np.newaxis]
    is_inlier = is_near[np.arange(len(shifts)), is_near.sum(axis=2).argmax(axis=1)]
    positions = np.column_stack([_PATCH_CORNERS + 3.5 - _CENTER, np.ones(len(_PATCH_CORNERS))])
    penalties = np.diag([40, 40, 1e-3])
    for tolerance in (2, 1.5, 1, 1):
        inlier_positions = positions.T * is_inlier[:, np.newaxis]
        transforms = np.linalg.solve(
            inlier_positions @ positions + penalties, inlier_positions @ shifts
        )
        squared_errors = np.square(positions @ transforms - shifts).sum(axis=2)
        is_inlier = is_unique & (squared_errors <= tolerance**2)
    return transforms.transpose(0, 2, 1), is_inlier


def _compute_aligned_similarity(pair: Float32Array, transform: Float64Array) -> float:
    """Return the cosine of the aligned gradients. A watermark matches many patches, not pixels."""
    from scipy.ndimage import affine_transform

    matrix = np.eye(2) + transform[:, :2]
    offset = transform @ [-_CENTER, -_CENTER, 1]
    aligned = affine_transform(pair[1], matrix, offset, order=1, cval=np.nan)
    gradients = _compute_gradient_directions(np.stack([pair[0], aligned]))
    vectors = np.stack(gradients, axis=1).reshape(2, -1)
    first, second = vectors[:, np.isfinite(vectors[1])]
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-9))


def _verify_pairs(
    thumbnails: list[ThumbnailRef], details: SpillStore, pairs: IndexArray
) -> list[IndexArray]:
    """Return the pairs that are copies, except those that the others already connect."""
    indices, local_pairs = np.unique(pairs, return_inverse=True)
    local_pairs = local_pairs.reshape(-1, 2)
    offsets = (THUMBNAIL_BYTES * indices).tolist()
    images = _stack_buffers((details.read(offset, THUMBNAIL_BYTES) for offset in offsets), np.int8)
    shifts, costs = np.empty((2, len(pairs), len(_PATCH_CORNERS), 2), np.float32)
    kernels.block_matching.match_patches(images, local_pairs, _PATCH_CORNERS, shifts, costs)
    # A flat patch, a straight edge and a periodic pattern have a second match that is nearly equal.
    is_unique = costs[..., 0] + 2000 < 0.85 * costs[..., 1]
    is_candidate = is_unique.sum(axis=1) >= _MIN_INLIERS
    local_pairs, is_unique = local_pairs[is_candidate], is_unique[is_candidate]
    transforms, is_inlier = _fit_transforms(shifts[is_candidate], is_unique)
    required_inliers = np.clip(0.8 * is_unique.sum(axis=1), _MIN_INLIERS, _SUFFICIENT_INLIERS)
    is_consistent = is_inlier.sum(axis=1) >= required_inliers
    is_consistent &= is_inlier[:, _IS_INNER_PATCH].sum(axis=1) >= _MIN_INNER_INLIERS

    copies, components = [], np.arange(len(indices))
    for pair, transform in zip(local_pairs[is_consistent], transforms[is_consistent], strict=True):
        first_component, second_component = components[pair]
        if first_component == second_component:
            continue
        pixels = _read_thumbnails([thumbnails[index] for index in indices[pair]])
        if _compute_aligned_similarity(pixels, transform) >= _MIN_ALIGNED_SIMILARITY:
            copies.append(indices[pair])
            components[components == second_component] = first_component
    return copies


def _renumber_groups(groups: NDArray[Any]) -> IndexArray:
    """Number the groups from 0 in order of first appearance."""
    _, first_indices, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


def merge_groups(groups: IndexArray, pairs: IndexArray) -> IndexArray:
    """Merge the groups of each pair of indices, and renumber the result."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(pairs)), tuple(groups[pairs].T)), (len(groups),) * 2)
    _, components = connected_components(edges, directed=False)
    return _renumber_groups(components[groups])


def expand_groups(groups: IndexArray, indices: list[int], n_images: int) -> IndexArray:
    """Given the groups of the images at `indices`, give each other image a group of its own."""
    all_groups = n_images + np.arange(n_images)
    all_groups[indices] = groups
    return _renumber_groups(all_groups)


@one_blas_thread
def find_duplicate_groups(thumbnails: list[ThumbnailRef], workers: int = 1) -> IndexArray:
    """Return a group index for each thumbnail."""
    distinct_indices: dict[ThumbnailRef, int] = {}
    inverse = [distinct_indices.setdefault(key, len(distinct_indices)) for key in thumbnails]
    distinct = list(distinct_indices)
    groups: IndexArray = np.arange(len(distinct))
    if len(distinct) < 2:
        return groups[inverse]
    details = SpillStore(MAX_THUMBNAIL_MEMORY_BYTES)
    layouts = np.empty((len(distinct), _RAW_LAYOUT_LENGTH), np.float32)

    def describe_block(block: slice) -> None:
        images = _read_thumbnails(distinct[block])
        details.write(block.start * THUMBNAIL_BYTES, _compute_detail(images).tobytes())
        layouts[block] = _compute_layouts(images)

    run_chunks(describe_block, len(distinct), 16, workers)
    layouts = _whiten_layouts(layouts)
    queries = groups
    verify = partial(_verify_pairs, distinct, details)
    for _ in range(_MAX_ITERATIONS):
        candidates = _find_candidate_pairs(layouts, groups, queries, workers)
        batches = [candidates[block] for block in make_chunks(len(candidates), 512)]
        pairs = np.array(
            [pair for copies in map_in_order(verify, batches, workers) for pair in copies]
        )
        if len(pairs) == 0:
            break
        groups = merge_groups(groups, pairs)
        # The frames of a long burst fill each other's neighbor lists, so they are searched again.
        has_grown = np.isin(groups, groups[pairs])
        queries = np.flatnonzero(has_grown & (np.bincount(groups)[groups] > _N_NEIGHBORS))
        if len(queries) == 0:
            break
    return groups[inverse]


def find_table_duplicates(table: ImageTable, workers: int) -> IndexArray:
    """Return a group index for every image of `table`. An unusable image has its own."""
    groups = find_duplicate_groups(table.list_thumbnails(), workers)
    return expand_groups(groups, table.valid_indices, len(table))


def select_holdout_groups(duplicates: IndexArray, targets: IndexArray) -> IndexArray:
    """Return `duplicates`, but dissolve any group that covers nearly all of two classes.

    Such a group is the view of a fixed camera. Holding it out would leave nothing to train on.
    """
    class_sizes = np.bincount(targets)
    cells, counts = np.unique(duplicates * len(class_sizes) + targets, return_counts=True)
    cell_groups, cell_targets = np.divmod(cells, len(class_sizes))
    covers_class = counts > _MIN_FIXED_CAMERA_FRACTION * class_sizes[cell_targets]
    fixed_cameras = np.flatnonzero(np.bincount(cell_groups, covers_class) > 1)
    singletons = len(duplicates) + np.arange(len(duplicates))
    return _renumber_groups(np.where(np.isin(duplicates, fixed_cameras), singletons, duplicates))


def find_duplicates(
    images: Any,
    *,
    bands: Any = None,
    intensity_range: Any = None,
    on_error: str = "raise",
    workers: int | None = None,
    verbose: bool = False,
) -> IndexArray:
    """Group the images that are copies of one another, or frames of one burst.

    A copy may be recompressed, resized, gray, brighter, slightly rotated, or shifted or cropped by
    about a tenth. Mirrored copies and other views of the same location are not detected.

    Memory grows by about a kilobyte for each image. The search for candidates compares every pair,
    which takes most of the time beyond about 100,000 images.

    Parameters
    ----------
    images : sequence
        Paths, arrays or Pillow images.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    on_error : {"raise", "skip"}, default="raise"
        With "skip", each unreadable image is a group of its own.
    workers : int, default=None
        The number of threads; -1 uses every core.
    verbose : bool, default=False
        Whether to show progress.

    Returns
    -------
    (n,) ndarray of int
        Each image's group, numbered from 0 in order of appearance. It can be given as `groups` to
        `SceneClassifier.fit`, and to the splitters here and in scikit-learn.

    See Also
    --------
    skscene.evaluation.audit : Also finds wrong labels and images that do not belong.
    build_index : Finds similar scenes, which need not be copies.

    Examples
    --------
    >>> import skimage.data, skscene
    >>> camera, coins = skimage.data.camera(), skimage.data.coins()
    >>> skscene.find_duplicates([camera, coins, camera[30:, 20:], coins[::2, ::2]])
    array([0, 1, 0, 1])
    """
    context = ExecutionContext(workers, verbose, on_error)
    inspector = ImageInspector.from_read_options(
        ReadOptions.from_parameters(bands, intensity_range)
    )
    table = inspect_images(list_sources(images), inspector, context)
    table.report_errors(on_error)
    return find_table_duplicates(table, context.executor.n_threads)
