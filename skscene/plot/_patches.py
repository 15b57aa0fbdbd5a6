"""Montages of the representative patches of visual words and latent concepts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from skscene import encoding, latent
from skscene.plot._axes import Axes, as_rgb, ensure_axes

_DEFAULT_WORD_COUNT = 10


def _draw_montage(
    images: Sequence[ArrayLike],
    patches_by_category: dict[int, np.ndarray],
    patch_size: int,
    step: int,
    y_label: str,
    ax: Axes | None,
) -> Axes:
    """Draw one row of patches per category, from their (image, row, col) indices."""
    stride = patch_size + 1 + patch_size // 16
    n_rows = len(patches_by_category)
    n_cols = max(map(len, patches_by_category.values()))
    montage = np.ones((n_rows * stride, n_cols * stride, 3))
    for montage_row, patch_indices in enumerate(patches_by_category.values()):
        for montage_col, (image_index, row, col) in enumerate(patch_indices):
            image = np.asarray(images[image_index])
            patch = image[row * step :, col * step :][:patch_size, :patch_size]
            top = montage_row * stride
            left = montage_col * stride
            montage[top : top + patch_size, left : left + patch_size] = as_rgb(patch)
    ax = ensure_axes(ax)
    ax.imshow(montage, interpolation="nearest")
    row_centers = np.arange(n_rows) * stride + (patch_size - 1) / 2
    ax.set_yticks(row_centers, [str(category) for category in patches_by_category])
    ax.set(xticks=[], ylabel=y_label, frame_on=False)
    ax.tick_params(length=0)
    return ax


def word_patches(
    images: Sequence[ArrayLike],
    descriptors: Sequence[ArrayLike],
    vocabulary: ArrayLike,
    *,
    words: Sequence[int] | None = None,
    n_patches: int = 10,
    metric: str = "l1",
    patch_size: int = 13,
    step: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """Show a row of patches for each visual word, by increasing distance from the word.

    Parameters
    ----------
    images : sequence of (H, W[, 3]) array_like
        The images.
    descriptors : sequence of (rows, cols, n_features) array_like
        The descriptor grid of each image.
    vocabulary : (n_words, n_features) array_like
        The visual words.
    words : sequence of int, default=None
        The indices of the words to show. By default, the 10 most frequent words.
    n_patches : int, default=10
        The maximum number of patches per row.
    metric : {"l1", "l2"}, default="l1"
        The distance metric.
    patch_size : int, default=13
        The side length of a patch, in pixels.
    step : int, default=3
        The distance between adjacent patches, in pixels.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    word_map : Where each word occurs.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import encoding, feature, plot
    >>> grid = feature.dense_otc(data.page())
    >>> vocabulary = encoding.learn_vocabulary(grid, 4, rng=0)
    >>> len(plot.word_patches([data.page()], [grid], vocabulary).get_yticks())
    4
    """
    word_index = encoding.WordIndex(vocabulary, metric=metric)
    norm_order = 1 if metric == "l1" else 2
    assignments, distances, patch_indices = [], [], []
    for image_index, grid in enumerate(descriptors):
        word_grid = word_index.assign(grid)
        residuals = np.subtract(grid, word_index.vocabulary[word_grid])
        assignments.append(word_grid.ravel())
        distances.append(np.linalg.norm(residuals, norm_order, axis=-1).ravel())
        patch_indices.append(np.insert(np.argwhere(word_grid >= 0), 0, image_index, axis=1))
    order = np.argsort(np.concatenate(distances), kind="stable")
    sorted_words = np.concatenate(assignments)[order]
    sorted_patches = np.concatenate(patch_indices)[order]
    if words is None:
        word_counts = np.bincount(sorted_words)
        words = np.argsort(-word_counts)[:_DEFAULT_WORD_COUNT].tolist()
    patches_by_word = {word: sorted_patches[sorted_words == word][:n_patches] for word in words}
    return _draw_montage(images, patches_by_word, patch_size, step, "word", ax)


def concept_patches(
    images: Sequence[ArrayLike],
    codes: Sequence[ArrayLike],
    *,
    n_patches: int = 10,
    patch_size: int = 16,
    step: int = 16,
    ax: Axes | None = None,
) -> Axes:
    """Show a row of patches for each nonempty latent concept, by decreasing code value.

    Parameters
    ----------
    images : sequence of (H, W[, 3]) array_like
        The images.
    codes : sequence of (rows, cols, n_components) array_like
        The codes of each image, from `skscene.latent.SRLSR.transform`.
    n_patches : int, default=10
        The maximum number of patches per row.
    patch_size : int, default=16
        The side length of a patch, in pixels.
    step : int, default=16
        The distance between adjacent patches, in pixels.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    concept_map : Where each concept occurs.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import plot
    >>> plot.concept_patches([data.page()], [[[[0.1, 0.7], [0.4, 0]]]]).get_ylabel()
    'concept'
    """
    top_patches = latent.strongest_patches(codes, n_patches)
    patches_by_concept = {
        concept: patch_indices
        for concept, patch_indices in enumerate(top_patches)
        if len(patch_indices)
    }
    if not patches_by_concept:
        raise ValueError("codes contains only zeros, so no patch has a concept; decrease gamma_z")
    return _draw_montage(images, patches_by_concept, patch_size, step, "concept", ax)
