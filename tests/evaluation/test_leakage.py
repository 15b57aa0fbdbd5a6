"""Near-duplicates stay in one subset of a generated split, and are counted as leaks otherwise."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.stats import binomtest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skscene import EvaluationWarning, evaluation
from skscene.evaluation import Evaluation, SplitResult
from skscene.evaluation._split_planning import SplitRule, draw_splits

FAST_OPTIONS = ("--method", "hog-bow", "--set", "n_words=8", "--set", "n_descriptors=1000")


@pytest.fixture(scope="module")
def bursts():
    """Three shifted frames of each of 24 scenes, and labels that are independent of the pixels."""
    noise = np.random.default_rng(0).normal(size=(24, 68, 68))
    scenes = (128 + 200 * gaussian_filter(noise, (0, 2, 2))).clip(0, 255).astype(np.uint8)
    frames = [scene[shift : shift + 64, :64] for scene in scenes for shift in range(3)]
    return frames, np.repeat(list("ab") * 12, 3)


@pytest.fixture
def pixel_classifier():
    """A nearest-neighbor classifier of raw pixels, which predicts every leaked image correctly."""
    flatten = FunctionTransformer(lambda images: np.reshape(images, (len(images), -1)))
    return make_pipeline(flatten, KNeighborsClassifier(1))


def write_images(root, images, directories):
    for index, (image, directory) in enumerate(zip(images, directories, strict=True)):
        (root / directory).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / directory / f"{index:02}.png")
    return root


def test_folds_do_not_divide_bursts(pixel_classifier, bursts, caplog):
    result = evaluation.evaluate(pixel_classifier, *bursts)
    assert result.mean_accuracy < 0.75
    assert result.n_duplicate_groups == 24
    assert result.n_leaked == [0] * 5
    assert result.class_sizes == [36, 36]
    assert caplog.text == ""


def test_predefined_split_is_unchanged_and_leaks_are_counted(pixel_classifier, bursts):
    leaked_indices = np.arange(0, 30, 3)
    independent_indices = np.arange(48, 72)
    test = np.concatenate([leaked_indices, independent_indices])
    train = np.setdiff1d(np.arange(72), test)
    with pytest.warns(EvaluationWarning, match="10 of the 34 test images"):
        result = evaluation.evaluate(pixel_classifier, *bursts, [(train, test)])
    assert result.splits[0].test.tolist() == test.tolist()
    assert result.n_leaked == [10]
    expected = evaluation.evaluate(pixel_classifier, *bursts, [(train, independent_indices)])
    assert result.accuracy_without_leaks == expected.mean_accuracy < result.mean_accuracy


def test_user_groups_override_duplicate_groups(pixel_classifier, bursts):
    with pytest.warns(EvaluationWarning, match="24 of the 24 test images"):
        result = evaluation.evaluate(pixel_classifier, *bursts, 3, groups=np.arange(72) % 3)
    assert result.mean_accuracy == 1
    assert result.n_leaked == [24] * 3
    assert np.isnan(result.accuracy_without_leaks)


def test_fixed_camera_frames_are_divided_and_counted_as_leaks(pixel_classifier, bursts, rng):
    images, _ = bursts
    frames = [images[0] / 255 * gain + rng.normal(0, 1e-3, (64, 64)) for gain in [0.5, 1] * 5]
    with pytest.warns(EvaluationWarning, match="2 of the 2 test images"):
        result = evaluation.evaluate(pixel_classifier, frames, ["dusk", "noon"] * 5)
    assert result.mean_accuracy == 1
    assert sum(result.n_leaked) == 10


def test_single_burst_in_every_class_raises(pixel_classifier, bursts):
    images, labels = bursts
    with pytest.raises(ValueError, match=r"near-duplicates.*nothing can be held out"):
        evaluation.evaluate(pixel_classifier, images[:6], labels[:6])


def test_single_burst_class_is_not_tested(pixel_classifier, bursts):
    images, labels = bursts
    with pytest.warns(EvaluationWarning, match="cannot be tested, such as 'c'"):
        result = evaluation.evaluate(pixel_classifier, images, ["c"] * 3 + list(labels[3:]))
    assert np.isnan(result.per_class).tolist() == [False, False, True]


@pytest.mark.parametrize(("n_train", "expects_leaks"), [(11, False), (30, False), (35, True)])
def test_burst_is_divided_only_if_n_train_requires_it(bursts, n_train, expects_leaks):
    _, labels = bursts
    duplicates = np.arange(72) // 3
    rule = SplitRule(n_splits=1, n_train=n_train)
    ((train, test),) = draw_splits(labels, rule, None, duplicates).splits
    assert len(train) == 2 * n_train
    assert np.isin(duplicates[test], duplicates[train]).any() == expects_leaks


@pytest.mark.parametrize("parameter", ["intensity_range", "bands"])
@pytest.mark.parametrize("uses_pipeline", [False, True])
def test_leaks_are_detected_through_grid_search(make_classifier, tiles, parameter, uses_pipeline):
    images, labels = tiles
    # Without the parameter, neither kind of image can be read.
    if parameter == "intensity_range":
        images = [image.astype(np.int16) for image in images]
        estimator = make_classifier(intensity_range=(0, 255))
    else:
        images = [np.dstack([np.zeros_like(image)] * 4 + [image]) for image in images]
        estimator = make_classifier(bands=4)
    grid = {"C": [1]}
    if uses_pipeline:
        estimator = make_pipeline(estimator)
        grid = {"sceneclassifier__C": [1]}
    search = GridSearchCV(estimator, grid, cv=2)
    split = range(24), range(24, 48)
    with pytest.warns(EvaluationWarning, match="24 of the 24 test images"):
        result = evaluation.evaluate(search, images * 2, labels * 2, [split])
    assert result.n_leaked == [24]


def test_images_that_cannot_be_inspected_warn_and_are_tested(pixel_classifier, bursts):
    images, labels = bursts
    images = [image.astype(np.int16) for image in images]  # these need an intensity_range
    split = range(0, 72, 3), range(1, 72, 3)
    with pytest.warns(EvaluationWarning, match="48 of 48 images could not be checked"):
        result = evaluation.evaluate(pixel_classifier, images, labels, [split])
    assert result.splits[0].test.tolist() == list(range(1, 72, 3))


@pytest.mark.parametrize("burst_size", [1, 3])
def test_wilson_interval_counts_each_burst_once(burst_size):
    indices = np.arange(120)
    y_true = indices // 60
    y_pred = y_true ^ (indices % 12 < 3)
    split = SplitResult(indices, y_true, y_pred, np.ones(120), 0, 0)
    result = Evaluation(["a", "b"], [split], duplicates=indices // burst_size)
    expected = binomtest(90 // burst_size, 120 // burst_size).proportion_ci(method="wilson")
    assert result.interval == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "n_training_bursts"), [("--folds 2", 12), ("--train-per-class 8 --splits 1", 16)]
)
def test_command_does_not_divide_bursts(run_cli, bursts, tmp_path, options, n_training_bursts):
    data = write_images(tmp_path / "data", *bursts)
    splits_path = tmp_path / "splits.csv"
    result = run_cli(
        "evaluate", data, *FAST_OPTIONS, *options.split(), "--json", "--save-splits", splits_path
    )
    assert "24 groups of 72 images in all, each kept on one side" in result.err
    assert not any(json.loads(result.out)["leaked_test_images"])
    bursts_by_subset = {"train": set(), "test": set()}
    for row in csv.DictReader(splits_path.read_text("utf-8-sig").splitlines()):
        if row["run"] == "1":
            bursts_by_subset[row["split"]].add(int(Path(row["path"]).stem) // 3)
    assert len(bursts_by_subset["train"]) == n_training_bursts
    assert bursts_by_subset["train"] ^ bursts_by_subset["test"] == set(range(24))


def test_command_reports_leaks_of_predefined_split(run_cli, bursts, tmp_path):
    images, labels = bursts
    directories = [
        Path("test" if index in (0, 3) or index >= 60 else "train", label)
        for index, label in enumerate(labels)
    ]
    data = write_images(tmp_path / "data", images, directories)
    result = run_cli("evaluate", data, *FAST_OPTIONS, "--report", tmp_path / "report.html")
    assert "without 2 leaked tests" in result.out
    assert "95 % interval" in result.out
    report = (tmp_path / "report.html").read_text("utf-8")
    for text in ("2 of the 14 test images", "Without leaks", "95 % interval", "<th>36</th><th>7<"):
        assert text in report
