"""Passes over one row of distances, by one program.

The values are distributed round-robin to LANES lanes, one for each thread, with ``lane_counts`` in
each. A masked value reads as 0, like the point's distance to itself, and so changes no sum.
"""

import triton
import triton.language as tl

from gpubound.kernels.triton.functions import (
    add_to_sum,
    finish_sum,
    select_max,
    select_min,
    start_sum,
)

WARPS = 4
LANES = tl.constexpr(32 * WARPS)
_UNROLL = tl.constexpr(16)  # values that are summed plainly before they join a running sum


@triton.jit
def count_lane_values(n: tl.tensor) -> tl.tensor:
    """Return how many values each lane has, of a row of n."""
    return (n.to(tl.int32) + (LANES - 1) - tl.arange(0, LANES)) // LANES


@triton.jit
def summarize_row(
    values: tl.tensor, n: tl.tensor, diagonal_index: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Return the minimum, second minimum, maximum and total, excluding ``diagonal_index``."""
    lane, max_value = tl.arange(0, LANES), tl.zeros((LANES,), values.dtype.element_ty)
    running = start_sum(max_value)
    min_value, second = max_value + float("inf"), max_value + float("inf")
    diagonal_step = tl.where(lane == diagonal_index % LANES, diagonal_index // LANES, -1).to(
        tl.int32
    )
    # The result of `count_lane_values` is live so long that it is spilled, so it is not used here.
    step, values_ptr, remaining = 0, values + lane, n.to(tl.int32) - lane
    while step * LANES < n:
        partial_sum = tl.zeros_like(max_value)
        for k in tl.static_range(_UNROLL):
            present = ((step + k) * LANES < remaining) & (step + k != diagonal_step)
            value = tl.load(values_ptr + k * LANES, present, 0.0)
            partial_sum += value
            max_value = select_max(max_value, value)
            value = tl.where(present, value, float("inf"))
            second = select_min(second, select_max(min_value, value))
            min_value = select_min(min_value, value)
        running = add_to_sum(running, partial_sum)
        step += _UNROLL
        values_ptr += _UNROLL * LANES

    lowest = tl.min(min_value)
    min_lane = tl.min(tl.where(min_value == lowest, lane, LANES))
    second_min = tl.min(tl.where(lane == min_lane, second, min_value))
    highest, total = tl.max(max_value), tl.sum(finish_sum(running))
    return lowest.to(tl.float64), second_min.to(tl.float64), highest.to(tl.float64), total


@triton.jit
def find_next_value(values: tl.tensor, n: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    """Return the minimum of the values above ``threshold``, or infinity."""
    lane, cut = tl.arange(0, LANES), threshold.to(values.dtype.element_ty)
    min_value = tl.full((LANES,), float("inf"), values.dtype.element_ty)
    start, length = 0, n.to(tl.int32)
    while start < length:
        for k in tl.static_range(_UNROLL):
            column = start + k * LANES + lane
            value = tl.load(values + column, column < length, 0.0)
            min_value = tl.where(value > cut, select_min(min_value, value), min_value)
        start += _UNROLL * LANES
    return tl.min(min_value).to(tl.float64)


@triton.jit
def probe_values(
    values: tl.tensor, lane_counts: tl.tensor, thresholds: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Return, by threshold, the count above it, and on each side the sum and the nearest value.

    Both sums are computed, since either would cancel if it were subtracted from the total.
    """
    cut, lane_counts = thresholds[:, None], lane_counts[None, :]
    below = tl.zeros((thresholds.shape[0], LANES), thresholds.dtype)
    beyond = below + float("inf")
    count = below.to(tl.float32)  # exact for a lane, and adds on a less busy unit than an integer
    prefix_sum, suffix_sum = start_sum(below), start_sum(below)
    step, steps, values_ptr = 0, tl.max(lane_counts), values + tl.arange(0, LANES)[None, :]
    while step < steps:
        sum_below, sum_above = tl.zeros_like(below), tl.zeros_like(below)
        for k in tl.static_range(_UNROLL):
            value = tl.load(values_ptr + k * LANES, step + k < lane_counts, 0.0)
            above = value > cut
            count = tl.where(above, count + 1, count)
            sum_below = tl.where(above, sum_below, sum_below + value)
            sum_above = tl.where(above, sum_above + value, sum_above)
            below = tl.where(above, below, select_max(below, value))
            beyond = tl.where(above, select_min(beyond, value), beyond)
        prefix_sum = add_to_sum(prefix_sum, sum_below)
        suffix_sum = add_to_sum(suffix_sum, sum_above)
        step += _UNROLL
        values_ptr += _UNROLL * LANES
    below, beyond = tl.max(below, 1).to(tl.float64), tl.min(beyond, 1).to(tl.float64)
    prefix_sums, suffix_sums = tl.sum(finish_sum(prefix_sum), 1), tl.sum(finish_sum(suffix_sum), 1)
    return tl.sum(count.to(tl.int32), 1).to(tl.float64), prefix_sums, suffix_sums, below, beyond


@triton.jit
def gather_values(
    values: tl.tensor,
    lane_counts: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    target: tl.tensor,
    capacity: tl.tensor,
) -> tl.tensor:
    """Copy the values from ``low`` to ``high``, each within its lane, and count each lane's.

    A count above ``capacity`` means that the lane's copy is incomplete.
    """
    lane, gathered_counts = tl.arange(0, LANES), tl.zeros_like(lane_counts)
    low, high = low.to(values.dtype.element_ty), high.to(values.dtype.element_ty)
    step, steps, values_ptr = 0, tl.max(lane_counts), values + lane
    while step < steps:
        loaded: tl.tuple = ()
        for k in tl.static_range(_UNROLL):  # all loads are issued before the first store
            loaded += (tl.load(values_ptr + k * LANES, step + k < lane_counts, 0.0),)
        for k in tl.static_range(_UNROLL):
            value = loaded[k]
            is_selected = (value > 0) & (low <= value) & (value <= high)
            tl.store(
                target + (gathered_counts * LANES + lane),
                value,
                is_selected & (gathered_counts < capacity),
            )
            gathered_counts += is_selected.to(tl.int32)
        step += _UNROLL
        values_ptr += _UNROLL * LANES
    tl.debug_barrier()
    return gathered_counts
