import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import Float32Array, IndexArray

def match_patches(
    thumbnails: NDArray[np.int8],
    pairs: IndexArray,
    corners: IndexArray,
    shifts: Float32Array,
    min_costs: Float32Array,
) -> None: ...
