import numpy as np
import pytest
from format1.inputs import picture as get_image
from numpy.testing import assert_allclose, assert_array_equal

from skscene._kernels import dispatch
from skscene._vectorize import outlier_detection
from skscene._vectorize.outlier_detection import Gaussian


@pytest.mark.parametrize("constant", [256, -256, 1e6])
def test_distance_ignores_rounding_error_of_constant_feature(rng, constant):
    unit_in_last_place = np.spacing(np.float32(constant))
    features = rng.normal(size=(50, 3)).astype(np.float32)
    features[:, 0] = constant + unit_in_last_place * rng.integers(-2, 3, 50)
    gaussian = Gaussian.fit(features, np.ones(50))
    distances = gaussian.compute_log_distances(features)

    features[:, 0] += 8 * unit_in_last_place
    assert_allclose(gaussian.compute_log_distances(features), distances, atol=1e-3)
    features[:, 0] = 0.99 * constant
    assert gaussian.compute_log_distances(features).min() > distances.max()


def test_relative_std_floor_does_not_change_varying_features(rng, monkeypatch):
    features = rng.normal([0, 1, -256, 256], [1, 0.01, 5, 0.25], (50, 4)).astype(np.float32)
    weights = rng.random(50)
    gaussian = Gaussian.fit(features, weights)
    monkeypatch.setattr(outlier_detection, "_MIN_RELATIVE_STD", 0)
    assert_array_equal(gaussian.whitening, Gaussian.fit(features, weights).whitening)


@pytest.mark.parametrize("method", ["lsr-paper", "sr-lsr-paper"])
def test_raw_patch_probabilities_agree_across_simd_levels(make_classifier, tiles, method):
    """The patches have unit norm, so their sum of squares varies only by rounding error."""
    model = make_classifier(method, n_components=4).fit(*tiles)
    images = [get_image(name) for name in ("faint.png", "coffee.png", "rocket.png", "small.png")]
    expected = model.predict_proba(images)
    for level in dispatch.get_supported_levels():
        with dispatch.use_simd_level(level):
            assert_allclose(model.predict_proba(images), expected, atol=1e-3, err_msg=level)
