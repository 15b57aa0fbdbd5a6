"""Collections that are imbalanced, grouped or rotated, or that differ in size or contrast."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skimage.transform import rescale

import skscene
from skscene._core.cross_validation import make_grouped_folds
from skscene._vectorize.inspection import open_image_table
from skscene.classifier import _training
from skscene.classifier._config import resolve_parameters
from skscene.evaluation import evaluate, per_class_splits
from skscene.io import read_collection, read_image

# The real data sets contain near-duplicates, which random splits separate.
ignore_leaks = pytest.mark.filterwarnings("ignore:.*nearly so:skscene.EvaluationWarning")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=2, max_size=60))
def test_folds_preserve_groups_and_train_on_every_class(label_group_pairs):
    labels, group_names = zip(*label_group_pairs, strict=True)
    _, targets = np.unique(labels, return_inverse=True)
    _, groups = np.unique(group_names, return_inverse=True)
    folds = make_grouped_folds(targets, groups, 0)
    assert np.max(sum(folds)) <= 1
    for is_held_out in folds:
        assert not set(groups[is_held_out]) & set(groups[~is_held_out])
        assert set(targets[~is_held_out]) == set(targets)


def test_folds_of_small_classes_have_equal_sizes():
    folds = make_grouped_folds(np.repeat(np.arange(15), 6), np.arange(90), 0)
    assert [is_held_out.sum() for is_held_out in folds] == [18] * 5


def test_inner_folds_hold_out_groups_with_all_augmentations(make_classifier, tiles, monkeypatch):
    encoded_sets = []
    encode_training_set = _training._encode_training_set

    def record_encoded_set(*args):
        encoded_sets.append(encode_training_set(*args))
        return encoded_sets[-1]

    monkeypatch.setattr(_training, "_encode_training_set", record_encoded_set)
    images, labels = tiles
    config = resolve_parameters(make_classifier(augment="turns").get_params())
    with open_image_table(images, config.encoder_config, config.context) as table:
        plan = _training.plan_training(table, np.array(labels), np.arange(24) // 2, config)
        result = _training.run_training(plan, "all")
    assert result.image_indices.tolist() == np.repeat(range(24), 4).tolist()
    assert result.solution.held_out.is_scored.all()
    (encoded_set,) = encoded_sets
    assert len(encoded_set.folds) == 5
    for is_held_out in encoded_set.folds:
        by_group = is_held_out.reshape(12, 8)  # 2 images × 4 rotations
        assert (by_group == by_group[:, :1]).all()


def test_rotation_augmentation_increases_margin_of_rotated_images(make_classifier, tiles):
    images, labels = tiles
    brick_images = images[:8]
    training_images = brick_images + [np.rot90(image) for image in images[8:16]]
    rotated_images = [np.rot90(image) for image in brick_images]

    def compute_brick_margin(augment):
        classifier = make_classifier(augment=augment).fit(training_images, labels[:16])
        return -classifier.decision_function(rotated_images).mean()

    assert compute_brick_margin("turns") > max(compute_brick_margin(None), 0)


def test_single_image_class_is_learned_with_one_large_class(real_data):
    coast_paths = sorted((real_data / "scene15" / "Coast").iterdir())[:60]
    forest_paths = sorted((real_data / "scene15" / "Forest").iterdir())[:60]
    classifier = skscene.SceneClassifier("hog2x2", random_state=0)
    classifier.fit(coast_paths[:40] + forest_paths[:1], [0] * 40 + [1])
    assert classifier.score(coast_paths[40:], [0] * 20) >= 0.8
    assert classifier.score(forest_paths[40:], [1] * 20) >= 0.8


@ignore_leaks
def test_lsr_paper_is_calibrated(real_data):
    collection = read_collection(real_data / "scene15")
    splits = per_class_splits(collection.labels, 80, 1, rng=0)
    classifier = skscene.SceneClassifier("lsr-paper", random_state=0, n_jobs=2)
    result = evaluate(classifier, collection.paths, collection.labels, splits)
    assert result.calibration_error < 0.05


def test_low_contrast_images_need_normalization(make_classifier, model, tiles, unseen_tiles):
    images, labels = unseen_tiles
    low_contrast_images = [0.3 + image / 255 / 16 for image in images]
    unnormalized = make_classifier(normalize_contrast=False).fit(*tiles)
    assert unnormalized.score(low_contrast_images, labels) < 0.7
    assert model.score(low_contrast_images, labels) > 0.9
    normalized = make_classifier(normalize_contrast=True).fit(*tiles)
    expected = normalized.predict_proba(images)
    assert_allclose(normalized.predict_proba(low_contrast_images), expected, atol=0.02)


@pytest.mark.parametrize("factor", [0.5, 3])
def test_images_are_resized_to_training_size(make_classifier, model, tiles, factor):
    image = rescale(tiles[0][0], factor)
    assert model.explain(image).image.shape == (64, 64)
    model_without_resizing = make_classifier(resize=False).fit(*tiles)
    assert model_without_resizing.explain(image).image.shape == image.shape


def test_downscaling_real_images_preserves_accuracy(real_data):
    collection = read_collection(real_data / "scene15")
    paths = np.array(collection.paths)
    labels = np.array(collection.labels)
    train, test = per_class_splits(labels, 20, 1, rng=0)[0]
    test = test[::14]
    classifier = skscene.SceneClassifier("otc", random_state=0, n_jobs=2, n_words=300)
    classifier.fit(paths[train], labels[train])
    baseline_accuracy = classifier.score(paths[test], labels[test])
    downscaled_images = [rescale(read_image(path), 0.5) for path in paths[test]]
    assert classifier.score(downscaled_images, labels[test]) > baseline_accuracy - 0.1


def test_small_windows_are_preprocessed_like_crops(model, unseen_tiles):
    crops = [image[:40, :40] for image in unseen_tiles[0]]
    scores = model.predict_map(np.hstack(crops), window=40).scores[0]
    assert_allclose(scores, model.decision_function(crops), atol=1e-6)


def test_predict_map_accepts_masked_memory_map(model, unseen_tiles, tmp_path):
    images, _ = unseen_tiles
    np.save(tmp_path / "mosaic.npy", np.hstack(images))
    mosaic = np.ma.array(np.load(tmp_path / "mosaic.npy", mmap_mode="r"))
    is_first_tile = np.arange(64 * 12) < 64
    mosaic.mask = np.broadcast_to(is_first_tile, mosaic.shape)
    scene_map = model.predict_map(mosaic, window=64)
    assert scene_map.labels.tolist() == [[None, *model.predict(images[1:])]]
    assert np.isnan(scene_map.scores[0, 0]).all()
    with pytest.raises(ValueError, match="smaller than window=65"):
        model.predict_map(mosaic, window=65)


@ignore_leaks
def test_calibration_increases_recall_of_rare_classes(real_data):
    collection = read_collection(real_data / "scene15")
    _, targets = np.unique(collection.labels, return_inverse=True)
    train, test = per_class_splits(targets, 60, 1, rng=0)[0]
    # Odd classes have 5 training images, and even classes have 60.
    is_common_class = targets[train] % 2 == 0
    index_in_class = np.arange(len(train)) % 60
    train = train[is_common_class | (index_in_class < 5)]

    def compute_rare_class_recall(calibrate):
        classifier = skscene.SceneClassifier("hog2x2", 0, n_jobs=2, calibrate=calibrate)
        result = evaluate(classifier, collection.paths, targets, [(train, test[::5])])
        return result.per_class[1::2].mean()

    assert compute_rare_class_recall(calibrate=False) < 0.2
    assert compute_rare_class_recall(calibrate=True) > 0.45


@ignore_leaks
def test_otc_accuracy_on_real_color_images(real_data):
    collection = read_collection(real_data / "sun8")
    splits = per_class_splits(collection.labels, 50, 1, rng=0)
    classifier = skscene.SceneClassifier("otc", random_state=0, n_jobs=2)
    result = evaluate(classifier, collection.paths, collection.labels, splits)
    assert result.mean_accuracy > 0.86
    assert result.calibration_error < 0.08


@ignore_leaks
def test_default_method_accuracy_on_real_images(real_data):
    collection = read_collection(real_data / "sun8")
    splits = per_class_splits(collection.labels, 50, 1, rng=0)
    classifier = skscene.SceneClassifier(random_state=0, n_jobs=2)
    result = evaluate(classifier, collection.paths, collection.labels, splits)
    assert result.mean_accuracy > 0.92
    assert result.calibration_error < 0.06


def test_fisher_distinguishes_mirrored_classes_by_default(make_classifier, rng):
    rows, cols = np.mgrid[:64, :64]
    slopes = [1, -1] * 16
    images = []
    for slope in slopes:
        stripes = np.sin((rows + slope * cols) / rng.uniform(1, 3))
        images.append(0.5 + 0.3 * stripes + rng.normal(0, 0.03, rows.shape))

    def compute_mean_confidence(augment):
        classifier = make_classifier("fisher", augment=augment).fit(images[:20], slopes[:20])
        positive_images = images[20::2]
        return classifier.predict_proba(positive_images)[:, 1].mean()

    assert compute_mean_confidence(None) > 0.9
    assert compute_mean_confidence("mirror") < 0.7
