"""Learning each branch's encoding from a sample of the training images' descriptors."""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float32Array
from skscene._format.archive import read_archive, write_archive
from skscene._preprocessing.image import AUGMENTATIONS
from skscene._runtime.cache import Cache, get_or_compute
from skscene._runtime.executor import Executor
from skscene._runtime.scheduler import Item
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.encoder import Branch, Encoder
from skscene._vectorize.encodings.base import Sample
from skscene._vectorize.planning import EncoderPlan
from skscene.io._image._read import Source

_DEFAULT_SAMPLED_IMAGES = 150  # more are used if the sample is large or the images are small
_MIN_SAMPLED_IMAGES = 50
# Sampling an image costs more than encoding it, so a small collection takes more descriptors from
# each of fewer images. A mixture is not sensitive to that.
_DEFAULT_DESCRIPTORS_PER_IMAGE = 200
_MAX_DESCRIPTORS_PER_IMAGE = 600
_N_COORDINATES = 3  # the row, column and scale that follow each sampled descriptor


class _ImageSample(NamedTuple):
    rows: Float32Array  # descriptors with their coordinates
    grid_shape: tuple[int, ...]


def _sample_grids(grids: list[Grid], sample_size: int, rng: "np.random.Generator") -> _ImageSample:
    """Draw about `sample_size` descriptors, from each grid in proportion to its size."""
    values_by_grid = [grid.get_valid_values() for grid in grids]
    fraction = min(1, sample_size / max(1, sum(map(len, values_by_grid))))
    rows = []
    for grid, values in zip(grids, values_by_grid, strict=True):
        row_count = max(round(fraction * len(values) + 0.49), min(len(values), 1))
        indices = rng.choice(len(values), row_count, replace=False)
        positions = grid.get_positions(0.5)[indices]
        scales = np.full((row_count, 1), grid.scale)
        rows.append(np.hstack([values[indices], positions, scales], dtype=np.float32))
    return _ImageSample(np.concatenate(rows), grids[0].values.shape[:2])


