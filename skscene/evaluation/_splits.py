"""Train/test splits of labelled images."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skscene._core.cross_validation import make_grouped_folds
from skscene._core.validation import (
    BoolArray,
    IndexArray,
    Seed,
    as_generator,
    check_integer,
    check_labels,
    draw_seed,
)

_MAX_ATTEMPTS = 20  # random group orders to try, since a group can span several classes


class Split(NamedTuple):
    """One train/test split of a collection. A list of splits can be passed as ``cv=``.

    Attributes
    ----------
    train : ndarray of int
        The indices of the training images.
    test : ndarray of int
        The indices of the test images.

    Examples
    --------
    >>> from skscene.evaluation import per_class_splits
    >>> per_class_splits(["a", "a", "b", "b"], 1, 1, rng=0)
    [Split(train=array([0, 2]), test=array([1, 3]))]
    """

    train: IndexArray
    test: IndexArray


def _encode_labels(
    labels: ArrayLike, groups: ArrayLike | None
) -> tuple[list[object], IndexArray, IndexArray]:
    """Return the sorted classes, and each image's class index and group index."""
    n_images = len(np.atleast_1d(labels))
    classes, targets = np.unique(check_labels("labels", labels, n_images), return_inverse=True)
    if groups is None:
        group_indices = np.arange(n_images)
    else:
        _, group_indices = np.unique(check_labels("groups", groups, n_images), return_inverse=True)
    return classes.tolist(), targets, group_indices


def _select_training_groups(
    targets: IndexArray, groups: IndexArray, group_order: IndexArray, n_train: int
) -> BoolArray:
    """Select groups greedily in `group_order`, and return the mask of their images.

    A group is selected if one of its classes has fewer than `n_train` selected images, and every
    class would retain a test image.
    """
    class_sizes = np.bincount(targets)
    if len(group_order) == len(targets):  # every group has one image, so sorting is sufficient
        group_ranks = np.argsort(group_order)
        image_order = np.lexsort((group_ranks[groups], targets))
        class_starts = np.cumsum(class_sizes) - class_sizes
        ranks_in_class = np.argsort(image_order) - class_starts[targets]
        return ranks_in_class < n_train

    group_boundaries = np.cumsum(np.bincount(groups))[:-1]
    group_targets = np.split(targets[np.argsort(groups)], group_boundaries)
    train_counts = np.zeros_like(class_sizes)
    is_selected = np.zeros(len(group_targets), bool)
    for group in group_order:
        if (train_counts[group_targets[group]] < n_train).any():
            group_counts = np.bincount(group_targets[group], minlength=len(class_sizes))
            updated_counts = train_counts + group_counts
            if (updated_counts < class_sizes).all():
                train_counts = updated_counts
                is_selected[group] = True
    return is_selected[groups]


def per_class_splits(
    labels: ArrayLike,
    n_train: int,
    n_splits: int = 10,
    *,
    groups: ArrayLike | None = None,
    rng: Seed = None,
) -> list[Split]:
    """Sample the same number of training images from each class, and test on the rest.

    Parameters
    ----------
    labels : array_like
        The class of each image.
    n_train : int
        The number of training images per class.
    n_splits : int, default=10
        The number of independent random splits.
    groups : array_like, default=None
        The specimen, location or burst of each image. A group that provides training images
        provides no test image, even if some of its images are then unused.
    rng : int or numpy.random.Generator, default=None
        The seed or generator for the sampling.

    Returns
    -------
    list of Split
        The splits.

    See Also
    --------
    evaluate : Train and test on splits.
    fold_splits : Folds for cross-validation.

    Examples
    --------
    >>> from skscene.evaluation import per_class_splits
    >>> [len(split.test) for split in per_class_splits([0] * 9 + [1] * 5, 3, 2)]
    [8, 8]
    """
    check_integer("n_train", n_train)
    classes, targets, group_indices = _encode_labels(labels, groups)
    class_sizes = np.bincount(targets)
    if class_sizes.min() <= n_train:
        raise ValueError(
            f"the class {classes[class_sizes.argmin()]!r} has {class_sizes.min()} images, too few "
            f"for n_train={n_train} and a test image; reduce n_train, or use folds"
        )
    generator = as_generator(rng)
    n_classes = len(classes)
    n_groups = group_indices.max() + 1

    def sample_split() -> Split:
        for _ in range(_MAX_ATTEMPTS):
            group_order = generator.permutation(n_groups)
            is_candidate = _select_training_groups(targets, group_indices, group_order, n_train)
            candidate_counts = np.bincount(targets[is_candidate], minlength=n_classes)
            if candidate_counts.min() >= n_train:
                candidates = generator.permutation(np.flatnonzero(is_candidate))
                train_by_class = [
                    candidates[targets[candidates] == target][:n_train]
                    for target in range(n_classes)
                ]
                return Split(np.sort(np.concatenate(train_by_class)), np.flatnonzero(~is_candidate))
        raise ValueError(
            f"the groups of the class {classes[candidate_counts.argmin()]!r} cannot provide "
            f"n_train={n_train} training images and a test group; reduce n_train, or use folds"
        )

    return [sample_split() for _ in range(check_integer("n_splits", n_splits))]


def fold_splits(
    labels: ArrayLike, n_folds: int = 5, *, groups: ArrayLike | None = None, rng: Seed = None
) -> list[Split]:
    """Make stratified cross-validation splits, each of which tests on one fold.

    Parameters
    ----------
    labels : array_like
        The class of each image.
    n_folds : int, default=5
        The number of folds. There are fewer if no class has that many images or groups.
    groups : array_like, default=None
        The specimen, location or burst of each image. No group is in both the training set and the
        test set of a split.
    rng : int or numpy.random.Generator, default=None
        The seed or generator for the assignment to folds.

    Returns
    -------
    list of Split
        Each image is tested once, unless its class would then have no training image.

    See Also
    --------
    evaluate : Train and test on splits.
    per_class_splits : Random splits with a fixed number of training images per class.

    Examples
    --------
    >>> from skscene.evaluation import fold_splits
    >>> [len(split.test) for split in fold_splits([0] * 9 + [1] * 3, 3)]
    [4, 4, 4]
    """
    check_integer("n_folds", n_folds, 2)
    classes, targets, group_indices = _encode_labels(labels, groups)
    test_masks = make_grouped_folds(targets, group_indices, draw_seed(rng), n_folds)
    if not test_masks:
        raise ValueError(
            f"none of the {len(classes)} classes in labels has two images or groups, "
            "so nothing can be held out to test"
        )
    return [Split(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in test_masks]
