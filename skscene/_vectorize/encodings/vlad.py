"""VLAD: the sum of the residuals between the patches and their nearest visual words."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from skscene import encoding
from skscene._core.validation import Float32Array
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encodings.base import (
    UNIT_SQUARE,
    Sample,
    gather_patches,
    learn_with_fallback,
)
from skscene._vectorize.encodings.regional import RegionalConfig, RegionalEncoding, count_regions


@dataclass(frozen=True)
class VladEncoding(RegionalEncoding):
    tag: ClassVar = "vlad"

    vocabulary: Float32Array

    def __post_init__(self) -> None:
        self._check_fields(self.vocabulary)

    @cached_property
    def _index(self) -> encoding.WordIndex:
        return encoding.WordIndex(self.vocabulary, metric="l2")

    @property
    def length(self) -> int:
        return count_regions(self.regions) * self.vocabulary.size

    def summarize(self, vectors: Float32Array) -> Float32Array:
        return self._summarize_regions(vectors, self.vocabulary.shape)

    def pool(self, grids: list[Grid]) -> Float32Array:
        points, positions = gather_patches(grids, self.offset)
        if self.position_weight:
            # The points are already projected, so this only appends their positions.
            points = encoding.reduce_descriptors(
                points,
                position_weight=self.position_weight,
                positions=positions,
                image_shape=UNIT_SQUARE,
            )
        return encoding.vlad_encode(
            points,
            self._index,
            positions=positions,
            image_shape=UNIT_SQUARE,
            regions=self.regions,
            power=self.power,
        )


@dataclass(frozen=True)
class VladConfig(RegionalConfig):
    def learn(self, sample: Sample, seed: int, workers: int) -> VladEncoding:
        pca = encoding.learn_pca(sample.points, min(self.n_pca, *sample.points.shape))
        points = encoding.reduce_descriptors(
            sample.points,
            pca,
            position_weight=self.position_weight,
            positions=sample.positions,
            image_shape=UNIT_SQUARE,
            workers=workers,
        )

        def learn_words(n_words: int) -> Float32Array:
            return encoding.learn_vocabulary(
                points, n_words, metric="l2", rng=seed, workers=workers
            )

        vocabulary = learn_with_fallback(learn_words, self.n_words)
        return VladEncoding(
            pca, self.position_weight, self.power, self.regions, offset=0.5, vocabulary=vocabulary
        )
