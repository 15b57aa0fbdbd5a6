"""Fisher vector branches that a single kernel call computes from an image.

The unfused equivalent, which the tests compare with, is
``branch.pool(branch.encode_patches(image))``.
"""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skscene._core.filters import compute_resize_taps
from skscene._core.validation import BoolArray, Float32Array, as_float32, check_number
from skscene._kernels.dispatch import kernels, simd_level
from skscene._preprocessing.image import PreparedImage
from skscene._runtime.image_errors import FullyMaskedError
from skscene._runtime.scheduler import release_scheduler_lock
from skscene._vectorize.descriptors.base import Descriptor, scale_shape
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.encodings.base import Encoding
from skscene._vectorize.encodings.fisher import FisherEncoding
from skscene._vectorize.encodings.symmetry import MIRROR_SIGN_GAIN, Symmetry
from skscene.encoding._aggregation import split_regions_into_cells
from skscene.encoding._mixture import compute_mixture_tables
from skscene.feature import _sift
from skscene.feature._otc import make_strip_table

if TYPE_CHECKING:
    from skscene._kernels._stubs.fused_fisher import BranchModel, ImagePlan

_MAX_CACHED_PLANS = 512


class FusedBranch(NamedTuple):
    descriptor: BuiltinDescriptor
    encoding: FisherEncoding
    factor: float
    start_column: int  # in the concatenated vector of all branches


class _GridPlan(NamedTuple):
    """The kernel's parameters for the patch grid of one branch at one scale."""

    level_index: int  # of the resized image in the pyramid
    step: int
    scale_coordinate: float
    valid_mask: Any  # (rows, cols) uint8, or None if the image has no mask


def make_fused_branch(
    descriptor: Descriptor, encoding: Encoding, factor: float, start_column: int
) -> FusedBranch | None:
    """Return a `FusedBranch`, or None if the kernel does not support this configuration."""
    if not (isinstance(descriptor, BuiltinDescriptor) and isinstance(encoding, FisherEncoding)):
        return None
    if not encoding.fused or encoding.offset != 0.5 or len(descriptor.variants) > 1:
        return None
    options = descriptor.variants[0].options
    is_root_sift = descriptor.name == "sift" and options["root"] and options["color"] == "gray"
    if descriptor.name in ("otc", "pixels") or (is_root_sift and options["sigma"] == 0):
        return FusedBranch(descriptor, encoding, factor, start_column)
    return None


def _make_descriptor_arguments(
    descriptor: BuiltinDescriptor, n_planes: int
) -> tuple[int, dict[str, Any]]:
    """Return the descriptor length, and the descriptor's keyword arguments for `BranchModel`."""
    options, geometry = descriptor.variants[0]
    size = geometry.size
    n_channels = 1 if descriptor.gray else n_planes
    arguments: dict[str, Any]
    if descriptor.name == "sift":
        length = 128
        n_channels = 1
        bin_size = options["bin_size"]
        arguments = {
            "contrast_floor": _sift.compute_min_total_weight(bin_size, options["min_contrast"]),
            "clip": _sift.MAX_BIN_VALUE,
            "root_weights": np.sqrt(_sift.compute_bin_weights(bin_size)).ravel(),
        }
    elif descriptor.name == "otc":
        length = 1 + options["n_orientations"] * (2 * size - 3)
        arguments = {
            "contrast_floor": check_number("h_bin", options["h_bin"], zero_allowed=True),
            "strips": make_strip_table(size, options["n_orientations"]),
        }
    else:
        length = n_channels * size**2
        arguments = {"contrast_floor": check_number("floor", options["floor"])}
    return length, arguments | {
        "kind": descriptor.name,
        "patch_size": size,
        "n_channels": n_channels,
    }


