"""Training with unlabelled images."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skscene
from skscene._runtime.feature_matrix import MemoryMatrix
from skscene.classifier import _training
from skscene.classifier._label_propagation import degrades_accuracy, propagate_labels
from skscene.classifier._solvers.base import EncodedSet, HeldOut, Solution
from skscene.evaluation import per_class_splits
from skscene.io import read_collection
from skscene.search._embedding import Embedding

N_FEATURES = 40


def propagate_on_points(rows, targets, pool_points, pool_summaries=None):
    """Call `propagate_labels` on points whose principal components are the coordinate axes."""
    n_rows = len(rows)
    indices = np.arange(n_rows)
    data = EncodedSet(
        encoder=SimpleNamespace(length=N_FEATURES, batch_size=64, is_histogram=False),
        matrix=MemoryMatrix(rows),
        image_indices=indices,
        targets=targets,
        groups=indices,
        folds=[indices % 5 == fold for fold in range(5)],
        coverage="all",
        seed=0,
        workers=1,
    )
    pool = Embedding(
        center=np.zeros(N_FEATURES, np.float32),
        components=np.eye(N_FEATURES, dtype=np.float32),
        points=pool_points,
    )
    summaries = np.linspace(-1, 1, n_rows, dtype=np.float32)[:, np.newaxis]
    if pool_summaries is None:
        pool_summaries = np.zeros((len(pool_points), 1), np.float32)
    return propagate_labels(data, summaries, pool, pool_summaries)


def sample_clusters(rng, targets, noise_std=0.12):
    """Return a point for each of `targets`, from a Gaussian on that class's axis."""
    centers = 0.5 * np.eye(N_FEATURES)[targets]
    return (centers + rng.normal(0, noise_std, centers.shape)).astype(np.float32)


def test_held_out_scores_do_not_depend_on_held_out_label(rng):
    targets = np.repeat([0, 1], 10)
    rows = sample_clusters(rng, targets)
    pool_points = sample_clusters(rng, np.arange(200) % 2)
    flipped_targets = targets.copy()
    flipped_targets[0] = 1
    scores = propagate_on_points(rows, targets, pool_points).solution.held_out.scores
    flipped_scores = propagate_on_points(
        rows, flipped_targets, pool_points
    ).solution.held_out.scores
    assert_array_equal(scores[0], flipped_scores[0])
    assert not np.allclose(scores, flipped_scores)


def test_out_of_distribution_images_are_not_used(rng):
    targets = np.repeat([0, 1], 5)
    rows = sample_clusters(rng, targets, noise_std=0.03)
    pool_targets = np.arange(240) % 3  # class 2 has no labelled image
    pool_points = sample_clusters(rng, pool_targets, noise_std=0.03)
    pool_summaries = np.zeros((240, 1), np.float32)
    pool_summaries[:9] = 50
    result = propagate_on_points(rows, targets, pool_points, pool_summaries)
    assert not result.is_used[:9].any()
    assert not result.is_used[pool_targets == 2].any()
    assert result.is_used[pool_targets < 2].mean() > 0.7
    assert_array_equal(result.targets[result.is_used], pool_targets[result.is_used])


@pytest.mark.parametrize(("error_count", "expected"), [(1, False), (6, True)])
def test_degrades_accuracy_requires_significant_loss(error_count, expected):
    targets = np.zeros(20, int)
    is_scored = np.ones(20, bool)
    predicted_targets = (np.arange(20) < error_count).astype(int)
    solution = Solution(None, HeldOut(np.eye(2)[predicted_targets], is_scored))
    baseline = Solution(None, HeldOut(np.eye(2)[targets], is_scored))
    assert degrades_accuracy(solution, baseline, targets) == expected


