"""Each point's upper bound at given ranks, from its sorted row."""

from typing import Any

import numpy as np

from gpubound.kernels.formulas import quotient
from gpubound.kernels.numba.jit import compile_scalar_formula, kernel

_compute_quotient = compile_scalar_formula(quotient.compute_quotient)
_compute_bound = compile_scalar_formula(quotient.compute_bound)


@kernel
def compute_sorted_bounds(sorted_rows: Any, ranks: Any, margin: float) -> np.ndarray:
    n = sorted_rows.shape[1]
    bounds = np.empty((len(sorted_rows), len(ranks)))
    prefix_sums = np.empty(n)
    suffix_sums = np.empty(n)
    for i in range(len(sorted_rows)):
        row, prefix_sum, suffix_sum = sorted_rows[i], 0.0, 0.0
        for j in range(n):  # suffix sums start at the end, since total - prefix sum cancels
            prefix_sum += row[j]
            prefix_sums[j], suffix_sums[n - 1 - j] = prefix_sum, suffix_sum
            suffix_sum += row[n - 1 - j]
        for k in range(len(ranks)):
            rank = ranks[k]
            bounds[i, k] = _compute_bound(
                _compute_quotient(float(rank), prefix_sums[rank], suffix_sums[rank], n - 1.0),
                margin,
            )
    return bounds
