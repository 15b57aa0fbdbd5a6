"""Reference implementations of the baseline descriptors in float64, from their definitions."""

import itertools

import numpy as np
from scipy import ndimage


def describe_grid(describe_patch, shape, patch_size, step):
    """Call ``describe_patch(y, x)`` with the top-left corner of each patch."""
    rows, cols = (range(0, length - patch_size + 1, step) for length in shape[:2])
    return np.array([[np.ravel(describe_patch(y, x)) for x in cols] for y in rows])


def normalize_l2(vector):
    return vector / (np.linalg.norm(vector) + 1e-12)


def compute_orientation_maps(image, n_bins, period, soft):
    """Return each pixel's gradient magnitude per orientation bin, of shape (H, W, n_bins)."""
    dy, dx = np.gradient(np.atleast_3d(image).astype(float), axis=(0, 1))
    max_channel = np.hypot(dy, dx).argmax(axis=2)[..., None]
    dy = np.take_along_axis(dy, max_channel, 2)
    dx = np.take_along_axis(dx, max_channel, 2)
    bin_position = np.arctan2(dy, dx) / period * n_bins
    if not soft:
        bin_position = np.floor(bin_position + 0.4999)
    bin_offsets = bin_position - np.arange(n_bins)
    circular_distances = np.abs((bin_offsets + n_bins / 2) % n_bins - n_bins / 2)
    return np.hypot(dy, dx) * np.maximum(1 - circular_distances, 0)


def dense_hog(image, patch_size=16, step=16):
    maps = compute_orientation_maps(image, 18, np.pi, soft=True)
    cell_size = patch_size // 2

    def describe_patch(y, x):
        patch = maps[y : y + patch_size, x : x + patch_size]
        return normalize_l2(patch.reshape(2, cell_size, 2, cell_size, 18).sum(axis=(1, 3)))

    return describe_grid(describe_patch, image.shape, patch_size, step)


def dense_hog2x2(image, cell_size=8):
    maps = compute_orientation_maps(image, 18, 2 * np.pi, soft=False)
    maps = np.pad(maps, [(cell_size, cell_size)] * 2 + [(0, 0)], mode="edge")
    axis_weights = []
    for length in image.shape[:2]:
        pixel_positions = (np.arange(-cell_size, length + cell_size) + 0.5) / cell_size - 0.5
        cell_positions = np.arange(length // cell_size)[:, None]
        axis_weights.append(np.maximum(1 - np.abs(pixel_positions - cell_positions), 0))
    signed = 2 * np.einsum("ry,cx,yxb->rcb", *axis_weights, maps, optimize=True)
    unsigned = signed[..., :9] + signed[..., 9:]
    energy = np.pad((unsigned**2).sum(axis=2), 1, mode="edge")
    cells = np.zeros((*signed.shape[:2], 31))
    for row, col in np.ndindex(signed.shape[:2]):
        for block, (i, j) in enumerate(np.ndindex(2, 2)):
            norm = np.sqrt(energy[row + i : row + i + 2, col + j : col + j + 2].sum() + 1e-4)
            clipped = np.minimum(np.r_[signed[row, col], unsigned[row, col]] / norm, 0.2)
            cells[row, col, :27] += clipped / 2
            cells[row, col, 27 + block] = clipped[18:].sum() / np.sqrt(18)
    return describe_grid(lambda row, col: cells[row : row + 2, col : col + 2], cells.shape, 2, 1)


def dense_sift(image, bin_size=4, step=3, root=False, min_contrast=0.005):
    sigma = bin_size / 6
    radius = int(np.ceil(4 * sigma))
    smoothed = ndimage.gaussian_filter(image.astype(float), sigma, mode="nearest", radius=radius)
    maps = compute_orientation_maps(smoothed, 8, 2 * np.pi, soft=True)
    offsets = np.arange(1 - bin_size, bin_size)
    for axis in (0, 1):
        maps = ndimage.convolve1d(maps, 1 - np.abs(offsets) / bin_size, axis=axis, mode="nearest")
    window = [np.exp(-0.5 * ((offsets / bin_size + i - 1.5) / 1.5) ** 2).mean() for i in range(4)]
    bin_centers = bin_size // 2 + bin_size * np.arange(4)

    def describe_patch(y, x):
        bins = maps[np.ix_(y + bin_centers, x + bin_centers)] * np.outer(window, window)[..., None]
        if bins.sum() / (3 * bin_size + 1) ** 2 < min_contrast:
            return np.zeros_like(bins)
        bins = normalize_l2(np.minimum(normalize_l2(bins), 0.2))
        return np.sqrt(bins / bins.sum()) if root else bins

    return describe_grid(describe_patch, image.shape, 4 * bin_size, step)


def dense_color_statistics(image, cell_size=4, step=4):
    image = np.atleast_3d(image).astype(float)
    patch_size = 4 * cell_size

    def describe_patch(y, x):
        patch = image[y : y + patch_size, x : x + patch_size]
        cells = patch.reshape(4, cell_size, 4, cell_size, -1)
        return np.concatenate([cells.mean(axis=(1, 3)), cells.std(axis=(1, 3))], axis=-1)

    return describe_grid(describe_patch, image.shape, patch_size, step)


def dense_self_similarity(image, step=4, radius=40):
    image = np.atleast_3d(image).astype(float)
    image = np.pad(image, [(radius, radius), (radius, radius), (0, 0)], "reflect")
    offsets = range(-radius, radius + 1)
    shifts = [shift for shift in itertools.product(offsets, repeat=2) if shift != (0, 0)]

    def describe_patch(y, x):
        center_patch = image[y + radius :, x + radius :][:5, :5]

        def compute_distance(dy, dx):
            shifted_patch = image[y + radius + dy :, x + radius + dx :][:5, :5]
            return ((shifted_patch - center_patch) ** 2).sum()

        unit_distances = [compute_distance(*shift) for shift in [(0, 1), (1, 0), (0, -1), (-1, 0)]]
        variance = max(150 / 255**2, *unit_distances)
        log_similarities = np.full((3, 10), -np.inf)
        for dy, dx in shifts:
            if dy**2 + dx**2 <= radius**2:
                ring_position = 3 * np.log(np.hypot(dy, dx)) / np.log(radius)
                ring = max(0, int(np.ceil(round(ring_position, 9))) - 1)
                sector = int(round(np.degrees(np.arctan2(dy, dx)), 6) % 360 // 36)
                log_similarity = -compute_distance(dy, dx) / variance
                log_similarities[ring, sector] = max(log_similarities[ring, sector], log_similarity)
        return np.exp(log_similarities - log_similarities.max())

    return describe_grid(describe_patch, image.shape, 2 * radius + 5, step)
