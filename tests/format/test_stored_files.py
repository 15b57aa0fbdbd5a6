"""Files saved by earlier releases give the results that they gave in those releases."""

import functools
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from format1.inputs import picture as get_image
from format2.inputs import get_load_arguments
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from PIL import Image
from reference import fisher_model

import skscene

TESTS_DIRECTORY = Path(__file__).parents[1]
FORMAT_1, FORMAT_2 = TESTS_DIRECTORY / "format1", TESTS_DIRECTORY / "format2"
FORMAT_1_MODELS = sorted(FORMAT_1.rglob("*.skscene"))
FORMAT_2_MODELS = sorted(FORMAT_2.glob("*.skscene"))
FORMAT_1_INDEXES = [FORMAT_1 / "variants" / "photos.index"]
FORMAT_2_INDEXES = sorted(FORMAT_2.glob("*.index"))
MODELS = FORMAT_1_MODELS + FORMAT_2_MODELS
INDEXES = FORMAT_1_INDEXES + FORMAT_2_INDEXES

# The order of float32 sums depends on the CPU, and may assign a patch to another word.
ENCODING_TOLERANCE = 0.01  # relative to the L2 norm of the encoding
PROBABILITY_TOLERANCES = {FORMAT_1: 0.005, FORMAT_2: 0.01}
FAMILIARITY_TOLERANCE = 0.02
SIMILARITY_TOLERANCE = 0.003


def get_format_directory(path):
    return FORMAT_1 if path.is_relative_to(FORMAT_1) else FORMAT_2


def parametrize_paths(paths):
    ids = [f"{get_format_directory(path).name}-{path.stem}" for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


def load_file(path):
    if path.suffix == ".index":
        return skscene.load_index(path)
    arguments = get_load_arguments(path.stem)
    if "network" in arguments:
        pytest.importorskip("onnxruntime")
    return skscene.load(path, **arguments)


def save_copy(path, output_directory):
    """Load the file at `path`, save it under the same name, and return the new path."""
    output_path = output_directory / path.name
    load_file(path).save(output_path)
    return output_path


def read_archive(path):
    """Return the JSON document, and the bytes of each other member by name."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("skscene.json")), members


def read_expected_results(path):
    """Return the input images of the fixture at `path`, and its expected arrays by name."""
    with np.load(get_format_directory(path) / "results" / f"{path.stem}.npz") as results:
        expected = dict(results)
    image_names = expected["pictures" if path.is_relative_to(FORMAT_1) else "image_names"]
    return [get_image(name) for name in image_names], expected


def assert_encodings_close(actual, expected):
    assert actual.shape == expected.shape
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert_array_less(errors, ENCODING_TOLERANCE)


def assert_model_results(model, path):
    images, expected = read_expected_results(path)
    assert_array_equal(model.classes_, expected["classes"], strict=True)
    assert_encodings_close(model.transform(images), expected["encodings"])
    tolerance = PROBABILITY_TOLERANCES[get_format_directory(path)]
    assert_allclose(model.predict_proba(images), expected["probabilities"], atol=tolerance)
    # The label may change if the two largest probabilities are equal within the tolerance.
    second_largest, largest = np.sort(expected["probabilities"])[:, -2:].T
    is_decisive = largest - second_largest > 2 * tolerance
    labels = model.predict(images)
    assert_array_equal(labels[is_decisive], expected["labels"][is_decisive], strict=True)
    if path in FORMAT_2_MODELS:
        assert_allclose(
            model.familiarity(images), expected["familiarity"], atol=FAMILIARITY_TOLERANCE
        )
        assert_model_attributes(model, path)


def assert_model_attributes(model, path):
    expected = json.loads((FORMAT_2 / "results" / f"{path.stem}.json").read_text())
    assert model.route_ == expected["route"]
    assert model.chosen_ == expected["chosen"]
    assert model.color_ == expected["color"]
    assert list(model.skipped_) == expected["skipped"]
    # A later release may add parameters. JSON stores tuples as lists.
    parameters = model.get_params()
    stored_parameters = {name: parameters[name] for name in expected["parameters"]}
    assert json.loads(json.dumps(stored_parameters)) == expected["parameters"]
    for name, value in get_load_arguments(path.stem).items():
        assert parameters[name] == value


def assert_index_results(index, path):
    images, expected = read_expected_results(path)
    matches = index.query(images, len(index))
    similarities = [[match.similarity for match in sorted(row)] for row in matches]
    assert_allclose(similarities, expected["similarities"], atol=SIMILARITY_TOLERANCE)


def iter_record_tags(node):
    if isinstance(node, dict):
        if "type" in node:
            yield node["type"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from iter_record_tags(child)


@pytest.mark.parametrize(("version", "directory"), [(1, FORMAT_1), (2, FORMAT_2)], ids=["1", "2"])
def test_fixtures_are_complete_and_have_expected_format(version, directory):
    paths = [path for path in MODELS + INDEXES if path.is_relative_to(directory)]
    result_names = {path.stem for path in (directory / "results").iterdir()}
    assert {path.stem for path in paths} == result_names
    assert {read_archive(path)[0]["format"] for path in paths} == {version}


def test_format_2_fixtures_cover_every_record_tag():
    lines = Path(__file__).with_name("schema2.txt").read_text().splitlines()
    documents = [read_archive(path)[0] for path in FORMAT_2_MODELS + FORMAT_2_INDEXES]
    assert set(iter_record_tags(documents)) == {line for line in lines if not line.startswith(" ")}


@parametrize_paths(MODELS)
def test_model_gives_stored_results(path, level):
    assert_model_results(load_file(path), path)


@parametrize_paths(MODELS)
def test_resaved_model_gives_stored_results(path, tmp_path):
    assert_model_results(load_file(save_copy(path, tmp_path)), path)


@parametrize_paths(INDEXES)
def test_index_gives_stored_results(path, level):
    assert_index_results(load_file(path), path)


@parametrize_paths(INDEXES)
def test_resaved_index_gives_stored_results(path, tmp_path):
    assert_index_results(load_file(save_copy(path, tmp_path)), path)


@parametrize_paths(FORMAT_2_MODELS + FORMAT_2_INDEXES)
def test_resaved_file_has_equal_document_and_arrays(path, tmp_path):
    document, arrays = read_archive(save_copy(path, tmp_path))
    expected_document, expected_arrays = read_archive(path)
    assert document == expected_document
    assert arrays == expected_arrays


@functools.cache
def compute_reference_results(path, image_name):
    model = fisher_model.read_model(path)
    with Image.open(get_image(image_name)) as image:
        encoding = fisher_model.encode_image(np.asarray(image), model)
    return encoding, fisher_model.compute_probabilities(encoding, model)


@pytest.mark.parametrize("image_name", ["coffee.png", "gray.png", "small.png"])
@parametrize_paths([FORMAT_1 / "variants" / f"fisher-{mode}.skscene" for mode in ("color", "gray")])
def test_fisher_matches_reference_implementation(path, image_name, level):
    model, images = load_file(path), [get_image(image_name)]
    encoding, probabilities = compute_reference_results(path, image_name)
    assert_encodings_close(model.transform(images)[0], encoding)
    tolerance = PROBABILITY_TOLERANCES[FORMAT_1]
    assert_allclose(model.predict_proba(images)[0], probabilities, atol=tolerance)
