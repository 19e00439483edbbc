"""Vectorised passes over a row of distances, whose length is a multiple of STRIDE.

NaN marks an element to skip: padding, or the point's distance to itself.
"""

from typing import Any

import numpy as np

from gpubound.kernels.numba import shuffles, simd
from gpubound.kernels.numba.jit import inline
from gpubound.kernels.numba.layout import STRIDE

_PARTIAL_SUM_LENGTH = (
    32  # vectors summed in their own precision, by four sums, before they join one in float64
)


@inline
def summarize_row(values: Any, length: int, find_second: bool) -> tuple[float, float, float, float]:
    """Return the minimum, the second minimum (if ``find_second``), the maximum and the total."""
    lanes = simd.count_lanes(values)
    zero = simd.splat(values, 0.0)
    infinity = simd.splat(values, np.inf)
    min_value, second, max_value, total = infinity, infinity, zero, simd.sum_to_float64(zero)
    for start in range(0, length, _PARTIAL_SUM_LENGTH * lanes // 2):
        even = odd = zero
        for offset in range(
            start, min(start + _PARTIAL_SUM_LENGTH * lanes // 2, length), 2 * lanes
        ):
            a, b = simd.load(values, offset), simd.load(values, offset + lanes)
            second = simd.minimum(simd.maximum(min_value, a), second)
            min_value = simd.minimum(a, min_value)
            second = simd.minimum(simd.maximum(min_value, b), second)
            min_value = simd.minimum(b, min_value)
            a, b = simd.maximum(a, zero), simd.maximum(b, zero)
            max_value = simd.maximum(simd.maximum(a, b), max_value)
            even, odd = even + a, odd + b
        total = total + simd.sum_to_float64(even + odd)

    lowest = simd.lane_min(min_value)
    holds_lowest = min_value <= simd.splat(values, lowest)
    tied = simd.lane_sum(simd.mask_to_integers(holds_lowest)) > 1
    second_min = (
        lowest
        if tied or not find_second
        else simd.lane_min(simd.where(holds_lowest, second, min_value))
    )
    return (
        np.float64(lowest),
        np.float64(second_min),
        np.float64(simd.lane_max(max_value)),
        simd.lane_sum(total),
    )


@inline
def probe_values(values: Any, length: int, threshold: float, upper: bool) -> tuple[int, float]:
    """Count and sum the values at or below ``threshold``, or above it if ``upper``."""
    lanes = simd.count_lanes(values)
    zero = simd.splat(values, 0.0)
    cutoff = simd.splat(values, threshold)
    count, total = simd.mask_to_integers(zero < zero), simd.sum_to_float64(zero)
    for start in range(0, length, _PARTIAL_SUM_LENGTH * lanes):
        s0 = s1 = s2 = s3 = zero
        for offset in range(start, min(start + _PARTIAL_SUM_LENGTH * lanes, length), 4 * lanes):
            s0, count = _add_selected(s0, count, simd.load(values, offset), cutoff, upper, zero)
            s1, count = _add_selected(
                s1, count, simd.load(values, offset + lanes), cutoff, upper, zero
            )
            s2, count = _add_selected(
                s2, count, simd.load(values, offset + 2 * lanes), cutoff, upper, zero
            )
            s3, count = _add_selected(
                s3, count, simd.load(values, offset + 3 * lanes), cutoff, upper, zero
            )
        total = total + simd.sum_to_float64((s0 + s1) + (s2 + s3))
    return simd.lane_sum(count), simd.lane_sum(total)


@inline
def _add_selected(total: Any, count: Any, vector: Any, cutoff: Any, upper: bool, zero: Any) -> Any:
    is_selected = cutoff < vector if upper else vector <= cutoff
    return total + simd.where(is_selected, vector, zero), count + simd.mask_to_integers(is_selected)


@inline
def find_extremes(values: Any, length: int, above: float, high: float) -> tuple[float, float]:
    """Return the minimum and the maximum of the values in (above, high]."""
    lower, upper = simd.splat(values, above), simd.splat(values, high)
    min_value, max_value = upper, lower
    for offset in range(0, length, simd.count_lanes(values)):
        vector = simd.load(values, offset)
        min_value = simd.minimum(simd.where(lower < vector, vector, upper), min_value)
        max_value = simd.maximum(simd.where(vector <= upper, vector, lower), max_value)
    return np.float64(simd.lane_min(min_value)), np.float64(simd.lane_max(max_value))


@inline
def gather_values(values: Any, length: int, above: float, high: float, target: Any) -> int:
    """Copy the values in (above, high] to ``target``, pad them, and return the padded length."""
    lanes = simd.count_lanes(values)
    lower = simd.splat(values, above)
    upper = simd.splat(values, high)
    count = 0
    for start in range(0, length, 4 * lanes):
        for step in range(4):
            vector = simd.load(values, start + step * lanes)
            count = shuffles.append_where(
                target, count, vector, (lower < vector) & (vector <= upper)
            )
    return pad_row(target, count)


@inline
def pad_row(values: Any, count: int) -> int:
    """Fill with NaN up to the next multiple of STRIDE, and return that."""
    length = -(-count // STRIDE) * STRIDE
    for offset in range(count, length):
        values[offset] = np.nan
    return length
