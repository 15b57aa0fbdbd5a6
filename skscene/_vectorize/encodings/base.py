"""The protocols of an encoding and of its configuration, and the functions common to encodings."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from skscene import encoding
from skscene._core.validation import Float32Array, Float64Array
from skscene._core.warnings import FallbackWarning, warn
from skscene._runtime.image_errors import FullyMaskedError
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.descriptors.symmetry_matrices import SymmetryMatrices

_Vocabulary = TypeVar("_Vocabulary")

UNIT_SQUARE = (1, 1)

_MAX_SUMMARY_FEATURES = 1024


class Sample(NamedTuple):
    """Descriptors sampled from the training images."""

    points: Float32Array
    positions: Float32Array  # (n, 2), as fractions of the image size
    grid_shape: tuple[int, ...]  # of the first grid of the first image
    scales: Float32Array  # (n,)
    symmetry_matrices: SymmetryMatrices | None  # None if the descriptor has none


class Encoding(Protocol):
    """A fitted encoding. Each is a frozen dataclass, saved as a record.

    `encode_patches` transforms each patch independently, and `pool` aggregates the results.
    Overlapping windows and explanations therefore repeat only `pool`.
    """

    tag: ClassVar[str]
    # A histogram is sparse and sums to 1. Any other vector is dense, with an L2 norm of about 1.
    is_histogram: ClassVar[bool] = False

    @property
    def length(self) -> int: ...

    @property
    def regions_per_axis(self) -> int:
        """The n for which the vector consists of n × n blocks of equal length, one per region."""
        return 1

    @property
    def asymmetric_columns(self) -> slice:
        """The columns that mirroring an image negates, if all other columns are invariant."""
        return slice(0, 0)

    def encode_patches(self, descriptors: Float32Array) -> NDArray[Any]:
        return descriptors

    def pool(self, grids: list[Grid]) -> Float32Array: ...

    def summarize(self, vectors: Float32Array) -> Float32Array:
        """Compute a few summary features of each row, for out-of-distribution detection."""
        stride = 1 + self.length // _MAX_SUMMARY_FEATURES
        return vectors[:, ::stride]

    def attribute_to_patches(
        self, grids: list[Grid], terms: Float64Array
    ) -> list[Float64Array] | None:
        """Distribute `terms`, the score's term for each column of the vector, over the patches.

        Return a (rows, cols) array for each grid, or None if no exact attribution exists.
        """
        return None


class EncodingConfig(Protocol):
    """A frozen dataclass whose fields are the estimator parameters that the encoding uses."""

    is_histogram: ClassVar[bool] = False

    @property
    def sample_size(self) -> int:
        """The number of descriptors that `learn` requires."""
        return 1

    @property
    def is_square_grid(self) -> bool:
        """Whether the regions form a square grid, and so can be the patches of a latent model."""
        return False

    def estimate_row_bytes(self, n_descriptors: float, n_features: int) -> float:
        """Return a slight overestimate of the size in bytes of one image's vector.

        The image has `n_descriptors` descriptors of length `n_features`.
        """

    def learn(self, sample: Sample, seed: int, workers: int) -> Encoding: ...


def gather_patches(grids: list[Grid], offset: float) -> tuple[NDArray[Any], Float64Array]:
    """Concatenate the values and the positions of the valid patches of all `grids`."""
    if not any(grid.get_valid_mask().any() for grid in grids):
        raise FullyMaskedError
    values = np.concatenate([grid.get_valid_values() for grid in grids])
    positions = np.concatenate([grid.get_positions(offset) for grid in grids])
    return values, positions


def compute_entropy(weights: Float32Array) -> Float32Array:
    """Compute the entropy of each row of `weights`, after normalizing it to sum to 1.

    It is low for an image that uses few words, such as a blank image or noise.
    """
    smoothed = weights + 1e-12
    probabilities = smoothed / smoothed.sum(axis=1, keepdims=True)
    return -(probabilities * np.log(probabilities)).sum(axis=1)


def compute_log_distance(first: Float32Array, second: Float32Array) -> Float32Array:
    """Compute the log of the relative squared distance between two regions of each image.

    It is low for a uniform texture, and minimal for a blank image.
    """
    difference = first - second
    squared_distance = np.einsum("nv,nv->n", difference, difference)
    squared_norm = np.einsum("nv,nv->n", second, second) + 1e-6
    return np.log(squared_distance / squared_norm + 0.002)


def learn_with_fallback(learn: Callable[[int], _Vocabulary], n_words: int) -> _Vocabulary:
    """Call ``learn(n_words)``, and retry with fewer words if too few descriptors are distinct."""
    try:
        return learn(n_words)
    except encoding.TooFewDescriptorsError as error:
        warn(
            f"the images have only {error.n_distinct} distinct descriptors, so n_words is "
            f"reduced from {n_words} to {error.n_distinct}",
            FallbackWarning,
        )
        return learn(error.n_distinct)
