"""Windowed access to an image of any size, through GDAL or in memory."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from skscene._core.warnings import ImageSizeWarning, warn
from skscene.io._image._formats import detect_format
from skscene.io._image._raster import Raster, ReadOptions, TooLargeError
from skscene.io._image._read import (
    UNKNOWN_FORMAT_MESSAGE,
    FilePath,
    Source,
    has_image_signature,
    is_path,
    open_file,
    open_raster,
    wrap_image_errors,
)

GEO_EXTRA_MESSAGE = "needs the extra 'geo': install skscene[geo]"

_MAX_SAMPLED_TILES = 24
_MAX_PIXEL_SIZE_RATIO = 1.25  # between training tiles that have a common pixel size


class Georeference(NamedTuple):
    crs: str | None  # as WKT
    transform: tuple[float, ...]  # rasterio's six coefficients, from (col, row) to (x, y)
    control_points: tuple[tuple[float, ...], ...] = ()  # (row, col, x, y, z), if no transform


@dataclass(frozen=True)
class Mosaic:
    shape: tuple[int, int]
    # Takes rows, columns, and a factor by which the result may be downsampled.
    crop: Callable[[slice, slice, int], Raster]
    cache_rows: Callable[[int], AbstractContextManager[Any]] = nullcontext
    georeference: Georeference | None = None
    pixel_size: float | None = None  # in meters
    files: tuple[Path, ...] = ()  # every file that the pixels are read from


def _make_gdal_mosaic(dataset: Any, files: set[Path], read_options: ReadOptions) -> Mosaic:
    from skscene.io._geo._gdal import WindowReader, compute_pixel_size, is_georeferenced

    reader = WindowReader(dataset, read_options)
    georeference = None
    if is_georeferenced(dataset):
        points, crs = dataset.gcps if dataset.transform.is_identity else ([], dataset.crs)
        georeference = Georeference(
            crs.to_wkt(version="WKT2_2019") if crs else None,
            tuple(dataset.transform)[:6],
            tuple((point.row, point.col, point.x, point.y, point.z) for point in points),
        )
    return Mosaic(
        dataset.shape,
        reader.crop,
        reader.cache_rows,
        georeference,
        compute_pixel_size(dataset),
        tuple(files),
    )


def _load_mosaic(source: Source, read_options: ReadOptions, stack: ExitStack) -> Mosaic:
    """Decode the entire image into memory, without GDAL."""
    raster = stack.enter_context(open_raster(source, read_options))
    files = (Path(source).absolute(),) if is_path(source) else ()
    return Mosaic(raster.shape, lambda rows, cols, _: raster.crop(rows, cols), files=files)


def _open_file_mosaic(path: FilePath, read_options: ReadOptions, stack: ExitStack) -> Mosaic:
    """Open `path` with GDAL, unless it is an image without a georeference that fits in memory.

    Such an image is decoded as `predict` decodes it, for example with its EXIF orientation.
    """
    is_image = has_image_signature(path)
    if find_spec("rasterio") is None:
        try:
            return _load_mosaic(path, read_options, stack)
        except (TooLargeError, OSError) as error:
            if Path(path).is_file() and (isinstance(error, TooLargeError) or not is_image):
                raise ValueError(
                    f"reading a raster of this size or format {GEO_EXTRA_MESSAGE}"
                ) from None
            raise
    from rasterio import RasterioIOError

    from skscene.io._geo._gdal import is_georeferenced, open_local_dataset

    try:
        dataset, files = open_local_dataset(path)
    except (RasterioIOError, UnicodeEncodeError) as error:  # rasterio accepts only UTF-8 names
        try:
            return _load_mosaic(path, read_options, stack)
        except UnidentifiedImageError:
            raise OSError(f"{UNKNOWN_FORMAT_MESSAGE} (GDAL: {error})") from None
    stack.enter_context(dataset)
    if is_image and not is_georeferenced(dataset):
        with suppress(TooLargeError):
            return _load_mosaic(path, read_options, stack)
    return _make_gdal_mosaic(dataset, files, read_options)


@contextmanager
def open_mosaic(source: Source, read_options: ReadOptions) -> Iterator[Mosaic]:
    """Open `source` for reading by windows. Call this on the calling thread, not in a worker."""
    with ExitStack() as stack:
        with wrap_image_errors(source):
            if is_path(source):
                # GDAL reads a file that is too large for Pillow, so its warning does not apply.
                with warnings.catch_warnings(
                    action="ignore", category=Image.DecompressionBombWarning
                ):
                    mosaic = _open_file_mosaic(source, read_options, stack)
            else:
                mosaic = _load_mosaic(source, read_options, stack)
        yield mosaic


def list_raster_files(path: FilePath) -> list[Path]:
    """List every file that reading a raster accesses, without decoding pixels.

    Parameters
    ----------
    path : str or path-like
        The raster, such as a GeoTIFF or a VRT.

    Returns
    -------
    list of pathlib.Path
        Absolute paths: `path` first, then, in sorted order, its VRT sources at any depth and the
        sidecars of each, such as masks, overviews and world files. Only `path` if the extra ``geo``
        is not installed, or if GDAL cannot open the file.

    Raises
    ------
    ImageError
        A ValueError: the file is missing, or refers to something that is not a local raster.

    See Also
    --------
    check_outputs : Check that no output file would replace an input.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> from skscene.io import list_raster_files
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "county.tif").resolve()
    ...     Image.new("L", (64, 64)).save(path)
    ...     [file.name for file in list_raster_files(path)]
    ['county.tif']
    """
    raster_file = Path(path).absolute()
    with wrap_image_errors(path):
        raster_file.stat()  # a missing file is an error with or without rasterio
        if find_spec("rasterio") is None:
            return [raster_file]
        from rasterio import RasterioIOError

        from skscene.io._geo._gdal import open_local_dataset

        try:
            dataset, files = open_local_dataset(path)
        except (RasterioIOError, UnicodeEncodeError):  # rasterio accepts only UTF-8 names
            return [raster_file]
        dataset.close()
    return [raster_file, *sorted(files - {raster_file})]


def _may_have_crs(path: FilePath) -> bool:
    """Return whether `path` can have a CRS. This avoids importing rasterio for ordinary images."""
    with open_file(path) as file:
        if detect_format(file) in ("TIFF", "JPEG2000"):
            return True
    return Path(f"{path}.aux.xml").exists()


def _read_pixel_size(tile: Source) -> float | None:
    """Return the pixel size of `tile` in meters, or None unless it is a georeferenced file."""
    try:
        if not (is_path(tile) and _may_have_crs(tile) and find_spec("rasterio")):
            return None
        from skscene.io._geo._gdal import compute_pixel_size, open_local_dataset

        dataset, _ = open_local_dataset(tile)
        with dataset:
            return compute_pixel_size(dataset)
    except (OSError, ValueError):
        return None


def find_common_pixel_size(tiles: Sequence[Source]) -> float | None:
    """Return the median pixel size in meters, if a sample of `tiles` has a consistent one."""
    sample_step = math.ceil(len(tiles) / _MAX_SAMPLED_TILES)
    pixel_sizes = []
    for tile in tiles[::sample_step]:
        pixel_size = _read_pixel_size(tile)
        if pixel_size is None:
            return None
        pixel_sizes.append(pixel_size)
    min_size, max_size = min(pixel_sizes), max(pixel_sizes)
    if max_size > _MAX_PIXEL_SIZE_RATIO * min_size:
        warn(
            f"the tiles' pixel sizes range from {min_size:.3g} to {max_size:.3g} m, so maps will "
            "not be resampled",
            ImageSizeWarning,
        )
        return None
    return float(np.median(pixel_sizes))
