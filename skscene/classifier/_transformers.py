"""Transformers that combine a descriptor and an encoding in one step of a pipeline."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skscene._core.validation import Seed, draw_seed
from skscene._runtime.rows import concatenate_rows, to_numpy_or_scipy
from skscene._vectorize import presets
from skscene._vectorize.config import EncoderConfig, configure_encoder
from skscene._vectorize.descriptors import DescriptorChoice
from skscene._vectorize.encode_task import EncodeTask
from skscene._vectorize.inspection import open_image_table
from skscene._vectorize.planning import plan_encoder
from skscene._vectorize.training import fit_encoder
from skscene.classifier._base import ImageEstimator
from skscene.io._image._read import iter_sources


class _ImageEncoder(ImageEstimator):
    _preset: ClassVar[EncoderConfig]
    _encoding: ClassVar[str]
    random_state: Seed
    n_jobs: int | None

    def _make_encoder_config(self) -> EncoderConfig:
        values = self.get_params(deep=False) | {"encoding": self._encoding}
        return configure_encoder(self._preset, values, type(self).__name__)

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learn the vocabulary from a sample of the images' descriptors.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.
        labels : None, default=None
            Not used.

        Returns
        -------
        self
            The fitted transformer.
        """
        config, context = self._make_encoder_config(), self._make_context()
        with open_image_table(images, config, context) as table:
            table.report_errors("raise")
            plan, seed = plan_encoder(table, config), draw_seed(self.random_state)
            self._encoder = fit_encoder(plan, table.list_valid_items(), seed, context.executor)
        self.n_features_out_ = self._encoder.length
        return self

    def transform(self, images: Any) -> Any:
        """Encode images, with one image's descriptors in memory at a time.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.

        Returns
        -------
        (n_images, n_features) ndarray or sparse array of float32
            A row for each image. Word counts are sparse.
        """
        check_is_fitted(self)
        return self._encode(images)

    def fit_transform(self, images: Any, labels: Any = None) -> Any:
        """Learn the vocabulary from the images, and encode them.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.
        labels : None, default=None
            Not used.

        Returns
        -------
        (n_images, n_features) ndarray or sparse array of float32
            As from `transform`.
        """
        with open_image_table(images, self._make_encoder_config(), self._make_context()) as table:
            return self.fit(table)._encode(table)

    def _encode(self, images: Any) -> Any:
        encoder, executor = self._encoder, self._make_context().executor
        items = enumerate(iter_sources(images))
        rows = executor.map_or_raise(EncodeTask(encoder), items, "encoding")
        return to_numpy_or_scipy(concatenate_rows(rows, encoder.length, encoder.is_histogram))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the column names of the result of `transform`.

        Parameters
        ----------
        input_features : None, default=None
            Not used.

        Returns
        -------
        (n_features,) ndarray of str
            The encoding's name with each column's index.
        """
        check_is_fitted(self)
        return np.array([f"{self._encoding}{i}" for i in range(self.n_features_out_)], object)


class BagOfWords(_ImageEncoder):
    """Encode images as sparse spatial pyramids of word counts, as a step of a pipeline.

    Parameters
    ----------
    descriptor : str, callable or a list of them, default="otc"
        As in `SceneClassifier`.
    n_words : int, default=1000
        The size of the vocabulary.
    metric : {"l1", "l2"}, default="l1"
        The distance between descriptors and words.
    levels : int, default=3
        The number of levels of the spatial pyramid.
    scales : sequence of float, default=None
        The scale factors, relative to the preprocessed image, at which descriptors are computed.
    descriptor_options : dict, default=None
        Options for the descriptors, as in `SceneClassifier`.
    max_pixels : int, default=None
        The maximum image area in pixels; by default 300².
    resize : bool, default=True
        Whether images are resized, as in `SceneClassifier`.
    color : {"auto", "gray", "rgb"}, default="auto"
        The color mode that all images are converted to.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    random_state : int or numpy.random.RandomState, default=None
        Seeds the vocabulary.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.

    Attributes
    ----------
    n_features_out_ : int
        The length of a row.

    See Also
    --------
    FisherVectors : Fisher vectors of images.
    VLAD : VLAD vectors of images.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skscene import BagOfWords, datasets, svm
    >>> steps = make_pipeline(
    ...     BagOfWords(n_words=50, random_state=0), svm.LinearSVM(10, feature_map="hellinger")
    ... )
    >>> steps.fit(*datasets.toy_tiles("train")).score(*datasets.toy_tiles("test")) > 0.7
    True
    """

    _preset = presets.OTC
    _encoding = "words"

    def __init__(
        self,
        descriptor: DescriptorChoice | Sequence[DescriptorChoice] = "otc",
        n_words: int = 1000,
        *,
        metric: str = "l1",
        levels: int = 3,
        scales: Sequence[float] | None = None,
        descriptor_options: dict[str, Any] | None = None,
        max_pixels: int | None = None,
        resize: bool = True,
        color: str = "auto",
        bands: int | Sequence[int] | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.descriptor = descriptor
        self.n_words = n_words
        self.metric = metric
        self.levels = levels
        self.scales = scales
        self.descriptor_options = descriptor_options
        self.max_pixels = max_pixels
        self.resize = resize
        self.color = color
        self.bands = bands
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs


class _RegionalEncoder(_ImageEncoder):
    _preset = presets.UNSYMMETRIZED_FISHER

    def __init__(
        self,
        descriptor: DescriptorChoice | Sequence[DescriptorChoice] = "sift",
        n_words: int = 64,
        *,
        n_pca: int = 64,
        regions: Sequence[tuple[int, int]] | None = None,
        position_weight: float | None = None,
        scales: Sequence[float] | None = None,
        descriptor_options: dict[str, Any] | None = None,
        max_pixels: int | None = None,
        resize: bool = True,
        color: str = "auto",
        bands: int | Sequence[int] | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.descriptor = descriptor
        self.n_words = n_words
        self.n_pca = n_pca
        self.regions = regions
        self.position_weight = position_weight
        self.scales = scales
        self.descriptor_options = descriptor_options
        self.max_pixels = max_pixels
        self.resize = resize
        self.color = color
        self.bands = bands
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs


class FisherVectors(_RegionalEncoder):
    """Encode images as Fisher vectors, as a step of a pipeline.

    Parameters
    ----------
    descriptor : str, callable or a list of them, default="sift"
        As in `SceneClassifier`.
    n_words : int, default=64
        The number of Gaussians.
    n_pca : int, default=64
        The number of principal components of each descriptor.
    regions : sequence of (int, int), default=None
        The (rows, cols) of each grid of regions; by default ``[(1, 1), (3, 1)]``.
    position_weight : float, default=None
        The weight of a patch's position relative to its descriptor; by default 0.7.
    scales : sequence of float, default=None
        The scale factors, relative to the preprocessed image, at which descriptors are computed.
    descriptor_options : dict, default=None
        Options for the descriptors, as in `SceneClassifier`.
    max_pixels : int, default=None
        The maximum image area in pixels; by default 300².
    resize : bool, default=True
        Whether images are resized, as in `SceneClassifier`.
    color : {"auto", "gray", "rgb"}, default="auto"
        The color mode that all images are converted to.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    random_state : int or numpy.random.RandomState, default=None
        Seeds the vocabulary.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.

    Attributes
    ----------
    n_features_out_ : int
        The length of a row.

    See Also
    --------
    BagOfWords : Spatial pyramids of word counts.
    VLAD : VLAD vectors of images.

    Examples
    --------
    >>> from skscene import FisherVectors, datasets
    >>> step = FisherVectors("sift", 4, n_pca=8, regions=[(1, 1)], position_weight=0)
    >>> step.fit_transform(datasets.toy_tiles()[0]).shape
    (192, 64)
    """

    _encoding = "fisher"


class VLAD(_RegionalEncoder):
    """Encode images as VLAD vectors, as a step of a pipeline.

    Parameters
    ----------
    descriptor : str, callable or a list of them, default="sift"
        The descriptors, as in `SceneClassifier`.
    n_words : int, default=64
        The size of the vocabulary.
    n_pca : int, default=64
        The number of principal components of each descriptor.
    regions : sequence of (int, int), default=None
        The (rows, cols) of each grid of regions; by default ``[(1, 1), (3, 1)]``.
    position_weight : float, default=None
        The weight of a patch's position relative to its descriptor; by default 0.7.
    scales : sequence of float, default=None
        The scale factors, relative to the preprocessed image, at which descriptors are computed.
    descriptor_options : dict, default=None
        Options for the descriptors, as in `SceneClassifier`.
    max_pixels : int, default=None
        The maximum image area in pixels; by default 300².
    resize : bool, default=True
        Whether images are resized, as in `SceneClassifier`.
    color : {"auto", "gray", "rgb"}, default="auto"
        The color mode that all images are converted to.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    random_state : int or numpy.random.RandomState, default=None
        Seeds the vocabulary.
    n_jobs : int, default=None
        The number of threads; -1 uses every core.

    Attributes
    ----------
    n_features_out_ : int
        The length of a row.

    See Also
    --------
    BagOfWords : Spatial pyramids of word counts.
    FisherVectors : Fisher vectors of images.

    Examples
    --------
    >>> from skscene import VLAD, datasets
    >>> step = VLAD("sift", 4, n_pca=8, regions=[(1, 1)], position_weight=0)
    >>> step.fit_transform(datasets.toy_tiles()[0]).shape
    (192, 32)
    """

    _encoding = "vlad"
