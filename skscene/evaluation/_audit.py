"""Checking a labelled collection, with each image predicted by a model that has not seen it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array, IndexArray, Seed, check_labels, encode_labels
from skscene._vectorize.inspection import ImageTable, open_image_table
from skscene._vectorize.outlier_detection import UNKNOWN_THRESHOLD, compute_outlier_p_values
from skscene.classifier._calibration import softmax
from skscene.classifier._config import ClassifierConfig, resolve_parameters
from skscene.classifier._estimator import SceneClassifier
from skscene.classifier._solvers.ridge import RidgeSolver
from skscene.classifier._solvers.svm import LibsvmSolver
from skscene.classifier._training import plan_training, run_training
from skscene.evaluation._class_checks import (
    Confusion,
    Giveaway,
    find_confounders,
    find_confused_classes,
)
from skscene.evaluation._reports import get_display_name, write_page
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import FilePath, Source, list_sources, report_image_errors
from skscene.search._duplicates import find_duplicate_groups, merge_groups, select_holdout_groups

_MIN_CLASS_SIZE = 10  # independent images
_OUTLIER_THRESHOLD = 2 * UNKNOWN_THRESHOLD  # a false positive costs little in a report


class LabelIssue(NamedTuple):
    """An image that is predicted as another class than it is labelled with.

    Attributes
    ----------
    number : int
        Its index.
    label : str or number
        Its label.
    suggested : str or number
        The predicted class.
    confidence : float
        The probability of that class.
    label_probability : float
        The probability of its label.

    Examples
    --------
    >>> from skscene import datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> labels[5] = "moon"
    >>> worst = evaluation.audit(images, labels).label_issues[0]
    >>> worst.number, worst.suggested
    (5, 'brick')
    """

    number: int
    label: Any
    suggested: Any
    confidence: float
    label_probability: float


class DuplicateGroup(NamedTuple):
    """Images that are copies or near-copies of one another.

    Attributes
    ----------
    numbers : list of int
        Their indices.
    across_classes : bool
        Whether their labels differ.
    across_parts : bool
        Whether they are in different subsets of a predefined split.

    An image whose label or part is in the minority comes first.

    Examples
    --------
    >>> from skscene import datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> evaluation.audit([*images, images[70]], [*labels, "moon"]).duplicates[0]
    DuplicateGroup(numbers=[70, 192], across_classes=True, across_parts=False)
    """

    numbers: list[int]
    across_classes: bool
    across_parts: bool


@dataclass(frozen=True)
class Audit:
    """The findings of `audit`. Each list has the worst first, and gives images by their indices.

    Attributes
    ----------
    label_issues : list of LabelIssue
        The images that are predicted as another class. The least probable labels come first, and
        are likely to be wrong. The last are more often the model's mistakes.
    duplicates : list of DuplicateGroup
        Copies and bursts: those across classes, then those across parts, then the rest.
    outliers : list of int
        The images that are unlike all the others, such as blank frames and scanned pages.
    unreadable : dict of int to str
        What is wrong with each image that cannot be used.
    small_classes : dict
        For each class with fewer than 10 independent images, how many it has. A group counts once.
    confused_classes : list of Confusion
        The pairs of classes that are often predicted as each other.
    giveaways : list of Giveaway
        The classes that can be recognized by their files' size, shape or color mode.
    images, labels, parts : list
        As given; `parts` may be None.

    Examples
    --------
    >>> from skscene import datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> evaluation.audit([*images, "missing.jpg"], [*labels, "moon"]).unreadable.keys()
    dict_keys([192])
    """

    label_issues: list[LabelIssue]
    duplicates: list[DuplicateGroup]
    outliers: list[int]
    unreadable: dict[int, str]
    small_classes: dict[Any, int]
    confused_classes: list[Confusion]
    giveaways: list[Giveaway]
    images: list[Source] = field(repr=False, compare=False)
    labels: list[Any] = field(repr=False)
    parts: list[Any] | None = field(repr=False)
    _read_options: ReadOptions = field(repr=False)

    def write_report(self, path: FilePath, *, title: str = "Audit") -> None:
        """Write one self-contained HTML page, with thumbnails of the worst findings.

        Parameters
        ----------
        path : str or path-like
            The file.
        title : str, default="Audit"
            The heading.
        """
        error_messages = [
            message.replace(str(self.images[index]), get_display_name(self.images[index], index))
            for index, message in self.unreadable.items()
        ]
        write_page(
            path,
            "audit.html",
            self.images,
            self._read_options,
            title=title,
            audit=self,
            error_messages=error_messages,
        )


def _configure_audit(classifier: SceneClassifier) -> ClassifierConfig:
    """Return the classifier's configuration, with ridge in place of a default kernel SVM.

    A hard margin fits each wrong label, and an SVM must be trained again for each fold.
    """
    config = resolve_parameters(classifier.get_params(deep=False))
    solver, *fallbacks = config.solvers
    if isinstance(solver, LibsvmSolver) and classifier.svm in (None, "auto"):
        solver = RidgeSolver(classifier.C, solver.feature_map, solver.kernel, solver.gamma)
    context = replace(config.context, on_error="skip")  # unusable images are a finding
    return replace(config, solvers=(solver, *fallbacks), context=context)


def _score_held_out(
    table: ImageTable, labels: NDArray[Any], groups: IndexArray, config: ClassifierConfig
) -> tuple[Float64Array, Float64Array]:
    """Return each image's held-out logits, or NaN if it cannot be held out, and its p-value."""
    result = run_training(plan_training(table, labels, groups, config), "all")
    _, original_rows = np.unique(result.image_indices, return_index=True)
    logits = result.calibration(result.solution.held_out.scores[original_rows])
    return logits, compute_outlier_p_values(result.examples.summaries[original_rows], groups)


