"""Conversion of files and arrays to the size, color mode and contrast of a model's training set."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from skscene._core.filters import compute_resize_taps, filter_and_transpose
from skscene._core.parallel import make_chunks
from skscene._core.pixels import to_gray
from skscene._core.validation import Float32Array, check_integer, check_number
from skscene._format.records import saved_as
from skscene._kernels.dispatch import kernels
from skscene._preprocessing.image import PreparedImage, make_support_taps
from skscene._runtime.decode_cache import decode_once
from skscene._runtime.image_errors import FullyMaskedError
from skscene._runtime.scheduler import report_image_area
from skscene.io._image._raster import Raster, ReadOptions, check_size
from skscene.io._image._read import Source, open_raster, wrap_image_errors

TARGET_STD = 0.25  # approximately the standard deviation of a natural image
MAX_PREPARED_PIXELS = 25_000_000  # the area limit after resizing

_STRIP_PIXELS = 2**20
_MIN_MOSAIC_TILES = 9


def compute_mean_std(image: PreparedImage) -> tuple[float, float]:
    """Compute the mean and the standard deviation of the unmasked values."""
    values = image.planes if image.mask is None else image.planes[:, ~image.mask]
    if values.size == 0:
        return math.nan, math.nan
    mean, variance = kernels.intensity.compute_mean_variance(values.ravel())
    # The lower bound prevents the rounding errors of a constant image from becoming texture.
    return mean, max(math.sqrt(variance), 1e-3 * abs(mean), 1e-15)


def apply_gain(image: PreparedImage, mean: float, gain: float) -> PreparedImage:
    """Return ``0.5 + gain * (image - mean)``, or `image` itself if `gain` is 1."""
    if gain == 1:
        return image
    planes = np.empty(image.planes.shape, np.float32)
    kernels.intensity.rescale_intensity(image.planes.ravel(), mean, gain, planes.ravel())
    if image.mask is not None:
        planes[:, image.mask] = 0.5
    return PreparedImage(planes, image.mask)


@dataclass(frozen=True)
class ContrastRule:
    """Rescales an image to `target_std` unless its standard deviation is in [min_std, max_std]."""

    tag: ClassVar = "contrast"

    target_std: float = field(default=TARGET_STD, metadata=saved_as("typical"))
    min_std: float = field(default=0, metadata=saved_as("least"))
    max_std: float = field(default=0, metadata=saved_as("most"))

    def __post_init__(self) -> None:
        check_number("target_std", self.target_std)

    def compute_adjustment(self, image: PreparedImage) -> tuple[float, float]:
        """Compute the mean and the gain for `apply_gain`."""
        mean, std = compute_mean_std(image)
        gain = 1 if self.min_std <= std <= self.max_std else self.target_std / std
        return mean, gain


@dataclass(frozen=True)
class ResizeRule:
    """Determines the shape that an image is resized to. Areas are in pixels."""

    tag: ClassVar = "resize-rule"

    min_side_length: int = field(metadata=saved_as("min_side"))
    max_pixels: int | None  # None preserves the magnification
    square: bool = False
    trained_areas: tuple[int, ...] | None = None  # (minimum, median, maximum)
    sharpening: float = 1.25  # the amount per unit of (area enlargement factor - 1)
    max_sharpening: float = 10  # a larger amount would only amplify noise
    sharpening_sigma: float = 0.7
    draft_margin: int = 2  # a JPEG is decoded at no less than this multiple of the required size
    # A larger image is first reduced to max(reduced_pixels, max_pixels). All models that a command
    # trains can then reuse the reduced image, whichever sizes they select.
    reduced_pixels: int | None = 300**2

    def __post_init__(self) -> None:
        check_integer("min_size", self.min_side_length, maximum=2048)
        for area in (self.max_pixels or 1, *(self.trained_areas or ())):
            check_integer("max_pixels", area, maximum=MAX_PREPARED_PIXELS)
        if self.trained_areas is not None and len(self.trained_areas) != 3:
            raise ValueError(
                f"trained_areas={self.trained_areas} must be (minimum, median, maximum)"
            )
        check_integer("reduced_pixels", self.reduced_pixels or 1, maximum=MAX_PREPARED_PIXELS)
        check_integer("draft_margin", self.draft_margin, maximum=64)
        if check_number("sharpening_sigma", self.sharpening_sigma) > 64:
            raise ValueError(f"sharpening_sigma={self.sharpening_sigma} must be at most 64")

    @property
    def reduced_area(self) -> int | None:
        if self.max_pixels is None or self.reduced_pixels is None:
            return None
        return max(self.max_pixels, self.reduced_pixels)

    @property
    def decoded_pixels(self) -> int | None:
        """The minimum area of a JPEG that is decoded at a reduced resolution."""
        if self.max_pixels is None:
            return None
        return (self.reduced_area or self.max_pixels) * self.draft_margin**2

    def compute_reduced_shape(
        self, height: float, width: float, area: float
    ) -> tuple[int, int] | None:
        """Compute the shape after the initial reduction, or return None if there is none.

        `area` is the area of the image or, for a mosaic, of one window.
        """
        if self.reduced_area is None or area <= self.reduced_area:
            return None
        scale = math.sqrt(self.reduced_area / area)
        return max(1, int(height * scale + 1e-6)), max(1, int(width * scale + 1e-6))

    def compute_shape(self, height: float, width: float) -> tuple[int, int]:
        """Compute the final (rows, cols) of an image of `height` × `width` pixels."""
        area = height * width
        if self.max_pixels is not None:
            if self.square:
                side_length = max(math.isqrt(self.max_pixels), self.min_side_length)
                return side_length, side_length
            area = min(area, self.max_pixels)
            if self.trained_areas is not None:
                min_area, median_area, max_area = self.trained_areas
                if not min_area <= area <= max_area:
                    area = median_area
        scale = max(math.sqrt(area / (height * width)), self.min_side_length / min(height, width))
        # Limit the long axis, or an extreme aspect ratio would give an enormous image.
        area_limit = 4 * (self.max_pixels or MAX_PREPARED_PIXELS // 4)
        max_length = max(self.min_side_length, area_limit // self.min_side_length)
        rows, cols = (
            min(max(int(length * scale + 1e-6), self.min_side_length), max_length)
            for length in (height, width)
        )
        return rows, cols

    def compute_sharpening(self, area: float) -> float:
        """Compute the unsharp mask amount for an image whose original area is `area`.

        Enlargement reduces curvature in proportion to the area, so without sharpening the
        descriptors would measure a smoother texture.
        """
        if self.trained_areas is None:
            return 0
        min_area, median_area, _ = self.trained_areas
        if area >= min_area:
            return 0
        return min(self.sharpening * (median_area / area - 1), self.max_sharpening)


@dataclass(frozen=True)
class View:
    """The input of a branch that has a fixed image size and a separate contrast rule."""

    tag: ClassVar = "view"

    rows: int
    cols: int
    contrast: ContrastRule | None = None

    def __post_init__(self) -> None:
        check_integer("view.rows", self.rows, maximum=2048)
        check_integer("view.cols", self.cols, maximum=2048)

    def apply(self, image: PreparedImage) -> PreparedImage:
        if self.contrast is not None:
            image = apply_gain(image, *self.contrast.compute_adjustment(image))
        return image.resize((self.rows, self.cols))


@dataclass(frozen=True)
class BandView:
    """The input of a branch that reads selected bands of an image with neither 1 nor 3 bands."""

    tag: ClassVar = "band-view"

    bands: tuple[int, ...]
    gain: float | None = None  # scales the intensities; None averages the bands, for texture
    size: View | None = None

    def apply(self, image: PreparedImage) -> PreparedImage:
        planes = image.planes[list(self.bands)]
        if self.gain is not None:
            return PreparedImage(planes * np.float32(self.gain), image.mask)
        gray = PreparedImage(planes.mean(axis=0, keepdims=True), image.mask)
        gray = apply_gain(gray, *ContrastRule().compute_adjustment(gray))
        return gray if self.size is None else gray.resize((self.size.rows, self.size.cols))


class _DecodedImage(NamedTuple):
    pixels: Raster | PreparedImage  # as stored, or reduced if the image is large
    height: float  # before any reduction
    width: float


def _check_area(shape: tuple[int, int]) -> None:
    if math.prod(shape) > MAX_PREPARED_PIXELS:
        raise ValueError(
            f"the image would be processed at {shape[0]} × {shape[1]} pixels, over the limit "
            f"of {MAX_PREPARED_PIXELS:,}; set resize=True, or classify its windows with predict_map"
        )


def _concatenate_strips(strips: list[Float32Array]) -> Float32Array:
    """Concatenate transposed strips, without a copy if there is only one."""
    return strips[0] if len(strips) == 1 else np.concatenate(strips, axis=1)


@dataclass(frozen=True)
class Preprocessor:
    """The preprocessing that is common to files and arrays, in training and in prediction."""

    tag: ClassVar = "preparation"

    read_options: ReadOptions = field(metadata=saved_as("reading"))
    resize_rule: ResizeRule
    color: bool
    contrast: ContrastRule | None
    # The square root of the training images' median area, before resizing.
    tile_size: int | None = field(default=None, metadata=saved_as("tile_side"))
    pixel_size: float | None = None  # of the training images, in meters

    def __post_init__(self) -> None:
        if self.tile_size is not None:
            check_integer("tile_side", self.tile_size)
        if self.pixel_size is not None:
            check_number("pixel_size", self.pixel_size)

    def _convert_raster(self, raster: Raster, shape: tuple[int, int], gray: bool) -> PreparedImage:
        """Convert `raster` to float32 planes of `shape`, one vertical strip at a time."""
        _check_area(shape)
        height, width = raster.shape
        needs_resize = shape != raster.shape
        row_taps = compute_resize_taps(height, shape[0])
        col_taps = compute_resize_taps(width, shape[1])
        strip_width = max(16, _STRIP_PIXELS // height) if needs_resize else width

        strips = []
        mask_strips = []
        for cols in make_chunks(width, strip_width):
            strip = raster if cols == slice(0, width) else raster.crop(slice(None), cols)
            planes, mask = strip.to_planes(clip=self.read_options.intensity_range is not None)
            if gray:
                planes = to_gray(planes)
            if needs_resize:
                strips.append(filter_and_transpose(planes, row_taps))
                if mask is not None:
                    mask_plane = np.array(mask[np.newaxis], np.float32, order="C")
                    row_support = make_support_taps(row_taps)
                    mask_strips.append(filter_and_transpose(mask_plane, row_support))

        if needs_resize:
            planes = filter_and_transpose(_concatenate_strips(strips), col_taps)
        if mask_strips:
            col_support = make_support_taps(col_taps)
            mask = filter_and_transpose(_concatenate_strips(mask_strips), col_support)[0] > 0
        return PreparedImage(planes, mask if mask is not None and mask.any() else None)

    def _prepare_image(
        self, pixels: Raster | PreparedImage, shape: tuple[int, int], area: float
    ) -> PreparedImage:
        """Convert to the model's color mode, resize to `shape`, and sharpen if `area` is small."""
        keeps_bands = self.color or self.read_options.is_multiband
        if isinstance(pixels, Raster):
            image = self._convert_raster(pixels, shape, gray=not keeps_bands)
        elif keeps_bands:
            image = pixels.resize(shape)
        else:
            image = PreparedImage(to_gray(pixels.planes), pixels.mask).resize(shape)
        if self.color and len(image.planes) == 1:
            image = PreparedImage(np.repeat(image.planes, 3, axis=0), image.mask)
        rule = self.resize_rule
        return image.sharpen(rule.compute_sharpening(area), rule.sharpening_sigma)

    def resample(self, raster: Raster, shape: tuple[int, int], area: float) -> PreparedImage:
        """Preprocess a region of a mosaic as `read` would preprocess its windows of `area`."""
        reduced_shape = self.resize_rule.compute_reduced_shape(*raster.shape, area)
        if reduced_shape is None or np.abs(np.subtract(reduced_shape, shape)).max() <= 1:
            return self._prepare_image(raster, shape, area)
        reduced = self._convert_raster(raster, reduced_shape, gray=False)
        return self._prepare_image(reduced, shape, area)

    def _decode(self, source: Source, stack: ExitStack) -> _DecodedImage:
        rule = self.resize_rule
        raster = stack.enter_context(open_raster(source, self.read_options, rule.decoded_pixels))
        check_size(*raster.shape)
        height, width = (length * raster.reduction for length in raster.shape)
        if rule.max_pixels is None:
            _check_area(raster.shape)
        reduced_shape = rule.compute_reduced_shape(height, width, height * width)
        if reduced_shape is None:
            return _DecodedImage(raster, height, width)
        reduced = self._convert_raster(raster, reduced_shape, gray=False)
        return _DecodedImage(reduced, height, width)

    def read(self, source: Source, image_index: int | None = None) -> tuple[PreparedImage, float]:
        """Return the resized image and its original area.

        `image_index` identifies the image in error messages if `source` is not a path.
        """
        rule = self.resize_rule
        options = self.read_options, rule.decoded_pixels, rule.reduced_area
        with wrap_image_errors(source, image_index), ExitStack() as stack:
            pixels, height, width = decode_once(
                source, options, lambda: self._decode(source, stack)
            )
            area = height * width
            report_image_area(area)
            return self._prepare_image(pixels, rule.compute_shape(height, width), area), area

    def is_mosaic(self, area: float) -> bool:
        """Return whether the model has a fixed magnification and `area` spans many tiles."""
        has_fixed_scale = self.resize_rule.max_pixels is None or self.pixel_size is not None
        return has_fixed_scale and area >= _MIN_MOSAIC_TILES * (self.tile_size or math.inf) ** 2

    def select_primary_bands(self, image: PreparedImage) -> PreparedImage:
        """Return the color or gray image, without any additional bands."""
        if not self.read_options.is_multiband:
            return image
        planes = image.planes[:3] if len(image.planes) > 3 else image.planes[[0, 0, 0]]
        return PreparedImage(planes if self.color else to_gray(planes), image.mask)

    def compute_adjustment(self, image: PreparedImage) -> tuple[float, float]:
        """Compute the mean and the gain that give `image` the model's contrast."""
        return (0.5, 1) if self.contrast is None else self.contrast.compute_adjustment(image)

    def make_branch_inputs(
        self,
        image: PreparedImage,
        views: Sequence[View | BandView | None],
        adjustment: tuple[float, float] | None = None,
    ) -> list[PreparedImage]:
        """Return the input image of each branch, given the branches' `views`.

        `adjustment` is a (mean, gain) that overrides the result of `compute_adjustment`.
        """
        if image.mask is not None and image.mask.all():
            raise FullyMaskedError
        primary = self.select_primary_bands(image)
        mean, gain = adjustment or self.compute_adjustment(primary)
        adjusted = apply_gain(primary, mean, gain)
        branch_images = []
        for view in views:
            if view is None:
                branch_images.append(adjusted)
            elif isinstance(view, BandView):
                branch_images.append(view.apply(image))
            else:
                branch_images.append(view.apply(primary))
        return branch_images
