"""Exact nearest-neighbor search by dot product, and the graph that it defines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skscene._core.parallel import make_chunks, run_chunks
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float32Array, IndexArray

_MAX_SCANNED_RANKS = 32  # up to here, one argmax for each rank is faster than sorting
_QUERIES_PER_TASK = 256
_CANDIDATES_PER_TILE = 2048
_GRAPH_NEIGHBORS = 6
_MUTUAL_EDGE_WEIGHT = 3  # added where each of two nodes is among the other's neighbors


def find_top_k(similarities: NDArray[Any], k: int) -> tuple[IndexArray, NDArray[Any]]:
    """Return the columns and values of each row's `k` largest entries, in descending order.

    Ties go to the lower column. `similarities` is overwritten.
    """
    k = min(k, similarities.shape[1])
    if k > _MAX_SCANNED_RANKS:
        columns = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
        return columns, np.take_along_axis(similarities, columns, axis=1)
    rows = np.arange(len(similarities))
    columns = np.empty((len(rows), k), np.intp)
    values = np.empty((len(rows), k), similarities.dtype)
    for rank in range(k):
        best = similarities.argmax(axis=1)
        columns[:, rank] = best
        values[:, rank] = similarities[rows, best]
        similarities[rows, best] = -np.inf
    return columns, values


@one_blas_thread
def find_neighbors(
    vectors: Float32Array, groups: IndexArray, queries: IndexArray, k: int, workers: int
) -> IndexArray:
    """Return, for each row in `queries`, the `k` nearest rows of `vectors` in other groups.

    If there are fewer than `k` such rows, the remaining entries are arbitrary rows.
    """

    def search_block(block: slice) -> IndexArray:
        query_vectors, query_groups = vectors[queries[block]], groups[queries[block]]
        candidates, similarities = [], []
        for tile in make_chunks(len(vectors), _CANDIDATES_PER_TILE):
            products = query_vectors @ vectors[tile].T
            related = np.flatnonzero(np.isin(groups[tile], query_groups))
            rows, columns = np.nonzero(query_groups[:, np.newaxis] == groups[tile][related])
            products[rows, related[columns]] = -np.inf
            best_columns, best_values = find_top_k(products, k)
            candidates.append(tile.start + best_columns)
            similarities.append(best_values)
        ranks, _ = find_top_k(np.hstack(similarities), k)
        return np.take_along_axis(np.hstack(candidates), ranks, axis=1)

    return np.concatenate(run_chunks(search_block, len(queries), _QUERIES_PER_TASK, workers))


def build_neighbor_graph(directions: Float32Array, workers: int) -> Any:
    """Return a sparse matrix whose product replaces each row by its neighbors' weighted mean."""
    from scipy.sparse import csr_array, diags_array

    n_nodes = len(directions)
    nodes = np.arange(n_nodes)
    k = min(_GRAPH_NEIGHBORS, n_nodes - 1)
    neighbors = find_neighbors(directions, nodes, nodes, k, workers).ravel()
    row_starts = k * np.arange(n_nodes + 1)
    edges = csr_array((np.ones(len(neighbors)), neighbors, row_starts), (n_nodes, n_nodes))
    edges = edges + edges.T + _MUTUAL_EDGE_WEIGHT * edges.multiply(edges.T)
    return diags_array(1 / np.maximum(edges.sum(axis=1), 1)) @ edges
