"""Time skscene against the fastest alternative implementations, on one thread and real images."""

import argparse
import copy
import fnmatch
import functools
import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import measure
import numpy as np
from numpy.testing import assert_allclose
from peers import baseline, vlfeat
from PIL import Image
from skimage.feature import fisher_vector
from sklearn.cluster import KMeans
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.mixture import GaussianMixture
from suite import processes
from threadpoolctl import threadpool_limits

import skscene
from skscene import encoding, feature, latent, metrics
from skscene.cli._main import command_group

# Keyed by name. doc/results.json uses these names in its keys.
COMPARISONS = {}


class Runner(NamedTuple):
    data_directory: Path
    fraction: float  # of the images or descriptors, in the comparisons that take minutes
    duration: float  # seconds spent repeating each pair of calls

    def time_calls(self, *functions):
        """Return the minimum time of each function, with native thread pools limited to 1."""
        with threadpool_limits(1):
            return measure.measure_min_times(*functions, duration=self.duration)

    def scale_count(self, count):
        return max(2, round(self.fraction * count))


class Timing(NamedTuple):
    seconds: float
    peer_seconds: float
    note: str = ""


class Comparison(NamedTuple):
    task: str
    peer: str
    function: Callable[[Runner], Timing]


def register_comparison(name, task, peer, **options):
    """Register the decorated function, which takes a `Runner` and `options`, as `name`."""

    def register_function(function):
        COMPARISONS[name] = Comparison(task, peer, functools.partial(function, **options))
        return function

    return register_function


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def load_image(path, size=300, mode="L"):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode).resize((size, size))) / np.float32(255)


def load_sample_image(data_directory, mode="L"):
    return load_image(skscene.io.find_images(data_directory / "sun8")[250], mode=mode)


@functools.cache
def load_split(directory, train_per_class=100, fraction=1):
    """Return a split of `directory`, with both subsets reduced to `fraction` of their size."""
    collection = skscene.io.read_collection(directory)
    paths = np.array(collection.paths)
    labels = np.array(collection.labels)
    reduced_per_class = max(2, round(fraction * train_per_class))
    ((train, _),) = skscene.evaluation.per_class_splits(labels, reduced_per_class, 1, rng=0)
    remaining = np.setdiff1d(np.arange(len(paths)), train)
    n_test = round(fraction * (len(paths) - train_per_class * len(set(labels))))
    test = remaining[np.linspace(0, len(remaining) - 1, n_test, dtype=int)]
    return measure.Split(paths[train], labels[train], paths[test], labels[test])


def flatten_grid(grid):
    return grid.reshape(-1, grid.shape[-1])


@functools.cache
def sample_descriptors(data_directory, compute_grid=feature.dense_otc):
    """Return 100,000 descriptors from the training images of Scene-15."""
    rng = np.random.default_rng(0)
    paths = load_split(data_directory / "scene15").train_paths[::3]
    grids = (compute_grid(load_image(path)) for path in paths)
    return np.concatenate([rng.choice(flatten_grid(grid), 200) for grid in grids])


@functools.cache
def learn_vocabulary(data_directory, metric="l1", compute_grid=feature.dense_otc):
    descriptors = sample_descriptors(data_directory, compute_grid)
    return encoding.learn_vocabulary(descriptors, 1000, metric=metric, rng=0)


def compute_test_descriptors(data_directory, compute_grid=feature.dense_otc):
    """Return one array of descriptors for each of five test images of Scene-15."""
    paths = load_split(data_directory / "scene15").test_paths[::600]
    return [flatten_grid(compute_grid(load_image(path))) for path in paths]


@functools.cache
def compute_pyramids(data_directory, n_images):
    """Return the spatial pyramids of `n_images` images of Scene-15, divided into two matrices."""
    word_index = encoding.WordIndex(learn_vocabulary(data_directory))
    paths = load_split(data_directory / "scene15").train_paths
    paths = paths[np.linspace(0, len(paths) - 1, n_images, dtype=int)]
    grids = (feature.dense_otc(skscene.io.read_image(path)) for path in paths)
    pyramids = np.array([encoding.spm_encode(grid, word_index) for grid in grids])
    return pyramids[::2].copy(), pyramids[1::2].copy()


