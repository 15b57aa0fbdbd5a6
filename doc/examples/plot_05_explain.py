"""
Explaining a prediction
=======================

A class's score is a sum over patches, so each patch's contribution can be drawn. Red is positive
and blue is negative. This example joins halves of two test images, and explains the score of each
image's class.
"""

import os

import matplotlib.pyplot as plt
import numpy as np

import skscene

if data_directory := os.environ.get("SKSCENE_TEST_DATA"):
    collection = skscene.io.read_collection(f"{data_directory}/scene15")
    images = [skscene.io.read_image(path) for path in collection.paths[::15]]
    labels = collection.labels[::15]
else:
    images, labels = skscene.datasets.toy_tiles()

model = skscene.SceneClassifier(random_state=0).fit(images[::2], labels[::2])
test_images = images[1::2]
test_labels = labels[1::2]

classes = ("Forest", "TallBuilding") if data_directory else ("brick", "grass")
left_image, right_image = (test_images[test_labels.index(label) + 1] for label in classes)
center = left_image.shape[1] // 2
composite = np.hstack([left_image[:, :center], right_image[:, center:]])

figure, axes = plt.subplots(1, 3, figsize=(11.5, 3.3), layout="constrained")
axes[0].imshow(composite, cmap="gray")
axes[0].axis("off")
for ax, label in zip(axes[1:], classes, strict=True):
    skscene.plot.explanation(model.explain(composite, label), ax=ax)
plt.show()
