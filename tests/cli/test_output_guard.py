"""No output of any command replaces a file that the command reads."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import skscene
from skscene.cli._main import command_group

pytest.importorskip("rasterio")
pytest.importorskip("onnxruntime")

NETWORK_OPTIONS = ["--network", "net.onnx"]
SMALL_NETWORK_OPTIONS = [*NETWORK_OPTIONS, "--set", "descriptor_options={'input_size': 32}"]
TRAINING_OPTIONS = ["--method", "network", *SMALL_NETWORK_OPTIONS, "--cache", "cache"]

NETWORK_FILES = ["net.onnx", "net.data"]
IMAGE_FILES = ["images/0.png", "images/0.png.aux.xml", "images/0.pgw"]
CACHE_FILE = "cache/skscene-cache.sqlite"
TRAINING_FILES = ["labels.csv", *IMAGE_FILES, "images/6.png", *NETWORK_FILES, CACHE_FILE]
RASTER_FILES = ["outer.vrt", "inner.vrt", "raster.tif", "raster.tif.ovr", "raster.tfw"]
MAP_SIDECARS = [
    "out.tif.aux.xml", "out.tif.ovr", "out.confidence.tif", "out.confidence.tif.aux.xml",
]  # fmt: skip


class CommandSpec(NamedTuple):
    arguments: list
    output_options: list[str]  # that name an output file
    input_files: list[str]


COMMANDS = {
    "train": CommandSpec(["labels.csv", *TRAINING_OPTIONS], ["--output"], TRAINING_FILES),
    "audit": CommandSpec(["labels.csv", *TRAINING_OPTIONS], ["--report"], TRAINING_FILES),
    "evaluate": CommandSpec(
        ["labels.csv", *TRAINING_OPTIONS, "--hierarchy", "hierarchy.csv"],
        ["--report", "--save-splits", "--save-predictions"],
        [*TRAINING_FILES, "hierarchy.csv"],
    ),
    "predict": CommandSpec(
        ["model", "images", *NETWORK_OPTIONS, "--cache", "cache"],
        ["--report"],
        ["model", *IMAGE_FILES, *NETWORK_FILES, CACHE_FILE],
    ),
    "suggest": CommandSpec(
        ["images", "-n", 1, "--method", "network", *NETWORK_OPTIONS, "--cache", "cache"],
        ["--output"],
        [*IMAGE_FILES, *NETWORK_FILES, CACHE_FILE],
    ),
    "index": CommandSpec(
        ["images", *SMALL_NETWORK_OPTIONS], ["--output"], [*IMAGE_FILES, *NETWORK_FILES]
    ),
    "explain": CommandSpec(
        ["model", "images/0.png", *NETWORK_OPTIONS],
        ["--output"],
        ["model", *IMAGE_FILES, *NETWORK_FILES],
    ),
    "map": CommandSpec(
        ["model", "outer.vrt", *NETWORK_OPTIONS],
        ["--output"],
        ["model", *RASTER_FILES, *NETWORK_FILES],
    ),
}
# ONNX itself rejects external data that has a hard link, before the guard runs.
ERROR_PATTERN = r"one of the inputs|must end in \.tif|net\.data, but it has multiple hard links"
DIRECTORY_OUTPUTS = {"predict": "--sort-into", "suggest": "--copy-to"}


def write_vrt(path, source):
    Path(path).write_text(
        '<VRTDataset rasterXSize="128" rasterYSize="64">'
        "<GeoTransform>0, 1, 0, 64, 0, -1</GeoTransform>"
        '<VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>1</SourceBand>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )


@pytest.fixture(scope="module")
def template_directory(tiles, tmp_path_factory):
    from tiny_networks import write_convnet

    root = tmp_path_factory.mktemp("inputs")
    all_images, all_labels = tiles
    images, labels = all_images[:12:2], all_labels[:12:2]
    (root / "images").mkdir()
    rows = ["path,label"]
    examples = [*zip(images, labels, strict=True), (all_images[20], "")]
    for index, (image, label) in enumerate(examples):
        Image.fromarray(image).save(root / f"images/{index}.png")
        rows.append(f"images/{index}.png,{label}")
    (root / "labels.csv").write_text("\n".join(rows))
    (root / "images/0.png.aux.xml").write_text("<PAMDataset/>")
    for name in ("images/0.pgw", "raster.tfw"):
        (root / name).write_text("1\n0\n0\n-1\n0\n64\n")
    flags = ",1" * 19
    (root / "hierarchy.csv").write_text("".join(f"/a/{label}{flags}\n" for label in set(labels)))
    raster = Image.fromarray(np.hstack(images[:2]))
    raster.save(root / "raster.tif")
    raster.reduce(2).save(root / "raster.tif.ovr", "TIFF")
    write_vrt(root / "inner.vrt", "raster.tif")
    write_vrt(root / "outer.vrt", "inner.vrt")
    network = write_convnet(root / "net.onnx", save_as_external_data=True, location="net.data")
    classifier = skscene.SceneClassifier(
        "network", 0, network=network, descriptor_options={"input_size": 32}, cache=root / "cache"
    )
    classifier.fit(images, labels).save(root / "model")
    return root


@pytest.fixture
def input_contents(template_directory, tmp_path, monkeypatch):
    """Copy the inputs to the working directory, and return the content of each."""
    shutil.copytree(template_directory, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_unchanged(contents):
    assert {path: path.read_bytes() for path in contents} == contents


def make_alias(path, alias_type, link_name="out.tif"):
    """Return another name for the file `path`."""
    if alias_type == "relative path":
        return Path("..", "work", path)
    if alias_type == "symbolic link":
        Path(link_name).symlink_to(path)
    else:
        Path(link_name).hardlink_to(path)
    return Path(link_name)


def test_specs_cover_every_output_option():
    for name, command in command_group.commands.items():
        options = {
            option.opts[-1]
            for option in command.params
            if option.name == "output" or (getattr(option, "help", None) or "").startswith("Write")
        }
        assert options == set(COMMANDS[name].output_options if name in COMMANDS else [])


@pytest.mark.parametrize("name", COMMANDS)
def test_command_accepts_existing_output_that_is_not_input(name, input_contents, run_cli):
    arguments, options, _ = COMMANDS[name]
    Path("out.tif").touch()
    result = run_cli(name, *arguments, options[0], "out.tif")
    assert result.status == 0, result.err
    assert Path("out.tif").stat().st_size > 0


@pytest.mark.parametrize("alias_type", ["relative path", "symbolic link", "hard link"])
@pytest.mark.parametrize("name", COMMANDS)
def test_output_never_replaces_input(name, alias_type, input_contents, run_cli):
    arguments, options, inputs = COMMANDS[name]
    for option in options:
        for path in inputs:
            result = run_cli(name, *arguments, option, make_alias(path, alias_type))
            Path("out.tif").unlink(missing_ok=True)
            assert result.status == 1, (option, path)
            assert re.search(ERROR_PATTERN, result.err), result.err
            assert_unchanged(input_contents)


@pytest.mark.parametrize("alias_type", ["symbolic link", "hard link"])
@pytest.mark.parametrize("sidecar", MAP_SIDECARS)
def test_map_sidecar_never_replaces_input(sidecar, alias_type, input_contents, run_cli):
    arguments, _, inputs = COMMANDS["map"]
    for path in inputs:
        link = make_alias(path, alias_type, sidecar)
        assert re.search(ERROR_PATTERN, run_cli("map", *arguments, "-o", "out.tif").err)
        link.unlink()
        assert_unchanged(input_contents)


@pytest.mark.parametrize("alias_type", ["relative path", "symbolic link"])
@pytest.mark.parametrize("name", DIRECTORY_OUTPUTS)
def test_output_directory_never_replaces_input(name, alias_type, input_contents, run_cli):
    arguments, _, inputs = COMMANDS[name]
    for path in [*inputs, "images"]:
        result = run_cli(name, *arguments, DIRECTORY_OUTPUTS[name], make_alias(path, alias_type))
        Path("out.tif").unlink(missing_ok=True)
        assert result.status == 1
        assert_unchanged(input_contents)


def test_python_methods_never_replace_input(input_contents):
    classifier = skscene.load("model", network="net.onnx")
    paths = skscene.io.find_images("images")
    index = skscene.build_index(paths, network="net.onnx", descriptor_options={"input_size": 32})
    for save, path in [
        (classifier.save, "net.data"),
        (classifier.predict_map("outer.vrt").save, "raster.tif"),
        (index.save, "net.onnx"),
        (index.save, paths[0]),
        (lambda path: skscene.evaluation.write_splits(path, [], paths, []), paths[0]),
        (skscene.evaluation.audit(paths[:6], [0, 1] * 3).write_report, paths[0]),
    ]:
        with pytest.raises(ValueError, match="one of the inputs"):
            save(path)
    assert_unchanged(input_contents)


@pytest.mark.parametrize(
    "name", ["a.tif.aux.xml", "a.tif.msk", "a.tif.ovr", "a.tfw", "a.wld", "a.prj"]
)
def test_sidecar_of_an_input_is_an_input(name, tmp_path):
    sidecar = tmp_path / name
    sidecar.write_text("metadata")
    skscene.io.check_outputs([sidecar], [tmp_path / "b.tif"])
    with pytest.raises(ValueError, match="one of the inputs"):
        skscene.io.check_outputs([sidecar], [tmp_path / "a.tif"])
