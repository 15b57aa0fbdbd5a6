"""Single-pass intensity operations, for which NumPy would need several passes."""
from libc.stdint cimport uint8_t

from skscene._kernels.simd cimport LANES, float_vec, fma, load, reduce_add, splat

cdef enum:
    CHUNK_SIZE = 64 * LANES  # values that are summed in single precision


cdef inline double sum_deviations(
    const float* values, Py_ssize_t count, float origin, bint squared
) noexcept nogil:
    """Return the sum of `values` - `origin`, or the sum of its squares if `squared`."""
    cdef float_vec sums[4]
    cdef float_vec deviation
    cdef double result = 0
    cdef Py_ssize_t chunk, i, j
    for chunk in range(count // CHUNK_SIZE):
        for j in range(4):
            sums[j] = splat(0)
        for i in range(CHUNK_SIZE // LANES // 4):
            for j in range(4):
                deviation = load(values + chunk * CHUNK_SIZE + (4 * i + j) * LANES) - splat(origin)
                sums[j] = fma(deviation, deviation if squared else splat(1), sums[j])
        result += reduce_add(sums[0] + sums[1] + sums[2] + sums[3])
    for i in range(count // CHUNK_SIZE * CHUNK_SIZE, count):
        result += (values[i] - origin) * (values[i] - origin if squared else 1)
    return result


def compute_mean_variance(const float[::1] values):
    cdef Py_ssize_t count = values.shape[0]
    cdef float mean
    cdef double square_sum
    with nogil:
        mean = values[0] + sum_deviations(&values[0], count, values[0], False) / count
        square_sum = sum_deviations(&values[0], count, mean, True)
    return mean, square_sum / count


def rescale_intensity(const float[::1] values, float mean, float gain, float[::1] out):
    """Compute out = (values - mean) · gain + 0.5."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(values.shape[0]):
            out[i] = (values[i] - mean) * gain + <float> 0.5


cdef inline void deinterleave_channels(
    const uint8_t* pixels, Py_ssize_t area, Py_ssize_t n_channels, float* out
) noexcept nogil:
    cdef uint8_t chunk[3][CHUNK_SIZE]
    cdef Py_ssize_t start = 0, count, channel, i
    while start < area:
        count = min(CHUNK_SIZE, area - start)
        for i in range(count):
            for channel in range(n_channels):
                chunk[channel][i] = pixels[(start + i) * n_channels + channel]
        for channel in range(n_channels):
            for i in range(count):
                out[channel * area + start + i] = chunk[channel][i] / <float> 255
        start += count


def convert_bytes_to_planes(const uint8_t[:, :, ::1] pixels, float[:, :, ::1] out):
    """Convert (rows, cols, 1 or 3) bytes to (channels, rows, cols) values in [0, 1]."""
    cdef Py_ssize_t area = pixels.shape[0] * pixels.shape[1]
    with nogil:
        if pixels.shape[2] == 1:  # a constant channel count lets the compiler vectorize
            deinterleave_channels(&pixels[0, 0, 0], area, 1, &out[0, 0, 0])
        else:
            deinterleave_channels(&pixels[0, 0, 0], area, 3, &out[0, 0, 0])
