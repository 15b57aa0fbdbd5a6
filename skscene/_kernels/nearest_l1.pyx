"""Exact L1 nearest-word search, in three filter stages of increasing precision.

1. Summing groups of coordinates cannot increase an L1 distance. This lower bound is computed from
   8-bit (coarse) sums for every word, with one word per byte lane.
2. The 16-bit (fine) distance is computed for the words whose bound does not exceed the distance to
   the initial candidate, the word with the minimum bound.
3. The float32 distance is computed for the words within rounding error of the minimum.

The thresholds include all rounding errors, so no stage can drop a nearest word. Both integer stages
use Σ|a - w| = 2 Σ max(a - w, 0) - Σa + Σw, because max(a - w, 0) is one saturating subtraction.
A descriptor is first clipped to the words' bounding box, which reduces all its distances equally.
"""
from libc.math cimport INFINITY, floorf
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libcpp.bit cimport countr_zero
from libcpp.vector cimport vector

from skscene._kernels.lane_transpose cimport transpose_rows_to_lanes
from skscene._kernels.simd cimport (
    BLOCK_ROWS, BYTE_LANES, LANES, absolute, average_bytes, bitcast_bytes_to_ints,
    bitcast_shorts_to_ints, bitcast_to_bytes, bitcast_to_shorts, byte_vec, count_blocks, float_vec,
    fma, inlined_void, int_vec, list_set_bits, load, load_row, make_lane_indices, maximum, minimum,
    minimum_bytes, prefetch, reduce_add, reduce_min, reduce_min_ints, saturating_add_bytes,
    saturating_sub_bytes, saturating_sub_shorts, select, short_vec, splat, splat_byte, splat_int,
    splat_short, store, store_horizontal_sums, to_floats, truncate_to_ints,
)

cdef enum:
    PANEL_WIDTH = 2  # vectors of words per panel
    TREE_DEPTH = 2  # levels of pairwise averaging, which reduce the partitions' sums to one byte
    PARTITION_COUNT = 1 << TREE_DEPTH  # the groups are summed in this many partitions
    CHUNK_GROUPS = BLOCK_ROWS // 2  # groups whose panel entries fit in registers
    VECTORS_PER_MASK = 64 // BYTE_LANES
    WORD_BITS = 26  # a candidate is encoded as lane << WORD_BITS | word
    WORD_MASK = (1 << WORD_BITS) - 1

N_PARTITIONS = PARTITION_COUNT
GROUP_MULTIPLE = PARTITION_COUNT * CHUNK_GROUPS


