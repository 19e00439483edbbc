"""Each point's best column of a profile, under a penalty on small clusters."""

from typing import Any

import numpy as np

from gpubound.kernels.numba.jit import inline, kernel

_INDEX_BITS = 16
_MIN_KEY = np.iinfo(np.int64).min
_UNIT = 2.0**42  # scores from -16 to 16 are compared as integers, whose maximum is vectorized


@kernel
def find_best_columns(
    table: Any, sign: float, ranks: Any, multiplier: float, min_ranks: Any, max_ranks: Any
) -> np.ndarray:
    """Maximize sign * table - multiplier / (rank + 1) strictly between each row's two ranks.

    ``ranks`` increase along a row, and may be one row for all. -1 means that no column is between.
    """
    columns = np.full(len(table), -1)
    for i in range(len(table)):
        if min_ranks[i] >= max_ranks[i]:
            continue
        row_ranks = ranks[min(i, len(ranks) - 1)]
        first, stop = (
            _count_below(row_ranks, min_ranks[i], True),
            _count_below(row_ranks, max_ranks[i], False),
        )
        if first < stop:
            values, window = table[i, first:stop], row_ranks[first:stop]
            min_penalty = min(multiplier / (window[0] + 1), multiplier / (window[-1] + 1))
            best = _MIN_KEY
            for j in range(len(values)):
                score = sign * values[j] - min(multiplier / (window[j] + 1) - min_penalty, 8.0)
                best = max(best, (_round_to_integer(score * _UNIT) << _INDEX_BITS) + j)
            columns[i] = first + (best & ((1 << _INDEX_BITS) - 1))
    return columns


@inline
def _round_to_integer(value: float) -> int:
    """Round a value of magnitude under 2 ** 51. A cast to int64 is not vectorized under AVX2."""
    offset = np.float64(3 * 2.0**51)
    return int(np.float64(value + offset).view(np.int64) - offset.view(np.int64))


@inline
def _count_below(ordered: Any, value: float, is_inclusive: bool) -> int:
    """`np.searchsorted` would import Numba's compiler when this kernel is loaded from the cache."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        is_below = ordered[middle] <= value if is_inclusive else ordered[middle] < value
        low, high = (middle + 1, high) if is_below else (low, middle)
    return low
