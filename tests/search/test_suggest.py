"""Selection of the images to label."""

import numpy as np
import pytest

import skscene


@pytest.fixture(scope="module")
def pool():
    """16 tiles each of brick, grass and gravel, and their labels."""
    images, labels = skscene.datasets.toy_tiles("train")
    return images[:96:2], np.array(labels[:96:2])


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def test_first_batch_covers_every_class(pool, cache_directory):
    images, labels = pool
    selected = skscene.suggest(images, 4, random_state=0, cache=cache_directory)
    assert len(set(selected)) == 4
    assert set(labels[selected]) == set(labels)
    assert skscene.suggest(images, 4, random_state=0, n_jobs=2).tolist() == selected.tolist()


@pytest.mark.parametrize("labelled_format", ["indices", "images", "dict"])
def test_class_without_labels_is_selected(pool, cache_directory, labelled_format):
    images, labels = pool
    indices = [0, 5, 10, 16, 21, 26]
    labelled = {
        "indices": (indices, labels[indices]),
        "images": ([images[index].copy() for index in indices], labels[indices]),
        "dict": {index: labels[index] for index in indices},
    }[labelled_format]
    selected = skscene.suggest(images, 2, labelled=labelled, random_state=0, cache=cache_directory)
    assert set(selected).isdisjoint(indices)
    assert "gravel" in set(labels[selected]) - set(labels[indices])


def test_near_duplicates_are_excluded_and_blank_images_rank_last(gray_image, color_image):
    blank_images = [np.full((99, 99), value, np.uint8) for value in (0, 255)]
    gray_copies = [gray_image, gray_image[4:, 3:], gray_image.copy()]
    color_copies = [color_image, color_image[:-5, 2:]]
    images = blank_images + gray_copies + color_copies
    image_types = np.repeat(["blank", "gray", "color"], [2, 3, 2])
    with pytest.warns(skscene.FallbackWarning, match="near-duplicates"):
        selected = skscene.suggest(images, 7, random_state=0)
    assert set(image_types[selected[:2]]) == {"gray", "color"}
    assert set(image_types[selected[2:]]) == {"blank"}
    (index,) = skscene.suggest(images, 1, labelled=([3], ["man"]), random_state=0)
    assert image_types[index] == "color"


def test_indices_include_skipped_images(gray_image):
    with pytest.warns(skscene.SkippedInputWarning, match=r"missing\.jpg"):
        selected = skscene.suggest(["missing.jpg", gray_image], 1, on_error="skip")
    assert selected.tolist() == [1]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"n": 0}, "n=0"),
        ({"labelled": [0, 1]}, r"\(images, labels\)"),
        ({"labelled": ([9], ["a"])}, "labelled=9"),
        ({"network": "resnet18"}, "network has no effect"),
    ],
)
def test_invalid_arguments(gray_image, arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        skscene.suggest([gray_image], **{"n": 1} | arguments)
