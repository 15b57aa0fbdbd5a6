"""Caching decoded images for the duration of a call, so that each file is decoded once."""

import os
import pickle
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from skscene._core.memory import get_memory_limit_bytes
from skscene._runtime.spill_store import SpillStore, get_free_disk_bytes
from skscene.io._image._read import Source, is_path, iter_sources, wrap_image_errors

Decoded = TypeVar("Decoded")

_MEMORY_FRACTION = 0.02  # of the memory limit; a temporary file is nearly as fast
_DISK_FRACTION = 0.5  # of the free space


class _DecodeCache:
    """Pickled values in a spill store. A value that does not fit is not cached."""

    def __init__(self, memory_limit_bytes: float) -> None:
        self._max_bytes = _MEMORY_FRACTION * memory_limit_bytes
        self._store = SpillStore(self._max_bytes)
        with suppress(OSError):
            self._max_bytes += _DISK_FRACTION * get_free_disk_bytes()
        self._spans: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._spans:
                return None
            content = self._store.read(*self._spans[key])
        return pickle.loads(content)  # no other process has had access to these bytes

    def put(self, key: Hashable, value: Any) -> None:
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            if self._store.n_bytes + len(content) > self._max_bytes:
                return
            try:
                self._spans[key] = self._store.append(content), len(content)
            except OSError:  # decoding again is better than failing
                self.close()

    def close(self) -> None:
        with self._lock:
            self._spans.clear()
            self._max_bytes = 0
            self._store.close()


class CachedPath(str):
    """A path that refers to a cache. It is a string, so that any estimator can pass it on."""

    cache: _DecodeCache

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


@contextmanager
def cache_decoded_images(images: Any, memory_limit: Any = None) -> Iterator[list[Any]]:
    """Decode each file only once within a ``with`` block, however many calls read it.

    A single call of ``fit`` or `evaluate` does this by itself. Use it to share the decoding between
    calls, such as those of a grid search. The reduced images are stored in memory, and beyond that
    in a temporary file.

    Parameters
    ----------
    images : iterable
        Paths, arrays or Pillow images.
    memory_limit : int or str, default=None
        As in `SceneClassifier`. The cache uses 2 % of it.

    Yields
    ------
    list
        The images to pass on instead of `images`. Paths are still strings.

    Examples
    --------
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> with skscene.cache_decoded_images(images) as cached_images:
    ...     clf = skscene.SceneClassifier("hog2x2").fit(cached_images, labels)
    ...     predictions = clf.predict(cached_images)
    """
    cache = _DecodeCache(get_memory_limit_bytes(memory_limit))
    sources = []
    for source in iter_sources(images):
        if is_path(source) and not isinstance(source, CachedPath):
            source = CachedPath(os.fsdecode(source))
            source.cache = cache
        sources.append(source)
    try:
        yield sources
    finally:
        cache.close()


def decode_once(source: Source, options: Hashable, decode: Callable[[], Decoded]) -> Decoded:
    """Return the result of `decode`, which only the file `source` and `options` may determine."""
    if not isinstance(source, CachedPath):
        return decode()
    with wrap_image_errors(source):
        status = os.stat(source)  # noqa: PTH116 (a Path would cost more than the call)
    key = (str(source), status.st_mtime_ns, status.st_size, options)
    decoded = source.cache.get(key)
    if decoded is None:
        decoded = decode()
        source.cache.put(key, decoded)
    return decoded
