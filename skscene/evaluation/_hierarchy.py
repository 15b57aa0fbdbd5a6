"""Accuracy at the upper levels of SUN397's hierarchy."""

import re
from pathlib import Path

import numpy as np

from skscene._core.validation import BoolArray, IndexArray
from skscene.evaluation._scores import Evaluation, divide_or_nan
from skscene.io._collection._csv import read_text
from skscene.io._image._read import FilePath

Hierarchy = dict[str, BoolArray]

_FIRST_LEVEL_COLUMNS = slice(0, 3)
_SECOND_LEVEL_COLUMNS = slice(3, 19)
_N_FLAGS = _SECOND_LEVEL_COLUMNS.stop
_FIELD_PATTERN = re.compile(r"""[^\s,;|"']+""")
_FLAG_PATTERN = re.compile(r"[01](\.0*)?([eE][+-]?0+)?")
_CLASS_PATTERN = re.compile(r"[/\\]\w[/\\](?P<name>.+)")


def read_hierarchy(path: FilePath) -> Hierarchy:
    """Read SUN397's three-level hierarchy, exported from its authors' spreadsheet as text.

    Parameters
    ----------
    path : str or path-like
        A text file with a row for each class: its name, such as ``/a/abbey``, then 3 first-level
        and 16 second-level flags. Rows without a class name, such as headers, are skipped.

    Returns
    -------
    dict of str to (19,) ndarray of bool
        Each class's flags, keyed by its name without the letter prefix, such as ``/a/``.

    See Also
    --------
    hierarchy_accuracy : Compute the accuracy at the upper levels.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene.evaluation import read_hierarchy
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "hierarchy.csv")
    ...     _ = path.write_text("/a/abbey,0,0,1" + ",0" * 15 + ",1")
    ...     read_hierarchy(path)["abbey"][:3]
    array([False, False,  True])
    """
    hierarchy: Hierarchy = {}
    for line_number, line in enumerate(read_text(Path(path)).splitlines(), start=1):
        fields = _FIELD_PATTERN.findall(line)
        class_match = _CLASS_PATTERN.fullmatch(fields[0]) if fields else None
        if class_match is None:
            continue
        flags = fields[1:]
        if len(flags) != _N_FLAGS or not all(map(_FLAG_PATTERN.fullmatch, flags)):
            raise ValueError(
                f"{path}: line {line_number} must contain a class and {_N_FLAGS} flags, "
                f"each 0 or 1, got {line!r}"
            )
        name = class_match["name"].replace("\\", "/")
        hierarchy[name] = np.array(flags, float) == 1
    if not hierarchy:
        raise ValueError(f"{path}: no row starts with a class such as /a/abbey")
    return hierarchy


def get_class_parents(classes: list[str], hierarchy: Hierarchy) -> BoolArray:
    """Look up the parent categories of each class in SUN397's hierarchy.

    Parameters
    ----------
    classes : list of str
        The class names, with or without the letter prefix: ``/a/abbey``, ``a/abbey`` or ``abbey``.
    hierarchy : dict
        The result of `read_hierarchy`.

    Returns
    -------
    (n_classes, 19) ndarray of bool
        Whether each class belongs to each of the 3 first-level and 16 second-level categories.

    Raises
    ------
    ValueError
        A class is not in `hierarchy`.

    See Also
    --------
    read_hierarchy : Read the hierarchy.
    hierarchy_accuracy : Compute the accuracy at the upper levels.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.evaluation import get_class_parents
    >>> hierarchy = {"abbey": np.isin(range(19), [2, 14]), "attic": np.isin(range(19), [0, 5])}
    >>> get_class_parents(["/a/abbey", "attic"], hierarchy)[:, :3]
    array([[False, False,  True],
           [ True, False, False]])
    """
    parents = []
    for label in classes:
        name = label
        if name not in hierarchy:
            _, _, name = str(label).lstrip("/").partition("/")
        if name not in hierarchy:
            raise ValueError(f"the class {label!r} is not in the hierarchy")
        parents.append(hierarchy[name])
    return np.array(parents)


def _compute_level_accuracy(confusion: IndexArray, parents: BoolArray) -> float:
    """Compute the mean accuracy over the categories that are the columns of `parents`."""
    has_common_parent = parents @ parents.T
    correct_per_class = (confusion * has_common_parent).sum(axis=1)
    total_per_class = confusion.sum(axis=1)
    accuracies = divide_or_nan(correct_per_class @ parents, total_per_class @ parents)
    return float(np.nanmean(accuracies))


def hierarchy_accuracy(result: Evaluation, hierarchy: Hierarchy) -> tuple[float, float]:
    """Compute the accuracy at the first and second levels, as in the OTC paper's Table 3.

    The hierarchy is not a tree, and the paper gives no rule. Here a prediction is correct at a
    level if it has a parent at that level in common with the true class. An image counts toward
    each parent of its true class, and the accuracy is the mean over the parents.

    Parameters
    ----------
    result : Evaluation
        Predictions of SUN397's classes.
    hierarchy : dict
        The result of `read_hierarchy`.

    Returns
    -------
    first, second : float
        The accuracy over 3 and over 16 categories.

    See Also
    --------
    read_hierarchy : Read the hierarchy.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.evaluation import Evaluation, SplitResult, hierarchy_accuracy
    >>> split = SplitResult(np.arange(2), np.array([0, 1]), np.array([1, 1]), np.ones(2), 0, 0)
    >>> flags = {"abbey": np.isin(range(19), [2, 14]), "alley": np.isin(range(19), [2, 18])}
    >>> hierarchy_accuracy(Evaluation(["abbey", "alley"], [split]), flags)
    (1.0, 0.5)
    """
    parents = get_class_parents(result.classes, hierarchy)
    return (
        _compute_level_accuracy(result.confusion, parents[:, _FIRST_LEVEL_COLUMNS]),
        _compute_level_accuracy(result.confusion, parents[:, _SECOND_LEVEL_COLUMNS]),
    )
