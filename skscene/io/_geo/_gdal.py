"""Opening local rasters with GDAL through rasterio, and reading them window by window.

GDAL would follow a URL in a file name, in a service description or in a VRT's sources, so every
referenced file is checked before GDAL opens it.
"""

import functools
import itertools
import math
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from skscene.io._image._raster import (
    Raster,
    ReadOptions,
    SampleFormat,
    check_bands,
    check_byte_count,
    compute_white_level,
    is_last_band_alpha,
)
from skscene.io._image._read import FilePath, has_image_signature, open_file

# These drivers read from a server, or open other datasets by names that cannot be checked here.
_REMOTE_DRIVERS = {
    "DAAS", "DERIVED", "EEDA", "EEDAI", "GDALG", "GeoRaster", "GTI", "HTTP", "JPIPKAK",
    "KMLSUPEROVERLAY", "MAP", "MRF", "NGW", "OGCAPI", "PLMOSAIC", "PostGISRaster", "STACIT",
    "STACTA", "TileDB", "WCS", "WMS", "WMTS",
}  # fmt: skip
# In case a URL passes the checks, these options allow no remote file and set an invalid proxy.
_OFFLINE_OPTIONS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "://",
    "GDAL_HTTPS_PROXY": "://",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}
_NON_LOCAL_NAME = re.compile(r"^[/\\]vsi\w+[/\\?]|^\w{2,}:|://|<")
_FILE_REFERENCE_KEY = re.compile(
    r"source(filename|dataset)|dempath|overview_file|\w+_dataset(_file\w+)?"
)
_RASTER_SIDECAR_SUFFIXES = (".ovr", ".msk", ".OVR", ".MSK")
_HEADER_LENGTH = 1024  # the number of bytes from which GDAL identifies a format

_EARTH_RADIUS_METERS = 6_378_137
_WEB_MERCATOR = re.compile("Pseudo.Mercator|Mercator_Auxiliary_Sphere")

_SAMPLE_GRID_SIZE = 16  # the number of sampled blocks along each axis
_SAMPLE_BLOCK_SIZE = 16  # in pixels
_MIN_CACHE_BYTES = 2**26
_MAX_CACHE_BYTES = 2**29


class _FileReference(NamedTuple):
    path: Path
    is_raw: bool  # whether the file holds only raw samples, without a header


