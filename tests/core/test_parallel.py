import threading

import pytest

from skscene._core.parallel import iter_batches, map_in_order


def assert_pool_terminated(threads):
    assert threads
    assert threading.current_thread() not in threads
    assert not any(thread.is_alive() for thread in threads)


def test_results_are_ordered_and_threads_terminate():
    threads = set()

    def negate_value(value):
        threads.add(threading.current_thread())
        return -value

    assert list(map_in_order(negate_value, range(0, -50, -1), 2)) == list(range(50))
    assert_pool_terminated(threads)


def test_exception_propagates_and_threads_terminate():
    threads = set()

    def compute_reciprocal(value):
        threads.add(threading.current_thread())
        return 1 / value

    with pytest.raises(ZeroDivisionError):
        list(map_in_order(compute_reciprocal, range(-20, 30), 2))
    assert_pool_terminated(threads)


def test_iter_batches():
    assert list(iter_batches(range(5), 2)) == [[0, 1], [2, 3], [4]]
