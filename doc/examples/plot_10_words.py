"""
Words and the pyramid
=====================

k-medians clusters descriptors into visual words. An image's vector counts each word in every cell
of a spatial pyramid.
"""

import matplotlib.pyplot as plt
from skimage import data

from skscene import encoding, feature, plot

image = data.astronaut()
grid = feature.dense_otc(image, channel_axis=-1)
vocabulary = encoding.learn_vocabulary(grid, 10, rng=0)
word_indices = encoding.assign_words(grid, vocabulary)
print("The pyramid has", len(encoding.spm_encode(grid, vocabulary)), "values.")

figure, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
plot.word_map(word_indices, ax=axes[0]).set_title("one color per word")
plot.word_patches([image], [grid], vocabulary, ax=axes[1]).set_title("nearest patches")
for tick_label in axes[1].get_yticklabels():
    tick_label.set_backgroundcolor(f"C{tick_label.get_text()}")
plot.pyramid(image, 2, ax=axes[2])
plt.show()
