"""Cross-validation folds that never divide a group and keep every class in each training set."""

import numpy as np

from skscene._core.validation import BoolArray, IndexArray


def make_grouped_folds(
    targets: IndexArray, groups: IndexArray, seed: int, n_folds: int = 5
) -> list[BoolArray]:
    """Return the mask of the held-out images for each non-empty fold.

    A group is not held out if that would remove one of its classes from the training set, so an
    image may be in no fold.
    """
    class_sizes = np.bincount(targets)
    # Each group is stratified by its rarest class.
    image_order = np.argsort(class_sizes[targets], kind="stable")
    group_ids, first_indices = np.unique(groups[image_order], return_index=True)
    permutation = np.random.default_rng(seed).permutation(len(group_ids))
    group_classes = targets[image_order[first_indices]][permutation]
    class_order = np.argsort(group_classes, kind="stable")
    ordered_groups = group_ids[permutation[class_order]]
    # The round-robin assignment continues from one class to the next, which balances the folds.
    fold_by_group = np.empty(groups.max() + 1, np.intp)
    fold_by_group[ordered_groups] = np.arange(len(group_ids)) % n_folds

    masks = []
    for fold in range(n_folds):
        held_out = fold_by_group[groups] == fold
        is_class_missing = np.bincount(targets[~held_out], minlength=len(class_sizes)) == 0
        required_groups = groups[is_class_missing[targets]]
        held_out &= ~np.isin(groups, required_groups)
        if held_out.any():
            masks.append(held_out)
    return masks
