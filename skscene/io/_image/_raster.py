"""An image's stored samples, their conversion to intensities, and the limits on their size."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from skscene._core.pixels import get_white_level, scale_by_white_level
from skscene._core.validation import BoolArray, Float32Array, check_finite, check_integer

MAX_PIXELS = 170_000_000
MAX_SIDE_LENGTH = 1_000_000
MAX_BANDS = 16
MAX_BYTES = 2**30
TOO_LARGE_REMEDY = "downscale it, or classify it by windows with predict_map or skscene map"

# Larger images are decoded one at a time, so that memory does not grow with the thread count.
_MAX_CONCURRENT_IMAGE_PIXELS = 25_000_000
_LARGE_IMAGE_LOCK = threading.RLock()

# Resampling and sharpening overshoot [0, 1] by less than this.
_MIN_FLOAT_INTENSITY = -0.25
_MAX_FLOAT_INTENSITY = 1.5

_NODATA_TOLERANCE = 2e-6  # the minimum float32 is often written with six digits

# For each EXIF orientation: whether to swap the axes, then the row step and the column step.
_ORIENTATIONS = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip


class ImageError(ValueError):
    """An image cannot be used. The message names the image and the cause.

    Examples
    --------
    >>> from skscene.io import ImageError, read_image
    >>> try:
    ...     read_image("missing.jpg")
    ... except ImageError as error:
    ...     print(error)
    missing.jpg: No such file or directory
    """


class TooLargeError(ValueError):
    """An image is too large to be decoded in full."""


@dataclass(frozen=True)
class ReadOptions:
    """The band selection and intensity range for scientific images."""

    tag: ClassVar = "read-options"

    bands: tuple[int, ...] | None = None
    intensity_range: tuple[float, ...] | None = None

    @classmethod
    def from_parameters(cls, bands: Any, intensity_range: Any) -> "ReadOptions":
        if bands is not None:
            bands = tuple(np.ravel(bands).tolist())
        if intensity_range is not None:
            intensity_range = tuple(np.ravel(intensity_range).tolist())
        return cls(bands, intensity_range)

    def __post_init__(self) -> None:
        if self.bands is not None:
            if not 1 <= len(self.bands) <= MAX_BANDS:
                raise ValueError(f"bands={self.bands} must select from 1 to {MAX_BANDS} bands")
            for band in self.bands:
                check_integer("bands", band, 0)
        limits = self.intensity_range
        if limits is not None and not (
            len(limits) == 2
            and all(isinstance(limit, int | float) for limit in limits)
            and -1e30 < limits[0] < limits[1] < 1e30
        ):
            raise ValueError(f"intensity_range={limits} must be (black, white), such as (0, 4095)")

    @property
    def is_multiband(self) -> bool:
        """Whether the selected bands form neither a grayscale nor a color image."""
        return self.bands is not None and len(self.bands) not in (1, 3)


@dataclass(frozen=True)
class Raster:
    """Stored samples. Crops are converted separately, so a large image is never all floats."""

    pixels: NDArray[Any]  # (rows, cols, bands)
    black_level: float
    white_level: float
    alpha: NDArray[Any] | None = None
    mask: BoolArray | None = None
    premultiplied: bool = False
    reduction: float = 1  # the original side length divided by the decoded one

    @classmethod
    def from_samples(
        cls,
        samples: NDArray[Any],
        read_options: ReadOptions,
        *,
        has_alpha: bool = False,
        white_level: float | None = None,
    ) -> "Raster":
        """Select bands of (rows, cols, bands) `samples`.

        If `read_options` selects bands, alpha is treated as an ordinary band.
        """
        n_bands = samples.shape[2]
        alpha = None
        if read_options.bands is not None:
            check_bands(read_options.bands, n_bands)
            samples = samples[..., list(read_options.bands)]
        elif has_alpha and n_bands in (2, 4):
            alpha = samples[..., -1]
            samples = samples[..., :-1]
        elif n_bands not in (1, 3):
            raise make_band_count_error(n_bands)
        if samples.dtype.kind not in "buif":
            raise ValueError(f"the image has dtype {samples.dtype}, but must hold real numbers")
        if read_options.intensity_range is not None:
            black_level, white_level = read_options.intensity_range
            return cls(samples, black_level, white_level, alpha)
        try:
            return cls(samples, 0, white_level or get_white_level(samples.dtype), alpha)
        except ValueError as error:
            raise ValueError(f"{error}, or set intensity_range=(black, white)") from None

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def has_mask(self) -> bool:
        return self.alpha is not None or self.mask is not None

    def _map_arrays(self, transform: Callable[[NDArray[Any]], NDArray[Any]]) -> "Raster":
        return replace(
            self,
            pixels=transform(self.pixels),
            alpha=None if self.alpha is None else transform(self.alpha),
            mask=None if self.mask is None else transform(self.mask),
        )

    def apply_orientation(self, orientation: Any) -> "Raster":
        """Rotate and flip according to the EXIF `orientation`. Ignore an invalid value."""
        if orientation not in _ORIENTATIONS:
            return self
        swaps_axes, row_step, col_step = _ORIENTATIONS[orientation]

        def orient_array(array: NDArray[Any]) -> NDArray[Any]:
            if swaps_axes:
                array = array.swapaxes(0, 1)
            return array[::row_step, ::col_step]

        return self._map_arrays(orient_array)

    def crop(self, rows: slice, cols: slice) -> "Raster":
        return self._map_arrays(lambda array: array[rows, cols])

    def to_planes(self, clip: bool) -> tuple[Float32Array, BoolArray | None]:
        """Return (channels, rows, cols) intensities composited over white, and a mask.

        The mask is true for masked and fully transparent pixels. `clip` clips to [0, 1].
        """
        samples = self.pixels.transpose(2, 0, 1)
        if self.black_level:
            with np.errstate(over="ignore", invalid="ignore"):
                planes = scale_by_white_level(
                    samples - np.float64(self.black_level), self.white_level - self.black_level
                )
        else:
            planes = scale_by_white_level(samples, self.white_level)
        mask = self.mask
        if self.alpha is not None:
            is_transparent = self.alpha == 0
            mask = is_transparent if mask is None else is_transparent | mask
        if mask is not None:
            planes[:, mask] = 0
        if samples.dtype.kind == "f":
            check_finite("the image", planes)
            if not clip:
                _check_float_range(planes)
        if clip:
            np.clip(planes, 0, 1, out=planes)
        if self.alpha is not None:
            opacity = self.alpha.astype(np.float32) / get_white_level(self.alpha.dtype)
            check_finite("the image's alpha band", opacity)
            if not self.premultiplied:
                planes *= opacity
            planes += 1 - opacity
        if mask is not None:
            planes[:, mask] = 1
        return planes, mask


@dataclass(frozen=True)
class SampleFormat:
    """The metadata of a scientific file that defines how its samples are interpreted."""

    white_level: float | None = None
    nodata: float | None = None
    colormap: NDArray[Any] | None = None  # (entries, 3), of 8 or 16 bits
    min_is_white: bool = False
    has_alpha: bool = False  # in the last band
    premultiplied: bool = False

    def make_raster(
        self, samples: NDArray[Any], read_options: ReadOptions, file_mask: BoolArray | None
    ) -> Raster:
        """Interpret (rows, cols, bands) `samples`. As in GDAL, `file_mask` overrides nodata."""
        nodata = self.nodata if file_mask is None else None
        if self.colormap is None:
            raster = Raster.from_samples(
                samples, read_options, has_alpha=self.has_alpha, white_level=self.white_level
            )
            stored_values = raster.pixels
        else:
            stored_values = samples[..., :1]
            colormap = self.colormap
            if read_options.intensity_range is not None and colormap.itemsize == 2:
                colormap = (colormap >> 8).astype(np.uint8)  # like the palettes of other formats
            colors = colormap[stored_values[..., 0].astype(np.uint16)]
            raster = Raster.from_samples(colors, read_options)
            if self.has_alpha:
                raster = replace(raster, alpha=samples[..., -1])

        masks = [] if file_mask is None else [file_mask]
        if nodata is not None or stored_values.dtype.kind == "f":
            masks.append(_find_nodata(stored_values, nodata))
        alpha_index = samples.shape[2] - 1
        if self.has_alpha and read_options.bands and alpha_index not in read_options.bands:
            masks.append(_find_transparent_fill(samples))
        masks = [mask for mask in masks if mask.any()]
        if masks:
            raster = replace(raster, mask=np.logical_or.reduce(masks))
        if self.min_is_white:
            raster = replace(raster, black_level=raster.white_level, white_level=raster.black_level)
        return replace(raster, premultiplied=self.premultiplied)


def wrap_array(image: NDArray[Any] | Sequence[Any], read_options: ReadOptions) -> Raster:
    """Wrap an array, which may be masked or memory-mapped, without copying it."""
    samples = np.asarray(image)
    if samples.ndim not in (2, 3) or samples.size == 0:
        raise ValueError(
            f"the array has shape {samples.shape}, but an image is (H, W) or (H, W, 3)"
        )
    samples = np.atleast_3d(samples)
    n_rows, n_cols, n_bands = samples.shape
    if n_rows <= 4 < n_bands or n_rows <= MAX_BANDS < min(n_cols, n_bands):
        raise ValueError(
            f"the array has shape {samples.shape}, with its channels first; "
            "move them last with numpy.moveaxis(image, 0, -1)"
        )
    has_alpha = n_bands in (2, 4) and is_last_band_alpha(samples)
    raster = Raster.from_samples(samples, read_options, has_alpha=has_alpha)

    band_masks: Any = getattr(image, "_mask", np.False_)
    if np.ndim(band_masks) == 0:
        return raster
    band_masks = np.atleast_3d(band_masks)
    if read_options.bands is not None:
        band_masks = band_masks[..., list(read_options.bands)]
    mask = band_masks[..., 0] if band_masks.shape[2] == 1 else band_masks.any(axis=2)
    return replace(raster, mask=mask)


def compute_white_level(dtype: np.dtype[Any], bit_depth: int) -> int | None:
    """Return the maximum value for `bit_depth`, or None unless `dtype` is uint8 or uint16."""
    return 2**bit_depth - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else None


def is_last_band_alpha(samples: NDArray[Any], white_level: float | None = None) -> bool:
    """Return whether the last band is mostly opaque where it is nonzero, unlike a spectral band."""
    if samples.dtype.kind not in "uf" or (samples.dtype.kind == "u" and samples.itemsize > 2):
        return False
    white_level = white_level or get_white_level(samples.dtype)
    row_step = samples.shape[0] // 256 + 1
    col_step = samples.shape[1] // 256 + 1
    subsample = samples[::row_step, ::col_step]
    # The tolerance allows for lossy compression.
    is_saturated = (subsample >= 0.98 * white_level) & (subsample <= white_level)
    # White pixels are uninformative, because clouds and nodata saturate every band.
    is_informative = ~is_saturated[..., :-1].all(axis=2)
    n_opaque = is_saturated[is_informative, -1].sum()
    n_nonzero = (subsample[is_informative, -1] > 0).sum()
    return bool(2 * n_opaque >= n_nonzero)


def mask_nodata(raster: Raster, nodata: float | None) -> Raster:
    if nodata is None:
        return raster
    return replace(raster, mask=_find_nodata(raster.pixels, nodata))


def _find_nodata(samples: NDArray[Any], nodata: float | None) -> BoolArray:
    """Return a (rows, cols) mask of the pixels that equal `nodata` or are NaN."""
    if samples.dtype.kind == "f":
        is_nodata = np.isnan(samples)
        if nodata is not None:
            with np.errstate(over="ignore"):
                bounds = nodata * np.array([1 - _NODATA_TOLERANCE, 1 + _NODATA_TOLERANCE])
                lower_bound, upper_bound = np.sort(bounds).astype(samples.dtype)
            is_nodata |= (samples >= lower_bound) & (samples <= upper_bound)
    elif nodata is not None and nodata % 1 == 0:
        is_nodata = samples == int(nodata)
    else:
        is_nodata = samples == nodata
    # In 8-bit data every value is a valid intensity (a shadow is often 0 in one band), so a pixel
    # is nodata only if every band equals `nodata`.
    combine = np.logical_and if samples.itemsize == 1 else np.logical_or
    mask = is_nodata[..., 0].copy()
    for band in range(1, is_nodata.shape[2]):  # many times faster than reducing the last axis
        combine(mask, is_nodata[..., band], out=mask)
    return mask


def _find_transparent_fill(samples: NDArray[Any]) -> BoolArray:
    """Return a mask of the transparent black or white pixels, which surround a warped image."""
    colors = samples[..., :-1]
    is_black = _find_nodata(colors, 0)
    is_white = _find_nodata(colors, get_white_level(samples.dtype))
    return (samples[..., -1] == 0) & (is_black | is_white)


def check_bands(bands: tuple[int, ...], n_bands: int) -> None:
    if max(bands) >= n_bands:
        raise ValueError(f"bands={bands} are zero-based indices, but the image has only {n_bands}")


def make_band_count_error(n_bands: int) -> ValueError:
    return ValueError(
        f"the image has {n_bands} bands or pages; "
        f"select up to {MAX_BANDS} of them, such as bands=(0, 1, 2) for color"
    )


def _check_float_range(planes: Float32Array) -> None:
    if planes.min() < _MIN_FLOAT_INTENSITY or planes.max() > _MAX_FLOAT_INTENSITY:
        raise ValueError(
            f"the image has float values from {planes.min():g} to {planes.max():g}, but they must "
            "be in [0, 1]; divide by 255, or set intensity_range=(black, white)"
        )


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise TooLargeError(
            f"the image is {height} × {width} pixels, over the limit of {MAX_PIXELS:,}; "
            f"{TOO_LARGE_REMEDY}"
        )
    if min(height, width) < 1 or max(height, width) > MAX_SIDE_LENGTH:
        raise ValueError(
            f"the image is {height} × {width} pixels, "
            f"but its height and width must be from 1 to {MAX_SIDE_LENGTH:,}"
        )


def check_byte_count(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise TooLargeError(
            f"the image has {n_bytes:,} bytes of pixel data, over the limit of {MAX_BYTES:,}"
        )


def lock_if_large(n_pixels: int, stack: ExitStack) -> None:
    """Acquire the lock for large images if `n_pixels` needs it, and hold it until `stack` exits."""
    if n_pixels > _MAX_CONCURRENT_IMAGE_PIXELS:
        stack.enter_context(_LARGE_IMAGE_LOCK)


def reserve_memory(n_bytes: int, stack: ExitStack) -> None:
    """Apply the size limit and the lock by `n_bytes`, for a high bit depth or many bands."""
    check_byte_count(n_bytes)
    lock_if_large(n_bytes // 4, stack)
