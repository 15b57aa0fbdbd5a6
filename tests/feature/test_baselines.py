import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import descriptors as reference
from skimage.color import rgb2gray, rgb2hsv

from skscene import feature

# The rows and columns by which an image exceeds one patch.
MARGINS = st.tuples(st.integers(0, 20), st.integers(0, 50))


def make_noise_image(patch_size, margins, n_channels):
    extra_rows, extra_cols = margins
    shape = (patch_size + extra_rows, patch_size + extra_cols, n_channels)
    return np.random.default_rng(sum(shape)).random(shape, np.float32)


def assert_fraction_close(actual, expected, min_fraction, atol=1e-4):
    """Assert that at least `min_fraction` of the descriptors match.

    Near a tie, rounding can change a discrete decision: a bin, a channel or a threshold test.
    """
    assert actual.shape == expected.shape
    errors = np.abs(actual - expected).max(axis=-1)
    assert (errors < atol).mean() >= min_fraction


@given(cell_size=st.integers(1, 9), step=st.integers(1, 17), margins=MARGINS)
def test_hog_matches_reference(level, cell_size, step, margins):
    patch_size = 2 * cell_size
    image = make_noise_image(patch_size, margins, 1)[..., 0]
    result = feature.dense_hog(image, patch_size=patch_size, step=step)
    assert_allclose(result, reference.dense_hog(image, patch_size, step), atol=2e-5)


@given(cell_size=st.integers(1, 9), margins=MARGINS)
def test_hog2x2_matches_reference(level, cell_size, margins):
    image = make_noise_image(2 * cell_size, margins, 1)[..., 0]
    result = feature.dense_hog2x2(image, cell_size=cell_size)
    assert_fraction_close(result, reference.dense_hog2x2(image, cell_size), 0.98)


def test_hog2x2_matches_reference_across_bands(rng):
    image = rng.random((300, 140))
    result = feature.dense_hog2x2(image, cell_size=2)
    assert_fraction_close(result, reference.dense_hog2x2(image, 2), 0.995)


def test_hog_uses_channel_with_max_gradient(level, rng):
    image = rng.random((50, 67, 3))
    hog = feature.dense_hog(image, channel_axis=-1)
    assert_fraction_close(hog, reference.dense_hog(image), 0.9)
    hog2x2 = feature.dense_hog2x2(image, channel_axis=-1)
    assert_fraction_close(hog2x2, reference.dense_hog2x2(image), 0.7)


@given(bin_size=st.integers(1, 8), step=st.integers(1, 9), root=st.booleans(), margins=MARGINS)
def test_sift_matches_reference(level, bin_size, step, root, margins):
    image = make_noise_image(4 * bin_size, margins, 1)[..., 0]
    result = feature.dense_sift(image, bin_size=bin_size, step=step, root=root, min_contrast=0)
    expected = reference.dense_sift(image, bin_size, step, root, min_contrast=0)
    exponent = 2 if root else 1  # the square root amplifies errors near 0
    assert_allclose(result**exponent, expected**exponent, atol=2e-5)


def test_sift_zeroes_low_contrast_patches(level, gray_image):
    result = feature.dense_sift(gray_image)
    zero_fraction = 1 - result.any(axis=-1).mean()
    assert 0.02 < zero_fraction < 0.9
    assert_fraction_close(result, reference.dense_sift(gray_image / 255), 0.999)


def test_sift_color_conversion_matches_scikit_image(color_image):
    hsv_result = feature.dense_sift(color_image, channel_axis=-1, color="hsv")
    hsv_planes = np.moveaxis(rgb2hsv(color_image), -1, 0)
    expected = np.dstack([feature.dense_sift(plane) for plane in hsv_planes])
    assert_fraction_close(hsv_result, expected, 0.999)

    gray_result = feature.dense_sift(color_image, channel_axis=-1)
    assert_fraction_close(gray_result, feature.dense_sift(rgb2gray(color_image)), 0.999)


@given(
    cell_size=st.integers(2, 6),
    step=st.integers(1, 9),
    margins=MARGINS,
    n_channels=st.sampled_from([1, 3]),
)
def test_color_statistics_match_reference(level, cell_size, step, margins, n_channels):
    image = make_noise_image(4 * cell_size, margins, n_channels)
    result = feature.dense_color_statistics(image, cell_size=cell_size, step=step, channel_axis=-1)
    assert_allclose(result, reference.dense_color_statistics(image, cell_size, step), atol=2e-5)


@pytest.mark.parametrize(("radius", "step", "shape"), [(40, 4, (5, 13, 1)), (12, 3, (9, 59, 3))])
def test_self_similarity_matches_reference(level, color_image, radius, step, shape):
    height, width, n_channels = shape
    image = color_image[:height, :width, :n_channels] / 255
    result = feature.dense_self_similarity(image, step=step, radius=radius, channel_axis=-1)
    assert_allclose(result, reference.dense_self_similarity(image, step, radius), atol=1e-4)


@pytest.mark.parametrize(("bin_size", "step"), [(4, 3), (8, 5), (5, 4)])
def test_sift_matches_vlfeat(vlfeat, gray_image, bin_size, step):
    image = (gray_image / 255).astype(np.float32)
    result = feature.dense_sift(image, bin_size=bin_size, step=step, sigma=0, min_contrast=0)
    # VLFeat approximates the arctangent and the square root.
    assert_allclose(result, vlfeat.dense_sift(image, bin_size, step), atol=0.01)


def test_hog2x2_matches_vlfeat_in_interior_cells(vlfeat, gray_image):
    image = (gray_image / 255).astype(np.float32)
    result = feature.dense_hog2x2(image)[..., :31]
    expected = vlfeat.dense_hog(image[np.newaxis])[: result.shape[0], : result.shape[1]]
    assert_fraction_close(result[2:-1, 2:-1], expected[2:-1, 2:-1], 0.99)


@pytest.mark.parametrize("max_intensity", [1e-6, 1, 255])
def test_hog_distinguishes_rounding_errors_from_low_contrast(level, rng, max_intensity):
    flat_image = np.full((32, 32), 0.7 * max_intensity, np.float32)
    noise = rng.integers(-1, 2, flat_image.shape)
    assert not feature.dense_hog(flat_image + np.spacing(flat_image) * noise).any()
    assert feature.dense_hog(flat_image + max_intensity / 65535 * noise).any(axis=-1).all()
