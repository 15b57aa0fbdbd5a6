"""The saved records are the file format, so their schema must not change by accident."""

import dataclasses
import sys
import typing
from pathlib import Path

from skscene import SceneIndex
from skscene._format.archive import FORMAT_VERSION
from skscene._format.records import get_field_types, get_file_key, get_saved_fields
from skscene.classifier._model import Model

SCHEMA_PATH = Path(__file__).with_name(f"schema{FORMAT_VERSION}.txt")


def describe_type(hint, records):
    """Return the schema name of `hint`, and add the records that it references to `records`."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is typing.Annotated:
        return f"array of {arguments[1]}"
    if origin is tuple:
        return f"list of {describe_type(arguments[0], records)}"
    if origin in (list, dict):
        return f"any {origin.__name__}"
    if arguments:
        return " or ".join(sorted(describe_type(member_type, records) for member_type in arguments))
    if not dataclasses.is_dataclass(hint):
        assert hint in (bool, int, float, str, type(None))
        return hint.__name__
    field_types = get_field_types(hint)
    definition = ""
    for field in get_saved_fields(hint):
        type_name = describe_type(field_types[field.name], records)
        default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
        definition += f"  {get_file_key(field)}: {type_name}{default}\n"
    assert records.setdefault(hint.tag, definition) == definition, f"duplicate tag {hint.tag!r}"
    return hint.tag


def format_schema():
    records = {}
    for record_type in (Model, SceneIndex):
        describe_type(record_type, records)
    return "".join(f"{tag}\n{fields}" for tag, fields in sorted(records.items()))


def test_schema_matches_snapshot():
    assert format_schema() == SCHEMA_PATH.read_text()


if __name__ == "__main__":
    sys.stdout.write(format_schema())
