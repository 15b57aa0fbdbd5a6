"""
Training and scoring
====================

This example scores the default method by cross-validation. Each row of the confusion matrix is a
true class, and shows the labels predicted for its images.
"""

import os

import matplotlib.pyplot as plt

import skscene

if data_directory := os.environ.get("SKSCENE_TEST_DATA"):
    collection = skscene.io.read_collection(f"{data_directory}/scene15")
    images = [skscene.io.read_image(path) for path in collection.paths[::10]]
    labels = collection.labels[::10]
else:
    images, labels = skscene.datasets.toy_tiles()

result = skscene.evaluation.evaluate(skscene.SceneClassifier(random_state=0), images, labels, 3)

figure, ax = plt.subplots(figsize=(7.5, 6.5), layout="constrained")
skscene.plot.confusion_matrix(result.confusion, result.classes, ax=ax)
ax.set_title(f"{result.mean_accuracy:.0%} accuracy on {len(images)} images")
plt.show()
