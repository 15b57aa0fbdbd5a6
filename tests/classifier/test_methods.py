"""Properties that hold for every method."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.transform import resize

import skscene
from skscene.classifier import METHOD_NAMES

APPROXIMATELY_EXPLAINED_METHODS = ("sr-lsr", "self-similarity")


@pytest.fixture(scope="module", params=METHOD_NAMES)
def classifier(request, make_classifier, tiles):
    """A fitted classifier of each method."""
    return make_classifier(request.param).fit(*tiles)


def test_predictions_are_accurate_and_consistent(classifier, unseen_tiles):
    images, labels = unseen_tiles
    y_pred = classifier.predict(images)
    probabilities = classifier.predict_proba(images)
    scores = classifier.decision_function(images)
    assert np.mean(y_pred == labels) >= 0.65
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(classifier.classes_[probabilities.argmax(axis=1)], y_pred)
    assert_array_equal(classifier.classes_[scores.argmax(axis=1)], y_pred)
    assert [prediction.label for prediction in classifier.iter_predict(images)] == y_pred.tolist()
    assert len(classifier.transform(images)) == len(images)


def test_save_and_pickle_preserve_scores_and_parameters(classifier, unseen_tiles, tmp_path):
    images = unseen_tiles[0][:3]
    classifier.save(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model", network=classifier.network)
    unpickled = pickle.loads(pickle.dumps(classifier))
    for copy in (loaded, unpickled):
        assert_array_equal(copy.decision_function(images), classifier.decision_function(images))
        assert copy.get_params() == classifier.get_params()


def test_model_file_does_not_depend_on_n_jobs(classifier, make_classifier, tiles, tmp_path):
    classifier.save(tmp_path / "serial")
    make_classifier(classifier.method, n_jobs=2).fit(*tiles).save(tmp_path / "parallel")
    assert (tmp_path / "serial").read_bytes() == (tmp_path / "parallel").read_bytes()


def test_extreme_shapes_and_constant_images_have_finite_scores(classifier, rng):
    random_images = [rng.random(shape) for shape in [(32, 32), (1, 1), (20, 3000), (900, 8, 3)]]
    constant_images = [np.zeros((50, 50)), np.ones((50, 50), bool)]
    assert np.isfinite(classifier.decision_function(random_images + constant_images)).all()


def test_scores_do_not_depend_on_image_representation(classifier, unseen_tiles, tmp_path):
    image = unseen_tiles[0][5]
    rgb_image = np.dstack([image] * 3)
    uint16_image = image * np.uint16(257)
    for index, pixels in enumerate([image, rgb_image, uint16_image]):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    in_memory_images = [image, image / 255, rgb_image, uint16_image, Image.fromarray(image)]
    scores = classifier.decision_function([*in_memory_images, *tmp_path.iterdir()])
    assert_allclose(scores - scores[0], 0, atol=1e-4)


def test_masked_pixels_do_not_affect_scores(classifier, unseen_tiles, rng):
    tile = unseen_tiles[0][0]
    for image in (tile, tile[:56, :56], np.kron(tile, np.ones((3, 3), np.uint8))):
        mask = np.zeros(image.shape, bool)
        mask[:11, :9] = True
        noisy_image = np.where(mask, rng.integers(256, size=image.shape), image).astype(np.uint8)
        nan_image = np.where(mask, np.nan, image / 255)
        masked_images = [
            np.ma.array(pixels, mask=mask) for pixels in (image, noisy_image, nan_image)
        ]
        alpha = np.uint8(255) * ~mask
        masked_images.append(Image.fromarray(np.dstack([noisy_image, alpha])))
        scores = classifier.decision_function([*masked_images, noisy_image])
        assert_allclose(scores[:4] - scores[0], 0, atol=1e-4)
        # Without the mask, the same pixels do change the vector.
        masked_vector, unmasked_vector = classifier.transform([masked_images[0], noisy_image])
        assert np.abs(masked_vector - unmasked_vector).max() > 1e-4
    with pytest.raises(ValueError, match="fully masked"):
        classifier.predict([np.ma.array(image, mask=True)])


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_single_image_class_is_learned(make_classifier, tiles, method):
    # 8 images of brick, 1 of grass and 2 of gravel
    images, labels = (column[:9] + column[16:18] for column in tiles)
    grass_probabilities = make_classifier(method).fit(images, labels).predict_proba(images)[:, 1]
    assert grass_probabilities[8] > grass_probabilities[:8].max()


def test_explanation_sums_to_score(classifier, unseen_tiles):
    image = unseen_tiles[0][0]
    explanation = classifier.explain(image, "grass")
    assert explanation.is_exact == (classifier.method not in APPROXIMATELY_EXPLAINED_METHODS)
    expected_score = classifier.decision_function([image])[0, 1]
    assert explanation.score == pytest.approx(expected_score, abs=1e-4)
    if explanation.is_exact:  # otherwise bias is defined as score - contributions.sum()
        total = explanation.contributions.sum() + explanation.bias
        assert total == pytest.approx(explanation.score, abs=1e-3)
    expected_probability = classifier.predict_proba([image])[0, 1]
    assert explanation.probability == pytest.approx(expected_probability, abs=1e-4)
    assert explanation.contributions.any()


@pytest.mark.parametrize("method", APPROXIMATELY_EXPLAINED_METHODS)
def test_approximate_explanation_locates_class_texture(make_classifier, tiles, method):
    model = make_classifier(method).fit(*tiles)
    images, labels = map(np.array, tiles)
    brick_images = images[labels == "brick"]
    grass_images = images[labels == "grass"]
    is_left = np.tile(np.arange(64) < 32, (64, 1))
    for is_grass in (is_left, ~is_left, is_left.T, ~is_left.T):
        difference = 0
        for image in np.where(is_grass, grass_images, brick_images)[:3]:
            grass_explanation = model.explain(image, "grass")
            brick_explanation = model.explain(image, "brick")
            assert not grass_explanation.is_exact
            difference += grass_explanation.contributions - brick_explanation.contributions
        expected = resize(is_grass, difference.shape, order=0)
        assert np.corrcoef(difference.ravel(), expected.ravel())[0, 1] > 0.5


def test_window_scores_match_crop_scores(classifier, unseen_tiles):
    crops = [unseen_tiles[0][index] for index in (0, 5, 9, 1)]
    mosaic = np.block([crops[:2], crops[2:]])
    scene_map = classifier.predict_map(mosaic, window=64)
    assert_allclose(scene_map.scores.reshape(4, -1), classifier.decision_function(crops), atol=1e-3)
    overlapping_map = classifier.predict_map(mosaic, window=64, step=16)
    assert overlapping_map.labels.shape == (5, 5)
    assert np.mean(overlapping_map.labels[::4, ::4] == scene_map.labels) >= 0.75
