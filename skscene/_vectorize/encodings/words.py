"""A spatial pyramid of visual word histograms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from skscene import encoding
from skscene._core.validation import Float32Array, Float64Array, check_integer
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encodings.base import (
    UNIT_SQUARE,
    Encoding,
    EncodingConfig,
    Sample,
    compute_entropy,
    compute_log_distance,
    gather_patches,
    learn_with_fallback,
)
from skscene.encoding._positions import find_cell_index
from skscene.encoding._pyramid import MAX_LEVELS


@dataclass(frozen=True)
class WordPyramid(Encoding):
    tag: ClassVar = "word-pyramid"
    is_histogram: ClassVar = True

    vocabulary: Float32Array
    metric: str
    levels: int
    offset: float = 0  # the position of a patch within its grid cell, as a fraction of the step

    def __post_init__(self) -> None:
        check_integer("levels", self.levels, maximum=MAX_LEVELS)
        self.index  # noqa: B018 (its constructor validates the vocabulary and the metric)

    @cached_property
    def index(self) -> encoding.WordIndex:
        return encoding.WordIndex(self.vocabulary, metric=self.metric)

    @property
    def length(self) -> int:
        return len(self.vocabulary) * (4**self.levels - 1) // 3

    def encode_patches(self, descriptors: Float32Array) -> NDArray[Any]:
        return self.index.assign(descriptors)

    def pool(self, grids: list[Grid]) -> Float32Array:
        n_words = len(self.vocabulary)
        is_complete_grid = len(grids) == 1 and grids[0].valid_mask is None and grids[0].values.size
        if is_complete_grid and self.offset == 0:
            return encoding.spm_histogram(grids[0].values, n_words, levels=self.levels)
        words, positions = gather_patches(grids, self.offset)
        return encoding.spm_histogram(
            words, n_words, levels=self.levels, positions=positions, image_shape=UNIT_SQUARE
        )

    def summarize(self, vectors: Float32Array) -> Float32Array:
        """Measure the uniformity of the word histogram, and the similarity between cells."""
        cells = vectors.reshape(len(vectors), -1, len(self.vocabulary))
        roots = np.sqrt(cells[:, :5])  # the entire image, then its quadrants
        root_sum = roots[:, 0].sum(axis=1)
        columns = [np.log(compute_entropy(cells[:, 0]) + 0.02), root_sum]
        if self.levels > 1:
            top, bottom = roots[:, 1] + roots[:, 2], roots[:, 3] + roots[:, 4]
            left, right = roots[:, 1] + roots[:, 3], roots[:, 2] + roots[:, 4]
            columns.append(compute_log_distance(top, bottom))
            columns.append(compute_log_distance(left, right))
        if self.levels > 2:
            columns.append(np.sqrt(cells[:, 5:21]).sum(axis=(1, 2)) / (root_sum + 1e-12))
        return np.column_stack(columns)

    def attribute_to_patches(self, grids: list[Grid], terms: Float64Array) -> list[Float64Array]:
        """Divide each bin's term equally among the patches in that bin."""
        n_words = len(self.vocabulary)
        contribution_maps = [np.zeros(grid.values.shape) for grid in grids]
        level_start = 0
        for level in range(self.levels):
            cells_per_axis = 2**level
            bins_by_grid = []
            for grid in grids:
                cell_coordinates = find_cell_index(grid.get_positions(self.offset), cells_per_axis)
                cell_indices = cell_coordinates @ [cells_per_axis, 1]
                bins_by_grid.append(cell_indices * n_words + grid.get_valid_values())
            counts = np.bincount(np.concatenate(bins_by_grid))
            for contributions, grid, bins in zip(
                contribution_maps, grids, bins_by_grid, strict=True
            ):
                contributions[grid.get_valid_mask()] += terms[level_start + bins] / counts[bins]
            level_start += cells_per_axis**2 * n_words
        return contribution_maps


@dataclass(frozen=True)
class WordConfig(EncodingConfig):
    is_histogram: ClassVar = True

    n_words: int = 300
    metric: str = "l2"
    levels: int = 3
    n_descriptors: int = 100_000

    @property
    def sample_size(self) -> int:
        return self.n_descriptors

    def estimate_row_bytes(self, n_descriptors: float, n_features: int) -> float:
        bins_per_level = self.n_words * 4.0 ** np.arange(self.levels)
        expected_nonzeros = bins_per_level * -np.expm1(-n_descriptors / bins_per_level)
        return 8 * expected_nonzeros.sum()  # a value and a column index for each

    def learn(self, sample: Sample, seed: int, workers: int) -> WordPyramid:
        points = np.ascontiguousarray(sample.points)

        def learn_words(n_words: int) -> Float32Array:
            return encoding.learn_vocabulary(
                points, n_words, metric=self.metric, rng=seed, workers=workers
            )

        vocabulary = learn_with_fallback(learn_words, self.n_words)
        return WordPyramid(vocabulary, self.metric, self.levels)
