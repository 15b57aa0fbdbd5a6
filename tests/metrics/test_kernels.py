import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import pairwise

from skscene import metrics


def make_histograms(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    shape = (n_rows, n_features)
    return rng.random(shape) * (rng.random(shape) < 0.3) / n_features


def compute_intersection(X, Y):
    return np.array([np.minimum(x, Y).sum(axis=1) for x in X])


@given(
    n_x=st.integers(1, 150), n_y=st.integers(1, 150), n_features=st.sampled_from([1, 17, 769, 1600])
)
def test_additive_kernels_match_references(level, n_x, n_y, n_features):
    X = make_histograms(n_x, n_features)
    Y = make_histograms(n_y, n_features, seed=1)
    assert_allclose(metrics.intersection_kernel(X, Y), compute_intersection(X, Y), rtol=2e-6)
    assert_allclose(
        metrics.additive_chi2_kernel(X, Y), pairwise.additive_chi2_kernel(X, Y), atol=1e-6
    )


def test_chi2_kernel_matches_scikit_learn():
    X = make_histograms(20, 7000)
    assert_allclose(metrics.chi2_kernel(X, gamma=3), pairwise.chi2_kernel(X, gamma=3), atol=1e-6)


@pytest.mark.parametrize("kernel", metrics.KERNELS)
def test_gram_matrix_properties(level, kernel):
    X = make_histograms(530, 60)
    gram = metrics.pairwise_kernel(X, kernel=kernel)
    assert_array_equal(gram, gram.T)
    assert np.linalg.eigvalsh(gram).min() > -1e-6
    assert_allclose(gram, metrics.pairwise_kernel(X, X.copy(), kernel=kernel), rtol=1e-5)
    assert_array_equal(gram, metrics.pairwise_kernel(X, kernel=kernel, workers=2))
    for container in (sparse.csr_array, sparse.csc_matrix, sparse.coo_array):
        result = metrics.pairwise_kernel(container(X[:9]), container(X), kernel=kernel)
        assert_allclose(gram[:9], result, rtol=1e-5)


def test_noncanonical_csr_input_is_accepted_and_not_modified():
    X = sparse.csr_array(([0.25, 0.0, 0.5, 0.25], [2, 1, 0, 2], [0, 4, 4]), shape=(2, 3))
    assert_allclose(metrics.chi2_similarity(X), [[1, 0], [0, 0]])
    assert X.indices.tolist() == [2, 1, 0, 2]


def test_fused_kernel_is_weighted_sum():
    first = make_histograms(9, 20)
    second = make_histograms(9, 5, seed=1)
    fused = metrics.fused_kernel(
        [first, second], weights=[0.56, 0.44], kernel=["intersection", "linear"]
    )
    expected = 0.56 * compute_intersection(first, first) + 0.44 * second @ second.T
    assert_allclose(fused, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="1 weights"):
        metrics.fused_kernel([first, second], weights=[1])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_invalid_input_raises(container):
    with pytest.raises(ValueError, match="Negative"):
        metrics.intersection_kernel(container([[1.0, -2]]))
    with pytest.raises(ValueError, match="NaN"):
        metrics.intersection_kernel(container([[1.0, np.nan]]))
    with pytest.raises(ValueError, match="2 features and Y has 3"):
        metrics.intersection_kernel(container([[1.0, 2]]), np.ones((1, 3)))
    with pytest.raises(ValueError, match="shape"):
        metrics.intersection_kernel([1, 2])


@pytest.mark.parametrize("density", [0.01, 0.5])
def test_linear_kernel_of_sparse_rows(rng, density):
    rows = rng.random((600, 200)) * (rng.random((600, 200)) < density)
    assert_allclose(metrics.pairwise_kernel(sparse.csr_array(rows), kernel="linear"), rows @ rows.T)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_linear_kernel_with_narrow_dtypes_and_nonfinite_values(container):
    for values, expected in [(np.uint8([[200, 100]]), 50_000), (np.ones((1, 3), bool), 3)]:
        assert metrics.pairwise_kernel(container(values), kernel="linear") == expected
    assert metrics.pairwise_kernel(np.float16([[300]]), kernel="linear") == 90_000
    for nonfinite_value in (np.nan, np.inf):
        with pytest.raises(ValueError, match="NaN, infinity"):
            metrics.pairwise_kernel(
                container([[nonfinite_value, 1]]), container([[0.0, 1]]), kernel="linear"
            )


@pytest.mark.parametrize("n_rows", [1, 20, 1100])
def test_kernel_value_is_independent_of_other_rows(level, rng, n_rows):
    """The row n_rows and the density determine how the kernel partitions its input."""
    densities = rng.choice([0, 0.002, 0.4], size=(1100, 1))
    rows = rng.random((1100, 2500), np.float32) * (rng.random((1100, 2500)) < densities)
    gram = metrics.intersection_kernel(rows)
    assert np.array_equal(metrics.intersection_kernel(rows[:n_rows].copy(), rows), gram[:n_rows])
    assert_allclose(gram[::200], np.minimum(rows[::200, None], rows).sum(axis=2), rtol=1e-5)
