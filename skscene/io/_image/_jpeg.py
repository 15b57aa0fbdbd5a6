"""Support for JPEG files that Pillow rejects: over 8 bits per sample, or no EOI marker."""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

from skscene.io._image._pixel_limit import doubled_pixel_limit

_START_OF_SCAN = b"\xff\xda"
_END_OF_IMAGE = b"\xff\xd9"
_MAX_SCAN_HEADER_LENGTH = 16
# Any marker except those that occur in and between scans: restarts, tables and start of scan.
_MARKER_AFTER_SCANS = re.compile(rb"\xff[^\x00\xc4\xcc\xd0-\xd7\xda\xdb\xdd\xff]")
_RESTART_MARKER = re.compile(rb"\xff[\xd0-\xd7]")
_NOISE = bytes(range(37, 250, 7))


def read_jpeg_header(data: bytes) -> tuple[Any, int]:
    """Return the header as Pillow parses it, even if it then rejects it, and the offset reached."""
    file = io.BytesIO(data)
    header = JpegImageFile.__new__(JpegImageFile)
    with doubled_pixel_limit, suppress(SyntaxError):
        JpegImageFile.__init__(header, file)
    return header, file.tell()


def _has_all_scans(scans: bytes, n_components: int) -> bool:
    """Return whether progressive `scans` hold the last bit of 64 coefficients per component."""
    n_complete_coefficients = 0
    for scan in scans.split(_START_OF_SCAN)[1:]:
        if len(scan) <= 2:
            continue
        n_scan_components = scan[2]
        offset = 3 + 2 * n_scan_components
        parameters = scan[offset : offset + 3]
        if len(parameters) < 3:
            continue
        first_coefficient, last_coefficient, approximation = parameters
        lowest_bit = approximation % 16
        if lowest_bit == 0:
            n_coefficients = last_coefficient - first_coefficient + 1
            n_complete_coefficients += n_scan_components * n_coefficients
    return n_complete_coefficients >= 64 * n_components


def ensure_end_marker(data: bytes, decode: Callable[[bytes], NDArray[Any]]) -> bytes:
    """Return `data` with an EOI marker after its scans, or raise OSError if it is truncated.

    The scans are complete if no pixel from `decode` depends on the bytes that follow them.
    """
    header, header_end = read_jpeg_header(data)
    scan_start = data.find(_START_OF_SCAN, max(0, header_end - _MAX_SCAN_HEADER_LENGTH))
    marker = _MARKER_AFTER_SCANS.search(data, max(scan_start, header_end))
    if marker and marker[0] == _END_OF_IMAGE:
        return data
    scan_end = marker.start() if marker else len(data)
    body = data[:scan_end].rstrip(b"\xff")

    # After a complete restart interval, the decoder resumes only at the next restart marker.
    last_scan = body.rpartition(_START_OF_SCAN)[2]
    n_restarts = len(_RESTART_MARKER.findall(last_scan))
    next_restart_marker = bytes([0xFF, 0xD0 + n_restarts % 8])
    padding = _NOISE + next_restart_marker + _NOISE
    is_progressive = header.info.get("progressive")
    if (
        scan_start < 0
        or (is_progressive and not _has_all_scans(body[scan_start:], header.layers))
        or not np.array_equal(decode(body + _END_OF_IMAGE), decode(body + padding + _END_OF_IMAGE))
    ):
        raise OSError("the file is truncated, or damaged before its last pixel")
    return body + _END_OF_IMAGE
