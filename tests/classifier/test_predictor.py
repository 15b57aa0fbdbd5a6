"""Predictor, and the fields of Prediction."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skscene
from skscene.io import ImageError

FORMAT_1_MODEL = Path(__file__).parents[1] / "format1" / "otc.skscene"


@pytest.fixture(scope="module", params=["fisher", "otc", "sr-lsr"])
def model_path(request, make_classifier, tiles, tmp_path_factory):
    """A model file with each kind of head: linear, kernel and latent."""
    path = tmp_path_factory.mktemp("predictor") / "model.skscene"
    make_classifier(request.param).fit(*tiles).save(path)
    return path


def stack_probabilities(predictions):
    return np.array([prediction.probabilities for prediction in predictions])


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_predictions_match_loaded_classifier(model_path, unseen_tiles, n_jobs):
    images, _ = unseen_tiles
    classifier = skscene.load(model_path)
    predictor = skscene.Predictor(model_path, n_jobs=n_jobs)
    predictions = list(predictor.iter_predict(images))
    assert predictor.classes == classifier.classes_.tolist()
    assert [prediction.label for prediction in predictions] == classifier.predict(images).tolist()
    assert_array_equal(stack_probabilities(predictions), classifier.predict_proba(images))
    familiarities = [prediction.familiarity for prediction in predictions]
    assert_array_equal(familiarities, classifier.familiarity(images))


@pytest.mark.parametrize("label", [None, "grass"])
def test_explanation_matches_loaded_classifier(model_path, unseen_tiles, label):
    image = unseen_tiles[0][0]
    explanation = skscene.Predictor(model_path).explain(image, label)
    expected = skscene.load(model_path).explain(image, label)
    assert explanation.label == expected.label
    assert explanation.score == expected.score
    assert explanation.bias == expected.bias
    assert_array_equal(explanation.contributions, expected.contributions)


@pytest.mark.parametrize("options", [{}, {"window": 48, "step": 16}], ids=str)
def test_map_matches_loaded_classifier(model_path, unseen_tiles, options):
    mosaic = np.hstack(unseen_tiles[0][::4])
    scene_map = skscene.Predictor(model_path).predict_map(mosaic, **options)
    expected = skscene.load(model_path).predict_map(mosaic, **options)
    assert scene_map.labels.tolist() == expected.labels.tolist()
    assert_array_equal(scene_map.scores, expected.scores)


def test_bands_override_saved_value(model, unseen_tiles, rng, tmp_path):
    images, _ = unseen_tiles
    multiband_images = [np.dstack([*rng.random((4, 64, 64)), image / 255]) for image in images]
    model.save(tmp_path / "model")
    (prediction,) = skscene.Predictor(tmp_path / "model").iter_predict(multiband_images[:1])
    assert "5 bands" in str(prediction.error)

    predictor = skscene.Predictor(tmp_path / "model", bands=4)
    assert predictor.bands == (4,)
    probabilities = stack_probabilities(predictor.iter_predict(multiband_images))
    assert_allclose(probabilities, model.predict_proba(images), atol=1e-3)


def test_read_options_default_to_saved_values(model, tmp_path):
    model.save(tmp_path / "model")
    classifier = skscene.load(tmp_path / "model").set_params(bands=4, intensity_range=(0, 4095))
    classifier.save(tmp_path / "model")
    predictor = skscene.Predictor(tmp_path / "model")
    assert predictor.bands == (4,)
    assert predictor.intensity_range == (0, 4095)
    predictor = skscene.Predictor(tmp_path / "model", intensity_range=(0, 1023))
    assert predictor.bands == (4,)
    assert predictor.intensity_range == (0, 1023)


@pytest.mark.parametrize("name", ["n_words", "on_error", "memory_limit", "descriptor", "band"])
def test_other_parameters_raise(name):
    with pytest.raises(ValueError, match=f"'{name}'.*'bands'"):
        skscene.Predictor(FORMAT_1_MODEL, **{name: 1})


def test_prediction_imports_neither_sklearn_nor_scipy(start_python, model_path, image_directory):
    code = """
        import sys
        import skscene

        (prediction,) = skscene.Predictor(sys.argv[1]).iter_predict(sys.argv[2:])
        print(prediction.label, sorted({"scipy", "sklearn"} & sys.modules.keys()))
    """
    output, _ = start_python(code, model_path, image_directory / "brick" / "00.png").communicate()
    # "sr-lsr" builds the Laplacian of its spatial term with scipy.sparse.
    expected_modules = ["scipy"] if skscene.load(model_path).method == "sr-lsr" else []
    assert output == f"brick {expected_modules}\n"


def test_is_known_thresholds_familiarity(model, tiles):
    images = [tiles[0][0], np.zeros((64, 64))]
    inlier, outlier = model.iter_predict(images)
    assert [inlier.familiarity, outlier.familiarity] == model.familiarity(images).tolist()
    assert outlier.familiarity < 0.01 <= inlier.familiarity
    assert inlier.is_known is True
    assert outlier.is_known is False


def test_unusable_image_has_only_error(model):
    (prediction,) = model.iter_predict(["missing.jpg"])
    assert isinstance(prediction.error, ImageError)
    assert prediction.label is None
    assert prediction.probabilities is None
    assert prediction.familiarity is None
    assert prediction.is_known is None


def test_format_1_model_has_no_familiarity(tiles):
    (prediction,) = skscene.Predictor(FORMAT_1_MODEL).iter_predict(tiles[0][:1])
    assert prediction.label is not None
    assert prediction.familiarity is None
    assert prediction.is_known is None
