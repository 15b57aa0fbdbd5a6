"""Active learning: selecting the images that are most informative to label."""

import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skscene._core.threads import one_blas_thread
from skscene._core.validation import (
    Float32Array,
    Float64Array,
    IndexArray,
    Seed,
    check_choice,
    check_integer,
    check_labels,
    draw_seed,
)
from skscene._core.warnings import FallbackWarning, warn
from skscene._runtime.context import ExecutionContext
from skscene._vectorize import presets
from skscene._vectorize.config import EncoderConfig, configure_encoder
from skscene._vectorize.encode_task import EncodeTask
from skscene._vectorize.inspection import ImageTable, open_image_table
from skscene._vectorize.outlier_detection import UNKNOWN_THRESHOLD, compute_outlier_p_values
from skscene._vectorize.planning import plan_encoder
from skscene._vectorize.training import fit_encoder
from skscene.io._collection._collection import Collection
from skscene.io._image._read import FilePath, Source, list_sources
from skscene.search._duplicates import find_duplicate_groups
from skscene.search._embedding import compute_directions, embed_images, normalize_rows
from skscene.search._neighbors import build_neighbor_graph

_PRESETS = {
    "fisher": presets.FISHER,
    "fisher+network": presets.FISHER_NETWORK,
    "network": presets.NETWORK,
}
_SMOOTHING_STEPS = 2
_SELF_WEIGHT = 0.3  # of an image's direction, relative to its neighbors' mean
_RIDGE_PENALTY = 0.03
_MIN_ACQUISITION_SCORE = 1e-9


class _Pool(NamedTuple):
    """A row for each distinct image."""

    points: Float32Array
    summaries: Float32Array
    groups: IndexArray  # of near-duplicates
    is_blank: list[bool]
    image_indices: list[int]
    rows_by_image: dict[int, int]  # for every usable image; identical images have one row


def _parse_labelled(labelled: Any, sources: list[Source]) -> tuple[list[Source], NDArray[Any]]:
    if labelled is None:
        labelled = [], []
    elif isinstance(labelled, Collection):
        labelled = labelled.paths, labelled.labels
    elif isinstance(labelled, Mapping):
        labelled = list(labelled.keys()), list(labelled.values())
    if not isinstance(labelled, tuple | list) or len(labelled) != 2 or np.isscalar(labelled[1]):
        raise ValueError(
            "labelled must be (images, labels), a dict of them, or a Collection, but is a "
            f"{type(labelled).__name__}"
        )
    images, labels = labelled
    if len(images) and all(isinstance(image, Integral) for image in images):
        max_index = len(sources) - 1
        images = [sources[check_integer("labelled", index, 0, max_index)] for index in images]
    images = list_sources(images)
    return images, check_labels("labels", labels, len(images))


def _build_pool(
    table: ImageTable, config: EncoderConfig, seed: int, context: ExecutionContext
) -> _Pool:
    table.report_errors(context.on_error)
    executor, cache = context.executor, context.open_cache()
    distinct = table.find_distinct_items()
    items = list(distinct.values())
    encoder = fit_encoder(plan_encoder(table, config), items, seed, executor, cache)
    embedding, summaries = embed_images(EncodeTask(encoder, cache), items, executor)
    rows_by_thumbnail = {thumbnail: row for row, thumbnail in enumerate(distinct)}
    rows = [rows_by_thumbnail[thumbnail] for thumbnail in table.list_thumbnails()]
    return _Pool(
        embedding.points,
        summaries,
        groups=find_duplicate_groups(list(distinct), executor.n_threads),
        is_blank=[thumbnail.is_blank for thumbnail in distinct],
        image_indices=[index for index, _ in items],
        rows_by_image=dict(zip(table.valid_indices, rows, strict=True)),
    )


def _compute_uncertainty(
    points: Float32Array, labelled_rows: list[int], labels: NDArray[Any]
) -> Float64Array:
    """Rank the points from 0 to 1, with 1 for the smallest margin under a ridge regression."""
    classes, targets, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return np.ones(len(points))
    inputs = np.column_stack([points, np.ones(len(points))])
    labelled_inputs = inputs[labelled_rows]
    regression_targets = np.eye(len(classes))[targets] / np.sqrt(class_sizes)
    normal_matrix = labelled_inputs.T @ labelled_inputs + _RIDGE_PENALTY * np.eye(inputs.shape[1])
    weights = np.linalg.solve(normal_matrix, labelled_inputs.T @ regression_targets)
    sorted_scores = np.sort(inputs @ weights, axis=1)
    margins = sorted_scores[:, -1] - sorted_scores[:, -2]
    return 1 - np.argsort(np.argsort(margins)) / len(points)


def _smooth_directions(directions: Float32Array, workers: int) -> Float32Array:
    graph = build_neighbor_graph(directions, workers)
    smoothed = directions
    for _ in range(_SMOOTHING_STEPS):
        smoothed = normalize_rows((graph @ smoothed + _SELF_WEIGHT * directions).astype(np.float32))
    return smoothed


def _compute_acquisition_scores(
    pool: _Pool, smoothed: Float32Array, labelled_rows: list[int], labels: NDArray[Any]
) -> Float64Array:
    """Score uncertain images far from any label, or without labels, every image but outliers."""
    if labelled_rows:
        max_similarity = np.max([smoothed @ smoothed[row] for row in labelled_rows], axis=0)
        uncertainty = _compute_uncertainty(pool.points, labelled_rows, labels)
        scores = uncertainty**4 * np.sqrt(np.maximum(1 - max_similarity, 0))
    else:
        p_values = compute_outlier_p_values(pool.summaries, pool.groups)
        scores = (p_values >= UNKNOWN_THRESHOLD).astype(np.float64)
    scores[pool.is_blank] = 0
    return scores


