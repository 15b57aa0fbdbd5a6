"""Fisher vectors of images in one call.

Descriptors, projection, posteriors and statistics are computed batch by batch, with one patch per
lane, so the descriptor grid is never stored.
"""
from cpython.object cimport PyObject
from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libcpp.numeric cimport gcd
from libcpp.vector cimport vector

from skscene._kernels.fisher_vector cimport Statistics, apply_signed_power, write_normalized_regions
from skscene._kernels.gemm_int16 cimport (
    BATCH_SIZE, N_GROUPS, VECTOR_NORM, PackedMatrix, multiply_batch, pack_matrix, quantize_pair,
)
from skscene._kernels.lane_transpose cimport gather_patches, transpose_lanes_to_rows
from skscene._kernels.mixture cimport (
    Accumulator, Gaussians, add_batch_approximate, pack_gaussians, reset_accumulator,
)
from skscene._kernels.otc_curves cimport OtcWorkspace, compute_otc, init_otc_workspace
from skscene._kernels.separable_filter cimport Taps, filter_plane, view_taps
from skscene._kernels.sift cimport SIFT_BINS, compute_root_sift, compute_sift_cells
from skscene._kernels.simd cimport (
    LANES, TILE, count_blocks, float_mask, float_vec, fma, int_vec, load, maximum, minimum, select,
    splat, square_root, store,
)

cdef enum:
    OTC
    ROOT_SIFT
    PIXELS

DESCRIPTOR_KINDS = {"otc": OTC, "sift": ROOT_SIFT, "pixels": PIXELS}


cdef struct Level:  # the image at one scale
    Py_ssize_t height
    Py_ssize_t width
    const float* color  # three planes, if a branch needs them
    const float* gray


cdef struct ImageTask:  # an image, its ImagePlan and its output row
    const float* planes
    Py_ssize_t n_planes
    Py_ssize_t height
    Py_ssize_t width
    PyObject* plan
    float* out


cdef struct Grid:
    Py_ssize_t level_index
    Py_ssize_t step
    float scale_coordinate
    const uint8_t* patch_mask  # nonzero for each valid patch; NULL if all are valid


cdef struct Workspace:
    Accumulator accumulator
    OtcWorkspace otc
    vector[float_vec] sift_cells
    vector[float_vec] descriptors  # of one group of LANES patches
    vector[int_vec] pairs  # the quantized descriptors of a batch
    vector[float_vec] points  # (N_GROUPS, coordinates)
    float_vec scales[N_GROUPS]
    float positions[3][BATCH_SIZE]  # row, column and scale coordinates
    Py_ssize_t n_groups
    uint64_t valid_mask


cdef inline int grow_buffer(vector[float_vec]& buffer, Py_ssize_t n_values) except -1 nogil:
    if <Py_ssize_t> buffer.size() * LANES < n_values:
        buffer.resize(count_blocks(n_values, LANES))
    return 0


cdef inline float_vec describe_pixels(
    const float** corners, const Level* level, Py_ssize_t n_channels, Py_ssize_t patch_size,
    float min_norm, float_vec* values,
) noexcept nogil:
    """Write each patch minus its mean to `values`. Return 1 / √(|values|² + min_norm²)."""
    cdef Py_ssize_t area = patch_size * patch_size
    cdef Py_ssize_t plane_size = level.height * level.width
    cdef Py_ssize_t center = patch_size // 2 * (level.width + 1)
    cdef Py_ssize_t channel, lane, i
    cdef float_vec mean = splat(0), square_sum = splat(min_norm * min_norm)
    cdef float offsets[LANES]
    for channel in range(n_channels):
        gather_patches(
            corners, channel * plane_size, level.width, patch_size, values + channel * area
        )
        if channel:  # make the values relative to the center pixel of channel 0
            for lane in range(LANES):
                offsets[lane] = corners[lane][channel * plane_size + center] - corners[lane][center]
            for i in range(channel * area, (channel + 1) * area):
                values[i] = values[i] + load(offsets)
    for i in range(n_channels * area):
        mean = mean + values[i]
    mean = mean * splat(1.0 / (n_channels * area))
    for i in range(n_channels * area):
        values[i] = values[i] - mean
        square_sum = fma(values[i], values[i], square_sum)
    return splat(1) / square_root(maximum(square_sum, splat(1e-37)))


