from ._color_statistics import dense_color_statistics
from ._grid import patch_centers
from ._hog import dense_hog, dense_hog2x2
from ._otc import dense_otc, otc, otc_strips
from ._self_similarity import dense_self_similarity
from ._sift import dense_sift

__all__ = [
    "dense_color_statistics",
    "dense_hog",
    "dense_hog2x2",
    "dense_otc",
    "dense_self_similarity",
    "dense_sift",
    "otc",
    "otc_strips",
    "patch_centers",
]
