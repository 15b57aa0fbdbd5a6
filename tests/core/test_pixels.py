import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skscene._core.pixels import as_planes
from skscene._preprocessing.image import PreparedImage
from skscene._preprocessing.preprocessor import apply_gain, compute_mean_std

shapes = st.tuples(st.integers(1, 70), st.integers(2, 70), st.sampled_from([1, 3]))


@given(shape=shapes)
def test_uint8_conversion_is_correctly_rounded(level, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert_array_equal(as_planes(pixels, -1), np.float32(pixels.transpose(2, 0, 1) / 255))


@given(shape=shapes)
def test_mean_std_and_gain_match_numpy(level, shape):
    planes = 3 + np.random.default_rng(0).random(shape[::-1], np.float32)
    mean, std = compute_mean_std(PreparedImage(planes))
    assert mean == pytest.approx(planes.mean(dtype=float), rel=2e-7)
    assert std == pytest.approx(planes.std(dtype=float), rel=1e-6)
    assert_allclose(
        apply_gain(PreparedImage(planes), mean, 2).planes, 2 * (planes - mean) + 0.5, atol=1e-6
    )
