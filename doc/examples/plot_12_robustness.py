"""
Why OTC sorts and normalizes
============================

This example shows four variants of one edge, after Figures 3 to 5 of the OTC paper. Gradients
remove a brightness offset, sorting them removes a shift, and normalizing removes a contrast change.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from skscene import feature

image = data.brick() / 255
patch = image[40:53, 30:43]
variants = {
    "original": patch,
    "brighter": patch + 0.15,
    "shifted": image[40:53, 32:45],
    "double contrast": 2 * patch - patch.mean(),
}

figure = plt.figure(figsize=(11, 5.5), layout="constrained")
patch_figure, stage_figure = figure.subfigures(2, height_ratios=(1, 2), hspace=0.08)
patch_axes = patch_figure.subplots(1, 4)
stage_axes = stage_figure.subplots(1, 4)
styles = ("-", "--", "-.", ":")
for patch_ax, (name, variant), style in zip(patch_axes, variants.items(), styles, strict=True):
    curve = variant.mean(axis=0)  # the strips at 0° are the columns
    gradients = np.diff(curve)
    stages = curve, gradients, np.sort(gradients), feature.otc(variant)[1:13]
    for stage_ax, values in zip(stage_axes, stages, strict=True):
        (line,) = stage_ax.plot(values, style, label=name)
    patch_ax.imshow(variant, cmap="gray", vmin=0, vmax=1)
    patch_ax.set_title(name, color=line.get_color())
    patch_ax.axis("off")
for ax, title in zip(stage_axes, ("curve", "gradients", "sorted", "normalized"), strict=True):
    ax.set(title=title, xlabel="strip" if title in ("curve", "gradients") else "rank")
    ax.locator_params(axis="x", integer=True)
stage_axes[-1].legend(fontsize="small")
stage_figure.suptitle("All four variants at 0°, after each stage")
plt.show()
