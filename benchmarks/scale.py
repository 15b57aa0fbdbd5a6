"""Time and peak memory on large collections, made from crops of real images."""

import tempfile
import time
from pathlib import Path

import measure
import numpy as np
from PIL import Image
from suite import processes

import skscene
from skscene.classifier._config import METHODS

_METHODS_AND_SOLVERS = [
    ("fisher", "ridge"),
    ("fisher", "streaming"),
    ("otc", "kernel"),
    ("otc", "linear"),
    ("otc", "sgd"),
]


def _write_crops(data_directory, output_directory, n_images, n_classes, crop_size):
    """Write a collection in which each class is random crops and mirrorings of two images.

    Accuracy on such a collection is not meaningful.
    """
    rng = np.random.default_rng(0)
    paths = skscene.io.find_images(data_directory / "sun8")
    source_size = crop_size * 3 // 2
    for label in range(n_classes):
        class_directory = Path(output_directory, str(label))
        class_directory.mkdir(parents=True)
        sources = []
        for source_index in (2 * label, 2 * label + 1):
            image = Image.open(paths[source_index * 37 % len(paths)]).convert("RGB")
            sources.append(np.asarray(image.resize((source_size, source_size))))
        for index in range(n_images // n_classes):
            top, left = rng.integers(crop_size // 2, size=2)
            column_step = rng.choice([1, -1])
            crop = sources[index % 2][top : top + crop_size, left : left + crop_size]
            Image.fromarray(crop[:, ::column_step]).save(
                class_directory / f"{index}.jpg", quality=90
            )


def _time_command(title, *arguments):
    process = processes.run_python("-m", "skscene", *arguments)
    print(f"{title}: {process.seconds:.0f} s, {process.peak_megabytes:.0f} MB")


def measure_sun397(data_directory):
    with tempfile.TemporaryDirectory() as directory:
        _write_crops(data_directory, directory, n_images=39_700, n_classes=397, crop_size=300)
        protocol = ["--train-per-class", 50, "--splits", 1]
        _time_command("SUN397's protocol", "evaluate", directory, *protocol, "--jobs", 2)


def _time_many_images(data_directory, *train_options):
    for n_images in (50_000, 200_000):
        with tempfile.TemporaryDirectory() as directory:
            image_directory = Path(directory, "images")
            model_path = Path(directory, "model")
            _write_crops(data_directory, image_directory, n_images, n_classes=10, crop_size=32)
            options = ["-o", model_path, "--jobs", 1, "--method", "otc", *train_options]
            _time_command(f"train on {n_images}", "train", image_directory, *options)
            _time_command(
                f"predict {n_images // 10}",
                "predict",
                model_path,
                image_directory / "0",
                "--jobs",
                1,
            )


def measure_many_images(data_directory):
    _time_many_images(data_directory)


def measure_many_images_from_disk(data_directory):
    _time_many_images(data_directory, "--set", "memory_limit=200MB")


def measure_methods(data_directory):
    """Time each method on one thread, with 100 training images per class of Scene-15."""
    collection = skscene.io.read_collection(data_directory / "scene15")
    splits = skscene.evaluation.per_class_splits(collection.labels, 100, 1, rng=0)
    train_indices, test_indices = splits[0]
    train_set = collection.subset(train_indices)
    test_set = collection.subset(test_indices[::5])
    for method in METHODS:
        start_time = time.perf_counter()
        model = skscene.SceneClassifier(method, random_state=0)
        model.fit(train_set.paths, train_set.labels)
        fit_seconds = time.perf_counter() - start_time

        start_time = time.perf_counter()
        model.predict(test_set.paths)
        image_seconds = (time.perf_counter() - start_time) / len(test_set)

        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model")
            model.save(model_path)
            megabytes = model_path.stat().st_size / 1e6
        print(f"{method}: {fit_seconds:.0f} s, {1000 * image_seconds:.1f} ms, {megabytes:.2f} MB")


def measure_solvers(data_directory):
    """Print the accuracy of each solver on three splits of Scene-15."""
    collection = skscene.io.read_collection(data_directory / "scene15")
    splits = skscene.evaluation.per_class_splits(collection.labels, 100, 3, rng=0)
    with tempfile.TemporaryDirectory() as cache:
        for method, solver in _METHODS_AND_SOLVERS:
            model = skscene.SceneClassifier(
                method, random_state=0, n_jobs=-1, svm=solver, cache=cache
            )
            result = skscene.evaluation.evaluate(model, collection.paths, collection.labels, splits)
            print(
                f"{method}, {solver}: {result.mean_accuracy:.1%}, "
                f"ECE {result.calibration_error:.3f}"
            )


def measure_index(data_directory):
    with tempfile.TemporaryDirectory() as directory:
        image_directory = Path(directory, "images")
        index_path = Path(directory, "index")
        _write_crops(data_directory, image_directory, n_images=30_000, n_classes=400, crop_size=300)
        _time_command("index 30,000", "index", image_directory, "-o", index_path, "--jobs", 2)
        _time_command("search 30,000", "search", index_path, image_directory / "0/0.jpg")


if __name__ == "__main__":
    measure.run_experiments(
        __doc__,
        [
            measure_methods,
            measure_sun397,
            measure_many_images,
            measure_many_images_from_disk,
            measure_solvers,
            measure_index,
        ],
    )
