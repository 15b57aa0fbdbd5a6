"""Vocabulary learning: k-medians for the L1 distance, k-means for L2."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.parallel import run_chunks
from skscene._core.validation import (
    Float32Array,
    IndexArray,
    Seed,
    as_generator,
    check_choice,
    check_finite,
    check_integer,
    check_number,
)
from skscene._kernels.dispatch import kernels
from skscene.encoding._assignment import (
    METRICS,
    Assignment,
    WordIndices,
    as_descriptors,
    assign_with_distances,
)

# The size of the sample from which k-means++ draws the initial centers.
_CANDIDATES_PER_WORD = 8
_MIN_CANDIDATES = 4096

_MAX_RESEED_ITERATIONS = 20
_VALUES_PER_CHUNK = 2**21  # points × features, on average


class TooFewDescriptorsError(ValueError):
    """There are fewer distinct descriptors than words to learn.

    Parameters
    ----------
    n_distinct : int
        The number of distinct descriptors, stored as an attribute.
    n_words : int
        The number of words that were requested.

    Examples
    --------
    >>> from skscene.encoding import TooFewDescriptorsError, learn_vocabulary
    >>> try:
    ...     learn_vocabulary([[0], [1], [1]], 3)
    ... except TooFewDescriptorsError as error:
    ...     print(error.n_distinct)
    2
    """

    def __init__(self, n_distinct: int, n_words: int) -> None:
        super().__init__(n_distinct, n_words)
        self.n_distinct = n_distinct
        self.n_words = n_words

    def __str__(self) -> str:
        return (
            f"descriptors has only {self.n_distinct} distinct rows, too few for "
            f"{self.n_words} words; pass more descriptors or request fewer words"
        )


class Clustering(NamedTuple):
    centers: Float32Array
    labels: WordIndices
    objective: float
    n_iter: int


def _drop_duplicate_rows(points: Float32Array) -> Float32Array:
    """Return the first occurrence of each distinct row of `points`, in the original order."""
    # Rows are compared as bytes. Adding 0 converts -0 to 0.
    row_bytes = (points + np.float32(0)).view(f"V{points.shape[1] * 4}")
    _, first_indices = np.unique(row_bytes, return_index=True)
    return points[np.sort(first_indices)]


def _initialize_centers(
    points: Float32Array, n_words: int, metric: str, rng: "np.random.Generator", workers: int | None
) -> Float32Array:
    """Run k-means++ on a sample of `points`, in batches that grow with the number of centers."""
    sample_size = min(len(points), max(_MIN_CANDIDATES, _CANDIDATES_PER_WORD * n_words))
    sample_indices = rng.choice(len(points), sample_size, replace=False)
    candidates = _drop_duplicate_rows(points[sample_indices])
    if len(candidates) < n_words:
        candidates = _drop_duplicate_rows(points)
    if len(candidates) < n_words:
        raise TooFewDescriptorsError(len(candidates), n_words)

    batch_indices = rng.integers(len(candidates), size=1)
    center_indices = batch_indices
    min_distances = np.full(len(candidates), np.inf)
    while len(center_indices) < n_words:
        assignment = assign_with_distances(candidates, candidates[batch_indices], metric, workers)
        min_distances = np.minimum(min_distances, assignment.distances)
        weights = min_distances + 1e-200  # positive even if a distance underflows
        weights[center_indices] = 0
        n_centers = len(center_indices)
        batch_size = min(max(1, n_centers // 8), n_words - n_centers)
        batch_indices = rng.choice(
            len(candidates), batch_size, replace=False, p=weights / weights.sum()
        )
        center_indices = np.concatenate([center_indices, batch_indices])
    return candidates[center_indices]


def update_centers(
    points: Float32Array,
    labels: IndexArray,
    centers: Float32Array,
    metric: str,
    workers: int | None = None,
) -> IndexArray:
    """Set each center to the median ("l1") or mean ("l2") of its points, in place.

    Return the number of points in each cluster.
    """
    counts = np.bincount(labels, minlength=len(centers))
    starts = np.concatenate([[0], np.cumsum(counts)])
    # NumPy uses radix sort for 16-bit keys, which is several times faster.
    key_dtype = np.min_scalar_type(len(centers))
    order = np.argsort(labels.astype(key_dtype), kind="stable")
    if metric == "l1":
        compute_centers = kernels.centroids.compute_medians
    else:
        compute_centers = kernels.centroids.compute_means

    def update_chunk(chunk: slice) -> None:
        compute_centers(points, order, starts[chunk.start : chunk.stop + 1], centers[chunk])

    chunk_size = len(centers) * _VALUES_PER_CHUNK // max(1, points.size)
    run_chunks(update_chunk, len(centers), chunk_size, workers)
    return counts


def _assign_and_reseed(
    points: Float32Array, centers: Float32Array, metric: str, workers: int | None
) -> Assignment:
    """Assign `points` to `centers`, moving the centers of empty clusters to the farthest points."""
    for _ in range(_MAX_RESEED_ITERATIONS):
        assignment = assign_with_distances(points, centers, metric, workers)
        counts = np.bincount(assignment.labels, minlength=len(centers))
        empty_clusters = np.flatnonzero(counts == 0)
        if len(empty_clusters) == 0:
            return assignment
        # Points with distinct distances are distinct, so the new centers do not coincide.
        _, indices_by_distance = np.unique(assignment.distances, return_index=True)
        farthest_indices = indices_by_distance[::-1][: len(empty_clusters)]
        centers[empty_clusters[: len(farthest_indices)]] = points[farthest_indices]
    return assign_with_distances(points, centers, metric, workers)


def cluster_descriptors(
    descriptors: ArrayLike,
    n_words: int,
    metric: str,
    max_iter: int,
    tol: float,
    rng: Seed,
    workers: int | None,
) -> Clustering:
    """Run Lloyd's algorithm. The parameters are those of `learn_vocabulary`."""
    check_choice("metric", metric, METRICS)
    check_integer("n_words", n_words)
    check_integer("max_iter", max_iter)
    check_number("tol", tol, zero_allowed=True)
    points = as_descriptors(descriptors)
    points = points.reshape(-1, points.shape[-1])
    check_finite("descriptors", points)

    centers = _initialize_centers(points, n_words, metric, as_generator(rng), workers)
    labels, distances = _assign_and_reseed(points, centers, metric, workers)
    objective = distances.sum()
    improvement = np.inf
    n_iter = 0
    while n_iter < max_iter and improvement > tol * objective:
        previous_objective = objective
        update_centers(points, labels, centers, metric, workers)
        labels, distances = _assign_and_reseed(points, centers, metric, workers)
        objective = distances.sum()
        improvement = previous_objective - objective
        n_iter += 1
    return Clustering(centers, labels, float(objective), n_iter)


