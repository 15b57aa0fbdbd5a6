"""
Dense descriptors
=================

Each descriptor maps an image to a (rows, cols, features) grid. Here the three leading principal
components of each grid are drawn as RGB, so patches with similar descriptors have similar colors.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from skscene import encoding, feature

image = data.coffee()
descriptors = [
    feature.dense_otc,
    feature.dense_sift,
    feature.dense_hog2x2,
    feature.dense_self_similarity,
    feature.dense_color_statistics,
]

figure, axes = plt.subplots(2, 3, figsize=(10, 5.4), layout="constrained")
axes[0, 0].imshow(image)
for ax, compute_grid in zip(axes.flat[1:], descriptors, strict=True):
    grid = compute_grid(image, channel_axis=-1)
    components = encoding.reduce_descriptors(grid, encoding.learn_pca(grid, 3))
    standardized = components / components.std(axis=(0, 1))
    ax.imshow(np.clip(0.5 + standardized / 4, 0, 1))
    ax.set_title(f"{compute_grid.__name__}\n{grid.shape}")
for ax in axes.flat:
    ax.axis("off")
plt.show()
