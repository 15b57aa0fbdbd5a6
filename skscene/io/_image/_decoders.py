"""Decoding of every format except TIFF.

Pillow decodes a file unless it would reduce the samples to 8 bits, rescale them or reject the file.
"""

import io
import math
import re
import struct
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from skscene.io._image._jpeg import ensure_end_marker, read_jpeg_header
from skscene.io._image._pixel_limit import doubled_pixel_limit
from skscene.io._image._raster import (
    MAX_PIXELS,
    TOO_LARGE_REMEDY,
    Raster,
    ReadOptions,
    TooLargeError,
    check_size,
    is_last_band_alpha,
    lock_if_large,
    reserve_memory,
)

# Pillow's other plugins are excluded because some, such as EPS, start external programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
_ORIENTATION_INFO_KEYS = ("exif", "xmp", "Raw profile type exif")

_JPEG2000_CODESTREAM_START = b"\xff\x4f\xff\x51"

_PNG_SIGNATURE_LENGTH = 8
_PNG_BIT_DEPTH_OFFSET = 24
_PNG_METADATA_CHUNKS = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")

# No decoder reports the bit depth of AVIF. These are flags in its AV1 configuration box.
_AV1_CONFIGURATION = re.compile(rb"av1C\x81.(.)", re.DOTALL)
_AV1_HIGH_BIT_DEPTH = 0x40
_AV1_TWELVE_BIT = 0x20
_MAX_PILLOW_AVIF_PIXELS = 44_000_000


class DecodedSamples(NamedTuple):
    samples: NDArray[Any]
    white_level: int | None = None  # None means the maximum of the dtype
    has_alpha: bool = True  # applies only to two or four bands

    def to_raster(self, read_options: ReadOptions) -> Raster:
        raster = Raster.from_samples(
            np.atleast_3d(self.samples),
            read_options,
            has_alpha=self.has_alpha,
            white_level=self.white_level,
        )
        if raster.alpha is None or self.white_level is None:
            return raster
        return replace(raster, alpha=raster.alpha / np.float32(self.white_level))


def decode_non_tiff(
    file: BinaryIO,
    file_format: str | None,
    read_options: ReadOptions,
    min_pixels: int | None,
    stack: ExitStack,
) -> Raster:
    """Decode `file`. A JPEG with many more than `min_pixels` is decoded at a reduced size."""
    if file_format == "JPEG2000":
        decoded = _decode_jpeg2000_samples(file, stack)
        if decoded is not None:
            return decoded.to_raster(read_options)
    try:
        return _open_and_decode(file, file_format, read_options, min_pixels, stack)
    except OSError:
        if file_format != "JPEG":
            raise
        return _decode_rejected_jpeg(_read_content(file), read_options, min_pixels, stack)
    except ValueError as error:
        if file_format != "PNG" or isinstance(error, TooLargeError):
            raise
        # An error that the metadata did not cause is raised again by this call.
        return _open_and_decode(_strip_png_metadata(file), "PNG", read_options, min_pixels, stack)


def open_pillow_image(file: BinaryIO, file_format: str | None) -> Image.Image:
    """Parse the header of `file` with Pillow, without decoding pixels."""
    if file_format == "HEIF":
        try:
            import pillow_heif
        except ImportError:
            raise ValueError("reading HEIC needs the extra 'heic': install skscene[heic]") from None
        pillow_heif.register_heif_opener()
    formats = (file_format,) if file_format in ("AVIF", "HEIF") else _PILLOW_FORMATS
    with (
        doubled_pixel_limit as pillow_limit,
        suppress(Image.DecompressionBombError, Image.DecompressionBombWarning),
    ):
        image = Image.open(file, formats=formats)
        if pillow_limit is None or image.width * image.height <= pillow_limit:
            return image
    limit = min(MAX_PIXELS, pillow_limit or MAX_PIXELS)
    raise TooLargeError(f"the image exceeds the limit of {limit:,} pixels; {TOO_LARGE_REMEDY}")


