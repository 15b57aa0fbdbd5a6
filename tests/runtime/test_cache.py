import itertools
import os
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from skscene._runtime.cache import Cache, get_or_compute
from skscene._vectorize.encoder import Encoder
from skscene.io import read_collection


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", 1e6)


@pytest.fixture
def compute():
    """A mock computation that returns two arrays."""
    return Mock(return_value=[np.arange(3, dtype=np.uint8), np.eye(2, dtype=np.float32)])


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "image.png"
    write_constant_image(path, 0)
    return path


@pytest.fixture
def encoded_images(monkeypatch):
    """The images that `Encoder.encode` receives, which excludes cache hits."""
    recorded_images = []
    encode = Encoder.encode

    def record_and_encode(encoder, images, *arguments):
        recorded_images.extend(images)
        return encode(encoder, images, *arguments)

    monkeypatch.setattr(Encoder, "encode", record_and_encode)
    return recorded_images


def write_constant_image(path, intensity):
    Image.new("L", (8, 8), intensity).save(path)


def test_cache_hit_returns_stored_arrays_without_computing(cache, compute, image_path):
    items = [(0, image_path)]
    assert get_or_compute(cache, lambda: "key", compute, items) is compute.return_value
    reopened_cache = Cache(cache.directory, cache.max_bytes)
    arrays = get_or_compute(reopened_cache, lambda: "key", compute, items)
    assert compute.call_count == 1
    for actual, expected in zip(arrays, compute.return_value, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_different_key_is_cache_miss(cache, compute):
    get_or_compute(cache, lambda: ("key", 1), compute)
    get_or_compute(cache, lambda: ("key", 2), compute)
    assert compute.call_count == 2


def test_file_is_identified_by_content(cache, compute, image_path, tmp_path):
    get_or_compute(cache, lambda: "key", compute, [(0, image_path)])
    copy_path = shutil.copy(image_path, tmp_path / "copy.png")
    get_or_compute(cache, lambda: "key", compute, [(1, copy_path)])
    assert compute.call_count == 1
    write_constant_image(image_path, 255)
    get_or_compute(cache, lambda: "key", compute, [(0, image_path)])
    assert compute.call_count == 2


def test_array_is_identified_by_values_shape_dtype_and_mask(cache, compute):
    image = np.zeros((8, 12), np.uint8)
    distinct_images = [
        image,
        image + 1,
        image.reshape(12, 8),
        image.view(bool),
        np.ma.array(image, mask=np.eye(8, 12)),
    ]
    for expected_count, source in enumerate(distinct_images, 1):
        get_or_compute(cache, lambda: "key", compute, [(0, source)])
        get_or_compute(cache, lambda: "key", compute, [(0, source.copy())])
        assert compute.call_count == expected_count


@pytest.mark.parametrize("final_intensity", [0, 255])
def test_result_is_not_stored_if_file_is_rewritten_during_computation(
    cache, compute, image_path, final_intensity
):
    def rewrite_file():
        write_constant_image(image_path, 255)
        return [np.array([255])]

    items = [(0, image_path)]
    (array,) = get_or_compute(cache, lambda: "key", rewrite_file, items)
    assert_array_equal(array, [255])
    # Neither the old nor the new content has an entry.
    write_constant_image(image_path, final_intensity)
    assert get_or_compute(cache, lambda: "key", compute, items) is compute.return_value


def test_key_and_images_are_not_evaluated_without_cache(compute):
    compute_key = Mock()
    assert get_or_compute(None, compute_key, compute, [(0, "missing.png")]) is compute.return_value
    compute_key.assert_not_called()


def test_fit_reuses_encodings_and_never_reads_stale_entries(
    make_classifier, image_directory, tmp_path, encoded_images
):
    collection = read_collection(shutil.copytree(image_directory, tmp_path / "images"))
    paths = collection.paths

    def fit_with_cache(expected_miss_count, **parameters):
        encoded_images.clear()
        model = make_classifier(cache=tmp_path / "cache", **parameters)
        model.fit(paths, collection.labels)
        assert len(encoded_images) == expected_miss_count
        return model

    fit_with_cache(24)
    model = fit_with_cache(0, C=100)
    fit_with_cache(24, step=4)
    fit_with_cache(24, normalize_contrast=False)
    uncached_model = make_classifier(C=100).fit(paths, collection.labels)
    assert_array_equal(model.decision_function(paths), uncached_model.decision_function(paths))

    # Replace the content of a file, and restore its timestamps.
    original_status = Path(paths[0]).stat()
    with Image.open(paths[-1]) as gravel_image:
        gravel_image.save(paths[0])
    os.utime(paths[0], ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert model.predict(paths[:1]) == ["gravel"]

    for sign in (1, -1):
        fit_with_cache(24, descriptor=lambda image, sign=sign: sign * image.reshape(16, 16, 16))


def test_least_recently_used_entries_are_evicted_beyond_max_bytes(tmp_path, monkeypatch):
    # Eviction is by access time, and a real clock can give several accesses the same timestamp.
    clock = SimpleNamespace(time=itertools.count().__next__)
    monkeypatch.setattr("skscene._runtime.cache.time", clock)
    cache = Cache(tmp_path, 500_000)
    for index in range(40):
        cache.put(str(index), bytes(50_000))
        assert cache.get("0") is not None
    assert cache.get("1") is None
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 600_000


@pytest.mark.parametrize("offset", [0, 4096, 20_000])
def test_corrupt_cache_is_logged_once(make_classifier, model, tiles, tmp_path, caplog, offset):
    images, labels = tiles
    make_classifier(cache=tmp_path).fit(images, labels)
    (cache_path,) = tmp_path.iterdir()
    content = cache_path.read_bytes()
    cache_path.write_bytes(content[:offset] + b"\xee" * (len(content) - offset))
    refitted_model = make_classifier(cache=tmp_path).fit(images, labels)
    assert_array_equal(refitted_model.predict_proba(images), model.predict_proba(images))
    assert caplog.text.count("is damaged") == len(caplog.records) == 1


def test_read_only_cache_is_still_read(
    make_classifier, tiles, unseen_tiles, tmp_path, encoded_images, monkeypatch, caplog
):
    make_classifier(cache=tmp_path).fit(*tiles)
    connect = sqlite3.connect

    def connect_read_only(path, **options):
        return connect(f"{path.as_uri()}?mode=ro", uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    encoded_images.clear()
    test_images, _ = unseen_tiles
    make_classifier(cache=tmp_path).fit(*tiles).predict(test_images)
    assert len(encoded_images) == len(test_images)
    assert caplog.text.count("cannot be written") == len(caplog.records) == 1
    assert "delete" not in caplog.text


def test_fit_succeeds_if_cache_directory_cannot_be_created(
    make_classifier, tiles, tmp_path, caplog
):
    (tmp_path / "file").touch()
    assert make_classifier(cache=tmp_path / "file" / "cache").fit(*tiles).score(*tiles) > 0.9
    assert caplog.text.count("cannot be written") == 1


def test_writer_killed_before_commit_leaves_complete_entries(tmp_path, start_python):
    code = """
        import os, sqlite3, sys
        from skscene._runtime.cache import Cache

        connect, connections = sqlite3.connect, []

        def record_connection(*arguments, **options):
            connections.append(connect(*arguments, **options))
            return connections[-1]

        def exit_on_commit(statement):
            if statement == "COMMIT":
                os._exit(9)

        sqlite3.connect = record_connection
        cache = Cache(sys.argv[1], 1e9)
        for index in range(4):
            if index == 3:
                connections[-1].set_trace_callback(exit_on_commit)
            # Larger than SQLite's page cache, so uncommitted pages reach the disk.
            cache.put(str(index), bytes([index]) * 3_000_000)
    """
    with start_python(code, tmp_path) as writer:
        output, _ = writer.communicate()
    assert writer.returncode == 9, output
    cache = Cache(tmp_path, 1e9)
    assert all(cache.get(str(index)) == bytes([index]) * 3_000_000 for index in range(3))
    assert cache.get("3") is None
    cache.put("3", b"rewritten")
    assert cache.get("3") == b"rewritten"
