"""
Auditing a collection
=====================

This example corrupts three labels, adds a cropped copy and a blank image, and then audits the
result. The top row shows the most likely label errors. The bottom row shows a pair of
near-duplicates and an outlier.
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

corrupted_labels = {25: labels[170], 100: labels[-1], 170: labels[25]}
for index, label in corrupted_labels.items():
    labels[index] = label
images += [images[70][4:, 4:], np.zeros_like(images[0])]
labels += [labels[70], labels[0]]

audit = skscene.evaluation.audit(images, labels)

top_issues = [issue for issue in audit.label_issues if issue.number not in audit.outliers][:3]
print("Corrupted labels:", list(corrupted_labels))
print("Most likely label errors:", [issue.number for issue in top_issues])
findings = [(issue.number, f"predicted {issue.suggested}") for issue in top_issues]
findings += [(index, "near-duplicate") for index in audit.duplicates[0].numbers[:2]]
findings += [(audit.outliers[0], "outlier")]

figure, axes = plt.subplots(2, 3, figsize=(8, 6), layout="constrained")
for ax, (index, finding) in zip(axes.flat, findings, strict=True):
    ax.imshow(images[index], cmap="gray")
    ax.set_title(f"labelled {labels[index]}\n{finding}")
    ax.axis("off")
plt.show()
