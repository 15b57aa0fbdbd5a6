"""One loader per benchmark. Each takes the dataset's directory, or None to download it."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skscene.datasets._download import fetch_file
from skscene.evaluation._splits import Split
from skscene.io import Collection, find_images, read_collection
from skscene.io._collection._csv import read_text

_OUTDOOR_CLASSES = (
    "coast", "forest", "highway", "insidecity", "mountain", "opencountry", "street", "tallbuilding",
)  # fmt: skip
_MAX_SEARCH_DEPTH = 2


class BenchmarkFiles(NamedTuple):
    collection: Collection
    official_splits: tuple[Split, ...] = ()
    list_paths: tuple[str, ...] = ()  # the list files that define official_splits


def _find_files(directory: Path, pattern: str) -> list[Path]:
    """Return the matches of `pattern` at the smallest depth below `directory` that has any."""
    for depth in range(_MAX_SEARCH_DEPTH + 1):
        matches = sorted(directory.glob("*/" * depth + pattern))
        if matches:
            return matches
    return []


def _find_or_fetch_file(directory: Path, name: str) -> Path:
    matches = _find_files(directory, name)
    return matches[0] if matches else fetch_file(name)


def _read_list_file(path: Path) -> list[str]:
    """Return the image paths that the file at `path` lists, as relative POSIX paths."""
    lines = [line.strip().replace("\\", "/").lstrip("/") for line in read_text(path).splitlines()]
    if not any(lines):
        raise ValueError(f"{path} lists no images")
    return [line for line in lines if line]


def _find_image_root(directory: Path, relative_paths: list[str]) -> Path:
    """Return the base of `relative_paths`: `directory`, or a subdirectory with any name."""
    step = max(1, len(relative_paths) // 20)
    sampled_paths = relative_paths[::step]
    for root in itertools.chain([directory], directory.glob("*/"), directory.glob("*/*/")):
        if any((root / path).is_file() for path in sampled_paths):
            return root
    return directory


def _load_official_splits(
    directory: Path, list_pairs: list[tuple[Path, Path]], n_prefix_levels: int
) -> BenchmarkFiles:
    """Load the images that `list_pairs` names, with one split per (train, test) pair of list files.

    An image's label is its relative directory without the first `n_prefix_levels` components.
    """
    index_by_path: dict[str, int] = {}

    def read_indices(list_path: Path) -> np.ndarray:
        """Return the indices of the listed images, and add new images to `index_by_path`."""
        listed_paths = _read_list_file(list_path)
        indices = [index_by_path.setdefault(path, len(index_by_path)) for path in listed_paths]
        return np.array(indices)

    splits = tuple(Split(read_indices(train), read_indices(test)) for train, test in list_pairs)
    relative_paths = list(index_by_path)
    root = _find_image_root(directory, relative_paths)
    paths = [root / path for path in relative_paths]
    missing_paths = [path for path in paths if not path.is_file()]
    if missing_paths:
        raise FileNotFoundError(
            f"{len(missing_paths)} of the {len(paths)} listed images are missing, such as "
            f"{missing_paths[0]}"
        )
    labels = ["/".join(path.split("/")[n_prefix_levels:-1]) for path in relative_paths]
    list_paths = tuple(str(path) for pair in list_pairs for path in pair)
    return BenchmarkFiles(Collection(list(map(str, paths)), labels), splits, list_paths)


def load_scene15(directory: Path | None) -> BenchmarkFiles:
    paths = find_images(directory or fetch_file("scene_categories.zip"))
    # Only the parent directory names the class, because an archive may add outer directories.
    labels = [Path(path).parent.name for path in paths]
    return BenchmarkFiles(Collection(paths, labels))


def load_scene15_outdoor(directory: Path | None) -> BenchmarkFiles:
    collection = load_scene15(directory).collection
    normalized_labels = [re.sub(r"^mit|[\W_]", "", label.lower()) for label in collection.labels]
    outdoor_indices = [i for i, label in enumerate(normalized_labels) if label in _OUTDOOR_CLASSES]
    return BenchmarkFiles(collection.subset(outdoor_indices))


def load_labelme(directory: Path | None) -> BenchmarkFiles:
    paths = find_images(directory or fetch_file("labelme.zip"))
    labels = [Path(path).name.partition("_")[0] for path in paths]
    return BenchmarkFiles(Collection(paths, labels))


def load_uiuc_sports(directory: Path | None) -> BenchmarkFiles:
    if directory is None:
        raise ValueError(
            "uiuc-sports cannot be downloaded automatically: it is a RAR archive with no known "
            "checksum. Extract http://vision.stanford.edu/lijiali/event_dataset/event_dataset.rar "
            "and pass its directory"
        )
    image_root = next(directory.glob("**/event_img"), directory)
    return BenchmarkFiles(read_collection(image_root))


def load_mit67(directory: Path | None) -> BenchmarkFiles:
    root = directory or fetch_file("indoorCVPR_09.tar")
    train_list = _find_or_fetch_file(root, "TrainImages.txt")
    test_list = _find_or_fetch_file(root, "TestImages.txt")
    return _load_official_splits(root, [(train_list, test_list)], n_prefix_levels=0)


def load_sun397(directory: Path | None) -> BenchmarkFiles:
    root = directory or fetch_file("SUN397.tar.gz")
    train_lists = _find_files(root, "Training_??.txt")
    if not train_lists:
        train_lists = _find_files(fetch_file("Partitions.zip"), "Training_??.txt")
    list_pairs = [
        (train_list, train_list.with_name(train_list.name.replace("Training", "Testing")))
        for train_list in train_lists
    ]
    # The first component is the initial letter of the class, as in a/abbey/.
    return _load_official_splits(root, list_pairs, n_prefix_levels=1)
