from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from skscene import FallbackWarning
from skscene._core.cross_validation import make_grouped_folds
from skscene._runtime import feature_matrix
from skscene._runtime.feature_matrix import build_feature_matrix
from skscene.classifier._config import METHODS, resolve_parameters
from skscene.classifier._solver_selection import select_solver
from skscene.classifier._solvers.base import EncodedSet
from skscene.classifier._solvers.ridge import RidgeSolver, StreamingRidgeSolver

STUB_BRANCH = SimpleNamespace(encoding=SimpleNamespace(asymmetric_columns=slice(0, 0)))
STUB_ENCODER = SimpleNamespace(branches=[STUB_BRANCH], columns=[slice(0, None)])
LINEAR_KERNEL = {"feature_map": None, "kernel": "linear"}


def make_encoded_set(rows, targets, groups=None, storage="quantized"):
    image_indices = np.arange(len(targets))
    groups = image_indices if groups is None else groups
    return EncodedSet(
        STUB_ENCODER,
        build_feature_matrix(storage, rows[:, np.newaxis], rows.shape, is_sparse=False),
        image_indices,
        targets,
        groups,
        folds=make_grouped_folds(targets, groups, seed=0),
        coverage="all",
        seed=0,
        workers=1,
    )


def compute_reference_scores(rows, targets, is_training, penalty):
    """Score all `rows` with scikit-learn's kernel ridge, fitted to the rows `is_training`."""
    gram = rows @ rows.T + 1.0
    shifted_targets = 2 * np.eye(targets.max() + 1)[targets]
    model = KernelRidge(penalty, kernel="precomputed")
    model.fit(gram[np.ix_(is_training, is_training)], shifted_targets[is_training])
    return model.predict(gram[:, is_training]) - 1


@pytest.mark.parametrize("storage", ["memory", "quantized"])
@pytest.mark.parametrize("group_size", [1, 3])
def test_held_out_scores_equal_scores_of_refitted_models(rng, group_size, storage):
    rows = rng.normal(0, 0.2, (30, 25)).astype(np.float32)
    targets = np.arange(30) % 3
    groups = rng.permutation(30) // group_size
    data = make_encoded_set(rows, targets, groups, storage)
    stored_rows = data.matrix.to_rows().copy()
    solution = RidgeSolver(C=2, **LINEAR_KERNEL).solve(data)
    expected = compute_reference_scores(stored_rows, targets, np.ones(30, bool), penalty=0.05)
    assert_allclose(solution.head.compute_scores(stored_rows, 1), expected, atol=1e-3)
    for group in set(groups):
        is_held_out = groups == group
        expected = compute_reference_scores(stored_rows, targets, ~is_held_out, penalty=0.05)
        assert_allclose(solution.held_out.scores[is_held_out], expected[is_held_out], atol=1e-3)


def test_group_that_contains_entire_class_is_not_held_out(rng):
    rows = rng.normal(size=(7, 9)).astype(np.float32)
    targets = np.array([0, 0, 0, 1, 1, 2, 2])
    groups = np.array([0, 1, 2, 2, 2, 3, 4])
    held_out = RidgeSolver(**LINEAR_KERNEL).solve(make_encoded_set(rows, targets, groups)).held_out
    assert_array_equal(held_out.is_scored, groups != 2)
    assert_array_equal(np.isfinite(held_out.scores).all(axis=1), held_out.is_scored)


@pytest.mark.parametrize(("noise_std", "expected_C"), [(0.001, 10), (0.2, 0.1)])
def test_selected_penalty_increases_with_noise(rng, noise_std, expected_C):
    targets = np.arange(60) % 2
    rows = rng.normal(0, noise_std, (60, 50)).astype(np.float32)
    rows[:, 0] += 0.1 * targets
    solution = RidgeSolver(**LINEAR_KERNEL).solve(make_encoded_set(rows, targets))
    assert solution.selected_params == {"C": expected_C}


