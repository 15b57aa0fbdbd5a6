"""
Finding similar scenes
======================

An index needs no labels. Each row shows a query image that is not in the index, followed by the
nearest indexed images and their similarities.
"""

import os

import matplotlib.pyplot as plt

import skscene

if data_directory := os.environ.get("SKSCENE_TEST_DATA"):
    collection = skscene.io.read_collection(f"{data_directory}/scene15")
    images = [skscene.io.read_image(path) for path in collection.paths[::10]]
else:
    images, _ = skscene.datasets.toy_tiles()

queries = [images.pop(len(images) * quintile // 5) for quintile in (4, 3, 2, 1)]
index = skscene.build_index(images)

figure, axes = plt.subplots(len(queries), 6, figsize=(9, 6.5), layout="constrained")
for row_axes, query, matches in zip(axes, queries, index.query(queries, 5), strict=True):
    panels = [(query, "query")]
    panels += [(images[match.number], f"{match.similarity:.2f}") for match in matches]
    for ax, (image, title) in zip(row_axes, panels, strict=True):
        ax.imshow(image, cmap="gray")
        ax.set_title(title)
        ax.axis("off")
plt.show()
