"""Reading images from files, Pillow images and arrays, and reporting those that are unusable."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from skscene._core.parallel import map_in_order
from skscene._core.validation import Float32Array
from skscene._core.warnings import SkippedInputWarning, warn
from skscene.io._image._decoders import convert_pillow_image, decode_non_tiff, open_pillow_image
from skscene.io._image._formats import UNSUPPORTED_FORMATS, detect_format
from skscene.io._image._raster import ImageError, Raster, ReadOptions, mask_nodata, wrap_array
from skscene.io._image._sidecars import read_sidecars

FilePath = str | os.PathLike[str]
Source = FilePath | Image.Image | NDArray[Any]

UNKNOWN_FORMAT_MESSAGE = "not an image in a known format, or its header is damaged"


class UnusableImagesError(ImageError):
    """Some images of a collection cannot be used. The message lists all of them.

    Attributes
    ----------
    errors : sequence of ImageError
        One error for each unusable image, which names the image and the cause.
    remedy : str or None
        How to continue without these images, or None if no usable image would remain.

    See Also
    --------
    check_images : Find the images that cannot be read, without raising.

    Examples
    --------
    >>> import numpy as np, skscene
    >>> from skscene.io import UnusableImagesError
    >>> try:
    ...     skscene.find_duplicates([np.eye(64), "missing.jpg"], on_error="raise")
    ... except UnusableImagesError as error:
    ...     print(*error.errors)
    ...     print(error.remedy)
    missing.jpg: No such file or directory
    set on_error="skip"
    """

    def __init__(self, errors: Sequence[ImageError], remedy: str | None) -> None:
        super().__init__(errors, remedy)
        self.errors = errors
        self.remedy = remedy

    def __str__(self) -> str:
        if len(self.errors) == 1:
            advice = f" ({self.remedy} to continue without it)" if self.remedy else ""
            return f"1 image cannot be used{advice}: {self.errors[0]}"
        advice = f" ({self.remedy} to continue without them)" if self.remedy else ""
        lines = "".join(f"\n  {error}" for error in self.errors)
        return f"{len(self.errors)} images cannot be used{advice}:{lines}"


def is_path(source: Any) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def open_file(path: FilePath) -> BufferedReader:
    """Open a regular file. A named pipe would block, and a device may never reach end of file."""
    mode = os.stat(path).st_mode  # noqa: PTH116 (a Path would cost more than the call)
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise OSError("it is a pipe, a socket or a device, not a regular file")
    return open(path, "rb")  # noqa: PTH123


def has_image_signature(path: FilePath) -> bool:
    """Return whether the file starts with the header of a supported image format."""
    try:
        with open_file(path) as file:
            file_format = detect_format(file)
            if file_format != "TIFF":
                open_pillow_image(file, file_format)
    except (OSError, ValueError):
        return False
    except Warning:  # the caller's filter raised Pillow's warning about an image's metadata
        return True
    return True


def hash_file(path: FilePath) -> str:
    """Return the SHA-256 digest of a file and of the sidecar data that affects its pixels."""
    with open_file(path) as file:
        digest = hashlib.file_digest(file, "sha256")
    mask_file, nodata = read_sidecars(path)
    if mask_file is not None:
        digest.update(mask_file.read_bytes())
    if nodata is not None:
        digest.update(repr(nodata).encode())
    return digest.hexdigest()


def _decode_file(
    path: FilePath, read_options: ReadOptions, min_pixels: int | None, stack: ExitStack
) -> Raster:
    file = stack.enter_context(open_file(path))
    file_format = detect_format(file)
    if file_format == "TIFF":
        from skscene.io._image._tiff import decode_tiff  # tifffile is slow to import

        return decode_tiff(file, read_sidecars(path), read_options, stack)
    if file_format in UNSUPPORTED_FORMATS:
        raise OSError(
            f"the {file_format} format is not supported; save the image as TIFF, PNG or JPEG"
        )
    raster = decode_non_tiff(file, file_format, read_options, min_pixels, stack)
    if file_format == "JPEG2000":  # the format has no field for nodata
        return mask_nodata(raster, read_sidecars(path).nodata)
    return raster


@contextmanager
def open_raster(
    source: Source, read_options: ReadOptions, min_pixels: int | None = None
) -> Iterator[Raster]:
    """Decode an image. A large image blocks other large images until the context exits.

    A JPEG with many more than `min_pixels` is decoded at a reduced size.
    """
    with ExitStack() as stack:
        if isinstance(source, Image.Image):
            raster = convert_pillow_image(source, read_options)
        elif isinstance(source, str | os.PathLike):
            try:
                raster = _decode_file(source, read_options, min_pixels, stack)
            except (OSError, ValueError, MemoryError, Warning):
                raise  # a Warning comes from the caller's "error" filter, and the file is readable
            except Exception as error:  # decoders raise many exception types for a damaged file
                raise OSError(f"the file is damaged ({error})") from error
        else:
            raster = wrap_array(source, read_options)
        yield raster


@contextmanager
def wrap_image_errors(source: Any, index: int | None = None) -> Iterator[None]:
    """Convert OSError and ValueError to an ImageError that names `source` by path or `index`."""
    if is_path(source):
        name = os.fspath(source)
    elif index is not None:
        name = f"image {index}"
    else:
        name = "image"
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError:
        raise ImageError(f"{name}: {UNKNOWN_FORMAT_MESSAGE}") from None
    except OSError as error:
        raise ImageError(f"{name}: {error.strerror or error}") from error
    except ValueError as error:
        raise ImageError(f"{name}: {error}") from error


def _copy_source(source: Source) -> Source:
    """Copy an in-memory image. A generator may reuse one buffer, as Pillow's ImageSequence does."""
    if isinstance(source, np.ndarray | Image.Image):
        with suppress(OSError, ValueError):  # a damaged image is reported when it is read
            return source.copy()
    return source


