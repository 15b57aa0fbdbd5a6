# Sorting networks, which sort each lane of an array of vectors independently.
from libc.math cimport INFINITY
from libcpp.vector cimport vector

from skscene._kernels.simd cimport float_vec, inlined_void, maximum, minimum, splat

cdef enum:
    RUN_LENGTH = 16  # values sorted in registers at a time


cdef inline inlined_void compare_exchange(
    float_vec* values, int low, int high, int count
) noexcept nogil:
    """Sort values[low] and values[high]. Indices >= `count` act as infinity and never move."""
    cdef float_vec smaller
    if high < count:
        smaller = minimum(values[low], values[high])
        values[high] = maximum(values[low], values[high])
        values[low] = smaller


cdef inline inlined_void sort_run(float_vec* values, int count, float_vec* out) noexcept nogil:
    """Sort up to 16 values with Green's network. A constant `count` keeps them in registers."""
    cdef int i
    for i in range(8):  # the edges of a four-dimensional hypercube
        compare_exchange(values, 2 * i, 2 * i + 1, count)
    for i in range(8):
        compare_exchange(values, i + (i & 6), i + (i & 6) + 2, count)
    for i in range(8):
        compare_exchange(values, i + (i & 4), i + (i & 4) + 4, count)
    for i in range(8):
        compare_exchange(values, i, i + 8, count)
    compare_exchange_mirrored(values, 1, 2, count)
    compare_exchange_mirrored(values, 4, 8, count)
    compare_exchange(values, 5, 10, count)
    compare_exchange(values, 6, 9, count)
    compare_exchange(values, 3, 12, count)
    compare_exchange_mirrored(values, 1, 4, count)
    compare_exchange_mirrored(values, 2, 8, count)
    compare_exchange_mirrored(values, 2, 4, count)
    compare_exchange_mirrored(values, 5, 6, count)
    compare_exchange_mirrored(values, 3, 8, count)
    compare_exchange_mirrored(values, 3, 5, count)
    compare_exchange_mirrored(values, 6, 8, count)
    compare_exchange_mirrored(values, 3, 4, count)
    compare_exchange_mirrored(values, 5, 6, count)
    compare_exchange(values, 7, 8, count)
    compare_exchange_mirrored(values, 6, 7, count)
    for i in range(count):
        out[i] = values[i]


cdef inline inlined_void compare_exchange_mirrored(
    float_vec* values, int low, int high, int count
) noexcept nogil:
    """Apply the comparator (`low`, `high`) and its mirror image."""
    compare_exchange(values, low, high, count)
    compare_exchange(values, RUN_LENGTH - 1 - high, RUN_LENGTH - 1 - low, count)


cdef inline int list_merge_comparators(int count, vector[int]& pairs) except -1 nogil:
    """List the comparators of Batcher's odd-even merges of sorted runs, for `count` values."""
    cdef int run_length = RUN_LENGTH, gap, low
    pairs.clear()
    while run_length < count:
        gap = run_length
        while gap:
            for low in range(count - gap):
                if low // (2 * run_length) == (low + gap) // (2 * run_length) and (
                    gap == run_length or low // gap % 2 == 1
                ):
                    pairs.push_back(low)
                    pairs.push_back(low + gap)
            gap //= 2
        run_length *= 2
    return 0


cdef inline void sort_values(
    float_vec* values, int count, const vector[int]& comparators
) noexcept nogil:
    """Sort `count` values in place. `comparators` must be listed for at least `count` values."""
    cdef float_vec run[RUN_LENGTH]
    cdef int start = 0, i
    while start < count:
        for i in range(RUN_LENGTH):
            run[i] = values[start + i] if start + i < count else splat(INFINITY)
        sort_run(run, RUN_LENGTH, run)
        for i in range(RUN_LENGTH):
            if start + i < count:
                values[start + i] = run[i]
        start += RUN_LENGTH
    for i in range(<int> comparators.size() // 2):
        compare_exchange(values, comparators[2 * i], comparators[2 * i + 1], count)
