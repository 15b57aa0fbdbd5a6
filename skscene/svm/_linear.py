"""One-vs-rest linear SVMs, solved by liblinear."""

import threading
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.svm import LinearSVC
from sklearn.utils.validation import check_is_fitted, validate_data

from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array, Seed, check_number, draw_seed
from skscene.svm._base import BaseOneVsRestSVM
from skscene.svm._feature_maps import map_features

# liblinear's dual solvers use one global random generator, so calls must be serialized.
_LIBLINEAR_LOCK = threading.Lock()


class LinearSVM(BaseOneVsRestSVM):
    """Linear SVM for histograms, dense or sparse, with an optional kernel feature map.

    Parameters
    ----------
    C : float, default=10
        The cost of a margin error. The default suits rows of about unit length.
    feature_map : {"hellinger", "chi2", "intersection"}, default=None
        The map that is first applied to the rows; see `map_features`. Histograms that sum to 1
        need a feature map.
    class_weight : dict or "balanced", default=None
        A multiplier of `C` for the samples of each class.
    tol : float, default=0.001
        liblinear's stopping tolerance.
    max_iter : int, default=10000
        The maximum number of liblinear iterations.
    random_state : int or numpy.random.RandomState, default=0
        The seed of the order in which samples are visited.

    Attributes
    ----------
    classes_ : (n_classes,) ndarray
        The class labels.
    coef_ : (n_classes, n_mapped_features) ndarray
        The weights. With two classes, there is only one row.
    intercept_ : (n_classes,) ndarray
        The biases. With two classes, there is only one.
    n_iter_ : int
        The maximum number of iterations run for any class.

    See Also
    --------
    KernelSVM : An SVM on a Gram matrix.
    map_features : Approximate a kernel for a linear model.

    Examples
    --------
    >>> from skscene.svm import LinearSVM
    >>> svm = LinearSVM(feature_map="hellinger").fit([[0.9, 0.1], [0.2, 0.8]], ["sea", "wood"])
    >>> svm.predict([[0.7, 0.3]])
    array(['sea'], dtype='<U4')
    """

    def __init__(
        self,
        C: float = 10,
        *,
        feature_map: str | None = None,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        random_state: Seed = 0,
    ) -> None:
        self.C = C
        self.feature_map = feature_map
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.feature_map is not None
        return tags

    @one_blas_thread
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train a linear SVM for each class.

        Parameters
        ----------
        X : (n_samples, n_features) array_like or sparse matrix
            The samples.
        y : (n_samples,) array_like
            The labels.
        sample_weight : (n_samples,) array_like, default=None
            The weight of each sample. Samples with weight 0 are ignored.

        Returns
        -------
        self
            The fitted classifier.
        """
        check_number("C", self.C)
        X, labels = validate_data(self, X, y, accept_sparse="csr", accept_large_sparse=False)
        targets, weights = self._encode_labels(labels, sample_weight)
        seed = draw_seed(self.random_state)
        solver = LinearSVC(C=self.C, tol=self.tol, max_iter=self.max_iter, random_state=seed)
        mapped_features = map_features(X, self.feature_map)
        with _LIBLINEAR_LOCK:
            solver.fit(mapped_features, targets, sample_weight=weights)
        self.coef_ = solver.coef_
        self.intercept_ = solver.intercept_
        self.n_iter_ = solver.n_iter_
        return self

    @one_blas_thread
    def _compute_scores(self, X: Any) -> Float64Array:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return map_features(X, self.feature_map) @ self.coef_.T + self.intercept_
