"""Cython kernels, their SIMD declarations and stubs, and CPU dispatch."""
