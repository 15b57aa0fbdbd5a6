import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from skscene._core import threads
from skscene._core.parallel import map_in_order
from skscene._core.threads import one_blas_thread


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _two_blas_threads(model):
    """The main thread owns the limit. `model` has loaded every BLAS library."""
    with threadpool_limits(2, "blas"):
        yield


def test_nested_limit_is_restored():
    with one_blas_thread:
        with one_blas_thread:
            pass
        assert get_thread_counts() == {1}
    assert get_thread_counts() == {2}


def test_overlapping_limits_on_two_threads():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(one_blas_thread.__enter__).result()
        second.submit(one_blas_thread.__enter__).result()
        first.submit(one_blas_thread.__exit__).result()
        assert second.submit(get_thread_counts).result() == {1}
        second.submit(one_blas_thread.__exit__).result()
        assert get_thread_counts() == {2}
        with threadpool_limits(1, "blas"):  # no other thread has retained control
            assert get_thread_counts() == {1}


def test_seeded_model_is_independent_of_thread(make_classifier, tiles):
    def compute_scores():
        return make_classifier("fisher").fit(*tiles).decision_function(tiles[0])

    with ThreadPoolExecutor(1) as pool:
        assert_array_equal(compute_scores(), pool.submit(compute_scores).result())


def test_thread_local_limit_reaches_workers(monkeypatch):
    state = threading.local()
    library = SimpleNamespace(
        internal_api="mkl",
        filepath="mkl",
        get_num_threads=lambda: getattr(state, "count", 4),
        set_num_threads=lambda count: setattr(state, "count", count),
    )
    monkeypatch.setattr(threads, "_get_libraries", lambda: [library])
    with one_blas_thread:
        assert set(map_in_order(lambda _: library.get_num_threads(), range(8), 2)) == {1}
    assert library.get_num_threads() == 4
