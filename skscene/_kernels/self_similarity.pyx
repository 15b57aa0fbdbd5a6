"""Local self-similarity (Shechtman and Irani, CVPR 2007), with one region per lane."""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from skscene._kernels.lane_transpose cimport (
    PhaseLayout, compute_pixel_offset, find_output_rows, make_phase_layout, split_phases,
    transpose_lanes_to_rows,
)
from skscene._kernels.simd cimport (
    LANES, count_blocks, exp, float_vec, fma, load, maximum, minimum, splat,
)

cdef enum:
    SHIFTS_PER_BATCH = 8  # shifts that reuse each load of the central patch

SHIFT_BATCH_SIZE = SHIFTS_PER_BATCH


cdef inline void sum_squared_differences(
    const float* origin, const Py_ssize_t* offsets, const float_vec* central_patch,
    const Py_ssize_t* pixel_indices, Py_ssize_t n_pixels, const int32_t* corners, float_vec* out,
) noexcept nogil:
    cdef float_vec sums[SHIFTS_PER_BATCH]
    cdef float_vec difference
    cdef Py_ssize_t i, j
    for j in range(SHIFTS_PER_BATCH):
        sums[j] = splat(0)
    for i in range(n_pixels):
        for j in range(SHIFTS_PER_BATCH):
            difference = load(origin + offsets[corners[j] + pixel_indices[i]]) - central_patch[i]
            sums[j] = fma(difference, difference, sums[j])
    for j in range(SHIFTS_PER_BATCH):
        out[j] = sums[j]


def describe_regions(
    const float[:, :, ::1] image,
    Py_ssize_t top,
    Py_ssize_t step,
    Py_ssize_t region_size,
    Py_ssize_t patch_size,
    const int32_t[::1] corners,
    const int32_t[::1] segment_ends,
    float noise_variance,
    float[:, :, ::1] out,
):
    """Compute the descriptors of the band of square regions that starts at pixel row `top`.

    `corners` lists the shifted patches as row · region_size + col, in segments that end at
    `segment_ends` and are padded to multiples of SHIFT_BATCH_SIZE. The first segment holds the
    smallest shifts, which determine the variance. Each later segment holds the shifts of one bin.
    """
    cdef Py_ssize_t n_channels = image.shape[0], n_bins = out.shape[2]
    cdef Py_ssize_t region_area = region_size * region_size
    cdef Py_ssize_t patch_area = patch_size * patch_size
    cdef Py_ssize_t n_pixels = n_channels * patch_area
    cdef Py_ssize_t central_corner = (region_size - patch_size) // 2 * (region_size + 1)
    cdef Py_ssize_t slot = 0, segment, shift, i
    cdef PhaseLayout layout = make_phase_layout(out.shape[0], out.shape[1], region_size, step)
    cdef vector[float] planes = vector[float](n_channels * layout.channel_size)
    cdef vector[float] dummy_row = vector[float](n_bins)
    cdef vector[Py_ssize_t] offsets = vector[Py_ssize_t](n_channels * region_area)
    cdef vector[Py_ssize_t] pixel_indices = vector[Py_ssize_t](n_pixels)
    cdef vector[float_vec] central_patch = vector[float_vec](n_pixels)
    cdef vector[float_vec] bins = vector[float_vec](n_bins)
    cdef float_vec distances[SHIFTS_PER_BATCH]
    cdef float_vec variance, segment_min, global_min
    cdef float* rows[LANES]
    cdef const float* origin

    with nogil:
        split_phases(image, top, (out.shape[0] - 1) * step + region_size, &layout, planes)
        for i in range(n_channels * region_area):
            offsets[i] = i // region_area * layout.channel_size + compute_pixel_offset(
                &layout, i % region_area // region_size, i % region_size
            )
        for i in range(n_pixels):
            pixel_indices[i] = (
                i // patch_area * region_area
                + i % patch_area // patch_size * region_size
                + i % patch_size
            )

        while slot < layout.n_slots:
            origin = &planes[slot]
            for i in range(n_pixels):
                central_patch[i] = load(origin + offsets[central_corner + pixel_indices[i]])
            shift = 0
            variance = splat(noise_variance)
            global_min = splat(INFINITY)
            for segment in range(n_bins + 1):
                segment_min = splat(INFINITY)
                while shift < segment_ends[segment]:
                    sum_squared_differences(
                        origin, offsets.data(), central_patch.data(), pixel_indices.data(),
                        n_pixels, &corners[shift], distances,
                    )
                    shift += SHIFTS_PER_BATCH
                    for i in range(SHIFTS_PER_BATCH):
                        segment_min = minimum(segment_min, distances[i])
                        if segment == 0:
                            variance = maximum(variance, distances[i])
                if segment:
                    bins[segment - 1] = segment_min
                    global_min = minimum(global_min, segment_min)
            for i in range(n_bins):  # exp(-distance / variance), divided by its maximum
                bins[i] = exp((global_min - bins[i]) / variance)
            find_output_rows(out, slot, &layout, dummy_row.data(), rows)
            transpose_lanes_to_rows(bins.data(), n_bins, splat(1), rows)
            slot += LANES
            if slot % layout.pitch >= out.shape[1]:  # past the last region of the row
                slot = count_blocks(slot, layout.pitch) * layout.pitch
