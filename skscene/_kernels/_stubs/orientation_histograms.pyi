from skscene._core.validation import Float32Array

def compute_histograms(
    image: Float32Array,
    n_bins: int,
    signed_angles: bool,
    soft_binning: bool,
    window: Float32Array,
    top: int,
    left: int,
    stride: int,
    out: Float32Array,
) -> None: ...
def compute_sift_histograms(
    plane: Float32Array, bin_size: int, top: int, pitch: int, out: Float32Array
) -> None: ...
