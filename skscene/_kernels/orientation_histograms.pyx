"""Cell histograms of gradient orientation, for all HOG and SIFT descriptors."""
from libc.math cimport M_PI
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from skscene._kernels.sift cimport compute_sift_cells
from skscene._kernels.simd cimport (
    LANES, TILE, absolute, copysign, count_blocks, float_mask, float_vec, floor, fma, load,
    load_tile, maximum, minimum, select, splat, splat_tile, square_root, store, store_ints,
    store_tile, tile, truncate_to_ints, zip_high, zip_low,
)


cdef struct Binning:
    Py_ssize_t n_bins
    float bins_per_radian
    bint is_soft


cdef struct Votes:
    # One row of pixels. A pixel votes for bins b and b + 1; bin n_bins wraps around to bin 0.
    int32_t* bins
    float* weights  # interleaved pairs, which the compiler adds with one instruction


cdef inline void compute_row_gradients(
    const float[:, ::1] plane, Py_ssize_t y, float* dx, float* dy
) noexcept nogil:
    """Compute the central differences of row `y`, and one-sided differences at the edges."""
    cdef Py_ssize_t width = plane.shape[1], x
    cdef Py_ssize_t above = max(y - 1, 0), below = min(y + 1, plane.shape[0] - 1)
    cdef float scale = <float> 1 / (below - above)
    cdef const float* row = &plane[y, 0]
    cdef const float* row_above = &plane[above, 0]
    cdef const float* row_below = &plane[below, 0]
    for x in range(width):
        dy[x] = (row_below[x] - row_above[x]) * scale
    for x in range(1, width - 1):
        dx[x] = (row[x + 1] - row[x - 1]) * <float> 0.5
    dx[0], dx[width - 1] = row[1] - row[0], row[width - 1] - row[width - 2]


cdef inline float_vec compute_atan2(float_vec y, float_vec x) noexcept nogil:
    """Return atan2 of a nonzero vector, with error 3e-7, twice as fast as xsimd's atan2."""
    cdef float_vec t = minimum(absolute(x), absolute(y)) / maximum(absolute(x), absolute(y))
    cdef float_vec t2 = t * t
    # The Chebyshev interpolant of atan(t) / t in t², on [0, 1].
    # Estrin's scheme has shorter dependency chains than Horner's rule.
    cdef float_vec t4 = t2 * t2
    cdef float_vec low_terms = fma(
        t4, fma(t2, splat(-0.140032902), splat(0.199669618)),
        fma(t2, splat(-0.333318127), splat(0.999999882)),
    )
    cdef float_vec high_terms = fma(
        t4, fma(t2, splat(-0.00455979199), splat(0.0237805186)),
        fma(t2, splat(-0.0588297531), splat(0.0986886546)),
    )
    cdef float_vec angle = t * fma(t4 * t4, high_terms, low_terms)
    angle = select(absolute(x) < absolute(y), splat(M_PI / 2) - angle, angle)
    return copysign(select(x < splat(0), splat(M_PI) - angle, angle), y)


