import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import skscene
from skscene.io import ImageError

rasterio = pytest.importorskip("rasterio")
Affine = rasterio.Affine

FORMAT_1_MODEL = Path(__file__).parents[1] / "format1" / "otc.skscene"
NORTH_UP = Affine(2, 0, 500_000, 0, -2, 4_000_000)
ROTATED = Affine(1.6, 1.2, 500_000, 1.2, -1.6, 4_000_000)
TILE_INDICES = np.array([[0, 5, 9, 1], [10, 2, 6, 4], [7, 11, 3, 8]])


def write_geotiff(path, image, transform=NORTH_UP, **profile):
    height, width = image.shape
    profile = {"crs": "EPSG:32633", "transform": transform, "compress": "deflate", **profile}
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype="uint8", **profile) as dataset:
        dataset.write(image, 1)
    return path


def sample_raster(path, transform, pixels):
    """Read band 1 of `path` at the ground coordinates of the source image's (y, x) `pixels`."""
    with rasterio.open(path) as dataset:
        return [value for value, *_ in dataset.sample(transform @ (x, y) for y, x in pixels)]


def mask_first_tile(mosaic):
    return np.ma.array(mosaic, mask=np.indices(mosaic.shape).max(axis=0) < 64)


@pytest.fixture(scope="module")
def mosaic(unseen_tiles):
    images, _ = unseen_tiles
    # The value 0 is reserved for nodata.
    return np.block([[images[index] for index in row] for row in TILE_INDICES]).clip(1)


@pytest.fixture(scope="module")
def class_indices(model, mosaic):
    """The predicted class index of each tile of `mosaic`."""
    tiles = mosaic.reshape(3, 64, 4, 64).swapaxes(1, 2).reshape(-1, 64, 64)
    indices = model.decision_function(tiles).argmax(axis=1).reshape(3, 4)
    assert len(np.unique(indices)) == 3
    return indices


@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
@pytest.mark.parametrize("step", [None, 32, 16, 7])
def test_map_is_aligned_with_source(model, mosaic, class_indices, tmp_path, transform, step):
    source = write_geotiff(tmp_path / "source.tif", mosaic, transform)
    map_path = tmp_path / "map.tif"
    model.predict_map(source, step=step).save(map_path)
    centers = [(64 * row + 32, 64 * col + 32) for row, col in np.ndindex(3, 4)]
    assert_array_equal(sample_raster(map_path, transform, centers), class_indices.ravel())
    corners = [(0.5, 0.5), (0.5, 255.5), (191.5, 0.5), (191.5, 255.5)]
    assert_array_equal(sample_raster(map_path, transform, corners), class_indices[::2, ::3].ravel())


def test_cell_is_centered_on_window(model, mosaic, tmp_path):
    scene_map = model.predict_map(write_geotiff(tmp_path / "source.tif", mosaic, ROTATED), step=24)
    scene_map.save(tmp_path / "map.tif")
    expected = scene_map.probabilities.max(axis=2).astype(np.float32).ravel()
    for offset in (20.1, 43.9):
        pixels = 24 * np.array(list(np.ndindex(scene_map.labels.shape))) + offset
        confidence = sample_raster(tmp_path / "map.confidence.tif", ROTATED, pixels)
        assert_array_equal(confidence, expected)


def test_geotiff_contents(model, mosaic, class_indices, tmp_path):
    image = mosaic.copy()
    image[:64, 64:128] = 0
    (tmp_path / "map.tif.ovr").write_text("stale overviews")
    source = write_geotiff(tmp_path / "source.tif", image, nodata=0)
    model.predict_map(source).save(tmp_path / "map.tif")
    is_empty = np.arange(12).reshape(3, 4) == 1
    expected = np.ma.array(class_indices, mask=is_empty)
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert dataset.crs.to_epsg() == 32633
        assert dataset.compression.name == "deflate"
        assert dataset.transform == Affine(128, 0, 500_000, 0, -128, 4_000_000)
        assert dataset.read(1, masked=True).tolist() == expected.tolist()
        assert [dataset.tags(1)[f"CLASS_{index}"] for index in range(3)] == list(model.classes_)
        assert len({dataset.colormap(1)[index] for index in range(3)}) == 3
    categories = ElementTree.parse(tmp_path / "map.tif.aux.xml").iter("Category")
    assert [category.text for category in categories] == list(model.classes_)
    with rasterio.open(tmp_path / "map.confidence.tif") as dataset:
        assert_array_equal(dataset.read(1, masked=True).mask, is_empty)
    assert not (tmp_path / "map.tif.ovr").exists()


