"""The inputs, parameters and errors of SceneClassifier and of the transformers."""

import enum
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence
from skimage.feature import daisy
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline

import skscene
from skscene import encoding, feature
from skscene.io import ImageError, read_collection
from skscene.svm import LinearSVM


def apply_tint(images):
    return [image[..., np.newaxis] / 255 * [1, 0.8, 0.5] for image in images]


def prepend_noise_bands(images, rng):
    """Return images with 5 bands, of which band 4 is the original."""
    return [np.dstack([*rng.random((4, 64, 64)), image / 255]) for image in images]


def test_model_selection_accepts_path_column(make_classifier, image_directory):
    collection = read_collection(image_directory)
    frame = pd.DataFrame(
        {"path": collection.paths, "label": collection.labels}, index=range(124, 100, -1)
    )
    assert cross_val_score(make_classifier(), frame["path"], frame["label"], cv=2).min() > 0.7
    binary_frame = frame[:16]
    search = GridSearchCV(make_classifier(), {"patch_size": [7, 13]}, cv=2, scoring="roc_auc")
    search.fit(binary_frame["path"], binary_frame["label"])
    assert search.best_score_ > 0.9
    assert search.decision_function(binary_frame[["path"]]).shape == (16,)


def test_otc_transform_matches_public_functions(make_classifier, tiles):
    image = tiles[0][0]
    classifier = make_classifier(normalize_contrast=False).fit(*tiles)
    vocabulary = classifier._model.encoder.branches[0].encoding.vocabulary
    expected = encoding.spm_encode(feature.dense_otc(image), vocabulary)
    assert_allclose(classifier.transform([image])[0], expected, atol=1e-7)


@pytest.mark.parametrize(
    "transformer_class", [skscene.BagOfWords, skscene.FisherVectors, skscene.VLAD]
)
def test_transformer_in_pipeline_grid_search(transformer_class, tiles, unseen_tiles):
    transformer = transformer_class("sift", max_pixels=48**2, random_state=0)
    pipeline = make_pipeline(transformer, LinearSVM(100))
    step_name = transformer_class.__name__.lower()
    search = GridSearchCV(pipeline, {f"{step_name}__n_words": [8, 16]}, cv=2).fit(*tiles)
    assert search.score(*unseen_tiles) > 0.7


@pytest.mark.parametrize(
    "parameters",
    [
        {"svm": "linear"},
        {"svm": "linear", "feature_map": "chi2"},
        {"svm": "sgd"},
        {"svm": "ridge"},
        {"method": "fisher", "svm": "ridge"},
        {"kernel": "chi2"},
        {"kernel": "linear"},
        {"encoding": "vlad", "n_pca": 8},
        {"descriptor": ["sift", "hog", "color"], "weights": [2, 1, 1], "scales": [1, 0.5]},
        {"method": "fisher", "svm": "sgd"},
        {"method": "fisher", "svm": "linear"},
        {"method": "sr-lsr-paper", "search": True, "max_pixels": 48**2},
    ],
    ids=str,
)
def test_accuracy_with_non_default_parameters(make_classifier, tiles, unseen_tiles, parameters):
    assert make_classifier(**parameters).fit(*tiles).score(*unseen_tiles) > 0.7


