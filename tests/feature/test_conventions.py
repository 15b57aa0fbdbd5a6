"""Input conventions that are common to all dense descriptors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skscene import feature

pytestmark = pytest.mark.parametrize(
    "describe_image",
    [getattr(feature, name) for name in feature.__all__ if name.startswith("dense_")],
)


def test_intensities_are_scaled_by_dtype_range(describe_image, gray_image):
    expected = describe_image(gray_image)
    assert expected.dtype == np.float32
    uint16_image = gray_image.astype(np.uint16) * 257
    for image in (uint16_image, uint16_image.astype(">u2"), gray_image / 255):
        assert_array_equal(describe_image(image), expected)
    binary_image = gray_image > 99
    assert_array_equal(describe_image(binary_image), describe_image(binary_image.astype(float)))


def test_result_is_independent_of_memory_layout(describe_image, color_image):
    image = (color_image / 255).astype(np.float32)
    expected = describe_image(image, channel_axis=-1)
    read_only = np.moveaxis(image, -1, 0).copy()
    read_only.flags.writeable = False
    negative_stride = image[::-1].copy()[::-1]
    assert_array_equal(describe_image(read_only, channel_axis=0), expected)
    assert_array_equal(describe_image(np.asfortranarray(image), channel_axis=2), expected)
    assert_array_equal(describe_image(negative_stride, channel_axis=-1), expected)


def test_result_is_independent_of_workers(describe_image, rng):
    shape = (2400, 10) if describe_image is feature.dense_self_similarity else (1200, 1000)
    image = rng.random(shape)
    assert_array_equal(describe_image(image, workers=2), describe_image(image))


def test_flat_image_has_finite_descriptors(describe_image):
    assert np.isfinite(describe_image(np.ones((90, 90)))).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((4, 200)), "4 × 200 pixels"),
        (np.zeros((0, 0)), "0 × 0 pixels"),
        (np.full((90, 90), np.nan), "NaN"),
        (np.full((90, 90), -np.inf), "infinity"),
        (np.full((90, 90), 1e30), r"1e\+30"),
        (np.zeros((90, 90), np.int64), "int64.*uint8"),
        (np.zeros((90, 90, 3)), "channel_axis"),
    ],
)
def test_invalid_image_raises(describe_image, image, message):
    with pytest.raises(ValueError, match=message):
        describe_image(image)


def test_invalid_channels_raise(describe_image):
    with pytest.raises(ValueError, match="4 channels"):
        describe_image(np.zeros((90, 90, 4)), channel_axis=-1)
    with pytest.raises(ValueError, match="needs 3 dimensions"):
        describe_image(np.zeros((90, 90)), channel_axis=-1)