def test_unfamiliar_and_empty_windows_are_distinct(make_classifier, mosaic, tmp_path):
    images, labels = skscene.datasets.toy_tiles("train")
    model = make_classifier().fit(images[:96], labels[:96])
    stripes = np.tile(np.uint8([1] * 4 + [255] * 4), (64, 8))
    windows = [mosaic[:64, :64], stripes, np.zeros_like(stripes)]
    source = write_geotiff(tmp_path / "source.tif", np.hstack(windows), nodata=0)
    scene_map = model.predict_map(source)
    assert scene_map.unfamiliar.tolist() == [[False, True, False]]
    y_pred = model.decision_function(windows[:2]).argmax(axis=1).tolist()
    for mark_unfamiliar, expected in [(False, [*y_pred, None]), (True, [y_pred[0], 3, None])]:
        scene_map.save(tmp_path / "map.tif", mark_unfamiliar=mark_unfamiliar)
        with rasterio.open(tmp_path / "map.tif") as dataset:
            assert dataset.read(1, masked=True).tolist() == [expected]
            assert ("(unfamiliar)" in dataset.tags(1).values()) == mark_unfamiliar
    with rasterio.open(tmp_path / "map.confidence.tif") as dataset:
        assert dataset.descriptions == ("confidence", "familiarity")
        assert_allclose(dataset.read(2)[0], [*model.familiarity(windows[:2]), np.nan], atol=1e-4)


def test_index_classes_returns_indices_and_legend():
    scores = np.array([[[0, 1], [1, 0], [np.nan, np.nan]]])
    labels = np.ma.array([["b", "a", "a"]], mask=[[False, False, True]])
    unfamiliar = np.array([[False, True, False]])
    scene_map = skscene.SceneMap(
        labels, scores, np.array(["a", "b"]), 8, 8, (8, 24), unfamiliar=unfamiliar
    )
    indices, legend = scene_map.index_classes()
    assert indices.tolist() == [[1, 0, -1]]
    assert [name for name, _ in legend] == ["a", "b"]
    marked_indices, marked_legend = scene_map.index_classes(mark_unfamiliar=True)
    assert marked_indices.tolist() == [[1, 2, -1]]
    assert marked_legend == [*legend, ("(unfamiliar)", (128, 128, 128))]


