"""Detection of near-duplicates and label errors, compared with ImageHash and cleanlab.

The comparisons are skipped if those packages are not installed.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path

import measure
import numpy as np
from PIL import Image, ImageEnhance
from suite import processes

import skscene

_DATASETS = ("scene15", "sun8", "aerial7")
_MAX_HASH_DISTANCE = 10  # out of 64 bits: the default of imagededup
_MAX_DUPLICATES = 2000


def _compress_jpeg(image, quality=90):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def _jitter_image(image, rng, shift=(0, 0)):
    """Scale the brightness by up to 20 %, rotate by ±2°, and translate by `shift` pixels."""
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.8, 1.2))
    return image.rotate(rng.choice([-2, 2]), Image.BILINEAR, translate=tuple(shift))


def _make_shifted_copy(image, rng):
    """Jitter `image` and translate it by up to 8 % of its size, padding with black."""
    shift = rng.uniform(-0.08, 0.08, 2) * image.size
    return _compress_jpeg(_jitter_image(image, rng, shift))


def _make_cropped_copy(image, rng):
    """Jitter `image` and crop it to 92 % of its size."""
    top_left = rng.uniform(0, 0.08, 2) * image.size
    bottom_right = top_left + 0.92 * np.array(image.size)
    return _compress_jpeg(_jitter_image(image, rng).crop((*top_left, *bottom_right)))


_TRANSFORMS = {
    "recompressed": lambda image, rng: _compress_jpeg(image, 30),
    "halved": lambda image, rng: _compress_jpeg(image.reduce(2)),
    "gray": lambda image, rng: _compress_jpeg(image.convert("L")),
    "shifted": _make_shifted_copy,
    "cropped": _make_cropped_copy,
}


def _make_duplicates(paths):
    """Return the indices of the source images, one row per transform, and their duplicates.

    The rows are disjoint, so that no duplicate is matched to its source through another one.
    """
    rng = np.random.default_rng(1)
    n_per_transform = min(len(paths), _MAX_DUPLICATES) // len(_TRANSFORMS)
    source_indices = rng.permutation(len(paths))[: n_per_transform * len(_TRANSFORMS)]
    source_indices = source_indices.reshape(len(_TRANSFORMS), n_per_transform)
    duplicates = [
        transform(Image.open(paths[index]).convert("RGB"), rng)
        for transform, indices in zip(_TRANSFORMS.values(), source_indices, strict=True)
        for index in indices
    ]
    return source_indices, duplicates


def _print_duplicate_recall(title, is_detected, n_grouped, n_images):
    recalls = ", ".join(
        f"{name} {recall:.1%}"
        for name, recall in zip(_TRANSFORMS, is_detected.mean(axis=1), strict=True)
    )
    print(f"{title}: {recalls}; {n_grouped} of {n_images} unmodified images are grouped")


def measure_duplicates(data_directory):
    for dataset in _DATASETS:
        paths = skscene.io.find_images(data_directory / dataset)
        source_indices, duplicates = _make_duplicates(paths)
        groups = skscene.find_duplicates(paths + duplicates)
        duplicate_groups = groups[len(paths) :].reshape(source_indices.shape)
        is_detected = groups[source_indices] == duplicate_groups
        group_sizes = np.bincount(skscene.find_duplicates(paths))
        n_grouped = group_sizes[group_sizes > 1].sum()
        title = f"{dataset}, largest group size {group_sizes.max()}"
        _print_duplicate_recall(title, is_detected, n_grouped, len(paths))


def measure_perceptual_hash(data_directory):
    from imagehash import phash
    from scipy.spatial.distance import cdist

    for dataset in _DATASETS:
        paths = skscene.io.find_images(data_directory / dataset)
        source_indices, duplicates = _make_duplicates(paths)
        hashes = np.array([phash(Image.open(path)).hash.ravel() for path in paths])
        duplicate_hashes = np.array([phash(image).hash.ravel() for image in duplicates])
        distances = (hashes[source_indices.ravel()] != duplicate_hashes).sum(axis=1)
        is_detected = distances.reshape(source_indices.shape) <= _MAX_HASH_DISTANCE
        is_match = 64 * cdist(hashes, hashes, "hamming") <= _MAX_HASH_DISTANCE
        n_grouped = (is_match.sum(axis=1) > 1).sum()
        _print_duplicate_recall(f"{dataset}, pHash", is_detected, n_grouped, len(paths))


def _run_evaluate_command(directory):
    """Return the mean accuracy that `skscene evaluate` reports for `directory`."""
    process = processes.run_python("-m", "skscene", "evaluate", directory, "--json")
    return json.loads(process.stdout)["mean_accuracy"]


def measure_bursts(data_directory):
    """Evaluate on 20 images per class, before and after adding three frames to half of them."""
    rng = np.random.default_rng(1)
    for dataset in _DATASETS:
        with tempfile.TemporaryDirectory() as directory:
            for source_directory in sorted((data_directory / dataset).iterdir()):
                class_directory = Path(directory, source_directory.name)
                class_directory.mkdir()
                for path in rng.choice(sorted(source_directory.iterdir()), 20, replace=False):
                    shutil.copy(path, class_directory)
            baseline_accuracy = _run_evaluate_command(directory)

            for path in sorted(Path(directory).glob("*/*"))[::2]:
                for frame_index in range(3):
                    frame = _make_cropped_copy(Image.open(path).convert("RGB"), rng)
                    frame.save(path.with_stem(f"{path.stem}-{frame_index}"), "JPEG", quality=90)
            collection = skscene.io.read_collection(directory)
            splits = skscene.evaluation.fold_splits(collection.labels, rng=0)
            model = skscene.SceneClassifier(random_state=0, n_jobs=-1)
            leaky = skscene.evaluation.evaluate(model, collection.paths, collection.labels, splits)
            burst_accuracy = _run_evaluate_command(directory)
        print(
            f"{dataset}: {baseline_accuracy:.1%} without bursts, {burst_accuracy:.1%} with them, "
            f"and {leaky.mean_accuracy:.1%} on folds that split them"
        )


def _load_with_label_noise(directory):
    """Return paths, labels of which 10 % are corrupted, and the indices of those labels."""
    rng = np.random.default_rng(100)
    collection = skscene.io.read_collection(directory)
    classes, labels = np.unique(collection.labels, return_inverse=True)
    corrupted_indices = rng.choice(len(labels), len(labels) // 10, replace=False)
    offsets = rng.integers(1, len(classes), len(corrupted_indices))
    labels[corrupted_indices] = (labels[corrupted_indices] + offsets) % len(classes)
    return collection.paths, labels, corrupted_indices


def _print_label_error_recall(title, ranking, corrupted_indices):
    recall = np.isin(corrupted_indices, ranking[: len(corrupted_indices)]).mean()
    print(f"{title}: the top 10% of the ranking contains {recall:.1%} of the corrupted labels")


def measure_label_errors(data_directory):
    for dataset in _DATASETS:
        paths, labels, corrupted_indices = _load_with_label_noise(data_directory / dataset)
        issues = skscene.evaluation.audit(paths, labels, n_jobs=-1).label_issues
        _print_label_error_recall(dataset, [issue.number for issue in issues], corrupted_indices)


def _iter_resnet_features(paths):
    """Yield the spatial mean of ResNet-18's last stage for each of `paths`."""
    from skscene._preprocessing.image import PreparedImage
    from skscene._vectorize.descriptors.network import NetworkDescriptor

    network = NetworkDescriptor().with_network("resnet18")
    for path in paths:
        planes = np.asarray(Image.open(path).convert("RGB"), np.float32).transpose(2, 0, 1) / 255
        (grid,) = network(PreparedImage(np.ascontiguousarray(planes)).resize((224, 224)))
        yield grid.values[..., -512:].mean(axis=(0, 1))


