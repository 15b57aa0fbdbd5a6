"""The predictions of an evaluation, and the metrics that are computed from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix, recall_score

from skscene._core.validation import BoolArray, Float64Array, IndexArray

_Z_95 = 1.96  # the standard normal quantile of a two-sided 95 % interval
_N_CONFIDENCE_BINS = 15


def _compute_wilson_interval(proportion: float, n_samples: float) -> tuple[float, float]:
    """Compute the 95 % Wilson score interval of a `proportion` observed in `n_samples` trials."""
    center = n_samples * proportion + _Z_95**2 / 2
    half_width = _Z_95 * np.sqrt(n_samples * proportion * (1 - proportion) + _Z_95**2 / 4)
    denominator = n_samples + _Z_95**2
    lower = np.maximum((center - half_width) / denominator, 0)
    upper = np.minimum((center + half_width) / denominator, 1)
    return float(lower), float(upper)


def divide_or_nan(totals: NDArray[Any], counts: NDArray[Any]) -> Float64Array:
    return np.divide(totals, counts, out=np.full(np.shape(totals), np.nan), where=counts > 0)


@dataclass(frozen=True)
class SplitResult:
    """The predictions of one split. Classes are indices into `Evaluation.classes`.

    Attributes
    ----------
    test : (n,) ndarray of int
        The indices of the test images.
    truth, predicted : (n,) ndarray of int
        The true and the predicted class of each test image.
    confidence : (n,) ndarray
        The probability of each predicted class; NaN if the classifier has no probabilities.
    train_seconds, test_seconds : float
        The training and prediction times, including reading the files.
    leaked : (n,) ndarray of bool, optional
        Whether each test image has a near-duplicate among the training images.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.evaluation import SplitResult
    >>> y_true = np.array([0, 0, 1])
    >>> y_pred = np.array([0, 1, 1])
    >>> SplitResult(np.arange(3), y_true, y_pred, np.ones(3), 0, 0).accuracy
    0.75
    """

    test: IndexArray
    truth: IndexArray
    predicted: IndexArray
    confidence: Float64Array
    train_seconds: float
    test_seconds: float
    leaked: BoolArray | None = None

    def recalls(self, n_classes: int = 0) -> Float64Array:
        """Compute the recall of each class.

        Parameters
        ----------
        n_classes : int, default=0
            The minimum length of the result.

        Returns
        -------
        ndarray
            The fraction of each class's test images that are predicted correctly; NaN for a class
            with no test image.
        """
        labels = np.arange(max(n_classes, np.max(self.truth) + 1))
        return recall_score(
            self.truth, self.predicted, labels=labels, average=None, zero_division=np.nan
        )

    @cached_property
    def accuracy(self) -> float:
        """The mean per-class accuracy."""
        return float(np.nanmean(self.recalls()))


@dataclass(frozen=True)
class Evaluation:
    """The results of one classifier on every split, from `evaluate`.

    Attributes
    ----------
    classes : list
        The labels, sorted.
    splits : list of SplitResult
        Each split's predictions.
    class_sizes : list of int, optional
        The number of images of each class, including those that are never tested.
    duplicates : (n_images,) ndarray of int, optional
        Each image's group of near-duplicates, as from `skscene.find_duplicates`.
    groups : (n_images,) ndarray, optional
        The groups that no split divides, whether supplied by the user or detected.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.evaluation import Evaluation, SplitResult
    >>> split = SplitResult(np.arange(2), np.array([0, 1]), np.array([1, 1]), np.ones(2), 0, 0)
    >>> Evaluation(["sea", "wood"], [split]).confusion
    array([[0, 1],
           [0, 1]])
    """

    classes: list[Any]
    splits: list[SplitResult]
    class_sizes: list[int] | None = None
    duplicates: IndexArray | None = None
    groups: NDArray[Any] | None = None

    @property
    def accuracies(self) -> list[float]:
        """Each split's mean per-class accuracy."""
        return [split.accuracy for split in self.splits]

    @cached_property
    def per_class(self) -> Float64Array:
        """Each class's accuracy, averaged over the splits that test it; NaN if none does."""
        recalls = np.array([split.recalls(len(self.classes)) for split in self.splits])
        return divide_or_nan(np.nansum(recalls, axis=0), np.isfinite(recalls).sum(axis=0))

    @property
    def mean_accuracy(self) -> float:
        """The mean of `per_class`. If every split tests every class, also of `accuracies`."""
        return float(np.nanmean(self.per_class))

    @property
    def std_accuracy(self) -> float:
        """The sample standard deviation of `accuracies`; 0 for one split."""
        return float(np.std(self.accuracies, ddof=len(self.splits) > 1))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95 % confidence interval of `mean_accuracy`, for the sampling error of the test set.

        It is the Wilson score interval, with each group counted as one image. It excludes the
        variation that a different training set would cause.
        """
        sample_ids = self._concatenate_field("test")
        groups = self.duplicates if self.groups is None else self.groups
        if groups is not None:
            _, group_indices = np.unique(groups, return_inverse=True)
            sample_ids = group_indices[sample_ids]
        sample_classes, _ = np.unique([self._concatenate_field("truth"), sample_ids], axis=1)
        _, class_counts = np.unique(sample_classes, return_counts=True)
        # The classes have equal weight in the mean, so the smallest classes dominate its variance.
        n_effective = len(class_counts) ** 2 / (1 / class_counts).sum()
        return _compute_wilson_interval(self.mean_accuracy, n_effective)

    @property
    def n_duplicate_groups(self) -> int:
        """The number of groups of two or more near-duplicates."""
        if self.duplicates is None:
            return 0
        return int((np.bincount(self.duplicates) > 1).sum())

    @property
    def n_leaked(self) -> list[int]:
        """For each split, the number of test images with a near-duplicate in the training set."""
        return [0 if split.leaked is None else int(split.leaked.sum()) for split in self.splits]

    @cached_property
    def accuracy_without_leaks(self) -> float:
        """`mean_accuracy` on the test images that are not leaked; NaN if there are none."""
        filtered_splits = []
        for split in self.splits:
            rows = slice(None) if split.leaked is None else ~split.leaked
            y_true = split.truth[rows]
            y_pred = split.predicted[rows]
            if len(y_true):
                filtered_splits.append(replace(split, truth=y_true, predicted=y_pred))
        if not filtered_splits:
            return np.nan
        return Evaluation(self.classes, filtered_splits).mean_accuracy

    def _concatenate_field(self, name: str) -> NDArray[Any]:
        """Concatenate the `SplitResult` attribute `name` over all splits."""
        return np.concatenate([getattr(split, name) for split in self.splits])

    @cached_property
    def confusion(self) -> IndexArray:
        """The confusion matrix summed over all splits, with a row for each true class."""
        y_true = self._concatenate_field("truth")
        y_pred = self._concatenate_field("predicted")
        return confusion_matrix(y_true, y_pred, labels=np.arange(len(self.classes)))

    @property
    def calibration_error(self) -> float:
        """The expected calibration error, over 15 equal-width bins of confidence."""
        confidence = self._concatenate_field("confidence")
        if np.isnan(confidence).any():
            return np.nan
        is_correct = self._concatenate_field("truth") == self._concatenate_field("predicted")
        bins = np.minimum(confidence * _N_CONFIDENCE_BINS, _N_CONFIDENCE_BINS - 1).astype(int)
        bin_errors = np.bincount(bins, weights=confidence - is_correct)
        return float(np.abs(bin_errors).sum() / len(confidence))

    def worst_mistakes(self, count: int) -> list[tuple[int, Any, Any, float]]:
        """List the misclassified images in order of decreasing confidence.

        Parameters
        ----------
        count : int
            The maximum number of images to list.

        Returns
        -------
        list of tuple
            (image index, true label, predicted label, confidence), at most once per image.
        """
        image_indices = self._concatenate_field("test")
        y_true = self._concatenate_field("truth")
        y_pred = self._concatenate_field("predicted")
        confidence = self._concatenate_field("confidence")
        error_rows = np.flatnonzero(y_true != y_pred)
        error_rows = error_rows[np.argsort(-confidence[error_rows], kind="stable")]
        _, first_occurrences = np.unique(image_indices[error_rows], return_index=True)
        error_rows = error_rows[np.sort(first_occurrences)]
        return [
            (
                int(image_indices[row]),
                self.classes[y_true[row]],
                self.classes[y_pred[row]],
                float(confidence[row]),
            )
            for row in error_rows[:count]
        ]
