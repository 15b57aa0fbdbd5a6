from skscene._core.validation import Float32Array, Float64Array, IndexArray, UInt8Array

BLOCK_COLUMNS: int

class SparseBand:
    def __init__(
        self,
        values: Float32Array,
        features: IndexArray,
        row_starts: IndexArray,
        n_features: int,
        n_columns: int,
    ) -> None: ...
    def add_block(
        self,
        values: Float32Array,
        features: IndexArray,
        column_starts: IndexArray,
        harmonic: bool,
        out: Float64Array,
    ) -> None: ...

def count_nonzero(dense: Float32Array, counts: IndexArray) -> bool: ...
def compress_rows(dense: Float32Array, values: Float32Array, features: IndexArray) -> None: ...
def unpack_rows(
    nonzero_bits: UInt8Array,
    codes: IndexArray,
    tables: Float32Array,
    table_starts: IndexArray,
    values: Float32Array,
    features: IndexArray,
    row_starts: IndexArray,
) -> bool: ...
