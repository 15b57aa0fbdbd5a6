import numpy as np
import pytest
from numpy.testing import assert_allclose

from skscene import encoding
from skscene._vectorize.encodings import fisher_attribution
from skscene._vectorize.encodings.fisher_attribution import (
    attribute_asymmetry_terms,
    attribute_gradient_terms,
)


def test_contributions_equal_per_point_linear_scores(rng, monkeypatch):
    monkeypatch.setattr(fisher_attribution, "_CANCELLATION_THRESHOLD", 1e-6)
    monkeypatch.setattr(fisher_attribution, "_CHUNK_SIZE", 16)
    points = rng.normal(size=(40, 3)).astype(np.float32)
    mixture = encoding.learn_gmm(points, 4, rng=0)
    region_indices = np.arange(40) % 2
    point_vectors = np.array(
        [encoding.fisher_encode([point], mixture, power=1, normalize=False) for point in points]
    )
    coefficients = rng.normal(size=(2, 24))
    point_terms = point_vectors * coefficients[region_indices]
    terms = np.array([point_terms[region_indices == index].sum(axis=0) for index in (0, 1)])
    contributions = attribute_gradient_terms(
        points, mixture, region_indices, terms.reshape(2, 2, 4, 3)
    )
    assert_allclose(contributions, point_terms.sum(axis=1), atol=0.01)


def test_terms_of_canceled_sums_are_divided_equally():
    mixture = encoding.Mixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1)))
    points = np.array([[-1], [1]], np.float32)
    region_indices = np.zeros(2, int)
    terms = np.full((1, 2, 1, 1), 3.0)
    assert_allclose(attribute_gradient_terms(points, mixture, region_indices, terms), [3, 3])
    mirror_signs = points[:, 0]
    terms = np.array([4.0])
    assert_allclose(attribute_asymmetry_terms(points, mixture, mirror_signs, terms), [2, 2])


@pytest.fixture(scope="module")
def fisher_model(make_classifier, tiles):
    return make_classifier("fisher", resize=False).fit(*tiles)


@pytest.fixture(scope="module")
def two_class_image(unseen_tiles):
    """An image whose left half is brick and whose right half is grass."""
    samples = list(zip(*unseen_tiles, strict=True))
    brick = [image for image, label in samples if label == "brick"]
    grass = [image for image, label in samples if label == "grass"]
    return np.block([[brick[0], grass[0]], [brick[1], grass[1]]])


@pytest.mark.parametrize(("label", "half_index"), [("brick", 0), ("grass", 1)])
def test_contributions_localize_class(fisher_model, two_class_image, label, half_index):
    contributions = fisher_model.explain(two_class_image, label).contributions
    halves = np.array_split(contributions, 2, axis=1)
    assert np.mean(halves[half_index] > np.median(halves[1 - half_index])) > 0.9


def test_masked_patches_have_zero_contribution(fisher_model, two_class_image):
    mask = np.broadcast_to(np.arange(128) >= 80, two_class_image.shape)
    explanation = fisher_model.explain(np.ma.array(two_class_image, mask=mask))
    assert explanation.is_exact
    total = explanation.contributions.sum() + explanation.bias
    assert total == pytest.approx(explanation.score, abs=1e-3)
    assert not explanation.contributions[:, -3:].any()
