"""Planning the splits of a collection, and training and testing a classifier on each."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skscene._core.validation import IndexArray, Seed, check_integer, check_labels
from skscene._core.warnings import EvaluationWarning, warn
from skscene._runtime.context import ExecutionContext
from skscene._runtime.decode_cache import cache_decoded_images
from skscene._vectorize.inspection import ImageInspector, ImageTable, inspect_images
from skscene.classifier._base import ImageEstimator
from skscene.evaluation._leakage import find_leaked, identical_files, warn_of_leaks
from skscene.evaluation._scores import Evaluation, SplitResult
from skscene.evaluation._split_planning import (
    SplitRule,
    check_split,
    draw_splits,
    parse_split_indices,
    warn_of_untrained_classes,
)
from skscene.evaluation._splits import Split, per_class_splits
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import Source, is_path, list_sources, report_image_errors
from skscene.search._duplicates import expand_groups, find_table_duplicates

_DEFAULT_SPLITS = 5


def _find_image_estimator(classifier: Any) -> ImageEstimator | None:
    """Return the first of skscene's estimators in `classifier`, at any depth of wrapping."""
    for candidate in (classifier, *classifier.get_params(deep=True).values()):
        if isinstance(candidate, ImageEstimator):
            return candidate
    return None


def _find_table_consumer(classifier: Any) -> ImageEstimator | None:
    """Return the skscene estimator that receives the X of ``classifier.fit`` unchanged, if any."""
    if isinstance(classifier, Pipeline) and classifier.memory is None:
        return _find_table_consumer(classifier[0])
    return classifier if isinstance(classifier, ImageEstimator) else None


def _accepts_cached_paths(classifier: Any) -> bool:
    """Return whether a skscene estimator reads the images. Other code may require a `Path`."""
    if isinstance(classifier, Pipeline):
        return _accepts_cached_paths(classifier[0])
    if hasattr(classifier, "estimator"):  # a meta-estimator, such as GridSearchCV
        return _accepts_cached_paths(classifier.estimator)
    return isinstance(classifier, ImageEstimator)


def _make_inspector(classifier: Any) -> tuple[ImageInspector, ExecutionContext]:
    """Return an inspector that reads images as `classifier` does, and its execution context."""
    if (consumer := _find_table_consumer(classifier)) is not None:
        return ImageInspector.from_config(consumer._make_encoder_config()), consumer._make_context()
    if (estimator := _find_image_estimator(classifier)) is not None:
        read_options = ReadOptions.from_parameters(estimator.bands, estimator.intensity_range)
        return ImageInspector.from_read_options(read_options), estimator._make_context()
    return ImageInspector.from_read_options(ReadOptions()), ExecutionContext()


def _get_groups_parameter(classifier: Any) -> str | None:
    """Return the name under which ``classifier.fit`` takes groups, if it does."""
    if isinstance(classifier, Pipeline):
        step_name, last_step = classifier.steps[-1]
        name = _get_groups_parameter(last_step)
        return None if name is None else f"{step_name}__{name}"
    return "groups" if has_fit_parameter(classifier, "groups") else None


def _predict_with_confidence(model: Any, images: Sequence[Source]) -> list[tuple[Any, float]]:
    """Return each image's label and its probability. A skipped image has the label None."""
    if hasattr(model, "iter_predict"):
        predictions = list(model.iter_predict(images))
        errors = [prediction.error for prediction in predictions if prediction.error is not None]
        report_image_errors(errors, len(images), model.on_error)
        return [
            (prediction.label, np.nan if prediction.error else prediction.probabilities.max())
            for prediction in predictions
        ]
    if isinstance(model, Pipeline):  # step by step, so that the images are encoded only once
        features = model[:-1].transform(images) if len(model) > 1 else images
        return _predict_with_confidence(model[-1], features)
    labels = np.asarray(model.predict(images)).tolist()
    if not hasattr(model, "predict_proba"):
        return [(label, np.nan) for label in labels]
    return list(zip(labels, model.predict_proba(images).max(axis=1), strict=True))