def test_duplicate_rows_with_negligible_penalty_are_solvable(rng):
    rows = np.repeat(rng.normal(0, 0.03, (2, 1000)).astype(np.float32), 300, axis=0)
    targets = np.arange(600) // 300
    head = RidgeSolver(C=1e12, **LINEAR_KERNEL).solve(make_encoded_set(rows, targets)).head
    assert_array_equal(head.compute_scores(rows, 1).argmax(axis=1), targets)


def test_streaming_solution_approximates_exact_solution(rng, monkeypatch):
    monkeypatch.setattr(feature_matrix, "_DISK_BLOCK_BYTES", 20 * 4 * 300)
    targets = rng.integers(3, size=120)
    class_means = 0.03 + 0.2 * np.eye(3, 300)
    rows = (class_means[targets] + rng.normal(0, 0.05, (120, 300))).astype(np.float32)
    data = make_encoded_set(rows, targets, storage="disk")
    assert len(data.matrix.blocks) == 6
    solution = StreamingRidgeSolver(C=0.25, feature_map=None).solve(data)
    regression_targets = 2 * np.eye(3)[targets] - 1
    expected = Ridge(0.4).fit(rows, regression_targets).predict(rows)
    assert_allclose(solution.head.compute_scores(rows, 1), expected, atol=0.03)
    for is_held_out in data.folds:
        reference_model = Ridge(0.4).fit(rows[~is_held_out], regression_targets[~is_held_out])
        expected = reference_model.predict(rows[is_held_out])
        assert_allclose(solution.held_out.scores[is_held_out], expected, atol=0.05)


@pytest.mark.parametrize(("n_images", "expected_name"), [(19_850, "ridge"), (60_000, "streaming")])
def test_ridge_solver_is_selected_by_memory(make_classifier, n_images, expected_name, monkeypatch):
    monkeypatch.setattr("skscene.classifier._solver_selection.get_free_disk_bytes", lambda: 10**12)
    solvers = resolve_parameters(make_classifier("fisher").get_params()).solvers
    row_bytes = METHODS["fisher"].encoder_config.estimate_row_bytes(300**2)
    expected_warning = pytest.warns(FallbackWarning, match=f"svm='{expected_name}' is used")
    with nullcontext() if expected_name == "ridge" else expected_warning:
        solver = select_solver(solvers, n_images, row_bytes, 6e9)
    assert solver.name == expected_name


def test_fisher_falls_back_to_streaming_over_memory_limit(make_classifier, tiles, unseen_tiles):
    with pytest.warns(FallbackWarning, match="svm='streaming' is used"):
        model = make_classifier("fisher", memory_limit="10kB").fit(*tiles)
    assert model.route_ == "streaming"
    assert model.score(*unseen_tiles) > 0.8


@pytest.mark.parametrize(("name", "value"), [("levels", 2), ("metric", "l1"), ("kernel", "chi2")])
def test_fisher_rejects_histogram_parameter(make_classifier, name, value):
    with pytest.raises(ValueError, match=f"{name} has no effect on the method 'fisher'.*unset"):
        make_classifier("fisher", **{name: value}).fit(["missing.jpg"] * 2, [0, 1])


def mirror_images(images):
    return [image[:, ::-1] for image in images]


def shear_image(image):
    return np.array([np.roll(row, index // 2) for index, row in enumerate(image)])


def test_asymmetry_features_are_not_selected_for_mirror_invariant_classes(
    make_classifier, tiles, unseen_tiles
):
    model = make_classifier("fisher").fit(*tiles)
    assert "left_and_right" not in model.chosen_
    images, _ = unseen_tiles
    assert_array_equal(model.predict(mirror_images(images)), model.predict(images))


def test_asymmetry_features_are_selected_for_mirrored_classes(make_classifier, tiles):
    sheared_images = [shear_image(image) for image in tiles[0]]
    images = sheared_images + mirror_images(sheared_images)
    labels = np.repeat([0, 1], len(sheared_images))
    model = make_classifier("fisher").fit(images[::2], labels[::2])
    assert model.chosen_["left_and_right"]
    assert model.score(images[1::2], labels[1::2]) > 0.9