cdef class BranchModel:
    """A descriptor with norm at most 1, its projection and its mixture."""

    cdef int kind
    cdef Py_ssize_t patch_size, n_channels, descriptor_length
    cdef float contrast_floor, clip
    cdef const int32_t[:, :, ::1] strips
    cdef const float[::1] root_weights

    cdef PackedMatrix projection
    cdef Py_ssize_t n_components, n_position_features
    cdef float position_weight, mirror_sign_gain
    cdef const int32_t[:, ::1] sources
    cdef const float[:, ::1] signs, directions
    cdef vector[Py_ssize_t] direction_support  # the coordinates in which a direction is nonzero
    cdef const float[::1] center, scale
    cdef Gaussians gaussians

    cdef vector[double] row_starts, col_starts
    cdef vector[vector[int32_t]] regions
    cdef vector[double] region_weights
    cdef const double[::1] weights
    cdef float min_posterior, power, norm, asymmetry

    def __init__(
        self, *, kind, patch_size, n_channels, contrast_floor, clip=1, strips=None,
        root_weights=None, components, biases, position_weight, sources, signs, directions,
        mirror_sign_gain, tables, weights, min_posterior, cell_starts, regions, region_weights,
        power, norm, asymmetry,
    ):
        """Pack the parameters of one branch.

        `contrast_floor` is the H-bin for OTC, the minimum total weight for SIFT, and the minimum
        norm for pixel patches.
        """
        self.kind = DESCRIPTOR_KINDS[kind]
        self.patch_size = patch_size
        self.n_channels = n_channels
        self.contrast_floor = contrast_floor
        self.clip = clip
        self.strips = strips
        self.root_weights = root_weights

        self.n_components, self.descriptor_length = components.shape
        pack_matrix(&self.projection, components, biases)
        pack_gaussians(&self.gaussians, tables)
        self.n_position_features = len(tables.center) - len(components)
        self.position_weight = position_weight
        self.mirror_sign_gain = mirror_sign_gain
        self.sources = sources
        self.signs = signs
        self.directions = directions
        self.direction_support = directions.any(axis=0).nonzero()[0].tolist()
        self.center = tables.center
        self.scale = tables.scale

        self.row_starts, self.col_starts = cell_starts
        self.regions = regions
        self.region_weights = region_weights
        self.weights = weights
        self.min_posterior = min_posterior
        self.power = power
        self.norm = norm
        self.asymmetry = asymmetry

    cdef float_vec canonicalize_point(self, const float_vec* point, float_vec* out) noexcept nogil:
        """Apply the symmetry transform whose direction has the maximum product with `point`.

        Write the standardized result to `out`, and return the mirror sign, in [-1, 1].
        """
        cdef Py_ssize_t n_transforms = self.sources.shape[0], transform, i
        cdef float_vec product, first_product, max_product, value, mirror_sign
        cdef float_mask is_larger
        cdef const float* center = &self.center[0]
        cdef const float* scale = &self.scale[0]
        cdef const int32_t* sources
        cdef const float* signs
        for transform in range(n_transforms):
            product = splat(0)
            sources = &self.sources[transform, 0]
            signs = &self.signs[transform, 0]
            for i in self.direction_support:
                product = fma(point[i], splat(self.directions[transform, i]), product)
            if transform == 0:
                first_product = max_product = product
            is_larger = product > max_product
            max_product = maximum(product, max_product)
            if transform or n_transforms == 1:
                for i in range(self.gaussians.n_features):
                    value = point[i] if transform <= 1 else out[i]
                    value = select(is_larger, point[sources[i]] * splat(signs[i]), value)
                    if transform == n_transforms - 1:
                        value = (value - splat(center[i])) * splat(scale[i])
                    out[i] = value
        mirror_sign = (first_product - product) * splat(self.mirror_sign_gain)
        return minimum(maximum(mirror_sign, splat(-1)), splat(1))

    cdef void flush_batch(self, Workspace* workspace) noexcept nogil:
        """Project the batch and add it to the statistics."""
        cdef Accumulator* accumulator = &workspace.accumulator
        cdef Py_ssize_t n_vectors = self.gaussians.n_vectors
        cdef Py_ssize_t stride = workspace.points.size() // N_GROUPS
        cdef Py_ssize_t first_axis = 0 if self.position_weight else 2
        cdef Py_ssize_t group, lane, i
        cdef float_vec* point
        cdef float_vec* lanes
        cdef float* rows[LANES]
        multiply_batch(
            &self.projection, workspace.pairs.data(), workspace.scales, workspace.points.data(), 1,
            stride,
        )
        for group in range(workspace.n_groups):
            point = &workspace.points[group * stride]
            lanes = &accumulator.lanes[group * n_vectors * LANES]
            for i in range(self.n_position_features):
                point[self.n_components + i] = load(
                    &workspace.positions[first_axis + i][group * LANES]
                )
            store(&accumulator.mirror_signs[group * LANES], self.canonicalize_point(point, lanes))
            for lane in range(LANES):
                rows[lane] = <float*> &accumulator.rows[(group * LANES + lane) * n_vectors]
            transpose_lanes_to_rows(
                lanes, count_blocks(self.gaussians.n_features, TILE) * TILE, splat(1), rows
            )
        add_batch_approximate(&self.gaussians, accumulator, workspace.valid_mask)
        workspace.n_groups = workspace.valid_mask = 0

    cdef void add_group(
        self, Workspace* workspace, const Level* level, const float** corners, Py_ssize_t count,
        Py_ssize_t row_spacing, Py_ssize_t col_spacing,
    ) noexcept nogil:
        """Compute the descriptors of `count` patches and append them to the batch."""
        cdef float_vec* values = workspace.descriptors.data()
        cdef int_vec* pairs = workspace.pairs.data() + workspace.n_groups
        cdef float_vec factor
        cdef Py_ssize_t i
        for i in range(count, LANES):
            corners[i] = corners[0]
        if self.kind == OTC:
            factor = compute_otc(
                &workspace.otc, corners, level.width, level.height * level.width, values
            )
        elif self.kind == ROOT_SIFT:
            factor = compute_root_sift(
                corners, row_spacing, col_spacing, &self.root_weights[0], self.contrast_floor,
                self.clip, values,
            )
        else:
            factor = describe_pixels(
                corners, level, self.n_channels, self.patch_size, self.contrast_floor, values
            )
        values[self.descriptor_length] = splat(0)  # pads the last pair if the length is odd
        factor = factor * splat(VECTOR_NORM)
        for i in range(self.projection.n_pairs):
            pairs[i * N_GROUPS] = quantize_pair(values[2 * i], values[2 * i + 1], factor)
        workspace.valid_mask |= ((<uint64_t> 1 << count) - 1) << workspace.n_groups * LANES
        workspace.n_groups += 1
        if workspace.n_groups == N_GROUPS:
            self.flush_batch(workspace)

    cdef int add_grid(
        self, Workspace* workspace, const Level* level, const Grid* grid
    ) except -1 nogil:
        cdef Py_ssize_t n_rows = (level.height - self.patch_size) // grid.step + 1
        cdef Py_ssize_t n_cols = (level.width - self.patch_size) // grid.step + 1
        cdef Py_ssize_t row_step = grid.step * level.width, col_step = grid.step
        cdef Py_ssize_t bin_size = self.patch_size // 4, pitch = 1, n_cell_rows, n_cell_cols
        cdef Py_ssize_t row_spacing = 0, col_spacing = 0, count = 0, row, col, slot, row_cell
        cdef const float* origin = level.gray if self.n_channels == 1 else level.color
        cdef const float* corners[LANES]
        cdef vector[float] col_positions = vector[float](n_cols)
        cdef vector[int32_t] col_cells = vector[int32_t](n_cols)
        cdef float row_position
        if self.kind == ROOT_SIFT:
            pitch = gcd(bin_size, grid.step)
            n_cell_rows = ((n_rows - 1) * grid.step + 3 * bin_size) // pitch + 1
            n_cell_cols = ((n_cols - 1) * grid.step + 3 * bin_size) // pitch + 1
            grow_buffer(workspace.sift_cells, n_cell_rows * n_cell_cols * SIFT_BINS + LANES)
            compute_sift_cells(
                origin, level.height, level.width, bin_size, 0, pitch, n_cell_rows, n_cell_cols,
                True, <float*> workspace.sift_cells.data(),
            )
            origin = <float*> workspace.sift_cells.data()
            col_step = grid.step // pitch * SIFT_BINS
            col_spacing = bin_size // pitch * SIFT_BINS
            row_step = col_step * n_cell_cols
            row_spacing = col_spacing * n_cell_cols
        for col in range(n_cols):
            col_positions[col] = self.position_weight * ((col + 0.5) / n_cols - 0.5)
            col_cells[col] = find_cell((col + 0.5) / n_cols, self.col_starts)
        for row in range(n_rows):
            row_position = self.position_weight * ((row + 0.5) / n_rows - 0.5)
            row_cell = find_cell((row + 0.5) / n_rows, self.row_starts) * self.col_starts.size()
            for col in range(n_cols):
                if grid.patch_mask == NULL or grid.patch_mask[row * n_cols + col]:
                    slot = workspace.n_groups * LANES + count
                    workspace.positions[0][slot] = row_position
                    workspace.positions[1][slot] = col_positions[col]
                    workspace.positions[2][slot] = grid.scale_coordinate
                    workspace.accumulator.cells[slot] = row_cell + col_cells[col]
                    corners[count] = origin + row * row_step + col * col_step
                    count += 1
                    if count == LANES:
                        self.add_group(workspace, level, corners, count, row_spacing, col_spacing)
                        count = 0
        if count:
            self.add_group(workspace, level, corners, count, row_spacing, col_spacing)
        return 0

    cdef Py_ssize_t encode_grids(
        self, Workspace* workspace, const Level* levels, const vector[Grid]& grids, float* out
    ) except -1 nogil:
        """Write the Fisher vector of the patches of `grids` to `out`. Return the patch count."""
        cdef Accumulator* accumulator = &workspace.accumulator
        cdef Py_ssize_t n_patches = 0, i
        cdef double squared_norm
        cdef float scale
        reset_accumulator(
            accumulator, &self.gaussians, self.row_starts.size() * self.col_starts.size(),
            self.min_posterior,
        )
        if self.kind == OTC:
            init_otc_workspace(&workspace.otc, self.strips, self.n_channels, self.contrast_floor)
        workspace.descriptors.resize(self.descriptor_length + TILE)
        workspace.pairs.resize(self.projection.n_pairs * N_GROUPS)
        workspace.points.resize(N_GROUPS * (self.projection.n_rows + 3))
        workspace.n_groups = workspace.valid_mask = 0
        for i in range(N_GROUPS):
            workspace.scales[i] = splat(1.0 / <double> VECTOR_NORM)
        for i in range(<Py_ssize_t> grids.size()):
            self.add_grid(workspace, &levels[grids[i].level_index], &grids[i])
        if workspace.n_groups:
            self.flush_batch(workspace)
        cdef Statistics statistics = Statistics(
            self.gaussians.count, self.gaussians.n_features, accumulator.cell_sizes.data(),
            accumulator.counts.data(), <float*> accumulator.moments.data(),
        )
        write_normalized_regions(
            &statistics, self.regions, self.region_weights, self.weights, self.power, self.norm, out
        )
        for i in range(<Py_ssize_t> accumulator.cell_sizes.size()):
            n_patches += accumulator.cell_sizes[i]
        if self.asymmetry and n_patches:
            out += self.regions.size() * 2 * statistics.n_gaussians * statistics.n_features
            for i in range(statistics.n_gaussians):
                out[i] = accumulator.mirror_sums[i] / (n_patches * sqrt(self.weights[i]))
            squared_norm = apply_signed_power(out, statistics.n_gaussians, self.power)
            scale = self.asymmetry / sqrt(max(1, squared_norm))
            for i in range(statistics.n_gaussians):
                out[i] *= scale
        return n_patches


