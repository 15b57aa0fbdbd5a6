"""Batching small images across threads, which would otherwise contend for the GIL.

Each brief call to NumPy, Pillow or a file releases the GIL, and reacquiring it takes longer than
the call. So each thread processes a batch of images while holding a scheduler lock: one thread runs
Python while the others are in a kernel, or blocked.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from skscene._core.parallel import map_in_order
from skscene.io._image._read import Source, is_path

Result = TypeVar("Result")
Item = tuple[int, Source]  # an image, after its index in the caller's collection

MAX_SMALL_VALUES = 2**17  # an array of up to this size may wait in a batch

_BATCH_SECONDS = 0.008
_MAX_BATCH_SIZE = 16
_MAX_GIL_BOUND_SECONDS = 0.0015  # an image that takes less spends most of its time in Python
_MAX_SMALL_PIXELS = 128**2


class _Scheduler:
    """The lock, and the measurements of recent images that decide whether it is used."""

    def __init__(self) -> None:
        self.seconds_per_image = _BATCH_SECONDS
        self.has_small_images = False
        self._lock = threading.Lock()
        self._acquired_at = 0.0
        self._owner: int | None = None

    def acquire_lock(self) -> None:
        if not (self.has_small_images and self.seconds_per_image < _MAX_GIL_BOUND_SECONDS):
            return
        while not self._lock.acquire(timeout=_BATCH_SECONDS):
            if time.monotonic() - self._acquired_at > 2 * _BATCH_SECONDS:
                return  # an owner that is blocked on I/O must not block the other threads
        self._owner, self._acquired_at = threading.get_ident(), time.monotonic()

    def release_lock(self) -> None:
        if self._owner == threading.get_ident():
            self._owner = None
            self._lock.release()


_SCHEDULER: ContextVar[_Scheduler | None] = ContextVar("scheduler", default=None)


def report_image_area(n_pixels: float) -> None:
    """Tell the scheduler the current image's area, since it only serializes small images."""
    if (scheduler := _SCHEDULER.get()) is not None:
        scheduler.has_small_images = n_pixels <= _MAX_SMALL_PIXELS
        if not scheduler.has_small_images:
            scheduler.release_lock()


@contextmanager
def release_scheduler_lock() -> Iterator[None]:
    """Release the scheduler lock while a ``nogil`` kernel runs, then reacquire it."""
    if (scheduler := _SCHEDULER.get()) is not None:
        scheduler.release_lock()
    yield
    if scheduler is not None:
        scheduler.acquire_lock()


def _can_wait_in_batch(source: Source) -> bool:
    return is_path(source) or (isinstance(source, np.ndarray) and source.size <= MAX_SMALL_VALUES)


def map_in_batches(
    function: Callable[[list[Item]], list[Result]], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Yield each item's result in order. The faster `function` is, the larger its batches are."""
    scheduler = _Scheduler()

    def iter_adaptive_batches() -> Iterator[list[Item]]:
        batch = []
        for index, source in items:
            batch.append((index, source))
            is_slow = len(batch) * scheduler.seconds_per_image >= _BATCH_SECONDS
            if is_slow or len(batch) == _MAX_BATCH_SIZE or not _can_wait_in_batch(source):
                yield batch
                batch = []
        if batch:
            yield batch

    def run_batch(batch: list[Item]) -> list[Result]:
        token, start_time = _SCHEDULER.set(scheduler), time.thread_time()
        try:
            scheduler.acquire_lock()
            return function(batch)
        finally:
            scheduler.release_lock()
            _SCHEDULER.reset(token)
            seconds_per_image = (time.thread_time() - start_time) / len(batch)
            scheduler.seconds_per_image = (scheduler.seconds_per_image + seconds_per_image) / 2

    for results in map_in_order(run_batch, iter_adaptive_batches(), n_threads):
        yield from results
