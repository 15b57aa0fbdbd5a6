"""The descriptors of `skscene.feature`, selected by name."""

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from skscene import feature
from skscene._core.pixels import to_gray
from skscene._core.validation import (
    BoolArray,
    Float32Array,
    Float64Array,
    check_choice,
    check_integer,
    check_number,
)
from skscene._preprocessing.image import PreparedImage
from skscene._runtime.image_errors import ImageContentError
from skscene._vectorize.descriptors.base import (
    Grid,
    Options,
    PatchGrid,
    check_grids,
    expand_options,
    find_unmasked_patches,
    sample_grids,
)
from skscene._vectorize.descriptors.symmetry_matrices import (
    SymmetryMatrices,
    make_color_matrices,
    make_otc_matrices,
    make_pixel_matrices,
    make_sift_matrices,
)
from skscene.feature._pixels import dense_pixels

_MAX_GRID_BYTES = 2**31


class Geometry(NamedTuple):
    """The layout of a descriptor's patches, in pixels, and a bound on its length."""

    size: int  # the side length of a patch
    step: int
    margin: int  # the width of the border outside a patch that affects its descriptor
    max_length: int

    def compute_centers(self, shape: tuple[int, ...]) -> list[Float64Array]:
        """Compute the row coordinates and the column coordinates of the patch centers."""
        return [
            np.arange(0.0, length - self.size + 1, self.step, dtype=np.float64) + self.size / 2
            for length in shape
        ]

    def find_valid_patches(self, mask: BoolArray) -> BoolArray:
        return find_unmasked_patches(mask, self.compute_centers(mask.shape), self.size, self.margin)


class Variant(NamedTuple):
    """One combination of option values, which produces one grid at each scale."""

    options: Options
    geometry: Geometry


def _make_otc_geometry(patch_size: int, step: int, n_orientations: int, **_: object) -> Geometry:
    return Geometry(patch_size, step, margin=0, max_length=2 * n_orientations * patch_size)


def _make_hog_geometry(patch_size: int, step: int, **_: object) -> Geometry:
    return Geometry(patch_size, step, margin=1, max_length=72)


