"""Label encoding and prediction, common to KernelSVM and LinearSVM."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from skscene._core.validation import Float64Array, IndexArray, check_weights


class BaseOneVsRestSVM(ClassifierMixin, BaseEstimator, ABC):
    class_weight: Any

    def _encode_labels(
        self, y: NDArray[Any], sample_weight: Any
    ) -> tuple[IndexArray, Float64Array]:
        """Set `classes_`, and return the class index and the weight of each sample."""
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y contains only one class, {self.classes_[0]}; at least 2 are required"
            )
        sample_weights = check_weights("sample_weight", sample_weight, len(y))
        class_weights = check_weights(
            "class_weight", compute_sample_weight(self.class_weight, y), len(y)
        )
        weights = sample_weights * class_weights
        class_totals = np.bincount(targets, weights)
        # The solvers would drop a zero-weight class, which would shift the later score columns.
        if not class_totals.all():
            raise ValueError(
                "sample_weight or class_weight is zero for every sample of class "
                f"{self.classes_[class_totals.argmin()]}; remove that class from X and y"
            )
        return targets, weights

    @abstractmethod
    def _compute_scores(self, X: Any) -> Float64Array:
        """Return one column of scores per class; with two classes, only that of classes_[1]."""

    def decision_function(self, X: Any) -> Float64Array:
        """Score each sample for each class.

        Parameters
        ----------
        X : (n_samples, n_features) array_like or sparse matrix
            The samples.

        Returns
        -------
        (n_samples, n_classes) or (n_samples,) ndarray
            The scores. With two classes, only the score of ``classes_[1]``.
        """
        scores = self._compute_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class of each sample.

        Parameters
        ----------
        X : (n_samples, n_features) array_like or sparse matrix
            The samples.

        Returns
        -------
        (n_samples,) ndarray
            The class with the highest score.
        """
        scores = self.decision_function(X)
        is_binary = scores.ndim == 1
        class_indices = (scores > 0).astype(int) if is_binary else scores.argmax(axis=1)
        return self.classes_[class_indices]
