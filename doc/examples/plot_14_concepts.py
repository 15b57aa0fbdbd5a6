"""
Latent concepts
===============

SR-LSR assigns each patch a code, whose largest entry identifies the patch's concept (Figure 4 of
the SR-LSR paper). These codes are label-free, so they can also be computed for new images.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from skscene import datasets, feature, latent, plot

images, labels = datasets.toy_tiles()
n_images = 96  # the tiles of brick, grass and gravel
model = latent.SRLSR(n_components=5, mu=1, random_state=0)
model.fit([feature.dense_otc(image, step=8) for image in images[:n_images]], labels[:n_images])

textures = (data.brick(), data.grass(), data.gravel())
mosaic = np.hstack([texture[:256, 256:352] for texture in textures])
codes = model.transform([feature.dense_otc(mosaic, step=8)])

figure, axes = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
plot.concept_map(codes[0], image=mosaic, ax=axes[0])
axes[0].set_title("brick, grass and gravel")
plot.concept_patches([mosaic], codes, patch_size=13, step=8, ax=axes[1])
axes[1].set_title("strongest patches")
plt.show()
