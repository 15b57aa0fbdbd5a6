import numpy as np
import pytest
from PIL import Image

import skscene
from skscene import ImageSizeWarning
from skscene._preprocessing.preprocessor import ResizeRule
from skscene._preprocessing.size_selection import select_image_size


def compute_resized_sizes(class_sizes, min_size=16, square=False):
    """Return each class's image side length after resizing. The classes are 'a', 'b', and so on."""
    labels = np.repeat(list("abcdefgh"[: len(class_sizes)]), 5)
    areas = np.repeat(np.square(class_sizes), 5)
    initial_rule = ResizeRule(min_size, 300**2, square)
    rule = select_image_size(initial_rule, areas, labels, descriptor_min_size=16).rule
    return [rule.compute_shape(size, size)[0] for size in class_sizes]


def load_resized_tiles(split_name, size_by_label):
    images, labels = (column[:96:2] for column in skscene.datasets.toy_tiles(split_name))
    resized_images = [
        Image.fromarray(image).resize((size_by_label[label],) * 2)
        for image, label in zip(images, labels, strict=True)
    ]
    return resized_images, labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("class_sizes", "expected"),
    [([256, 240, 280], [256, 240, 280]), ([4000, 500], [300, 300]), ([32, 32, 32], [32, 32, 32])],
)
def test_similar_sizes_are_preserved_without_warning(class_sizes, expected):
    assert compute_resized_sizes(class_sizes) == expected


@pytest.mark.parametrize("square", [False, True])
@pytest.mark.parametrize("class_sizes", [[256, 128, 256, 128], [4000, 200, 300], [500, 64]])
def test_dissimilar_sizes_are_reduced_to_minimum(class_sizes, square):
    expected = min(class_sizes)
    with pytest.warns(ImageSizeWarning, match=f"images of 'b'.* {expected} × {expected} "):
        sizes = compute_resized_sizes(class_sizes, min_size=128, square=square)
    assert set(sizes) == {expected}


def test_thumbnail_class_warns_and_does_not_downscale_other_classes():
    with pytest.warns(ImageSizeWarning, match="images of 'c' are thumbnails"):
        sizes = compute_resized_sizes([256, 256, 32, 256])
    assert sizes == [256] * 4


def test_model_does_not_learn_image_size(make_classifier, tmp_path):
    training_sizes = {"brick": 40, "grass": 40, "gravel": 64}
    swapped_sizes = {"brick": 64, "grass": 64, "gravel": 40}
    with pytest.warns(ImageSizeWarning, match="40 × 40"):
        model = make_classifier(n_words=50).fit(*load_resized_tiles("train", training_sizes))
    model.save(tmp_path / "model")
    model = skscene.load(tmp_path / "model")
    assert model.chosen_["max_pixels"] == 40**2
    baseline_accuracy = model.score(*load_resized_tiles("test", training_sizes))
    swapped_accuracy = model.score(*load_resized_tiles("test", swapped_sizes))
    assert swapped_accuracy > baseline_accuracy - 0.1
