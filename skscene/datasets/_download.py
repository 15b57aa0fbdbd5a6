"""The URLs of the official benchmark files, and their download into the cache."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_WAYBACK_URL = "https://web.archive.org/web/"
_SUN_URL = "https://vision.princeton.edu/projects/2010/SUN/"


class RemoteFile(NamedTuple):
    url: str
    checksum: str


REMOTE_FILES = {
    "scene_categories.zip": RemoteFile(
        f"{_WAYBACK_URL}20070829035029/http://www-cvr.ai.uiuc.edu/ponce_grp/data/scene_categories/"
        "scene_categories.zip",
        "md5:58828019197b2ad0a7efb472e7a85c2a",
    ),
    "labelme.zip": RemoteFile(
        "https://people.csail.mit.edu/torralba/code/spatialenvelope/"
        "spatial_envelope_256x256_static_8outdoorcategories.zip",
        "md5:c26fe529d49848091a759d7aadd267f5",
    ),
    "indoorCVPR_09.tar": RemoteFile(
        f"{_WAYBACK_URL}20210422054918id_/http://groups.csail.mit.edu/vision/LabelMe/NewImages/"
        "indoorCVPR_09.tar",
        "md5:5d176e5f0e56624a453f2fe0d8b19ff7",
    ),
    "TrainImages.txt": RemoteFile(
        "http://web.mit.edu/torralba/www/TrainImages.txt", "md5:fd987513d0f623c424252770fac3f354"
    ),
    "TestImages.txt": RemoteFile(
        "http://web.mit.edu/torralba/www/TestImages.txt", "md5:f00bef137f39d51e4894303a7bf4c2d4"
    ),
    "SUN397.tar.gz": RemoteFile(
        f"{_SUN_URL}SUN397.tar.gz",
        "sha256:f404130965a7ad77bed5ececc71e720ab50f3cc1e1bb257257610d38f3b928ec",
    ),
    "Partitions.zip": RemoteFile(
        f"{_SUN_URL}download/Partitions.zip",
        "sha256:e3311ea5f812d4cc6faef194688343d1111f6cd6f70f2c62f393c2b8d6ba1ec9",
    ),
}

_MIT67_CONTENTS = (
    "the class directories (such as Images/bakery/), TrainImages.txt and TestImages.txt"
)
_SUN397_CONTENTS = (
    "the images (such as SUN397/a/abbey/) and all list files (Training_01.txt, Testing_01.txt, ...)"
)
# For error messages: what a user-supplied directory must contain to replace each download.
_REQUIRED_CONTENTS = {
    "scene_categories.zip": "one subdirectory for each of the 15 classes",
    "labelme.zip": "the images, with names such as coast_bea1.jpg",
    "indoorCVPR_09.tar": _MIT67_CONTENTS,
    "TrainImages.txt": _MIT67_CONTENTS,
    "TestImages.txt": _MIT67_CONTENTS,
    "SUN397.tar.gz": _SUN397_CONTENTS,
    "Partitions.zip": _SUN397_CONTENTS,
}


def _extract_archive(archive: Path, output_directory: Path) -> None:
    """Extract `archive` atomically. No member is written outside `output_directory`."""
    is_zip = archive.suffix == ".zip"  # only tar archives accept a filter
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, output_directory.name)
        try:
            shutil.unpack_archive(archive, staging_directory, filter=None if is_zip else "data")
        except Exception as error:  # tarfile and zipfile define their own exception classes
            raise OSError(f"cannot extract {archive}: {error}") from error
        staging_directory.rename(output_directory)


def fetch_file(name: str) -> Path:
    """Download REMOTE_FILES[name] unless it is cached, and return its path.

    For an archive, return the directory that it was extracted to.
    """
    alternative = f"pass a directory that contains {_REQUIRED_CONTENTS[name]}"
    try:
        import pooch
    except ImportError:
        raise ImportError(
            f"downloading {name} requires the extra 'datasets': install skscene[datasets], "
            f"or {alternative}"
        ) from None
    cache_directory = pooch.create(pooch.os_cache("skscene"), "", env="SKSCENE_DATA").abspath
    stem, _, _ = name.partition(".")
    extracted_directory = cache_directory / stem
    if extracted_directory.is_dir():
        return extracted_directory
    url, checksum = REMOTE_FILES[name]
    try:
        path = Path(
            pooch.retrieve(url, checksum, name, cache_directory, progressbar=sys.stderr.isatty())
        )
    except (OSError, ValueError) as error:
        raise OSError(
            f"cannot download {url} ({error}). Download the file manually and save it as "
            f"{cache_directory / name}, or {alternative}"
        ) from error
    if path.suffix == ".txt":
        return path
    _extract_archive(path, extracted_directory)
    path.unlink()
    return extracted_directory
