"""The memory layout that the kernels expect of a block."""

import math

import numpy as np

STRIDE = 64  # kernels step through a row this many values at a time, with no remainder
_CACHE_LINE = 64
_PAGE = 4096


def allocate_aligned(shape: tuple[int, ...], dtype: str | np.dtype) -> np.ndarray:
    """Allocate zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def get_padded_length(n: int) -> int:
    return -(-n // STRIDE) * STRIDE


def allocate_block(rows: int, n_columns: int, dtype: str) -> np.ndarray:
    """Allocate a block whose rows end in padding, which any kernel may overwrite."""
    width = get_padded_length(n_columns)
    if width * np.dtype(dtype).itemsize % _PAGE == 0:
        width += STRIDE  # else a column's values would compete for one set of the cache
    return allocate_aligned((rows, width), dtype)


def view_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, so that Numba compiles one signature for all inputs."""
    view = array.view()
    view.flags.writeable = False
    return view
