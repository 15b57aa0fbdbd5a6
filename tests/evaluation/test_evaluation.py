"""Splits, `evaluate`, scores and the report."""

import html.parser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skscene import BagOfWords, EvaluationWarning, evaluation, svm
from skscene.evaluation import Evaluation, SplitResult


def make_evaluation(classes, y_true, y_pred, confidence=1.0):
    n_images = len(y_true)
    confidences = np.full(n_images, confidence)
    split = SplitResult(np.arange(n_images), np.array(y_true), np.array(y_pred), confidences, 0, 0)
    return Evaluation(classes, [split])


def list_split_indices(splits):
    return [(train.tolist(), test.tolist()) for train, test in splits]


def list_test_indices(result):
    return [split.test.tolist() for split in result.splits]


@given(seed=st.integers(0, 999), groups_span_classes=st.booleans())
def test_splits_do_not_divide_groups(seed, groups_span_classes):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat([0, 1, 2], [60, 30, 25]))
    groups = rng.integers(20, size=len(labels))
    if not groups_span_classes:
        groups += 20 * labels
    sampled_splits = evaluation.per_class_splits(labels, 6, 3, groups=groups, rng=seed)
    folds = evaluation.fold_splits(labels, 4, groups=groups, rng=seed)
    for train, test in sampled_splits + folds:
        assert set(groups[train]).isdisjoint(groups[test])
    for train, test in sampled_splits:
        assert np.bincount(labels[train]).tolist() == [6, 6, 6]
        assert set(labels[test]) == {0, 1, 2}
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(labels)))


def test_infeasible_splits_raise(make_classifier, tiles):
    with pytest.raises(ValueError, match="groups of the class 'b'"):
        evaluation.per_class_splits(list("aabb"), 1, groups=[0, 1, 2, 2])
    with pytest.raises(ValueError, match="group 0 is on both sides"):
        evaluation.evaluate(make_classifier(), *tiles, [([0, 9], [1])], groups=np.arange(24) // 2)


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (StratifiedKFold(2, shuffle=True, random_state=1), None),
        (GroupKFold(2), np.arange(24) % 4),
    ],
    ids=["StratifiedKFold", "GroupKFold"],
)
def test_sklearn_splitter(make_classifier, tiles, splitter, groups):
    images, labels = tiles
    expected_splits = list(splitter.split(images, labels, groups))
    result = evaluation.evaluate(make_classifier(), images, labels, splitter, groups=groups)
    assert list_test_indices(result) == [test.tolist() for _, test in expected_splits]
    expected = evaluation.evaluate(
        make_classifier(), images, labels, splitter.split(images, labels, groups), groups=groups
    )
    for split, expected_split in zip(result.splits, expected.splits, strict=True):
        assert_array_equal(split.confidence, expected_split.confidence)


def test_splitter_that_divides_groups_raises(make_classifier, tiles):
    class AlternatingSplitter:
        def get_n_splits(self):
            return 1

        def split(self, X, y, groups):
            yield np.arange(0, len(y), 2), np.arange(1, len(y), 2)

    with pytest.raises(ValueError, match="group 0 is on both sides"):
        evaluation.evaluate(
            make_classifier(), *tiles, AlternatingSplitter(), groups=np.arange(24) // 2
        )


def test_negative_indices_count_from_end(make_classifier, tiles):
    split = np.arange(-24, 0, 2), [1, 9, -1]
    experiment = evaluation.plan_experiment(make_classifier(), *tiles, [split])
    assert list_split_indices(experiment.splits) == [(list(range(0, 24, 2)), [1, 9, 23])]


@pytest.mark.parametrize("test", [[1, 24], [-25], [1.0], [False, True] * 12])
def test_invalid_split_indices_raise(make_classifier, tiles, test):
    with pytest.raises(ValueError, match="splits must contain indices of the 24 images"):
        evaluation.plan_experiment(make_classifier(), *tiles, [(range(0, 24, 2), test)])


@pytest.mark.parametrize(("n_train", "expected_size"), [(3, 3), ("auto", 4)])
def test_n_train(make_classifier, tiles, n_train, expected_size):
    images, labels = tiles
    arguments = make_classifier(), images, labels, 2
    experiment = evaluation.plan_experiment(*arguments, n_train=n_train, rng=5)
    expected_splits = evaluation.per_class_splits(labels, expected_size, 2, rng=5)
    assert list_split_indices(experiment.splits) == list_split_indices(expected_splits)
    assert experiment.description == f"{expected_size} training images a class"
    result = evaluation.evaluate(*arguments, n_train=n_train, rng=5)
    assert list_test_indices(result) == [test.tolist() for _, test in expected_splits]
    assert result.confusion.sum(axis=1).tolist() == [2 * (8 - expected_size)] * 3


@pytest.mark.parametrize(
    ("splits", "n_train", "expected_message"),
    [
        (2, 8, "has 8 images, too few for n_train=8"),
        (2, 0, "n_train"),
        (2, "half", "n_train"),
        (0, 3, "splits"),
        (1, None, "splits"),
        ([], None, "splits is empty"),
        ([([0, 8], [])], None, "0 test images"),
        (StratifiedKFold(2), 3, "n_train=3 needs splits"),
        ([([0, 8], [1])], 3, "n_train=3 needs splits"),
    ],
)
def test_invalid_split_arguments_raise_before_reading(
    make_classifier, tiles, splits, n_train, expected_message
):
    _, labels = tiles
    paths = ["missing.png"] * len(labels)
    with pytest.raises(ValueError, match=expected_message):
        evaluation.evaluate(make_classifier(), paths, labels, splits, n_train=n_train)


