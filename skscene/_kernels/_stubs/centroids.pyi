from skscene._core.validation import Float32Array, IndexArray

def compute_medians(
    points: Float32Array, order: IndexArray, starts: IndexArray, centers: Float32Array
) -> None: ...
def compute_means(
    points: Float32Array, order: IndexArray, starts: IndexArray, centers: Float32Array
) -> None: ...
