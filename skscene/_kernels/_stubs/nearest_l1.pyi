from skscene._core.validation import Float32Array, IndexArray

N_PARTITIONS: int
GROUP_MULTIPLE: int

class Index:
    def __init__(
        self,
        words: Float32Array,
        members: IndexArray,
        group_ends: IndexArray,
        signs: Float32Array,
        group_range: float,
    ) -> None: ...
    def assign_words(
        self, descriptors: Float32Array, nearest: IndexArray, distances: Float32Array | None
    ) -> bool: ...
