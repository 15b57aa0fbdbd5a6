"""The encoded training images: in memory, quantized to one byte a value, or on disk."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from skscene._core.parallel import make_chunks, map_in_order, run_chunks
from skscene._core.sparse_matrix import SparseRows
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float32Array, IndexArray
from skscene._runtime.rows import (
    Rows,
    as_dense,
    concatenate_rows,
    from_arrays,
    get_batch_size,
    to_arrays,
)
from skscene._runtime.serialization import deserialize_arrays, serialize_arrays
from skscene._runtime.spill_store import SpillStore

_GROUP_SIZE = 64  # quantized values that have one scale
_TILE_ROWS = 1536
_TILE_COLUMNS = 32 * _GROUP_SIZE
_DISK_BLOCK_BYTES = 2**25

QUANTIZED_BYTES_PER_VALUE = 1 + 4 / _GROUP_SIZE


class FeatureMatrix(Protocol):
    """A matrix with a row for each image, which is accessed in blocks of consecutive rows."""

    n_features: int
    blocks: list[slice]

    def read_block(self, block: slice) -> Rows:
        """Return the rows of one of `blocks`."""

    def write_block(self, block: slice, values: Float32Array) -> None:
        """Replace the rows of one of `blocks`. Only a dense matrix supports this."""

    def iter_blocks(self) -> Iterator[Rows]:
        return map(self.read_block, self.blocks)

    def iter_dense_rows(self, indices: IndexArray) -> Iterator[Float32Array]:
        """Yield the rows at the ascending `indices`, in batches."""
        for block in self.blocks:
            start, stop = np.searchsorted(indices, [block.start, block.stop])
            if start < stop:
                yield as_dense(self.read_block(block))[indices[start:stop] - block.start]

    def scale_columns(self, factors: Float32Array) -> None:
        """Multiply each column of a dense matrix by its factor, in place."""
        for block in self.blocks:
            self.write_block(block, as_dense(self.read_block(block)) * factors)

    def to_rows(self) -> Rows:
        """Return all the rows. A matrix that is in memory is not copied."""
        is_sparse = isinstance(self.read_block(self.blocks[0]), SparseRows)
        return concatenate_rows(self.iter_blocks(), self.n_features, is_sparse)


class MemoryMatrix(FeatureMatrix):
    """Dense or sparse rows, at full precision."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows
        self.n_features = rows.n_features if isinstance(rows, SparseRows) else rows.shape[1]
        self.blocks = make_chunks(len(rows), get_batch_size(self.n_features))

    def read_block(self, block: slice) -> Rows:
        return self._rows[block]

    def write_block(self, block: slice, values: Float32Array) -> None:
        self._rows[block] = values

    def to_rows(self) -> Rows:
        return self._rows


