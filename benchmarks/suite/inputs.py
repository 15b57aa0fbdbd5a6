"""The base class of the benchmarks, and inputs made from scikit-image's sample images.

No parameter of skscene was tuned on these images.
"""

import abc
import functools
import os

import numpy as np
from PIL import Image
from skimage import data

from skscene import encoding, feature

SMALL = bool(os.environ.get("SKSCENE_BENCH_SMALL"))
TRAINING_CROP_SIZE = 40 if SMALL else 150

_SAMPLE_COUNT = 5
_OTC_LENGTH = 185


def select_params(*axes):
    """Return `axes` as asv's `params`, with only the first value of each if `SMALL` is set."""
    return [list(axis[:1] if SMALL else axis) for axis in axes]


class Benchmark(abc.ABC):
    """Measure the time and the peak memory of `self.run`."""

    timeout = 600

    @abc.abstractmethod
    def setup(self, *parameters):
        """Set `self.run` to the function to measure."""

    def time_run(self, *parameters):
        self.run()

    def peakmem_run(self, *parameters):
        self.run()


@functools.cache
def _load_sample_images():
    return [
        data.astronaut(),
        data.coffee(),
        data.chelsea(),
        data.rocket(),
        data.immunohistochemistry(),
    ]


def make_image(size, mode="L", sample_index=0):
    """Return a sample image in the Pillow `mode`, resized to `size`, such as "640x480"."""
    width, height = map(int, size.split("x"))
    sample = Image.fromarray(_load_sample_images()[sample_index])
    return np.asarray(sample.convert(mode).resize((width, height)))


def make_crops(n_images, crop_size=150, n_classes=5):
    """Return `n_images` square crops and their labels.

    The crops of a class come from one neighborhood of one sample image. They are rotated by
    multiples of 90°, so that the class is not a single group of near-duplicates.
    """
    rng = np.random.default_rng(0)
    sources = [make_image("900x900", sample_index=index) for index in range(_SAMPLE_COUNT)]
    labels = np.arange(n_images) % n_classes
    class_corners = rng.integers(850 - crop_size, size=(n_classes, 2))
    corners = class_corners[labels] + rng.integers(50, size=(n_images, 2))
    images = []
    for index, (label, (top, left)) in enumerate(zip(labels, corners, strict=True)):
        crop = sources[label % _SAMPLE_COUNT][top : top + crop_size, left : left + crop_size]
        images.append(np.rot90(crop, index // n_classes))
    return images, labels


def write_class_directories(root, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        class_directory = root / str(label)
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_directory / f"{index}.jpg")


def sample_descriptors(n_descriptors, seed=0):
    """Return `n_descriptors` OTC descriptors, drawn evenly from the sample images."""
    rng = np.random.default_rng(seed)
    descriptors = np.empty((n_descriptors, _OTC_LENGTH), np.float32)
    # One grid at a time, so that the setup does not determine the measured peak memory.
    for index in range(_SAMPLE_COUNT):
        grid = feature.dense_otc(make_image("640x480", sample_index=index))
        output = descriptors[index::_SAMPLE_COUNT]
        output[:] = rng.choice(grid.reshape(-1, _OTC_LENGTH), len(output), replace=False)
    return descriptors


def make_pyramids(n_images, n_classes=5):
    """Return the spatial pyramids of `n_images` crops, and their labels."""
    images, labels = make_crops(n_images, 100, n_classes)
    word_index = encoding.WordIndex(sample_descriptors(200))
    pyramids = [encoding.spm_encode(feature.dense_otc(image), word_index) for image in images]
    return np.array(pyramids), labels
