"""The descriptor protocol, and the sampling of patch grids at several scales."""

import itertools
import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import BoolArray, Float64Array, check_number
from skscene._preprocessing.image import PreparedImage
from skscene.encoding._positions import compute_grid_positions

Options = dict[str, Any]

_MAX_GRIDS = 32


class Grid(NamedTuple):
    """One value or descriptor for each patch of an image. Lengths are fractions of the image."""

    values: NDArray[Any]  # (rows, cols, ...)
    valid_mask: BoolArray | None  # True for the patches that contain no masked pixel
    row_centers: Float64Array
    col_centers: Float64Array
    patch_shape: tuple[float, float]  # the height and width of a patch
    scale: float = 1

    def _select_valid(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.valid_mask is None:
            return array.reshape(-1, *array.shape[2:])
        return array[self.valid_mask]

    def get_valid_mask(self) -> BoolArray:
        """Return `valid_mask` as a (rows, cols) array, even if it is None."""
        return np.ones(self.values.shape[:2], bool) if self.valid_mask is None else self.valid_mask

    def get_valid_values(self) -> NDArray[Any]:
        """Return the (n_valid, ...) values of the valid patches."""
        return self._select_valid(self.values)

    def get_positions(self, offset: float) -> Float64Array:
        """Return (n_valid, 2) fractional positions, as if the grid covered the image uniformly."""
        return self._select_valid(compute_grid_positions(self.values.shape[:2], offset))


class PatchGrid(NamedTuple):
    """A grid whose valid patches are not yet determined. Lengths are in pixels."""

    values: NDArray[Any]
    centers: list[Float64Array]  # [row coordinates, column coordinates]
    size: int
    margin: int  # the width of the border outside a patch that affects its descriptor


class Descriptor(Protocol):
    """Computes grids of local features. Each is a frozen dataclass, saved as a record."""

    tag: ClassVar[str]
    # Whether the saved fields determine the results, so that the results can be cached.
    is_self_contained: ClassVar[bool]
    # Whether a patch depends only on nearby pixels, so that overlapping windows can reuse it.
    is_local: ClassVar[bool]

    @property
    def name(self) -> str: ...

    @property
    def scales(self) -> tuple[float, ...]: ...

    @property
    def option_names(self) -> Collection[str] | None:
        """The accepted options. None accepts every option that no other descriptor accepts."""

    @property
    def min_side_length(self) -> int:
        """The side length of the smallest image that produces a grid."""

    def with_options(self, options: Options, scales: tuple[float, ...]) -> Self:
        """Return a validated copy with `options` updated and `scales` replaced."""

    def estimate_shape(self, area: float) -> tuple[float, int]:
        """Estimate the descriptor count and maximum length for an image of `area` pixels."""

    def __call__(self, image: PreparedImage) -> list[Grid]: ...


def check_grids(options: Options, scales: tuple[float, ...]) -> None:
    """Validate `scales`, and the number of grids that `scales` and `options` produce."""
    if not scales or max(check_number("scales", scale) for scale in scales) > 4:
        raise ValueError(f"scales={scales} must list factors of at most 4")
    option_lists = [value for value in options.values() if isinstance(value, list)]
    n_grids = len(scales) * math.prod(map(len, option_lists))
    if not 0 < n_grids <= _MAX_GRIDS:
        raise ValueError(
            f"scales={scales} and the options {options} produce {n_grids} grids, but 1 to "
            f"{_MAX_GRIDS} are allowed"
        )


def expand_options(options: Options) -> list[Options]:
    """Return the Cartesian product of the list-valued options. Each element produces a grid."""
    choices = [value if isinstance(value, list) else [value] for value in options.values()]
    return [dict(zip(options, values, strict=True)) for values in itertools.product(*choices)]


def scale_shape(shape: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def find_unmasked_patches(
    mask: BoolArray, centers: list[Float64Array], size: int, margin: int
) -> BoolArray:
    """Return True for each patch that has no masked pixel, including in its margin."""
    counts: Any = mask
    for axis, axis_centers in enumerate(centers):
        prefix_sums = np.insert(counts.cumsum(axis, dtype=np.int32), 0, 0, axis)
        starts = np.floor(axis_centers - size / 2 - margin).astype(int)
        low = np.clip(starts, 0, mask.shape[axis])
        high = np.clip(starts + size + 2 * margin, 0, mask.shape[axis])
        counts = prefix_sums.take(high, axis) - prefix_sums.take(low, axis)
    return np.ascontiguousarray(counts == 0)


def make_grid(patches: PatchGrid, image: PreparedImage, scale: float = 1) -> Grid:
    """Convert the lengths in `patches` to fractions of `image`, and find the valid patches."""
    values, centers, size, margin = patches
    rows, cols = image.shape
    valid_mask = None
    if image.mask is not None:
        valid_mask = find_unmasked_patches(image.mask, centers, size, margin)
    row_centers, col_centers = centers
    patch_shape = size / rows, size / cols
    return Grid(values, valid_mask, row_centers / rows, col_centers / cols, patch_shape, scale)


def sample_grids(
    image: PreparedImage,
    scales: tuple[float, ...],
    variants: list[tuple[Options, int]],
    compute_patches: Callable[[PreparedImage, Options], PatchGrid],
) -> list[Grid]:
    """Compute a grid for each scale and each (options, patch size) in `variants` that fits."""
    grids = []
    for scale in scales:
        shape = scale_shape(image.shape, scale)
        usable_options = [options for options, patch_size in variants if patch_size <= min(shape)]
        if usable_options:
            scaled = image.resize(shape)
            for options in usable_options:
                grids.append(make_grid(compute_patches(scaled, options), scaled, scale))
    return grids
