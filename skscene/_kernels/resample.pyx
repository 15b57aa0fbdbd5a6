"""One pass of a separable filter."""
from libc.stdint cimport int32_t

from skscene._kernels.separable_filter cimport filter_plane, view_taps


def filter_columns(
    const float[:, ::1] source, const int32_t[:, ::1] row_indices, const float[:, ::1] weights,
    float[:, ::1] out,
):
    """Compute out[x, i] = Σ_t weights[i, t] · source[row_indices[i, t], x]."""
    with nogil:
        filter_plane(
            &source[0, 0], source.shape[1], view_taps(row_indices, weights), &out[0, 0],
            out.shape[1],
        )