@dataclass(frozen=True)
class _SampleTask:
    """Draws one image's contribution to the sample of each branch."""

    plan: EncoderPlan
    n_images: int
    first_index: int
    augment: str | None
    seed: int

    def __call__(self, index: int, source: Source) -> list[_ImageSample | None]:
        preprocessor, branches = self.plan.preprocessor, self.plan.config.branches
        rng = np.random.default_rng([self.seed, index])
        augmentations = AUGMENTATIONS[self.augment]
        image, _ = preprocessor.read(source)
        image = image.rotate_and_flip(*augmentations[rng.integers(len(augmentations))])
        branch_images = preprocessor.make_branch_inputs(image, [branch.view for branch in branches])
        samples: list[_ImageSample | None] = []
        for branch, branch_image in zip(branches, branch_images, strict=True):
            if branch.encoding.sample_size == 1 and index != self.first_index:
                samples.append(None)  # it learns only the descriptor's shape; a network is slow
            else:
                sample_size = -(-branch.encoding.sample_size // self.n_images)
                samples.append(_sample_grids(branch.descriptor(branch_image), sample_size, rng))
        return samples


def _select_sampled_items(plan: EncoderPlan, items: list[Item], seed: int) -> list[Item]:
    """Draw the images to sample. They are renumbered, so that skipped files change no seed."""
    image_count = 1
    for branch in plan.config.branches:
        sample_size = branch.encoding.sample_size
        patches_per_image, _ = branch.descriptor.estimate_shape(plan.area)
        required_count = max(
            min(sample_size, _DEFAULT_SAMPLED_IMAGES),
            int(sample_size / min(patches_per_image, _DEFAULT_DESCRIPTORS_PER_IMAGE)),
        )
        if not branch.encoding.is_histogram:
            min_count = int(sample_size / min(patches_per_image, _MAX_DESCRIPTORS_PER_IMAGE))
            max_count = max(min_count, len(items) // 3, _MIN_SAMPLED_IMAGES)
            required_count = min(required_count, max_count)
        image_count = max(image_count, required_count)
    indices = np.random.default_rng(seed).permutation(len(items))[:image_count]
    sources = [source for _, source in items]
    return [(index, sources[index]) for index in sorted(indices.tolist())]


def _draw_samples(task: _SampleTask, items: list[Item], executor: Executor) -> list[Sample]:
    # These buffers grow in place, where a list of arrays would have to be copied.
    buffers = [bytearray() for _ in task.plan.config.branches]
    first_samples: list[_ImageSample] = []
    for image_samples in executor.map_or_raise(task, items, "sampling"):
        if not first_samples:
            first_samples = [sample for sample in image_samples if sample is not None]
        for buffer, first, sample in zip(buffers, first_samples, image_samples, strict=True):
            if sample is None:
                continue
            if sample.rows.shape[1] != first.rows.shape[1]:
                raise ValueError(
                    f"the descriptor gives {first.rows.shape[1] - _N_COORDINATES} values for one "
                    f"image and {sample.rows.shape[1] - _N_COORDINATES} for another"
                )
            buffer += sample.rows.data
    samples = []
    descriptors = task.plan.config.descriptors
    for buffer, first, descriptor in zip(buffers, first_samples, descriptors, strict=True):
        rows = np.frombuffer(buffer, np.float32).reshape(-1, first.rows.shape[1])
        points, coordinates = rows[:, :-_N_COORDINATES], rows[:, -_N_COORDINATES:]
        matrices = None
        if isinstance(descriptor, BuiltinDescriptor):
            matrices = descriptor.make_symmetry_matrices(points.shape[1])
        positions, scales = coordinates[:, :2], coordinates[:, 2]
        samples.append(Sample(points, positions, first.grid_shape, scales, matrices))
    return samples


def _learn_encoder(
    plan: EncoderPlan, items: list[Item], augment: str | None, seed: int, executor: Executor
) -> Encoder:
    weights = np.array([branch.weight for branch in plan.config.branches])
    factors = weights / weights.sum()
    # An additive kernel is linear in the scale of its inputs, and a dot product is quadratic.
    if not plan.config.is_histogram:
        factors = np.sqrt(factors)
    first_index, _ = items[0]
    task = _SampleTask(plan, len(items), first_index, augment, seed)
    samples = _draw_samples(task, items, executor)
    branches = []
    for branch, factor in zip(plan.config.branches, factors.tolist(), strict=True):
        encoding = branch.encoding.learn(samples.pop(0), seed, executor.n_threads)
        branches.append(Branch(branch.descriptor, encoding, factor, branch.view))
    return Encoder(plan.preprocessor, tuple(branches))


@one_blas_thread
def fit_encoder(
    plan: EncoderPlan,
    items: list[Item],
    seed: int,
    executor: Executor,
    cache: Cache | None = None,
    augment: str | None = None,
) -> Encoder:
    """Learn an encoder from a sample of `items`, or read it from `cache`."""
    items = _select_sampled_items(plan, items, seed)
    if cache is None:
        return _learn_encoder(plan, items, augment, seed, executor)

    def learn_archive() -> list[NDArray[Any]]:
        archive = io.BytesIO()
        write_archive(archive, _learn_encoder(plan, items, augment, seed, executor))
        return [np.frombuffer(archive.getbuffer(), np.uint8)]

    key = plan.config.branches, plan.preprocessor, augment, seed, [index for index, _ in items]
    read_options = plan.preprocessor.read_options
    (content,) = get_or_compute(cache, lambda: key, learn_archive, items, read_options)
    encoder = read_archive(io.BytesIO(content.data), "the cache's entry", Encoder)
    # An archive does not hold a network's path.
    return encoder.with_descriptors(plan.config.descriptors)
