"""Select the SIMD level, and import each kernel's extension module for it on first use."""

import functools
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

try:
    from skscene._kernels._cpu import get_supported_levels
except ModuleNotFoundError as error:
    raise ImportError(
        f"Cannot import {error.name}: skscene was imported from its source directory, which has "
        "no compiled kernels. Start Python in another directory to use the installed package."
    ) from error

__all__ = ["get_supported_levels", "kernels", "simd_level", "use_simd_level"]


def _validate_level(level: str) -> str:
    supported_levels = get_supported_levels()
    if level not in supported_levels:
        raise ValueError(
            f"SKSCENE_SIMD={level!r} cannot run on this CPU; "
            f"choose from {', '.join(supported_levels)}"
        )
    return level


_active_level = _validate_level(os.environ.get("SKSCENE_SIMD") or get_supported_levels()[-1])


def simd_level() -> str:
    """Return the instruction set that the kernels use.

    The default is the widest instruction set that the CPU supports. The environment variable
    ``SKSCENE_SIMD`` overrides it.

    Returns
    -------
    {"baseline", "avx2", "avx512"}
        The active SIMD level.

    Examples
    --------
    >>> import skscene
    >>> skscene.simd_level() in ("baseline", "avx2", "avx512")
    True
    """
    return _active_level


@contextmanager
def use_simd_level(level: str) -> Iterator[None]:
    """Set the SIMD level of all threads to `level` temporarily, for tests and benchmarks."""
    global _active_level
    previous_level = _active_level
    _active_level = _validate_level(level)
    try:
        yield
    finally:
        _active_level = previous_level


@functools.cache
def _import_kernel(kernel_name: str, level: str) -> ModuleType:
    return importlib.import_module(f"skscene._kernels._{kernel_name}_{level}")


if TYPE_CHECKING:
    from skscene._kernels import _stubs as kernels
else:

    class _KernelNamespace:
        def __getattr__(self, kernel_name: str) -> Any:
            if kernel_name.startswith("_"):
                raise AttributeError(kernel_name)
            return _import_kernel(kernel_name, _active_level)

    kernels = _KernelNamespace()
