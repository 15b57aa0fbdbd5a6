"""Concatenation of neighboring cells into descriptors, and their normalization."""
from libc.math cimport sqrtf
from libc.string cimport memcpy
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    LANES, TILE, count_blocks, float_vec, fma, load, load_tile, minimum, splat, splat_tile,
    square_root, store, store_horizontal_sums, store_tile,
)

cdef enum:
    SIGNED_BINS = 18
    UNSIGNED_BINS = 9
    PADDED_BINS = 32  # signed and unsigned bins, padded to complete vectors


cdef inline void sum_rows(
    const float_vec* rows, Py_ssize_t n_vectors, bint squared, float* out
) noexcept nogil:
    cdef float_vec sums[LANES]
    cdef Py_ssize_t lane, i
    for lane in range(LANES):
        sums[lane] = splat(0)
        for i in range(lane * n_vectors, (lane + 1) * n_vectors):
            sums[lane] = fma(rows[i], rows[i] if squared else splat(1), sums[lane])
    store_horizontal_sums(out, sums)


cdef inline void divide_rows(
    float_vec* rows, Py_ssize_t n_vectors, float_vec divisors, float clip
) noexcept nogil:
    cdef float factors[LANES]
    cdef Py_ssize_t lane, i
    store(factors, splat(1) / (divisors + splat(1e-12)))
    for lane in range(LANES):
        for i in range(lane * n_vectors, (lane + 1) * n_vectors):
            rows[i] = minimum(rows[i] * splat(factors[lane]), splat(clip))


cdef inline void normalize_rows(
    float_vec* rows, Py_ssize_t n_vectors, float min_total_weight, float clip, bint take_root
) noexcept nogil:
    """L2-normalize LANES rows, with clipping at `clip` and, if `take_root`, the Hellinger map.

    A row whose sum is below `min_total_weight` is set to zero.
    """
    cdef float total_weights[LANES]
    cdef float sums[LANES]
    cdef Py_ssize_t lane, i
    sum_rows(rows, n_vectors, False, total_weights)
    sum_rows(rows, n_vectors, True, sums)
    divide_rows(rows, n_vectors, square_root(load(sums)), clip)
    if take_root:
        sum_rows(rows, n_vectors, False, sums)
        divide_rows(rows, n_vectors, load(sums), 1)
        for i in range(LANES * n_vectors):
            rows[i] = square_root(rows[i])
    elif clip < 1:
        sum_rows(rows, n_vectors, True, sums)
        divide_rows(rows, n_vectors, square_root(load(sums)), 1)
    for lane in range(LANES):
        if total_weights[lane] < min_total_weight:
            for i in range(lane * n_vectors, (lane + 1) * n_vectors):
                rows[i] = splat(0)


