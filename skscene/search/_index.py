"""Finding the most similar scenes in an unlabelled collection."""

import itertools
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from skscene import metrics
from skscene._core.parallel import iter_batches
from skscene._core.sparse_matrix import PackedRows, SparseRows
from skscene._core.validation import Seed, check_integer, draw_seed
from skscene._format.archive import read_archive, write_archive
from skscene._format.records import packed_as
from skscene._runtime.context import ExecutionContext
from skscene._runtime.executor import Executor
from skscene._runtime.rows import Rows, concatenate_rows
from skscene._vectorize import presets
from skscene._vectorize.config import EncoderConfig, configure_encoder
from skscene._vectorize.descriptors.network import iter_network_files
from skscene._vectorize.encode_task import EncodeTask
from skscene._vectorize.encoder import Encoder
from skscene._vectorize.inspection import ImageTable, open_image_table
from skscene._vectorize.planning import plan_encoder
from skscene._vectorize.training import fit_encoder
from skscene.io._atomic import open_atomic
from skscene.io._image._read import FilePath, is_path, iter_sources
from skscene.io._output_guard import check_outputs
from skscene.search._embedding import INDEX_COMPONENTS, Embedding, embed_images, normalize_rows
from skscene.search._neighbors import find_top_k


class Match(NamedTuple):
    """An indexed image that `SceneIndex.query` found.

    Attributes
    ----------
    number : int
        Its index among the images given to `build_index`.
    path : str or None
        Its path, if it came from a file.
    similarity : float
        From 0 to 1.

    Examples
    --------
    >>> import skscene
    >>> images, _ = skscene.datasets.toy_tiles()
    >>> (best,) = skscene.build_index(images).query([images[7]], 1)[0]
    >>> best.number, round(best.similarity, 3)
    (7, 1.0)
    """

    number: int
    path: str | None
    similarity: float


@dataclass(frozen=True)
class SceneIndex:
    """Images as vectors, searched by similarity. `build_index` makes one.

    Attributes
    ----------
    encoder, embedding, pyramids
        The vocabulary, and either each image's reduced vector or its counts of words.
    numbers : tuple of int
        Each indexed image's index in the input.
    paths : tuple of str or None
        Its absolute path, if it came from a file.

    Examples
    --------
    >>> import skscene
    >>> images, _ = skscene.datasets.toy_tiles()
    >>> index = skscene.build_index(images)
    >>> len(index), index.query([images[7]], 3)[0][0].number
    (192, 7)
    """

    tag: ClassVar = "index"

    encoder: Encoder
    pyramids: SparseRows | None = field(metadata=packed_as(SparseRows | None, PackedRows))
    numbers: tuple[int, ...]
    paths: tuple[str | None, ...]
    embedding: Embedding | None = None

    def __post_init__(self) -> None:
        shape = None
        if not self.encoder.is_histogram and self.embedding is not None:
            shape = len(self.embedding.points), len(self.embedding.center)
        elif self.encoder.is_histogram and self.pyramids and self.pyramids.is_consistent():
            shape = len(self.pyramids), self.pyramids.n_features
        expected_shape = len(self.paths), self.encoder.length
        if shape != expected_shape or len(self.numbers) != len(self.paths) or not self.paths:
            raise ValueError(
                f"the index has {len(self.numbers)} numbers and vectors of shape {shape}; expected "
                f"{expected_shape} from its paths and its encoder"
            )

    def __len__(self) -> int:
        return len(self.numbers)

    def _compute_similarities(self, batch: list[Rows], workers: int | None) -> NDArray[Any]:
        rows = concatenate_rows(batch, self.encoder.length, self.encoder.is_histogram)
        if self.embedding is None or isinstance(rows, SparseRows):
            return metrics.intersection_kernel(rows, self.pyramids, workers=workers)
        return self.embedding.compute_cosines(rows)

    def _make_match(self, index: int, similarity: float) -> Match:
        return Match(self.numbers[index], self.paths[index], min(max(similarity, 0.0), 1.0))

    def query(self, images: Any, k: int = 10, *, workers: int | None = None) -> list[list[Match]]:
        """Find the indexed images that are most similar to each image.

        Parameters
        ----------
        images : iterable
            Paths, arrays or Pillow images.
        k : int, default=10
            The number of matches for each image.
        workers : int, default=None
            The number of threads; -1 uses every core.

        Returns
        -------
        list of list of Match
            Each image's nearest neighbors, best first. An indexed image finds itself.
        """
        check_integer("k", k)
        items = enumerate(iter_sources(images))
        executor = Executor.from_n_jobs(workers, False)
        rows = executor.map_or_raise(EncodeTask(self.encoder), items, "searching")
        matches = []
        for batch in iter_batches(rows, self.encoder.batch_size):
            indices, similarities = find_top_k(self._compute_similarities(batch, workers), k)
            for row_indices, row_values in zip(
                indices.tolist(), similarities.tolist(), strict=True
            ):
                matches.append(list(map(self._make_match, row_indices, row_values)))
        return matches

    def save(self, path: FilePath) -> None:
        """Write the index as data with no code, which `load_index` reads.

        Parameters
        ----------
        path : str or path-like
            The file. If saving fails, one that is already there is left unchanged.
        """
        network_files = iter_network_files(self.encoder.descriptors)
        check_outputs([path], itertools.chain(self.paths, network_files))
        with open_atomic(path) as file:
            write_archive(file, self)


