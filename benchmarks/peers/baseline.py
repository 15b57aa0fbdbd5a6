"""Our fastest implementations of skscene's algorithms in NumPy, SciPy, faiss and scikit-learn.

A function that has a counterpart in skscene has the same name.
"""

import functools
import time
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import linalg, ndimage, sparse
from sklearn.svm import SVC

from skscene.feature import otc_strips
from skscene.latent._optimizer import make_initial_codes, solve_label_regression

_N_ORIENTATIONS = 8
_H_BIN = 0.05
_LUMINANCE_WEIGHTS = np.float32([0.2125, 0.7154, 0.0721])
_OTC_LENGTH = 185
_N_WORDS = 1000


@functools.cache
def _make_strip_matrix(patch_size):
    """Return the matrix that maps a flattened patch to the mean of each of its strips."""
    strip_indices = otc_strips(patch_size).reshape(_N_ORIENTATIONS, 1, -1)
    is_in_strip = strip_indices == np.arange(patch_size)[:, None]
    weights = is_in_strip / is_in_strip.sum(axis=2, keepdims=True)
    return np.ascontiguousarray(weights.reshape(_N_ORIENTATIONS * patch_size, -1).T, np.float32)


def dense_otc(image, patch_size=13):
    planes = np.moveaxis(np.atleast_3d(image), 2, 0)
    patches = sliding_window_view(planes, (patch_size, patch_size), (1, 2))[:, ::3, ::3]
    n_channels, rows, cols = patches.shape[:3]
    curves = patches.reshape(-1, patch_size**2) @ _make_strip_matrix(patch_size)
    differences = np.diff(curves.reshape(n_channels, rows, cols, _N_ORIENTATIONS, patch_size))
    gradients = differences[0]
    if n_channels == 3:
        signs = np.sign(np.tensordot(_LUMINANCE_WEIGHTS, differences, 1))
        gradients = signs * np.sqrt(np.einsum("c...,c...->...", differences, differences))
    n_features = 1 + _N_ORIENTATIONS * (2 * patch_size - 3)
    grid = np.full((rows, cols, n_features), _H_BIN, np.float32)
    blocks = grid[..., 1:].reshape(rows, cols, _N_ORIENTATIONS, -1)
    blocks[..., : patch_size - 1] = np.sort(gradients)
    blocks[..., patch_size - 1 :] = np.sort(np.diff(gradients))
    grid /= np.sqrt(np.einsum("...i,...i->...", grid, grid))[..., None]
    return grid


def dense_self_similarity(image, step=4, radius=40, noise_variance=150 / 255**2):
    height, width = image.shape
    padded = np.pad(image, radius, "reflect")

    # Assign each offset to one of 3 × 10 log-polar bins.
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    distances = np.hypot(y, x)
    rings = np.searchsorted(radius ** (np.arange(1, 4) / 3) + 1e-9, distances)
    sectors = (np.floor(np.arctan2(y, x) / (2 * np.pi) * 10 + 1e-9) % 10).astype(int)
    bins = rings * 10 + sectors

    # The sums of squared differences (SSD) are over patches of 5 × 5 pixels.
    grid_shape = (height - 5) // step + 1, (width - 5) // step + 1
    min_ssd = np.full((30, *grid_shape), np.inf, np.float32)
    variance = np.full(grid_shape, noise_variance, np.float32)
    for row, col in np.argwhere((distances > 0) & (rings < 3)):
        squares = np.square(padded[row : row + height, col : col + width] - image)
        row_means = ndimage.uniform_filter1d(squares, 5, axis=1)[:, 2:-2:step]
        ssd = 25 * ndimage.uniform_filter1d(row_means, 5, axis=0)[2:-2:step]
        bin_min_ssd = min_ssd[bins[row, col]]
        np.minimum(bin_min_ssd, ssd, out=bin_min_ssd)
        if distances[row, col] == 1:
            np.maximum(variance, ssd, out=variance)
    return np.moveaxis(np.exp((min_ssd.min(axis=0) - min_ssd) / variance), 0, -1)


def assign_words(descriptors, vocabulary):
    """Return the index of the nearest word to each descriptor, by L1 distance."""
    import faiss

    index = faiss.IndexFlat(vocabulary.shape[1], faiss.METRIC_L1)
    index.add(vocabulary)
    _, word_indices = index.search(descriptors, 1)
    return word_indices[:, 0]


def intersection_kernel(X, Y):
    import faiss

    # min(x, y) = (x + y - |x - y|) / 2
    distances = faiss.pairwise_distances(X, Y, faiss.METRIC_L1)
    return (X.sum(axis=1)[:, None] + Y.sum(axis=1) - distances) / 2


def _compute_otc_grid(path):
    with Image.open(path) as image:
        scale = min(1, 300 / np.sqrt(image.width * image.height))
        resized = image.convert("L").resize([int(length * scale) for length in image.size])
    return dense_otc(np.asarray(resized) / np.float32(255))


