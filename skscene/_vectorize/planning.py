"""Selecting the size, color mode and contrast rule from the statistics of the training images."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skscene._preprocessing.preprocessor import TARGET_STD, ContrastRule, Preprocessor
from skscene._preprocessing.size_selection import select_image_size
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.descriptors.custom import FunctionDescriptor, is_vector_output
from skscene._vectorize.inspection import ImageTable, make_initial_resize_rule
from skscene.io._geo._window_reader import find_common_pixel_size
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import Source

_CONTRAST_TOLERANCE = 1.15  # beyond the range of the training images
_MAX_FLAT_STD = 0.02
_MAX_LOW_CONTRAST_STD = 0.08  # of a collection that uses little of its type's range
_MIN_COLORED_FRACTION = 0.25  # of the images
_MAX_BAND_CELL_SIZE = 6  # pixels


class EncoderPlan(NamedTuple):
    """Everything about an encoder that is known before its vocabularies are learned."""

    config: EncoderConfig
    preprocessor: Preprocessor
    area: float  # of a prepared image of median size
    selected_params: dict[str, Any]


def _select_contrast_rule(
    stds: list[float], normalize_contrast: bool | str, read_options: ReadOptions
) -> ContrastRule | None:
    min_std, median_std, max_std = np.percentile(stds, [1, 50, 99], method="nearest").tolist()
    if normalize_contrast is False:
        if 1e-9 < median_std < _MAX_FLAT_STD and read_options.intensity_range is None:
            raise ValueError(
                f"the images are nearly flat (standard deviation {median_std:.2g} of full scale), "
                "as 12 bits in a 16-bit file are; set intensity_range=(black, white) or "
                "normalize_contrast=True"
            )
        return None
    if normalize_contrast is True or median_std < _MAX_LOW_CONTRAST_STD:
        return ContrastRule()
    return ContrastRule(median_std, min_std / _CONTRAST_TOLERANCE, max_std * _CONTRAST_TOLERANCE)


def plan_encoder(
    table: ImageTable, config: EncoderConfig, labels: NDArray[Any] | None = None
) -> EncoderPlan:
    """Select the preprocessing for the valid images. `labels` may cover only the first of them."""
    preprocessing, read_options = config.preprocessing, config.preprocessing.read_options
    statistics = table.list_statistics()
    rule = make_initial_resize_rule(config)
    selected_params: dict[str, Any] = {}
    if labels is not None:
        areas = np.array([image.area for image in statistics[: len(labels)]])
        rule, selected_params = select_image_size(rule, areas, labels, config.min_descriptor_side)
    if labels is None or len(labels) < len(statistics):
        # Without copies, the selection is the same whichever images were copied to be labelled.
        statistics = list(dict.fromkeys(statistics))
        if not selected_params:
            areas = np.array([image.area for image in statistics])
            rule, _ = select_image_size(rule, areas, None, config.min_descriptor_side)

    is_color = preprocessing.color == "rgb"
    if preprocessing.color == "auto":
        colored_fraction = np.mean([image.is_colored for image in statistics])
        is_color = bool(colored_fraction >= _MIN_COLORED_FRACTION)

    stds = [image.color_std if is_color else image.gray_std for image in statistics]
    contrast = _select_contrast_rule(stds, preprocessing.normalize_contrast, read_options)
    view_contrast = _select_contrast_rule(stds, preprocessing.view_contrast, read_options)
    config = config.with_view_contrast(view_contrast)
    if read_options.is_multiband:
        gain = TARGET_STD / float(np.median([image.band_std for image in statistics]))
        cell_size = max(1, min(_MAX_BAND_CELL_SIZE, rule.min_side_length // 2))
        config = config.add_band_branches(len(read_options.bands or ()), gain, cell_size)

    median_side = np.sqrt(np.median([image.area for image in statistics]))
    pixel_size = find_common_pixel_size([table[index] for index in table.valid_indices])
    preprocessor = Preprocessor(
        read_options, rule, is_color, contrast, round(median_side), pixel_size
    )
    area = float(np.prod(rule.compute_shape(median_side, median_side)))
    return EncoderPlan(config, preprocessor, area, selected_params)


def find_vector_functions(plan: EncoderPlan, source: Source) -> list[Any]:
    """List the custom descriptors that return one vector for the image `source`, not a grid."""
    functions = []
    for branch in plan.config.branches:
        if isinstance(branch.descriptor, FunctionDescriptor):
            image, _ = plan.preprocessor.read(source)
            (branch_image,) = plan.preprocessor.make_branch_inputs(image, [branch.view])
            if is_vector_output(branch.descriptor(branch_image)):
                functions.append(branch.descriptor.function)
    return functions
