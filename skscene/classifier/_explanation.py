"""Attribution of a class's score to the patches of an image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skscene._core.parallel import make_chunks
from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float32Array, Float64Array, IndexArray
from skscene._runtime.image_errors import wrap_content_errors
from skscene._vectorize.descriptors.base import Grid
from skscene._vectorize.encoder import Codes, Encoder
from skscene.classifier._calibration import softmax
from skscene.classifier._model import Model
from skscene.encoding._positions import find_cell_index
from skscene.io._image._read import Source

_BLOCKS_PER_AXIS = 8  # for occlusion
_OCCLUSION_BATCH_SIZE = 16
_NO_BLOCK = -1  # the block index of a masked patch


@dataclass(frozen=True)
class Explanation:
    """The contribution of each patch of an image to a class's score.

    Attributes
    ----------
    label : str or number
        The class.
    score : float
        The class's entry of `SceneClassifier.decision_function`; with two classes, its log-odds.
    bias : float
        The term that is attributed to no patch: ``contributions.sum() + bias == score``.
    contributions : (rows, cols) ndarray
        The contribution of each patch of the first grid. The contributions of other grids are
        added to the nearest patches.
    is_exact : bool
        Whether the score is additive over patches. It is for Fisher vectors, network features,
        word histograms (except with the "exp-chi2" kernel) and SR-LSR's Eq. 18. Otherwise the
        contributions are estimated by occlusion: the decrease in the score when one of 8 × 8 blocks
        is masked is divided equally among the patches of that block.
    image : (H, W[, 3]) ndarray
        The image at the size at which its descriptors were computed.
    extent : (float, float, float, float)
        The left, right, bottom and top of `contributions` on `image`, in Matplotlib's convention.
    probability : float
        The class's entry of `SceneClassifier.predict_proba`.

    Examples
    --------
    >>> import skscene
    >>> images, labels = skscene.datasets.toy_tiles("train")
    >>> clf = skscene.SceneClassifier(n_words=50, random_state=0).fit(images, labels)
    >>> explanation = clf.explain(images[0])
    >>> total = explanation.contributions.sum() + explanation.bias
    >>> bool(abs(total - explanation.score) < 1e-3)
    True
    """

    label: Any
    score: float
    bias: float
    contributions: Float64Array
    is_exact: bool
    image: Float32Array
    extent: tuple[float, float, float, float]
    probability: float


def _compute_exact_contributions(
    encoder: Encoder, codes: Codes, terms: Float64Array
) -> list[Float64Array] | None:
    """Attribute per-feature `terms` to each grid's patches; return None if an encoding cannot."""
    contributions = []
    for branch, grids, columns in zip(encoder.branches, codes, encoder.columns, strict=True):
        branch_contributions = branch.encoding.attribute_to_patches(grids, terms[columns])
        if branch_contributions is None:
            return None
        contributions += branch_contributions
    return contributions


def _assign_blocks(grid: Grid) -> IndexArray:
    """Return the index of each patch's occlusion block, or `_NO_BLOCK` for a masked patch."""
    block_rows = find_cell_index(grid.row_centers, _BLOCKS_PER_AXIS)
    block_cols = find_cell_index(grid.col_centers, _BLOCKS_PER_AXIS)
    block_indices = block_rows[:, np.newaxis] * _BLOCKS_PER_AXIS + block_cols
    return np.where(grid.get_valid_mask(), block_indices, _NO_BLOCK)


def _compute_occlusion_contributions(
    model: Model, codes: Codes, class_weights: Float64Array, workers: int
) -> list[Float64Array]:
    """Estimate each grid's contributions to ``logits @ class_weights`` by masking each block."""
    branch_block_maps = [[_assign_blocks(grid) for grid in grids] for grids in codes]
    block_maps = [block_map for maps in branch_block_maps for block_map in maps]
    patch_blocks = np.concatenate([block_map[block_map != _NO_BLOCK] for block_map in block_maps])
    occupied_blocks, patch_counts = np.unique(patch_blocks, return_counts=True)

    def pool_without_block(block_index: int) -> Float32Array:
        occluded_codes = []
        for grids, maps in zip(codes, branch_block_maps, strict=True):
            occluded_grids = [
                grid._replace(valid_mask=(block_map != _NO_BLOCK) & (block_map != block_index))
                for grid, block_map in zip(grids, maps, strict=True)
            ]
            # A branch cannot be pooled without patches, so it is unchanged if the block has all.
            has_patches = any(grid.get_valid_mask().any() for grid in occluded_grids)
            occluded_codes.append(occluded_grids if has_patches else grids)
        return model.encoder.pool(occluded_codes)

    occluded_blocks = [_NO_BLOCK, *occupied_blocks]  # the first gives the unoccluded score
    batch_scores = []
    for batch in make_chunks(len(occluded_blocks), _OCCLUSION_BATCH_SIZE):
        vectors = np.array([pool_without_block(index) for index in occluded_blocks[batch]])
        batch_scores.append(model.compute_logits(vectors, workers) @ class_weights)
    scores = np.concatenate(batch_scores)

    patch_contributions = np.zeros(_BLOCKS_PER_AXIS**2 + 1)  # _NO_BLOCK indexes the last entry
    patch_contributions[occupied_blocks] = (scores[0] - scores[1:]) / patch_counts
    return [patch_contributions[block_map] for block_map in block_maps]


