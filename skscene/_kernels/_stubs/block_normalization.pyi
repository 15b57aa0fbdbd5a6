from skscene._core.validation import Float32Array

def stack_cells(
    cells: Float32Array,
    stride: int,
    spacing: int,
    weights: Float32Array,
    out: Float32Array,
    unit_length: bool = ...,
    min_total_weight: float = ...,
    clip: float = ...,
    take_root: bool = ...,
) -> None: ...
def normalize_felzenszwalb(cells: Float32Array, out: Float32Array) -> None: ...
