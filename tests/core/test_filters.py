import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from skscene._core.filters import apply_separable_filter, compute_resize_taps

shapes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def resize_planes(planes, shape):
    return apply_separable_filter(planes, *map(compute_resize_taps, planes.shape[1:], shape))


@given(shape=shapes, new_shape=shapes)
def test_resize_preserves_constant_image(level, shape, new_shape):
    assert_allclose(resize_planes(np.full((2, *shape), 0.3, np.float32), new_shape), 0.3, rtol=1e-5)


@given(new_shape=st.tuples(st.integers(20, 300), st.integers(20, 300)))
def test_resize_matches_pillow_bicubic_in_interior(level, gray_image, new_shape):
    image = (gray_image / 255).astype(np.float32)
    expected = np.asarray(Image.fromarray(image).resize(new_shape[::-1], Image.Resampling.BICUBIC))
    resized = resize_planes(image[np.newaxis], new_shape)[0]
    assert_allclose(resized[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-5)
