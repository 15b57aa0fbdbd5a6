import functools
import hashlib
import http.server
import io
import json
import shutil
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image

from skscene import datasets
from skscene.datasets import _download

OUTDOOR_CLASSES = [
    "coast",
    "forest",
    "highway",
    "insidecity",
    "mountain",
    "opencountry",
    "street",
    "tallbuilding",
]
SCENE15_CLASSES = [f"MIT{name}" for name in OUTDOOR_CLASSES] + [
    "bedroom",
    "CALsuburb",
    "industrial",
    "kitchen",
    "livingroom",
    "PARoffice",
    "store",
]


@pytest.fixture
def serve_file(tmp_path, monkeypatch):
    """A function that replaces an official download with a file on a loopback server."""
    server_root = tmp_path / "server"
    server_root.mkdir()
    monkeypatch.setenv("SKSCENE_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_download, "REMOTE_FILES", {})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=server_root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def register_file(name, content):
            path = server_root / name
            path.write_bytes(content)
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
            _download.REMOTE_FILES[name] = _download.RemoteFile(url, checksum)
            return path

        yield register_file
        server.shutdown()


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_tar(names):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def test_evaluate_downloads_and_scores_scene15(serve_file, run_cli, rng):
    make_noise = functools.partial(rng.integers, 256, size=(24, 24), dtype=np.uint8)
    members = {
        f"{name}/{i}.jpg": encode_png(make_noise()) for name in SCENE15_CLASSES for i in range(102)
    }
    archive_path = serve_file(
        "scene_categories.zip", make_zip(members | {"store/0.jpg": b"corrupt"})
    )
    result = run_cli(
        "evaluate", "--dataset", "scene15", "--method", "hog2x2", "--splits", 1, "--json"
    )
    scores = json.loads(result.out)
    assert scores["published_accuracy"] == 0.81
    assert len(scores["classes"]) == 15
    assert "0.jpg" in result.log
    archive_path.unlink()
    benchmark = datasets.load_benchmark("scene15")
    assert [len(split.train) for split in benchmark.splits("sr-lsr")] == [15 * 80] * 10
    assert len(datasets.load_benchmark("scene15-outdoor").collection) == 8 * 102


def test_labelme_labels_are_file_name_prefixes(serve_file):
    members = {f"images/{name}_a_{i}.jpg": b"" for name in OUTDOOR_CLASSES for i in range(2)}
    serve_file("labelme.zip", make_zip(members))
    assert datasets.load_benchmark("labelme").collection.labels[::2] == OUTDOOR_CLASSES


def test_checksum_mismatch_leaves_cache_empty(serve_file, tmp_path):
    serve_file("labelme.zip", make_zip({"a_1.jpg": b""})).write_bytes(b"modified content")
    with pytest.raises(OSError, match="does not match"):
        datasets.load_benchmark("labelme")
    assert not list((tmp_path / "cache").iterdir())


def test_download_error_names_required_files_and_cache_path(serve_file, tmp_path):
    content = make_zip({f"{name}_1.jpg": b"" for name in OUTDOOR_CLASSES})
    serve_file("labelme.zip", content).write_bytes(b"HTML error page")
    serve_file("SUN397.tar.gz", b"").write_bytes(b"HTML error page")
    with pytest.raises(OSError, match=r"SUN397/a/abbey/.*Training_01\.txt"):
        datasets.load_benchmark("sun397")
    with pytest.raises(OSError, match="does not match") as exc_info:
        datasets.load_benchmark("labelme")
    assert str(tmp_path / "cache/labelme.zip") in str(exc_info.value)
    (tmp_path / "cache/labelme.zip").write_bytes(content)
    assert datasets.load_benchmark("labelme").collection.labels == OUTDOOR_CLASSES


@pytest.mark.parametrize(
    ("image_directory_name", "list_directory_name"),
    [(".", "."), ("my copy", "splits"), ("x/SUN397", "x/Partitions")],
)
def test_sun397_loads_from_local_directory(
    serve_file, run_cli, tmp_path, image_directory_name, list_directory_name
):
    root = tmp_path / "dataset"
    image_root = root / image_directory_name
    list_directory = root / list_directory_name
    list_directory.mkdir(parents=True)
    for split_name in ("Training", "Testing"):
        lines = [f"/c/class{i}/{split_name}.jpg" for i in range(397)]
        (list_directory / f"{split_name}_01.txt").write_text("\r\n".join(lines))
        for line in lines:
            image_path = image_root / line.lstrip("/")
            image_path.parent.mkdir(parents=True, exist_ok=True)
            image_path.touch()
    benchmark = datasets.load_benchmark("sun397", root)
    assert [tuple(map(len, split)) for split in benchmark.splits()] == [(397, 397)]
    assert benchmark.collection.paths[0] == str(image_root / "c/class0/Training.jpg")
    list_path = list_directory / "Testing_01.txt"
    result = run_cli("evaluate", root, "--dataset", "sun397", "--save-splits", list_path)
    assert "one of the inputs" in result.err


def test_published_accuracy_requires_neutral_parameters():
    arguments = "scene15", "sr-lsr", "lsr-paper"
    assert datasets.published_accuracy(*arguments, ["calibrate", "memory_limit"]) == 0.847
    assert datasets.published_accuracy(*arguments, ["n_words"]) is None
    assert datasets.published_accuracy("scene15", "sr-lsr", "fisher") is None


def test_archive_members_cannot_escape_output_directory(serve_file, tmp_path):
    serve_file("indoorCVPR_09.tar", make_tar(["Images/a/1.jpg", "../../escaped"]))
    serve_file("labelme.zip", make_zip({"../../escaped": b""}))
    for name in ("mit67", "labelme"):
        with pytest.raises((OSError, ValueError)):
            datasets.load_benchmark(name)
    assert not list(tmp_path.glob("**/escaped"))
    assert not (tmp_path / "cache/indoorCVPR_09").exists()


def test_uiuc_sports_loads_only_from_local_directory(tmp_path):
    for class_index in range(8):
        (tmp_path / f"event_img/sport {class_index}").mkdir(parents=True)
        (tmp_path / f"event_img/sport {class_index}/a.JPG").touch()
    assert datasets.load_benchmark("uiuc-sports", tmp_path).collection.labels[0] == "sport 0"
    with pytest.raises(ValueError, match="RAR"):
        datasets.load_benchmark("uiuc-sports")


def test_mit67_loads_official_lists(serve_file, real_data):
    member_names = []
    for list_path in (real_data / "lists/mit67").iterdir():
        content = list_path.read_bytes()
        serve_file(list_path.name, content)
        member_names += [f"Images/{line}" for line in content.decode().splitlines()]
    serve_file("indoorCVPR_09.tar", make_tar(member_names))
    (split,) = datasets.load_benchmark("mit67").splits()
    assert len(split.train) == 5360
    assert len(split.test) == 1340


def test_sun397_loads_official_lists(real_data, tmp_path):
    list_directory = shutil.copytree(real_data / "lists/sun397", tmp_path / "Partitions")
    list_directory.chmod(0o755)
    for list_name in ("Training_01.txt", "Testing_01.txt"):
        for line in (list_directory / list_name).read_text().split():
            image_path = tmp_path / f"SUN397{line}"
            image_path.parent.mkdir(parents=True, exist_ok=True)
            image_path.touch()
    benchmark = datasets.load_benchmark("sun397", tmp_path)
    assert [tuple(map(len, split)) for split in benchmark.splits()] == [(19850, 19850)]
    assert "bakery/shop" in benchmark.collection.labels
    image_path.unlink()
    with pytest.raises(FileNotFoundError, match="1 of the 39700"):
        datasets.load_benchmark("sun397", tmp_path)
