"""One pass over a matrix, for its minimum, its maximum and its asymmetry.

Each statistic is given for every row, and covers at least that row's entries right of the diagonal.
The asymmetry is NaN or inf where an entry is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.engine import Reader, RowPanels, RowReducer, Settings, Source
from gpubound.validation.preparation.matrix.rows import StoredMatrix

_NUMBA_TILE_SIDE = 1024
_ARRAY_API_BYTES = 32
# Tiles are visited square by square, so a file larger than memory is read in long runs.
_SQUARE_SIDE = 8192


def scan_square(
    matrix: StoredMatrix, dtype: str, use_numba: bool, settings: Settings
) -> np.ndarray:
    entries, backend, n = matrix.entries, matrix.backend, matrix.n
    kernel = _bind_numba_kernel(matrix, dtype) if use_numba else None
    capacity = (settings.memory_limit or math.inf) / (_ARRAY_API_BYTES * settings.threads)
    max_side = max(8, math.isqrt(int(min(backend.block_values, capacity))))
    side = min(_NUMBA_TILE_SIDE if kernel else max_side, n)
    tops, lefts = (side * indices for indices in np.triu_indices(-(-n // side)))
    order = np.lexsort((lefts // _SQUARE_SIDE, tops // _SQUARE_SIDE))
    tops, lefts = tops[order], lefts[order]

    def summarize_tile(tiles: slice) -> Array:
        top, left = int(tops[tiles.start]), int(lefts[tiles.start])
        rows, columns = slice(top, min(top + side, n)), slice(left, min(left + side, n))
        if kernel:
            return kernel(rows, columns)
        xp, upper = backend.xp, backend.cast(entries[rows, columns], dtype)
        lower = backend.cast(entries[columns, rows], dtype)
        return xp.stack([xp.min(upper), xp.max(upper), xp.max(xp.abs(upper - lower.T))])

    value_bytes = 0 if kernel else _ARRAY_API_BYTES
    source = _SummarySource(backend, len(tops), side * side, value_bytes, summarize_tile, 1)
    by_tile, by_panel = _run_scan(source, settings), np.zeros((3, -(-n // side)))
    for k, ufunc in enumerate((np.minimum, np.maximum, np.maximum)):
        ufunc.at(by_panel[k], tops // side, by_tile[k])
    return by_panel[:, np.arange(n) // side]


def scan_condensed(matrix: StoredMatrix, dtype: str, settings: Settings) -> np.ndarray:
    """Scan the entries as n virtual rows of equal length, given by `get_condensed_slice`."""
    backend, n, xp = matrix.backend, matrix.n, matrix.backend.xp

    def summarize_rows(rows: slice) -> Array:
        values = backend.cast(matrix.entries[get_condensed_slice(n, rows)], dtype)
        return xp.stack([xp.min(values), xp.max(values), xp.max(values * 0.0)])

    panel_rows = max(64, backend.block_values // n)
    return _run_scan(_SummarySource(backend, n, n, 8, summarize_rows, panel_rows), settings)


def get_condensed_slice(n: int, rows: slice) -> slice:
    """Return the entries of a condensed matrix for these virtual rows. It is never empty."""
    return slice(rows.start * (n - 1) // 2, (rows.stop * (n - 1) + 1) // 2)


@dataclass
class _SummarySource(Source):
    backend: Backend
    n_rows: int
    n_columns: int
    bytes_per_value: int
    summarize: Callable[[slice], Array]
    panel_rows: int
    min_threaded_work = 2**21

    @property
    def preferred_rows(self) -> int:
        return self.panel_rows

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        return lambda rows, _: self.summarize(rows)


def _run_scan(source: _SummarySource, settings: Settings) -> np.ndarray:
    reducer = RowReducer(lambda tile: source.backend.cast(tile.values, "float64"), shape=(3,))
    summaries = RowPanels().run(source, {"summary": reducer}, settings, "checking")["summary"]
    return source.backend.to_host(summaries).T


def _bind_numba_kernel(matrix: StoredMatrix, dtype: str) -> Reader | None:
    entries = matrix.entries
    if matrix.backend.name != "numpy" or entries.dtype != dtype:
        return None
    from gpubound.kernels.numba.symmetry import TILE, summarize_symmetry

    ordered = entries if entries.flags.c_contiguous else entries.T
    if not ordered.flags.c_contiguous or len(ordered) < TILE:
        return None
    return lambda rows, columns: summarize_symmetry(ordered, rows, columns)
