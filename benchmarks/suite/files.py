"""Benchmarks of reading images and collections."""

import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

import skscene

from . import inputs
from .estimators import fit_classifier


class Read(inputs.Benchmark):
    param_names = ("suffix", "size", "reader")
    params = (
        *inputs.select_params(["jpg", "png", "tif"], ["32x32", "640x480", "4000x3000"]),
        ["read_image", "predict"],
    )

    def setup(self, suffix, size, reader):
        self.directory = tempfile.TemporaryDirectory()
        path = Path(self.directory.name, f"image.{suffix}")
        Image.fromarray(inputs.make_image(size, "RGB")).save(path)
        if reader == "read_image":
            self.run = partial(skscene.io.read_image, path)
        else:
            self.run = partial(fit_classifier().predict, [path])


class Collections(inputs.Benchmark):
    param_names = ("operation", "n_images")
    params = (
        [
            "find_images",
            "directories",
            "table",
            "check_images",
            "identical_files",
            "load_benchmark",
        ],
        *inputs.select_params([450, 4500]),
    )

    def setup(self, operation, n_images):
        self.directory = tempfile.TemporaryDirectory()
        root = Path(self.directory.name, "images")
        inputs.write_class_directories(root, *inputs.make_crops(n_images, 32, n_classes=15))
        collection = skscene.io.read_collection(root)
        table_path = Path(self.directory.name, "images.csv")
        rows = map(",".join, zip(collection.paths, collection.labels, strict=True))
        table_path.write_text("\n".join(["path,label", *rows]))
        self.run = {
            "find_images": partial(skscene.io.find_images, root),
            "directories": partial(skscene.io.read_collection, root),
            "table": partial(skscene.io.read_collection, table_path),
            "check_images": partial(skscene.io.check_images, collection.paths),
            "identical_files": partial(skscene.evaluation.identical_files, collection.paths),
            "load_benchmark": lambda: skscene.datasets.load_benchmark("scene15", root),
        }[operation]


class ToyTiles(inputs.Benchmark):
    def setup(self):
        self.run = skscene.datasets.toy_tiles
