"""Non-negative sparse matrices that do not need SciPy, which is slow to import."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import (
    Float32Array,
    Int32Array,
    Int64Array,
    UInt8Array,
    as_float32,
    check_finite,
    check_shape,
)
from skscene._kernels.dispatch import kernels


def _raise_invalid_values(name: str, values: Float32Array) -> NoReturn:
    """Raise ValueError for `values`, which are known to be non-finite or negative."""
    check_finite(name, values)
    raise ValueError(
        f"Negative values in data: {name} contains {values.min():g}, but histograms cannot be "
        "negative; use a linear kernel for signed features"
    )


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix with positive values and ascending feature indices in each row.

    `values`, `features` and `starts` correspond to SciPy's `data`, `indices` and `indptr`.
    """

    tag: ClassVar = "sparse-rows"

    values: Float32Array
    features: Int32Array
    starts: Int64Array
    n_features: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice) -> "SparseRows":
        """Return a view of consecutive rows."""
        start, stop, _ = rows.indices(len(self))
        starts = self.starts[start : stop + 1]
        span = slice(starts[0], starts[-1])
        return SparseRows(
            self.values[span], self.features[span], starts - starts[0], self.n_features
        )

    @classmethod
    def from_matrix(cls, rows: Any, name: str = "X") -> "SparseRows":
        """Validate and convert a dense or SciPy sparse matrix."""
        if isinstance(rows, SparseRows):
            return rows
        if np.ndim(rows) != 2 or np.shape(rows)[1] == 0:
            raise ValueError(
                f"{name} has shape {np.shape(rows)}, but must be (n_samples, n_features)"
            )
        if hasattr(rows, "tocsr"):
            return cls._from_scipy(rows.tocsr(), name)
        dense = as_float32(name, rows)
        starts = np.zeros(len(dense) + 1, np.int64)
        if not kernels.additive_kernels.count_nonzero(dense, starts[1:]):
            _raise_invalid_values(name, dense)
        starts = np.cumsum(starts)
        values = np.empty(starts[-1], np.float32)
        features = np.empty(starts[-1] + 4, np.int32)  # the kernel may write past the last index
        kernels.additive_kernels.compress_rows(dense, values, features)
        return cls(values, features[:-4], starts, dense.shape[1])

    @classmethod
    def _from_scipy(cls, matrix: Any, name: str) -> "SparseRows":
        matrix.check_format(full_check=True)
        values = as_float32(name, matrix.data)
        if not (matrix.has_canonical_format and values.all()):
            matrix = matrix.astype(np.float32, copy=True)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            values = matrix.data
        if values.size and not (values.min() > 0 and np.isfinite(values.max())):
            _raise_invalid_values(name, values)
        features = np.ascontiguousarray(matrix.indices, np.int32)
        return cls(values, features, matrix.indptr.astype(np.int64), matrix.shape[1])

    def is_consistent(self) -> bool:
        """Return whether the arrays satisfy the invariants that the kernels rely on."""
        starts = self.starts
        features = self.features
        if not (
            starts.ndim == features.ndim == 1
            and features.shape == self.values.shape
            and len(starts) > 0
            and starts[0] == 0
            and starts[-1] == len(features)
            and (starts[1:] >= starts[:-1]).all()
        ):
            return False
        if len(features) == 0:
            return True
        ascending = np.ones(len(features) + 1, bool)
        np.greater(features[1:], features[:-1], out=ascending[1:-1])
        ascending[starts] = True
        in_range = features.min() >= 0 and features.max() < self.n_features
        return bool(in_range and ascending.all() and self.values.min() > 0)

    def sum_rows(self) -> NDArray[np.float64]:
        """Return the sum of each row."""
        row_sums = np.zeros(len(self))
        is_nonempty = np.diff(self.starts) > 0
        nonempty_starts = self.starts[:-1][is_nonempty]
        row_sums[is_nonempty] = np.add.reduceat(self.values, nonempty_starts, dtype=np.float64)
        return row_sums

    def to_dense(self) -> Float32Array:
        dense = np.zeros((len(self), self.n_features), np.float32)
        row_indices = np.repeat(np.arange(len(self)), np.diff(self.starts))
        dense[row_indices, self.features] = self.values
        return dense

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32) if self.starts[-1] < 2**31 else self.starts
        return csr_array((self.values, self.features, starts), shape=(len(self), self.n_features))


@dataclass(frozen=True)
class PackedRows:
    """The dictionary-encoded form in which `SparseRows` are saved.

    A histogram has few distinct values, so each nonzero value takes about one byte.
    """

    tag: ClassVar = "packed-rows"

    present: UInt8Array  # each row's bitmap of nonzero features
    codes: Int32Array  # each value's index in its row's table
    tables: Float32Array  # each row's distinct values
    table_starts: Int64Array
    n_features: int

    @classmethod
    def pack(cls, rows: SparseRows) -> "PackedRows | SparseRows":
        """Compress `rows` losslessly, or return them unchanged if that would not save space."""
        bytes_per_row = -(-rows.n_features // 8)
        n_values = len(rows.values)
        if len(rows) * bytes_per_row >= 4 * n_values:
            return rows
        present = np.empty((len(rows), bytes_per_row), np.uint8)
        codes = np.empty(n_values, np.int32)
        tables = []
        for row, (start, stop) in enumerate(itertools.pairwise(rows.starts)):
            nonzero_mask = np.zeros(rows.n_features, bool)
            nonzero_mask[rows.features[start:stop]] = True
            present[row] = np.packbits(nonzero_mask, bitorder="little")
            table = np.unique(rows.values[start:stop])
            codes[start:stop] = np.searchsorted(table, rows.values[start:stop])
            tables.append(table)
        table_starts = np.cumsum([0, *map(len, tables)], dtype=np.int64)
        if present.size + 4 * table_starts[-1] >= 4 * n_values:
            return rows
        return cls(present, codes, np.concatenate(tables), table_starts, rows.n_features)

    def unpack(self) -> SparseRows:
        check_shape("present", self.present, len(self.table_starts) - 1, -(-self.n_features // 8))
        values = np.empty(len(self.codes), np.float32)
        features = np.empty_like(self.codes)
        starts = np.zeros(len(self.table_starts), np.int64)
        if not kernels.additive_kernels.unpack_rows(
            self.present, self.codes, self.tables, self.table_starts, values, features, starts
        ):
            raise ValueError(
                f"the {len(self.codes)} codes of the packed rows are inconsistent with their "
                f"bitmap or with their {len(self.tables)} table values"
            )
        return SparseRows(values, features, starts, self.n_features)