def convert_pillow_image(image: Image.Image, read_options: ReadOptions) -> Raster:
    """Return the pixels of a Pillow image, without modifying it."""
    check_size(image.height, image.width)
    image.load()
    orientation = _get_orientation(image)
    may_have_extra_bands = image.format in ("TIFF", "JPEG2000")
    if image.mode == "I" and image.format == "PPM":
        image = image.convert("I;16")
    has_alpha = image.has_transparency_data and not image.mode.startswith(("I", "F"))
    if has_alpha:
        if image.mode not in ("LA", "RGBA"):
            image = image.convert("RGBA")
    elif not (image.mode in ("1", "L", "RGB", "F") or image.mode.startswith("I")):
        image = image.convert("RGB")
    samples = np.atleast_3d(np.asarray(image))
    if has_alpha and may_have_extra_bands:
        has_alpha = is_last_band_alpha(samples)
    raster = Raster.from_samples(samples, read_options, has_alpha=has_alpha)
    return raster.apply_orientation(orientation)


def _read_content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _get_orientation(image: Image.Image) -> object:
    if not any(key in image.info for key in _ORIENTATION_INFO_KEYS):
        return None
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, OSError):
        return None  # damaged metadata does not affect the pixels


def _open_and_decode(
    file: BinaryIO,
    file_format: str | None,
    read_options: ReadOptions,
    min_pixels: int | None,
    stack: ExitStack,
) -> Raster:
    image = stack.enter_context(open_pillow_image(file, file_format))
    width, height = image.size
    check_size(height, width)
    if min_pixels is not None:
        scale = math.sqrt(min_pixels / (width * height))
        image.draft(None, (math.ceil(scale * width), math.ceil(scale * height)))
    if image.info.get("progressive"):
        # A progressive JPEG holds all its coefficients in memory, whatever the output size.
        lock_if_large(width * height, stack)
    else:
        lock_if_large(image.width * image.height, stack)

    decoded = _decode_exact_samples(image, file)
    if decoded is not None:
        return decoded.to_raster(read_options).apply_orientation(_get_orientation(image))
    raster = convert_pillow_image(image, read_options)
    if image.size == (width, height):
        return raster
    return replace(raster, reduction=max(width, height) / max(image.size))


def _decode_exact_samples(image: Image.Image, file: BinaryIO) -> DecodedSamples | None:
    """Decode the stored samples of `file`, or return None if Pillow's `image` preserves them."""
    match image.format:
        case "PNG":
            return _decode_png_samples(image, file)
        case "PPM":
            return _decode_ppm_samples(image, file)
        case "AVIF":
            return _decode_avif_samples(image, file)
        case "HEIF":
            return _decode_heif_samples(image, file)
    return None


def _decode_png_samples(image: Image.Image, file: BinaryIO) -> DecodedSamples | None:
    file.seek(_PNG_BIT_DEPTH_OFFSET)
    is_16_bit = file.read(1) == b"\x10"
    # Pillow also misses the transparent color of some files with a low bit depth.
    if not is_16_bit and "transparency" not in image.info:
        return None
    from imagecodecs import png_decode

    image.load()
    return DecodedSamples(png_decode(_read_content(file)))


