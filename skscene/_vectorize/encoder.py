"""A fitted encoder: one preprocessor, then branches whose vectors are concatenated."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skscene._core.parallel import make_chunks
from skscene._core.validation import Float32Array, check_integer, check_number
from skscene._format.records import saved_as, saved_as_union
from skscene._preprocessing.image import PreparedImage
from skscene._preprocessing.preprocessor import BandView, Preprocessor, View
from skscene._runtime.rows import Rows, as_dense, get_batch_size
from skscene._runtime.scheduler import release_scheduler_lock
from skscene._vectorize.descriptors import DESCRIPTORS
from skscene._vectorize.descriptors.base import Descriptor, Grid
from skscene._vectorize.descriptors.custom import restore_functions
from skscene._vectorize.descriptors.network import NetworkDescriptor, restore_network
from skscene._vectorize.encodings import ENCODINGS
from skscene._vectorize.encodings.base import Encoding
from skscene._vectorize.encodings.mean import MeanEncoding
from skscene._vectorize.fused import FusedBranch, FusedBranches, make_fused_branch

MAX_LENGTH = 2**24

_MAX_BRANCHES = 16

Codes = list[list[Grid]]  # for each branch, its grids after `Encoding.encode_patches`


@dataclass(frozen=True)
class Branch:
    """A descriptor with its learned encoding."""

    tag: ClassVar = "branch"

    descriptor: Descriptor = field(metadata=saved_as_union(lambda: DESCRIPTORS))
    encoding: Encoding = field(
        metadata=saved_as_union(lambda: [kind for _, kind in ENCODINGS.values()])
    )
    factor: float  # scales the vector, and so sets the branch's weight in the kernel
    view: View | BandView | None = None

    def __post_init__(self) -> None:
        check_number("weights", self.factor)

    @property
    def is_cacheable(self) -> bool:
        """Whether its vector is slow to compute, and independent of the training images."""
        is_network = isinstance(self.descriptor, NetworkDescriptor)
        return is_network and isinstance(self.encoding, MeanEncoding)

    def encode_patches(self, image: PreparedImage) -> list[Grid]:
        grids = self.descriptor(image)
        return [grid._replace(values=self.encoding.encode_patches(grid.values)) for grid in grids]

    def pool(self, grids: list[Grid]) -> Float32Array:
        return self.encoding.pool(grids) * np.float32(self.factor)

    def encode_unweighted(self, images: Sequence[PreparedImage]) -> Iterable[Float32Array]:
        """Return each image's vector before `factor`. Words are assigned in one call for all."""
        if len(images) == 1 or not self.encoding.is_histogram:
            return (self.encoding.pool(self.encode_patches(image)) for image in images)
        grids_by_image = [self.descriptor(image) for image in images]
        descriptors = [
            grid.values.reshape(-1, grid.values.shape[2])
            for grid in itertools.chain.from_iterable(grids_by_image)
        ]
        all_descriptors = np.concatenate(descriptors)
        with release_scheduler_lock():
            all_words = self.encoding.encode_patches(all_descriptors)
        words_by_grid = iter(np.split(all_words, np.cumsum(list(map(len, descriptors)))))
        vectors = []
        for grids in grids_by_image:
            word_grids = [
                grid._replace(values=next(words_by_grid).reshape(grid.values.shape[:2]))
                for grid in grids
            ]
            vectors.append(self.encoding.pool(word_grids))
        return vectors


BranchFunction = Callable[[Branch, Sequence[PreparedImage]], Iterable[Float32Array]]


class _BranchPartition(NamedTuple):
    fused: dict[int, FusedBranches]  # for each view, under the index of its first branch
    unfused: list[int]


