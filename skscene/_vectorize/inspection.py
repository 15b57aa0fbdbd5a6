"""The single pass over a collection that finds each image's statistics, thumbnail or error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from skscene._core.pixels import to_gray
from skscene._preprocessing.image import PreparedImage
from skscene._preprocessing.preprocessor import Preprocessor, ResizeRule, compute_mean_std
from skscene._runtime.cache import Cache, get_or_compute, hash_values
from skscene._runtime.context import ExecutionContext
from skscene._runtime.decode_cache import cache_decoded_images
from skscene._runtime.image_errors import FullyMaskedError
from skscene._runtime.scheduler import Item
from skscene._runtime.spill_store import SpillStore
from skscene._vectorize.config import BranchConfig, EncoderConfig
from skscene._vectorize.thumbnails import (
    MAX_THUMBNAIL_MEMORY_BYTES,
    Thumbnail,
    ThumbnailRef,
    make_thumbnail,
    store_thumbnail,
)
from skscene.io._image._raster import ImageError, ReadOptions
from skscene.io._image._read import Source, UnusableImagesError, report_image_errors

Result = TypeVar("Result")

_SAMPLING_STEP = 4  # statistics use every fourth row and column
_DEFAULT_MAX_PIXELS = 300**2
# Compression leaves a faint tint in gray images, so color must be strong in enough pixels.
_MIN_CHROMA = 0.02
_MIN_COLORED_FRACTION = 0.002


class ImageStatistics(NamedTuple):
    area: float  # before resizing
    aspect_ratio: float  # width over height
    is_colored: bool
    color_std: float
    gray_std: float
    band_std: float


def make_initial_resize_rule(config: EncoderConfig) -> ResizeRule:
    """Return the rule that applies before the sizes of the training images are known."""
    preprocessing = config.preprocessing
    min_side_length = max(preprocessing.min_size, config.min_descriptor_side)
    max_pixels = preprocessing.max_pixels if preprocessing.resize else None
    if max_pixels is not None and max_pixels < min_side_length**2:
        # A large image is reduced and then enlarged, so that it is as blurred as a small one.
        return ResizeRule(
            min_side_length, max_pixels, preprocessing.square, reduced_pixels=max_pixels
        )
    return ResizeRule(min_side_length, max_pixels, preprocessing.square)


@dataclass(frozen=True)
class ImageInspector:
    """Reads an image as an encoder will. Without `branches`, it computes only the thumbnail."""

    preprocessor: Preprocessor
    branches: tuple[BranchConfig, ...] = ()

    @classmethod
    def from_config(cls, config: EncoderConfig) -> Self:
        read_options = config.preprocessing.read_options
        preprocessor = Preprocessor(read_options, make_initial_resize_rule(config), True, None)
        return cls(preprocessor, config.branches)

    @classmethod
    def from_read_options(cls, read_options: ReadOptions) -> Self:
        return cls(Preprocessor(read_options, ResizeRule(1, _DEFAULT_MAX_PIXELS), False, None))

    @cached_property
    def key(self) -> str:
        """A hash that is equal for inspectors that give equal results."""
        inputs = [(branch.descriptor, branch.view) for branch in self.branches]
        return hash_values(self.preprocessor, inputs)

    def _check_unmasked_patches(self, image: PreparedImage) -> None:
        views = [branch.view for branch in self.branches]
        branch_images = self.preprocessor.make_branch_inputs(image, views)
        for branch, branch_image in zip(self.branches, branch_images, strict=True):
            if not any(grid.get_valid_mask().any() for grid in branch.descriptor(branch_image)):
                raise FullyMaskedError

    def _compute_statistics(self, image: PreparedImage, area: float) -> ImageStatistics:
        sample = image.crop(slice(None, None, _SAMPLING_STEP), slice(None, None, _SAMPLING_STEP))
        if sample.mask is not None and sample.mask.all():
            sample = image
        if sample.mask is None:
            bands = sample.planes.reshape(len(sample.planes), 1, -1)
        else:
            bands = sample.planes[:, ~sample.mask][:, np.newaxis]
        colors = self.preprocessor.select_primary_bands(PreparedImage(bands)).planes
        brightness = colors.max(axis=0)
        has_chroma = brightness - colors.min(axis=0) > _MIN_CHROMA * brightness.max()
        _, color_std = compute_mean_std(PreparedImage(colors))
        _, gray_std = compute_mean_std(PreparedImage(to_gray(colors)))
        _, band_std = compute_mean_std(PreparedImage(bands))
        height, width = image.shape
        is_colored = bool(has_chroma.mean() > _MIN_COLORED_FRACTION)
        return ImageStatistics(area, width / height, is_colored, color_std, gray_std, band_std)

    def inspect(self, index: int, source: Source) -> list[NDArray[Any]]:
        """Return the fields of the thumbnail, and the statistics, as arrays."""
        image, area = self.preprocessor.read(source, index)
        statistics: Sequence[float] = ()
        if self.branches:
            if image.mask is not None:
                self._check_unmasked_patches(image)
            statistics = self._compute_statistics(image, area)
        pixels, digest, is_blank = make_thumbnail(self.preprocessor.select_primary_bands(image))
        return [
            np.frombuffer(pixels, np.uint8),
            np.frombuffer(digest, np.uint8),
            np.array([is_blank, *statistics], np.float64),
        ]


@dataclass(frozen=True)
class _InspectTask:
    inspector: ImageInspector
    cache: Cache | None

    def __call__(self, index: int, source: Source) -> tuple[ImageStatistics | None, Thumbnail]:
        pixels, digest, numbers = get_or_compute(
            self.cache,
            lambda: self.inspector.key,
            lambda: self.inspector.inspect(index, source),
            [(index, source)],
            self.inspector.preprocessor.read_options,
        )
        is_blank, *values = numbers.tolist()
        thumbnail = Thumbnail(pixels.tobytes(), digest.tobytes(), bool(is_blank))
        if not values:
            return None, thumbnail
        statistics = ImageStatistics(*values)
        return statistics._replace(is_colored=bool(statistics.is_colored)), thumbnail


class _ImageRecord(NamedTuple):
    statistics: ImageStatistics | None
    thumbnail: ThumbnailRef


@dataclass(frozen=True, eq=False)
class ImageTable(Sequence[Source]):
    """A sequence of images, with the result of inspecting each. `fit` does not inspect it again."""

    inspector: ImageInspector
    _sources: Sequence[Source]
    _records: Sequence[_ImageRecord | ImageError]

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: Any) -> Any:
        return self._sources[index]

    def subset(self, indices: Iterable[int]) -> "ImageTable":
        indices = list(indices)
        sources = [self._sources[index] for index in indices]
        return ImageTable(self.inspector, sources, [self._records[index] for index in indices])

    @cached_property
    def errors(self) -> dict[int, ImageError]:
        records = enumerate(self._records)
        return {index: record for index, record in records if isinstance(record, ImageError)}

    @cached_property
    def valid_indices(self) -> list[int]:
        return [index for index in range(len(self)) if index not in self.errors]

    def list_valid_items(self) -> list[Item]:
        return [(index, self._sources[index]) for index in self.valid_indices]

    def _iter_valid_records(self) -> Iterator[_ImageRecord]:
        return (record for record in self._records if isinstance(record, _ImageRecord))

    def list_statistics(self) -> list[ImageStatistics]:
        """List the statistics of the valid images."""
        return [record.statistics for record in self._iter_valid_records() if record.statistics]

    def list_thumbnails(self) -> list[ThumbnailRef]:
        """List the thumbnails of the valid images."""
        return [record.thumbnail for record in self._iter_valid_records()]

    def find_distinct_items(self) -> dict[ThumbnailRef, Item]:
        """Return the first of each set of identical images, in an order that depends on content.

        Every round of labelling then learns the same encoder, and can use the cache.
        """
        first_items: dict[ThumbnailRef, Item] = {}
        for thumbnail, item in zip(self.list_thumbnails(), self.list_valid_items(), strict=True):
            first_items.setdefault(thumbnail, item)
        return {thumbnail: first_items[thumbnail] for thumbnail in sorted(first_items)}

    def report_errors(self, on_error: str) -> None:
        report_image_errors(list(self.errors.values()), len(self), on_error)

    def call_with_retry(
        self, function: Callable[["ImageTable"], Result], context: ExecutionContext
    ) -> Result:
        """Call `function` on the table, and again if a file becomes unreadable during the call.

        The table is first inspected again, so the result is as if the file had never been readable.
        """
        table, messages = self, set()
        while True:
            try:
                return function(table)
            except UnusableImagesError:
                raise
            except ImageError as error:
                if context.on_error != "skip" or str(error) in messages:
                    raise
                messages.add(str(error))
            table = inspect_images(self._sources, self.inspector, context)


def inspect_images(
    sources: Sequence[Source], inspector: ImageInspector, context: ExecutionContext
) -> ImageTable:
    """Inspect each image once. An unusable image is recorded, and raises no exception."""
    is_cacheable = all(branch.descriptor.is_self_contained for branch in inspector.branches)
    task = _InspectTask(inspector, context.open_cache() if is_cacheable else None)
    store = SpillStore(MAX_THUMBNAIL_MEMORY_BYTES)
    records: list[_ImageRecord | ImageError] = []
    for result in context.executor.map_or_errors(
        task, enumerate(sources), "checking", len(sources)
    ):
        if isinstance(result, ImageError):
            records.append(result)
        else:
            statistics, thumbnail = result
            records.append(_ImageRecord(statistics, store_thumbnail(thumbnail, store)))
    return ImageTable(inspector, sources, records)


@contextmanager
def open_image_table(
    images: Any, config: EncoderConfig, context: ExecutionContext
) -> Iterator[ImageTable]:
    """Inspect `images` unless they are a table already, and cache their decoding in the block."""
    if isinstance(images, ImageTable):
        yield images
        return
    with cache_decoded_images(images, context.memory_limit_bytes) as sources:
        if not sources:
            raise ValueError("there are no images")
        yield inspect_images(sources, ImageInspector.from_config(config), context)
