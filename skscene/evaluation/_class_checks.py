"""Class-level findings: pairs that are confused, and attributes that are confounders."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import confusion_matrix

from skscene._core.validation import IndexArray
from skscene._vectorize.inspection import ImageStatistics

_MIN_CLASS_SIZE = 5
_MIN_CONFUSED_FRACTION = 0.25  # the mean of both directions; two names of one class give about 0.5
_MIN_RANGE_GAP = 0.1  # between two classes' ranges, as a log ratio


class Confusion(NamedTuple):
    """Two classes that are often predicted as each other.

    Attributes
    ----------
    labels : tuple
        The two classes.
    shares : (float, float)
        The fraction of each one's images that is predicted as the other.

    Examples
    --------
    >>> from skscene import datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> labels[:32:2] = ["wall"] * 16  # half of the bricks
    >>> evaluation.audit(images, labels).confused_classes[0].labels
    ('brick', 'wall')
    """

    labels: tuple[Any, Any]
    shares: tuple[float, float]


class Giveaway(NamedTuple):
    """A confounder: a class whose files differ from most others in size, shape or color mode.

    A model may then learn the source of the files instead of their content.

    Attributes
    ----------
    label : str or number
        The class.
    trait : {"size", "shape", "color"}
        The attribute that differs.
    typical : str
        The class's median value, in words.
    others : str
        That of the classes that it differs from.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene import datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> images[:32] = [np.dstack([brick, brick // 2, brick // 2]) for brick in images[:32]]
    >>> evaluation.audit(images, labels).giveaways
    [Giveaway(label='brick', trait='color', typical='color', others='gray')]
    """

    label: Any
    trait: str
    typical: str
    others: str


def find_confused_classes(
    classes: list[Any], y_true: IndexArray, y_pred: IndexArray
) -> list[Confusion]:
    """List the pairs of classes that are often predicted as each other, most confused first."""
    if len(y_true) == 0:
        return []
    counts = confusion_matrix(y_true, y_pred, labels=np.arange(len(classes)))
    class_sizes = counts.sum(axis=1, keepdims=True)
    fractions = counts / np.maximum(class_sizes, 1)
    has_min_size = np.minimum(class_sizes, class_sizes.T) >= _MIN_CLASS_SIZE
    mutual = np.triu(fractions + fractions.T, 1) / 2 * has_min_size
    pairs = np.argwhere(mutual >= _MIN_CONFUSED_FRACTION)
    return [
        Confusion((classes[a], classes[b]), (float(fractions[a, b]), float(fractions[b, a])))
        for a, b in sorted(pairs, key=lambda pair: -mutual[tuple(pair)])
    ]


class _Attribute(NamedTuple):
    measure: Callable[[ImageStatistics], float]
    describe: Callable[[ImageStatistics], str]


def _describe_size(image: ImageStatistics) -> str:
    width = math.sqrt(image.area * image.aspect_ratio)
    return f"about {round(width)} × {round(image.area / width)} pixels"


_ATTRIBUTES = {
    "size": _Attribute(lambda image: math.log(image.area) / 2, _describe_size),
    "shape": _Attribute(
        lambda image: math.log(image.aspect_ratio),
        lambda image: f"{image.aspect_ratio:.2f} times as wide as high",
    ),
    "color": _Attribute(
        lambda image: image.is_colored, lambda image: "color" if image.is_colored else "gray"
    ),
}


def _describe_median(attribute: _Attribute, images: Sequence[ImageStatistics]) -> str:
    return attribute.describe(sorted(images, key=attribute.measure)[len(images) // 2])


def find_confounders(
    classes: list[Any], targets: IndexArray, statistics: Sequence[ImageStatistics]
) -> list[Giveaway]:
    """List the classes whose range of an attribute is disjoint from those of most other classes."""
    large_classes = np.flatnonzero(np.bincount(targets) >= _MIN_CLASS_SIZE)
    if len(large_classes) < 2:
        return []

    def select_images(class_indices: Any) -> list[ImageStatistics]:
        return list(itertools.compress(statistics, np.isin(targets, class_indices)))

    confounders = []
    for name, attribute in _ATTRIBUTES.items():
        values = np.array(list(map(attribute.measure, statistics)), float)
        values_by_class = [values[targets == target] for target in large_classes]
        low = np.array([np.percentile(row, 15, method="lower") for row in values_by_class])
        high = np.array([np.percentile(row, 85, method="higher") for row in values_by_class])
        exceeds = low[:, np.newaxis] > high + _MIN_RANGE_GAP
        for target, is_above, is_below in zip(large_classes, exceeds, exceeds.T, strict=True):
            if 2 * (is_above | is_below).sum() < len(large_classes):
                continue
            others = large_classes[is_above if is_above.sum() > is_below.sum() else is_below]
            class_value = _describe_median(attribute, select_images(target))
            other_value = _describe_median(attribute, select_images(others))
            confounders.append(Giveaway(classes[target], name, class_value, other_value))
    return confounders
