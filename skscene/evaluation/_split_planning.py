"""Drawing splits that keep near-duplicates together, and validating given splits."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.validation import IndexArray, Seed
from skscene._core.warnings import EvaluationWarning, warn
from skscene.evaluation._splits import Split, fold_splits, per_class_splits
from skscene.search._duplicates import select_holdout_groups

_MAX_AUTOMATIC_TRAIN_SIZE = 100  # images a class
_MAX_LISTED_CLASSES = 3


class SplitRule(NamedTuple):
    n_splits: int
    n_train: int | str | None = None  # images a class, "auto", or None for folds
    rng: Seed = 0


class DrawnSplits(NamedTuple):
    splits: list[Split]
    description: str
    groups: NDArray[Any] | None  # that no split divides


def _draw_per_class(labels: NDArray[Any], rule: SplitRule, groups: Any) -> DrawnSplits:
    n_train: Any = rule.n_train
    if n_train == "auto":
        _, class_sizes = np.unique(labels, return_counts=True)
        n_train = int(np.clip(class_sizes.min() // 2, 1, _MAX_AUTOMATIC_TRAIN_SIZE))
    splits = per_class_splits(labels, n_train, rule.n_splits, groups=groups, rng=rule.rng)
    return DrawnSplits(splits, f"{n_train} training images a class", groups)


def _draw_one_per_burst(labels: NDArray[Any], rule: SplitRule, groups: IndexArray) -> DrawnSplits:
    """Train on one frame of each burst, since its other frames add no information."""
    _, targets = np.unique(labels, return_inverse=True)
    _, first_frames = np.unique([groups, targets], axis=1, return_index=True)
    first_frames = np.sort(first_frames)
    frame_splits, description, _ = _draw_per_class(labels[first_frames], rule, groups[first_frames])
    splits = []
    for train, test in frame_splits:
        is_test = np.isin(groups, groups[first_frames[test]])
        splits.append(Split(first_frames[train], np.flatnonzero(is_test)))
    return DrawnSplits(splits, description, groups)


def _check_testable_classes(labels: NDArray[Any], groups: IndexArray) -> None:
    classes, targets = np.unique(labels, return_inverse=True)
    group_targets, _ = np.unique([targets, groups], axis=1)
    group_counts = np.bincount(group_targets)
    if group_counts.max() == 1:
        raise ValueError(
            f"the images of each of the {len(classes)} classes are near-duplicates of one another, "
            "so nothing can be held out to test; add other images, or specify groups"
        )
    untestable = classes[(group_counts == 1) & (np.bincount(targets) > 1)].tolist()
    if untestable:
        warn(
            f"classes of near-duplicates alone cannot be tested, such as {untestable[0]!r}",
            EvaluationWarning,
        )


def draw_splits(
    labels: NDArray[Any], rule: SplitRule, groups: Any, duplicates: IndexArray
) -> DrawnSplits:
    """Draw splits that keep `groups` whole, or without them, the groups of `duplicates`."""
    has_bursts = False
    if groups is None:
        _, targets = np.unique(labels, return_inverse=True)
        groups = select_holdout_groups(duplicates, targets)
        has_bursts = groups.max() + 1 < len(groups)
    if rule.n_train is None:
        if has_bursts:
            _check_testable_classes(labels, groups)
        splits = fold_splits(labels, rule.n_splits, groups=groups, rng=rule.rng)
        return DrawnSplits(splits, f"{len(splits)} folds", groups)
    if not has_bursts:
        return _draw_per_class(labels, rule, groups)
    # `n_train` has priority: if it can only be met by dividing bursts, the leaks are reported.
    with suppress(ValueError):
        return _draw_one_per_burst(labels, rule, groups)
    with suppress(ValueError):
        return _draw_per_class(labels, rule, groups)
    return _draw_per_class(labels, rule, None)


def _format_classes(classes: NDArray[Any]) -> str:
    names = ", ".join(map(repr, classes[:_MAX_LISTED_CLASSES].tolist()))
    return f"{names}, ..." if len(classes) > _MAX_LISTED_CLASSES else names


def parse_split_indices(subset: ArrayLike, n_images: int) -> IndexArray:
    """Return one subset of a predefined split as non-negative indices."""
    indices = np.asarray(subset)
    if indices.size and indices.dtype.kind not in "iu":
        raise ValueError(
            f"splits must contain indices of the {n_images} images, got an array of {indices.dtype}"
        )
    out_of_range = indices[(indices < -n_images) | (indices >= n_images)]
    if len(out_of_range):
        raise ValueError(
            f"splits must contain indices of the {n_images} images, got {out_of_range[0]}"
        )
    return indices.astype(np.intp) % n_images


def check_split(split: Split, labels: NDArray[Any], groups: NDArray[Any] | None) -> None:
    """Raise ValueError if `split` is empty, overlaps, or tests no class that it trains."""
    train, test = split
    if len(train) == 0 or len(test) == 0:
        raise ValueError(
            f"a split has {len(train)} training and {len(test)} test images, but needs some of each"
        )
    if groups is None:
        unit, overlap = "image", np.intersect1d(train, test)
    else:
        unit, overlap = "group", np.intersect1d(groups[train], groups[test])
    if len(overlap):
        raise ValueError(
            f"the {unit} {overlap.tolist()[0]!r} is on both sides of a split, which inflates "
            "the scores"
        )
    train_classes, test_classes = np.unique(labels[train]), np.unique(labels[test])
    if not np.isin(test_classes, train_classes).any():
        raise ValueError(
            f"no test class ({_format_classes(test_classes)}) is among the training classes "
            f"({_format_classes(train_classes)}); use the same labels in both, or split the "
            "training images alone"
        )


def warn_of_untrained_classes(split: Split, labels: NDArray[Any]) -> None:
    untrained = np.setdiff1d(labels[split.test], labels[split.train])
    if len(untrained):
        warn(
            f"test classes with no training image will score 0: {_format_classes(untrained)}",
            EvaluationWarning,
        )