cdef inline void compute_votes(
    const float* gradients, Py_ssize_t n_channels, Py_ssize_t pitch, const Binning* binning,
    Votes votes,
) noexcept nogil:
    """Bin the gradient of each pixel, from the channel with the maximum magnitude."""
    cdef float_vec dx, dy, energy, channel_dx, channel_dy, channel_energy
    cdef float_vec magnitude, position, lower_bin, fraction, upper_weight
    cdef float_vec n_bins = splat(binning.n_bins), zero = splat(0)
    cdef float_mask is_larger
    cdef Py_ssize_t block, channel, x
    for block in range(pitch // LANES):
        x = block * LANES
        dx = splat(1)
        dy = zero
        energy = zero
        for channel in range(n_channels):
            channel_dx = load(gradients + 2 * channel * pitch + x)
            channel_dy = load(gradients + (2 * channel + 1) * pitch + x)
            channel_energy = fma(channel_dx, channel_dx, channel_dy * channel_dy)
            # Ties are common in 8-bit images; the margin stops rounding errors from breaking them.
            is_larger = channel_energy > energy * splat(1.0001)
            dx = select(is_larger, channel_dx, dx)
            dy = select(is_larger, channel_dy, dy)
            energy = select(is_larger, channel_energy, energy)
        store(votes.weights + 2 * x, compute_atan2(dy, dx) * splat(binning.bins_per_radian))
        store(votes.weights + 2 * x + LANES, square_root(energy))
    # A single loop body would be too long for the CPU to overlap consecutive iterations.
    for block in range(pitch // LANES):
        x = block * LANES
        position = load(votes.weights + 2 * x)
        magnitude = load(votes.weights + 2 * x + LANES)
        if not binning.is_soft:
            position = floor(position + splat(0.4999))  # a vertical gradient is an exact tie
        lower_bin = floor(position)
        fraction = position - lower_bin
        lower_bin = (
            lower_bin - n_bins * floor((lower_bin + splat(0.5)) * splat(1.0 / binning.n_bins))
        )
        store_ints(votes.bins + x, truncate_to_ints(lower_bin))
        upper_weight = magnitude * fraction
        store(votes.weights + 2 * x, zip_low(magnitude - upper_weight, upper_weight))
        store(votes.weights + 2 * x + LANES, zip_high(magnitude - upper_weight, upper_weight))


cdef inline void add_votes(
    Votes votes, Py_ssize_t width, float row_weight, const Binning* binning, float* columns
) noexcept nogil:
    cdef Py_ssize_t x, stride = binning.n_bins + 1
    cdef float lower, upper
    cdef float* bin_pair
    if binning.is_soft:
        for x in range(width):
            bin_pair = columns + x * stride + votes.bins[x]
            lower = bin_pair[0] + row_weight * votes.weights[2 * x]
            upper = bin_pair[1] + row_weight * votes.weights[2 * x + 1]
            bin_pair[0], bin_pair[1] = lower, upper
    else:
        for x in range(width):
            columns[x * stride + votes.bins[x]] += row_weight * votes.weights[2 * x]


def compute_histograms(
    const float[:, :, ::1] image,
    Py_ssize_t n_bins,
    bint signed_angles,
    bint soft_binning,
    const float[::1] window,
    Py_ssize_t top,
    Py_ssize_t left,
    Py_ssize_t stride,
    float[:, :, ::1] out,
):
    """Compute a grid of cell histograms.

    Cell (r, c) applies `window` to the pixels starting at (top + r · stride, left + c · stride).
    The image is padded by edge replication. The last axis of `out` is `n_bins` rounded up to a
    multiple of 8, and the padding values are undefined.
    """
    cdef Py_ssize_t n_channels = image.shape[0], height = image.shape[1], width = image.shape[2]
    cdef Py_ssize_t pitch = count_blocks(width, LANES) * LANES
    cdef Py_ssize_t n_taps = window.shape[0], n_slots = n_bins + 1
    cdef Py_ssize_t margin = n_taps, row, col, tap, y, x, channel, chunk, ring_index
    cdef Binning binning = Binning(
        n_bins, n_bins / (2 * M_PI if signed_angles else M_PI), soft_binning
    )
    cdef vector[float] gradients = vector[float](2 * n_channels * pitch)
    # Ring buffers: the votes of the last n_taps rows, and the indices of those rows.
    cdef vector[int32_t] bins = vector[int32_t](n_taps * pitch)
    cdef vector[float] weights = vector[float](2 * n_taps * pitch)
    cdef vector[Py_ssize_t] buffered_rows = vector[Py_ssize_t](n_taps, -1)
    # One histogram per pixel column, with margins.
    cdef vector[float] padded_columns = vector[float]((width + 2 * margin) * n_slots + 8)
    cdef float* columns = &padded_columns[margin * n_slots]
    cdef const float* source
    cdef Votes votes
    cdef tile pooled

    with nogil:
        for row in range(out.shape[0]):
            memset(columns, 0, width * n_slots * sizeof(float))
            for tap in range(n_taps):
                y = min(max(top + row * stride + tap, 0), height - 1)
                ring_index = y % n_taps
                votes = Votes(&bins[ring_index * pitch], &weights[2 * ring_index * pitch])
                if buffered_rows[ring_index] != y:
                    buffered_rows[ring_index] = y
                    for channel in range(n_channels):
                        compute_row_gradients(
                            image[channel], y, &gradients[2 * channel * pitch],
                            &gradients[(2 * channel + 1) * pitch],
                        )
                    compute_votes(gradients.data(), n_channels, pitch, &binning, votes)
                add_votes(votes, width, window[tap], &binning, columns)

            if soft_binning:
                for x in range(width):
                    columns[x * n_slots] += columns[x * n_slots + n_bins]
            for x in range(margin):
                memcpy(columns - (x + 1) * n_slots, columns, n_slots * sizeof(float))
                memcpy(
                    columns + (width + x) * n_slots, columns + (width - 1) * n_slots,
                    n_slots * sizeof(float),
                )
            for col in range(out.shape[1]):
                for chunk in range(out.shape[2] // TILE):
                    source = columns + (left + col * stride) * n_slots + chunk * TILE
                    pooled = splat_tile(0)
                    for tap in range(n_taps):
                        pooled = (
                            pooled + load_tile(source + tap * n_slots) * splat_tile(window[tap])
                        )
                    store_tile(&out[row, col, chunk * TILE], pooled)


def compute_sift_histograms(
    const float[:, ::1] plane, Py_ssize_t bin_size, Py_ssize_t top, Py_ssize_t pitch,
    float[:, :, ::1] out,
):
    """Compute 8-bin SIFT cells, `pitch` pixels apart, for patches starting at pixel row `top`."""
    with nogil:
        compute_sift_cells(
            &plane[0, 0], plane.shape[0], plane.shape[1], bin_size, top, pitch, out.shape[0],
            out.shape[1], False, &out[0, 0, 0],
        )
