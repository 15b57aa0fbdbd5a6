import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from skscene.latent import SRLSR, _regression, concept_map, search_penalties, strongest_patches
from skscene.latent._codes import LabelTerm, solve_codes
from skscene.latent._laplacians import build_laplacians
from skscene.latent._optimizer import make_initial_codes, solve_label_regression
from skscene.latent._patches import PatchMatrix


def make_grid_adjacency(n_rows, n_cols, connectivity=4):
    coordinates = np.argwhere(np.ones((n_rows, n_cols)))
    offsets = np.abs(coordinates[:, None] - coordinates)
    distances = offsets.sum(axis=2) if connectivity == 4 else offsets.max(axis=2)
    return (distances == 1).astype(float)


def make_grid_laplacian(n_rows, n_cols, connectivity=4):
    adjacency = make_grid_adjacency(n_rows, n_cols, connectivity)
    return np.diag(adjacency.sum(axis=1)) - adjacency


def evaluate_eq_13(Z, F, L, alpha, gamma_z, mu, y, W, q, s):
    """Return the objective of one image's codes `Z`, and its gradient (Eq. 14)."""
    error = s * Z.sum(axis=0) @ W + q - y
    value = (
        alpha * ((Z - F) ** 2).sum()
        + error @ error
        + gamma_z * Z.sum()
        + mu * np.trace(Z.T @ L @ Z)
    )
    gradient = 2 * alpha * (Z - F) + 2 * s * W @ error + gamma_z + 2 * mu * L @ Z
    return value, gradient


def solve_reference_codes(F, L, **constants):
    """Minimize Eq. 13 with L-BFGS-B, after verifying its gradient numerically."""

    def compute_value(z):
        value, _ = evaluate_eq_13(z.reshape(F.shape), F, L, **constants)
        return value

    def compute_gradient(z):
        _, gradient = evaluate_eq_13(z.reshape(F.shape), F, L, **constants)
        return gradient.ravel()

    initial_codes = np.abs(F).ravel()
    gradient_error = optimize.check_grad(compute_value, compute_gradient, initial_codes)
    assert gradient_error < 1e-4 * np.linalg.norm(compute_gradient(initial_codes))
    result = optimize.minimize(
        compute_value,
        initial_codes,
        jac=compute_gradient,
        bounds=optimize.Bounds(0),
        method="L-BFGS-B",
        options={"ftol": 1e-16, "gtol": 1e-11, "maxiter": 20_000, "maxfun": 50_000},
    )
    return result.x.reshape(F.shape)


def solve_reference_ridge(X, Z, weights, gamma):
    """Return the coefficients and the intercept of a weighted ridge regression of `Z` on `X`."""
    n_samples, n_features = X.shape
    sqrt_weights = np.sqrt(weights)[:, None]
    data_rows = sqrt_weights * np.c_[X, np.ones(n_samples)]
    penalty_rows = np.sqrt(gamma) * np.eye(n_features, n_features + 1)
    targets = np.vstack([sqrt_weights * Z, np.zeros((n_features, Z.shape[1]))])
    solution, *_ = np.linalg.lstsq(np.vstack([data_rows, penalty_rows]), targets)
    return solution[:-1], solution[-1]


@pytest.fixture
def dataset(rng):
    """30 images in 3 classes, each a 3 × 4 grid of patches with 9 features."""
    y = np.arange(30) % 3
    X = rng.random((30, 3, 4, 9)) + 0.4 * np.eye(9)[y, None, None]
    return X * (rng.random(X.shape) < 0.6), y


@pytest.mark.parametrize(
    ("mu", "n_components", "connectivity"), [(0, 3, 4), (0.1, 9, 4), (10, 5, 8), (1, 1, 4)]
)
def test_z_step_matches_scipy_minimizer(level, rng, mu, n_components, connectivity):
    grid_shapes = [(3, 4), (1, 1), (2, 5)]
    grids = [rng.normal(0.2, 0.5, (*shape, n_components)) for shape in grid_shapes]
    patches = PatchMatrix.from_features(grids)
    label_term = LabelTerm(
        Y=2 * np.eye(3) - 1,
        W=rng.normal(size=(n_components, 3)),
        q=rng.normal(size=3),
        sum_scales=np.array([1, 2, 0.7]),
    )
    alphas = np.array([1, 0.5, 2])
    gamma_z = 0.05
    codes = rng.random(patches.features.shape)
    laplacians = build_laplacians(grid_shapes, None, connectivity, require_neighbors=True)
    solve_codes(
        patches, laplacians, patches.features, codes, alphas, gamma_z, mu, label_term, 1e-9, None
    )
    for i, grid_shape in enumerate(grid_shapes):
        rows = slice(patches.starts[i], patches.starts[i + 1])
        expected = solve_reference_codes(
            patches.features[rows],
            make_grid_laplacian(*grid_shape, connectivity),
            alpha=alphas[i],
            gamma_z=gamma_z,
            mu=mu,
            y=label_term.Y[i],
            W=label_term.W,
            q=label_term.q,
            s=label_term.sum_scales[i],
        )
        assert_allclose(codes[rows], expected, atol=1e-5)


