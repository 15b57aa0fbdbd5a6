"""Accuracy on collections that differ from the standard benchmarks, with seed 0."""

import functools
import io
import tempfile
from dataclasses import replace
from pathlib import Path

import measure
import numpy as np
import skimage.data
from PIL import Image, ImageOps
from skimage.transform import rescale
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

import skscene
from skscene.classifier._config import METHODS
from skscene.io import read_image

_TRAIN_PER_CLASS = {"scene15": 100, "sun8": 50}


@functools.cache
def load_split(directory, train_per_class, split_index=0):
    collection = skscene.io.read_collection(directory)
    splits = skscene.evaluation.per_class_splits(collection.labels, train_per_class, 10, rng=0)
    train, test = splits[split_index]
    paths = np.array(collection.paths)
    labels = np.array(collection.labels)
    return measure.Split(paths[train], labels[train], paths[test], labels[test])


def fit_classifier(images, labels, method="otc", **parameters):
    model = skscene.SceneClassifier(method, random_state=0, n_jobs=-1, **parameters)
    return model.fit(images, labels)


def _compute_recalls(model, images, y_true):
    """Return the per-class recalls without and with calibration. Disables `model`'s novelty."""
    model._model = replace(model._model, novelty=None)
    calibration = model._model.calibration
    calibrated_scores = model.decision_function(images)
    raw_scores = (calibrated_scores - calibration.offset) @ np.linalg.inv(calibration.mixing)
    return [
        recall_score(y_true, model.classes_[scores.argmax(axis=1)], average=None)
        for scores in (raw_scores, calibrated_scores)
    ]


def measure_balanced_classes(data_directory):
    for dataset, train_per_class in _TRAIN_PER_CLASS.items():
        recalls = []
        for split_index in range(5):
            split = load_split(data_directory / dataset, train_per_class, split_index)
            model = fit_classifier(split.train_paths, split.train_labels)
            recalls.append(_compute_recalls(model, split.test_paths, split.test_labels))
        raw, calibrated = np.mean(recalls, axis=(0, 2))
        print(f"{dataset}, five splits: {raw:.1%} uncalibrated, {calibrated:.1%} calibrated")


def _print_rare_class_recalls(data_directory, method, test_step, rare_class_size=5):
    """Reduce every second class of Scene-15 to `rare_class_size` training images."""
    split = load_split(data_directory / "scene15", 100)
    rare_classes = np.unique(split.train_labels)[1::2]
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(100), (15, 1)), axis=1).ravel()
    train_mask = ~np.isin(split.train_labels, rare_classes) | (ranks < rare_class_size)
    model = fit_classifier(split.train_paths[train_mask], split.train_labels[train_mask], method)
    raw, calibrated = _compute_recalls(
        model, split.test_paths[::test_step], split.test_labels[::test_step]
    )
    print(
        f"{method}, {rare_class_size} per rare class: rare {raw[1::2].mean():.1%} to "
        f"{calibrated[1::2].mean():.1%}, all {raw.mean():.1%} to {calibrated.mean():.1%}"
    )


def measure_rare_classes(data_directory):
    _print_rare_class_recalls(data_directory, "otc", test_step=1)
    _print_rare_class_recalls(data_directory, "otc", test_step=3, rare_class_size=1)


def measure_rare_classes_by_method(data_directory):
    for method in METHODS:
        _print_rare_class_recalls(data_directory, method, test_step=3)


def _make_stripe_mask(image):
    """Return a mask of vertical stripes that cover 32 of every 128 columns of `image`."""
    height, width = image.shape[:2]
    return np.tile(np.arange(width) % 128 < 32, (height, 1))


