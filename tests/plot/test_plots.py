import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from skscene import Explanation, feature, plot
from skscene.plot._axes import create_figure


@pytest.fixture
def ax():
    return create_figure().add_subplot()


@pytest.fixture
def explanation(rng):
    """An explanation of a pure green image. The overlay never contains that color."""
    image = np.zeros((32, 32, 3), np.float32)
    image[..., 1] = 1
    contributions = rng.normal(size=(8, 8))
    return Explanation(
        label="forest",
        score=contributions.sum(),
        bias=0.0,
        contributions=contributions,
        is_exact=True,
        image=image,
        extent=(-0.5, 31.5, 31.5, -0.5),
        probability=0.75,
    )


def test_curves_are_strip_means(gray_image, ax):
    assert plot.curves(gray_image[:13, :13], ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata(), gray_image[:13, :13].mean(axis=0) / 255, atol=1e-6)


def test_sorted_gradients_match_descriptor(color_image, ax):
    patch = color_image[:13, :13]
    plot.sorted_gradients(patch, ax=ax)
    assert_allclose(ax.lines[1].get_ydata(), feature.otc(patch, channel_axis=-1)[24:36])


def test_confusion_matrix_labels_do_not_overlap_with_67_classes(rng):
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    class_names = [f"$class {i}_$" for i in range(67)]
    ax = plot.confusion_matrix(rng.integers(9, size=(67, 67)), class_names)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    tops = np.array([box.y1 for box in boxes])
    bottoms = np.array([box.y0 for box in boxes])
    assert (bottoms[:-1] >= tops[1:]).all()
    assert ax.get_yticklabels()[0].get_fontsize() >= 6
    pyplot.close(ax.figure)


def test_concept_patches_are_cropped_at_grid_coordinates(gray_image, ax):
    codes = np.zeros((3, 3, 1))
    codes[1, 2] = 1
    plot.concept_patches([gray_image], [codes], ax=ax)
    assert_allclose(
        ax.images[0].get_array()[:16, :16, 0], gray_image[16:32, 32:48] / 255, atol=1e-6
    )


def test_save_explanation_draws_image_left_of_overlay(explanation, tmp_path):
    path = tmp_path / "explanation.png"
    plot.save_explanation(explanation, path)
    with Image.open(path) as image:
        assert image.info["dpi"] == pytest.approx((150, 150), abs=0.1)
        pixels = np.asarray(image.convert("RGB"), int)
    left_half, right_half = np.array_split(pixels, 2, axis=1)
    is_green = (left_half == (0, 255, 0)).all(axis=2)
    assert is_green.mean() > 0.5
    red_minus_blue = right_half[..., 0] - right_half[..., 2]
    assert (red_minus_blue > 20).mean() > 0.1
    assert (red_minus_blue < -20).mean() > 0.1


@pytest.mark.parametrize(
    ("file_name", "signature"),
    [("output.png", b"\x89PNG"), ("output.PDF", b"%PDF"), ("output", b"\x89PNG")],
)
def test_save_explanation_selects_format_by_extension(explanation, tmp_path, file_name, signature):
    path = tmp_path / file_name
    path.write_bytes(b"previous content")
    plot.save_explanation(explanation, str(path))
    assert path.read_bytes().startswith(signature)
    assert list(tmp_path.iterdir()) == [path]


def test_failed_save_explanation_preserves_existing_file(explanation, tmp_path):
    path = tmp_path / "output.xyz"
    path.write_bytes(b"previous content")
    with pytest.raises(ValueError, match="xyz"):
        plot.save_explanation(explanation, path)
    assert path.read_bytes() == b"previous content"
    assert list(tmp_path.iterdir()) == [path]
