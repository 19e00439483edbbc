"""The one adapter for distances that SciPy, or the caller's own function, computes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpubound.metrics.table import METRICS, Metric

# SciPy has these reductions compiled, which serves inputs that are too small to wait for Numba.
COMPILED_IN_SCIPY = {
    metric.reductions: metric.name for metric in METRICS if metric.is_compiled_in_scipy
}


def get_pairwise_function(metric: Metric) -> Callable[[Any, Any], Any]:
    """Return a function from two dense arrays of rows to distances, in the reductions' units."""
    if function := metric.function:
        return lambda X, Y: [[function(x, y, **metric.bound_keywords) for y in Y] for x in X]
    if metric.pairwise:
        return functools.partial(metric.pairwise, **metric.bound_keywords)
    from scipy.spatial.distance import cdist, pdist, squareform

    name = COMPILED_IN_SCIPY.get(metric.reductions, metric.name).replace("manhattan", "cityblock")

    def compute_with_scipy(X: np.ndarray, Y: np.ndarray) -> Any:
        is_square = X is Y
        X, Y = (points != 0 if metric.accepts_booleans else points for points in (X, Y))
        if is_square:
            distances = squareform(pdist(X, name, **metric.bound_keywords), checks=False)
        else:
            distances = cdist(X, Y, name, **metric.bound_keywords)
        # SciPy's Hamming distance is a fraction, where the reduction's is a count.
        is_count = metric.reductions and name == "hamming"
        return np.rint(distances * X.shape[1]) if is_count else distances

    return compute_with_scipy