def test_label_free_codes_match_scipy_minimizer(level, dataset):
    X, y = dataset
    model = SRLSR(4, mu=2, gamma_g=50, random_state=0).fit(X, y)
    F = X[0].reshape(12, 9) @ model.theta_.T + model.b_
    L = make_grid_laplacian(3, 4)
    zero_label_term = {"y": np.zeros(1), "W": np.zeros((4, 1)), "q": 0, "s": 1}
    expected = solve_reference_codes(F, L, alpha=1, gamma_z=0.005, mu=2, **zero_label_term)
    assert expected.any()
    assert_allclose(model.transform(X)[0].reshape(12, 4), expected, atol=1e-6)


@pytest.mark.parametrize("max_cholesky_features", [0, 100])
@pytest.mark.parametrize("make_array", [np.array, sparse.coo_array])
def test_theta_step_is_weighted_ridge(monkeypatch, rng, dataset, max_cholesky_features, make_array):
    monkeypatch.setattr(_regression, "MAX_CHOLESKY_FEATURES", max_cholesky_features)
    X, _ = dataset
    alphas = rng.random(30)
    codes = rng.random((360, 4))
    patches = PatchMatrix.from_features([make_array(image.reshape(12, 9)) for image in X])
    regression = _regression.PatchRegression(patches, alphas, gamma_f=0.5, workers=None)
    theta, b = regression.solve_coefficients(codes, initial_theta=np.zeros((4, 9)))
    coefficients, intercept = solve_reference_ridge(
        X.reshape(360, 9), codes, np.repeat(alphas, 12), 0.5
    )
    assert_allclose(theta, coefficients.T, atol=1e-7)
    assert_allclose(b, intercept, atol=1e-7)


def test_w_step_is_ridge(rng):
    M = rng.random((20, 4))
    Y = rng.normal(size=(20, 3))
    W, q = solve_label_regression(M, Y, 0.5)
    coefficients, intercept = solve_reference_ridge(M, Y, np.ones(20), 0.5)
    assert_allclose(W, coefficients)
    assert_allclose(q, intercept)


@pytest.mark.parametrize(
    "options", [{}, {"mu": 0}, {"mu": 10, "gamma_z": 0.5}, {"n_components": 2}]
)
def test_objective_decreases_monotonically(level, rng, dataset, options):
    X, y = dataset
    images = [image[: 1 + i % 3] for i, image in enumerate(X)]
    weights = np.r_[0, rng.random(29)]
    with pytest.warns(ConvergenceWarning):
        model = SRLSR(max_iter=8, tol=0, random_state=0, **options).fit(images, y, weights)
    assert len(model.objective_) == 8
    assert (np.diff(model.objective_) < 0).all()


def test_objective_matches_eq_5(dataset):
    X, y = dataset
    model = SRLSR(3, tol=1e-7, max_iter=5000, random_state=0).fit(X[:9], y[:9])
    L = make_grid_laplacian(3, 4)
    constants = {"alpha": 1, "gamma_z": 0.005, "mu": 0.1, "W": model.W_, "q": model.q_, "s": 1}
    Y = 2 * np.eye(3)[y[:9]] - 1
    expected = 0.5 * (model.theta_**2).sum() + 0.5 * (model.W_**2).sum()
    for image, label_vector in zip(X[:9], Y, strict=True):
        F = image.reshape(12, 9) @ model.theta_.T + model.b_
        Z = solve_reference_codes(F, L, y=label_vector, **constants)
        image_objective, _ = evaluate_eq_13(Z, F, L, y=label_vector, **constants)
        expected += image_objective
    assert model.objective_[-1] == pytest.approx(expected, rel=1e-5)


def test_prediction_matches_eq_18(dataset):
    X, y = dataset
    model = SRLSR(5, random_state=0).fit(X, y)
    scores = (X @ model.theta_.T + model.b_).sum(axis=(1, 2)) @ model.W_ + model.q_
    assert_allclose(model.decision_function(X), scores)
    assert_array_equal(model.predict(X), scores.argmax(axis=1))
    assert_allclose(model.decision_function([np.tile(X[0], (2, 1, 1))]), scores[:1])


