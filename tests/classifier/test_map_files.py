"""The output files of `SceneMap.save`, which are replaced atomically as a set."""

import itertools
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import skscene

rasterio = pytest.importorskip("rasterio")


def make_map(classes, order=1):
    scores = np.eye(2)[::order].reshape(1, 2, 2)
    return skscene.SceneMap(np.ma.array([classes]), scores, np.array(classes), 8, 8, (8, 16))


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["map.tif", "map.tiff", "map.png"])
def test_list_output_files_matches_saved_files(name, tmp_path):
    paths = skscene.SceneMap.list_output_files(tmp_path / name)
    assert paths[0] == tmp_path / name
    make_map(["forest", "water"]).save(tmp_path / name)
    assert set(tmp_path.iterdir()) == set(paths)


@pytest.mark.parametrize("input_name", ["map.tif", "map.confidence.tif", "map.tif.ovr"])
def test_check_output_rejects_replacing_or_deleting_input(input_name, tmp_path):
    input_path = tmp_path / input_name
    input_path.write_bytes(b"input")
    skscene.SceneMap.check_output(tmp_path / "other.tif", [input_path])
    with pytest.raises(ValueError, match="one of the inputs"):
        skscene.SceneMap.check_output(tmp_path / "map.tif", [input_path])
    assert read_directory(tmp_path) == {input_name: b"input"}


def test_failure_at_any_step_preserves_old_files(tmp_path, monkeypatch):
    path = tmp_path / "map.tif"
    make_map(["forest", "water"]).save(path)
    Path(f"{path}.ovr").write_bytes(b"overviews")
    old_files = read_directory(tmp_path)

    def inject_failure(function, countdown):
        def call_or_fail(*args):
            if next(countdown) == 0:
                raise PermissionError(13, "Access is denied")
            return function(*args)

        return call_or_fail

    for step in itertools.count():
        countdown = itertools.count(step, -1)
        with monkeypatch.context() as patch:
            for name in ("fsync", "rename", "replace"):
                patch.setattr(os, name, inject_failure(getattr(os, name), countdown))
            try:
                make_map(["city", "forest"], order=-1).save(path)
                break
            except PermissionError as error:
                assert f"cannot write {tmp_path / 'map.'}" in str(error)
        assert read_directory(tmp_path) == old_files
    new_files = read_directory(tmp_path)
    assert step >= len(old_files)
    assert new_files.keys() == old_files.keys() - {"map.tif.ovr"}
    assert new_files["map.tif"] != old_files["map.tif"]
    assert b"city" in new_files["map.tif.aux.xml"]


def test_saving_through_link_removes_legend_of_target(tmp_path):
    make_map(["forest", "water"]).save(tmp_path / "real.tif")
    (tmp_path / "link.tif").symlink_to("real.tif")
    make_map(["city", "forest"]).save(tmp_path / "link.tif")
    assert not any(b"water" in content for content in read_directory(tmp_path).values())


@pytest.mark.parametrize(
    ("label", "expected"),
    [("a\x07", r"a\x07"), ("a\r\nb", r"a\r\nb"), ("\udce9", r"\udce9"), ("<é&>", "<é&>")],
)
def test_legend_is_well_formed(label, expected, tmp_path):
    make_map([label, "b"]).save(tmp_path / "map.tif")
    legend = ElementTree.parse(tmp_path / "map.tif.aux.xml")
    assert [category.text for category in legend.iter("Category")] == [expected, "b"]
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert dataset.tags(1)["CLASS_0"] == expected
