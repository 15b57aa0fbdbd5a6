"""
SR-LSR compared with LSR
========================

This example fits the paper's model to HOG patches. It shows confusion matrices with and without the
spatial term (the paper's Figure 3), the accuracy by number of concepts (Figure 5), and the
objective by iteration. :doc:`../sr_lsr` has the results on real scenes.
"""

import matplotlib.pyplot as plt
from sklearn.metrics import confusion_matrix

from skscene import datasets, feature, latent, plot


def load_hog_grids(subset):
    images, labels = datasets.toy_tiles(subset)
    return [feature.dense_hog(image) for image in images], labels


train_grids, train_labels = load_hog_grids("train")
test_grids, test_labels = load_hog_grids("test")
concept_counts = [5, 10, 20, 30]
variants = [("SR-LSR", 1, "o-"), ("LSR", 0, "s--")]

figure, axes = plt.subplots(2, 2, figsize=(9.5, 7), height_ratios=(1.4, 1), layout="constrained")
for ax, (name, mu, style) in zip(axes[0], variants, strict=True):
    models = {
        m: latent.SRLSR(m, mu=mu, random_state=0).fit(train_grids, train_labels)
        for m in concept_counts
    }
    counts = confusion_matrix(test_labels, models[20].predict(test_grids))
    plot.confusion_matrix(counts, models[20].classes_, ax=ax).set_title(f"{name}, μ = {mu}")
    accuracies = [100 * model.score(test_grids, test_labels) for model in models.values()]
    axes[1, 0].plot(concept_counts, accuracies, style, label=name)
axes[1, 0].set(xlabel="concepts m", ylabel="accuracy (%)", xticks=concept_counts, ylim=(0, 100))
axes[1, 0].legend()

model = latent.SRLSR(tol=1e-3, max_iter=500, random_state=0).fit(train_grids, train_labels)
plot.convergence(model, ax=axes[1, 1])
plt.show()
