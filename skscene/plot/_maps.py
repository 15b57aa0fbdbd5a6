"""Spatial maps: per-patch values, pyramid cells, explanations and the classes of a mosaic."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skscene import feature, latent
from skscene._core.validation import check_integer
from skscene.encoding._pyramid import get_level_weight
from skscene.plot._axes import Axes, create_figure, ensure_axes, get_category_colors, show_image

if TYPE_CHECKING:
    from skscene import Explanation, SceneMap

_MAX_LEGEND_ROWS = 20


def _add_colorbar(ax: Axes, mappable: Any, label: str) -> None:
    """Add a colorbar to the right of the image in `ax`, with the same height."""
    ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label)


def _draw_categories(
    category_indices: np.ndarray, n_categories: int, image: ArrayLike | None, ax: Axes
) -> None:
    """Color a grid by `category_indices`, optionally over `image`. Index -1 is transparent."""
    opacity = 1 if image is None else 0.55
    colors = get_category_colors(n_categories)[category_indices]
    colors[..., 3] = (category_indices >= 0) * opacity
    extent = None
    if image is not None:
        show_image(ax, image, grayscale=True)
        extent = ax.images[-1].get_extent()
    ax.imshow(colors, extent=extent, interpolation="nearest")
    ax.set(xticks=[], yticks=[])


def h_bin_map(
    image: ArrayLike, *, h_bin: float = 0.05, patch_size: int = 13, ax: Axes | None = None
) -> Axes:
    """Draw a map of OTC's H-bin, which approaches 1 where a patch is flat.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        The image.
    h_bin : float, default=0.05
        As in `skscene.feature.dense_otc`.
    patch_size : int, default=13
        The side length N of a patch: odd, and at least 3.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import plot
    >>> plot.h_bin_map(data.camera()).images[0].get_clim()
    (0.0, 1.0)
    """
    step = max(1, max(np.shape(image)) // 250)
    ax = ensure_axes(ax)
    grid = feature.dense_otc(
        image,
        patch_size=patch_size,
        step=step,
        h_bin=h_bin,
        channel_axis=-1 if np.ndim(image) == 3 else None,
    )
    heatmap = ax.imshow(grid[..., 0], vmin=0, vmax=1)
    _add_colorbar(ax, heatmap, "H-bin (1 is flat)")
    ax.set(xticks=[], yticks=[])
    return ax


def word_map(words: ArrayLike, *, image: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Color each patch by its visual word.

    Parameters
    ----------
    words : (rows, cols) array_like of int
        Word indices from `skscene.encoding.assign_words`.
    image : (H, W[, 3]) array_like, default=None
        A background, shown in grayscale. The grid is assumed to cover it uniformly.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    word_patches : The patches of each word.

    Examples
    --------
    >>> from skscene import plot
    >>> len(plot.word_map([[0, 1], [1, 2]]).images)
    1
    """
    ax = ensure_axes(ax)
    word_indices = np.asarray(words)
    _draw_categories(word_indices, word_indices.max() + 1, image, ax)
    return ax


