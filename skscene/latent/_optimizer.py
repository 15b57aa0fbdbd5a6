"""Alternating minimization of Eq. 5 over the codes and the two linear maps."""

from typing import NamedTuple

import numpy as np

from skscene._core.validation import Float64Array, IndexArray
from skscene.latent._codes import LabelTerm, solve_codes
from skscene.latent._laplacians import Laplacians
from skscene.latent._patches import PatchMatrix
from skscene.latent._regression import PatchRegression

_CODE_TOL = 1e-4


class Penalties(NamedTuple):
    gamma_g: float
    gamma_z: float
    mu: float


class OptimizationResult(NamedTuple):
    theta: Float64Array
    b: Float64Array
    W: Float64Array
    q: Float64Array
    objective_history: list[float]
    converged: bool


class _LabelFit(NamedTuple):
    """The result of the W step."""

    W: Float64Array
    q: Float64Array
    loss: float  # the two terms of Eq. 5 that contain W


def solve_label_regression(
    M: Float64Array, Y: Float64Array, gamma_g: float
) -> tuple[Float64Array, Float64Array]:
    """Return W and q, the ridge regression of `Y` on the summed codes `M` (Eq. 10 and 11)."""
    centered = M - M.mean(axis=0)
    normal_matrix = centered.T @ centered + gamma_g * np.eye(M.shape[1])
    W = np.linalg.solve(normal_matrix, centered.T @ Y)
    q = (Y - M @ W).mean(axis=0)
    return W, q


def make_initial_codes(
    targets: IndexArray, n_classes: int, n_components: int, seed: int
) -> Float64Array:
    """Return an initial code for each image, which depends only on its class in `targets`.

    Each concept is a different mixture of the classes. All entries are positive, so that no concept
    starts inactive.
    """
    rng = np.random.default_rng(seed)
    class_codes = rng.random((n_classes, n_components)) ** 2
    if n_components >= n_classes:
        class_codes[:, :n_classes] = np.eye(n_classes)
    return 0.01 + class_codes[targets]


class AlternatingOptimizer:
    """Minimizer of Eq. 5. It precomputes what depends on neither the iteration nor `Penalties`."""

    def __init__(
        self,
        patches: PatchMatrix,
        laplacians: Laplacians,
        targets: IndexArray,
        n_classes: int,
        alphas: Float64Array,
        gamma_f: float,
        n_components: int,
        seed: int,
        workers: int | None,
    ) -> None:
        self.patches = patches
        self.laplacians = laplacians
        self.alphas = alphas
        self.gamma_f = gamma_f
        self.workers = workers
        self.regression = PatchRegression(patches, alphas, gamma_f, workers)
        self.Y = 2 * np.eye(n_classes)[targets] - 1
        self.sum_scales = patches.patch_counts.mean() / patches.patch_counts

        self.initial_codes = make_initial_codes(targets, n_classes, n_components, seed)
        codes = np.repeat(self.initial_codes, patches.patch_counts, axis=0)
        zero_theta = np.zeros((n_components, patches.features.shape[1]))
        theta, b = self.regression.solve_coefficients(codes, zero_theta, tol=1)
        self.initial_theta = theta
        self.initial_b = b
        self.initial_regression_loss = self.regression.compute_loss(theta, b, codes)
        self.initial_regression_loss += gamma_f * np.square(theta).sum()

    def _fit_labels(self, code_sums: Float64Array, gamma_g: float) -> _LabelFit:
        M = self.sum_scales[:, np.newaxis] * code_sums
        W, q = solve_label_regression(M, self.Y, gamma_g)
        loss = np.square(self.Y - M @ W - q).sum() + gamma_g * np.square(W).sum()
        return _LabelFit(W, q, loss)

    def minimize_objective(
        self, penalties: Penalties, max_iter: int, tol: float
    ) -> OptimizationResult:
        """Iterate until the objective's relative decrease is at most `tol`, or `max_iter` times."""
        gamma_g, gamma_z, mu = penalties
        initial_sums = self.initial_codes * self.patches.patch_counts[:, np.newaxis]

        def compute_initial_objective(scale: float) -> float:
            return (
                scale**2 * self.initial_regression_loss
                + scale * gamma_z * initial_sums.sum()
                + self._fit_labels(scale * initial_sums, gamma_g).loss
            )

        # The iterations change the overall scale of the codes slowly, so start at the best scale.
        scale = min(np.geomspace(1e-6, 10, 29), key=compute_initial_objective)
        previous_objective = compute_initial_objective(scale)
        codes = np.repeat(scale * self.initial_codes, self.patches.patch_counts, axis=0)
        theta = scale * self.initial_theta
        b = scale * self.initial_b
        label_fit = self._fit_labels(scale * initial_sums, gamma_g)
        predicted_codes = np.empty_like(codes)
        self.regression.compute_loss(theta, b, codes, predictions_out=predicted_codes)

        history: list[float] = []
        while True:
            code_sums, spatial_loss = solve_codes(
                self.patches,
                self.laplacians,
                predicted_codes,
                codes,
                self.alphas,
                gamma_z,
                mu,
                LabelTerm(self.Y, label_fit.W, label_fit.q, self.sum_scales),
                _CODE_TOL,
                self.workers,
            )
            theta, b = self.regression.solve_coefficients(codes, theta, tol)
            label_fit = self._fit_labels(code_sums, gamma_g)
            objective = (
                self.regression.compute_loss(theta, b, codes, predictions_out=predicted_codes)
                + label_fit.loss
                + self.gamma_f * np.square(theta).sum()
                + gamma_z * code_sums.sum()
                + spatial_loss
            )
            history.append(objective)
            converged = previous_objective - objective <= tol * objective
            if converged or len(history) == max_iter:
                return OptimizationResult(theta, b, label_fit.W, label_fit.q, history, converged)
            previous_objective = objective
