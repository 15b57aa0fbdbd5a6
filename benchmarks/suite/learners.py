"""Benchmarks of `skscene.metrics`, `skscene.svm` and `skscene.latent`."""

from functools import partial

import numpy as np
from scipy import sparse

from skscene import feature, latent, metrics, svm

from . import inputs


class Kernels(inputs.Benchmark):
    param_names = ("kernel", "n_rows", "matrix_format")
    params = (
        ["intersection_kernel", "chi2_similarity", "additive_chi2_kernel", "chi2_kernel"],
        *inputs.select_params([1, 100, 1000], ["dense", "sparse"]),
    )

    def setup(self, kernel, n_rows, matrix_format):
        X, _ = inputs.make_pyramids(20 if inputs.SMALL else 1000)
        if matrix_format == "sparse":
            X = sparse.csr_array(X)
        self.run = partial(getattr(metrics, kernel), X[:n_rows], X)


class OtherKernels(inputs.Benchmark):
    param_names = ("operation", "n_rows")
    params = (["linear", "fused", "map_features"], *inputs.select_params([100, 1000]))

    def setup(self, operation, n_rows):
        X, _ = inputs.make_pyramids(n_rows)
        self.run = {
            "linear": partial(metrics.pairwise_kernel, sparse.csr_array(X), kernel="linear"),
            "fused": partial(metrics.fused_kernel, [X, X[:, :200]], weights=[1, 1]),
            "map_features": partial(svm.map_features, X, "chi2"),
        }[operation]


class SVMs(inputs.Benchmark):
    param_names = ("model", "n_classes")
    params = (["kernel", "hellinger", "chi2"], *inputs.select_params([2, 15, 67, 397]))

    def setup(self, model_name, n_classes):
        X, labels = inputs.make_pyramids(20 if inputs.SMALL else 1200, n_classes)
        if model_name == "kernel":
            model = svm.KernelSVM()
        else:
            model = svm.LinearSVM(10, feature_map=model_name)
        self.run = lambda: model.fit(X, labels).predict(X)


class Latent(inputs.Benchmark):
    param_names = ("operation", "n_images")
    params = (["fit", "predict", "transform", "concepts"], *inputs.select_params([20, 200, 2000]))

    def setup(self, operation, n_images):
        images, labels = inputs.make_crops(n_images, 192)
        grids = np.array([feature.dense_hog(image) for image in images])
        model = latent.SRLSR(random_state=0).fit(grids[:20], labels[:20])

        def find_concepts():
            codes = latent.label_free_codes(grids, model.theta_, model.b_)
            return latent.strongest_patches(codes), latent.concept_map(codes[0])

        self.run = {
            "fit": partial(model.fit, grids, labels),
            "predict": partial(model.predict, grids),
            "transform": partial(model.transform, grids),
            "concepts": find_concepts,
        }[operation]


class Search(inputs.Benchmark):
    def setup(self):
        images, labels = inputs.make_crops(25, 32 if inputs.SMALL else 128)
        grids = np.array([feature.dense_hog(image) for image in images])
        model = latent.SRLSR(5, random_state=0)
        self.run = partial(latent.search_penalties, model, grids, labels, mu=[0.1])
