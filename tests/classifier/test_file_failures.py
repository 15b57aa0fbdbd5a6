"""Files that are deleted during a call, and a full temporary directory."""

import errno
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skscene
from skscene._runtime.executor import Executor
from skscene._vectorize import inspection
from skscene.evaluation import audit, evaluate

DELETED_INDEX = 3
DELETED_FILE_PATTERN = r"03\.png: No such file"


@pytest.fixture
def collection_copy(image_directory, tmp_path):
    return skscene.io.read_collection(shutil.copytree(image_directory, tmp_path / "images"))


def delete_before_stage(monkeypatch, path, stage_name):
    """Delete the file `path` when the executor starts the stage `stage_name`."""
    map_or_errors = Executor.map_or_errors

    def delete_and_map(self, task, items, stage, *args):
        if stage == stage_name:
            Path(path).unlink(missing_ok=True)
        return map_or_errors(self, task, items, stage, *args)

    monkeypatch.setattr(Executor, "map_or_errors", delete_and_map)


@pytest.fixture(params=["sampling", "encoding"])
def collection(request, collection_copy, monkeypatch):
    """A collection whose file at DELETED_INDEX is deleted after it has been inspected."""
    delete_before_stage(monkeypatch, collection_copy.paths[DELETED_INDEX], request.param)
    return collection_copy


def expect_skip_warning():
    return pytest.warns(skscene.SkippedInputWarning, match=DELETED_FILE_PATTERN)


@pytest.mark.parametrize("use_cache", [False, True])
def test_fit_skips_deleted_file(collection, make_classifier, tiles, use_cache, tmp_path):
    images, _ = tiles
    classifier = make_classifier(on_error="skip", cache=tmp_path / "cache" if use_cache else None)
    with expect_skip_warning():
        classifier.fit(collection.paths, collection.labels)
    assert list(classifier.skipped_) == [DELETED_INDEX]
    scores = classifier.decision_function(images)
    with expect_skip_warning():  # the file is now missing from the start
        classifier.fit(collection.paths, collection.labels)
    assert_array_equal(classifier.decision_function(images), scores)


def test_retry_does_not_advance_random_state(collection, make_classifier, tiles):
    def fit_and_score():
        classifier = make_classifier(on_error="skip", random_state=np.random.RandomState(0))
        with expect_skip_warning():
            classifier.fit(collection.paths, collection.labels)
        return classifier.decision_function(tiles[0])

    scores_with_retry = fit_and_score()
    assert_array_equal(fit_and_score(), scores_with_retry)


def test_fit_error_names_deleted_file(collection, make_classifier):
    with pytest.raises(skscene.io.ImageError, match=re.escape(collection.paths[DELETED_INDEX])):
        make_classifier().fit(collection.paths, collection.labels)


def test_build_index_skips_deleted_file(collection):
    with expect_skip_warning():
        index = skscene.build_index(collection.paths, n_words=8, on_error="skip")
    assert set(range(24)) - set(index.numbers) == {DELETED_INDEX}


def test_suggest_skips_deleted_file(collection):
    with expect_skip_warning(), pytest.warns(skscene.FallbackWarning, match="only 23 images"):
        indices = skscene.suggest(collection.paths, 24, on_error="skip")
    assert set(range(24)) - set(indices) == {DELETED_INDEX}


@pytest.mark.parametrize("stage", ["sampling", "encoding", "predicting"])
@pytest.mark.parametrize("is_trained_first", [False, True])
def test_evaluate_skips_deleted_file(
    collection_copy, make_classifier, monkeypatch, stage, is_trained_first
):
    paths, labels = collection_copy.paths, collection_copy.labels
    delete_before_stage(monkeypatch, paths[DELETED_INDEX], stage)
    even_indices, odd_indices = np.arange(0, 24, 2), np.arange(1, 24, 2)
    splits = [(even_indices, odd_indices), (odd_indices, even_indices)]
    if is_trained_first:
        splits.reverse()
    with expect_skip_warning():
        result = evaluate(make_classifier(on_error="skip"), paths, labels, splits)
    tested_indices = np.concatenate([split.test for split in result.splits])
    assert set(range(24)) - set(tested_indices) == {DELETED_INDEX}
    assert result.mean_accuracy > 0.7


def test_evaluate_error_names_deleted_file(collection, make_classifier):
    with pytest.raises(skscene.io.ImageError, match=DELETED_FILE_PATTERN):
        evaluate(make_classifier(), collection.paths, collection.labels, 2)


def test_audit_reports_deleted_file_as_unreadable(collection):
    def run_audit():
        return audit(collection.paths, collection.labels, n_words=4, n_descriptors=1000)

    result = run_audit()
    assert list(result.unreadable) == [DELETED_INDEX]
    assert re.search(DELETED_FILE_PATTERN, result.unreadable[DELETED_INDEX])
    expected = run_audit()  # the file is now missing from the start
    assert result.label_issues == expected.label_issues
    assert result.outliers == expected.outliers


def test_disk_full_error_names_temporary_directory(make_classifier, tiles, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    expected = f"{re.escape(tempfile.gettempdir())}: No space left.*TMPDIR"
    with pytest.raises(OSError, match=expected):
        make_classifier(svm="sgd").fit(*tiles)
    monkeypatch.setattr(inspection, "MAX_THUMBNAIL_MEMORY_BYTES", 0)
    with pytest.raises(OSError, match=expected):
        skscene.find_duplicates(tiles[0])
