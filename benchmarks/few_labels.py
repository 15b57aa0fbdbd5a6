"""The accuracy gained from suggestions and unlabelled images, with five labels per class.

Each trial samples a pool from a dataset, and tests on images outside the pool.
"""

import tempfile
from pathlib import Path

import measure
import numpy as np
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from suite import processes

import skscene
from skscene.evaluation import per_class_splits

N_TRIALS = 5
POOL_SIZE_PER_CLASS = {"scene15": 100, "sun8": 66, "aerial7": 66}
MAX_TEST_IMAGES = 600


class Trial:
    """A random pool and test set from `dataset`.

    If `imbalanced`, the class sizes in the pool vary by a factor of 8. If `out_of_distribution`,
    images from another dataset enlarge the pool by a quarter.
    """

    def __init__(
        self, data_directory, dataset, seed, cache, imbalanced=False, out_of_distribution=False
    ):
        self.rng = np.random.default_rng(seed)
        self.options = {"random_state": seed, "cache": cache}
        collection = skscene.io.read_collection(data_directory / dataset)
        paths = np.array(collection.paths)
        labels = np.array(collection.labels)
        self.classes = np.unique(labels)
        per_class = POOL_SIZE_PER_CLASS[dataset]
        ((pool_indices, test_indices),) = per_class_splits(labels, per_class, 1, rng=seed)

        test_indices = self.rng.permutation(test_indices)[:MAX_TEST_IMAGES]
        self.test_paths = paths[test_indices]
        self.test_labels = labels[test_indices]

        if imbalanced:
            fractions = self.rng.permutation(np.geomspace(1 / 8, 1, len(self.classes)))
            class_indices = [
                pool_indices[labels[pool_indices] == label][: round(per_class * fraction)]
                for label, fraction in zip(self.classes, fractions, strict=True)
            ]
            pool_indices = np.concatenate(class_indices)
        self.pool_paths = paths[pool_indices].tolist()
        self.pool_labels = labels[pool_indices]
        if out_of_distribution:
            other_dataset = "sun8" if dataset == "aerial7" else "aerial7"
            other_paths = skscene.io.find_images(data_directory / other_dataset)
            self.pool_paths += self.rng.permutation(other_paths)[: len(pool_indices) // 4].tolist()

    def sample_indices(self):
        """Return the pool indices of five random images per class."""
        ((indices, _),) = per_class_splits(self.pool_labels, 5, 1, rng=self.rng)
        return indices

    def suggest_indices(self, per_class, labelled_indices=None):
        """Return the pool indices of `per_class` × n_classes suggested images."""
        labelled = None
        if labelled_indices is not None:
            labelled = (labelled_indices, self.pool_labels[labelled_indices])
        n_images = per_class * len(self.classes)
        return skscene.suggest(self.pool_paths, n_images, labelled=labelled, **self.options)

    def compute_accuracy(self, labelled_indices, *, use_unlabelled):
        """Train on `labelled_indices`, and return the mean per-class test accuracy in percent."""
        model = skscene.SceneClassifier(**self.options)
        paths = [self.pool_paths[index] for index in labelled_indices]
        unlabelled = self.pool_paths if use_unlabelled else None
        model.fit(paths, self.pool_labels[labelled_indices], unlabelled=unlabelled)
        return 100 * balanced_accuracy_score(self.test_labels, model.predict(self.test_paths))


def _average_trials(data_directory, dataset, score_trial, **pool_options):
    """Return the mean over `N_TRIALS` of each accuracy that `score_trial` returns."""
    results = []
    for seed in range(N_TRIALS):
        with tempfile.TemporaryDirectory() as cache:
            results.append(score_trial(Trial(data_directory, dataset, seed, cache, **pool_options)))
    return {
        key: round(float(np.mean([scores[key] for scores in results])), 1) for key in results[0]
    }


def _score_random_labels(trial):
    indices = trial.sample_indices()
    return {
        "random": trial.compute_accuracy(indices, use_unlabelled=False),
        "with unlabelled": trial.compute_accuracy(indices, use_unlabelled=True),
    }


def _score_all_strategies(trial):
    first_batch = trial.suggest_indices(5)
    remaining_indices = np.setdiff1d(np.arange(len(trial.pool_paths)), first_batch)
    second_batches = {
        "random": trial.rng.permutation(remaining_indices)[: 3 * len(trial.classes)],
        "suggested": trial.suggest_indices(3, first_batch),
    }
    scores = {
        "suggested": trial.compute_accuracy(first_batch, use_unlabelled=False),
        "both": trial.compute_accuracy(first_batch, use_unlabelled=True),
    }
    for strategy, second_batch in second_batches.items():
        indices = np.concatenate([first_batch, second_batch])
        scores[f"3 more, {strategy}"] = trial.compute_accuracy(indices, use_unlabelled=True)
    return _score_random_labels(trial) | scores


def measure_five_labels(data_directory):
    for dataset in POOL_SIZE_PER_CLASS:
        print(dataset, _average_trials(data_directory, dataset, _score_all_strategies))


def measure_mismatched_pools(data_directory):
    """Use pools whose distribution differs from that of the test set."""
    for option in ("imbalanced", "out_of_distribution"):
        for dataset in POOL_SIZE_PER_CLASS:
            means = _average_trials(data_directory, dataset, _score_random_labels, **{option: True})
            print(option, dataset, means)


def measure_large_pool(data_directory):
    """Time `train` and `suggest` on a pool of 20,000 crops of Scene-15.

    The baseline is `predict` on the same pool, whose time is almost entirely encoding.
    """
    rng = np.random.default_rng(0)
    collection = skscene.io.read_collection(data_directory / "scene15")
    n_labelled = 75
    with tempfile.TemporaryDirectory() as directory:
        labelled_directory = Path(directory, "labelled")
        pool_directory = Path(directory, "pool")
        model_path = Path(directory, "model")
        for crop_index in range(n_labelled + 20_000):
            source_index = rng.integers(len(collection))
            with Image.open(collection.paths[source_index]) as image:
                left, top = rng.integers(16, size=2).tolist()
                crop = image.crop((left, top, image.width - 15 + left, image.height - 15 + top))
            if crop_index < n_labelled:
                output_directory = labelled_directory / collection.labels[source_index]
            else:
                output_directory = pool_directory
            output_directory.mkdir(parents=True, exist_ok=True)
            crop.save(output_directory / f"{crop_index}.jpg", quality=90)
        for command, *arguments in (
            ["train", labelled_directory, "-o", model_path, "--unlabelled", pool_directory],
            ["predict", model_path, pool_directory],
            ["suggest", pool_directory, "-n", n_labelled],
        ):
            process = processes.run_python("-m", "skscene", command, *arguments, "--jobs", 1)
            print(f"{command}: {process.seconds:.0f} s, {process.peak_megabytes:.0f} MB")


if __name__ == "__main__":
    measure.run_experiments(
        __doc__, [measure_five_labels, measure_mismatched_pools, measure_large_pool]
    )