def test_custom_descriptor_must_be_passed_to_load(make_classifier, tiles, unseen_tiles, tmp_path):
    images, labels = unseen_tiles
    options = {"step": 4, "radius": 8, "rings": 1}
    classifier = make_classifier(descriptor=daisy, descriptor_options=options, scales=[1, 0.7])
    classifier.fit(*tiles)
    assert classifier.score(images, labels) > 0.7
    classifier.save(tmp_path / "model")
    with pytest.raises(ValueError, match="descriptor="):
        skscene.load(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model", descriptor=daisy)
    assert_array_equal(loaded.decision_function(images), classifier.decision_function(images))


@pytest.mark.parametrize("classes", [[3, 7], [True, False], [0.5, 1.5], ["01", "NA"]])
def test_label_type_is_preserved(make_classifier, tiles, classes, tmp_path):
    images, _ = tiles
    make_classifier().fit(images[:16], np.repeat(classes, 8)).save(tmp_path / "model")
    y_pred = skscene.load(tmp_path / "model").predict([images[0], images[8]])
    assert y_pred.tolist() == classes
    assert y_pred.dtype == np.array(classes).dtype


def test_color_mode_depends_on_content(make_classifier, tiles):
    images, labels = tiles
    achromatic_images = [np.dstack([image] * 3) for image in images]
    assert make_classifier().fit(achromatic_images, labels).color_ == "gray"
    classifier = make_classifier().fit(apply_tint(images), labels)
    assert classifier.color_ == "rgb"
    scores = classifier.decision_function([images[0], achromatic_images[0]])
    assert_allclose(scores[0], scores[1])


def test_12_bit_data_in_uint16(make_classifier, tiles, unseen_tiles, tmp_path):
    train_images = [image * np.uint16(16) for image in tiles[0]]
    test_images = [image * np.uint16(16) for image in unseen_tiles[0]]
    y_train, y_test = tiles[1], unseen_tiles[1]
    assert make_classifier().fit(train_images, y_train).score(test_images, y_test) > 0.9
    with pytest.raises(ValueError, match="intensity_range"):
        make_classifier(normalize_contrast=False).fit(train_images, y_train)
    classifier = make_classifier(normalize_contrast=False, intensity_range=(0, 4095))
    classifier.fit(train_images, y_train).save(tmp_path / "model")
    assert skscene.load(tmp_path / "model").score(test_images, y_test) > 0.9


def test_bands_are_saved(make_classifier, tiles, unseen_tiles, rng, tmp_path):
    train_images = prepend_noise_bands(tiles[0], rng)
    test_images = prepend_noise_bands(unseen_tiles[0], rng)
    with pytest.raises(ValueError, match="5 bands"):
        make_classifier().fit(train_images, tiles[1])
    make_classifier(bands=4).fit(train_images, tiles[1]).save(tmp_path / "model")
    assert skscene.load(tmp_path / "model").score(test_images, unseen_tiles[1]) > 0.9


def test_bands_can_be_set_on_loaded_model(model, unseen_tiles, rng, tmp_path):
    images, _ = unseen_tiles
    multiband_images = prepend_noise_bands(images, rng)
    expected = model.predict_proba(images)
    model.save(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model").set_params(bands=4)
    loaded.save(tmp_path / "model")
    for classifier in (loaded, skscene.load(tmp_path / "model")):
        assert_allclose(classifier.predict_proba(multiband_images), expected, atol=1e-3)


def test_unusable_images_raise_by_default(make_classifier, model, tiles):
    images, labels = tiles
    unusable_images = ["missing.jpg", np.zeros((3, 9, 9))]
    with pytest.raises(ImageError, match=r"(?s)2 images.*missing\.jpg.*image 25"):
        make_classifier().fit([*images, *unusable_images], [*labels, "brick", "grass"])
    with pytest.raises(ImageError, match=r"missing\.jpg"):
        model.predict([images[0], "missing.jpg", images[-1]])


def test_skipped_images_preserve_row_order(make_classifier, model, tiles):
    def expect_skip_warning():
        return pytest.warns(skscene.SkippedInputWarning, match=r"missing\.jpg")

    images, labels = tiles
    with expect_skip_warning():
        classifier = make_classifier(on_error="skip")
        classifier.fit(["missing.jpg", *images], ["grass", *labels])
    assert list(classifier.skipped_) == [0]

    sources = [images[0], "missing.jpg", images[-1]]
    with expect_skip_warning():
        assert classifier.predict(sources).tolist() == ["brick", None, "gravel"]
    with expect_skip_warning():
        assert np.isnan(classifier.transform(sources)).any(axis=1).tolist() == [False, True, False]
    with expect_skip_warning():
        scores = classifier.decision_function(sources)
    assert_allclose(scores[::2], model.decision_function(sources[::2]))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("a.jpg", "single path"),
        (np.zeros((40, 40)), "single image"),
        (np.zeros((40, 40, 3), np.uint8), "single image"),
        ([np.full((40, 40), 200.0)], "divide by 255"),
        ([np.zeros((3, 40, 40))], "moveaxis"),
        ([np.zeros((40, 40), np.int64)], "int64"),
        ([np.full((40, 40), np.nan)], "NaN"),
    ],
)
def test_invalid_images_raise(model, images, message):
    with pytest.raises(ValueError, match=message):
        model.predict(images)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "oct"}, "method='oct'"),
        ({"patch_size": 12}, "patch_size=12"),
        ({"n_words": 0}, "n_words=0"),
        ({"mu": 1}, "mu has no effect"),
        ({"augment": "flip"}, "augment='flip'"),
        ({"memory_limit": "lots"}, "memory_limit='lots'"),
    ],
)
def test_invalid_parameters_raise(make_classifier, tiles, parameters, message):
    with pytest.raises(ValueError, match=message) as error_info:
        make_classifier(**parameters).fit(*tiles)
    assert "\n" not in str(error_info.value)
    assert "image" not in str(error_info.value)


