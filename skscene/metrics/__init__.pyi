from ._additive import additive_chi2_kernel, chi2_kernel, chi2_similarity, intersection_kernel
from ._pairwise import KERNELS, fused_kernel, pairwise_kernel

__all__ = [
    "KERNELS",
    "additive_chi2_kernel",
    "chi2_kernel",
    "chi2_similarity",
    "fused_kernel",
    "intersection_kernel",
    "pairwise_kernel",
]
