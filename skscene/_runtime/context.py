"""How work is executed on this machine. None of it is saved with a model."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from skscene._core.memory import get_memory_limit_bytes, parse_bytes
from skscene._core.validation import check_choice
from skscene._runtime.cache import CACHE_FILE_NAME, Cache
from skscene._runtime.executor import Executor

_logger = logging.getLogger("skscene")


@dataclass(frozen=True)
class ExecutionContext:
    """The fields are named as the estimator's parameters."""

    n_jobs: int | None = None
    verbose: bool = False
    on_error: str = "raise"
    memory_limit: Any = None
    cache: Any = None
    cache_size: Any = "10GB"

    def __post_init__(self) -> None:
        check_choice("on_error", self.on_error, ("raise", "skip"))

    @cached_property
    def executor(self) -> Executor:
        return Executor.from_n_jobs(self.n_jobs, self.verbose)

    @cached_property
    def memory_limit_bytes(self) -> float:
        return get_memory_limit_bytes(self.memory_limit)

    def list_cache_files(self) -> list[Path]:
        return [] if self.cache is None else [Path(self.cache, CACHE_FILE_NAME)]

    def open_cache(self, is_self_contained: bool = True) -> Cache | None:
        """Open the cache, unless the results depend on a function that it cannot hash."""
        if self.cache is None:
            return None
        if not is_self_contained:
            _logger.warning(
                "the cache is not used with a custom descriptor, whose changes it cannot detect"
            )
            return None
        return Cache(self.cache, parse_bytes("cache_size", self.cache_size))
