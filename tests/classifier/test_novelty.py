import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import roc_auc_score

import skscene
from skscene._vectorize.outlier_detection import (
    UNKNOWN_THRESHOLD,
    Gaussian,
    MahalanobisModel,
    compute_outlier_p_values,
)
from skscene.classifier._calibration import softmax
from skscene.classifier._config import METHODS
from skscene.classifier._novelty import MaxScoreModel, fit_novelty

FORMAT_1_MODEL = Path(__file__).parents[1] / "format1" / "otc.skscene"
BLANK_IMAGE = np.zeros((64, 64), np.uint8)
SQUARE_IMAGE = np.pad(np.full((16, 16), 255, np.uint8), (6, 42))


def sample_features(rng, n_rows):
    """Sample correlated summary features whose scales span four orders of magnitude."""
    mixing = np.random.default_rng(1).normal(size=(6, 6)) * np.geomspace(0.01, 100, 6)
    return (rng.normal(size=(n_rows, 6)) @ mixing).astype(np.float32)


def sample_scores(rng, targets, margin=6):
    return rng.normal(size=(len(targets), 4)) + margin * np.eye(4)[targets]


def score_uncalibrated(novelty, features, scores):
    return novelty.score_vectors(features, scores, logits=scores)


@pytest.fixture
def novelty(rng):
    targets = np.arange(9000) % 4
    features = sample_features(rng, 9000)
    scores = sample_scores(rng, targets)
    return fit_novelty(features, targets, np.arange(9000), scores=scores, shrink_logits=True)


def test_covariance_matches_ledoit_wolf(rng):
    features = sample_features(rng, 40)
    std = features.std(axis=0)
    whitening = Gaussian.fit(features, np.ones(40)).whitening * std[:, None]
    expected, _ = ledoit_wolf(features / std)
    assert_allclose(np.linalg.inv(whitening @ whitening.T), expected, atol=1e-3)


def test_in_distribution_familiarity_is_uniform(novelty, rng):
    features = sample_features(rng, 20_000)
    scores = sample_scores(rng, np.arange(20_000) % 4)
    result = score_uncalibrated(novelty, features, scores)
    thresholds = [0.01, 0.1, 0.5, 0.9]
    fractions = [np.mean(result.familiarity < threshold) for threshold in thresholds]
    assert_allclose(fractions, thresholds, rtol=0.3, atol=0.003)
    assert result.logit_scale.mean() == pytest.approx(1, abs=0.02)


def test_low_maximum_score_lowers_familiarity(novelty, rng):
    targets = np.zeros(500, int)
    scores = np.concatenate([sample_scores(rng, targets, margin) for margin in (6, 3)])
    familiarity = score_uncalibrated(novelty, sample_features(rng, 1000), scores).familiarity
    assert roc_auc_score(np.arange(1000) < 500, familiarity) > 0.9


def test_max_score_p_value_is_invariant_to_class_scale(rng):
    targets = np.arange(2000) % 4
    class_scales = [1, 1, 1, 0.1]
    max_score_model = MaxScoreModel.fit(sample_scores(rng, targets) * class_scales, targets)
    p_values = max_score_model(sample_scores(rng, np.full(500, 3)) * class_scales)
    assert np.median(p_values) == pytest.approx(0.5, abs=0.1)


def test_outlier_probabilities_shrink_to_chance_and_preserve_order(novelty, rng):
    scores = sample_scores(rng, np.arange(100) % 4, margin=30)
    result = score_uncalibrated(novelty, sample_features(rng, 100) + 1000, scores)
    assert result.familiarity.max() < UNKNOWN_THRESHOLD
    assert softmax(result.logits).max() < 0.26
    assert_array_equal(softmax(result.logits).argsort(), scores.argsort())


def test_rare_distinct_class_is_in_distribution(rng):
    targets = np.repeat([0, 1], [2000, 6])
    features = sample_features(rng, 2006) + np.float32(500) * targets[:, None].astype(np.float32)
    novelty = fit_novelty(
        features, targets, np.arange(2006), scores=np.full((2006, 2), np.nan), shrink_logits=True
    )
    result = score_uncalibrated(novelty, sample_features(rng, 200) + 500, np.zeros((200, 2)))
    assert np.mean(result.familiarity < UNKNOWN_THRESHOLD) < 0.05