def measure_transformed_images(data_directory):
    split = load_split(data_directory / "scene15", 100)
    test_paths = split.test_paths[::3]
    y_true = split.test_labels[::3]
    images = [read_image(path) for path in test_paths]
    variants = {
        "unchanged": images,
        "half the size": [rescale(image, 0.5) for image in images],
        "half the size, by Pillow": [Image.open(path).reduce(2) for path in test_paths],
        "a quarter of the contrast": [0.4 + image / 4 for image in images],
        "a quarter zeroed": [image * ~_make_stripe_mask(image) for image in images],
        "a quarter masked": [np.ma.array(image, mask=_make_stripe_mask(image)) for image in images],
    }
    default_model = fit_classifier(split.train_paths, split.train_labels)
    raw_model = fit_classifier(
        split.train_paths, split.train_labels, normalize_contrast=False, resize=False
    )
    for name, variant in variants.items():
        default_accuracy = balanced_accuracy_score(y_true, default_model.predict(variant))
        raw_accuracy = balanced_accuracy_score(y_true, raw_model.predict(variant))
        print(
            f"{name}: {default_accuracy:.1%} by default, {raw_accuracy:.1%} without resizing or "
            "contrast normalization"
        )


def measure_accuracy(data_directory):
    """Evaluate the default method on five splits of each dataset."""
    for dataset, train_per_class in (_TRAIN_PER_CLASS | {"aerial7": 20}).items():
        collection = skscene.io.read_collection(data_directory / dataset)
        splits = skscene.evaluation.per_class_splits(collection.labels, train_per_class, 5, rng=0)
        model = skscene.SceneClassifier(random_state=0, n_jobs=-1)
        result = skscene.evaluation.evaluate(model, collection.paths, collection.labels, splits)
        print(f"{dataset}: {result.mean_accuracy:.1%}, ECE {result.calibration_error:.3f}")


