"""The function `evaluate` and the command share one code path, which inspects each image once."""

import shutil
from collections import Counter
from contextlib import nullcontext

import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import skscene
from skscene import evaluation
from skscene._vectorize.inspection import ImageInspector
from skscene.io import read_collection

FAST_OPTIONS = ("--set", "n_words=16", "--set", "n_descriptors=3000")


@pytest.fixture
def inspected_paths(monkeypatch):
    """The source of each call of `ImageInspector.inspect`."""
    paths = []
    inspect = ImageInspector.inspect

    def record_path(self, index, source):
        paths.append(str(source))
        return inspect(self, index, source)

    monkeypatch.setattr(ImageInspector, "inspect", record_path)
    return paths


@pytest.fixture(scope="module")
def collection(image_directory):
    return read_collection(image_directory)


@pytest.mark.parametrize("method", ["otc", "fisher"])
@pytest.mark.parametrize("n_train", [None, 4])
def test_function_inspects_each_image_once(
    make_classifier, collection, inspected_paths, method, n_train
):
    classifier = make_classifier(method)
    evaluation.evaluate(classifier, collection.paths, collection.labels, 3, n_train=n_train)
    assert Counter(inspected_paths) == Counter(collection.paths)


def test_pipeline_inspects_each_image_once(collection, inspected_paths):
    pipeline = make_pipeline(skscene.FisherVectors(n_words=4, random_state=0), RidgeClassifier())
    evaluation.evaluate(pipeline, collection.paths, collection.labels, 3)
    assert Counter(inspected_paths) == Counter(collection.paths)


@pytest.mark.parametrize("options", ["--folds 3", "--train-per-class 4 --splits 3"])
def test_command_inspects_each_image_once(
    run_cli, image_directory, collection, inspected_paths, tmp_path, options
):
    report_options = ("--json", "--report", tmp_path / "report.html")
    result = run_cli("evaluate", image_directory, *FAST_OPTIONS, *options.split(), *report_options)
    assert result.status == 0, result.err
    assert Counter(inspected_paths) == Counter(collection.paths)


def test_run_with_another_method_equals_evaluate(make_classifier, collection):
    arguments = collection.paths, collection.labels, 2
    experiment = evaluation.plan_experiment(make_classifier("otc"), *arguments)
    result = experiment.run(make_classifier("fisher"))
    expected = evaluation.evaluate(make_classifier("fisher"), *arguments)
    for split, expected_split in zip(result.splits, expected.splits, strict=True):
        assert_array_equal(split.test, expected_split.test)
        assert_array_equal(split.confidence, expected_split.confidence)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("options", "n_train"), [("--folds 2", None), ("--train-per-class 4 --splits 2", 4)]
)
def test_function_and_command_agree(
    run_cli, make_classifier, image_directory, tmp_path, options, n_train, on_error
):
    data = shutil.copytree(image_directory, tmp_path / "data")
    shutil.copy(data / "grass/09.png", data / "grass/copy.png")
    options = ["--method", "otc", "--seed", 7, *FAST_OPTIONS, *options.split()]
    if on_error == "skip":
        (data / "brick/03-empty.png").touch()
        options.append("--skip-bad")
    command_result = run_cli(
        "evaluate", data, *options,
        "--save-splits", tmp_path / "command_splits.csv",
        "--save-predictions", tmp_path / "command_predictions.csv",
    )  # fmt: skip
    assert command_result.status == 0, command_result.err

    collection = read_collection(data)
    classifier = make_classifier("otc", random_state=7, on_error=on_error)

    def call_on_collection(function):
        expected_warning = nullcontext()
        if on_error == "skip":
            expected_warning = pytest.warns(skscene.SkippedInputWarning, match="03-empty")
        with expected_warning:
            return function(
                classifier, collection.paths, collection.labels, 2, n_train=n_train, rng=7
            )

    splits = call_on_collection(evaluation.plan_experiment).splits
    results = {"otc": call_on_collection(evaluation.evaluate)}
    evaluation.write_splits(tmp_path / "splits.csv", splits, collection.paths, collection.labels)
    evaluation.write_predictions(tmp_path / "predictions.csv", results, collection.paths)
    for name in ("splits.csv", "predictions.csv"):
        table = (tmp_path / name).read_text("utf-8-sig")
        assert table == (tmp_path / f"command_{name}").read_text("utf-8-sig")
        assert "03-empty" not in table
    assert results["otc"].class_sizes == [8, 9, 8]


def test_skipped_image_is_removed_from_predefined_split(make_classifier, tiles):
    images, labels = tiles
    split = [24, *range(0, 24, 2)], [25, *range(1, 24, 2)]
    with pytest.warns(skscene.SkippedInputWarning, match="missing"):
        result = evaluation.evaluate(
            make_classifier(on_error="skip"),
            [*images, "missing-1.png", "missing-2.png"],
            [*labels, "brick", "brick"],
            [split],
        )
    assert result.splits[0].test.tolist() == list(range(1, 24, 2))