class QuantizedMatrix(FeatureMatrix):
    """Dense rows as int8. A value's error is at most 1/254 of the largest value in its group."""

    def __init__(self, batches: Iterable[Rows], n_rows: int, n_features: int) -> None:
        """Quantize `batches`, which must have `n_rows` rows in total."""
        self.n_rows, self.n_features = n_rows, n_features
        self.blocks = make_chunks(n_rows, get_batch_size(n_features))
        n_groups = -(-n_features // _GROUP_SIZE)
        self._codes = np.empty((n_rows, n_groups, _GROUP_SIZE), np.int8)
        self._scales = np.empty((n_rows, n_groups), np.float32)
        start = 0
        for batch in batches:
            self.write_block(slice(start, start + len(batch)), as_dense(batch))
            start += len(batch)

    def write_block(self, block: slice, values: Float32Array) -> None:
        groups = np.zeros(self._codes[block].shape, np.float32)
        groups.reshape(len(values), -1)[:, : self.n_features] = values
        self._scales[block] = np.maximum(np.abs(groups).max(axis=2), 1e-30) / 127
        groups /= self._scales[block, :, np.newaxis]
        self._codes[block] = np.rint(groups, out=groups)

    def read_tile(self, rows: slice, columns: slice) -> Float32Array:
        """Dequantize a rectangle of the matrix."""
        groups = slice(columns.start // _GROUP_SIZE, -(-columns.stop // _GROUP_SIZE))
        values = self._codes[rows, groups].astype(np.float32)
        values *= self._scales[rows, groups][..., np.newaxis]
        values = values.reshape(len(values), values.shape[1] * _GROUP_SIZE)
        offset = groups.start * _GROUP_SIZE
        return values[:, columns.start - offset : columns.stop - offset]

    def read_block(self, block: slice) -> Float32Array:
        return self.read_tile(block, slice(0, self.n_features))

    def to_rows(self) -> Float32Array:
        return self.read_block(slice(None))

    @one_blas_thread
    def compute_gram(self, workers: int) -> Float32Array:
        """Compute the dot products of all pairs of rows."""
        gram = np.empty((self.n_rows, self.n_rows), np.float32)
        # Even a small matrix is divided, so that several threads have work.
        rows_per_tile = min(max(-(-self.n_rows // 3), 128), _TILE_ROWS)
        row_chunks = make_chunks(self.n_rows, rows_per_tile)

        def fill_tile(pair: tuple[slice, slice]) -> None:
            rows, other_rows = pair
            total = np.zeros(gram[rows, other_rows].shape, np.float32)
            for columns in make_chunks(self.n_features, _TILE_COLUMNS):
                tile = self.read_tile(rows, columns)
                other_tile = tile if other_rows is rows else self.read_tile(other_rows, columns)
                total += tile @ other_tile.T
            gram[rows, other_rows] = total
            gram[other_rows, rows] = total.T

        pairs = [(rows, other) for i, rows in enumerate(row_chunks) for other in row_chunks[:i]]
        pairs += [(rows, rows) for rows in row_chunks]
        list(map_in_order(fill_tile, pairs, workers))
        return gram

    @one_blas_thread
    def combine_rows(self, weights: Float32Array, workers: int) -> Float32Array:
        """Compute ``weights @ matrix``."""
        product = np.zeros((len(weights), self.n_features), np.float32)

        def fill_columns(columns: slice) -> None:
            for rows in make_chunks(self.n_rows, _TILE_ROWS):
                product[:, columns] += weights[:, rows] @ self.read_tile(rows, columns)

        run_chunks(fill_columns, self.n_features, _TILE_COLUMNS, workers)
        return product


class DiskMatrix(FeatureMatrix):
    """Dense or sparse rows in a temporary file, which is removed with this object."""

    def __init__(self, batches: Iterable[Rows], n_features: int, is_sparse: bool) -> None:
        self.n_features = n_features
        self.blocks = []
        self._store = SpillStore()
        self._spans: dict[int, tuple[int, int]] = {}  # offset and size, by a block's first row
        batches, start = iter(batches), 0
        while len(rows := concatenate_rows(batches, n_features, is_sparse, _DISK_BLOCK_BYTES)):
            content = serialize_arrays(to_arrays(rows))
            self._spans[start] = self._store.append(content), len(content)
            self.blocks.append(slice(start, start + len(rows)))
            start += len(rows)
            del rows, content  # before the next block is built

    def read_block(self, block: slice) -> Rows:
        offset, n_bytes = self._spans[block.start]
        buffer = np.empty(n_bytes, np.uint8)
        self._store.read_into(offset, buffer)
        return from_arrays(deserialize_arrays(buffer), self.n_features)

    def write_block(self, block: slice, values: Float32Array) -> None:
        offset, _ = self._spans[block.start]
        self._store.write(offset, serialize_arrays([values]))


def build_feature_matrix(
    storage: str, batches: Iterable[Rows], shape: tuple[int, int], is_sparse: bool
) -> FeatureMatrix:
    """Store `batches` as "memory", "quantized" or "disk" specifies. Sparse rows stay exact."""
    n_rows, n_features = shape
    if storage == "disk":
        return DiskMatrix(batches, n_features, is_sparse)
    if storage == "quantized" and not is_sparse:
        return QuantizedMatrix(batches, n_rows, n_features)
    return MemoryMatrix(concatenate_rows(batches, n_features, is_sparse))
