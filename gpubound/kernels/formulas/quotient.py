"""A point's quotient, and its lower bounds between two ranks. docs/method.md derives them."""

from typing import Any

from numpy import floor, maximum, minimum, where


def compute_quotient(rank: Any, prefix_sum: Any, suffix_sum: Any, other_count: Any) -> Any:
    """Divide the mean of a point's ``rank`` smallest distances by the mean of the rest.

    ``prefix_sum`` and ``suffix_sum`` are the two sums, and ``other_count`` counts all the
    distances.
    """
    return (prefix_sum * (other_count - rank)) / (suffix_sum * rank)


def compute_bound(quotient: Any, margin: Any) -> Any:
    """Return 1 - quotient, erring upward. A NaN quotient is 0/0, and gives 0."""
    return where(quotient < 1, 1 - quotient * (1 - margin), 0.0)


def compute_attained_quotient(row: Any, split: Any) -> Any:
    """Return the quotient at a breakpoint, or 1 if its rank is not allowed.

    ``row`` is (other count, first allowed rank, last allowed rank, sum error). A breakpoint is
    (rank, prefix sum, suffix sum).
    """
    other_count, first, last, _ = row
    rank, prefix_sum, suffix_sum = split
    return where(
        (first <= rank) & (rank <= last),
        compute_quotient(rank, prefix_sum, suffix_sum, other_count),
        1.0,
    )


def sum_between(left: Any, right: Any) -> Any:
    """Sum the values between two breakpoints, from their prefix or suffix sums, the smaller."""
    return where(right[1] < left[2], right[1] - left[1], left[2] - right[2])


def compute_segment_lower_bound(row: Any, left: Any, right: Any, low: Any, high: Any) -> Any:
    """Return a lower bound on the quotients between two breakpoints, and the rank that has it.

    The values between them range from ``low`` to ``high``. The prefix sum lies above the tangents
    at both breakpoints, and along a tangent the quotient is minimal at an end. If all the values
    are equal the bound is exact. If no rank is allowed it is 1.
    """
    first, last = maximum(left[0] + 1, row[1]), minimum(right[0] - 1, row[2])
    shortfall = (right[0] - left[0]) * high - sum_between(left, right)
    crossing = where(low < high, floor(left[0] + shortfall / (high - low)), last)
    before = minimum(maximum(crossing, first), last)
    after = minimum(maximum(crossing + 1, first), last)

    tangents = (left, right, low, high, crossing)
    lowest = _select_minimum(
        _evaluate_tangent(row, tangents, first), _evaluate_tangent(row, tangents, before)
    )
    lowest = _select_minimum(lowest, _evaluate_tangent(row, tangents, after))
    lower_bound, rank = _select_minimum(lowest, _evaluate_tangent(row, tangents, last))
    return where(first <= last, lower_bound, 1.0), rank


def _evaluate_tangent(row: Any, tangents: Any, rank: Any) -> Any:
    left, right, low, high, crossing = tangents
    gained, lost = (rank - left[0]) * low, (right[0] - rank) * high
    is_past = rank > crossing
    # A sum computed by subtraction allows for the rounding error of its operands.
    prefix_sum = where(is_past, right[1] - lost - lost * row[3], left[1] + gained)
    suffix_sum = where(is_past | (low >= high), right[2] + lost, left[2] - gained + gained * row[3])
    return compute_quotient(rank, prefix_sum, suffix_sum, row[0]), rank


def _select_minimum(a: Any, b: Any) -> Any:
    return where(b[0] < a[0], b[0], a[0]), where(b[0] < a[0], b[1], a[1])
