"""An on-disk cache of arrays, keyed by the content of images and by configuration.

It is one SQLite file, whose transactions leave no partial entry if the process is killed.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from skscene import __version__
from skscene._kernels.dispatch import simd_level
from skscene._runtime.scheduler import Item
from skscene._runtime.serialization import deserialize_arrays, serialize_arrays
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import hash_file, is_path, open_raster, wrap_image_errors

_logger = logging.getLogger("skscene")

# Increment this when an encoder's output or the layout of an entry changes.
ENCODING_REVISION = 3

CACHE_FILE_NAME = "skscene-cache.sqlite"

_ENTRY_OVERHEAD_BYTES = 256  # for a row's key, its index entry and unused page space

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, size INTEGER, used REAL);
CREATE TABLE IF NOT EXISTS contents (key TEXT PRIMARY KEY, digest BLOB, content BLOB);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
CREATE TABLE IF NOT EXISTS total (size INTEGER);
INSERT INTO total SELECT 0 WHERE NOT EXISTS (SELECT * FROM total);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries
    BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries
    BEGIN UPDATE total SET size = size - old.size; DELETE FROM contents WHERE key = old.key; END;
"""


def hash_values(*values: Any) -> str:
    """Hash the representations of `values`, with the package's version and the SIMD level."""
    text = repr((__version__, ENCODING_REVISION, simd_level(), values))
    return hashlib.sha256(text.encode()).hexdigest()


def hash_arrays(*arrays: NDArray[Any] | None) -> str:
    summaries = []
    for array in arrays:
        if array is None:
            summaries.append("")
        else:
            digest = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
            summaries.append(f"{array.shape} {array.dtype.str} {digest}")
    return hash_values(*summaries)


def _hash_image(item: Item, read_options: ReadOptions) -> str:
    index, source = item
    with wrap_image_errors(source, index):
        if is_path(source):
            return hash_file(source)
        with open_raster(source, read_options) as raster:
            return hash_arrays(raster.pixels, raster.alpha, raster.mask)


def get_or_compute(
    cache: "Cache | None",
    key: Callable[[], Any],
    compute: Callable[[], list[NDArray[Any]]],
    items: Sequence[Item] = (),
    read_options: ReadOptions | None = None,
) -> list[NDArray[Any]]:
    """Return the result of `compute`, from `cache` if it holds one.

    The entry is identified by the result of `key` and by the content of the images in `items`.
    """
    if cache is None:
        return compute()

    def hash_images() -> list[str]:
        return [_hash_image(item, read_options or ReadOptions()) for item in items]

    image_hashes = hash_images()
    entry_key = hash_values(key(), image_hashes)
    content = cache.get(entry_key)
    if content is not None:
        return deserialize_arrays(content)
    arrays = compute()
    if hash_images() == image_hashes:  # a file may have been rewritten during the computation
        cache.put(entry_key, serialize_arrays(arrays))
    return arrays


class Cache:
    """A store of bytes that evicts the least recently used entries beyond `max_bytes`.

    Its failures never raise, since it only saves time. A read-only cache is still read.
    """

    _reported_paths: ClassVar[set[Path]] = set()

    def __init__(self, directory: str | os.PathLike[str], max_bytes: float) -> None:
        import sqlite3  # prediction without a cache starts faster without it

        self.directory = Path(directory).absolute()
        self.max_bytes = max_bytes
        self._path = self.directory / CACHE_FILE_NAME
        self._lock = threading.Lock()
        self._is_writable = True
        with self._suppress_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            self._database.executescript(_SCHEMA)
            with self._database:
                self._evict_entries()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.directory, self.max_bytes)

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        """Hold the lock. After an error, log it once and stop writing."""
        import sqlite3

        with self._lock:
            try:
                yield
            except (sqlite3.OperationalError, OSError) as error:
                self._disable_writes(f"cannot be written ({error}), so nothing is added to it")
            except sqlite3.Error as error:
                self._disable_writes(f"is damaged ({error}); delete it to start a new one")

    def _disable_writes(self, reason: str) -> None:
        self._is_writable = False
        if self._path not in self._reported_paths:
            self._reported_paths.add(self._path)
            _logger.warning("the cache %s %s. Results are not affected.", self._path, reason)

    def _evict_entries(self) -> None:
        oldest_key = "SELECT key FROM entries ORDER BY used LIMIT 1"
        while self._database.execute("SELECT size FROM total").fetchone()[0] > self.max_bytes:
            cursor = self._database.execute(f"DELETE FROM entries WHERE key = ({oldest_key})")
            if cursor.rowcount == 0:
                raise self._database.DatabaseError("its total size does not match its entries")

    def get(self, key: str) -> bytes | None:
        """Return the entry's content, or None if it is missing or corrupt."""
        row = None
        if hasattr(self, "_database"):
            with self._suppress_errors():
                query = "SELECT digest, content FROM contents WHERE key = ?"
                row = self._database.execute(query, [key]).fetchone()
        if row is None:
            return None
        digest, content = row
        if not isinstance(content, bytes) or hashlib.sha256(content).digest() != digest:
            return None
        if self._is_writable:
            with self._suppress_errors(), self._database as database:
                database.execute("UPDATE entries SET used = ? WHERE key = ?", [time.time(), key])
        return content

    def put(self, key: str, content: bytes) -> None:
        size = len(content) + _ENTRY_OVERHEAD_BYTES
        if size > self.max_bytes or not self._is_writable:
            return
        with self._suppress_errors(), self._database as database:
            database.execute("DELETE FROM entries WHERE key = ?", [key])
            database.execute("INSERT INTO entries VALUES (?, ?, ?)", [key, size, time.time()])
            database.execute(
                "INSERT INTO contents VALUES (?, ?, ?)",
                [key, hashlib.sha256(content).digest(), content],
            )
            self._evict_entries()