def _make_hog2x2_geometry(cell_size: int, **_: object) -> Geometry:
    return Geometry(2 * cell_size, step=cell_size, margin=3 * cell_size // 2 + 1, max_length=124)


def _make_sift_geometry(bin_size: int, step: int, **_: object) -> Geometry:
    return Geometry(4 * bin_size, step, margin=bin_size + 1, max_length=384)


def _make_self_similarity_geometry(
    radius: int, patch_size: int, step: int, n_radii: int, n_angles: int, **_: object
) -> Geometry:
    return Geometry(patch_size, step, margin=radius, max_length=n_radii * n_angles)


def _make_color_geometry(cell_size: int, step: int, **_: object) -> Geometry:
    return Geometry(4 * cell_size, step, margin=0, max_length=96)


def _make_pixel_geometry(size: int, step: int, **_: object) -> Geometry:
    return Geometry(size, step, margin=0, max_length=3 * size**2)


class _DescriptorSpec(NamedTuple):
    function: Callable[..., Float32Array]
    make_geometry: Callable[..., Geometry]  # takes the options of `function`
    # Takes the descriptor length, then the options of `function`.
    make_symmetry_matrices: Callable[..., SymmetryMatrices] | None = None


_SPECS = {
    "otc": _DescriptorSpec(feature.dense_otc, _make_otc_geometry, make_otc_matrices),
    "hog": _DescriptorSpec(feature.dense_hog, _make_hog_geometry),
    "hog2x2": _DescriptorSpec(feature.dense_hog2x2, _make_hog2x2_geometry),
    "sift": _DescriptorSpec(feature.dense_sift, _make_sift_geometry, make_sift_matrices),
    "self-similarity": _DescriptorSpec(
        feature.dense_self_similarity, _make_self_similarity_geometry
    ),
    "color": _DescriptorSpec(
        feature.dense_color_statistics, _make_color_geometry, make_color_matrices
    ),
    "pixels": _DescriptorSpec(dense_pixels, _make_pixel_geometry, make_pixel_matrices),
}


def _get_default_options(name: str) -> Options:
    """Return every option of the descriptor `name`, with its default value."""
    parameters = inspect.signature(_SPECS[name].function).parameters
    return {
        key: parameter.default
        for key, parameter in parameters.items()
        if key not in ("image", "channel_axis", "workers")
    }


@dataclass(frozen=True)
class BuiltinDescriptor:
    """A function of `skscene.feature`, with its options and scales.

    `options` includes the defaults, so that changing a default cannot change a saved model.
    """

    tag: ClassVar = "builtin-descriptor"
    is_self_contained: ClassVar = True
    is_local: ClassVar = True

    name: str
    options: Options
    scales: tuple[float, ...]
    steps: tuple[int, ...] = ()  # one for each scale; overrides options["step"]
    gray: bool = False  # whether the image is converted to gray first

    @classmethod
    def from_name(cls, name: str, scales: tuple[float, ...] = (1.0,), **options: Any) -> Self:
        check_choice("descriptor", name, _SPECS)
        return cls(name, _get_default_options(name) | options, scales)

    def __post_init__(self) -> None:
        check_choice("descriptor", self.name, _SPECS)
        check_grids(self.options, self.scales)
        defaults = _get_default_options(self.name)
        for options in expand_options(self.options):
            for key, value in options.items():
                check_choice(f"{self.name} option", key, defaults)
                if type(defaults[key]) is int:
                    check_integer(key, value, maximum=64 if key.startswith("n_") else 255)
            sigma = options.get("sigma")
            if sigma is not None and check_number("sigma", sigma, zero_allowed=True) > 64:
                raise ValueError(f"sigma={sigma} must be at most 64")
        if self.steps and (len(self.steps) != len(self.scales) or "step" not in self.options):
            raise ValueError(
                f"steps={self.steps} must have one value for each of scales={self.scales}, and "
                f"descriptor={self.name!r} must have the option 'step'"
            )
        for step in self.steps:
            check_integer("step", step, maximum=255)
        self.variants  # noqa: B018 (raises if an option is missing)

    @cached_property
    def variants(self) -> list[Variant]:
        make_geometry = _SPECS[self.name].make_geometry
        return [
            Variant(options, make_geometry(**options)) for options in expand_options(self.options)
        ]

    @cached_property
    def variants_by_scale(self) -> list[tuple[float, list[Variant]]]:
        """Each scale, paired with the variants that use that scale's step."""
        if not self.steps:
            return [(scale, self.variants) for scale in self.scales]
        pairs = []
        for scale, step in zip(self.scales, self.steps, strict=True):
            variants = [
                Variant(options | {"step": step}, geometry._replace(step=step))
                for options, geometry in self.variants
            ]
            pairs.append((scale, variants))
        return pairs

    def has_symmetry(self, augment: str) -> bool:
        """Return whether each transform in `augment` is a signed permutation of the descriptor."""
        if _SPECS[self.name].make_symmetry_matrices is None:
            return False
        has_odd_orientations = any(
            variant.options.get("n_orientations", 0) % 2 for variant in self.variants
        )
        return augment == "mirror" or not has_odd_orientations

    def make_symmetry_matrices(self, length: int) -> SymmetryMatrices | None:
        make_matrices = _SPECS[self.name].make_symmetry_matrices
        return None if make_matrices is None else make_matrices(length, **self.variants[0].options)

    @property
    def option_names(self) -> Collection[str]:
        return self.options.keys()

    def with_options(self, options: Options, scales: tuple[float, ...]) -> Self:
        native_options = {key: np.asarray(value).tolist() for key, value in options.items()}
        steps = self.steps if scales == self.scales and "step" not in native_options else ()
        updated = replace(self, options=self.options | native_options, scales=scales, steps=steps)
        if native_options:
            # Run the function's validation now, before any image is read.
            for variant_options, geometry in updated.variants:
                zero_patch = np.zeros((3, geometry.size, geometry.size), np.float32)
                updated._compute_patches(PreparedImage(zero_patch), variant_options)
        return updated

    @property
    def min_side_length(self) -> int:
        min_patch_size = min(variant.geometry.size for variant in self.variants)
        return math.ceil(min_patch_size / max(self.scales))

    def estimate_shape(self, area: float) -> tuple[float, int]:
        n_patches = 0.0
        for scale, variants in self.variants_by_scale:
            side_length = math.sqrt(area) * scale
            for _, geometry in variants:
                n_patches += max(0, (side_length - geometry.size) / geometry.step + 1) ** 2
        return max(n_patches, 1), max(variant.geometry.max_length for variant in self.variants)

    def _compute_patches(self, image: PreparedImage, options: Options) -> PatchGrid:
        spec = _SPECS[self.name]
        geometry = spec.make_geometry(**options)
        size, step, margin, max_length = geometry
        n_patches = math.prod((length - size) // step + 1 for length in image.shape)
        if 4 * max_length * n_patches > _MAX_GRID_BYTES:
            raise ImageContentError(
                f"the descriptors of {image.shape[0]} × {image.shape[1]} pixels at step={step} "
                f"would exceed {_MAX_GRID_BYTES // 2**30} GiB; raise step, downscale the image, "
                "or use predict_map"
            )
        if len(image.planes) == 1 and "color" in options:
            options = options | {"color": "gray"}
        values = spec.function(image.planes, channel_axis=0, **options)
        return PatchGrid(values, geometry.compute_centers(image.shape), size, margin)

    def __call__(self, image: PreparedImage) -> list[Grid]:
        if self.gray:
            image = PreparedImage(to_gray(image.planes), image.mask)
        grids = []
        for scale, variants in self.variants_by_scale:
            options_and_sizes = [(options, geometry.size) for options, geometry in variants]
            grids += sample_grids(image, (scale,), options_and_sizes, self._compute_patches)
        return grids
