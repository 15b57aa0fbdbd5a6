# Oriented Texture Curves, with one patch per lane. Equation numbers refer to the OTC paper.
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from skscene._kernels.lane_transpose cimport gather_patches
from skscene._kernels.simd cimport (
    TILE, absolute, copysign, count_blocks, float_vec, fma, inlined_void, maximum, select, splat,
    square_root,
)
from skscene._kernels.sorting_networks cimport (
    RUN_LENGTH, list_merge_comparators, sort_run, sort_values,
)


cdef struct OtcWorkspace:  # lookup tables and scratch buffers of one thread
    Py_ssize_t patch_size
    Py_ssize_t n_orientations
    Py_ssize_t n_channels
    Py_ssize_t n_features
    float h_bin
    # Orientations are processed in pairs. For each pair, and each strip up to the middle strip:
    vector[int32_t] offsets  # the pair's pixels, interleaved, in bytes from the center of `patch`
    vector[int32_t] ends  # the end index in `offsets`
    vector[float] weights  # 1 / area, for both orientations
    vector[int] comparators
    vector[float_vec] patch
    vector[float_vec] curves


cdef inline int init_otc_workspace(
    OtcWorkspace* otc, const int32_t[:, :, ::1] strips, Py_ssize_t n_channels, float h_bin
) except -1 nogil:
    """Build the lookup tables from `strips`, the table of `otc_strips`, and allocate the buffers.

    Opposite pixels are in opposite strips, so only half of them are listed. Paired orientations
    are 90° apart, so their strips have equal areas. If the orientation count is odd, the areas
    differ, and the shorter list is padded with the center pixel, whose value is 0.
    """
    cdef Py_ssize_t patch_size = strips.shape[1]
    cdef Py_ssize_t middle = patch_size // 2
    cdef Py_ssize_t center = patch_size * patch_size // 2
    cdef Py_ssize_t n_orientations = strips.shape[0]
    cdef Py_ssize_t n_pairs = count_blocks(n_orientations, 2)
    cdef Py_ssize_t pair, strip, j, pixel, area, start, index
    cdef const int32_t* strip_indices
    otc.patch_size = patch_size
    otc.n_orientations = n_orientations
    otc.n_channels = n_channels
    otc.n_features = 1 + n_orientations * (2 * patch_size - 3)
    otc.h_bin = h_bin
    otc.offsets.clear()
    otc.ends.clear()
    otc.weights.clear()
    for pair in range(n_pairs):
        for strip in range(middle + 1):
            start = otc.offsets.size()
            for j in range(2):
                strip_indices = &strips[(pair + j * n_pairs) % n_orientations, 0, 0]
                area = 0
                for pixel in range(patch_size * patch_size if strip < middle else center):
                    if strip_indices[pixel] == strip:
                        index = start + 2 * area
                        area += 1
                        if index == <Py_ssize_t> otc.offsets.size():
                            otc.offsets.resize(index + 2)
                        otc.offsets[index + j] = (pixel - center) * <Py_ssize_t> sizeof(float_vec)
                otc.weights.push_back(1.0 / (area if strip < middle else 2 * area + 1))
            otc.ends.push_back(otc.offsets.size())
    list_merge_comparators(patch_size - 1, otc.comparators)
    otc.patch.resize(patch_size * patch_size + TILE)
    otc.curves.resize((n_channels * n_orientations + 1) * patch_size)
    return 0


cdef inline float_vec load_pixel(const float_vec* center, Py_ssize_t byte_offset) noexcept nogil:
    return (<const float_vec*> (<const char*> center + byte_offset))[0]


