"""The minimum quotient of each row, by branch and bound and without sorting. See docs/method.md."""

from typing import Any, NamedTuple

import numpy as np

from gpubound.kernels.formulas.tolerances import SUM_ERROR
from gpubound.kernels.numba import probes, simd
from gpubound.kernels.numba.jit import inline, kernel
from gpubound.kernels.numba.layout import STRIDE, allocate_aligned
from gpubound.kernels.numba.segments import (
    Breakpoint,
    Quantile,
    Row,
    Segment,
    assess_segment,
    compute_attained_quotient,
    estimate_median,
    estimate_threshold,
)

# Gathering costs about two probes, so a segment must be this many times shorter than its buffer.
_GATHER_RATIO = 8
_WINDOW = 16  # the newest segments to choose from; a row with more open ones goes depth first


class CandidateBuffer(NamedTuple):
    """The values that a probe reads: the row, or those gathered from between two breakpoints."""

    values: Any
    length: int
    left: Breakpoint
    right: Breakpoint


class SearchNode(NamedTuple):
    """A segment that may hold a lower quotient than the best so far."""

    lower_bound: float
    target_rank: float
    segment: Segment
    buffer: CandidateBuffer
    quantile_estimate: Quantile


class Incumbent(NamedTuple):
    """The minimum quotient so far."""

    quotient: float
    rank: float  # -1 if it is not known


