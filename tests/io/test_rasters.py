"""Reading of files that GDAL writes, compared with rasterio."""

import http.server
import sys
import threading
import warnings
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skscene import ImageSizeWarning
from skscene.io import ImageError, find_images
from skscene.io._geo._window_reader import find_common_pixel_size, list_raster_files, open_mosaic
from skscene.io._image._raster import ReadOptions
from skscene.io._image._read import open_raster

rasterio = pytest.importorskip("rasterio")

ROWS, COLS = slice(10, 140), slice(35, 190)
MASK = np.indices((150, 200)).sum(axis=0) < 120


def write_raster(path, bands, mask=None, **profile):
    n_bands, height, width = bands.shape
    profile = {
        "driver": "GTiff",
        "crs": "EPSG:32633",
        "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000),
        "count": n_bands,
        "height": height,
        "width": width,
        **profile,
    }
    with rasterio.open(path, "w", dtype=bands.dtype, **profile) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(~mask)
    return path


def read_window_with_both_readers(path, read_options):
    """Return one window twice: cropped from the decoded image, and read through GDAL."""
    with open_raster(path, read_options) as raster, open_mosaic(path, read_options) as mosaic:
        assert mosaic.georeference is not None
        return raster.crop(ROWS, COLS), mosaic.crop(ROWS, COLS, 1)


@pytest.mark.filterwarnings("ignore:The dataset's nodata attribute is shadowing")
@pytest.mark.parametrize(
    "layout",
    [
        {"compress": "lzw"},
        {"tiled": True, "blockxsize": 32, "blockysize": 32, "sparse_ok": True},
        {"tiled": True, "compress": "zstd", "interleave": "band", "bigtiff": "yes"},
        {"driver": "COG", "blocksize": 128, "compress": "deflate", "predictor": "yes"},
    ],
)
@pytest.mark.parametrize(
    ("dtype", "n_bands", "nodata"),
    [
        ("u1", 1, "mask"),
        ("u1", 3, "mask"),
        ("u1", 3, 0),
        ("u1", 4, 0),
        ("u1", 4, None),
        ("u2", 4, 65535),
        ("i2", 6, -9999),
        ("f4", 1, np.nan),
        ("f4", 3, -9999),
        ("f8", 3, "mask"),
    ],
)
def test_pixels_and_masks_match_rasterio(tmp_path, rng, layout, dtype, n_bands, nodata):
    bands = rng.integers(1, 250, (n_bands, *MASK.shape)).astype(dtype)
    if nodata == "mask":
        path = write_raster(tmp_path / "a.tif", bands, MASK, **layout)
    else:
        bands[:, MASK] = nodata or 0
        path = write_raster(tmp_path / "a.tif", bands, nodata=nodata, **layout)
    selected_bands = (3, 0, 1) if n_bands > 3 else None
    with rasterio.open(path) as file:
        expected = np.moveaxis(file.read(), 0, -1)[ROWS, COLS, selected_bands or slice(None)]
        expected_mask = np.zeros_like(MASK) if nodata is None else file.read_masks(1) == 0
    assert expected_mask.any() == (nodata is not None)
    for raster in read_window_with_both_readers(path, ReadOptions(selected_bands, (0, 255))):
        assert_array_equal(raster.pixels, expected)
        assert_array_equal(raster.mask if expected_mask.any() else False, expected_mask[ROWS, COLS])
        assert raster.alpha is None
        assert (raster.mask is None) == (nodata is None)


