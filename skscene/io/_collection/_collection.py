"""Reading a collection of labelled images from a directory tree or a table."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from skscene._core.warnings import SkippedInputWarning, warn
from skscene.io._collection._csv import (
    Column,
    ColumnSelection,
    Table,
    assign_roles,
    collect_columns,
    decode_one_hot_labels,
    parse_split_column,
    parse_table,
    read_text,
)
from skscene.io._collection._directory_layout import (
    DirectoryLabel,
    DirectoryPath,
    apply_layout,
    find_held_out_directories,
    infer_layout,
)
from skscene.io._collection._discovery import RelativePath, find_images, walk_images
from skscene.io._collection._path_resolver import PathResolver, check_image_directory
from skscene.io._file_sorter import UNSURE_DIRECTORY
from skscene.io._image._read import FilePath, has_image_signature

_logger = logging.getLogger("skscene")


@dataclass(frozen=True)
class Collection:
    """Image files with their labels.

    Attributes
    ----------
    paths : list of str
        The paths of the labelled images.
    labels : list of str
        The class of each image.
    groups : list of str or None
        The specimen, site or burst of each image, if a column or a directory level specifies it.
    parts : list of str or None
        The split of each image, "train", "test" or "validation", if the collection is split.
    unlabelled : list of str
        The paths of the images with no label, which are not in `paths`: the rows of a table whose
        label is empty, or the images in directories named ``_unsure``. Those of a test or
        validation split are excluded.

    Examples
    --------
    >>> from skscene.io import Collection
    >>> Collection(["a.jpg", "b.jpg"], ["sea", "wood"]).subset([1]).labels
    ['wood']
    """

    paths: list[str]
    labels: list[str]
    groups: list[str] | None = None
    parts: list[str] | None = None
    unlabelled: list[str] = field(default_factory=list)
    _held_out_unlabelled: list[str] = field(default_factory=list, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, numbers: Iterable[int]) -> "Collection":
        """Select labelled images by index.

        Parameters
        ----------
        numbers : iterable of int
            Indices into `paths`.

        Returns
        -------
        Collection
            The selected images, and all unlabelled images.
        """
        indices = list(numbers)
        return replace(
            self,
            paths=[self.paths[i] for i in indices],
            labels=[self.labels[i] for i in indices],
            groups=None if self.groups is None else [self.groups[i] for i in indices],
            parts=None if self.parts is None else [self.parts[i] for i in indices],
        )

    def part(self, name: str) -> list[int]:
        """Return the indices of the images in one predefined split.

        Parameters
        ----------
        name : {"train", "test", "validation"}
            The name of the split.

        Returns
        -------
        list of int
            Indices into `paths`. The list is empty if the collection has no such split.
        """
        return [i for i, split in enumerate(self.parts or []) if split == name]

    def select_training(self, unlabelled: FilePath | Iterable[FilePath] = ()) -> "Collection":
        """Select the labelled and unlabelled images that ``skscene train`` learns from.

        Parameters
        ----------
        unlabelled : str, path-like or a sequence of them, default=()
            Additional unlabelled images: files, or directories to search with `find_images`.

        Returns
        -------
        Collection
            The training split, or all labelled images if the collection is not split. Its
            `unlabelled` lists this collection's unlabelled files that exist, followed by the
            additional images. If the collection is split, its labelled images and every image of a
            test or validation split are removed from that list.

        Raises
        ------
        ValueError
            If the collection is split but has no training split.

        Examples
        --------
        >>> from skscene.io import Collection
        >>> collection = Collection(["a.jpg", "b.jpg"], ["sea", "sea"], parts=["train", "test"])
        >>> training = collection.select_training(unlabelled=["b.jpg", "c.jpg"])
        >>> training.paths, training.unlabelled
        (['a.jpg'], ['c.jpg'])
        """
        # A row with neither a label nor a file is an annotation, such as a spreadsheet's total.
        unlabelled_paths = [path for path in self.unlabelled if Path(path).exists()]
        unlabelled_paths += find_images(unlabelled)
        if not self.parts:
            return replace(self, unlabelled=unlabelled_paths)
        training_indices = self.part("train")
        if not training_indices:
            split_names = ", ".join(map(repr, sorted(set(self.parts))))
            raise ValueError(
                f"the collection has no training split, only {split_names}; add images to the "
                "split 'train', or ignore the splits with layout (--layout) or split_column "
                "(--split-column)"
            )
        excluded_files = {Path(path).resolve() for path in self.paths + self._held_out_unlabelled}
        unlabelled_paths = [
            path for path in unlabelled_paths if Path(path).resolve() not in excluded_files
        ]
        return replace(self.subset(training_indices), unlabelled=unlabelled_paths)


def _normalize_unicode(text: str) -> str:
    """Convert `text` to NFC, since macOS decomposes accented names and other systems do not."""
    return unicodedata.normalize("NFC", text)


def _get_directory(file: RelativePath) -> DirectoryPath:
    return tuple(map(_normalize_unicode, file[:-1]))


def _partition_unlabelled_files(
    root: Path, files: list[RelativePath], labels: Mapping[DirectoryPath, DirectoryLabel]
) -> tuple[list[str], list[str]]:
    """Return the paths of the `files` that are in no test or validation split, and the others."""
    directories = [_get_directory(file) for file in files]
    held_out_directories = find_held_out_directories(set(directories), labels)
    paths, skipped_paths = [], []
    for file, directory in zip(files, directories, strict=True):
        path = str(root.joinpath(*file))
        if directory in held_out_directories:
            skipped_paths.append(path)
        else:
            paths.append(path)
    if skipped_paths:
        warn(
            f"skipped {len(skipped_paths)} unlabelled images of a test or validation split, such "
            f"as {skipped_paths[0]}",
            SkippedInputWarning,
        )
    return paths, skipped_paths


def _read_directory(root: Path, layout: str | None) -> Collection:
    all_files = list(walk_images(root))
    # `skscene predict --sort-into` copies the images that it does not label to UNSURE_DIRECTORY.
    unlabelled_files = [file for file in all_files if UNSURE_DIRECTORY in file[:-1]]
    files = [file for file in all_files if UNSURE_DIRECTORY not in file[:-1]]
    directories = [_get_directory(file) for file in files]
    image_counts = Counter(directory for directory in directories if directory)
    if not image_counts:
        raise ValueError(
            f"there are {len(files)} images but no class directories; move the images of each "
            "class to a separate subdirectory"
        )
    if layout is None:
        labels_by_directory = infer_layout(image_counts)
    else:
        labels_by_directory = apply_layout(image_counts, layout)
    paths, image_labels, skipped_paths = [], [], []
    for file, directory in zip(files, directories, strict=True):
        path = str(root.joinpath(*file))
        if directory in labels_by_directory:
            paths.append(path)
            image_labels.append(labels_by_directory[directory])
        else:
            skipped_paths.append(path)
    if skipped_paths:
        warn(
            f"skipped {len(skipped_paths)} images that are in no class directory, such as "
            f"{skipped_paths[0]}; set layout (--layout) to specify the class directories",
            SkippedInputWarning,
        )
    unlabelled, held_out = _partition_unlabelled_files(root, unlabelled_files, labels_by_directory)
    return Collection(
        paths=paths,
        labels=[entry.label for entry in image_labels],
        groups=[entry.group for entry in image_labels if entry.group] or None,
        parts=[entry.split for entry in image_labels if entry.split] or None,
        unlabelled=unlabelled,
        _held_out_unlabelled=held_out,
    )


def _extract_columns(table: Table, indices_by_role: dict[str, list[int]]) -> dict[str, list[str]]:
    """Return the path column, and the label, group and split columns that `table` has."""
    columns = {
        role: table.columns[indices[0]] for role, indices in indices_by_role.items() if indices
    }
    for column in columns.values():
        for line_number, value in zip(table.line_numbers, column, strict=True):
            if "\n" in value or "\r" in value:
                raise ValueError(
                    f"a field that ends on line {line_number} spans several lines; check its "
                    "quotation marks"
                )
    if "" in columns["path"]:
        row = columns["path"].index("")
        raise ValueError(f"line {table.line_numbers[row]} has no path")
    if len(indices_by_role["label"]) > 1:
        columns["label"] = decode_one_hot_labels(table, indices_by_role["label"])
    if "split" in columns:
        columns["split"] = parse_split_column(table, indices_by_role["split"][0])
    for role in columns.keys() & {"label", "group"}:
        columns[role] = list(map(_normalize_unicode, columns[role]))
    return columns


def _deduplicate_rows(line_numbers: list[int], columns: dict[str, list[str]]) -> list[int]:
    """Return one row index for each file, preferring a labelled row.

    Raise ValueError if two labelled rows of one file disagree.
    """
    labels = columns["label"]
    rows_by_file: dict[str, int] = {}
    for row, path in enumerate(columns["path"]):
        file = os.path.normcase(os.path.abspath(path))  # noqa: PTH100, as it also resolves ".."
        first_row = rows_by_file.setdefault(file, row)
        if labels[row] and not labels[first_row]:
            rows_by_file[file] = row
        elif labels[row] and first_row != row:
            for role, column in columns.items():
                if role != "path" and column[first_row] != column[row]:
                    raise ValueError(
                        f"{path} has two {role}s: {column[first_row]!r} on line "
                        f"{line_numbers[first_row]} and {column[row]!r} on line "
                        f"{line_numbers[row]}; keep one row for each image"
                    )
    return sorted(rows_by_file.values())


def _read_table(
    table_path: Path, selection: ColumnSelection, image_directory: Path | None
) -> Collection:
    resolver = PathResolver(table_path, image_directory)
    table = parse_table(read_text(table_path), selection, resolver)
    if not table.line_numbers:
        raise ValueError("the table has a header but no rows")
    assignment = assign_roles(table, selection, resolver)
    columns = _extract_columns(table, assignment.column_indices)
    paths = resolver.resolve_paths(columns["path"], columns.get("label"))
    columns["path"] = paths
    if "label" not in columns:
        columns["label"] = [_normalize_unicode(Path(path).absolute().parent.name) for path in paths]

    rows = _deduplicate_rows(table.line_numbers, columns)
    labelled_rows = [row for row in rows if columns["label"][row]]
    unlabelled_rows = [row for row in rows if not columns["label"][row]]
    for role, column in columns.items():
        for row in labelled_rows:
            if not column[row]:
                raise ValueError(f"line {table.line_numbers[row]} has no {role}")

    for message in assignment.log_messages:
        _logger.warning("%s: %s", table_path, message)
    held_out_rows = []
    if "split" in columns:  # training must not use held-out images, even without their labels
        held_out_rows = [
            row for row in unlabelled_rows if columns["split"][row] not in ("train", "")
        ]
        unlabelled_rows = sorted(set(unlabelled_rows) - set(held_out_rows))
    if held_out_rows:
        warn(
            f"{table_path}: skipped {len(held_out_rows)} unlabelled rows of a test or validation "
            "split",
            SkippedInputWarning,
        )
    if duplicate_count := len(paths) - len(rows):
        warn(
            f"{table_path}: skipped {duplicate_count} rows that list an image again",
            SkippedInputWarning,
        )
    if unlabelled_rows:
        _logger.warning(
            "%s: %d rows have no label, such as line %d; their images count as unlabelled",
            table_path,
            len(unlabelled_rows),
            table.line_numbers[unlabelled_rows[0]],
        )
    all_rows = Collection(
        paths=paths,
        labels=columns["label"],
        groups=columns.get("group"),
        parts=columns.get("split"),
        unlabelled=[paths[row] for row in unlabelled_rows],
        _held_out_unlabelled=[paths[row] for row in held_out_rows],
    )
    return all_rows.subset(labelled_rows)


def _log_similar_labels(labels: list[str]) -> None:
    """Log the labels that differ only in case, whitespace, underscores or a final period."""
    labels_by_key: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        key = re.sub(r"[\s_]|\.$", "", unicodedata.normalize("NFKC", label).casefold())
        first_label = labels_by_key.setdefault(key, label)
        if first_label != label:
            _logger.warning(
                "%r and %r are two classes; to merge them, use one spelling", first_label, label
            )


def read_collection(
    source: FilePath,
    *,
    layout: str | None = None,
    image_folder: FilePath | None = None,
    path_column: Column | None = None,
    label_column: Column | Sequence[Column] | None = None,
    group_column: Column | None = None,
    split_column: Column | None = None,
) -> Collection:
    """List the labelled images of a directory or a table, without decoding them.

    The structure is inferred. If two interpretations are found, the error names the parameter to
    set. Inferred and unused columns are reported to the logger ``skscene``. Skipped images and
    rows are reported with a `SkippedInputWarning`.

    Parameters
    ----------
    source : str or path-like
        A directory with a subdirectory for each class, possibly nested or divided into training
        and test splits; a CSV or TSV file with the columns ``path`` and ``label``, and optionally
        ``group`` and ``split``; a list of ``path label`` lines; or a list of paths, each labelled
        by its parent directory.
    layout : str, default=None
        For a directory, the role of each level below it: "class", "split", "group" or "skip", as
        in ``"split/class"`` or ``"class/group"``. Deeper directories belong to the last level.
        "classes" matches any number of levels, and makes each innermost directory a class.
    image_folder : str or path-like, default=None
        For a table, the directory of its images; by default the table's directory. If the images
        are not there, up to three levels of subdirectories are searched. Names may lack their
        extensions.
    path_column : str or int, default=None
        The column of the image paths or names, as a header or a 1-based position.
    label_column : str, int or a sequence of them, default=None
        The column of the labels, or several one-hot columns. With "", each image is labelled by
        its parent directory.
    group_column : str or int, default=None
        The column that identifies the images of one specimen, site or burst; "" for none.
    split_column : str or int, default=None
        The column that contains "train", "test" or "validation", or a Boolean column with a header
        such as ``is_valid``; "" for none.

    Returns
    -------
    Collection
        The images, in the order of the table's rows or sorted by path.

    See Also
    --------
    find_images : List images that have no labels.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene.io import read_collection
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     table = pathlib.Path(directory, "images.csv")
    ...     _ = table.write_text("file;habitat;site\\na.jpg;dune;01\\nb.jpg;marsh;02\\n")
    ...     collection = read_collection(table, label_column="habitat", group_column="site")
    >>> collection.labels, collection.groups
    (['dune', 'marsh'], ['01', '02'])
    """
    path = Path(source)
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such directory or table")
    image_directory = check_image_directory(image_folder)
    selection = collect_columns(
        path_column=path_column,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    if path.is_dir() and (selection or image_directory is not None):
        raise ValueError(
            f"{path} is a directory, but image_folder and the column parameters belong to a table"
        )
    if not path.is_dir() and layout is not None:
        raise ValueError(f"{path} is a file, but layout={layout!r} applies only to a directory")
    if path.is_file() and has_image_signature(path):
        raise ValueError(
            f"{path} is one image, but source must be a directory or a table of labelled images"
        )
    try:
        if path.is_dir():
            collection = _read_directory(path, layout)
        else:
            collection = _read_table(path, selection, image_directory)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    _log_similar_labels(collection.labels)
    return collection
