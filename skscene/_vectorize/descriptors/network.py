"""A pretrained network as a descriptor, with its outputs concatenated on one grid."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from skscene._core.pixels import to_gray
from skscene._core.validation import BoolArray, Float32Array, check_integer, check_number
from skscene._format.records import NOT_SAVED
from skscene._preprocessing.image import PreparedImage
from skscene._vectorize.descriptors.base import Descriptor, Grid, Options, check_grids
from skscene._vectorize.networks.session import Session, open_session, require_extra
from skscene._vectorize.networks.weights import (
    BUILTIN_NETWORKS,
    compute_checksum,
    find_builtin_name,
    list_network_files,
    resolve_source,
)

_MIN_INPUT_SIZE = 8
_MAX_INPUT_SIZE = 2048
_ESTIMATED_STEP = 16
_ESTIMATED_LENGTH = 3072
_MIN_UNMASKED_FRACTION = 0.5  # of a valid cell's area


@functools.lru_cache(maxsize=64)
def _compute_overlaps(n_output: int, n_input: int) -> Float32Array:
    """Compute the (n_output, n_input) fraction of each output cell that each input cell covers.

    Both sets of cells divide the same axis uniformly.
    """
    edges = np.arange(n_input + 1) * n_output / n_input - np.arange(n_output)[:, np.newaxis]
    return np.diff(np.clip(edges, 0, 1)).astype(np.float32)


def _resample_grid(values: Float32Array, rows: int, cols: int) -> Float32Array:
    """Resample `values` to (rows, cols, features) by area averaging."""
    if values.shape[:2] == (rows, cols):
        return values
    resampled_rows = np.tensordot(_compute_overlaps(rows, values.shape[0]), values, 1)
    return _compute_overlaps(cols, values.shape[1]) @ resampled_rows


def _find_valid_cells(mask: BoolArray, rows: int, cols: int) -> BoolArray:
    """Select the cells that are sufficiently unmasked or, if none is, the least masked cells."""
    unmasked = (~mask)[..., np.newaxis].astype(np.float32)
    fractions = _resample_grid(unmasked, rows, cols)[..., 0]
    return (fractions > 0) & (fractions >= min(_MIN_UNMASKED_FRACTION, fractions.max()))


def _concatenate_outputs(outputs: list[Float32Array], mask: BoolArray | None) -> Grid:
    """Concatenate `outputs` on their coarsest grid. A pooled vector is repeated in every cell."""
    shapes = [values.shape[:2] for values in outputs if values.shape[:2] != (1, 1)]
    rows, cols = min(shapes, key=math.prod, default=(1, 1))
    features = np.concatenate([_resample_grid(values, rows, cols) for values in outputs], axis=2)
    valid_mask = None if mask is None else _find_valid_cells(mask, rows, cols)
    row_centers = (np.arange(rows) + 0.5) / rows
    col_centers = (np.arange(cols) + 0.5) / cols
    return Grid(features, valid_mask, row_centers, col_centers, (1 / rows, 1 / cols))


@dataclass(frozen=True)
class NetworkDescriptor:
    """A network, identified by `checksum`. The field `network` is its name in messages only."""

    tag: ClassVar = "network-descriptor"
    is_self_contained: ClassVar = True
    is_local: ClassVar = False
    name: ClassVar = "network"
    option_names: ClassVar = ("input_size", "mean", "std", "outputs")
    min_side_length: ClassVar = 1

    network: str = "resnet18"
    checksum: str = BUILTIN_NETWORKS["resnet18"].checksum
    input_size: tuple[int, ...] = (224, 224)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # ImageNet statistics
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    outputs: tuple[str, ...] = ()  # empty selects the graph's declared outputs
    scales: tuple[float, ...] = (1.0,)
    source: str | None = field(default=None, repr=False, compare=False, metadata=NOT_SAVED)

    def __post_init__(self) -> None:
        check_grids({}, self.scales)
        if len(self.input_size) != 2:
            raise ValueError(f"input_size={self.input_size} must be an integer or (rows, cols)")
        for length in self.input_size:
            check_integer("input_size", length, _MIN_INPUT_SIZE, _MAX_INPUT_SIZE)
        for shape in self.shapes:
            for length in shape:
                check_integer("input_size × scales", length, _MIN_INPUT_SIZE, _MAX_INPUT_SIZE)
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, 3):
                raise ValueError(f"{name}={values} must be one number, or three")
            for value in values:
                check_number(name, value, zero_allowed=name == "mean")
        if not all(isinstance(output, str) for output in self.outputs):
            raise ValueError(f"outputs={self.outputs} must be strings that name tensors")

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The (rows, cols) of the network's input at each scale."""
        rows, cols = self.input_size
        return [(round(rows * scale), round(cols * scale)) for scale in self.scales]

    def _get_session(self) -> Session:
        source = self.source or find_builtin_name(self.checksum)
        assert source is not None  # guaranteed by `restore_network`
        return open_session(source, self.checksum, self.outputs)

    def with_network(self, network: Any) -> Self:
        """Return a copy that uses `network`, a built-in name or a path."""
        source = resolve_source(network)
        require_extra()
        checksum = compute_checksum(source)
        name = find_builtin_name(checksum) or Path(network).name
        return replace(self, network=name, checksum=checksum, source=source)

    def with_options(self, options: Options, scales: tuple[float, ...]) -> Self:
        """Return a validated copy, with the network's fixed input size if it has one.

        This opens the network, so that any error is raised before an image is read.
        """
        overrides: Options = {
            key: tuple(np.ravel(value).tolist()) for key, value in options.items()
        }
        if len(overrides.get("input_size", ())) == 1:
            overrides["input_size"] *= 2
        updated = replace(self, scales=scales, **overrides)
        session = updated._get_session()
        if session.dtype is np.uint8:  # such a network normalizes its input itself
            mean = overrides.get("mean", (0.0,))
            std = overrides.get("std", (1 / 255,))
            updated = replace(updated, mean=mean, std=std)
        if session.fixed_size is not None:
            updated = replace(updated, input_size=overrides.get("input_size", session.fixed_size))
            if set(updated.shapes) != {session.fixed_size}:
                raise ValueError(
                    f"the network {self.network} accepts only images of {session.fixed_size}, but "
                    f"input_size={updated.input_size} and scales={scales}; leave both unset, or "
                    "export the network with dynamic height and width"
                )
        return updated

    def estimate_shape(self, area: float) -> tuple[float, int]:
        n_pixels = sum(map(math.prod, self.shapes))
        return max(1, n_pixels / _ESTIMATED_STEP**2), _ESTIMATED_LENGTH

    def _compute_grid(self, image: PreparedImage, session: Session) -> Grid:
        planes, mask = image.planes, image.mask
        mean = np.array(self.mean, np.float32).reshape(-1, 1, 1)
        std = np.array(self.std, np.float32).reshape(-1, 1, 1)
        if session.is_gray:
            planes = to_gray(planes)
            mean, std = mean.mean(), std.mean()
        n_channels = 1 if session.is_gray else 3
        inputs = np.empty((n_channels, *image.shape), np.float32)
        np.clip(planes, 0, 1, out=inputs)
        if mask is not None and not mask.all():
            # Receptive fields are much larger than cells, so valid cells read masked pixels too.
            inputs[:, mask] = inputs[:, ~mask].mean(axis=1, keepdims=True)
        inputs -= mean
        inputs /= std
        return _concatenate_outputs(session(inputs), mask)

    def __call__(self, image: PreparedImage) -> list[Grid]:
        session = self._get_session()
        return [
            self._compute_grid(image.resize(shape), session)._replace(scale=scale)
            for scale, shape in zip(self.scales, self.shapes, strict=True)
        ]


