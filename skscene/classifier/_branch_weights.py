"""Selecting the weight of a network against the other descriptors, by held-out error.

The weight is a fraction of the vectors' variance, not of their squared length, because a network's
features have a large constant component.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from skscene._core.validation import BoolArray, Float32Array, IndexArray
from skscene._runtime.feature_matrix import QuantizedMatrix
from skscene._vectorize.config import EncoderConfig
from skscene.classifier._solvers.base import EncodedSet
from skscene.classifier._solvers.ridge import compute_held_out_errors, sample_trial_rows

_DEFAULT_WEIGHT = 0.35
_CANDIDATE_WEIGHTS = (_DEFAULT_WEIGHT, 0.01, 0.1, 0.2, 0.5, 0.7, 0.9, 0.99)
_PENALTY = 0.03
_MIN_VARIANCE = 1e-5  # a smaller variance is rounding error


def _compute_split_grams(
    data: EncodedSet, rows: IndexArray, is_network_column: BoolArray
) -> tuple[Float32Array, Float32Array]:
    """Return the Gram matrices of `rows` over the network's columns, and over the others."""
    network_batches = []

    def remove_network_columns(batch: Float32Array) -> Float32Array:
        network_batches.append(batch[:, is_network_column])
        return batch * ~is_network_column

    batches = map(remove_network_columns, data.matrix.iter_dense_rows(rows))
    other_features = QuantizedMatrix(batches, len(rows), data.encoder.length)
    network_features = np.concatenate(network_batches)
    return network_features @ network_features.T, other_features.compute_gram(data.workers)


def _compute_variance(gram: Float32Array) -> float:
    return float(gram.diagonal().mean(dtype=np.float64) - gram.mean(dtype=np.float64))


def _select_network_weight(
    network_gram: Float32Array, other_gram: Float32Array, data: EncodedSet, rows: IndexArray
) -> float:
    """Return the weight whose gain over the default, minus its standard error, is largest."""
    errors = []
    for weight in _CANDIDATE_WEIGHTS:
        gram = weight * network_gram + (1 - weight) * other_gram
        errors.append(compute_held_out_errors(gram, _PENALTY, data, rows))
    gains = errors[0] - np.array(errors)
    n_scored = gains.shape[1]
    if n_scored < 2:
        return _DEFAULT_WEIGHT
    standard_errors = gains.std(axis=1) / np.sqrt(n_scored)
    return _CANDIDATE_WEIGHTS[np.argmax(gains.mean(axis=1) - standard_errors)]


def select_branch_weights(
    data: EncodedSet, config: EncoderConfig
) -> tuple[EncodedSet, dict[str, Any]]:
    """Rescale the rows in place, and return them with the new encoder and the selected weight."""
    encoder = data.encoder
    is_network = [branch.has_learned_weight for branch in config.branches]
    if all(is_network) or not any(is_network):
        return data, {}
    rows = sample_trial_rows(data)
    network_gram, other_gram = _compute_split_grams(
        data, rows, encoder.expand_to_columns(is_network)
    )
    network_variance = _compute_variance(network_gram)
    other_variance = _compute_variance(other_gram)
    if min(network_variance, other_variance) < _MIN_VARIANCE:
        return data, {}
    weight = _select_network_weight(
        network_gram / network_variance, other_gram / other_variance, data, rows
    )
    factors = np.sqrt(
        np.where(is_network, weight / network_variance, (1 - weight) / other_variance)
    )
    data.matrix.scale_columns(encoder.expand_to_columns(factors).astype(np.float32))
    data = replace(data, encoder=encoder.scale_branches(factors.tolist()))
    return data, {"network_share": weight}
