"""Detection of an image file's format from its first bytes."""

from typing import BinaryIO

_SIGNATURE_LENGTH = 64

# imagecodecs has no working check for these formats.
_UNSUPPORTED_SIGNATURES = {
    "JPEG XR": (b"II\xbc",),
    "JPEG-LS": (b"\xff\xd8\xff\xf7", b"\xff\xd8\xff\xe8\0\x20SPIFF"),
    "OpenEXR": (b"v/1\x01",),
    "PAM": (b"P7\n",),
    "PDF": (b"%PDF",),
    "Photoshop": (b"8BPS",),
}
UNSUPPORTED_FORMATS = {"JPEG XL", *_UNSUPPORTED_SIGNATURES}

# The brands identify HEIF when pillow_heif is not installed, so that the error names the extra.
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")


def detect_format(file: BinaryIO) -> str | None:
    """Return the format of a newly opened `file`, and rewind it.

    Return None for an unknown format, and for those that need no special handling, such as BMP.
    """
    signature = file.read(_SIGNATURE_LENGTH)
    file.seek(0)
    for file_format, prefixes in _UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(prefixes):
            return file_format
    # Detecting JPEG and PNG here avoids importing imagecodecs for the most common files.
    if signature.startswith(b"\xff\xd8\xff"):
        return "JPEG"
    if signature.startswith(b"\x89PNG"):
        return "PNG"
    # imagecodecs.avif_check misses a file that lists "avif" only as a compatible brand.
    if signature[4:8] == b"ftyp":
        box_length = int.from_bytes(signature[:4])
        brands = signature[8:box_length]
        if b"avif" in brands or b"avis" in brands:
            return "AVIF"
        return "HEIF" if brands.startswith(_HEIF_BRANDS) else None

    import imagecodecs

    if imagecodecs.tiff_check(signature):
        return "TIFF"
    if imagecodecs.jpeg2k_check(signature):
        return "JPEG2000"
    if imagecodecs.jpegxl_check(signature):
        return "JPEG XL"
    return None