@pytest.mark.parametrize("method", ["fisher", "otc"])
def test_model_is_reproducible_loadable_and_explainable(
    make_classifier, tiles, unseen_tiles, tmp_path, method
):
    images, labels = tiles
    test_images, test_labels = unseen_tiles
    for n_jobs in (1, 2):
        classifier = make_classifier(method, n_jobs=n_jobs, on_error="skip")
        with pytest.warns(skscene.SkippedInputWarning, match=r"missing\.jpg"):
            classifier.fit(images[::4], labels[::4], unlabelled=iter(["missing.jpg", *images]))
        classifier.save(tmp_path / f"model{n_jobs}")
    assert (tmp_path / "model1").read_bytes() == (tmp_path / "model2").read_bytes()

    loaded = skscene.load(tmp_path / "model1")
    assert 0 < loaded.chosen_["n_unlabelled"] <= 18
    assert list(loaded.skipped_) == [6]
    assert loaded.score(test_images, test_labels) > 0.8
    assert_allclose(loaded.predict_proba(test_images), classifier.predict_proba(test_images))
    explanation = loaded.explain(test_images[0])
    total = explanation.contributions.sum() + explanation.bias
    assert total == pytest.approx(explanation.score, abs=1e-3)


@pytest.mark.parametrize("pool_size", [0, 1, 2])
def test_fit_accepts_tiny_pool(make_classifier, tiles, unseen_tiles, pool_size):
    classifier = make_classifier("fisher").fit(*tiles, unlabelled=unseen_tiles[0][:pool_size])
    assert classifier.score(*unseen_tiles) > 0.8


def test_n_unlabelled_is_absent_without_unlabelled_images(model):
    assert "n_unlabelled" not in model.chosen_


@pytest.mark.parametrize("copy_count", [0, 5])
def test_n_unlabelled_is_zero_for_copies_of_labelled_images(
    make_classifier, tiles, tmp_path, copy_count
):
    copies = [image.copy() for image in tiles[0][:copy_count]]
    classifier = make_classifier().fit(*tiles, unlabelled=copies)
    assert classifier.chosen_["n_unlabelled"] == 0
    assert classifier.route_ == "kernel"
    classifier.save(tmp_path / "model")
    assert skscene.load(tmp_path / "model").chosen_["n_unlabelled"] == 0


def test_n_unlabelled_is_zero_for_unreadable_images(make_classifier, tiles):
    with pytest.warns(skscene.SkippedInputWarning, match=r"missing\.jpg"):
        classifier = make_classifier(on_error="skip").fit(*tiles, unlabelled=["missing.jpg"])
    assert classifier.chosen_["n_unlabelled"] == 0


def test_n_unlabelled_is_zero_for_out_of_distribution_images(make_classifier, tiles):
    blank_images = [np.full((64, 64), intensity) for intensity in (0.2, 0.8)]
    with pytest.warns(skscene.FallbackWarning, match="ignoring 2 unlabelled images: none"):
        classifier = make_classifier().fit(*tiles, unlabelled=blank_images)
    assert classifier.chosen_["n_unlabelled"] == 0
    assert classifier.route_ == "kernel"


def test_n_unlabelled_is_zero_if_accuracy_degrades(
    make_classifier, tiles, unseen_tiles, monkeypatch
):
    monkeypatch.setattr(_training, "degrades_accuracy", lambda *args: True)
    with pytest.warns(skscene.FallbackWarning, match="held-out scores worse"):
        classifier = make_classifier().fit(*tiles, unlabelled=unseen_tiles[0])
    assert classifier.chosen_["n_unlabelled"] == 0
    assert classifier.route_ == "kernel"


@pytest.mark.parametrize(
    "parameters", [{"svm": "sgd"}, {"method": "lsr-paper", "max_pixels": 48**2}], ids=str
)
def test_n_unlabelled_is_zero_if_solver_cannot_propagate_labels(
    make_classifier, tiles, unseen_tiles, parameters
):
    with pytest.warns(skscene.FallbackWarning, match="ignoring 12 unlabelled images"):
        classifier = make_classifier(**parameters).fit(*tiles, unlabelled=unseen_tiles[0])
    assert classifier.chosen_["n_unlabelled"] == 0


def test_unlabelled_images_increase_accuracy(real_data):
    collection = read_collection(real_data / "sun8")
    paths = np.array(collection.paths)
    labels = np.array(collection.labels)
    pool, test = per_class_splits(labels, 60, 1, rng=0)[0]
    labelled = pool[per_class_splits(labels[pool], 3, 1, rng=0)[0].train]

    def compute_accuracy(unlabelled):
        classifier = skscene.SceneClassifier(random_state=0)
        classifier.fit(paths[labelled], labels[labelled], unlabelled=unlabelled)
        return classifier.score(paths[test], labels[test])

    assert compute_accuracy(paths[pool]) > compute_accuracy(None) + 0.04
