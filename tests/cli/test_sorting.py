"""The labelling workflow: from one directory of unlabelled images to a directory for each class."""

import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import skscene
from skscene._vectorize.encoder import Encoder
from skscene.evaluation import _reports
from skscene.io import read_collection
from skscene.io._image import _read

TUTORIAL_PATH = Path(__file__).parents[2] / "doc/few_labels.rst"
TUTORIAL_DIRECTORY = "photos"
UNSAFE_LABELS = ["../x", "CON", "con", "<b>a</b>", "_unsure", ".hidden", "é" * 300, "a:b"]


def read_tree(root):
    """Return the content of each file below `root` except the manifest, by relative path."""
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in Path(root).rglob("*")
        if path.is_file() and path.name != ".skscene-sorted.json"
    }


def get_true_label(path):
    return Path(path).name.split("_")[0]


def list_option_values(commands, option):
    return [command[command.index(option) + 1] for command in commands if option in command]


def move_to_class_directories(root):
    """Label the images that are directly in `root`, as the user would."""
    for path in list(Path(root).glob("*.png")):
        class_directory = Path(root, get_true_label(path))
        class_directory.mkdir(exist_ok=True)
        shutil.move(path, class_directory)


@pytest.fixture
def unlabelled_directory(tmp_path, monkeypatch):
    """48 images below the working directory. Each file name starts with the true label."""
    monkeypatch.chdir(tmp_path)
    directory = Path(TUTORIAL_DIRECTORY)
    directory.mkdir()
    images, labels = skscene.datasets.toy_tiles("train")
    for index in range(0, 96, 2):
        Image.fromarray(images[index]).save(directory / f"{labels[index]}_{index}.png")
    return directory


@pytest.fixture(scope="module")
def unsafe_model_path(make_classifier, tiles, tmp_path_factory):
    """A model whose labels are not valid as directory names or as HTML text."""
    path = tmp_path_factory.mktemp("models") / "model"
    images, _ = tiles
    make_classifier(calibrate=False, C=1000).fit(images, np.tile(UNSAFE_LABELS, 3)).save(path)
    return path


@pytest.fixture
def sort_arguments(model, image_directory, tmp_path, monkeypatch):
    """The arguments, up to the target, that sort six images whose names differ at most in case."""
    monkeypatch.chdir(tmp_path)
    model.save("model")
    paths = read_collection(image_directory).paths
    for index, path in enumerate([*paths[:5], paths[-1]]):
        directory = Path("input", str(index))
        directory.mkdir(parents=True)
        shutil.copy(path, directory / ("IMG.png" if index == 2 else "img.png"))
    return ["predict", "model", "input", "--sort-into"]


@pytest.mark.usefixtures("unlabelled_directory")
def test_few_labels_tutorial(run_cli, monkeypatch):
    page = TUTORIAL_PATH.read_text("utf-8")
    commands = [shlex.split(line) for line in re.findall(r"\$ skscene (.*)", page)]
    (labelled_directory,) = set(list_option_values(commands, "--copy-to"))
    (sorted_directory,) = set(list_option_values(commands, "--sort-into"))
    (report_path,) = set(list_option_values(commands, "--report"))

    first_command, *cached_commands = commands
    assert run_cli(*first_command).status == 0
    for command in cached_commands:
        move_to_class_directories(labelled_directory)
        with monkeypatch.context() as patch:
            patch.setattr(Encoder, "encode", lambda *_: pytest.fail("an image was encoded again"))
            if "--report" not in command:  # thumbnails are not cached
                patch.setattr(_read, "_decode_file", lambda *_: pytest.fail("a file was decoded"))
            assert run_cli(*command).status == 0, command

    n_suggested = sum(map(int, list_option_values(commands, "-n")))
    assert len(read_tree(labelled_directory)) == n_suggested
    collection = read_collection(sorted_directory)
    assert len(collection) + len(collection.unlabelled) == 48
    assert len(collection) > 36
    assert list(map(get_true_label, collection.paths)) == collection.labels
    assert Path(report_path).read_text("utf-8").count("<img") == 48

    namespace = {}
    exec(textwrap.dedent(re.search(r":: python\n\n((?:   .*\n|\n)+)", page)[1]), namespace)
    (classifier,) = (
        value for value in namespace.values() if isinstance(value, skscene.SceneClassifier)
    )
    assert classifier.chosen_["n_unlabelled"] > 0


def test_suggest_extends_partly_labelled_table(unlabelled_directory, run_cli):
    table_path = Path("tables/labels.csv")
    table_path.parent.mkdir()
    arguments = ["suggest", unlabelled_directory, "--cache", "cache", "-o", table_path]
    assert len(run_cli(*arguments, "-n", 7).out.splitlines()) == 7
    header, *rows, unlabelled_row = table_path.read_text("utf-8").splitlines()
    edited_lines = [header, *(row + get_true_label(row) for row in rows), unlabelled_row]
    table_path.write_text("\n".join(edited_lines), "utf-8")
    assert run_cli(*arguments, "-n", 3, "--labelled", table_path).status == 0
    assert table_path.read_text("utf-8").splitlines()[:8] == edited_lines
    result = run_cli("train", table_path, "-o", "model")
    assert "count as unlabelled" in result.log
    assert re.search(r"on 6 images of 3 classes and \d unlabelled", result.err)


