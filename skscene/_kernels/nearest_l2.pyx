"""Exact L2 nearest-word search, pruned with an 8-bit matrix product.

A centered descriptor a and word w are quantized to 8 bits, which gives a' and w' with known errors
e_a = |a - a'| and e_w = |w - w'|. Then |a - w| ≥ |a' - w'| - e_a - e_w, and one 8-bit product gives
|a' - w'| for all words. The float32 distance is computed only for the words whose lower bound does
not exceed the distance to the initial candidate, the word with the minimum estimate.
"""
from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int8_t, int32_t, uint16_t, uint64_t
from libcpp.bit cimport countr_zero
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    BLOCK_ROWS, LANES, absolute, bitcast_shorts_to_ints, bitcast_to_floats, bitcast_to_ints,
    bitcast_to_shorts, count_blocks, float_vec, fma, int_vec, list_set_bits, load_row, maximum,
    minimum, multiply_byte_pairs, prefetch, reduce_add, reduce_max, reduce_min, round_to_ints,
    short_vec, splat, splat_int, splat_short, store_ints, to_floats,
)

cdef enum:
    PANEL_WIDTH = 2  # vectors of 16-bit sums per row, each for 2 · LANES words
    CHUNK_PAIRS = 128  # coordinate pairs that are summed in 16 bits
    MAX_CHUNK_NORM = 181  # of a quantized chunk, so that a dot product fits in 16 bits


cdef struct Quantization:
    float scale  # the quantization step
    float squared_norm  # a lower bound on |a'|²
    float error  # an upper bound on e_a


cdef inline void multiply_bytes(
    const int32_t* codes, Py_ssize_t stride, const short_vec* panel, Py_ssize_t n_pairs,
    const short_vec* initial_sums, short_vec* out,
) noexcept nogil:
    """Multiply BLOCK_ROWS rows by `panel`. Partial sums may wrap, because the final sums fit."""
    cdef short_vec sums[BLOCK_ROWS][PANEL_WIDTH]
    cdef short_vec code
    cdef Py_ssize_t pair, i, j
    for i in range(BLOCK_ROWS):
        for j in range(PANEL_WIDTH):
            sums[i][j] = initial_sums[j]
    for pair in range(n_pairs):
        for i in range(BLOCK_ROWS):
            code = bitcast_to_shorts(splat_int(codes[i * stride + pair]))
            for j in range(PANEL_WIDTH):
                sums[i][j] = sums[i][j] + multiply_byte_pairs(code, panel[pair * PANEL_WIDTH + j])
    for i in range(BLOCK_ROWS):
        for j in range(PANEL_WIDTH):
            out[i * PANEL_WIDTH + j] = sums[i][j]