def _make_branch_model(branch: FusedBranch, n_planes: int) -> "BranchModel":
    """Pack the parameters of `branch` for the kernel, for images with `n_planes` channels."""
    encoding = branch.encoding
    mixture = encoding.mixture
    length, descriptor_arguments = _make_descriptor_arguments(branch.descriptor, n_planes)
    components = np.ascontiguousarray(as_float32("pca", encoding.pca.components_), np.float64)
    if n_planes not in (1, 3):
        raise ValueError(f"the image has {n_planes} channels; expected 1 or 3")
    if components.shape[1] != length:
        raise ValueError(
            f"pca.components_ has {components.shape[1]} columns; expected {length} for "
            f"descriptor={branch.descriptor.name!r} and an image with {n_planes} channel(s)"
        )
    symmetry = encoding.symmetry or Symmetry.make_identity(mixture.means_.shape[1])
    cell_starts, regions = split_regions_into_cells(encoding.regions)
    return kernels.fused_fisher.BranchModel(
        **descriptor_arguments,
        components=components,
        biases=-np.einsum("ij,j->i", components, encoding.pca.mean_),
        position_weight=encoding.position_weight,
        sources=np.ascontiguousarray(symmetry.sources),
        signs=np.ascontiguousarray(symmetry.signs),
        directions=np.ascontiguousarray(symmetry.directions),
        mirror_sign_gain=MIRROR_SIGN_GAIN,
        tables=compute_mixture_tables(mixture),
        weights=np.ascontiguousarray(mixture.weights_),
        min_posterior=min(encoding.min_posterior, 1 / len(mixture.weights_)),
        cell_starts=cell_starts,
        regions=regions,
        region_weights=encoding.region_weights,
        power=encoding.power,
        norm=branch.factor * math.sqrt(1 - encoding.asymmetry**2),
        asymmetry=branch.factor * encoding.asymmetry,
    )


class FusedBranches:
    """Branches that have the same input image, and therefore use one image pyramid."""

    def __init__(self, branches: Sequence[FusedBranch]) -> None:
        self._branches = branches
        self._model_cache: dict[tuple[str, int], list[BranchModel]] = {}
        self._plan_cache: dict[tuple[str, tuple[int, ...]], ImagePlan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedBranches, (self._branches,)

    def _get_models(self, n_planes: int) -> "list[BranchModel]":
        key = simd_level(), n_planes
        if key not in self._model_cache:
            self._model_cache[key] = [
                _make_branch_model(branch, n_planes) for branch in self._branches
            ]
        return self._model_cache[key]

    def _make_plan(self, image: PreparedImage) -> "ImagePlan":
        """Plan the pyramid levels and the patch grids for the shape and the mask of `image`."""
        models = self._get_models(len(image.planes))
        # An image without planes, so that only the mask is resized.
        mask_image = PreparedImage(np.empty((0, *image.shape), np.float32), image.mask)

        @functools.cache
        def resize_mask(shape: tuple[int, int]) -> BoolArray | None:
            return None if image.mask is None else mask_image.resize(shape).mask

        level_indices: dict[tuple[int, int], int] = {}
        grids_by_branch = []
        for branch in self._branches:
            grids = []
            for scale, [(_, geometry)] in branch.descriptor.variants_by_scale:
                shape = scale_shape(image.shape, scale)
                if geometry.size > min(shape):
                    continue
                mask = resize_mask(shape)
                valid_mask = None
                if mask is not None:
                    valid_mask = geometry.find_valid_patches(mask).view(np.uint8)
                level_index = level_indices.setdefault(shape, len(level_indices))
                scale_coordinate = branch.encoding.scale_weight * math.log2(scale)
                grids.append(_GridPlan(level_index, geometry.step, scale_coordinate, valid_mask))
            grids_by_branch.append(grids)
        level_taps = [
            tuple(map(compute_resize_taps, image.shape, shape)) for shape in level_indices
        ]
        start_columns = [branch.start_column for branch in self._branches]
        return kernels.fused_fisher.ImagePlan(level_taps, models, grids_by_branch, start_columns)

    def _get_plan(self, image: PreparedImage) -> "ImagePlan":
        """Return the plan for `image`, which is cached by shape if the image has no mask."""
        if image.mask is not None:
            return self._make_plan(image)
        key = simd_level(), image.planes.shape
        plan = self._plan_cache.get(key)
        if plan is None:
            plan = self._make_plan(image)
            if len(self._plan_cache) >= _MAX_CACHED_PLANS:
                self._plan_cache = {}
            self._plan_cache[key] = plan
        return plan

    def encode(self, images: Sequence[PreparedImage], out: Float32Array) -> None:
        """Write each branch's vector to its columns of `out`, which has one row per image."""
        plans = [self._get_plan(image) for image in images]
        planes = [np.ascontiguousarray(image.planes) for image in images]
        with release_scheduler_lock():
            is_complete = kernels.fused_fisher.encode_images(plans, planes, out)
        if not is_complete:
            raise FullyMaskedError
