"""
The Scene-15 benchmark
======================

This example runs the OTC paper's protocol, and compares the result with the published accuracy. It
downloads the images and takes several minutes, so the page is built without running it.
"""

import matplotlib.pyplot as plt

from skscene import SceneClassifier, datasets, evaluation, plot

benchmark = datasets.load_benchmark("scene15")
collection = benchmark.collection
result = evaluation.evaluate(
    SceneClassifier("otc", random_state=0, n_jobs=-1),
    collection.paths,
    collection.labels,
    benchmark.splits("otc"),
)
print(f"measured {result.mean_accuracy:.2%} ± {result.std_accuracy:.2%}")
print(f"the paper reports {datasets.published_accuracy('scene15', 'otc', 'otc'):.2%}")
plot.confusion_matrix(result.confusion, result.classes)
plt.show()
