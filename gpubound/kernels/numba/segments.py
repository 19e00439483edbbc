"""What is known of a segment of a row's sorted order, without sorting it. See docs/method.md.

A rank is a number of nearest neighbours: one less than the size of a cluster.
"""

from typing import NamedTuple

import numpy as np

from gpubound.kernels.formulas import quotient
from gpubound.kernels.numba.jit import compile_scalar_formula, inline

_MAX_LINEAR_COUNT = 128  # of values that are assumed to be evenly spaced
compute_attained_quotient = compile_scalar_formula(quotient.compute_attained_quotient)
_sum_between = compile_scalar_formula(quotient.sum_between)
_compute_segment_lower_bound = compile_scalar_formula(quotient.compute_segment_lower_bound)


class Row(NamedTuple):
    other_count: float  # how many values it has
    first: float  # the ranks to search
    last: float
    sum_error: float


class Breakpoint(NamedTuple):
    """A rank, with the sum of the values up to it and the sum of those beyond it."""

    rank: float
    prefix_sum: float
    suffix_sum: float


class Segment(NamedTuple):
    """The values between two breakpoints, which are the row's values in (above, high]."""

    left: Breakpoint
    right: Breakpoint
    above: float
    low: float  # none is below this
    high: float


class Quantile(NamedTuple):
    rank: float
    value: float


@inline
def estimate_median(segment: Segment) -> Quantile:
    """Estimate the median of a segment by its mean."""
    count = segment.right.rank - segment.left.rank
    mean = _sum_between(segment.left, segment.right) / count
    return Quantile(segment.left.rank + count / 2, mean)


@inline
def assess_segment(row: Row, segment: Segment) -> tuple[float, float]:
    """Return a lower bound on the quotients inside a segment, and the best rank to probe."""
    left, right, _, low, high = segment
    lower_bound, target_rank = _compute_segment_lower_bound(row, left, right, low, high)
    first, last = max(left.rank + 1, row.first), min(right.rank - 1, row.last)

    # The minimum quotient tends to lie at an end of the allowed ranks.
    holds_first, holds_last = left.rank < row.first, right.rank > row.last + 1
    if holds_first and not holds_last and row.first > 3:
        target_rank = first
    elif holds_last and not holds_first and target_rank > left.rank + (last - left.rank) / 2:
        target_rank = last
    return lower_bound, target_rank


@inline
def estimate_threshold(
    row: Row, segment: Segment, rank: float, quantile_estimate: Quantile
) -> float:
    """Estimate the value at ``rank``. A poor estimate costs time, never accuracy.

    Distances are roughly log-normal. The remaining curvature on that scale is fitted by the ratio
    of linear functions through the segment's ends and ``quantile_estimate``.
    """
    left, right, _, low, high = segment
    below, beyond = rank - left.rank, right.rank - rank
    if below + beyond < _MAX_LINEAR_COUNT:
        return low + (high - low) * (below + 0.5) / (below + beyond + 1)

    start = _compute_normal_score(row, left.rank)
    score_range = _compute_normal_score(row, right.rank) - start
    x = (_compute_normal_score(row, rank) - start) / score_range
    hint_x = (_compute_normal_score(row, quantile_estimate.rank) - start) / score_range
    base = low if low > 0 else high / 16
    growth = np.log(high / base)
    hint_y = np.log(quantile_estimate.value / base) / growth
    curvature = hint_y * (1 - hint_x) / (hint_x * (1 - hint_y))
    if not 0 < curvature < np.inf:
        curvature = 1.0
    return base * np.exp(growth * curvature * x / (curvature * x + 1 - x))


@inline
def _compute_normal_score(row: Row, rank: float) -> float:
    """Return Pólya's approximation of the normal quantile, up to a factor."""
    fraction = (rank + 0.5) / (row.other_count + 1)
    return np.copysign(np.sqrt(abs(np.log(4 * fraction * (1 - fraction)))), fraction - 0.5)
