"""Selecting, before any image is encoded, a solver that fits the memory limit."""

import tempfile
from collections.abc import Sequence

from skscene._core.memory import format_gigabytes
from skscene._core.warnings import FallbackWarning, warn
from skscene._runtime.spill_store import get_free_disk_bytes
from skscene.classifier._solvers.base import Solver


def _check_disk_space(n_rows: int, n_bytes: float) -> None:
    free_bytes = get_free_disk_bytes()
    if n_bytes > free_bytes:
        raise ValueError(
            f"the encodings of {n_rows:,} images need {format_gigabytes(n_bytes)} of disk, but "
            f"{tempfile.gettempdir()} has {format_gigabytes(free_bytes)}; set TMPDIR to another "
            "directory, or use fewer words or the method 'otc'"
        )


def check_memory(
    solvers: Sequence[Solver], n_rows: int, row_bytes: float, limit_bytes: float
) -> None:
    """Raise ValueError if none of `solvers` fits `limit_bytes`."""
    min_bytes = min(solver.estimate_memory(n_rows, row_bytes) for solver in solvers)
    if min_bytes > limit_bytes:
        raise ValueError(
            f"training the {solvers[0].name} model on {n_rows:,} images needs "
            f"{format_gigabytes(min_bytes)}, over memory_limit ({format_gigabytes(limit_bytes)}); "
            "raise the limit, or use the method 'fisher' or 'otc' with svm='auto', which selects "
            "a solver that fits"
        )


def select_solver(
    solvers: Sequence[Solver], n_rows: int, row_bytes: float, limit_bytes: float
) -> Solver:
    """Return the first of `solvers` that fits `limit_bytes`."""
    check_memory(solvers, n_rows, row_bytes, limit_bytes)
    preferred = solvers[0]
    solver = next(s for s in solvers if s.estimate_memory(n_rows, row_bytes) <= limit_bytes)
    if solver is not preferred:
        required = format_gigabytes(preferred.estimate_memory(n_rows, row_bytes))
        warn(
            f"the {preferred.name} model on {n_rows} images would take {required}, over "
            f"memory_limit ({format_gigabytes(limit_bytes)}), so svm={solver.name!r} is used",
            FallbackWarning,
        )
    if solver.storage == "disk":
        _check_disk_space(n_rows, n_rows * row_bytes)
    return solver
