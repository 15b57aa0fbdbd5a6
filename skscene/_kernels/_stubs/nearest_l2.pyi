from skscene._core.validation import Float32Array, IndexArray

class Index:
    def __init__(self, words: Float32Array, mean: Float32Array) -> None: ...
    def assign_words(
        self, descriptors: Float32Array, nearest: IndexArray, distances: Float32Array | None
    ) -> bool: ...
