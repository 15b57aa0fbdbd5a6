import errno
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skscene._runtime.spill_store import SpillStore


@pytest.fixture
def temporary_files(monkeypatch):
    """The temporary files that are created on disk during the test."""
    files = []
    create_file = tempfile.TemporaryFile

    def record_file(*arguments, **options):
        files.append(create_file(*arguments, **options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", record_file)
    return files


def test_store_spills_to_disk_only_beyond_memory_limit(rng, temporary_files):
    store = SpillStore(100)
    content = rng.bytes(300)
    assert store.append(content[:100]) == 0
    assert not temporary_files
    assert store.append(content[100:]) == 100
    assert len(temporary_files) == 1
    assert store.n_bytes == 300
    assert store.read(0, 300) == content
    assert store.read(90, 20) == content[90:110]


@pytest.mark.parametrize("max_memory_bytes", [0, 50, 10**6])
def test_overwrite_preserves_size_and_adjacent_bytes(max_memory_bytes):
    store = SpillStore(max_memory_bytes)
    expected = np.arange(40, dtype=np.float32).reshape(10, 4)
    offsets = [store.append(row) for row in expected]
    expected[2:4] = -1
    store.write(offsets[2], expected[2:4])
    assert store.append(b"end") == expected.nbytes
    actual = np.empty((9, 4), np.float32)
    store.read_into(offsets[1], actual)
    assert_array_equal(actual, expected[1:])


def test_concurrent_appends_do_not_overlap():
    store = SpillStore(5000)
    contents = [bytes([index]) * (index + 1) for index in range(200)]

    def append_and_read(content):
        return store.read(store.append(content), len(content))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(append_and_read, contents)) == contents
    assert store.n_bytes == sum(map(len, contents))


def test_file_is_closed_by_close_or_garbage_collection(temporary_files):
    stores = [SpillStore(), SpillStore()]
    stores[0].append(bytes(10))
    stores[1].append(bytes(10))
    stores[0].close()
    assert [file.closed for file in temporary_files] == [True, False]
    stores.clear()
    assert [file.closed for file in temporary_files] == [True, True]


def test_full_disk_error_names_directory_and_remedy(monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left.*TMPDIR") as error_info:
        SpillStore(10).append(bytes(100))
    assert error_info.value.errno == errno.ENOSPC
    assert tempfile.gettempdir() in str(error_info.value)
