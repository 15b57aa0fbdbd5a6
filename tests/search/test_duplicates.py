"""Detection of near-duplicates, and its use in training."""

import io

import numpy as np
import pytest
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageEnhance

import skscene
from skscene._kernels.dispatch import kernels
from skscene._vectorize import inspection
from skscene.search import _duplicates
from skscene.search._duplicates import select_holdout_groups


@pytest.fixture(scope="module")
def scenes():
    """Four crops of 150 × 200 pixels from each of seven images."""
    names = ["astronaut", "coffee", "chelsea", "coins", "camera", "gravel", "immunohistochemistry"]
    return [
        Image.fromarray(getattr(skimage.data, name)()[top : top + 150, left : left + 200])
        for name in names
        for top in (0, 150)
        for left in (0, 184)
    ]


def recompress_image(image):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=30)
    return Image.open(stream)


def make_burst_frame(image):
    shifted = image.rotate(2, Image.BILINEAR, translate=(16, -12))
    return ImageEnhance.Brightness(shifted).enhance(0.8)


TRANSFORMS = {
    "recompressed": recompress_image,
    "downscaled": lambda image: image.reduce(2),
    "grayscale": lambda image: image.convert("L"),
    "shifted": make_burst_frame,
    "cropped": lambda image: image.rotate(-2, Image.BILINEAR).crop((16, 12, 200, 150)),
    "low-contrast uint16": lambda image: np.asarray(image).astype(np.uint16) * 4,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_copy_is_grouped_only_with_original(scenes, transform):
    copies = [TRANSFORMS[transform](image) for image in scenes[::3]]
    groups = skscene.find_duplicates(scenes + copies)
    assert groups.tolist() == [*range(len(scenes)), *range(0, len(scenes), 3)]


def test_two_clusters_of_one_burst_are_merged(scenes, rng):
    frames = [
        np.asarray(image) / 255 + rng.normal(0, 0.01, (150, 200, 3))
        for image in (scenes[0], make_burst_frame(scenes[0]))
        for _ in range(12)
    ]
    groups = skscene.find_duplicates(frames + scenes[1:])
    assert groups.tolist() == [0] * 23 + list(range(len(scenes)))


def test_uniform_and_periodic_images_are_not_grouped(rng):
    rows, cols = np.mgrid[:96, :96]
    images = [np.full((96, 96), intensity) for intensity in np.linspace(0, 1, 10)]
    for _ in range(20):
        col_slope, row_slope = rng.uniform(0, 6, 2)
        images += [
            0.5 + 0.4 * np.sin(0.4 * cols + 0.15 * rows + col_slope),
            (col_slope * cols + row_slope * rows) / 1200,
            rng.normal(0.5, 0.01, (96, 96)),
        ]
    assert skscene.find_duplicates(images).tolist() == list(range(len(images)))


@pytest.mark.parametrize("overlay", ["watermark", "circular border", "mask"])
def test_common_overlay_does_not_group_images(scenes, overlay, rng):
    rows, cols = np.mgrid[-75:75, -100:100]
    is_watermark = np.kron(rng.random((30, 40)) > 0.5, np.ones((5, 5), bool)) & (abs(rows) < 20)
    is_border = np.hypot(rows, cols) > 60
    apply_overlay = {
        "watermark": lambda pixels: np.where(is_watermark, np.uint8(255), pixels),
        "circular border": lambda pixels: pixels * ~is_border,
        "mask": lambda pixels: np.ma.masked_array(pixels, is_border),
    }[overlay]
    images = [apply_overlay(np.asarray(image.convert("L"))) for image in scenes]
    assert skscene.find_duplicates([*images, images[4]]).tolist() == [*range(len(scenes)), 4]


def test_degenerate_collections_and_shapes():
    black_pixel = np.zeros((1, 1))
    white_strip = np.ones((2, 900))
    assert skscene.find_duplicates([]).tolist() == []
    assert skscene.find_duplicates([black_pixel]).tolist() == [0]
    assert skscene.find_duplicates([black_pixel, white_strip, black_pixel]).tolist() == [0, 1, 0]


def test_unreadable_files(scenes):
    images = ["missing.jpg", scenes[0], "missing.jpg", scenes[0]]
    with pytest.raises(ValueError, match=r"missing\.jpg"):
        skscene.find_duplicates(images)
    with pytest.warns(skscene.SkippedInputWarning, match=r"missing\.jpg"):
        groups = skscene.find_duplicates(images, on_error="skip", workers=2)
    assert groups.tolist() == [0, 1, 2, 1]


def test_thumbnails_on_disk_with_threads(scenes, monkeypatch):
    for module in (inspection, _duplicates):
        monkeypatch.setattr(module, "MAX_THUMBNAIL_MEMORY_BYTES", 5000)
    groups = skscene.find_duplicates([*scenes, recompress_image(scenes[8])], workers=3)
    assert groups.tolist() == [*range(len(scenes)), 8]


def test_block_matching_equals_numpy(level, rng):
    thumbnails = rng.integers(-127, 128, (3, 21, 21), np.int8)
    thumbnails[2] = 0  # every shift ties
    pairs = np.array([[0, 1], [1, 0], [0, 2]])
    corners = np.array([[0, 0], [13, 2], [6, 13]])
    shifts, costs = np.empty((2, 3, 3, 2), np.float32)
    kernels.block_matching.match_patches(thumbnails, pairs, corners, shifts, costs)
    for pair_index, (reference, target) in enumerate(thumbnails[pairs].astype(int)):
        windows = sliding_window_view(np.pad(target, 8), (8, 8))
        for patch_index, (top, left) in enumerate(corners):
            patch = reference[top : top + 8, left : left + 8]
            errors = np.square(windows[top : top + 16, left : left + 16] - patch).sum(axis=(2, 3))
            best_position = np.array(divmod(errors.argmin(), 16))
            distances = np.abs(np.mgrid[:16, :16].T - best_position).max(axis=2).T
            expected_costs = [errors.min(), errors[distances > 1].min()]
            assert shifts[pair_index, patch_index].tolist() == (best_position - 8).tolist()
            assert costs[pair_index, patch_index].tolist() == expected_costs


def test_holdout_groups_dissolve_only_fixed_camera_group():
    targets = np.array([0, 0, 0, 1, 1, 1, 2, 2])
    burst_groups = np.array([0, 0, 0, 0, 1, 1, 2, 2])
    camera_groups = np.array([0, 0, 0, 0, 0, 0, 1, 1])  # group 0 covers two classes
    assert select_holdout_groups(burst_groups, targets).tolist() == burst_groups.tolist()
    assert select_holdout_groups(camera_groups, targets).tolist() == [0, 1, 2, 3, 4, 5, 6, 6]


def test_fit_holds_out_near_duplicates_together(make_classifier, tiles):
    originals, labels = tiles
    images = originals + [0.9 * image / 255 for image in originals]

    def compute_probabilities(groups):
        return make_classifier().fit(images, labels * 2, groups).predict_proba(images[:5])

    probabilities = compute_probabilities(None)
    pair_groups = np.tile(np.arange(len(originals)), 2)
    singleton_groups = np.arange(len(images))
    assert np.array_equal(probabilities, compute_probabilities(pair_groups))
    assert not np.allclose(probabilities, compute_probabilities(singleton_groups))