@pytest.mark.parametrize(
    ("dtype", "nodata", "profile"),
    [
        ("f4", float(np.finfo("f4").min), {"sparse_ok": True, "tiled": True, "blockxsize": 16}),
        ("f4", np.nan, {"compress": "lerc", "tiled": True, "blockxsize": 48, "blockysize": 48}),
        ("f4", np.nan, {"compress": "lerc_zstd", "interleave": "band"}),
        ("u1", 0, {"profile": "baseline"}),
        ("u2", 0, {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}),
    ],
)
def test_nodata_stored_outside_samples(tmp_path, caplog, dtype, nodata, profile):
    """Nodata is stored as omitted blocks, as LERC masks, or in an .aux.xml file."""
    bands = np.broadcast_to(np.where(MASK, nodata, 1).astype(dtype), (3, *MASK.shape))
    if "tiled" in profile:
        profile = {"blockysize": 16, **profile}
    path = write_raster(tmp_path / "a.img", bands, nodata=nodata, **profile)
    for raster in read_window_with_both_readers(path, ReadOptions()):
        assert_array_equal(raster.mask, MASK[ROWS, COLS])
    assert "tifffile" not in caplog.text


def test_mask_sidecar(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        path = write_raster(tmp_path / "a.tif", np.ones((3, *MASK.shape), "u1"), MASK)
    assert (tmp_path / "a.tif.msk").exists()
    assert find_images(tmp_path) == [str(path)]
    for raster in read_window_with_both_readers(path, ReadOptions()):
        assert_array_equal(raster.mask, MASK[ROWS, COLS])


@pytest.mark.parametrize(
    ("dtype", "n_bands", "profile"),
    [
        ("u2", 3, {"nbits": 12}),
        ("u2", 1, {"driver": "JP2OpenJPEG", "nbits": 15, "reversible": True, "quality": 100}),
        ("u1", 1, {"photometric": "miniswhite"}),
        ("u1", 3, {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}),
        ("u1", 3, {"driver": "PNG"}),
    ],
)
def test_window_intensities_match_decoded_image(tmp_path, dtype, n_bands, profile):
    bands = np.broadcast_to(np.arange(200, dtype=dtype), (n_bands, *MASK.shape))
    path = write_raster(tmp_path / "a.img", bands, **profile)
    expected, window = read_window_with_both_readers(path, ReadOptions())
    assert_allclose(window.to_planes(clip=False)[0], expected.to_planes(clip=False)[0], atol=1e-6)


def test_colormap(tmp_path, rng):
    indices = rng.integers(3, size=(1, *MASK.shape), dtype="u1")
    path = write_raster(tmp_path / "a.tif", indices, nodata=2)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {0: (255, 0, 0), 1: (0, 51, 0)})
    expected = np.array([[1, 0, 0], [0, 0.2, 0], [1, 1, 1]])[indices[0, ROWS, COLS]]
    for raster in read_window_with_both_readers(path, ReadOptions()):
        assert_allclose(np.moveaxis(raster.to_planes(clip=False)[0], 0, -1), expected, atol=1e-6)


def test_fourth_band_is_alpha_only_if_mostly_opaque(tmp_path, rng):
    bands = rng.integers(1, 250, (4, *MASK.shape), dtype="u1") * ~MASK
    path = write_raster(tmp_path / "infrared.tif", bands)
    with pytest.raises(ValueError, match="4 bands"), open_mosaic(path, ReadOptions()) as mosaic:
        mosaic.crop(ROWS, COLS, 1)
    bands[3] = 255 * ~MASK
    for read_options in (ReadOptions(), ReadOptions((2, 1, 0))):
        for raster in read_window_with_both_readers(
            write_raster(tmp_path / "alpha.tif", bands), read_options
        ):
            assert_array_equal(raster.to_planes(clip=False)[1], MASK[ROWS, COLS])


@pytest.mark.parametrize(
    ("crs", "size", "y", "expected_meters"),
    [
        ("EPSG:32633", 2, 4e6, 2),
        ("EPSG:2263", 1, 2e5, 0.3048),
        ("EPSG:4326", 1e-5, 60, 1.1132 * 0.5**0.5),
        ("EPSG:3857", 2, 8_399_738, 1),
    ],
)
def test_pixel_sizes_are_in_meters(tmp_path, crs, size, y, expected_meters):
    rotated_transform = rasterio.Affine(0.6 * size, 0.8 * size, 10, 0.8 * size, -0.6 * size, y)
    path = write_raster(
        tmp_path / "a.tif", np.ones((1, 8, 8), "u1"), crs=crs, transform=rotated_transform
    )
    assert find_common_pixel_size([path]) == pytest.approx(expected_meters, rel=1e-3)
    assert find_common_pixel_size([path, np.ones((8, 8))]) is None


