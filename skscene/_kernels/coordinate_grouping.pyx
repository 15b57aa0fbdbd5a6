"""Grouping of correlated coordinates, so that summing each group loses little L1 distance."""
from libc.math cimport INFINITY, copysignf, fabsf, sqrtf
from libc.stdint cimport int32_t
from libcpp.vector cimport vector


cdef inline float compute_merge_loss(float std_a, float std_b, float covariance) noexcept nogil:
    """Return the decrease of E|a| + E|b| when a ± b replaces a and b."""
    return std_a + std_b - sqrtf(std_a * std_a + std_b * std_b + 2 * fabsf(covariance))


def merge_coordinates(
    float[:, ::1] covariance, Py_ssize_t n_groups, int32_t[::1] groups, float[::1] signs
):
    """Merge the pair with the minimum loss until `n_groups` groups remain.

    Coordinate i is assigned to the group whose representative is coordinate groups[i], with the
    factor signs[i]. A representative's row and column of `covariance` are overwritten with those
    of its group's sum.
    """
    cdef Py_ssize_t n_features = covariance.shape[0], i, j, target, source, _merge
    cdef vector[float] stds = vector[float](n_features)
    cdef vector[float] penalties = vector[float](n_features)  # infinite after a merge, else 0
    cdef vector[float] losses = vector[float](n_features)
    cdef vector[float] min_losses = vector[float](n_features)
    cdef vector[Py_ssize_t] best_matches = vector[Py_ssize_t](n_features, -1)  # -1 if stale
    cdef float sign, variance

    with nogil:
        for i in range(n_features):
            stds[i] = sqrtf(covariance[i, i])
            groups[i] = i
            signs[i] = 1
        for _merge in range(n_features - n_groups):
            # A merge rarely reduces the loss of another pair, so a stale match is recomputed only
            # when its loss is the minimum.
            while True:
                target = 0
                for i in range(n_features):
                    if min_losses[i] < min_losses[target]:
                        target = i
                if best_matches[target] >= 0:
                    break
                for j in range(n_features):
                    losses[j] = penalties[j] + compute_merge_loss(
                        stds[target], stds[j], covariance[target, j]
                    )
                losses[target] = INFINITY
                source = 0
                for j in range(n_features):
                    if losses[j] < losses[source]:
                        source = j
                best_matches[target] = source
                min_losses[target] = losses[source]

            source = best_matches[target]
            sign = copysignf(1, covariance[target, source])
            variance = (
                covariance[target, target] + covariance[source, source]
                + 2 * fabsf(covariance[target, source])
            )
            for j in range(n_features):
                covariance[target, j] += sign * covariance[source, j]
                covariance[j, target] = covariance[target, j]
                if best_matches[j] == target or best_matches[j] == source:
                    best_matches[j] = -1
                if groups[j] == source:
                    groups[j] = target
                    signs[j] *= sign
            covariance[target, target] = variance
            stds[target] = sqrtf(variance)
            penalties[source] = min_losses[source] = INFINITY


def balance_signs(const float[:, ::1] covariance, float[::1] signs):
    """Select `signs` greedily to minimize the variance of the signed sum of the variables."""
    cdef Py_ssize_t i, j
    cdef float covariance_with_sum
    for i in range(covariance.shape[0]):
        covariance_with_sum = 0
        for j in range(i):
            covariance_with_sum += signs[j] * covariance[i, j]
        signs[i] = -copysignf(1, covariance_with_sum)
