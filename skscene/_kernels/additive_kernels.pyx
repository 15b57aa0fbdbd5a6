"""Additive kernels Σ k(x_d, y_d) with k(0, y) = 0, between sparse rows and dense column blocks.

The feature axis is split into slices, so that one slice of a column block stays in the L1 cache
while all rows are processed. The summation order is independent of the slice and block sizes, so
the value for a pair does not depend on the other rows and columns.
"""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.bit cimport countr_zero
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    LANES, count_blocks, float_vec, list_set_bits, load_partial, minimum, splat,
)

cdef enum:
    MAX_VECTORS = 8  # vectors per column block
    SLICE_BYTES = 32768
    MIN_SEGMENT_LENGTH = 12  # mean value count per row and slice that amortizes the loop overhead
    FLOAT32_SUM_LENGTH = 1024  # features summed in float32 before the sum is added to a float64

BLOCK_COLUMNS = MAX_VECTORS * LANES


cdef struct Segment:
    # The nonzero values of one row in one slice.
    const float* values
    const int32_t* features
    Py_ssize_t count


cdef inline void accumulate_segments(
    const Segment* segments, Py_ssize_t n_rows, const float_vec* dense_slice,
    Py_ssize_t first_feature, Py_ssize_t n_vectors, bint harmonic, float_vec* totals,
) noexcept nogil:
    """Add the kernel between each row's segment and `dense_slice` to `totals`.

    `n_vectors` must be a constant, so that the sums stay in registers.
    """
    cdef float_vec sums[MAX_VECTORS]
    cdef float_vec x
    cdef const float_vec* y
    cdef Segment segment
    cdef Py_ssize_t row, i, j
    for row in range(n_rows):
        segment = segments[row]
        if segment.count == 0:
            continue
        for j in range(n_vectors):
            sums[j] = totals[row * n_vectors + j]
        if harmonic:  # x y / (x + y) for χ²; stored values x are positive
            for i in range(segment.count):
                x = splat(segment.values[i])
                y = dense_slice + (segment.features[i] - first_feature) * n_vectors
                for j in range(n_vectors):
                    sums[j] = sums[j] + x * y[j] / (x + y[j])
        else:
            for i in range(segment.count):
                x = splat(segment.values[i])
                y = dense_slice + (segment.features[i] - first_feature) * n_vectors
                for j in range(n_vectors):
                    sums[j] = sums[j] + minimum(y[j], x)
        for j in range(n_vectors):
            totals[row * n_vectors + j] = sums[j]


cdef inline Py_ssize_t select_vector_count(Py_ssize_t n_columns) noexcept nogil:
    if n_columns > 4 * LANES:
        return MAX_VECTORS
    return 4 if n_columns > LANES else 1


cdef class SparseBand:
    """CSR rows, split into segments for a kernel with `n_columns` columns.

    The caller must keep `values` and `features` alive while the instance is in use.
    """

    cdef Py_ssize_t n_rows, n_slices, log2_slice_size
    cdef vector[Segment] segments  # (n_slices, n_rows)
    cdef vector[float] values
    cdef vector[int32_t] features

    def __init__(
        self, const float[::1] values, const int32_t[::1] features, const int64_t[::1] row_starts,
        Py_ssize_t n_features, Py_ssize_t n_columns,
    ):
        self.n_rows = row_starts.shape[0] - 1
        cdef Py_ssize_t n_values = row_starts[self.n_rows] - row_starts[0]
        cdef Py_ssize_t cached_size = (
            SLICE_BYTES // (select_vector_count(n_columns) * sizeof(float_vec))
        )
        cdef Py_ssize_t min_size = MIN_SEGMENT_LENGTH * self.n_rows * n_features // max(n_values, 1)
        self.log2_slice_size = min(max(cached_size, min_size), FLOAT32_SUM_LENGTH).bit_length() - 1
        self.n_slices = count_blocks(n_features, 1 << self.log2_slice_size)
        self.segments.resize(self.n_slices * self.n_rows)
        if n_values:
            self.split_rows(&values[0], &features[0], row_starts)
        if n_columns > LANES:
            self.pack_segments(n_values)

    cdef void split_rows(
        self, const float* values, const int32_t* features, const int64_t[::1] row_starts
    ) except *:
        cdef vector[int64_t] end_buffer = vector[int64_t](self.n_slices)
        cdef int64_t* slice_ends = end_buffer.data()
        cdef Py_ssize_t row, slice_index, i, start, end
        cdef Py_ssize_t log2_slice_size = self.log2_slice_size
        with nogil:
            for row in range(self.n_rows):
                start = row_starts[row]
                for i in range(start, row_starts[row + 1]):
                    slice_ends[features[i] >> log2_slice_size] = i + 1
                for slice_index in range(self.n_slices):
                    # If the segment is empty, `slice_ends` holds the value of an earlier row.
                    end = max(start, slice_ends[slice_index])
                    self.segments[slice_index * self.n_rows + row] = Segment(
                        values + start, features + start, end - start
                    )
                    start = end

    cdef void pack_segments(self, Py_ssize_t n_values) except *:
        """Copy the segments into contiguous buffers, in access order."""
        cdef Py_ssize_t offset = 0, i
        cdef Segment* segment
        with nogil:
            self.values.resize(n_values)
            self.features.resize(n_values)
            for i in range(self.n_slices * self.n_rows):
                segment = &self.segments[i]
                if segment.count:
                    memcpy(&self.values[offset], segment.values, segment.count * sizeof(float))
                    memcpy(
                        &self.features[offset], segment.features, segment.count * sizeof(int32_t)
                    )
                    segment.values = &self.values[offset]
                    segment.features = &self.features[offset]
                    offset += segment.count

    def add_block(
        self, const float[::1] values, const int32_t[::1] features,
        const int64_t[::1] column_starts, bint harmonic, double[:, :] out,
    ):
        """Add to `out` the kernel between the first len(out) rows and a block of sparse columns.

        The block has at most BLOCK_COLUMNS columns.
        """
        cdef Py_ssize_t n_rows = out.shape[0], n_columns = out.shape[1]
        cdef Py_ssize_t n_vectors = select_vector_count(n_columns)
        cdef Py_ssize_t slice_size = 1 << self.log2_slice_size
        cdef Py_ssize_t slice_index, start, i, j
        cdef vector[float_vec] dense_slice = vector[float_vec](slice_size * n_vectors)
        cdef vector[float_vec] totals = vector[float_vec](n_rows * n_vectors, splat(0))
        cdef vector[int64_t] cursors = vector[int64_t](n_columns)
        cdef float* dense_values = <float*> dense_slice.data()
        cdef const Segment* segments

        with nogil:
            for j in range(n_columns):
                cursors[j] = column_starts[j]
            for slice_index in range(self.n_slices):
                start = slice_index * slice_size
                segments = &self.segments[slice_index * self.n_rows]
                memset(dense_values, 0, dense_slice.size() * sizeof(float_vec))
                for j in range(n_columns):
                    i = cursors[j]
                    while i < column_starts[j + 1] and features[i] < start + slice_size:
                        dense_values[(features[i] - start) * n_vectors * LANES + j] = values[i]
                        i += 1
                    cursors[j] = i
                if n_vectors == 1:
                    accumulate_segments(
                        segments, n_rows, dense_slice.data(), start, 1, harmonic, totals.data()
                    )
                elif n_vectors == 4:
                    accumulate_segments(
                        segments, n_rows, dense_slice.data(), start, 4, harmonic, totals.data()
                    )
                else:
                    accumulate_segments(
                        segments, n_rows, dense_slice.data(), start, MAX_VECTORS, harmonic,
                        totals.data(),
                    )
                if (
                    (start + slice_size) % FLOAT32_SUM_LENGTH == 0
                    or slice_index == self.n_slices - 1
                ):
                    for i in range(n_rows):
                        for j in range(n_columns):
                            out[i, j] += (<float*> &totals[i * n_vectors])[j]
                    memset(<float*> totals.data(), 0, totals.size() * sizeof(float_vec))