def test_inconsistent_pixel_sizes_warn(tmp_path):
    bands = np.ones((1, 8, 8), "u1")
    paths = [
        write_raster(
            tmp_path / f"{size}.tif", bands, transform=rasterio.Affine(size, 0, 9, 0, -size, 9)
        )
        for size in (2, 3)
    ]
    with pytest.warns(ImageSizeWarning, match="from 2 to 3 m"):
        assert find_common_pixel_size(paths) is None


def test_gdal_cache_limit_is_set_and_restored(tmp_path):
    def get_cache_limit():
        return rasterio.env.get_gdal_config("GDAL_CACHEMAX")

    initial_limit = get_cache_limit()
    path = write_raster(tmp_path / "a.tif", np.ones((1, *MASK.shape), "u1"))
    with open_mosaic(path, ReadOptions()) as mosaic, mosaic.cache_rows(100):
        mosaic.crop(ROWS, COLS, 1)
        assert get_cache_limit() == 2**26
    assert get_cache_limit() == initial_limit


def test_orientation_is_applied_without_georeference(tmp_path, color_image):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(color_image).save(tmp_path / "a.jpg", exif=exif)
    with open_mosaic(tmp_path / "a.jpg", ReadOptions()) as mosaic:
        assert (mosaic.shape, mosaic.georeference) == (color_image.shape[1::-1], None)


