"""The caller's options for memory, threads and progress."""

import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpubound.backends.machine import count_usable_cores, get_default_thread_count

type Progress = bool | Callable[[int, int], object] | None

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Settings:
    memory_limit: int | None
    threads: int
    progress: Progress

    @classmethod
    def parse(cls, memory_limit: Any, n_jobs: Any, progress: Any) -> "Settings":
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise ValueError(f"progress must be True, False, None or a function, not {progress!r}")
        limit = None if memory_limit is None else _parse_size(memory_limit)
        return cls(limit, _parse_n_jobs(n_jobs), progress)


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _parse_size(size: Any) -> int:
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    if not (isinstance(size, numbers.Real) and 1 <= float(size) < float("inf")):
        raise ValueError(
            f"memory_limit must be a positive number of bytes or a size like '2GB', not {size!r}"
        )
    return int(float(size))


def _parse_n_jobs(n_jobs: Any) -> int:
    if n_jobs is None:
        return get_default_thread_count()
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be an integer other than 0, not {n_jobs!r}")
    count = int(n_jobs)
    return count if count > 0 else max(1, count_usable_cores() + 1 + count)