def test_300_classes_with_special_characters(tmp_path):
    classes = np.array([f"_<森林> & $x^{index}^$" for index in range(300)])
    scores = np.eye(300)[np.newaxis, [0, 255, 299]]
    labels = np.ma.array(classes[scores.argmax(axis=2)])
    scene_map = skscene.SceneMap(labels, scores, classes, window=8, step=8, image_shape=(8, 24))
    scene_map.save(tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert dataset.read(1, masked=True).tolist() == [[0, 255, 299]]
        assert dataset.tags(1)["CLASS_299"] == classes[299]


def test_crs_without_geotiff_keys_is_preserved(model, mosaic, tmp_path):
    crs = "+proj=eqearth +lon_0=10 +datum=WGS84"
    source = write_geotiff(tmp_path / "source.tif", mosaic, crs=crs)
    model.predict_map(source).save(tmp_path / "map.tif")
    for name in ("map.tif", "map.confidence.tif"):
        with rasterio.open(source) as expected, rasterio.open(tmp_path / name) as dataset:
            assert expected.crs is not None
            assert dataset.crs == expected.crs


def test_ground_control_points_are_preserved(model, mosaic, tmp_path):
    pixels = [(0, 0), (0, 256), (192, 0)]
    source_gcps = [rasterio.control.GroundControlPoint(y, x, *ROTATED @ (x, y)) for y, x in pixels]
    source = write_geotiff(tmp_path / "source.tif", mosaic, transform=None, gcps=source_gcps)
    model.predict_map(source).save(tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as dataset:
        map_gcps, crs = dataset.gcps
    assert crs.to_epsg() == 32633
    assert [(gcp.row, gcp.col) for gcp in map_gcps] == [(0, 0), (0, 4), (3, 0)]
    assert [(gcp.x, gcp.y) for gcp in map_gcps] == [(gcp.x, gcp.y) for gcp in source_gcps]


def test_last_window_ends_at_image_edge(model, mosaic):
    image = mosaic[:150, :200]
    crops = [image[y : y + 64, x : x + 64] for y in (0, 64, 86) for x in (0, 64, 128, 136)]
    scene_map = model.predict_map(image)
    assert scene_map.window == 64
    assert_allclose(scene_map.scores.reshape(12, -1), model.decision_function(crops), atol=1e-5)
    overlapping_map = model.predict_map(image, step=32)
    assert overlapping_map.labels.shape == (4, 6)
    assert overlapping_map.labels[-1, -1] == scene_map.labels[-1, -1]


def test_overlapping_fisher_windows_match_crops(make_classifier, tiles, mosaic):
    model = make_classifier("fisher", resize=False).fit(*tiles)
    image = mask_first_tile(mosaic)[:128, :150]
    crops = [image[y : y + 64, x : x + 64] for y in (0, 32, 64) for x in (0, 32, 64, 86)]
    scores = model.predict_map(image, step=32).scores.reshape(12, -1)
    assert np.isnan(scores[0]).all()
    assert_allclose(scores[1:], model.decision_function(crops[1:]), atol=1e-4)


def test_map_from_format_1_model_has_no_familiarity(mosaic, tmp_path):
    scene_map = skscene.load(FORMAT_1_MODEL).predict_map(mosaic, 64)
    assert scene_map.unfamiliar is None
    scene_map.save(tmp_path / "map.tif", mark_unfamiliar=True)
    with rasterio.open(tmp_path / "map.confidence.tif") as dataset:
        assert dataset.descriptions == ("confidence",)


def test_predict_map_accepts_file_over_pixel_limit(model, mosaic, tmp_path, monkeypatch):
    expected = model.predict_map(mosaic).scores
    Image.fromarray(mosaic).save(tmp_path / "source.png")
    monkeypatch.setattr("skscene.io._image._raster.MAX_PIXELS", 10_000)
    for path in (write_geotiff(tmp_path / "source.tif", mosaic), tmp_path / "source.png"):
        with pytest.raises(ImageError, match="skscene map"):
            model.predict([path])
        assert_array_equal(model.predict_map(path).scores, expected)


@pytest.mark.parametrize("resize", [True, False])
def test_raster_is_resampled_to_training_pixel_size(
    make_classifier, tiles, mosaic, tmp_path, resize
):
    images, labels = tiles
    paths = [write_geotiff(tmp_path / f"{index}.tif", image) for index, image in enumerate(images)]
    make_classifier(resize=resize).fit(paths, labels).save(tmp_path / "model")
    model = skscene.load(tmp_path / "model")

    def predict_at_scale(image, pixel_scale):
        transform = NORTH_UP @ Affine.scale(pixel_scale)
        return model.predict_map(write_geotiff(tmp_path / "source.tif", image, transform))

    expected = predict_at_scale(mosaic, 1)  # a warning here would be an error
    message = "resampled to the training tiles' 2 m"
    for factor in (2, 8):
        size = (256 * factor, 192 * factor)
        upsampled = np.asarray(Image.fromarray(mosaic).resize(size, Image.Resampling.LANCZOS))
        with pytest.warns(skscene.ImageSizeWarning, match=message):
            scene_map = predict_at_scale(upsampled, 1 / factor)
        assert scene_map.window == 64 * factor
        assert_array_equal(scene_map.labels, expected.labels)
    with pytest.warns(skscene.ImageSizeWarning, match=message):
        assert predict_at_scale(mosaic[::2, ::2], 2).labels.shape == (3, 4)
    with pytest.raises(ImageError, match="over 16 times the training tiles' 2 m"):
        predict_at_scale(mosaic, 17)


def test_predict_on_mosaic_warns_without_resizing(make_classifier, model, tiles, mosaic):
    images, labels = tiles
    model_without_resizing = make_classifier(resize=False).fit(images, labels)
    # A warning from these two calls would be an error.
    model_without_resizing.predict(images[:2])
    model.predict([mosaic])
    with pytest.warns(skscene.ImageSizeWarning, match="skscene map"):
        model_without_resizing.predict([mosaic])


def test_failed_save_preserves_existing_map(model, mosaic, tmp_path, monkeypatch):
    model.predict_map(mosaic).save(tmp_path / "map.tif")
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def raise_disk_full(file_descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.predict_map(mosaic[:128]).save(tmp_path / "map.tif")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_predict_map_rejects_truncated_file(model, mosaic, tmp_path):
    source = write_geotiff(tmp_path / "truncated.tif", mosaic)
    source.write_bytes(source.read_bytes()[:20_000])
    with pytest.raises(ImageError, match=r"truncated.tif: the file is damaged"):
        model.predict_map(source)


def test_predict_map_rejects_too_many_windows(model):
    with pytest.raises(ImageError, match="increase step=64"):
        model.predict_map(np.broadcast_to(np.uint8(0), (10**6, 10**6)))


def test_save_rejects_unavailable_format(model, mosaic, tmp_path, monkeypatch):
    scene_map = model.predict_map(mosaic)
    with pytest.raises(ValueError, match=r"\.tif or \.png"):
        scene_map.save(tmp_path / "map.jpg")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ImportError, match=r"skscene\[geo\]"):
        scene_map.save(tmp_path / "map.tif")


def test_plot_legend_matches_cells(model, mosaic, class_indices):
    from skscene.plot._axes import create_figure

    scene_map = model.predict_map(mask_first_tile(mosaic))
    ax = skscene.plot.scene_map(scene_map, mosaic, ax=create_figure().add_subplot())
    legend = ax.get_legend()
    names = [text.get_text() for text in legend.get_texts()]
    assert names[:3] == list(model.classes_)
    assert names[-1] == "(no data)"
    cell_colors = ax.images[-1].get_array()
    assert cell_colors[0, 0, 3] == 0
    legend_color = legend.get_patches()[class_indices[2, 3]].get_facecolor()
    assert_allclose(cell_colors[2, 3, :3] / 255, legend_color[:3])
