"""Each event that changes a result has a warning category, and is attributed to the caller.

Each `prepare_*` function returns a partial that causes one event. A partial adds no stack frame, so
the caller is the test itself.
"""

import inspect
import shutil
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.dummy import DummyClassifier

import skscene
from skscene import EvaluationWarning, FallbackWarning, ImageSizeWarning, SkippedInputWarning
from skscene.classifier import _training
from skscene.evaluation import evaluate
from skscene.io import FileSorter, read_collection

EVENTS = []
# The events whose warning is attributed to another frame than the caller's.
MISATTRIBUTED_EVENTS = {
    "mosaic_in_worker_thread": "a worker thread's stack does not contain the caller",
}


def register_event(category, message):
    """Add the decorated function to EVENTS, with the category and a pattern of the message."""

    def register_function(prepare_call):
        name = prepare_call.__name__.removeprefix("prepare_")
        EVENTS.append(pytest.param(prepare_call, category, message, id=name))
        return prepare_call

    return register_function


@pytest.fixture
def inputs(make_classifier, tiles, unseen_tiles, image_directory, tmp_path, monkeypatch):
    """The argument of the `prepare_*` functions."""
    images, labels = tiles
    return SimpleNamespace(
        make_classifier=make_classifier,
        images=images,
        labels=labels,
        unlabelled=unseen_tiles[0],
        directory=shutil.copytree(image_directory, tmp_path / "images"),
        monkeypatch=monkeypatch,
    )


def make_fit_call(inputs, unlabelled=None, **parameters):
    classifier = inputs.make_classifier(**parameters)
    return partial(classifier.fit, inputs.images, inputs.labels, unlabelled=unlabelled)


def fit_classifier(inputs, **parameters):
    return inputs.make_classifier(**parameters).fit(inputs.images, inputs.labels)


def write_geotiffs(directory, images, pixel_sizes):
    """Write each image with its pixel size in meters, and return the paths."""
    rasterio = pytest.importorskip("rasterio")
    paths = []
    for index, (image, pixel_size) in enumerate(zip(images, pixel_sizes, strict=True)):
        path = directory / f"{index}_{pixel_size}m.tif"
        height, width = image.shape
        transform = rasterio.Affine(pixel_size, 0, 500_000, 0, -pixel_size, 4_000_000)
        profile = {"dtype": "uint8", "crs": "EPSG:32633", "transform": transform}
        with rasterio.open(path, "w", "GTiff", width, height, 1, **profile) as dataset:
            dataset.write(image, 1)
        paths.append(path)
    return paths


@register_event(SkippedInputWarning, r"skipped missing\.jpg")
def prepare_missing_file_in_fit(inputs):
    classifier = inputs.make_classifier(on_error="skip")
    return partial(classifier.fit, [*inputs.images, "missing.jpg"], [*inputs.labels, "grass"])


@register_event(SkippedInputWarning, r"skipped missing\.jpg")
def prepare_missing_file_in_predict(inputs):
    return partial(fit_classifier(inputs, on_error="skip").predict, ["missing.jpg"])


@register_event(SkippedInputWarning, r"skipped missing\.jpg")
def prepare_missing_file_in_transform(inputs):
    return partial(fit_classifier(inputs, on_error="skip").transform, ["missing.jpg"])


@register_event(SkippedInputWarning, r"skipped missing\.jpg")
def prepare_missing_file_in_find_duplicates(inputs):
    return partial(skscene.find_duplicates, [*inputs.images, "missing.jpg"], on_error="skip")


@register_event(SkippedInputWarning, "skipped 1 video file")
def prepare_unsupported_file_type(inputs):
    (inputs.directory / "brick" / "video.mp4").touch()
    return partial(read_collection, inputs.directory)


@register_event(SkippedInputWarning, "in no class directory")
def prepare_image_without_class(inputs):
    shutil.copy(inputs.directory / "brick" / "00.png", inputs.directory)
    return partial(read_collection, inputs.directory)


@register_event(SkippedInputWarning, "unlabelled images of a test or validation split")
def prepare_unlabelled_test_file(inputs):
    root = inputs.directory.with_name("splits")
    for split_name in ("train", "test"):
        shutil.copytree(inputs.directory, root / split_name)
    shutil.copytree(inputs.directory / "brick", root / "test" / "_unsure")
    return partial(read_collection, root)


@register_event(SkippedInputWarning, "unlabelled rows of a test or validation split")
def prepare_unlabelled_test_row(inputs):
    table_path = inputs.directory / "labels.csv"
    table_path.write_text(
        "path,label,split\nbrick/00.png,a,train\ngrass/08.png,b,train\nbrick/01.png,,test\n"
    )
    return partial(read_collection, table_path)


@register_event(SkippedInputWarning, "rows that list an image again")
def prepare_duplicate_row(inputs):
    table_path = inputs.directory / "labels.csv"
    table_path.write_text("path,label\nbrick/00.png,a\ngrass/08.png,b\nbrick/00.png,a\n")
    return partial(read_collection, table_path)


@register_event(SkippedInputWarning, "skipped 8 images that are in .* already")
def prepare_input_in_sort_directory(inputs):
    return partial(FileSorter(inputs.directory / "brick").find_images, [inputs.directory])


@register_event(FallbackWarning, "over memory_limit .* so svm='.*' is used")
def prepare_solver_over_memory_limit(inputs):
    return make_fit_call(inputs, memory_limit="20kB")