@register_comparison("otc-17", "dense_otc, gray, patches of 17", "NumPy", mode="L", patch_size=17)
@register_comparison("otc-colour", "dense_otc, color", "NumPy", mode="RGB")
@register_comparison("otc-grey", "dense_otc, 300 × 300, gray", "NumPy", mode="L")
def compare_otc(runner, mode, patch_size=13):
    image = load_sample_image(runner.data_directory, mode)
    channel_axis = -1 if mode == "RGB" else None
    run_skscene = functools.partial(
        feature.dense_otc, image, patch_size=patch_size, channel_axis=channel_axis
    )
    run_peer = functools.partial(baseline.dense_otc, image, patch_size)
    assert np.mean(np.abs(run_skscene() - run_peer()) < 1e-3) > 0.999
    return Timing(*runner.time_calls(run_skscene, run_peer))


@register_comparison("sift", "dense_sift, step 3", "VLFeat")
def compare_sift(runner):
    image = load_sample_image(runner.data_directory)
    times = runner.time_calls(lambda: feature.dense_sift(image), lambda: vlfeat.dense_sift(image))
    return Timing(*times)


@register_comparison("hog2x2", "dense_hog2x2", "VLFeat")
def compare_hog2x2(runner):
    image = load_sample_image(runner.data_directory)
    times = runner.time_calls(
        lambda: feature.dense_hog2x2(image), lambda: vlfeat.dense_hog(image[None])
    )
    return Timing(*times)


@register_comparison("hog", "dense_hog", "OpenCV")
def compare_hog(runner):
    import cv2

    cv2.setNumThreads(1)
    peer = cv2.HOGDescriptor((288, 288), (16, 16), (16, 16), (8, 8), 18)
    image = np.uint8(255 * load_sample_image(runner.data_directory))
    times = runner.time_calls(
        lambda: feature.dense_hog(image), lambda: peer.compute(image[:288, :288])
    )
    return Timing(*times)


@register_comparison("self-similarity", "dense_self_similarity", "SciPy")
def compare_self_similarity(runner):
    image = load_sample_image(runner.data_directory)
    crop = image[:50, :50]
    expected = baseline.dense_self_similarity(crop)
    assert_allclose(feature.dense_self_similarity(crop), expected, atol=1e-3)
    times = runner.time_calls(
        lambda: feature.dense_self_similarity(image), lambda: baseline.dense_self_similarity(image)
    )
    return Timing(*times)


def time_assignment(runner, batches, assign, assign_with_peer):
    """Time both functions on each array of descriptors in `batches`, and return the means."""
    assert np.mean(assign(batches[0]) == assign_with_peer(batches[0])) > 0.999
    batch_runner = runner._replace(duration=runner.duration / 2)
    times = [
        batch_runner.time_calls(
            functools.partial(assign, batch), functools.partial(assign_with_peer, batch)
        )
        for batch in batches
    ]
    return Timing(*np.mean(times, axis=0))


@register_comparison("assign-l1", "assign_words, L1: 9216 × 1000 words", "faiss")
def compare_l1_assignment(runner):
    import faiss  # noqa: F401 (imported first, so that threadpool_limits finds its thread pool)

    vocabulary = learn_vocabulary(runner.data_directory)
    return time_assignment(
        runner,
        compute_test_descriptors(runner.data_directory),
        lambda batch: encoding.assign_words(batch, vocabulary),
        lambda batch: baseline.assign_words(batch, vocabulary),
    )


@register_comparison(
    "assign-l2-noise", "assign_words, L2, Gaussian noise", "scikit-learn", compute_grid=None
)
@register_comparison(
    "assign-l2-sift", "assign_words, L2, SIFT", "scikit-learn", compute_grid=feature.dense_sift
)
@register_comparison("assign-l2", "assign_words, L2, with its set-up", "scikit-learn")
def compare_l2_assignment(runner, compute_grid=feature.dense_otc):
    if compute_grid is None:
        noise = np.random.default_rng(0).standard_normal((10216, 185), np.float32)
        vocabulary = noise[:1000]
        batches = [noise[1000:]]
    else:
        vocabulary = learn_vocabulary(runner.data_directory, "l2", compute_grid)
        batches = compute_test_descriptors(runner.data_directory, compute_grid)
    with threadpool_limits(1):  # KMeans predicts on as many threads as it was fitted with
        kmeans = KMeans(1000, init=vocabulary, max_iter=1).fit(vocabulary)
    return time_assignment(
        runner,
        batches,
        lambda batch: encoding.WordIndex(vocabulary, metric="l2").assign(batch),
        kmeans.predict,
    )


def compute_l1_objective(descriptors, vocabulary):
    nearest_words = vocabulary[encoding.assign_words(descriptors, vocabulary)]
    return np.abs(descriptors - nearest_words).sum(dtype=float)


