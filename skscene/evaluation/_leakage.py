"""Leaks from training images to test images, which inflate a score."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from skscene._core.validation import BoolArray, IndexArray
from skscene._core.warnings import EvaluationWarning, warn
from skscene.evaluation._splits import Split
from skscene.io._image._read import FilePath, Source, hash_file, is_path


def _group_equal(indices: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    """Return the groups of two or more indices with an equal key."""
    groups = defaultdict(list)
    for index in indices:
        groups[key(index)].append(index)
    return [group for group in groups.values() if len(group) > 1]


def identical_files(paths: Sequence[FilePath]) -> list[list[int]]:
    """Find the files that are equal byte for byte.

    Parameters
    ----------
    paths : sequence of str or path-like
        The files. Only those of equal size are read.

    Returns
    -------
    list of list of int
        The indices of each set of copies.

    See Also
    --------
    skscene.find_duplicates : Find near-duplicates too.

    Examples
    --------
    >>> import skscene
    >>> skscene.evaluation.identical_files([skscene.__file__, skscene.io.__file__] * 2)
    [[0, 2], [1, 3]]
    """
    groups = []
    for indices in _group_equal(range(len(paths)), lambda index: Path(paths[index]).stat().st_size):
        groups += _group_equal(indices, lambda index: hash_file(paths[index]))
    return sorted(groups)


def find_leaked(duplicates: IndexArray, split: Split) -> BoolArray:
    """Mark the test images whose group of duplicates has a training image."""
    return np.isin(duplicates[split.test], duplicates[split.train])


def warn_of_leaks(
    sources: Sequence[Source], duplicates: IndexArray, splits: Sequence[Split]
) -> None:
    split = max(splits, key=lambda split: find_leaked(duplicates, split).sum())
    leaked = split.test[find_leaked(duplicates, split)]
    if len(leaked) == 0:
        return
    originals = split.train[duplicates[split.train] == duplicates[leaked[0]]]
    test_name, train_name = (
        sources[index] if is_path(sources[index]) else f"image {index}"
        for index in (leaked[0], originals[0])
    )
    prefix = "up to " if len(splits) > 1 else ""
    warn(
        f"{prefix}{len(leaked)} of the {len(split.test)} test images of a split are identical or "
        f"nearly so to training images, such as {test_name} and {train_name}; the accuracy without "
        "leaks excludes them",
        EvaluationWarning,
    )
