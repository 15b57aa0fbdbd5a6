"""Decoding of image files."""

import io
import os
import struct
import sys
import warnings
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

from skscene.io import ImageError, check_images, read_image
from skscene.io._image._pixel_limit import doubled_pixel_limit
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import has_image_signature, hash_file, open_raster

ORIENTATION_TAG = 274
GDAL_NODATA_TAG = 42113
DAMAGED_EXIF = b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01"


@pytest.fixture
def file(tmp_path):
    """Return a path whose extension does not indicate the format that a test writes."""
    return tmp_path / "image.JPG"


@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("PNG", {}),
        ("BMP", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("WEBP", {"lossless": True}),
        ("PPM", {}),
    ],
)
def test_lossless_formats(file, color_image, file_format, options):
    Image.fromarray(color_image).save(file, file_format, **options)
    image = read_image(file)
    assert image.dtype == np.float32
    assert_allclose(image, color_image / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "file_format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True, "quality": 95}),
        ("CMYK", "JPEG", {"quality": 95}),
        ("CMYK", "TIFF", {}),
        ("P", "TIFF", {}),
        ("RGB", "TIFF", {"compression": "jpeg"}),
        ("RGB", "GIF", {}),
        ("RGB", "HEIF", {"quality": 90}),
    ],
)
def test_lossy_formats(file, color_image, mode, file_format, options):
    pillow_heif.register_heif_opener()
    image = Image.fromarray(color_image).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(file, file_format, **options)
    assert np.abs(read_image(file) - color_image / 255).mean() < 0.02


@pytest.mark.parametrize("file_format", ["MPO", "GIF", "PNG", "WEBP"])
def test_animation_returns_first_frame(file, color_image, file_format):
    Image.fromarray(color_image).save(
        file, file_format, save_all=True, append_images=[Image.fromarray(255 - color_image)]
    )
    assert np.abs(read_image(file) - color_image / 255).mean() < 0.03


def test_heic_error_names_extra(file, color_image, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(color_image)).save(file)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"skscene\[heic\]"):
        read_image(file)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(file, color_image, file_format, orientation):
    image = Image.fromarray(color_image)
    image.getexif()[ORIENTATION_TAG] = orientation
    image.save(file, file_format, exif=image.getexif())
    expected = np.asarray(ImageOps.exif_transpose(image)) / 255
    assert np.abs(read_image(file) - expected).mean() < 0.03


def test_real_orientations(real_data):
    paths = sorted((real_data / "formats/exif-orientation").glob("*.jpg"))
    expected, *reoriented_images = map(read_image, paths)
    assert len(reoriented_images) == 7
    assert all(np.abs(image - expected).mean() < 0.03 for image in reoriented_images)


def test_png_suite(real_data):
    files = sorted((real_data / "formats/pngsuite").glob("*.png"))
    assert files
    for file in files:
        samples = np.atleast_3d(imagecodecs.png_decode(file.read_bytes()))
        expected = samples / np.iinfo(samples.dtype).max
        if samples.shape[2] in (2, 4):
            expected = expected[..., :-1] * expected[..., -1:] + 1 - expected[..., -1:]
        assert_allclose(np.atleast_3d(read_image(file)) - expected, 0, atol=1e-6, err_msg=file.name)


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_16_bit_samples_are_preserved(file, rng, shape):
    samples = rng.integers(65536, size=shape, dtype=np.uint16)
    file.write_bytes(imagecodecs.png_encode(samples))
    assert_allclose(read_image(file), samples / 65535, atol=1e-7)
    tifffile.imwrite(file, samples, byteorder=">")
    assert_allclose(read_image(file), samples / 65535, atol=1e-7)


def test_alpha_is_composited_over_white(file):
    Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 255, 0, 51], [0, 0, 0, 255]]])).save(file, "PNG")
    assert_allclose(read_image(file), [[[1, 1, 1], [0.8, 1, 0.8], [0, 0, 0]]], atol=1e-6)


def test_planar_and_inverted_tiff(file, color_image, gray_image):
    tifffile.imwrite(
        file, np.moveaxis(color_image, 2, 0), photometric="rgb", planarconfig="separate"
    )
    assert_allclose(read_image(file), color_image / 255, atol=1e-6)
    tifffile.imwrite(file, 255 - gray_image, photometric="miniswhite")
    assert_allclose(read_image(file), gray_image / 255, atol=1e-6)


