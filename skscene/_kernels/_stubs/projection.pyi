from skscene._core.validation import Float32Array

def project_points(
    points: Float32Array, mean: Float32Array, components: Float32Array, out: Float32Array
) -> bool: ...
