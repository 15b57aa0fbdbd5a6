import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import Float32Array

def compute_mean_variance(values: Float32Array) -> tuple[float, float]: ...
def rescale_intensity(
    values: Float32Array, mean: float, gain: float, out: Float32Array
) -> None: ...
def convert_bytes_to_planes(pixels: NDArray[np.uint8], out: Float32Array) -> None: ...
