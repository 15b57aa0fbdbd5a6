"""Measure the results in the manual, and merge them into doc/results.json and the README.

A measurement is named accuracy/DATASET/METHOD, sr-lsr/DATASET/METHOD, time/method/METHOD or
time/call/COMPARISON. The measurements under time/ need an idle machine.
"""

import argparse
import contextlib
import datetime
import fnmatch
import functools
import json
import platform
import re
import tempfile
import time
from pathlib import Path

import result_tables
import side_by_side
from peers import probe
from threadpoolctl import threadpool_limits

import skscene

TRAIN_PER_CLASS = {"scene15": 100, "sun8": 50, "aerial7": 50}
SPLIT_COUNTS = {"scene15": 3, "sun8": 3, "aerial7": 10}  # aerial7 has the highest variance
# These methods run only on Scene-15, and on fewer splits.
BASELINE_SPLIT_COUNTS = {"otc+hog2x2": 2, "hog2x2": 2, "dense-sift": 2, "self-similarity": 1}
# Comparisons from side_by_side.py, each with its --fraction.
COMPARISON_FRACTIONS = {
    "otc-grey": 1,
    "otc-colour": 1,
    "sift": 1,
    "hog": 1,
    "hog2x2": 1,
    "self-similarity": 1,
    "assign-l1": 1,
    "assign-l2": 1,
    "k-medians": 0.25,
    "intersection": 1,
    "chi2": 1,
    "fisher-encode": 1,
    "srlsr": 0.25,
    "threads": 0.5,
    "cold-start": 0.25,
}

# All measurements share each file's decoded pixels and network features.
_image_caches = contextlib.ExitStack()
_extract_cached_features = functools.cache(probe.extract_features)


@functools.cache
def load_dataset(data_directory, dataset):
    """Return the paths and labels of `dataset`. The paths cache their decoded images."""
    if dataset == "scene15-outdoor":
        collection = skscene.datasets.load_benchmark(dataset, data_directory / "scene15").collection
    else:
        collection = skscene.io.read_collection(data_directory / dataset)
    # The cache uses 2 % of memory_limit, so 6 GB of images stay in memory.
    image_cache = skscene.cache_decoded_images(collection.paths, memory_limit=300 * 10**9)
    return _image_caches.enter_context(image_cache), collection.labels


def measure_accuracy(data_directory, dataset, method, train_per_class, n_splits, **parameters):
    paths, labels = load_dataset(data_directory, dataset)
    splits = skscene.evaluation.per_class_splits(labels, train_per_class, n_splits, rng=0)
    if method == "probe":
        model = probe.make_linear_probe(_extract_cached_features)
    else:
        model = skscene.SceneClassifier(method, random_state=0, **parameters)
    with threadpool_limits(1):
        result = skscene.evaluation.evaluate(model, paths, labels, splits)
    return {
        "method": method,
        "parameters": parameters,
        "train_per_class": train_per_class,
        "n_splits": n_splits,
        "accuracies": [round(float(accuracy), 5) for accuracy in result.accuracies],
        "calibration_error": round(float(result.calibration_error), 4),
    }


