from collections.abc import Sequence
from typing import Any

from skscene._core.validation import Float32Array, Float64Array, Int32Array

class Mixture:
    def __init__(self, tables: Any) -> None: ...
    @property
    def padded_length(self) -> int: ...
    def accumulate_statistics(
        self,
        points: Float32Array,
        cells: Int32Array,
        mirror_signs: Float32Array | None,
        min_posterior: float,
        counts: Float32Array,
        moments: Float32Array,
        mirror_sums: Float32Array,
    ) -> float: ...

def write_fisher_vector(
    cell_sizes: Int32Array,
    counts: Float32Array,
    moments: Float32Array,
    n_features: int,
    regions: Sequence[Sequence[int]],
    region_weights: Sequence[float],
    weights: Float64Array,
    power: float,
    norm: float,
    out: Float32Array,
) -> None: ...
