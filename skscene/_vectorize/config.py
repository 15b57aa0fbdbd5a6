"""The configuration of an encoder, and how a user's parameters change it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skscene._core.validation import check_integer
from skscene._preprocessing.preprocessor import BandView, ContrastRule, View
from skscene._vectorize.descriptors import DescriptorChoice, make_descriptor
from skscene._vectorize.descriptors.band_statistics import BandStatistics
from skscene._vectorize.descriptors.base import Descriptor
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.descriptors.custom import FunctionDescriptor, VectorFunction
from skscene._vectorize.descriptors.network import NetworkDescriptor
from skscene._vectorize.encodings import ENCODINGS
from skscene._vectorize.encodings.base import EncodingConfig
from skscene._vectorize.encodings.fisher import FisherConfig
from skscene._vectorize.encodings.mean import MeanConfig
from skscene._vectorize.encodings.patches import RawPatchConfig
from skscene._vectorize.encodings.regional import RegionalConfig
from skscene._vectorize.parameters import (
    DESCRIPTOR_OPTIONS,
    RESIZING,
    SEVERAL_DESCRIPTORS,
    Parameters,
    check_applicable,
    get_descriptor_values,
    get_field_names,
    parse_parameters,
    replace_fields,
)
from skscene.io._image._raster import ReadOptions

_MAX_BAND_TEXTURES = 4  # adjacent bands are correlated, so any more are averaged


@dataclass(frozen=True)
class PreprocessingConfig:
    max_pixels: int = 300**2
    min_size: int = 1
    resize: bool = True
    square: bool = False
    color: str = "auto"
    normalize_contrast: bool | str = True
    view_contrast: bool | str = "outliers"  # a pretrained network makes use of brightness
    bands: Any = None
    intensity_range: Any = None

    def __post_init__(self) -> None:
        if self.square and not self.resize:
            raise ValueError(
                "resize=False does not suit this method, which resizes every image to one square"
            )
        self.read_options  # noqa: B018 (building it checks `bands` and `intensity_range`)

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions.from_parameters(self.bands, self.intensity_range)

    def apply_parameters(self, parameters: Parameters) -> Self:
        config = replace_fields(self, parameters)
        if "normalize_contrast" in parameters:
            config = replace(config, view_contrast=config.normalize_contrast)
        if not config.resize:
            config = replace(config, min_size=parameters.get("min_size", 1))
        return config


@dataclass(frozen=True)
class BranchConfig:
    """One descriptor and its encoding."""

    descriptor: Descriptor
    encoding: EncodingConfig
    weight: float = 1
    view: View | BandView | None = None
    has_learned_weight: bool = False  # whether held-out errors select its weight

    @property
    def encoding_name(self) -> str:
        return next(name for name, (kind, _) in ENCODINGS.items() if kind is type(self.encoding))

    def with_symmetry(self, augment: str | None, has_fixed_regions: bool) -> Self | None:
        """Return a branch that is invariant to `augment`, or None if this one cannot be."""
        descriptor, encoding = self.descriptor, self.encoding
        if not isinstance(encoding, FisherConfig) or not encoding.symmetry:
            return None if augment else self
        regions = encoding.regions
        if augment in ("turns", "all") and not has_fixed_regions:
            regions = ((1, 1),)
        if augment:
            if not (isinstance(descriptor, BuiltinDescriptor) and descriptor.has_symmetry(augment)):
                return None
            if not all(cols == 1 and (rows == 1 or augment == "mirror") for rows, cols in regions):
                return None
        encoding = replace(encoding, symmetry=augment, asymmetry=0, regions=regions)
        return replace(self, encoding=encoding)


NETWORK_BRANCH = BranchConfig(NetworkDescriptor(), MeanConfig(), has_learned_weight=True)


@dataclass(frozen=True)
class EncoderConfig:
    branches: tuple[BranchConfig, ...]
    preprocessing: PreprocessingConfig = field(default_factory=PreprocessingConfig)

    def __post_init__(self) -> None:
        check_integer("the number of descriptors", len(self.branches))
        if len({branch.encoding.is_histogram for branch in self.branches}) > 1:
            names = [branch.encoding_name for branch in self.branches]
            raise ValueError(
                f"encoding={names}: word histograms cannot be combined with other encodings"
            )

    @property
    def descriptors(self) -> list[Descriptor]:
        return [branch.descriptor for branch in self.branches]

    @property
    def is_histogram(self) -> bool:
        return self.branches[0].encoding.is_histogram

    @property
    def is_self_contained(self) -> bool:
        return all(descriptor.is_self_contained for descriptor in self.descriptors)

    @property
    def min_descriptor_side(self) -> int:
        """The shortest side of an image for which every descriptor has a patch."""
        side_lengths = [
            branch.descriptor.min_side_length for branch in self.branches if branch.view is None
        ]
        return max(side_lengths, default=1)

    def list_components(self) -> set[str]:
        """List the components that the parameter table refers to."""
        components = {descriptor.name for descriptor in self.descriptors}
        components |= {branch.encoding_name for branch in self.branches}
        if len(self.branches) > 1:
            components.add(SEVERAL_DESCRIPTORS)
        if self.preprocessing.resize:
            components.add(RESIZING)
        return components

    def estimate_row_bytes(self, area: float) -> float:
        """Estimate the size of the vector of an image with `area` pixels."""
        return sum(
            branch.encoding.estimate_row_bytes(*branch.descriptor.estimate_shape(area))
            for branch in self.branches
        )

    def with_view_contrast(self, contrast: ContrastRule | None) -> Self:
        branches = []
        for branch in self.branches:
            if isinstance(branch.view, View):
                branch = replace(branch, view=replace(branch.view, contrast=contrast))
            branches.append(branch)
        return replace(self, branches=tuple(branches))

    def add_band_branches(self, n_bands: int, gain: float, cell_size: int) -> Self:
        """Add branches for the textures of the extra bands, and for the levels of all bands."""
        template = self.branches[0]
        weight = sum(branch.weight for branch in self.branches) / 2
        extra_bands = np.arange(3 if n_bands > 3 else 1, n_bands)
        band_groups = np.array_split(extra_bands, min(len(extra_bands), _MAX_BAND_TEXTURES))
        size = template.view if isinstance(template.view, View) else None
        branches = list(self.branches)
        for bands in band_groups:
            view = BandView(tuple(bands.tolist()), size=size)
            branches.append(replace(template, weight=weight / len(band_groups), view=view))
        if not isinstance(template.encoding, RawPatchConfig):  # raw patches need one common grid
            view = BandView(tuple(range(n_bands)), gain)
            descriptor = BandStatistics(n_bands, cell_size)
            branches.append(BranchConfig(descriptor, template.encoding, weight, view))
        return replace(self, branches=tuple(branches))

    def apply_augment(
        self, augment: str | bool | None, has_fixed_regions: bool
    ) -> tuple[Self, str | None]:
        """Return the configuration, and the augmentation that its invariance does not cover."""
        if augment is None:
            return self, None
        symmetry = augment if isinstance(augment, str) else None
        branches = [branch.with_symmetry(symmetry, has_fixed_regions) for branch in self.branches]
        if all(branches):
            return replace(self, branches=tuple(filter(None, branches))), None
        config, _ = self.apply_augment(False, has_fixed_regions)
        return config, symmetry

    def apply_parameters(self, parameters: Parameters) -> Self:
        """Apply the parameters that affect the encoder, and ignore the others."""
        branches = list(self.branches)
        if "descriptor" in parameters:
            branches = _select_branches(branches, parameters["descriptor"])
        descriptors = _configure_descriptors([branch.descriptor for branch in branches], parameters)
        encodings = _configure_encodings([branch.encoding for branch in branches], parameters)
        weights = [None]
        if len(branches) > 1:
            weights = get_descriptor_values(parameters, "weights", len(branches))
        preprocessing = self.preprocessing
        for i, (descriptor, encoding) in enumerate(zip(descriptors, encodings, strict=True)):
            branch = replace(branches[i], descriptor=descriptor, encoding=encoding)
            if (weight := weights[i]) is not None:
                branch = replace(branch, weight=float(weight), has_learned_weight=False)
            if encoding.is_histogram:
                branch = replace(branch, has_learned_weight=False)
            if isinstance(descriptor, NetworkDescriptor):
                input_shape = max(descriptor.shapes)
                branch = replace(branch, view=View(*input_shape))
                max_pixels = max(preprocessing.max_pixels, math.prod(input_shape))
                preprocessing = replace(preprocessing, max_pixels=max_pixels)
            branches[i] = branch
        preprocessing = preprocessing.apply_parameters(parameters)
        return replace(self, branches=tuple(branches), preprocessing=preprocessing)


def configure_encoder(
    preset: EncoderConfig, values: Mapping[str, Any], subject: str
) -> EncoderConfig:
    """Apply and check the parameters of an encoder that has no solver. `subject` names it."""
    parameters = parse_parameters(values)
    config = preset.apply_parameters(parameters)
    check_applicable(parameters, config.list_components(), subject)
    return config


def _select_branches(
    branches: list[BranchConfig], choices: DescriptorChoice | tuple[DescriptorChoice, ...]
) -> list[BranchConfig]:
    """Return the method's branch for each descriptor, or its first branch with that descriptor."""
    branches_by_name = {branch.descriptor.name: branch for branch in reversed(branches)}
    selected = []
    for choice in choices if isinstance(choices, tuple) else [choices]:
        if isinstance(choice, str) and choice in branches_by_name:
            selected.append(branches_by_name[choice])
        elif isinstance(choice, VectorFunction):
            descriptor: Descriptor = FunctionDescriptor({}, (1.0,), choice.function)
            selected.append(replace(NETWORK_BRANCH, descriptor=descriptor))
        elif isinstance(choice, str) and choice == "network":
            selected.append(NETWORK_BRANCH)
        else:
            descriptor = make_descriptor(choice, branches[0].descriptor.scales)
            selected.append(replace(branches[0], descriptor=descriptor, has_learned_weight=False))
    if all(branch.descriptor.name in branches_by_name for branch in selected):
        return selected
    # The method's weights were not tuned for other descriptors.
    return [replace(branch, weight=1) for branch in selected]


