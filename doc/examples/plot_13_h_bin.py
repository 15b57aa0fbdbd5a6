"""
The H-bin
=========

L2 normalization alone amplifies the noise of a flat patch into false texture. One constant entry,
the H-bin, dominates the norm of such a patch instead, and so also marks the flat regions (Figures 6
and 7 of the OTC paper).
"""

import matplotlib.pyplot as plt
from skimage import data

from skscene import feature, plot

image = data.camera()
patch_corners = {"sky": (40, 400), "tripod": (398, 283)}

figure, axes = plt.subplots(2, 2, figsize=(9, 7), height_ratios=(1.6, 1), layout="constrained")
axes[0, 0].imshow(image, cmap="gray")
axes[0, 0].axis("off")
plot.h_bin_map(image, ax=axes[0, 1])

for ax, (name, (row, col)) in zip(axes[1], patch_corners.items(), strict=True):
    axes[0, 0].add_patch(plt.Rectangle((col, row), 13, 13, fill=False, color="red"))
    for h_bin in (0, 0.05):
        descriptor = feature.otc(image[row : row + 13, col : col + 13], h_bin=h_bin)
        ax.plot(descriptor[1:47], "--" if h_bin else "-", label=f"h_bin={h_bin}")
    ax.set(title=f"{name} patch", xlabel="entry (first two orientations)", ylim=(-0.45, 0.45))
axes[1, 0].set_ylabel("normalized value")
axes[1, 0].legend()
plt.show()
