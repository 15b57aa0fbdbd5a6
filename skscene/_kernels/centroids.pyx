"""Cluster centers, with one coordinate per lane.

Cluster k contains the rows order[starts[k]:starts[k + 1]]. The center of an empty cluster is not
modified.
"""
from libc.stdint cimport INT32_MAX, INT32_MIN
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    LANES, bitcast_to_floats, bitcast_to_ints, count_blocks, float_vec, increment_if, int_vec,
    load_partial, maximum_ints, prefetch, select_ints, splat, splat_int, store_partial,
)


cdef inline int_vec flip_negatives(int_vec bits) noexcept nogil:
    """Map float bit patterns to integers with the same ordering. The map is an involution."""
    return bits ^ ((bits >> 31) & splat_int(INT32_MAX))


cdef inline int_vec count_below(
    const int_vec* keys, Py_ssize_t count, int_vec limit
) noexcept nogil:
    cdef int_vec counts[4]
    cdef Py_ssize_t i, j
    for j in range(4):
        counts[j] = splat_int(0)
    for i in range(count_blocks(count, 4)):
        for j in range(4):
            counts[j] = increment_if(counts[j], keys[4 * i + j] < limit)
    return (counts[0] + counts[1]) + (counts[2] + counts[3])


cdef inline float_vec compute_median(const int_vec* keys, Py_ssize_t count) noexcept nogil:
    """Find the upper median by bisection from the highest bit; average it with the lower median."""
    cdef int_vec candidate, upper = splat_int(INT32_MIN), lower = splat_int(INT32_MIN)
    cdef int_vec rank_limit = splat_int(count // 2 + 1)
    cdef Py_ssize_t i
    cdef int bit
    for bit in range(31, -1, -1):
        candidate = upper ^ (splat_int(1) << bit)
        upper = select_ints(count_below(keys, count, candidate) < rank_limit, candidate, upper)
    for i in range(count):
        lower = select_ints(keys[i] < upper, maximum_ints(lower, keys[i]), lower)
    lower = select_ints(count_below(keys, count, upper) < splat_int((count + 1) // 2), upper, lower)
    return (
        bitcast_to_floats(flip_negatives(lower)) * splat(0.5)
        + bitcast_to_floats(flip_negatives(upper)) * splat(0.5)
    )


def compute_medians(
    const float[:, ::1] points, const Py_ssize_t[::1] order, const Py_ssize_t[::1] starts,
    float[:, ::1] centers,
):
    cdef Py_ssize_t n_features = points.shape[1], max_count = 0, cluster, count, block, offset, i
    for cluster in range(centers.shape[0]):
        max_count = max(max_count, starts[cluster + 1] - starts[cluster])
    cdef vector[int_vec] keys = vector[int_vec](max_count + 4)
    cdef float_vec values
    with nogil:
        for cluster in range(centers.shape[0]):
            count = starts[cluster + 1] - starts[cluster]
            if count == 0:
                continue
            for block in range(count_blocks(n_features, LANES)):
                offset = max(0, min(block * LANES, n_features - LANES))
                for i in range(count):
                    if offset + 2 * LANES < n_features:
                        prefetch(&points[order[starts[cluster] + i], offset + 2 * LANES], 1)
                    values = load_partial(
                        &points[order[starts[cluster] + i], offset], n_features - offset
                    )
                    keys[i] = flip_negatives(bitcast_to_ints(values))
                for i in range(4):
                    keys[count + i] = splat_int(INT32_MAX)
                store_partial(
                    &centers[cluster, offset], compute_median(keys.data(), count),
                    n_features - offset,
                )


def compute_means(
    const float[:, ::1] points, const Py_ssize_t[::1] order, const Py_ssize_t[::1] starts,
    float[:, ::1] centers,
):
    cdef Py_ssize_t n_features = points.shape[1], cluster, i, j
    cdef vector[double] sums = vector[double](n_features)
    cdef const float* point
    with nogil:
        for cluster in range(centers.shape[0]):
            if starts[cluster + 1] == starts[cluster]:
                continue
            for i in range(starts[cluster], starts[cluster + 1]):
                point = &points[order[i], 0]
                for j in range(n_features):
                    sums[j] += point[j]
            for j in range(n_features):
                centers[cluster, j] = sums[j] / (starts[cluster + 1] - starts[cluster])
                sums[j] = 0
