"""Sliding-window classification of a large image.

Windows are processed in tiles. The overlapping windows of a tile are read and resized together.
They also reuse the visual words of their patches if their contrast gains are nearly equal. That
condition is necessary because OTC's H-bin depends on contrast.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skscene._core.parallel import make_chunks, map_in_order
from skscene._core.validation import Float32Array, Float64Array, IndexArray, check_integer
from skscene._core.warnings import ImageSizeWarning, warn
from skscene._preprocessing.image import PreparedImage
from skscene._preprocessing.preprocessor import Preprocessor
from skscene._runtime.executor import Executor
from skscene._runtime.image_errors import FullyMaskedError, ImageContentError, wrap_content_errors
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encoder import Encoder
from skscene.classifier._model import Model
from skscene.classifier._scene_map import SceneMap
from skscene.io._geo._window_reader import Mosaic, open_mosaic
from skscene.io._image._read import Source, wrap_image_errors

WindowIndex = tuple[int, int]  # a window's row and column in the map
WindowVectors = dict[WindowIndex, Float32Array | None]  # None for a fully masked window

_MAX_TILE_SIZE = 900  # pixels per axis, after resizing
_MAX_TILE_WINDOWS = 12  # per axis
_GAIN_LEVELS_PER_OCTAVE = 3
_FALLBACK_WINDOW_SIZE = 256
_ZOOM_TOLERANCE = 1.05  # pixel sizes within this ratio are treated as equal
_MAX_ZOOM = 16
_MAX_SCORES = 2**28


class _WindowCrop(NamedTuple):
    """A window within the resized image of its tile."""

    window_index: WindowIndex
    origin: IndexArray  # the top-left pixel
    mean_intensity: float


def _crop_grid(grid: Grid, start: Float64Array, stop: Float64Array) -> Grid:
    """Select the patches inside the box from `start` to `stop`, in fractions of the image size."""
    slices = []
    for axis, centers in enumerate((grid.row_centers, grid.col_centers)):
        min_center = start[axis] + grid.patch_shape[axis] / 2 - 1e-9
        max_center = stop[axis] - grid.patch_shape[axis] / 2 + 1e-9
        slices.append(slice(*np.searchsorted(centers, [min_center, max_center])))
    rows, cols = slices
    return grid._replace(
        values=grid.values[rows, cols],
        valid_mask=None if grid.valid_mask is None else grid.valid_mask[rows, cols],
    )


@dataclass(frozen=True)
class _WindowEncoder:
    """An encoder of the sliding windows of one mosaic."""

    encoder: Encoder
    source: Source
    mosaic: Mosaic
    window_size: int
    step: int
    zoom: float  # training-image pixels per mosaic pixel

    @cached_property
    def map_shape(self) -> tuple[int, int]:
        """The number of windows along each axis."""
        n_rows, n_cols = (
            math.ceil((length - self.window_size) / self.step) + 1 for length in self.mosaic.shape
        )
        return n_rows, n_cols

    @cached_property
    def resized_size(self) -> int:
        """The side length of a window after resizing."""
        zoomed_size = max(1, round(self.window_size * self.zoom))
        height, _ = self.encoder.preprocessor.resize_rule.compute_shape(zoomed_size, zoomed_size)
        return height

    @cached_property
    def can_reuse_codes(self) -> bool:
        """Whether overlapping windows can be pooled from the same patch codes.

        Fisher vectors would gain nothing, because pooling dominates their cost.
        """
        return (
            self.encoder.is_histogram
            and not self.encoder.preprocessor.resize_rule.square
            and all(
                branch.descriptor.is_local and not branch.view for branch in self.encoder.branches
            )
        )

    @cached_property
    def tile_shape(self) -> tuple[int, int]:
        """The number of windows along each axis of a tile, which is the unit of parallel work."""
        batch_size = self.encoder.batch_size
        if self.step >= self.window_size:
            return 1, min(batch_size, _MAX_TILE_WINDOWS**2 // 4)
        n_steps = int((_MAX_TILE_SIZE / self.resized_size - 1) * self.window_size / self.step)
        n_windows = max(1, min(n_steps + 1, _MAX_TILE_WINDOWS, math.isqrt(batch_size)))
        return n_windows, n_windows

    def _compute_origin(self, index: WindowIndex) -> IndexArray:
        """Return a window's top-left pixel. The last window of an axis ends at the mosaic edge."""
        max_origin = np.subtract(self.mosaic.shape, self.window_size)
        return np.minimum(np.multiply(index, self.step), max_origin)

    def _read_region(self, first: WindowIndex, last: WindowIndex) -> PreparedImage:
        """Read and resize the bounding box of the windows `first` and `last`."""
        start = self._compute_origin(first)
        stop = self._compute_origin(last) + self.window_size
        resized_shape = np.rint((stop - start) * self.resized_size / self.window_size)
        height, width = resized_shape.astype(int).tolist()
        rows, cols = map(slice, start.tolist(), stop.tolist())
        # A raster of much higher resolution is read downsampled, from its overviews if it has any.
        reduction = max(1, int(0.5 / self.zoom))
        window_area = (self.window_size * min(1, self.zoom)) ** 2
        with wrap_image_errors(self.source):
            region = self.mosaic.crop(rows, cols, reduction)
            if region.mask is None or not region.mask.all():
                return self.encoder.preprocessor.resample(region, (height, width), window_area)
        raise FullyMaskedError

    def _encode_window(self, index: WindowIndex) -> Float32Array | None:
        """Read and encode one window independently of its tile."""
        try:
            return self.encoder(self._read_region(index, index))
        except FullyMaskedError:
            return None

    def _encode_crop(self, crop: PreparedImage) -> Float32Array | None:
        """Encode one window that was cropped from the resized image of its tile."""
        mask = crop.mask if crop.mask is not None and crop.mask.any() else None
        try:
            return self.encoder(PreparedImage(np.ascontiguousarray(crop.planes), mask))
        except FullyMaskedError:
            return None

    def _encode_gain_group(
        self, tile_image: PreparedImage, windows: list[_WindowCrop], gain: float
    ) -> WindowVectors:
        """Encode the patches of the bounding box of `windows` once, and pool them per window."""
        origins = np.array([window.origin for window in windows])
        start = origins.min(axis=0)
        stop = origins.max(axis=0) + self.resized_size
        region_shape = stop - start
        if np.prod(region_shape) >= len(windows) * self.resized_size**2:  # reuse saves no work
            indices = [window.window_index for window in windows]
            return {index: self._encode_window(index) for index in indices}

        region = tile_image.crop(slice(start[0], stop[0]), slice(start[1], stop[1]))
        mean_intensity = float(np.mean([window.mean_intensity for window in windows]))
        codes = self.encoder.encode_patches(region, (mean_intensity, gain))
        vectors: WindowVectors = {}
        for index, origin, _ in windows:
            window_start = (origin - start) / region_shape
            window_stop = (origin + self.resized_size - start) / region_shape
            window_codes = [
                [_crop_grid(grid, window_start, window_stop) for grid in grids] for grids in codes
            ]
            try:
                vectors[index] = self.encoder.pool(window_codes)
            except FullyMaskedError:
                vectors[index] = self._encode_window(index)
        return vectors

    def encode_tile(self, rows: slice, cols: slice) -> WindowVectors:
        """Encode the windows in `rows` and `cols` of the map."""
        indices = list(
            itertools.product(range(rows.start, rows.stop), range(cols.start, cols.stop))
        )
        if self.step >= self.window_size:
            return {index: self._encode_window(index) for index in indices}
        try:
            tile_image = self._read_region(indices[0], indices[-1])
        except FullyMaskedError:
            return dict.fromkeys(indices)

        size = self.resized_size
        scale = size / self.window_size
        tile_origin = self._compute_origin(indices[0])
        max_origin = np.subtract(tile_image.shape, size)
        vectors: WindowVectors = {}
        gain_groups: defaultdict[int, list[_WindowCrop]] = defaultdict(list)
        for index in indices:
            offset = np.rint((self._compute_origin(index) - tile_origin) * scale)
            origin = np.minimum(offset, max_origin).astype(int)
            top, left = origin
            crop = tile_image.crop(slice(top, top + size), slice(left, left + size))
            if not self.can_reuse_codes or (crop.mask is not None and crop.mask.all()):
                vectors[index] = self._encode_crop(crop)
                continue
            mean_intensity, gain = self.encoder.preprocessor.compute_adjustment(crop)
            gain_level = round(_GAIN_LEVELS_PER_OCTAVE * math.log2(gain))
            gain_groups[gain_level].append(_WindowCrop(index, origin, mean_intensity))

        for gain_level, windows in gain_groups.items():
            gain = 2 ** (gain_level / _GAIN_LEVELS_PER_OCTAVE)
            vectors |= self._encode_gain_group(tile_image, windows, gain)
        return vectors


