"""Reading and writing CSV tables of image paths and labels.

Reading detects the separator and the header, and then assigns columns to the roles "path",
"label", "group" and "split". Writing escapes the text that a spreadsheet would evaluate.
"""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from skscene.io._atomic import open_atomic
from skscene.io._collection._directory_layout import find_split_name, parse_split_name
from skscene.io._collection._discovery import is_image_name
from skscene.io._collection._path_resolver import PathResolver
from skscene.io._image._read import FilePath

Column = str | int  # a header, or a 1-based position
# The columns that the user selected for each role. An empty sequence disables the role.
ColumnSelection = Mapping[str, Sequence[Column]]

_HEADER_PATTERNS = {
    "path": "(image|img|photo|file)?(path|file|filename)|image|img|photo|picture|fname",
    "label": "label|class|classe|category|categorie|scene|target",
    "group": "group|grouping|grp",
    "split": "split|set|subset|partition",
}
_ROW_ID_PATTERN = r"|(image|img|photo|file|row|sample)?id|idx|index|no|nr|number|row|unnamed\d+"
_SEPARATORS = "\t,;| "
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_MAX_TITLE_ROWS = 20
_SAMPLE_SIZE = 20
_MAX_SMALL_TABLE_ROWS = 3  # in a table this small, all labels may be distinct by chance

