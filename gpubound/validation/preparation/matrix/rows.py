"""Sampling rows of a dense or condensed matrix, for validation."""

from dataclasses import dataclass

import numpy as np

from gpubound.backends import Array, Backend

_GOLDEN_FRACTION = (5**0.5 - 1) / 2


def sample_indices(n: int, max_count: int) -> np.ndarray:
    """Return up to ``max_count`` of 0..n-1, at uneven steps, since rows are often periodic."""
    if n <= max_count:
        return np.arange(n)
    return np.unique((np.arange(max_count) * _GOLDEN_FRACTION % 1 * n).astype(np.int64))


@dataclass(frozen=True)
class StoredMatrix:
    """The ``n`` rows of a dense array, or of a condensed matrix."""

    entries: Array
    backend: Backend
    n: int

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return a float64 copy on the host."""
        backend, entries, indices = self.backend, self.entries, self.backend.from_host(rows)
        if entries.ndim == 2:
            block = backend.take_rows(entries, indices)
        else:
            block = expand_condensed(backend, entries, self.n, indices)
        values = backend.to_host(backend.cast(block, "float64"))
        return values if entries.ndim == 2 else values * (rows[:, None] != np.arange(self.n))


def expand_condensed(backend: Backend, entries: Array, n: int, rows: Array) -> Array:
    """Return rows of a condensed matrix, with an arbitrary entry on the diagonal."""
    xp, columns, rows = backend.xp, backend.arange(0, n), rows[:, None]

    def get_row_offset(i: Array) -> Array:
        return i * (2 * n - i - 3) // 2 - 1

    indices = xp.where(
        columns > rows, get_row_offset(rows) + columns, get_row_offset(columns) + rows
    )
    indices = xp.where(columns == rows, 0, indices)
    return xp.reshape(backend.take_rows(entries, xp.reshape(indices, (-1,))), indices.shape)
