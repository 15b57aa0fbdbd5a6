"""Learning from unlabelled images, by label propagation and self-training.

Scores are propagated over the nearest-neighbor graph. A ridge regression on the pool's principal
components learns those soft labels, and a second one on the labelled images' full vectors corrects
its residuals. Each fold repeats all of this without its labels.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skscene._core.validation import BoolArray, Float32Array, Float64Array, IndexArray
from skscene._runtime.feature_matrix import QuantizedMatrix
from skscene._vectorize.outlier_detection import UNKNOWN_THRESHOLD, MahalanobisModel
from skscene.classifier._calibration import softmax
from skscene.classifier._heads import LinearHead
from skscene.classifier._solvers.base import EncodedSet, Solution, cross_validate
from skscene.search._embedding import Embedding, compute_directions, to_linear_features
from skscene.search._neighbors import build_neighbor_graph

_SELF_TRAINING_ITERATIONS = 3
_PROPAGATION_STEPS = 10
_INVERSE_TEMPERATURE = 2  # of the softmax, on standardized scores
_SELF_WEIGHT = 0.3  # of an image's soft label, relative to its neighbors'
_LABELLED_WEIGHT = 3
_POOL_PENALTY = 0.1
_LABELLED_PENALTY = 0.03
_WALK_STEPS = 30
_WALK_DECAY = 0.9
_FULL_WEIGHT_REACHABILITY = 0.7  # as a fraction of the median
_MIN_USED_WEIGHT = 0.5
_MAX_LOSS_Z_SCORE = 1.5


class PropagationResult(NamedTuple):
    solution: Solution
    is_used: BoolArray  # for each unlabelled image
    targets: IndexArray  # the class that each was assigned


class _Weights(NamedTuple):
    primal: Float64Array  # on the components and a constant
    dual: Float64Array  # on the labelled rows; 0 for those that are held out
    pool_weights: Float64Array
    pool_targets: IndexArray


def _compute_balancing_gains(class_masses: Float64Array) -> Float64Array:
    return np.sqrt(class_masses.mean() / class_masses)


def _center_weights(weights: Float64Array) -> Float64Array:
    """Rescale weights so that scores are about ±1 and sum to 0, as the other solvers' do."""
    return 2 * (weights - weights.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class _PropagationProblem:
    """The graph's nodes are the labelled rows, followed by the pool."""

    data: EncodedSet
    gram: Float64Array  # of the labelled rows, plus 1
    inputs: Float64Array  # each node's point, and a 1
    graph: Any
    is_inlier: BoolArray  # for each unlabelled image

    def _compute_node_weights(self, labelled: IndexArray) -> Float64Array:
        """Weight each image by how soon a random walk from it reaches a label."""
        reachability = np.zeros(len(self.inputs))
        reachability[labelled] = 1
        for _ in range(_WALK_STEPS):
            reachability = _WALK_DECAY * (self.graph @ reachability)
            reachability[labelled] = 1
        pool_reachability = reachability[self.data.n_rows :] * self.is_inlier
        weights = np.zeros(len(self.inputs))
        if pool_reachability.any():
            median = np.median(pool_reachability[pool_reachability > 0])
            ratios = pool_reachability / (_FULL_WEIGHT_REACHABILITY * median)
            weights[self.data.n_rows :] = np.minimum(1, ratios) ** 2
        weights[labelled] = _LABELLED_WEIGHT
        return weights

    def _propagate_scores(
        self, scores: Float64Array, labelled: IndexArray, one_hot: Float64Array
    ) -> Float64Array:
        """Convert `scores` to soft labels, smooth them over the graph, and sharpen them."""
        centered = scores - scores.mean(axis=0)
        initial = softmax(_INVERSE_TEMPERATURE * centered / (centered.std() + 1e-12))
        initial[labelled] = one_hot
        soft_labels = initial
        for _ in range(_PROPAGATION_STEPS):
            soft_labels = _SELF_WEIGHT * initial + (1 - _SELF_WEIGHT) * (self.graph @ soft_labels)
            soft_labels[labelled] = one_hot
        soft_labels **= 2
        return soft_labels / soft_labels.sum(axis=1, keepdims=True)

    def solve(self, is_labelled: BoolArray) -> _Weights:
        """Train with the labels of the rows `is_labelled` only."""
        from scipy.linalg import cho_factor, cho_solve

        data, inputs = self.data, self.inputs
        labelled = np.flatnonzero(is_labelled)
        one_hot = np.eye(data.n_classes)[data.targets[labelled]]
        node_weights = self._compute_node_weights(labelled)
        weighted_inputs = inputs.T * node_weights
        pool_factor = cho_factor(weighted_inputs @ inputs + _POOL_PENALTY * np.eye(inputs.shape[1]))
        labelled_gram = self.gram[np.ix_(labelled, labelled)]
        labelled_factor = cho_factor(labelled_gram + _LABELLED_PENALTY * np.eye(len(labelled)))

        primal = np.zeros((inputs.shape[1], data.n_classes))
        dual = cho_solve(labelled_factor, one_hot * _compute_balancing_gains(one_hot.sum(axis=0)))
        for _ in range(_SELF_TRAINING_ITERATIONS):
            scores = inputs @ (primal + inputs[labelled].T @ dual)
            soft_labels = self._propagate_scores(scores, labelled, one_hot)
            gains = _compute_balancing_gains(node_weights @ soft_labels)
            primal = cho_solve(pool_factor, weighted_inputs @ (soft_labels * gains))
            dual = cho_solve(labelled_factor, one_hot * gains - inputs[labelled] @ primal)
        padded_dual = np.zeros((data.n_rows, data.n_classes))
        padded_dual[labelled] = dual
        return _Weights(
            _center_weights(primal),
            _center_weights(padded_dual),
            node_weights[data.n_rows :],
            soft_labels[data.n_rows :].argmax(axis=1),
        )

    def score_fold(self, is_held_out: BoolArray) -> Float64Array:
        weights = self.solve(~is_held_out)
        inputs = self.inputs[: self.data.n_rows][is_held_out]
        return inputs @ weights.primal + self.gram[is_held_out] @ weights.dual


def propagate_labels(
    data: EncodedSet, summaries: Float32Array, pool: Embedding, pool_summaries: Float32Array
) -> PropagationResult:
    """Train a linear head on `data` and the unlabelled `pool`, given their summary features."""
    blocks = map(to_linear_features, data.matrix.iter_blocks())
    matrix = QuantizedMatrix(blocks, data.n_rows, data.encoder.length)
    labelled_points = [pool.project(matrix.read_block(block)) for block in matrix.blocks]
    points = np.concatenate([*labelled_points, pool.points])
    outlier_model = MahalanobisModel.fit(summaries, data.targets, data.groups)
    problem = _PropagationProblem(
        data,
        gram=matrix.compute_gram(data.workers).astype(np.float64) + 1,
        inputs=np.column_stack([points, np.ones(len(points))]),
        graph=build_neighbor_graph(compute_directions(points, data.n_classes), data.workers),
        is_inlier=outlier_model(pool_summaries) >= UNKNOWN_THRESHOLD / 2,
    )
    held_out = cross_validate(data, data.folds, problem.score_fold)
    weights = problem.solve(np.ones(data.n_rows, bool))
    pool_coef = weights.primal[:-1].T.astype(np.float32) @ pool.components
    head = LinearHead(
        "hellinger" if data.encoder.is_histogram else None,
        pool_coef + matrix.combine_rows(weights.dual.T.astype(np.float32), data.workers),
        weights.primal[-1] - pool_coef @ pool.center + weights.dual.sum(axis=0),
    )
    is_used = weights.pool_weights > _MIN_USED_WEIGHT
    solution = Solution(head, held_out, {"n_unlabelled": int(is_used.sum())})
    return PropagationResult(solution, is_used, weights.pool_targets)


def degrades_accuracy(solution: Solution, baseline: Solution, targets: IndexArray) -> bool:
    """Return whether `solution` has significantly more held-out errors than `baseline`.

    That happens when the classes do not follow the clusters of the pool.
    """
    is_scored = solution.held_out.is_scored & baseline.held_out.is_scored

    def find_correct(result: Solution) -> BoolArray:
        return result.held_out.scores[is_scored].argmax(axis=1) == targets[is_scored]

    losses = find_correct(baseline).astype(int) - find_correct(solution)
    return bool(losses.sum() > _MAX_LOSS_Z_SCORE * np.sqrt(np.abs(losses).sum()))
