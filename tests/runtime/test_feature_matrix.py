"""Every FeatureMatrix implementation, compared with the NumPy array that it stores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

from skscene._core.parallel import make_chunks
from skscene._core.sparse_matrix import SparseRows
from skscene._runtime import feature_matrix
from skscene._runtime.feature_matrix import (
    DiskMatrix,
    MemoryMatrix,
    QuantizedMatrix,
    build_feature_matrix,
)
from skscene._runtime.rows import as_dense

N_ROWS = 50
N_FEATURES = 131  # not a multiple of the quantization group size
STORAGES = ["memory", "quantized", "disk"]

parametrize_storage = pytest.mark.parametrize("storage", STORAGES)
parametrize_sparsity = pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("skscene._runtime.rows._MAX_BATCH_ROWS", 8)
    monkeypatch.setattr(feature_matrix, "_DISK_BLOCK_BYTES", 4000)


def make_array(rng, is_sparse, n_features=N_FEATURES):
    """Return random rows. Rows 3 and 48 onward, which are the last input batch, are zero."""
    array = rng.normal(size=(N_ROWS, n_features)).astype(np.float32)
    array[3] = 0
    array[48:] = 0
    return array.clip(0) if is_sparse else array


def build_matrix(storage, array, is_sparse=False):
    """Store `array` from an iterator of three-row batches, which do not align with the blocks."""
    batches = (array[rows] for rows in make_chunks(len(array), 3))
    if is_sparse:
        batches = map(SparseRows.from_matrix, batches)
    return build_feature_matrix(storage, batches, array.shape, is_sparse)


def assert_rows_match(matrix, actual, expected):
    """Assert exact equality, or equality within the error bound if `matrix` is quantized."""
    if not isinstance(matrix, QuantizedMatrix):
        assert_array_equal(actual, expected, strict=True)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    tolerances = np.abs(expected).max(axis=1) / 253 + 1e-30
    assert_array_less(np.abs(actual - expected).max(axis=1), tolerances)


@pytest.mark.parametrize(
    ("storage", "is_sparse", "expected_type"),
    [
        ("memory", False, MemoryMatrix),
        ("memory", True, MemoryMatrix),
        ("quantized", False, QuantizedMatrix),
        ("quantized", True, MemoryMatrix),
        ("disk", False, DiskMatrix),
        ("disk", True, DiskMatrix),
    ],
)
def test_storage_selects_implementation(rng, storage, is_sparse, expected_type):
    assert type(build_matrix(storage, make_array(rng, is_sparse), is_sparse)) is expected_type


@parametrize_storage
@parametrize_sparsity
def test_iter_blocks_yields_every_row_in_order(rng, storage, is_sparse):
    array = make_array(rng, is_sparse)
    matrix = build_matrix(storage, array, is_sparse)
    assert matrix.n_features == N_FEATURES
    assert len(matrix.blocks) > 3
    assert_array_equal(np.r_[tuple(matrix.blocks)], np.arange(N_ROWS))
    for block, rows in zip(matrix.blocks, matrix.iter_blocks(), strict=True):
        assert isinstance(rows, SparseRows) == is_sparse
        assert_rows_match(matrix, as_dense(rows), array[block])


@parametrize_storage
@parametrize_sparsity
@pytest.mark.parametrize(
    "indices",
    [[0], [N_ROWS - 1], [3, 7, 8, 9, 40], range(N_ROWS)],
    ids=["first", "last", "subset", "all"],
)
def test_iter_dense_rows_yields_selected_rows(rng, storage, is_sparse, indices):
    array = make_array(rng, is_sparse)
    matrix = build_matrix(storage, array, is_sparse)
    batches = list(matrix.iter_dense_rows(np.array(indices)))
    assert all(len(batch) > 0 for batch in batches)
    assert_rows_match(matrix, np.concatenate(batches), array[indices])


@parametrize_storage
def test_iter_dense_rows_without_indices_is_empty(rng, storage):
    matrix = build_matrix(storage, make_array(rng, is_sparse=False))
    assert list(matrix.iter_dense_rows(np.empty(0, np.intp))) == []


@parametrize_storage
@parametrize_sparsity
@pytest.mark.parametrize("n_rows", [1, N_ROWS])
def test_to_rows_returns_entire_matrix(rng, storage, is_sparse, n_rows):
    array = make_array(rng, is_sparse)[:n_rows]
    matrix = build_matrix(storage, array, is_sparse)
    rows = matrix.to_rows()
    assert isinstance(rows, SparseRows) == is_sparse
    assert not is_sparse or rows.is_consistent()
    assert_rows_match(matrix, as_dense(rows), array)


@parametrize_storage
def test_sparse_matrix_without_nonzero_values(storage):
    array = np.zeros((N_ROWS, N_FEATURES), np.float32)
    matrix = build_matrix(storage, array, is_sparse=True)
    assert_array_equal(as_dense(matrix.to_rows()), array, strict=True)


@parametrize_storage
def test_scale_columns_multiplies_every_block(rng, storage):
    matrix = build_matrix(storage, make_array(rng, is_sparse=False))
    for _ in range(2):
        factors = rng.uniform(0.1, 10, N_FEATURES).astype(np.float32)
        expected = matrix.to_rows() * factors
        matrix.scale_columns(factors)
        assert_rows_match(matrix, matrix.to_rows(), expected)


def test_memory_matrix_does_not_copy_rows(rng):
    array = make_array(rng, is_sparse=False)
    assert MemoryMatrix(array).to_rows() is array


def test_disk_matrix_blocks_are_writable_copies(rng):
    """The streaming solver centers each block in place, on every pass."""
    array = make_array(rng, is_sparse=False)
    matrix = build_matrix("disk", array)
    for rows in matrix.iter_blocks():
        rows -= 1
    assert_array_equal(matrix.to_rows(), array)


@pytest.mark.parametrize("n_features", [1, 64, 333])
def test_quantized_products_equal_dequantized_products(rng, monkeypatch, n_features):
    monkeypatch.setattr(feature_matrix, "_TILE_ROWS", 7)
    monkeypatch.setattr(feature_matrix, "_TILE_COLUMNS", 128)
    array = make_array(rng, is_sparse=False, n_features=n_features)
    matrix = build_matrix("quantized", array)
    dequantized = matrix.to_rows()
    assert_rows_match(matrix, dequantized, array)
    assert_allclose(matrix.compute_gram(1), dequantized @ dequantized.T, atol=1e-3)
    assert_array_equal(matrix.compute_gram(1), matrix.compute_gram(3))
    weights = rng.normal(size=(2, N_ROWS)).astype(np.float32)
    assert_allclose(matrix.combine_rows(weights, 2), weights @ dequantized, atol=1e-3)


@pytest.mark.parametrize("columns", [slice(0, 0), slice(70, 70), slice(60, 70), slice(64, 131)])
def test_quantized_tile_equals_slice_of_dequantized_matrix(rng, columns):
    matrix = build_matrix("quantized", make_array(rng, is_sparse=False))
    assert_array_equal(matrix.read_tile(slice(2, 9), columns), matrix.to_rows()[2:9, columns])