@pytest.mark.parametrize("layout", ["contig", "separate", None])
def test_extra_bands_and_pages_require_band_selection(file, rng, layout):
    bands = rng.integers(256, size=(4, 20, 30), dtype=np.uint8)
    samples = np.moveaxis(bands, 0, 2) if layout == "contig" else bands
    tifffile.imwrite(file, samples, photometric="minisblack", planarconfig=layout)
    with pytest.raises(ImageError, match=r"4 bands or pages.*bands="):
        read_image(file)
    assert_allclose(read_image(file, bands=(3, 0, 1)), np.dstack(bands[[3, 0, 1]]) / 255, atol=1e-6)
    assert_allclose(read_image(file, bands=2), bands[2] / 255, atol=1e-6)
    with pytest.raises(ImageError, match="only 4"):
        read_image(file, bands=4)


def test_float_tiff_requires_intensity_range(file, gray_image):
    tifffile.imwrite(file, gray_image.astype(np.float32) - 100)
    with pytest.raises(ImageError, match="intensity_range"):
        read_image(file)
    assert_allclose(read_image(file, intensity_range=(-100, 155)), gray_image / 255, atol=1e-6)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP"])
@pytest.mark.parametrize("length_fraction", [0, 0.001, 0.6])
def test_truncation_error_names_file(file, color_image, file_format, length_fraction):
    Image.fromarray(color_image).save(file, file_format)
    file.write_bytes(file.read_bytes()[: int(length_fraction * file.stat().st_size)])
    with pytest.raises(ImageError, match=file.name):
        read_image(file)
    assert list(check_images([color_image, file, color_image], workers=2)) == [1]


def test_large_jpeg_is_read_without_warning(file, model):
    Image.new("L", (12000, 9000), 90).save(file, "JPEG")
    assert_array_equal(model.predict([file]), model.predict([np.full((90, 120), 90, np.uint8)]))


def make_truncated_png(side_length):
    def make_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side_length, side_length, 8, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(bytes(99))
    return b"\x89PNG\r\n\x1a\n" + make_chunk(header) + make_chunk(data)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS as Linux enforces it")
def test_oversized_files_are_rejected_under_memory_limit(tmp_path, start_python):
    (tmp_path / "a.png").write_bytes(make_truncated_png(13100))
    (tmp_path / "b.png").write_bytes(make_truncated_png(100_000))
    tifffile.imwrite(tmp_path / "c.tif", shape=(30000, 30000), dtype=np.uint8)
    tifffile.imwrite(
        tmp_path / "d.tif", shape=(12000, 12000, 3), dtype=np.float32, photometric="rgb"
    )
    code = """
        import resource, sys
        from skscene.io import check_images, find_images
        files = find_images(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
        print(*check_images(files).values(), sep="\\n")
    """
    lines = start_python(code, tmp_path).communicate()[0].splitlines()
    assert len(lines) == 4
    assert all("170,000,000" in line or "1,073,741,824" in line for line in lines)


@pytest.mark.parametrize("size", [(20_000_000, 1), (1, 1_000_001)])
def test_excessive_side_length_is_rejected_before_decoding(file, size):
    Image.new("1", size).save(file, "PNG")
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(
        ImageError, match=r"image.JPG.*height and width must be from 1 to 1,000,000"
    ):
        read_image(file)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_rejected_without_blocking_prediction(file, model, tiles):
    os.mkfifo(file)
    image_result, pipe_result = model.iter_predict([tiles[0][0], file])
    assert image_result.label == tiles[1][0]
    assert "image.JPG: it is a pipe" in str(pipe_result.error)
    assert not has_image_signature(file)
    with pytest.raises(OSError, match="pipe"):
        hash_file(file)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "JPEG2000"])
def test_pillow_size_warning_is_not_issued(file, color_image, file_format, monkeypatch):
    Image.fromarray(color_image).save(file, file_format)
    pillow_limit = color_image[..., 0].size - 1
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    filters = list(warnings.filters)
    assert check_images([file] * 20, workers=4) == {}
    assert pillow_limit == Image.MAX_IMAGE_PIXELS
    assert warnings.filters == filters


