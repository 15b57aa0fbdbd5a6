import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference.encodings import compute_distances

from skscene.encoding import WordIndex, assign_words, learn_vocabulary
from skscene.feature import dense_otc

pytestmark = pytest.mark.parametrize("metric", ["l1", "l2"])

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "ties": lambda rng, shape: rng.integers(0, 2, shape),
    "offset": lambda rng, shape: 1000 + rng.random(shape),
    "low rank": lambda rng, shape: rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])),
    "mixed scales": lambda rng, shape: rng.random(shape) * np.geomspace(1e-6, 1e3, shape[1]),
    "near duplicates": lambda rng, shape: (
        rng.random((2, shape[1]))[rng.integers(0, 2, shape[0])] + 1e-5 * rng.random(shape)
    ),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 3 / shape[1]),
    # Parallel and antiparallel vectors maximize the 8-bit products.
    "parallel": lambda rng, shape: np.outer(rng.normal(size=shape[0]), (-1) ** np.arange(shape[1])),
    "constant": lambda rng, shape: np.ones(shape),
}


def assert_assignment_is_exact(points, words, metric):
    points, words = np.float32(points), np.float32(words)
    distances = compute_distances(points, words, metric)
    labels = assign_words(points, words, metric=metric).ravel()
    assigned_distances = distances[np.arange(len(distances)), labels]
    assert (assigned_distances <= distances.min(axis=1) * (1 + 2e-6)).all()


def test_otc_descriptors(level, metric, gray_image):
    words = learn_vocabulary(dense_otc(gray_image.T), 300, metric=metric, rng=0)
    assert_assignment_is_exact(dense_otc(gray_image), words, metric)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@given(
    n_points=st.integers(1, 70),
    n_words=st.integers(1, 300),
    n_features=st.sampled_from([1, 2, 7, 16, 31, 33, 64, 128, 185, 600]),
    scale=st.sampled_from([1, 1, 255, 1e-25, 1e25]),
)
def test_random_shapes_and_scales(
    level, metric, distribution, n_points, n_words, n_features, scale
):
    rng = np.random.default_rng(n_words)
    values = scale * DISTRIBUTIONS[distribution](rng, (n_points + n_words, n_features))
    assert_assignment_is_exact(values[:n_points], values[n_points:], metric)


def test_descriptors_outside_vocabulary_range(level, metric, rng):
    assert_assignment_is_exact(100 * rng.normal(size=(50, 40)), rng.normal(size=(200, 40)), metric)


def test_high_dimensional_descriptors(level, metric, rng):
    assert_assignment_is_exact(
        rng.normal(size=(20, 5000)) + 1, rng.normal(size=(70, 5000)) + 1, metric
    )


def test_ties_resolve_to_lowest_index(level, metric, rng):
    words = rng.random((150, 20))
    assert_array_equal(assign_words(words, np.vstack([words, words]), metric=metric), range(150))


def test_shapes_threads_and_pickling(metric, rng):
    points = rng.random((100, 90, 8))
    words = rng.random((30, 8))
    expected = assign_words(points, words, metric=metric)
    assert expected.shape == (100, 90)
    index = pickle.loads(pickle.dumps(WordIndex(words, metric=metric)))
    assert_array_equal(index.assign(points, workers=2), expected)
    assert index.assign(points[3, 4]) == expected[3, 4]
    assert index.assign(points[:0]).shape == (0, 90)


@pytest.mark.parametrize("nonfinite_value", [np.nan, np.inf, -np.inf])
def test_invalid_input_raises(level, metric, rng, nonfinite_value):
    points = rng.random((40, 70))
    words = rng.random((90, 70))
    with pytest.raises(ValueError, match="69 features, but 70"):
        assign_words(points[:, 1:], words, metric=metric)
    points[37, 69] = nonfinite_value
    with pytest.raises(ValueError, match="descriptors contains NaN"):
        assign_words(points, words, metric=metric)
    with pytest.raises(ValueError, match="vocabulary contains NaN"):
        assign_words(words, points, metric=metric)


def test_in_place_vocabulary_change_invalidates_cache(metric):
    words = np.float32([[0], [1]])
    assert assign_words([[0.9]], words, metric=metric) == [1]
    words[0] = 0.9
    assert assign_words([[0.9]], words, metric=metric) == [0]
