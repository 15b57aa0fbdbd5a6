"""A user-defined function as a descriptor."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from skscene._core.validation import as_float32, check_finite
from skscene._format.records import NOT_SAVED
from skscene._preprocessing.image import PreparedImage
from skscene._vectorize.descriptors.base import (
    Descriptor,
    Grid,
    Options,
    PatchGrid,
    check_grids,
    expand_options,
    sample_grids,
)

_MIN_IMAGE_SIZE = 32  # the minimum side length of an image that is passed to the function
_ESTIMATED_STEP = 4
_ESTIMATED_LENGTH = 256


@dataclass(frozen=True)
class VectorFunction:
    """Marks a value of `descriptor` that was observed to return one vector per image."""

    function: Any


@dataclass(frozen=True)
class FunctionDescriptor:
    tag: ClassVar = "function-descriptor"
    is_self_contained: ClassVar = False
    is_local: ClassVar = False
    name: ClassVar = "custom"
    option_names: ClassVar = None

    options: Options
    scales: tuple[float, ...]
    function: Callable[..., Any] | None = field(default=None, metadata=NOT_SAVED)

    def __post_init__(self) -> None:
        check_grids(self.options, self.scales)

    def with_options(self, options: Options, scales: tuple[float, ...]) -> Self:
        # NumPy scalars are saved as Python scalars, so training must use those too.
        native_options = {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in options.items()
        }
        return replace(self, options=self.options | native_options, scales=scales)

    @property
    def min_side_length(self) -> int:
        return math.ceil(_MIN_IMAGE_SIZE / max(self.scales))

    def estimate_shape(self, area: float) -> tuple[float, int]:
        patches_per_variant = sum(
            (math.sqrt(area) * scale / _ESTIMATED_STEP + 1) ** 2 for scale in self.scales
        )
        return patches_per_variant * len(expand_options(self.options)), _ESTIMATED_LENGTH

    @cached_property
    def _needs_channel_axis(self) -> bool:
        """Whether the function defaults to gray input (channel_axis=None), as in scikit-image."""
        assert self.function is not None
        with suppress(KeyError, ValueError):  # a compiled function may have no signature
            return inspect.signature(self.function).parameters["channel_axis"].default is None
        return False

    def _compute_patches(self, image: PreparedImage, options: Options) -> PatchGrid:
        assert self.function is not None
        if len(image.planes) > 1 and self._needs_channel_axis:
            options = {"channel_axis": -1} | options
        result = self.function(image.image.copy(), **options)
        values = as_float32("the descriptor's result", result)
        is_vector = values.ndim == 1 or (values.ndim == 2 and len(values) == 1)
        if is_vector:
            values = values.reshape(1, 1, -1)
        if values.ndim != 3 or values.size == 0:
            raise ValueError(
                f"the descriptor returned shape {values.shape} for an image of shape "
                f"{image.shape}, but must return a (rows, cols, features) grid or one vector; "
                "increase min_size if the image is too small"
            )
        check_finite("the descriptor's result", values)
        centers = [
            (np.arange(n_patches) + 0.5) * length / n_patches
            for n_patches, length in zip(values.shape[:2], image.shape, strict=True)
        ]
        patch_size = math.ceil(image.shape[0] / len(values))
        return PatchGrid(values, centers, patch_size, margin=_MIN_IMAGE_SIZE // 2)

    def __call__(self, image: PreparedImage) -> list[Grid]:
        variants = [(options, _MIN_IMAGE_SIZE) for options in expand_options(self.options)]
        grids = sample_grids(image, self.scales, variants, self._compute_patches)
        if is_vector_output(grids):
            # A mask must not invalidate the only descriptor of the image.
            return [grid._replace(valid_mask=None) for grid in grids]
        return grids


def is_vector_output(grids: list[Grid]) -> bool:
    """Return whether each grid is a single descriptor of the entire image."""
    return all(grid.values.shape[:2] == (1, 1) for grid in grids)


def restore_functions(
    descriptors: Sequence[Descriptor], descriptor_parameter: Any, file_name: object
) -> list[Descriptor]:
    """Attach the functions in `descriptor_parameter` to `descriptors`, in order.

    The descriptors were loaded from `file_name`, and a file does not store functions.
    """
    is_sequence = isinstance(descriptor_parameter, list | tuple)
    choices = descriptor_parameter if is_sequence else [descriptor_parameter]
    functions = [choice for choice in choices if callable(choice)]
    n_required = sum(isinstance(descriptor, FunctionDescriptor) for descriptor in descriptors)
    if len(functions) != n_required:
        raise ValueError(
            f"{file_name} requires {n_required} custom descriptor function(s), which a file does "
            f"not store, but got {len(functions)}; in Python, pass them to load as descriptor=..."
        )
    return [
        replace(descriptor, function=functions.pop(0))
        if isinstance(descriptor, FunctionDescriptor)
        else descriptor
        for descriptor in descriptors
    ]


def to_parameter_value(descriptor: Descriptor) -> Any:
    """Return the value of the estimator parameter `descriptor` that selects this descriptor."""
    return descriptor.function if isinstance(descriptor, FunctionDescriptor) else descriptor.name
