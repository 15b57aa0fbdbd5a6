"""Tests of the fused Fisher kernel against the unfused path, and of the symmetry that both use."""

import copy
import functools
import pickle

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import skscene
from skscene._preprocessing.image import AUGMENTATIONS, PreparedImage
from skscene._runtime.image_errors import FullyMaskedError
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.encodings.symmetry import Symmetry
from skscene.feature._pixels import dense_pixels

ASTRONAUT_PLANES = np.moveaxis(skimage.data.astronaut(), -1, 0).astype(np.float32) / 255

CONFIGS = {
    "default": {},
    "gray": {"color": "gray"},
    "no symmetry": {"augment": False, "position_weight": 0, "power": 0.5},
    "turns": {"augment": "turns"},
    "all": {"augment": "all", "n_pca": 7},
    "custom options": {
        "step": 5,
        "patch_size": 7,
        "descriptor_options": {"bin_size": 3},
        "regions": [(1, 1), (2, 3)],
        "scales": [1.3, 0.6],
        "n_words": [3, 17, 70],
    },
    "partially fused": {"descriptor": ["hog", "sift"]},
}


@functools.cache
def train_encoder(config_name, **overrides):
    images = [
        np.moveaxis(ASTRONAUT_PLANES[:, top : top + 140, left : left + 150], 0, -1)
        for top in (0, 170, 340)
        for left in (0, 340)
    ]
    defaults = {"n_words": 12, "n_descriptors": 4000, "calibrate": False}
    parameters = defaults | CONFIGS[config_name] | overrides
    classifier = skscene.SceneClassifier("fisher", 0, **parameters)
    return classifier.fit(images, [0, 1] * 3)._model.encoder


def make_image(encoder, height, width, mask=None):
    n_channels = 3 if encoder.preprocessor.color else 1
    planes = ASTRONAUT_PLANES[:n_channels, 40 : 40 + height, 150 : 150 + width]
    return PreparedImage(np.ascontiguousarray(planes), mask)


def encode_unfused(encoder, image):
    return encoder.pool(encoder.encode_patches(image))


def assert_fused_matches_unfused(encoder, image, max_distance):
    """Compare the two unit vectors. They differ mostly by posteriors near `min_posterior`."""
    fused = encoder(image)
    unfused = encode_unfused(encoder, image)
    assert np.linalg.norm(fused) == pytest.approx(1, abs=0.01)
    assert np.linalg.norm(fused - unfused) < max_distance
    assert np.median(np.abs(fused - unfused)) < 0.002 * np.abs(unfused).mean()


@pytest.mark.parametrize("config_name", CONFIGS)
def test_fused_matches_unfused(level, config_name):
    encoder = train_encoder(config_name)
    image = make_image(encoder, 200, 231)
    assert_fused_matches_unfused(encoder, image, max_distance=0.02)
    # The fused kernel rounds differently, so bitwise equality means that it was not used.
    assert not np.array_equal(encoder(image), encode_unfused(encoder, image))


@given(height=st.integers(16, 90), width=st.integers(16, 90))
def test_arbitrary_image_sizes(level, height, width):
    encoder = train_encoder("default")
    assert_fused_matches_unfused(encoder, make_image(encoder, height, width), max_distance=0.1)


def test_masked_pixels_are_ignored(level):
    encoder = train_encoder("default")
    mask = np.zeros((150, 170), bool)
    mask[:70] = True
    mask[100, 90] = True
    mask[:, -9:] = True
    image = make_image(encoder, 150, 170, mask)
    assert_fused_matches_unfused(encoder, image, max_distance=0.03)
    assert_array_equal(encoder(image), encoder(PreparedImage(image.planes * ~mask, mask)))
    mask[::9] = True
    with pytest.raises(FullyMaskedError):
        encoder(image)


def test_constant_image(level):
    image = PreparedImage(np.full((3, 130, 130), 0.3, np.float32))
    assert_fused_matches_unfused(train_encoder("default"), image, max_distance=0.1)


def test_encoder_with_cached_plans_can_be_copied():
    encoder = train_encoder("default")
    image = make_image(encoder, 64, 64)
    expected = encoder(image)
    for encoder_copy in (pickle.loads(pickle.dumps(encoder)), copy.deepcopy(encoder)):
        assert_array_equal(encoder_copy(image), expected)


@pytest.mark.parametrize(
    ("name", "options", "patch_size"),
    [
        ("otc", {}, 13),
        ("otc", {"patch_size": 7, "n_orientations": 6}, 7),
        ("sift", {"bin_size": 3, "root": True, "color": "hsv"}, 12),
        ("color", {}, 16),
        ("pixels", {}, 5),
    ],
)
def test_symmetry_matrices_match_transformed_patches(rng, name, options, patch_size):
    descriptor = BuiltinDescriptor.from_name(name, **options)
    patch = rng.random((3, patch_size, patch_size), np.float32)
    original, mirrored, transposed = (
        descriptor(PreparedImage(planes.copy()))[0].values[0, 0]
        for planes in (patch, patch[..., ::-1], patch.swapaxes(1, 2))
    )
    matrices = descriptor.make_symmetry_matrices(len(original))
    assert_allclose(matrices.mirror @ original, mirrored, atol=1e-3)
    assert_allclose(matrices.transpose @ original, transposed, atol=1e-3)


@pytest.mark.parametrize("augment", ["mirror", "turns", "all", None])
def test_vector_is_invariant_to_augmentations(augment):
    # This image size and step make the patch grids themselves symmetric.
    encoder = train_encoder(
        "default", augment=augment, descriptor=("otc", "pixels"), scales=1, step=4
    )
    image = make_image(encoder, 133, 133)
    vector = encoder(image)
    expected = vector.copy()
    for branch, columns in zip(encoder.branches, encoder.columns, strict=True):
        expected[columns][branch.encoding.asymmetric_columns] *= -1
    has_asymmetry_features = np.linalg.norm(expected - vector) > 0.1
    assert has_asymmetry_features == (augment is None)
    for transform in AUGMENTATIONS["all"][1:]:
        distance = np.linalg.norm(encoder(image.rotate_and_flip(*transform)) - expected)
        if transform in AUGMENTATIONS[augment or "mirror"]:
            assert distance < 0.03
        else:
            assert distance > 0.3


def test_dense_pixels_matches_definition(rng):
    image = rng.random((11, 14, 3))
    grid = dense_pixels(image, channel_axis=-1)
    patch = np.moveaxis(image[6:11, 3:8], -1, 0).ravel()
    patch -= patch.mean()
    assert grid.shape == (3, 4, 75)
    assert_allclose(grid[2, 1], patch / np.sqrt(patch @ patch + 0.05**2), atol=1e-6)


def test_symmetry_rejects_invalid_permutation():
    with pytest.raises(ValueError, match="permutations"):
        Symmetry(np.array([[0, 2]], np.int32), np.ones((1, 2), np.float32), np.ones(2, np.float32))
