"""SR-LSR as a scikit-learn estimator."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from skscene._core.parallel import count_threads
from skscene._core.threads import one_blas_thread
from skscene._core.validation import (
    Float64Array,
    IndexArray,
    Seed,
    check_integer,
    check_number,
    check_weights,
    draw_seed,
)
from skscene.latent._codes import label_free_codes
from skscene.latent._laplacians import Laplacians, build_laplacians, is_single_matrix
from skscene.latent._optimizer import AlternatingOptimizer, Penalties
from skscene.latent._patches import PatchMatrix


class TrainingSet(NamedTuple):
    """The validated arguments of `SRLSR.fit`."""

    patches: PatchMatrix
    laplacians: Laplacians
    classes: NDArray[Any]
    targets: IndexArray  # indices into classes
    weights: Float64Array

    def select_images(self, image_indices: IndexArray) -> "TrainingSet":
        return TrainingSet(
            self.patches.select_images(image_indices),
            self.laplacians.select_images(image_indices),
            self.classes,
            self.targets[image_indices],
            self.weights[image_indices],
        )


class SRLSR(ClassifierMixin, BaseEstimator):
    """Spatially regularized latent semantic representation [1]_.

    Each patch has a non-negative code of `n_components` concepts. The codes are learned so that a
    linear map predicts them from the patch's features, their sum predicts the image's label, and
    neighboring patches have similar codes (Eq. 5).

    Parameters
    ----------
    n_components : int, default=20
        The number of concepts, m.
    alpha : float, default=1.0
        The weight α of the error in predicting the codes from the features.
    gamma_f : float, default=0.5
        The ridge penalty on `theta_`.
    gamma_g : float, default=0.5
        The ridge penalty on `W_`.
    gamma_z : float, default=0.005
        The L1 penalty on the codes.
    mu : float, default=0.1
        The weight of the spatial smoothness term. 0 gives the paper's LSR.
    max_iter : int, default=100
        The maximum number of iterations.
    tol : float, default=0.01
        Stop when an iteration lowers the objective by less than this fraction. The objective keeps
        decreasing slowly for hundreds of iterations, which does not improve the accuracy.
    random_state : int or numpy.random.RandomState, default=None
        The seed of the initial codes.
    n_jobs : int, default=None
        The number of threads; -1 uses every core. It does not affect the result.
    connectivity : {4, 8}, default=4
        The number of neighbors of a patch in a grid; 8 includes the diagonal neighbors.

    Attributes
    ----------
    classes_ : (k,) ndarray
        The class labels.
    theta_ : (m, d) ndarray
        The linear map Θ from features to codes.
    b_ : (m,) ndarray
        The bias of `theta_`.
    W_ : (m, k) ndarray
        The linear map from summed codes to class scores.
    q_ : (k,) ndarray
        The bias of `W_`.
    mean_patches_ : float
        The mean number of patches per training image. The summed codes of every image are scaled
        to this number of patches.
    objective_ : (n_iterations,) ndarray
        The value of Eq. 5 after each iteration. It never increases.
    n_iter_ : int
        The number of iterations run.

    See Also
    --------
    search_penalties : Select the penalties by cross-validation.
    label_free_codes : Solve for codes without labels.

    Notes
    -----
    Eq. 18 is linear in the mean of an image's features, so `predict` cannot outperform a linear
    classifier on that mean. The codes from `transform` also retain the location of each concept.

    References
    ----------
    .. [1] X. Li and Y. Guo, "Latent Semantic Representation Learning for Scene Classification",
       ICML 2014.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.latent import SRLSR
    >>> y = np.arange(20) % 2
    >>> X = np.random.default_rng(0).random((20, 4, 4, 6)) + np.eye(6)[y, None, None]
    >>> model = SRLSR(n_components=3, random_state=0).fit(X, y)
    >>> model.predict(X[:4]), model.transform(X[:4]).shape
    (array([0, 1, 0, 1]), (4, 4, 4, 3))
    """

    def __init__(
        self,
        n_components: int = 20,
        alpha: float = 1.0,
        gamma_f: float = 0.5,
        gamma_g: float = 0.5,
        gamma_z: float = 0.005,
        mu: float = 0.1,
        max_iter: int = 100,
        tol: float = 1e-2,
        random_state: Seed = None,
        n_jobs: int | None = None,
        *,
        connectivity: int = 4,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.gamma_f = gamma_f
        self.gamma_g = gamma_g
        self.gamma_z = gamma_z
        self.mu = mu
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.connectivity = connectivity

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def _make_training_set(
        self, X: Any, y: ArrayLike, sample_weight: Any, adjacency: Any
    ) -> TrainingSet:
        patches = PatchMatrix.from_features(X)
        labels = column_or_1d(y)
        if len(labels) != len(patches):
            raise ValueError(f"X has {len(patches)} images, but y has {len(labels)} labels")
        check_classification_targets(labels)
        classes, targets = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y contains only one class, {classes[0]}; at least 2 are required")
        laplacians = build_laplacians(
            patches.grid_shapes, adjacency, self.connectivity, require_neighbors=self.mu != 0
        )
        weights = check_weights("sample_weight", sample_weight, len(patches))
        return TrainingSet(patches, laplacians, classes, targets, weights)

    def _make_optimizer(self, data: TrainingSet) -> AlternatingOptimizer:
        return AlternatingOptimizer(
            data.patches,
            data.laplacians,
            data.targets,
            n_classes=len(data.classes),
            alphas=check_number("alpha", self.alpha) * data.weights,
            gamma_f=check_number("gamma_f", self.gamma_f),
            n_components=check_integer("n_components", self.n_components),
            seed=draw_seed(self.random_state),
            workers=count_threads(self.n_jobs, "n_jobs"),
        )

    def _run_optimizer(self, optimizer: AlternatingOptimizer, classes: NDArray[Any]) -> bool:
        """Set the fitted attributes, and return whether `optimizer` converged."""
        penalties = Penalties(
            check_number("gamma_g", self.gamma_g),
            check_number("gamma_z", self.gamma_z, zero_allowed=True),
            check_number("mu", self.mu, zero_allowed=True),
        )
        result = optimizer.minimize_objective(
            penalties,
            check_integer("max_iter", self.max_iter),
            check_number("tol", self.tol, zero_allowed=True),
        )
        self.theta_ = result.theta
        self.b_ = result.b
        self.W_ = result.W
        self.q_ = result.q
        self.objective_ = np.array(result.objective_history)
        self.n_iter_ = len(result.objective_history)
        self.classes_ = classes
        self.n_features_in_ = self.theta_.shape[1]
        self.mean_patches_ = float(optimizer.patches.patch_counts.mean())
        return result.converged

    @one_blas_thread
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, adjacency: Any = None
    ) -> Self:
        """Fit the model by minimizing Eq. 5.

        Parameters
        ----------
        X : (t, rows, cols, d) array_like, or list
            The patch features. A list contains a (rows, cols, d) grid of any size per image, or a
            (patches, d) matrix if `adjacency` is set. SciPy sparse arrays are accepted in all of
            these formats, and are not densified.
        y : (t,) array_like
            The labels.
        sample_weight : (t,) array_like, default=None
            A multiplier of α for each image.
        adjacency : matrix or list of matrices, default=None
            Symmetric, non-negative edge weights between the patches (in row-major order), dense or
            sparse: one matrix for all images, or one per image. By default, neighbors in the grid
            are connected. A matrix for all images also becomes the default in `transform`.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = self._make_training_set(X, y, sample_weight, adjacency)
        is_shared = adjacency is not None and is_single_matrix(adjacency)
        self._shared_adjacency = adjacency if is_shared else None
        converged = self._run_optimizer(self._make_optimizer(data), data.classes)
        if not converged:
            warnings.warn(
                f"SRLSR did not converge to tol={self.tol} in max_iter={self.max_iter} iterations; "
                "increase tol or max_iter",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @one_blas_thread
    def _compute_scores(self, X: Any) -> Float64Array:
        check_is_fitted(self)
        patches = PatchMatrix.from_features(X)
        mean_codes = patches.project_features(self.theta_, self.b_, average_patches=True)
        return self.mean_patches_ * mean_codes @ self.W_ + self.q_

    def decision_function(self, X: Any) -> Float64Array:
        """Score each image for each class, as in section 3.4 of the paper.

        Parameters
        ----------
        X : (t, rows, cols, d) array_like, or list
            The patch features, as in `fit`.

        Returns
        -------
        (t, n_classes) or (t,) ndarray
            The scores. With two classes, only the score of ``classes_[1]``.
        """
        scores = self._compute_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class of each image by Eq. 18.

        Parameters
        ----------
        X : (t, rows, cols, d) array_like, or list
            The patch features, as in `fit`.

        Returns
        -------
        (t,) ndarray
            The class with the highest score.
        """
        class_indices = self._compute_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept the setting that ``Pipeline.set_output`` passes to every step.

        Parameters
        ----------
        transform : str, default=None
            Ignored: `transform` returns one grid per image, which a data frame cannot represent.

        Returns
        -------
        self
            The estimator.
        """
        return self

    def transform(self, X: Any, adjacency: Any = None) -> Any:
        """Return label-free codes: the minimizers of Eq. 13 without its label term.

        Parameters
        ----------
        X : (t, rows, cols, d) array_like, or list
            As in `fit`.
        adjacency : matrix or list of matrices, default=None
            As in `fit`.

        Returns
        -------
        (t, rows, cols, m) ndarray, or list
            A grid of codes for each image; a list if `X` is a list.
        """
        check_is_fitted(self)
        if adjacency is None:
            adjacency = getattr(self, "_shared_adjacency", None)
        codes = label_free_codes(
            X,
            self.theta_,
            self.b_,
            alpha=self.alpha,
            gamma_z=self.gamma_z,
            mu=self.mu,
            connectivity=self.connectivity,
            workers=count_threads(self.n_jobs, "n_jobs"),
            adjacency=adjacency,
        )
        is_array_input = getattr(X, "ndim", 0) > 1
        return np.array(codes) if is_array_input else codes
