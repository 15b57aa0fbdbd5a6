"""Parallel execution on a thread pool that is created for each call.

Chunk boundaries do not depend on the number of threads and results are returned in order, so
results do not depend on it either. Control returns to Python after each chunk, so that
KeyboardInterrupt is handled promptly.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from skscene._core.threads import one_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_PENDING_PER_THREAD = 4


def count_threads(workers: int | None, name: str = "workers") -> int:
    """Convert `workers` to a thread count: None is 1, -1 all available cores, -2 all but one."""
    if workers is None:
        return 1
    if not isinstance(workers, Integral) or workers == 0:
        raise ValueError(f"{name}={workers!r} must be a number of threads, or -1 for all cores")
    if workers > 0:
        return int(workers)
    from joblib import cpu_count  # slow to import; it respects container CPU quotas

    return max(1, cpu_count() + 1 + int(workers))


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, with a bounded number of pending results."""
    n_threads = count_threads(workers)
    if n_threads == 1 or (isinstance(items, Sequence) and len(items) < 2):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(n_threads, initializer=one_blas_thread.limit_worker_thread)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= _MAX_PENDING_PER_THREAD * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def make_chunks(total: int, size: int, first: int = 0) -> list[slice]:
    """Return consecutive slices of length at most `size` that cover ``range(first, total)``."""
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(first, total, size)]


def iter_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Return an iterator over consecutive lists of at most `size` items."""
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])


def run_chunks(
    function: Callable[[slice], Result], total: int, size: int, workers: int | None
) -> list[Result]:
    """Call `function` on each chunk of ``range(total)``, and return the results in order."""
    return list(map_in_order(function, make_chunks(total, size), workers))