def _compute_zoom(preprocessor: Preprocessor, mosaic: Mosaic) -> float:
    """Return the factor that resamples `mosaic` to the training pixel size, or 1 if unknown."""
    if not (preprocessor.pixel_size and mosaic.pixel_size):
        return 1
    zoom = mosaic.pixel_size / preprocessor.pixel_size
    if 1 / _ZOOM_TOLERANCE < zoom < _ZOOM_TOLERANCE:
        return 1
    if zoom > _MAX_ZOOM:
        raise ImageContentError(
            f"the pixel size is {mosaic.pixel_size:.3g} m, over {_MAX_ZOOM} times the training "
            f"tiles' {preprocessor.pixel_size:.3g} m; check the raster's CRS, or train on tiles of "
            "lower resolution"
        )
    warn(
        f"the raster has a pixel size of {mosaic.pixel_size:.3g} m, and is resampled to the "
        f"training tiles' {preprocessor.pixel_size:.3g} m",
        ImageSizeWarning,
    )
    return zoom


def _get_training_image_size(preprocessor: Preprocessor) -> int:
    """Return the side length of the training images, in pixels.

    An older model has no `tile_size`, and records the size only if its images were not downscaled.
    """
    if preprocessor.tile_size is not None:
        return preprocessor.tile_size
    rule = preprocessor.resize_rule
    if rule.trained_areas is not None:
        median_area = rule.trained_areas[1]
        if median_area != rule.max_pixels:
            return round(math.sqrt(median_area))
    return _FALLBACK_WINDOW_SIZE


