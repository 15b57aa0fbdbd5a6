"""Bytes that are held in memory up to a limit, and in an anonymous temporary file beyond it."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any


def get_free_disk_bytes() -> int:
    """Return the free space in the temporary directory."""
    return shutil.disk_usage(tempfile.gettempdir()).free


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries a failed write
        file.close()


class SpillStore:
    """A thread-safe array of bytes. Its file has no name, so it never outlives the process."""

    def __init__(self, max_memory_bytes: float = 0) -> None:
        self._file = tempfile.SpooledTemporaryFile(int(max_memory_bytes) + 1)  # noqa: SIM115
        self._lock = threading.RLock()
        self.close = weakref.finalize(self, _close_file, self._file)
        self.n_bytes = 0

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "free some space there, or set TMPDIR to another directory",
            ) from None

    def write(self, offset: int, content: Any) -> None:
        """Write the contiguous buffer `content` at `offset`."""
        with self._lock, self._wrap_errors():
            self._file.seek(offset)
            self.n_bytes = max(self.n_bytes, offset + self._file.write(content))
            self._file.flush()

    def append(self, content: Any) -> int:
        """Write the contiguous buffer `content` at the end, and return its offset."""
        with self._lock:
            offset = self.n_bytes
            self.write(offset, content)
        return offset

    def read(self, offset: int, n_bytes: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(n_bytes)

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fill the contiguous `buffer` with the bytes at `offset`."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(buffer)
