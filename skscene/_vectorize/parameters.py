"""The parameter table: each parameter's constraint, and the components that it affects.

A method consists of components: its descriptors and encodings, by name, and the properties of its
solver. A parameter that affects none of them is an error. Parameters that are not in the table
apply to every method, and are checked where they are used.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from skscene import metrics
from skscene._core.validation import check_choice, check_integer, check_number
from skscene._preprocessing.image import AUGMENTATIONS
from skscene._vectorize.encodings import ENCODINGS
from skscene._vectorize.encodings.regional import check_regions
from skscene.encoding._pyramid import MAX_LEVELS

Config = TypeVar("Config")
Parameters = Mapping[str, Any]  # without the parameters that are None

# Components other than descriptors and encodings.
SEVERAL_DESCRIPTORS = "several descriptors"
RESIZING = "resizing"
SVM = "svm"  # any solver that `svm` can name
LINEAR_SOLVER = "linear solver"
HISTOGRAM_KERNEL = "histogram kernel"
EXPONENTIAL_KERNEL = "exponential kernel"
FEATURE_MAP = "feature map"
LATENT_MODEL = "latent model"
LATENT_PYRAMID = "latent pyramid"
FIXED_PENALTIES = "fixed penalties"

# These are passed to descriptors unchanged, since a list means a grid for each value.
DESCRIPTOR_OPTIONS = ("patch_size", "step", "n_orientations", "h_bin")


class Parameter(NamedTuple):
    check: Callable[[str, Any], object] | None  # None if the component checks the value
    components: tuple[str, ...] = ()  # empty if it applies to every method
    per_descriptor_ndim: int | None = None  # of one value, if each descriptor may have its own
    implied_value: tuple[str, Any] | None = None  # another component that accepts only this value


def _make_choice_check(*choices: Any) -> Callable[[str, Any], None]:
    return partial(check_choice, choices=choices)


_check_boolean = _make_choice_check(True, False)
_check_nonnegative = partial(check_number, zero_allowed=True)
_REGIONAL = ("fisher", "vlad")
_STEPPED = ("otc", "hog", "sift", "self-similarity", "color", "pixels", "custom")

PARAMETERS = {
    "descriptor": Parameter(None),
    "network": Parameter(None, ("network",)),
    "weights": Parameter(check_number, (SEVERAL_DESCRIPTORS,), 0),
    "scales": Parameter(None),
    "step": Parameter(None, _STEPPED),
    "patch_size": Parameter(None, ("otc", "hog", "self-similarity", "custom")),
    "n_orientations": Parameter(None, ("otc", "custom")),
    "h_bin": Parameter(None, ("otc", "custom")),
    "encoding": Parameter(partial(check_choice, choices=ENCODINGS), (), 0),
    "n_words": Parameter(check_integer, ("words", *_REGIONAL), 0),
    "n_descriptors": Parameter(check_integer, ("words", *_REGIONAL), 0),
    "metric": Parameter(_make_choice_check("l1", "l2"), ("words",), 0),
    "levels": Parameter(partial(check_integer, maximum=MAX_LEVELS), ("words", LATENT_PYRAMID), 0),
    "n_pca": Parameter(check_integer, _REGIONAL, 0),
    "regions": Parameter(check_regions, _REGIONAL, 2),
    "position_weight": Parameter(_check_nonnegative, _REGIONAL, 0),
    "power": Parameter(check_number, (*_REGIONAL, "mean"), 0),
    "svm": Parameter(None, (SVM,)),
    "kernel": Parameter(
        _make_choice_check(*metrics.KERNELS),
        (HISTOGRAM_KERNEL,),
        implied_value=(LINEAR_SOLVER, "linear"),
    ),
    "gamma": Parameter(check_number, (EXPONENTIAL_KERNEL,)),
    "C": Parameter(check_number, (SVM, LATENT_PYRAMID)),
    "feature_map": Parameter(
        _make_choice_check("hellinger", "chi2", "intersection"), (FEATURE_MAP,)
    ),
    "n_components": Parameter(check_integer, (LATENT_MODEL,)),
    "alpha": Parameter(check_number, (LATENT_MODEL,)),
    "gamma_f": Parameter(check_number, (LATENT_MODEL,)),
    "gamma_g": Parameter(check_number, (FIXED_PENALTIES,)),
    "gamma_z": Parameter(_check_nonnegative, (FIXED_PENALTIES,)),
    # mu=0 selects LSR, whose search leaves it at 0.
    "mu": Parameter(_check_nonnegative, (FIXED_PENALTIES,), implied_value=(LATENT_MODEL, 0)),
    "search": Parameter(_check_boolean, (LATENT_MODEL,)),
    "resize": Parameter(_check_boolean),
    "max_pixels": Parameter(check_integer, (RESIZING,)),
    "min_size": Parameter(check_integer),
    "color": Parameter(_make_choice_check("auto", "gray", "rgb")),
    "normalize_contrast": Parameter(_make_choice_check(True, False, "outliers")),
    "augment": Parameter(_make_choice_check(*AUGMENTATIONS, False)),
    "calibrate": Parameter(_check_boolean),
}


def _freeze_value(value: Any) -> Any:
    """Convert NumPy scalars to Python's, and lists and arrays to tuples."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_freeze_value, value))
    return value


