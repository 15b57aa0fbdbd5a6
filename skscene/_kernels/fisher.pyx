"""The mixture statistics of a set of points, and their Fisher vector."""
from libc.stdint cimport int32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from skscene._kernels.fisher_vector cimport Statistics, write_normalized_regions
from skscene._kernels.gemm_int16 cimport BATCH_SIZE, N_GROUPS
from skscene._kernels.lane_transpose cimport transpose_rows_to_lanes
from skscene._kernels.mixture cimport (
    Accumulator, Gaussians, add_batch_exact, pack_gaussians, reset_accumulator,
)
from skscene._kernels.simd cimport LANES, count_blocks, float_vec, load_row, prefetch


cdef class Mixture:
    """A Gaussian mixture, packed from the result of `compute_mixture_tables`."""

    cdef Gaussians gaussians
    cdef vector[float_vec] center, scale

    def __init__(self, tables):
        cdef const float[::1] center = tables.center
        cdef const float[::1] scale = tables.scale
        pack_gaussians(&self.gaussians, tables)
        self.center.resize(self.gaussians.n_vectors)
        self.scale.resize(self.gaussians.n_vectors)
        load_row(&center[0], self.gaussians.n_features, self.center.data())
        load_row(&scale[0], self.gaussians.n_features, self.scale.data())

    @property
    def padded_length(self):
        return self.gaussians.n_vectors * LANES

    def accumulate_statistics(
        self, const float[:, ::1] points, const int32_t[::1] cells, const float[::1] mirror_signs,
        float min_posterior, float[:, ::1] counts, float[:, :, :, ::1] moments,
        float[::1] mirror_sums,
    ):
        """Compute the statistics of the points in each cell.

        `counts` has shape (cells, K), and `moments` (cells, K, 2, padded_length). Unless
        `mirror_signs` is None, `mirror_sums` receives Σγ · mirror sign for each Gaussian.
        Return the total log-likelihood, which is not finite if a point is not finite.
        """
        cdef Py_ssize_t n_vectors = self.gaussians.n_vectors
        cdef Py_ssize_t batch, start, n_points, point, group, i
        cdef const float* rows[BATCH_SIZE]
        cdef float_vec* row
        cdef bint has_signs = mirror_signs is not None
        cdef double log_likelihood = 0
        cdef Accumulator accumulator
        with nogil:
            reset_accumulator(&accumulator, &self.gaussians, counts.shape[0], min_posterior)
            for point in range(BATCH_SIZE):
                rows[point] = <float*> &accumulator.rows[point * n_vectors]
            for batch in range(count_blocks(points.shape[0], BATCH_SIZE)):
                start = batch * BATCH_SIZE
                n_points = min(BATCH_SIZE, points.shape[0] - start)
                for point in range(n_points):
                    row = &accumulator.rows[point * n_vectors]
                    load_row(&points[start + point, 0], self.gaussians.n_features, row)
                    if start + BATCH_SIZE + point < points.shape[0]:
                        prefetch(&points[start + BATCH_SIZE + point, 0], points.shape[1])
                    for i in range(n_vectors):
                        row[i] = (row[i] - self.center[i]) * self.scale[i]
                    accumulator.cells[point] = cells[start + point]
                    accumulator.mirror_signs[point] = (
                        mirror_signs[start + point] if has_signs else 0
                    )
                for group in range(N_GROUPS):
                    transpose_rows_to_lanes(
                        rows + group * LANES, n_vectors * LANES,
                        &accumulator.lanes[group * n_vectors * LANES],
                    )
                log_likelihood += add_batch_exact(&self.gaussians, &accumulator, n_points)
            memcpy(
                &mirror_sums[0], accumulator.mirror_sums.data(),
                accumulator.mirror_sums.size() * sizeof(float),
            )
            memcpy(
                &counts[0, 0], accumulator.counts.data(), accumulator.counts.size() * sizeof(float)
            )
            memcpy(
                &moments[0, 0, 0, 0], accumulator.moments.data(),
                accumulator.moments.size() * sizeof(float_vec),
            )
        return log_likelihood


def write_fisher_vector(
    const int32_t[::1] cell_sizes, const float[:, ::1] counts, const float[:, :, :, ::1] moments,
    Py_ssize_t n_features, vector[vector[int32_t]] regions, vector[double] region_weights,
    const double[::1] weights, float power, float norm, float[::1] out,
):
    """Write the Fisher vector for the `counts` and `moments` that `Mixture` computed.

    `cell_sizes` holds the point count of each cell.
    """
    cdef Statistics statistics = Statistics(
        counts.shape[1], n_features, &cell_sizes[0], &counts[0, 0], &moments[0, 0, 0, 0]
    )
    with nogil:
        write_normalized_regions(
            &statistics, regions, region_weights, weights, power, norm, &out[0]
        )
