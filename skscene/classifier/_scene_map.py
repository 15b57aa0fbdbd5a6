"""The result of sliding-window classification, and its GeoTIFF and PNG output."""

import colorsys
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import BoolArray, Float64Array, IndexArray
from skscene.classifier._calibration import softmax
from skscene.io._atomic import open_atomic
from skscene.io._geo._window_reader import GEO_EXTRA_MESSAGE, Georeference
from skscene.io._image._read import FilePath
from skscene.io._output_guard import check_outputs

Color = tuple[int, ...]  # red, green and blue, from 0 to 255

_FIRST_HUE = 0.58
_HUE_STEP = 0.382  # the golden angle as a fraction of the hue circle, which keeps hues distinct
_SATURATION_VALUE_PAIRS = ((0.75, 0.85), (0.55, 0.95), (0.85, 0.6))
_UNFAMILIAR_LEGEND_ENTRY = ("(unfamiliar)", (128, 128, 128))
# XML cannot hold these characters, or does not preserve them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _is_png(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".png"


def _escape_label(label: Any) -> str:
    """Write control characters as Python escape sequences, so that labels stay distinct."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(label))


def _make_class_color(class_index: int) -> Color:
    hue = (_FIRST_HUE + class_index * _HUE_STEP) % 1
    saturation, value = _SATURATION_VALUE_PAIRS[class_index % len(_SATURATION_VALUE_PAIRS)]
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))


@dataclass(frozen=True)
class SceneMap:
    """The labels of a grid of windows, from `SceneClassifier.predict_map`.

    Window (r, c) starts at pixel ``(r * step, c * step)``. A window that would extend beyond the
    image is shifted so that it ends at the image's edge.

    Attributes
    ----------
    labels : (rows, cols) masked array
        The class of each window; masked where a window is empty, that is, fully masked.
    scores : (rows, cols, n_classes) ndarray
        The calibrated scores, in the order of `classes`; NaN where `labels` is masked.
    classes : (n_classes,) ndarray
        The model's ``classes_``.
    window, step : int
        The side length of a window and the distance between windows, in image pixels.
    image_shape : (int, int)
        The image's height and width.
    georeference : named tuple or None
        The image's ``crs``, as WKT, and the six coefficients of its ``transform``.
    familiarity : (rows, cols) ndarray or None
        The in-distribution p-value, as from `SceneClassifier.familiarity`, if the model provides
        it; NaN where `labels` is masked.
    unfamiliar : (rows, cols) ndarray of bool or None
        Whether each window is out of distribution; False where `labels` is masked.

    Examples
    --------
    >>> import numpy as np
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> clf = skscene.SceneClassifier("hog2x2", random_state=0).fit(images, labels)
    >>> scene_map = clf.predict_map(np.hstack([images[0], images[-1]]))
    >>> scene_map.window, scene_map.labels.tolist() == [[labels[0], labels[-1]]]
    (64, True)
    """

    labels: np.ma.MaskedArray
    scores: Float64Array
    classes: NDArray[Any]
    window: int
    step: int
    image_shape: tuple[int, int]
    georeference: Georeference | None = None
    familiarity: Float64Array | None = None
    unfamiliar: BoolArray | None = None
    _input_files: tuple[Path, ...] = field(default=(), repr=False)

    @property
    def probabilities(self) -> Float64Array:
        """The (rows, cols, n_classes) probabilities."""
        return softmax(self.scores)

    def index_classes(
        self, mark_unfamiliar: bool = False
    ) -> tuple[IndexArray, list[tuple[str, Color]]]:
        """Return the class index of each window, and the legend that the indices refer to.

        Parameters
        ----------
        mark_unfamiliar : bool, default=False
            Whether to give unfamiliar windows the index ``len(classes)``, and append a gray
            "(unfamiliar)" entry to the legend. It has no effect if `unfamiliar` is None.

        Returns
        -------
        class_indices : (rows, cols) ndarray of int
            Each window's index in `classes` and in `legend`, or -1 where the window is empty.
        legend : list of (str, (int, int, int))
            The name and the 8-bit RGB color for each index, as `save` writes them. Control
            characters in a name are replaced by escape sequences.
        """
        legend = [
            (_escape_label(label), _make_class_color(class_index))
            for class_index, label in enumerate(self.classes)
        ]
        class_indices = np.where(np.ma.getmaskarray(self.labels), -1, self.scores.argmax(axis=2))
        if mark_unfamiliar and self.unfamiliar is not None:
            class_indices[self.unfamiliar] = len(legend)
            legend.append(_UNFAMILIAR_LEGEND_ENTRY)
        return class_indices, legend

    def _pad_to_image(self, values: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """Pad per-window `values` to a grid of cells of `step` pixels that covers the image.

        Each cell is centered on its window, so overlapping windows leave a border, which takes the
        nearest cell's value. Return the grid and the pixel coordinate at which it starts.
        """
        inset = (self.window - self.step) / 2
        n_before = max(0, math.ceil(inset / self.step))
        padding = []
        for n_pixels, n_windows in zip(self.image_shape, values.shape, strict=True):
            n_after = max(0, math.ceil((n_pixels - inset) / self.step) - n_windows)
            padding.append((n_before, n_after))
        origin = inset - n_before * self.step
        return np.pad(values, padding, mode="edge"), origin

    @staticmethod
    def list_output_files(path: FilePath) -> tuple[Path, ...]:
        """List the files that `save` would write, without writing them.

        Parameters
        ----------
        path : str or path-like
            The output file, as in `save`.

        Returns
        -------
        tuple of pathlib.Path
            `path`, followed for a GeoTIFF by its ``.aux.xml`` legend and its confidence raster.

        Raises
        ------
        ValueError
            The suffix of `path` is not that of a GeoTIFF or PNG file.
        ImportError
            The extra that the format requires is not installed.

        See Also
        --------
        check_output : Check that these files can be written.
        """
        if _is_png(path):
            import_module("skscene.plot._axes")  # raises ImportError without the extra
            return (Path(path),)
        if Path(path).suffix.lower() not in (".tif", ".tiff"):
            raise ValueError(f"cannot write {path}: a map's file name must end in .tif or .png")
        if find_spec("rasterio") is None:
            raise ImportError(f"writing GeoTIFF {GEO_EXTRA_MESSAGE}")
        from skscene.io._geo._geotiff import get_map_paths

        return get_map_paths(path)

    @staticmethod
    def check_output(path: FilePath, inputs: Iterable[Any]) -> None:
        """Check that a map can be saved to `path` without replacing or deleting an input.

        The check covers every file that `save` writes, and the sidecars of an earlier map that it
        deletes. Call it before `SceneClassifier.predict_map` to fail before the computation.

        Parameters
        ----------
        path : str or path-like
            The output file, as in `save`.
        inputs : iterable
            The files that are read. Items that are not paths, such as arrays, are ignored.

        Raises
        ------
        ValueError
            The suffix of `path` is not supported, or an output is one of `inputs`.
        OSError
            An output cannot be written.
        ImportError
            The extra that the format requires is not installed.

        See Also
        --------
        list_output_files : List the files that are written.
        skscene.io.check_outputs : The same check for arbitrary files.
        """
        outputs = list(SceneMap.list_output_files(path))
        if not _is_png(path):
            from skscene.io._geo._geotiff import list_stale_files

            outputs += list_stale_files(path)
        check_outputs(outputs, inputs)

    def save(self, path: FilePath, *, mark_unfamiliar: bool = False) -> None:
        """Write the map as GeoTIFF, or plot it with a legend as PNG.

        Band 1 of ``map.tif`` holds each cell's index in `classes`, with a color table and a nodata
        value. The class names are in its tags and in ``map.tif.aux.xml``, where a GIS reads them.
        ``map.confidence.tif`` holds the predicted class's probability and the familiarity. If the
        image has no georeference, the files use its pixel coordinates.

        Parameters
        ----------
        path : str or path-like
            The output file. The suffix ``.tif`` requires the extra ``geo``, and ``.png`` requires
            ``plot``. If saving fails, every file of an earlier map is left unchanged. A file
            that the map was computed from is never replaced.
        mark_unfamiliar : bool, default=False
            Whether unfamiliar windows get the index ``len(classes)`` in a GeoTIFF, instead of that
            of their most probable class. A PNG always shows them in gray.

        See Also
        --------
        skscene.plot.scene_map : Plot the map over its image.
        """
        self.check_output(path, self._input_files)
        if _is_png(path):
            self._save_png(path)
        else:
            self._save_geotiff(path, mark_unfamiliar)

    def _save_png(self, path: FilePath) -> None:
        from skscene import plot
        from skscene.plot._axes import create_figure

        figure = create_figure()
        # Without a layout engine, a wide legend extends the figure instead of shrinking the map.
        figure.set_layout_engine("none")
        plot.scene_map(self, ax=figure.add_subplot())
        with open_atomic(path) as file:
            figure.savefig(file, format="png", dpi=200, bbox_inches="tight")

    def _save_geotiff(self, path: FilePath, mark_unfamiliar: bool) -> None:
        from skscene.io._geo._geotiff import write_map

        class_indices, legend = self.index_classes(mark_unfamiliar)
        cells, origin = self._pad_to_image(class_indices)
        masked_cells = np.ma.masked_less(cells, 0)
        confidence = np.array([softmax(row_scores).max(axis=1) for row_scores in self.scores])
        bands = {}
        bands["confidence"], _ = self._pad_to_image(confidence)
        if self.familiarity is not None:
            bands["familiarity"], _ = self._pad_to_image(self.familiarity)
        write_map(
            path, masked_cells, legend, bands, self.georeference, origin=origin, step=self.step
        )
