"""Running a task on each of many images: on threads, or on Dask when that is joblib's backend.

A task is called with an image's index and its source. It may also define ``process_batch``, which
takes a list of such items and returns a result or an ImageError for each.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

from skscene._core.parallel import count_threads, iter_batches
from skscene._runtime.image_errors import wrap_content_errors
from skscene._runtime.scheduler import Item, map_in_batches
from skscene.io._image._raster import ImageError
from skscene.io._image._read import Source, is_path, iter_sources, strip_traceback

Result = TypeVar("Result")
Task = Callable[[int, Source], Result]

_DASK_BATCH_SIZE = 16
_DASK_BATCHES_PER_THREAD = 4


def try_task(task: Task[Result], item: Item) -> Result | ImageError:
    """Return the task's result for one image, or the error that the image caused."""
    index, source = item
    try:
        with wrap_content_errors(source, index):
            return task(index, source)
    except ImageError as error:
        return strip_traceback(error)


def _run_batch(wrapped_task: list[Any], items: Sequence[Item]) -> list[Any]:
    """Run a task on `items`. It comes in a list, since Dask would call a bare callable."""
    (task,) = wrapped_task
    if hasattr(task, "process_batch"):
        return task.process_batch(items)
    return [try_task(task, item) for item in items]


def _load_pickle(content: bytes) -> Any:
    import cloudpickle

    return cloudpickle.loads(content)


def _get_dask_client() -> Any:
    if "distributed" not in sys.modules or "joblib" not in sys.modules:
        return None
    from distributed import get_worker
    from joblib.parallel import get_active_backend

    # Workers that wait for nested tasks can occupy every thread, and deadlock the cluster.
    with suppress(ValueError):
        get_worker()
        return None
    return getattr(get_active_backend()[0], "client", None)


def _map_on_dask(
    client: Any, task: Task[Result], items: Iterable[Item]
) -> Iterator[Result | ImageError]:
    import cloudpickle

    # The task is the result of a computation, not scattered data: each worker fetches it once, and
    # the scheduler can recompute it if the only worker that held it dies.
    remote_task = client.submit(_load_pickle, cloudpickle.dumps([task]), pure=False)
    absolute_items = (
        (index, Path(source).absolute() if is_path(source) else source) for index, source in items
    )
    max_pending = _DASK_BATCHES_PER_THREAD * max(1, sum(client.nthreads().values()))
    pending: deque[Any] = deque()
    for batch in iter_batches(absolute_items, _DASK_BATCH_SIZE):
        pending.append(client.submit(_run_batch, remote_task, batch, pure=False))
        if len(pending) >= max_pending:
            yield from pending.popleft().result()
    while pending:
        yield from pending.popleft().result()


@dataclass(frozen=True)
class Executor:
    n_threads: int
    verbose: bool

    @classmethod
    def from_n_jobs(cls, n_jobs: int | None, verbose: Any) -> "Executor":
        return cls(count_threads(n_jobs, "n_jobs"), bool(verbose))

    def map_or_errors(
        self, task: Task[Result], items: Iterable[Item], stage: str, item_count: int = 0
    ) -> Iterator[Result | ImageError]:
        """Yield each item's result or ImageError in order. `stage` labels the progress bar."""
        if (client := _get_dask_client()) is not None:
            results = _map_on_dask(client, task, items)
        else:
            results = map_in_batches(lambda batch: _run_batch([task], batch), items, self.n_threads)
        if not self.verbose:
            return results
        from tqdm import tqdm

        total = length_hint(items, item_count) or None
        return iter(tqdm(results, stage, total, leave=False, unit=" images"))

    def map_images(
        self, task: Task[Result], images: Any, stage: str
    ) -> Iterator[Result | ImageError]:
        """Apply `map_or_errors` to a user's collection, which is consumed lazily."""
        return self.map_or_errors(task, enumerate(iter_sources(images)), stage, length_hint(images))

    def map_or_raise(
        self, task: Task[Result], items: Iterable[Item], stage: str
    ) -> Iterator[Result]:
        """Yield each item's result in order, and raise the first ImageError."""
        for result in self.map_or_errors(task, items, stage):
            if isinstance(result, ImageError):
                raise result
            yield result
