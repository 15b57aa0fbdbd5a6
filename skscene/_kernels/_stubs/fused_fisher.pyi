from collections.abc import Sequence
from typing import Any

from skscene._core.filters import Taps
from skscene._core.validation import Float32Array

class BranchModel:
    def __init__(self, **parameters: Any) -> None: ...

class ImagePlan:
    def __init__(
        self,
        level_taps: Sequence[Sequence[Taps]],
        branches: Sequence[BranchModel],
        grids: Sequence[Sequence[tuple[int, int, float, Any]]],
        output_offsets: Sequence[int],
    ) -> None: ...

def encode_images(
    plans: list[ImagePlan], images: list[Float32Array], out: Float32Array
) -> bool: ...
