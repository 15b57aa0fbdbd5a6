# Products of LANES rows with a small constant matrix. The accumulators stay in registers, and the
# caller can use each block of results immediately. The matrix is packed in panels two vectors wide.
from libcpp.vector cimport vector

from skscene._kernels.simd cimport BLOCK_ROWS, LANES, count_blocks, float_vec, fma, splat


cdef inline Py_ssize_t count_row_vectors(Py_ssize_t n_columns) noexcept nogil:
    """Return the vector count of a row of the product, padded to complete panels."""
    return 2 * count_blocks(n_columns, 2 * LANES)


cdef inline void pack_panels(
    const float[:, ::1] columns, const float[::1] bias, float padding, vector[float_vec]& panels
) except *:
    """Pack the matrix `columns`.T and `bias`. Padding columns of the product equal `padding`."""
    cdef Py_ssize_t depth = columns.shape[1]
    cdef Py_ssize_t n_vectors = count_row_vectors(columns.shape[0])
    cdef Py_ssize_t j, k
    cdef float* column
    panels.assign(n_vectors * (depth + 1), splat(0))
    for j in range(n_vectors * LANES):
        column = <float*> &panels[j // (2 * LANES) * 2 * (depth + 1)] + j % (2 * LANES)
        column[0] = padding
        if j < columns.shape[0]:
            column[0] = bias[j]
            for k in range(depth):
                column[(k + 1) * 2 * LANES] = columns[j, k]


cdef inline void multiply_rows(
    const float* rows, Py_ssize_t row_stride, Py_ssize_t depth, const float_vec* panels,
    Py_ssize_t n_vectors, float_vec* out,
) noexcept nogil:
    """Compute out = rows @ matrix + bias, for LANES rows that are `row_stride` floats apart."""
    cdef float_vec left_sums[BLOCK_ROWS]
    cdef float_vec right_sums[BLOCK_ROWS]
    cdef float_vec factor
    cdef const float_vec* panel
    cdef Py_ssize_t panel_index, group, i, k
    for panel_index in range(n_vectors // 2):
        panel = panels + 2 * panel_index * (depth + 1)
        for group in range(LANES // BLOCK_ROWS):
            for i in range(BLOCK_ROWS):
                left_sums[i] = panel[0]
                right_sums[i] = panel[1]
            for k in range(depth):
                for i in range(BLOCK_ROWS):
                    factor = splat(rows[(group * BLOCK_ROWS + i) * row_stride + k])
                    left_sums[i] = fma(factor, panel[2 * k + 2], left_sums[i])
                    right_sums[i] = fma(factor, panel[2 * k + 3], right_sums[i])
            for i in range(BLOCK_ROWS):
                out[(group * BLOCK_ROWS + i) * n_vectors + 2 * panel_index] = left_sums[i]
                out[(group * BLOCK_ROWS + i) * n_vectors + 2 * panel_index + 1] = right_sums[i]
