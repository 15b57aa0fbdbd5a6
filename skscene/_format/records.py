"""Conversion of frozen dataclasses to and from JSON.

A record is a dataclass with a `tag`. Reading constructs only the records that the annotations of
the expected type name, so a file can neither run code nor select an arbitrary class. A field that
a file lacks takes its default, so a new field's default must reproduce the earlier behavior.
"""

import dataclasses
import functools
import math
import operator
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

ArrayReader = Callable[[Any, np.dtype[Any]], Any]  # takes an array's JSON entry and its dtype

NOT_SAVED = {"saved": False}  # the metadata of a field that is omitted from files


class UnknownNameError(ValueError):
    """The file contains a record or a field that this release does not define."""


def saved_as(key: str) -> dict[str, Any]:
    """Return the metadata of a field whose key in files differs from its name."""
    return {"key": key}


def saved_as_union(get_types: Callable[[], Iterable[type]]) -> dict[str, Any]:
    """Return the metadata of a field that has any of the record types in ``get_types()``."""
    return {"get_types": get_types}


def packed_as(field_type: Any, packed_type: Any) -> dict[str, Any]:
    """Return the metadata of a field that is saved as ``packed_type.pack(value)``.

    It is unpacked when read. `pack` may return the value unchanged, and older files contain the
    unpacked value, so `field_type` is accepted too.
    """
    return saved_as_union(lambda: (field_type, packed_type)) | {"pack": packed_type.pack}


def get_file_key(field: dataclasses.Field[Any]) -> str:
    return field.metadata.get("key", field.name)


def get_saved_fields(record_type: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(record_type) if field.metadata.get("saved", True)]


def get_field_types(record_type: Any) -> dict[str, Any]:
    """Return the type of each saved field. Types in the metadata override the annotation."""
    hints = typing.get_type_hints(record_type, include_extras=True)
    field_types = {}
    for field in get_saved_fields(record_type):
        if "get_types" in field.metadata:
            field_types[field.name] = functools.reduce(operator.or_, field.metadata["get_types"]())
        else:
            field_types[field.name] = hints[field.name]
    return field_types


def _encode_untyped(value: Any) -> Any:
    """Convert a value that no annotation describes to JSON, tagging its tuples and arrays."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict) and all(
        isinstance(key, str) and not key.startswith("__") for key in value
    ):
        return {key: _encode_untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode_untyped(item) for item in value]
    if isinstance(value, tuple):
        return {"__tuple__": _encode_untyped(list(value))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "buif":
        return {"__array__": value.tolist(), "dtype": value.dtype.name}
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(
        f"cannot save the option {value!r}; bind it to the descriptor function with "
        "functools.partial"
    )


def _decode_untyped(value: Any) -> Any:
    """Invert `_encode_untyped`."""
    if isinstance(value, list):
        return [_decode_untyped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "__tuple__" in value:
        return tuple(_decode_untyped(value["__tuple__"]))
    if "__array__" in value and np.dtype(value["dtype"]).kind in "buif":
        return np.array(value["__array__"], value["dtype"])
    return {key: _decode_untyped(item) for key, item in value.items()}


def to_json(value: Any, write_array: Callable[[NDArray[Any]], Any]) -> Any:
    """Convert `value` to JSON data, replacing each array by the entry from `write_array`."""
    if dataclasses.is_dataclass(value):
        record = {"type": value.tag}  # type: ignore[union-attr]
        for field in get_saved_fields(value):
            item = getattr(value, field.name)
            if "pack" in field.metadata and item is not None:
                item = field.metadata["pack"](item)
            record[get_file_key(field)] = to_json(item, write_array)
        return record
    if isinstance(value, np.ndarray):
        return write_array(value)
    if isinstance(value, tuple):
        return [to_json(item, write_array) for item in value]
    return _encode_untyped(value)


def _decode_record(value: Any, record_types: Iterable[Any], read_array: ArrayReader) -> Any:
    """Construct the one of `record_types` whose tag is ``value["type"]``."""
    types_by_tag = {record_type.tag: record_type for record_type in record_types}
    record_type = types_by_tag.get(value["type"])
    if record_type is None:
        raise UnknownNameError(f"the record {value['type']!r}")
    field_types = get_field_types(record_type)
    names_by_key = {get_file_key(field): field.name for field in get_saved_fields(record_type)}
    arguments = {}
    for key in sorted(value.keys() - {"type"}):
        if key not in names_by_key:
            raise UnknownNameError(f"the field {key!r}")
        name = names_by_key[key]
        arguments[name] = from_json(value[key], field_types[name], read_array)
    record = record_type(**arguments)
    return record.unpack() if hasattr(record, "unpack") else record


def from_json(value: Any, hint: Any, read_array: ArrayReader) -> Any:
    """Convert the JSON data `value` to the type `hint`, or raise if it does not match."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if value is None and types.NoneType in arguments:
            return None
        member_types = [argument for argument in arguments if argument is not types.NoneType]
        if len(member_types) == 1:
            return from_json(value, member_types[0], read_array)
        return _decode_record(value, member_types, read_array)
    if origin is typing.Annotated:  # an array alias of `_core.validation`
        _, dtype_name = arguments
        return read_array(value, np.dtype(dtype_name))
    if origin is tuple and isinstance(value, list):
        return tuple(from_json(item, arguments[0], read_array) for item in value)
    if dataclasses.is_dataclass(hint):
        return _decode_record(value, [hint], read_array)
    if hint is float:
        if type(value) in (int, float) and math.isfinite(value):
            return value
    elif type(value) is (origin or hint):
        return _decode_untyped(value)
    raise ValueError(f"expected {getattr(hint, '__name__', hint)}, got {type(value).__name__}")
