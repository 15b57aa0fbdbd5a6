"""Copying images into class directories. Only skscene's own copies are ever moved."""

import hashlib
import itertools
import json
import logging
import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from skscene._core.warnings import SkippedInputWarning, warn
from skscene.io._atomic import open_atomic, wrap_write_errors
from skscene.io._collection._discovery import find_images, is_system_file, resolve_parent
from skscene.io._image._read import FilePath, has_image_signature, open_file

_logger = logging.getLogger("skscene")

UNSURE_DIRECTORY = "_unsure"

# Lists where skscene put each file. A file that is anywhere else was put there by the user.
_MANIFEST_NAME = ".skscene-sorted.json"
_MAX_NAME_BYTES = 200  # leaves room for a numeric suffix
_UNSAFE_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_WINDOWS_DEVICE_NAME = re.compile(
    r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\.|$)", re.I
)


@dataclass
class SortCounts:
    """The number of input files with each outcome of `FileSorter.sort`.

    Attributes
    ----------
    written, present, moved, mismatched, duplicates : int
        The files that were written, were already in their directory, were moved to it, remain in
        another directory, or are identical to an earlier input. These sum to the number of inputs.
    movable : int
        The mismatched files that ``update=True`` would move.
    replaced_links : int
        The links that were replaced by copies.

    Examples
    --------
    >>> from skscene.io import SortCounts
    >>> SortCounts(written=3).present
    0
    """

    written: int = 0
    present: int = 0
    moved: int = 0
    mismatched: int = 0
    duplicates: int = 0
    movable: int = 0
    replaced_links: int = 0


class _Operation(NamedTuple):
    source: Path
    target: Path
    is_move: bool = False


def _normalize_name(name: str) -> str:
    """Return a key that is equal for the names that macOS or Windows treats as one."""
    return unicodedata.normalize("NFC", name).casefold()


def _truncate_name(name: str) -> str:
    while len(os.fsencode(name)) > _MAX_NAME_BYTES:
        name = name[:-1]
    return name


