"""The stages of training: plan, learn the encoder, encode, solve, and calibrate."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skscene._core.cross_validation import make_grouped_folds
from skscene._core.memory import format_gigabytes
from skscene._core.threads import one_blas_thread
from skscene._core.validation import (
    Float32Array,
    IndexArray,
    check_labels,
    encode_labels,
)
from skscene._core.warnings import FallbackWarning, warn
from skscene._preprocessing.image import AUGMENTATIONS
from skscene._runtime.cache import Cache
from skscene._runtime.feature_matrix import build_feature_matrix
from skscene._runtime.scheduler import Item
from skscene._vectorize.encode_task import EncodeTask
from skscene._vectorize.encoder import Encoder
from skscene._vectorize.inspection import ImageTable, open_image_table
from skscene._vectorize.parameters import LATENT_MODEL
from skscene._vectorize.planning import EncoderPlan, find_vector_functions, plan_encoder
from skscene._vectorize.training import fit_encoder
from skscene.classifier._branch_weights import select_branch_weights
from skscene.classifier._calibration import Calibration, fit_calibration
from skscene.classifier._config import ClassifierConfig
from skscene.classifier._label_propagation import degrades_accuracy, propagate_labels
from skscene.classifier._model import Model
from skscene.classifier._novelty import fit_novelty
from skscene.classifier._solver_selection import check_memory, select_solver
from skscene.classifier._solvers.base import EncodedSet, HeldOut, Solution, Solver
from skscene.io._image._raster import ImageError
from skscene.io._image._read import Source, list_sources
from skscene.search._duplicates import find_duplicate_groups, select_holdout_groups
from skscene.search._embedding import embed_images

_MAX_CALIBRATION_ROWS = 20_000
_MIN_CALIBRATION_ROWS_PER_CLASS = 20
_PROPAGATION_BYTES_PER_PAIR = 40  # of labelled rows


@dataclass(frozen=True)
class TrainingPlan:
    """The inputs, solver and seed that are selected before any image is encoded."""

    config: ClassifierConfig
    encoder_plan: EncoderPlan
    items: list[Item]  # the usable labelled images, which `targets` and `groups` describe
    classes: NDArray[Any]
    targets: IndexArray
    groups: IndexArray
    unlabelled_items: list[Item]  # without copies of any other image
    vocabulary_items: list[Item]  # from which the encoder is learned
    solver: Solver
    seed: int
    cache: Cache | None


class Examples(NamedTuple):
    """The training examples: the labelled rows, followed by the unlabelled images in use."""

    summaries: Float32Array
    targets: IndexArray
    groups: IndexArray


class TrainingResult(NamedTuple):
    encoder: Encoder
    solution: Solution
    calibration: Calibration
    examples: Examples
    image_indices: IndexArray  # of the labelled rows


def _can_propagate_labels(
    solver: Solver, n_rows: int, n_unlabelled: int, limit_bytes: float
) -> bool:
    required_bytes = _PROPAGATION_BYTES_PER_PAIR * n_rows**2
    if solver.storage != "disk" and required_bytes <= limit_bytes:
        return True
    warn(
        f"ignoring {n_unlabelled} unlabelled images: label propagation needs the labelled images "
        f"in memory and {format_gigabytes(required_bytes)} more, but the solver is "
        f"{solver.name!r} and memory_limit is {format_gigabytes(limit_bytes)}",
        FallbackWarning,
    )
    return False


def plan_training(
    table: ImageTable, labels: NDArray[Any], groups: NDArray[Any] | None, config: ClassifierConfig
) -> TrainingPlan:
    """Plan the training on the usable images of `table`. Those after `labels` are unlabelled."""
    context = config.context
    seed = config.seed  # before `config` is replaced
    indices = [index for index in table.valid_indices if index < len(labels)]
    items = [(index, table[index]) for index in indices]
    classes, targets = encode_labels(labels[indices])
    encoder_plan = plan_encoder(table, config.encoder_config, labels[indices])
    if functions := find_vector_functions(encoder_plan, table[indices[0]]):
        config = config.with_vector_functions(functions)
        encoder_plan = plan_encoder(table, config.encoder_config, labels[indices])

    if groups is None:
        thumbnails = table.list_thumbnails()[: len(indices)]
        duplicates = find_duplicate_groups(thumbnails, context.executor.n_threads)
        group_indices = select_holdout_groups(duplicates, targets)
    else:
        _, group_indices = np.unique(groups[indices], return_inverse=True)

    n_rows = len(items) * len(AUGMENTATIONS[config.augment])
    row_bytes = encoder_plan.config.estimate_row_bytes(encoder_plan.area)
    limit_bytes = context.memory_limit_bytes
    solver = select_solver(config.solvers, n_rows, row_bytes, limit_bytes)

    vocabulary_items = items
    if len(table) > len(labels):
        vocabulary_items = list(table.find_distinct_items().values())
    pool = [(index, source) for index, source in vocabulary_items if index >= len(labels)]
    if pool and not _can_propagate_labels(solver, n_rows, len(pool), limit_bytes):
        pool = []
    return TrainingPlan(
        config,
        encoder_plan,
        items,
        classes,
        targets,
        group_indices,
        pool,
        vocabulary_items,
        solver,
        seed,
        context.open_cache(config.encoder_config.is_self_contained),
    )


def _encode_training_set(plan: TrainingPlan, encoder: Encoder, coverage: str) -> EncodedSet:
    augment, executor = plan.config.augment, plan.config.context.executor
    order = np.arange(len(plan.items))
    if plan.solver.storage == "disk":  # each block must be a random sample
        np.random.default_rng(plan.seed).shuffle(order)
    task = EncodeTask(encoder, plan.cache, augment)
    batches = executor.map_or_raise(task, [plan.items[index] for index in order], "encoding")
    # All augmentations of an image have its group, and therefore its fold.
    row_items = np.repeat(order, len(AUGMENTATIONS[augment]))
    shape = len(row_items), encoder.length
    folds = make_grouped_folds(plan.targets, plan.groups, plan.seed)
    return EncodedSet(
        encoder,
        build_feature_matrix(plan.solver.storage, batches, shape, encoder.is_histogram),
        image_indices=np.array([index for index, _ in plan.items])[row_items],
        targets=plan.targets[row_items],
        groups=plan.groups[row_items],
        folds=[is_held_out[row_items] for is_held_out in folds],
        coverage=coverage,
        seed=plan.seed,
        workers=executor.n_threads,
    )


def _solve_with_unlabelled(
    plan: TrainingPlan, unweighted_encoder: Encoder, data: EncodedSet, labelled: Examples
) -> tuple[Solution, Examples]:
    """Solve with the unlabelled images, or without them if they add held-out errors."""
    # The cache keys depend on the encoder before its branches were weighted.
    task = EncodeTask(unweighted_encoder, plan.cache)
    column_factors = None
    if data.encoder is not unweighted_encoder:
        pairs = zip(data.encoder.branches, unweighted_encoder.branches, strict=True)
        ratios = [weighted.factor / unweighted.factor for weighted, unweighted in pairs]
        column_factors = data.encoder.expand_to_columns(ratios).astype(np.float32)
    pool, pool_summaries = embed_images(
        task, plan.unlabelled_items, plan.config.context.executor, column_factors=column_factors
    )
    solution, is_used, pool_targets = propagate_labels(
        data, labelled.summaries, pool, pool_summaries
    )
    baseline = plan.solver.solve(data)
    if not is_used.any():
        reason = "none of them resembles the labelled images"
    elif degrades_accuracy(solution, baseline, data.targets):
        reason = "they made the held-out scores worse"
    else:
        pool_groups = data.groups.max() + 1 + np.arange(is_used.sum())
        return solution, Examples(
            np.concatenate([labelled.summaries, pool_summaries[is_used]]),
            np.concatenate([labelled.targets, pool_targets[is_used]]),
            np.concatenate([labelled.groups, pool_groups]),
        )
    warn(f"ignoring {len(is_used)} unlabelled images: {reason}", FallbackWarning)
    return baseline, labelled


def _calibrate_scores(held_out: HeldOut, data: EncodedSet, solver: Solver) -> Calibration:
    if not held_out.is_scored.any():
        warn(
            "no image can be held out, since each class is one image, one group or one burst of "
            "near-duplicates, so the probabilities are not calibrated",
            FallbackWarning,
        )
        return Calibration.make_identity(data.n_classes)
    max_class_rows = max(_MAX_CALIBRATION_ROWS // data.n_classes, _MIN_CALIBRATION_ROWS_PER_CLASS)
    rows_by_class = [
        np.flatnonzero(held_out.is_scored & (data.targets == target))[:max_class_rows]
        for target in range(data.n_classes)
    ]
    rows = np.concatenate(rows_by_class)
    return fit_calibration(
        held_out.scores[rows], data.targets[rows], solver.is_regression, data.groups[rows]
    )


def run_training(plan: TrainingPlan, coverage: str) -> TrainingResult:
    """Execute `plan`. `coverage` selects the rows that need held-out scores; see `EncodedSet`."""
    config = plan.config
    encoder = fit_encoder(
        plan.encoder_plan,
        plan.vocabulary_items,
        plan.seed,
        config.context.executor,
        plan.cache,
        config.augment,
    )
    data = _encode_training_set(plan, encoder, coverage)
    data, selected_weights = select_branch_weights(data, plan.encoder_plan.config)
    # The summaries come first, because a solver may overwrite the rows.
    summaries = np.concatenate([data.encoder.summarize(rows) for rows in data.matrix.iter_blocks()])
    examples = Examples(summaries, data.targets, data.groups)
    if plan.unlabelled_items:
        solution, examples = _solve_with_unlabelled(plan, encoder, data, examples)
    else:
        solution = plan.solver.solve(data)
    calibration = Calibration.make_identity(data.n_classes)
    if config.calibrate:
        calibration = _calibrate_scores(solution.held_out, data, plan.solver)
    selected_params = {
        **plan.encoder_plan.selected_params,
        **selected_weights,
        **solution.selected_params,
    }
    solution = replace(solution, selected_params=selected_params)
    return TrainingResult(data.encoder, solution, calibration, examples, data.image_indices)


def _fit_table(
    table: ImageTable, labels: NDArray[Any], groups: NDArray[Any] | None, config: ClassifierConfig
) -> tuple[Model, dict[int, ImageError]]:
    table.report_errors(config.context.on_error)
    plan = plan_training(table, labels, groups, config)
    needs_held_out_scores = config.calibrate or len(table) > len(labels)
    result = run_training(plan, "calibration" if needs_held_out_scores else "none")
    solution, examples = result.solution, result.examples
    n_labelled_rows = len(result.image_indices)
    uses_unlabelled = len(examples.targets) > n_labelled_rows
    scores = np.full((len(examples.targets), len(plan.classes)), np.nan)
    scores[:n_labelled_rows] = solution.held_out.scores
    model = Model(
        result.encoder,
        solution.head,
        result.calibration,
        labels=np.array(plan.classes.tolist()).tolist(),  # an object array may hold np.str_
        label_kind=plan.classes.dtype.kind,
        novelty=fit_novelty(*examples, scores=scores, shrink_logits=config.calibrate),
        parameters=config.saved_parameters,
        solver_name="ridge" if uses_unlabelled else plan.solver.name,
        selected_params=dict(solution.selected_params),
        skipped=tuple(table.errors),
    )
    return model, table.errors


@one_blas_thread
def fit_model(
    images: Any,
    labels: ArrayLike,
    groups: ArrayLike | None,
    config: ClassifierConfig,
    unlabelled: Any = None,
) -> tuple[Model, dict[int, ImageError]]:
    """Return the trained model, and the error of each image that was skipped."""
    sources: Any = images if isinstance(images, ImageTable) else list_sources(images)
    label_array = check_labels("labels", labels, len(sources))
    encode_labels(label_array)  # reject unsuitable labels before any image is read
    config.seed  # noqa: B018 (likewise for `random_state`)
    group_array = None if groups is None else check_labels("groups", groups, len(sources))
    n_rows = len(sources) * len(AUGMENTATIONS[config.augment])
    check_memory(config.solvers, n_rows, 0, config.context.memory_limit_bytes)
    pool: list[Source] = [] if unlabelled is None else list_sources(unlabelled)
    if pool and LATENT_MODEL in config.solvers[0].list_components(config.encoder_config):
        warn(f"ignoring {len(pool)} unlabelled images: a latent method takes none", FallbackWarning)
    elif pool:
        sources = [*sources, *pool]

    fit_table = partial(_fit_table, labels=label_array, groups=group_array, config=config)
    with open_image_table(sources, config.encoder_config, config.context) as table:
        model, errors = table.call_with_retry(fit_table, config.context)
    if unlabelled is not None:
        model.selected_params.setdefault("n_unlabelled", 0)
    return model, errors