cdef class Batch:
    """LANES rows, in the representations that the filter stages read."""

    cdef vector[float_vec] rows  # unmodified
    cdef vector[float_vec] scaled  # clipped, in 16-bit units
    cdef vector[float_vec] columns  # `scaled`, transposed to one row per lane
    cdef vector[short_vec] fine
    cdef vector[float] fine_sums
    cdef vector[int_vec] coarse  # each group's sum, with one row per lane, in all four bytes
    cdef vector[float_vec] coarse_totals  # Σ of those sums, and Σ of their rounding errors

    def __init__(self, Py_ssize_t n_vectors, Py_ssize_t n_groups):
        self.rows.assign(LANES * n_vectors, splat(0))
        self.scaled.resize(LANES * n_vectors)
        self.columns.resize(LANES * n_vectors)
        self.fine.resize(LANES * n_vectors // 2)
        self.fine_sums.resize(LANES)
        self.coarse.resize(n_groups)
        self.coarse_totals.resize(2)


cdef inline float_vec add_pairs(short_vec values) noexcept nogil:
    cdef int_vec pairs = bitcast_shorts_to_ints(values), low_mask = splat_int(0xFFFF)
    return to_floats((pairs & low_mask) + ((pairs >> 16) & low_mask))


cdef inline uint8_t reduce_min_bytes(byte_vec values) noexcept nogil:
    cdef int_vec packed = bitcast_bytes_to_ints(values)
    packed = bitcast_bytes_to_ints(
        minimum_bytes(bitcast_to_bytes(packed), bitcast_to_bytes(packed >> 16))
    )
    packed = bitcast_bytes_to_ints(
        minimum_bytes(bitcast_to_bytes(packed), bitcast_to_bytes(packed >> 8))
    )
    return reduce_min_ints(packed & splat_int(0xFF))


cdef inline uint64_t compare_less_equal(const byte_vec* bounds, byte_vec limit) noexcept nogil:
    """Return the bit mask of `bounds` <= `limit`, for 64 bounds.

    Before AVX-512, equality is the only single-instruction comparison of unsigned bytes.
    """
    cdef uint64_t mask = 0
    cdef Py_ssize_t i
    for i in range(VECTORS_PER_MASK):
        mask |= (minimum_bytes(bounds[i], limit) == bounds[i]).mask() << i * BYTE_LANES
    return mask


cdef inline byte_vec sum_chunk_excess(
    const int32_t* coarse, const byte_vec* entries
) noexcept nogil:
    """Return Σ max(a - w, 0) over CHUNK_GROUPS groups, for one row and one vector of words.

    The terms are added without saturation, which is faster. Wraparound only weakens the bound.
    """
    cdef byte_vec excess = splat_byte(0)
    cdef Py_ssize_t group
    for group in range(CHUNK_GROUPS):
        excess = excess + saturating_sub_bytes(
            bitcast_to_bytes(splat_int(coarse[group * LANES])), entries[group * PANEL_WIDTH]
        )
    return excess


cdef inline inlined_void sum_partition_excess(
    const int32_t* coarse, const byte_vec* entries, Py_ssize_t n_groups, byte_vec* out
) noexcept nogil:
    """Compute Σ max(a - w, 0) over `n_groups` groups, for BLOCK_ROWS rows and one panel."""
    cdef byte_vec sums[BLOCK_ROWS][PANEL_WIDTH]
    cdef Py_ssize_t _, i, j
    for i in range(BLOCK_ROWS):
        for j in range(PANEL_WIDTH):
            sums[i][j] = sum_chunk_excess(coarse + i, entries + j)
    for _ in range(1, n_groups // CHUNK_GROUPS):
        coarse += CHUNK_GROUPS * LANES
        entries += CHUNK_GROUPS * PANEL_WIDTH
        for i in range(BLOCK_ROWS):
            for j in range(PANEL_WIDTH):
                sums[i][j] = saturating_add_bytes(
                    sums[i][j], sum_chunk_excess(coarse + i, entries + j)
                )
    for i in range(BLOCK_ROWS):
        for j in range(PANEL_WIDTH):
            out[(i * PANEL_WIDTH + j) * PARTITION_COUNT] = sums[i][j]


cdef inline byte_vec average_partitions(const byte_vec* partition_sums) noexcept nogil:
    """Return the mean of `partition_sums`. Each level of the tree rounds up."""
    cdef byte_vec tree[2 * PARTITION_COUNT]
    cdef Py_ssize_t i
    for i in range(PARTITION_COUNT):
        tree[PARTITION_COUNT + i] = partition_sums[i]
    for i in range(PARTITION_COUNT - 1, 0, -1):
        tree[i] = average_bytes(tree[2 * i], tree[2 * i + 1])
    return tree[1]


cdef class Index:
    """Search tables for the vocabulary `words`.

    Group g sums the coordinates members[group_ends[g - 1]:group_ends[g]], each multiplied by its
    entry of `signs`. The group count is a multiple of GROUP_MULTIPLE. One byte covers an interval
    of length `group_range` of a group's sum.
    """

    cdef Py_ssize_t n_words, n_features
    cdef Py_ssize_t n_vectors  # per descriptor
    cdef Py_ssize_t n_groups
    cdef Py_ssize_t n_word_vectors  # with one word per byte lane
    cdef float fine_scale, coarse_per_fine, mean_offset
    cdef vector[float_vec] low, high, words
    cdef vector[short_vec] fine_words
    cdef vector[float] fine_sums
    cdef vector[byte_vec] panels  # (panels, n_groups + 2 offsets, PANEL_WIDTH)
    cdef const int32_t[::1] members
    cdef const int32_t[::1] group_ends
    cdef const float[::1] signs
    cdef vector[float] zero_points

    def __init__(
        self,
        const float[:, ::1] words,
        const int32_t[::1] members,
        const int32_t[::1] group_ends,
        const float[::1] signs,
        float group_range,
    ):
        self.n_words = words.shape[0]
        self.n_features = words.shape[1]
        self.n_groups = group_ends.shape[0]
        self.n_vectors = 4 * count_blocks(self.n_features, 4 * LANES)
        self.n_word_vectors = (
            PANEL_WIDTH * VECTORS_PER_MASK * count_blocks(self.n_words, PANEL_WIDTH * 64)
        )
        self.members = members
        self.group_ends = group_ends
        self.signs = signs
        self.set_scales(words, group_range)
        self.build_tables(words)

    cdef void set_scales(self, const float[:, ::1] words, float group_range) except *:
        cdef Py_ssize_t word, i, group, start = 0
        cdef float_vec even_range = splat(0), odd_range = splat(0), lane_range
        cdef vector[float_vec] word_sum = vector[float_vec](self.n_vectors, splat(0))
        cdef float max_range = 1e-25
        self.words.assign(self.n_words * self.n_vectors, splat(0))
        self.low.assign(self.n_vectors, splat(INFINITY))
        self.high.assign(self.n_vectors, splat(-INFINITY))
        for word in range(self.n_words):
            load_row(&words[word, 0], self.n_features, &self.words[word * self.n_vectors])
            for i in range(self.n_vectors):
                self.low[i] = minimum(self.low[i], self.words[word * self.n_vectors + i])
                self.high[i] = maximum(self.high[i], self.words[word * self.n_vectors + i])
        for word in range(self.n_words):
            for i in range(self.n_vectors):
                word_sum[i] = word_sum[i] + (self.words[word * self.n_vectors + i] - self.low[i])

        # No 16-bit lane may overflow, for any distance between a row and a word.
        for i in range(self.n_vectors // 2):
            even_range = even_range + (self.high[2 * i] - self.low[2 * i])
            odd_range = odd_range + (self.high[2 * i + 1] - self.low[2 * i + 1])
        lane_range = maximum(even_range, odd_range)
        for i in range(LANES):
            max_range = max(max_range, (<float*> &lane_range)[i])
        self.fine_scale = (65000 - min(self.n_vectors // 2, 32500)) / max_range
        self.coarse_per_fine = min(255 / max(group_range * self.fine_scale, 1e-9), 1)

        self.zero_points.assign(self.n_groups, 128)
        for group in range(self.n_groups):
            for i in range(start, self.group_ends[group]):
                self.zero_points[group] -= (
                    (<float*> word_sum.data())[self.members[i]] / self.n_words * self.signs[i]
                    * self.fine_scale * self.coarse_per_fine
                )
            start = self.group_ends[group]

    cdef void build_tables(self, const float[:, ::1] words) except *:
        cdef Batch batch = Batch(self.n_vectors, self.n_groups)
        cdef vector[float] offsets = vector[float](self.n_words)
        cdef Py_ssize_t word, lane, i
        cdef float offset
        cdef const float* totals = <float*> batch.coarse_totals.data()
        self.fine_words.resize(self.n_words * self.n_vectors // 2)
        self.fine_sums.resize(self.n_words)
        self.panels.assign(self.n_word_vectors * (self.n_groups + 2), splat_byte(255))
        self.mean_offset = 0
        for word in range(self.n_words):
            lane = word % LANES
            if lane == 0:
                self.quantize_rows(words, word, batch)
            for i in range(self.n_vectors // 2):
                self.fine_words[word * self.n_vectors // 2 + i] = (
                    batch.fine[lane * self.n_vectors // 2 + i]
                )
            self.fine_sums[word] = batch.fine_sums[lane]
            for i in range(self.n_groups):
                self.get_panel_entry(word, i)[0] = (<int32_t*> &batch.coarse[i])[lane] & 0xFF
            offsets[word] = totals[lane] - totals[LANES + lane]
            self.mean_offset += offsets[word] / self.n_words
        for word in range(self.n_word_vectors * BYTE_LANES):
            # An offset is stored as one byte to add and one byte to subtract. Padding words get
            # the maximum bound, and a word whose offset is below -255 gets the bound 0.
            offset = 255
            if word < self.n_words:
                offset = floorf((offsets[word] - self.mean_offset) / (2 * PARTITION_COUNT))
            self.get_panel_entry(word, self.n_groups)[0] = <uint8_t> min(max(offset, 0), 255)
            self.get_panel_entry(word, self.n_groups + 1)[0] = <uint8_t> min(max(-offset, 0), 255)

    cdef inline uint8_t* get_panel_entry(self, Py_ssize_t word, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t panel = word // (PANEL_WIDTH * BYTE_LANES)
        return (
            <uint8_t*> &self.panels[(panel * (self.n_groups + 2) + row) * PANEL_WIDTH]
            + word % (PANEL_WIDTH * BYTE_LANES)
        )

    cdef bint quantize_rows(
        self, const float[:, ::1] source, Py_ssize_t start, Batch batch
    ) noexcept nogil:
        """Fill `batch` from source[start:]. Return False if a value is not finite."""
        cdef Py_ssize_t n_vectors = self.n_vectors, lane, group, i, member = 0
        cdef const float* scaled_rows[LANES]
        cdef float_vec* row
        cdef float_vec* scaled
        cdef short_vec* fine
        cdef float_vec even, odd
        # Vector stores may alias anything, so without local copies these would be reloaded.
        cdef const float_vec* low = self.low.data()
        cdef const float_vec* high = self.high.data()
        cdef const float_vec* columns = batch.columns.data()
        cdef const int32_t* members = &self.members[0]
        cdef const float* signs = &self.signs[0]
        cdef float_vec group_sum, rounded, sums = splat(0), errors = splat(0)
        cdef float_vec row_nan_accumulator, nan_accumulator = splat(0)
        cdef float_vec half = splat(0.5), scale = splat(self.fine_scale)
        cdef float_vec lane_sums[LANES]
        cdef short_vec packed, packed_sum
        cdef int_vec code
        for lane in range(LANES):
            row = &batch.rows[lane * n_vectors]
            scaled = &batch.scaled[lane * n_vectors]
            load_row(&source[min(start + lane, source.shape[0] - 1), 0], self.n_features, row)
            fine = &batch.fine[lane * (n_vectors // 2)]
            row_nan_accumulator = splat(0)
            packed_sum = splat_short(0)
            for i in range(0, n_vectors, 2):
                even, odd = row[i], row[i + 1]
                row_nan_accumulator = row_nan_accumulator + fma(even, splat(0), odd * splat(0))
                even = (minimum(maximum(even, low[i]), high[i]) - low[i]) * scale
                odd = (minimum(maximum(odd, low[i + 1]), high[i + 1]) - low[i + 1]) * scale
                packed = bitcast_to_shorts(
                    truncate_to_ints(even + half) | (truncate_to_ints(odd + half) << 16)
                )
                scaled[i], scaled[i + 1] = even, odd
                fine[i >> 1] = packed
                packed_sum = packed_sum + packed
            nan_accumulator = nan_accumulator + row_nan_accumulator
            lane_sums[lane] = add_pairs(packed_sum)
            scaled_rows[lane] = <float*> scaled

        store_horizontal_sums(batch.fine_sums.data(), lane_sums)
        transpose_rows_to_lanes(scaled_rows, n_vectors * LANES, batch.columns.data())
        for group in range(self.n_groups):
            group_sum = splat(0)
            while member < self.group_ends[group]:
                group_sum = fma(columns[members[member]], splat(signs[member]), group_sum)
                member += 1
            group_sum = fma(group_sum, splat(self.coarse_per_fine), splat(self.zero_points[group]))
            group_sum = minimum(maximum(group_sum, splat(0)), splat(255))
            code = truncate_to_ints(group_sum + half)
            rounded = to_floats(code)
            sums = sums + rounded
            errors = errors + absolute(group_sum - rounded)
            batch.coarse[group] = code * splat_int(0x01010101)
        batch.coarse_totals[0] = sums
        batch.coarse_totals[1] = errors
        return reduce_add(nan_accumulator) == 0

    cdef void compute_lower_bounds(self, Batch batch, byte_vec* bounds) noexcept nogil:
        """Run stage 1. Each partition is summed in a separate byte, which allows a finer scale."""
        cdef byte_vec sums[BLOCK_ROWS][PANEL_WIDTH][PARTITION_COUNT]
        cdef const byte_vec* panel
        cdef const byte_vec* offsets
        cdef const int32_t* coarse = <int32_t*> batch.coarse.data()
        cdef Py_ssize_t partition_size = self.n_groups // PARTITION_COUNT
        cdef Py_ssize_t stride = self.n_word_vectors
        cdef Py_ssize_t panel_index, row_block, top, partition, i, j
        for panel_index in range(stride // PANEL_WIDTH):
            panel = &self.panels[panel_index * PANEL_WIDTH * (self.n_groups + 2)]
            offsets = panel + self.n_groups * PANEL_WIDTH
            for row_block in range(LANES // BLOCK_ROWS):
                top = row_block * BLOCK_ROWS
                for partition in range(PARTITION_COUNT):
                    sum_partition_excess(
                        coarse + partition * partition_size * LANES + top,
                        panel + partition * partition_size * PANEL_WIDTH,
                        partition_size,
                        &sums[0][0][partition],
                    )
                for i in range(BLOCK_ROWS):
                    for j in range(PANEL_WIDTH):
                        bounds[(top + i) * stride + panel_index * PANEL_WIDTH + j] = (
                            saturating_sub_bytes(
                                saturating_add_bytes(average_partitions(sums[i][j]), offsets[j]),
                                offsets[PANEL_WIDTH + j],
                            )
                        )

    cdef inline int32_t find_initial_candidate(self, const byte_vec* bounds) noexcept nogil:
        """Return the first word with the minimum bound."""
        cdef byte_vec min_bound = bounds[0]
        cdef Py_ssize_t i
        cdef int32_t word = 0
        cdef uint64_t mask
        for i in range(1, self.n_word_vectors):
            min_bound = minimum_bytes(min_bound, bounds[i])
        min_bound = splat_byte(reduce_min_bytes(min_bound))
        for i in range(self.n_word_vectors // VECTORS_PER_MASK - 1, -1, -1):
            mask = compare_less_equal(bounds + i * VECTORS_PER_MASK, min_bound)
            word = i * 64 + countr_zero(mask) if mask else word
        return word

    cdef void compute_fine_distances(
        self, Batch batch, const int32_t* candidates, Py_ssize_t count, float* distances
    ) noexcept nogil:
        """Run stage 2 on LANES candidates at a time. Each distance is offset by its row's sum."""
        cdef Py_ssize_t n_fine_vectors = self.n_vectors // 2, block, quad, i, j
        cdef const short_vec* rows[4]
        cdef const short_vec* words[4]
        cdef short_vec excess[4]
        cdef float_vec lane_sums[LANES]
        cdef float word_sums[LANES]
        cdef float totals[LANES]
        cdef int32_t candidate
        for block in range(count_blocks(count, LANES)):
            for quad in range(LANES // 4):
                for j in range(4):
                    candidate = candidates[block * LANES + quad * 4 + j]
                    rows[j] = &batch.fine[(candidate >> WORD_BITS) * n_fine_vectors]
                    words[j] = &self.fine_words[(candidate & WORD_MASK) * n_fine_vectors]
                    word_sums[quad * 4 + j] = self.fine_sums[candidate & WORD_MASK]
                    excess[j] = splat_short(0)
                for i in range(0, n_fine_vectors, 2):
                    for j in range(4):
                        excess[j] = excess[j] + (
                            saturating_sub_shorts(rows[j][i], words[j][i])
                            + saturating_sub_shorts(rows[j][i + 1], words[j][i + 1])
                        )
                for j in range(4):
                    lane_sums[quad * 4 + j] = add_pairs(excess[j])
            store_horizontal_sums(totals, lane_sums)
            store(distances + block * LANES, fma(load(totals), splat(2), load(word_sums)))

    cdef inline float_vec compute_thresholds(
        self, Batch batch, const int32_t* initial_candidates
    ) noexcept nogil:
        """Return, per row, the maximum stored bound of a word as near as the initial candidate.

        A stored bound B implies a distance of at least PARTITION_COUNT (2 B - TREE_DEPTH)
        + mean_offset - Σ sums - Σ errors, because each level of averaging adds at most 0.5.
        """
        cdef float distances[LANES]
        self.compute_fine_distances(batch, initial_candidates, LANES, distances)
        cdef float_vec threshold = (
            load(distances) - load(batch.fine_sums.data()) + splat(1.25 * self.n_features)
        )
        threshold = (
            threshold * splat(self.coarse_per_fine)
            + splat(PARTITION_COUNT * TREE_DEPTH + 0.5 - self.mean_offset)
        )
        threshold = (
            (threshold + batch.coarse_totals[0] + batch.coarse_totals[1])
            * splat(0.5 / PARTITION_COUNT)
        )
        return minimum(maximum(threshold, splat(0)), splat(255))

    cdef inline float compute_exact_distance(
        self, const float_vec* row, int32_t word, bint clip
    ) noexcept nogil:
        cdef float_vec value, distance = splat(0)
        cdef Py_ssize_t i
        for i in range(self.n_vectors):
            value = minimum(maximum(row[i], self.low[i]), self.high[i]) if clip else row[i]
            distance = distance + absolute(value - self.words[word * self.n_vectors + i])
        return reduce_add(distance)

    cdef inline int32_t select_nearest_word(
        self, const float_vec* row, const int32_t* candidates, const float* distances,
        Py_ssize_t count, int32_t* ties,
    ) noexcept nogil:
        """Run stage 3. If distances are equal, return the lowest word index.

        `ties` is a buffer for the indices of the candidates within rounding error of the minimum.
        """
        cdef Py_ssize_t n_blocks = count_blocks(count, LANES), i, n_ties = 0
        cdef float_vec last_block = select(
            make_lane_indices() < splat(count - (n_blocks - 1) * LANES),
            load(distances + (n_blocks - 1) * LANES), splat(INFINITY),
        )
        cdef float_vec threshold = last_block
        cdef float distance, min_distance = INFINITY
        for i in range(n_blocks - 1):
            threshold = minimum(threshold, load(distances + i * LANES))
        threshold = splat(reduce_min(threshold) + <float> 2.1 * self.n_features)
        for i in range(n_blocks - 1):
            n_ties += list_set_bits(
                (load(distances + i * LANES) <= threshold).mask(), i * LANES, ties + n_ties
            )
        n_ties += list_set_bits(
            (last_block <= threshold).mask(), (n_blocks - 1) * LANES, ties + n_ties
        )
        cdef int32_t word, best_word = candidates[ties[0]] & WORD_MASK
        if n_ties > 1:
            for i in range(n_ties):
                word = candidates[ties[i]] & WORD_MASK
                distance = self.compute_exact_distance(row, word, True)
                best_word = word if distance < min_distance else best_word
                min_distance = min(distance, min_distance)
        return best_word

    cdef inline Py_ssize_t list_candidates(
        self, const byte_vec* bounds, uint8_t threshold, int32_t lane, uint64_t* masks, int32_t* out
    ) noexcept nogil:
        """List the words whose bound is at most `threshold`, and return their count."""
        cdef Py_ssize_t count = 0, n_masks = self.n_word_vectors // VECTORS_PER_MASK, i
        # Computing all masks first lets a mispredicted branch resolve sooner.
        for i in range(n_masks):
            masks[i] = compare_less_equal(bounds + i * VECTORS_PER_MASK, splat_byte(threshold))
        for i in range(n_masks):
            count += list_set_bits(masks[i], lane << WORD_BITS | i * 64, out + count)
        while (out[count - 1] & WORD_MASK) >= self.n_words:  # drop padding words
            count -= 1
        return count

    def assign_words(
        self, const float[:, ::1] descriptors, int32_t[::1] nearest, float[::1] distances
    ):
        """Write word indices to `nearest`, and distances to `distances` unless it is None.

        Return False if a value of `descriptors` is not finite.
        """
        cdef Batch batch = Batch(self.n_vectors, self.n_groups)
        cdef Py_ssize_t capacity = LANES * (self.n_word_vectors * BYTE_LANES + 2)
        cdef vector[byte_vec] bounds = vector[byte_vec](LANES * self.n_word_vectors)
        cdef vector[int32_t] candidates = vector[int32_t](capacity)
        cdef vector[int32_t] ties = vector[int32_t](self.n_words + 4)
        cdef vector[float] fine_distances = vector[float](capacity)
        cdef vector[uint64_t] masks = vector[uint64_t](self.n_word_vectors // VECTORS_PER_MASK)
        cdef int32_t initial_candidates[LANES]
        cdef float thresholds[LANES]
        cdef Py_ssize_t offsets[LANES + 1]  # of each row's entries in `candidates`
        cdef Py_ssize_t block, start, n_rows, lane
        cdef bint is_finite = True, has_distances = distances is not None
        cdef const float_vec* row

        with nogil:
            offsets[0] = 0
            for block in range(count_blocks(descriptors.shape[0], LANES)):
                start = block * LANES
                n_rows = min(LANES, descriptors.shape[0] - start)
                is_finite = self.quantize_rows(descriptors, start, batch)
                if not is_finite:
                    break
                self.compute_lower_bounds(batch, bounds.data())
                for lane in range(LANES):
                    if start + LANES + lane < descriptors.shape[0]:
                        prefetch(&descriptors[start + LANES + lane, 0], self.n_features)
                    initial_candidates[lane] = lane << WORD_BITS | self.find_initial_candidate(
                        &bounds[lane * self.n_word_vectors]
                    )
                store(thresholds, self.compute_thresholds(batch, initial_candidates))
                for lane in range(n_rows):
                    offsets[lane + 1] = offsets[lane] + self.list_candidates(
                        &bounds[lane * self.n_word_vectors], <uint8_t> thresholds[lane], lane,
                        masks.data(), &candidates[offsets[lane]],
                    )
                for lane in range(LANES):
                    candidates[offsets[n_rows] + lane] = 0
                self.compute_fine_distances(
                    batch, candidates.data(), offsets[n_rows], fine_distances.data()
                )
                for lane in range(n_rows):
                    row = &batch.rows[lane * self.n_vectors]
                    nearest[start + lane] = self.select_nearest_word(
                        row, &candidates[offsets[lane]], &fine_distances[offsets[lane]],
                        offsets[lane + 1] - offsets[lane], ties.data(),
                    )
                    if has_distances:
                        distances[start + lane] = (
                            self.compute_exact_distance(row, nearest[start + lane], False)
                        )
        return is_finite