@register_event(FallbackWarning, "not calibrated")
def prepare_no_held_out_image(inputs):
    classifier = inputs.make_classifier()
    return partial(classifier.fit, inputs.images, inputs.labels, groups=inputs.labels)


@register_event(FallbackWarning, "n_words is reduced from 16")
def prepare_too_few_distinct_descriptors(inputs):
    return partial(skscene.BagOfWords(n_words=16, random_state=0).fit, [np.zeros((64, 64))] * 2)


@register_event(FallbackWarning, "ignoring 12 unlabelled images: a latent method")
def prepare_unlabelled_with_latent_method(inputs):
    return make_fit_call(inputs, inputs.unlabelled, method="lsr-paper", max_pixels=48**2)


@register_event(FallbackWarning, "ignoring 12 unlabelled images: .* the solver is 'sgd'")
def prepare_unlabelled_with_disk_solver(inputs):
    return make_fit_call(inputs, inputs.unlabelled, svm="sgd")


@register_event(FallbackWarning, "none of them resembles")
def prepare_unlabelled_out_of_distribution(inputs):
    return make_fit_call(inputs, [np.zeros((64, 64))])


@register_event(FallbackWarning, "held-out scores worse")
def prepare_unlabelled_degrading_accuracy(inputs):
    inputs.monkeypatch.setattr(_training, "degrades_accuracy", lambda *args: True)
    return make_fit_call(inputs, inputs.unlabelled)


@register_event(FallbackWarning, "n=5, but only 3 images")
def prepare_too_few_suggestions(inputs):
    return partial(skscene.suggest, inputs.images[:3], 5)


@register_event(ImageSizeWarning, "images of 'brick' are smaller")
def prepare_class_of_smaller_images(inputs):
    images = [image[:40, :40] for image in inputs.images[:8]] + inputs.images[8:16]
    return partial(inputs.make_classifier().fit, images, inputs.labels[:16])


@register_event(ImageSizeWarning, "images of 'd' are thumbnails")
def prepare_class_of_thumbnails(inputs):
    large_images = [Image.fromarray(image).resize((128, 128)) for image in inputs.images[::4]]
    thumbnails = [image[:32, :32] for image in inputs.images[1:3]]
    return partial(inputs.make_classifier().fit, large_images + thumbnails, list("aabbccdd"))


@register_event(ImageSizeWarning, "image 0 is many times as large")
def prepare_mosaic_in_predict(inputs):
    classifier = fit_classifier(inputs, resize=False)
    return partial(classifier.predict, [np.tile(inputs.images[0], (4, 4))])


@register_event(ImageSizeWarning, "image 0 is many times as large")
def prepare_mosaic_in_worker_thread(inputs):
    classifier = fit_classifier(inputs, resize=False, n_jobs=2)
    return partial(classifier.predict, [np.tile(inputs.images[0], (4, 4))])


@register_event(ImageSizeWarning, "pixel sizes range from 2 to 8 m")
def prepare_inconsistent_pixel_sizes(inputs):
    inputs.images = write_geotiffs(inputs.directory, inputs.images, [2, 8] * 12)
    return make_fit_call(inputs)


@register_event(ImageSizeWarning, "resampled to the training tiles' 2 m")
def prepare_resampled_map(inputs):
    (mosaic_path,) = write_geotiffs(inputs.directory, inputs.images[:1], [4])
    inputs.images = write_geotiffs(inputs.directory, inputs.images, [2] * 24)
    return partial(fit_classifier(inputs).predict_map, mosaic_path)


@register_event(EvaluationWarning, "identical or nearly so to training images")
def prepare_leaked_test_images(inputs):
    splits = [(np.arange(24), np.arange(24, 48))]
    return partial(evaluate, DummyClassifier(), inputs.images * 2, inputs.labels * 2, splits)


@register_event(EvaluationWarning, "no training image will score 0: 'gravel'")
def prepare_class_without_training_images(inputs):
    splits = [(np.arange(12), np.arange(12, 24))]
    return partial(evaluate, DummyClassifier(), inputs.images, inputs.labels, splits)


@register_event(EvaluationWarning, "cannot be tested, such as 'brick'")
def prepare_class_of_duplicates(inputs):
    images = inputs.images[:1] * 8 + inputs.images[8:]
    return partial(evaluate, DummyClassifier(), images, inputs.labels, 2)


@register_event(EvaluationWarning, "1 of 24 images could not be checked")
def prepare_unchecked_leaks(inputs):
    images = ["missing.jpg", *inputs.images[1:]]
    return partial(evaluate, DummyClassifier(), images, inputs.labels, 2)


@pytest.mark.parametrize(("prepare_call", "category", "message"), EVENTS)
def test_category_filter_turns_warning_into_error(inputs, prepare_call, category, message):
    call = prepare_call(inputs)
    assert issubclass(category, skscene.SksceneWarning)
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", category)
        with pytest.raises(category, match=message):
            call()


@pytest.mark.parametrize(("prepare_call", "category", "message"), EVENTS)
def test_warning_is_attributed_to_calling_line(request, inputs, prepare_call, category, message):
    if reason := MISATTRIBUTED_EVENTS.get(request.node.callspec.id):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    call = prepare_call(inputs)
    with pytest.warns(category, match=message) as records:
        expected_line = inspect.currentframe().f_lineno + 1
        call()
    locations = {(record.filename, record.lineno) for record in records}
    assert locations == {(__file__, expected_line)}
