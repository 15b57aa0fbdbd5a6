"""
Unknown images
==============

A classifier assigns a label to every image, even one from no training class. The familiarity is a
p-value for the image being in the training distribution, and below 0.01 the command line marks the
image as unknown. The top row is from the training classes, and the bottom row is
out-of-distribution. A natural image of another subject is the hardest to detect.
"""

import os

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import skscene

if data_directory := os.environ.get("SKSCENE_TEST_DATA"):
    collection = skscene.io.read_collection(f"{data_directory}/scene15")
    images = [skscene.io.read_image(path) for path in collection.paths[::10]]
    labels = collection.labels[::10]
else:
    images, labels = skscene.datasets.toy_tiles()

model = skscene.SceneClassifier(random_state=0).fit(images[::2], labels[::2])

in_distribution = images[1::2][:: len(images) // 8][:4]
noise = np.random.default_rng(0).random((256, 256))
out_of_distribution = [data.page(), data.horse(), noise, data.coffee()]
test_images = [*in_distribution, *out_of_distribution]
results = zip(
    test_images, model.iter_predict(test_images), model.familiarity(test_images), strict=True
)

figure, axes = plt.subplots(2, 4, figsize=(9.5, 6), layout="constrained")
for ax, (image, prediction, familiarity) in zip(axes.flat, results, strict=True):
    ax.imshow(image, cmap="gray")
    ax.set_title(
        f"{prediction.label}, {prediction.probabilities.max():.0%}\nfamiliarity {familiarity:.3f}",
        color="firebrick" if familiarity < 0.01 else "black",
    )
    ax.axis("off")
plt.show()