def measure_cleanlab_on_resnet(data_directory):
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    for dataset in _DATASETS:
        paths, labels, corrupted_indices = _load_with_label_noise(data_directory / dataset)
        features = np.array(list(_iter_resnet_features(paths)))
        for C in (0.001, 0.01, 1):
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=300))
            probabilities = cross_val_predict(probe, features, labels, cv=5, method="predict_proba")
            ranking = np.argsort(get_label_quality_scores(labels, probabilities))
            _print_label_error_recall(f"{dataset}, cleanlab with C={C}", ranking, corrupted_indices)


def measure_audit_time(data_directory):
    image_directory = data_directory / "scene15"
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "output")
        train = processes.run_python("-m", "skscene", "train", image_directory, "-o", output)
        audit = processes.run_python("-m", "skscene", "audit", image_directory, "--report", output)
    print(f"Scene-15: {train.seconds:.1f} s to train, and {audit.seconds:.1f} s to audit")


def measure_many_images(data_directory):
    """Group 100,000 crops of 64 × 64 pixels. Crops with a large overlap are near-duplicates."""
    rng = np.random.default_rng(0)
    paths = skscene.io.find_images(data_directory / "scene15")[:4000]
    with tempfile.TemporaryDirectory() as directory:
        for image_index, path in enumerate(paths):
            image = Image.open(path)
            corners = rng.integers(np.subtract(image.size, 64), size=(25, 2)).tolist()
            for crop_index, (left, top) in enumerate(corners):
                crop = image.crop((left, top, left + 64, top + 64))
                crop.save(Path(directory, f"{image_index}-{crop_index}.jpg"))
        source = (
            "import skscene; print(skscene.find_duplicates(skscene.io.find_images('.')).max() + 1)"
        )
        process = processes.run_python("-c", source, working_directory=directory)
    print(
        f"100,000 images: {process.stdout} groups, {process.seconds:.0f} s, "
        f"{process.peak_megabytes:.0f} MB"
    )


if __name__ == "__main__":
    measure.run_experiments(
        __doc__,
        [
            measure_duplicates,
            measure_perceptual_hash,
            measure_bursts,
            measure_label_errors,
            measure_cleanlab_on_resnet,
            measure_audit_time,
            measure_many_images,
        ],
    )