def find_min_quotients(
    block: np.ndarray, n: int, diagonal_indices: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Return each row's minimum quotient between each pair of ranks, at most 1.

    ``block`` is padded. It is fastest if each range of ranks lies within the previous one.
    """
    scratch = allocate_aligned((2 * n,), block.dtype)
    min_quotients = np.empty((len(diagonal_indices), len(ends)))
    _search_rows(
        block, n, diagonal_indices, ends, SUM_ERROR[block.dtype.name], scratch, min_quotients
    )
    return min_quotients


@kernel
def _search_rows(
    block: Any,
    n: int,
    diagonal_indices: Any,
    ends: Any,
    sum_error: float,
    scratch: Any,
    min_quotients: Any,
) -> None:
    other_count, needs_second = n - 1.0, False
    for k in range(len(ends)):
        needs_second |= ends[k, 0] <= 2
    for i in range(len(diagonal_indices)):
        values = simd.get_pointer(block, i * block.shape[1])
        length = probes.pad_row(values, n)
        values[diagonal_indices[i]] = np.nan
        if needs_second:
            nearest, second, farthest, total = probes.summarize_row(values, length, True)
        else:
            nearest, second, farthest, total = probes.summarize_row(values, length, False)

        # The summary has determined ranks 1 and 2, and one of them is often the best.
        one = Breakpoint(1.0, nearest, total - nearest)
        two = Breakpoint(2.0, nearest + second, total - nearest - second)
        start, end = Breakpoint(0.0, 0.0, total), Breakpoint(other_count, total, 0.0)
        if nearest < second:
            root_segment = Segment(one, end, nearest, second, farthest)
        else:
            root_segment = Segment(start, end, -1.0, nearest, farthest)
        best, searched = Incumbent(1.0, -1.0), (0.0, 0.0)
        for k in range(len(ends)):
            first, last = ends[k, 0], ends[k, 1]
            is_known = searched[0] <= first <= best.rank <= last <= searched[1]
            if nearest < farthest and not is_known:
                row, searched = Row(other_count, first, last, sum_error), (first, last)
                best = _update_best(Incumbent(1.0, -1.0), compute_attained_quotient(row, one), 1.0)
                best = _update_best(best, compute_attained_quotient(row, two), 2.0)
                row = Row(other_count, max(3.0, first), last, sum_error)
                best = _search_segments(
                    row, root_segment, CandidateBuffer(values, length, start, end), best, scratch
                )
            min_quotients[i, k] = best.quotient
        values[diagonal_indices[i]] = 0


@inline
def _update_best(best: Incumbent, quotient: float, rank: float) -> Incumbent:
    return Incumbent(quotient, rank) if quotient < best.quotient else best


@inline
def _search_segments(
    row: Row, root_segment: Segment, buffer: CandidateBuffer, best: Incumbent, scratch: Any
) -> Incumbent:
    """Split the segments with the smallest lower bounds until none is below the best quotient."""
    # The first ``pending_count`` entries are valid. Popping from a list would reallocate it.
    pending = [_make_node(row, root_segment, buffer, estimate_median(root_segment))] * _WINDOW
    pending_count = 1
    used = 0
    while pending_count and best.quotient > 0:
        lowest = pending_count - 1
        for index in range(max(0, pending_count - _WINDOW), pending_count - 1):
            if pending[index].lower_bound < pending[lowest].lower_bound:
                lowest = index
        node = pending[lowest]
        buffer, (left, right, above, low, high) = node.buffer, node.segment
        if node.lower_bound >= best.quotient or low == high:
            best = _update_best(best, node.lower_bound, -1.0)
            pending_count -= 1
            pending[lowest] = pending[pending_count]
            continue

        count, free_scratch = right.rank - left.rank, simd.get_pointer(scratch, used)
        may_gather = buffer.length > 2 * STRIDE and used + count + STRIDE <= len(scratch)
        if may_gather and count * _GATHER_RATIO <= buffer.length:
            length = probes.gather_values(buffer.values, buffer.length, above, high, free_scratch)
            buffer, used = CandidateBuffer(free_scratch, length, left, right), used + length
        else:
            threshold, pivot, lower_buffer, upper_buffer, taken = _split_segment(
                row, node, may_gather, free_scratch
            )
            used += taken
            if left.rank < pivot.rank < right.rank:
                best = _update_best(best, compute_attained_quotient(row, pivot), pivot.rank)
                if pending_count == len(pending):
                    pending.append(node)
                lower = Segment(left, pivot, above, low, threshold)
                upper = Segment(pivot, right, threshold, threshold, high)
                pending[lowest] = _make_node(row, lower, lower_buffer, Quantile(right.rank, high))
                pending[pending_count] = _make_node(
                    row, upper, upper_buffer, Quantile(left.rank, low)
                )
                pending_count += 1
                continue

        # The buffer is new, or the probe missed. With exact ends, the next probe must split it.
        low, high = probes.find_extremes(buffer.values, buffer.length, above, high)
        segment = Segment(left, right, above, low, high)
        pending[lowest] = _make_node(row, segment, buffer, estimate_median(segment))
    return best


@inline
def _make_node(
    row: Row, segment: Segment, buffer: CandidateBuffer, quantile_estimate: Quantile
) -> SearchNode:
    lower_bound, target_rank = assess_segment(row, segment)
    return SearchNode(lower_bound, target_rank, segment, buffer, quantile_estimate)


@inline
def _split_segment(row: Row, node: SearchNode, may_gather: bool, free_scratch: Any) -> Any:
    """Return a threshold, its breakpoint, the buffers below and above, and the scratch used."""
    _, target_rank, segment, buffer, quantile_estimate = node
    left, right, above, low, high = segment
    is_low = target_rank - left.rank < right.rank - target_rank
    near = min(target_rank - left.rank, right.rank - target_rank)
    # A short end that is likely to need more probes is gathered in place of the first one.
    should_gather_end = (
        may_gather
        and (near + STRIDE) * 1.5 * _GATHER_RATIO < buffer.length
        and near * 4 < right.rank - left.rank
        and (target_rank == row.first or not is_low)
    )
    if should_gather_end or near * 16 < right.rank - left.rank:
        # keeps the target rank in the short end
        overshoot = near / 2 + (24 if should_gather_end else 1)
        target_rank += overshoot if is_low else -overshoot
    threshold: float = np.float64(
        simd.cast_to_element(
            buffer.values, estimate_threshold(row, segment, target_rank, quantile_estimate)
        )
    )
    if not low <= threshold < high:
        threshold = low

    if not should_gather_end:
        is_prefix_smaller = (
            left.prefix_sum + 2 * (target_rank - left.rank) * threshold < left.suffix_sum
        )
        return (
            threshold,
            _compute_breakpoint(buffer, buffer, threshold, is_prefix_smaller),
            buffer,
            buffer,
            0,
        )
    ends = (above, threshold) if is_low else (threshold, high)
    length = probes.gather_values(buffer.values, buffer.length, ends[0], ends[1], free_scratch)
    end = CandidateBuffer(free_scratch, length, left, right)
    pivot = _compute_breakpoint(
        end if is_low else buffer, buffer if is_low else end, threshold, is_low
    )
    if is_low:
        return (
            threshold,
            pivot,
            CandidateBuffer(free_scratch, length, left, pivot),
            buffer,
            length,
        )
    return (threshold, pivot, buffer, CandidateBuffer(free_scratch, length, pivot, right), length)


@inline
def _compute_breakpoint(
    below: CandidateBuffer, beyond: CandidateBuffer, threshold: float, prefix_first: bool
) -> Breakpoint:
    """Probe one side of a threshold, and the other too if taking it from the total would cancel."""
    total, prefix_sum, suffix_sum = below.left.prefix_sum + below.left.suffix_sum, -1.0, -1.0
    while True:
        if prefix_first:
            count, partial_sum = probes.probe_values(below.values, below.length, threshold, False)
            rank, prefix_sum = below.left.rank + count, below.left.prefix_sum + partial_sum
            if suffix_sum < 0 and prefix_sum <= 0.75 * total:
                suffix_sum = total - prefix_sum
        else:
            count, partial_sum = probes.probe_values(beyond.values, beyond.length, threshold, True)
            rank, suffix_sum = beyond.right.rank - count, beyond.right.suffix_sum + partial_sum
            if prefix_sum < 0 and suffix_sum <= 0.75 * total:
                prefix_sum = total - suffix_sum
        if prefix_sum >= 0 and suffix_sum >= 0:
            return Breakpoint(rank, prefix_sum, suffix_sum)
        prefix_first = not prefix_first