def _list_label_issues(
    logits: Float64Array, targets: IndexArray, classes: list[Any], indices: list[int]
) -> list[LabelIssue]:
    probabilities = softmax(logits)
    confidences = probabilities.max(axis=1)
    label_probabilities = probabilities[np.arange(len(targets)), targets]
    rows = np.flatnonzero(label_probabilities < confidences)
    return [
        LabelIssue(
            indices[row],
            classes[targets[row]],
            classes[probabilities[row].argmax()],
            float(confidences[row]),
            float(label_probabilities[row]),
        )
        for row in rows[np.argsort(label_probabilities[rows], kind="stable")]
    ]


def _make_duplicate_group(
    indices: list[int], labels: list[Any], parts: list[Any] | None
) -> DuplicateGroup:
    cells = {index: (labels[index], None if parts is None else parts[index]) for index in indices}
    cell_sizes = Counter(cells.values())
    return DuplicateGroup(
        sorted(indices, key=lambda index: cell_sizes[cells[index]]),
        across_classes=len({label for label, _ in cell_sizes}) > 1,
        across_parts=len({part for _, part in cell_sizes}) > 1,
    )


def _list_duplicate_groups(
    duplicates: IndexArray, indices: list[int], labels: list[Any], parts: list[Any] | None
) -> list[DuplicateGroup]:
    members: dict[int, list[int]] = {}
    for group, index in zip(duplicates.tolist(), indices, strict=True):
        members.setdefault(group, []).append(index)
    groups = [_make_duplicate_group(row, labels, parts) for row in members.values() if len(row) > 1]
    return sorted(
        groups, key=lambda group: (-group.across_classes, -group.across_parts, -len(group.numbers))
    )


def _find_small_classes(
    labels: NDArray[Any], valid_indices: list[int], groups: IndexArray
) -> dict[Any, int]:
    """Count the groups of each small class. A class with no readable image has 0."""
    classes, targets = np.unique(labels, return_inverse=True)
    group_targets, _ = np.unique([targets[valid_indices], groups], axis=1)
    counts = np.bincount(group_targets, minlength=len(classes))
    order = np.argsort(counts, kind="stable")
    small_classes = order[counts[order] < _MIN_CLASS_SIZE]
    return dict(zip(classes[small_classes].tolist(), counts[small_classes].tolist(), strict=True))