def _is_single_image_array(array: Any) -> bool:
    if array.dtype.kind not in "buif" or not array.size:
        return False
    return array.ndim < 3 or (array.ndim == 3 and array.shape[2] <= 4)


def iter_sources(images: Any) -> Iterator[Source]:
    """Iterate over a collection of images. Reject a single image instead of yielding its rows."""
    if hasattr(images, "columns"):
        images = images.to_numpy()
    is_series = hasattr(images, "iloc")
    is_array = hasattr(images, "ndim") and not is_series
    if is_array and images.dtype.kind in "OUS" and images.ndim == 2:
        if images.shape[1] != 1:
            raise ValueError(f"images has {images.shape[1]} columns; pass only the column of paths")
        images = images[:, 0]
    if is_path(images) or isinstance(images, bytes):
        raise ValueError(
            f"images is the single path {os.fsdecode(images)!r}; put it in a list, or list a "
            "directory with skscene.io.read_collection or find_images"
        )
    if isinstance(images, Image.Image) or (is_array and _is_single_image_array(images)):
        raise ValueError("images is a single image; put it in a list")
    if isinstance(images, set | frozenset | dict) or not isinstance(images, Iterable):
        raise ValueError(
            f"images is a {type(images).__name__}, but must be a list of paths or images"
        )
    sources = (os.fsdecode(source) if isinstance(source, bytes) else source for source in images)
    if isinstance(images, list | tuple | np.ndarray) or is_series:
        return sources
    return map(_copy_source, sources)


def list_sources(images: Any) -> list[Source]:
    return list(iter_sources(images))


def read_image(path: FilePath, *, bands: Any = None, intensity_range: Any = None) -> Float32Array:
    """Read an image file, detecting its format from its content.

    JPEG, PNG, TIFF, BMP, GIF, WebP, AVIF, JPEG 2000 and PPM are supported, and HEIC with the extra
    ``heic``. The EXIF orientation is applied, transparency is composited over white, and only the
    first frame of an animation is read. A TIFF's masked, nodata and NaN pixels are also white.
    Color profiles are not applied.

    Parameters
    ----------
    path : str or path-like
        The image file.
    bands : int or sequence of int, default=None
        From 1 to 16 zero-based band indices, which continue across the pages of a TIFF. Required
        for a file with extra bands or pages.
    intensity_range : (float, float), default=None
        The stored values of black and white; values outside this range are clipped. By default,
        the range of the file's data type, or [0, 1] for floats.

    Returns
    -------
    (H, W) or (H, W, n_bands) ndarray of float32
        Intensities in [0, 1].

    Raises
    ------
    ImageError
        A ValueError: the file is missing, is damaged, has over 170 million pixels, or requires
        `bands` or `intensity_range`.

    See Also
    --------
    find_images : List the images in directories.
    check_images : Find the images that cannot be read.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> from skscene.io import read_image
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "sky.jpg")
    ...     Image.new("RGB", (640, 427), "skyblue").save(path)
    ...     read_image(path).shape
    (427, 640, 3)
    """
    read_options = ReadOptions.from_parameters(bands, intensity_range)
    with wrap_image_errors(path), open_raster(path, read_options) as raster:
        planes, _ = raster.to_planes(clip=read_options.intensity_range is not None)
    if raster.pixels.dtype.kind == "f":
        np.clip(planes, 0, 1, out=planes)
    return planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1)


def report_image_errors(errors: Sequence[ImageError], n_images: int, on_error: str) -> None:
    """Raise or warn according to `on_error`. Always raise if all `n_images` images failed."""
    if errors and len(errors) == n_images:
        raise UnusableImagesError(errors, None)
    if errors and on_error == "raise":
        raise UnusableImagesError(errors, 'set on_error="skip"')
    for error in errors:
        warn(f"skipped {error}", SkippedInputWarning)


def strip_traceback(error: ImageError) -> ImageError:
    """Return a copy of `error` without its traceback, whose frames reference the pixels."""
    return type(error)(str(error))


def check_images(
    images: Any, *, bands: Any = None, intensity_range: Any = None, workers: int | None = None
) -> dict[int, ImageError]:
    """Find the images of a collection that cannot be read, before processing it.

    Parameters
    ----------
    images : sequence
        Paths, arrays or Pillow images.
    bands : int or sequence of int, default=None
        The bands to read, as in `skscene.io.read_image`.
    intensity_range : (float, float), default=None
        The stored values of black and white.
    workers : int, default=None
        The number of threads; -1 uses every core.

    Returns
    -------
    dict of int to ImageError
        The error for each unusable image, by its index in `images`.

    See Also
    --------
    read_image : Read one image.
    find_images : List the images in directories.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.io import check_images
    >>> list(check_images([np.zeros((20, 20)), "missing.jpg"]))
    [1]
    """
    read_options = ReadOptions.from_parameters(bands, intensity_range)

    def check_image(indexed_source: tuple[int, Source]) -> ImageError | None:
        index, source = indexed_source
        try:
            with (
                wrap_image_errors(source, index),
                open_raster(source, read_options, min_pixels=1) as raster,
            ):
                if raster.pixels.dtype.kind == "f" or raster.has_mask:
                    _, mask = raster.to_planes(clip=read_options.intensity_range is not None)
                    if mask is not None and mask.all():
                        raise ValueError("the image is fully masked or transparent")
        except ImageError as error:
            return strip_traceback(error)
        return None

    results = map_in_order(check_image, enumerate(iter_sources(images)), workers)
    return {index: error for index, error in enumerate(results) if error is not None}
