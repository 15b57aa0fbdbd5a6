# One pass of a separable filter. The output is transposed, so two passes filter both axes.
from libc.stdint cimport int32_t

from skscene._kernels.lane_transpose cimport transpose_lanes_to_rows
from skscene._kernels.simd cimport (
    LANES, count_blocks, float_vec, fma, inlined_void, load, load_partial, splat,
)

cdef enum:
    BAND_ROWS = 16  # output rows per band
    MAX_VECTORS = 4  # vectors that reuse each tap's row index and weight


cdef struct Taps:
    Py_ssize_t n_outputs
    Py_ssize_t n_taps
    const int32_t* sources
    const float* weights


cdef inline Taps view_taps(
    const int32_t[:, ::1] sources, const float[:, ::1] weights
) noexcept nogil:
    return Taps(sources.shape[0], sources.shape[1], &sources[0, 0], &weights[0, 0])


cdef inline inlined_void filter_band(
    const float* source, Py_ssize_t width, Taps taps, Py_ssize_t top, Py_ssize_t n_vectors,
    float* out, Py_ssize_t out_pitch,
) noexcept nogil:
    """Compute the band of outputs that starts at `top`.

    `n_vectors` must be a constant, so that the sums stay in registers.
    """
    cdef Py_ssize_t n_rows = min(BAND_ROWS, taps.n_outputs)
    cdef Py_ssize_t block_width = n_vectors * LANES
    cdef Py_ssize_t block, left, i, j, tap
    cdef float_vec sums[MAX_VECTORS]
    cdef float_vec band[MAX_VECTORS][BAND_ROWS]
    cdef const float* values
    cdef float* out_rows[LANES]
    cdef float dummy_row[BAND_ROWS]
    for block in range(count_blocks(width, block_width)):
        left = max(0, min(block * block_width, width - block_width))
        for i in range(n_rows):
            for j in range(n_vectors):
                sums[j] = splat(0)
            for tap in range((top + i) * taps.n_taps, (top + i + 1) * taps.n_taps):
                values = source + taps.sources[tap] * width + left
                for j in range(n_vectors):
                    sums[j] = fma(
                        load(values + j * LANES) if n_vectors > 1 else load_partial(values, width),
                        splat(taps.weights[tap]), sums[j],
                    )
            for j in range(n_vectors):
                band[j][i] = sums[j]
        for j in range(n_vectors):
            for i in range(LANES):
                out_rows[i] = (
                    out + top + (left + j * LANES + i) * out_pitch if i < width else dummy_row
                )
            transpose_lanes_to_rows(band[j], n_rows, splat(1), out_rows)


cdef inline void filter_plane(
    const float* source, Py_ssize_t width, Taps taps, float* out, Py_ssize_t out_pitch
) noexcept nogil:
    """Compute out[x, i] = Σ_t taps.weights[i, t] · source[taps.sources[i, t], x]."""
    cdef Py_ssize_t band, top
    for band in range(count_blocks(taps.n_outputs, BAND_ROWS)):
        top = max(0, min(band * BAND_ROWS, taps.n_outputs - BAND_ROWS))
        if width >= MAX_VECTORS * LANES:
            filter_band(source, width, taps, top, MAX_VECTORS, out, out_pitch)
        else:
            filter_band(source, width, taps, top, 1, out, out_pitch)
