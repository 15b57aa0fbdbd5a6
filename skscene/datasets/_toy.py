"""A toy dataset of tiles from the images that scikit-image bundles."""

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import check_choice

# The function in skimage.data that loads the source image of each class.
_SOURCE_IMAGES = {
    "brick": "brick",
    "grass": "grass",
    "gravel": "gravel",
    "moon": "moon",
    "stars": "hubble_deep_field",
    "tissue": "immunohistochemistry",
}
_CROP_SIZE = 512
_TILE_SIZE = 64


def toy_tiles(part: str = "train") -> tuple[list[NDArray[np.uint8]], list[str]]:
    """Return grayscale tiles from six bundled images, with one class per image.

    This is a toy dataset: all tiles of a class come from one image, so scores on it do not predict
    the accuracy on real collections.

    Parameters
    ----------
    part : {"train", "test"}, default="train"
        The split: the left half of each image for "train", and the right half for "test". The
        splits do not overlap.

    Returns
    -------
    images : list of (64, 64) ndarray of uint8
        32 tiles of each class.
    labels : list of str
        The class of each tile.

    Examples
    --------
    >>> from skscene.datasets import toy_tiles
    >>> images, labels = toy_tiles("test")
    >>> len(images), labels[0]
    (192, 'brick')
    """
    from skimage import color, data, util

    check_choice("part", part, ("train", "test"))
    split_width = _CROP_SIZE // 2
    left = split_width if part == "test" else 0
    tile_shape = (_TILE_SIZE, _TILE_SIZE)
    images, labels = [], []
    for label, loader_name in _SOURCE_IMAGES.items():
        source_image = getattr(data, loader_name)()
        region = source_image[:_CROP_SIZE, left : left + split_width]
        if region.ndim != 2:
            region = util.img_as_ubyte(color.rgb2gray(region))
        tiles = util.view_as_blocks(region, tile_shape).reshape(-1, *tile_shape)
        images += list(tiles)
        labels += [label] * len(tiles)
    return images, labels