def measure_method_time(data_directory, method):
    """Time training on one split of Scene-15 and predicting 200 test files, on one thread."""
    split = side_by_side.load_split(data_directory / "scene15")
    test_paths = split.test_paths[:: len(split.test_paths) // 200][:200]
    if method == "probe":
        model = probe.make_linear_probe()
    else:
        model = skscene.SceneClassifier(method, random_state=0)
    with threadpool_limits(1):
        start_time = time.perf_counter()
        model.fit(split.train_paths, split.train_labels)
        training_seconds = time.perf_counter() - start_time
    runner = side_by_side.Runner(data_directory, fraction=1, duration=6)
    (predict_seconds,) = runner.time_calls(lambda: model.predict(test_paths))
    record = {
        "method": method,
        "n_train": len(split.train_paths),
        "training_seconds": training_seconds,
        "image_seconds": predict_seconds / len(test_paths),
    }
    if method != "probe":
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model")
            model.save(model_path)
            record["model_bytes"] = model_path.stat().st_size
    return record


def measure_call_time(data_directory, comparison):
    runner = side_by_side.Runner(data_directory, COMPARISON_FRACTIONS[comparison], duration=1.5)
    return side_by_side.run_comparison(comparison, runner)


def list_measurements():
    """Map each measurement's name to a function from the data directory to its record."""
    measurements = {}

    def add_accuracy(name, dataset, method, **options):
        measurements[name] = functools.partial(
            measure_accuracy, dataset=dataset, method=method, **options
        )

    for dataset, train_per_class in TRAIN_PER_CLASS.items():
        split_counts = dict.fromkeys(result_tables.MAIN_METHODS, SPLIT_COUNTS[dataset])
        if dataset == "scene15":
            split_counts |= BASELINE_SPLIT_COUNTS
        for method, n_splits in split_counts.items():
            name = f"accuracy/{dataset}/{method}"
            add_accuracy(name, dataset, method, train_per_class=train_per_class, n_splits=n_splits)

    add_sr_lsr = functools.partial(add_accuracy, train_per_class=80, n_splits=1)
    for dataset in ("scene15", "scene15-outdoor"):
        for method in ("sr-lsr-paper", "lsr-paper"):
            add_sr_lsr(f"sr-lsr/{dataset}/{method}-uncalibrated", dataset, method, calibrate=False)
        for method in ("sr-lsr-paper", "lsr-paper", "hog-bow", "sr-lsr"):
            add_sr_lsr(f"sr-lsr/{dataset}/{method}", dataset, method)
    for parameter, values in {"mu": (1, 10), "n_components": (5, 10, 30)}.items():
        for value in values:
            name = f"sr-lsr/settings/{parameter}={value}"
            add_sr_lsr(name, "scene15", "sr-lsr-paper", calibrate=False, **{parameter: value})

    for method in result_tables.MAIN_METHODS:
        name = f"time/method/{method}"
        measurements[name] = functools.partial(measure_method_time, method=method)
    for comparison in COMPARISON_FRACTIONS:
        name = f"time/call/{comparison}"
        measurements[name] = functools.partial(measure_call_time, comparison=comparison)
    return measurements


def get_processor_name():
    with contextlib.suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def main():
    measurements = list_measurements()
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Measurements: {', '.join(measurements)}"
    )
    parser.add_argument(
        "data", type=Path, help="a directory that contains scene15, sun8 and aerial7"
    )
    parser.add_argument(
        "measurements", nargs="*", help="names, or patterns such as 'time/*' (default: all)"
    )
    parser.add_argument("--file", type=Path, help="merge into FILE, and do not update the README")
    arguments = parser.parse_args()
    names = []
    for pattern in arguments.measurements or ["*"]:
        matches = fnmatch.filter(measurements, pattern)
        if not matches:
            parser.error(f"no measurement matches {pattern!r}; --help lists them")
        names += matches

    output_path = arguments.file or result_tables.RESULTS_PATH
    with _image_caches:
        for name in dict.fromkeys(names):
            start_time = time.perf_counter()
            record = measurements[name](arguments.data.resolve()) | {
                "command": f"python benchmarks/results.py DATA {name}",
                "date": datetime.date.today().isoformat(),
                "processor": get_processor_name(),
                "simd_level": skscene.simd_level(),
            }
            # Write after each measurement, so that an interrupted run loses only the current one.
            results = result_tables.load_results(output_path) if output_path.exists() else {}
            results[name] = record
            results = {key: results[key] for key in measurements if key in results}
            text = json.dumps(results, indent=1, ensure_ascii=False)
            output_path.write_text(text + "\n", "utf-8")
            if arguments.file is None:
                result_tables.update_readme(results)
            print(f"{name} took {time.perf_counter() - start_time:.0f} s", flush=True)


if __name__ == "__main__":
    main()