@register_comparison("k-medians", "k-medians, 1000 words", "VLFeat")
def compare_kmedians(runner):
    descriptors = sample_descriptors(runner.data_directory)[:: round(1 / runner.fraction)].copy()
    vocabularies = {}
    times = runner.time_calls(
        lambda: vocabularies.update(skscene=encoding.learn_vocabulary(descriptors, 1000, rng=0)),
        lambda: vocabularies.update(peer=vlfeat.learn_vocabulary(descriptors, 1000)),
    )
    objective = compute_l1_objective(descriptors, vocabularies["skscene"])
    peer_objective = compute_l1_objective(descriptors, vocabularies["peer"])
    note = f"{len(descriptors):,} × 185, objective {objective / peer_objective - 1:+.2%}"
    return Timing(*times, note)


@register_comparison("intersection", "intersection_kernel: 748 × 747 pyramids", "faiss")
def compare_intersection_kernel(runner):
    import faiss  # noqa: F401

    X, Y = compute_pyramids(runner.data_directory, 1495)
    expected = baseline.intersection_kernel(X[:9], Y)
    assert_allclose(metrics.intersection_kernel(X[:9], Y), expected, atol=1e-4)
    times = runner.time_calls(
        lambda: metrics.intersection_kernel(X, Y), lambda: baseline.intersection_kernel(X, Y)
    )
    return Timing(*times)


@register_comparison("chi2", "additive_chi2_kernel: 187 × 187 pyramids", "scikit-learn")
def compare_chi2_kernel(runner):
    X, Y = compute_pyramids(runner.data_directory, 374)
    times = runner.time_calls(
        lambda: metrics.additive_chi2_kernel(X, Y), lambda: additive_chi2_kernel(X, Y)
    )
    return Timing(*times)


@register_comparison("fisher-encode", "fisher_encode: 9216 × 80, 256 Gaussians", "scikit-image")
def compare_fisher_encoding(runner):
    sample = sample_descriptors(runner.data_directory)
    pca = encoding.learn_pca(sample, 80)
    grid = feature.dense_otc(load_sample_image(runner.data_directory))
    descriptors = flatten_grid(encoding.reduce_descriptors(grid, pca))
    learned_gmm = encoding.learn_gmm(encoding.reduce_descriptors(sample, pca), 256, rng=0)
    gmm = GaussianMixture(256, covariance_type="diag")
    gmm.weights_ = np.float32(learned_gmm.weights_)
    gmm.means_ = np.float32(learned_gmm.means_)
    gmm.covariances_ = np.float32(learned_gmm.covariances_)
    gmm.precisions_cholesky_ = gmm.covariances_**-0.5
    times = runner.time_calls(
        lambda: encoding.fisher_encode(descriptors, gmm),
        lambda: fisher_vector(descriptors, gmm, improved=True),
    )
    return Timing(*times)


@register_comparison("srlsr", "SRLSR.fit", "NumPy")
def compare_srlsr(runner):
    split = load_split(runner.data_directory / "scene15", 80, runner.fraction)
    grids = np.array([feature.dense_hog(load_image(path, 256)) for path in split.train_paths])
    _, targets = np.unique(split.train_labels, return_inverse=True)
    model = latent.SRLSR(random_state=0)
    (seconds,) = runner.time_calls(lambda: model.fit(grids, targets))
    objective = model.objective_[-1]
    with threadpool_limits(1):
        start_time = time.perf_counter()
        peer_objective = baseline.fit_srlsr(grids, targets, objective, timeout=200 * seconds)
    peer_seconds = time.perf_counter() - start_time
    note = f"{len(grids)} images"
    if peer_objective > objective:
        note += f"; the peer timed out {peer_objective / objective - 1:.2%} above our objective"
    return Timing(seconds, peer_seconds, note)


def fit_predict(method, split):
    model = skscene.SceneClassifier(method, random_state=0, n_jobs=1)
    return model.fit(split.train_paths, split.train_labels).predict(split.test_paths)


def format_split_size(split):
    return f"{len(split.train_paths)} + {len(split.test_paths)} images"


@register_comparison("otc-run", "otc, a Scene-15 split, files to labels", "NumPy, faiss")
def compare_otc_pipeline(runner):
    import faiss  # noqa: F401

    split = load_split(runner.data_directory / "scene15", 100, runner.fraction)
    predictions = {}
    times = runner.time_calls(
        lambda: predictions.update(skscene=fit_predict("otc", split)),
        lambda: predictions.update(
            peer=baseline.fit_predict_otc(split.train_paths, split.train_labels, split.test_paths)
        ),
    )
    accuracy = balanced_accuracy_score(split.test_labels, predictions["skscene"])
    peer_accuracy = balanced_accuracy_score(split.test_labels, predictions["peer"])
    note = f"{format_split_size(split)}, accuracies {accuracy:.1%} and {peer_accuracy:.1%}"
    return Timing(*times, note)