def iter_network_files(descriptors: Iterable[Descriptor]) -> Iterator[Path]:
    """Yield the files of the networks among `descriptors`."""
    for descriptor in descriptors:
        if isinstance(descriptor, NetworkDescriptor) and descriptor.source is not None:
            yield from list_network_files(descriptor.source)


def restore_network(
    descriptors: Sequence[Descriptor], network: Any, file_name: object
) -> list[Descriptor]:
    """Attach `network` to `descriptors`, after verifying its checksum.

    The descriptors were loaded from `file_name`, which stores the checksum but not the weights.
    `network` may be None if the checksum is that of a built-in network.
    """
    network_descriptors = [
        descriptor for descriptor in descriptors if isinstance(descriptor, NetworkDescriptor)
    ]
    if not network_descriptors:
        if network is not None:
            raise ValueError(f"network has no effect, since {file_name} was made without one")
        return list(descriptors)

    saved = network_descriptors[0]
    if network is None:
        network = find_builtin_name(saved.checksum)
    if network is None:
        raise ValueError(
            f"{file_name} requires the network {saved.network!r}, which it does not contain; "
            "pass its path with network= or --network"
        )
    restored = saved.with_network(network)
    if restored.checksum != saved.checksum:
        raise ValueError(
            f"{file_name} requires the network {saved.network!r} (SHA-256 "
            f"{saved.checksum[:12]}…), but {network} has other weights ({restored.checksum[:12]}…)"
        )
    restored._get_session()  # raise any error now, instead of once in each worker thread
    return [
        replace(descriptor, source=restored.source)
        if isinstance(descriptor, NetworkDescriptor)
        else descriptor
        for descriptor in descriptors
    ]
