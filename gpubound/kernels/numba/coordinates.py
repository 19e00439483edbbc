"""Sums of absolute differences along sorted coordinates, with one cluster in each lane."""

from typing import Any

import numpy as np

from gpubound.kernels.numba import simd
from gpubound.kernels.numba.jit import apply_weight, kernel
from gpubound.kernels.numba.layout import allocate_aligned

GROUP = simd.VECTOR_BYTES // 8


def sum_along_coordinates(
    values: np.ndarray,
    clusters: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray | None,
    first: int,
) -> np.ndarray:
    """Return each point's sums over GROUP clusters from ``first``, for row-sorted ``values``."""
    sums = allocate_aligned((values.shape[1], GROUP), "float64")
    _scan_coordinates(
        values, clusters, points, weights, np.arange(first, first + GROUP, dtype=np.float64), sums
    )
    return sums


@kernel
def _scan_coordinates(
    values: Any, clusters: Any, points: Any, weights: Any, cluster_ids: Any, sums: Any
) -> None:
    totals = simd.get_pointer(sums, 0)
    lane_clusters = simd.load(simd.get_pointer(cluster_ids, 0), 0)
    lanes, zero, n = simd.count_lanes(sums), simd.splat(sums, 0.0), values.shape[1]
    for feature in range(len(values)):
        for start, stop, step in ((0, n, 1), (n - 1, -1, -1)):
            cumulative_weight, total, previous = zero, zero, np.float64(values[feature, start])
            for index in range(start, stop, step):
                value = np.float64(values[feature, index])
                offset = points[feature, index] * lanes
                total = total + cumulative_weight * abs(value - previous)
                simd.store(totals, offset, simd.load(totals, offset) + total)
                weight = apply_weight(1.0, weights, points[feature, index])
                cumulative_weight = cumulative_weight + simd.where(
                    lane_clusters == clusters[feature, index], weight, zero
                )
                previous = value
