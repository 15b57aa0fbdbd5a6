"""Opening large images with Pillow without its DecompressionBombWarning.

Pillow warns above ``Image.MAX_IMAGE_PIXELS`` (89 million by default) and raises above twice that,
so it warns about images within skscene's limit. It has no per-call option, and
`warnings.catch_warnings` is not thread-safe. The limit is therefore doubled while any thread parses
a header, and restored when the last one finishes.
"""

import threading

from PIL import Image


class _DoubledPixelLimit:
    """A reference-counted context manager that returns the doubled limit, or None if unlimited.

    Pillow would have rejected an image above the returned limit, so the caller must reject it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._original_limit: int | None = None
        self._doubled_limit: int | None = None

    def __enter__(self) -> int | None:
        with self._lock:
            if self._entry_count == 0:
                limit = Image.MAX_IMAGE_PIXELS
                self._original_limit = limit
                self._doubled_limit = None if limit is None else 2 * limit
                Image.MAX_IMAGE_PIXELS = self._doubled_limit
            self._entry_count += 1
            return self._doubled_limit

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            # A limit that the application has set in the meantime is preserved.
            if self._entry_count == 0 and self._doubled_limit == Image.MAX_IMAGE_PIXELS:
                Image.MAX_IMAGE_PIXELS = self._original_limit


doubled_pixel_limit = _DoubledPixelLimit()
