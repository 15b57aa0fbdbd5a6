"""Prediction with a saved model, without the cost of importing scikit-learn."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skscene._core.validation import check_choice
from skscene._runtime.context import ExecutionContext
from skscene._vectorize.descriptors.network import iter_network_files
from skscene.classifier._model import Prediction, read_model
from skscene.io._image._read import FilePath, Source

if TYPE_CHECKING:
    from skscene.classifier._explanation import Explanation
    from skscene.classifier._scene_map import SceneMap

_PARAMETER_NAMES = ("bands", "intensity_range", "n_jobs", "verbose", "cache", "cache_size")


class Predictor:
    """A saved model that only predicts. It starts several times faster than `load` does.

    A model with a custom descriptor function requires `load`.

    Parameters
    ----------
    path : str or path-like
        The model file.
    network : str or path-like, default=None
        As in `load`.
    **parameters : dict
        Any of `bands`, `intensity_range`, `n_jobs`, `verbose`, `cache` and `cache_size`, as in
        `SceneClassifier`. The first two default to the model's.

    Attributes
    ----------
    classes : list
        The labels, sorted.
    bands, intensity_range : tuple or None
        The options with which images are read.

    See Also
    --------
    load : Read a model as a scikit-learn estimator.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "toy.skscene")
    ...     skscene.SceneClassifier("hog2x2", random_state=0).fit(images, labels).save(path)
    ...     next(skscene.Predictor(path).iter_predict(images)).label
    'brick'
    """

    def __init__(
        self, path: FilePath, *, network: FilePath | None = None, **parameters: Any
    ) -> None:
        for name in parameters:
            check_choice("parameter", name, _PARAMETER_NAMES)
        model = read_model(path, network=network)
        self._path = Path(path).absolute()
        self._model = model.with_read_options(
            parameters.pop("bands", model.read_options.bands),
            parameters.pop("intensity_range", model.read_options.intensity_range),
        )
        self._context = ExecutionContext(**parameters)
        self.classes = list(model.labels)
        self.bands = self._model.read_options.bands
        self.intensity_range = self._model.read_options.intensity_range

    def list_input_files(self) -> list[Path]:
        """List the files other than images that prediction reads, for `skscene.io.check_outputs`.

        Returns
        -------
        list of pathlib.Path
            The model file, the network's files and the cache.
        """
        network_files = iter_network_files(self._model.encoder.descriptors)
        return [self._path, *network_files, *self._context.list_cache_files()]

    def iter_predict(self, images: Any) -> Iterator[Prediction]:
        """Label images lazily, as `SceneClassifier.iter_predict` does.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        iterator of Prediction
            One for each image, in order.
        """
        return self._model.iter_predict(images, self._context)

    def explain(self, image: Source, label: Any = None) -> "Explanation":
        """Map each patch's contribution to a score, as `SceneClassifier.explain` does.

        Parameters
        ----------
        image : path, array or Pillow image
            One image.
        label : str or number, default=None
            The class; by default the predicted one.

        Returns
        -------
        Explanation
            The contributions.
        """
        from skscene.classifier._explanation import explain_image

        return explain_image(self._model, image, label, self._context.executor.n_threads)

    def predict_map(
        self, image: Source, window: int | None = None, step: int | None = None
    ) -> "SceneMap":
        """Label a large image window by window, as `SceneClassifier.predict_map` does.

        Parameters
        ----------
        image : array, path or Pillow image
            The mosaic.
        window : int, default=None
            The side length of a window in pixels; by default that of a training image.
        step : int, default=None
            The distance between windows; by default `window`.

        Returns
        -------
        SceneMap
            Grids of labels and scores.
        """
        from skscene.classifier._sliding_window import predict_map

        return predict_map(self._model, image, window, step, self._context.executor)
