import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import encodings as reference

import skscene
from skscene.encoding import spm_encode, spm_histogram


@given(n_rows=st.integers(1, 30), n_cols=st.integers(1, 30), levels=st.integers(1, 4))
def test_pyramid_matches_reference(n_rows, n_cols, levels):
    words = np.random.default_rng(n_rows).integers(0, 5, (n_rows, n_cols))
    pyramid = skscene.spm_encode(np.eye(5)[words], np.eye(5), levels=levels)
    assert_allclose(pyramid, reference.compute_pyramid(words, 5, levels), rtol=1e-6)
    assert pyramid.sum() == pytest.approx(1)


def test_explicit_positions_match_grid(rng):
    grid = rng.random((9, 14, 4))
    vocabulary = rng.random((6, 4))
    order = rng.permutation(9 * 14)
    positions = np.indices((9, 14)).reshape(2, -1).T[order] * 10
    result = spm_encode(
        grid.reshape(-1, 4)[order], vocabulary, positions=positions, image_shape=(90, 140)
    )
    assert_array_equal(result, spm_encode(grid, vocabulary))


def test_masked_descriptors_are_not_read(rng):
    grid = rng.random((8, 8, 4))
    vocabulary = rng.random((6, 4))
    mask = rng.random((8, 8)) < 0.5
    expected = spm_encode(grid[mask], vocabulary, positions=np.argwhere(mask), image_shape=(8, 8))
    grid[~mask] = np.nan
    assert_array_equal(spm_encode(grid, vocabulary, mask=mask), expected)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5, 2), {}, "not a .rows, cols. grid"),
        ((0, 3, 2), {}, "no descriptors"),
        ((1, 2), {"positions": [[0, 0]]}, "image_shape"),
        ((1, 2), {"positions": [[0, 9]], "image_shape": (9, 9)}, "inside"),
        ((3, 3, 2), {"mask": np.zeros((3, 3), bool)}, "leaves no descriptor"),
        ((3, 3, 2), {"mask": np.ones((3, 4), bool)}, r"\(3, 4\)"),
        ((3, 3, 2), {"levels": 0}, "levels=0"),
        ((3, 3, 2), {"metric": "l3"}, "l3"),
    ],
)
def test_invalid_input_raises(shape, options, message):
    with pytest.raises(ValueError, match=message):
        spm_encode(np.zeros(shape), np.eye(2), **options)


def test_out_of_range_word_index_raises():
    with pytest.raises(ValueError, match="from 0 to"):
        spm_histogram([[0, 2]], 2)