def _split_by_descriptor(name: str, value: Any) -> list[Any]:
    """Return the items of `value` if it lists one for each descriptor, and otherwise [value]."""
    value_ndim = PARAMETERS[name].per_descriptor_ndim
    ndim, first_item = 0, value
    while isinstance(first_item, tuple):
        first_item = first_item[0] if first_item else None
        ndim += 1
    if value_ndim is not None and ndim > value_ndim:
        return list(value)
    return [value]


def parse_parameters(values: Mapping[str, Any]) -> Parameters:
    """Drop the values that are None, make the others immutable, and check their constraints."""
    parameters = {}
    for name, value in values.items():
        if value is None:
            continue
        parameters[name] = value if name in DESCRIPTOR_OPTIONS else _freeze_value(value)
        check = PARAMETERS[name].check if name in PARAMETERS else None
        if check is None:
            continue
        for item in _split_by_descriptor(name, parameters[name]):
            if item is not None:  # a descriptor's own default
                check(name, item)
    return parameters


def get_descriptor_values(parameters: Parameters, name: str, n_descriptors: int) -> list[Any]:
    """Return the parameter's value for each descriptor, or None where it is unset."""
    if name not in parameters:
        return [None] * n_descriptors
    values = _split_by_descriptor(name, parameters[name])
    if len(values) == 1:
        return values * n_descriptors
    if len(values) != n_descriptors:
        raise ValueError(
            f"{name}={parameters[name]!r} must be one value, or one for each of {n_descriptors} "
            "descriptors"
        )
    return values


def is_applicable(name: str, value: Any, components: Collection[str]) -> bool:
    """Return whether a method with these `components` takes the parameter `name` at `value`."""
    parameter = PARAMETERS.get(name)
    if parameter is None or not parameter.components:
        return True
    if parameter.implied_value is not None:
        component, implied_value = parameter.implied_value
        if component in components and value == implied_value:
            return True
    return any(component in components for component in parameter.components)


def check_applicable(parameters: Parameters, components: Collection[str], subject: str) -> None:
    """Raise ValueError for a parameter that would be ignored. `subject` describes the method."""
    for name, value in sorted(parameters.items()):
        if not is_applicable(name, value, components):
            raise ValueError(
                f"{name} has no effect on {subject} with these settings, but is {value!r}; "
                "leave it unset"
            )


def get_field_names(config: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(config)}


def replace_fields(config: Config, parameters: Parameters) -> Config:
    """Copy the dataclass `config`, setting each field that has the name of a parameter."""
    changes = {name: parameters[name] for name in get_field_names(config) & parameters.keys()}
    return dataclasses.replace(config, **changes)  # type: ignore[type-var]
