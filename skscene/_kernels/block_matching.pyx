"""Block matching: the displacement of each patch of one thumbnail in another thumbnail."""
from libc.math cimport INFINITY
from libc.stdint cimport int8_t
from libcpp.bit cimport countr_zero
from libcpp.vector cimport vector

from skscene._kernels.simd cimport LANES, float_vec, fma, load, minimum, reduce_min, splat, store

cdef enum:
    PATCH_SIZE = 8
    MAX_SHIFT = 8  # shifts range from -MAX_SHIFT to MAX_SHIFT - 1
    N_SHIFTS = 2 * MAX_SHIFT  # per axis
    BAND_ROWS = 8  # rows of shifts whose sums stay in registers


cdef inline void compute_costs(
    const float* patch, const float* window, Py_ssize_t pitch, float* costs
) noexcept nogil:
    """Compute the sum of squared differences at N_SHIFTS × N_SHIFTS positions in `window`."""
    cdef float_vec sums[BAND_ROWS]
    cdef float_vec difference, value
    cdef Py_ssize_t band, block, top, left, y, x, i
    for band in range(N_SHIFTS // BAND_ROWS):
        for block in range(N_SHIFTS // LANES):
            top = band * BAND_ROWS
            left = block * LANES
            for i in range(BAND_ROWS):
                sums[i] = splat(0)
            for x in range(PATCH_SIZE):
                for y in range(PATCH_SIZE):
                    value = splat(patch[y * pitch + x])
                    for i in range(BAND_ROWS):
                        difference = load(window + (top + y + i) * pitch + left + x) - value
                        sums[i] = fma(difference, difference, sums[i])
            for i in range(BAND_ROWS):
                store(costs + (top + i) * N_SHIFTS + left, sums[i])


cdef inline Py_ssize_t find_min_index(const float* costs) noexcept nogil:
    cdef float_vec min_cost = load(costs)
    cdef Py_ssize_t block
    for block in range(1, N_SHIFTS * N_SHIFTS // LANES):
        min_cost = minimum(min_cost, load(costs + block * LANES))
    min_cost = splat(reduce_min(min_cost))
    block = 0
    while not (load(costs + block * LANES) <= min_cost).mask():
        block += 1
    return block * LANES + countr_zero((load(costs + block * LANES) <= min_cost).mask())


cdef inline void copy_to_padded(
    const int8_t* values, Py_ssize_t side_length, float* out
) noexcept nogil:
    """Copy a thumbnail into `out`, which has a margin of MAX_SHIFT pixels."""
    cdef Py_ssize_t y, x
    for y in range(side_length):
        for x in range(side_length):
            out[(y + MAX_SHIFT) * (side_length + N_SHIFTS) + MAX_SHIFT + x] = (
                values[y * side_length + x]
            )


def match_patches(
    const int8_t[:, :, ::1] thumbnails, const Py_ssize_t[:, ::1] pairs,
    const Py_ssize_t[:, ::1] corners, float[:, :, ::1] shifts, float[:, :, ::1] min_costs,
):
    """Find the (row, col) shift that best aligns each patch of a pair's first and second thumbnail.

    `min_costs` receives the cost of that shift, and the minimum cost of the shifts that are not
    adjacent to it. Thumbnails are square and zero-padded. The costs are integers that float32
    represents exactly, so every SIMD level gives the same result.
    """
    cdef Py_ssize_t side_length = thumbnails.shape[1]
    cdef Py_ssize_t pitch = side_length + N_SHIFTS
    cdef Py_ssize_t pair, patch, start, best_index, row, col, y, x
    cdef vector[float] source = vector[float](pitch * pitch)
    cdef vector[float] target = vector[float](pitch * pitch)
    cdef float costs[N_SHIFTS * N_SHIFTS]
    with nogil:
        for pair in range(pairs.shape[0]):
            copy_to_padded(&thumbnails[pairs[pair, 0], 0, 0], side_length, source.data())
            copy_to_padded(&thumbnails[pairs[pair, 1], 0, 0], side_length, target.data())
            for patch in range(corners.shape[0]):
                start = corners[patch, 0] * pitch + corners[patch, 1]
                compute_costs(
                    &source[start + MAX_SHIFT * pitch + MAX_SHIFT], &target[start], pitch, costs
                )
                best_index = find_min_index(costs)
                row, col = best_index // N_SHIFTS, best_index % N_SHIFTS
                shifts[pair, patch, 0] = row - MAX_SHIFT
                shifts[pair, patch, 1] = col - MAX_SHIFT
                min_costs[pair, patch, 0] = costs[best_index]
                for y in range(max(row - 1, 0), min(row + 2, N_SHIFTS)):
                    for x in range(max(col - 1, 0), min(col + 2, N_SHIFTS)):
                        costs[y * N_SHIFTS + x] = INFINITY
                min_costs[pair, patch, 1] = costs[find_min_index(costs)]
