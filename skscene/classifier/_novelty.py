"""Detection of out-of-distribution images, and shrinkage of their logits.

Two statistics are combined. Scans and blank images have a large Mahalanobis distance even if their
maximum class score is high. An image of an unknown class has a normal distance but a low maximum
score. Each statistic is converted to a p-value among the held-out training images, and the
familiarity is their combined p-value.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from skscene._core.validation import Float32Array, Float64Array, IndexArray, check_number
from skscene._format.records import saved_as
from skscene._vectorize.outlier_detection import (
    UNKNOWN_THRESHOLD,
    MahalanobisModel,
    SurvivalFunction,
    compute_balanced_weights,
)
from skscene.classifier._calibration import softmax

_BISECTION_DEPTH = 20
_MIN_SCORE_SCALE = 2  # in standard deviations of the negatives' scores
_PRIOR_SCORE_STD = 0.5  # of the maximum normalized score
_MIN_HELD_OUT_IMAGES = 10  # to fit a MaxScoreModel


class PredictionResult(NamedTuple):
    """The outputs of a model for one image, or for each image of a batch."""

    logits: Float64Array
    familiarity: Float64Array  # NaN if the model has no `Novelty`
    logit_scale: Float64Array  # the factor that was applied to the calibrated scores


def _find_max_logit_scale(logits: Float64Array, max_confidence: Float64Array) -> Float64Array:
    """Bisect for each row's largest scale <= 1 whose top probability is <= `max_confidence`."""
    scales = np.ones(len(logits))
    is_overconfident = softmax(logits).max(axis=1) > max_confidence
    if is_overconfident.any():
        logits = logits[is_overconfident]
        max_confidence = max_confidence[is_overconfident]
        midpoints = np.full(len(logits), 0.5)
        for step in 0.5 ** np.arange(2, _BISECTION_DEPTH):
            confidence = softmax(midpoints[:, np.newaxis] * logits).max(axis=1)
            midpoints += np.where(confidence > max_confidence, -step, step)
        scales[is_overconfident] = midpoints
    return scales


@dataclass(frozen=True)
class MaxScoreModel:
    """The p-value of an image's maximum normalized score: the fraction of images with a lower one.

    A raw score is normalized to average 0 on the class's negatives and 1 on its positives.
    Calibrated scores would detect less, because one rises whenever the others fall.
    """

    tag: ClassVar = "claims"

    baselines: Float64Array  # each class's mean score on its negatives
    score_scales: Float64Array = field(metadata=saved_as("gaps"))
    # Fitted to the negated maximum, so that a low score gives a low p-value.
    score_survival: SurvivalFunction = field(metadata=saved_as("weakness"))

    def __post_init__(self) -> None:
        if self.baselines.shape != self.score_scales.shape:
            raise ValueError(
                f"score_scales has shape {self.score_scales.shape}; "
                f"expected {self.baselines.shape} from baselines"
            )
        if not (self.score_scales > 0).all():
            raise ValueError(f"score_scales must be > 0, got {self.score_scales.min()}")

    @classmethod
    def fit(cls, scores: Float64Array, targets: IndexArray) -> "MaxScoreModel":
        weights = compute_balanced_weights(targets)
        class_mask = targets[:, np.newaxis] == np.arange(scores.shape[1])
        negative_weights = ~class_mask * weights[:, np.newaxis]
        baselines = np.average(scores, axis=0, weights=negative_weights)
        centered_scores = scores - baselines
        negative_stds = np.sqrt(np.average(centered_scores**2, axis=0, weights=negative_weights))
        positive_means = weights @ (class_mask * centered_scores)
        # A class with few or no held-out images may score no higher on them than on its negatives.
        score_scales = np.maximum(positive_means, _MIN_SCORE_SCALE * negative_stds + 1e-6)
        max_scores = (centered_scores / score_scales).max(axis=1)
        survival = SurvivalFunction.fit(-max_scores, weights, _PRIOR_SCORE_STD)
        return cls(baselines, score_scales, survival)

    def __call__(self, scores: Float64Array) -> Float64Array:
        max_scores = ((scores - self.baselines) / self.score_scales).max(axis=1)
        return self.score_survival(-max_scores)


@dataclass(frozen=True)
class Novelty:
    """The out-of-distribution detector of a fitted model."""

    tag: ClassVar = "novelty"

    mahalanobis_model: MahalanobisModel = field(metadata=saved_as("typicality"))
    # None if too few images could be held out.
    max_score_model: MaxScoreModel | None = field(metadata=saved_as("claims"))
    shrink_logits: bool = field(metadata=saved_as("damps"))
    # A Mahalanobis p-value below this lowers the familiarity.
    outlier_threshold: float = field(default=0.05, metadata=saved_as("unusual"))
    # The logits are scaled by the Mahalanobis p-value to this power.
    scale_exponent: float = field(default=0.25, metadata=saved_as("power"))
    # An image whose familiarity is below this is reported as unknown.
    unknown_threshold: float = field(default=UNKNOWN_THRESHOLD, metadata=saved_as("unknown"))

    def __post_init__(self) -> None:
        for name in ("outlier_threshold", "scale_exponent", "unknown_threshold"):
            value = getattr(self, name)
            if check_number(name, value) > 0.5:
                raise ValueError(f"{name} must be <= 0.5, got {value}")

    def score_vectors(
        self, summary_features: Float32Array, scores: Float64Array, logits: Float64Array
    ) -> PredictionResult:
        """Compute the familiarity from the head's `scores`, and scale the calibrated `logits`."""
        distance_p_values = self.mahalanobis_model(summary_features)
        familiarity = distance_p_values
        if self.max_score_model is not None:
            # The maximum score ranks most images. The distance matters only for extreme outliers.
            inlier_factor = np.minimum(distance_p_values / self.outlier_threshold, 1)
            product = inlier_factor**2 * self.max_score_model(scores)
            # The product's CDF, for independent p-values, converts it back to a p-value.
            familiarity = product + 2 * self.outlier_threshold * (np.sqrt(product) - product)
        if not self.shrink_logits:
            return PredictionResult(logits, familiarity, np.ones(len(logits)))

        # The calibration was fitted to all in-distribution images, so their mean scale must be 1.
        logit_scale = (1 + self.scale_exponent) * distance_p_values**self.scale_exponent
        # Whatever its scores, an unknown image's confidence is less than halfway from chance to 1.
        chance = 1 / logits.shape[1]
        max_confidence = chance + (1 - chance) * familiarity / (2 * self.unknown_threshold)
        logit_scale *= _find_max_logit_scale(logit_scale[:, np.newaxis] * logits, max_confidence)
        return PredictionResult(logit_scale[:, np.newaxis] * logits, familiarity, logit_scale)


def fit_novelty(
    summary_features: Float32Array,
    targets: IndexArray,
    groups: IndexArray,
    *,
    scores: Float64Array,
    shrink_logits: bool,
) -> Novelty:
    """Fit the detector. `scores` are the head's held-out scores, NaN for rows never held out."""
    is_held_out = ~np.isnan(scores[:, 0])
    held_out_targets = targets[is_held_out]
    max_score_model = None
    if len(held_out_targets) >= _MIN_HELD_OUT_IMAGES and np.ptp(held_out_targets) > 0:
        max_score_model = MaxScoreModel.fit(scores[is_held_out], held_out_targets)
    mahalanobis_model = MahalanobisModel.fit(summary_features, targets, groups)
    return Novelty(mahalanobis_model, max_score_model, shrink_logits)