@dataclass(frozen=True)
class Encoder:
    """Encodes the images that `preprocessor.read` returns, after adjusting their contrast."""

    tag: ClassVar = "encoder"

    preprocessor: Preprocessor = field(metadata=saved_as("preparation"))
    branches: tuple[Branch, ...]

    def __post_init__(self) -> None:
        check_integer("descriptors", len(self.branches), maximum=_MAX_BRANCHES)
        band_views = [view for view in self.views if isinstance(view, BandView)]
        expected_count = max((max(view.bands) + 1 for view in band_views), default=0)
        read_options = self.preprocessor.read_options
        band_count = len(read_options.bands or ()) if read_options.is_multiband else 0
        if band_count != expected_count:
            raise ValueError(
                f"bands={read_options.bands} must name {expected_count or 'one band or three'}, "
                "as in training"
            )
        if self.length > MAX_LENGTH:
            raise ValueError(
                f"an image's vector would have {self.length:,} values, over the limit of "
                f"{MAX_LENGTH:,}; reduce n_words, levels or regions"
            )

    @cached_property
    def columns(self) -> list[slice]:
        """Each branch's range in the vector."""
        ends = itertools.accumulate((branch.encoding.length for branch in self.branches), initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    @property
    def length(self) -> int:
        return self.columns[-1].stop

    @property
    def descriptors(self) -> list[Descriptor]:
        return [branch.descriptor for branch in self.branches]

    @property
    def views(self) -> list[View | BandView | None]:
        return [branch.view for branch in self.branches]

    @cached_property
    def is_histogram(self) -> bool:
        return all(branch.encoding.is_histogram for branch in self.branches)

    @property
    def is_self_contained(self) -> bool:
        return all(descriptor.is_self_contained for descriptor in self.descriptors)

    @property
    def batch_size(self) -> int:
        """The number of vectors that are scored together."""
        return get_batch_size(self.length)

    def restore_user_inputs(
        self, path: object, functions: Any = None, network: Any = None
    ) -> "Encoder":
        """Attach the custom descriptors and the network, which the file `path` does not hold."""
        descriptors = restore_functions(self.descriptors, functions, path)
        return self.with_descriptors(restore_network(descriptors, network, path))

    def with_descriptors(self, descriptors: list[Descriptor]) -> "Encoder":
        branches = [
            replace(branch, descriptor=descriptor)
            for branch, descriptor in zip(self.branches, descriptors, strict=True)
        ]
        return replace(self, branches=tuple(branches))

    def scale_branches(self, factors: Sequence[float]) -> "Encoder":
        branches = [
            replace(branch, factor=branch.factor * factor)
            for branch, factor in zip(self.branches, factors, strict=True)
        ]
        return replace(self, branches=tuple(branches))

    def expand_to_columns(self, branch_values: Any) -> Any:
        """Repeat each branch's value for each of its columns."""
        return np.repeat(branch_values, [branch.encoding.length for branch in self.branches])

    def encode_patches(
        self, image: PreparedImage, adjustment: tuple[float, float] | None = None
    ) -> Codes:
        """Encode each patch. `adjustment` is a mean and a gain that replace the image's own."""
        branch_images = self.preprocessor.make_branch_inputs(image, self.views, adjustment)
        return list(map(Branch.encode_patches, self.branches, branch_images))

    def pool(self, codes: Codes) -> Float32Array:
        return np.concatenate(
            [branch.pool(grids) for branch, grids in zip(self.branches, codes, strict=True)]
        )

    def summarize(self, rows: Rows) -> Float32Array:
        """Compute the summary features by which outliers are detected."""
        summaries = []
        for batch in make_chunks(len(rows), self.batch_size):
            vectors = as_dense(rows[batch])
            branch_summaries = [
                branch.encoding.summarize(vectors[:, columns])
                for branch, columns in zip(self.branches, self.columns, strict=True)
            ]
            summaries.append(np.hstack(branch_summaries))
        return np.concatenate(summaries)

    @cached_property
    def _partition(self) -> _BranchPartition:
        """The branches that the fused kernel computes, and the others."""
        first_indices: dict[Any, int] = {}
        groups: dict[int, list[FusedBranch]] = {}
        unfused = []
        for index, (branch, columns) in enumerate(zip(self.branches, self.columns, strict=True)):
            fused = make_fused_branch(
                branch.descriptor, branch.encoding, branch.factor, columns.start
            )
            if fused is None:
                unfused.append(index)
            else:
                first_index = first_indices.setdefault(branch.view, index)
                groups.setdefault(first_index, []).append(fused)
        return _BranchPartition({i: FusedBranches(group) for i, group in groups.items()}, unfused)

    def encode(
        self,
        images: Sequence[PreparedImage],
        encode_branch: BranchFunction = Branch.encode_unweighted,
    ) -> Float32Array:
        """Return a row for each image. `encode_branch` computes the branches that are not fused."""
        vectors = np.empty((len(images), self.length), np.float32)
        views = self.views
        inputs_by_image = [self.preprocessor.make_branch_inputs(image, views) for image in images]
        inputs_by_branch = list(zip(*inputs_by_image, strict=True))
        for index, fused_branches in self._partition.fused.items():
            fused_branches.encode(inputs_by_branch[index], vectors)
        for index in self._partition.unfused:
            branch = self.branches[index]
            branch_vectors = encode_branch(branch, inputs_by_branch[index])
            for target, vector in zip(vectors[:, self.columns[index]], branch_vectors, strict=True):
                np.multiply(vector, np.float32(branch.factor), out=target)
        return vectors

    def __call__(self, image: PreparedImage) -> Float32Array:
        return self.encode([image])[0]
