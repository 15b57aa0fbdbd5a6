"""
A custom pipeline
=================

The steps are scikit-learn estimators that take images. Here a grid search compares scikit-image's
DAISY with dense SIFT, each encoded as Fisher vectors.
"""

from functools import partial

import matplotlib.pyplot as plt
from skimage.feature import daisy
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skscene import FisherVectors, datasets, svm

images, labels = datasets.toy_tiles()
descriptors = {"SIFT": "sift", "DAISY": partial(daisy, step=4, radius=8, rings=1)}
gaussian_counts = [1, 4, 16]

pipeline = make_pipeline(FisherVectors(n_pca=16, scales=[1], random_state=0), svm.LinearSVM(10))
param_grid = {
    "fishervectors__descriptor": list(descriptors.values()),
    "fishervectors__n_words": gaussian_counts,
}
search = GridSearchCV(pipeline, param_grid, cv=2, refit=False).fit(images[::4], labels[::4])
mean_scores = search.cv_results_["mean_test_score"].reshape(len(descriptors), -1)

figure, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
for name, scores in zip(descriptors, mean_scores, strict=True):
    ax.plot(list(map(str, gaussian_counts)), 100 * scores, "o-", label=name)
ax.set(xlabel="Gaussians", ylabel="cross-validated accuracy (%)", ylim=(0, 100))
ax.legend()
plt.show()