def concept_map(
    codes: ArrayLike, *, image: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Color each patch by its latent concept. A concept has the same color in every image.

    Parameters
    ----------
    codes : (rows, cols, n_components) array_like
        One image's codes from `skscene.latent.SRLSR.transform`.
    image : (H, W[, 3]) array_like, default=None
        A background, shown in grayscale. The grid is assumed to cover it uniformly.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    concept_patches : The patches of each concept.

    Examples
    --------
    >>> from skscene import plot
    >>> len(plot.concept_map([[[0.1, 0.7], [0.4, 0]]]).get_legend().texts)
    2
    """
    from matplotlib.patches import Patch

    ax = ensure_axes(ax)
    concepts = latent.concept_map(codes)
    n_components = np.shape(codes)[-1]
    _draw_categories(concepts, n_components, image, ax)
    colors = get_category_colors(n_components)
    handles = [
        Patch(color=colors[concept], label=str(concept))
        for concept in np.unique(concepts)
        if concept >= 0
    ]
    ax.legend(
        handles=handles,
        title="concept",
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize="small",
        ncols=1 + len(handles) // 11,
    )
    return ax


def pyramid(image: ArrayLike, level: int = 2, *, levels: int = 3, ax: Axes | None = None) -> Axes:
    """Draw the cells of one level of the spatial pyramid.

    Parameters
    ----------
    image : (H, W[, 3]) array_like
        The image.
    level : int, default=2
        The zero-based index of the level.
    levels : int, default=3
        The number of levels, which sets the weight in the title.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from skimage import data
    >>> from skscene import plot
    >>> plot.pyramid(data.camera()).get_title()
    'level 2: 4 × 4 cells, weight 0.5'
    """
    cells_per_axis = 2 ** check_integer("level", level, 0, levels - 1)
    ax = ensure_axes(ax)
    show_image(ax, image)
    height, width = np.shape(image)[:2]
    for fraction in np.arange(1, cells_per_axis) / cells_per_axis:
        ax.axhline(fraction * height - 0.5, color="gold")
        ax.axvline(fraction * width - 0.5, color="gold")
    weight = get_level_weight(level, levels)
    ax.set_title(f"level {level}: {cells_per_axis} × {cells_per_axis} cells, weight {weight:g}")
    return ax


def explanation(why: "Explanation", *, sigma: float | None = None, ax: Axes | None = None) -> Axes:
    """Overlay an image with each patch's positive (red) or negative (blue) score contribution.

    Parameters
    ----------
    why : skscene.Explanation
        The result of `skscene.SceneClassifier.explain`.
    sigma : float, default=None
        The standard deviation of Gaussian smoothing, in patches. The default is 1/50 of the longer
        dimension of the grid; 0 disables smoothing.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    See Also
    --------
    skscene.SceneClassifier.explain : Compute the explanation.
    save_explanation : Write the image and its explanation to a file.

    Examples
    --------
    >>> from skscene import SceneClassifier, datasets, plot
    >>> images, labels = datasets.toy_tiles()
    >>> result = SceneClassifier(n_words=50).fit(images, labels).explain(images[0])
    >>> plot.explanation(result).get_title().startswith("brick")
    True
    """
    from scipy.ndimage import gaussian_filter

    ax = ensure_axes(ax)
    if sigma is None:
        sigma = max(why.contributions.shape) / 50
    contributions = gaussian_filter(why.contributions, sigma)
    magnitudes = np.abs(contributions)
    # The fallbacks keep the color range nonempty if nearly all contributions are 0.
    limit = np.percentile(magnitudes, 99) or magnitudes.max() or 1
    show_image(ax, why.image, grayscale=True)
    image_limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    heatmap = ax.imshow(
        contributions, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=0.6, extent=why.extent
    )
    ax.set(**image_limits)
    _add_colorbar(ax, heatmap, "contribution" if why.is_exact else "approximate contribution")
    ax.set_title(f"{why.label}: probability {why.probability:.2f}", parse_math=False)
    return ax


# The first parameter of save_explanation shadows the function's public name.
_draw_explanation = explanation


def save_explanation(explanation: "Explanation", path: str | os.PathLike[str]) -> None:
    """Draw an image beside its explanation, and write the figure to a file.

    The figure is 10 × 4.8 inches at 150 dpi before its margins are cropped. No display is required.

    Parameters
    ----------
    explanation : skscene.Explanation
        The result of `skscene.SceneClassifier.explain`.
    path : str or path-like
        The output file. Its extension selects a format that Matplotlib supports, such as ``.png``,
        ``.pdf`` or ``.svg``; without an extension, the format is PNG. The write is atomic: if it
        fails, an existing file is unchanged.

    Raises
    ------
    ValueError
        If Matplotlib does not support the extension of `path`.
    OSError
        If `path` cannot be written.

    See Also
    --------
    explanation : Draw only the explanation, on any axes.
    skscene.SceneClassifier.explain : Compute the explanation.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from skscene import SceneClassifier, datasets, plot
    >>> images, labels = datasets.toy_tiles()
    >>> result = SceneClassifier(n_words=50).fit(images, labels).explain(images[0])
    >>> with tempfile.TemporaryDirectory() as output_directory:
    ...     path = Path(output_directory, "explanation.png")
    ...     plot.save_explanation(result, path)
    ...     path.is_file()
    True
    """
    from skscene.io._atomic import open_atomic

    figure = create_figure()
    figure.set_size_inches(10, 4.8)
    image_ax, explanation_ax = figure.subplots(1, 2)
    show_image(image_ax, explanation.image)
    _draw_explanation(explanation, ax=explanation_ax)
    file_format = Path(path).suffix[1:].lower() or "png"
    with open_atomic(path) as file:
        figure.savefig(file, format=file_format, dpi=150, bbox_inches="tight")


def scene_map(found: "SceneMap", image: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the classes of a scene map in the colors of its GeoTIFF.

    Unfamiliar (out-of-distribution) windows are gray, and windows without data are transparent.

    Parameters
    ----------
    found : SceneMap
        The result of `SceneClassifier.predict_map`.
    image : (H, W[, 3]) array_like, default=None
        The mosaic or a downscaled copy of it, shown as the background.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, whose coordinates are the mosaic's pixels.

    See Also
    --------
    skscene.SceneMap.save : Write the map to a file.

    Examples
    --------
    >>> import numpy as np
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> clf = skscene.SceneClassifier("hog2x2", random_state=0).fit(images, labels)
    >>> mosaic = np.hstack([images[0], images[1]])
    >>> ax = skscene.plot.scene_map(clf.predict_map(mosaic), mosaic)
    >>> ax.get_legend().get_texts()[0].get_text()
    'brick'
    """
    from matplotlib.patches import Patch

    ax = ensure_axes(ax)
    legend_indices, legend_entries = found.index_classes(mark_unfamiliar=True)
    cells, origin = found._pad_to_image(legend_indices)
    height, width = found.image_shape
    if image is not None:
        show_image(ax, image, grayscale=True)
        ax.images[-1].set_extent((0, width, height, 0))
    opacity = 255 if image is None else 140
    class_colors = [(*color, opacity) for _, color in legend_entries]
    nodata_color = (0, 0, 0, 0)  # the last row, which index -1 selects
    palette = np.array([*class_colors, nodata_color], np.uint8)
    bottom, right = origin + found.step * np.array(cells.shape)
    ax.imshow(palette[cells], extent=(origin, right, bottom, origin), interpolation="nearest")
    ax.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])

    has_data = legend_indices >= 0
    visible_entries = [legend_entries[index] for index in np.unique(legend_indices[has_data])]
    if not has_data.all():
        visible_entries.append(("(no data)", (255, 255, 255)))
    handles = [
        Patch(facecolor=np.divide(color, 255), edgecolor="0.3") for _, color in visible_entries
    ]
    legend = ax.legend(
        handles,
        ["class"] * len(handles),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=math.ceil(len(handles) / _MAX_LEGEND_ROWS),
        frameon=False,
    )
    # Set the names afterward: legend() parses "$" as mathtext and drops names that start with "_".
    for text, (name, _) in zip(legend.get_texts(), visible_entries, strict=True):
        text.set(text=name, parse_math=False)
    return ax
