"""The registry of benchmarks and their evaluation protocols."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from skscene._core.validation import Seed, check_choice, check_integer
from skscene.datasets import _loaders
from skscene.datasets._published import SR_LSR_METHODS
from skscene.evaluation._splits import Split, per_class_splits
from skscene.io import Collection
from skscene.io._image._read import FilePath

_DEFAULT_SPLIT_COUNT = 10  # as in the papers


class _BenchmarkSpec(NamedTuple):
    load_files: Callable[[Path | None], _loaders.BenchmarkFiles]
    n_classes: int
    # Training images per class, by protocol name. None selects the official splits.
    protocols: dict[str, int | None]


_BENCHMARK_SPECS = {
    "scene15": _BenchmarkSpec(_loaders.load_scene15, 15, {"otc": 100, "sr-lsr": 80}),
    "scene15-outdoor": _BenchmarkSpec(_loaders.load_scene15_outdoor, 8, {"sr-lsr": 80}),
    "labelme": _BenchmarkSpec(_loaders.load_labelme, 8, {"sr-lsr": 80}),
    "uiuc-sports": _BenchmarkSpec(_loaders.load_uiuc_sports, 8, {"sr-lsr": 80}),
    "mit67": _BenchmarkSpec(_loaders.load_mit67, 67, {"official": None}),
    "sun397": _BenchmarkSpec(_loaders.load_sun397, 397, {"official": None}),
}

BENCHMARKS = tuple(_BENCHMARK_SPECS)


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's images and protocols, from `load_benchmark`.

    Attributes
    ----------
    name : str
        The name of the benchmark.
    collection : skscene.io.Collection
        The images and labels.
    official_splits : list of skscene.evaluation.Split
        The published splits. Empty if the benchmark has none.
    lists : tuple of str
        The paths of the list files that define `official_splits`.

    Examples
    --------
    >>> from skscene.datasets import Benchmark
    >>> from skscene.io import Collection
    >>> Benchmark("scene15", Collection([], []), []).protocols
    ('otc', 'sr-lsr')
    """

    name: str
    collection: Collection
    official_splits: list[Split]
    lists: tuple[str, ...] = ()

    @property
    def protocols(self) -> tuple[str, ...]:
        """The supported protocols among "otc" (100 images per class), "sr-lsr" (80), "official"."""
        return tuple(_BENCHMARK_SPECS[self.name].protocols)

    def get_default_protocol(self, method: str) -> str:
        """Return the protocol of a method's paper, or the first protocol if it has none.

        Parameters
        ----------
        method : str
            As in `skscene.SceneClassifier`.

        Returns
        -------
        str
            One of `protocols`.
        """
        if method in SR_LSR_METHODS and "sr-lsr" in self.protocols:
            return "sr-lsr"
        return self.protocols[0]

    def splits(
        self, protocol: str | None = None, *, n_splits: int | None = None, rng: Seed = 0
    ) -> list[Split]:
        """Return the train/test splits of a protocol.

        Parameters
        ----------
        protocol : str, default=None
            One of `protocols`; by default the first.
        n_splits : int, default=None
            The number of splits. By default, the number in the protocol's paper.
        rng : int or numpy.random.Generator, default=0
            The seed of random splits. It does not affect official splits.

        Returns
        -------
        list of Split
            The indices of each split's training and test images.
        """
        protocol = protocol or self.protocols[0]
        check_choice("protocol", protocol, self.protocols)
        n_train_per_class = _BENCHMARK_SPECS[self.name].protocols[protocol]
        if n_train_per_class is not None:
            if n_splits is None:
                n_splits = _DEFAULT_SPLIT_COUNT
            return per_class_splits(self.collection.labels, n_train_per_class, n_splits, rng=rng)
        if n_splits is not None:
            check_integer("n_splits", n_splits, maximum=len(self.official_splits))
        return self.official_splits[:n_splits]


def load_benchmark(name: str, folder: FilePath | None = None) -> Benchmark:
    """Load one of the papers' benchmarks.

    Parameters
    ----------
    name : str
        "scene15", "scene15-outdoor" (its eight outdoor classes, the grayscale version of LabelMe),
        "labelme", "uiuc-sports", "mit67" or "sun397".
    folder : str or path-like, default=None
        The directory of the extracted dataset. The images and official list files may be up to two
        levels below it. Files that are not supplied are downloaded (with the extra ``datasets``),
        verified by checksum, and stored in ``SKSCENE_DATA`` or the user's cache directory. SUN397
        is a 39 GB download.

    Returns
    -------
    Benchmark
        The images and protocols.

    See Also
    --------
    published_accuracy : The accuracy that a paper reports on a benchmark.

    Examples
    --------
    >>> from skscene.datasets import load_benchmark
    >>> try:
    ...     splits = load_benchmark("scene15", "scene_categories").splits("otc")
    ... except FileNotFoundError as error:
    ...     print(error)
    scene_categories: no such directory
    """
    check_choice("dataset", name, BENCHMARKS)
    directory = None if folder is None else Path(folder)
    if directory is not None and not directory.is_dir():
        raise FileNotFoundError(f"{folder}: no such directory")
    spec = _BENCHMARK_SPECS[name]
    files = spec.load_files(directory)
    n_classes = len(set(files.collection.labels))
    if n_classes != spec.n_classes:
        source = folder or "the downloaded dataset"
        raise ValueError(f"{name} has {spec.n_classes} classes, but {source} contains {n_classes}")
    return Benchmark(name, files.collection, list(files.official_splits), files.list_paths)
