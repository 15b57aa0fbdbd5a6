# SIFT: the grid of cell histograms, and RootSIFT with one patch per lane.
#
# A gradient's magnitude is split between an axial and a diagonal bin. Opposite directions are
# mutually exclusive, so four signed values represent a pixel's eight votes.
from libc.stdlib cimport abs as abs_int
from libc.string cimport memcpy
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    LANES, TILE, absolute, copysign, count_blocks, float_mask, float_vec, fma, load, load_tile,
    maximum, minimum, select, splat, splat_tile, square_root, store, store_tile, tile, transpose,
)

cdef enum:
    SIFT_BINS = 8
    SIFT_CELLS = 16
    SIFT_LENGTH = SIFT_CELLS * SIFT_BINS


cdef inline void pad_row(const float* pixels, Py_ssize_t width, float* out) noexcept nogil:
    """Extrapolate one pixel at each end, so that the central differences there are one-sided."""
    memcpy(out, pixels, width * sizeof(float))
    (out - 1)[0] = 2 * pixels[0] - pixels[1]
    out[width] = 2 * pixels[width - 1] - pixels[width - 2]


cdef inline void compute_row_votes(
    const float* above, const float* row, const float* below, float dy_scale,
    Py_ssize_t n_vectors, float_vec* votes,
) noexcept nogil:
    """Compute twice the votes for 0°, 45°, 90° and 135°, minus those for the opposite angles."""
    cdef float_vec dx, dy, ratio, ratio_squared, polynomial, magnitude, axial, diagonal
    cdef float_vec zero = splat(0)
    cdef float_mask is_horizontal, has_equal_signs
    cdef Py_ssize_t i, x
    for i in range(n_vectors):
        x = i * LANES
        dx = load(row + x + 1) - load(row + x - 1)
        dy = (load(below + x) - load(above + x)) * splat(dy_scale)
        is_horizontal = absolute(dy) < absolute(dx)
        ratio = minimum(absolute(dx), absolute(dy)) / maximum(
            maximum(absolute(dx), absolute(dy)), splat(1e-30)
        )
        # The Chebyshev interpolant of atan(t) / (t · π/4) in t², on [0, 1], with error 1e-6.
        ratio_squared = ratio * ratio
        polynomial = fma(ratio_squared, splat(0.00973818667), splat(-0.0462955384))
        polynomial = fma(polynomial, ratio_squared, splat(0.105839887))
        polynomial = fma(polynomial, ratio_squared, splat(-0.171223523))
        polynomial = fma(polynomial, ratio_squared, splat(0.253018675))
        polynomial = fma(polynomial, ratio_squared, splat(-0.424315711))
        polynomial = fma(polynomial, ratio_squared, splat(1.27323856))
        magnitude = square_root(fma(dx, dx, dy * dy))
        diagonal = magnitude * ratio * polynomial
        axial = magnitude - diagonal
        diagonal = copysign(diagonal, dy)
        votes[4 * i] = select(is_horizontal, copysign(axial, dx), zero)
        votes[4 * i + 2] = select(is_horizontal, zero, copysign(axial, dy))
        has_equal_signs = dx * dy > zero
        votes[4 * i + 1] = select(has_equal_signs, diagonal, zero)
        votes[4 * i + 3] = select(has_equal_signs, zero, diagonal)


