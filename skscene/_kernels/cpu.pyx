"""CPU feature detection. Built for the baseline level, so any CPU can import it."""

cdef extern from "xsimd/xsimd.hpp":
    """
    #define SKSCENE_HAS(arch) xsimd::available_architectures().has(arch{})
    """
    bint has_avx2 "SKSCENE_HAS(xsimd::fma3<xsimd::avx2>)"
    bint has_avx512 "(SKSCENE_HAS(xsimd::avx512bw) && SKSCENE_HAS(xsimd::avx512dq))"


def get_supported_levels():
    """Return the SIMD levels that the CPU supports, in order of increasing vector width."""
    is_supported = {"baseline": True, "avx2": has_avx2, "avx512": has_avx512}
    return [level for level in is_supported if is_supported[level]]
