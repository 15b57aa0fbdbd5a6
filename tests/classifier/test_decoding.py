"""Each file is decoded and inspected once, and the decode cache does not affect results."""

import errno
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import skscene
from skscene._runtime import decode_cache
from skscene._vectorize.inspection import ImageInspector
from skscene.io import read_collection
from skscene.io._image import _read

FILE_COUNT = 16


@pytest.fixture(scope="module")
def jpeg_directory(tiles, tmp_path_factory):
    """Two classes of small JPEG files. The first of each class is large enough to be reduced."""
    root = tmp_path_factory.mktemp("jpeg")
    images, labels = tiles
    for index in range(FILE_COUNT):
        class_directory = root / labels[index]
        class_directory.mkdir(exist_ok=True)
        size = (1400, 1300) if index % 8 == 0 else (64 + index, 64)
        image = Image.fromarray(images[index]).convert("RGB").resize(size)
        image.save(class_directory / f"{index}.jpg")
    return root


@pytest.fixture
def decode_counts(monkeypatch):
    """The number of times that each path has been decoded."""
    counts = Counter()
    decode_file = _read._decode_file

    def count_and_decode(path, *args):
        counts[str(path)] += 1
        return decode_file(path, *args)

    monkeypatch.setattr(_read, "_decode_file", count_and_decode)
    return counts


@pytest.fixture
def inspected_indices(monkeypatch):
    """The image index of each inspection so far."""
    indices = []
    inspect_image = ImageInspector.inspect

    def record_and_inspect(self, index, source):
        indices.append(index)
        return inspect_image(self, index, source)

    monkeypatch.setattr(ImageInspector, "inspect", record_and_inspect)
    return indices


@pytest.mark.parametrize(
    "command_line",
    [
        "train {data} -o {output}",
        "train {data} -o {output} --set memory_limit=1MB",
        "evaluate {data} --folds 3 --method hog2x2 --method hog-bow --report {output}",
        "index {data} -o {output}",
        # Each file is listed twice here, so two threads could miss the cache at the same time.
        "train {data} -o {output} --unlabelled {data} --jobs 1",
        "audit {data} --report {output}",
    ],
)
def test_command_decodes_each_file_once(
    run_cli, jpeg_directory, decode_counts, tmp_path, command_line
):
    arguments = [
        argument.format(data=jpeg_directory, output=tmp_path / "output")
        for argument in command_line.split()
    ]
    assert run_cli(*arguments, "--set", "n_words=8").status == 0
    assert list(decode_counts.values()) == [1] * FILE_COUNT


def test_evaluate_decodes_each_file_once(make_classifier, jpeg_directory, decode_counts):
    collection = read_collection(jpeg_directory)
    paths = [Path(path) for path in collection.paths]
    splits = skscene.evaluation.fold_splits(collection.labels, 2, rng=0)
    skscene.evaluation.evaluate(make_classifier(), paths, collection.labels, splits)
    assert list(decode_counts.values()) == [1] * FILE_COUNT


def test_cache_decoded_images_decodes_once_across_calls(
    make_classifier, jpeg_directory, decode_counts
):
    collection = read_collection(jpeg_directory)
    with skscene.cache_decoded_images(collection.paths) as cached_paths:
        assert cached_paths == collection.paths
        classifier = make_classifier().fit(cached_paths, collection.labels)
        scores = classifier.decision_function(cached_paths)
    assert list(decode_counts.values()) == [1] * FILE_COUNT

    # After the block, the paths are still usable but no longer cached.
    assert_array_equal(classifier.decision_function(cached_paths), scores)
    assert list(decode_counts.values()) == [2] * FILE_COUNT


def compute_intensity_histogram(image):
    counts, _ = np.histogram(image, bins=16, range=(0, 1))
    return counts / image.size


@pytest.mark.parametrize(
    "descriptor",
    [None, compute_intensity_histogram, ["sift", compute_intensity_histogram]],
    ids=["default", "vector", "grid-and-vector"],
)
def test_fit_inspects_and_decodes_each_image_once(
    jpeg_directory, inspected_indices, decode_counts, descriptor
):
    collection = read_collection(jpeg_directory)
    classifier = skscene.SceneClassifier(random_state=0, descriptor=descriptor)
    if descriptor is not compute_intensity_histogram:  # a single vector needs no vocabulary
        classifier.set_params(n_words=4, n_descriptors=1000)
    classifier.fit(collection.paths, collection.labels)
    assert inspected_indices == list(range(FILE_COUNT))
    assert list(decode_counts.values()) == [1] * FILE_COUNT
    if descriptor is not None:
        assert classifier._model.encoder.branches[-1].encoding.tag == "mean"


def test_scores_do_not_depend_on_decode_cache_storage(
    make_classifier, jpeg_directory, decode_counts, monkeypatch
):
    collection = read_collection(jpeg_directory)

    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fit_and_score():
        decode_counts.clear()
        classifier = make_classifier().fit(collection.paths, collection.labels)
        return classifier.decision_function(collection.paths[:2])

    expected = fit_and_score()

    monkeypatch.setattr(decode_cache, "_MEMORY_FRACTION", 1e-5)
    assert_array_equal(fit_and_score(), expected)
    assert decode_counts.total() == FILE_COUNT + 2

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    assert_array_equal(fit_and_score(), expected)
    assert decode_counts.total() > 2 * FILE_COUNT


def test_modified_file_is_decoded_again(model, image_directory, tmp_path):
    paths = read_collection(image_directory).paths
    path = shutil.copy(paths[0], tmp_path / "image.png")
    with skscene.cache_decoded_images([path]) as cached_paths:
        assert model.predict(cached_paths) == ["brick"]
        shutil.copy(paths[-1], path)
        assert model.predict(cached_paths) == ["gravel"]


def test_large_windows_are_preprocessed_like_crops(model, unseen_tiles):
    crops = [np.kron(image, np.ones((6, 6), np.uint8)) for image in unseen_tiles[0][:2]]
    scores = model.predict_map(np.hstack(crops), window=384).scores[0]
    assert_allclose(scores, model.decision_function(crops), atol=1e-6)
