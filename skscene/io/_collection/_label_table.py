"""Appending unlabelled rows to a user's table of labels, without changing its other rows."""

import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from skscene.io._atomic import open_atomic
from skscene.io._collection._csv import (
    Column,
    ColumnSelection,
    assign_roles,
    collect_columns,
    decode_text,
    parse_table,
    write_csv_row,
)
from skscene.io._collection._discovery import resolve_parent
from skscene.io._collection._path_resolver import PathResolver, check_image_directory
from skscene.io._image._read import FilePath


class _ConcurrentChangeError(Exception):
    """The table was saved by another program after it was read."""


def _format_path(file: Path, base_directory: Path) -> str:
    # Windows has no relative path to another drive.
    if file.drive != base_directory.drive:
        return file.as_posix()
    return Path(os.path.relpath(file, base_directory)).as_posix()


def _format_header_row(selection: ColumnSelection) -> str:
    """Return the header row of a new table, which has the headers named in `selection`."""
    headers = []
    for role in ("path", "label", "group", "split"):
        default_headers = [role] if role in ("path", "label") else []
        for column in selection.get(role) or default_headers:
            is_position = str(column).isdecimal()
            headers.append(role if is_position else column)
    stream = io.StringIO(newline="")
    write_csv_row(stream, headers)
    return stream.getvalue()


class LabelTable:
    """A table of image paths and labels, to which rows can be appended for labelling.

    The table is parsed as by `read_collection`. Its existing rows, encoding, separator and line
    endings are preserved. The constructor only validates the file, and writes nothing.

    Parameters
    ----------
    path : str or path-like
        A CSV or TSV file. If it is missing or empty, `append_unlabelled` creates it with the
        columns ``path`` and ``label``, or with the headers that the column parameters name.
    image_folder : str or path-like, default=None
        The directory that the table's paths are relative to; by default the table's directory.
    path_column : str or int, default=None
        The column of the image paths or names, as a header or a 1-based position. Each column is
        inferred by default.
    label_column : str, int or a sequence of them, default=None
        The column of the labels, or several one-hot columns.
    group_column : str or int, default=None
        The column of the groups; "" for none.
    split_column : str or int, default=None
        The column of the splits; "" for none.

    Raises
    ------
    ValueError
        If the file is not a table with a path column and a label column.
    FileNotFoundError
        If `image_folder` is not a directory.

    See Also
    --------
    read_collection : Read the table.
    skscene.suggest : Select the images to label next.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skscene.io import LabelTable
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     root = pathlib.Path(directory)
    ...     _ = (root / "labels.csv").write_text("file;class\\na.jpg;dune\\n")
    ...     table = LabelTable(root / "labels.csv")
    ...     table.append_unlabelled([root / "a.jpg", root / "b.jpg"])
    ...     (root / "labels.csv").read_text().splitlines()
    1
    ['file;class', 'a.jpg;dune', 'b.jpg;']
    """

    def __init__(
        self,
        path: FilePath,
        *,
        image_folder: FilePath | None = None,
        path_column: Column | None = None,
        label_column: Column | Sequence[Column] | None = None,
        group_column: Column | None = None,
        split_column: Column | None = None,
    ) -> None:
        self._path = Path(path)
        self._image_directory = check_image_directory(image_folder)
        self._selection = collect_columns(
            path_column=path_column,
            label_column=label_column,
            group_column=group_column,
            split_column=split_column,
        )
        self._extend_content(self._read_bytes(), [])  # reject an invalid file before any slow work

    def _read_bytes(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def _find_base_directory(self, names: list[str], files: list[Path]) -> Path:
        """Return the directory that the existing rows are relative to."""
        default = (self._image_directory or self._path.parent).resolve()
        for name, file in zip(names, files, strict=True):
            components = Path(name.replace("\\", "/")).parts
            if file.is_file() and not Path(name).is_absolute():
                if file.parts[-len(components) : -1] == components[:-1]:
                    return file.parents[len(components) - 1]
                break
        return default

    def _format_rows(self, text: str, files: Sequence[Path]) -> tuple[str, int]:
        """Return rows for the `files` that `text` does not list, in its format, and their count."""
        resolver = PathResolver(self._path, self._image_directory, log_inferences=False)
        table = parse_table(text, self._selection, resolver)
        indices_by_role = assign_roles(table, self._selection, resolver).column_indices
        if not indices_by_role["label"]:
            raise ValueError("it has no label column; add one with the header 'label'")
        path_index = indices_by_role["path"][0]
        names = table.columns[path_index]
        labels = table.columns[indices_by_role["label"][0]]

        def resolve_files(names: list[str]) -> list[Path]:
            padded_labels = labels + [""] * (len(names) - len(labels))
            return list(map(resolve_parent, resolver.resolve_paths(names, padded_labels)))

        listed_files = resolve_files(names)
        unique_listed_files = set(listed_files)
        new_files = [file for file in dict.fromkeys(files) if file not in unique_listed_files]
        base_directory = self._find_base_directory(names, listed_files)
        new_names = [_format_path(file, base_directory) for file in new_files]
        # One rule resolves all rows of a table, so new rows could change the files of the others.
        if resolve_files(names + new_names) != listed_files + new_files:
            raise ValueError(
                f"its paths are relative to {base_directory}, and {new_names[0]} cannot be listed "
                "in the same way; set image_folder (--image-folder) to that directory"
            )
        first_line_break = re.search(r"\r\n|\r|\n", text)
        line_ending = first_line_break[0] if first_line_break else "\n"
        stream = io.StringIO(newline="")
        if new_names and not text.endswith(("\r", "\n")):
            stream.write(line_ending)
        for name in new_names:
            fields = [""] * len(table.columns)
            fields[path_index] = name
            write_csv_row(stream, fields, separator=table.separator, line_ending=line_ending)
        return stream.getvalue(), len(new_names)

    def _extend_content(self, content: bytes, files: Sequence[Path]) -> tuple[bytes, int]:
        """Return `content` with rows for the unlisted `files`, and the number of those rows."""
        content = content or _format_header_row(self._selection).encode("utf-8-sig")
        try:
            text = decode_text(content, self._path)
            rows, row_count = self._format_rows(text, files)
        except ValueError as error:
            raise ValueError(f"cannot add rows to {self._path}: {error}") from None
        encoding = json.detect_encoding(content)
        return (text + rows).encode(encoding, "surrogateescape"), row_count

    def append_unlabelled(self, paths: FilePath | Iterable[FilePath]) -> int:
        """Append a row with an empty label for each image that the table does not list.

        The file is read again and replaced atomically, so labels that another program has saved
        since the table was opened are preserved.

        Parameters
        ----------
        paths : str, path-like or a sequence of them
            The image files, as absolute paths or relative to the working directory. They are
            written relative to the same directory as the existing rows.

        Returns
        -------
        int
            The number of rows appended.

        Raises
        ------
        ValueError
            If the file is no longer a valid table, or if the new rows would change the files
            that its rows resolve to. The file is then unchanged.
        """
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        files = list(map(resolve_parent, paths))
        while True:
            content = self._read_bytes()
            new_content, row_count = self._extend_content(content, files)
            if new_content == content:
                return 0
            try:
                with open_atomic(self._path) as file:
                    file.write(new_content)
                    file.flush()
                    os.fsync(file.fileno())  # the slow step must precede the last comparison
                    if self._read_bytes() != content:
                        raise _ConcurrentChangeError
            except _ConcurrentChangeError:
                continue
            return row_count