cdef inline void pool_vertically(
    const float_vec** rows, const float* window, Py_ssize_t n_taps, Py_ssize_t n_vectors,
    float* columns,
) noexcept nogil:
    """Sum `rows` of votes, weighted by `window`, into one histogram per pixel column."""
    cdef float_vec absolute_sums[4]
    cdef float_vec signed_sums[4]
    cdef float_vec bins[SIFT_BINS]
    cdef float_vec weight
    cdef tile tiles[TILE]
    cdef Py_ssize_t i, tap, j, group, chunk
    for i in range(n_vectors):
        for j in range(4):
            absolute_sums[j] = signed_sums[j] = splat(0)
        for tap in range(n_taps):
            weight = splat(window[tap])
            for j in range(4):
                absolute_sums[j] = fma(absolute(rows[tap][4 * i + j]), weight, absolute_sums[j])
                signed_sums[j] = fma(rows[tap][4 * i + j], weight, signed_sums[j])
        for j in range(4):
            bins[j] = absolute_sums[j] + signed_sums[j]
            bins[4 + j] = absolute_sums[j] - signed_sums[j]
        for group in range(LANES // TILE):
            for chunk in range(SIFT_BINS // TILE):
                for j in range(TILE):
                    tiles[j] = load_tile(<float*> &bins[chunk * TILE + j] + group * TILE)
                transpose(tiles, tiles + TILE)
                for j in range(TILE):
                    store_tile(
                        columns + (i * LANES + group * TILE + j) * SIFT_BINS + chunk * TILE,
                        tiles[j],
                    )


cdef inline int compute_sift_cells(
    const float* plane, Py_ssize_t height, Py_ssize_t width, Py_ssize_t bin_size, Py_ssize_t top,
    Py_ssize_t pitch, Py_ssize_t n_rows, Py_ssize_t n_cols, bint take_root, float* out,
) except -1 nogil:
    """Compute an n_rows × n_cols grid of cell histograms.

    Cell (r, c) uses a triangular window centered on pixel (top + r · pitch, c · pitch) +
    bin_size // 2. The plane is padded by edge replication. With `take_root`, `out` needs LANES
    padding values.
    """
    cdef Py_ssize_t n_taps = 2 * bin_size - 1
    cdef Py_ssize_t window_start = bin_size // 2 - (bin_size - 1)
    cdef Py_ssize_t n_vectors = count_blocks(width, LANES)
    cdef Py_ssize_t line_pitch = (n_vectors + 2) * LANES
    cdef Py_ssize_t next_row = max(top + window_start, 0)
    cdef Py_ssize_t row, col, tap, chunk, y, x
    cdef vector[float] window = vector[float](n_taps)
    cdef vector[const float_vec*] rows
    # Ring buffers: the votes of the last n_taps rows, and the pixels of the last 3 rows.
    cdef vector[float_vec] votes = vector[float_vec](n_taps * 4 * n_vectors)
    cdef vector[float_vec] line_buffer = vector[float_vec](3 * (n_vectors + 2), splat(0))
    cdef vector[float_vec] padded_columns = vector[float_vec](
        (n_vectors + 2 * count_blocks(n_taps, LANES)) * SIFT_BINS
    )
    cdef float* lines = <float*> &line_buffer[1]
    cdef float* columns = <float*> &padded_columns[count_blocks(n_taps, LANES) * SIFT_BINS]
    cdef const float* source
    cdef tile pooled
    rows.resize(n_taps)
    for tap in range(n_taps):  # halved, because the two passes must scale the sums by 1/4
        window[tap] = 0.5 * (1 - abs_int(tap - bin_size + 1) / <double> bin_size)
    for y in range(max(next_row - 1, 0), next_row + 1):
        pad_row(plane + y * width, width, lines + y % 3 * line_pitch)

    for row in range(n_rows):
        for tap in range(n_taps):
            y = min(max(top + row * pitch + window_start + tap, 0), height - 1)
            rows[tap] = &votes[y % n_taps * 4 * n_vectors]
            if y == next_row:
                next_row += 1
                if next_row < height:
                    pad_row(plane + next_row * width, width, lines + next_row % 3 * line_pitch)
                compute_row_votes(
                    lines + max(y - 1, 0) % 3 * line_pitch,
                    lines + y % 3 * line_pitch,
                    lines + min(y + 1, height - 1) % 3 * line_pitch,
                    1 if 0 < y < height - 1 else 2,
                    n_vectors,
                    <float_vec*> rows[tap],
                )
        pool_vertically(rows.data(), window.data(), n_taps, n_vectors, columns)
        for x in range(bin_size):
            memcpy(columns - (x + 1) * SIFT_BINS, columns, SIFT_BINS * sizeof(float))
            memcpy(
                columns + (width + x) * SIFT_BINS, columns + (width - 1) * SIFT_BINS,
                SIFT_BINS * sizeof(float),
            )
        for col in range(n_cols):
            for chunk in range(SIFT_BINS // TILE):
                source = columns + (window_start + col * pitch) * SIFT_BINS + chunk * TILE
                pooled = splat_tile(0)
                for tap in range(n_taps):
                    pooled = pooled + load_tile(source + tap * SIFT_BINS) * splat_tile(window[tap])
                store_tile(out + col * SIFT_BINS + chunk * TILE, pooled)
        if take_root:
            for x in range(count_blocks(n_cols * SIFT_BINS, LANES)):
                store(out + x * LANES, square_root(load(out + x * LANES)))
        out += n_cols * SIFT_BINS
    return 0


cdef inline float_vec compute_root_sift(
    const float** corners, Py_ssize_t row_spacing, Py_ssize_t col_spacing,
    const float* root_weights, float min_total_weight, float clip, float_vec* values,
) noexcept nogil:
    """Compute the descriptors of the patches whose first cells are at `corners`.

    The cells already hold square roots, which takes far fewer operations than a square root per
    descriptor value. Return the normalization factor.
    """
    cdef tile tiles[TILE]
    cdef float_vec value, limit
    cdef float_vec total_weight = splat(0), energy = splat(0), square_sum = splat(0)
    cdef float_vec partial_sums[4]
    cdef float_vec partial_energies[4]
    cdef Py_ssize_t cell, group, chunk, offset, i, j
    for group in range(LANES // TILE):
        for cell in range(SIFT_CELLS):
            offset = cell // 4 * row_spacing + cell % 4 * col_spacing
            for chunk in range(SIFT_BINS // TILE):
                for i in range(TILE):
                    tiles[i] = load_tile(corners[group * TILE + i] + offset + chunk * TILE)
                transpose(tiles, tiles + TILE)
                for i in range(TILE):
                    store_tile(
                        <float*> &values[cell * SIFT_BINS + chunk * TILE + i] + group * TILE,
                        tiles[i] * splat_tile(root_weights[cell]),
                    )
    for j in range(4):  # four independent accumulators hide the latency of the additions
        partial_sums[j] = partial_energies[j] = splat(0)
    for i in range(SIFT_LENGTH // 4):
        for j in range(4):
            value = values[4 * i + j] * values[4 * i + j]
            partial_sums[j] = partial_sums[j] + value
            partial_energies[j] = fma(value, value, partial_energies[j])
    for j in range(4):
        total_weight = total_weight + partial_sums[j]
        energy = energy + partial_energies[j]
        partial_sums[j] = splat(0)
    limit = select(
        total_weight < splat(min_total_weight), splat(0),
        square_root(splat(clip) * square_root(energy)),
    )
    for i in range(SIFT_LENGTH // 4):
        for j in range(4):
            value = minimum(values[4 * i + j], limit)
            values[4 * i + j] = value
            partial_sums[j] = fma(value, value, partial_sums[j])
    for j in range(4):
        square_sum = square_sum + partial_sums[j]
    return splat(1) / square_root(maximum(square_sum, splat(1e-37)))
