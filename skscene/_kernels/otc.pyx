"""Oriented Texture Curves on a grid of patches."""
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from skscene._kernels.lane_transpose cimport transpose_lanes_to_rows
from skscene._kernels.otc_curves cimport OtcWorkspace, compute_otc, init_otc_workspace
from skscene._kernels.simd cimport LANES, count_blocks, float_vec


def describe_patches(
    const float[:, :, ::1] image,
    Py_ssize_t top,
    Py_ssize_t step,
    const int32_t[:, :, ::1] strips,
    float h_bin,
    float[:, :, ::1] out,
):
    """Compute the descriptors of the band of patches that starts at pixel row `top`."""
    cdef Py_ssize_t n_rows = out.shape[0], n_cols = out.shape[1], pitch = image.shape[2]
    cdef Py_ssize_t row = 0, col = 0, lane
    cdef vector[float_vec] values = vector[float_vec](out.shape[2])
    cdef const float* corners[LANES]
    cdef float* rows[LANES]
    cdef float_vec scale
    cdef OtcWorkspace otc
    with nogil:
        init_otc_workspace(&otc, strips, image.shape[0], h_bin)
        for _ in range(count_blocks(n_rows * n_cols, LANES)):
            for lane in range(LANES):  # the last patch is repeated in the remaining lanes
                corners[lane] = &image[0, top + row * step, col * step]
                rows[lane] = &out[row, col, 0]
                if col + 1 < n_cols:
                    col += 1
                elif row + 1 < n_rows:
                    row += 1
                    col = 0
            scale = compute_otc(&otc, corners, pitch, image.shape[1] * pitch, values.data())
            transpose_lanes_to_rows(values.data(), otc.n_features, scale, rows)