def ignore_missing_georeference() -> AbstractContextManager[Any]:
    """Suppress rasterio's NotGeoreferencedWarning. Not thread-safe: never use it in a worker."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


@functools.cache
def _list_local_drivers() -> list[str]:
    with rasterio.Env() as environment:
        return [name for name in environment.drivers() if name not in _REMOTE_DRIVERS]


def _iter_file_references(document: Path) -> Iterator[_FileReference]:
    """Yield the files that a VRT or an .aux.xml refers to. Raise OSError if one is not local."""
    try:
        root = ElementTree.parse(document).getroot()
    except ElementTree.ParseError as error:
        raise OSError(f"{document.name} is damaged ({error})") from None
    for parent in root.iter():
        for element in parent:
            # GDAL ignores case, and treats an attribute like an element of the same name.
            values = {key.lower(): value for key, value in element.attrib.items()}
            text = element.text or ""
            tag = element.tag.rpartition("}")[2]
            values[tag.lower()] = text
            metadata_key = values.get("key", values.get("name", ""))
            values[metadata_key.lower()] = text
            is_relative = values.get("relativetovrt", "0") != "0"
            for key, name in values.items():
                if not _FILE_REFERENCE_KEY.fullmatch(key):
                    continue
                path = document.parent / name if is_relative else Path(name)
                if _NON_LOCAL_NAME.search(name.strip()) or not os.path.isfile(path):  # noqa: PTH113
                    raise OSError(f"it refers to {name}, which is not a local file")
                is_raw = parent.get("subClass") == "VRTRawRasterBand" and key == "sourcefilename"
                yield _FileReference(path.absolute(), is_raw)


def _list_xml_documents(path: Path) -> list[Path]:
    """List the XML files through which the raster at `path` can refer to other files."""
    documents = []
    if not path.is_dir():  # some formats are directories
        with open_file(path) as file:
            if b"<VRTDataset" in file.read(_HEADER_LENGTH):
                documents.append(path.resolve())
    sidecar = Path(f"{path}.aux.xml")
    if sidecar.is_file() and b"_FILE" in sidecar.read_bytes().upper():
        documents.append(sidecar)
    return documents


def _open_recursively(path: Path, visited_files: set[Path]) -> Any:
    """Open `path` after checking the files that it refers to, and add all to `visited_files`."""
    visited_files.add(path.resolve())
    sources = []
    for document in _list_xml_documents(path):
        for reference in _iter_file_references(document):
            if reference.is_raw:
                visited_files.add(reference.path.resolve())
            else:
                sources.append(reference.path)
    sidecars = [Path(f"{path}{suffix}") for suffix in _RASTER_SIDECAR_SUFFIXES]
    sources += [sidecar for sidecar in sidecars if sidecar.exists()]
    for source in sources:
        if source.resolve() in visited_files:
            continue
        try:
            with _open_recursively(source, visited_files) as dataset:
                visited_files.update(map(Path, dataset.files))
        except rasterio.RasterioIOError as error:
            # Not a RasterioIOError, after which `path` would be decoded without its georeference.
            reason = "is damaged" if has_image_signature(source) else "is not a local raster"
            raise OSError(f"it refers to {source}, which {reason} ({error})") from None
    return rasterio.io.DatasetReader(path, driver=_list_local_drivers())


def open_local_dataset(path: FilePath) -> tuple[Any, set[Path]]:
    """Return a rasterio dataset, and every file that it reads directly or indirectly.

    Raise RasterioIOError if GDAL cannot open the file. Read pixels only through `WindowReader`,
    which keeps GDAL offline.
    """
    Path(path).stat()  # raises for a URL or a /vsi name
    files: set[Path] = set()
    with rasterio.Env(**_OFFLINE_OPTIONS), ignore_missing_georeference():
        dataset = _open_recursively(Path(path).absolute(), files)
        return dataset, files.union(map(Path, dataset.files))


def is_georeferenced(dataset: Any) -> bool:
    with ignore_missing_georeference():
        control_points, _ = dataset.gcps
        return not dataset.transform.is_identity or bool(control_points)


def compute_pixel_size(dataset: Any) -> float | None:
    """Return the square root of the central pixel's ground area, in meters, or None if unknown."""
    crs = dataset.crs
    transform = dataset.transform
    if not crs or transform.is_identity or transform.is_degenerate:
        return None
    size = math.sqrt(abs(transform.determinant))  # in the units of the CRS
    center_y = transform.d * dataset.width / 2 + transform.e * dataset.height / 2 + transform.f
    if crs.is_geographic:
        _, radians_per_unit = crs.units_factor
        latitude = center_y * radians_per_unit
        return size * radians_per_unit * _EARTH_RADIUS_METERS * math.sqrt(abs(math.cos(latitude)))
    if not crs.is_projected:
        return None
    _, meters_per_unit = crs.linear_units_factor
    is_web_mercator = _WEB_MERCATOR.search(crs.to_wkt())
    scale_factor = math.cosh(center_y / _EARTH_RADIUS_METERS) if is_web_mercator else 1
    return size * meters_per_unit / scale_factor


