"""The fitted model's data. Prediction does not need scikit-learn, which is slow to import."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skscene._core.parallel import iter_batches
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array, check_choice, check_shape
from skscene._format.archive import read_archive
from skscene._format.records import saved_as, saved_as_union
from skscene._runtime.context import ExecutionContext
from skscene._runtime.rows import Rows, concatenate_rows, copy_into_buffer
from skscene._vectorize.encode_task import EncodeTask
from skscene._vectorize.encoder import Encoder
from skscene.classifier._calibration import Calibration, softmax
from skscene.classifier._heads import HEADS, Head
from skscene.classifier._novelty import Novelty, PredictionResult
from skscene.io._image._raster import ImageError, ReadOptions
from skscene.io._image._read import FilePath


class Prediction(NamedTuple):
    """One image's result from `SceneClassifier.iter_predict`.

    Attributes
    ----------
    label : str, number or None
        The most likely class, or None if the image cannot be used.
    probabilities : (n_classes,) ndarray or None
        Each class's probability, in the order of ``classes_``.
    error : ImageError or None
        The reason that the image cannot be used.
    familiarity : float or None
        The in-distribution p-value, as from `SceneClassifier.familiarity`. It is None if the image
        cannot be used, or if the model was saved without the necessary statistics.
    is_known : bool or None
        Whether `familiarity` is at least the model's threshold, 0.01; None if it is None.

    Examples
    --------
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> clf = skscene.SceneClassifier("hog2x2", random_state=0).fit(images, labels)
    >>> for prediction in clf.iter_predict([images[0], "missing.jpg"]):
    ...     print(prediction.error or prediction.label)
    brick
    missing.jpg: No such file or directory
    """

    label: Any
    probabilities: Float64Array | None
    error: ImageError | None
    familiarity: float | None = None
    is_known: bool | None = None


def _check_finite_scores(name: str, scores: Float64Array) -> None:
    if not np.isfinite(scores).all():
        raise ValueError(f"the model is damaged: its {name} are not finite")


@dataclass(frozen=True)
class Model:
    tag: ClassVar = "model"

    encoder: Encoder
    head: Head = field(metadata=saved_as_union(lambda: HEADS))
    calibration: Calibration
    labels: list[Any]
    label_kind: str  # the `dtype.kind` of the labels
    novelty: Novelty | None = field(default=None, kw_only=True)  # None in files of format 1
    # The remaining fields record how the model was trained, and do not affect predictions.
    parameters: dict[str, Any]
    solver_name: str | None = field(default=None, metadata=saved_as("route"))
    selected_params: dict[str, Any] = field(default_factory=dict, metadata=saved_as("chosen"))
    skipped: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_choice("label_kind", self.label_kind, tuple("UOiufb"))
        n_classes = len(self.labels)
        label_types = {type(label) for label in self.labels}
        has_one_type = len(label_types) == 1 and label_types <= {str, int, float, bool}
        if not has_one_type or n_classes < 2 or len(set(self.labels)) < n_classes:
            raise ValueError(
                f"labels={self.labels!r:.200} must be two or more different strings or numbers"
            )
        check_shape("calibration.offset", self.calibration.offset, n_classes)
        self.head.validate_fields(self.encoder.length, n_classes)
        if self.novelty is not None:
            (summary,) = self.encoder.summarize(np.zeros((1, self.encoder.length), np.float32))
            mean = self.novelty.mahalanobis_model.gaussian.mean
            check_shape("novelty.mahalanobis_model.gaussian.mean", mean, len(summary))
            if self.novelty.max_score_model is not None:
                check_shape(
                    "novelty.max_score_model.score_scales",
                    self.novelty.max_score_model.score_scales,
                    n_classes,
                )

    @property
    def classes(self) -> NDArray[Any]:
        return np.array(self.labels, object if self.label_kind == "O" else None)

    @property
    def read_options(self) -> ReadOptions:
        return self.encoder.preprocessor.read_options

    def with_read_options(self, bands: Any, intensity_range: Any) -> "Model":
        """Return the same model, set to read images with `bands` and `intensity_range`."""
        read_options = ReadOptions.from_parameters(bands, intensity_range)
        if read_options == self.read_options:
            return self
        preprocessor = replace(self.encoder.preprocessor, read_options=read_options)
        changes = {"bands": read_options.bands, "intensity_range": read_options.intensity_range}
        return replace(
            self,
            encoder=replace(self.encoder, preprocessor=preprocessor),
            parameters=self.parameters | changes,
        )

    @one_blas_thread
    def score_vectors(self, vectors: Rows, workers: int) -> PredictionResult:
        """Compute the calibrated logits and the familiarity of a batch of vectors."""
        scores = self.head.compute_scores(vectors, workers)
        logits = self.calibration(scores)
        _check_finite_scores("scores", logits)
        if self.novelty is None:
            return PredictionResult(logits, np.full(len(logits), np.nan), np.ones(len(logits)))
        result = self.novelty.score_vectors(self.encoder.summarize(vectors), scores, logits)
        _check_finite_scores("familiarity values", result.familiarity)
        return result

    def compute_logits(self, vectors: Rows, workers: int) -> Float64Array:
        return self.score_vectors(vectors, workers).logits

    def iter_results(
        self, images: Any, context: ExecutionContext
    ) -> Iterator[PredictionResult | ImageError]:
        """Yield each image's result or error in order. One batch is in memory at a time."""
        encoder, executor = self.encoder, context.executor
        task = EncodeTask(encoder, context.open_cache(encoder.is_self_contained))
        # Every batch reuses one buffer, since allocating memory costs more than scoring.
        buffer = np.empty((encoder.batch_size, encoder.length), np.float32)
        encodings = executor.map_images(task, images, "predicting")
        for batch in iter_batches(encodings, encoder.batch_size):
            valid_rows = [rows for rows in batch if not isinstance(rows, ImageError)]
            if encoder.is_histogram:
                vectors = concatenate_rows(valid_rows, encoder.length, is_sparse=True)
            else:
                vectors = copy_into_buffer(buffer, valid_rows)
            columns = self.score_vectors(vectors, executor.n_threads) if valid_rows else ()
            results = map(PredictionResult._make, zip(*columns, strict=True))
            for rows in batch:
                yield rows if isinstance(rows, ImageError) else next(results)

    def iter_predict(self, images: Any, context: ExecutionContext) -> Iterator[Prediction]:
        for result in self.iter_results(images, context):
            if isinstance(result, ImageError):
                yield Prediction(None, None, result)
                continue
            familiarity = is_known = None
            if self.novelty is not None:
                familiarity = float(result.familiarity)
                is_known = familiarity >= self.novelty.unknown_threshold
            label = self.labels[result.logits.argmax()]
            yield Prediction(label, softmax(result.logits), None, familiarity, is_known)


def read_model(path: FilePath, descriptor: Any = None, network: Any = None) -> Model:
    """Read a model file, and attach the custom descriptors and the network that it needs."""
    with Path(path).open("rb") as file:
        model = read_archive(file, path, Model)
    encoder = model.encoder.restore_user_inputs(path, descriptor, network)
    if descriptor is None and network is None:
        return model
    return replace(model, encoder=encoder)
