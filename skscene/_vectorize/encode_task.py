"""The executor's task that reads an image and encodes it, through the cache if there is one."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from skscene._core.sparse_matrix import SparseRows
from skscene._core.validation import Float32Array
from skscene._core.warnings import ImageSizeWarning, warn
from skscene._format.archive import write_archive
from skscene._preprocessing.image import AUGMENTATIONS, PreparedImage
from skscene._runtime.cache import Cache, get_or_compute, hash_arrays, hash_values
from skscene._runtime.decode_cache import CachedPath, decode_once
from skscene._runtime.executor import try_task
from skscene._runtime.image_errors import ImageContentError
from skscene._runtime.rows import Rows, from_arrays, to_arrays
from skscene._runtime.scheduler import MAX_SMALL_VALUES, Item
from skscene._vectorize.encoder import Branch, Encoder
from skscene.io._image._raster import ImageError
from skscene.io._image._read import Source, is_path


@dataclass(frozen=True)
class EncodeTask:
    """Returns a row for each augmentation of an image. Histograms are returned as sparse rows."""

    encoder: Encoder
    cache: Cache | None = None
    augment: str | None = None

    @cached_property
    def _encoder_hash(self) -> str:
        archive = io.BytesIO()
        write_archive(archive, self.encoder)
        return hashlib.sha256(archive.getbuffer()).hexdigest()

    @cached_property
    def _can_batch(self) -> bool:
        has_cacheable_branch = any(branch.is_cacheable for branch in self.encoder.branches)
        return self.augment is None and not has_cacheable_branch

    def _encode_branch(
        self, source: Source, branch: Branch, images: Sequence[PreparedImage]
    ) -> Iterable[Float32Array]:
        """Encode one branch. A network's vector is cached separately, since all folds reuse it."""

        def compute_vectors() -> list[Float32Array]:
            return list(branch.encode_unweighted(images))

        def compute_key() -> str:
            (image,) = images
            pixels = hash_arrays(image.planes, image.mask)
            return hash_values(branch.descriptor, branch.encoding, pixels)

        if not branch.is_cacheable:
            return compute_vectors()
        if self.cache is None and isinstance(source, CachedPath):
            return decode_once(source, compute_key(), compute_vectors)
        return get_or_compute(self.cache, compute_key, compute_vectors)

    def _read_image(self, index: int, source: Source) -> PreparedImage:
        image, area = self.encoder.preprocessor.read(source, index)
        if self.encoder.preprocessor.is_mosaic(area):
            name = source if is_path(source) else f"image {index}"
            warn(
                f"{name} is many times as large as a training tile, and is described as a whole; "
                "to label it by windows, use skscene map or predict_map",
                ImageSizeWarning,
            )
        return image

    def _to_rows(self, vectors: Float32Array) -> Rows:
        return SparseRows.from_matrix(vectors) if self.encoder.is_histogram else vectors

    def _encode_image(self, source: Source, image: PreparedImage) -> Rows:
        encode_branch = partial(self._encode_branch, source)
        rows = [
            self.encoder.encode([image.rotate_and_flip(*augmentation)], encode_branch)
            for augmentation in AUGMENTATIONS[self.augment]
        ]
        return self._to_rows(np.concatenate(rows) if len(rows) > 1 else rows[0])

    def __call__(self, index: int, source: Source) -> Rows:
        arrays = get_or_compute(
            self.cache,
            lambda: (self._encoder_hash, self.augment),
            lambda: to_arrays(self._encode_image(source, self._read_image(index, source))),
            [(index, source)],
            self.encoder.preprocessor.read_options,
        )
        return from_arrays(arrays, self.encoder.length)

    def _encode_or_defer(self, index: int, source: Source) -> Rows | PreparedImage:
        """Return the image's rows, or the image itself if it is small enough for a batch."""
        image = self._read_image(index, source)
        if image.mask is None and image.planes.size <= MAX_SMALL_VALUES:
            return image
        return self._encode_image(source, image)

    def process_batch(self, items: Sequence[Item]) -> list[Rows | ImageError]:
        """Read all the small images first, so that a kernel can encode them in one call."""
        if self.cache is not None or not self._can_batch:
            return [try_task(self, item) for item in items]
        results: list[Any] = [try_task(self._encode_or_defer, item) for item in items]
        deferred = [i for i, result in enumerate(results) if isinstance(result, PreparedImage)]
        if not deferred:
            return results
        try:
            rows = self._to_rows(self.encoder.encode([results[i] for i in deferred]))
        except ImageContentError:  # repeat them one at a time, to name the image
            for i in deferred:
                results[i] = try_task(self, items[i])
            return results
        for row, i in enumerate(deferred):
            results[i] = rows[row : row + 1]
        return results
