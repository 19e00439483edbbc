"""The `Implementation` by Numba's kernels. Importing this module imports Numba."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpubound.engine import Accumulator, RowReducer, Settings, Tile, UpperTriangle
from gpubound.kernels.formulas import bins
from gpubound.kernels.formulas.tolerances import ROUNDING_MARGIN
from gpubound.kernels.numba import (
    clusters,
    coordinates,
    differences,
    summaries,
    symmetric_tiles,
    tile_sums,
)
from gpubound.kernels.numba.layout import STRIDE
from gpubound.kernels.numba.search import find_min_quotients
from gpubound.kernels.numba.sorted_rows import compute_sorted_bounds
from gpubound.reductions.accumulators import sorting
from gpubound.reductions.accumulators.cluster_pairs import TileSummer
from gpubound.reductions.accumulators.clusterings import Clusterings, MeanFinder
from gpubound.reductions.accumulators.coordinates import CoordinateKernel
from gpubound.reductions.implementations import array_api
from gpubound.reductions.sources.base import BufferedSource, DistanceSource
from gpubound.reductions.sources.external import ExternalSource
from gpubound.reductions.sources.numba import DenseSource, PaddedMatrixSource, SparseSource
from gpubound.validation.preparation.prepared import PreparedInput, PreparedMatrix, PreparedPoints

MAX_SEARCHES = 16


def open_source(prepared: PreparedPoints | PreparedMatrix) -> DistanceSource[Any]:
    if isinstance(prepared, PreparedMatrix):
        return PaddedMatrixSource(prepared)
    if not prepared.metric.reductions:
        return ExternalSource(prepared)
    return SparseSource(prepared) if prepared.is_sparse else DenseSource(prepared)


def sum_clusters(
    source: DistanceSource[Any], clusterings: Clusterings, may_fuse: bool
) -> RowReducer:
    codes, weights = clusterings.codes.astype(np.int32), clusterings.weights
    count = clusterings.cluster_count

    def sum_tile(tile: Tile) -> np.ndarray:
        tile_weights = None if weights is None else weights[tile.columns]
        return clusters.sum_clusters(tile.values, codes[tile.columns], tile_weights, count).T

    return RowReducer(sum_tile, (count,), bytes_per_row=8 * count)


def make_mean_finder(prepared: PreparedInput, clusterings: Clusterings) -> MeanFinder:
    codes, other_weights = clusterings.select_rows(prepared)
    tables = clusterings.offsets, clusterings.cluster_weights

    def find_means(sums: np.ndarray, rows: slice, first: int = 0) -> Any:
        by_cluster = np.ascontiguousarray(sums.T)
        return clusters.find_means(by_cluster, first, *tables, codes[rows], other_weights[rows])

    return find_means


class _TriangleMeans(Accumulator[np.ndarray]):
    """Sums become means as each cluster ends, so memory does not grow with the cluster count."""

    shape = (2,)

    def __init__(self, source: BufferedSource, clusterings: Clusterings) -> None:
        weights = None if clusterings.weights is None else clusterings.cast_weights(source.dtype)
        sizes, self._dtype = clusterings.items[0].sizes, source.dtype
        self._segments = symmetric_tiles.make_segments(sizes, clusterings.cluster_weights, weights)
        self._totals = symmetric_tiles.allocate_state(source.n_rows)
        self._other_weights, self._thread = clusterings.other_weights[:, 0], threading.local()

    def initialize(self, rows: slice) -> np.ndarray:
        thread, state = self._thread, symmetric_tiles.allocate_state(rows.stop - rows.start)
        if not hasattr(thread, "column_state"):
            thread.column_state = symmetric_tiles.allocate_state(len(self._other_weights))
            thread.buffer = symmetric_tiles.allocate_transpose_buffer(self._dtype)
        thread.column_state[:, rows.stop :] = state[:, :1]
        return state

    def accumulate(self, state: np.ndarray, tile: Tile) -> np.ndarray:
        corner = tile.rows.start, tile.columns.start, tile.columns.stop
        buffers = state, self._thread.column_state, self._thread.buffer
        symmetric_tiles.accumulate_tile(tile.values, *corner, self._segments, *buffers)
        return state

    def finalize(self, state: np.ndarray, rows: slice) -> np.ndarray:
        states = self._totals, state, self._thread.column_state
        symmetric_tiles.merge_panel(*states, rows.start, rows.stop, self._segments)
        own_sums, nearest = self._totals[[symmetric_tiles.OWN, symmetric_tiles.NEAREST], rows]
        return np.stack([own_sums / self._other_weights[rows], nearest], axis=1)


def reduce_triangle(
    source: BufferedSource, clusterings: Clusterings, to_means: bool, settings: Settings
) -> Any:
    if not to_means:
        return None
    schedule = UpperTriangle(
        panel_rows=source.max_tile_rows,
        tile_width=source.tile_width,
        alignment=STRIDE,
        min_threaded_work=0,
    )
    return schedule.run(source, {"": _TriangleMeans(source, clusterings)}, settings, "silhouette")[
        ""
    ]


def make_tile_summer(source: DenseSource, clusterings: Clusterings) -> TileSummer:
    weights = np.pad(clusterings.cast_weights(source.dtype), (0, STRIDE))
    max_size, reduction = (
        int(clusterings.items[0].sizes.max()),
        source.prepared.metric.reductions[0],
    )

    def sum_tile(tile: Tile, start: int, is_mirrored: bool) -> np.ndarray:
        rows, left, right = tile.rows, tile.columns.start, tile.columns.stop
        length = right - start if is_mirrored else rows.stop - rows.start
        sums = np.zeros(length + STRIDE)
        arguments = start, is_mirrored, weights, sums
        if source.can_fuse:
            sum_block = differences.compile_sum_kernel(reduction)
            block = differences.allocate_sum_block(source.dtype)
            sum_block(source.read_rows(rows), source.panels, block, right, arguments)
        else:
            tile_sums.sum_tile(tile.values, 0, left, right, arguments)
        return sums[:length]

    # A tile that is written must fit in the cache. A fused one must outlast the calls around it.
    pair_count = 2**23 if source.can_fuse else 2**18
    panel_rows = 240 * min(32, max(1, pair_count // 240 // max_size))
    return TileSummer(sum_tile, panel_rows, True, source.alignment, source.can_fuse)


def should_use_centroids(points: PreparedPoints, cluster_count: int) -> bool:
    min_size = (
        array_api.CENTROID_MIN_SIZE if points.is_sparse else array_api.CENTROID_MIN_SIZE_TUNED
    )
    return points.shape[1] >= cluster_count * min_size


def should_use_sorting(points: PreparedPoints, cluster_count: int) -> bool:
    # The sort costs as much as 16 clusters.
    return points.shape[0] >= (cluster_count + 16) * array_api.SORTING_MIN_SIZE_CPU


COORDINATE_KERNEL = CoordinateKernel(
    lambda _, ordered, weights, first: coordinates.sum_along_coordinates(*ordered, weights, first),
    make_mean_finder,
    group_size=coordinates.GROUP,
    is_compiled=True,
)


def search_bounds(
    source: DistanceSource[Any], rank_ranges: Sequence[tuple[int, int]]
) -> RowReducer:
    n, diagonal = source.n_columns, source.prepared.diagonal_indices
    ranks = np.array(rank_ranges, np.float64)

    def search_tile(tile: Tile) -> Any:
        quotients = find_min_quotients(tile.values, n, diagonal[tile.rows], ranks)
        return sorting.convert_to_bounds(source, quotients)

    return RowReducer(search_tile, (len(ranks),), bytes_per_value=1 + (source.dtype == "float64"))


def bound_sizes(source: DistanceSource[Any], sizes: np.ndarray) -> RowReducer:
    n, ranks, margin = (
        source.n_columns,
        (sizes - 1).astype(np.uint32),
        ROUNDING_MARGIN[source.dtype],
    )

    def sort_tile(tile: Tile) -> Any:
        return compute_sorted_bounds(np.sort(tile.values[:, :n]), ranks, margin)

    return RowReducer(sort_tile, (len(sizes),), bytes_per_value=16)


class _RowStatistics(RowReducer):
    """Merges the results of `summaries.find_statistics` for the tiles of a row."""

    def accumulate(self, state: np.ndarray | None, tile: Tile) -> np.ndarray:
        merged: np.ndarray = self.function(tile)
        if state is not None:
            smallest = np.hstack([merged[:, :3], state[:, :3]])
            merged[:, :2] = np.sort(np.hstack([merged[:, :2], state[:, :2]]))[:, :2]
            merged[:, 3] = np.maximum(merged[:, 3], state[:, 3])
            merged[:, 4] += state[:, 4]
            threshold = np.maximum(
                merged[:, 1:2], merged[:, 4:] * bins.MIN_EDGE / tile.columns.stop
            )
            merged[:, 2] = np.where(smallest > threshold, smallest, merged[:, 3:4]).min(axis=1)
        return merged


def summarize_rows(source: DistanceSource[Any], settings: Settings) -> RowReducer:
    n, statistics = source.n_columns, None
    dtype = bins.get_summary_dtype(source.dtype, n)

    def scan_tile(tile: Tile) -> Any:
        return summaries.find_statistics(tile.values, tile.columns.stop - tile.columns.start)

    if getattr(
        source.prepared, "is_streamed", False
    ):  # the bins depend on the whole row, so it is read twice
        scan = {"": _RowStatistics(scan_tile, (5,), bytes_per_row=128)}
        statistics, dtype = source.row_schedule.run(source, scan, settings, "range")[""], "float64"

    def summarize_tile(tile: Tile) -> np.ndarray:
        known = None if statistics is None else statistics[tile.rows]
        width = tile.columns.stop - tile.columns.start
        result = summaries.summarize_rows(tile.values, width, n, known, dtype)
        if tile.columns.start:  # the results of the tiles are added
            result[:, : bins.HEADER_LENGTH] = 0
        return result

    return RowReducer(summarize_tile, (bins.SUMMARY_LENGTH,), dtype, 0, 24 * bins.SUMMARY_LENGTH)
