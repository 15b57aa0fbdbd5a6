"""A collection's vectors, projected on their principal components."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skscene._core.parallel import iter_batches
from skscene._core.sparse_matrix import SparseRows
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float32Array, check_shape
from skscene._runtime.executor import Executor
from skscene._runtime.feature_matrix import QuantizedMatrix
from skscene._runtime.rows import Rows, concatenate_rows
from skscene._runtime.scheduler import Item
from skscene._vectorize.encode_task import EncodeTask

INDEX_COMPONENTS = 64

_SAMPLE_ROWS = 1000
_MAX_POOL_COMPONENTS = 256
_GRAPH_COMPONENTS = 48
_MIN_RELATIVE_VARIANCE = 1e-5


def _compute_norms(rows: Float32Array) -> Float32Array:
    return np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-20))


def normalize_rows(rows: Float32Array) -> Float32Array:
    return rows / _compute_norms(rows)


def to_linear_features(rows: Rows) -> Float32Array:
    """Return dense rows that suit a dot product. Histograms get the Hellinger map."""
    return np.sqrt(rows.to_dense()) if isinstance(rows, SparseRows) else rows


@dataclass(frozen=True)
class Embedding:
    tag: ClassVar = "embedding"

    center: Float32Array
    components: Float32Array
    points: Float32Array  # one for each image; in an index they have unit length

    def __post_init__(self) -> None:
        check_shape("components", self.components, len(self.components), *self.center.shape[:1])
        check_shape("center", self.center, self.components.shape[1])
        check_shape("points", self.points, len(self.points), len(self.components))

    def project(self, features: Float32Array) -> Float32Array:
        return (features - self.center) @ self.components.T

    @one_blas_thread
    def compute_cosines(self, features: Float32Array) -> Float32Array:
        """Compute the cosine similarity of each row of `features` to each point of an index."""
        projected = self.project(features)
        # A few images span so small a subspace that any projection onto it would seem similar.
        if len(self.components) < INDEX_COMPONENTS:
            norms = _compute_norms(features - self.center)
        else:
            norms = _compute_norms(projected)
        return np.divide(projected, norms) @ self.points.T


def _learn_components(
    sample: Float32Array, max_components: int, workers: int
) -> tuple[Float32Array, Float32Array]:
    """Return the center and the principal components, from the eigenvectors of the Gram matrix."""
    # The center is shrunk toward 0, so that even identical rows have a direction.
    center = sample.sum(axis=0) / np.float32(len(sample) + 1)
    centered = QuantizedMatrix((row[np.newaxis] - center for row in sample), *sample.shape)
    variances, eigenvectors = np.linalg.eigh(centered.compute_gram(workers))
    rank = np.count_nonzero(variances > _MIN_RELATIVE_VARIANCE * variances[-1])
    n_components = np.clip(rank, 1, max_components)
    leading_vectors = np.ascontiguousarray(eigenvectors[:, ::-1][:, :n_components].T)
    return center, normalize_rows(centered.combine_rows(leading_vectors, workers))


@one_blas_thread
def embed_images(
    task: EncodeTask,
    items: list[Item],
    executor: Executor,
    max_components: int | None = None,
    column_factors: Float32Array | None = None,
) -> tuple[Embedding, Float32Array]:
    """Encode and project `items`, and return the embedding with the images' summary features.

    Only the full vectors of a random sample are held in memory. `column_factors` scale the vectors.
    """
    encoder = task.encoder
    order = np.random.default_rng(0).permutation(len(items))
    summaries: list[Float32Array] = []

    def iter_features() -> Iterator[Float32Array]:
        results = executor.map_or_raise(task, [items[index] for index in order], "encoding")
        for batch in iter_batches(results, encoder.batch_size):
            rows = concatenate_rows(batch, encoder.length, encoder.is_histogram)
            if column_factors is not None:
                rows = to_linear_features(rows) * column_factors
            summaries.append(encoder.summarize(rows))
            yield to_linear_features(rows)

    batches = iter_features()
    n_sample_batches = -(-_SAMPLE_ROWS // encoder.batch_size)
    sample = np.concatenate(list(itertools.islice(batches, n_sample_batches)))
    if max_components is None:
        max_components = min(_MAX_POOL_COMPONENTS, (len(sample) + 1) // 2)
    center, components = _learn_components(sample, max_components, executor.n_threads)
    offset = components @ center
    points = [batch @ components.T - offset for batch in itertools.chain([sample], batches)]
    inverse_order = np.argsort(order)
    embedding = Embedding(center, components, np.concatenate(points)[inverse_order])
    return embedding, np.concatenate(summaries)[inverse_order]


def compute_directions(points: Float32Array, n_classes: int = 0) -> Float32Array:
    """Return unit rows on the leading components, half whitened so that none dominates."""
    leading = points[:, : max(_GRAPH_COMPONENTS, 2 * n_classes)]
    return normalize_rows(leading / np.sqrt(leading.std(axis=0) + np.float32(1e-12)))
