import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from numpy.testing import assert_array_equal

from skscene._runtime.serialization import deserialize_arrays, serialize_arrays

ARRAY_LISTS = {
    "no-arrays": [],
    "empty": [np.empty(0, np.float32)],
    "empty-axes": [np.empty((0, 3), np.int32), np.arange(3), np.empty((3, 0), np.uint8)],
    "scalar": [np.array(2.5)],
    "odd-sizes": [np.arange(3, dtype=np.uint8), np.arange(5, dtype=np.int16), np.arange(7.0)],
    "strided": [np.arange(30, dtype=np.float32).reshape(5, 6)[::2, ::-1]],
    "fortran-order": [np.arange(6).reshape(2, 3).T],
    "big-endian": [np.arange(3, dtype=">i4")],
    "non-finite": [np.array([np.nan, np.inf, -np.inf], np.float32)],
}


def assert_round_trip(arrays):
    restored_arrays = deserialize_arrays(serialize_arrays(arrays))
    for actual, expected in zip(restored_arrays, arrays, strict=True):
        assert_array_equal(actual, expected, strict=True)
        assert actual.flags.aligned
        assert actual.flags.c_contiguous


@pytest.mark.parametrize("name", ARRAY_LISTS)
def test_round_trip_of_edge_cases(name):
    assert_round_trip(ARRAY_LISTS[name])


@given(
    st.lists(
        numpy_strategies.arrays(
            st.sampled_from([bool, np.uint8, np.int16, np.int32, np.float32, np.float64]),
            numpy_strategies.array_shapes(min_dims=0, min_side=0),
        ),
        max_size=4,
    )
)
def test_round_trip_of_random_arrays(arrays):
    assert_round_trip(arrays)


def test_arrays_are_writable_views_only_of_writable_buffer():
    content = serialize_arrays([np.arange(3)])
    (read_only_array,) = deserialize_arrays(content)
    assert not read_only_array.flags.writeable

    buffer = np.frombuffer(content, np.uint8).copy()
    (array,) = deserialize_arrays(buffer)
    array += 1
    assert buffer.tobytes() == serialize_arrays([np.arange(1, 4)])