def _learn_vocabulary(paths):
    """Run 12 iterations of k-medians on 100,000 descriptors from at most 500 of `paths`."""
    rng = np.random.default_rng(0)
    sampled_paths = rng.permutation(paths)[:500]
    n_per_image = 100_000 // len(sampled_paths)
    grids = map(_compute_otc_grid, sampled_paths)
    sample = np.concatenate(
        [rng.choice(grid.reshape(-1, _OTC_LENGTH), n_per_image) for grid in grids]
    )
    vocabulary = rng.choice(sample, _N_WORDS, replace=False)
    for _ in range(12):
        word_indices = assign_words(sample, vocabulary)
        for word_index in np.unique(word_indices):
            vocabulary[word_index] = np.median(sample[word_indices == word_index], axis=0)
    return vocabulary


def _encode_pyramid(path, vocabulary):
    grid = _compute_otc_grid(path)
    word_indices = assign_words(grid.reshape(-1, _OTC_LENGTH), vocabulary)
    n_rows, n_cols = grid.shape[:2]
    rows, cols = np.indices((n_rows, n_cols))
    histograms = []
    for cells_per_axis, weight in [(1, 0.25), (2, 0.25), (4, 0.5)]:
        cell_rows = rows * cells_per_axis // n_rows
        cell_cols = cols * cells_per_axis // n_cols
        cell_indices = (cell_rows * cells_per_axis + cell_cols).ravel()
        n_bins = cells_per_axis**2 * _N_WORDS
        counts = np.bincount(cell_indices * _N_WORDS + word_indices, minlength=n_bins)
        histograms.append(weight * counts)
    return np.concatenate(histograms, dtype=np.float32) / len(word_indices)


def fit_predict_otc(train_paths, train_labels, test_paths):
    """Train the OTC paper's classifier, and return its labels for `test_paths`."""
    vocabulary = _learn_vocabulary(train_paths)
    X_train = np.array([_encode_pyramid(path, vocabulary) for path in train_paths])
    X_test = np.array([_encode_pyramid(path, vocabulary) for path in test_paths])
    train_kernel = intersection_kernel(X_train, X_train)
    test_kernel = intersection_kernel(X_test, X_train)
    classes = np.unique(train_labels)
    scores = []
    for label in classes:
        model = SVC(C=10, kernel="precomputed").fit(train_kernel, train_labels == label)
        scores.append(model.decision_function(test_kernel))
    return classes[np.argmax(scores, axis=0)]


class _ClosedFormSolution(NamedTuple):
    objective: float
    predicted_codes: np.ndarray
    W: np.ndarray
    q: np.ndarray


def fit_srlsr(
    grids, targets, target_objective, timeout, m=20, gamma_f=0.5, gamma_g=0.5, gamma_z=0.005, mu=0.1
):
    """Run the SR-LSR paper's alternating minimization and Algorithm 1, and return the objective.

    Stop when the objective reaches `target_objective`, or after `timeout` seconds.
    """
    deadline = time.perf_counter() + timeout
    t, rows, cols, d = grids.shape
    n = rows * cols
    X = grids.reshape(-1, d).astype(float)
    X -= X.mean(axis=0)
    Y = 2 * np.eye(targets.max() + 1)[targets] - 1
    path_laplacians = [
        sparse.csgraph.laplacian(np.eye(length, k=1) + np.eye(length, k=-1))
        for length in (cols, rows)
    ]
    L = sparse.kronsum(*path_laplacians, "csr")
    cholesky = linalg.cho_factor(X.T @ X + gamma_f * np.eye(d))
    class_codes = make_initial_codes(targets, Y.shape[1], m, 0)

    # Z has shape (n, t, m), so that one sparse product applies L to every image.
    def solve_closed_forms(Z):
        code_rows = Z.swapaxes(0, 1).reshape(-1, m)
        theta = linalg.cho_solve(cholesky, X.T @ code_rows)
        predicted_codes = (X @ theta + code_rows.mean(axis=0)).reshape(t, n, m).swapaxes(0, 1)
        W, q = solve_label_regression(Z.sum(axis=0), Y, gamma_g)
        objective = (
            np.square(Y - Z.sum(axis=0) @ W - q).sum()
            + np.square(Z - predicted_codes).sum()
            + gamma_z * Z.sum()
        )
        objective += (
            gamma_f * np.square(theta).sum()
            + gamma_g * np.square(W).sum()
            + mu * np.vdot(Z, L @ Z.reshape(n, -1))
        )
        return _ClosedFormSolution(objective, np.ascontiguousarray(predicted_codes), W, q)

    # Use skscene's initialization: one code per class, at the scale with the lowest objective.
    candidates = (np.tile(scale * class_codes, (n, 1, 1)) for scale in np.geomspace(1e-4, 1, 9))
    Z = min(candidates, key=lambda Z: solve_closed_forms(Z).objective)
    while True:
        objective, predicted_codes, W, q = solve_closed_forms(Z)
        if objective <= target_objective or time.perf_counter() > deadline:
            return objective
        rho = 2 + 2 * n * np.linalg.norm(W @ W.T) + 2 * mu * np.sqrt(m) * sparse.linalg.norm(L)
        for _ in range(20):
            half_gradient = Z - predicted_codes + mu * (L @ Z.reshape(n, -1)).reshape(Z.shape)
            half_gradient += (Z.sum(axis=0) @ W + q - Y) @ W.T + gamma_z / 2
            Z = np.maximum(Z - 2 / rho * half_gradient, 0)