@register_comparison("fisher-run", "fisher, a Scene-15 split, files to labels", "ResNet-18")
def compare_fisher_pipeline(runner):
    from peers import resnet

    split = load_split(runner.data_directory / "scene15", 100, runner.fraction)
    (seconds,) = runner.time_calls(lambda: fit_predict("fisher", split))
    (forward_seconds,) = runner.time_calls(resnet.build_forward_pass())
    n_images = len(split.train_paths) + len(split.test_paths)
    return Timing(seconds, forward_seconds * n_images, format_split_size(split))


@register_comparison("predict-otc", "otc, predict from a file", "ResNet-18", method="otc")
@register_comparison(
    "predict-network", "fisher+network, predict from a file", "ResNet-18", method="fisher+network"
)
@register_comparison(
    "predict-color", "fisher, predict from a color file", "ResNet-18", dataset="aerial7"
)
@register_comparison("predict-fisher", "fisher, predict from a file", "ResNet-18")
def compare_prediction(runner, method="fisher", dataset="scene15"):
    from peers import resnet

    # A linear model's prediction time does not depend on the size of its training set.
    train_per_class = runner.scale_count(100) if method == "otc" else 20
    split = load_split(runner.data_directory / dataset, train_per_class)
    test_step = max(1, len(split.test_paths) // runner.scale_count(500))
    test_paths = split.test_paths[::test_step]
    model = skscene.SceneClassifier(method, random_state=0, n_jobs=-1)
    model.fit(split.train_paths, split.train_labels).set_params(n_jobs=1)
    seconds, peer_seconds = runner.time_calls(
        lambda: model.predict(test_paths), resnet.build_forward_pass()
    )
    note = f"{dataset}, {len(split.train_paths)} training images"
    return Timing(seconds / len(test_paths), peer_seconds, note)


@register_comparison("threads", "A Scene-15 split on two threads", "one thread")
def compare_threads(runner):
    split = load_split(runner.data_directory / "scene15", 100, runner.fraction)
    parallel_model = skscene.SceneClassifier(random_state=0, n_jobs=2)
    serial_model = skscene.SceneClassifier(random_state=0, n_jobs=1)

    def run_model(model):
        model.fit(split.train_paths, split.train_labels).predict(split.test_paths)

    times = runner.time_calls(lambda: run_model(parallel_model), lambda: run_model(serial_model))
    return Timing(*times, f"{parallel_model.method}, {format_split_size(split)}")


def write_resized_images(split, output_directory, size, max_noise=0):
    """Write the training images of `split` as JPEG files of `size`, and return their collection.

    Noise of up to `max_noise` levels gives an enlarged image the file size of a camera's.
    """
    width, height = size
    noise = np.random.default_rng(0).integers(0, max_noise + 1, (height, width, 1), np.uint8)
    for index, (path, label) in enumerate(zip(split.train_paths, split.train_labels, strict=True)):
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))
        class_directory = Path(output_directory, label)
        class_directory.mkdir(parents=True, exist_ok=True)
        noisy_image = Image.fromarray(np.minimum(pixels, 255 - max_noise) + noise)
        noisy_image.save(class_directory / f"{index}.jpg", quality=90)
    return skscene.io.read_collection(output_directory)


@register_comparison(
    "threads-small-otc", "otc, 48 × 48 files on two threads", "one thread", method="otc"
)
@register_comparison(
    "threads-small", "fisher, 48 × 48 files on two threads", "one thread", method="fisher"
)
def compare_threads_on_small_images(runner, method):
    split = load_split(runner.data_directory / "sun8", 50)
    with tempfile.TemporaryDirectory() as directory:
        collection = write_resized_images(split, directory, (48, 48))
        parallel_model = skscene.SceneClassifier(method, random_state=0, n_jobs=2)
        parallel_model.fit(collection.paths, collection.labels)
        serial_model = copy.copy(parallel_model).set_params(n_jobs=1)
        paths = collection.paths * 3
        times = runner.time_calls(
            lambda: parallel_model.predict(paths), lambda: serial_model.predict(paths)
        )
    return Timing(*times, f"{len(paths)} images")