def test_training_is_independent_of_test_set(make_classifier, tiles):
    images, labels = map(list, tiles)
    train, test = np.arange(0, 24, 2), np.arange(1, 24, 2)
    (baseline,) = evaluation.evaluate(make_classifier(), images, labels, [(train, test)]).splits
    for index in test[1:]:
        images[index] = images[index].T // 2
        labels[index] = "brick"
    (result,) = evaluation.evaluate(make_classifier(), images, labels, [(train, test)]).splits
    assert result.confidence[0] == pytest.approx(baseline.confidence[0], abs=1e-12)


def test_test_classes_without_training_images(make_classifier, tiles):
    with pytest.raises(ValueError, match=r"no test class \('gravel'\) is among"):
        evaluation.evaluate(make_classifier(), *tiles, [(range(16), range(16, 24))])
    with pytest.warns(EvaluationWarning, match="score 0: 'gravel'"):
        evaluation.evaluate(make_classifier(), *tiles, [(range(15), range(15, 24))])


@pytest.mark.parametrize("final_step", [svm.KernelSVM(), KNeighborsClassifier(3)])
def test_pipeline(tiles, final_step):
    images, labels = tiles
    pipeline = make_pipeline(BagOfWords(n_words=16, random_state=0), final_step)
    split = range(0, 24, 2), range(1, 24, 2)
    result = evaluation.evaluate(pipeline, images, labels, [split], groups=range(24))
    expected = pipeline.fit(images[::2], labels[::2]).predict(images[1::2])
    assert_array_equal(np.take(result.classes, result.splits[0].predicted), expected)
    assert np.isfinite(result.calibration_error) == hasattr(final_step, "predict_proba")


def test_pipeline_passes_groups_to_final_step(make_classifier, tiles):
    splits = [(np.flatnonzero(np.arange(24) % 8 < 6), [6, 14, 22])]
    groups = np.arange(24) // 2
    expected = evaluation.evaluate(make_classifier(), *tiles, splits, groups=groups)
    result = evaluation.evaluate(make_pipeline(make_classifier()), *tiles, splits, groups=groups)
    assert_array_equal(result.splits[0].confidence, expected.splits[0].confidence)


def test_custom_first_step_receives_original_paths(make_classifier, image_directory):
    def read_images(paths):
        assert all(isinstance(path, Path) for path in paths)
        return [np.asarray(Image.open(path)) for path in paths]

    paths = sorted(image_directory.glob("*/*"))
    labels = [path.parent.name for path in paths]
    pipeline = make_pipeline(FunctionTransformer(read_images), make_classifier())
    assert evaluation.evaluate(pipeline, paths, labels, 2).confusion.sum() == 24


def test_scores_match_sklearn(rng):
    y_true = rng.choice(4, 200, p=[0.7, 0.1, 0.1, 0.1])
    y_pred = rng.integers(4, size=200)
    result = make_evaluation(list("abcd"), y_true, y_pred, 0.9)
    assert result.mean_accuracy == pytest.approx(balanced_accuracy_score(y_true, y_pred))
    assert result.calibration_error == pytest.approx(0.9 - np.mean(y_true == y_pred))
    assert_array_equal(result.confusion, confusion_matrix(y_true, y_pred))


def test_hierarchy_with_multiple_parents():
    parents = {"bar": [0, 3], "porch": [0, 2, 4], "road": [2, 5]}
    hierarchy = {label: np.isin(range(19), indices) for label, indices in parents.items()}
    result = make_evaluation(["b/bar", "porch", "/r/road"], [0, 1, 2], [2, 1, 1])
    assert evaluation.hierarchy_accuracy(result, hierarchy) == pytest.approx(((0.5 + 1) / 2, 1 / 3))


def test_sun397_hierarchy(real_data):
    hierarchy = evaluation.read_hierarchy(real_data / "lists/sun397/hierarchy.tsv")
    is_parent = np.array(list(hierarchy.values()))
    first_level_counts = is_parent[:, :3].sum(axis=1)
    second_level_counts = is_parent[:, 3:].sum(axis=1)
    assert len(hierarchy) == 397
    assert (first_level_counts > 1).sum() == 40
    assert (second_level_counts > 1).sum() == 73


def test_report_escapes_names_and_is_self_contained(tiles, tmp_path):
    images, _ = tiles
    markup = '"><script>alert(1)</script>'
    results = {markup: make_evaluation([markup, "b"], [0, 1], [1, 0])}
    evaluation.write_report(tmp_path / "report.html", results, images[:2], title=markup)

    elements = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    assert {tag for tag, _ in elements}.isdisjoint({"script", "link", "a"})
    thumbnails = [attributes for tag, attributes in elements if tag == "img"]
    assert [thumbnail["alt"] for thumbnail in thumbnails] == ["image 0", "image 1"]
    assert all(thumbnail["src"].startswith("data:image") for thumbnail in thumbnails)