def test_unsafe_labels_are_sanitized_and_escaped(
    unsafe_model_path, image_directory, run_cli, tmp_path
):
    root = tmp_path / "nested" / "sorted"
    report_path = tmp_path / "report.html"
    result = run_cli(
        "predict", unsafe_model_path, image_directory, "--sort-into", root, "--report", report_path
    )
    assert result.status == 0
    sorted_files = read_tree(root)
    expected_files = {"report.html", *(f"nested/sorted/{name}" for name in sorted_files)}
    assert set(read_tree(tmp_path)) == expected_files
    directories = {name.split("/")[0].casefold() for name in sorted_files} - {"_unsure"}
    assert len(directories) == len(set(read_collection(root).labels)) == len(UNSAFE_LABELS)
    assert "con" not in directories
    report = report_path.read_text("utf-8")
    assert "&lt;b&gt;a" in report
    assert "<b>a" not in report


@pytest.mark.parametrize("options", [[], ["--link"]])
def test_name_collision_overwrites_no_file(sort_arguments, run_cli, options):
    input_files = read_tree("input")
    Path("sorted/brick").mkdir(parents=True)
    Path("sorted/brick/img.png").write_bytes(b"user file")
    assert run_cli(*sort_arguments, "sorted", *options).status == 0
    sorted_files = read_tree("sorted")
    assert sorted_files.pop("brick/img.png") == b"user file"
    assert sorted(sorted_files.values()) == sorted(input_files.values())
    assert len({Path(name).name.lower() for name in sorted_files}) == 6
    assert all(Path("sorted", name).is_symlink() == bool(options) for name in sorted_files)
    assert read_tree("input") == input_files


def test_second_run_preserves_corrections(sort_arguments, run_cli):
    run_cli(*sort_arguments, "input/sorted")
    expected_names = {"img.png", "img-2.png", "IMG-3.png", "img-4.png", "img-5.png", "img-6.png"}
    assert {Path(name).name for name in read_tree("input/sorted")} == expected_names
    Path("input/sorted/brick/img-2.png").rename("input/sorted/gravel/img-2.png")
    corrected_files = read_tree("input")
    assert run_cli(*sort_arguments, "input/sorted").status == 0
    assert read_tree("input") == corrected_files


def test_run_after_killed_process_completes_tree(sort_arguments, run_cli, start_python, tmp_path):
    code = """
        import os, shutil, sys
        from skscene.cli import main

        copy_file, targets = shutil.copy2, []

        def exit_during_third_copy(source, target):
            targets.append(copy_file(source, target))
            if len(targets) == 3:
                os.truncate(target, 9)
                os._exit(9)

        shutil.copy2 = exit_during_third_copy
        os.chdir(sys.argv[1])
        main(sys.argv[2:])
    """
    with start_python(code, tmp_path, *sort_arguments, "resumed") as process:
        process.communicate()
    assert process.returncode == 9
    assert len(read_tree("resumed")) == 3
    for root in ("resumed", "uninterrupted"):
        run_cli(*sort_arguments, root)
    assert read_tree("resumed") == read_tree("uninterrupted")


def test_report_lists_unreadable_files(model, image_directory, run_cli, tmp_path):
    model.save(tmp_path / "model")
    paths = [image_directory / "brick/00.png", tmp_path / "input/missing.png"]
    result = run_cli("predict", tmp_path / "model", *paths, "--report", tmp_path / "report.html")
    assert result.status == 1
    assert "<li>input/missing.png</li>" in (tmp_path / "report.html").read_text("utf-8")


def test_report_lists_lowest_confidence_first(
    model, image_directory, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(_reports, "_MAX_THUMBNAILS", 12)
    model.save(tmp_path / "model")
    report_path = tmp_path / "report.html"
    result = run_cli(
        "predict", tmp_path / "model", image_directory, "--json", "--report", report_path
    )
    records = sorted(json.loads(result.out), key=lambda record: record["confidence"])
    brick_names = [
        Path(record["path"]).relative_to(image_directory).as_posix()
        for record in records
        if record["known"] and record["label"] == "brick"
    ]
    report = report_path.read_text("utf-8")
    _, _, brick_section, *_ = report.split("<h2")
    thumbnail_names = re.findall(r'alt="(.*?)"', brick_section)
    assert 0 < len(thumbnail_names) < len(brick_names)
    assert thumbnail_names == brick_names[: len(thumbnail_names)]
    assert f"{len(brick_names) - len(thumbnail_names)} more" in report
