"""The `Implementation` on the array API: the reference, which runs on every backend."""

import math
from typing import Any

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import sum_segments
from gpubound.engine import Consumer, RowReducer, Settings, Tile
from gpubound.engine.schedules import split_range
from gpubound.metrics.external import COMPILED_IN_SCIPY
from gpubound.reductions.accumulators import sorting, summaries
from gpubound.reductions.accumulators.cluster_pairs import TileSummer
from gpubound.reductions.accumulators.clusterings import MEAN_BYTES, Clusterings, MeanFinder
from gpubound.reductions.accumulators.coordinates import CoordinateKernel, SortedCoordinates
from gpubound.reductions.sources.array_api import DifferenceSource, ProductSource
from gpubound.reductions.sources.base import DistanceSource, FeatureSource, MatrixSource
from gpubound.reductions.sources.external import ExternalSource
from gpubound.validation.preparation.prepared import PreparedInput, PreparedMatrix, PreparedPoints

MAX_SEARCHES = 0
# A shortcut is faster than visiting every pair if clusters average at least this many points.
CENTROID_MIN_SIZE, CENTROID_MIN_SIZE_TUNED = 4, 16
SORTING_MIN_SIZE, SORTING_MIN_SIZE_CPU = 16, 70  # on the CPU, even SciPy's pairs are compiled
_MAX_TRIANGLE_SUMS = 2**21
_MAX_DIFFERENCE_FEATURES = 3  # up to here differences are faster than a product and its repair
_MIN_SCIPY_WORK = 2**15  # coordinates compared; fewer are not worth importing SciPy

search_bounds, bound_sizes = sorting.search_bounds, sorting.bound_sizes
summarize_rows = summaries.summarize_rows


def open_source(prepared: PreparedPoints | PreparedMatrix) -> DistanceSource[Any]:
    if isinstance(prepared, PreparedMatrix):
        return MatrixSource(prepared)
    metric, d = prepared.metric, prepared.columns.shape[1]
    is_large = prepared.backend.name == "numpy" and math.prod(prepared.shape) * d > _MIN_SCIPY_WORK
    if not metric.reductions or (is_large and metric.reductions in COMPILED_IN_SCIPY):
        return ExternalSource(prepared)
    is_product = metric.is_quadratic and d > _MAX_DIFFERENCE_FEATURES
    return ProductSource(prepared) if is_product else DifferenceSource(prepared)


def sum_clusters(
    source: DistanceSource[Any], clusterings: Clusterings, may_fuse: bool
) -> RowReducer:
    backend, xp = source.backend, source.backend.xp
    weights = None if clusterings.weights is None else backend.from_host(clusterings.weights)
    orders = [None if c.is_sorted else backend.from_host(c.members) for c in clusterings.items]

    def sum_tile(tile: Tile) -> Array:
        values, sums = tile.values if weights is None else tile.values * weights, []
        for members, clusters in zip(orders, clusterings.items, strict=True):
            ordered = values if members is None else xp.take(values, members, axis=1)
            sums.append(sum_segments(backend, ordered, clusters.sizes, 1))
        return xp.concat(sums, axis=1) if len(sums) > 1 else sums[0]

    count = clusterings.cluster_count
    return RowReducer(sum_tile, (count,), bytes_per_value=24, bytes_per_row=MEAN_BYTES * count)


def make_mean_finder(prepared: PreparedInput, clusterings: Clusterings) -> MeanFinder:
    backend, xp, offsets = prepared.backend, prepared.backend.xp, clusterings.offsets.tolist()
    cluster_weights = backend.from_host(clusterings.cluster_weights)
    codes, other_weights = clusterings.select_rows(prepared)

    def find_means(sums: Array, rows: slice, first: int = 0) -> Array:
        means = backend.empty((sums.shape[0], len(offsets) - 1, 3), "float64")
        for k in range(len(offsets) - 1):
            start, stop = max(offsets[k], first), min(offsets[k + 1], first + sums.shape[1])
            part = sums[:, start - first : stop - first]
            is_own = codes[rows, k : k + 1] == backend.arange(start, stop)
            others = xp.where(is_own, math.inf, part / cluster_weights[start:stop])
            nearest = xp.argmin(others, axis=1)
            means[:, k, 0] = backend.sum_rows(xp.where(is_own, part, 0.0)) / other_weights[rows, k]
            means[:, k, 1] = backend.take_from_rows(others, nearest[:, None])[:, 0]
            means[:, k, 2] = backend.cast(nearest + (start - offsets[k]), "float64")
        return means

    return find_means


