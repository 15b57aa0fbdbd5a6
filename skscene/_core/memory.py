"""Byte sizes, and the memory limit of this process."""

import re
from pathlib import Path
from typing import Any

_MAX_DEFAULT_LIMIT_BYTES = 6e9
_DEFAULT_MEMORY_FRACTION = 0.75
_UNIT_EXPONENTS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}  # powers of 1000
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def parse_bytes(name: str, size: Any) -> float:
    """Convert `size`, a number or text such as "500MB" or "4 GB", to a number of bytes."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?)\s*([kmgt]?)b?", str(size).lower())
    if not match or float(match[1]) == 0:
        raise ValueError(f"{name}={size!r} must be a number of bytes, or a size such as '4GB'")
    value, unit = match.groups()
    return float(value) * 1000 ** _UNIT_EXPONENTS[unit]


def format_gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:.3g} GB"


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control groups and of their ancestors."""
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return []
    limit_files = []
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        process_group = Path(path.lstrip("/"))
        for group in (process_group, *process_group.parents):
            if not controllers:  # cgroup v2
                limit_files.append(_CGROUP_ROOT / group / "memory.max")
            elif "memory" in controllers.split(","):  # cgroup v1
                limit_files.append(_CGROUP_ROOT / "memory" / group / "memory.limit_in_bytes")
    limits = [file.read_text().strip() for file in limit_files if file.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]


def get_memory_limit_bytes(memory_limit: Any) -> float:
    """Parse `memory_limit`, or if it is None derive a default from the available memory."""
    if memory_limit is not None:
        return parse_bytes("memory_limit", memory_limit)
    import psutil

    available_bytes = min([psutil.virtual_memory().total, *_read_cgroup_limits()])
    return min(_MAX_DEFAULT_LIMIT_BYTES, _DEFAULT_MEMORY_FRACTION * available_bytes)
