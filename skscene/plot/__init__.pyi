from ._maps import (
    concept_map,
    explanation,
    h_bin_map,
    pyramid,
    save_explanation,
    scene_map,
    word_map,
)
from ._otc import curves, sorted_gradients, strips
from ._patches import concept_patches, word_patches
from ._results import confusion_matrix, convergence

__all__ = [
    "concept_map",
    "concept_patches",
    "confusion_matrix",
    "convergence",
    "curves",
    "explanation",
    "h_bin_map",
    "pyramid",
    "save_explanation",
    "scene_map",
    "sorted_gradients",
    "strips",
    "word_map",
    "word_patches",
]