def _score_windows(
    model: Model, window_encoder: _WindowEncoder, executor: Executor
) -> tuple[Float64Array, Float64Array]:
    """Return the logits and the familiarity of every window, with NaN for fully masked windows."""
    from tqdm import tqdm

    n_rows, n_cols = window_encoder.map_shape
    n_classes = len(model.labels)
    if n_rows * n_cols * n_classes > _MAX_SCORES:
        raise ImageContentError(
            f"a map of {n_rows} × {n_cols} windows and {n_classes} classes exceeds the limit of "
            f"{_MAX_SCORES:,} scores; increase step={window_encoder.step}, or crop the image"
        )
    scores = np.full((n_rows, n_cols, n_classes), np.nan)
    familiarity = np.full((n_rows, n_cols), np.nan)

    def score_tile(tile: tuple[slice, slice]) -> int:
        """Fill the tile's entries of `scores` and `familiarity`, and return its window count."""
        vectors = window_encoder.encode_tile(*tile)
        valid_vectors = {index: vector for index, vector in vectors.items() if vector is not None}
        if valid_vectors:
            result = model.score_vectors(np.array(list(valid_vectors.values())), workers=1)
            rows, cols = np.transpose(list(valid_vectors))
            scores[rows, cols] = result.logits
            familiarity[rows, cols] = result.familiarity
        return len(vectors)

    tile_rows, tile_cols = window_encoder.tile_shape
    tiles = (
        (rows, cols)
        for rows in make_chunks(n_rows, tile_rows)
        for cols in make_chunks(n_cols, tile_cols)
    )
    progress = tqdm(
        desc="mapping",
        total=n_rows * n_cols,
        leave=False,
        unit=" windows",
        disable=not executor.verbose,
    )
    # Cache the pixels of one row of tiles, so that each strip of a striped file is decoded once.
    n_cached_rows = window_encoder.window_size + tile_rows * window_encoder.step
    with window_encoder.mosaic.cache_rows(n_cached_rows), progress:
        for n_windows in map_in_order(score_tile, tiles, executor.n_threads):
            progress.update(n_windows)
    return scores, familiarity


def predict_map(
    model: Model, image: Source, window: int | None, step: int | None, executor: Executor
) -> SceneMap:
    """Classify each window of `image`. See `SceneClassifier.predict_map` for the parameters."""
    preprocessor = model.encoder.preprocessor
    if window is not None:
        window = check_integer("window", window)
    if step is not None:
        step = check_integer("step", step)
    with open_mosaic(image, preprocessor.read_options) as mosaic, wrap_content_errors(image):
        zoom = _compute_zoom(preprocessor, mosaic)
        if window is None:
            window = max(1, round(_get_training_image_size(preprocessor) / zoom))
        if step is None:
            step = window
        height, width = mosaic.shape
        if min(height, width) < window:
            raise ImageContentError(
                f"the image is {height} × {width} pixels, smaller than window={window}"
            )
        window_encoder = _WindowEncoder(model.encoder, image, mosaic, window, step, zoom)
        scores, familiarity = _score_windows(model, window_encoder, executor)

    is_empty = np.isnan(scores[..., 0])
    novelty = model.novelty
    return SceneMap(
        labels=np.ma.array(model.classes[scores.argmax(axis=2)], mask=is_empty),
        scores=scores,
        classes=model.classes,
        window=window,
        step=step,
        image_shape=mosaic.shape,
        georeference=mosaic.georeference,
        familiarity=None if novelty is None else familiarity,
        unfamiliar=None if novelty is None else familiarity < novelty.unknown_threshold,
        _input_files=mosaic.files,
    )
