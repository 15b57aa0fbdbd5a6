"""Plots of training convergence and evaluation results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skscene.plot._axes import Axes, ensure_axes

_MAX_ANNOTATED_CLASSES = 20  # with more classes, cells do not show their percentages
_POINTS_PER_INCH = 72


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot SR-LSR's objective after each iteration.

    Parameters
    ----------
    model : skscene.latent.SRLSR
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene import latent, plot
    >>> model = latent.SRLSR(3).fit(np.random.default_rng(0).random((6, 2, 2, 4)), [0, 1] * 3)
    >>> plot.convergence(model).get_xlabel()
    'round'
    """
    ax = ensure_axes(ax)
    ax.plot(np.arange(1, len(model.objective_) + 1), model.objective_, ".-")
    ax.set(xlabel="round", ylabel="objective (Eq. 5)")
    ax.locator_params(axis="x", integer=True)
    return ax


def confusion_matrix(counts: ArrayLike, classes: Sequence[Any], *, ax: Axes | None = None) -> Axes:
    """Show the percentage of each true class that is predicted as each class.

    The size of a new figure increases with the number of classes. Colors follow the square root of
    the percentage, so that rare errors are visible.

    Parameters
    ----------
    counts : (n_classes, n_classes) array_like
        One row per true class, as in `skscene.evaluation.Evaluation.confusion`.
    classes : sequence
        The class names.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from skscene import plot
    >>> [text.get_text() for text in plot.confusion_matrix([[3, 1], [0, 2]], ["sea", "wood"]).texts]
    ['75', '25', '100']
    """
    from matplotlib.colors import PowerNorm

    matrix = np.asarray(counts)
    n_classes = len(classes)
    if matrix.shape != (n_classes, n_classes):
        raise ValueError(
            f"counts has shape {matrix.shape}; expected ({n_classes}, {n_classes}) for "
            f"{n_classes} classes"
        )
    class_totals = matrix.sum(axis=1, keepdims=True)
    percentages = 100 * matrix / np.maximum(class_totals, 1e-300)
    height_inches = 2.5 + max(2.5, min(0.35 * n_classes, 7), 0.14 * n_classes)
    ax = ensure_axes(ax, (height_inches + 1, height_inches))
    heatmap = ax.imshow(
        percentages, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="nearest"
    )
    font_size = min(10, 0.7 * _POINTS_PER_INCH * ax.bbox.height / ax.figure.dpi / n_classes)
    class_names = list(map(str, classes))
    ax.set_xticks(range(n_classes), class_names, rotation=90, fontsize=font_size, parse_math=False)
    ax.set_yticks(range(n_classes), class_names, fontsize=font_size, parse_math=False)
    ax.set(xlabel="predicted class", ylabel="true class")
    if n_classes <= _MAX_ANNOTATED_CLASSES:
        for row, col in np.argwhere(percentages >= 0.5):
            percentage = percentages[row, col]
            ax.text(
                col,
                row,
                f"{percentage:.0f}",
                color="white" if percentage > 35 else "black",
                fontsize=0.85 * font_size,
                ha="center",
                va="center",
            )
    else:
        for border in np.arange(5, n_classes, 5) - 0.5:
            ax.axhline(border, color="0.8", linewidth=0.5)
            ax.axvline(border, color="0.8", linewidth=0.5)
    ax.figure.colorbar(heatmap, ax=ax, label="% of the true class", shrink=0.6)
    return ax
