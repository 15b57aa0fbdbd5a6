"""Conversion of images of any dtype and layout to the float32 planes that the kernels read."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.validation import Float32Array, make_nonfinite_error
from skscene._kernels.dispatch import kernels

GRAY_WEIGHTS = np.array([0.2125, 0.7154, 0.0721], np.float32)  # as in skimage.color.rgb2gray

_MAX_INTENSITY = 1e12  # sums of squares must not overflow float32


def get_white_level(dtype: np.dtype[Any]) -> int:
    """Return the value that represents white in `dtype`."""
    if dtype.kind in "bf":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return 256**dtype.itemsize - 1
    raise ValueError(
        f"image has dtype {dtype}, which does not define the black and white levels; "
        "convert it to uint8 or uint16, or to floats in [0, 1]"
    )


def scale_by_white_level(pixels: NDArray[Any], white: float) -> Float32Array:
    """Divide (channels, rows, cols) `pixels` by `white` into a new C-contiguous float32 array.

    Division is correctly rounded, so 8-bit and 16-bit copies of an image give equal results.
    """
    planes = np.empty(pixels.shape, np.float32)
    interleaved = pixels.transpose(1, 2, 0)
    is_8_bit = pixels.dtype == np.uint8 and white == 255 and len(pixels) in (1, 3)
    if is_8_bit and interleaved.flags.c_contiguous and pixels.size:
        kernels.intensity.convert_bytes_to_planes(interleaved, planes)
        return planes
    with np.errstate(over="ignore", invalid="ignore"):
        planes[...] = pixels
        if white != 1:
            planes /= np.float32(white)
    return planes


def _scale_to_unit_range(pixels: NDArray[Any]) -> Float32Array:
    """Scale (channels, rows, cols) `pixels` by their dtype's range to C-contiguous float32."""
    white = get_white_level(pixels.dtype)
    if white == 1:
        with np.errstate(over="ignore"):
            return np.require(pixels, np.float32, ["C", "A"])
    return scale_by_white_level(pixels, white)


def as_planes(image: ArrayLike, channel_axis: int | None) -> Float32Array:
    """Validate `image` and return it as float32 planes of shape (channels, rows, cols)."""
    pixels = np.asarray(image)
    if channel_axis is None:
        if pixels.ndim != 2:
            raise ValueError(
                f"image has shape {pixels.shape}, but a grayscale image has 2 dimensions; "
                "for a color image set channel_axis, usually to -1"
            )
        pixels = pixels[np.newaxis]
    elif pixels.ndim != 3 or channel_axis not in range(-3, 3):
        raise ValueError(
            f"image has shape {pixels.shape}, but channel_axis={channel_axis} needs 3 dimensions "
            "that include that axis; for a grayscale image set channel_axis=None"
        )
    else:
        pixels = np.moveaxis(pixels, channel_axis, 0)
    if len(pixels) not in (1, 3):
        raise ValueError(
            f"image has {len(pixels)} channels along channel_axis={channel_axis}, "
            "but must have 1 or 3; select the channels to use"
        )
    planes = _scale_to_unit_range(pixels)
    if pixels.dtype.kind == "f" and planes.size:
        max_magnitude = max(-planes.min(), planes.max())
        if not np.isfinite(max_magnitude):
            raise make_nonfinite_error("image")
        if max_magnitude > _MAX_INTENSITY:
            raise ValueError(
                f"image contains a value of magnitude {max_magnitude:g}; scale it to [0, 1]"
            )
    return planes


def to_gray(planes: Float32Array) -> Float32Array:
    """Convert one or three planes to one luminance plane."""
    if len(planes) == 1:
        return planes
    red, green, blue = planes
    # Unlike a weighted sum, this form is exact when the three channels are equal.
    gray = green + GRAY_WEIGHTS[0] * (red - green) + GRAY_WEIGHTS[2] * (blue - green)
    return gray[np.newaxis]