@dataclass(frozen=True, eq=False)
class Experiment:
    """An inspected collection with its splits, from `plan_experiment`.

    Indices refer to the images that were given. An image that was skipped is in no split.

    Attributes
    ----------
    splits : list of Split
        The training and test images of each run.
    description : str
        How the splits were made, such as "5 folds".
    groups : (n_images,) ndarray or None
        The groups that no split divides, whether given or found.
    duplicates : (n_images,) ndarray of int
        Each image's group of near-duplicates, as from `skscene.find_duplicates`.

    Examples
    --------
    >>> from skscene import SceneClassifier, datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> clf = SceneClassifier("hog2x2", 0)
    >>> evaluation.plan_experiment(clf, images, labels, 2).description
    '2 folds'
    """

    splits: list[Split]
    description: str
    groups: NDArray[Any] | None = field(repr=False)
    duplicates: IndexArray = field(repr=False)
    _table: ImageTable = field(repr=False)
    _labels: NDArray[Any] = field(repr=False)
    _usable_indices: list[int] = field(repr=False)

    def _get_table(self, classifier: Any) -> ImageTable | None:
        """Return the table to give to ``classifier.fit``, or None if it cannot use one."""
        if _find_table_consumer(classifier) is None:
            return None
        inspector, context = _make_inspector(classifier)
        if inspector.key == self._table.inspector.key:
            return self._table
        return inspect_images(list(self._table), inspector, context)

    def _run_split(
        self, classifier: Any, table: ImageTable | None, split: Split, classes: list[Any]
    ) -> SplitResult:
        train, test = split
        fit_parameters = {}
        groups_parameter = _get_groups_parameter(classifier)
        if self.groups is not None and groups_parameter is not None:
            fit_parameters[groups_parameter] = self.groups[train]
        start_time = time.perf_counter()
        images = [self._table[index] for index in train] if table is None else table.subset(train)
        model = clone(classifier).fit(images, self._labels[train], **fit_parameters)
        train_seconds = time.perf_counter() - start_time
        predictions = _predict_with_confidence(model, [self._table[index] for index in test])
        test_seconds = time.perf_counter() - start_time - train_seconds

        class_indices = {label: index for index, label in enumerate(classes)}
        test = test[[label is not None for label, _ in predictions]]
        predictions = [
            (label, confidence) for label, confidence in predictions if label is not None
        ]
        return SplitResult(
            test,
            np.array([class_indices[label] for label in self._labels[test].tolist()]),
            np.array([class_indices[label] for label, _ in predictions]),
            np.array([confidence for _, confidence in predictions]),
            train_seconds,
            test_seconds,
            find_leaked(self.duplicates, Split(train, test)),
        )

    def run(
        self, classifier: Any, callback: Callable[[SplitResult], object] | None = None
    ) -> Evaluation:
        """Train a fresh copy of a classifier on each split, and test it.

        Parameters
        ----------
        classifier : estimator
            As in `evaluate`. It may differ from the one that the experiment was planned with.
        callback : callable, default=None
            Called with each `SplitResult` as its split ends.

        Returns
        -------
        Evaluation
            The predictions and scores.
        """
        classes, class_sizes = np.unique(self._labels[self._usable_indices], return_counts=True)
        table = self._get_table(classifier)
        results = []
        for split in self.splits:
            results.append(self._run_split(classifier, table, split, classes.tolist()))
            if callback is not None:
                callback(results[-1])
        return Evaluation(
            classes.tolist(), results, class_sizes.tolist(), self.duplicates, self.groups
        )

    def count_identical_files(self) -> list[int]:
        """Count the test files that are identical, byte for byte, to a training file.

        Returns
        -------
        list of int
            The count for each split.
        """
        paths = {index: self._table[index] for index in self._usable_indices}
        paths = {i: path for i, path in paths.items() if is_path(path) and Path(path).is_file()}
        indices = np.array(list(paths), np.intp)
        groups = np.arange(len(self._table))
        for copies in identical_files(list(paths.values())):
            groups[indices[copies]] = indices[copies[0]]
        return [int(find_leaked(groups, split).sum()) for split in self.splits]


def _parse_splits(
    splits: Any, labels: NDArray[Any], groups: NDArray[Any] | None, n_train: Any, rng: Seed
) -> SplitRule | list[Split]:
    """Return the rule to draw splits by, or the given splits. No image is read."""
    if isinstance(splits, Integral):
        n_splits = check_integer("splits", splits, 2 if n_train is None else 1)
        if n_train not in (None, "auto"):
            per_class_splits(labels, n_train, 1, groups=groups, rng=0)  # reject too large a value
        return SplitRule(n_splits, n_train, rng)
    if n_train is not None:
        raise ValueError(f"n_train={n_train!r} needs splits to be a number of draws")
    if hasattr(splits, "get_n_splits"):
        splits = splits.split(np.zeros((len(labels), 1)), labels, groups)
    predefined_splits = [
        Split(parse_split_indices(train, len(labels)), parse_split_indices(test, len(labels)))
        for train, test in splits
    ]
    if not predefined_splits:
        raise ValueError("splits is empty, but there must be at least one split")
    for split in predefined_splits:
        check_split(split, labels, groups)
    return predefined_splits


def _find_usable_indices(
    table: ImageTable, classifier: Any, splits: SplitRule | list[Split], on_error: str
) -> list[int]:
    """Report the inspection errors of the images in use, and return the images to evaluate on."""
    indices: Any = range(len(table))
    if not isinstance(splits, SplitRule):
        indices = set(np.concatenate([subset for split in splits for subset in split]).tolist())
    errors = [error for index, error in table.errors.items() if index in indices]
    if _find_table_consumer(classifier) is not None:
        report_image_errors(errors, len(indices), on_error)
        return table.valid_indices
    if errors:  # the classifier may read them in some other way
        warn(
            f"{len(errors)} of {len(indices)} images could not be checked for near-duplicates, so "
            f"their leaks are not counted; {errors[0]}",
            EvaluationWarning,
        )
    return list(range(len(table)))


