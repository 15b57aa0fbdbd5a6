import itertools
import queue
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from skscene._runtime import scheduler
from skscene._runtime.scheduler import map_in_batches, report_image_area

HANG_TIMEOUT = 120  # seconds; reached only by a deadlock
SMALL_SIDE_LENGTH = 48
LARGE_SIDE_LENGTH = 1000


@pytest.fixture
def clock(monkeypatch):
    """Replace the scheduler's clocks: batches take no CPU time, and no wall time passes."""
    clock = SimpleNamespace(thread_time=lambda: 0.0, monotonic=lambda: 0.0)
    monkeypatch.setattr(scheduler, "time", clock)
    return clock


def make_path_items(item_count):
    return [(index, "a.jpg") for index in range(item_count)]


def make_batch_function(side_length):
    """Return a batch function that reports images of `side_length` and returns their indices."""

    def list_indices(batch):
        report_image_area(side_length**2)
        return [index for index, _ in batch]

    return list_indices


def test_results_preserve_input_order():
    results = map_in_batches(make_batch_function(SMALL_SIDE_LENGTH), make_path_items(401), 3)
    assert list(results) == list(range(401))


def measure_read_ahead(side_length, image_count):
    """Return the maximum number of images that were consumed but had no result yet."""
    image = np.zeros((side_length, side_length), np.uint8)
    consumed_indices = []

    def iter_items():
        for index in range(image_count):
            consumed_indices.append(index)
            yield index, image

    results = map_in_batches(make_batch_function(side_length), iter_items(), 2)
    return max(len(consumed_indices) - index for index in results)


def test_read_ahead_is_bounded_and_smaller_for_large_images(clock):
    small_read_ahead = measure_read_ahead(SMALL_SIDE_LENGTH, 5000)
    assert small_read_ahead < 5000 / 4
    assert measure_read_ahead(LARGE_SIDE_LENGTH, 5000) < small_read_ahead / 2


def detect_concurrent_batches(clock, side_length, clock_step):
    """Block one batch, and return whether the other thread starts a batch in the meantime.

    A thread that waits for the lock polls `clock.monotonic`, which advances by `clock_step` seconds
    for each call. Repeated polls without a batch start therefore show that the thread is waiting.
    """
    timestamps = itertools.count(0, clock_step)
    events = queue.SimpleQueue()
    observed_events = []
    first_batch_lock = threading.Lock()
    is_blocking = threading.Event()

    def get_time():
        if is_blocking.is_set():
            events.put("poll")
        return next(timestamps)

    def run_batch(batch):
        report_image_area(side_length**2)
        first_index, _ = batch[0]
        if first_index < 1000:  # the scheduler first has to measure the batches
            return batch
        if first_batch_lock.acquire(blocking=False):
            is_blocking.set()
            while "start" not in observed_events and len(observed_events) < 5:
                observed_events.append(events.get(timeout=HANG_TIMEOUT))
        else:
            events.put("start")
        return batch

    clock.monotonic = get_time
    items = make_path_items(2000)
    assert list(map_in_batches(run_batch, items, 2)) == items
    return "start" in observed_events


def test_batches_of_small_images_are_serialized(clock):
    assert not detect_concurrent_batches(clock, SMALL_SIDE_LENGTH, clock_step=0)


def test_batches_of_large_images_run_concurrently(clock):
    assert detect_concurrent_batches(clock, LARGE_SIDE_LENGTH, clock_step=0)


def test_blocked_batch_does_not_block_other_threads(clock):
    assert detect_concurrent_batches(clock, SMALL_SIDE_LENGTH, clock_step=60)
