"""Comparing a matrix with its transpose, tile by tile."""

from typing import Any

import numpy as np

from gpubound.kernels.numba import shuffles, simd
from gpubound.kernels.numba.jit import kernel
from gpubound.kernels.numba.layout import allocate_aligned, view_read_only

TILE = 128


def summarize_symmetry(matrix: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """Return the minimum entry, the maximum entry and the maximum asymmetry over a rectangle.

    ``matrix`` is float, C-ordered and at least TILE wide. The asymmetry is NaN if an entry is not
    finite. Entries just outside the rectangle may be included, and those below the diagonal
    excluded.
    """
    tile = allocate_aligned((TILE, TILE), matrix.dtype)
    ranges = (rows.start, rows.stop), (columns.start, columns.stop)
    return np.array(_compare_with_transpose(view_read_only(matrix), *ranges, tile))


@kernel
def _compare_with_transpose(
    matrix: Any, rows: Any, columns: Any, tile: Any
) -> tuple[float, float, float]:
    n, lanes, zero = len(matrix), simd.count_lanes(tile), simd.splat(tile, 0.0)
    min_value = max_value = asymmetry = nan_if_nonfinite = zero
    transposed = simd.get_pointer(tile, 0)
    for column in range(columns[0], columns[1], TILE):
        for first_row in range(rows[0], min(rows[1], column + TILE), TILE):
            top, left = min(first_row, n - TILE), min(column, n - TILE)  # the last tiles overlap
            for j in range(0, TILE, lanes):
                for i in range(0, TILE, lanes):
                    source = simd.get_pointer(matrix, (left + j) * n + top + i)
                    target = simd.get_pointer(tile, i * TILE + j)
                    shuffles.copy_transposed(source, n, lanes, target, TILE)
            for i in range(TILE):
                row = simd.get_pointer(matrix, (top + i) * n + left)
                for j in range(0, TILE, lanes):
                    entries = simd.load(row, j)
                    difference = simd.absolute(entries - simd.load(transposed, i * TILE + j))
                    min_value = simd.minimum(entries, min_value)
                    max_value = simd.maximum(entries, max_value)
                    asymmetry = simd.maximum(difference, asymmetry)
                    nan_if_nonfinite = nan_if_nonfinite + difference * zero
    return (
        simd.lane_min(min_value),
        simd.lane_max(max_value),
        simd.lane_max(asymmetry) + simd.lane_sum(nan_if_nonfinite),
    )
