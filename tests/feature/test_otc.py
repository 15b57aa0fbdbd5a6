import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import otc as reference

from skscene.feature import dense_otc, otc, otc_strips, patch_centers


def test_strip_sizes():
    sizes = [np.bincount(strips.ravel()).tolist() for strips in otc_strips()]
    assert sizes[0] == [13] * 13
    assert sizes[1] == [2, 8, 12, 16, 19, 18, 19, 18, 19, 16, 12, 8, 2]
    assert sizes[2] == [1, 5, 9, 13, 17, 21, 37, 21, 17, 13, 9, 5, 1]


@pytest.mark.parametrize("shape", [(13, 13), (13, 2000), (2000, 13), (31, 62), (150, 187)])
def test_matches_reference_for_edge_case_shapes(level, rng, shape):
    image = rng.random(shape)
    assert_allclose(dense_otc(image), reference.dense_otc(image), atol=1e-5)


@given(
    radius=st.integers(1, 27),
    step=st.integers(1, 20),
    n_orientations=st.integers(1, 12),
    margins=st.tuples(st.integers(0, 9), st.integers(0, 40)),
)
def test_matches_reference_for_random_parameters(level, radius, step, n_orientations, margins):
    patch_size = 2 * radius + 1
    extra_rows, extra_cols = margins
    image = np.random.default_rng(radius).random((patch_size + extra_rows, patch_size + extra_cols))
    result = dense_otc(image, patch_size=patch_size, step=step, n_orientations=n_orientations)
    assert_allclose(result, reference.dense_otc(image, patch_size, step, n_orientations), atol=1e-5)


@pytest.mark.parametrize("patch_size", [3, 5, 7, 9, 13, 17, 19, 35])
@pytest.mark.parametrize("n_orientations", [1, 3, 4])
@pytest.mark.parametrize("n_channels", [1, 3])
def test_each_sort_path_with_image_width_equal_to_patch_size(
    level, rng, patch_size, n_orientations, n_channels
):
    image = rng.random((patch_size + 2, patch_size, n_channels))
    result = dense_otc(
        image, patch_size=patch_size, step=1, n_orientations=n_orientations, channel_axis=-1
    )
    assert_allclose(result, reference.dense_otc(image, patch_size, 1, n_orientations), atol=1e-5)


def compute_match_fraction(image):
    """Return the fraction of descriptors of the uint8 RGB `image` that match the reference."""
    errors = np.abs(dense_otc(image, channel_axis=-1) - reference.dense_otc(image / 255))
    return (errors.max(axis=-1) < 1e-4).mean()


def test_matches_reference_on_natural_images(level, gray_image, color_image):
    assert_allclose(dense_otc(gray_image), reference.dense_otc(gray_image / 255), atol=1e-5)
    assert compute_match_fraction(color_image) >= 0.999


def test_matches_reference_on_sun_dataset(level, real_data):
    paths = sorted((real_data / "sun8").glob("*/*.jpg"))[::200]
    images = [np.asarray(Image.open(path).convert("RGB"))[:200, :200] for path in paths]
    assert np.mean([compute_match_fraction(image) for image in images]) >= 0.999


def test_flat_patch_has_only_h_bin(level):
    assert_allclose(otc(np.full((13, 13), 0.37)), np.eye(185)[0], rtol=1e-6, atol=0)
    assert not otc(np.full((13, 13), 0.37), h_bin=0).any()


def test_invariant_to_brightness_offset(gray_image):
    assert_allclose(dense_otc(gray_image / 512 + 0.25), dense_otc(gray_image / 512), atol=1e-6)


def test_patch_centers_match_grid(gray_image):
    grid = dense_otc(gray_image, step=5)
    centers = patch_centers(gray_image.shape, step=5).astype(int)
    assert centers.shape[:2] == grid.shape[:2]
    y, x = centers[7, 11]
    assert_array_equal(otc(gray_image[y - 6 : y + 7, x - 6 : x + 7]), grid[7, 11])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patch_size": 12}, "patch_size=12 must be odd"),
        ({"patch_size": 1}, "patch_size=1"),
        ({"step": 0}, "step=0"),
        ({"n_orientations": 0}, "n_orientations=0"),
        ({"h_bin": -1}, "h_bin=-1"),
        ({"workers": 0}, "workers=0"),
    ],
)
def test_invalid_options_raise(gray_image, options, message):
    with pytest.raises(ValueError, match=message):
        dense_otc(gray_image, **options)


def test_non_square_patch_raises():
    with pytest.raises(ValueError, match="13 × 15"):
        otc(np.zeros((13, 15)))
