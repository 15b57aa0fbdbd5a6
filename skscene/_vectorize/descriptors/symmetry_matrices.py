"""Matrices that map a patch's descriptor to that of the mirrored or transposed patch."""

from typing import NamedTuple

import numpy as np

from skscene._core.validation import Float64Array, IndexArray


class SymmetryMatrices(NamedTuple):
    """Signed permutation matrices. Their products generate every 90° rotation of a patch."""

    mirror: Float64Array
    transpose: Float64Array


def _make_permutation_matrices(mirrored: IndexArray, transposed: IndexArray) -> SymmetryMatrices:
    identity = np.eye(mirrored.size)
    return SymmetryMatrices(identity[mirrored.ravel()], identity[transposed.ravel()])


def make_pixel_matrices(length: int, size: int, **_: object) -> SymmetryMatrices:
    indices = np.arange(length).reshape(-1, size, size)
    return _make_permutation_matrices(indices[..., ::-1], indices.swapaxes(1, 2))


def make_color_matrices(length: int, **_: object) -> SymmetryMatrices:
    indices = np.arange(length).reshape(4, 4, -1)
    return _make_permutation_matrices(indices[:, ::-1], indices.swapaxes(0, 1))


def make_sift_matrices(length: int, **_: object) -> SymmetryMatrices:
    """Permute the cells, and map an angle θ to 180° - θ (mirror) or 90° - θ (transpose)."""
    indices = np.arange(length).reshape(-1, 4, 4, 8)
    angles = np.arange(8)
    mirrored = indices[:, :, ::-1][..., (4 - angles) % 8]
    transposed = indices.swapaxes(1, 2)[..., (2 - angles) % 8]
    return _make_permutation_matrices(mirrored, transposed)


def make_otc_matrices(
    length: int, patch_size: int, n_orientations: int, **_: object
) -> SymmetryMatrices:
    """Map each curve to that of another orientation. Reversing a curve negates its gradients.

    The transpose matrix is valid only if `n_orientations` is even.
    """
    curve_length = 2 * patch_size - 3
    n_gradients = patch_size - 1
    identity = np.eye(curve_length)
    reversal = identity.copy()
    reversal[:n_gradients, :n_gradients] = -np.eye(n_gradients)[::-1]

    def make_matrix(source_angles: IndexArray) -> Float64Array:
        matrix = np.zeros((length, length))
        matrix[0, 0] = 1  # the H-bin
        for angle, source_angle in enumerate(source_angles.tolist()):
            row = 1 + angle * curve_length
            col = 1 + (source_angle % n_orientations) * curve_length
            block = identity if 0 <= source_angle < n_orientations else reversal
            matrix[row : row + curve_length, col : col + curve_length] = block
        return matrix

    angles = np.arange(n_orientations)
    return SymmetryMatrices(
        mirror=make_matrix(n_orientations - angles),
        transpose=make_matrix(n_orientations // 2 - angles),
    )
