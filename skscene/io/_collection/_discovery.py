"""Recursive discovery of image files."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from skscene._core.warnings import SkippedInputWarning, warn
from skscene.io._image._read import FilePath, has_image_signature

RelativePath = tuple[str, ...]  # the components of a file's path, relative to the root

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".bmp", ".gif",
    ".webp", ".heic", ".heif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm",
)  # fmt: skip
# Files of these types are skipped, and counted in a warning.
_UNSUPPORTED_SUFFIXES = {
    "camera RAW": (
        ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".orf",
        ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f",
    ),
    "video": (
        ".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm",
        ".wmv",
    ),
}  # fmt: skip
_SYSTEM_NAMES = {
    "__macosx",
    "@eadir",
    "#recycle",
    "$recycle.bin",
    "system volume information",
    "thumbs.db",
}
_SIDECAR_SUFFIXES = (".thm", ".ovr", ".lrv", ".msk")  # previews or masks of another file


def is_system_file(name: str) -> bool:
    """Return whether `name` is a hidden, operating-system or sidecar file or directory."""
    lowercase_name = name.lower()
    return (
        lowercase_name.startswith(".")
        or lowercase_name in _SYSTEM_NAMES
        or lowercase_name.endswith(_SIDECAR_SUFFIXES)
    )


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def resolve_parent(path: FilePath) -> Path:
    """Return the real location of a directory entry, which may itself be a link."""
    return Path(path).parent.resolve() / Path(path).name


def _get_unsupported_type(name: str) -> str | None:
    for file_type, suffixes in _UNSUPPORTED_SUFFIXES.items():
        if name.lower().endswith(suffixes):
            return file_type
    return None


def _walk_directory(
    directory: Path, prefix: RelativePath, ancestors: frozenset[Path], skipped_counts: Counter[str]
) -> Iterator[RelativePath]:
    """Yield the images under `directory`, and add unsupported files to `skipped_counts`."""
    real_directory = directory.resolve()
    if real_directory in ancestors:  # a link to an ancestor would recurse forever
        return
    with os.scandir(directory) as listing:
        entries = sorted(
            listing, key=lambda entry: (unicodedata.normalize("NFC", entry.name), entry.name)
        )
    for entry in entries:
        if is_system_file(entry.name):
            continue
        path = directory / entry.name
        relative_path = (*prefix, entry.name)
        # DirEntry.is_dir raises for a circular link, and Path.is_dir returns False.
        is_directory = path.is_dir() if entry.is_symlink() else entry.is_dir()
        if is_directory:
            yield from _walk_directory(
                path, relative_path, ancestors | {real_directory}, skipped_counts
            )
        elif file_type := _get_unsupported_type(entry.name):
            skipped_counts[file_type] += 1
        # A file with an image suffix is listed even if it is corrupt, so that it is reported.
        elif is_image_name(entry.name) or (path.is_file() and has_image_signature(path)):
            yield relative_path


def walk_images(root: Path) -> Iterator[RelativePath]:
    """Yield the images under `root`, in an order that does not depend on the file system."""
    skipped_counts: Counter[str] = Counter()
    yield from _walk_directory(root, (), frozenset(root.resolve().parents), skipped_counts)
    for file_type, count in sorted(skipped_counts.items()):
        warn(
            f"skipped {count} {file_type} {'file' if count == 1 else 'files'} under {root}",
            SkippedInputWarning,
        )


def find_images(paths: FilePath | Iterable[FilePath]) -> list[str]:
    """List image files, searching directories recursively.

    Hidden files, system files and files that are not images are ignored. Camera RAW and video
    files are counted in a `SkippedInputWarning`. Symbolic links are followed unless they point to
    an ancestor directory.

    Parameters
    ----------
    paths : str, path-like or a sequence of them
        Directories to search, and files, which are returned unchanged.

    Returns
    -------
    list of str
        The images of each directory, sorted by name.

    See Also
    --------
    read_image : Read one image.
    check_images : Find the images that cannot be read.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene.io import find_images
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in ("b.png", "a.jpg", "notes.txt"):
    ...         pathlib.Path(directory, name).touch()
    ...     [pathlib.Path(path).name for path in find_images(directory)]
    ['a.jpg', 'b.png']
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    image_paths = []
    for path in paths:
        root = Path(path)
        if root.is_dir():
            image_paths += [str(root.joinpath(*components)) for components in walk_images(root)]
        else:
            image_paths.append(os.fspath(path))
    return image_paths
