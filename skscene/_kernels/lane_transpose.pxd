# Transposition between one patch per lane and one patch per row.
#
# Small patches are gathered by transposing their rows. For large regions, which overlap far more,
# an image is split into step × step phase planes: plane (p, q) holds the pixels whose row is p and
# whose column is q, modulo step. The same pixel of consecutive patches is then contiguous in
# memory. Patch (r, c) has slot r * pitch + c; slots with c outside the grid hold no patch.
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    LANES, TILE, count_blocks, float_vec, load_tile, store_tile, tile, transpose,
)


cdef struct PhaseLayout:
    Py_ssize_t step
    Py_ssize_t n_phases
    Py_ssize_t pitch
    Py_ssize_t plane_size
    Py_ssize_t channel_size
    Py_ssize_t n_slots


cdef inline PhaseLayout make_phase_layout(
    Py_ssize_t n_rows, Py_ssize_t n_cols, Py_ssize_t patch_size, Py_ssize_t step
) noexcept nogil:
    """Return the layout of the phase planes for an n_rows × n_cols grid of square patches."""
    cdef PhaseLayout layout
    cdef Py_ssize_t margin = (patch_size - 1) // step
    layout.step = step
    layout.n_phases = min(step, patch_size)
    layout.pitch = n_cols + margin
    layout.plane_size = (n_rows + margin) * layout.pitch + LANES
    layout.channel_size = layout.n_phases * layout.n_phases * layout.plane_size
    layout.n_slots = (n_rows - 1) * layout.pitch + n_cols
    return layout


cdef inline Py_ssize_t compute_pixel_offset(
    const PhaseLayout* layout, Py_ssize_t y, Py_ssize_t x
) noexcept nogil:
    """Return the offset of pixel (y, x) of the patch in slot 0."""
    cdef Py_ssize_t step = layout.step
    return (
        (y % step * layout.n_phases + x % step) * layout.plane_size
        + y // step * layout.pitch + x // step
    )


cdef inline void split_phases(
    const float[:, :, ::1] image, Py_ssize_t top, Py_ssize_t height, const PhaseLayout* layout,
    vector[float]& planes,
) noexcept nogil:
    """Fill `planes` from `height` rows of a (channels, rows, cols) image, starting at `top`."""
    cdef Py_ssize_t channel, y, phase, count, i, step = layout.step
    cdef const float* source
    cdef float* target
    for channel in range(image.shape[0]):
        for phase in range(layout.n_phases):
            count = min(layout.pitch, (image.shape[2] - phase + step - 1) // step)
            for y in range(height):
                if y % step < layout.n_phases:
                    source = &image[channel, top + y, phase]
                    target = &planes[
                        channel * layout.channel_size + compute_pixel_offset(layout, y, phase)
                    ]
                    for i in range(count):
                        target[i] = source[i * step]


cdef inline void find_output_rows(
    float[:, :, ::1] out, Py_ssize_t slot, const PhaseLayout* layout, float* dummy_row,
    float** rows,
) noexcept nogil:
    """Set rows[lane] to the row of `out` for the lane's patch, or to `dummy_row` if it has none."""
    cdef Py_ssize_t lane, row = slot // layout.pitch, col = slot % layout.pitch
    for lane in range(LANES):
        rows[lane] = &out[row, col, 0] if row < out.shape[0] and col < out.shape[1] else dummy_row
        col += 1
        if col == layout.pitch:
            row += 1
            col = 0


cdef inline void transpose_lanes_to_rows(
    const float_vec* vectors, Py_ssize_t count, float_vec scale, float** rows
) noexcept nogil:
    """Set rows[lane][i] = vectors[i][lane] * scale[lane], for i < `count`."""
    cdef const float* values = <const float*> vectors
    cdef tile tiles[TILE]
    cdef tile factor
    cdef Py_ssize_t group, lane, block, start, i
    if count < TILE:
        for lane in range(LANES):
            for i in range(count):
                rows[lane][i] = values[i * LANES + lane] * (<float*> &scale)[lane]
        return
    for group in range(LANES // TILE):
        lane = group * TILE
        factor = load_tile(<float*> &scale + lane)
        for block in range((count + TILE - 1) // TILE):
            start = min(block * TILE, count - TILE)  # the last block overlaps the previous block
            for i in range(TILE):
                tiles[i] = load_tile(values + (start + i) * LANES + lane) * factor
            transpose(tiles, tiles + TILE)
            for i in range(TILE):
                store_tile(rows[lane + i] + start, tiles[i])


cdef inline void transpose_rows_to_lanes(
    const float** rows, Py_ssize_t count, float_vec* vectors
) noexcept nogil:
    """Set vectors[i][lane] = rows[lane][i], for i < `count`, which is a multiple of TILE."""
    cdef float* values = <float*> vectors
    cdef tile tiles[TILE]
    cdef Py_ssize_t group, block, i
    for group in range(LANES // TILE):
        for block in range(count // TILE):
            for i in range(TILE):
                tiles[i] = load_tile(rows[group * TILE + i] + block * TILE)
            transpose(tiles, tiles + TILE)
            for i in range(TILE):
                store_tile(values + (block * TILE + i) * LANES + group * TILE, tiles[i])


cdef inline void gather_patches(
    const float** corners, Py_ssize_t origin, Py_ssize_t pitch, Py_ssize_t patch_size,
    float_vec* pixels,
) noexcept nogil:
    """Gather the square patch at corners[lane] + `origin` into each lane, minus its center pixel.

    The subtraction makes a constant patch exactly zero. `pixels` needs TILE padding vectors.
    Nothing is read before the first pixel of a patch or after its last pixel.
    """
    cdef Py_ssize_t max_start = origin + (patch_size - 1) * pitch + patch_size - TILE
    cdef Py_ssize_t group, block, y, x, i, start, overrun
    cdef const float* sources[TILE]
    cdef float center_values[TILE]
    cdef tile tiles[TILE]
    cdef tile center
    cdef float* target
    for group in range(LANES // TILE):
        for i in range(TILE):
            sources[i] = corners[group * TILE + i]
            center_values[i] = sources[i][origin + patch_size // 2 * (pitch + 1)]
        center = load_tile(center_values)
        for y in range(patch_size):
            # Row y + 1 overwrites the values that are stored past the end of row y.
            for block in range(count_blocks(patch_size, TILE)):
                x = block * TILE
                start = origin + y * pitch + x
                overrun = max(0, start - max_start)
                for i in range(TILE):
                    tiles[i] = load_tile(sources[i] + start - overrun)
                transpose(tiles, tiles + TILE)
                target = <float*> (pixels + y * patch_size + x - overrun) + group * TILE
                if overrun == 0:
                    for i in range(TILE):
                        store_tile(target + i * LANES, tiles[i] - center)
                else:
                    for i in range(TILE):
                        if i >= overrun:
                            store_tile(target + i * LANES, tiles[i] - center)
