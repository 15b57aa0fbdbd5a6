from skscene._core.validation import Float64Array, IndexArray

class Solver:
    def __init__(
        self,
        laplacian_values: Float64Array,
        neighbors: IndexArray,
        row_starts: IndexArray,
        coupling: Float64Array | None,
        m: int,
        max_patches: int,
        gamma_z: float,
        mu: float,
        tol: float,
        max_iter: int,
    ) -> None: ...
    def solve_codes(
        self,
        targets: Float64Array,
        codes: Float64Array,
        starts: IndexArray,
        first_rows: IndexArray,
        alphas: Float64Array,
        curvatures: Float64Array,
        scales: Float64Array,
        h: Float64Array,
        column_sums: Float64Array,
        smoothness: Float64Array,
    ) -> None: ...
