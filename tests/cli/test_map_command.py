"""The map command."""

import sys

import numpy as np
import pytest
from PIL import Image

rasterio = pytest.importorskip("rasterio")


def write_geotiff(path, bands):
    n_bands, height, width = bands.shape
    transform = rasterio.Affine(2, 0, 5e5, 0, -2, 4e6)
    with rasterio.open(
        path, "w", "GTiff", width, height, n_bands, 32633, transform, "uint8"
    ) as dataset:
        dataset.write(bands)


def read_map_labels(path, classes):
    with rasterio.open(path) as dataset:
        (class_indices,) = dataset.read(1)
    return classes[class_indices].tolist()


@pytest.fixture
def mosaic(unseen_tiles):
    """One row of twelve tiles."""
    images, _ = unseen_tiles
    return np.hstack(images)


@pytest.fixture
def expected_labels(model, unseen_tiles):
    images, _ = unseen_tiles
    return model.predict(images).tolist()


@pytest.fixture(autouse=True)
def working_directory(model, mosaic, tmp_path, monkeypatch):
    """A directory with the model, and the mosaic as a GeoTIFF and as a PNG."""
    monkeypatch.chdir(tmp_path)
    model.save("model")
    Image.fromarray(mosaic).save("mosaic.png")
    write_geotiff("mosaic.tif", mosaic[np.newaxis])
    return tmp_path


def test_geotiff(run_cli, model, expected_labels, monkeypatch):
    monkeypatch.setattr("skscene.cli._options.should_show_progress", lambda: True)
    result = run_cli("map", "model", "mosaic.tif", "-o", "map.tif", "--jobs", 2)
    assert read_map_labels("map.tif", model.classes_) == expected_labels
    assert result.out.splitlines() == [
        f"{index}\t{label}\t{expected_labels.count(label)}"
        for index, label in enumerate(model.classes_)
    ]
    assert "mapping" in result.err


def test_set_bands_selects_raster_band(run_cli, model, mosaic, expected_labels):
    reversed_tiles = np.hstack(np.hsplit(mosaic, 12)[::-1])
    write_geotiff("bands.tif", np.stack([reversed_tiles] * 4 + [mosaic]))
    assert expected_labels != expected_labels[::-1]
    for band, labels in [(4, expected_labels), (1, expected_labels[::-1])]:
        result = run_cli("map", "model", "bands.tif", "-o", "map.tif", "--set", f"bands={band}")
        assert result.status == 0, result.err
        assert read_map_labels("map.tif", model.classes_) == labels


def test_set_rejects_training_parameter(run_cli):
    result = run_cli("map", "model", "mosaic.tif", "-o", "map.tif", "--set", "n_words=8")
    assert result.status == 2
    assert "--set n_words: no such parameter" in result.err


def test_image_without_georeference(run_cli):
    assert run_cli("map", "model", "mosaic.png", "-o", "map.png", "--step", 32).status == 0
    with Image.open("map.png") as figure:
        assert figure.width > 3 * figure.height
    assert "no georeference" in run_cli("map", "model", "mosaic.png", "-o", "map.tif").err


def test_errors_write_no_file(run_cli, working_directory, monkeypatch):
    original_contents = {path: path.read_bytes() for path in working_directory.iterdir()}
    for arguments, expected_message in [
        (["mosaic.tif", "-o", "mosaic.tif"], "one of the inputs"),
        (["mosaic.tif", "-o", "map.shp"], ".tif or .png"),
        (["mosaic.tif", "-o", "missing/map.tif"], "cannot write"),
        (["mosaic.tif", "-o", "map.tif", "--window", 65], "smaller than window=65"),
        (["missing.tif", "-o", "map.tif"], "missing.tif: No such file"),
        (["model", "-o", "map.tif"], "model: not an image"),
    ]:
        result = run_cli("map", "model", *arguments)
        assert result.status == 1, arguments
        assert expected_message in result.err
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert "skscene[geo]" in run_cli("map", "model", "mosaic.tif", "-o", "map.tif").err
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_contents


def test_process_killed_during_write_leaves_no_map(working_directory, start_python):
    code = """
        import os, sys
        from skscene.cli import main
        os.chdir(sys.argv[1])
        os.fsync = lambda descriptor: os._exit(9)
        main(["map", "model", "mosaic.tif", "-o", "map.tif"])
    """
    process = start_python(code, working_directory)
    process.communicate()
    assert process.returncode == 9
    assert not list(working_directory.glob("map*"))
