"""Splits and predictions as CSV files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from skscene.evaluation._scores import Evaluation
from skscene.evaluation._splits import Split
from skscene.io._collection._csv import write_table
from skscene.io._image._read import FilePath
from skscene.io._output_guard import check_outputs


def write_splits(
    path: FilePath, splits: Iterable[Split], images: Sequence[Any], labels: Sequence[Any]
) -> None:
    """Write a CSV with a row for each image of each split: run, split, path and label.

    Parameters
    ----------
    path : str or path-like
        The file.
    splits : iterable of Split
        The splits. Runs count from 1, and the column ``split`` is "train" or "test".
    images : sequence
        The path or name of each image.
    labels : sequence
        The class of each.

    See Also
    --------
    write_report : Write the results as a page.
    write_predictions : Write the predictions as CSV.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene.evaluation import write_splits
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     table = pathlib.Path(directory, "splits.csv")
    ...     write_splits(table, [([0], [1])], ["a.jpg", "b.jpg"], ["sea", "sea"])
    ...     table.read_text("utf-8-sig").split()
    ['run,split,path,label', '1,train,a.jpg,sea', '1,test,b.jpg,sea']
    """
    rows = (
        (run, subset_name, str(images[index]), labels[index])
        for run, split in enumerate(splits, 1)
        for subset_name, indices in zip(Split._fields, split, strict=True)
        for index in indices
    )
    check_outputs([path], images)
    write_table(path, ("run", "split", "path", "label"), rows)


def write_predictions(
    path: FilePath, results: Mapping[str, Evaluation], images: Sequence[Any]
) -> None:
    """Write a CSV with a row for each prediction: method, run, path, label, predicted, confidence.

    Parameters
    ----------
    path : str or path-like
        The file.
    results : dict of str to Evaluation
        Each method's results.
    images : sequence
        The path or name of each image.

    See Also
    --------
    write_report : Write the results as a page.
    write_splits : Write the splits as CSV.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene.evaluation import Evaluation, SplitResult, write_predictions
    >>> result = Evaluation(["sea", "wood"], [SplitResult([0], [0], [1], [0.6], 0, 0)])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     table = pathlib.Path(directory, "predictions.csv")
    ...     write_predictions(table, {"otc": result}, ["a.jpg"])
    ...     table.read_text("utf-8-sig").split()[1]
    'otc,1,a.jpg,sea,wood,0.6'
    """
    rows = []
    for method, result in results.items():
        for run, split in enumerate(result.splits, 1):
            confidences = np.round(split.confidence, 4).tolist()
            columns = zip(split.test, split.truth, split.predicted, confidences, strict=True)
            for index, y_true, y_pred, confidence in columns:
                label, prediction = result.classes[y_true], result.classes[y_pred]
                rows.append((method, run, str(images[index]), label, prediction, confidence))
    check_outputs([path], images)
    write_table(path, ("method", "run", "path", "label", "predicted", "confidence"), rows)
