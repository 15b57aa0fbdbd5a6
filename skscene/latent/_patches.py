"""The patch features of many images, stacked in one matrix."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skscene._core.parallel import make_chunks
from skscene._core.validation import Float64Array, IndexArray, check_finite

_PATCHES_PER_CHUNK = 4096


def _as_float_matrix(features: Any) -> Any:
    if features.dtype.kind not in "buif":
        raise ValueError(f"X has dtype {features.dtype}, but must contain real numbers")
    if features.dtype in (np.float32, np.float64):
        return features
    return features.astype(np.float64)


def _get_grid_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Validate the `shape` of one image's features, and return it without the feature axis."""
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"X contains an image of shape {shape}; X must have shape (images, rows, cols, "
            "features), or be a list of (rows, cols, features) or (patches, features) arrays"
        )
    return shape[:-1]


def _stack_features(images: list[Any]) -> Any:
    """Return a matrix with one row per patch, which is sparse if any of `images` is."""
    feature_counts = {image.shape[-1] for image in images}
    if len(feature_counts) > 1:
        raise ValueError(
            f"X mixes patches with {min(feature_counts)} and {max(feature_counts)} features; "
            "all patches must have the same number of features"
        )
    matrices = [image.reshape(-1, image.shape[-1]) for image in images]
    if not matrices:
        return np.empty((0, 1))
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices])
    return np.concatenate(matrices)


@dataclass(frozen=True)
class PatchMatrix:
    """Stacked patch features.

    Image i has rows starts[i]:starts[i + 1] of `features`, which form a grid of grid_shapes[i].
    """

    features: Any  # dense, or a SciPy CSR array
    starts: NDArray[np.int64]
    grid_shapes: list[tuple[int, ...]]  # (rows, cols), or (n_patches,) if there is no grid

    @classmethod
    def from_features(cls, X: Any) -> "PatchMatrix":
        """Validate and stack `X`, which has any of the formats that `SRLSR.fit` accepts."""
        if isinstance(X, PatchMatrix):
            return X
        if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype != object):
            grid_shapes = [_get_grid_shape(X.shape[1:])] * X.shape[0]
            features = X.reshape(-1, X.shape[-1])
        else:
            images = [image if sparse.issparse(image) else np.asarray(image) for image in X]
            grid_shapes = [_get_grid_shape(image.shape) for image in images]
            features = _stack_features(images)
        if not grid_shapes:
            raise ValueError("X contains 0 images; at least 1 is required")
        features = _as_float_matrix(features.tocsr() if sparse.issparse(features) else features)
        check_finite("X", features.data if sparse.issparse(features) else features)
        starts = np.cumsum([0, *map(math.prod, grid_shapes)], dtype=np.int64)
        return cls(features, starts, grid_shapes)

    def __len__(self) -> int:
        return len(self.grid_shapes)

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.features)

    @property
    def patch_counts(self) -> IndexArray:
        return np.diff(self.starts)

    def make_image_chunks(self) -> list[slice]:
        """Return slices of images that have about _PATCHES_PER_CHUNK patches each."""
        n_patches = int(self.starts[-1])
        images_per_chunk = _PATCHES_PER_CHUNK * len(self) // n_patches
        return make_chunks(len(self), images_per_chunk)

    def select_images(self, image_indices: IndexArray) -> "PatchMatrix":
        rows = np.concatenate(
            [np.arange(self.starts[i], self.starts[i + 1]) for i in image_indices]
        )
        starts = np.cumsum([0, *self.patch_counts[image_indices]], dtype=np.int64)
        grid_shapes = [self.grid_shapes[i] for i in image_indices]
        return PatchMatrix(self.features[rows], starts, grid_shapes)

    def split_by_image(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Split `values`, which has one row per patch, into one grid per image."""
        row_ranges = pairwise(self.starts)
        return [
            values[start:stop].reshape(*grid_shape, *values.shape[1:])
            for (start, stop), grid_shape in zip(row_ranges, self.grid_shapes, strict=True)
        ]

    def compute_image_means(self) -> Any:
        """Return the mean feature vector of each image."""
        weights = np.repeat(1 / self.patch_counts, self.patch_counts).astype(self.features.dtype)
        averaging_matrix = sparse.csr_array((weights, np.arange(len(weights)), self.starts))
        return averaging_matrix @ self.features

    def project_features(
        self, theta: Float64Array, b: Float64Array, *, average_patches: bool = False
    ) -> Float64Array:
        """Apply Eq. 2 to each patch, or to each image's mean if `average_patches` is true."""
        if self.features.shape[1] != theta.shape[1]:
            raise ValueError(
                f"X has {self.features.shape[1]} features per patch, but the model was fitted "
                f"with {theta.shape[1]}"
            )
        features = self.compute_image_means() if average_patches else self.features
        return features @ theta.T.astype(self.features.dtype) + b
