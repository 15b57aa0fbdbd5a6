"""The neighbor search equals a brute-force sort."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skscene.search import _neighbors
from skscene.search._neighbors import _MAX_SCANNED_RANKS, find_neighbors, find_top_k

# The values on both sides of the switch from repeated argmax to sorting.
K_VALUES = [1, 6, _MAX_SCANNED_RANKS, _MAX_SCANNED_RANKS + 1]


def sort_candidates(similarities, candidates):
    """Sort the indices `candidates` by descending similarity, and ties by ascending index."""
    return sorted(candidates, key=lambda index: (-similarities[index], index))


def make_integer_vectors(rng, n_vectors):
    """Return vectors whose dot products are exact in any summation order, and often tie."""
    return rng.integers(-3, 4, (n_vectors, 8)).astype(np.float32)


@pytest.mark.parametrize("k", [*K_VALUES, 100])
@pytest.mark.parametrize("n_columns", [1, 5, 70])
@pytest.mark.parametrize("has_ties", [False, True])
def test_find_top_k_equals_brute_force(rng, k, n_columns, has_ties):
    similarities = rng.normal(size=(9, n_columns)).astype(np.float32)
    if has_ties:
        similarities = similarities.round()
    expected = np.array([sort_candidates(row, range(n_columns))[:k] for row in similarities])
    columns, values = find_top_k(similarities.copy(), k)
    assert_array_equal(columns, expected)
    assert_array_equal(values, np.take_along_axis(similarities, expected, axis=1), strict=True)


@pytest.mark.parametrize("k", K_VALUES)
@pytest.mark.parametrize("tile_size", [7, 74, 2048])
@pytest.mark.parametrize("workers", [1, 3])
def test_find_neighbors_equals_brute_force(rng, monkeypatch, k, tile_size, workers):
    monkeypatch.setattr(_neighbors, "_CANDIDATES_PER_TILE", tile_size)
    monkeypatch.setattr(_neighbors, "_QUERIES_PER_TASK", 16)
    vectors = make_integer_vectors(rng, 150)
    groups = rng.integers(40, size=150)
    groups[:20] = 40  # some tiles then have no candidate for these queries
    queries = rng.permutation(150)[:50]
    expected = [
        sort_candidates(vectors @ vectors[query], np.flatnonzero(groups != groups[query]))[:k]
        for query in queries
    ]
    assert_array_equal(find_neighbors(vectors, groups, queries, k, workers), expected)


def test_find_neighbors_with_fewer_than_k_candidates(rng):
    vectors = make_integer_vectors(rng, 6)
    groups = np.array([0, 0, 1, 0, 2, 0])
    (neighbors,) = find_neighbors(vectors, groups, np.array([1]), 4, 1)
    assert neighbors[:2].tolist() == sort_candidates(vectors @ vectors[1], [2, 4])
    assert len(neighbors) == 4
    assert set(neighbors) <= set(range(6))
