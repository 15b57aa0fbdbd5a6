"""Errors that an image's content causes after it has been decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

from skscene.io._image._read import Source, wrap_image_errors


class ImageContentError(ValueError):
    """A decoded image cannot be described. No other error is attributed to the image."""


class FullyMaskedError(ImageContentError):
    def __init__(self) -> None:
        super().__init__(
            "the image is fully masked or transparent, or every patch touches the mask"
        )


@contextmanager
def wrap_content_errors(source: Source, index: int | None = None) -> Iterator[None]:
    """Convert an ImageContentError to an ImageError that names the image."""
    try:
        yield
    except ImageContentError:
        with wrap_image_errors(source, index):
            raise
