"""Limiting BLAS to one thread, since its results depend on the number of threads."""

import functools
import sys
import threading
from contextlib import ContextDecorator
from typing import Any


@functools.cache
def _find_libraries(is_scipy_loaded: bool) -> list[Any]:
    """List the loaded BLAS libraries. The slow search is repeated only when SciPy loads its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _get_libraries() -> list[Any]:
    return _find_libraries("scipy.linalg" in sys.modules)


def _has_thread_local_limit(library: Any) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


def _set_thread_count(library: Any, thread_count: int) -> None:
    from threadpoolctl import OpenBLASController

    # threadpoolctl ignores every thread but the first that set OpenBLAS's limit, and one thread
    # may set the limit that another has to restore.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


class _LimitScope:
    """Counts the users of a set of limits, and restores the limits when the last one leaves."""

    def __init__(self) -> None:
        self.user_count = 0
        self._original_limits: dict[str, tuple[Any, int]] = {}

    def limit(self, library: Any) -> None:
        thread_count = library.get_num_threads()
        if thread_count != 1:
            self._original_limits.setdefault(library.filepath, (library, thread_count))
            _set_thread_count(library, 1)

    def release(self) -> None:
        self.user_count -= 1
        while self.user_count == 0 and self._original_limits:
            _, (library, thread_count) = self._original_limits.popitem()
            _set_thread_count(library, thread_count)


class _ThreadLimitScope(_LimitScope, threading.local):
    """A scope whose state is separate in each thread."""


class _OneBlasThread(ContextDecorator):
    """Limits BLAS to the calling thread. Uses may nest, and may overlap on several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process_scope, self._thread_scope = _LimitScope(), _ThreadLimitScope()

    def __enter__(self) -> None:
        with self._lock:
            for library in _get_libraries():
                if _has_thread_local_limit(library):
                    self._thread_scope.limit(library)
                else:
                    self._process_scope.limit(library)
            self._thread_scope.user_count += 1
            self._process_scope.user_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._thread_scope.release()
            self._process_scope.release()

    def limit_worker_thread(self) -> None:
        """Apply an active limit to a new thread, which does not inherit thread-local limits."""
        if self._process_scope.user_count:
            for library in filter(_has_thread_local_limit, _get_libraries()):
                library.set_num_threads(1)


one_blas_thread = _OneBlasThread()
