"""The minimum quotient of each row, by branch and bound and without sorting. See docs/method.md.

One program takes one row. Its open segments are a table in registers, one vector for each field,
and each pass splits those with the smallest lower bounds at several thresholds at once.
"""

import triton
import triton.language as tl

from gpubound.backends import Array, CudaBackend
from gpubound.kernels.formulas import quotient
from gpubound.kernels.formulas.tolerances import SUM_ERROR
from gpubound.kernels.triton import probes
from gpubound.kernels.triton.functions import compile_formula
from gpubound.kernels.triton.launch import kernel

UNCONVERGED = -1.0
_PROBES = tl.constexpr(8)  # thresholds in a pass, whose arithmetic then takes as long as reading
_SLOTS = tl.constexpr(32)
_MAX_PASSES = tl.constexpr(24)
_GATHER_RATIO = tl.constexpr(16)  # gather the open values once the row is this many times longer
_MIN_GATHER_LENGTH = tl.constexpr(2048)  # a shorter row is read in one step anyway
_UNCONVERGED = tl.constexpr(UNCONVERGED)

_compute_attained_quotient = compile_formula(quotient.compute_attained_quotient)
_compute_segment_lower_bound = compile_formula(quotient.compute_segment_lower_bound)
_sum_between = compile_formula(quotient.sum_between)


def find_min_quotients(
    backend: CudaBackend, block: Array, n: int, diagonal_indices: Array, ranks: Array, dtype: str
) -> Array:
    """Return each row's minimum quotient between each pair of ranks, at most 1.

    ``block`` is C-ordered. A row whose quotient is nearly flat may exceed _SLOTS or _MAX_PASSES,
    and then gets UNCONVERGED.
    """
    height, width = block.shape
    lanes = probes.LANES.value
    capacity = 2 * n // (_GATHER_RATIO.value * lanes) + 4  # twice a lane's mean count
    scratch = backend.empty((height, capacity * lanes), dtype)
    min_quotients = backend.empty((height, ranks.shape[0]), "float64")
    arguments = (block, width, n, diagonal_indices, ranks, ranks.shape[0], scratch, capacity)
    _search_rows(backend, height, *arguments, min_quotients, SUM_ERROR=SUM_ERROR[dtype])
    return min_quotients


@kernel(probes.WARPS)
def _search_rows(
    block: tl.tensor,
    width: tl.tensor,
    n: tl.tensor,
    diagonal_indices: tl.tensor,
    ranks: tl.tensor,
    search_count: tl.tensor,
    scratch: tl.tensor,
    capacity: tl.tensor,
    min_quotients: tl.tensor,
    SUM_ERROR: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64)
    values, lane_counts = block + i * width, probes.count_lane_values(n)
    nearest, second, farthest, total = probes.summarize_row(
        values, n, tl.load(diagonal_indices + i)
    )
    zero, k = tl.zeros_like(total), 0
    while k < search_count:
        best, other_count = zero + 1, zero + (n - 1)
        if nearest < farthest:
            # The summary has determined ranks 1 and 2, and one of them is often the best.
            first, last = tl.load(ranks + 2 * k), tl.load(ranks + 2 * k + 1)
            row = (other_count, zero + first, zero + last, zero + SUM_ERROR)
            best = tl.minimum(
                best, _compute_attained_quotient(row, (zero + 1, nearest, total - nearest))
            )
            two = (zero + 2, nearest + second, total - nearest - second)
            best = tl.minimum(best, _compute_attained_quotient(row, two))

            row = (other_count, tl.maximum(row[1], 3.0), row[2], row[3])
            passed = tl.where(nearest < second, nearest, zero)
            start = ((nearest < second).to(tl.float64), passed, total - passed, second)
            end = (other_count, total, zero, farthest)
            row_scratch = scratch + i * capacity * probes.LANES
            best = _search_segments(
                row, start, end, best, values, lane_counts, row_scratch, capacity.to(tl.int32)
            )
        tl.store(min_quotients + i * search_count + k, best)
        k += 1


@triton.jit
def _search_segments(
    row: tl.tuple,
    start: tl.tuple,
    end: tl.tuple,
    best: tl.tensor,
    values: tl.tensor,
    lane_counts: tl.tensor,
    row_scratch: tl.tensor,
    capacity: tl.tensor,
) -> tl.tensor:
    """Search from ``start``, a breakpoint and a minimum value, to ``end``, one and a maximum."""
    zeros = tl.zeros((_SLOTS,), tl.float64)
    starts = (zeros + start[0], zeros + start[1], zeros + start[2], zeros + start[3])
    ends = (zeros + end[0], zeros + end[1], zeros + end[2], zeros + end[3])
    lower_bounds, best = _assess_segments(row, starts, ends, tl.arange(0, _SLOTS) == 0, best)
    outside = (end[0], end[2], end[2])  # the last rank of the values, and the sums on either side
    gather_below = tl.where(row[0] >= _MIN_GATHER_LENGTH, row[0] / _GATHER_RATIO, 0.0)
    passes, open_count = 0, tl.sum((lower_bounds < best).to(tl.int32))
    while (open_count > 0) & (open_count <= _SLOTS - _PROBES) & (passes < _MAX_PASSES):
        is_open = lower_bounds < best
        lowest_rank = tl.min(tl.where(is_open, starts[0], row[0]))
        highest_rank = tl.max(tl.where(is_open, ends[0], 0.0))
        if highest_rank - lowest_rank < gather_below:
            is_lowest = is_open & (starts[0] == lowest_rank)
            is_highest = is_open & (ends[0] == highest_rank)
            low, high = _select_field(starts[3], is_lowest), _select_field(ends[3], is_highest)
            gathered_counts = probes.gather_values(
                values, lane_counts, low, high, row_scratch, capacity
            )
            gather_below = (highest_rank - lowest_rank) / _GATHER_RATIO
            if tl.max(gathered_counts) <= capacity:
                outside = (
                    highest_rank,
                    _select_field(starts[1], is_lowest),
                    _select_field(ends[2], is_highest),
                )
                values = row_scratch
                lane_counts = gathered_counts
                gather_below = tl.zeros_like(gather_below)

        parents = _choose_parents(lower_bounds, open_count)
        thresholds = _choose_thresholds(starts, ends, parents, values.dtype.element_ty)
        count, prefix_sum, suffix_sum, below, beyond = probes.probe_values(
            values, lane_counts, thresholds
        )
        rank = outside[0] - count
        prefix_sum = outside[1] + prefix_sum
        suffix_sum = outside[2] + suffix_sum
        best = tl.minimum(
            best, tl.min(_compute_attained_quotient(row, (rank, prefix_sum, suffix_sum)))
        )
        starts, ends, in_use = _split_segments(
            starts,
            ends,
            is_open,
            parents,
            (rank, prefix_sum, suffix_sum, beyond),
            (rank, prefix_sum, suffix_sum, below),
        )
        lower_bounds, best = _assess_segments(row, starts, ends, in_use, best)
        passes, open_count = passes + 1, tl.sum((lower_bounds < best).to(tl.int32))
    return tl.where(open_count > 0, _UNCONVERGED, best)


