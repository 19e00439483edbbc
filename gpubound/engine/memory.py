"""The memory budget of a pass."""

import math

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.engine.settings import Settings, format_size

GPU_BUDGET = 3 * 10**9
THREAD_BUDGET = 128 * 10**6
_ALWAYS_FITS = 16 * 10**6  # bytes; for fewer, querying the free memory is not worth its time


def get_memory_budget(backend: Backend, settings: Settings, default: int, demand: int) -> int:
    """Return the bytes that work may use, if without a limit it would use ``demand``."""
    budget = settings.memory_limit or default
    return min(budget, backend.get_free_memory() // 2) if demand > _ALWAYS_FITS else budget


def allocate_array(backend: Backend, shape: tuple[int, ...], dtype: str) -> Array:
    """Return an uninitialized array, or raise an error that gives its size."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > _ALWAYS_FITS and size > (free := backend.get_free_memory()):
        raise MemoryError(
            f"a result of shape {shape} needs {format_size(size)}, "
            f"but {backend.device_name} has {format_size(free)} free"
        )
    return backend.empty(shape, dtype)
