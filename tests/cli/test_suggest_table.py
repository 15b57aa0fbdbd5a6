"""``suggest --output`` only appends to a table."""

import os
import shutil
from pathlib import Path

import pytest

import skscene
from skscene.io import read_collection

FIRST = "images/brick/00.png"
SECOND = "images/brick/01.png"
THIRD = "images/brick/02.png"


@pytest.fixture(autouse=True)
def _stub_suggest(image_directory, tmp_path, monkeypatch):
    """Copy the images to the working directory, and make `suggest` select SECOND and THIRD."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(image_directory, "images")
    monkeypatch.setattr(skscene, "suggest", lambda *_, **__: [1, 2])


@pytest.mark.parametrize("options", [[], ["--labelled", "labels.csv"]])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("table", "expected_row"),
    [
        (f"path,label,\r\n{FIRST},é,\r\n{SECOND},b,\r\n", f"{THIRD},\r\n"),
        (f"path,label\n{FIRST},é\n{SECOND},b", f"\n{THIRD},\n"),
        (f'My list\nlabel;note;file\né;\'=1;{FIRST}\nb;"x;y";{SECOND}\n', f";;{THIRD}\n"),
        (f"{FIRST}\té\n{SECOND}\tb\n", f"{THIRD}\t\n"),
        ("path,label\nbrick/00.png,é\nbrick/01,b\n", "brick/02.png,\n"),
        ("path,label\n00.png,é\n01.png,b\n", "02.png,\n"),
    ],
)
def test_existing_rows_are_unchanged(table, expected_row, encoding, options, run_cli):
    Path("labels.csv").write_bytes(table.encode(encoding))
    result = run_cli("suggest", "images", "-n", 2, "-o", "labels.csv", *options)
    assert "added 1 row " in result.err
    assert Path("labels.csv").read_bytes() == (table + expected_row).encode(encoding)
    collection = read_collection("labels.csv")
    assert collection.labels == ["é", "b"]
    assert list(map(Path, collection.unlabelled)) == [Path(THIRD)]


@pytest.mark.parametrize("table", ["", "path,label\n", "file;class\r\n"])
def test_table_without_rows_is_filled(table, run_cli):
    Path("labels.csv").write_text(table, newline="")
    assert run_cli("suggest", "images", "-n", 2, "-o", "labels.csv").status == 0
    assert list(map(Path, read_collection("labels.csv").unlabelled)) == [Path(SECOND), Path(THIRD)]


@pytest.mark.parametrize("content", [b"not a table\n", f"{FIRST}\n".encode(), b"\xff\xd8\xff\xe0"])
def test_non_table_output_is_rejected_before_encoding(content, run_cli, monkeypatch):
    monkeypatch.setattr(skscene, "suggest", lambda *_, **__: pytest.fail("images were encoded"))
    Path("labels.csv").write_bytes(content)
    assert "cannot add rows" in run_cli("suggest", "images", "-n", 2, "-o", "labels.csv").err
    assert Path("labels.csv").read_bytes() == content


@pytest.mark.parametrize(("module", "name"), [(skscene, "suggest"), (os, "fsync")])
def test_labels_saved_during_run_are_preserved(module, name, run_cli, monkeypatch):
    Path("labels.csv").write_text(f"path,label\n{FIRST},\n")
    saved_table = f"path,label\n{FIRST},a\n{SECOND},b\n"
    original = getattr(module, name)

    def save_table(*args, **kwargs):
        monkeypatch.setattr(module, name, original)
        Path("labels.csv").write_text(saved_table)
        return original(*args, **kwargs)

    monkeypatch.setattr(module, name, save_table)
    assert run_cli("suggest", "images", "-n", 2, "-o", "labels.csv").status == 0
    assert Path("labels.csv").read_text() == f"{saved_table}{THIRD},\n"
