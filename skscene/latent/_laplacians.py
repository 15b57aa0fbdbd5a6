"""The graph Laplacians of section 3.2, stored once per distinct graph."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skscene._core.validation import Float64Array, IndexArray, check_choice, check_finite


@dataclass(frozen=True)
class Laplacians:
    """Laplacians stacked in one CSR matrix. That of image i starts at row first_rows[i]."""

    values: Float64Array
    neighbor_indices: NDArray[np.int32]
    row_starts: NDArray[np.int64]
    first_rows: NDArray[np.int64]
    eigenvalue_bounds: Float64Array  # upper bound on the largest eigenvalue, per image

    def select_images(self, image_indices: IndexArray) -> "Laplacians":
        return replace(
            self,
            first_rows=self.first_rows[image_indices],
            eigenvalue_bounds=self.eigenvalue_bounds[image_indices],
        )


def _compute_laplacian(adjacency: Any) -> Any:
    degrees = sparse.diags_array(adjacency.sum(axis=1))
    return sparse.csr_array(degrees - adjacency)


def _make_path_adjacency(n_nodes: int) -> Any:
    """Return the adjacency matrix of the path graph with `n_nodes` nodes."""
    edge_weights = np.ones(n_nodes - 1)
    return sparse.diags_array([edge_weights] * 2, offsets=[-1, 1], shape=(n_nodes, n_nodes))


@functools.lru_cache(maxsize=256)
def _make_grid_laplacian(n_rows: int, n_cols: int, connectivity: int) -> Any:
    vertical = _make_path_adjacency(n_rows)
    horizontal = _make_path_adjacency(n_cols)
    adjacency = sparse.kronsum(horizontal, vertical)
    if connectivity == 8:
        adjacency = adjacency + sparse.kron(vertical, horizontal)
    return _compute_laplacian(adjacency)


def _validate_adjacency(adjacency: Any, n_patches: int) -> Any:
    """Return `adjacency` as a CSR array, after checking its shape, weights and symmetry."""
    if np.shape(adjacency) != (n_patches, n_patches):
        raise ValueError(
            f"adjacency has shape {np.shape(adjacency)}, but its image has {n_patches} patches"
        )
    matrix = sparse.csr_array(adjacency, dtype=np.float64)
    matrix.check_format(full_check=True)
    check_finite("adjacency", matrix.data)
    if matrix.min() < 0:
        raise ValueError(
            f"adjacency contains the negative weight {matrix.min():g}; weights must be >= 0"
        )
    max_asymmetry = abs(matrix - matrix.T).max()
    if max_asymmetry > 1e-9 * matrix.max():
        raise ValueError(
            f"adjacency is not symmetric: it differs from its transpose by {max_asymmetry:g}; "
            "set both adjacency[i, j] and adjacency[j, i] for each pair of neighbors"
        )
    return matrix


def _make_image_laplacian(
    grid_shape: tuple[int, ...], adjacency: Any, connectivity: int, require_neighbors: bool
) -> Any:
    if adjacency is not None:
        n_patches = int(np.prod(grid_shape))
        return _compute_laplacian(_validate_adjacency(adjacency, n_patches))
    if len(grid_shape) == 2:
        return _make_grid_laplacian(*grid_shape, connectivity)
    if require_neighbors:
        raise ValueError(
            f"X contains an image that is a flat list of {grid_shape[0]} patches, so their "
            "neighbors are unknown; pass (rows, cols, features) grids, or set adjacency"
        )
    return _make_grid_laplacian(1, *grid_shape, connectivity)


def is_single_matrix(adjacency: Any) -> bool:
    """Return whether `adjacency` is one matrix rather than a sequence of matrices."""
    return hasattr(adjacency, "tocsr") or (len(adjacency) > 0 and np.ndim(adjacency[0]) < 2)


def build_laplacians(
    grid_shapes: list[tuple[int, ...]], adjacency: Any, connectivity: int, require_neighbors: bool
) -> Laplacians:
    """Build the Laplacian of each image.

    `adjacency` is one matrix for all images, one matrix per image, or None to connect the neighbors
    in each grid. An image with neither a grid nor a matrix is an error if `require_neighbors` is
    true, and is otherwise treated as a grid with one row.
    """
    check_choice("connectivity", connectivity, (4, 8))
    n_images = len(grid_shapes)
    if adjacency is None or is_single_matrix(adjacency):
        adjacency = [adjacency] * n_images
    elif len(adjacency) != n_images:
        raise ValueError(f"adjacency has {len(adjacency)} matrices, but X has {n_images} images")
    adjacencies = list(adjacency)  # keeps every matrix alive, so that no id() is reused

    index_by_graph: dict[Any, int] = {}
    matrices: list[Any] = []
    matrix_indices = []
    for grid_shape, image_adjacency in zip(grid_shapes, adjacencies, strict=True):
        graph_key = id(image_adjacency), grid_shape
        if graph_key not in index_by_graph:
            index_by_graph[graph_key] = len(matrices)
            matrices.append(
                _make_image_laplacian(grid_shape, image_adjacency, connectivity, require_neighbors)
            )
        matrix_indices.append(index_by_graph[graph_key])

    row_lengths = np.concatenate([[0], *(np.diff(matrix.indptr) for matrix in matrices)])
    first_rows = np.cumsum([0, *(matrix.shape[0] for matrix in matrices)], dtype=np.int64)
    eigenvalue_bounds = np.array([2 * matrix.diagonal().max() for matrix in matrices])
    return Laplacians(
        values=np.concatenate([matrix.data for matrix in matrices]),
        neighbor_indices=np.concatenate([matrix.indices for matrix in matrices], dtype=np.int32),
        row_starts=np.cumsum(row_lengths, dtype=np.int64),
        first_rows=first_rows[matrix_indices],
        eigenvalue_bounds=eigenvalue_bounds[matrix_indices],
    )
