"""Figures, axes, image display and colors for all plots."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.pixels import as_planes
from skscene._core.validation import Float32Array

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("plotting requires the extra 'plot': install skscene[plot]") from error

__all__ = ["Axes", "as_rgb", "create_figure", "ensure_axes", "get_category_colors", "show_image"]


def create_figure() -> Figure:
    """Create a figure that pyplot does not manage, so that no display is required."""
    return Figure(layout="constrained")


def ensure_axes(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if `ax` is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    _, new_ax = pyplot.subplots(figsize=figsize, layout="constrained")
    return new_ax


def as_rgb(image: ArrayLike) -> Float32Array:
    """Convert a grayscale or channels-last `image` to shape (H, W, 3), with values in [0, 1]."""
    channel_axis = -1 if np.ndim(image) == 3 else None
    planes = as_planes(image, channel_axis).clip(0, 1)
    rgb_planes = np.broadcast_to(planes, (3, *planes.shape[1:]))
    return np.moveaxis(rgb_planes, 0, -1)


def show_image(ax: Axes, image: ArrayLike, *, grayscale: bool = False) -> None:
    pixels = as_rgb(image)
    ax.imshow(pixels.mean(axis=2) if grayscale else pixels, cmap="gray", vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[])


def get_category_colors(n_categories: int) -> NDArray[Any]:
    """Return one RGBA color per category."""
    indices = np.arange(n_categories)
    if n_categories <= 10:
        return colormaps["tab10"](indices)
    if n_categories <= 20:
        return colormaps["tab20"](indices)
    # Steps of the golden ratio give consecutive indices dissimilar colors.
    return colormaps["turbo"](indices * 0.618 % 1)
