"""Small grayscale copies of images, by which near-duplicates are detected."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from skscene._core.pixels import to_gray
from skscene._preprocessing.image import PreparedImage
from skscene._runtime.spill_store import SpillStore

THUMBNAIL_SIDE = 48
THUMBNAIL_BYTES = THUMBNAIL_SIDE**2
MAX_THUMBNAIL_MEMORY_BYTES = 2**24

_MAX_BLANK_RANGE = 0.05  # as a fraction of the brightest value
_MIN_REFERENCE_BRIGHTNESS = 0.25  # a darker image's range is measured against this


class Thumbnail(NamedTuple):
    pixels: bytes  # stretched to the full range of uint8
    digest: bytes  # also covers the original range, which distinguishes uniform images
    is_blank: bool


@dataclass(frozen=True, order=True, slots=True)
class ThumbnailRef:
    """A thumbnail whose pixels are in a store. References to identical images are equal."""

    digest: bytes
    is_blank: bool = field(compare=False)
    store: SpillStore = field(compare=False)
    offset: int = field(compare=False)

    def read_pixels(self) -> bytes:
        return self.store.read(self.offset, THUMBNAIL_BYTES)


def make_thumbnail(image: PreparedImage) -> Thumbnail:
    resized = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    gray = to_gray(resized.planes)[0]
    if resized.mask is not None and not resized.mask.all():
        gray = np.where(resized.mask, gray[~resized.mask].mean(), gray)
    low, high = gray.min(), gray.max()
    # The lower bound keeps the rounding errors of a uniform image from becoming a pattern.
    gain = 255 / max(high - low, 1e-3 * max(high, -low), 1e-30)
    pixels = ((gray - low) * gain).astype(np.uint8).tobytes()
    digest = hashlib.sha256(pixels + low.tobytes() + high.tobytes()).digest()
    is_blank = high - low <= _MAX_BLANK_RANGE * max(high, _MIN_REFERENCE_BRIGHTNESS)
    return Thumbnail(pixels, digest, bool(is_blank))


def store_thumbnail(thumbnail: Thumbnail, store: SpillStore) -> ThumbnailRef:
    return ThumbnailRef(thumbnail.digest, thumbnail.is_blank, store, store.append(thumbnail.pixels))
