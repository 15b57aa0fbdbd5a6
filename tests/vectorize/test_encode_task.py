import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skscene
from skscene._runtime.image_errors import ImageContentError
from skscene._runtime.rows import as_dense
from skscene._vectorize.encode_task import EncodeTask


@pytest.fixture(scope="module")
def noise_images():
    """Twelve RGB images of three heights, all small enough to be batched."""
    rng = np.random.default_rng(0)
    shapes = [(40 + index % 3, 48, 3) for index in range(12)]
    return [rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes]


def make_encode_task(method, images, **parameters):
    model = skscene.SceneClassifier(method, 0, n_words=8, **parameters).fit(images, [0, 1] * 6)
    return EncodeTask(model._model.encoder)


@pytest.mark.parametrize("method", ["fisher", "otc"])
def test_batch_rows_equal_single_image_rows(method, noise_images):
    task = make_encode_task(method, noise_images)
    mask = np.zeros(noise_images[0].shape, bool)
    mask[:5] = True
    valid_images = [*noise_images, np.ma.array(noise_images[0], mask=mask), noise_images[1]]
    error, *results = task.process_batch(list(enumerate(["missing.jpg", *valid_images])))
    assert "missing.jpg" in str(error)
    for image, rows in zip(valid_images, results, strict=True):
        assert_array_equal(as_dense(rows), as_dense(task(0, image)))


def test_error_in_batch_names_failing_image(noise_images):
    def subsample_image(image):
        if image.std() < 1e-3:
            raise ImageContentError("the image is constant")
        return image[::8, ::8]

    task = make_encode_task("otc", noise_images, descriptor=subsample_image)
    images = [noise_images[0], np.zeros_like(noise_images[0]), noise_images[1]]
    first_rows, error, last_rows = task.process_batch(list(enumerate(images)))
    assert str(error).startswith("image 1: ")
    assert len(first_rows) == len(last_rows) == 1