def _configure_descriptors(
    descriptors: list[Descriptor], parameters: Parameters
) -> list[Descriptor]:
    """Pass each option to the descriptors that take it. Custom descriptors get the remainder."""
    options = parameters.get("descriptor_options", {})
    if not isinstance(options, Mapping):
        raise ValueError(f"descriptor_options={options!r} must be a dict")
    options = {
        **options,
        **{key: parameters[key] for key in DESCRIPTOR_OPTIONS if key in parameters},
    }
    option_names = [descriptor.option_names for descriptor in descriptors]
    unmatched = set(options).difference(*(names for names in option_names if names is not None))
    if unmatched and None not in option_names:
        descriptor_names = ", ".join(descriptor.name for descriptor in descriptors)
        raise ValueError(f"{min(unmatched)} is not an option of the descriptor {descriptor_names}")
    configured = []
    for descriptor, names in zip(descriptors, option_names, strict=True):
        if isinstance(descriptor, NetworkDescriptor):
            descriptor = descriptor.with_network(parameters.get("network", descriptor.network))
        accepted_names = unmatched if names is None else names
        accepted_options = {key: value for key, value in options.items() if key in accepted_names}
        scales = descriptor.scales
        if "scales" in parameters:
            scales = tuple(np.ravel(parameters["scales"]).tolist())
        configured.append(descriptor.with_options(accepted_options, scales))
    return configured


def _configure_encodings(
    encodings: list[EncodingConfig], parameters: Parameters
) -> list[EncodingConfig]:
    """Apply parameters that are given once, or once for each descriptor."""
    names = get_descriptor_values(parameters, "encoding", len(encodings))
    configured = []
    for i, (config, name) in enumerate(zip(encodings, names, strict=True)):
        if name is not None:
            config = _switch_encoding(config, name)
        changes = {}
        for key in get_field_names(config):
            value = get_descriptor_values(parameters, key, len(encodings))[i]
            if value is not None:
                changes[key] = value
        configured.append(replace_fields(config, changes))
    return configured


def _switch_encoding(config: EncodingConfig, name: str) -> EncodingConfig:
    """Return the encoding `name`. Only Fisher vectors and VLAD inherit each other's values."""
    config_class, _ = ENCODINGS[name]
    if type(config) is config_class:
        return config
    new_config = config_class()
    if isinstance(config, RegionalConfig) and isinstance(new_config, RegionalConfig):
        inherited = {key: getattr(config, key) for key in get_field_names(RegionalConfig)}
        return replace(new_config, **inherited)
    return new_config
