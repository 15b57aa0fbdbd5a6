"""
Sorting with few labels
=======================

:func:`skscene.suggest` selects three times as many images as there are classes, without using any
labels. One model trains on only those images, and another also on the unlabelled images. Both are
scored on the images that were not selected. :doc:`/few_labels` does this on the command line.
"""

import os

import matplotlib.pyplot as plt
import numpy as np

import skscene

if data_directory := os.environ.get("SKSCENE_TEST_DATA"):
    collection = skscene.io.read_collection(f"{data_directory}/scene15")
    images = [skscene.io.read_image(path) for path in collection.paths[::10]]
    labels = collection.labels[::10]
else:
    images, labels = skscene.datasets.toy_tiles()

train_indices = skscene.suggest(images, 3 * len(set(labels)), random_state=0)
train_images = [images[index] for index in train_indices]
train_labels = [labels[index] for index in train_indices]
test_indices = np.setdiff1d(range(len(images)), train_indices)
test_images = [images[index] for index in test_indices]
test_labels = [labels[index] for index in test_indices]

for title, unlabelled in {"only": None, "and the unlabelled images": test_images}.items():
    model = skscene.SceneClassifier(random_state=0)
    model.fit(train_images, train_labels, unlabelled=unlabelled)
    accuracy = model.score(test_images, test_labels)
    print(f"{len(train_labels)} labels {title}: {accuracy:.0%} accuracy")

figure, axes = plt.subplots(3, 6, figsize=(9, 5.2), layout="constrained")
figure.suptitle("The first suggested images")
for ax, image, label in zip(axes.flat, train_images, train_labels, strict=False):
    ax.imshow(image, cmap="gray")
    ax.set_title(label)
    ax.axis("off")
plt.show()