# Text that a spreadsheet would evaluate. Leading apostrophes match, so that escaping is reversible.
_FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@])")
# A negative decimal number with no redundant zeros. It needs no escaping.
_NEGATIVE_NUMBER = re.compile(r"-(?!0\Z)(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
# A spreadsheet may split at semicolons or tabs, so an unquoted one could start a formula.
_QUOTED_CHARACTER = re.compile(r"[;\t\r\n]")


class _Row(NamedTuple):
    line_number: int  # of the row's last line
    fields: list[str]


class _SeparatorScore(NamedTuple):
    """The evidence for one separator. Scores compare lexicographically."""

    resolved_fraction: float  # of the sampled paths, those that match a file
    image_name_fraction: float  # of the sampled paths, those with an image suffix
    has_path_header: bool
    has_multiple_columns: bool


class _ParseCandidate(NamedTuple):
    score: _SeparatorScore
    rows: list[_Row]
    table: "Table"


class RoleAssignment(NamedTuple):
    column_indices: dict[str, list[int]]  # for each role; one-hot labels have several columns
    log_messages: list[str]  # describe the inferences to the user


def _normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _matches_header(header: str, role: str) -> bool:
    """Return whether a header such as "Group ID" or "class_names" denotes `role`."""
    pattern = f"({_HEADER_PATTERNS[role]})(id|name|no|number)?s?"
    return bool(re.fullmatch(pattern, _normalize_header(header)))


def _parse_boolean(field: str) -> bool | None:
    """Parse "true", "false", "" (False) or any notation of 0 or 1. Return None for other text."""
    if field.lower() in ("true", "false", ""):
        return field.lower() == "true"
    try:
        value = float(field.replace(",", "."))
    except ValueError:
        return None
    return bool(value) if value in (0, 1) else None


def _format_option(role: str) -> str:
    return f"{role}_column (--{role}-column)"


def collect_columns(**options: Column | Sequence[Column] | None) -> ColumnSelection:
    """Convert options such as ``label_column`` to a list of columns for each role."""
    selection = {}
    for name, value in options.items():
        if value is not None:
            columns = [value] if isinstance(value, Column) else value
            role = name.removesuffix("_column")
            selection[role] = [column for column in columns if column != ""]
    return selection


@dataclass(frozen=True)
class Table:
    """A parsed table, stored by column."""

    headers: list[str] | None
    line_numbers: list[int]  # of each row's last line
    columns: list[list[str]]
    separator: str

    def get_header(self, index: int) -> str:
        return self.headers[index] if self.headers else ""

    def format_columns(self, indices: Iterable[int]) -> str:
        """Format columns for a message, by header or else by 1-based position."""
        return ", ".join(repr(self.get_header(index) or index + 1) for index in indices)

    def find_column(self, column: Column, role: str) -> int:
        """Return the index of the `column` that the user selected for `role`."""
        indices = range(len(self.columns))
        name = str(column).strip()
        matches = [i for i in indices if self.get_header(i) == name]
        if not matches:
            matches = [i for i in indices if self.get_header(i).casefold() == name.casefold()]
        if isinstance(column, int) or not matches:
            matches = [i for i in indices if str(i + 1) == name]
        if len(matches) != 1:
            raise ValueError(
                f"{_format_option(role)} is {column!r}, but must be one of the columns "
                f"{self.format_columns(indices)}, as a header or a 1-based position"
            )
        return matches[0]

    def check_unambiguous(self, indices: list[int], role: str) -> list[int]:
        """Return `indices`, or raise ValueError if several columns are candidates for `role`."""
        if len(indices) > 1:
            raise ValueError(
                f"cannot determine which of {len(self.columns)} columns contains the {role}s: "
                f"{self.format_columns(indices)}; set {_format_option(role)}"
            )
        return indices

    def filter_by_header(self, indices: list[int], role: str) -> list[int]:
        """Return those of `indices` whose header denotes `role`, preferring exact matches."""
        exact_matches = [i for i in indices if _normalize_header(self.get_header(i)) == role]
        return exact_matches or [i for i in indices if _matches_header(self.get_header(i), role)]

    def sample_fields(self, index: int) -> list[str]:
        """Return evenly spaced fields of a column, omitting the empty ones."""
        fields = self.columns[index]
        step = max(1, len(fields) // _SAMPLE_SIZE)
        return [field for field in fields[::step] if field]

    def is_row_id(self, index: int) -> bool:
        fields = self.columns[index]
        if self.headers:
            has_id_header = re.fullmatch(_ROW_ID_PATTERN, _normalize_header(self.get_header(index)))
            return bool(has_id_header) and len(set(fields)) == len(fields)
        return (
            len(fields) > _MAX_SMALL_TABLE_ROWS
            and all(map(str.isdecimal, set(fields)))
            and self.is_mostly_unique(index)
        )

    def is_mostly_unique(self, index: int) -> bool:
        fields = [field for field in self.columns[index] if field]
        return len(set(fields)) > 0.9 * len(fields)

    def is_unnamed_index(self, index: int) -> bool:
        """Return whether a column has an empty header, as the index that pandas writes does."""
        return bool(self.headers) and not self.get_header(index)


# Decoding and parsing


def decode_text(content: bytes, path: Path) -> str:
    """Decode the content of `path` as UTF-8, or as its byte-order mark specifies."""
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise ValueError(f"{path.name} is a workbook; save it as CSV UTF-8")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise ValueError(
            f"the text of {path.name} is not UTF-8; save the file as CSV UTF-8"
        ) from None


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes(), path)


def _unescape_field(field: str) -> str:
    """Remove NUL characters, surrounding whitespace and the apostrophe that escapes a formula."""
    field = field.replace("\0", "").strip()
    # This includes negative numbers, which existing tables have with an apostrophe.
    return field[1:] if field.startswith("'") and _FORMULA.match(field) else field


def _parse_rows(text: str, separator: str) -> list[_Row]:
    """Return the non-empty rows of `text`, without their trailing empty fields."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows = []
    for raw_fields in reader:
        fields = [_unescape_field(field) for field in raw_fields]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            rows.append(_Row(reader.line_num, fields))
    return _rejoin_spaced_fields(rows) if separator == " " else rows


def _find_image_name(fields: list[str]) -> int | None:
    return next((index for index, field in enumerate(fields) if is_image_name(field)), None)


def _rejoin_spaced_fields(rows: list[_Row]) -> list[_Row]:
    """Rejoin the paths and labels of a ``path label`` list that were split at their spaces."""
    path_ends = [_find_image_name(row.fields) for row in rows]
    shapes = {
        (path_end, len(row.fields))
        for row, path_end in zip(rows, path_ends, strict=True)
        if path_end is not None
    }
    if all(0 < path_end == width - 1 for path_end, width in shapes):
        return rows  # the path is the last field
    trailing_counts = {width - path_end - 1 for path_end, width in shapes} - {0}
    joined_rows = []
    for (line_number, fields), path_end in zip(rows, path_ends, strict=True):
        if path_end is not None:
            trailing_fields = fields[path_end + 1 :]
            if trailing_fields and len(trailing_counts) > 1:
                trailing_fields = [" ".join(trailing_fields)]
            fields = [" ".join(fields[: path_end + 1]), *trailing_fields]
        joined_rows.append(_Row(line_number, fields))
    return joined_rows


def _find_header(
    rows: list[_Row], selection: ColumnSelection, resolver: PathResolver
) -> tuple[list[str] | None, int]:
    """Return the headers, or None, and the index of the first data row.

    Title rows may precede both.
    """
    top_rows = [row.fields for row in rows[: _MAX_TITLE_ROWS + 2]]
    selected_names = {
        str(column).casefold() for columns in selection.values() for column in columns
    }

    def find_first_row(predicate: Callable[[str], bool]) -> int | None:
        return next((i for i, fields in enumerate(top_rows) if any(map(predicate, fields))), None)

    def count_known_headers(fields: list[str]) -> int:
        has_selected_header = any(
            field.casefold() in selected_names and not field.isdecimal() for field in fields
        )
        has_path_header = any(_matches_header(field, "path") for field in fields)
        has_label_header = any(_matches_header(field, "label") for field in fields)
        return has_selected_header + has_path_header + has_label_header

    start = find_first_row(lambda field: is_image_name(field) or resolver.is_file(field))
    if start is None:
        # Headers such as 0 and 1 may also match files, but only once extensions are added.
        start = find_first_row(resolver.can_resolve)
        if start is not None and any(_matches_header(field, "path") for field in top_rows[start]):
            return top_rows[start], start + 1

    if start is None:
        start = 0
        candidates = top_rows
    else:
        is_single_column = len(top_rows[start]) == 1
        candidates = [fields for fields in top_rows[:start] if len(fields) > 1 or is_single_column]
    if candidates:
        headers = max(candidates, key=lambda fields: (count_known_headers(fields), len(fields)))
        if count_known_headers(headers):
            return headers, top_rows.index(headers) + 1
    if start > 0 and len(top_rows[start - 1]) >= len(top_rows[start]):
        return top_rows[start - 1], start
    return None, start


def _build_table(rows: list[_Row], headers: list[str] | None, separator: str) -> Table:
    width = len(headers) if headers else max((len(row.fields) for row in rows), default=0)
    columns = [
        [row.fields[index] if index < len(row.fields) else "" for row in rows]
        for index in range(width)
    ]
    return Table(headers, [row.line_number for row in rows], columns, separator)


def _score_separator(
    table: Table, selection: ColumnSelection, resolver: PathResolver
) -> _SeparatorScore:
    try:
        path_indices = _find_path_columns(table, selection, resolver)
    except ValueError:  # the selected column does not exist with this separator
        path_indices = []
    names = table.sample_fields(path_indices[0]) if path_indices else []
    sample_size = max(1, len(names))
    return _SeparatorScore(
        resolved_fraction=sum(map(resolver.can_resolve, names)) / sample_size,
        image_name_fraction=sum(map(is_image_name, names)) / sample_size,
        has_path_header=any(_matches_header(header, "path") for header in table.headers or []),
        # A space is the separator only if it scores higher than unsplit lines by other evidence.
        has_multiple_columns=len(table.columns) > 1 and table.separator != " ",
    )


def _check_row_widths(rows: list[_Row], headers: list[str] | None) -> None:
    if headers:
        max_width = len(headers)
        reference = "the header row has"
    else:
        width_counts = Counter(len(row.fields) for row in rows if len(row.fields) > 1)
        max_width = max(sorted(width_counts), key=width_counts.__getitem__, default=1)
        reference = "other rows have"
    for row in rows:
        if len(row.fields) > max_width:
            raise ValueError(
                f"line {row.line_number} has {len(row.fields)} fields, but {reference} "
                f"{max_width}; quote a field that contains the separator"
            )


def parse_table(text: str, selection: ColumnSelection, resolver: PathResolver) -> Table:
    """Parse `text` with each possible separator, and return the table with the highest score."""
    if not text.strip():
        raise ValueError("the table is empty")
    declaration = re.match(r'"?sep=(.)"?\s*?[\r\n]', text)  # Excel's optional first line
    if declaration:
        text = text[declaration.end() - 1 :]
        separators = [declaration[1]]
    else:
        # A tab is always tried, since it leaves the lines of a single-column table unsplit.
        separators = [
            separator for separator in _SEPARATORS if separator == "\t" or separator in text
        ]
    candidates = []
    error_message = None
    for separator in separators:
        try:
            rows = _parse_rows(text, separator)
        except csv.Error as error:
            error_message = f"a quotation mark is unclosed or misplaced ({error})"
            continue
        headers, start = _find_header(rows, selection, resolver)
        rows = [row for row in rows[start:] if row.fields != headers]
        table = _build_table(rows, headers, separator)
        score = _score_separator(table, selection, resolver)
        candidates.append(_ParseCandidate(score, rows, table))
    if not candidates:
        raise ValueError(error_message)
    best = max(candidates, key=lambda candidate: candidate.score)
    _check_row_widths(best.rows, best.table.headers)
    if not _find_path_columns(best.table, selection, resolver):
        raise ValueError(
            error_message
            or f"no column of image paths was found; set {_format_option('path')}, or set "
            "image_folder (--image-folder) to the directory of the images"
        )
    return best.table


# Assigning columns to roles


def _find_path_columns(
    table: Table, selection: ColumnSelection, resolver: PathResolver
) -> list[int]:
    """Return the columns with the strongest evidence of containing the image paths."""
    if selection.get("path"):
        return [table.find_column(selection["path"][0], "path")]
    indices = list(range(len(table.columns)))
    with_header = table.filter_by_header(indices, "path")
    with_image_names = [i for i in indices if any(map(is_image_name, table.sample_fields(i)))]
    if with_image_names:
        return [i for i in with_header if i in with_image_names] or with_image_names
    if len(with_header) == 1:
        return with_header
    other_roles = ("label", "group", "split")
    with_files = [
        i
        for i in indices
        if not any(_matches_header(table.get_header(i), role) for role in other_roles)
        and not table.is_unnamed_index(i)  # an index may match numbered files
        and table.is_mostly_unique(i)
        and any(map(resolver.can_resolve, table.sample_fields(i)))
    ]
    return with_files or with_header


def _contains_split_names(table: Table, index: int) -> bool:
    values = set(table.columns[index]) - {""}
    if _matches_header(table.get_header(index), "split"):
        return bool(values) and all(map(find_split_name, values))
    splits = set(map(parse_split_name, values))
    return None not in splits and "train" in splits and len(splits) > 1


def _is_split_mask(table: Table, index: int) -> bool:
    """Return whether a column is Boolean and named after a split, as fastai's is_valid is."""
    has_split_header = find_split_name(table.get_header(index)) is not None
    return has_split_header and None not in map(_parse_boolean, set(table.columns[index]))


def _is_mostly_boolean(table: Table, index: int) -> bool:
    """Tolerate a few invalid fields, so that `decode_one_hot_labels` reports their lines."""
    fields = table.sample_fields(index)
    return sum(_parse_boolean(field) is not None for field in fields) > 0.7 * len(fields)


def _infer_split_columns(table: Table, indices: list[int]) -> list[int]:
    exact_matches = [i for i in indices if _normalize_header(table.get_header(i)) == "split"]
    return exact_matches or [i for i in indices if _contains_split_names(table, i)]


def _get_parent_name(path: str) -> str:
    parent = path.replace("\\", "/").rpartition("/")[0]
    return parent.rpartition("/")[2]


def _conflicts_with_directories(labels: list[str], paths: list[str]) -> bool:
    """Return whether the directories of `paths` could be classes that differ from `labels`."""
    pairs = {
        (_get_parent_name(path), label) for path, label in zip(paths, labels, strict=True) if label
    }
    directories = {directory for directory, _ in pairs}
    if len(directories) < 2 or all(map(find_split_name, directories)):
        return False
    classes = {label for _, label in pairs}
    is_one_to_one = len(directories) == len(pairs) == len(classes)
    return not is_one_to_one


def _infer_label_columns(table: Table, indices: list[int], paths: list[str]) -> list[int]:
    """Return the one-hot columns among `indices`, or else the only candidate for the labels."""
    candidates = [i for i in indices if any(table.columns[i]) and not table.is_row_id(i)]
    boolean_columns = [
        i for i in candidates if table.get_header(i) and _is_mostly_boolean(table, i)
    ]
    if len(boolean_columns) > 1:
        true_count = sum(
            bool(_parse_boolean(field)) for i in boolean_columns for field in table.columns[i]
        )
        # If there is another candidate, Boolean columns that leave rows unset may be attributes.
        if boolean_columns == candidates or true_count == len(table.line_numbers):
            return boolean_columns
    for index in table.check_unambiguous(candidates, "label"):
        labels = table.columns[index]
        column_name = table.format_columns([index])
        remedy = f"set {_format_option('label')} to that column, or to '' to label by directory"
        if sum(map(bool, labels)) > _MAX_SMALL_TABLE_ROWS and table.is_mostly_unique(index):
            raise ValueError(
                f"the column {column_name} would make a class of nearly each image; {remedy}"
            )
        if table.headers and _conflicts_with_directories(labels, paths):
            raise ValueError(
                f"the classes could be the column {column_name} or the images' directories; "
                f"{remedy}"
            )
    return candidates


def assign_roles(
    table: Table, selection: ColumnSelection, resolver: PathResolver
) -> RoleAssignment:
    """Assign columns to the roles in `selection`, and infer the columns of the other roles."""
    indices_by_role = {
        role: [table.find_column(column, role) for column in columns]
        for role, columns in selection.items()
    }
    path_indices = _find_path_columns(table, selection, resolver)
    indices_by_role["path"] = table.check_unambiguous(path_indices, "path")

    def list_unassigned_columns() -> list[int]:
        assigned = {index for indices in indices_by_role.values() for index in indices}
        return [index for index in range(len(table.columns)) if index not in assigned]

    for role in ("label", "group"):
        if role not in indices_by_role:
            matches = table.filter_by_header(list_unassigned_columns(), role)
            if matches:
                indices_by_role[role] = table.check_unambiguous(matches, role)
    if "split" not in indices_by_role:
        split_indices = _infer_split_columns(table, list_unassigned_columns())
        indices_by_role["split"] = table.check_unambiguous(split_indices, "split")
    log_messages = []
    if "label" not in indices_by_role:
        paths = table.columns[path_indices[0]]
        label_indices = _infer_label_columns(table, list_unassigned_columns(), paths)
        indices_by_role["label"] = label_indices
        if table.headers and label_indices:
            log_messages.append(f"read the labels from {table.format_columns(label_indices)}")
    unused_indices = [
        index
        for index in list_unassigned_columns()
        if any(table.columns[index]) and not table.is_unnamed_index(index)
    ]
    if unused_indices:
        log_messages.append(
            f"unused columns: {table.format_columns(unused_indices)}. If one identifies related "
            f"images, set {_format_option('group')}; if one contains the splits, set "
            f"{_format_option('split')}"
        )
    return RoleAssignment(indices_by_role, log_messages)


def decode_one_hot_labels(table: Table, indices: list[int]) -> list[str]:
    """Return for each row the header of the column in `indices` that is set, or "" if none is."""
    labels = [""] * len(table.line_numbers)
    for index in indices:
        label = table.get_header(index) or str(index + 1)
        for row, field in enumerate(table.columns[index]):
            is_set = _parse_boolean(field)
            if is_set is None:
                raise ValueError(
                    f"line {table.line_numbers[row]} has {field!r} in the column {label!r}, but "
                    "one-hot columns must contain 0 or 1"
                )
            if is_set and labels[row]:
                raise ValueError(
                    f"line {table.line_numbers[row]} sets both {labels[row]!r} and {label!r}, but "
                    f"an image has one label; set {_format_option('label')} to the class columns"
                )
            if is_set:
                labels[row] = label
    return labels


def parse_split_column(table: Table, index: int) -> list[str]:
    """Return the split of each row, or "" if its field is empty."""
    fields = table.columns[index]
    if _is_split_mask(table, index):
        true_split = str(find_split_name(table.get_header(index)))
        false_split = "test" if true_split == "train" else "train"
        splits_by_value = {True: true_split, False: false_split}
        return [splits_by_value[bool(_parse_boolean(field))] if field else "" for field in fields]
    for line_number, field in zip(table.line_numbers, fields, strict=True):
        if field and not find_split_name(field):
            raise ValueError(
                f"on line {line_number} the split {field!r} must be train, test or validation; "
                f"to ignore the column, set {_format_option('split')} to ''"
            )
    return [find_split_name(field) or "" for field in fields]


# Writing


def _escape_formula(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def write_csv_row(
    stream: TextIO, cells: Iterable[Any], *, separator: str = ",", line_ending: str = "\n"
) -> None:
    r"""Write one CSV row that is safe to open in a spreadsheet.

    Text that a spreadsheet would evaluate as a formula, because it starts with ``=``, ``+``,
    ``-``, ``@``, a tab or a carriage return, is prefixed with an apostrophe. `read_collection`
    removes that apostrophe. Negative decimal numbers with no redundant zeros, such as "-1" and
    "-2.5", are written unchanged.

    Parameters
    ----------
    stream : text file
        The stream to write to. Open a file with ``newline=""``, so that `line_ending` is not
        translated.
    cells : iterable
        The values of the row. None is written as an empty field. Other values that are not
        strings are converted with `str`, and are not escaped.
    separator : str, default=","
        The character between the fields.
    line_ending : str, default="\n"
        The text that terminates the row.

    See Also
    --------
    read_collection : Read a table of paths and labels.

    Examples
    --------
    >>> import sys
    >>> from skscene.io import write_csv_row
    >>> write_csv_row(sys.stdout, ["=1+1.jpg", "-1", "sea, rough", 0.75])
    '=1+1.jpg,-1,"sea, rough",0.75
    """
    fields = [_escape_formula(cell) for cell in cells]
    text = "".join([field for field in fields if isinstance(field, str)])
    quoting: Any = csv.QUOTE_ALL if _QUOTED_CHARACTER.search(text) else csv.QUOTE_MINIMAL
    writer = csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator=line_ending)
    writer.writerow(fields)


def write_table(path: FilePath, headers: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV file atomically, with a byte-order mark so that spreadsheets detect UTF-8."""
    with open_atomic(path) as file:
        stream = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
        for row in itertools.chain([headers], rows):
            write_csv_row(stream, row)
        stream.detach()
