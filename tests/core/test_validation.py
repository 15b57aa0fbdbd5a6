import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skscene._core.validation import encode_labels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("zero_count", [0, 6])
def test_continuous_labels_are_rejected(rng, dtype, zero_count):
    labels = rng.random(24).astype(dtype)
    labels[:zero_count] = 0
    with pytest.raises(ValueError, match="labels are continuous: 24 images"):
        encode_labels(labels)


@pytest.mark.parametrize(
    "labels",
    [
        [0.5, 1.5] * 12,
        [0.5, 1.5],
        [0.5, 0.5, 1.5, 1.5, 2.5],
        [1.0, 2.0, 3.0, 4.0],
        [1, 2, 3, 4],
        ["0.1", "0.2", "0.3"],
    ],
)
def test_discrete_labels_are_accepted(labels):
    classes, targets = encode_labels(np.array(labels))
    assert_array_equal(classes[targets], labels)


def test_fit_rejects_continuous_labels(make_classifier, tiles, rng):
    images, _ = tiles
    with pytest.raises(ValueError, match="labels are continuous"):
        make_classifier().fit(images, rng.random(len(images)).tolist())
