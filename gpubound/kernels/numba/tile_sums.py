"""Weighted sums of a tile whose columns all belong to one cluster."""

from typing import Any

from gpubound.kernels.numba import simd
from gpubound.kernels.numba.jit import kernel

_PARTIAL_LENGTH = 16  # vectors that are summed in their own precision, before they join a float64


@kernel
def sum_tile(block: Any, top: int, left: int, right: int, arguments: Any) -> None:
    """Add each row's sum to ``sums``, which starts at the panel's first row and is padded.

    ``block`` starts at row ``top`` of the panel and at column ``left``; it may be modified. Columns
    before ``start`` are skipped. If ``is_mirrored``, the panel's rows are the points from ``start``
    on: the sums then begin at the block's diagonal, and later columns receive their own sums.
    """
    start, is_mirrored, weights, sums = arguments
    (height, stride), lanes, zero = block.shape, simd.count_lanes(block), simd.splat(block, 0.0)
    padded_width = -(-(right - left) // lanes) * lanes
    first = min(max(0, start + top * is_mirrored - left), padded_width)
    column_weights = simd.get_pointer(weights, left)
    for i in range(height):
        row, total = simd.get_pointer(block, i * stride), simd.sum_to_float64(zero)
        for j in range(first):
            row[j] = 0
        for j in range(right - left, padded_width):
            row[j] = 0
        for chunk in range(0, padded_width, _PARTIAL_LENGTH * lanes):
            partial = zero
            for j in range(chunk, min(chunk + _PARTIAL_LENGTH * lanes, padded_width), lanes):
                partial = partial + simd.load(row, j) * simd.load(column_weights, j)
            total = total + simd.sum_to_float64(partial)
        sums[top + i] += simd.lane_sum(total)
    if not is_mirrored:
        return
    values, totals = simd.get_pointer(block, 0), simd.get_pointer(sums, left - start)
    first = min(max(0, start + top + height - left), padded_width)
    aligned = -(-first // lanes) * lanes
    for j in range(first, aligned):
        for i in range(height):
            totals[j] += values[i * stride + j] * weights[start + top + i]
    for j in range(aligned, padded_width, lanes):
        column_total = simd.load_like(totals, j, zero)
        for chunk in range(0, height, _PARTIAL_LENGTH):
            partial = zero
            for i in range(chunk, min(chunk + _PARTIAL_LENGTH, height)):
                partial = partial + simd.load(values, i * stride + j) * weights[start + top + i]
            column_total = column_total + simd.cast_to_float64(partial)
        simd.store(totals, j, column_total)
