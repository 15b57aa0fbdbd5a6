"""Batches of feature vectors: dense arrays, or sparse rows for histograms."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skscene._core.sparse_matrix import SparseRows
from skscene._core.validation import Float32Array, IndexArray

Rows = Float32Array | SparseRows

_MAX_BATCH_ROWS = 256
_MAX_BATCH_VALUES = 2**21  # small enough for the CPU cache, and for the allocator to reuse


def get_batch_size(n_features: int) -> int:
    """Return how many dense vectors of this length are processed together."""
    return max(1, min(_MAX_BATCH_ROWS, _MAX_BATCH_VALUES // n_features))


def concatenate_rows(
    batches: Iterable[Any], n_features: int, is_sparse: bool, max_bytes: float = math.inf
) -> Rows:
    """Concatenate `batches`, leaving the rest of an iterator once `max_bytes` is reached."""
    if isinstance(batches, list) and batches and not is_sparse:
        return np.concatenate(batches)  # a growing buffer is several times slower
    # These buffers grow in place, so the result is never in memory twice.
    values, features, starts = bytearray(), bytearray(), [0]
    for batch in batches:
        if is_sparse:
            values += batch.values.data
            features += batch.features.data
            starts += (starts[-1] + batch.starts[1:]).tolist()
        else:
            values += batch.data
        if len(values) + len(features) >= max_bytes:
            break
    value_array = np.frombuffer(values, np.float32)
    if not is_sparse:
        return value_array.reshape(-1, n_features)
    feature_array = np.frombuffer(features, np.int32)
    return SparseRows(value_array, feature_array, np.array(starts, np.int64), n_features)


def copy_into_buffer(buffer: Float32Array, single_rows: Sequence[Any]) -> Float32Array:
    """Copy dense (1, n) arrays to the top of `buffer`. NumPy would release the GIL for each."""
    for target, row in zip(buffer, single_rows, strict=False):
        target.view(np.uint8).data[:] = row[0].view(np.uint8).data
    return buffer[: len(single_rows)]


def as_dense(rows: Rows) -> Float32Array:
    return rows.to_dense() if isinstance(rows, SparseRows) else rows


def to_numpy_or_scipy(rows: Rows) -> Any:
    return rows.to_scipy() if isinstance(rows, SparseRows) else rows


def to_arrays(rows: Rows) -> list[NDArray[Any]]:
    if isinstance(rows, SparseRows):
        return [rows.values, rows.features, rows.starts]
    return [rows]


def from_arrays(arrays: Sequence[NDArray[Any]], n_features: int) -> Rows:
    """Invert `to_arrays`."""
    if len(arrays) == 1:
        return arrays[0]
    values, features, starts = arrays
    return SparseRows(values, features, starts, n_features)


def select_rows_in_place(rows: SparseRows, indices: IndexArray) -> SparseRows:
    """Return the rows at the ascending `indices`, overwriting the memory of `rows`."""
    starts = np.concatenate([[0], np.cumsum(np.diff(rows.starts)[indices])])
    for index, start, stop in zip(indices, starts, starts[1:], strict=False):
        source = slice(rows.starts[index], rows.starts[index + 1])
        rows.values[start:stop] = rows.values[source]
        rows.features[start:stop] = rows.features[source]
    n_values = starts[-1]
    return SparseRows(rows.values[:n_values], rows.features[:n_values], starts, rows.n_features)