def count_nonzero(const float[:, ::1] dense, int64_t[::1] counts):
    """Count the nonzero values of each row. Return False if a value is negative or not finite."""
    cdef Py_ssize_t i, j
    cdef int32_t count, is_valid = 1
    with nogil:
        for i in range(dense.shape[0]):
            count = 0
            for j in range(dense.shape[1]):
                count += dense[i, j] != 0
                is_valid &= (dense[i, j] >= 0) & (dense[i, j] <= <float> 3.4e38)
            counts[i] = count
    return is_valid != 0


def compress_rows(const float[:, ::1] dense, float[::1] values, int32_t[::1] features):
    """Write the positive values of `dense` in CSR order. `features` needs 4 padding entries."""
    cdef Py_ssize_t n_features = dense.shape[1], count = 0, row_start, row, chunk, offset, i
    cdef const float* source
    cdef uint64_t mask
    with nogil:
        for row in range(dense.shape[0]):
            source = &dense[row, 0]
            row_start = count
            for chunk in range(count_blocks(n_features, 64)):
                mask = 0
                for i in range(count_blocks(min(64, n_features - 64 * chunk), LANES)):
                    offset = 64 * chunk + i * LANES
                    mask |= (
                        load_partial(source + offset, n_features - offset) > splat(0)
                    ).mask() << i * LANES
                count += list_set_bits(mask, 64 * chunk, &features[count])
            for i in range(row_start, count):
                values[i] = source[features[i]]


def unpack_rows(
    const uint8_t[:, ::1] nonzero_bits, const int32_t[::1] codes, const float[::1] tables,
    const int64_t[::1] table_starts, float[::1] values, int32_t[::1] features,
    int64_t[::1] row_starts,
):
    """Convert the arrays of `PackedRows` to CSR arrays.

    The input comes from a file, so it is validated: return False if it is inconsistent.
    """
    cdef Py_ssize_t count = 0, n_bytes = nonzero_bits.shape[1], row, chunk, i
    cdef int64_t table_start, table_end
    cdef uint64_t mask
    for row in range(nonzero_bits.shape[0]):
        table_start = table_starts[row]
        table_end = table_starts[row + 1]
        if not 0 <= table_start <= table_end <= tables.shape[0]:
            return False
        for chunk in range(count_blocks(n_bytes, 8)):
            mask = 0
            for i in range(min(8, n_bytes - 8 * chunk)):
                mask |= <uint64_t> nonzero_bits[row, 8 * chunk + i] << 8 * i
            while mask:
                if count == codes.shape[0] or not 0 <= codes[count] < table_end - table_start:
                    return False
                values[count] = tables[table_start + codes[count]]
                features[count] = 64 * chunk + countr_zero(mask)
                mask &= mask - 1
                count += 1
        row_starts[row + 1] = count
    return count == codes.shape[0]