def test_pillow_size_warning_is_not_issued_for_rejected_jpeg(file, color_image, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", color_image[..., 0].size - 1)
    for content in (
        imagecodecs.jpeg8_encode(color_image)[:-2],
        imagecodecs.jpeg8_encode(color_image * np.uint16(16), bitspersample=12),
    ):
        file.write_bytes(content)
        assert read_image(file).shape == color_image.shape


@pytest.mark.parametrize("action", ["ignore", "error"])
@pytest.mark.parametrize("pillow_limit", [1000, 4000])
def test_lowered_pillow_limit_is_enforced(file, action, pillow_limit, monkeypatch):
    Image.new("L", (100, 100)).save(file, "PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    with (
        warnings.catch_warnings(action=action),
        pytest.raises(ImageError, match=f"limit of {2 * pillow_limit:,} pixels"),
    ):
        read_image(file)
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("new_limit", [None, 5])
def test_pillow_limit_set_while_opening_is_preserved(new_limit, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with doubled_pixel_limit:
        with doubled_pixel_limit:
            assert Image.MAX_IMAGE_PIXELS == 200
        assert Image.MAX_IMAGE_PIXELS == 200
        Image.MAX_IMAGE_PIXELS = new_limit
    assert new_limit == Image.MAX_IMAGE_PIXELS


def test_damaged_exif_is_ignored(file, color_image):
    Image.fromarray(color_image).save(file, "JPEG", exif=DAMAGED_EXIF)
    with pytest.warns(UserWarning, match="EXIF"):
        assert read_image(file).shape == color_image.shape


def test_warning_raised_by_filter_is_not_reported_as_damage(file, color_image):
    Image.fromarray(color_image).save(file, "JPEG", exif=DAMAGED_EXIF)
    with warnings.catch_warnings(action="error"):
        assert has_image_signature(file)
        with pytest.raises(UserWarning, match="EXIF"):
            check_images([file, file], workers=2)


def test_image_error_is_not_os_error(file):
    with pytest.raises(ImageError, match="No such file") as raised:
        read_image(file)
    assert not isinstance(raised.value, OSError)
    assert isinstance(raised.value.__cause__, FileNotFoundError)


def test_jpeg_and_png_do_not_import_imagecodecs(tmp_path, color_image, start_python):
    paths = [tmp_path / "a.jpg", tmp_path / "a.png"]
    for path in paths:
        Image.fromarray(color_image).save(path)
    code = """
        import sys
        from skscene.io import check_images
        print(check_images(sys.argv[1:]), "imagecodecs" in sys.modules)
    """
    assert start_python(code, *paths).communicate()[0].strip() == "{} False"


def read_mask(source, **options):
    with open_raster(source, ReadOptions(**options)) as raster:
        _, mask = raster.to_planes(clip=True)
    return np.zeros(raster.shape, bool) if mask is None else mask


@pytest.fixture
def expected_mask(gray_image):
    return np.indices(gray_image.shape)[1] < 0.6 * gray_image.shape[1]


@pytest.mark.parametrize(
    ("dtype", "value", "tag"),
    [
        ("u1", 0, "0"),
        ("u2", 65535, "65535"),
        ("i2", -9999, "-9999"),
        ("f4", -9999, "-9999"),
        ("f4", np.nan, "nan"),
        ("f4", np.nan, None),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
    ],
)
def test_nodata_is_masked(file, color_image, expected_mask, dtype, value, tag):
    samples = color_image.clip(1).astype(dtype)
    samples[expected_mask] = value
    extratags = None if tag is None else [(GDAL_NODATA_TAG, "s", 0, tag)]
    tifffile.imwrite(file, samples, photometric="rgb", extratags=extratags)
    assert_array_equal(read_mask(file, intensity_range=(0, 255)), expected_mask)
    assert_allclose(
        read_image(file, intensity_range=(0, 255))[~expected_mask],
        samples[~expected_mask] / 255,
        1e-6,
    )


@pytest.mark.parametrize(("dtype", "is_masked"), [("u1", False), ("u2", True)])
def test_nodata_in_one_band(file, dtype, is_masked):
    samples = np.array([[[0, 9, 9], [0, 0, 0], [9, 9, 9]]], dtype)
    tifffile.imwrite(file, samples, photometric="rgb", extratags=[(GDAL_NODATA_TAG, "s", 0, "0")])
    assert read_mask(file).tolist() == [[is_masked, True, False]]


def test_tiff_pages_are_selected_by_subfile_type(file, gray_image, expected_mask):
    for thumbnail_type in (0, 1):
        with tifffile.TiffWriter(file) as tiff:
            tiff.write(gray_image[::4, ::4], subfiletype=thumbnail_type)
            tiff.write(gray_image)
            tiff.write(~expected_mask[::2, ::2], photometric="mask", subfiletype=5)
            tiff.write(~expected_mask, photometric="mask", subfiletype=4)
        assert_allclose(read_image(file), np.where(expected_mask, 1, gray_image / 255), atol=1e-6)
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(gray_image[::4, ::4], subfiletype=1, subifds=1)
        tiff.write(gray_image)
    assert_allclose(read_image(file), gray_image / 255, atol=1e-6)


@pytest.mark.parametrize("options", [{"imagej": True, "byteorder": ">"}, {}])
def test_stack_with_single_ifd(file, rng, options):
    stack = rng.integers(65536, size=(5, 20, 30), dtype=np.uint16)
    tifffile.imwrite(file, stack, truncate=True, **options)
    with pytest.raises(ImageError, match="5 bands"):
        read_image(file)
    assert_allclose(read_image(file, bands=(3, 0, 1)), np.dstack(stack[[3, 0, 1]]) / 65535, 1e-6)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_min_is_white_with_intensity_range(file, gray_image, dtype):
    tifffile.imwrite(file, gray_image.astype(dtype) * 16, photometric="miniswhite")
    assert_allclose(read_image(file, intensity_range=(0, 4080)), 1 - gray_image / 255, atol=1e-6)


@pytest.mark.parametrize("scale", [1, 257])
@pytest.mark.parametrize("intensity_range", [None, (0, 255)])
def test_tiff_colormap(file, gray_image, rng, scale, intensity_range):
    colormap = rng.integers(256, size=(3, 256), dtype=np.uint16)
    tifffile.imwrite(file, gray_image, photometric="palette", colormap=colormap * scale)
    assert_allclose(
        read_image(file, intensity_range=intensity_range), colormap.T[gray_image] / 255, atol=1e-6
    )


def test_missing_photometric_tag(file, gray_image, color_image):
    for image in (gray_image, color_image):
        tifffile.imwrite(file, image, byteorder="<")
        file.write_bytes(file.read_bytes().replace(b"\x06\x01\x03\0", b"\x07\x01\x03\0", 1))
        assert_allclose(read_image(file), image / 255, atol=1e-6)


@pytest.mark.parametrize("fill_value", [None, 0, 255])
def test_infrared_band_is_not_alpha(file, tmp_path, color_image, expected_mask, fill_value):
    samples = np.dstack([color_image, color_image[..., 1].clip(1, 254)])
    if fill_value is not None:
        samples[expected_mask] = fill_value
    tifffile.imwrite(file, samples, photometric="rgb", extrasamples=["unassalpha"])
    Image.fromarray(samples).save(tmp_path / "four_bands.jp2")
    errors = check_images([file, samples, tmp_path / "four_bands.jp2"])
    assert ["4 bands" in str(error) for error in errors.values()] == [True] * 3
    assert_allclose(read_image(file, bands=(0, 1, 2)), samples[..., :3] / 255, atol=1e-6)


def test_alpha_masks_selected_bands(file, color_image, expected_mask):
    samples = np.dstack([color_image, np.full_like(expected_mask, 255, np.uint8)])
    samples[expected_mask] = 0
    tifffile.imwrite(file, samples, photometric="rgb", extrasamples=["unassalpha"])
    for source, bands in [(file, None), (samples, None), (file, (2, 1, 0))]:
        assert_array_equal(read_mask(source, bands=bands), expected_mask)


def encode_ppm(samples, bit_depth, is_ascii=False):
    is_gray = samples.ndim == 2
    if is_ascii:
        magic_number = b"P2" if is_gray else b"P3"
        body = " ".join(map(str, samples.flat)).encode()
    else:
        magic_number = b"P5" if is_gray else b"P6"
        body = samples.astype(">u2").tobytes()
    height, width = samples.shape[:2]
    return b"%s %d %d %d\n" % (magic_number, width, height, 2**bit_depth - 1) + body


HIGH_BIT_DEPTH_ENCODERS = {
    "jp2": lambda samples, bit_depth: imagecodecs.jpeg2k_encode(
        samples, 0, reversible=True, bitspersample=bit_depth
    ),
    "j2k": lambda samples, bit_depth: imagecodecs.jpeg2k_encode(
        samples, 0, codecformat="j2k", bitspersample=bit_depth
    ),
    "ppm": encode_ppm,
    "ascii ppm": lambda samples, bit_depth: encode_ppm(samples, bit_depth, is_ascii=True),
    "jpeg": lambda samples, bit_depth: imagecodecs.jpeg8_encode(
        samples, lossless=True, bitspersample=bit_depth
    ),
    "avif": lambda samples, bit_depth: imagecodecs.avif_encode(
        samples, 100, bitspersample=bit_depth, speed=10
    ),
}


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
@pytest.mark.parametrize(
    ("file_format", "bit_depth"),
    [
        *[("jp2", bit_depth) for bit_depth in (9, 12, 15, 16)],
        *[
            (file_format, bit_depth)
            for file_format in ("j2k", "ppm", "ascii ppm", "jpeg")
            for bit_depth in (12, 16)
        ],
        ("avif", 10),
        ("avif", 12),
    ],
)
def test_high_bit_depth_samples_are_preserved(file, rng, shape, file_format, bit_depth):
    samples = rng.integers(2**bit_depth, size=shape, dtype=np.uint16)
    content = HIGH_BIT_DEPTH_ENCODERS[file_format](samples, bit_depth)
    file.write_bytes(content)
    assert_allclose(read_image(file), samples / (2**bit_depth - 1), atol=1e-6)
    assert_allclose(read_image(file, intensity_range=(0, 70000)), samples / 70000, atol=1e-6)
    file.write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(ImageError, match=file.name):
        read_image(file)


def test_high_bit_depth_lossy_formats(file, color_image):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 3
    exif_segment = b"\xff\xe1" + struct.pack(">H", len(exif.tobytes()) + 2) + exif.tobytes()
    content = imagecodecs.jpeg8_encode(color_image * np.uint16(16), 95, bitspersample=12)
    file.write_bytes(content[:2] + exif_segment + content[2:])
    assert np.abs(read_image(file) - color_image[::-1, ::-1] / 255).mean() < 0.02
    samples = (color_image * np.uint16(257)).tobytes()
    pillow_heif.from_bytes("RGB;16", color_image.shape[1::-1], samples).save(file, quality=90)
    assert np.abs(read_image(file, intensity_range=(0, 1023)) - color_image / 255).mean() < 0.02


def test_high_bit_depth_jpeg2000_with_alpha_or_extra_bands(file, rng):
    samples = rng.integers(4096, size=(20, 30, 6), dtype=np.uint16)
    samples[..., 3] = 4095
    file.write_bytes(imagecodecs.jpeg2k_encode(samples[..., :4].copy(), 0, bitspersample=12))
    assert_allclose(read_image(file), samples[..., :3] / 4095, atol=1e-6)
    file.write_bytes(imagecodecs.jpeg2k_encode(samples, 0, bitspersample=12, planar=False))
    assert_allclose(read_image(file, bands=5), samples[..., 5] / 4095, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_jpeg_without_end_marker(file, color_image, rng, options):
    Image.fromarray(color_image[:48, :48]).save(file, "JPEG", quality=95, **options)
    content = file.read_bytes()
    expected = read_image(file)
    for trailer in (b"", b"\xff", b"\0\0" + rng.bytes(5000)):
        file.write_bytes(content[:-2] + trailer)
        assert_array_equal(read_image(file), expected)
    marker_offsets = [offset for offset, byte in enumerate(content[:-8]) if byte == 0xFF]
    for length in {*range(3, len(content) - 8, 37), *marker_offsets, *np.add(marker_offsets, 2)}:
        file.write_bytes(content[:length])
        with pytest.raises(ImageError, match=file.name):
            read_image(file)


def test_png_with_large_metadata_chunks(file, color_image):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("history", "edit " * 500_000, zip=True)
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 3
    for options in ({"icc_profile": bytes(3_000_000)}, {"pnginfo": png_info}):
        Image.fromarray(color_image).save(file, "PNG", exif=exif, **options)
        assert_allclose(read_image(file), color_image[::-1, ::-1] / 255, atol=1e-6)
        with pytest.raises(ImageError, match="only 3"):
            read_image(file, bands=3)
        file.write_bytes(file.read_bytes()[:-1000])
        with pytest.raises(ImageError, match="truncated"):
            read_image(file)


def test_avif_with_generic_brand_or_over_pillow_limit(file, color_image, monkeypatch):
    content = io.BytesIO()
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    Image.fromarray(color_image).save(content, "AVIF", quality=90, speed=10, exif=exif)
    file.write_bytes(content.getvalue().replace(b"ftypavif", b"ftypmif1"))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert np.abs(read_image(file) - np.rot90(color_image, -1) / 255).mean() < 0.02
    monkeypatch.setattr("skscene.io._image._decoders._MAX_PILLOW_AVIF_PIXELS", 100)
    assert np.abs(read_image(file) - np.rot90(color_image, -1) / 255).mean() < 0.02


def test_error_names_unsupported_format(file, color_image):
    file.write_bytes(imagecodecs.jpegxl_encode(color_image))
    with pytest.raises(ImageError, match="JPEG XL format is not supported"):
        read_image(file)
