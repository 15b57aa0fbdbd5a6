import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from skscene.classifier import _calibration
from skscene.classifier._calibration import fit_calibration, softmax


class RidgeProblem:
    """Ridge regression on high-dimensional Gaussian classes, which resemble encoded images."""

    def __init__(self, class_sizes, seed, separation=0.3, group_size=1):
        rng = np.random.default_rng(seed)
        n_features = 200
        n_classes = len(class_sizes)
        centers = separation * rng.normal(size=(n_classes, n_features))

        def sample_features(targets):
            return (centers[targets] + rng.normal(size=(len(targets), n_features))) / 30

        self.targets = np.repeat(np.arange(n_classes), class_sizes)
        self.groups = np.arange(len(self.targets)) // group_size
        self.test_targets = np.repeat(np.arange(n_classes), 300)
        features = sample_features(self.targets[::group_size])[self.groups]
        gram = features @ features.T + 1
        inverse = np.linalg.inv(gram + 0.1 * np.eye(len(gram)))
        signed_targets = 2 * np.eye(n_classes)[self.targets] - 1
        dual = inverse @ signed_targets
        is_same_group = self.groups[:, None] == self.groups
        self.held_out_scores = signed_targets - np.linalg.solve(inverse * is_same_group, dual)
        self.train_scores = gram @ dual
        self.test_scores = (sample_features(self.test_targets) @ features.T + 1) @ dual

    def calibrate_scores(self, scores, is_regression=False):
        """Apply to `scores` the calibration that is fitted to the held-out scores."""
        calibration = fit_calibration(
            self.held_out_scores, self.targets, is_regression, self.groups
        )
        return calibration(scores)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("separation", [0, 0.3])
@pytest.mark.parametrize(
    ("class_sizes", "group_size"), [((2, 2), 1), ((30, 2), 1), ((2, 2, 2), 1), ((20, 20), 10)]
)
def test_small_classes_preserve_training_labels(class_sizes, group_size, separation, is_regression):
    for seed in range(20):
        problem = RidgeProblem(class_sizes, seed, separation, group_size)
        logits = problem.calibrate_scores(problem.train_scores, is_regression)
        assert_array_equal(logits.argmax(axis=1), problem.targets)


@pytest.mark.parametrize(
    ("class_sizes", "group_size"), [((2, 2), 1), ((2, 2, 2), 1), ((20, 20), 10)]
)
def test_small_sample_limits_confidence(class_sizes, group_size):
    for seed in range(20):
        problem = RidgeProblem(class_sizes, seed, separation=0, group_size=group_size)
        assert softmax(problem.calibrate_scores(problem.test_scores)).max() < 0.9


def test_anticorrelated_scores_are_not_reversed(rng):
    targets = np.repeat([0, 1, 2], 200)
    scores = rng.normal(0, 0.1, (600, 3)) - 0.3 * np.eye(3)[targets]
    calibration = fit_calibration(scores, targets, is_regression=False)
    probabilities = softmax(calibration(0.3 * np.eye(3)))
    assert_array_equal(probabilities.argmax(axis=1), [0, 1, 2])
    assert probabilities.max() < 0.5


def test_calibration_raises_recall_of_rare_class():
    problem = RidgeProblem((60, 60, 4), seed=0)
    rare_scores = problem.test_scores[problem.test_targets == 2]
    assert np.mean(rare_scores.argmax(axis=1) == 2) < 0.1
    assert np.mean(problem.calibrate_scores(rare_scores).argmax(axis=1) == 2) > 0.6


@pytest.mark.parametrize("max_negatives", [10**6, 3000])
def test_probabilities_approximate_true_posterior(rng, monkeypatch, max_negatives):
    monkeypatch.setattr(_calibration, "_MAX_NEGATIVES", max_negatives)
    targets = np.arange(4000) % 4
    features = rng.normal(size=(4000, 4)) + 2 * np.eye(4)[targets]
    scores = features * [0.1, 0.2, 0.3, 0.1] - [1, 0.5, 1, 0]
    calibration = fit_calibration(scores, targets, is_regression=False)
    expected = softmax(2 * features)
    assert np.abs(softmax(calibration(scores)) - expected).mean() < 0.01


def test_duplicates_in_one_group_count_once():
    problem = RidgeProblem((4, 4, 4), seed=0)
    rows = np.repeat(np.arange(12), 8)
    calibration = fit_calibration(
        problem.held_out_scores[rows], problem.targets[rows], is_regression=False, groups=rows
    )
    expected = problem.calibrate_scores(problem.test_scores)
    assert_allclose(calibration(problem.test_scores), expected, atol=0.02)


def test_single_held_out_class_has_five_percent_error_rate(rng):
    scores = rng.normal(1, 0.1, (100, 1)) * [1, -1]
    calibration = fit_calibration(scores, np.zeros(100, int), is_regression=False)
    assert calibration(scores).argmax(axis=1).sum() == 5


def test_equal_scores_give_equal_probabilities():
    calibration = fit_calibration(np.zeros((6, 3)), np.arange(6) % 3, is_regression=False)
    assert_allclose(softmax(calibration(np.zeros(3))), 1 / 3, atol=1e-6)


def assert_gradient(compute_loss, parameters, *arguments):
    def compute_value(point):
        value, _ = compute_loss(point, *arguments)
        return value

    _, gradient = compute_loss(parameters, *arguments)
    expected = approx_fprime(parameters, compute_value, 1e-7)
    assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)


def test_sigmoid_loss_gradient(rng):
    z_scores = rng.normal(size=30)
    class_indices = rng.integers(3, size=30)
    soft_targets = rng.random(30)
    weights = rng.random(30)
    arguments = (z_scores, class_indices, soft_targets, weights)
    assert_gradient(_calibration._compute_sigmoid_loss, rng.normal(0, 0.5, 8), *arguments)


def test_mixing_loss_gradient(rng):
    logits = rng.normal(size=(30, 3))
    features = rng.normal(size=(30, 4))
    soft_targets = rng.dirichlet(np.ones(3), 30)
    weights = rng.random(30)
    penalty = 2.0
    arguments = (logits, features, soft_targets, weights, penalty)
    assert_gradient(_calibration._compute_mixing_loss, rng.normal(0, 0.5, 13), *arguments)