cdef class Index:
    """Search tables for the vocabulary `words`, centered on `mean`."""

    cdef Py_ssize_t n_words, n_features
    cdef Py_ssize_t n_vectors  # per descriptor
    cdef Py_ssize_t n_pairs
    cdef Py_ssize_t n_word_vectors  # with one word per lane
    cdef int32_t index_mask
    cdef float tolerance  # relative, for float32 rounding errors
    cdef vector[float_vec] words, mean
    cdef vector[short_vec] panels  # (panels, n_pairs, PANEL_WIDTH)
    cdef vector[short_vec] initial_sums  # (panels, chunks, PANEL_WIDTH): cancel the offset of 128
    cdef vector[float_vec] factors, biases, errors  # -2 scale, |w'|² - e_w² and e_w for each word

    def __init__(self, const float[:, ::1] words, const float[::1] mean):
        self.n_words = words.shape[0]
        self.n_features = words.shape[1]
        self.n_vectors = 2 * count_blocks(self.n_features, 2 * LANES)
        self.n_pairs = self.n_vectors * LANES // 2
        self.n_word_vectors = 64 // LANES * count_blocks(self.n_words, 64)
        self.index_mask = (1 << self.n_word_vectors.bit_length()) - 1
        self.tolerance = 2e-7 * (self.n_features + 32)
        self.mean.resize(self.n_vectors, splat(0))
        load_row(&mean[0], self.n_features, self.mean.data())
        self.build_tables(words)

    cdef void build_tables(self, const float[:, ::1] words) except *:
        cdef Py_ssize_t n_chunks = count_blocks(self.n_pairs, CHUNK_PAIRS)
        cdef Py_ssize_t word, panel, column, pair, code_index, sum_index
        cdef vector[int_vec] codes = vector[int_vec](self.n_vectors // 2)
        cdef Quantization quantization
        cdef int32_t code
        self.words.resize(self.n_words * self.n_vectors, splat(0))
        self.panels.resize(self.n_word_vectors // 2 * self.n_pairs, splat_short(0))
        self.initial_sums.resize(self.n_word_vectors // 2 * n_chunks, splat_short(0))
        self.factors.resize(self.n_word_vectors, splat(0))
        # The padding is finite, because an index in the low bits would turn infinity into NaN.
        self.biases.resize(self.n_word_vectors, splat(3e38))
        self.errors.resize(self.n_word_vectors, splat(0))
        for word in range(self.n_words):
            load_row(&words[word, 0], self.n_features, &self.words[word * self.n_vectors])
            quantization = self.quantize_row(&self.words[word * self.n_vectors], codes.data())
            (<float*> self.factors.data())[word] = -2 * quantization.scale
            (<float*> self.biases.data())[word] = quantization.squared_norm - quantization.error**2
            (<float*> self.errors.data())[word] = quantization.error
            # A vector's even lanes hold LANES consecutive words, and its odd lanes the next LANES.
            panel = word // (2 * PANEL_WIDTH * LANES)
            column = word % (2 * PANEL_WIDTH * LANES)
            column = column // (2 * LANES) * 2 * LANES + column % LANES * 2 + column // LANES % 2
            for pair in range(self.n_pairs):
                code = (<int32_t*> codes.data())[pair] ^ 0x8080  # convert to signed bytes
                code_index = (panel * self.n_pairs + pair) * PANEL_WIDTH
                (<uint16_t*> &self.panels[code_index])[column] = code
                sum_index = (panel * n_chunks + pair // CHUNK_PAIRS) * PANEL_WIDTH
                (<uint16_t*> &self.initial_sums[sum_index])[column] -= (
                    128 * (<int8_t> code + <int8_t> (code >> 8))
                )

    cdef inline Quantization quantize_row(
        self, const float_vec* row, int_vec* codes
    ) noexcept nogil:
        """Write each coordinate pair as two bytes offset by 128, in both halves of a code."""
        cdef const float_vec* mean = self.mean.data()
        cdef Py_ssize_t n_codes = self.n_vectors // 2, i, j
        cdef float_vec even, odd, rounded, value
        cdef float_vec square_sum = splat(0), max_pair_sum = splat(0), squared_errors = splat(0)
        cdef int_vec integers[2]
        cdef float max_squared_norm = 1e-30
        for i in range(n_codes):
            even = row[2 * i] - mean[2 * i]
            odd = row[2 * i + 1] - mean[2 * i + 1]
            square_sum = square_sum + fma(even, even, odd * odd)
            max_pair_sum = maximum(max_pair_sum, absolute(even) + absolute(odd))
            if (i + 1) * LANES % CHUNK_PAIRS == 0 or i + 1 == n_codes:
                max_squared_norm = max(max_squared_norm, reduce_add(square_sum))
                square_sum = splat(0)
        # Rounding adds up to 0.5 to each byte. The product of a pair must not saturate.
        cdef float scale = max(
            sqrtf(max_squared_norm)
            / (MAX_CHUNK_NORM - sqrtf(min(self.n_features, 2 * CHUNK_PAIRS)) / 2),
            reduce_max(max_pair_sum) / 126,
        )
        for i in range(n_codes):
            for j in range(2):
                value = (row[2 * i + j] - mean[2 * i + j]) * splat(1 / scale)
                integers[j] = round_to_ints(value)
                rounded = to_floats(integers[j])
                square_sum = fma(rounded, rounded, square_sum)
                squared_errors = fma(value - rounded, value - rounded, squared_errors)
            codes[i] = (integers[0] + (integers[1] << 8) + splat_int(0x8080)) * splat_int(0x10001)
        return Quantization(
            scale,
            (1 - self.tolerance) * reduce_add(square_sum) * scale * scale,
            (
                (1 + self.tolerance) * sqrtf(reduce_add(squared_errors))
                + MAX_CHUNK_NORM * self.tolerance
            ) * scale,
        )

    cdef void estimate_distances(
        self, const int32_t* codes, const Quantization* quantizations, float_vec* out
    ) noexcept nogil:
        """Compute |a' - w'|² - |a'|² - e_w², for LANES rows and every word."""
        cdef Py_ssize_t n_pairs = self.n_pairs, n_chunks = count_blocks(n_pairs, CHUNK_PAIRS)
        cdef Py_ssize_t stride = self.n_word_vectors, panel, chunk, group, row, column, j
        cdef short_vec sums[LANES][PANEL_WIDTH]
        cdef float_vec factors[2 * PANEL_WIDTH]
        cdef const float_vec* addends
        cdef int_vec product
        for panel in range(stride // (2 * PANEL_WIDTH)):
            column = 2 * PANEL_WIDTH * panel
            for j in range(2 * PANEL_WIDTH):
                factors[j] = self.factors[column + j]
            for chunk in range(n_chunks):
                for group in range(LANES // BLOCK_ROWS):
                    multiply_bytes(
                        codes + group * BLOCK_ROWS * n_pairs + chunk * CHUNK_PAIRS,
                        n_pairs,
                        &self.panels[(panel * n_pairs + chunk * CHUNK_PAIRS) * PANEL_WIDTH],
                        min(CHUNK_PAIRS, n_pairs - chunk * CHUNK_PAIRS),
                        &self.initial_sums[(panel * n_chunks + chunk) * PANEL_WIDTH],
                        sums[group * BLOCK_ROWS],
                    )
                for row in range(LANES):
                    addends = out + row * stride + column if chunk else &self.biases[column]
                    for j in range(2 * PANEL_WIDTH):
                        # Sign-extend the even or the odd 16-bit lanes.
                        product = (
                            bitcast_shorts_to_ints(sums[row][j // 2]) << (0 if j % 2 else 16) >> 16
                        )
                        out[row * stride + column + j] = fma(
                            to_floats(product) * splat(quantizations[row].scale), factors[j],
                            addends[j],
                        )

    cdef inline float compute_squared_distance(
        self, const float_vec* row, int32_t word
    ) noexcept nogil:
        cdef const float_vec* values = &self.words[word * self.n_vectors]
        cdef float_vec even, odd, even_sum = splat(0), odd_sum = splat(0)
        cdef Py_ssize_t i
        for i in range(0, self.n_vectors, 2):
            even = row[i] - values[i]
            odd = row[i + 1] - values[i + 1]
            even_sum = fma(even, even, even_sum)
            odd_sum = fma(odd, odd, odd_sum)
        return reduce_add(even_sum + odd_sum)

    cdef inline int32_t find_initial_candidate(self, const float_vec* estimates) noexcept nogil:
        """Return the word with the minimum estimate.

        The vector index replaces the low bits of each estimate, which avoids a second pass.
        """
        cdef int32_t mask = self.index_mask, panel, j
        cdef float_vec minima[2 * PANEL_WIDTH]
        for j in range(2 * PANEL_WIDTH):
            minima[j] = splat(INFINITY)
        for panel in range(self.n_word_vectors // (2 * PANEL_WIDTH)):
            for j in range(2 * PANEL_WIDTH):
                minima[j] = minimum(minima[j], bitcast_to_floats(
                    bitcast_to_ints(estimates[panel * 2 * PANEL_WIDTH + j]) & splat_int(~mask)
                    | splat_int(panel * 2 * PANEL_WIDTH) | splat_int(j)
                ))
        for j in range(1, 2 * PANEL_WIDTH):
            minima[0] = minimum(minima[0], minima[j])
        cdef int32_t vector_indices[LANES]
        store_ints(vector_indices, bitcast_to_ints(minima[0]) & splat_int(mask))
        cdef int lane = countr_zero((minima[0] <= splat(reduce_min(minima[0]))).mask()) % LANES
        return min(vector_indices[lane] * LANES + lane, self.n_words - 1)

    cdef inline Py_ssize_t list_candidates(
        self, const float_vec* estimates, Quantization quantization, float squared_distance,
        int32_t* out,
    ) noexcept nogil:
        """List the words with |a' - w'|² ≤ (radius + e_w)², and return their count.

        The radius is √squared_distance + e_a.
        """
        cdef float radius = (1 + self.tolerance) * sqrtf(squared_distance) + quantization.error
        cdef float_vec limit = splat(radius * radius - quantization.squared_norm)
        cdef float_vec factor = splat(-2 * radius)
        cdef const float_vec* errors = self.errors.data()
        cdef Py_ssize_t count = 0, block, i, j
        cdef uint64_t mask
        for block in range(self.n_word_vectors * LANES // 64):
            mask = 0
            for j in range(64 // LANES):
                i = block * (64 // LANES) + j
                mask |= (fma(factor, errors[i], estimates[i]) <= limit).mask() << j * LANES
            count += list_set_bits(mask, 64 * block, out + count)
        while count and out[count - 1] >= self.n_words:  # drop padding words
            count -= 1
        return count

    def assign_words(
        self, const float[:, ::1] descriptors, int32_t[::1] nearest, float[::1] distances
    ):
        """Write word indices to `nearest`, and squared distances to `distances` unless it is None.

        Return False if a distance is not finite.
        """
        cdef Py_ssize_t n_vectors = self.n_vectors, n_word_vectors = self.n_word_vectors
        cdef Py_ssize_t block, start, n_rows, lane, count, i
        cdef vector[float_vec] rows = vector[float_vec](LANES * n_vectors, splat(0))
        cdef vector[int_vec] codes = vector[int_vec](LANES * n_vectors // 2)
        cdef vector[float_vec] estimates = vector[float_vec](LANES * n_word_vectors)
        cdef vector[int32_t] candidates = vector[int32_t](n_word_vectors * LANES + 4)
        cdef Quantization quantizations[LANES]
        cdef int32_t initial_words[LANES]
        cdef float upper_bounds[LANES]
        cdef bint is_finite = True, has_distances = distances is not None
        cdef float distance, min_distance
        cdef int32_t best_word

        with nogil:
            for block in range(count_blocks(descriptors.shape[0], LANES)):
                start = block * LANES
                n_rows = min(LANES, descriptors.shape[0] - start)
                for lane in range(LANES):
                    if lane < n_rows:
                        load_row(
                            &descriptors[start + lane, 0], self.n_features, &rows[lane * n_vectors]
                        )
                    quantizations[lane] = self.quantize_row(
                        &rows[lane * n_vectors], codes.data() + lane * n_vectors // 2
                    )
                self.estimate_distances(<int32_t*> codes.data(), quantizations, estimates.data())
                for lane in range(n_rows):
                    initial_words[lane] = self.find_initial_candidate(
                        &estimates[lane * n_word_vectors]
                    )
                for lane in range(n_rows):
                    upper_bounds[lane] = self.compute_squared_distance(
                        &rows[lane * n_vectors], initial_words[lane]
                    )
                    is_finite &= upper_bounds[lane] < INFINITY
                for lane in range(n_rows):
                    if start + LANES + lane < descriptors.shape[0]:
                        prefetch(&descriptors[start + LANES + lane, 0], self.n_features)
                    count = self.list_candidates(
                        &estimates[lane * n_word_vectors], quantizations[lane], upper_bounds[lane],
                        candidates.data(),
                    )
                    best_word = initial_words[lane]
                    min_distance = INFINITY
                    for i in range(count):
                        distance = self.compute_squared_distance(
                            &rows[lane * n_vectors], candidates[i]
                        )
                        best_word = candidates[i] if distance < min_distance else best_word
                        min_distance = min(distance, min_distance)
                    nearest[start + lane] = best_word
                    if has_distances:
                        distances[start + lane] = min_distance
        return is_finite
