"""Invariance of a patch's encoding to mirroring and to rotations by 90°.

The principal components are constrained so that each transform only permutes them and changes
their signs, as it does to the coordinates of the patch's position. Of all transforms of a point,
the canonical one has the largest projection on a fixed direction.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from skscene._core.validation import Float32Array, Float64Array, Int32Array, check_finite
from skscene._vectorize.descriptors.symmetry_matrices import SymmetryMatrices
from skscene.encoding import Projection

# The slope of the soft mirror sign, which is near 0 for an almost symmetric point.
MIRROR_SIGN_GAIN = 1e4

# The weight of the position in the canonical direction. It breaks ties for symmetric patches.
_POSITION_TIE_WEIGHT = 1e-3
_MIN_RELATIVE_VARIANCE = 1e-6  # of a principal component, relative to the largest
# A direction that lies on no symmetry axis of the square.
_OFF_AXIS_DIRECTION = np.array([np.cos(np.pi / 8), np.sin(np.pi / 8)])


@dataclass(frozen=True)
class Symmetry:
    """A group of signed permutations, and the direction that selects a canonical point.

    Transform t of a point p is ``p[sources[t]] * signs[t]``. Transform 0 is the identity.
    """

    tag: ClassVar = "symmetry"

    sources: Int32Array
    signs: Float32Array
    direction: Float32Array

    def __post_init__(self) -> None:
        check_finite("symmetry.direction", self.direction)
        valid_shapes = [(n_transforms, *self.direction.shape) for n_transforms in (1, 2, 4, 8)]
        if self.sources.shape not in valid_shapes:
            raise ValueError(
                f"symmetry.sources has shape {self.sources.shape}; expected one of {valid_shapes}"
            )
        if not np.array_equal(np.abs(self.signs), np.ones(self.sources.shape)):
            raise ValueError(
                f"symmetry.signs must have shape {self.sources.shape} and contain only 1 and -1"
            )
        if (np.sort(self.sources) != np.arange(self.direction.size)).any():
            raise ValueError(
                f"the rows of symmetry.sources must be permutations of range({self.direction.size})"
            )

    @classmethod
    def make_identity(cls, length: int) -> "Symmetry":
        """Return the trivial group for points with `length` coordinates."""
        sources = np.arange(length, dtype=np.int32)[np.newaxis]
        return cls(sources, np.ones((1, length), np.float32), np.zeros(length, np.float32))

    @cached_property
    def directions(self) -> Float32Array:
        """The rows for which ``directions[t] @ p`` projects transform t of p on `direction`."""
        directions = np.zeros_like(self.signs)
        np.put_along_axis(directions, self.sources, self.signs * self.direction, axis=1)
        return directions

    def canonicalize(self, points: Float32Array) -> tuple[Float32Array, Float32Array]:
        """Return the canonical transform of each point, and its mirror sign.

        The sign is 1 if the first transform has a larger projection than the last, and -1 if it
        has a smaller one.
        """
        columns = np.flatnonzero(self.directions.any(axis=0))
        projections = np.einsum("ni,ti->tn", points[:, columns], self.directions[:, columns])
        transform_indices = projections.argmax(axis=0)
        canonical = points * self.signs.take(transform_indices, axis=0)
        for transform_index, sources in enumerate(self.sources):
            is_reordered = (np.diff(sources) != 1).any()
            if is_reordered:
                rows = transform_indices == transform_index
                canonical[rows] = points[rows][:, sources] * self.signs[transform_index]
        margins = projections[0] - projections[-1]
        return canonical, np.clip(margins * np.float32(MIRROR_SIGN_GAIN), -1, 1)


class _Eigenspace(NamedTuple):
    """One principal direction, or a pair that transposing swaps and that must stay together."""

    variance: float
    vectors: list[Float64Array]


def _make_group(matrices: SymmetryMatrices, augment: str) -> list[Float64Array]:
    """Return the matrix of each transform in `augment`. The identity comes first."""
    identity = np.eye(len(matrices.mirror))
    if augment == "mirror":
        return [identity, matrices.mirror]
    rotation_90 = matrices.transpose @ matrices.mirror
    rotations = [identity, rotation_90, rotation_90 @ rotation_90, rotation_90.T]
    if augment == "turns":
        return rotations
    return rotations + [rotation @ matrices.mirror for rotation in rotations]


def _compute_principal_directions(
    covariance: Float64Array, projector: Float64Array
) -> list[tuple[float, Float64Array]]:
    """Compute the (variance, direction) pairs of `covariance` within the range of `projector`."""
    # Adding the projector shifts the eigenvalues in its range by 1, away from its null space.
    eigenvalues, eigenvectors = np.linalg.eigh(projector @ covariance @ projector + projector)
    in_range = eigenvalues > 0.5
    variances = (eigenvalues[in_range] - 1).tolist()
    return list(zip(variances, eigenvectors.T[in_range] @ projector, strict=True))


def _find_eigenspaces(
    covariance: Float64Array, matrices: SymmetryMatrices, augment: str
) -> list[_Eigenspace]:
    """Find principal directions that each transform in `augment` only permutes and negates."""
    identity = np.eye(len(covariance))
    mirror_even = (identity + matrices.mirror) / 2
    mirror_odd = (identity - matrices.mirror) / 2
    projectors = [mirror_even, mirror_odd]
    eigenspaces = []
    if augment != "mirror":
        rotation_90 = matrices.transpose @ matrices.mirror
        rotation_180_even = (identity + rotation_90 @ rotation_90) / 2
        # The directions that a 180° rotation negates come in pairs, which transposing swaps.
        pair_projector = mirror_even @ (identity - rotation_180_even)
        for variance, vector in _compute_principal_directions(covariance, pair_projector):
            eigenspaces.append(_Eigenspace(variance, [vector, matrices.transpose @ vector]))
        transpose_even = (identity + matrices.transpose) / 2
        transpose_odd = (identity - matrices.transpose) / 2
        projectors = [
            mirror_projector @ rotation_180_even @ transpose_projector
            for mirror_projector in (mirror_even, mirror_odd)
            for transpose_projector in (transpose_even, transpose_odd)
        ]
    for projector in projectors:
        for variance, vector in _compute_principal_directions(covariance, projector):
            eigenspaces.append(_Eigenspace(variance, [vector]))
    return eigenspaces


def learn_symmetric_pca(
    points: Float32Array, n_components: int, matrices: SymmetryMatrices, augment: str
) -> Projection:
    """Compute the principal components of `points` together with all their transforms."""
    mean = points.mean(axis=0, dtype=np.float64)
    centered = points - mean.astype(np.float32)
    moments = centered.T @ centered / len(points) + np.outer(mean, mean)
    group = _make_group(matrices, "mirror" if augment == "mirror" else "all")
    mean = np.mean([transform @ mean for transform in group], axis=0)
    moments = np.mean([transform @ moments @ transform.T for transform in group], axis=0)
    eigenspaces = _find_eigenspaces(moments - np.outer(mean, mean), matrices, augment)

    max_variance = max(variance for variance, vectors in eigenspaces if len(vectors) == 1)
    min_variance = _MIN_RELATIVE_VARIANCE * max_variance - 1e-12
    components: list[Float64Array] = []
    for variance, vectors in sorted(eigenspaces, key=lambda eigenspace: -eigenspace.variance):
        if variance >= min_variance and len(components) + len(vectors) <= n_components:
            components += vectors
    return Projection(mean.astype(np.float32), np.array(components, np.float32))


def make_symmetry(
    pca: Projection, matrices: SymmetryMatrices, augment: str, length: int, has_position: bool
) -> Symmetry:
    """Express the transforms in `augment` as signed permutations of the projected points.

    A point has `length` coordinates: the principal components, then (row, col) if `has_position`
    is true, then any invariant coordinates.
    """
    components = pca.components_
    n = len(components)
    mirror = np.eye(length)
    transpose = np.eye(length)
    direction = np.zeros(length)
    mirror[:n, :n] = np.rint(components @ matrices.mirror @ components.T)
    if augment == "mirror":
        planar_direction = np.array([0.0, 1.0])
        first_negated = np.flatnonzero(mirror.diagonal() < 0)[:1]
        direction[first_negated] = 1
    else:
        planar_direction = _OFF_AXIS_DIRECTION
        transpose[:n, :n] = np.rint(components @ matrices.transpose @ components.T)
        first_pair = np.flatnonzero(transpose.diagonal() == 0)[:2]
        direction[first_pair] = planar_direction[: len(first_pair)]
    if has_position:
        mirror[n + 1, n + 1] = -1
        transpose[n : n + 2, n : n + 2] = [[0, 1], [1, 0]]
        direction[n : n + 2] = _POSITION_TIE_WEIGHT * planar_direction
    transforms = np.array(_make_group(SymmetryMatrices(mirror, transpose), augment))
    return Symmetry(
        sources=np.abs(transforms).argmax(axis=2).astype(np.int32),
        signs=transforms.sum(axis=2).astype(np.float32),
        direction=direction.astype(np.float32),
    )