def test_input_format_does_not_change_model(dataset):
    X, y = dataset
    expected = SRLSR(5, random_state=0).fit(X, y)
    expected_codes = expected.transform(X).ravel()
    patch_matrices = [sparse.csr_array(image.reshape(12, 9)) for image in X]
    adjacency = make_grid_adjacency(3, 4)
    for features, options in [
        (sparse.coo_array(X), {}),
        (patch_matrices, {"adjacency": adjacency}),
        (list(X), {"adjacency": [sparse.csr_array(adjacency) for _ in X]}),
    ]:
        model = SRLSR(5, random_state=0, n_jobs=2).fit(features, y, **options)
        assert_allclose(model.theta_, expected.theta_, atol=1e-7)
        assert_allclose(np.ravel(model.transform(features)), expected_codes, atol=1e-7)


def test_sample_weight_scales_alpha(dataset):
    weighted = SRLSR(random_state=0).fit(*dataset, sample_weight=np.full(30, 3))
    expected = SRLSR(alpha=3, random_state=0).fit(*dataset)
    assert_allclose(weighted.W_, expected.W_)


def test_n_jobs_does_not_change_result(rng):
    X = rng.random((80, 16, 16, 40), np.float32)
    y = np.arange(80) % 4
    serial = SRLSR(6, tol=0.1, random_state=0, n_jobs=1).fit(X, y)
    parallel = SRLSR(6, tol=0.1, random_state=0, n_jobs=2).fit(X, y)
    assert_array_equal(serial.theta_, parallel.theta_)


def test_high_dimensional_sparse_features_are_not_densified(rng):
    X = [sparse.random_array((16, 30_000), density=1e-3, rng=rng) for _ in range(100)]
    y = np.arange(100) % 2
    tracemalloc.start()
    SRLSR(3, tol=0.5, random_state=0).fit(X, y, adjacency=make_grid_adjacency(4, 4))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense_bytes = 1600 * 30_000 * 8
    assert peak_bytes < 0.1 * dense_bytes


@pytest.mark.parametrize(("n_classes", "n_components"), [(2, 20), (15, 20), (40, 5)])
def test_initial_concepts_are_positive_and_distinct(n_classes, n_components):
    initial_codes = make_initial_codes(np.arange(n_classes), n_classes, n_components, seed=0)
    assert initial_codes.min() > 0
    assert np.unique(initial_codes, axis=1).shape[1] == n_components


def test_search_penalties_matches_grid_search_cv(dataset):
    param_grid = {"gamma_g": [0.005, 500], "gamma_z": [0.005], "mu": [0, 1]}
    result = search_penalties(SRLSR(4, random_state=0), *dataset, **param_grid)
    expected = GridSearchCV(SRLSR(4, random_state=0), param_grid).fit(*dataset)
    assert_allclose(result.scores.mean(axis=1), expected.cv_results_["mean_test_score"])
    assert_array_equal(result.best_estimator.W_, expected.best_estimator_.W_)


def test_strongest_patches_are_sorted_by_code_value(rng):
    codes = [rng.random((3, 4, 5)), rng.random((6, 2, 5))]
    for concept, patch_indices in enumerate(strongest_patches(codes, 3)):
        all_values = np.concatenate([grid[concept_map(grid) == concept, concept] for grid in codes])
        top_values = [codes[i][row, col, concept] for i, row, col in patch_indices]
        assert top_values == sorted(all_values, reverse=True)[:3]


def test_invalid_input_raises_value_error(dataset):
    X, y = dataset
    for features, options, message in [
        (X, {"sample_weight": -np.ones(30)}, "negative"),
        (X, {"adjacency": np.triu(make_grid_adjacency(3, 4))}, "not symmetric"),
        (X, {"adjacency": -make_grid_adjacency(3, 4)}, "negative"),
        (X, {"adjacency": make_grid_adjacency(3, 3)}, "12 patches"),
        (np.where(X > 0, X, np.nan), {}, "NaN"),
        (X[:, 0, 0], {}, "shape"),
        (X[:, 0], {}, "neighbors are unknown"),
        (X[1:], {}, "29 images, but y has 30 labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            SRLSR().fit(features, y, **options)
    with pytest.raises(ValueError, match="8 features"):
        SRLSR().fit(X, y).predict(X[..., 1:])