def _decode_ppm_samples(image: Any, file: BinaryIO) -> DecodedSamples | None:
    """Parse samples of over 8 bits, which Pillow rescales. imagecodecs has no PPM decoder."""
    decoder_name, _, offset, decoder_arguments = image.tile[0]
    if decoder_name == "raw" or image.mode == "1":
        return None
    white_level = decoder_arguments[-1]
    if white_level < 256:
        return None
    body = _read_content(file)[offset:]
    if decoder_name == "ppm_plain":
        tokens = re.sub(rb"#.*", b"", body).split()
        values = np.array(tokens, np.uint16)
    else:
        values = np.frombuffer(body, ">u2", len(body) // 2)
    shape = (image.height, image.width, len(image.getbands()))
    n_samples = math.prod(shape)
    if len(values) < n_samples:
        raise OSError(f"the file is truncated: it has {len(values):,} of {n_samples:,} samples")
    return DecodedSamples(values[:n_samples].astype(np.uint16).reshape(shape), white_level)


def _decode_avif_samples(image: Image.Image, file: BinaryIO) -> DecodedSamples | None:
    data = _read_content(file)
    flag_bytes = b"".join(_AV1_CONFIGURATION.findall(data))
    has_high_bit_depth = any(flags & _AV1_HIGH_BIT_DEPTH for flags in flag_bytes)
    if not has_high_bit_depth and image.width * image.height <= _MAX_PILLOW_AVIF_PIXELS:
        return None
    from imagecodecs import avif_decode

    samples = avif_decode(data, index=0, numthreads=1)
    if samples.dtype == np.uint8:
        return DecodedSamples(samples)
    bit_depth = 12 if any(flags & _AV1_TWELVE_BIT for flags in flag_bytes) else 10
    return DecodedSamples(samples, 2**bit_depth - 1)


def _decode_heif_samples(image: Image.Image, file: BinaryIO) -> DecodedSamples | None:
    bit_depth = image.info.get("bit_depth", 8)
    if bit_depth <= 8:
        return None
    from pillow_heif import open_heif

    stream = io.BytesIO(_read_content(file))
    heif_file = open_heif(stream, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    return DecodedSamples(np.array(heif_file), 2**bit_depth - 1)


def _decode_jpeg2000_samples(file: BinaryIO, stack: ExitStack) -> DecodedSamples | None:
    """Decode a file with over 8 bits or over 4 bands. Return None for any other."""
    data = _read_content(file)
    # No decoder reports the bit depth, nor the size of a file with over 4 bands before decoding it.
    # Both have fixed offsets in the SIZ segment, which starts the codestream.
    codestream_offset = data.find(_JPEG2000_CODESTREAM_START)
    right, bottom, left, top, n_bands, precision = struct.unpack_from(
        ">8x4I16xHB", data, max(0, codestream_offset)
    )
    is_signed = precision >= 128
    bit_depth = precision % 128 + 1
    if codestream_offset < 0 or (bit_depth <= 8 and n_bands <= 4):
        return None
    from imagecodecs import jpeg2k_decode

    height, width = bottom - top, right - left
    check_size(height, width)
    reserve_memory(height * width * n_bands * math.ceil(bit_depth / 8), stack)
    samples = np.atleast_3d(jpeg2k_decode(data, planar=False))
    white_level = None if is_signed else 2**bit_depth - 1
    has_alpha = n_bands in (2, 4) and is_last_band_alpha(samples, white_level)
    return DecodedSamples(samples, white_level, has_alpha)


def _decode_8_bit_jpeg(data: bytes) -> NDArray[Any]:
    with open_pillow_image(io.BytesIO(data), "JPEG") as image:
        return np.asarray(image)


def _decode_rejected_jpeg(
    data: bytes, read_options: ReadOptions, min_pixels: int | None, stack: ExitStack
) -> Raster:
    """Decode a JPEG that Pillow rejected, if it has over 8 bits or lacks only its EOI marker."""
    header, _ = read_jpeg_header(data)
    if not header.bits:
        raise UnidentifiedImageError
    check_size(header.height, header.width)
    reserve_memory(6 * header.height * header.width, stack)
    if header.bits > 8:
        from imagecodecs import jpeg8_decode

        samples = jpeg8_decode(ensure_end_marker(data, jpeg8_decode))
        decoded = DecodedSamples(samples, 2**header.bits - 1, has_alpha=False)
        return decoded.to_raster(read_options).apply_orientation(_get_orientation(header))
    if header.bits < 8 or header.layers not in (1, 3, 4):
        raise ValueError(
            f"a JPEG with {header.layers} bands of {header.bits} bits is not supported; "
            "save it as TIFF"
        )
    repaired_file = io.BytesIO(ensure_end_marker(data, _decode_8_bit_jpeg))
    return _open_and_decode(repaired_file, "JPEG", read_options, min_pixels, stack)


def _strip_png_metadata(file: BinaryIO) -> BinaryIO:
    """Return a copy of `file` without its color profile and text chunks, which are not needed.

    Pillow rejects such a chunk if it decompresses to over 1 MB. `imagecodecs.png_decode` accepts
    it, but reports neither the EXIF orientation nor the image size before decoding.
    """
    stream = io.BytesIO(_read_content(file))
    chunks = [stream.read(_PNG_SIGNATURE_LENGTH)]
    chunk_reader = PngImagePlugin.ChunkStream(stream)
    chunk_type = b""
    with suppress(struct.error, SyntaxError):  # the decoder reports a truncated or damaged file
        while chunk_type != b"IEND":
            chunk_start = stream.tell()
            chunk_type, _, data_length = chunk_reader.read()
            stream.seek(chunk_start)
            chunk = stream.read(data_length + 12)  # the length, type and CRC have 4 bytes each
            if chunk_type not in _PNG_METADATA_CHUNKS:
                chunks.append(chunk)
    return io.BytesIO(b"".join(chunks))