class WindowReader:
    """A thread-safe reader whose windows have the pixels that they would have as image files."""

    def __init__(self, dataset: Any, read_options: ReadOptions) -> None:
        if dataset.count == 0:
            raise ValueError("the file contains subdatasets; extract one with gdal_translate")
        self._dataset = dataset
        self._lock = threading.Lock()
        self._band_indexes = list(dataset.indexes)  # one-based, as in rasterio
        self._dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        self._is_alpha_undetermined = False
        sample_format = self._detect_sample_format()

        bands = read_options.bands
        if bands is not None and sample_format.colormap is None:
            # Decode only the selected bands, and alpha.
            check_bands(bands, dataset.count)
            has_alpha = sample_format.has_alpha and dataset.count - 1 not in bands
            self._band_indexes = [band + 1 for band in bands]
            if has_alpha:
                self._band_indexes.append(dataset.count)
            sample_format = replace(sample_format, has_alpha=has_alpha)
            read_options = replace(read_options, bands=tuple(range(len(bands))))
        self._read_options = read_options

        nodata_values = [dataset.nodatavals[index - 1] for index in self._band_indexes]
        self._sample_format = replace(sample_format, nodata=nodata_values[0])
        self._mask_indexes = []
        if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            self._mask_indexes = [1]
        elif len(set(map(repr, nodata_values))) > 1:  # repr makes NaNs compare equal
            self._mask_indexes = self._band_indexes

    def _detect_sample_format(self) -> SampleFormat:
        dataset = self._dataset
        band_types = dataset.colorinterp
        structure = dataset.tags(ns="IMAGE_STRUCTURE") | dataset.tags(1, ns="IMAGE_STRUCTURE")
        bit_depth = int(structure.get("NBITS", 8 * self._dtype.itemsize))
        min_is_white = structure.get("MINISWHITE") == "YES"
        colormap = None
        if band_types[0] == ColorInterp.palette and not min_is_white:
            entries = dataset.colormap(1)
            colormap = np.zeros((2**16, 3), np.uint8)
            colormap[list(entries)] = [rgba[:3] for rgba in entries.values()]
        has_alpha = dataset.count > 1 and band_types[-1] == ColorInterp.alpha
        if has_alpha and dataset.driver not in ("PNG", "WEBP"):
            samples = self._sample_blocks()
            has_alpha = is_last_band_alpha(samples)
            self._is_alpha_undetermined = not samples[..., -1].any()
        return SampleFormat(
            white_level=compute_white_level(self._dtype, bit_depth),
            colormap=colormap,
            min_is_white=min_is_white,
            has_alpha=has_alpha,
        )

    def _sample_blocks(self) -> NDArray[Any]:
        """Read a regular grid of small blocks. A downsampled read would decode every pixel."""
        dataset = self._dataset
        height = min(dataset.height, _SAMPLE_BLOCK_SIZE)
        width = min(dataset.width, _SAMPLE_BLOCK_SIZE)
        row_offsets = np.linspace(0, dataset.height - height, _SAMPLE_GRID_SIZE).astype(int)
        col_offsets = np.linspace(0, dataset.width - width, _SAMPLE_GRID_SIZE).astype(int)
        blocks = [
            self._read_window(dataset.read, self._band_indexes, Window(col, row, width, height))
            for row, col in itertools.product(row_offsets, col_offsets)
        ]
        shape = (_SAMPLE_GRID_SIZE * height, _SAMPLE_GRID_SIZE * width, -1)
        return np.concatenate(blocks).reshape(shape)

    def _read_window(
        self, read: Any, band_indexes: list[int], window: Any, **options: Any
    ) -> NDArray[Any]:
        """Call the dataset's `read` or `read_masks`, and return a (rows, cols, bands) array."""
        try:
            with self._lock, rasterio.Env(**_OFFLINE_OPTIONS):
                return np.moveaxis(read(band_indexes, window=window, **options), 0, -1)
        except rasterio.RasterioIOError as error:
            raise OSError(f"the file is damaged ({error.__cause__ or error})") from error

    @contextmanager
    def cache_rows(self, n_rows: int) -> Iterator[None]:
        """Size GDAL's block cache for `n_rows` decoded rows. Its default is 5 % of memory."""
        block_height, _ = self._dataset.block_shapes[0]
        bytes_per_pixel = self._dataset.count * self._dtype.itemsize + 1
        n_bytes = (n_rows + 2 * block_height) * self._dataset.width * bytes_per_pixel
        previous_limit = get_gdal_config("GDAL_CACHEMAX")  # a nested Env would not restore it
        set_gdal_config("GDAL_CACHEMAX", int(np.clip(n_bytes, _MIN_CACHE_BYTES, _MAX_CACHE_BYTES)))
        try:
            yield
        finally:
            set_gdal_config("GDAL_CACHEMAX", previous_limit)

    def crop(self, rows: slice, cols: slice, reduction: int = 1) -> Raster:
        """Read a window, downsampled by the factor `reduction`."""
        window = Window.from_slices(rows, cols)
        shape = math.ceil(window.height / reduction), math.ceil(window.width / reduction)
        check_byte_count(math.prod(shape) * len(self._band_indexes) * self._dtype.itemsize)
        sample_format = self._sample_format
        resampling = Resampling.average if sample_format.colormap is None else Resampling.nearest
        samples = self._read_window(
            self._dataset.read, self._band_indexes, window, out_shape=shape, resampling=resampling
        )
        mask = None
        if self._mask_indexes:
            band_masks = self._read_window(
                self._dataset.read_masks, self._mask_indexes, window, out_shape=shape
            )
            mask = band_masks.min(axis=2) == 0
        if sample_format.has_alpha and self._is_alpha_undetermined:
            sample_format = replace(sample_format, has_alpha=is_last_band_alpha(samples))
        return sample_format.make_raster(samples, self._read_options, mask)