def plan_experiment(
    classifier: Any,
    images: Any,
    labels: ArrayLike,
    splits: Any = _DEFAULT_SPLITS,
    *,
    groups: ArrayLike | None = None,
    n_train: int | str | None = None,
    rng: Seed = 0,
) -> Experiment:
    """Inspect a collection and make its splits, to evaluate several classifiers on the same ones.

    `evaluate` is this function followed by `Experiment.run`. Pass the images through
    `skscene.cache_decoded_images`, so that all runs share the decoding.

    Parameters
    ----------
    classifier : estimator
        It determines how the images are read, and whether unusable ones are skipped.
    images : sequence
        Paths, arrays or Pillow images.
    labels : array_like
        The class of each.
    splits : int, splitter or iterable of (train, test), default=5
        As in `evaluate`.
    groups : array_like, default=None
        As in `evaluate`.
    n_train : int or "auto", default=None
        As in `evaluate`.
    rng : int or numpy.random.Generator, default=0
        Seeds the splits.

    Returns
    -------
    Experiment
        The splits and the near-duplicates.

    Examples
    --------
    >>> from skscene import SceneClassifier, datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> classifiers = [SceneClassifier("hog2x2", 0, n_words=n) for n in (20, 50)]
    >>> experiment = evaluation.plan_experiment(classifiers[0], images, labels, 1, n_train=8)
    >>> [experiment.run(clf).mean_accuracy > 0.5 for clf in classifiers]
    [True, True]
    """
    sources = list_sources(images)
    if not sources:
        raise ValueError("images is empty: no image has a label, so there is nothing to evaluate")
    label_array = check_labels("labels", labels, len(sources))
    group_array = None if groups is None else check_labels("groups", groups, len(sources))
    splits = _parse_splits(splits, label_array, group_array, n_train, rng)

    inspector, context = _make_inspector(classifier)
    table = inspect_images(sources, inspector, context)
    usable_indices = _find_usable_indices(table, classifier, splits, context.on_error)
    usable = np.array(usable_indices, np.intp)
    duplicates = find_table_duplicates(table, context.executor.n_threads)
    if isinstance(splits, SplitRule):
        usable_groups = None if group_array is None else group_array[usable]
        drawn = draw_splits(label_array[usable], splits, usable_groups, duplicates[usable])
        splits = [Split(usable[train], usable[test]) for train, test in drawn.splits]
        description = drawn.description
        if group_array is None and drawn.groups is not None:
            group_array = expand_groups(drawn.groups, usable_indices, len(table))
    else:
        splits = [Split(*(subset[np.isin(subset, usable)] for subset in split)) for split in splits]
        description = "the given splits"
    for split in splits:
        check_split(split, label_array, group_array)
        warn_of_untrained_classes(split, label_array)
    warn_of_leaks(sources, duplicates, splits)
    return Experiment(
        splits, description, group_array, duplicates, table, label_array, usable_indices
    )


def evaluate(
    classifier: Any,
    images: Any,
    labels: ArrayLike,
    splits: Any = _DEFAULT_SPLITS,
    *,
    groups: ArrayLike | None = None,
    n_train: int | str | None = None,
    rng: Seed = 0,
    callback: Callable[[SplitResult], object] | None = None,
) -> Evaluation:
    """Train a fresh copy of a classifier on each split's training images, and test it.

    Everything, including the vocabulary, is learned from that split's training images alone.

    Parameters
    ----------
    classifier : skscene.SceneClassifier or sklearn.pipeline.Pipeline
        Or any other scikit-learn classifier that takes images. It is not modified. With
        ``on_error="skip"``, a `SceneClassifier`'s unusable images are left out of the splits.
    images : sequence
        Paths, arrays or Pillow images.
    labels : array_like
        The class of each.
    splits : int, splitter or iterable of (train, test), default=5
        A number of folds, which keep each group whole; a scikit-learn splitter; or indices, as from
        `per_class_splits` or `fold_splits`. The last two are used as they are, and the test images
        that have a near-duplicate in training are counted as leaks.
    groups : array_like, default=None
        The specimen, location or burst of each image. A split that divides a group is an error. By
        default the folds take their groups from `skscene.find_duplicates`.
    n_train : int or "auto", default=None
        Instead of folds, make `splits` random draws of this many training images a class, and test
        on the rest. "auto" is half of the smallest class, up to 100.
    rng : int or numpy.random.Generator, default=0
        Seeds the splits.
    callback : callable, default=None
        Called with each `SplitResult` as its split ends.

    Returns
    -------
    Evaluation
        The predictions and scores.

    See Also
    --------
    plan_experiment : Evaluate several classifiers on the same splits.

    Examples
    --------
    >>> from skscene import SceneClassifier, datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> result = evaluation.evaluate(SceneClassifier("hog2x2", 0), images, labels, 2)
    >>> result.mean_accuracy > 0.7
    True
    """
    decode_cache: AbstractContextManager[Any] = nullcontext(images)
    estimator = _find_image_estimator(classifier)
    if estimator is not None and _accepts_cached_paths(classifier):
        decode_cache = cache_decoded_images(images, estimator._make_context().memory_limit)
    with decode_cache as sources:
        experiment = plan_experiment(
            classifier, sources, labels, splits, groups=groups, n_train=n_train, rng=rng
        )
        return experiment.run(classifier, callback)
