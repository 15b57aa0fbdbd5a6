"""Resolving the image names in a table, which may lack their directory and extension."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from skscene.io._collection._discovery import is_image_name, is_system_file
from skscene.io._image._read import FilePath

FileIndex = dict[str, list[str]]  # maps a file name, with and without its extension, to its paths
Matches = list[list[str]]  # for each row of a table, the files that its name matches

_MAX_SEARCH_DEPTH = 3
_DIRECTORY_OPTION = "image_folder (--image-folder)"

_logger = logging.getLogger("skscene")


def check_image_directory(image_folder: FilePath | None) -> Path | None:
    """Convert `image_folder` to a Path, or raise FileNotFoundError if it is not a directory."""
    if image_folder is None:
        return None
    if not Path(image_folder).is_dir():
        raise FileNotFoundError(f"{_DIRECTORY_OPTION} is {image_folder}: no such directory")
    return Path(image_folder)


def _is_file(path: str | Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113, as pathlib raises for a name that is too long


def _iter_images(directory: str, max_depth: int) -> Iterator[str]:
    try:
        with os.scandir(directory) as listing:
            entries = [entry for entry in listing if not is_system_file(entry.name)]
    except (OSError, ValueError):
        return
    for entry in entries:
        if is_image_name(entry.name):
            yield entry.path
        elif max_depth:
            yield from _iter_images(entry.path, max_depth - 1)


def _build_index(directory: Path, max_depth: int) -> FileIndex:
    index = defaultdict(list)
    for path in sorted(_iter_images(str(directory), max_depth)):
        file_name = unicodedata.normalize("NFC", path.rpartition(os.sep)[2])
        stem = file_name.rpartition(".")[0]
        index[file_name].append(path)
        index[stem].append(path)
    return dict(index)


def _split_path(name: str) -> tuple[str, str]:
    """Split `name` into its directory, with the trailing slash, and its normalized file name."""
    directory, slash, file_name = name.replace("\\", "/").rpartition("/")
    return directory + slash, unicodedata.normalize("NFC", file_name)


def _is_majority_matched(matches: Matches) -> bool:
    """Return whether at least half of the rows match a file."""
    return 2 * sum(map(bool, matches)) >= len(matches)


def _has_ambiguous_row(matches: Matches) -> bool:
    return any(len(paths) > 1 for paths in matches)


def _filter_by_class_directory(matches: Matches, labels: list[str]) -> Matches:
    """Keep the files whose directory is named as their row's label, if most rows have one."""
    class_matches = [
        [path for path in paths if Path(path).parent.name == label]
        for paths, label in zip(matches, labels, strict=True)
    ]
    if not _is_majority_matched(class_matches):
        return matches
    return [
        class_paths if label else paths
        for class_paths, paths, label in zip(class_matches, matches, labels, strict=True)
    ]


class PathResolver:
    """Resolves names in `image_directory` (by default the table's), or else below it."""

    def __init__(
        self, table_path: Path, image_directory: Path | None, log_inferences: bool = True
    ) -> None:
        self._table_path = table_path
        self._directory = image_directory or table_path.parent
        self._is_default_directory = image_directory is None
        self._log_inferences = log_inferences
        self._indexes_by_directory: dict[str, FileIndex] = {}

    @cached_property
    def _recursive_index(self) -> FileIndex:
        return _build_index(self._directory, _MAX_SEARCH_DEPTH)

    def _join_path(self, name: str) -> str:
        return str(self._directory / name.replace("\\", "/"))

    def _match_in_image_directory(self, name: str) -> list[str]:
        literal_path = self._join_path(name)
        if _is_file(literal_path):
            return [literal_path]
        directory, file_name = _split_path(name)
        if directory not in self._indexes_by_directory:
            self._indexes_by_directory[directory] = _build_index(self._directory / directory, 0)
        index = self._indexes_by_directory[directory]
        return [str(Path(path)) for path in index.get(file_name, [])]

    def _match_in_subdirectories(self, name: str) -> list[str]:
        directory, file_name = _split_path(name)
        parents = Path(directory.lstrip("/")).parts
        paths = map(Path, self._recursive_index.get(file_name, []))
        return [str(path) for path in paths if path.parts[-1 - len(parents) : -1] == parents]

    def _match_in_working_directory(self, name: str) -> list[str]:
        path = Path(name.replace("\\", "/"))
        return [str(path)] if self._is_default_directory and _is_file(path) else []

    def is_file(self, name: str) -> bool:
        """Return whether `name`, exactly as written, is a file in the image directory."""
        return _is_file(self._join_path(name))

    def can_resolve(self, name: str) -> bool:
        """Return whether any search rule matches `name` to a file."""
        if not name:
            return False
        return bool(
            self._match_in_image_directory(name)
            or self._match_in_working_directory(name)
            or self._match_in_subdirectories(name)
        )

    def _match_fallback(self, names: list[str]) -> Matches:
        """Match `names` in the working directory, or else in the subdirectories."""
        matches = [self._match_in_working_directory(name) for name in names]
        if _is_majority_matched(matches):
            return matches
        matches = [self._match_in_subdirectories(name) for name in names]
        stem_directory = self._directory / self._table_path.stem  # train.csv describes train/
        stem_matches = [
            [path for path in paths if Path(path).is_relative_to(stem_directory)]
            for paths in matches
        ]
        if _has_ambiguous_row(matches) and _is_majority_matched(stem_matches):
            return stem_matches
        return matches

    def _match_names(self, names: list[str]) -> Matches:
        """Match all `names` by one rule, so that a name collision never replaces a missing file."""
        direct_matches = [self._match_in_image_directory(name) for name in names]
        if _is_majority_matched(direct_matches):
            return direct_matches
        matches = self._match_fallback(names)
        if not _is_majority_matched(matches):
            return direct_matches
        if self._is_default_directory and self._log_inferences:
            row = next(row for row, paths in enumerate(matches) if paths)
            if len(matches[row]) == 1:
                _logger.warning(
                    "%s: resolved %s to %s, and the other rows by the same rule",
                    self._table_path,
                    names[row],
                    matches[row][0],
                )
        return matches

    def resolve_paths(self, names: list[str], labels: list[str] | None) -> list[str]:
        """Return the file of each name.

        A name that matches no file is joined to the image directory, so that it is reported later
        with the unreadable images.
        """
        matches = self._match_names(names)
        if labels and _has_ambiguous_row(matches):
            # The numbering of files may restart in each class directory.
            matches = _filter_by_class_directory(matches, labels)
        for name, paths in zip(names, matches, strict=True):
            if len(paths) > 1:
                raise ValueError(
                    f"{name!r} could be {paths[0]} or {paths[1]}; list the full path, or set "
                    f"{_DIRECTORY_OPTION} to its directory"
                )
        if not any(matches) and self._log_inferences:
            _logger.warning(
                "%s: none of the listed images, such as %s, is in %s; set %s to their directory",
                self._table_path,
                names[0],
                self._directory.absolute(),
                _DIRECTORY_OPTION,
            )
        return [
            paths[0] if paths else self._join_path(name)
            for name, paths in zip(names, matches, strict=True)
        ]
