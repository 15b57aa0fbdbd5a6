"""The file format of records: an uncompressed ZIP archive of one JSON document and raw arrays.

doc/file_format.rst describes the layout.
"""

import json
import os
import zipfile
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import check_finite, check_integer
from skscene._format.migrations import MIGRATIONS
from skscene._format.records import UnknownNameError, from_json, to_json

RecordType = TypeVar("RecordType")

FORMAT_VERSION = 2

_DOCUMENT_NAME = "skscene.json"
_MAX_DOCUMENT_BYTES = 2**28
_STORAGE_DTYPES = ("<f4", "<f8", "<i4", "<i8", "<u2", "|u1")


class ModelFileError(ValueError):
    """A model or index file is damaged, of another file type, or from a later release.

    Examples
    --------
    >>> import skscene
    >>> try:
    ...     skscene.load(skscene.__file__)
    ... except skscene.ModelFileError as error:
    ...     print("not a skscene model" in str(error))
    True
    """


def _write_member(archive: zipfile.ZipFile, name: str, content: Any) -> None:
    # ZipInfo's fixed default timestamp makes the files of equal models identical.
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        member.write(content)


def _write_array(archive: zipfile.ZipFile, array: NDArray[Any]) -> dict[str, Any]:
    """Write `array` and return its JSON entry. Small non-negative integers are narrowed."""
    dtype = array.dtype.newbyteorder("<")
    if dtype.kind == "i" and array.size and array.min() >= 0 and array.max() < 2**16:
        dtype = np.dtype("<u2" if array.max() >= 2**8 else "u1")
    name = f"arrays/{len(archive.filelist)}"
    _write_member(archive, name, np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8))
    return {"array": name, "dtype": dtype.str, "shape": list(array.shape)}


def write_archive(file: BinaryIO, record: Any) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        content = to_json(record, lambda array: _write_array(archive, array))
        document = {"format": FORMAT_VERSION, "content": record.tag, record.tag: content}
        _write_member(
            archive, _DOCUMENT_NAME, json.dumps(document, indent=1, allow_nan=False).encode()
        )


class _ArchiveReader:
    """Reads members whose total size is at most `file_size`, which bounds the memory used."""

    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self._archive = archive
        self._remaining_bytes = file_size

    def _read_member(self, name: str) -> bytes:
        info = self._archive.getinfo(name)
        self._remaining_bytes -= max(info.file_size, info.compress_size)
        if info.compress_type != zipfile.ZIP_STORED or self._remaining_bytes < 0:
            raise ValueError(f"{name} is compressed, or larger than the file")
        return self._archive.read(name)

    def read_document(self) -> Any:
        size = self._archive.getinfo(_DOCUMENT_NAME).file_size
        if size > _MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"{_DOCUMENT_NAME} has {size} bytes; the maximum is {_MAX_DOCUMENT_BYTES}"
            )
        return json.loads(self._read_member(_DOCUMENT_NAME))

    def read_array(self, entry: dict[str, Any], dtype: np.dtype[Any]) -> Any:
        """Read the array that the JSON `entry` describes, and convert it to `dtype`."""
        name = entry["array"]
        if entry["dtype"] not in _STORAGE_DTYPES or not np.can_cast(entry["dtype"], dtype):
            raise ValueError(f"{name} has dtype {entry['dtype']}; expected {dtype}")
        array = np.frombuffer(self._read_member(name), entry["dtype"]).reshape(entry["shape"])
        if array.ndim == 0:
            raise ValueError(f"{name} has shape (); expected at least one dimension")
        if dtype.kind == "f":
            check_finite(name, array)
        return array.astype(dtype, copy=False)


def read_archive(file: BinaryIO, name: object, record_type: type[RecordType]) -> RecordType:
    """Read a record of `record_type` from `file`, which error messages refer to as `name`."""
    expected_tag = record_type.tag  # type: ignore[attr-defined]
    file_size = file.seek(0, os.SEEK_END)
    try:
        reader = _ArchiveReader(zipfile.ZipFile(file), file_size)
        document = reader.read_document()
        version = check_integer("format", document["format"])
        tag = document["content"]
    except Exception as error:  # zipfile and json raise many exception types for corrupt input
        raise ModelFileError(
            f"{name} is not a skscene {expected_tag} file, or is truncated"
        ) from error
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format {version}, but this release reads formats up to {FORMAT_VERSION}; "
            "upgrade skscene"
        )
    if tag != expected_tag:
        raise ModelFileError(f"{name} is not a skscene {expected_tag} file, but a saved {tag!r}")
    try:
        record = document[expected_tag]
        for source_version in range(version, FORMAT_VERSION):
            record = MIGRATIONS[source_version](record)
        with np.errstate(all="raise", under="ignore"):
            return from_json(record, record_type, reader.read_array)
    except MemoryError:
        raise
    except UnknownNameError as error:
        raise ModelFileError(
            f"{name} contains {error}, which this release does not support; upgrade skscene"
        ) from error
    except Exception as error:
        raise ModelFileError(f"{name} is damaged or inconsistent: {error}") from error