@pytest.mark.parametrize(("n_groups", "group_size"), [(2, 1), (4, 1), (12, 1), (12, 10), (1, 12)])
def test_small_training_set_has_low_false_rejection_rate(rng, n_groups, group_size):
    groups = np.repeat(np.arange(n_groups), group_size)
    is_rejected = []
    for _ in range(30):
        if n_groups > 1:
            features = sample_features(rng, n_groups)[groups]
        else:
            features = sample_features(rng, group_size)
        mahalanobis_model = MahalanobisModel.fit(features, np.zeros(len(groups), int), groups)
        is_rejected.append(mahalanobis_model(sample_features(rng, 100)) < UNKNOWN_THRESHOLD)
    assert np.mean(is_rejected) < 0.03


def test_clustered_outliers_do_not_mask_each_other(rng):
    features = sample_features(rng, 1000)
    features[:80] = features[0] + 1000
    p_values = compute_outlier_p_values(features)
    assert p_values[:80].max() < UNKNOWN_THRESHOLD
    assert np.mean(p_values[80:] < UNKNOWN_THRESHOLD) < 0.02


@pytest.mark.parametrize(
    "parameters",
    [{"method": name} for name in METHODS if name != "network"]
    + [{"encoding": "vlad"}, {"svm": "sgd"}],
    ids=str,
)
def test_every_method_detects_blank_image(
    make_classifier, tiles, unseen_tiles, parameters, tmp_path
):
    classifier = make_classifier(**parameters).fit(*tiles)
    classifier.save(tmp_path / "model")
    model = skscene.load(tmp_path / "model", network=classifier.network)
    test_images, _ = unseen_tiles
    assert model.familiarity([BLANK_IMAGE])[0] < UNKNOWN_THRESHOLD
    assert model.predict_proba([BLANK_IMAGE]).max() < 0.6
    assert np.mean(model.familiarity(test_images) < UNKNOWN_THRESHOLD) < 0.2


def test_logit_scaling_preserves_predicted_label(model, unseen_tiles):
    test_images, _ = unseen_tiles
    images = [BLANK_IMAGE, SQUARE_IMAGE, *test_images]
    baseline = skscene.SceneClassifier()._set_fitted(replace(model._model, novelty=None), {})
    expected = baseline.predict(images)
    assert_array_equal(model.predict(images), expected)
    assert_array_equal(model.classes_[model.predict_proba(images).argmax(axis=1)], expected)


def test_explain_and_predict_map_apply_logit_scale(model):
    scores = model.decision_function([SQUARE_IMAGE])
    explanation = model.explain(SQUARE_IMAGE)
    assert model._model.score_vectors(model.transform([SQUARE_IMAGE]), 1).logit_scale[0] < 0.9
    assert explanation.score == pytest.approx(scores.max(), rel=1e-3)
    total = explanation.contributions.sum() + explanation.bias
    assert total == pytest.approx(explanation.score, rel=1e-3)
    assert_allclose(model.predict_map(SQUARE_IMAGE, 64).scores[0], scores, rtol=1e-3)


def test_uncalibrated_scores_are_not_scaled(make_classifier, tiles):
    model = make_classifier(calibrate=False).fit(*tiles)
    assert model.familiarity([BLANK_IMAGE])[0] < UNKNOWN_THRESHOLD
    raw_scores = model._model.head.compute_scores(model.transform([BLANK_IMAGE]), 1)
    assert_allclose(model.decision_function([BLANK_IMAGE]), raw_scores)


def test_format_1_model_has_no_familiarity(run_cli):
    with pytest.raises(ValueError, match="train it again"):
        skscene.load(FORMAT_1_MODEL).familiarity([BLANK_IMAGE])
    result = run_cli("predict", FORMAT_1_MODEL, FORMAT_1_MODEL.with_name("0.png"), "--json")
    (row,) = json.loads(result.out)
    assert row["known"] is None


def test_cli_marks_and_counts_unknown_images(run_cli, model, tiles, tmp_path):
    images, labels = tiles
    model.save(tmp_path / "model")
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, image in zip(paths, [images[0], BLANK_IMAGE], strict=True):
        Image.fromarray(image).save(path)
    arguments = ["predict", tmp_path / "model", *paths, "--min-confidence", 0.6]
    rows = json.loads(run_cli(*arguments, "--json").out)
    assert [(row["label"], row["known"]) for row in rows] == [(labels[0], True), (None, False)]
    rows = csv.DictReader(io.StringIO(run_cli(*arguments, "--csv").out))
    assert [row["known"] for row in rows] == ["true", "false"]
    result = run_cli(*arguments)
    assert [line.endswith("\tunknown") for line in result.out.splitlines()] == [False, True]
    assert "1 of 2 marked unknown" in result.err
    assert result.status == 0
