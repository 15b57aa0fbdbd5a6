"""Assignment of patches to latent concepts, as in section 4.2 of the SR-LSR paper."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.validation import IndexArray, check_integer


def concept_map(codes: ArrayLike) -> IndexArray:
    """Return the concept of each patch: the index of the largest entry of its code.

    Parameters
    ----------
    codes : (..., n_components) array_like
        Codes from `SRLSR.transform`.

    Returns
    -------
    (...) ndarray of int
        Concept indices, or -1 where a code is all zeros.

    Examples
    --------
    >>> from skscene.latent import concept_map
    >>> concept_map([[0.1, 0.7], [0, 0]])
    array([ 1, -1])
    """
    values = np.asarray(codes)
    return np.where(values.any(axis=-1), values.argmax(axis=-1), -1)


def strongest_patches(codes: Sequence[ArrayLike], n_patches: int = 10) -> list[IndexArray]:
    """Return the patches of each concept that have the largest code values.

    Parameters
    ----------
    codes : sequence of (rows, cols, n_components) array_like
        Each image's codes from `SRLSR.transform`.
    n_patches : int, default=10
        The maximum number of patches per concept.

    Returns
    -------
    list of (n, 3) ndarray of int
        For each concept, the (image, row, col) indices of its patches, by decreasing code value.

    Examples
    --------
    >>> from skscene.latent import strongest_patches
    >>> strongest_patches([[[[0.2, 0], [0.9, 0.1]]]])[0]
    array([[0, 0, 1],
           [0, 0, 0]])
    """
    check_integer("n_patches", n_patches)
    grids = [np.asarray(grid) for grid in codes]
    indices_per_image = []
    for image_index, grid in enumerate(grids):
        grid_indices = np.argwhere(np.ones(grid.shape[:-1]))
        indices_per_image.append(np.insert(grid_indices, 0, image_index, axis=1))
    patch_indices = np.concatenate(indices_per_image)
    patch_codes = np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in grids])
    order = np.argsort(-patch_codes.max(axis=1), kind="stable")
    sorted_concepts = concept_map(patch_codes)[order]

    top_patches = []
    for concept in range(patch_codes.shape[1]):
        top_rows = order[sorted_concepts == concept][:n_patches]
        top_patches.append(patch_indices[top_rows])
    return top_patches