@triton.jit
def _assess_segments(
    row: tl.tuple, starts: tl.tuple, ends: tl.tuple, in_use: tl.tensor, best: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return each slot's lower bound, and ``best``, which a segment of equal values may lower."""
    lower_bounds, _ = _compute_segment_lower_bound(row, starts, ends, starts[3], ends[3])
    lower_bounds = tl.where(in_use, tl.maximum(lower_bounds, 0.0), 1.0)
    return lower_bounds, tl.minimum(best, tl.min(tl.where(starts[3] >= ends[3], lower_bounds, 1.0)))


@triton.jit
def _choose_parents(lower_bounds: tl.tensor, open_count: tl.tensor) -> tl.tensor:
    """Assign the probes to the slots with the smallest lower bounds. Siblings are adjacent."""
    slot = tl.arange(0, _SLOTS)
    own_bounds, other_bounds = lower_bounds[:, None], lower_bounds[None, :]
    ahead = (other_bounds < own_bounds) | (
        (other_bounds == own_bounds) & (slot[None, :] < slot[:, None])
    )
    slot_rank = tl.sum(ahead.to(tl.int32), 1)
    target_rank = tl.arange(0, _PROBES) * tl.minimum(open_count, _PROBES) // _PROBES
    return tl.sum(tl.where(target_rank[:, None] == slot_rank[None, :], slot[None, :], 0), 1)


@triton.jit
def _choose_thresholds(
    starts: tl.tuple, ends: tl.tuple, parents: tl.tensor, dtype: tl.constexpr
) -> tl.tensor:
    """Return thresholds that increase among siblings, half on each side of the segment's mean."""
    probe_index = tl.arange(0, _PROBES)
    is_sibling = parents[:, None] == parents[None, :]
    sibling_index = tl.sum(
        (is_sibling & (probe_index[None, :] < probe_index[:, None])).to(tl.int32), 1
    )
    fraction = (sibling_index + 1).to(tl.float64) / (tl.sum(is_sibling.to(tl.int32), 1) + 1)

    means = _sum_between(starts, ends) / (ends[0] - starts[0])
    low, high = tl.gather(starts[3], parents, 0), tl.gather(ends[3], parents, 0)
    mean = tl.minimum(tl.maximum(tl.gather(means, parents, 0), low), high)
    up, down = fraction * (mean - low), (1 - fraction) * (high - mean)
    thresholds = (low + (high - low) * (up / (up + down))).to(dtype)
    return tl.where(thresholds < high, thresholds, low.to(dtype))


@triton.jit
def _split_segments(
    starts: tl.tuple,
    ends: tl.tuple,
    is_open: tl.tensor,
    parents: tl.tensor,
    split_starts: tl.tuple,
    split_ends: tl.tuple,
) -> tuple[tl.tuple, tl.tuple, tl.tensor]:
    """End each parent at its first breakpoint, and start a segment at each one in a free slot."""
    slot, probe_index = tl.arange(0, _SLOTS), tl.arange(0, _PROBES)
    following = tl.minimum(probe_index + 1, _PROBES - 1)
    has_sibling = (probe_index < following) & (tl.gather(parents, following, 0) == parents)
    first_child = tl.min(
        tl.where(slot[:, None] == parents[None, :], probe_index[None, :], _PROBES), 1
    )
    is_parent = first_child < _PROBES
    free_index = tl.cumsum((~is_open).to(tl.int32), 0) - 1
    is_new = ~is_open & (free_index < _PROBES)
    first_child, free_index = tl.where(is_parent, first_child, 0), tl.where(is_new, free_index, 0)

    new_starts: tl.tuple = ()
    new_ends: tl.tuple = ()
    for k in tl.static_range(4):
        new_starts += (tl.where(is_new, tl.gather(split_starts[k], free_index, 0), starts[k]),)
        inherited = tl.gather(ends[k], parents, 0)
        child_end = tl.where(has_sibling, tl.gather(split_ends[k], following, 0), inherited)
        end = tl.where(is_parent, tl.gather(split_ends[k], first_child, 0), ends[k])
        new_ends += (tl.where(is_new, tl.gather(child_end, free_index, 0), end),)
    return new_starts, new_ends, is_open | is_new


@triton.jit
def _select_field(field: tl.tensor, is_selected: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(is_selected, field, 0.0))