def _select_cluster_centers(
    directions: Float32Array,
    smoothed: Float32Array,
    scores: Float64Array,
    groups: IndexArray,
    n_clusters: int,
    seed: int,
) -> list[int]:
    """Return the most central row of each cluster: one for each group at most, with a score > 0."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    is_available = scores > 0
    rows = np.flatnonzero(is_available)
    weights = scores[rows] / np.bincount(groups)[groups[rows]]  # a burst counts as one image
    with (
        threadpool_limits(1, "openmp"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        kmeans = KMeans(n_clusters, n_init=3, random_state=seed)
        clusters = kmeans.fit_predict(smoothed[rows], sample_weight=weights)
    selected = []
    for cluster in np.argsort(-np.bincount(clusters, weights, n_clusters), kind="stable"):
        members = rows[clusters == cluster]
        center = weights[clusters == cluster] @ directions[members]
        candidates = members[is_available[members]]
        if len(candidates) == 0:
            candidates = np.flatnonzero(is_available)
        centrality = (directions[candidates] @ center) * np.sqrt(scores[candidates])
        best = candidates[np.argmax(centrality)]
        is_available[groups == groups[best]] = False
        selected.append(best)
    return selected


@one_blas_thread
def suggest(
    images: Any,
    n: int,
    *,
    labelled: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    method: str = "fisher",
    network: FilePath | None = None,
    bands: Any = None,
    intensity_range: Any = None,
    on_error: str = "raise",
    cache: FilePath | None = None,
    cache_size: int | str = "10GB",
    verbose: bool = False,
) -> IndexArray:
    """Select the images that are most informative to label.

    With no labels yet, these are typical images that differ from one another. With some, they are
    those whose class is most uncertain, especially where no labelled image is similar. Blank
    frames come last, and near-duplicates of selected or labelled images are excluded.

    Parameters
    ----------
    images : sequence
        Paths, arrays or Pillow images. They may include the labelled ones.
    n : int
        The number of images to select. About five for each class is a good start.
    labelled : (images, labels), dict or skscene.io.Collection, default=None
        The images that are labelled. Indices in `images` may stand for the images.
    random_state : int or numpy.random.RandomState, default=None
        Seeds the vocabulary and the clustering.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.
    method : {"fisher", "fisher+network", "network"}, default="fisher"
        The method whose vectors are used to compare the images.
    network : str or path-like, default=None
        The pretrained network, as in `SceneClassifier`.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    on_error : {"raise", "skip"}, default="raise"
        Whether an unusable image is an error, or is left out.
    cache : str or path-like, default=None
        A directory that keeps the vectors. With one `random_state`, later rounds and
        `SceneClassifier.fit` on the same collection encode no image again.
    cache_size : int or str, default="10GB"
        The maximum size of the cache.
    verbose : bool, default=False
        Show progress bars.

    Returns
    -------
    (n,) ndarray of int
        Indices in `images`, the most useful first. There are fewer if too few images differ.

    See Also
    --------
    SceneClassifier.fit : Its `unlabelled` learns from the other images too.

    Examples
    --------
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> indices = skscene.suggest(images, 12, random_state=0)
    >>> len({labels[i] for i in indices})
    6
    """
    check_integer("n", n)
    check_choice("method", method, _PRESETS)
    values = {"network": network, "bands": bands, "intensity_range": intensity_range}
    config = configure_encoder(_PRESETS[method], values, f"the method {method!r}")
    sources, seed = list_sources(images), draw_seed(random_state)
    labelled_sources, labels = _parse_labelled(labelled, sources)
    context = ExecutionContext(n_jobs, verbose, on_error, cache=cache, cache_size=cache_size)
    build_pool = partial(_build_pool, config=config, seed=seed, context=context)
    with open_image_table(sources + labelled_sources, config, context) as table:
        pool = table.call_with_retry(build_pool, context)

    labelled_indices = [index for index in pool.rows_by_image if index >= len(sources)]
    labelled_rows = [pool.rows_by_image[index] for index in labelled_indices]
    labels = labels[[index - len(sources) for index in labelled_indices]]
    directions = compute_directions(pool.points, n // 5)
    smoothed = _smooth_directions(directions, context.executor.n_threads)
    acquisition_scores = _compute_acquisition_scores(pool, smoothed, labelled_rows, labels)

    selected: list[int] = []
    # Images with a score of 0 are selected only when no others remain.
    for min_score in (0, _MIN_ACQUISITION_SCORE):
        scores = np.maximum(acquisition_scores, min_score)
        scores[np.isin(pool.groups, pool.groups[[*labelled_rows, *selected]])] = 0
        count = min(n - len(selected), len(np.unique(pool.groups[scores > 0])))
        if count > 0:
            selected += _select_cluster_centers(
                directions, smoothed, scores, pool.groups, count, seed
            )
    if len(selected) < n:
        warn(
            f"n={n}, but only {len(selected)} images are neither labelled nor near-duplicates, so "
            "no more are suggested",
            FallbackWarning,
        )
    return np.array([pool.image_indices[row] for row in selected], np.intp)
