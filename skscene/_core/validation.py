"""Array type aliases, and validation of arguments, labels and groups."""

import math
from collections.abc import Collection
from enum import Enum
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Saved arrays get their dtype from this annotation, as NDArray's form varies with NumPy's version.
Float32Array = Annotated[NDArray[np.float32], "float32"]
Float64Array = Annotated[NDArray[np.float64], "float64"]
UInt8Array = Annotated[NDArray[np.uint8], "uint8"]
Int32Array = Annotated[NDArray[np.int32], "int32"]
Int64Array = Annotated[NDArray[np.int64], "int64"]
IndexArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
# A string, so that prediction does not import numpy.random.
Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not minimum <= value <= maximum:
        limits = f">= {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name}={value!r} must be an integer {limits}")
    return int(value)


def check_number(name: str, value: Any, *, zero_allowed: bool = False) -> float:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and (number > 0 or (zero_allowed and number == 0))):
        limit = ">= 0" if zero_allowed else "> 0"
        raise ValueError(f"{name}={value!r} must be a finite number {limit}")
    return number


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if isinstance(value, np.bool_):
        value = bool(value)
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name}={value!r} must be one of {', '.join(map(repr, choices))}")


def make_nonfinite_error(name: str) -> ValueError:
    return ValueError(
        f"{name} contains NaN or infinity (or a value outside the float32 range); "
        "replace those values, for example with numpy.nan_to_num"
    )


def check_finite(name: str, values: NDArray[Any]) -> None:
    if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        raise make_nonfinite_error(name)


def as_float32(name: str, values: ArrayLike) -> Float32Array:
    """Convert `values` to a C-contiguous float32 array, without checking that they are finite."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise ValueError(f"{name} has dtype {array.dtype}, but must contain real numbers")
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A"])


def as_generator(seed: Seed) -> "np.random.Generator":
    """Convert a NumPy or scikit-learn random state to a Generator."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31))
    return np.random.default_rng(seed)


def draw_seed(seed: Seed) -> int:
    return int(as_generator(seed).integers(2**31))


def check_shape(name: str, array: NDArray[Any], *shape: int) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}")


def check_weights(name: str, weights: ArrayLike | None, count: int) -> Float64Array:
    """Return one non-negative weight for each of `count` samples. None gives all ones."""
    values = np.ones(count) if weights is None else np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(f"{name} has shape {values.shape}, but there are {count} samples")
    check_finite(name, values)
    if values.min() < 0:
        raise ValueError(
            f"{name} contains the negative value {values.min():g}; weights must be >= 0"
        )
    if not values.any():
        raise ValueError(f"{name} is zero for every sample; at least one weight must be > 0")
    return values


def _is_finite_number(value: Any) -> bool:
    is_number = isinstance(value, int | float | np.integer | np.floating | np.bool_)
    return is_number and math.isfinite(value)


def check_labels(name: str, values: ArrayLike, n_images: int) -> NDArray[Any]:
    """Return labels or groups as a 1-D array with no missing values. Enums become their values."""
    if values is None:
        raise ValueError(f"{name} is None; pass one value for each image")
    array = np.asarray(values, object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.shape != (n_images,):
        actual = f"{len(array)} {name}" if array.ndim == 1 else f"{name} of shape {array.shape}"
        raise ValueError(f"there are {n_images} images but {actual}; pass one value for each image")
    items = [item.value if isinstance(item, Enum) else item for item in array]
    is_string = [isinstance(item, str) for item in items]
    is_number = [_is_finite_number(item) for item in items]
    if not (all(is_string) or all(is_number)):
        is_valid = is_string if any(is_string) else is_number
        invalid_index = is_valid.index(False)
        raise ValueError(
            f"{name} must be all strings or all numbers, with none missing, but image "
            f"{invalid_index} has {items[invalid_index]!r}"
        )
    if hasattr(values, "ndim"):  # preserve the dtype of an array or a Series
        dtype = np.asarray(values[:0]).dtype  # type: ignore[index]
        if dtype.kind in "iufb" or (dtype.kind == "O" and any(is_string)):
            return np.array(items, dtype)
    return np.array(items)


def check_label_types(labels: NDArray[Any], classes: NDArray[Any]) -> None:
    """Reject a mix of strings and numbers, which never compare equal and would score 0."""
    if len(labels) and isinstance(labels[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"the labels are like {labels.tolist()[0]!r}, but the model's classes are like "
            f"{classes.tolist()[0]!r}; convert them, so that both are strings or both are numbers"
        )


def _check_discrete_labels(classes: NDArray[Any], targets: IndexArray) -> None:
    """Raise ValueError if the labels are non-integer floats, most of which occur only once.

    Two values are always accepted, as a binary problem.
    """
    if classes.dtype.kind != "f" or len(classes) <= 2:
        return
    non_integers = classes[classes != np.floor(classes)]
    singleton_count = np.count_nonzero(np.bincount(targets) == 1)
    if len(non_integers) and 2 * singleton_count > len(targets):
        raise ValueError(
            f"labels are continuous: {len(targets)} images have {len(classes)} distinct values, "
            f"such as {non_integers[0]:g}; bin them into classes, or if each value is a class, "
            "convert them to strings"
        )


def encode_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], IndexArray]:
    """Return the sorted classes, and the class index of each label."""
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        actual = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no images"
        raise ValueError(f"labels has {actual}; training needs images of at least two classes")
    _check_discrete_labels(classes, targets)
    return classes, targets
