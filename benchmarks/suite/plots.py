"""Benchmarks of `skscene.plot`. Each draws a figure and renders it."""

import io

import matplotlib.figure
import numpy as np

from skscene import feature, latent, plot

from . import inputs
from .estimators import fit_classifier


class Plots(inputs.Benchmark):
    param_names = ("function",)
    params = inputs.select_params([name for name in plot.__all__ if name != "save_explanation"])

    def setup(self, function_name):
        rng = np.random.default_rng(0)
        image = inputs.make_image("640x480")
        patch = image[:13, :13]
        grid = feature.dense_otc(image)
        codes = rng.random((30, 40, 20))
        self.function_name = function_name
        self.arguments = {
            "concept_map": (codes,),
            "concept_patches": ([image], [codes]),
            "confusion_matrix": (rng.integers(50, size=(15, 15)), list(range(15))),
            "convergence": (latent.SRLSR(3).fit(codes.reshape(6, 5, 40, 20), [0, 1] * 3),),
            "curves": (patch,),
            "explanation": (fit_classifier().explain(image),),
            "h_bin_map": (image,),
            "pyramid": (image,),
            "scene_map": (fit_classifier().predict_map(image, 150, 50), image),
            "sorted_gradients": (patch,),
            "strips": (patch,),
            "word_map": (grid.argmax(axis=2),),
            "word_patches": ([image], [grid], inputs.sample_descriptors(50)),
        }[function_name]

    def run(self):
        figure = matplotlib.figure.Figure()
        getattr(plot, self.function_name)(*self.arguments, ax=figure.subplots())
        figure.savefig(io.BytesIO())
