"""Atomic replacement of one file, or of a set of files that belong together."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from skscene.io._image._read import FilePath


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".skscene-{secrets.token_hex(8)}.tmp")


def _resolve_target(path: FilePath) -> Path:
    target = Path(path).resolve()  # write through a link
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"cannot write {path}: it is a directory or a device; name a file")
    return target


@contextmanager
def wrap_write_errors(path: FilePath) -> Iterator[None]:
    """Name `path` in a system error, which otherwise names a temporary file or none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(error.errno, f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _open_temporary(temporary: Path, target: Path) -> Iterator[BinaryIO]:
    with temporary.open("xb") as file:
        if target.exists():
            shutil.copymode(target, temporary)
        yield file
        file.flush()
        os.fsync(file.fileno())


def check_writable(path: FilePath) -> None:
    """Raise OSError if `open_atomic` could not create its temporary file for `path`."""
    temporary = _make_temporary_path(_resolve_target(path))
    with wrap_write_errors(path):
        temporary.touch(exist_ok=False)
        temporary.unlink()


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block raises no exception."""
    target = _resolve_target(path)
    temporary = _make_temporary_path(target)
    with wrap_write_errors(path):
        try:
            with _open_temporary(temporary, target) as file:
                yield file
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def replace_files(contents: Mapping[Path, bytes | None]) -> None:
    """Write every file in `contents`, or leave all of them unchanged. None deletes a file.

    The first file is removed first and written last, so even a killed process never leaves it
    beside files of another version.
    """
    # Deleting a link must not delete the file that it points to.
    targets = {
        path: path if content is None else _resolve_target(path)
        for path, content in contents.items()
    }
    temporaries, backups = {}, []
    with ExitStack() as cleanup, ExitStack() as rollback:
        for path, content in contents.items():
            if content is None:
                continue
            temporaries[path] = _make_temporary_path(targets[path])
            cleanup.callback(temporaries[path].unlink, missing_ok=True)
            with wrap_write_errors(path), _open_temporary(temporaries[path], targets[path]) as file:
                file.write(content)
        for path, target in targets.items():
            if target.is_file():
                backup = _make_temporary_path(target)
                with wrap_write_errors(path):
                    target.rename(backup)
                rollback.callback(backup.rename, target)
                backups.append(backup)
        for path, temporary in reversed(temporaries.items()):
            with wrap_write_errors(path):
                temporary.replace(targets[path])
            rollback.callback(targets[path].unlink)
        rollback.pop_all()
    for backup in backups:
        backup.unlink()
