# The normalized Fisher vector of an image, from the mixture statistics of its cells.
from libc.math cimport sqrt, sqrtf
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from skscene._kernels.fast_power cimport compute_signed_power
from skscene._kernels.simd cimport (
    LANES, absolute, copysign, count_blocks, float_vec, fma, load, load_partial, reduce_add, splat,
    square_root, store_partial,
)


cdef struct Statistics:
    Py_ssize_t n_gaussians
    Py_ssize_t n_features
    const int32_t* cell_sizes  # (cells)
    const float* counts  # (cells, Gaussians)
    const float* moments  # (cells, Gaussians, 2, n_features padded to a multiple of LANES)


cdef inline void write_region(
    const Statistics* statistics, const vector[int32_t]& cells, const double[::1] weights,
    float* out,
) noexcept nogil:
    """Write mean(γ z) / √w for each Gaussian, then mean(γ (z² - 1)) / √(2 w)."""
    cdef Py_ssize_t n_gaussians = statistics.n_gaussians, n_features = statistics.n_features
    cdef Py_ssize_t n_vectors = count_blocks(n_features, LANES), n_points = 0, k, i
    cdef size_t j
    cdef const float* moments
    cdef float count, scale
    cdef float_vec first_order, second_order
    for j in range(cells.size()):
        n_points += statistics.cell_sizes[cells[j]]
    for k in range(n_gaussians):
        count = 0
        scale = 1 / (max(n_points, 1) * sqrt(weights[k]))
        for j in range(cells.size()):
            count += statistics.counts[cells[j] * n_gaussians + k]
        for i in range(n_vectors):
            first_order = splat(0)
            second_order = splat(-count)
            for j in range(cells.size()):
                moments = (
                    statistics.moments + ((cells[j] * n_gaussians + k) * 2 * n_vectors + i) * LANES
                )
                first_order = first_order + load(moments)
                second_order = second_order + load(moments + n_vectors * LANES)
            store_partial(
                out + k * n_features + i * LANES, first_order * splat(scale), n_features - i * LANES
            )
            store_partial(
                out + (n_gaussians + k) * n_features + i * LANES,
                second_order * splat(scale * sqrtf(0.5)), n_features - i * LANES,
            )


cdef inline double apply_signed_power(float* values, Py_ssize_t count, float power) noexcept nogil:
    """Apply the signed power in place, and return the squared norm of the result."""
    cdef float_vec value, square_sum = splat(0)
    cdef Py_ssize_t i
    for i in range(count_blocks(count, LANES)):
        value = load_partial(values + i * LANES, count - i * LANES)
        if power == 0.5:
            value = copysign(square_root(absolute(value)), value)
        elif power != 1:
            value = compute_signed_power(value, power)
        store_partial(values + i * LANES, value, count - i * LANES)
        square_sum = fma(value, value, square_sum)
    return reduce_add(square_sum)


cdef inline int write_normalized_regions(
    const Statistics* statistics, const vector[vector[int32_t]]& regions,
    const vector[double]& region_weights, const double[::1] weights, float power, float norm,
    float* out,
) except -1 nogil:
    """Write the Fisher vector of each of `regions`, which are lists of cell indices.

    Unless `norm` is 0, norm² is divided among the nonzero regions in proportion to
    `region_weights`.
    """
    cdef Py_ssize_t region_length = 2 * statistics.n_gaussians * statistics.n_features, region, i
    cdef double total_weight = 0
    cdef vector[double] squared_norms
    cdef float scale
    for region in range(<Py_ssize_t> regions.size()):
        write_region(statistics, regions[region], weights, out + region * region_length)
        squared_norms.push_back(
            apply_signed_power(out + region * region_length, region_length, power)
        )
        total_weight += region_weights[region] if squared_norms[region] > 0 else 0
    for region in range(<Py_ssize_t> regions.size()):
        if norm and squared_norms[region] > 0:
            scale = norm * sqrt(region_weights[region] / (squared_norms[region] * total_weight))
            for i in range(region * region_length, (region + 1) * region_length):
                out[i] *= scale
    return 0