def test_large_file_error_names_geo_extra(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", np.ones((1, 8, 8), "u1"))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with open_mosaic(path, ReadOptions()) as mosaic:
        assert mosaic.shape == (8, 8)
    monkeypatch.setattr("skscene.io._image._raster.MAX_PIXELS", 10)
    with (
        pytest.raises(ImageError, match=r"a.tif.*skscene\[geo\]"),
        open_mosaic(path, ReadOptions()),
    ):
        pass


def write_vrt(path, source, tag="SourceFilename"):
    path.write_text(
        '<VRTDataset rasterXSize="200" rasterYSize="150"><VRTRasterBand dataType="Byte" band="1">'
        f'<SimpleSource><{tag} relativeToVRT="1">{source}</{tag}></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    return path


def test_nested_vrt_with_local_sources(tmp_path, rng):
    bands = rng.integers(256, size=(1, *MASK.shape), dtype="u1")
    write_raster(tmp_path / "é a.tif", bands)
    write_vrt(tmp_path / "inner.vrt", "&#233; a.tif")
    with open_mosaic(write_vrt(tmp_path / "outer.vrt", "inner.vrt"), ReadOptions()) as mosaic:
        assert_array_equal(mosaic.crop(ROWS, COLS, 1).pixels[..., 0], bands[0, ROWS, COLS])


def test_list_raster_files_includes_nested_sources_and_sidecars(tmp_path, monkeypatch):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(tmp_path / "a.tif", np.ones((1, *MASK.shape), "u1"), MASK, profile="baseline")
    write_vrt(tmp_path / "inner.vrt", "a.tif")
    path = write_vrt(tmp_path / "outer.vrt", "inner.vrt")
    (tmp_path / "unrelated.tif").touch()
    with open_mosaic(path, ReadOptions()) as mosaic:
        mosaic_files = set(mosaic.files)
    monkeypatch.chdir(tmp_path)
    files = list_raster_files("outer.vrt")
    names = ["outer.vrt", "a.tif", "a.tif.aux.xml", "a.tif.msk", "inner.vrt"]
    assert files == [tmp_path / name for name in names]
    assert set(files) == mosaic_files
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert list_raster_files(path) == [path]


def test_list_raster_files_does_not_decode_pixels(tmp_path):
    path = write_raster(tmp_path / "truncated.tif", np.ones((1, *MASK.shape), "u1"))
    path.write_bytes(path.read_bytes()[:2000])
    assert list_raster_files(path) == [path]


def test_list_raster_files_errors_name_file(tmp_path):
    with pytest.raises(ImageError, match=r"missing\.tif: No such file"):
        list_raster_files(tmp_path / "missing.tif")
    with pytest.raises(ImageError, match=r"a\.vrt: it refers to missing\.tif"):
        list_raster_files(write_vrt(tmp_path / "a.vrt", "missing.tif"))


def test_file_that_gdal_cannot_open(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("text")
    assert list_raster_files(path) == [path]
    with (
        pytest.raises(ImageError, match=r"a\.txt: not an image in a known format.*GDAL"),
        open_mosaic(path, ReadOptions()),
    ):
        pass


@pytest.mark.parametrize("suffix", [".ovr", ".msk"])
def test_damaged_sidecar_is_an_error_instead_of_a_lost_georeference(tmp_path, suffix):
    path = write_raster(tmp_path / "a.tif", np.ones((1, *MASK.shape), "u1"))
    (tmp_path / f"a.tif{suffix}").write_bytes(path.read_bytes()[:8])
    with (
        pytest.raises(ImageError, match=rf"a\.tif\{suffix}, which is damaged"),
        open_mosaic(path, ReadOptions()),
    ):
        pass


def test_image_over_pillow_limit_is_opened_without_warning(tmp_path, monkeypatch):
    Image.new("L", (100, 100)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    with (
        warnings.catch_warnings(record=True, action="always") as records,
        open_mosaic(tmp_path / "a.png", ReadOptions()) as mosaic,
    ):
        assert mosaic.shape == (100, 100)
    assert records == []


@pytest.fixture
def server(monkeypatch):
    """Yield the URL of a local server, and the list of the connections that it receives."""
    connections = []

    class ConnectionRecorder(http.server.BaseHTTPRequestHandler):
        def handle(self):
            connections.append(self.client_address)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), ConnectionRecorder) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http_server.server_port}", connections
        http_server.shutdown()


def test_remote_sources_are_never_requested(tmp_path, server):
    server_url, connections = server
    url = f"{server_url}/a.tif"
    (tmp_path / "service.xml").write_text(
        f"<GDAL_WMTS><GetCapabilitiesUrl>{server_url}</GetCapabilitiesUrl></GDAL_WMTS>"
    )
    (tmp_path / "warped.vrt").write_text(
        '<VRTDataset rasterXSize="9" rasterYSize="9" subClass="VRTWarpedDataset"><GDALWarpOptions>'
        f"<SourceDataset>{url}</SourceDataset></GDALWarpOptions></VRTDataset>"
    )
    write_raster(tmp_path / "overviews.tif", np.ones((1, *MASK.shape), "u1"))
    write_vrt(tmp_path / "overviews.tif.ovr", url)
    sources = [url, f"/vsicurl/{url}", f"vrt://{url}", "service.xml", "warped.vrt"]
    for path in (
        *sources[:3],
        *(tmp_path / name for name in ("service.xml", "warped.vrt", "overviews.tif")),
        *(write_vrt(tmp_path / f"{index}.vrt", source) for index, source in enumerate(sources)),
        write_vrt(tmp_path / "case.vrt", url, "sourcefilename"),
    ):
        with (
            pytest.raises(ImageError, match=r"No such file|not a local|known format"),
            open_mosaic(path, ReadOptions()) as mosaic,
        ):
            mosaic.crop(ROWS, COLS, 2)
        with suppress(ImageError):
            assert list_raster_files(path) == [path]
    assert connections == []
