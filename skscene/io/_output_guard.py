"""The check that no output file replaces an input file or another output."""

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from skscene.io._atomic import check_writable
from skscene.io._image._read import FilePath, is_path
from skscene.io._image._sidecars import list_sidecars, may_contain_sidecars


def _get_file_identity(path: FilePath) -> tuple[int, int] | None:
    """Return the device and inode, which all links to a file share, or None if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path would cost more than the call)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _iter_input_files(inputs: Iterable[Any]) -> Iterator[FilePath]:
    """Yield each path among `inputs`, and the paths of its possible sidecars."""
    # One listing for each directory is faster than six lookups for each image.
    needs_lookups = functools.cache(may_contain_sidecars)
    for source in filter(is_path, inputs):
        yield source
        if needs_lookups(os.path.dirname(source)):  # noqa: PTH120
            yield from list_sidecars(source)


def check_outputs(outputs: Iterable[FilePath | None], inputs: Iterable[Any]) -> None:
    """Check that files can be written, and that none of them would replace an input.

    Files are compared by identity, so another path to a file and a link to it are detected. An
    input's sidecars, such as its ``.aux.xml``, mask and world file, are inputs too.

    Parameters
    ----------
    outputs : iterable of str, path-like or None
        The files that will be written or deleted. None is ignored.
    inputs : iterable
        The files that are read. Items that are not paths, such as arrays, are ignored.

    Raises
    ------
    ValueError
        An output is an input or another output.
    OSError
        An output cannot be written.

    Examples
    --------
    >>> from skscene import io
    >>> try:
    ...     io.check_outputs([io.__file__], inputs=[io.__file__])
    ... except ValueError as error:
    ...     print("one of the inputs" in str(error))
    True
    """
    paths = [Path(output) for output in outputs if output is not None]
    # Names that differ only in case are one file on macOS and Windows.
    names = [str(path.resolve()).casefold() for path in paths]
    for path, name in zip(paths, names, strict=True):
        if names.count(name) > 1:
            raise ValueError(f"cannot write {path} twice; give each output a different file")
    existing_outputs = {_get_file_identity(path): path for path in paths if path.is_file()}
    if existing_outputs:
        for file in _iter_input_files(inputs):
            output = existing_outputs.get(_get_file_identity(file))
            if output is not None:
                raise ValueError(
                    f"cannot write {output}: it is one of the inputs ({file}); name another file"
                )
    for path in paths:
        check_writable(path)