def _build_from_table(
    table: ImageTable, config: EncoderConfig, seed: int, context: ExecutionContext
) -> SceneIndex:
    table.report_errors(context.on_error)
    items, executor = table.list_valid_items(), context.executor
    encoder = fit_encoder(plan_encoder(table, config), items, seed, executor)
    task = EncodeTask(encoder)
    indices = tuple(table.valid_indices)
    paths = tuple(str(Path(source).absolute()) if is_path(source) else None for _, source in items)
    if encoder.is_histogram:
        rows = executor.map_or_raise(task, items, "encoding")
        pyramids = concatenate_rows(rows, encoder.length, is_sparse=True)
        assert isinstance(pyramids, SparseRows)
        return SceneIndex(encoder, pyramids, indices, paths)
    embedding, _ = embed_images(task, items, executor, INDEX_COMPONENTS)
    embedding = replace(embedding, points=normalize_rows(embedding.points))
    return SceneIndex(encoder, None, indices, paths, embedding)


def build_index(
    images: Any,
    *,
    network: FilePath | None = None,
    descriptor_options: dict[str, Any] | None = None,
    n_words: int | None = None,
    levels: int | None = None,
    bands: Any = None,
    intensity_range: Any = None,
    on_error: str = "raise",
    rng: Seed = 0,
    workers: int | None = None,
    verbose: bool = False,
) -> SceneIndex:
    """Index images, with no labels, to search them by similarity.

    Parameters
    ----------
    images : sequence
        Paths, arrays or Pillow images. `skscene.io.find_images` lists a directory.
    network : str or path-like, default=None
        As in `SceneClassifier`. Naming one indexes its features instead of Fisher vectors.
    descriptor_options : dict, default=None
        Options for the descriptors, as in `SceneClassifier`.
    n_words : int, default=None
        Giving this or `levels` indexes pyramids of OTC words, by default 500, at about 15 kB an
        image. By default Fisher vectors are reduced to 64 values, which retrieve better.
    levels : int, default=None
        The levels of those pyramids; by default 2.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    on_error : {"raise", "skip"}, default="raise"
        Whether an unusable image is an error, or is left out.
    verbose : bool, default=False
        Show progress bars.
    rng : int or numpy.random.Generator, default=0
        Seeds the vocabulary.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    SceneIndex
        The index.

    See Also
    --------
    load_index : Read a saved index.

    Examples
    --------
    >>> import skscene
    >>> len(skscene.build_index(skscene.datasets.toy_tiles()[0]))
    192
    """
    values = {
        "network": network,
        "descriptor_options": descriptor_options,
        "n_words": n_words,
        "levels": levels,
        "bands": bands,
        "intensity_range": intensity_range,
    }
    if network is not None:
        config = configure_encoder(presets.NETWORK, values, "an index with a network")
    elif n_words is None and levels is None:
        config = configure_encoder(presets.FISHER, values | {"regions": [(1, 1)]}, "an index")
    else:
        values["n_words"] = 500 if n_words is None else n_words
        values["levels"] = 2 if levels is None else levels
        config = configure_encoder(presets.OTC, values, "an index")
    context = ExecutionContext(workers, verbose, on_error)
    build = partial(_build_from_table, config=config, seed=draw_seed(rng), context=context)
    with open_image_table(images, config, context) as table:
        return table.call_with_retry(build, context)


def load_index(path: FilePath, *, network: FilePath | None = None) -> SceneIndex:
    """Read an index that `SceneIndex.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    network : str or path-like, default=None
        As in `skscene.load`.

    Returns
    -------
    SceneIndex
        The index.

    Raises
    ------
    ModelFileError
        A ValueError: the file is damaged, foreign or from a later release.

    See Also
    --------
    build_index : Index images.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import skscene
    >>> index = skscene.build_index(skscene.datasets.toy_tiles()[0])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     index.save(pathlib.Path(directory, "toy.index"))
    ...     len(skscene.load_index(pathlib.Path(directory, "toy.index")))
    192
    """
    with Path(path).open("rb") as file:
        index = read_archive(file, path, SceneIndex)
    encoder = index.encoder.restore_user_inputs(path, network=network)
    return index if network is None else replace(index, encoder=encoder)
