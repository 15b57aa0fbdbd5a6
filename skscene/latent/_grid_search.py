"""The paper's cross-validated grid search over the penalties."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold, check_cv

from skscene._core.threads import one_blas_thread
from skscene._core.validation import Float64Array
from skscene.latent._srlsr import SRLSR

_DEFAULT_GAMMAS = (0.005, 0.05, 0.1, 0.5, 1, 5)


class SearchResult(NamedTuple):
    """The result of `search_penalties`.

    Attributes
    ----------
    best_estimator : SRLSR
        The best candidate, fitted on all the images.
    best_params : dict
        The penalties of `best_estimator`.
    candidates : list of dict
        The combinations of penalties that were evaluated.
    scores : (n_candidates, n_folds) ndarray
        The accuracy of each candidate on each fold.

    Examples
    --------
    >>> from skscene import datasets, feature, latent
    >>> images, labels = datasets.toy_tiles()
    >>> grids = [feature.dense_hog(image) for image in images]
    >>> penalties = {"gamma_g": [0.5], "gamma_z": [0.005], "mu": [0.1, 1]}
    >>> result = latent.search_penalties(latent.SRLSR(), grids, labels, cv=2, **penalties)
    >>> result.best_params in result.candidates, result.best_estimator.predict(grids).shape
    (True, (192,))
    """

    best_estimator: SRLSR
    best_params: dict[str, float]
    candidates: list[dict[str, float]]
    scores: Float64Array


@one_blas_thread
def search_penalties(
    model: SRLSR,
    X: Any,
    y: ArrayLike,
    *,
    gamma_g: Sequence[float] = _DEFAULT_GAMMAS,
    gamma_z: Sequence[float] = _DEFAULT_GAMMAS,
    mu: Sequence[float] = (0.1, 0.5, 1, 5, 10),
    cv: Any = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    adjacency: Any = None,
) -> SearchResult:
    """Select SR-LSR's penalties by cross-validation, by default from the paper's 180 candidates.

    The scores equal those of `GridSearchCV`, but within a fold all candidates reuse the validated
    features, the Laplacians, the Cholesky factor of the Θ step and the initial Θ.

    Parameters
    ----------
    model : SRLSR
        The estimator that supplies the other parameters. It is not modified.
    X : (t, rows, cols, d) array_like, or list
        As in `SRLSR.fit`.
    y : (t,) array_like
        The labels.
    gamma_g : sequence of float, default=(0.005, 0.05, 0.1, 0.5, 1, 5)
        The candidate ridge penalties on W.
    gamma_z : sequence of float, default=(0.005, 0.05, 0.1, 0.5, 1, 5)
        The candidate L1 penalties on the codes.
    mu : sequence of float, default=(0.1, 0.5, 1, 5, 10)
        The candidate weights of the spatial smoothness term.
    cv : int or splitter, default=5
        The number of folds or a splitter, as in scikit-learn.
    groups : array_like, default=None
        The group of each image. Images of the same group are assigned to the same fold.
    sample_weight : (t,) array_like, default=None
        A multiplier of α for each image.
    adjacency : matrix or list of matrices, default=None
        As in `SRLSR.fit`.

    Returns
    -------
    SearchResult
        The best candidate refitted on all the images, its parameters, all the candidates, and
        their (n_candidates, n_folds) accuracies.

    See Also
    --------
    SRLSR : The estimator.
    label_free_codes : Solve for codes without labels.

    Examples
    --------
    >>> import numpy as np
    >>> from skscene.latent import SRLSR, search_penalties
    >>> y = np.arange(20) % 2
    >>> X = np.random.default_rng(0).random((20, 4, 4, 6)) + np.eye(6)[y, None, None]
    >>> search_penalties(SRLSR(3, random_state=0), X, y, gamma_g=[0.5], mu=[1]).scores.shape
    (6, 5)
    """
    candidates = list(
        ParameterGrid({"gamma_g": list(gamma_g), "gamma_z": list(gamma_z), "mu": list(mu)})
    )
    # The Laplacians are built once, so they must be valid for the largest mu.
    estimator = clone(model).set_params(mu=max(mu))
    data = estimator._make_training_set(X, y, sample_weight, adjacency)
    if groups is not None and isinstance(cv, int):
        cv = StratifiedGroupKFold(cv)
    splitter = check_cv(cv, data.targets, classifier=True)

    scores_per_fold = []
    for train_indices, test_indices in splitter.split(data.targets, data.targets, groups):
        optimizer = estimator._make_optimizer(data.select_images(train_indices))
        held_out = data.select_images(test_indices)
        y_true = data.classes[held_out.targets]
        fold_scores = []
        for candidate in candidates:
            estimator.set_params(**candidate)
            estimator._run_optimizer(optimizer, data.classes)
            fold_scores.append(estimator.score(held_out.patches, y_true))
        scores_per_fold.append(fold_scores)

    scores = np.transpose(scores_per_fold)
    best_params = candidates[scores.mean(axis=1).argmax()]
    best_estimator = clone(model).set_params(**best_params)
    best_estimator.fit(data.patches, y, sample_weight, adjacency)
    return SearchResult(best_estimator, best_params, candidates, scores)
