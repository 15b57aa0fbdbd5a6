from skscene._core.validation import Float32Array, IndexArray

def filter_columns(
    source: Float32Array, row_indices: IndexArray, weights: Float32Array, out: Float32Array
) -> None: ...
