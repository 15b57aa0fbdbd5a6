from ._feature_maps import FEATURE_MAPS, map_features
from ._kernel import KernelSVM
from ._linear import LinearSVM

__all__ = ["FEATURE_MAPS", "KernelSVM", "LinearSVM", "map_features"]
