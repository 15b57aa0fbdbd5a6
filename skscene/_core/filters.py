"""Separable filters on float32 planes: resizing, Gaussian smoothing and box means."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import Float32Array, Float64Array, IndexArray
from skscene._kernels.dispatch import kernels


class Taps(NamedTuple):
    """The input indices that each output sample reads, and their weights."""

    sources: NDArray[np.int32]
    weights: Float32Array


def _make_taps(sources: IndexArray, weights: Float64Array, length: int) -> Taps:
    """Clamp `sources` to ``range(length)``, and normalize each output's `weights` to sum to 1."""
    weights = np.broadcast_to(weights, sources.shape)
    return Taps(
        np.clip(sources, 0, length - 1).astype(np.int32, order="C"),
        (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32, order="C"),
    )


@functools.lru_cache(maxsize=1024)
def compute_resize_taps(length: int, new_length: int) -> Taps:
    """Compute Catmull-Rom taps. When downsampling, the kernel is widened to prevent aliasing."""
    scale = max(1, length / new_length)
    centers = (np.arange(new_length)[:, np.newaxis] + 0.5) * length / new_length - 0.5
    first_sources = np.floor(centers - 2 * scale).astype(np.intp) + 1
    sources = first_sources + np.arange(np.ceil(4 * scale), dtype=np.intp)
    t = np.minimum(np.abs(sources - centers) / scale, 2)
    weights = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
    return _make_taps(sources, weights, length)


@functools.lru_cache(maxsize=256)
def compute_gaussian_taps(length: int, sigma: float) -> Taps:
    radius = int(np.ceil(4 * sigma))
    offsets = np.arange(-radius, radius + 1)
    sources = np.arange(length)[:, np.newaxis] + offsets
    return _make_taps(sources, np.exp(-0.5 * (offsets / sigma) ** 2), length)


@functools.lru_cache(maxsize=256)
def compute_box_taps(length: int, size: int, stride: int) -> Taps:
    sources = np.arange(0, length - size + 1, stride)[:, np.newaxis] + np.arange(size)
    return _make_taps(sources, np.ones(size), length)


def filter_and_transpose(planes: Float32Array, taps: Taps) -> Float32Array:
    """Filter (channels, rows, cols) `planes` along axis 1 into (channels, cols, new_rows)."""
    out = np.empty((len(planes), planes.shape[2], len(taps.sources)), np.float32)
    for plane, out_plane in zip(planes, out, strict=True):
        kernels.resample.filter_columns(plane, *taps, out_plane)
    return out


def apply_separable_filter(planes: Float32Array, row_taps: Taps, col_taps: Taps) -> Float32Array:
    return filter_and_transpose(filter_and_transpose(planes, row_taps), col_taps)
