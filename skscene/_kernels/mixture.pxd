# The sufficient statistics of a diagonal Gaussian mixture: Σγ, Σγz and Σγz², with z = (x - μ) / σ.
#
# All log-likelihoods of a batch of points come from one 16-bit product of (x, x²) with a constant
# matrix. That expansion suffers from cancellation for narrow Gaussians, so the exact path
# recomputes the significant log-likelihoods from z.
from libc.math cimport INFINITY, M_LOG2E, logf
from libc.stdint cimport int32_t, uint64_t
from libcpp.bit cimport countr_zero, popcount
from libcpp.vector cimport vector

from skscene._kernels.fast_power cimport compute_exp2
from skscene._kernels.gemm_int16 cimport (
    BATCH_SIZE, N_GROUPS, VECTOR_NORM, PackedMatrix, compute_error_bound, multiply_batch,
    pack_matrix, quantize_pair,
)
from skscene._kernels.simd cimport (
    LANES, count_blocks, float_vec, fma, inlined_void, int_vec, list_set_bits, load_ints, load_row,
    log, maximum, select, splat, splat_int, square_root, store, store_horizontal_sums,
)

cdef enum:
    MAX_VECTORS = 6  # vectors of a point whose moments stay in registers


cdef struct Gaussians:  # for standardized points, so that x and x² have similar magnitudes
    Py_ssize_t count
    Py_ssize_t n_features
    Py_ssize_t n_vectors  # per point
    PackedMatrix matrix
    vector[float_vec] parameters  # (Gaussians, 2, n_vectors): μ, then 1 / σ
    vector[float] log_peaks


cdef struct Accumulator:  # the statistics per image cell and the scratch buffers of one thread
    float min_posterior
    float log_cutoff  # log-likelihoods this far below the maximum are omitted from the normalizer
    vector[int32_t] cell_sizes  # (cells)
    vector[float] counts  # (cells, Gaussians)
    vector[float_vec] moments  # (cells, Gaussians, 2, n_vectors)
    vector[float] mirror_sums  # (Gaussians): Σγ · mirror sign
    # The batch, which the caller writes in both layouts.
    vector[float_vec] lanes  # (N_GROUPS, n_vectors · LANES)
    vector[float_vec] rows  # (BATCH_SIZE, n_vectors)
    int32_t cells[BATCH_SIZE]
    float mirror_signs[BATCH_SIZE]
    vector[int_vec] pairs
    vector[float_vec] values  # (Gaussians, N_GROUPS): log-likelihoods, later posteriors
    vector[int32_t] candidates  # the Gaussians that may be significant for the batch
    vector[uint64_t] point_masks  # for each candidate, a bit mask of its points
    vector[int32_t] value_indices  # the same points, as indices into `values`


cdef inline int pack_gaussians(Gaussians* gaussians, tables) except -1:
    """Fill `gaussians` from `tables`, the result of `compute_mixture_tables`."""
    cdef const float[:, ::1] means = tables.means
    cdef const float[:, ::1] inverse_stds = tables.inverse_std
    cdef Py_ssize_t n_features = means.shape[1], n_vectors = count_blocks(n_features, LANES), k
    gaussians.count = means.shape[0]
    gaussians.n_features = n_features
    gaussians.n_vectors = n_vectors
    pack_matrix(&gaussians.matrix, tables.coefficients, tables.constants)
    gaussians.log_peaks = tables.log_peaks.tolist()
    gaussians.parameters.resize(2 * gaussians.count * n_vectors)
    for k in range(gaussians.count):
        load_row(&means[k, 0], n_features, &gaussians.parameters[2 * k * n_vectors])
        load_row(&inverse_stds[k, 0], n_features, &gaussians.parameters[(2 * k + 1) * n_vectors])
    return 0


cdef inline int reset_accumulator(
    Accumulator* accumulator, const Gaussians* gaussians, Py_ssize_t n_cells, float min_posterior
) except -1 nogil:
    accumulator.min_posterior = max(min_posterior, 1e-30)
    accumulator.log_cutoff = min(-logf(min_posterior), 60) + 0.5
    accumulator.cell_sizes.assign(n_cells, 0)
    accumulator.counts.assign(n_cells * gaussians.count, 0)
    accumulator.mirror_sums.assign(gaussians.count, 0)
    accumulator.moments.assign(n_cells * gaussians.count * 2 * gaussians.n_vectors, splat(0))
    accumulator.lanes.assign(BATCH_SIZE * gaussians.n_vectors, splat(0))
    accumulator.rows.assign(BATCH_SIZE * gaussians.n_vectors, splat(0))
    accumulator.pairs.resize(gaussians.n_features * N_GROUPS)
    accumulator.values.resize(gaussians.matrix.n_rows * N_GROUPS)
    accumulator.value_indices.resize(gaussians.count * BATCH_SIZE + LANES)
    accumulator.candidates.resize(gaussians.count)
    accumulator.point_masks.resize(gaussians.count)
    return 0


