"""Writing a class map as GeoTIFF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine, MemoryFile
from rasterio.control import GroundControlPoint

from skscene.io._atomic import replace_files
from skscene.io._geo._gdal import ignore_missing_georeference
from skscene.io._geo._window_reader import Georeference
from skscene.io._image._read import FilePath

Legend = Sequence[tuple[str, Any]]  # the name and color of each class

_PROFILE = {"driver": "GTiff", "compress": "deflate", "tiled": True, "bigtiff": "if_safer"}
_PIXEL_COORDINATES = Georeference(crs=None, transform=(1, 0, 0, 0, 1, 0))


def get_map_paths(path: FilePath) -> tuple[Path, Path, Path]:
    """Return the paths of the class raster, its legend sidecar and the confidence raster."""
    path = Path(path)
    return path, Path(f"{path}.aux.xml"), path.with_suffix(f".confidence{path.suffix}")


def list_stale_files(path: FilePath) -> list[Path]:
    """List the sidecars that a GIS may have created for an earlier map, and would still use."""
    map_file, legend_file, confidence_file = get_map_paths(path)
    rasters = [map_file, confidence_file]
    rasters += [raster.resolve() for raster in rasters if raster.is_symlink()]
    suffixes = (".aux.xml", ".ovr", ".msk")
    sidecars = [Path(f"{raster}{suffix}") for raster in rasters for suffix in suffixes]
    return [sidecar for sidecar in sidecars if sidecar.resolve() != legend_file.resolve()]


def _make_georeference_profile(source: Georeference, origin: float, step: int) -> dict[str, Any]:
    """Return the rasterio profile entries that georeference the map's grid of cells."""
    if source.control_points:
        control_points = [
            GroundControlPoint((row - origin) / step, (col - origin) / step, *coordinates)
            for row, col, *coordinates in source.control_points
        ]
        return {"crs": source.crs, "gcps": control_points}
    a, b, c, d, e, f = source.transform
    origin_x = c + (a + b) * origin
    origin_y = f + (d + e) * origin
    transform = Affine(a * step, b * step, origin_x, d * step, e * step, origin_y)
    return {"crs": source.crs, "transform": transform}


def _encode_geotiff(bands: Mapping[str, NDArray[Any]], legend: Legend, **profile: Any) -> bytes:
    values = np.stack(list(bands.values()))
    n_bands, height, width = values.shape
    profile.update(count=n_bands, height=height, width=width, dtype=values.dtype)
    with MemoryFile() as file, ignore_missing_georeference():
        with file.open(**_PROFILE, **profile) as dataset:
            dataset.descriptions = list(bands)
            if legend:
                colors = {index: color for index, (_, color) in enumerate(legend)}
                tags = {f"CLASS_{index}": name for index, (name, _) in enumerate(legend)}
                dataset.write_colormap(1, colors)
                dataset.update_tags(1, **tags)
            dataset.write(values)
        return file.read()


def _has_crs(geotiff: bytes) -> bool:
    with MemoryFile(geotiff) as file, ignore_missing_georeference(), file.open() as dataset:
        _, control_point_crs = dataset.gcps
        return bool(dataset.crs or control_point_crs)


def _encode_sidecar_xml(legend: Legend, crs: str | None) -> bytes:
    """Return an .aux.xml file with the class names, and a `crs` that GeoTIFF cannot store."""
    root = ElementTree.Element("PAMDataset")
    if crs is not None:
        ElementTree.SubElement(root, "SRS").text = crs
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for name, _ in legend:
        ElementTree.SubElement(categories, "Category").text = name
    return ElementTree.tostring(root, "utf-8")


def write_map(
    path: FilePath,
    class_indices: np.ma.MaskedArray,
    legend: Legend,
    confidence_bands: Mapping[str, NDArray[Any]],
    source_georeference: Georeference | None,
    *,
    origin: float,
    step: int,
) -> None:
    """Write the files of `get_map_paths`, and delete those of `list_stale_files`.

    Each cell is `step` source pixels wide, and the first starts at source pixel `origin`.
    """
    map_file, legend_file, confidence_file = get_map_paths(path)
    profile = _make_georeference_profile(source_georeference or _PIXEL_COORDINATES, origin, step)

    dtype = np.uint8 if len(legend) <= 255 else np.uint16
    nodata = np.iinfo(dtype).max
    class_bands = {"class": class_indices.filled(nodata).astype(dtype)}
    class_geotiff = _encode_geotiff(class_bands, legend, nodata=nodata, **profile)
    float_bands = {name: band.astype(np.float32) for name, band in confidence_bands.items()}
    confidence_geotiff = _encode_geotiff(float_bands, [], nodata=np.nan, predictor=3, **profile)

    sidecar_crs = None if _has_crs(class_geotiff) else profile["crs"]
    contents: dict[Path, bytes | None] = {
        map_file: class_geotiff,
        legend_file: _encode_sidecar_xml(legend, sidecar_crs),
        confidence_file: confidence_geotiff,
        **dict.fromkeys(list_stale_files(path)),
    }
    if sidecar_crs is not None:
        contents[Path(f"{confidence_file}.aux.xml")] = _encode_sidecar_xml([], sidecar_crs)
    replace_files(contents)