cdef inline void compute_curves(const OtcWorkspace* otc, float_vec* curves) noexcept nogil:
    """Compute the mean of each strip of `otc.patch` (Eq. 1). One extra curve may be overwritten."""
    cdef Py_ssize_t patch_size = otc.patch_size
    cdef Py_ssize_t middle = patch_size // 2
    cdef Py_ssize_t n_pairs = count_blocks(otc.n_orientations, 2)
    cdef Py_ssize_t pair, strip, j, offset, end, i = 0
    cdef const float_vec* center = &otc.patch[patch_size * patch_size // 2]
    cdef const int32_t* offsets = otc.offsets.const_data()
    cdef const int32_t* ends = otc.ends.const_data()
    cdef const float* weights = otc.weights.const_data()
    cdef float_vec sums[2]
    cdef float_vec opposite_sums[2]
    cdef float_vec* curve
    for pair in range(n_pairs):
        for strip in range(middle + 1):
            for j in range(2):
                sums[j] = opposite_sums[j] = splat(0)
            end = ends[pair * (middle + 1) + strip]
            while i < end:
                for j in range(2):
                    offset = offsets[i + j]
                    sums[j] = sums[j] + load_pixel(center, offset)
                    opposite_sums[j] = opposite_sums[j] + load_pixel(center, -offset)
                i += 2
            for j in range(2):
                curve = curves + (pair + j * n_pairs) * patch_size
                if strip == middle:
                    curve[middle] = (sums[j] + opposite_sums[j]) * splat(weights[j])
                else:
                    curve[strip] = sums[j] * splat(weights[j])
                    curve[patch_size - 1 - strip] = opposite_sums[j] * splat(weights[j])
            weights += 2


cdef inline float_vec compute_color_gradient(
    const float_vec* curve, Py_ssize_t channel_stride
) noexcept nogil:
    """Return the norm of the RGB difference, with the sign of the gray difference (Eq. 4).

    The gray weights are `pixels.GRAY_WEIGHTS`.
    """
    cdef float_vec red = curve[1] - curve[0]
    cdef float_vec green = curve[channel_stride + 1] - curve[channel_stride]
    cdef float_vec blue = curve[2 * channel_stride + 1] - curve[2 * channel_stride]
    cdef float_vec norm = square_root(fma(blue, blue, fma(green, green, red * red)))
    cdef float_vec gray = fma(blue, splat(0.0721), fma(green, splat(0.7154), red * splat(0.2125)))
    return select(absolute(gray) > splat(0), copysign(norm, gray), splat(0))


cdef inline inlined_void describe_curves(
    const OtcWorkspace* otc, int patch_size, bint in_registers, float_vec* out, float_vec* energy
) noexcept nogil:
    """Write each curve's sorted gradients and curvatures, and add their squares to `energy`.

    `in_registers` requires a constant `patch_size`.
    """
    cdef float_vec registers[2][RUN_LENGTH]
    cdef float_vec* gradients
    cdef float_vec* curvatures
    cdef const float_vec* curve
    cdef float_vec square_sum
    cdef Py_ssize_t theta
    cdef int i
    for theta in range(otc.n_orientations):
        curve = &otc.curves[theta * patch_size]
        gradients = &registers[0][0] if in_registers else out
        curvatures = &registers[1][0] if in_registers else out + patch_size - 1
        if otc.n_channels == 1:
            for i in range(patch_size - 1):
                gradients[i] = curve[i + 1] - curve[i]  # Eq. 2
        else:
            for i in range(patch_size - 1):
                out[i] = compute_color_gradient(curve + i, otc.n_orientations * patch_size)
            for i in range(patch_size - 1):
                gradients[i] = out[i]
        square_sum = gradients[patch_size - 2] * gradients[patch_size - 2]
        for i in range(patch_size - 2):
            curvatures[i] = gradients[i + 1] - gradients[i]  # Eq. 3 and 5
            square_sum = square_sum + fma(curvatures[i], curvatures[i], gradients[i] * gradients[i])
        energy[0] = energy[0] + square_sum
        if in_registers:  # Eq. 7
            sort_run(gradients, patch_size - 1, out)
            sort_run(curvatures, patch_size - 2, out + patch_size - 1)
        else:
            sort_values(gradients, patch_size - 1, otc.comparators)
            sort_values(curvatures, patch_size - 2, otc.comparators)
        out += 2 * patch_size - 3


cdef inline float_vec compute_otc(
    OtcWorkspace* otc, const float** corners, Py_ssize_t pitch, Py_ssize_t channel_stride,
    float_vec* values,
) noexcept nogil:
    """Compute the descriptors of the LANES patches whose top-left pixels are at `corners`.

    Rows are `pitch` floats apart, and channels `channel_stride` floats. `values` receives
    `otc.n_features` vectors. Return their normalization factor (Eq. 8).
    """
    cdef Py_ssize_t patch_size = otc.patch_size, channel
    cdef float_vec energy = splat(otc.h_bin * otc.h_bin)
    for channel in range(otc.n_channels):
        gather_patches(corners, channel * channel_stride, pitch, patch_size, otc.patch.data())
        compute_curves(otc, &otc.curves[channel * otc.n_orientations * patch_size])
    values[0] = splat(otc.h_bin)
    if patch_size == 5:
        describe_curves(otc, 5, True, values + 1, &energy)
    elif patch_size == 9:
        describe_curves(otc, 9, True, values + 1, &energy)
    elif patch_size == 13:
        describe_curves(otc, 13, True, values + 1, &energy)
    elif patch_size == 17:
        describe_curves(otc, 17, True, values + 1, &energy)
    else:
        describe_curves(otc, patch_size, False, values + 1, &energy)
    # The lower limit keeps the descriptor of a constant patch at zero if `h_bin` is 0.
    return splat(1) / square_root(maximum(energy, splat(1e-37)))
