"""HTML reports. Each page embeds its thumbnails, runs no script and loads nothing."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from skscene._preprocessing.preprocessor import Preprocessor, ResizeRule
from skscene.io._atomic import open_atomic
from skscene.io._image._raster import ImageError, ReadOptions
from skscene.io._image._read import FilePath, Source, is_path, list_sources
from skscene.io._output_guard import check_outputs

if TYPE_CHECKING:  # these import scikit-learn, which the report of predictions does not need
    from skscene import Prediction
    from skscene.evaluation._scores import Evaluation

_THUMBNAIL_PIXELS = 200**2
_MAX_THUMBNAILS = 1200  # about 12 MB, which a browser opens without delay
_MIN_THUMBNAILS_PER_SECTION = 3
_MAX_MISCLASSIFIED = 24


class _PredictionRecord(NamedTuple):
    image_index: int
    label: Any
    confidence: float
    is_unknown: bool


def get_display_name(source: Source, index: int) -> str:
    """Return a file's name with its parent's, so that a page does not disclose the full path."""
    return "/".join(Path(source).parts[-2:]) if is_path(source) else f"image {index}"


def write_page(
    path: FilePath,
    template: str,
    sources: Sequence[Source],
    read_options: ReadOptions,
    **values: Any,
) -> None:
    """Render `template`, which can call `make_thumbnail` and `get_name` with an image's index."""
    check_outputs([path], sources)
    preprocessor = Preprocessor(read_options, ResizeRule(8, _THUMBNAIL_PIXELS), True, None)

    def make_thumbnail(index: int) -> str:
        try:
            image, _ = preprocessor.read(sources[index])
        except ImageError:  # the file was removed after it was classified; its name is shown
            return "data:,"
        pixels = np.clip(preprocessor.select_primary_bands(image).image, 0, 1)
        jpeg = io.BytesIO()
        Image.fromarray(np.rint(255 * pixels).astype(np.uint8)).save(jpeg, "JPEG", quality=80)
        return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("skscene.evaluation"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda fraction: f"{100 * fraction:.1f}"
    environment.globals["make_thumbnail"] = make_thumbnail
    environment.globals["get_name"] = lambda index: get_display_name(sources[index], index)
    page = environment.get_template(template).render(**values)
    with open_atomic(path) as file:
        file.write(page.encode(errors="replace"))


def write_report(
    path: FilePath,
    results: Mapping[str, "Evaluation"],
    images: Any,
    *,
    title: str = "Evaluation",
    published: Mapping[str, float] | None = None,
    bands: Any = None,
    intensity_range: Any = None,
) -> None:
    """Write an HTML page with the scores, leaks, confusion matrices and misclassified images.

    The page embeds its thumbnails, runs no script and loads nothing. It names each image by its
    directory and file alone.

    Parameters
    ----------
    path : str or path-like
        The file.
    results : dict of str to Evaluation
        Each method's results.
    images : sequence
        The images that were given to `evaluate`.
    title : str, default="Evaluation"
        The heading.
    published : dict of str to float, default=None
        The published accuracy of each method, to show beside the measured one.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.

    See Also
    --------
    write_predictions : Write the predictions as CSV.
    write_splits : Write the splits as CSV.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene import SceneClassifier, datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> splits = evaluation.per_class_splits(labels, 4, 1)
    >>> results = {"hog": evaluation.evaluate(SceneClassifier("hog2x2"), images, labels, splits)}
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     evaluation.write_report(pathlib.Path(directory, "report.html"), results, images)
    """
    if not results:
        raise ValueError("results is empty, so there is nothing to report")
    write_page(
        path,
        "evaluation.html",
        list_sources(images),
        ReadOptions.from_parameters(bands, intensity_range),
        title=title,
        results=results,
        published=published,
        max_misclassified=_MAX_MISCLASSIFIED,
    )


def _compute_section_limit(section_sizes: list[int]) -> int:
    """Return a limit that shows small sections whole, and divides the rest among the others."""
    remaining = _MAX_THUMBNAILS
    for n_whole_sections, size in enumerate(sorted(section_sizes)):
        limit = remaining // (len(section_sizes) - n_whole_sections)
        if size > limit:
            return max(limit, _MIN_THUMBNAILS_PER_SECTION)
        remaining -= size
    return max(section_sizes)


def write_prediction_report(
    path: FilePath,
    images: Any,
    predictions: Sequence["Prediction"],
    classes: Sequence[Any],
    *,
    min_confidence: float = 0,
    bands: Any = None,
    intensity_range: Any = None,
) -> None:
    """Write an HTML page of thumbnails by predicted class, with the least confident first.

    Parameters
    ----------
    path : str or path-like
        The file.
    images : sequence
        The images that were labelled.
    predictions : sequence of skscene.Prediction
        Their results from ``iter_predict``.
    classes : sequence
        The model's labels.
    min_confidence : float, default=0
        Images with a lower probability are shown in a separate section, as are unknown ones.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene import SceneClassifier, datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> clf = SceneClassifier("hog2x2", 0).fit(images, labels)
    >>> predictions = list(clf.iter_predict(images))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "predictions.html")
    ...     evaluation.write_prediction_report(path, images, predictions, clf.classes_)
    """
    sources = list_sources(images)
    if len(predictions) != len(sources):
        raise ValueError(f"there are {len(sources)} images but {len(predictions)} predictions")
    records, unreadable = [], []
    for index, prediction in enumerate(predictions):
        if prediction.probabilities is None:
            unreadable.append(index)
        else:
            confidence = float(prediction.probabilities.max())
            is_unknown = prediction.is_known is False
            records.append(_PredictionRecord(index, prediction.label, confidence, is_unknown))
    uncertain_records = []
    records_by_class: dict[Any, list[_PredictionRecord]] = {label: [] for label in classes}
    for record in sorted(records, key=lambda record: record.confidence):
        if record.is_unknown or record.confidence < min_confidence:
            uncertain_records.append(record)
        else:
            records_by_class[record.label].append(record)
    sections = [("Low confidence or unknown", uncertain_records), *records_by_class.items()]
    write_page(
        path,
        "predictions.html",
        sources,
        ReadOptions.from_parameters(bands, intensity_range),
        title=f"Predictions for {len(sources):,} images",
        sections=sections,
        section_limit=_compute_section_limit([len(members) for _, members in sections]),
        unreadable=unreadable,
    )
