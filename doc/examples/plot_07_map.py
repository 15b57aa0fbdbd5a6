"""
Mapping a mosaic
================

:meth:`~skscene.SceneClassifier.predict_map` labels a large image with a sliding window. This mosaic
has three textures from the training classes, a blank corner that is out-of-distribution, and a
masked disk. ``scene_map.save`` would write the map as a GeoTIFF or a PNG; see :doc:`/maps`.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from skscene import SceneClassifier, datasets, plot

model = SceneClassifier("otc", n_words=200, random_state=0).fit(*datasets.toy_tiles())

brick = data.brick()[256:, 256:]
grass = data.grass()[256:, 256:]
gravel = data.gravel()[256:, 256:]
blank = np.full_like(brick, 200)
rows, cols = np.ogrid[:512, :512]
mask = np.hypot(rows - 256, cols - 256) < 90
mosaic = np.ma.array(np.block([[brick, grass], [gravel, blank]]), mask=mask)

# The window has the size of a training tile. A smaller step increases the map's resolution.
scene_map = model.predict_map(mosaic, step=16)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
axes[0].imshow(mosaic, cmap="gray")
plot.scene_map(scene_map, mosaic.filled(255), ax=axes[1])
figure.colorbar(axes[2].imshow(scene_map.probabilities.max(axis=2), vmin=0, vmax=1))
for ax, title in zip(axes, ("masked mosaic", "label", "probability"), strict=True):
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
