"""Benchmarks of splits, collection audits, scores and reports."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from skscene import evaluation, find_duplicates

from . import inputs


class Splits(inputs.Benchmark):
    param_names = ("function", "n_images")
    params = (["per_class_splits", "fold_splits"], *inputs.select_params([1000, 10_000, 100_000]))

    def setup(self, function_name, n_images):
        labels = [f"class {index % 100}" for index in range(n_images)]
        self.run = partial(getattr(evaluation, function_name), labels, 5)


class Checks(inputs.Benchmark):
    param_names = ("function", "n_images")
    params = (["find_duplicates", "audit"], *inputs.select_params([20, 500, 2000]))

    def setup(self, function_name, n_images):
        images, labels = inputs.make_crops(n_images, inputs.TRAINING_CROP_SIZE, n_images // 4)
        self.run = {
            "find_duplicates": partial(find_duplicates, images),
            "audit": partial(evaluation.audit, images, labels % 5),
        }[function_name]


class Results(inputs.Benchmark):
    """Score and export random predictions for 397 classes."""

    param_names = ("operation", "n_images")
    params = (
        ["scores", "hierarchy", "write_splits", "write_predictions", "write_report"],
        *inputs.select_params([2000, 20_000]),
    )

    def setup(self, operation, n_images):
        self.directory = tempfile.TemporaryDirectory()
        output_path = Path(self.directory.name, "output")
        n_classes = 397
        classes = [f"class_{index}" for index in range(n_classes)]
        hierarchy_path = Path(self.directory.name, "hierarchy.csv")
        hierarchy_path.write_text("\n".join(f"/c/{name},1,0,0,1" + ",0" * 15 for name in classes))
        images, _ = inputs.make_crops(n_images, 32)
        paths = [f"{index}.jpg" for index in range(n_images)]

        rng = np.random.default_rng(0)
        indices = np.arange(n_images)
        y_pred = rng.integers(n_classes, size=n_images)
        confidences = rng.random(n_images)
        split = evaluation.SplitResult(indices, indices % n_classes, y_pred, confidences, 0, 0)
        make_result = partial(evaluation.Evaluation, classes, [split])

        def score_hierarchy():
            evaluation.hierarchy_accuracy(make_result(), evaluation.read_hierarchy(hierarchy_path))

        def write_splits():
            labels = np.take(classes, indices % n_classes)
            evaluation.write_splits(output_path, [(indices[::2], indices[1::2])], paths, labels)

        def write_predictions():
            evaluation.write_predictions(output_path, {"": make_result()}, paths)

        self.run = {
            "scores": lambda: (make_result().mean_accuracy, make_result().calibration_error),
            "hierarchy": score_hierarchy,
            "write_splits": write_splits,
            "write_predictions": write_predictions,
            "write_report": lambda: evaluation.write_report(
                output_path, {"": make_result()}, images
            ),
        }[operation]
