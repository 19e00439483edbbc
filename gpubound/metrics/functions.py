"""Metrics that are not coordinate reductions, and that other libraries compute inaccurately.

Each takes two dense float64 arrays of rows.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpubound.kernels.formulas.tolerances import CANCELLATION_THRESHOLDS
from gpubound.messages import format_rows

_CHUNK_VALUES = 2**16
_JS_CANCELLED_BELOW = 0.01  # SciPy's sum of logarithms is good to about 1e-16, before its root
_SQUARES_UNDERFLOW_BELOW = 1e-150
_EPSILON = float(np.finfo(np.float64).eps)


def compute_nan_euclidean(
    X: np.ndarray, Y: np.ndarray, missing_values: float = math.nan, squared: bool = False
) -> np.ndarray:
    """Use the coordinates that both points have, scaled up to all; NaN if there are none."""
    has_x, has_y = (
        ~np.isnan(rows) if math.isnan(missing_values) else rows != missing_values for rows in (X, Y)
    )
    centre = np.where(has_x, X, 0).sum(axis=0) / np.maximum(has_x.sum(axis=0), 1)
    x, y = np.where(has_x, X - centre, 0), np.where(has_y, Y - centre, 0)
    ones_x, ones_y = has_x.astype(np.float64), has_y.astype(np.float64)
    norms = (x * x) @ ones_y.T
    norms += ones_x @ (y * y).T
    squares: np.ndarray = (-2 * x) @ y.T
    squares += norms
    norms *= CANCELLATION_THRESHOLDS["float64", "float64"]

    def subtract_pairs(i: np.ndarray, j: np.ndarray) -> Any:
        return np.where(has_x[i] & has_y[j], X[i] - Y[j], 0)

    def compute_by_hypot(i: np.ndarray, j: np.ndarray) -> Any:
        return np.hypot.reduce(subtract_pairs(i, j), axis=1, initial=0) * np.sqrt(d / shared[i, j])

    d = X.shape[1]
    _recompute_pairs(
        squares, ~(squares >= norms), d, lambda i, j: (subtract_pairs(i, j) ** 2).sum(axis=1)
    )
    squares /= (shared := np.matmul(ones_x, ones_y.T, out=norms))
    squares *= d
    if squared:
        return squares
    distances: np.ndarray = np.sqrt(squares, out=squares)
    _recompute_pairs(distances, distances < _SQUARES_UNDERFLOW_BELOW, d, compute_by_hypot)
    return distances


def compute_jensenshannon(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    def compute_by_ratios(i: np.ndarray, j: np.ndarray) -> Any:
        p, q = (rows / rows.sum(axis=1, keepdims=True) for rows in (X[i], Y[j]))
        total = p + q
        ratio = np.abs(p - q) / np.where(total > 0, total, 1)
        ratio[ratio < 4 * _EPSILON] = 0  # proportional rows differ so much once they are normalised
        np.minimum(ratio, 1 - _EPSILON, out=ratio)
        # Both are (1 + g) log(1 + g) + (1 - g) log(1 - g), which as written cancels for small g.
        near = 2 * ratio * np.arctanh(ratio) + np.log1p(-ratio * ratio)
        far = (1 + ratio) * np.log1p(ratio) + (1 - ratio) * np.log1p(-ratio)
        return np.sqrt((total * np.where(ratio < 0.5, near, far)).sum(axis=1) / 4)

    distances: np.ndarray = cdist(X, Y, "jensenshannon")
    # SciPy gives inf where half of a probability underflows to 0.
    is_accurate = (distances >= _JS_CANCELLED_BELOW) & (distances < math.inf)
    _recompute_pairs(distances, ~is_accurate, X.shape[1], compute_by_ratios)
    return distances


def compute_haversine(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    def compute_planar(i: np.ndarray, j: np.ndarray) -> Any:
        return np.hypot(X[i, 0] - Y[j, 0], np.cos(X[i, 0]) * (X[i, 1] - Y[j, 1]))

    north, east = (np.sin((X[:, k, None] - Y[:, k]) / 2) ** 2 for k in (0, 1))
    north += np.cos(X[:, :1]) * np.cos(Y[:, 0]) * east
    angles: np.ndarray = 2 * np.arcsin(np.sqrt(np.clip(north, 0, 1)))
    _recompute_pairs(angles, angles < _SQUARES_UNDERFLOW_BELOW, 2, compute_planar)
    return angles


def check_distributions(backend: Any, sets: dict[str, Any], order: np.ndarray | None) -> None:
    for name, points in sets.items():
        if rows := format_rows(_find_rows(points < 0) | ~_find_rows(points > 0), order):
            raise ValueError(
                f"{name} is negative or all zeros in {rows}, but metric 'jensenshannon' needs "
                "counts or probabilities"
            )


def check_radians(backend: Any, sets: dict[str, Any], order: np.ndarray | None) -> None:
    for name, points in sets.items():
        if points.shape[1] != 2:
            raise ValueError(
                "metric 'haversine' needs two columns, latitude then longitude, "
                f"but {name} has {points.shape[1]}"
            )
        for k, (coordinate, limit) in enumerate(
            (("latitude", math.pi / 2), ("longitude", 2 * math.pi))
        ):
            is_out_of_range = abs(points[:, [k]]) > limit + 1e-4  # a pole may have been rounded up
            if rows := format_rows(_find_rows(is_out_of_range), order):
                raise ValueError(
                    f"{name} has a {coordinate} beyond {limit:.3f} in {rows}, but metric "
                    "'haversine' needs latitude then longitude in radians; convert degrees, as "
                    "with np.radians"
                )


def _find_rows(mask: Any) -> np.ndarray:
    """Return which rows of ``mask``, which may be sparse, have a true value."""
    return np.asarray(mask.sum(axis=1)).ravel() > 0


def _recompute_pairs(
    block: np.ndarray, mask: np.ndarray, d: int, exact: Callable[[np.ndarray, np.ndarray], Any]
) -> None:
    (i, j), step = np.nonzero(mask), max(1, _CHUNK_VALUES // d)
    for start in range(0, len(i), step):
        pairs = i[start : start + step], j[start : start + step]
        block[pairs] = exact(*pairs)