def _merge_user_groups(groups: IndexArray, user_groups: NDArray[Any]) -> IndexArray:
    """Merge both groupings, so that no duplicate of a held-out image is in the training fold."""
    _, first_members, inverse = np.unique(user_groups, return_index=True, return_inverse=True)
    return merge_groups(groups, np.column_stack([np.arange(len(groups)), first_members[inverse]]))


def _audit_table(
    table: ImageTable,
    labels: NDArray[Any],
    user_groups: NDArray[Any] | None,
    parts: list[Any] | None,
    config: ClassifierConfig,
) -> Audit:
    indices = table.valid_indices
    if len(np.unique(labels[indices])) < 2:
        report_image_errors(list(table.errors.values()), len(table.errors), "raise")
    duplicates = find_duplicate_groups(table.list_thumbnails(), config.context.executor.n_threads)
    class_array, targets = encode_labels(labels[indices])
    classes = class_array.tolist()
    groups = select_holdout_groups(duplicates, targets)
    if user_groups is not None:
        groups = _merge_user_groups(groups, user_groups[indices])
    logits, p_values = _score_held_out(table.subset(indices), labels[indices], groups, config)
    is_scored = np.isfinite(logits).all(axis=1)
    ranking = np.argsort(p_values, kind="stable")
    return Audit(
        _list_label_issues(logits, targets, classes, indices),
        _list_duplicate_groups(duplicates, indices, labels.tolist(), parts),
        [indices[row] for row in ranking if p_values[row] < _OUTLIER_THRESHOLD],
        {index: str(error) for index, error in table.errors.items()},
        _find_small_classes(labels, indices, groups),
        find_confused_classes(classes, targets[is_scored], logits[is_scored].argmax(axis=1)),
        find_confounders(classes, targets, table.list_statistics()),
        list(table),
        labels.tolist(),
        parts,
        config.encoder_config.preprocessing.read_options,
    )


@one_blas_thread
def audit(
    images: Any,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    parts: ArrayLike | None = None,
    method: str = "fisher",
    random_state: Seed = 0,
    **parameters: Any,
) -> Audit:
    """Check a labelled collection for wrong labels, duplicates, outliers and weak classes.

    Each image is predicted by a model of the others, which has seen neither its near-duplicates
    nor its group. It takes about as long as training once, and changes no file.

    Parameters
    ----------
    images : sequence
        Paths, arrays or Pillow images. Unreadable ones are a finding, not an error.
    labels : array_like
        The class of each.
    groups : array_like, default=None
        The specimen, location or burst of each.
    parts : array_like, default=None
        The subset of a split that each is in, such as "train" or "test", to find leaks.
    method : str, default="fisher"
        As in `skscene.SceneClassifier`. A more accurate method gives fewer false alarms.
    random_state : int or numpy.random.Generator, default=0
        Seeds the vocabulary.
    **parameters : dict
        Any other parameter of `skscene.SceneClassifier`, such as `n_jobs`, `cache` or `bands`.
        Unless `svm` is given, ridge regression replaces a kernel SVM.

    Returns
    -------
    Audit
        The findings.

    See Also
    --------
    skscene.find_duplicates : The near-duplicates alone, with no labels.
    evaluate : Measures the accuracy.

    Examples
    --------
    >>> from skscene import datasets, evaluation
    >>> images, labels = datasets.toy_tiles()
    >>> labels[7] = "moon"
    >>> worst = evaluation.audit(images, labels).label_issues[0]
    >>> worst.number, worst.label, worst.suggested
    (7, 'moon', 'brick')
    """
    config = _configure_audit(SceneClassifier(method, random_state).set_params(**parameters))
    sources = list_sources(images)
    label_array = check_labels("labels", labels, len(sources))
    encode_labels(label_array)  # reject unsuitable labels before any image is read
    audit_table = partial(
        _audit_table,
        labels=label_array,
        user_groups=None if groups is None else check_labels("groups", groups, len(sources)),
        parts=None if parts is None else check_labels("parts", parts, len(sources)).tolist(),
        config=config,
    )
    with open_image_table(sources, config.encoder_config, config.context) as table:
        result = table.call_with_retry(audit_table, config.context)
    return replace(result, images=sources)