def test_invalid_labels_raise(make_classifier, tiles):
    images, labels = tiles
    for invalid_labels, message in [
        (labels[1:], "24 images but 23"),
        (["a"] * 24, "only one class"),
        ([None, *labels[1:]], "None"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_classifier().fit(images, invalid_labels)


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series])
def test_continuous_labels_raise_before_reading(make_classifier, rng, container):
    with pytest.raises(ValueError, match="labels are continuous: 24 images have 24 distinct"):
        make_classifier().fit(["missing.jpg"] * 24, container(rng.random(24)))


def test_repeated_float_labels_are_classes(make_classifier, tiles):
    classes = [0.25, 0.5, 0.75]
    assert make_classifier().fit(tiles[0], np.repeat(classes, 8)).classes_.tolist() == classes


def test_predict_before_fit_raises(make_classifier, tiles):
    with pytest.raises(NotFittedError):
        make_classifier().predict(tiles[0])


def extract_blocks(image, cell, gain=1):
    """Rearrange the pixels of a 64 × 64 image as a grid. A smaller image raises ValueError."""
    cell_height, cell_width = np.broadcast_to(cell, 2)
    pixels = gain * image[:64, :64]
    blocks = pixels.reshape(64 // cell_height, cell_height, -1, cell_width).swapaxes(1, 2)
    return blocks.reshape(8, -1, 8)


@pytest.mark.parametrize("gain", [np.float32(2), np.arange(64) / 64], ids=["scalar", "array"])
def test_descriptor_options_round_trip(make_classifier, tiles, tmp_path, gain):
    images, labels = tiles
    options = {"cell": (2, 16), "gain": gain}
    classifier = make_classifier(descriptor=extract_blocks, descriptor_options=options)
    classifier.fit(images, labels).save(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model", descriptor=extract_blocks)
    assert loaded.descriptor_options["cell"] == (2, 16)
    assert_array_equal(loaded.decision_function(images), classifier.decision_function(images))


def test_descriptor_exception_is_not_image_error(make_classifier, tiles):
    classifier = make_classifier(
        descriptor=extract_blocks, descriptor_options={"cell": 4}, resize=False, on_error="skip"
    )
    classifier.fit(*tiles)
    with pytest.raises(ValueError, match="cannot reshape") as error_info:
        classifier.predict([tiles[0][0][:63, :63]])
    assert not isinstance(error_info.value, ImageError)
    assert error_info.traceback[-1].name == "extract_blocks"


def test_custom_descriptor_receives_channel_axis(make_classifier, tiles):
    images = apply_tint(tiles[0])
    custom = make_classifier(descriptor=feature.dense_otc).fit(images, tiles[1])
    builtin = make_classifier(descriptor="otc").fit(images, tiles[1])
    assert_array_equal(custom.transform(images), builtin.transform(images))


def test_fitted_attributes_round_trip(make_classifier, tiles, tmp_path):
    images, labels = tiles
    classifier = make_classifier("sr-lsr-paper", search=True, max_pixels=48**2, on_error="skip")
    with pytest.warns(skscene.SkippedInputWarning):
        classifier.fit(["private/missing.jpg", *images], ["grass", *labels])
    assert {"gamma_g", "gamma_z", "mu"} <= classifier.chosen_.keys()
    classifier.save(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model")
    assert loaded.route_ == "latent"
    assert loaded.chosen_ == classifier.chosen_
    assert list(loaded.skipped_) == [0]
    assert b"private" not in (tmp_path / "model").read_bytes()


def iter_in_shared_buffer(images):
    buffer = np.empty_like(images[0])
    for image in images:
        buffer[:] = image
        yield buffer


def iter_as_tiff_frames(images):
    file = io.BytesIO()
    first_frame, *other_frames = map(Image.fromarray, images)
    first_frame.save(file, "TIFF", save_all=True, append_images=other_frames)
    return ImageSequence.Iterator(Image.open(file))


@pytest.mark.parametrize("iter_images", [iter_in_shared_buffer, iter_as_tiff_frames])
def test_iterator_input_matches_list_input(make_classifier, model, tiles, iter_images):
    images, labels = tiles
    classifier = make_classifier(n_jobs=2).fit(iter_images(images), labels)
    assert_array_equal(classifier.predict_proba(iter_images(images)), model.predict_proba(images))
    assert classifier.score(iter_images(images), labels) == model.score(images, labels)


class Texture(str, enum.Enum):  # noqa: UP042 (NumPy converts this older form incorrectly)
    BRICK = "brick"
    GRASS = "grass"
    GRAVEL = "gravel"


@pytest.mark.parametrize(
    "convert_labels",
    [
        pytest.param(lambda labels: list(map(Texture, labels)), id="enum"),
        pytest.param(lambda labels: np.array(labels, "T"), id="StringDType"),
        pytest.param(pd.Categorical, id="categorical"),
    ],
)
def test_string_like_labels(make_classifier, model, tiles, tmp_path, convert_labels):
    images, labels = tiles
    make_classifier().fit(images, convert_labels(labels)).save(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model")
    assert loaded.classes_.tolist() == ["brick", "grass", "gravel"]
    assert loaded.score(images, convert_labels(labels)) == model.score(images, labels)


def test_score_rejects_numeric_labels_for_string_classes(make_classifier, tiles):
    images, _ = tiles
    classifier = make_classifier().fit(images, np.repeat(["1", "2", "3"], 8))
    with pytest.raises(ValueError, match="like 1, but the model's classes are like '1'"):
        classifier.score(images, np.repeat([1, 2, 3], 8))


def test_fit_warns_if_no_image_can_be_held_out(make_classifier, tiles):
    images, labels = tiles
    with pytest.warns(skscene.FallbackWarning, match="not calibrated"):
        make_classifier().fit(images, labels, groups=labels)


def test_metadata_routing_passes_groups_to_fit(make_classifier, tiles):
    groups = np.arange(24) // 2
    with config_context(enable_metadata_routing=True):
        fit_requests = make_classifier().get_metadata_routing().fit.requests
        assert fit_requests == {"groups": None, "unlabelled": None}
        results = cross_validate(
            make_classifier().set_fit_request(groups=True),
            *tiles,
            cv=GroupKFold(3),
            params={"groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    train = results["indices"]["train"][0]
    images, labels = (np.array(column)[train] for column in tiles)
    probabilities = results["estimator"][0].predict_proba(images)
    grouped = make_classifier().fit(images, labels, groups[train])
    ungrouped = make_classifier().fit(images, labels)
    assert_array_equal(probabilities, grouped.predict_proba(images))
    assert not np.array_equal(probabilities, ungrouped.predict_proba(images))


def test_transformer_accepts_images_keyword_with_pandas_output(tiles):
    images, _ = tiles
    transformer = skscene.VLAD(n_words=2, n_pca=4, random_state=0)
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    expected = transformer.fit_transform(images=iter(images))
    frame = transformer.set_output(transform="pandas").transform(images=images)
    assert_array_equal(frame[transformer.get_feature_names_out()], expected)
