import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

import skscene
from skscene._preprocessing.image import PreparedImage
from skscene._vectorize.descriptors.band_statistics import BandStatistics


def make_multiband_dataset(dataset, n_bands, signal, rng):
    """Return images whose class determines only the last band's `signal`: texture or intensity."""
    images, labels = dataset
    offsets = {label: 60 * index for index, label in enumerate(sorted(set(labels)))}
    multiband_images = []
    for image, label in zip(images, labels, strict=True):
        bands = [images[i] // 2 for i in rng.integers(len(images), size=n_bands)]
        bands[-1] = image // 2 if signal == "texture" else bands[-1] + offsets[label]
        multiband_images.append(np.dstack(bands))
    return multiband_images, labels


def load_tile_subset(split_name):
    images, labels = skscene.datasets.toy_tiles(split_name)
    return images[:96:2], labels[:96:2]


@pytest.mark.parametrize("signal", ["texture", "intensity"])
@pytest.mark.parametrize(
    ("method", "n_bands"), [("otc", 2), ("otc", 4), ("fisher", 4), ("fisher+network", 4)]
)
def test_classes_that_differ_only_in_last_band(make_classifier, rng, method, n_bands, signal):
    train = make_multiband_dataset(load_tile_subset("train"), n_bands, signal, rng)
    test = make_multiband_dataset(load_tile_subset("test"), n_bands, signal, rng)
    assert make_classifier(method, bands=range(n_bands)).fit(*train).score(*test) > 0.85
    assert make_classifier(method, bands=range(n_bands - 1)).fit(*train).score(*test) < 0.6


@pytest.mark.parametrize("method", ["otc", "fisher", "network", "sr-lsr", "lsr-paper"])
def test_sixteen_bands_support_save_predict_map_and_explain(
    make_classifier, tiles, rng, tmp_path, method
):
    images, labels = make_multiband_dataset(tiles, 16, "intensity", rng)
    model = make_classifier(method, bands=range(16)).fit(images[::2], labels[::2])
    expected = model.decision_function(images[:2])
    model.save(tmp_path / "model")
    model = skscene.load(tmp_path / "model", network=model.network)
    mosaic_path = tmp_path / "mosaic.tif"
    tifffile.imwrite(mosaic_path, np.hstack(images[:2]), planarconfig="contig")
    assert_allclose(model.predict_map(mosaic_path).scores[0], expected, atol=1e-4)
    assert model.predict_map(mosaic_path, step=32).labels.shape == (1, 3)
    assert model.explain(images[0]).image.shape[2] == 3


def test_band_statistics(rng):
    planes = rng.random((5, 13, 18), np.float32)
    (grid,) = BandStatistics(n_bands=5, cell_size=4)(PreparedImage(planes))
    assert grid.values.shape == (2, 3, 40)
    cell = planes[:, 8:12, 8:12]  # the lower left cell of the last patch
    expected = [*cell.mean(axis=(1, 2)), *cell.std(axis=(1, 2))]
    assert_allclose(grid.values[1, 2, 20:30], expected, atol=1e-6)


def test_too_many_bands_are_rejected(make_classifier, tiles):
    with pytest.raises(ValueError, match="1 to 16"):
        make_classifier(bands=range(17)).fit(*tiles)


def test_channels_first_array_is_rejected(make_classifier, tiles):
    _, labels = tiles
    with pytest.raises(ValueError, match="channels first"):
        make_classifier(bands=range(13)).fit([np.zeros((13, 64, 64))] * 24, labels)