def reduce_triangle(
    source: FeatureSource, clusterings: Clusterings, to_means: bool, settings: Settings
) -> Array | None:
    n, backend, count = source.n_rows, source.backend, clusterings.cluster_count
    if backend.name != "numpy" or n <= ((schedule := source.triangle_schedule).panel_rows or n):
        return None  # the extra calls would cost more than half the pairs
    if settings.memory_limit or n * count > _MAX_TRIANGLE_SUMS:
        return None
    sums, codes, weights = np.zeros((n, count)), clusterings.codes[:, 0], clusterings.weights

    def sum_tile(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        rows, values, height = tile.rows, tile.values, tile.rows.stop - tile.rows.start
        below, local_codes = values[:, height:], codes[tile.columns] - codes[rows.start]
        if weights is not None:
            values, below = values * weights[tile.columns], below * weights[rows, None]
        row_sums = sum_segments(backend, values, np.bincount(local_codes), 1)
        return row_sums, sum_segments(backend, below, np.bincount(local_codes[:height]), 0)

    def add_sums(panel_sums: tuple[np.ndarray, np.ndarray], rows: slice) -> None:
        (row_sums, column_sums), first = panel_sums, codes[rows.start]
        sums[rows, first:] += row_sums
        sums[rows.stop :, first : first + len(column_sums)] += column_sums.T

    schedule.run(
        source, {"": Consumer(sum_tile, add_sums, bytes_per_value=24)}, settings, "silhouette"
    )
    if not to_means:
        return sums
    find_means = make_mean_finder(source.prepared, clusterings)
    panels = split_range(slice(0, n), backend.block_values // count)
    return np.concatenate([find_means(sums[rows], rows)[:, 0, :2] for rows in panels])


def make_tile_summer(source: FeatureSource, clusterings: Clusterings) -> TileSummer:
    backend, max_size = source.backend, int(clusterings.items[0].sizes.max())
    weights = None if clusterings.weights is None else backend.from_host(clusterings.weights)

    def sum_tile(tile: Tile, start: int, is_mirrored: bool) -> Array:
        values, (height, width) = tile.values, tile.values.shape
        weighted = values if weights is None else values * weights[tile.columns]
        row_sums = sum_segments(backend, weighted, np.array([width]), 1)[:, 0]
        if not is_mirrored or width == height:
            return row_sums
        below = values[:, height:]
        below = below if weights is None else below * weights[tile.rows][:, None]
        return backend.xp.concat(
            [row_sums, sum_segments(backend, below, np.array([height]), 0)[0, :]]
        )

    panel_rows = max(64, 2 * backend.block_values // max_size)
    return TileSummer(sum_tile, panel_rows, can_mirror=True, bytes_per_value=24)


def should_use_centroids(points: PreparedPoints, cluster_count: int) -> bool:
    return points.shape[1] >= cluster_count * CENTROID_MIN_SIZE


def should_use_sorting(points: PreparedPoints, cluster_count: int) -> bool:
    min_size = SORTING_MIN_SIZE_CPU if points.backend.name == "numpy" else SORTING_MIN_SIZE
    return points.shape[0] >= cluster_count * min_size


def _sum_along_coordinates(
    backend: Backend, coordinates: SortedCoordinates, weights: Array, first: int
) -> Array:
    xp, (values, codes, positions) = backend.xp, coordinates
    gaps = backend.cast(values[:, 1:], "float64") - values[:, :-1]
    members = backend.cast(codes == first, "float64")
    if weights is not None:  # in the sorted order of each coordinate
        weights = backend.make_contiguous(xp.broadcast_to(weights, positions.shape))
        members *= backend.take_from_rows(weights, backend.invert_orders(positions))
    before = backend.compute_prefix_sums(members[:, :-1])
    after = backend.compute_prefix_sums(xp.flip(members[:, 1:], axis=1))
    sums = xp.zeros_like(members)
    sums[:, 1:] = backend.compute_prefix_sums(before * gaps)
    sums[:, :-1] += xp.flip(backend.compute_prefix_sums(after * xp.flip(gaps, axis=1)), axis=1)
    return xp.sum(backend.take_from_rows(sums, positions), axis=0)[:, None]


COORDINATE_KERNEL = CoordinateKernel(_sum_along_coordinates, make_mean_finder)
