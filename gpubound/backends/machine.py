"""How many cores and how much memory this process may use, in a container or as a worker."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def count_usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _read_core_quota())


def get_default_thread_count() -> int:
    """Return this process's thread count. Joblib and Dask set OMP_NUM_THREADS for each worker."""
    if (thread_count := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal():
        return max(1, min(count_usable_cores(), int(thread_count)))
    pools = sys.modules.get("multiprocessing.process")
    return 1 if pools and pools.parent_process() else count_usable_cores()


def get_free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    for controller, limit, usage_key in (
        ("", "max", "anon"),
        ("memory", "limit_in_bytes", "total_rss"),
    ):
        for directory in _list_cgroup_directories(controller):
            with contextlib.suppress(OSError, ValueError, KeyError):  # no limit is set here
                max_bytes = int((directory / f"memory.{limit}").read_text())
                # Cached files count as used too, but are reclaimable.
                used = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                free = min(free, max(0, max_bytes - int(used[usage_key])))
    return free


@functools.cache
def _read_core_quota() -> int:
    cores = sys.maxsize
    for controller, names in (("", ["max"]), ("cpu", ["cfs_quota_us", "cfs_period_us"])):
        for directory in _list_cgroup_directories(controller):
            with contextlib.suppress(OSError, ValueError):
                texts = [(directory / f"cpu.{name}").read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's control group and its ancestors. Version 2 has no controller name."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            group_path = Path(group.lstrip("/"))
            yield from (_GROUPS / controller / path for path in (group_path, *group_path.parents))
