import dataclasses
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skscene._core.sparse_matrix import PackedRows, SparseRows
from skscene._format.archive import read_archive, write_archive
from skscene.classifier._heads import KernelHead


def save_rows(dense):
    """Return an in-memory archive of a head whose support vectors are the rows of `dense`."""
    rows = SparseRows.from_matrix(dense)
    file = io.BytesIO()
    write_archive(file, KernelHead("intersection", 1.0, rows, np.ones((1, len(rows))), np.ones(1)))
    return file


def load_rows(file):
    return read_archive(file, "file", KernelHead).support.to_dense()


def make_histograms(rng, n_features, mean=0.3):
    counts = rng.poisson(mean, (40, n_features))
    counts[7] = 0
    return np.float32(counts / rng.integers(100, 9000, (40, 1)))


@pytest.mark.parametrize("n_features", [1, 63, 64, 1001])
@pytest.mark.parametrize("mean", [0, 0.003, 0.3, 20])
def test_histogram_round_trip_is_exact(level, rng, n_features, mean):
    dense = make_histograms(rng, n_features, mean)
    assert_array_equal(load_rows(save_rows(dense)), dense)


def test_round_trip_with_over_256_distinct_values(rng):
    dense = np.float32(rng.integers(0, 400, (3, 5000)))
    assert isinstance(PackedRows.pack(SparseRows.from_matrix(dense)), PackedRows)
    assert_array_equal(load_rows(save_rows(dense)), dense)


def test_nonzero_value_takes_under_two_bytes(rng):
    dense = make_histograms(rng, 21000)
    file = save_rows(dense)
    assert file.tell() < 2 * np.count_nonzero(dense)
    assert_array_equal(load_rows(file), dense)


def test_incompressible_rows_are_not_packed(rng):
    for dense in (rng.random((40, 1000)), make_histograms(rng, 100_000, 0.003)):
        rows = SparseRows.from_matrix(dense)
        assert PackedRows.pack(rows) is rows


@pytest.mark.parametrize(
    ("name", "corrupt_value"),
    [
        ("present", lambda present: present | 1),
        ("present", lambda present: present & 254),
        ("present", lambda present: present[1:]),
        ("codes", lambda codes: codes + 1),
        ("codes", lambda codes: codes - 1),
        ("tables", lambda tables: tables[:-1]),
        ("table_starts", lambda starts: starts - 1),
        ("n_features", lambda count: count + 8),
    ],
)
def test_corrupt_field_is_rejected(rng, name, corrupt_value):
    packed = PackedRows.pack(SparseRows.from_matrix(make_histograms(rng, 1001)))
    with pytest.raises(ValueError, match=r"present|inconsistent"):
        dataclasses.replace(packed, **{name: corrupt_value(getattr(packed, name))}).unpack()
