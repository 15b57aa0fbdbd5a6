"""Assignment of descriptors to their nearest visual words."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.parallel import make_chunks, run_chunks
from skscene._core.threads import one_blas_thread
from skscene._core.validation import (
    Float32Array,
    Float64Array,
    IndexArray,
    as_float32,
    check_choice,
    check_finite,
)
from skscene._kernels.dispatch import kernels, simd_level

WordIndices = NDArray[np.int32]

METRICS = ("l1", "l2")

_MAX_SAMPLE_WORDS = 256  # sufficient to estimate the correlations between coordinates
_MAX_GROUPING_FEATURES = 512  # coordinates that are grouped at a time, since the cost is quadratic
_GROUP_RANGE = 4  # in standard deviations of a group's sum
_DISTANCE_RANGE = 2.4  # in mean L1 distances from a word to the mean word
_MAX_UNSCALED_EXPONENT = 20

_OPERATIONS_PER_CHUNK = 2**29  # descriptors × words × coordinates
_MIN_CHUNK_SIZE = 64
_MAX_CHUNK_SIZE = 4096

# The most recent index for each (metric, SIMD level).
_index_cache: dict[tuple[str, str], "WordIndex"] = {}


class Assignment(NamedTuple):
    labels: WordIndices  # the nearest word of each point
    distances: Float64Array  # the L1 or squared L2 distance to that word


class _CoordinateGroups(NamedTuple):
    """Groups of correlated coordinates, whose signed sums give a lower bound of the L1 distance."""

    coordinates: IndexArray  # sorted by group
    signs: Float32Array  # for each entry of `coordinates`
    sizes: IndexArray  # for each group
    variances: Float32Array  # of each group's sum


def as_descriptors(descriptors: ArrayLike, n_features: int | None = None) -> Float32Array:
    """Convert descriptors of any leading shape to float32, and check `n_features` unless None."""
    values = as_float32("descriptors", descriptors)
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(f"descriptors has shape {values.shape}, but must be (..., n_features)")
    if n_features is not None and values.shape[-1] != n_features:
        raise ValueError(
            f"descriptors has {values.shape[-1]} features, but {n_features} are expected; "
            "use the same descriptor settings as in training"
        )
    return values


def _group_coordinates(centered_sample: Float32Array, span: slice) -> _CoordinateGroups:
    """Merge the coordinates in `span` into groups of about three."""
    values = centered_sample[:, span]
    n_features = values.shape[1]
    covariance = values.T @ values / len(values)
    group_multiple = kernels.nearest_l1.GROUP_MULTIPLE
    max_groups = max(16, round(n_features / (3 * group_multiple)) * group_multiple)
    # Each group is identified by one of its coordinates, the representative.
    group_ids = np.empty(n_features, np.int32)
    coordinate_signs = np.empty(n_features, np.float32)
    kernels.coordinate_grouping.merge_coordinates(
        covariance, min(n_features, max_groups), group_ids, coordinate_signs
    )
    representatives, group_indices, group_sizes = np.unique(
        group_ids, return_inverse=True, return_counts=True
    )
    n_groups = len(representatives)
    group_covariance = covariance[np.ix_(representatives, representatives)]

    # The kernel accumulates each block of groups in one byte, so choose the signs of the groups to
    # keep the variance of a block's total low.
    group_signs = np.empty(n_groups, np.float32)
    groups_per_block = math.ceil(n_groups / kernels.nearest_l1.N_PARTITIONS)
    for block in make_chunks(n_groups, groups_per_block):
        kernels.coordinate_grouping.balance_signs(
            group_covariance[block, block].copy(), group_signs[block]
        )
    signs = coordinate_signs * group_signs[group_indices]
    order = np.argsort(group_indices, kind="stable")
    return _CoordinateGroups(
        span.start + order, signs[order], group_sizes, np.diag(group_covariance)
    )


@one_blas_thread
def _build_l1_index(words: Float32Array, centered_sample: Float32Array) -> Any:
    """Build the kernel's L1 index, with coordinate groups estimated from `centered_sample`."""
    groupings = [
        _group_coordinates(centered_sample, span)
        for span in make_chunks(words.shape[1], _MAX_GROUPING_FEATURES)
    ]
    coordinates = np.concatenate([groups.coordinates for groups in groupings], dtype=np.int32)
    signs = np.concatenate([groups.signs for groups in groupings])
    group_sizes = np.concatenate([groups.sizes for groups in groupings])
    variances = np.concatenate([groups.variances for groups in groupings])
    empty_groups = np.zeros(-len(group_sizes) % kernels.nearest_l1.GROUP_MULTIPLE, int)
    group_ends = np.cumsum(np.concatenate([group_sizes, empty_groups]), dtype=np.int32)

    # One byte should cover the sums of most groups, and two bytes per block should cover the
    # distance to the nearest word.
    group_std = np.sqrt(np.percentile(variances, 90, method="higher"))
    mean_distance = np.abs(centered_sample).sum(axis=1).mean()
    group_range = max(
        _GROUP_RANGE * group_std,
        _DISTANCE_RANGE * mean_distance / (2 * kernels.nearest_l1.N_PARTITIONS),
    )
    return kernels.nearest_l1.Index(words, coordinates, group_ends, signs, group_range)


