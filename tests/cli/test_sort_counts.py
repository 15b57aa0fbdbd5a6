"""``predict --sort-into`` reports what is on disk, and preserves the user's corrections."""

import re
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def model_directory(make_classifier, tiles, tmp_path_factory):
    """The models "first" and "second". The second has the labels brick and grass swapped."""
    directory = tmp_path_factory.mktemp("models")
    images, labels = tiles
    swapped_labels = [{"brick": "grass", "grass": "brick"}.get(label, label) for label in labels]
    for name, model_labels in (("first", labels), ("second", swapped_labels)):
        make_classifier(calibrate=False).fit(images, model_labels).save(directory / name)
    return directory


@pytest.fixture
def sort_images(model_directory, image_directory, run_cli, tmp_path, monkeypatch):
    """A function that sorts images, and adds the non-zero counts of the summary to the result."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(image_directory, "images")

    def run_sort(model_name, *arguments):
        result = run_cli(
            "predict", model_directory / model_name, *arguments, "--sort-into", "sorted"
        )
        assert result.status == 0, result.err
        summary = re.search("^sorted: (.*)", result.err, re.M)[1]
        outcomes = re.findall(r"(\d+) (\w+)", summary)
        result.counts = {outcome: int(count) for count, outcome in outcomes if count != "0"}
        return result

    return run_sort


def get_image_directories(root):
    """Return the name of each image's directory, by file name."""
    return {path.name: path.parent.name for path in Path(root).glob("*/*.png")}


def test_counts_after_retraining(sort_images):
    assert sort_images("first", "images").counts == {"written": 24}
    assert sort_images("first", "images").counts == {"already": 24}
    result = sort_images("second", "images")
    assert result.counts == {"already": 8, "left": 16}
    assert "--update would move the 16" in result.err
    assert get_image_directories("sorted") == get_image_directories("images")


@pytest.mark.parametrize("options", [[], ["--link"]])
def test_update_moves_files_except_corrections(sort_images, options):
    sort_images("first", "images", *options)
    Path("sorted/other").mkdir()
    Path("sorted/brick/00.png").rename("sorted/gravel/00.png")
    Path("sorted/brick/01.png").rename("sorted/other/renamed.png")
    result = sort_images("second", "images", "--update", *options)
    assert result.counts == {"already": 8, "moved": 14, "left": 2}
    directories = get_image_directories("sorted")
    assert len(directories) == 24
    assert [directories[name] for name in ("00.png", "renamed.png", "02.png", "08.png")] == [
        "gravel", "other", "grass", "brick",
    ]  # fmt: skip
    assert sort_images("first", "images", "--update", *options).counts["moved"] == 14


def test_update_never_moves_files_added_by_user(sort_images):
    shutil.copytree("images", "sorted")
    assert sort_images("first", "images").counts == {"already": 24}
    assert sort_images("second", "images", "--update").counts == {"already": 8, "left": 16}
    assert get_image_directories("sorted") == get_image_directories("images")


def test_copying_run_replaces_links(sort_images):
    expected = {path.name: path.read_bytes() for path in Path("images").glob("*/*")}
    sort_images("first", "images", "--link")
    result = sort_images("second", "images")
    assert result.counts == {"written": 8, "left": 16}
    assert "replaced 24 links" in result.err
    shutil.rmtree("images")
    assert {path.name: path.read_bytes() for path in Path("sorted").glob("*/*")} == expected


def test_identical_files_are_copied_once(sort_images):
    shutil.copy("images/brick/00.png", "images/copy.png")
    assert sort_images("first", "images", "images/grass").counts == {"written": 24, "identical": 9}
    assert get_image_directories("sorted") == get_image_directories("images")


def test_class_directory_may_be_link(sort_images):
    for directory in ("sorted", "other_disk"):
        Path(directory).mkdir()
    Path("sorted/brick").symlink_to("../other_disk")
    Path("sorted/loop").symlink_to("..")
    assert sort_images("first", "images").counts == {"written": 24}
    assert sort_images("first", "images").counts == {"already": 24}
    assert len(list(Path("other_disk").iterdir())) == 8


def test_named_input_below_target_is_sorted(sort_images):
    shutil.copytree("images/brick", "sorted/inbox")
    inputs = ["sorted/inbox", "images/grass"]
    assert sort_images("first", *inputs).counts == {"written": 16}
    assert sort_images("first", *inputs).counts == {"already": 16}
    assert [len(list(Path("sorted", name).iterdir())) for name in ("inbox", "brick")] == [8, 8]


def test_target_below_input_is_skipped_with_warning(sort_images):
    sort_images("first", "images")
    result = sort_images("first", ".")
    assert result.counts == {"already": 24}
    assert "skipped 24 images that are in sorted" in result.log
