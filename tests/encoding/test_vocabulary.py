import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from skscene.encoding import KMedians, assign_words, learn_vocabulary
from skscene.encoding._vocabulary import _assign_and_reseed

CENTER_FUNCTIONS = {"l1": np.median, "l2": np.mean}


@given(n_points=st.integers(1, 70), n_features=st.integers(1, 40), has_ties=st.booleans())
def test_single_word_equals_median(level, n_points, n_features, has_ties):
    points = np.random.default_rng(n_points).normal(size=(n_points, n_features)).astype(np.float32)
    if has_ties:
        points = points.round()
    assert_allclose(learn_vocabulary(points, 1)[0], np.median(points, axis=0), rtol=1e-6)


@pytest.mark.parametrize("metric", CENTER_FUNCTIONS)
def test_words_equal_cluster_centers(level, rng, metric):
    points = rng.exponential(size=(600, 19)).astype(np.float32)
    words = learn_vocabulary(points, 7, metric=metric, max_iter=200, tol=0, rng=0)
    labels = assign_words(points, words, metric=metric)
    expected = [CENTER_FUNCTIONS[metric](points[labels == k], axis=0) for k in range(7)]
    assert_allclose(words, expected, rtol=1e-5)


@pytest.mark.parametrize("metric", CENTER_FUNCTIONS)
def test_result_is_independent_of_workers(rng, metric):
    points = rng.random((30_000, 80))
    serial, parallel = (
        learn_vocabulary(points, 20, metric=metric, max_iter=2, rng=1, workers=workers)
        for workers in (1, 2)
    )
    assert_array_equal(serial, parallel)


def test_empty_clusters_are_reseeded(rng):
    points = rng.random((100, 3), np.float32)
    centers = np.float32([[0.5] * 3, [50] * 3, [60] * 3])
    assignment = _assign_and_reseed(points, centers, "l1", None)
    assert set(assignment.labels) == {0, 1, 2}


def test_initialization_includes_rare_distinct_descriptors():
    points = np.zeros((50_000, 2))
    points[:4] = [[1, 0], [2, 0], [3, 0], [4, 0]]
    assert sorted(learn_vocabulary(points, 5, rng=0)[:, 0]) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match=r"only 5 distinct.*6 words"):
        learn_vocabulary(points, 6)


@parametrize_with_checks([KMedians(3, random_state=0)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