@register_comparison(
    "camera-evaluate",
    "skscene evaluate on 12-megapixel JPEGs",
    "decoding + small",
    command="evaluate",
)
@register_comparison(
    "camera-train", "skscene train on 12-megapixel JPEGs", "decoding + small", command="train"
)
def compare_camera_files(runner, command):
    """Compare `command` with decoding each file once at 1/8 size plus `command` on small copies."""
    split = load_split(runner.data_directory / "sun8", max(5, runner.scale_count(20)))
    with tempfile.TemporaryDirectory() as directory:
        large_directory = Path(directory, "large")
        small_directory = Path(directory, "small")
        large_paths = write_resized_images(split, large_directory, (4000, 3000), max_noise=6).paths
        write_resized_images(split, small_directory, (346, 259))
        output_options = ["-o", f"{directory}/model"] if command == "train" else []

        def run_command(image_directory):
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                arguments = [command, str(image_directory), "--jobs", "1", *output_options]
                command_group.main(arguments, standalone_mode=False)

        def decode_large_files():
            for path in large_paths:
                with Image.open(path) as image:
                    image.draft(None, (500, 375))
                    image.load()

        skscene.SceneClassifier  # noqa: B018 (excludes the lazy import from the timing)
        small_seconds, decode_seconds, large_seconds = runner.time_calls(
            lambda: run_command(small_directory),
            decode_large_files,
            lambda: run_command(large_directory),
        )
    note = f"{len(large_paths)} images, decoded in {format_duration(decode_seconds)}"
    return Timing(large_seconds, small_seconds + decode_seconds, note)


def time_process(*arguments):
    """Return the minimum wall time of five runs of Python with `arguments`."""
    return min(processes.run_python(*arguments).seconds for _ in range(5))


@register_comparison("cold-start", "skscene predict of one image, cold", "import sklearn.svm")
def compare_cold_start(runner):
    split = load_split(runner.data_directory / "scene15", 100, runner.fraction)
    model = skscene.SceneClassifier(random_state=0, n_jobs=-1)
    model.fit(split.train_paths, split.train_labels)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        model.save(model_path)
        seconds = time_process("-m", "skscene", "predict", model_path, split.test_paths[0])
        peer_seconds = time_process("-c", "import sklearn.svm")
    note = f"{model.method}, {len(split.train_paths)} training images"
    return Timing(seconds, peer_seconds, note)


def run_comparison(name, runner):
    """Return the record of the comparison `name`. Raise ImportError if its peer is missing."""
    comparison = COMPARISONS[name]
    timing = comparison.function(runner)
    return {
        "row": name,
        "work": comparison.task,
        "peer": comparison.peer,
        "seconds": float(timing.seconds),
        "peer_seconds": float(timing.peer_seconds),
        "ratio": float(timing.peer_seconds / timing.seconds),
        "simd_level": skscene.simd_level(),
        "note": timing.note,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a directory that contains scene15, sun8 and aerial7"
    )
    parser.add_argument(
        "comparisons", nargs="*", help=f"names or patterns (default: all): {', '.join(COMPARISONS)}"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the records to FILE")
    parser.add_argument(
        "--fraction",
        type=float,
        default=1,
        help="the fraction of the images or descriptors to use in comparisons that take minutes",
    )
    parser.add_argument(
        "--seconds", type=float, default=1.5, help="how long to repeat each pair of calls"
    )
    arguments = parser.parse_args()
    if not 0.02 <= arguments.fraction <= 1:
        parser.error(f"--fraction must be between 0.02 and 1, got {arguments.fraction}")
    if arguments.seconds <= 0:
        parser.error(f"--seconds must be > 0, got {arguments.seconds}")
    names = []
    for pattern in arguments.comparisons or ["*"]:
        matches = fnmatch.filter(COMPARISONS, pattern)
        if not matches:
            parser.error(f"no comparison matches {pattern!r}; --help lists them")
        names += matches

    runner = Runner(arguments.data.resolve(), arguments.fraction, arguments.seconds)
    records = []
    print(f"SIMD level {skscene.simd_level()}. Columns: skscene time, peer, peer time, ratio.")
    for name in dict.fromkeys(names):
        try:
            record = run_comparison(name, runner)
        except ImportError as error:
            print(f"{name:17}skipped ({error})")
            continue
        print(
            f"{name:17}{format_duration(record['seconds']):>9}  {record['peer']:19}"
            f"{format_duration(record['peer_seconds']):>9}{record['ratio']:8.2f}×  "
            f"{record['note']}",
            flush=True,
        )
        records.append(record)
        # Write after each comparison, so that an interrupted run loses only the current one.
        if arguments.json:
            arguments.json.write_text(json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    main()