class WordIndex:
    """A vocabulary with precomputed search tables, for reuse across many images.

    Parameters
    ----------
    vocabulary : (n_words, n_features) array_like
        The visual words.
    metric : {"l1", "l2"}, default="l1"
        The distance metric.

    Attributes
    ----------
    vocabulary : (n_words, n_features) ndarray of float32
        The visual words.
    metric : str
        The distance metric.

    Examples
    --------
    >>> from skscene.encoding import WordIndex
    >>> WordIndex([[0, 0], [1, 1]]).assign([[0.9, 0.8], [0.1, 0.3]])
    array([1, 0], dtype=int32)
    """

    def __init__(self, vocabulary: ArrayLike, *, metric: str = "l1") -> None:
        check_choice("metric", metric, METRICS)
        words = as_float32("vocabulary", vocabulary)
        if words.ndim != 2 or words.size == 0:
            raise ValueError(
                f"vocabulary has shape {words.shape}, but must be (n_words, n_features)"
            )
        check_finite("vocabulary", words)
        self.vocabulary = words
        self.metric = metric

        # Scaling by a power of two is exact, and keeps squares within float32's range.
        _, exponent = np.frexp(max(words.max(), -words.min()))
        self._exponent = int(exponent) if abs(exponent) > _MAX_UNSCALED_EXPONENT else 0
        scaled_words = self._scale_values(words)
        sample_step = math.ceil(len(words) / _MAX_SAMPLE_WORDS)
        sample = scaled_words[::sample_step]
        mean = sample.mean(axis=0)
        if metric == "l1":
            self._index = _build_l1_index(scaled_words, sample - mean)
        else:
            self._index = kernels.nearest_l2.Index(scaled_words, mean)

    def __getstate__(self) -> tuple[Float32Array, str]:
        return self.vocabulary, self.metric

    def __setstate__(self, state: tuple[Float32Array, str]) -> None:
        vocabulary, metric = state
        WordIndex.__init__(self, vocabulary, metric=metric)

    def _scale_values(self, values: Float32Array) -> Float32Array:
        """Convert `values` to the units of the index."""
        if not self._exponent:
            return values
        with np.errstate(over="ignore", under="ignore"):
            return np.ldexp(values, -self._exponent)

    def _find_nearest(
        self, points: Float32Array, distances: Float32Array | None, workers: int | None
    ) -> WordIndices:
        """Return the index of the nearest word for each row of `points`.

        Unless it is None, `distances` receives the L1 or squared L2 distances in the units of the
        index.
        """
        labels = np.empty(len(points), np.int32)

        def search_chunk(chunk: slice) -> None:
            chunk_distances = None if distances is None else distances[chunk]
            scaled_points = self._scale_values(points[chunk])
            is_finite = self._index.assign_words(scaled_points, labels[chunk], chunk_distances)
            if not is_finite:
                check_finite("descriptors", points[chunk])
                raise ValueError(
                    f"descriptors has values of magnitude {np.abs(points[chunk]).max():g}, whose "
                    "distances to the vocabulary overflow float32; use the same scale for both"
                )

        chunk_size = _OPERATIONS_PER_CHUNK // self.vocabulary.size // 16 * 16
        chunk_size = min(max(chunk_size, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)
        run_chunks(search_chunk, len(points), chunk_size, workers)
        return labels

    def assign(self, descriptors: ArrayLike, *, workers: int | None = None) -> WordIndices:
        """Find the nearest word of each descriptor.

        Parameters
        ----------
        descriptors : (..., n_features) array_like
            The descriptors.
        workers : int, default=None
            The number of threads; -1 uses every core.

        Returns
        -------
        (...) ndarray of int32
            Row indices into the vocabulary.
        """
        values = as_descriptors(descriptors, self.vocabulary.shape[1])
        points = values.reshape(-1, values.shape[-1])
        return self._find_nearest(points, None, workers).reshape(values.shape[:-1])


def assign_with_distances(
    points: Float32Array, words: Float32Array, metric: str, workers: int | None
) -> Assignment:
    """Find the nearest word of each row of `points`, and the L1 or squared L2 distance to it."""
    index = WordIndex(words, metric=metric)
    scaled_distances = np.empty(len(points), np.float32)
    labels = index._find_nearest(points, scaled_distances, workers)
    exponent = 2 * index._exponent if metric == "l2" else index._exponent
    return Assignment(labels, np.ldexp(scaled_distances.astype(np.float64), exponent))


def as_word_index(vocabulary: ArrayLike | WordIndex, metric: str) -> WordIndex:
    """Return `vocabulary` as a `WordIndex`.

    The most recent index is cached, since most callers loop over images with one vocabulary.
    """
    if isinstance(vocabulary, WordIndex):
        return vocabulary
    check_choice("metric", metric, METRICS)
    words = as_float32("vocabulary", vocabulary)
    cache_key = (metric, simd_level())
    index = _index_cache.get(cache_key)
    if index is None or not np.array_equal(index.vocabulary, words):
        index = WordIndex(words.copy(), metric=metric)
        _index_cache[cache_key] = index
    return index


def assign_words(
    descriptors: ArrayLike,
    vocabulary: ArrayLike | WordIndex,
    *,
    metric: str = "l1",
    workers: int | None = None,
) -> WordIndices:
    """Find the exact nearest word of each descriptor.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        The descriptors, of any length and range. They are compared in float32.
    vocabulary : (n_words, n_features) array_like or WordIndex
        The visual words. The metric of a `WordIndex` overrides `metric`.
    metric : {"l1", "l2"}, default="l1"
        The distance metric.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (...) ndarray of int32
        Row indices into `vocabulary`. Ties resolve to the lowest index.

    See Also
    --------
    learn_vocabulary : Learn words from descriptors.
    spm_histogram : Count assigned words in a pyramid.

    Examples
    --------
    >>> from skscene.encoding import assign_words
    >>> assign_words([[0.9, 0.8], [0.1, 0.3]], [[0, 0], [1, 1]])
    array([1, 0], dtype=int32)
    """
    return as_word_index(vocabulary, metric).assign(descriptors, workers=workers)
