"""Selection of a model's resize rule from the sizes of its training images."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import Float64Array
from skscene._core.warnings import ImageSizeWarning, warn
from skscene._preprocessing.preprocessor import ResizeRule

_AREA_TOLERANCE = 1.15  # the factor by which the range of training areas is widened
_MAX_AREA_RATIO = 1.4  # a larger ratio between two classes' median areas reveals the class
_MAX_THUMBNAIL_AREA = 100**2
# If a larger fraction of the classes are thumbnails, they determine the common size.
_MAX_THUMBNAIL_FRACTION = 1 / 3
_SHORT_AXIS_RATIO = 0.7  # height / sqrt(area) of a wide image
_MAX_LISTED_CLASSES = 5


class SizeSelection(NamedTuple):
    rule: ResizeRule
    selected_params: dict[str, Any]  # has "max_pixels" if the classes need a common area


def _format_classes(classes: NDArray[Any]) -> str:
    names = ", ".join(map(repr, classes[:_MAX_LISTED_CLASSES].tolist()))
    n_omitted = len(classes) - _MAX_LISTED_CLASSES
    return f"{names} and {n_omitted} more" if n_omitted > 0 else names


def _format_area(area: float) -> str:
    side_length = round(math.sqrt(area))
    return f"{side_length} × {side_length}"


def _select_area_range(rule: ResizeRule, areas: Float64Array, max_pixels: int) -> SizeSelection:
    """Return a rule that does not resize images within the range of `areas`."""
    low_area, median_area, high_area = np.percentile(areas, [2, 50, 98], method="nearest")
    min_area = max(1, low_area / _AREA_TOLERANCE)
    max_area = min(high_area * _AREA_TOLERANCE, max_pixels)
    trained_areas = int(min_area), round(median_area), round(max_area)
    return SizeSelection(replace(rule, trained_areas=trained_areas), {})


def _select_common_area(rule: ResizeRule, area: int, descriptor_min_size: int) -> SizeSelection:
    """Return a rule that resizes every image to approximately `area`."""
    # Enlarging to the rule's minimum side length would blur only the small images.
    short_axis_length = int(_SHORT_AXIS_RATIO * math.sqrt(area))
    min_side_length = max(descriptor_min_size, min(rule.min_side_length, short_axis_length))
    trained_areas = math.ceil(area / _AREA_TOLERANCE), area, area
    rule = replace(rule, min_side_length=min_side_length, trained_areas=trained_areas)
    if rule.square:
        rule = replace(rule, max_pixels=area)
    return SizeSelection(rule, {"max_pixels": area})


def select_image_size(
    rule: ResizeRule, areas: Float64Array, labels: NDArray[Any] | None, descriptor_min_size: int
) -> SizeSelection:
    """Adapt `rule` to the training images' `areas`, so that size does not reveal the class.

    Descriptors are sensitive to image size, so a model would otherwise learn it.
    `descriptor_min_size` is the minimum side length that the descriptors accept.
    """
    if rule.max_pixels is None:
        return SizeSelection(rule, {})
    areas = np.minimum(areas, rule.max_pixels)
    if labels is None:
        return _select_area_range(rule, areas, rule.max_pixels)
    classes, targets = np.unique(labels, return_inverse=True)
    median_areas = np.array([np.median(areas[targets == target]) for target in range(len(classes))])

    is_outlier = _MAX_AREA_RATIO * median_areas < np.median(median_areas)
    is_thumbnail = is_outlier & (median_areas < _MAX_THUMBNAIL_AREA)
    if 0 < is_thumbnail.mean() <= _MAX_THUMBNAIL_FRACTION:
        thumbnail_area = median_areas[is_thumbnail].min()
        warn(
            f"the images of {_format_classes(classes[is_thumbnail])} are thumbnails of about "
            f"{_format_area(thumbnail_area)} pixels. They are enlarged so that the other classes "
            "keep their resolution, but any small or blurred image may get that label. Use "
            f"larger images, or set max_pixels={thumbnail_area:.0f} to downscale all classes",
            ImageSizeWarning,
        )
        areas = areas[~is_thumbnail[targets]]
        classes = classes[~is_thumbnail]
        median_areas = median_areas[~is_thumbnail]

    common_area = median_areas.min()
    if median_areas.max() <= _MAX_AREA_RATIO * common_area:
        return _select_area_range(rule, areas, rule.max_pixels)
    is_small = _MAX_AREA_RATIO * median_areas < median_areas.max()
    warn(
        f"the images of {_format_classes(classes[is_small])} are smaller than those of the other "
        f"classes, so every image is resized to about {_format_area(common_area)} pixels; "
        "otherwise the model would learn the image size",
        ImageSizeWarning,
    )
    return _select_common_area(rule, round(common_area), descriptor_min_size)