def _compress_jpeg(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def measure_file_artifacts(data_directory):
    """Test whether the default method depends on file artifacts, on three splits of sun8."""
    transforms = {
        "unchanged": lambda image: image,
        "JPEG quality 50": lambda image: _compress_jpeg(image, 50),
        "half the size": lambda image: image.reduce(2),
        "shifted by three pixels": lambda image: image.crop((3, 3, *image.size)),
        "mirrored": ImageOps.mirror,
    }
    accuracies = {name: [] for name in transforms}
    for split_index in range(3):
        split = load_split(data_directory / "sun8", 50, split_index)
        model = fit_classifier(split.train_paths, split.train_labels, "fisher")
        images = [Image.open(path).convert("RGB") for path in split.test_paths]
        for name, transform in transforms.items():
            accuracies[name].append(model.score(list(map(transform, images)), split.test_labels))
    for name, split_accuracies in accuracies.items():
        print(f"{name}: {np.mean(split_accuracies):.1%}")


def measure_rotations(data_directory):
    """Average over five splits of sun8, because each has only 400 test images."""
    for augment in (None, "turns"):
        original_accuracies = []
        rotated_accuracies = []
        for split_index in range(5):
            split = load_split(data_directory / "sun8", 50, split_index)
            model = fit_classifier(split.train_paths, split.train_labels, augment=augment)
            rotated_images = [np.rot90(read_image(path)) for path in split.test_paths]
            original_accuracies.append(model.score(split.test_paths, split.test_labels))
            rotated_accuracies.append(model.score(rotated_images, split.test_labels))
        print(
            f"augment={augment}: original {np.mean(original_accuracies):.1%}, "
            f"rotated {np.mean(rotated_accuracies):.1%}"
        )


def measure_groups(data_directory):
    split = load_split(data_directory / "scene15", 100)
    crops = [
        read_image(path)[shift:, shift:][:180, :180]
        for path in split.train_paths[::6]
        for shift in (0, 8, 16)
    ]
    labels = np.repeat(split.train_labels[::6], 3)
    source_indices = np.arange(len(crops)) // 3
    for title, groups in [("without groups", None), ("with groups", source_indices)]:
        folds = skscene.evaluation.fold_splits(labels, 3, groups=groups, rng=0)
        model = skscene.SceneClassifier("otc", random_state=0, n_jobs=-1)
        result = skscene.evaluation.evaluate(model, crops, labels, folds, groups=groups)
        print(f"three crops per image, {title}: {result.mean_accuracy:.1%}")


def _make_non_scene_images():
    """Return scanned text, blank images and noise."""
    rng = np.random.default_rng(0)
    shape = (256, 320, 3)
    images = [skimage.data.page(), skimage.data.text(), rng.random(shape), rng.random(shape[:2])]
    for mean in (0, 0.05, 0.5, 1):
        images += [np.clip(rng.normal(mean, std, shape), 0, 1) for std in (0, 0.01, 0.2)]
    return images


def _compute_confident_fraction(model, images):
    return np.mean(model.predict_proba(images).max(axis=1) >= 0.8)


def measure_unknown_classes(data_directory, method="fisher"):
    aerial_paths = skscene.io.find_images(data_directory / "aerial7")
    for dataset, train_per_class in _TRAIN_PER_CLASS.items():
        split = load_split(data_directory / dataset, train_per_class)
        model = fit_classifier(split.train_paths, split.train_labels, method)
        non_scene_fraction = _compute_confident_fraction(model, _make_non_scene_images())
        aerial_fraction = _compute_confident_fraction(model, aerial_paths)
        unknown_fraction = np.mean(model.familiarity(split.test_paths) < 0.01)
        print(
            f"{dataset}: probability >= 0.8 for {non_scene_fraction:.0%} of non-scene images and "
            f"{aerial_fraction:.0%} of aerial tiles; {unknown_fraction:.1%} of its test images "
            "are unknown"
        )

        held_out_classes = np.unique(split.train_labels)[2::4]
        train_mask = ~np.isin(split.train_labels, held_out_classes)
        model = fit_classifier(
            split.train_paths[train_mask], split.train_labels[train_mask], method
        )
        is_in_distribution = ~np.isin(split.test_labels, held_out_classes)
        auroc = roc_auc_score(is_in_distribution, model.familiarity(split.test_paths))
        print(f"{dataset}: AUROC {auroc:.2f} with a quarter of the classes held out")


def measure_reduced_decoding(data_directory):
    """Compare large JPEG files, which are decoded at reduced size, with their full pixels."""
    split = load_split(data_directory / "sun8", 50)
    model = fit_classifier(split.train_paths, split.train_labels)
    reduced_probabilities = []
    full_probabilities = []
    with tempfile.TemporaryDirectory() as directory:
        large_path = Path(directory, "large.jpg")
        for path in split.test_paths:
            with Image.open(path) as image:
                enlarged = image.convert("RGB").resize((4 * image.width, 4 * image.height))
            enlarged.save(large_path, quality=90)
            with Image.open(large_path) as image:
                from_file, from_pixels = model.predict_proba([large_path, image])
            reduced_probabilities.append(from_file)
            full_probabilities.append(from_pixels)
    differences = np.abs(np.subtract(reduced_probabilities, full_probabilities)).max(axis=1)
    reduced_accuracy, full_accuracy = (
        np.mean(model.classes_[np.argmax(probabilities, axis=1)] == split.test_labels)
        for probabilities in (reduced_probabilities, full_probabilities)
    )
    print(
        f"reduced {reduced_accuracy:.1%}, full {full_accuracy:.1%}; probability difference: "
        f"mean {differences.mean():.3f}, max {differences.max():.3f}"
    )


def measure_search(data_directory):
    split = load_split(data_directory / "scene15", 100)
    index = skscene.build_index(split.test_paths, workers=-1)
    results = index.query(split.train_paths, 10, workers=-1)
    match_indices = [[match.number for match in matches] for matches in results]
    precision = np.mean(split.test_labels[match_indices] == split.train_labels[:, None])
    print(f"precision at 10: {precision:.1%}")


if __name__ == "__main__":
    measure.run_experiments(
        __doc__,
        [
            measure_accuracy,
            measure_balanced_classes,
            measure_rare_classes,
            measure_rare_classes_by_method,
            measure_transformed_images,
            measure_file_artifacts,
            measure_rotations,
            measure_groups,
            measure_unknown_classes,
            measure_reduced_decoding,
            measure_search,
        ],
    )
