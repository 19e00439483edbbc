"""Each row's sums over the clusters of several clusterings, and the means from them.

Clusters are numbered consecutively across clusterings. The sums have a row for each cluster.
"""

from typing import Any

import numpy as np

from gpubound.kernels.numba import shuffles, simd
from gpubound.kernels.numba.jit import apply_weight, inline, kernel
from gpubound.kernels.numba.layout import allocate_aligned


def sum_clusters(
    block: np.ndarray, column_codes: np.ndarray, weights: np.ndarray | None, count: int
) -> np.ndarray:
    """Sum by ``column_codes``: a cluster for each column and clustering, or ``count`` for none."""
    lanes = simd.VECTOR_BYTES // block.itemsize
    transposed = allocate_aligned((lanes, lanes), block.dtype)
    running_sums = allocate_aligned((count + 1, lanes), "float64")
    sums = np.empty((count, len(block)))
    _sum_clusters(block, column_codes, weights, transposed, running_sums, sums)
    return sums


@kernel
def _sum_clusters(
    block: Any, column_codes: Any, weights: Any, transposed: Any, running_sums: Any, sums: Any
) -> None:
    # Each lane takes one row, so that a column joins its cluster's sum as a whole vector.
    (n, count), lanes, width = column_codes.shape, simd.count_lanes(block), block.shape[1]
    columns, totals = simd.get_pointer(transposed, 0), simd.get_pointer(running_sums, 0)
    for top in range(0, len(block), lanes):
        height = min(lanes, len(block) - top)
        running_sums[:] = 0
        for left in range(0, n, lanes):
            corner = simd.get_pointer(block, top * width + left)
            shuffles.copy_transposed(corner, width, height, columns, lanes)
            for j in range(min(lanes, n - left)):
                column = apply_weight(
                    simd.cast_to_float64(simd.load(columns, j * lanes)), weights, left + j
                )
                clusters = simd.get_pointer(column_codes, (left + j) * count)
                _add_at(totals, clusters[0] * lanes, column)  # most calls have no others
                for k in range(1, count):
                    _add_at(totals, clusters[k] * lanes, column)
        for cluster in range(len(sums)):
            for i in range(height):
                sums[cluster, top + i] = running_sums[cluster, i]


@inline
def _add_at(totals: Any, offset: int, column: Any) -> None:
    simd.store(totals, offset, simd.load_like(totals, offset, column) + column)


@kernel
def find_means(
    sums: Any,
    first: int,
    cluster_offsets: Any,
    cluster_weights: Any,
    row_codes: Any,
    other_weights: Any,
) -> Any:
    """Return a, b and the neighbour by row and clustering. ``sums`` starts at cluster ``first``."""
    height, count = row_codes.shape
    means = np.zeros((count, 3, height))
    for k in range(count):
        own_codes, a, b, nearest = row_codes[:, k].copy(), means[k, 0], means[k, 1], means[k, 2]
        b[:] = np.inf
        for cluster in range(
            max(first, cluster_offsets[k]), min(first + len(sums), cluster_offsets[k + 1])
        ):
            cluster_sums, inverse_weight = sums[cluster - first], 1 / cluster_weights[cluster]
            for i in range(height):
                is_nearer = (own_codes[i] != cluster) & (cluster_sums[i] * inverse_weight < b[i])
                a[i] = cluster_sums[i] if own_codes[i] == cluster else a[i]
                b[i] = cluster_sums[i] * inverse_weight if is_nearer else b[i]
                nearest[i] = cluster - cluster_offsets[k] if is_nearer else nearest[i]
        for i in range(height):
            a[i] /= other_weights[i, k]
    return means.transpose(2, 0, 1)
