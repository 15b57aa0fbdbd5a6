"""Loading invalid, corrupt and newer model files, and saving atomically."""

import contextlib
import io
import json
import os
import pickle
import random
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skscene
from skscene._format.archive import FORMAT_VERSION

FORMAT_1 = Path(__file__).parents[1] / "format1"
EXPECTED_RESULTS = json.loads((FORMAT_1 / "expected.json").read_text())
MODEL_NAMES = sorted(path.stem for path in FORMAT_1.glob("*.skscene"))
IMAGE_PATHS = sorted(FORMAT_1.glob("*.png"))
REPLACEMENT_VALUES = [None, -1, 0, 1, 2, 3, 10**9, 1e300, 0.5, "otc", "custom", [], [1], {}, True]


@pytest.fixture(scope="module")
def resaved_directory(tmp_path_factory):
    """A directory of the format 1 models, saved again in the current format."""
    directory = tmp_path_factory.mktemp("resaved")
    for name in MODEL_NAMES:
        skscene.load(FORMAT_1 / f"{name}.skscene").save(directory / f"{name}.skscene")
    return directory


def read_archive(path):
    """Return the JSON document, and the bytes of each other member by name."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("skscene.json")), members


def build_archive(document, arrays, compression=zipfile.ZIP_STORED):
    """Return the bytes of a model file. `compression` applies only to `arrays`."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("skscene.json", json.dumps(document))
        for name, content in arrays.items():
            archive.writestr(name, content, compression)
    return file.getvalue()


def test_format_1_index_gives_stored_similarities(level):
    matches = skscene.load_index(FORMAT_1 / "tiles.index").query(IMAGE_PATHS, 2)
    similarities = [[match.similarity for match in row] for row in matches]
    assert_allclose(similarities, EXPECTED_RESULTS["index"], atol=0.01)


def test_invalid_and_newer_files_are_rejected(tmp_path):
    document, arrays = read_archive(FORMAT_1 / "otc.skscene")
    for content, message in [
        (b"", "not a skscene model"),
        (pickle.dumps({"model": 1}), "not a skscene model"),
        (build_archive(document, arrays)[:-30], "truncated"),
        (build_archive(document | {"format": FORMAT_VERSION + 1}, arrays), "has format.*upgrade"),
        (build_archive(document, {}), "damaged or inconsistent"),
        (build_archive(document, arrays, zipfile.ZIP_DEFLATED), "compressed"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(skscene.ModelFileError, match=message):
            skscene.load(tmp_path / "model")


def test_unknown_parameter_is_ignored_but_unknown_field_or_tag_is_rejected(
    resaved_directory, tmp_path
):
    def load_modified_model(modify_record):
        document, arrays = read_archive(resaved_directory / "otc.skscene")
        modify_record(document["model"])
        (tmp_path / "model").write_bytes(build_archive(document, arrays))
        return skscene.load(tmp_path / "model")

    model = load_modified_model(lambda record: record["parameters"].update(new=1, cache="/"))
    assert model.cache is None
    with pytest.raises(skscene.ModelFileError, match=r"'new'.*upgrade"):
        load_modified_model(lambda record: record.update(new=1))
    with pytest.raises(skscene.ModelFileError, match=r"'new'.*upgrade"):
        load_modified_model(lambda record: record["head"].update(type="new"))


def test_changed_default_does_not_affect_stored_models(resaved_directory, monkeypatch):
    expected = skscene.load(FORMAT_1 / "fisher.skscene").transform(IMAGE_PATHS)
    monkeypatch.setitem(skscene.feature.dense_otc.__kwdefaults__, "h_bin", 0.5)
    for directory in (FORMAT_1, resaved_directory):
        assert_allclose(skscene.load(directory / "fisher.skscene").transform(IMAGE_PATHS), expected)


def iter_json_entries(node):
    """Yield the container and the key of every value under `node`, recursively."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from iter_json_entries(child)


def alter_model(document, arrays, rng):
    """Overwrite one array or one JSON value in place, and return a description of the change."""
    if rng.random() < 0.25:
        name = rng.choice(sorted(arrays))
        fill_byte = rng.choice([b"\xff", b"\0", b"\x7f"])
        arrays[name] = fill_byte * len(arrays[name])
        return f"{name} filled with {fill_byte!r}"
    node, key = rng.choice(list(iter_json_entries(document)))
    node[key] = rng.choice(REPLACEMENT_VALUES)
    return f"{key!r} set to {node[key]!r}"


def is_validation_error(error):
    """Return whether a `raise` statement in skscene raised `error`, and not a NumPy operation."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_in_package = Path(frame.filename).is_relative_to(Path(skscene.__file__).parent)
    return is_in_package and frame.line.startswith("raise ")


@pytest.mark.parametrize("method", MODEL_NAMES)
def test_altered_model_is_rejected_or_gives_finite_probabilities(
    resaved_directory, tmp_path, method
):
    rng = random.Random(method)
    path = tmp_path / "altered"
    accepted_count = rejected_count = 0
    for directory in [FORMAT_1, resaved_directory] * 20:
        document, arrays = read_archive(directory / f"{method}.skscene")
        change = alter_model(document, arrays, rng)
        path.write_bytes(build_archive(document, arrays))
        try:
            with np.errstate(all="ignore"):
                probabilities = skscene.load(path).predict_proba(IMAGE_PATHS[:1])
        except ValueError as error:
            assert is_validation_error(error), change
            rejected_count += 1
        else:
            assert np.isfinite(probabilities).all(), change
            accepted_count += 1
    assert accepted_count > 0
    assert rejected_count > 0


@given(st.integers(0, 10**6))
def test_flipped_bit_is_detected_or_has_no_effect(tmp_path_factory, bit_index):
    content = bytearray((FORMAT_1 / "otc.skscene").read_bytes())
    byte_index, bit_offset = divmod(bit_index, 8)
    content[byte_index % len(content)] ^= 1 << bit_offset
    path = tmp_path_factory.getbasetemp() / "flipped"
    path.write_bytes(content)
    with contextlib.suppress(skscene.ModelFileError):
        probabilities = skscene.load(path).predict_proba(IMAGE_PATHS)
        assert_allclose(probabilities, EXPECTED_RESULTS["otc"]["probabilities"], atol=0.01)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_failed_save_preserves_existing_file(model, tmp_path, monkeypatch, error_type):
    def raise_error(file_descriptor):
        raise error_type

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(error_type):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
