"""The Z step: the codes of many images, by Eq. 12."""

from typing import Any, NamedTuple

import numpy as np

from skscene._core.parallel import map_in_order
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array, check_number
from skscene._kernels.dispatch import kernels
from skscene.latent._laplacians import Laplacians, build_laplacians
from skscene.latent._patches import PatchMatrix

_MAX_ITERATIONS = 2000
_LABEL_FREE_TOL = 1e-7


class LabelTerm(NamedTuple):
    """The constants of |y - s 1ᵀZW - q|². Image i has y = Y[i] and s = sum_scales[i]."""

    Y: Float64Array
    W: Float64Array
    q: Float64Array
    sum_scales: Float64Array


def solve_codes(
    patches: PatchMatrix,
    laplacians: Laplacians,
    predicted_codes: Float64Array,
    codes: Float64Array,
    alphas: Float64Array,
    gamma_z: float,
    mu: float,
    label_term: LabelTerm | None,
    tol: float,
    workers: int | None,
) -> tuple[Float64Array, float]:
    """Minimize Eq. 13, starting from `codes` and updating them in place.

    `predicted_codes` is the F of Eq. 2. Return each image's 1ᵀZ, and μ Σ tr(ZᵀLZ).
    """
    n_images = len(patches)
    n_components = codes.shape[1]
    patch_counts = patches.patch_counts
    code_sums = np.empty((n_images, n_components))
    spatial_losses = np.empty(n_images)
    curvatures = np.maximum(alphas + mu * laplacians.eigenvalue_bounds, 1e-6 * alphas.max())
    if label_term is None:
        coupling = None
        linear_terms = np.zeros((n_images, n_components))
        sum_scales = np.ones(n_images)
    else:
        coupling = label_term.W @ label_term.W.T
        linear_terms = (label_term.Y - label_term.q) @ label_term.W.T  # h in latent_codes.pyx
        sum_scales = label_term.sum_scales

    def solve_chunk(chunk: slice) -> None:
        solver = kernels.latent_codes.Solver(
            laplacians.values,
            laplacians.neighbor_indices,
            laplacians.row_starts,
            coupling,
            n_components,
            patch_counts[chunk].max(),
            gamma_z,
            mu,
            tol,
            _MAX_ITERATIONS,
        )
        solver.solve_codes(
            predicted_codes,
            codes,
            patches.starts[chunk.start : chunk.stop + 1],
            laplacians.first_rows[chunk],
            alphas[chunk],
            curvatures[chunk],
            sum_scales[chunk],
            linear_terms[chunk],
            code_sums[chunk],
            spatial_losses[chunk],
        )

    for _ in map_in_order(solve_chunk, patches.make_image_chunks(), workers):
        pass
    return code_sums, float(spatial_losses.sum())


@one_blas_thread
def label_free_codes(
    X: Any,
    theta: Float64Array,
    b: Float64Array,
    *,
    alpha: float = 1.0,
    gamma_z: float = 0.005,
    mu: float = 0.1,
    connectivity: int = 4,
    adjacency: Any = None,
    workers: int | None = None,
) -> list[Float64Array]:
    """Minimize Eq. 13 of the SR-LSR paper without its label term.

    This is equivalent to `SRLSR.transform`, but takes the fitted parameters as arrays.

    Parameters
    ----------
    X : array_like or list
        Patch features, as in `SRLSR.fit`.
    theta : (n_components, n_features) ndarray
        The linear map from features to codes.
    b : (n_components,) ndarray
        The bias of that map.
    alpha : float, default=1.0
        The weight α of the error in predicting the codes from the features.
    gamma_z : float, default=0.005
        The L1 penalty on the codes.
    mu : float, default=0.1
        The weight of the spatial smoothness term. 0 gives the paper's LSR.
    connectivity : {4, 8}, default=4
        The number of neighbors of a patch in a grid; 8 includes the diagonal neighbors.
    adjacency : matrix or list of matrices, default=None
        As in `SRLSR.fit`.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    list of (rows, cols, n_components) ndarray
        Each image's non-negative codes.

    See Also
    --------
    SRLSR : The estimator.
    search_penalties : Select the penalties by cross-validation.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.latent import label_free_codes
    >>> image = np.array([[[3.0], [0.0]]])
    >>> label_free_codes([image], np.ones((1, 1)), np.zeros(1), gamma_z=0, mu=1)[0].round(3)
    array([[[2.],
            [1.]]])
    """
    check_number("alpha", alpha)
    check_number("gamma_z", gamma_z, zero_allowed=True)
    check_number("mu", mu, zero_allowed=True)
    patches = PatchMatrix.from_features(X)
    laplacians = build_laplacians(
        patches.grid_shapes, adjacency, connectivity, require_neighbors=mu > 0
    )
    predicted_codes = np.ascontiguousarray(patches.project_features(theta, b), np.float64)
    codes = np.maximum(predicted_codes - gamma_z / (2 * alpha), 0)  # the minimizer for mu = 0
    if mu:
        alphas = np.full(len(patches), alpha, np.float64)
        solve_codes(
            patches,
            laplacians,
            predicted_codes,
            codes,
            alphas,
            gamma_z,
            mu,
            label_term=None,
            tol=_LABEL_FREE_TOL,
            workers=workers,
        )
    return patches.split_by_image(codes)