cdef inline void estimate_log_likelihoods(
    const Gaussians* gaussians, Accumulator* accumulator, float_vec* scales
) noexcept nogil:
    """Fill `accumulator.values` from the 16-bit product, and `scales` with quantization steps."""
    cdef Py_ssize_t n_features = gaussians.n_features, group, i
    cdef int_vec* pairs = accumulator.pairs.data()
    cdef float_vec squared_norms[N_GROUPS]
    cdef float_vec square, factor
    cdef const float_vec* x = accumulator.lanes.data()
    cdef Py_ssize_t stride = gaussians.n_vectors * LANES
    for group in range(N_GROUPS):
        squared_norms[group] = splat(1)
    for i in range(n_features):
        for group in range(N_GROUPS):
            square = x[group * stride + i] * x[group * stride + i]
            squared_norms[group] = squared_norms[group] + fma(square, square, square)
    for group in range(N_GROUPS):
        scales[group] = square_root(squared_norms[group]) * splat(1.0 / <double> VECTOR_NORM)
        factor = splat(1) / scales[group]
        for i in range(n_features):
            pairs[i * N_GROUPS + group] = quantize_pair(x[i], x[i] * x[i], factor)
        x += stride
    multiply_batch(&gaussians.matrix, pairs, scales, accumulator.values.data(), N_GROUPS, 1)


cdef inline Py_ssize_t select_candidates(
    const Gaussians* gaussians, Accumulator* accumulator, const float_vec* scales,
    uint64_t valid_mask,
) noexcept nogil:
    """List the Gaussians and points whose γ may be significant within the estimates' error bounds.

    Return the candidate count.
    """
    cdef const float_vec* estimates = accumulator.values.data()
    cdef const float* row_scales = &gaussians.matrix.scales[0]
    cdef int32_t* candidates = accumulator.candidates.data()
    cdef uint64_t* point_masks = accumulator.point_masks.data()
    cdef float_vec errors[N_GROUPS]
    cdef float_vec thresholds[N_GROUPS]
    cdef Py_ssize_t n_gaussians = gaussians.count, n_candidates = 0, group, k
    cdef uint64_t mask
    for group in range(N_GROUPS):
        errors[group] = scales[group] * splat(compute_error_bound(&gaussians.matrix))
        thresholds[group] = splat(-INFINITY)
    for k in range(n_gaussians):
        for group in range(N_GROUPS):
            thresholds[group] = maximum(
                thresholds[group],
                fma(errors[group], splat(-row_scales[k]), estimates[k * N_GROUPS + group]),
            )
    for group in range(N_GROUPS):
        thresholds[group] = thresholds[group] - splat(accumulator.log_cutoff)
    for k in range(n_gaussians):
        mask = 0
        for group in range(N_GROUPS):
            mask |= (
                thresholds[group]
                <= fma(errors[group], splat(row_scales[k]), estimates[k * N_GROUPS + group])
            ).mask() << group * LANES
        candidates[n_candidates] = k
        point_masks[n_candidates] = mask & valid_mask
        n_candidates += (mask & valid_mask) != 0
    return n_candidates


