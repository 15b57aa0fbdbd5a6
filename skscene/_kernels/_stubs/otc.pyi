import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import Float32Array

def describe_patches(
    image: Float32Array,
    top: int,
    step: int,
    strips: NDArray[np.int32],
    h_bin: float,
    out: Float32Array,
) -> None: ...
