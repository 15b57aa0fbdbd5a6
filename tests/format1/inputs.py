"""What the stored models are given: the files in pictures/, and one descriptor function."""

from pathlib import Path

import numpy as np
from PIL import Image

PICTURES = Path(__file__).parent / "pictures"


def picture(name):
    """A file's path, or the array that `name` stands for."""
    if name == "masked array":
        pixels = np.asarray(Image.open(PICTURES / "coffee.png"))
        mask = np.zeros(pixels.shape, bool)
        mask[60:, :30] = True
        return np.ma.masked_array(pixels, mask)
    if name.endswith(".npy"):
        return np.load(PICTURES / name)
    return PICTURES / name


def block_statistics(image, size=8):
    """The mean and the standard deviation of each channel, in blocks."""
    rows, cols = image.shape[0] // size, image.shape[1] // size
    blocks = image[: rows * size, : cols * size].reshape(rows, size, cols, size, -1)
    return np.concatenate([blocks.mean(axis=(1, 3)), blocks.std(axis=(1, 3))], axis=-1)