cdef inline void refine_log_likelihoods(
    const Gaussians* gaussians, Accumulator* accumulator, Py_ssize_t n_candidates
) noexcept nogil:
    """Recompute the candidates' log-likelihoods from z."""
    cdef const float_vec* all_parameters = &gaussians.parameters[0]
    cdef const float_vec* rows = accumulator.rows.data()
    cdef int32_t* indices = accumulator.value_indices.data()
    cdef float* values = <float*> accumulator.values.data()
    cdef const float_vec* parameters
    cdef const float_vec* point
    cdef float_vec square_sums[LANES]
    cdef float squared_norms[LANES]
    cdef float_vec z, square_sum
    cdef Py_ssize_t n_vectors = gaussians.n_vectors, n_indices = 0, block, lane, i
    cdef size_t index
    for i in range(n_candidates):
        n_indices += list_set_bits(
            accumulator.point_masks[i], accumulator.candidates[i] * BATCH_SIZE, indices + n_indices
        )
    for lane in range(LANES):
        indices[n_indices + lane] = indices[0]
    for block in range(count_blocks(n_indices, LANES)):
        for lane in range(LANES):
            index = indices[block * LANES + lane]
            parameters = all_parameters + index // BATCH_SIZE * 2 * n_vectors
            point = rows + index % BATCH_SIZE * n_vectors
            square_sum = splat(0)
            for i in range(n_vectors):
                z = (point[i] - parameters[i]) * parameters[n_vectors + i]
                square_sum = fma(z, z, square_sum)
            square_sums[lane] = square_sum
        store_horizontal_sums(squared_norms, square_sums)
        for lane in range(LANES):
            index = indices[block * LANES + lane]
            values[index] = (
                gaussians.log_peaks[index // BATCH_SIZE] - <float> 0.5 * squared_norms[lane]
            )


cdef inline Py_ssize_t compute_posteriors(
    Accumulator* accumulator, Py_ssize_t n_candidates, uint64_t valid_mask, float* log_likelihoods
) noexcept nogil:
    """Convert the candidates' log-likelihoods to γ, and drop those with γ < `min_posterior`.

    Return the count of remaining candidates. `log_likelihoods` may be NULL.
    """
    cdef float_vec* values = accumulator.values.data()
    cdef int32_t* candidates = accumulator.candidates.data()
    cdef uint64_t* point_masks = accumulator.point_masks.data()
    cdef float_vec* row
    cdef float_vec maxima[N_GROUPS]
    cdef float_vec normalizers[N_GROUPS]
    cdef float_vec value
    cdef float_vec min_log_ratio = splat(-accumulator.log_cutoff)
    cdef float_vec min_posterior = splat(accumulator.min_posterior)
    cdef Py_ssize_t n_remaining = 0, i, k, group
    cdef uint64_t mask
    for group in range(N_GROUPS):
        maxima[group] = splat(-INFINITY)
        normalizers[group] = splat(0)
    for i in range(n_candidates):
        row = values + candidates[i] * N_GROUPS
        for group in range(N_GROUPS):
            maxima[group] = maximum(maxima[group], row[group])
    for i in range(n_candidates):
        row = values + candidates[i] * N_GROUPS
        for group in range(N_GROUPS):
            value = row[group] - maxima[group]
            value = select(min_log_ratio < value, compute_exp2(value * splat(M_LOG2E)), splat(0))
            normalizers[group] = normalizers[group] + value
            row[group] = value
    for group in range(N_GROUPS):
        if log_likelihoods:
            store(log_likelihoods + group * LANES, maxima[group] + log(normalizers[group]))
        normalizers[group] = splat(1) / normalizers[group]
    for i in range(n_candidates):
        k = candidates[i]
        mask = 0
        row = values + k * N_GROUPS
        for group in range(N_GROUPS):
            value = row[group] * normalizers[group]
            row[group] = value
            mask |= (min_posterior <= value).mask() << group * LANES
        candidates[n_remaining] = k
        point_masks[n_remaining] = mask & valid_mask
        n_remaining += (mask & valid_mask) != 0
    return n_remaining


cdef inline inlined_void add_cell_moments(
    const Gaussians* gaussians, Accumulator* accumulator, Py_ssize_t n_candidates, Py_ssize_t cell,
    uint64_t cell_mask, Py_ssize_t start, Py_ssize_t count,
) noexcept nogil:
    """Add to `cell` the moments of vectors [start, start + count) of the points in `cell_mask`.

    `count` must be a constant, so that the sums stay in registers.
    """
    cdef Py_ssize_t n_vectors = gaussians.n_vectors, candidate, k, point, i
    cdef const float_vec* rows = accumulator.rows.data() + start
    cdef const float_vec* parameters
    cdef const float* posteriors
    cdef float_vec* moments
    cdef float_vec first_order[MAX_VECTORS]
    cdef float_vec second_order[MAX_VECTORS]
    cdef float_vec deviation, weighted_deviation
    cdef float posterior_sum, mirror_sum
    cdef uint64_t mask
    for candidate in range(n_candidates):
        k = accumulator.candidates[candidate]
        mask = accumulator.point_masks[candidate] & cell_mask
        parameters = &gaussians.parameters[2 * k * n_vectors + start]
        posteriors = <float*> &accumulator.values[k * N_GROUPS]
        posterior_sum = 0
        mirror_sum = 0
        for i in range(count):
            first_order[i] = second_order[i] = splat(0)
        while mask:
            point = countr_zero(mask)
            mask &= mask - 1
            posterior_sum += posteriors[point]
            mirror_sum += posteriors[point] * accumulator.mirror_signs[point]
            for i in range(count):
                deviation = rows[point * n_vectors + i] - parameters[i]
                weighted_deviation = deviation * splat(posteriors[point])
                first_order[i] = first_order[i] + weighted_deviation
                second_order[i] = fma(weighted_deviation, deviation, second_order[i])
        moments = &accumulator.moments[(cell * gaussians.count + k) * 2 * n_vectors + start]
        for i in range(count):
            moments[i] = fma(first_order[i], parameters[n_vectors + i], moments[i])
            moments[n_vectors + i] = fma(
                second_order[i], parameters[n_vectors + i] * parameters[n_vectors + i],
                moments[n_vectors + i],
            )
        if start == 0:
            accumulator.counts[cell * gaussians.count + k] += posterior_sum
            accumulator.mirror_sums[k] += mirror_sum


cdef inline void add_moments(
    const Gaussians* gaussians, Accumulator* accumulator, Py_ssize_t n_candidates,
    uint64_t pending_mask,
) noexcept nogil:
    """Add the moments of the points in `pending_mask`, one cell at a time."""
    cdef Py_ssize_t start, n_remaining, group, cell
    cdef int_vec cells
    cdef uint64_t cell_mask
    while pending_mask:
        cell = accumulator.cells[countr_zero(pending_mask)]
        cell_mask = 0
        start = 0
        for group in range(N_GROUPS):
            cells = load_ints(accumulator.cells + group * LANES)
            cell_mask |= (cells == splat_int(cell)).mask() << group * LANES
        cell_mask &= pending_mask
        pending_mask ^= cell_mask
        accumulator.cell_sizes[cell] += popcount(cell_mask)
        while start < gaussians.n_vectors:
            n_remaining = gaussians.n_vectors - start
            if n_remaining == 1:
                add_cell_moments(gaussians, accumulator, n_candidates, cell, cell_mask, start, 1)
            elif n_remaining == 2:
                add_cell_moments(gaussians, accumulator, n_candidates, cell, cell_mask, start, 2)
            elif n_remaining == 3:
                add_cell_moments(gaussians, accumulator, n_candidates, cell, cell_mask, start, 3)
            elif n_remaining == 4:
                add_cell_moments(gaussians, accumulator, n_candidates, cell, cell_mask, start, 4)
            elif n_remaining == 5:
                add_cell_moments(gaussians, accumulator, n_candidates, cell, cell_mask, start, 5)
            else:
                add_cell_moments(
                    gaussians, accumulator, n_candidates, cell, cell_mask, start, MAX_VECTORS
                )
            start += MAX_VECTORS


cdef inline void add_batch_approximate(
    const Gaussians* gaussians, Accumulator* accumulator, uint64_t valid_mask
) noexcept nogil:
    """Add the points in `valid_mask` to their cells, using the 16-bit log-likelihoods."""
    cdef float_vec scales[N_GROUPS]
    cdef Py_ssize_t n_candidates, k
    estimate_log_likelihoods(gaussians, accumulator, scales)
    for k in range(gaussians.count):
        accumulator.candidates[k] = k
    n_candidates = compute_posteriors(accumulator, gaussians.count, valid_mask, NULL)
    add_moments(gaussians, accumulator, n_candidates, valid_mask)


cdef inline double add_batch_exact(
    const Gaussians* gaussians, Accumulator* accumulator, Py_ssize_t n_points
) noexcept nogil:
    """Add the first `n_points` points to their cells, and return their total log-likelihood.

    The result is finite only if all points are finite.
    """
    cdef uint64_t valid_mask = ~<uint64_t> 0 >> (BATCH_SIZE - n_points)
    cdef float_vec scales[N_GROUPS]
    cdef float log_likelihoods[BATCH_SIZE]
    cdef double total = 0
    cdef Py_ssize_t n_candidates, point
    estimate_log_likelihoods(gaussians, accumulator, scales)
    n_candidates = select_candidates(gaussians, accumulator, scales, valid_mask)
    refine_log_likelihoods(gaussians, accumulator, n_candidates)
    n_candidates = compute_posteriors(accumulator, n_candidates, valid_mask, log_likelihoods)
    add_moments(gaussians, accumulator, n_candidates, valid_mask)
    for point in range(n_points):
        total += log_likelihoods[point]
    return total
