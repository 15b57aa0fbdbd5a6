"""
From a patch to curves
======================

OTC divides a patch into strips at eight orientations. At each orientation, the means of the strips
form a curve, as in Figure 2 of the OTC paper. An edge appears in the curves that cross it.
"""

import matplotlib.pyplot as plt
from skimage import data

from skscene import plot

patch = data.camera()[398:411, 283:296]

figure, axes = plt.subplot_mosaic("abcd;eeee", figsize=(8, 5.5), layout="constrained")
for name, orientation in zip("abcd", (0, 2, 4, 6), strict=True):
    plot.strips(patch, orientation, ax=axes[name])
plot.curves(patch, ax=axes["e"])
plt.show()
