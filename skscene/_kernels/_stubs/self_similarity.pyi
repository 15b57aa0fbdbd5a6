from skscene._core.validation import Float32Array, IndexArray

SHIFT_BATCH_SIZE: int

def describe_regions(
    image: Float32Array,
    top: int,
    step: int,
    region_size: int,
    patch_size: int,
    corners: IndexArray,
    segment_ends: IndexArray,
    noise_variance: float,
    out: Float32Array,
) -> None: ...
