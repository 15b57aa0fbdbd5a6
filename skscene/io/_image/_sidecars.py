"""The sidecar files in which GDAL stores an image's metadata."""

import os
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

_SIDECAR_ENDINGS = (".aux.xml", ".msk", ".ovr", ".wld", ".prj", "w")  # "w" ends a world file


class Sidecars(NamedTuple):
    mask_file: Path | None
    nodata: float | None


def list_sidecars(path: str | os.PathLike[str]) -> list[str]:
    """List the paths at which GDAL looks for metadata, a mask, overviews and a georeference."""
    name = os.fspath(path)
    stem, extension = os.path.splitext(name)  # noqa: PTH122 (a Path would cost more than the call)
    world_file_extension = f"{extension[:2]}{extension[-1:]}w"  # .tfw for .tif
    return [
        *(name + suffix for suffix in (".aux.xml", ".msk", ".ovr")),
        *(stem + suffix for suffix in (world_file_extension, ".wld", ".prj")),
    ]


def may_contain_sidecars(directory: str) -> bool:
    """Return False if listing `directory` shows that no result of `list_sidecars` exists in it."""
    try:
        names = os.listdir(directory or os.curdir)  # noqa: PTH208
    except (OSError, ValueError):
        return True
    return any(name.lower().endswith(_SIDECAR_ENDINGS) for name in names)


def read_sidecars(path: str | os.PathLike[str]) -> Sidecars:
    """Return the ``.msk`` file of `path` and the nodata value in its ``.aux.xml``, if any."""
    mask_path = f"{os.fspath(path)}.msk"
    xml_path = f"{os.fspath(path)}.aux.xml"
    nodata = None
    # Unlike Path.is_file, os.path.isfile does not raise if the suffix makes the name too long.
    if os.path.isfile(xml_path):  # noqa: PTH113
        try:
            nodata = ElementTree.parse(xml_path).findtext("PAMRasterBand/NoDataValue")
        except ElementTree.ParseError:
            nodata = None  # GDAL also ignores a malformed file
    return Sidecars(
        Path(mask_path) if os.path.isfile(mask_path) else None,  # noqa: PTH113
        float(nodata) if nodata else None,
    )