def learn_vocabulary(
    descriptors: ArrayLike,
    n_words: int,
    *,
    metric: str = "l1",
    max_iter: int = 12,
    tol: float = 1e-4,
    rng: Seed = None,
    workers: int | None = None,
) -> Float32Array:
    """Cluster descriptors into visual words.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        A sample of descriptors. About 100 per word are sufficient.
    n_words : int
        The size of the vocabulary.
    metric : {"l1", "l2"}, default="l1"
        "l1" runs k-medians (L1 assignment, medians of each coordinate), "l2" k-means.
    max_iter : int, default=12
        The maximum number of iterations.
    tol : float, default=0.0001
        Stop when an iteration decreases the objective by less than this fraction.
    rng : int or numpy.random.Generator, default=None
        The seed of the k-means++ initialization.
    workers : int, default=None
        The number of threads; -1 uses every core. It does not affect the result.

    Returns
    -------
    (n_words, n_features) ndarray of float32
        The visual words. The center of an empty cluster is moved to the descriptor that is
        farthest from its nearest word.

    Raises
    ------
    TooFewDescriptorsError
        A ValueError: there are fewer distinct descriptors than words.

    See Also
    --------
    assign_words : Find each descriptor's nearest word.
    spm_histogram : Count assigned words in a pyramid.

    Examples
    --------
    >>> from skscene.encoding import learn_vocabulary
    >>> learn_vocabulary([[0], [1], [8]], 1)
    array([[1.]], dtype=float32)
    """
    return cluster_descriptors(descriptors, n_words, metric, max_iter, tol, rng, workers).centers
