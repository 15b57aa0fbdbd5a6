"""Reference implementations of the encodings in float64, from their definitions."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

SCIPY_METRICS = {"l1": "cityblock", "l2": "euclidean"}


def compute_distances(points, words, metric):
    return cdist(points.reshape(-1, points.shape[-1]), words, SCIPY_METRICS[metric])


def compute_pyramid(words, n_words, levels):
    n_rows, n_cols = words.shape
    histograms = []
    for level in range(levels):
        counts = np.zeros((2**level, 2**level, n_words))
        for (row, col), word in np.ndenumerate(words):
            counts[row * 2**level // n_rows, col * 2**level // n_cols, word] += 1
        histograms.append(counts.ravel() / words.size * 2.0 ** (max(level, 1) - levels))
    return np.concatenate(histograms)


def normalize_power_l2(vector):
    """Apply the signed square root and L2 normalization of the improved Fisher vector."""
    vector = np.sign(vector) * np.sqrt(np.abs(vector))
    return vector / np.linalg.norm(vector)


def compute_fisher_vector(points, gmm):
    z = (points.reshape(-1, 1, points.shape[-1]) - gmm.means_) / np.sqrt(gmm.covariances_)
    log_density = -0.5 * (z**2 + np.log(gmm.covariances_)).sum(axis=2)
    gamma = softmax(np.log(gmm.weights_) + log_density, axis=1)[..., None]
    weights = gmm.weights_[:, None]
    mean_gradients = (gamma * z).mean(axis=0) / np.sqrt(weights)
    variance_gradients = (gamma * (z**2 - 1)).mean(axis=0) / np.sqrt(2 * weights)
    return np.concatenate([mean_gradients.ravel(), variance_gradients.ravel()])


def compute_vlad(points, words):
    points = points.reshape(-1, points.shape[-1]).astype(float)
    labels = compute_distances(points, words, "l2").argmin(axis=1)
    return np.array([(points[labels == k] - word).sum(axis=0) for k, word in enumerate(words)])
