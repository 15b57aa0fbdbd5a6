"""Benchmarks of `skscene.feature`."""

from functools import partial

import numpy as np

from skscene import feature

from . import inputs

DENSE_DESCRIPTORS = ["otc", "hog", "hog2x2", "sift", "self_similarity", "color_statistics"]


class Sizes(inputs.Benchmark):
    param_names = ("descriptor", "size", "mode")
    params = (
        DENSE_DESCRIPTORS,
        *inputs.select_params(["32x32", "150x150", "640x480", "4000x3000"], ["L", "RGB"]),
    )

    def setup(self, descriptor, size, mode):
        compute_grid = getattr(feature, f"dense_{descriptor}")
        channel_axis = -1 if mode == "RGB" else None
        self.run = partial(compute_grid, inputs.make_image(size, mode), channel_axis=channel_axis)


class Layouts(inputs.Benchmark):
    param_names = ("descriptor", "layout")
    params = inputs.select_params(
        ["otc", "hog", "sift"], ["uint8", "float32", "float64", "strided", "fortran"]
    )

    def setup(self, descriptor, layout):
        image = inputs.make_image("640x480")
        image = {
            "uint8": image,
            "float32": image / np.float32(255),
            "float64": image / 255,
            "strided": np.repeat(image, 2, axis=1)[:, ::2],
            "fortran": np.asfortranarray(image),
        }[layout]
        self.run = partial(getattr(feature, f"dense_{descriptor}"), image)


class OTCSettings(inputs.Benchmark):
    param_names = ("patch_size", "step")
    params = inputs.select_params([7, 11, 13, 15, 21, 31], [8, 4, 3, 2, 1])

    def setup(self, patch_size, step):
        image = inputs.make_image("400x300")
        self.run = partial(feature.dense_otc, image, patch_size=patch_size, step=step)


class SIFTSettings(inputs.Benchmark):
    param_names = ("bin_size", "step")
    params = inputs.select_params([3, 4, 5, 8], [8, 4, 3, 2, 1])

    def setup(self, bin_size, step):
        image = inputs.make_image("400x300")
        self.run = partial(feature.dense_sift, image, bin_size=bin_size, step=step)


class SinglePatch(inputs.Benchmark):
    param_names = ("function",)
    params = (["otc", "otc_strips", "patch_centers"],)

    def setup(self, function_name):
        self.run = {
            "otc": partial(feature.otc, inputs.make_image("13x13")),
            "otc_strips": partial(feature.otc_strips, 13),
            "patch_centers": partial(feature.patch_centers, (480, 640)),
        }[function_name]
