"""The scikit-learn estimator, and loading it from a file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from skscene._core.validation import (
    Float32Array,
    Float64Array,
    Seed,
    check_label_types,
    check_labels,
    check_weights,
)
from skscene._core.warnings import SkippedInputWarning, warn
from skscene._format.archive import ModelFileError, write_archive
from skscene._runtime.context import ExecutionContext
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.descriptors import DescriptorChoice
from skscene._vectorize.descriptors.custom import to_parameter_value
from skscene._vectorize.descriptors.network import iter_network_files
from skscene._vectorize.encode_task import EncodeTask
from skscene._vectorize.networks.weights import BUILTIN_NETWORKS
from skscene._vectorize.parameters import get_field_names
from skscene.classifier._base import ImageEstimator
from skscene.classifier._calibration import softmax
from skscene.classifier._config import resolve_parameters
from skscene.classifier._explanation import Explanation, explain_image
from skscene.classifier._model import Model, Prediction, read_model
from skscene.classifier._scene_map import SceneMap
from skscene.classifier._sliding_window import predict_map
from skscene.classifier._training import fit_model
from skscene.io._atomic import open_atomic
from skscene.io._image._raster import ImageError, ReadOptions
from skscene.io._image._read import FilePath, Source, list_sources
from skscene.io._output_guard import check_outputs


class SceneClassifier(ClassifierMixin, ImageEstimator):
    """Classify scenes from labelled images, by a named method.

    Images are paths, arrays or Pillow images of any sizes. Masked and fully transparent pixels are
    excluded. A parameter that is None takes the method's default, and one that the method would
    ignore is an error. :doc:`/choosing` lists the defaults, and :doc:`/how_it_works` explains the
    terms.

    Parameters
    ----------
    method : str, default="fisher"
        "fisher", "fisher+network" or "network" (both of which download weights),
        "otc" (the OTC paper's classifier), "hog2x2", "dense-sift",
        "self-similarity", "otc+hog2x2", "sr-lsr", "sr-lsr-paper", "lsr-paper" or "hog-bow".
    random_state : int or numpy.random.RandomState, default=None
        Seeds the vocabulary and the folds. A seed gives the same model for any `n_jobs`.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.
    network : str or path-like, default=None
        For the methods with a pretrained network: "resnet18" (the default), "resnet50", a directory
        containing a ResNet's ``model.safetensors``, or an ONNX file. `descriptor_options` may set
        its "input_size", "mean", "std" and "outputs". It needs the extra ``network``.
    descriptor : str, callable or a list of them, default=None
        Replaces the method's descriptors: "otc", "hog", "hog2x2", "sift", "self-similarity",
        "color", "pixels", "network", or a function from a float32 image to one vector, or to a
        (rows, cols, features) grid that covers it evenly. Several are concatenated.
    weights : sequence of float, default=None
        Each descriptor's weight in the kernel. By default held-out errors select a network's.
    scales : sequence of float, default=None
        The scale factors, relative to the preprocessed image, at which descriptors are computed.
    patch_size : int, default=None
        The side length of a patch in pixels, for the descriptors that have this option.
    step : int, default=None
        The distance between patches, in pixels.
    n_orientations : int, default=None
        The number of orientations along which OTC divides a patch into strips.
    h_bin : float, default=None
        OTC's constant entry, which keeps the noise of flat patches small.
    descriptor_options : dict, default=None
        Further options, such as ``{"bin_size": [4, 8]}``. A list gives a grid for each value.
    encoding : {"words", "fisher", "vlad", "mean"}, default=None
        The encoding that aggregates an image's descriptors into one vector.
    n_words : int or sequence of int, default=None
        The number of words or Gaussians for each descriptor; 1000 for "otc".
    metric : {"l1", "l2"}, default=None
        The distance between descriptors and words; "l1" for "otc".
    levels : int, default=None
        The number of levels of the spatial pyramid; 3 for "otc".
    n_descriptors : int, default=None
        The size of the sample that a vocabulary is learned from; 100,000.
    n_pca : int or sequence of int, default=None
        For Fisher vectors and VLAD, the number of principal components of each descriptor.
    regions : sequence of (int, int), default=None
        For Fisher vectors and VLAD, the (rows, cols) of each grid of regions that is pooled.
    position_weight : float, default=None
        For Fisher vectors and VLAD, the weight of a patch's position relative to its descriptor.
    power : float, default=None
        The signed power that the vector's values are raised to.
    svm : {"auto", "kernel", "linear", "sgd", "ridge", "streaming"}, default=None
        libsvm on a Gram matrix, liblinear, averaged SGD from disk, exact ridge regression, or ridge
        regression from disk. "auto" uses the method's default solver if it fits `memory_limit`,
        and otherwise another, with a `FallbackWarning`.
    kernel : {"intersection", "chi2", "exp-chi2"}, default=None
        The kernel of word histograms; see `skscene.metrics.pairwise_kernel`.
    gamma : float, default=None
        The parameter of "exp-chi2". By default 0.5.
    C : float, default=None
        The SVM's cost of a margin error. Ridge's penalty is 0.1 / C, and by default is selected by
        the held-out error.
    feature_map : {"hellinger", "chi2", "intersection"}, default=None
        The map of word histograms for a linear SVM; "hellinger".
    n_components : int, default=None
        For the latent methods, the number of concepts; see `skscene.latent.SRLSR`.
    alpha : float, default=None
        For the latent methods, the weight of the fit between codes and features.
    gamma_f : float, default=None
        For the latent methods, the penalty on the map from features to codes.
    gamma_g : float, default=None
        For the latent methods, the penalty on the map from codes to labels.
    gamma_z : float, default=None
        For the latent methods, the L1 penalty on the codes.
    mu : float, default=None
        For the latent methods, the weight of the spatial term.
    search : bool, default=None
        For the latent methods, select the penalties by `skscene.latent.search_penalties`.
    resize : bool, default=True
        Downscale images to `max_pixels`. An image outside the training images' range of sizes is
        resized to their median, and sharpened if that enlarges it. If the classes differ much in
        size, all images are downscaled to a common size. False preserves the magnification.
    max_pixels : int, default=None
        The maximum image area in pixels; 300² for "otc".
    min_size : int, default=None
        The minimum side length; smaller images are enlarged. It is raised to what the descriptors
        require.
    color : {"auto", "gray", "rgb"}, default="auto"
        The color mode that all images are converted to. "auto" is "rgb" if a quarter or more of the
        training images contain color.
    normalize_contrast : bool or "outliers", default=None
        True gives every image the same standard deviation. "outliers", the rule of "otc" and
        "otc+hog2x2", scales only those outside the training images' range to their median.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`, for arrays too.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    augment : {"mirror", "turns", "all", False}, default=None
        Also train on each image mirrored, rotated by multiples of 90°, or both.
        "fisher" does so at no cost, with an invariant encoding. By default it is invariant to
        mirroring, but still distinguishes left from right where that matters; False disables this.
    calibrate : bool, default=True
        Correct each class's score on held-out folds, assuming a uniform class prior. This
        increases the recall of rare classes, and calibrates `predict_proba`. It also lowers the
        confidence for out-of-distribution images.
    on_error : {"raise", "skip"}, default="raise"
        With "skip", `fit` continues without unusable images, and in predictions they get NaN scores
        and the label None. Each is named in a `SkippedInputWarning`.
    memory_limit : int or str, default=None
        The memory limit for training, such as "4GB". By default 6 GB, or 3/4 of the machine's
        memory if that is less.
    cache : str or path-like, default=None
        A directory that stores vocabularies and encodings between runs.
    cache_size : int or str, default="10GB"
        The maximum size of the cache.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    classes_ : (n_classes,) ndarray
        The labels, sorted.
    color_ : {"gray", "rgb"}
        The color mode.
    route_ : {"ridge", "streaming", "kernel", "linear", "sgd", "latent"}
        The solver that `fit` used. It is None if a model file does not record it.
    chosen_ : dict
        The parameters that `fit` selected from the data, such as penalties under ``search=True``.
    skipped_ : dict of int to ImageError
        The training images that `fit` skipped. A model file stores only their indices.

    See Also
    --------
    load : Read a saved model.
    skscene.evaluation.evaluate : Score a classifier on unseen images.
    FisherVectors : The encoding alone, as a step of a pipeline.

    Examples
    --------
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> clf = skscene.SceneClassifier(random_state=0).fit(images, labels)
    >>> clf.predict(images[:1])
    array(['brick'], dtype='<U6')
    """

    __metadata_request__predict: ClassVar = {"images": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"images": UNUSED}
    __metadata_request__decision_function: ClassVar = {"images": UNUSED}
    __metadata_request__score: ClassVar = {"images": UNUSED, "labels": UNUSED}

    def __init__(
        self,
        method: str = "fisher",
        random_state: Seed = None,
        n_jobs: int | None = None,
        *,
        network: FilePath | None = None,
        descriptor: DescriptorChoice | Sequence[DescriptorChoice] | None = None,
        weights: Sequence[float] | None = None,
        scales: Sequence[float] | None = None,
        patch_size: int | None = None,
        step: int | None = None,
        n_orientations: int | None = None,
        h_bin: float | None = None,
        descriptor_options: dict[str, Any] | None = None,
        encoding: str | None = None,
        n_words: int | Sequence[int] | None = None,
        metric: str | None = None,
        levels: int | None = None,
        n_descriptors: int | None = None,
        n_pca: int | Sequence[int] | None = None,
        regions: Sequence[tuple[int, int]] | None = None,
        position_weight: float | None = None,
        power: float | None = None,
        svm: str | None = None,
        kernel: str | None = None,
        gamma: float | None = None,
        C: float | None = None,
        feature_map: str | None = None,
        n_components: int | None = None,
        alpha: float | None = None,
        gamma_f: float | None = None,
        gamma_g: float | None = None,
        gamma_z: float | None = None,
        mu: float | None = None,
        search: bool | None = None,
        resize: bool = True,
        max_pixels: int | None = None,
        min_size: int | None = None,
        color: str = "auto",
        normalize_contrast: bool | str | None = None,
        bands: int | Sequence[int] | None = None,
        intensity_range: tuple[float, float] | None = None,
        augment: str | bool | None = None,
        calibrate: bool = True,
        on_error: str = "raise",
        memory_limit: int | str | None = None,
        cache: FilePath | None = None,
        cache_size: int | str = "10GB",
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.network = network
        self.descriptor = descriptor
        self.weights = weights
        self.scales = scales
        self.patch_size = patch_size
        self.step = step
        self.n_orientations = n_orientations
        self.h_bin = h_bin
        self.descriptor_options = descriptor_options
        self.encoding = encoding
        self.n_words = n_words
        self.metric = metric
        self.levels = levels
        self.n_descriptors = n_descriptors
        self.n_pca = n_pca
        self.regions = regions
        self.position_weight = position_weight
        self.power = power
        self.svm = svm
        self.kernel = kernel
        self.gamma = gamma
        self.C = C
        self.feature_map = feature_map
        self.n_components = n_components
        self.alpha = alpha
        self.gamma_f = gamma_f
        self.gamma_g = gamma_g
        self.gamma_z = gamma_z
        self.mu = mu
        self.search = search
        self.resize = resize
        self.max_pixels = max_pixels
        self.min_size = min_size
        self.color = color
        self.normalize_contrast = normalize_contrast
        self.bands = bands
        self.intensity_range = intensity_range
        self.augment = augment
        self.calibrate = calibrate
        self.on_error = on_error
        self.memory_limit = memory_limit
        self.cache = cache
        self.cache_size = cache_size
        self.verbose = verbose

    def _set_fitted(self, model: Model, skipped: dict[int, ImageError]) -> Self:
        self._model = model
        self.classes_ = model.classes
        self.skipped_ = skipped
        self.route_ = model.solver_name
        self.chosen_ = dict(model.selected_params)
        self.color_ = "rgb" if model.encoder.preprocessor.color else "gray"
        return self

    def fit(
        self,
        images: Any,
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        unlabelled: Any = None,
    ) -> Self:
        """Learn from labelled images.

        Parameters
        ----------
        images : sequence
            Paths, arrays or Pillow images.
        labels : array_like
            The class of each, as strings or numbers.
        groups : array_like, default=None
            The specimen, location or burst of each. No inner fold splits a group. By default the
            groups are the near-duplicates that `find_duplicates` finds.
        unlabelled : sequence, default=None
            More images of the same collection, to learn from without labels. The model is then a
            linear ridge regression, unless held-out scores show that they reduce accuracy.
            ``chosen_["n_unlabelled"]`` counts those that were used, and `skipped_` indexes them
            after the labelled ones. The latent methods ignore them.

        Returns
        -------
        self
            The fitted classifier.

        Notes
        -----
        `cross_val_score` and `GridSearchCV` pass `groups` only to their splitter, unless metadata
        routing is on and ``set_fit_request(groups=True)`` has been called.
        """
        config = resolve_parameters(self.get_params(deep=False))
        return self._set_fitted(*fit_model(images, labels, groups, config, unlabelled))

    def _get_model(self) -> Model:
        """Return the model with the current `bands` and `intensity_range`, which describe files."""
        check_is_fitted(self)
        return self._model.with_read_options(self.bands, self.intensity_range)

    def _make_encoder_config(self) -> EncoderConfig:
        return resolve_parameters(self.get_params(deep=False)).encoder_config

    def list_input_files(self) -> list[Path]:
        """Check the parameters, and list the files other than images that `fit` reads.

        Returns
        -------
        list of pathlib.Path
            The network's files and the cache, to pass to `skscene.io.check_outputs`.
        """
        network_files = iter_network_files(self._make_encoder_config().descriptors)
        return [*network_files, *self._make_context().list_cache_files()]

    def _stack_rows(self, results: Iterator[Any], dtype: type, width: int) -> NDArray[Any]:
        """Stack one row for each image. A skipped image gets NaN, which preserves the order."""

        def to_row(result: Any) -> Any:
            if not isinstance(result, ImageError):
                return result.ravel()
            if self.on_error == "raise":
                raise result
            warn(f"skipped {result}", SkippedInputWarning)
            return np.nan

        return np.fromiter(map(to_row, results), (dtype, (width,)))

    def _collect_field(self, images: Any, name: str, width: int) -> Float64Array:
        """Stack the field `name` of each image's PredictionResult."""
        values = (
            result if isinstance(result, ImageError) else getattr(result, name)
            for result in self._get_model().iter_results(images, self._make_context())
        )
        return self._stack_rows(values, np.float64, width)

    def _compute_logits(self, images: Any) -> Float64Array:
        check_is_fitted(self)
        return self._collect_field(images, "logits", len(self.classes_))

    def decision_function(self, images: Any) -> Float64Array:
        """Score each image for each class.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        (n_images, n_classes) or (n_images,) ndarray
            The calibrated scores. With two classes, the log-odds of the second.
        """
        logits = self._compute_logits(images)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, images: Any) -> Float64Array:
        """Estimate each class's probability for each image.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        (n_images, n_classes) ndarray
            The probabilities, in the order of `classes_`. Those of an out-of-distribution image
            are shrunk toward the uniform distribution.

        See Also
        --------
        familiarity : The similarity of each image to the training set.
        """
        return softmax(self._compute_logits(images))

    def familiarity(self, images: Any) -> Float64Array:
        """Measure how typical of the training set each image is.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        (n_images,) ndarray
            An in-distribution p-value: the estimated fraction of the known classes' images that are
            less typical. It is about uniform on [0, 1] for such images, and near 0 for others.
            ``skscene predict`` marks an image as unknown below 0.01.

        See Also
        --------
        predict_proba : Probabilities, which already account for it.

        Examples
        --------
        >>> import numpy as np
        >>> import skscene
        >>> images, labels = skscene.datasets.toy_tiles("train")
        >>> clf = skscene.SceneClassifier("hog2x2", random_state=0).fit(images, labels)
        >>> clf.familiarity([images[0], np.zeros((64, 64))]) >= 0.01
        array([ True, False])
        """
        if self._get_model().novelty is None:
            raise ValueError(
                "this model was saved without the statistics that familiarity needs; train it again"
            )
        return self._collect_field(images, "familiarity", 1)[:, 0]

    def predict(self, images: Any) -> NDArray[Any]:
        """Label images.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        (n_images,) ndarray
            The most likely class of each.

        See Also
        --------
        iter_predict : A label with its probability, or an error, for each image.
        """
        logits = self._compute_logits(images)
        labels = self.classes_[logits.argmax(axis=1)]
        is_skipped = np.isnan(logits[:, 0])
        if is_skipped.any():
            return np.where(is_skipped, np.array(None), labels)
        return labels

    def score(
        self, images: Any, labels: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Measure the accuracy on labelled images.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.
        labels : array_like
            The class of each.
        sample_weight : array_like, default=None
            The weight of each.

        Returns
        -------
        float
            The fraction of the images that are labelled correctly. A skipped image counts as wrong.
        """
        check_is_fitted(self)
        sources = list_sources(images)
        y_true = check_labels("labels", labels, len(sources))
        check_label_types(y_true, self.classes_)
        weights = check_weights("sample_weight", sample_weight, len(y_true))
        return float(np.average(self.predict(sources) == y_true, weights=weights))

    def iter_predict(self, images: Any) -> Iterator[Prediction]:
        """Label images lazily. An unusable image gives an error record, not an exception.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        iterator of Prediction
            One for each image, in order.

        See Also
        --------
        predict : The labels alone.
        """
        return self._get_model().iter_predict(images, self._make_context())

    def transform(self, images: Any) -> Float32Array:
        """Encode images as the classifier's feature vectors.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        (n_images, n_features) ndarray of float32
            Each image's encoding, or for a latent method its pyramid of codes.
        """
        return self._encode(images)

    def _encode(self, images: Any) -> Float32Array:
        model, context = self._get_model(), self._make_context()
        encoder, head = model.encoder, model.head
        task = EncodeTask(encoder, context.open_cache(encoder.is_self_contained))
        results = (
            rows if isinstance(rows, ImageError) else head.compute_features(rows)
            for rows in context.executor.map_images(task, images, "encoding")
        )
        return self._stack_rows(results, np.float32, head.count_features(encoder.length))

    def fit_transform(self, images: Any, labels: ArrayLike, **fit_parameters: Any) -> Float32Array:
        """Learn from labelled images, and encode them.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.
        labels : array_like
            The class of each.
        **fit_parameters : dict
            Further arguments of `fit`.

        Returns
        -------
        (n_images, n_features) ndarray of float32
            As from `transform`.
        """
        sources = list_sources(images)
        return self.fit(sources, labels, **fit_parameters)._encode(sources)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the column names of the result of `transform`.

        Parameters
        ----------
        input_features : None, default=None
            Not used.

        Returns
        -------
        (n_features,) ndarray of str
            "sceneclassifier" followed by each column's index.
        """
        model = self._get_model()
        feature_count = model.head.count_features(model.encoder.length)
        return np.array([f"sceneclassifier{index}" for index in range(feature_count)], object)

    def explain(self, image: Source, label: Any = None) -> Explanation:
        """Map each patch's contribution to a class's score.

        Parameters
        ----------
        image : path, array or Pillow image
            One image.
        label : str or number, default=None
            The class; by default the predicted one.

        Returns
        -------
        Explanation
            Exact for Fisher vectors, networks, word histograms (except under "exp-chi2") and
            Eq. 18, and otherwise an approximation.

        See Also
        --------
        skscene.plot.explanation : Draw the result.
        """
        return explain_image(
            self._get_model(), image, label, self._make_context().executor.n_threads
        )

    def predict_map(
        self, image: Source, window: int | None = None, step: int | None = None
    ) -> SceneMap:
        """Label a large image window by window.

        If the image and the training tiles are georeferenced, and their pixel sizes differ, the
        image is resampled to the tiles'. Read more in :doc:`/maps`.

        Parameters
        ----------
        image : array, path or Pillow image
            The mosaic. A memory-mapped array of any size is read in blocks, and so, with the
            extra ``geo``, is any local file that GDAL reads.
        window : int, default=None
            The side length of a window in the mosaic's pixels. By default a window covers the same
            area as a training image of median size.
        step : int, default=None
            The distance between windows; by default `window`. Windows that do not overlap get the
            scores of their crops. Overlapping ones may share descriptors, so their patches may be
            offset from a crop's by up to one step, and their contrast gain may differ by 12 %.

        Returns
        -------
        SceneMap
            Grids of labels and scores, which its ``save`` writes as GeoTIFF or PNG.

        See Also
        --------
        skscene.plot.scene_map : Draw the map with a legend.
        """
        return predict_map(self._get_model(), image, window, step, self._make_context().executor)

    def save(self, path: FilePath) -> None:
        """Write the model to a file that contains only data.

        Parameters
        ----------
        path : str or path-like
            The file. If saving fails, an existing file is not modified.

        See Also
        --------
        load : Read a saved model.
        """
        model = self._get_model()
        check_outputs([path], iter_network_files(model.encoder.descriptors))
        with open_atomic(path) as file:
            write_archive(file, model)


def load(
    path: FilePath,
    *,
    network: FilePath | None = None,
    descriptor: Callable[..., Any] | Sequence[DescriptorChoice] | None = None,
    n_jobs: int | None = None,
) -> SceneClassifier:
    """Read a model that `SceneClassifier.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    network : str or path-like, default=None
        The path of the model's network; a file stores only its checksum. "resnet18" and "resnet50"
        need not be specified, and are downloaded if they are missing.
    descriptor : callable or list, default=None
        The model's custom descriptor functions, if it has any; a file does not store them.
    n_jobs : int, default=None
        The number of threads to predict with.

    Returns
    -------
    SceneClassifier
        The fitted classifier.

    Raises
    ------
    ModelFileError
        A ValueError: the file is damaged, is not a model file, or is from a later release.

    See Also
    --------
    SceneClassifier.save : Write a model.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import skscene
    >>> clf = skscene.SceneClassifier(n_words=50).fit(*skscene.datasets.toy_tiles("train"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     clf.save(pathlib.Path(directory, "toy.skscene"))
    ...     skscene.load(pathlib.Path(directory, "toy.skscene")).n_words
    50
    """
    model = read_model(path, descriptor, network)
    classifier = SceneClassifier(n_jobs=n_jobs)
    # A file must not control execution, such as the directory that the cache is written to.
    names = classifier.get_params().keys() - get_field_names(ExecutionContext)
    classifier.set_params(**{name: model.parameters[name] for name in names & {*model.parameters}})
    if network is not None or classifier.network not in tuple(BUILTIN_NETWORKS):
        classifier.network = network
    read_options = model.read_options
    try:
        is_consistent = read_options == ReadOptions.from_parameters(
            classifier.bands, classifier.intensity_range
        )
    except ValueError:
        is_consistent = False
    if not is_consistent:
        raise ModelFileError(
            f"{path} is damaged or inconsistent: bands={classifier.bands!r} and intensity_range="
            f"{classifier.intensity_range!r} in its parameters differ from its encoder's"
        )
    if descriptor is not None:
        choices = [to_parameter_value(item) for item in model.encoder.descriptors]
        classifier.descriptor = choices if len(choices) > 1 else choices[0]
    skipped = {index: ImageError(f"image {index} was skipped") for index in model.skipped}
    return classifier._set_fitted(model, skipped)
