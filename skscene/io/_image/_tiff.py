"""TIFF decoding with tifffile, which preserves bit depth, extra bands and planar layouts."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from skscene._core.validation import BoolArray
from skscene.io._image._raster import (
    Raster,
    ReadOptions,
    SampleFormat,
    check_byte_count,
    check_size,
    compute_white_level,
    is_last_band_alpha,
    make_band_count_error,
    reserve_memory,
)
from skscene.io._image._sidecars import Sidecars

_JPEG_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
_IS_PARSING_TAGS = ContextVar("is_parsing_tags", default=False)


def _should_log_record(record: logging.LogRecord) -> bool:
    return not (_IS_PARSING_TAGS.get() and "GDAL_NODATA" in record.getMessage())


logging.getLogger("tifffile").addFilter(_should_log_record)


@contextmanager
def _suppress_nodata_log() -> Iterator[None]:
    """Drop tifffile's log records about GDAL_NODATA, in this thread only.

    tifffile logs one for each file whose nodata is the minimum float, and then uses 0 instead.
    `_get_nodata` parses the tag correctly.
    """
    token = _IS_PARSING_TAGS.set(True)
    try:
        yield
    finally:
        _IS_PARSING_TAGS.reset(token)


def _get_area(page: Any) -> int:
    return page.imagelength * page.imagewidth


def _is_mask(page: Any) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def _select_image_pages(pages: list[Any]) -> list[Any]:
    """Exclude masks, overviews and thumbnails, which are not always tagged as such."""
    candidates = [page for page in pages if not _is_mask(page)] or pages
    candidates = [page for page in candidates if not page.is_reduced] or candidates
    max_area = max(map(_get_area, candidates))
    first_page = next(page for page in candidates if 4 * _get_area(page) > max_area or not max_area)
    return [page for page in candidates if page.shape == first_page.shape]


def _count_frames(tiff: Any, pages: list[Any]) -> int:
    """Count the frames. ImageJ and other programs may write one IFD for an entire stack."""
    if len(pages) == 1 and (tiff.is_imagej or tiff.is_shaped or tiff.is_stk):
        for series in tiff.series:
            if series.keyframe.offset == pages[0].offset and series.dataoffset is not None:
                return series.size // pages[0].size
    return len(pages)


def _get_nodata(page: Any, sidecars: Sidecars) -> float | None:
    if sidecars.nodata is not None:
        return sidecars.nodata
    text = page.tags.valueof("GDAL_NODATA")
    return float(text.replace(",", ".")) if text else None


def _get_photometric(page: Any) -> int:
    """Return the color space of the decoded samples."""
    if "PhotometricInterpretation" not in page.tags:
        return PHOTOMETRIC.MINISBLACK
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS:
        return PHOTOMETRIC.RGB
    return page.photometric


def _restore_lerc_nans(page: Any, samples: NDArray[Any]) -> None:
    """Write NaNs into `samples`. LERC stores them as masks, which tifffile discards."""
    from imagecodecs import lerc_decode

    segments = page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts)
    for data, segment_index in segments:
        if not data:
            continue
        _, masks = lerc_decode(data, masks=True)
        if masks is None:
            continue
        _, (plane, depth, top, left, _), (_, n_rows, n_cols, _) = page.decode(None, segment_index)
        block = samples[plane, depth, top : top + n_rows, left : left + n_cols]
        is_valid = masks.reshape(-1, *masks.shape[-2:]).min(axis=0)
        block[~is_valid[: block.shape[0], : block.shape[1]]] = np.nan


def _decode_page(page: Any) -> NDArray[Any]:
    is_lerc = page.compression == COMPRESSION.LERC
    if is_lerc and page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,):
        try:
            return page.asarray(maxworkers=1)
        except tifffile.TiffFileError:
            raise ValueError(
                "LERC with an alpha band is not supported; use another compression"
            ) from None
    samples = page.asarray(maxworkers=1).reshape(page.shaped)
    if is_lerc and samples.dtype.kind == "f":
        _restore_lerc_nans(page, samples)
    return samples


def _read_samples(tiff: Any, pages: list[Any], n_frames: int) -> NDArray[Any]:
    """Return the first `n_frames` frames as one (rows, cols, bands) array."""
    first_page = pages[0]
    file = tiff.filehandle
    is_contiguous_stack = n_frames > len(pages)
    end_offsets = [max(np.add(page.dataoffsets, page.databytecounts)) for page in pages[:n_frames]]
    if is_contiguous_stack:
        end_offsets.append(first_page.dataoffsets[0] + n_frames * first_page.nbytes)
    if max(end_offsets) > file.size:
        raise OSError(f"the file is truncated: it has {file.size:,} of {max(end_offsets):,} bytes")

    if is_contiguous_stack:
        file.seek(first_page.dataoffsets[0])
        frames = file.read_array(tiff.byteorder + first_page.dtype.char, n_frames * first_page.size)
    elif n_frames > 1:
        frames = np.stack([_decode_page(page) for page in pages[:n_frames]])
    else:
        frames = _decode_page(first_page)
    n_rows, n_cols, n_interleaved_bands = first_page.shaped[2:]
    planes = frames.reshape(-1, n_rows, n_cols, n_interleaved_bands)
    return np.moveaxis(planes, 0, 2).reshape(n_rows, n_cols, -1)


def _read_mask(tiff: Any, mask_pages: list[Any], shape: tuple[int, ...]) -> BoolArray | None:
    """Return the masked pixels of the first page of the given `shape`, or None if there is none."""
    for page in mask_pages:
        if (page.imagelength, page.imagewidth) == shape:
            check_byte_count(page.nbytes)
            return _read_samples(tiff, [page], 1).max(axis=2) == 0
    return None


def _get_sample_format(
    page: Any, samples: NDArray[Any], n_frames: int, nodata: float | None
) -> SampleFormat:
    photometric = _get_photometric(page)
    colormap = None
    # The colormap of a stack only tints its channels for display.
    if photometric == PHOTOMETRIC.PALETTE and n_frames == 1:
        colormap = page.colormap.T
        if colormap.max() < 256:  # some programs write 8 bits, although the standard requires 16
            colormap = colormap.astype(np.uint8)
    last_band_type = page.extrasamples[-1] if page.extrasamples and n_frames == 1 else None
    premultiplied = last_band_type == EXTRASAMPLE.ASSOCALPHA
    is_tagged_alpha = premultiplied or last_band_type == EXTRASAMPLE.UNASSALPHA
    # GDAL tags any fourth 8-bit band as alpha, even an infrared one.
    has_alpha = is_tagged_alpha and is_last_band_alpha(samples)
    if premultiplied and not has_alpha:
        has_alpha = bool((samples <= samples[..., -1:]).all())
    return SampleFormat(
        white_level=compute_white_level(samples.dtype, np.max(page.bitspersample).item()),
        nodata=nodata,
        colormap=colormap,
        min_is_white=photometric == PHOTOMETRIC.MINISWHITE,
        has_alpha=has_alpha,
        premultiplied=premultiplied,
    )


def _convert_cmyk_to_rgb(samples: NDArray[Any], white_level: int) -> NDArray[Any]:
    inverted = white_level - samples
    rgb = inverted[..., :3] * inverted[..., 3:].astype(np.uint32) // white_level
    return rgb.astype(samples.dtype)


def decode_tiff(
    file: BinaryIO, sidecars: Sidecars, read_options: ReadOptions, stack: ExitStack
) -> Raster:
    """Decode the frames that `read_options` selects, with their mask, nodata and orientation."""
    with _suppress_nodata_log():
        tiff: Any = stack.enter_context(tifffile.TiffFile(file))
        all_pages = [*tiff.pages, *(tiff.pages.first.pages or ())]
    pages = _select_image_pages(all_pages)
    first_page = pages[0]
    check_size(first_page.imagelength, first_page.imagewidth)

    n_frames = _count_frames(tiff, pages)
    n_frames_to_read = n_frames
    bands_per_frame = first_page.samplesperpixel * first_page.imagedepth
    if read_options.bands is not None:
        n_frames_to_read = min(n_frames, max(read_options.bands) // bands_per_frame + 1)
    elif n_frames > 1:
        raise make_band_count_error(n_frames * bands_per_frame)
    reserve_memory(n_frames_to_read * first_page.nbytes, stack)

    # GDAL omits the blocks that contain only nodata.
    nodata = _get_nodata(first_page, sidecars)
    if nodata is None and not all(any(page.databytecounts) for page in pages):
        raise OSError("the file is truncated, or contains no pixel data")
    if nodata is not None and first_page.dtype.kind == "f":
        first_page.nodata = nodata
    samples = _read_samples(tiff, pages, n_frames_to_read)

    photometric = _get_photometric(first_page)
    white_level = compute_white_level(samples.dtype, 8 * samples.itemsize)
    if photometric == PHOTOMETRIC.SEPARATED and samples.shape[2] == 4 and white_level:
        samples = _convert_cmyk_to_rgb(samples, white_level)
    elif photometric > PHOTOMETRIC.MASK:
        raise ValueError(
            f"the TIFF color space {PHOTOMETRIC(photometric).name} is not supported; "
            "save the image as RGB or grayscale"
        )

    mask_pages = [page for page in all_pages if _is_mask(page) and page is not first_page]
    mask = _read_mask(tiff, mask_pages, samples.shape[:2])
    if mask is None and sidecars.mask_file is not None:
        with tifffile.TiffFile(sidecars.mask_file) as mask_tiff:
            mask = _read_mask(mask_tiff, [mask_tiff.pages.first], samples.shape[:2])
    sample_format = _get_sample_format(first_page, samples, n_frames, nodata)
    raster = sample_format.make_raster(samples, read_options, mask)
    return raster.apply_orientation(first_page.tags.valueof("Orientation"))