def stack_cells(
    const float[:, :, ::1] cells,
    Py_ssize_t stride,
    Py_ssize_t spacing,
    const float[:, ::1] weights,
    float[:, :, ::1] out,
    bint unit_length=False,
    float min_total_weight=0,
    float clip=1,
    bint take_root=False,
):
    """Concatenate the cells (r · stride + i · spacing, c · stride + j · spacing) into out[r, c].

    Cell (i, j) is scaled by weights[i, j]. The last axis of `cells` is padded to a multiple of 8.
    """
    cdef Py_ssize_t side_length = weights.shape[0]
    cdef Py_ssize_t n_cells = side_length * side_length
    cdef Py_ssize_t n_features = out.shape[2]
    cdef Py_ssize_t n_bins = n_features // n_cells
    cdef Py_ssize_t n_vectors = count_blocks(n_features, LANES)
    cdef Py_ssize_t n_chunks = count_blocks(n_bins, TILE)
    cdef Py_ssize_t n_descriptors = out.shape[0] * out.shape[1]
    cdef Py_ssize_t block, n_rows, lane, row = 0, col = 0, i, chunk
    cdef vector[float_vec] rows = vector[float_vec](LANES * n_vectors + 1, splat(0))
    cdef vector[Py_ssize_t] offsets = vector[Py_ssize_t](n_cells)
    cdef const float* factors = &weights[0, 0]
    cdef float* out_values = &out[0, 0, 0]
    cdef const float* corner
    cdef float* target
    with nogil:
        for i in range(n_cells):
            offsets[i] = (
                &cells[i // side_length * spacing, i % side_length * spacing, 0] - &cells[0, 0, 0]
            )
        for block in range(count_blocks(n_descriptors, LANES)):
            n_rows = min(LANES, n_descriptors - block * LANES)
            for lane in range(n_rows):
                corner = &cells[row * stride, col * stride, 0]
                target = <float*> &rows[lane * n_vectors]
                for i in range(n_cells):
                    for chunk in range(n_chunks):  # cell i + 1 overwrites the padding of cell i
                        store_tile(
                            target + i * n_bins + chunk * TILE,
                            load_tile(corner + offsets[i] + chunk * TILE) * splat_tile(factors[i]),
                        )
                for i in range(n_features, n_vectors * LANES):
                    target[i] = 0
                col += 1
                if col == out.shape[1]:
                    row += 1
                    col = 0
            if unit_length:
                normalize_rows(rows.data(), n_vectors, min_total_weight, clip, take_root)
            for lane in range(n_rows):
                memcpy(
                    out_values + (block * LANES + lane) * n_features, &rows[lane * n_vectors],
                    n_features * sizeof(float),
                )


def normalize_felzenszwalb(const float[:, :, ::1] cells, float[:, :, ::1] out):
    """Convert 18 signed bins to 18 signed, 9 unsigned and 4 energy features, with 4 block norms."""
    cdef Py_ssize_t n_rows = cells.shape[0], n_cols = cells.shape[1], row, col, i, corner
    cdef Py_ssize_t above, below, left, right
    cdef vector[float] energy = vector[float](n_rows * n_cols)
    cdef vector[float] inverse_norms = vector[float]((n_rows + 1) * (n_cols + 1))
    cdef float values[PADDED_BINS]
    cdef float clipped[PADDED_BINS]
    cdef float sums[PADDED_BINS]
    cdef float unsigned_value, factor, total
    with nogil:
        for row in range(n_rows):
            for col in range(n_cols):
                total = 0
                for i in range(UNSIGNED_BINS):
                    unsigned_value = cells[row, col, i] + cells[row, col, i + UNSIGNED_BINS]
                    total += unsigned_value * unsigned_value
                energy[row * n_cols + col] = total
        for row in range(n_rows + 1):
            above = max(row - 1, 0) * n_cols
            below = min(row, n_rows - 1) * n_cols
            for col in range(n_cols + 1):
                left = max(col - 1, 0)
                right = min(col, n_cols - 1)
                # Felzenszwalb's epsilon of 1e-4, rescaled for gradients that are half as large.
                inverse_norms[row * (n_cols + 1) + col] = 1 / sqrtf(
                    energy[above + left] + energy[above + right] + energy[below + left]
                    + energy[below + right] + <float> 2.5e-5
                )
        for i in range(PADDED_BINS):
            values[i] = 0
        for row in range(n_rows):
            for col in range(n_cols):
                for i in range(SIGNED_BINS):
                    values[i] = cells[row, col, i]
                for i in range(UNSIGNED_BINS):
                    values[SIGNED_BINS + i] = (
                        cells[row, col, i] + cells[row, col, i + UNSIGNED_BINS]
                    )
                for i in range(PADDED_BINS // LANES):
                    store(sums + i * LANES, splat(0))
                for corner in range(4):
                    factor = inverse_norms[(row + corner // 2) * (n_cols + 1) + col + corner % 2]
                    for i in range(PADDED_BINS // LANES):
                        store(
                            clipped + i * LANES,
                            minimum(load(values + i * LANES) * splat(factor), splat(0.2)),
                        )
                        store(
                            sums + i * LANES,
                            fma(load(clipped + i * LANES), splat(0.5), load(sums + i * LANES)),
                        )
                    total = 0
                    for i in range(UNSIGNED_BINS):
                        total += clipped[SIGNED_BINS + i]
                    out[row, col, SIGNED_BINS + UNSIGNED_BINS + corner] = total / sqrtf(18)
                for i in range(SIGNED_BINS + UNSIGNED_BINS):
                    out[row, col, i] = sums[i]
