"""Distances from a BLAS product, with the cancelled ones recomputed from differences."""

from typing import Any

import numpy as np

from gpubound.kernels.numba import simd
from gpubound.kernels.numba.jit import inline, kernel


@kernel
def finish_products(
    block: Any,
    row_norms: Any,
    column_norms: Any,
    rows: Any,
    columns: Any,
    cancellation_threshold: float,
    has_root: bool,
) -> None:
    """Turn -2x·y into |x - y|², or its root, in place. ``column_norms`` is padded like a row."""
    lanes, norms = simd.count_lanes(block), simd.get_pointer(column_norms, 0)
    threshold, (n, d) = simd.splat(block, cancellation_threshold), columns.shape
    for i in range(len(rows)):
        values = simd.get_pointer(block, i * block.shape[1])
        norm = simd.splat(block, row_norms[i])
        point = simd.get_pointer(rows, i * d)
        for offset in range(0, n, lanes):
            norm_sums = norm + simd.load(norms, offset)
            squares = norm_sums + simd.load(values, offset)
            simd.store(values, offset, simd.sqrt(squares) if has_root else squares)
            cancelled = simd.pack_mask(squares < threshold * norm_sums)
            while cancelled:
                j = offset + simd.count_trailing_zeros(cancelled)
                cancelled &= cancelled - 1
                if j < n:
                    square = _compute_squared_distance(point, simd.get_pointer(columns, j * d), d)
                    values[j] = np.sqrt(square) if has_root else square


@inline
def _compute_squared_distance(x: Any, y: Any, d: int) -> float:
    lanes = simd.count_lanes(x)
    vectorized_length = d - d % (2 * lanes)
    sums = simd.sum_to_float64(simd.splat(x, 0.0))
    for k in range(0, vectorized_length, 2 * lanes):
        a = simd.load(x, k) - simd.load(y, k)
        b = simd.load(x, k + lanes) - simd.load(y, k + lanes)
        sums = sums + simd.sum_to_float64(a * a + b * b)
    total: float = simd.lane_sum(sums)
    for k in range(vectorized_length, d):
        total += np.float64(x[k] - y[k]) ** 2
    return total
