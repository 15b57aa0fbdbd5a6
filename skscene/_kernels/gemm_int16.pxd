# 16-bit products of a small constant matrix with a batch of vectors, with one vector per lane.
#
# Each matrix row and each vector is scaled to a fixed norm and rounded. By the Cauchy-Schwarz
# inequality their product then fits in 32 bits. For n values its error is at most
# about √n · 3e-5 · |row| · |vector|, and typically 1e-5 · |row| · |vector|.
from libc.math cimport fabs, sqrt
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    BLOCK_ROWS, LANES, add_pair_products, bitcast_to_ints, count_blocks, float_vec, fma,
    inlined_void, int_vec, splat, splat_int, to_floats,
)


cdef extern from * nogil:
    """
    // Most CPUs with AVX-512 have VNNI, which computes the same sums in one instruction.
    #if XSIMD_WITH_AVX512BW && defined(__GNUC__)
    #define SKSCENE_HAS_VNNI xsimd::available_architectures().avx512vnni_bw
    #define skscene_vnni(sums, a, b) \\
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sums.data) : "v"(a.data), "v"(b.data))
    #else
    #define SKSCENE_HAS_VNNI false
    #define skscene_vnni(sums, a, b)
    #endif
    """
    bint HAS_VNNI "SKSCENE_HAS_VNNI"
    void add_pair_products_vnni "skscene_vnni"(int_vec&, int_vec, int_vec)


cdef enum:
    BATCH_SIZE = 64  # so that a uint64 mask has one bit per vector
    N_GROUPS = BATCH_SIZE // LANES
    # Norms after quantization.
    VECTOR_NORM = 32700
    ROW_NORM = 65000
    # The shape of the accumulator block, which stays in registers.
    ROWS_PER_BLOCK = 4
    GROUPS_PER_BLOCK = BLOCK_ROWS // 2


cdef struct PackedMatrix:
    Py_ssize_t n_rows  # including padding
    Py_ssize_t n_pairs
    vector[int32_t] pairs  # of adjacent values: (row blocks, n_pairs, ROWS_PER_BLOCK)
    vector[float] scales  # the quantization step of each row
    vector[float] biases


cdef inline int pack_matrix(
    PackedMatrix* matrix, const double[:, ::1] rows, const double[::1] biases
) except -1:
    cdef Py_ssize_t depth = rows.shape[1], row, i, start
    cdef double square_sum, max_magnitude, scale
    cdef int16_t pair[2]
    matrix.n_rows = ROWS_PER_BLOCK * count_blocks(rows.shape[0], ROWS_PER_BLOCK)
    matrix.n_pairs = count_blocks(depth, 2)
    matrix.pairs.assign(matrix.n_rows * matrix.n_pairs, 0)
    matrix.scales.assign(matrix.n_rows, 0)
    matrix.biases.assign(matrix.n_rows, 0)
    for row in range(rows.shape[0]):
        square_sum = max_magnitude = 0
        for i in range(depth):
            square_sum += rows[row, i] * rows[row, i]
            max_magnitude = max(max_magnitude, fabs(rows[row, i]))
        scale = max(sqrt(square_sum) / <double> ROW_NORM, max_magnitude / 32767, 1e-300)
        matrix.scales[row] = scale
        matrix.biases[row] = biases[row]
        start = row // ROWS_PER_BLOCK * ROWS_PER_BLOCK * matrix.n_pairs + row % ROWS_PER_BLOCK
        for i in range(matrix.n_pairs):
            pair[0] = round_to_int16(rows[row, 2 * i] / scale)
            pair[1] = round_to_int16(rows[row, 2 * i + 1] / scale) if 2 * i + 1 < depth else 0
            memcpy(&matrix.pairs[start + i * ROWS_PER_BLOCK], pair, sizeof(pair))
    return 0


cdef inline int16_t round_to_int16(double value) noexcept nogil:
    return <int32_t> (value + 32768.5) - 32768


cdef inline float compute_error_bound(const PackedMatrix* matrix) noexcept nogil:
    """Return the maximum error of a product, in units of row scale × vector scale."""
    return 0.51 * sqrt(2 * matrix.n_pairs) * (<double> ROW_NORM + <double> VECTOR_NORM)


cdef inline int_vec quantize_pair(float_vec low, float_vec high, float_vec factor) noexcept nogil:
    """Multiply `low` and `high` by `factor`, round them, and pack them into 32-bit lanes."""
    # Adding this constant rounds a value to an integer in the low bits of the mantissa.
    cdef float_vec rounding_bias = splat(3 << 22)
    return (
        (bitcast_to_ints(fma(low, factor, rounding_bias)) & splat_int(0xFFFF))
        | bitcast_to_ints(fma(high, factor, rounding_bias)) << 16
    )


cdef inline inlined_void multiply_blocks(
    const PackedMatrix* matrix, const int_vec* pairs, const float_vec* scales, float_vec* out,
    Py_ssize_t row_stride, Py_ssize_t group_stride, bint use_vnni,
) noexcept nogil:
    cdef int_vec sums[ROWS_PER_BLOCK][GROUPS_PER_BLOCK]
    cdef int_vec weight, values
    cdef const int32_t* weights
    cdef Py_ssize_t n_pairs = matrix.n_pairs, row_block, group_block, row, group, i, j, k
    for row_block in range(matrix.n_rows // ROWS_PER_BLOCK):
        row = row_block * ROWS_PER_BLOCK
        weights = &matrix.pairs[row * n_pairs]
        for group_block in range(N_GROUPS // GROUPS_PER_BLOCK):
            group = group_block * GROUPS_PER_BLOCK
            for i in range(ROWS_PER_BLOCK):
                for j in range(GROUPS_PER_BLOCK):
                    sums[i][j] = splat_int(0)
            for k in range(n_pairs):
                for i in range(ROWS_PER_BLOCK):
                    weight = splat_int(weights[k * ROWS_PER_BLOCK + i])
                    for j in range(GROUPS_PER_BLOCK):
                        values = pairs[k * N_GROUPS + group + j]
                        if use_vnni:
                            add_pair_products_vnni(sums[i][j], values, weight)
                        else:
                            sums[i][j] = add_pair_products(sums[i][j], values, weight)
            for i in range(ROWS_PER_BLOCK):
                for j in range(GROUPS_PER_BLOCK):
                    out[(row + i) * row_stride + (group + j) * group_stride] = fma(
                        to_floats(sums[i][j]), scales[group + j] * splat(matrix.scales[row + i]),
                        splat(matrix.biases[row + i]),
                    )


cdef inline void multiply_batch(
    const PackedMatrix* matrix, const int_vec* pairs, const float_vec* scales, float_vec* out,
    Py_ssize_t row_stride, Py_ssize_t group_stride,
) noexcept nogil:
    """Compute out = matrix @ vectors + biases.

    `pairs` holds the quantized vectors with shape (n_pairs, N_GROUPS), and `scales` their
    quantization steps.
    """
    if HAS_VNNI:
        multiply_blocks(matrix, pairs, scales, out, row_stride, group_stride, True)
    else:
        multiply_blocks(matrix, pairs, scales, out, row_stride, group_stride, False)
