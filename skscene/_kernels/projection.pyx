"""Centering and linear projection of row vectors."""
from libc.string cimport memcpy
from libcpp.vector cimport vector

from skscene._kernels.gemm_float32 cimport count_row_vectors, multiply_rows, pack_panels
from skscene._kernels.simd cimport LANES, count_blocks, float_vec, load_row, reduce_add, splat

import numpy as np


def project_points(
    const float[:, ::1] points, const float[::1] mean, const float[:, ::1] components,
    float[:, :] out,
):
    """Compute out = (points - mean) @ components.T. Return False if a value is not finite.

    Each row of `out` must be contiguous.
    """
    cdef Py_ssize_t n_features = points.shape[1]
    cdef Py_ssize_t n_vectors = count_blocks(n_features, LANES)
    cdef Py_ssize_t n_out_vectors = count_row_vectors(components.shape[0])
    cdef Py_ssize_t block, n_rows, lane, i
    cdef vector[float_vec] panels
    cdef vector[float_vec] center = vector[float_vec](n_vectors)
    cdef vector[float_vec] rows = vector[float_vec](LANES * n_vectors, splat(0))
    cdef vector[float_vec] products = vector[float_vec](LANES * n_out_vectors)
    cdef float_vec nan_accumulator = splat(0)
    pack_panels(components, np.zeros(components.shape[0], np.float32), 0, panels)
    with nogil:
        load_row(&mean[0], n_features, center.data())
        for block in range(count_blocks(points.shape[0], LANES)):
            n_rows = min(LANES, points.shape[0] - block * LANES)
            for lane in range(n_rows):
                load_row(&points[block * LANES + lane, 0], n_features, &rows[lane * n_vectors])
                for i in range(n_vectors):
                    rows[lane * n_vectors + i] = rows[lane * n_vectors + i] - center[i]
            multiply_rows(
                <float*> rows.data(), n_vectors * LANES, n_features, panels.data(), n_out_vectors,
                products.data(),
            )
            for lane in range(n_rows):
                nan_accumulator = nan_accumulator + products[lane * n_out_vectors] * splat(0)
                memcpy(
                    &out[block * LANES + lane, 0], &products[lane * n_out_vectors],
                    out.shape[1] * sizeof(float),
                )
    return reduce_add(nan_accumulator) == 0