cdef inline Py_ssize_t find_cell(double fraction, const vector[double]& starts) noexcept nogil:
    """Return the index of the cell that contains `fraction`. A cell includes its start."""
    cdef size_t cell = 0
    while cell + 1 < starts.size() and starts[cell + 1] < fraction + 1e-9:
        cell += 1
    return cell


cdef inline void convert_to_gray(const float* color, Py_ssize_t area, float* gray) noexcept nogil:
    """Convert three planes to gray with the formula of `pixels.to_gray`."""
    cdef Py_ssize_t i
    for i in range(area):
        gray[i] = (
            color[area + i] + <float> 0.2125 * (color[i] - color[area + i])
            + <float> 0.0721 * (color[2 * area + i] - color[area + i])
        )


cdef class ImagePlan:
    """The scales and patch grids for images of one shape. Instances are thread-safe."""

    cdef object references  # keeps the targets of the raw pointers alive
    cdef vector[Taps] row_taps, col_taps
    cdef vector[bint] needs_color, needs_gray
    cdef vector[PyObject*] branches
    cdef vector[vector[Grid]] grids
    cdef vector[Py_ssize_t] output_offsets

    def __init__(self, level_taps, branches, grids, output_offsets):
        """Store the (row taps, column taps) of each level, and the grids and offset of each branch.

        A grid is (level index, step, scale coordinate, mask of valid patches or None).
        """
        cdef const uint8_t[:, ::1] patch_mask
        cdef BranchModel branch
        self.references = (level_taps, branches, grids)
        self.output_offsets = output_offsets
        for (row_sources, row_weights), (col_sources, col_weights) in level_taps:
            self.row_taps.push_back(view_taps(row_sources, row_weights))
            self.col_taps.push_back(view_taps(col_sources, col_weights))
        self.needs_color.resize(len(level_taps))
        self.needs_gray.resize(len(level_taps))
        for branch, branch_grids in zip(branches, grids):
            self.branches.push_back(<PyObject*> branch)
            self.grids.resize(self.branches.size())
            for level_index, step, scale_coordinate, patch_mask in branch_grids:
                self.grids.back().push_back(Grid(level_index, step, scale_coordinate, NULL))
                if patch_mask is not None:
                    self.grids.back().back().patch_mask = &patch_mask[0, 0]
                if branch.n_channels == 1:
                    self.needs_gray[level_index] = True
                else:
                    self.needs_color[level_index] = True

    cdef int make_levels(
        self, const ImageTask& task, vector[float_vec]& buffer, vector[Level]& levels
    ) except -1 nogil:
        """Resize the image to each level. New planes are stored in `buffer`."""
        cdef Py_ssize_t height = task.height, width = task.width, area = height * width
        cdef Py_ssize_t n_values = area * (task.n_planes == 3), max_height = 0
        cdef Py_ssize_t n_planes, level_area, i, channel
        cdef const float* color = task.planes
        cdef const float* gray = color
        cdef const float* source
        cdef Level level
        for i in range(<Py_ssize_t> self.row_taps.size()):
            level = Level(self.row_taps[i].n_outputs, self.col_taps[i].n_outputs, NULL, NULL)
            if level.height != height or level.width != width:
                max_height = max(max_height, level.height)
                n_values += (3 * self.needs_color[i] + 1) * level.height * level.width
        grow_buffer(buffer, n_values + max_height * width)
        cdef float* intermediate = <float*> buffer.data()
        cdef float* next_plane = intermediate + max_height * width
        if task.n_planes == 3:
            convert_to_gray(color, area, next_plane)
            gray = next_plane
            next_plane += area
        for i in range(<Py_ssize_t> self.row_taps.size()):
            level = Level(self.row_taps[i].n_outputs, self.col_taps[i].n_outputs, color, gray)
            level_area = level.height * level.width
            if level.height != height or level.width != width:
                if self.needs_color[i]:
                    n_planes = 3
                    source = color
                else:
                    n_planes = 1
                    source = gray
                level.color = level.gray = next_plane
                for channel in range(n_planes):
                    filter_plane(
                        source + channel * area, width, self.row_taps[i], intermediate, level.height
                    )
                    filter_plane(
                        intermediate, level.height, self.col_taps[i], next_plane, level.width
                    )
                    next_plane += level_area
                if n_planes == 3 and self.needs_gray[i]:
                    convert_to_gray(level.color, level_area, next_plane)
                    level.gray = next_plane
                    next_plane += level_area
            levels.push_back(level)
        return 0

    cdef int encode_image(self, const ImageTask& task) except -1 nogil:
        """Write the vector of each branch. Return 0 if a branch has no valid patch, else 1."""
        cdef vector[float_vec] buffer
        cdef vector[Level] levels
        cdef Workspace workspace
        cdef bint is_complete = True
        cdef Py_ssize_t n_patches
        cdef size_t i
        self.make_levels(task, buffer, levels)
        for i in range(self.branches.size()):
            n_patches = (<BranchModel> self.branches[i]).encode_grids(
                &workspace, levels.data(), self.grids[i], task.out + self.output_offsets[i]
            )
            is_complete &= n_patches > 0
        return is_complete


def encode_images(list plans, list images, float[:, ::1] out):
    """Encode images[i] with plans[i] into out[i]. Return False if a branch has no valid patch."""
    cdef const float[:, :, ::1] planes
    cdef vector[ImageTask] tasks
    cdef bint is_complete = True
    cdef ImagePlan plan
    cdef size_t i
    for plan, planes in zip(plans, images):
        tasks.push_back(
            ImageTask(
                &planes[0, 0, 0], planes.shape[0], planes.shape[1], planes.shape[2],
                <PyObject*> plan, &out[tasks.size(), 0],
            )
        )
    with nogil:
        for i in range(tasks.size()):
            is_complete &= (<ImagePlan> tasks[i].plan).encode_image(tasks[i])
    return is_complete
