"""Plots of the intermediate stages of a patch's OTC descriptor."""

import numpy as np
from numpy.typing import ArrayLike

from skscene import feature
from skscene._core.pixels import as_planes, to_gray
from skscene._core.validation import check_integer
from skscene.plot._axes import Axes, ensure_axes, get_category_colors, show_image


def _format_angle(orientation: int, n_orientations: int) -> str:
    return f"{180 * orientation / n_orientations:g}°"


def _draw_lines(ax: Axes, lines: np.ndarray, x_label: str, y_label: str) -> Axes:
    """Plot `lines`, which has one row per orientation."""
    n_orientations = len(lines)
    colors = get_category_colors(n_orientations)
    for orientation, (line, color) in enumerate(zip(lines, colors, strict=True)):
        label = _format_angle(orientation, n_orientations)
        ax.plot(np.arange(1, len(line) + 1), line, ".-", color=color, label=label)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.locator_params(axis="x", integer=True)
    ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def strips(
    patch: ArrayLike, orientation: int = 0, *, n_orientations: int = 8, ax: Axes | None = None
) -> Axes:
    """Draw the borders of a patch's strips at one orientation.

    Parameters
    ----------
    patch : (N, N[, 3]) array_like
        The patch; N is odd.
    orientation : int, default=0
        The zero-based index of the orientation.
    n_orientations : int, default=8
        The number of orientations.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    curves : The mean intensity of each strip.
    sorted_gradients : The curves' sorted gradients.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import plot
    >>> plot.strips(data.brick()[:13, :13], 2).get_title()
    '45°'
    """
    check_integer("orientation", orientation, 0, n_orientations - 1)
    patch_size = np.shape(patch)[0]
    strip_indices = feature.otc_strips(patch_size, n_orientations=n_orientations)[orientation]
    ax = ensure_axes(ax)
    show_image(ax, patch)
    rows, cols = np.nonzero(np.diff(strip_indices, axis=1))
    ax.vlines(cols + 0.5, rows - 0.5, rows + 0.5, color="gold", linewidth=1)
    rows, cols = np.nonzero(np.diff(strip_indices, axis=0))
    ax.hlines(rows + 0.5, cols - 0.5, cols + 0.5, color="gold", linewidth=1)
    ax.set_title(_format_angle(orientation, n_orientations))
    return ax


def curves(patch: ArrayLike, *, n_orientations: int = 8, ax: Axes | None = None) -> Axes:
    """Plot the mean intensity of each strip, as one curve per orientation.

    Parameters
    ----------
    patch : (N, N[, 3]) array_like
        The patch; N is odd.
    n_orientations : int, default=8
        The number of orientations.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    strips : A patch's strips.
    sorted_gradients : The curves' sorted gradients.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import plot
    >>> len(plot.curves(data.brick()[:13, :13]).lines)
    8
    """
    channel_axis = -1 if np.ndim(patch) == 3 else None
    intensities = to_gray(as_planes(patch, channel_axis))[0]
    height, width = intensities.shape
    if height != width:
        raise ValueError(f"patch is {height} × {width} pixels, but must be square")
    strip_maps = feature.otc_strips(height, n_orientations=n_orientations)
    means = np.array(
        [
            np.bincount(strip_indices, intensities.ravel()) / np.bincount(strip_indices)
            for strip_indices in strip_maps.reshape(n_orientations, -1)
        ]
    )
    return _draw_lines(ensure_axes(ax), means, "strip", "mean intensity")


def sorted_gradients(patch: ArrayLike, *, n_orientations: int = 8, ax: Axes | None = None) -> Axes:
    """Plot each curve's sorted gradients, with their values in the normalized descriptor.

    Parameters
    ----------
    patch : (N, N[, 3]) array_like
        The patch; N is odd.
    n_orientations : int, default=8
        The number of orientations.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    strips : A patch's strips.
    curves : The mean intensity of each strip.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import plot
    >>> len(plot.sorted_gradients(data.brick()[:13, :13]).lines[0].get_ydata())
    12
    """
    channel_axis = -1 if np.ndim(patch) == 3 else None
    descriptor = feature.otc(patch, n_orientations=n_orientations, channel_axis=channel_axis)
    curve_descriptors = descriptor[1:].reshape(n_orientations, -1)  # element 0 is the H-bin
    n_gradients = np.shape(patch)[0] - 1
    gradients = curve_descriptors[:, :n_gradients]
    return _draw_lines(ensure_axes(ax), gradients, "rank", "gradient")