def _make_resampling_matrix(
    source_centers: Float64Array, target_centers: Float64Array
) -> Float64Array:
    """Return (n_sources, n_targets) nearest-neighbor weights whose rows sum to 1.

    A source and a target are linked if either is the nearest to the other, so that a coarse source
    grid covers every target instead of giving isolated peaks.
    """
    distances = np.abs(source_centers[:, np.newaxis] - target_centers)
    is_nearest_source = distances == distances.min(axis=0)
    is_nearest_target = distances == distances.min(axis=1, keepdims=True)
    is_linked = is_nearest_source | is_nearest_target
    return is_linked / is_linked.sum(axis=1, keepdims=True)


def _sum_on_first_grid(grids: list[Grid], contributions: list[Float64Array]) -> Float64Array:
    """Resample each grid's contributions to ``grids[0]``, preserving their total, and sum them."""
    total = np.zeros(contributions[0].shape)
    for grid, grid_contributions in zip(grids, contributions, strict=True):
        row_weights = _make_resampling_matrix(grid.row_centers, grids[0].row_centers)
        col_weights = _make_resampling_matrix(grid.col_centers, grids[0].col_centers)
        total += row_weights.T @ grid_contributions @ col_weights
    return total


def _compute_axis_extent(
    centers: Float64Array, patch_size: float, n_pixels: int
) -> tuple[float, float]:
    """Return a grid's limits in pixels. `centers` and `patch_size` are fractions of `n_pixels`."""
    spacing = centers[1] - centers[0] if len(centers) > 1 else patch_size
    start = (centers[0] - spacing / 2) * n_pixels - 0.5
    stop = (centers[-1] + spacing / 2) * n_pixels - 0.5
    return start, stop


@one_blas_thread
def explain_image(model: Model, source: Source, label: Any, workers: int) -> Explanation:
    """Attribute the score of `label`, or of the predicted class if it is None, to patches.

    The attribution is exact if the head and every encoding are additive, and otherwise is estimated
    by occlusion.
    """
    if label is not None and label not in model.labels:
        raise ValueError(
            f"label={label!r} is not one of the classes {', '.join(map(repr, model.labels))}"
        )
    encoder = model.encoder
    image, _ = encoder.preprocessor.read(source)
    with wrap_content_errors(source):
        codes = encoder.encode_patches(image)
        vector = encoder(image)  # not pooled from `codes`, so that it matches prediction bitwise
    result = model.score_vectors(vector[np.newaxis], workers)
    logits = result.logits[0]
    class_index = int(logits.argmax()) if label is None else model.labels.index(label)
    class_weights = (np.arange(len(logits)) == class_index).astype(np.float64)
    if len(logits) == 2:
        class_weights = 2 * class_weights - 1  # the log-odds is the difference of the logits
    score = float(logits @ class_weights)

    # The logit scale is a property of the whole image, so it applies equally to every patch.
    class_weights = result.logit_scale[0] * class_weights
    model = replace(model, novelty=None)

    contributions = None
    decomposition = model.head.decompose_score(vector, model.calibration.mixing @ class_weights)
    if decomposition is not None:
        contributions = _compute_exact_contributions(encoder, codes, decomposition.terms)
        bias = decomposition.intercept + class_weights @ model.calibration.offset
    is_exact = contributions is not None
    if contributions is None:
        contributions = _compute_occlusion_contributions(model, codes, class_weights, workers)
        bias = score - sum(grid_contributions.sum() for grid_contributions in contributions)

    grids = [grid for branch_grids in codes for grid in branch_grids]
    first_grid = grids[0]
    top, bottom = _compute_axis_extent(
        first_grid.row_centers, first_grid.patch_shape[0], image.shape[0]
    )
    left, right = _compute_axis_extent(
        first_grid.col_centers, first_grid.patch_shape[1], image.shape[1]
    )
    return Explanation(
        label=model.labels[class_index],
        score=score,
        bias=float(bias),
        contributions=_sum_on_first_grid(grids, contributions),
        is_exact=is_exact,
        image=np.clip(image.image, 0, 1),
        extent=(left, right, bottom, top),
        probability=float(softmax(logits)[class_index]),
    )
