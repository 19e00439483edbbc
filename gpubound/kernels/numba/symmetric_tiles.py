"""Sums over clusters from tiles that serve both their rows and their columns.

The points are sorted by cluster. A point's distances arrive in that order, so it needs no sum for
each cluster, only a state of four numbers. A state covers the points from some start onwards.
"""

from typing import Any, NamedTuple

import numpy as np

from gpubound.kernels.numba import shuffles, simd
from gpubound.kernels.numba.jit import apply_weight, inline, kernel
from gpubound.kernels.numba.layout import allocate_aligned, get_padded_length

# The rows of a state: the sum over the current cluster; over the cluster that holds the
# start, once ended; and of the later clusters, the sum over its own and the minimum other mean.
OPEN, FIRST, OWN, NEAREST = range(4)


class ClusterSegments(NamedTuple):
    """The positions and weights of the clusters."""

    codes: np.ndarray  # in float64 and padded, to be compared as vectors
    ends: np.ndarray
    inverse_weights: np.ndarray  # one over each cluster's weight
    weights: np.ndarray | None  # of the points, in the type of the tiles


def make_segments(
    sizes: np.ndarray, cluster_weights: np.ndarray, weights: np.ndarray | None
) -> ClusterSegments:
    codes = np.zeros(get_padded_length(int(sizes.sum())) + get_padded_length(1))
    codes[: sizes.sum()] = np.repeat(np.arange(len(sizes)), sizes)
    return ClusterSegments(codes, np.cumsum(sizes), 1 / cluster_weights, weights)


def allocate_state(points: int) -> np.ndarray:
    state = allocate_aligned((4, get_padded_length(points)), "float64")
    state[NEAREST] = np.inf
    return state


def allocate_transpose_buffer(dtype: str) -> np.ndarray:
    return allocate_aligned((simd.VECTOR_BYTES // np.dtype(dtype).itemsize,) * 2, dtype)


@kernel
def accumulate_tile(
    tile: Any,
    top: int,
    left: int,
    right: int,
    segments: ClusterSegments,
    row_state: Any,
    column_state: Any,
    transpose_buffer: Any,
) -> None:
    """Add a tile to ``row_state`` and ``column_state``, which covers all columns.

    Both start at ``top``. The tiles of a row panel arrive from left to right.
    """
    lanes = simd.count_lanes(tile)
    width = tile.shape[1]
    transposed = simd.get_pointer(transpose_buffer, 0)
    clusters = (
        simd.get_pointer(segments.codes, 0),
        simd.get_pointer(segments.ends, 0),
        simd.get_pointer(segments.inverse_weights, 0),
        segments.weights,
    )
    first = segments.codes[top]
    for row in range(0, len(tile), lanes):
        i, height = top + row, min(lanes, len(tile) - row)
        for j in range(left, right, lanes):
            corner = simd.get_pointer(tile, row * width + j - left)
            state = simd.get_pointer(column_state, j), column_state.shape[1], j
            _accumulate_range(corner, width, i, i + height, clusters, first, state)
            shuffles.copy_transposed(corner, width, height, transposed, lanes)
            start, state = max(j, top), (simd.get_pointer(row_state, row), row_state.shape[1], i)
            values = simd.get_pointer(transposed, (start - j) * lanes)
            _accumulate_range(values, lanes, start, min(j + lanes, right), clusters, first, state)


@inline
def _accumulate_range(
    values: Any, step: int, start: int, stop: int, clusters: Any, first: float, state: Any
) -> None:
    """Add a vector of points' distances to the points from ``start`` to ``stop``."""
    (codes, ends, inverse_weights, weights) = clusters
    (state_ptr, length, owner_index) = state
    point = start
    while point < stop:
        cluster = codes[point]
        end, subtotal = ends[np.int64(cluster)], simd.splat(values, 0.0)
        if end >= stop and stop - point == simd.count_lanes(values):  # the usual case, unrolled
            for k in range(simd.count_lanes(values)):
                subtotal = subtotal + apply_weight(
                    simd.load(values, (point - start + k) * step), weights, point + k
                )
        else:
            for k in range(point - start, min(end, stop) - start):
                subtotal = subtotal + apply_weight(simd.load(values, k * step), weights, start + k)
        total = simd.cast_to_float64(subtotal) + simd.load_like(state_ptr, OPEN * length, subtotal)
        if end <= stop:
            if cluster == first:
                simd.store(state_ptr, FIRST * length, total)
            else:
                is_own = simd.load_like(codes, owner_index, subtotal) == cluster
                own_sum = simd.where(
                    is_own, total, simd.load_like(state_ptr, OWN * length, subtotal)
                )
                mean = simd.where(is_own, np.inf, total * inverse_weights[np.int64(cluster)])
                nearest = simd.minimum(mean, simd.load_like(state_ptr, NEAREST * length, subtotal))
                simd.store(state_ptr, OWN * length, own_sum)
                simd.store(state_ptr, NEAREST * length, nearest)
            total = total * 0.0
        simd.store(state_ptr, OPEN * length, total)
        point = end


@kernel
def merge_panel(
    totals: Any, row_state: Any, column_state: Any, top: int, bottom: int, segments: ClusterSegments
) -> None:
    """Add a row panel's states to those that cover all the points above it."""
    cluster = np.int64(segments.codes[top])
    for j in range(top, segments.ends[-1]):
        panel_state, offset = (row_state, j - top) if j < bottom else (column_state, j)
        if j < bottom or segments.ends[cluster] <= bottom:
            total, totals[OPEN, j] = totals[OPEN, j] + panel_state[FIRST, offset], 0.0
            if segments.codes[j] == cluster:
                totals[OWN, j] = total
            else:
                totals[NEAREST, j] = min(
                    totals[NEAREST, j], total * segments.inverse_weights[cluster]
                )
        totals[OPEN, j] += panel_state[OPEN, offset]
        totals[OWN, j] += panel_state[OWN, offset]
        totals[NEAREST, j] = min(totals[NEAREST, j], panel_state[NEAREST, offset])
