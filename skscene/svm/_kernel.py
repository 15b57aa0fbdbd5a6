"""One-vs-rest SVMs over one shared Gram matrix, solved by libsvm."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted, validate_data

from skscene._core.parallel import count_threads, make_chunks, map_in_order
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array, check_choice, check_number
from skscene.metrics._pairwise import HISTOGRAM_KERNELS, KERNELS, pairwise_kernel
from skscene.svm._base import BaseOneVsRestSVM

_PREDICT_CHUNK_ROWS = 1024


@functools.cache
def _is_support_reindexed() -> bool:
    """Return whether `SVC.support_` indexes only the samples with nonzero weight.

    scikit-learn does not specify this, so it is detected on a problem with three samples.
    """
    solver = SVC(kernel="precomputed", random_state=0)
    solver.fit(np.eye(3), [0, 0, 1], sample_weight=[0, 1, 1])
    return bool(solver.support_.max() == 1)


class KernelSVM(BaseOneVsRestSVM):
    """One-vs-rest kernel SVM for histograms. All classes use the same Gram matrix.

    Parameters
    ----------
    kernel : str or callable, default="intersection"
        A name from `skscene.metrics.pairwise_kernel`, "precomputed", or a function of two matrices.
    C : float, default=10
        The cost of a margin error. The default suits histograms that sum to 1.
    gamma : float, default=1.0
        The parameter of "exp-chi2".
    class_weight : dict or "balanced", default=None
        A multiplier of `C` for the samples of each class.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.

    Attributes
    ----------
    classes_ : (n_classes,) ndarray
        The class labels.
    support_ : (n_support,) ndarray of int
        The indices of the training samples that are support vectors of any class.
    support_vectors_ : (n_support, n_features) ndarray or sparse matrix
        The support vectors. Not set if `kernel` is "precomputed".
    dual_coef_ : (n_classes, n_support) ndarray
        The signed weights of the support vectors. With two classes, there is only one row.
    intercept_ : (n_classes,) ndarray
        The biases. With two classes, there is only one.

    See Also
    --------
    LinearSVM : A linear SVM, for many samples.
    map_features : Approximate a kernel for a linear model.

    Examples
    --------
    >>> from skscene.svm import KernelSVM
    >>> KernelSVM().fit([[0.9, 0.1], [0.2, 0.8]], ["sea", "wood"]).predict([[0.7, 0.3]])
    array(['sea'], dtype='<U4')
    """

    def __init__(
        self,
        kernel: str | Callable[[Any, Any], ArrayLike] = "intersection",
        C: float = 10,
        *,
        gamma: float = 1.0,
        class_weight: dict[Any, float] | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.input_tags.positive_only = self.kernel in HISTOGRAM_KERNELS
        return tags

    def _validate_input(self, *data: Any, reset: bool) -> Any:
        if self.kernel == "precomputed":
            return validate_data(self, *data, dtype=np.float64, order="C", reset=reset)
        return validate_data(
            self, *data, accept_sparse="csr", dtype=[np.float64, np.float32], reset=reset
        )

    def _compute_kernel(self, X: Any, Y: Any) -> Float64Array:
        if callable(self.kernel):
            return np.ascontiguousarray(self.kernel(X, X if Y is None else Y), np.float64)
        return pairwise_kernel(X, Y, kernel=self.kernel, gamma=self.gamma, workers=self.n_jobs)

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train an SVM for each class.

        Parameters
        ----------
        X : (n_samples, n_features) array_like or sparse matrix
            The samples, or their Gram matrix if `kernel` is "precomputed".
        y : (n_samples,) array_like
            The labels.
        sample_weight : (n_samples,) array_like, default=None
            The weight of each sample. Samples with weight 0 are ignored.

        Returns
        -------
        self
            The fitted classifier.
        """
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, (*KERNELS, "precomputed"))
        check_number("C", self.C)
        n_threads = count_threads(self.n_jobs, "n_jobs")
        X, labels = self._validate_input(X, y, reset=True)
        targets, weights = self._encode_labels(labels, sample_weight)
        gram = X if self.kernel == "precomputed" else self._compute_kernel(X, None)
        n_samples = len(targets)
        if gram.shape != (n_samples, n_samples):
            raise ValueError(
                f"the Gram matrix has shape {gram.shape}, but must be square with one row per "
                f"label in y: ({n_samples}, {n_samples})"
            )
        # Maps the values of SVC.support_ to rows of X.
        row_indices = np.flatnonzero(weights) if _is_support_reindexed() else np.arange(n_samples)

        def fit_binary_svm(class_index: int) -> tuple[Float64Array, float]:
            with config_context(assume_finite=True):  # avoids a scan of gram for each class
                solver = SVC(kernel="precomputed", C=self.C, random_state=0)
                solver.fit(gram, targets == class_index, sample_weight=weights)
            dual = np.zeros(n_samples)
            dual[row_indices[solver.support_]] = solver.dual_coef_[0]
            return dual, solver.intercept_[0]

        class_indices = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        solutions = map_in_order(fit_binary_svm, class_indices, n_threads)
        duals, intercepts = zip(*solutions, strict=True)
        self.support_ = np.flatnonzero(np.any(duals, axis=0))
        self.dual_coef_ = np.array([dual[self.support_] for dual in duals])
        self.intercept_ = np.array(intercepts)
        if self.kernel != "precomputed":
            self.support_vectors_ = X[self.support_]
        return self

    @one_blas_thread
    def _compute_scores(self, X: Any) -> Float64Array:
        check_is_fitted(self)
        X = self._validate_input(X, reset=False)
        scores = np.empty((X.shape[0], len(self.intercept_)))
        for rows in make_chunks(len(scores), _PREDICT_CHUNK_ROWS):
            if self.kernel == "precomputed":
                kernel_values = X[rows][:, self.support_]
            else:
                kernel_values = self._compute_kernel(X[rows], self.support_vectors_)
            scores[rows] = kernel_values @ self.dual_coef_.T + self.intercept_
        return scores
