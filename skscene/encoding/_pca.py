"""Preprocessing of descriptors for a mixture: PCA and appended positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.parallel import run_chunks
from skscene._core.threads import one_blas_thread
from skscene._core.validation import (
    Float32Array,
    as_float32,
    check_finite,
    check_integer,
    check_number,
    make_nonfinite_error,
)
from skscene._kernels.dispatch import kernels
from skscene.encoding._assignment import as_descriptors
from skscene.encoding._positions import normalize_positions

_CHUNK_SIZE = 8192


@dataclass(frozen=True)
class Projection:
    """Principal components as NumPy arrays, named as in scikit-learn's PCA.

    Attributes
    ----------
    mean_ : (n_features,) ndarray of float32
        The mean descriptor.
    components_ : (n_components, n_features) ndarray of float32
        The principal axes, in order of decreasing variance.

    Examples
    --------
    >>> from skscene.encoding import learn_pca
    >>> learn_pca([[0, 1], [2, 1]], 1).components_
    array([[1., 0.]], dtype=float32)
    """

    tag: ClassVar = "projection"

    mean_: Float32Array
    components_: Float32Array


def learn_pca(descriptors: ArrayLike, n_components: int) -> Projection:
    """Find the principal components of a sample of descriptors.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        The sample.
    n_components : int
        The number of components, at most the number of features and of descriptors.

    Returns
    -------
    Projection
        The fitted projection, for `reduce_descriptors`.

    See Also
    --------
    reduce_descriptors : Apply the projection.

    Examples
    --------
    >>> from skscene.encoding import learn_pca
    >>> learn_pca([[0, 1], [2, 1]], 1).mean_
    array([1., 1.], dtype=float32)
    """
    from sklearn.decomposition import PCA  # deferred: prediction does not import scikit-learn

    points = as_descriptors(descriptors)
    points = points.reshape(-1, points.shape[-1])
    check_finite("descriptors", points)
    check_integer("n_components", n_components, maximum=min(points.shape))
    mean = points.mean(axis=0, dtype=np.float64).astype(np.float32)
    centered = points - mean
    if not centered.any():
        return Projection(mean, np.eye(n_components, len(mean), dtype=np.float32))
    with one_blas_thread:
        pca = PCA(n_components, svd_solver="covariance_eigh").fit(centered)
    return Projection(mean, as_float32("components", pca.components_))


def _project_points(points: Float32Array, pca: Any, out: Float32Array, workers: int | None) -> None:
    """Write the projection of `points` onto the components of `pca` to `out`."""
    mean = as_float32("pca", pca.mean_)
    components = as_float32("pca", pca.components_)
    if components.shape[1:] != mean.shape:
        raise ValueError(
            f"pca.components_ has shape {components.shape} and pca.mean_ has shape {mean.shape}; "
            "expected (n_components, n_features) and (n_features,)"
        )
    if getattr(pca, "whiten", False):
        components = as_float32("pca", components / np.sqrt(pca.explained_variance_)[:, None])

    def project_chunk(chunk: slice) -> bool:
        return kernels.projection.project_points(points[chunk], mean, components, out[chunk])

    is_chunk_finite = run_chunks(project_chunk, len(points), _CHUNK_SIZE, workers)
    if not all(is_chunk_finite):
        raise make_nonfinite_error("descriptors")


def reduce_descriptors(
    descriptors: ArrayLike,
    pca: Any = None,
    *,
    position_weight: float = 0,
    positions: ArrayLike | None = None,
    image_shape: Sequence[float] | None = None,
    workers: int | None = None,
) -> Float32Array:
    """Project descriptors onto principal components, and append their positions.

    Parameters
    ----------
    descriptors : (..., n_features) array_like
        A grid that covers the image uniformly, or descriptors at `positions`.
    pca : Projection or sklearn.decomposition.PCA, default=None
        The projection. None leaves the descriptors unchanged.
    position_weight : float, default=0
        If positive, append each (row, col), scaled to a range of this width and centered on 0.
    positions : (..., 2) array_like, default=None
        The (row, col) of each descriptor, if the descriptors do not form a grid.
    image_shape : tuple, default=None
        As in `spm_encode`.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    (..., n_components [+ 2]) ndarray of float32
        The input of `learn_gmm` and `fisher_encode`.

    See Also
    --------
    learn_pca : Learn the projection.

    Examples
    --------
    >>> from skscene.encoding import reduce_descriptors
    >>> reduce_descriptors([[[7], [8]]], position_weight=1)
    array([[[ 7.  ,  0.  , -0.25],
            [ 8.  ,  0.  ,  0.25]]], dtype=float32)
    """
    check_number("position_weight", position_weight, zero_allowed=True)
    values = as_descriptors(descriptors, None if pca is None else len(pca.mean_))
    leading_shape = values.shape[:-1]
    points = values.reshape(-1, values.shape[-1])
    n_components = points.shape[1] if pca is None else len(pca.components_)
    n_outputs = n_components + 2 if position_weight else n_components
    reduced = np.empty((len(points), n_outputs), np.float32)
    if pca is None:
        reduced[:, :n_components] = points
    else:
        _project_points(points, pca, reduced[:, :n_components], workers)
    if position_weight:
        fractions = normalize_positions(leading_shape, positions, image_shape, offset=0.5)
        reduced[:, n_components:] = position_weight * (fractions - 0.5)
    return reduced.reshape(*leading_shape, n_outputs)