def _iter_candidate_names(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    for index in itertools.count(2):
        yield f"{stem}-{index}{suffix}"


def _make_directory_names(labels: Iterable[Any]) -> dict[Any, str]:
    """Give each label a distinct directory name that is valid on every operating system."""
    safe_names = {}
    for label in labels:
        name = _UNSAFE_CHARACTERS.sub("_", _truncate_name(str(label)))
        safe_names[label] = f"_{name}" if not name or _WINDOWS_DEVICE_NAME.match(name) else name
    names, used_names = {}, {UNSURE_DIRECTORY}
    # A label that is already a valid name has priority over a sanitized one.
    for label in sorted(safe_names, key=lambda label: safe_names[label] != str(label)):
        candidates = _iter_candidate_names(safe_names[label])
        names[label] = next(name for name in candidates if _normalize_name(name) not in used_names)
        used_names.add(_normalize_name(names[label]))
    return names


def _walk_files(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield every file and dangling link, following links to directories unless they loop."""
    real_directory = directory.resolve()
    if real_directory in ancestors:
        return
    for path in sorted(directory.iterdir()):
        if not path.is_dir():
            yield path
        elif not is_system_file(path.name):
            yield from _walk_files(path, ancestors | {real_directory})


def _compute_content_keys(files: Collection[Path]) -> dict[Path, Any]:
    """Map each file to a key that only identical files share. A file of unique size is not read."""
    real_paths = {file: file.resolve() for file in files}
    sizes = {path: path.stat().st_size for path in set(real_paths.values())}
    size_counts = Counter(sizes.values())
    keys: dict[Path, Any] = dict(sizes)
    for path, size in sizes.items():
        if size_counts[size] > 1:
            with open_file(path) as stream:
                keys[path] = hashlib.file_digest(stream, "sha256").digest()
    return {file: keys[path] for file, path in real_paths.items()}


def _copy_file(source: Path, target: Path) -> None:
    """Copy atomically. `target` must be missing, or a link that the copy replaces."""
    # The name is deterministic, so the next run removes what a killed run left.
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    temporary = target.with_name(f".skscene-{digest}.tmp")
    temporary.unlink(missing_ok=True)
    try:
        shutil.copy2(source, temporary)
        if target.exists() and not target.is_symlink():
            raise FileExistsError(f"{target} appeared while it was being written")
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


class FileSorter:
    """Copies or links files into a directory for each class, each distinct content once.

    Names are unique in the whole tree, so that a file can be dragged to any other directory. No
    input is modified, and no file is overwritten.

    Parameters
    ----------
    root : str or path-like
        The target directory. It is created if it is missing.
    link : bool, default=False
        Make symbolic links instead of copies.
    update : bool, default=False
        Move the files of an earlier run whose label has changed, unless the user has moved them.

    Examples
    --------
    >>> import tempfile
    >>> from skscene import io
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     io.FileSorter(directory).sort([io.__file__], ["code"], ["code"]).written
    1
    """

    def __init__(self, root: FilePath, *, link: bool = False, update: bool = False) -> None:
        self.root = Path(root)
        self._link = link
        self._update = update
        if self.root.exists() and not self.root.is_dir():
            raise NotADirectoryError(f"cannot sort into {root}: it is a file; name a directory")
        self._manifest_path = self.root / _MANIFEST_NAME
        self.root.mkdir(parents=True, exist_ok=True)

    def list_input_files(self) -> list[Path]:
        """List the files in the tree that sorting reads, for `check_outputs`.

        Returns
        -------
        list of pathlib.Path
            The images, and the manifest of earlier runs.
        """
        return [self._manifest_path, *filter(has_image_signature, self._list_files())]

    def find_images(self, paths: Iterable[FilePath]) -> list[str]:
        """List images as `find_images` does, but do not descend into the target directory.

        Parameters
        ----------
        paths : iterable of str or path-like
            Files and directories. One that is below the target directory is included.

        Returns
        -------
        list of str
            The images to sort.
        """
        files, skipped_files = [], []
        for path in paths:
            is_named_explicitly = self._contains(path)
            for file in find_images(path):
                if is_named_explicitly or not self._contains(file):
                    files.append(file)
                else:
                    skipped_files.append(file)
        if skipped_files and not files:
            raise ValueError(f"all the images are in {self.root} already; name another directory")
        if skipped_files:
            warn(
                f"skipped {len(skipped_files)} images that are in {self.root} already, such as "
                f"{skipped_files[0]}; to include a directory below it, name that as an input",
                SkippedInputWarning,
            )
        return files

    def _list_files(self) -> list[Path]:
        return list(_walk_files(self.root, frozenset(self.root.resolve().parents)))

    def _contains(self, path: FilePath) -> bool:
        """Return whether `path` is located strictly below `root`."""
        root = self.root.resolve()
        if Path(path).is_dir():
            return root in Path(path).resolve().parents
        return root in resolve_parent(path).parents

    def _read_manifest(self) -> set[Path]:
        if not self._manifest_path.exists():
            return set()
        try:
            return {self.root / name for name in json.loads(self._manifest_path.read_bytes())}
        except (ValueError, TypeError):
            raise ValueError(
                f"{self._manifest_path} is corrupt; delete it, and no existing file will be moved"
            ) from None

    def _write_manifest(self, paths: Iterable[Path]) -> None:
        names = sorted(
            path.relative_to(self.root).as_posix() for path in paths if path.parent != self.root
        )
        if names or self._manifest_path.exists():
            with open_atomic(self._manifest_path) as file:
                file.write(json.dumps(names, indent=0).encode())

    def _find_copies(
        self, sources: Sequence[Path], tree: Sequence[Path], directories: Collection[str]
    ) -> list[list[Path] | None]:
        """List each source's copies in the tree, or None if it duplicates an earlier source."""
        source_locations = set(map(resolve_parent, sources))
        sorted_directories = {(self.root / name).resolve() for name in directories}
        entries = []
        for path in tree:
            location = resolve_parent(path)
            # An input in a directory such as root/inbox has not been sorted yet.
            is_unsorted = location in source_locations and location.parent not in sorted_directories
            if path.is_file() and not is_unsorted and not path.name.startswith(".skscene-"):
                entries.append(path)
        keys = _compute_content_keys([*sources, *entries])
        copies: dict[Any, list[Path]] = {keys[source]: [] for source in sources}
        for entry in entries:
            if keys[entry] in copies:
                copies[keys[entry]].append(entry)
        return [copies.pop(keys[source], None) for source in sources]

    def _plan_operations(
        self,
        requests: Sequence[tuple[Path, Path]],
        directories: Collection[str],
        managed_files: set[Path],
    ) -> tuple[list[_Operation], SortCounts]:
        tree = self._list_files()
        name_counts = Counter(_normalize_name(path.name) for path in tree)
        # Cameras repeat their file names, so each name's search resumes at its last suffix.
        candidates: dict[str, Iterator[str]] = {}

        def select_target(source: Path, directory: Path) -> Path:
            names = _iter_candidate_names(_truncate_name(source.stem), source.suffix)
            for name in candidates.setdefault(source.name, names):
                if _normalize_name(name) not in name_counts and not (directory / name).exists():
                    break
            name_counts[_normalize_name(name)] = 1
            return directory / name

        operations, counts = [], SortCounts()
        all_copies = self._find_copies([source for source, _ in requests], tree, directories)
        for (source, directory), copies in zip(requests, all_copies, strict=True):
            if copies is None:
                counts.duplicates += 1
                continue
            if not copies:
                operations.append(_Operation(source, select_target(source, directory)))
                counts.written += 1
                continue
            links = [] if self._link else [copy for copy in copies if copy.is_symlink()]
            operations += [_Operation(source, link) for link in links]
            counts.replaced_links += len(links)
            in_directory = [copy for copy in copies if copy.parent.resolve() == directory.resolve()]
            is_movable = len(copies) == 1 and copies[0] in managed_files
            if in_directory and in_directory[0] in links:
                counts.written += 1
            elif in_directory:
                counts.present += 1
            elif is_movable and self._update:
                target = directory / copies[0].name
                if name_counts[_normalize_name(target.name)] > 1 or target.exists():
                    target = select_target(source, directory)
                operations.append(_Operation(copies[0], target, is_move=True))
                counts.moved += 1
            else:
                counts.mismatched += 1
                counts.movable += is_movable
        return operations, counts

    def _execute_operation(self, operation: _Operation) -> None:
        source, target, is_move = operation
        with wrap_write_errors(target):
            if is_move:
                shutil.move(source, target)
            elif self._link:
                target.symlink_to(source.resolve())
            else:
                _copy_file(source, target)

    def _sort_into(
        self, requests: Iterable[tuple[FilePath, str]], directories: Collection[str], verbose: bool
    ) -> SortCounts:
        """Put each (file, directory name) in the tree. `directories` names all the classes."""
        from tqdm import tqdm

        managed_files = set(filter(os.path.lexists, self._read_manifest()))
        paths = [(Path(file), self.root / name) for file, name in requests]
        operations, counts = self._plan_operations(paths, directories, managed_files)
        for directory in {operation.target.parent for operation in operations}:
            directory.mkdir(exist_ok=True)
        # Recorded first, so that a killed run's files are not mistaken for the user's corrections.
        managed_files |= {
            operation.target for operation in operations if not os.path.lexists(operation.target)
        }
        self._write_manifest(managed_files)
        try:
            for operation in tqdm(operations, "sorting", disable=not verbose, leave=False):
                self._execute_operation(operation)
        finally:
            self._write_manifest(filter(os.path.lexists, managed_files))
        return counts

    def sort(
        self,
        files: Sequence[FilePath],
        labels: Sequence[Any],
        classes: Iterable[Any],
        *,
        verbose: bool = False,
    ) -> SortCounts:
        """Put each file in the directory of its label.

        Parameters
        ----------
        files : sequence of str or path-like
            The files.
        labels : sequence
            The class of each, or None to put it in ``_unsure``.
        classes : iterable
            All of the model's labels, so that each gets the same directory in every run.
        verbose : bool, default=False
            Show a progress bar.

        Returns
        -------
        SortCounts
            What happened to the files.
        """
        directories = _make_directory_names(classes)
        for label, directory in directories.items():
            if directory != str(label):
                _logger.warning("the class %r has the directory %s", label, directory)
        directories[None] = UNSURE_DIRECTORY
        requests = zip(files, [directories[label] for label in labels], strict=True)
        return self._sort_into(requests, directories.values(), verbose)

    def add_unlabelled(self, files: Iterable[FilePath]) -> SortCounts:
        """Put files directly in the target directory, unless they are anywhere in the tree.

        Parameters
        ----------
        files : iterable of str or path-like
            The files.

        Returns
        -------
        SortCounts
            What happened to the files.
        """
        return self._sort_into([(file, "") for file in files], [""], verbose=False)
