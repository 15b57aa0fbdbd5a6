"""k-medians as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from skscene._core.parallel import count_threads
from skscene._core.validation import Float32Array, Float64Array, Seed, check_integer
from skscene.encoding._assignment import Assignment, WordIndices, assign_with_distances
from skscene.encoding._vocabulary import cluster_descriptors


class KMedians(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Cluster by L1 distance, with the median of each coordinate as a center.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    max_iter : int, default=12
        The maximum number of iterations.
    tol : float, default=0.0001
        Stop when an iteration decreases the objective by less than this fraction.
    random_state : int or numpy.random.RandomState, default=None
        The seed of the k-means++ initialization.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.

    Attributes
    ----------
    cluster_centers_ : (n_clusters, n_features) ndarray of float32
        The medians.
    labels_ : (n_samples,) ndarray of int32
        The cluster of each training sample.
    inertia_ : float
        The sum of the training samples' L1 distances to their centers.
    n_iter_ : int
        The number of iterations run.

    See Also
    --------
    learn_vocabulary : The same clustering as a function.

    Examples
    --------
    >>> from skscene.encoding import KMedians
    >>> KMedians(2, random_state=0).fit([[0], [1], [2], [50], [51]]).inertia_
    3.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        max_iter: int = 12,
        tol: float = 1e-4,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Cluster the points.

        Parameters
        ----------
        X : (n_samples, n_features) array_like
            The points.
        y : None, default=None
            Not used.

        Returns
        -------
        self
            The fitted estimator.
        """
        points = validate_data(self, X, dtype=np.float32, order="C")
        if len(points) < check_integer("n_clusters", self.n_clusters):
            raise ValueError(f"n_samples={len(points)} must be >= n_clusters={self.n_clusters}")
        clustering = cluster_descriptors(
            points,
            self.n_clusters,
            metric="l1",
            max_iter=self.max_iter,
            tol=self.tol,
            rng=self.random_state,
            workers=count_threads(self.n_jobs, "n_jobs"),
        )
        self.cluster_centers_ = clustering.centers
        self.labels_ = clustering.labels
        self.inertia_ = clustering.objective
        self.n_iter_ = clustering.n_iter
        self._n_features_out = self.n_clusters
        return self

    def _validate_points(self, X: ArrayLike) -> Float32Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float32, order="C", reset=False)

    def _assign_points(self, X: ArrayLike) -> Assignment:
        points = self._validate_points(X)
        return assign_with_distances(points, self.cluster_centers_, "l1", self.n_jobs)

    def predict(self, X: ArrayLike) -> WordIndices:
        """Assign points to clusters.

        Parameters
        ----------
        X : (n_samples, n_features) array_like
            The points.

        Returns
        -------
        (n_samples,) ndarray of int
            The index of the nearest center of each point.
        """
        return self._assign_points(X).labels

    def transform(self, X: ArrayLike) -> Float64Array:
        """Compute the distances to the centers.

        Parameters
        ----------
        X : (n_samples, n_features) array_like
            The points.

        Returns
        -------
        (n_samples, n_clusters) ndarray
            The L1 distance from each point to each center.
        """
        return cdist(self._validate_points(X), self.cluster_centers_, "cityblock")

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Compute the negated k-medians objective of the points.

        Parameters
        ----------
        X : (n_samples, n_features) array_like
            The points.
        y : None, default=None
            Not used.

        Returns
        -------
        float
            The negated sum of the L1 distances from each point to its nearest center.
        """
        return -float(self._assign_points(X).distances.sum())
