"""A list of arrays as one buffer. It is several times faster to read than NumPy's format."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 8
_LENGTH_BYTES = 8


def serialize_arrays(arrays: Sequence[NDArray[Any]]) -> bytes:
    """Return the length of a JSON header, the header, and each array's aligned bytes."""
    header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode()
    segments = [len(header).to_bytes(_LENGTH_BYTES, "little"), header]
    offset = _LENGTH_BYTES + len(header)
    for array in arrays:
        padding = -offset % _ALIGNMENT
        segments += [bytes(padding), np.ascontiguousarray(array).data]  # type: ignore[list-item]
        offset += padding + array.nbytes
    return b"".join(segments)


def deserialize_arrays(buffer: Any) -> list[NDArray[Any]]:
    """Return the arrays as views of `buffer`, which are writable if it is."""
    offset = _LENGTH_BYTES + int.from_bytes(bytes(buffer[:_LENGTH_BYTES]), "little")
    arrays = []
    for dtype, shape in json.loads(bytes(buffer[_LENGTH_BYTES:offset])):
        offset += -offset % _ALIGNMENT
        arrays.append(np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape))
        offset += arrays[-1].nbytes
    return arrays
