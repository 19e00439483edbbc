"""The `Implementation` by Triton's kernels. Importing this module imports Triton."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Consumer, RowReducer, Settings, Tile, UpperTriangle, get_memory_budget
from gpubound.engine.memory import GPU_BUDGET
from gpubound.kernels.formulas import bins
from gpubound.kernels.triton import clusters, differences, search, summaries
from gpubound.kernels.triton.clusters import MAX_SEGMENT_LENGTH, Members, Segments
from gpubound.kernels.triton.differences import SegmentedSlice
from gpubound.reductions.accumulators import sorting
from gpubound.reductions.accumulators.cluster_pairs import TileSummer
from gpubound.reductions.accumulators.clusterings import Clusterings, MeanFinder
from gpubound.reductions.implementations import array_api
from gpubound.reductions.sources.base import DistanceSource, MatrixSource
from gpubound.reductions.sources.triton import DeviceSource
from gpubound.validation.preparation.gpu_choice import is_slow_in_float64
from gpubound.validation.preparation.prepared import PreparedMatrix, PreparedPoints

MAX_SEARCHES = 256
COORDINATE_KERNEL = array_api.COORDINATE_KERNEL
_MIN_PANELS = 16  # the square on a panel's diagonal is computed whole
_MAX_PADDING_RATIO = 1.6  # of tiles that each hold one cluster, to the points; 2 would gain nothing
_CENTROID_MIN_SIZE_SLOW_FLOAT64, _SORTING_MIN_SIZE = 128, 2500  # points for each cluster

bound_sizes = sorting.bound_sizes


def open_source(prepared: PreparedPoints | PreparedMatrix) -> DistanceSource[Any]:
    return (
        MatrixSource(prepared) if isinstance(prepared, PreparedMatrix) else DeviceSource(prepared)
    )


class _Members:
    """The members of all the clusters in one sequence on the device, cut into segments."""

    def __init__(self, source: Any, clusterings: Clusterings) -> None:
        self.backend, self.cluster_count = source.backend, clusterings.cluster_count
        sizes = np.concatenate([clustering.sizes for clustering in clusterings.items])
        self.segments = Segments(self.backend, sizes, MAX_SEGMENT_LENGTH)
        self.indices = self.backend.from_host(
            np.concatenate([c.members for c in clusterings.items])
        )
        self.weights = self.backend.from_host(clusterings.cast_weights(source.dtype))
        self.whole = slice(0, int(sizes.sum()))

    def allocate_totals(self, point_count: int) -> Array:
        xp, shape = self.backend.xp, (self.cluster_count, point_count)
        return xp.zeros(shape, dtype=xp.float64, device=self.backend.device)

    def sum_rows(self, block: Array, width: int, segments: Segments, members: slice) -> Array:
        operands = block, width, Members(self.indices, self.weights)
        return clusters.sum_member_rows(self.backend, *operands, segments, members)


def _make_segment_summer(
    source: Any, members: _Members, is_fused: bool
) -> Callable[[Tile, slice], Array]:
    """Return a function from a tile and its range of members to each segment's sum for each row."""
    backend, segments = source.backend, members.segments
    tiles = Segments(backend, np.array([source.n_rows]), differences.BLOCK_N) if is_fused else None

    def sum_segments(tile: Tile, member_slice: slice) -> Array:
        if tiles:  # the distances never leave the registers
            (reduction,), rows = source.prepared.metric.reductions, source.read_rows(tile.rows)
            x = SegmentedSlice(source.packed_columns, segments, member_slice)
            y = SegmentedSlice(rows.points, tiles, rows.indices)
            return differences.sum_segment_tiles(
                backend, reduction, members.weights, x, y, is_symmetric=False
            )[0]
        width = tile.columns.stop - tile.columns.start
        by_member = clusters.transpose_block(backend, tile.values, slice(0, width))
        return members.sum_rows(by_member, tile.rows.stop - tile.rows.start, segments, member_slice)

    return sum_segments


def sum_clusters(source: Any, clusterings: Clusterings, may_fuse: bool) -> RowReducer:
    backend, members = source.backend, _Members(source, clusterings)
    is_fused = may_fuse and isinstance(source, DeviceSource) and source.can_fuse
    sum_segments = _make_segment_summer(source, members, is_fused)

    def sum_tile(tile: Tile) -> Array:
        height, segments = tile.rows.stop - tile.rows.start, (members.segments, members.whole)
        sums = sum_segments(tile, members.whole)
        totals = members.allocate_totals(height)
        clusters.add_segment_sums(backend, sums, *segments, totals, 0)
        return totals.T

    return RowReducer(
        sum_tile,
        (members.cluster_count,),
        bytes_per_value=0 if is_fused else np.dtype(source.dtype).itemsize,
        bytes_per_row=8 * (members.segments.count + members.cluster_count),
        is_fused=is_fused,
    )


def make_mean_finder(prepared: Any, clusterings: Clusterings) -> MeanFinder:
    backend, (codes, other_weights) = prepared.backend, clusterings.select_rows(prepared)
    weights, offsets = map(backend.from_host, (clusterings.cluster_weights, clusterings.offsets))

    def find_means(sums: Array, rows: slice, first: int = 0) -> Array:
        return clusters.find_means(
            backend, sums.T, weights, offsets, codes[rows], other_weights[rows]
        )

    return find_means


def reduce_triangle(
    source: DeviceSource, clusterings: Clusterings, to_means: bool, settings: Settings
) -> Array | None:
    """Decline if the clusters are too many, or too small."""
    backend, n, sizes = source.backend, source.n_rows, clusterings.items[0].sizes
    total_bytes = 16 * n * len(sizes)  # the totals, and a panel's sums
    padded_count = differences.BLOCK_N * (-(-sizes // differences.BLOCK_N)).sum()
    if 2 * total_bytes > get_memory_budget(backend, settings, GPU_BUDGET, 2 * total_bytes):
        return None
    if source.can_fuse and padded_count > _MAX_PADDING_RATIO * n:
        return None
    members, tiles = _Members(source, clusterings), Segments(backend, sizes, differences.BLOCK_N)
    totals = members.allocate_totals(n)

    def sum_tile(tile: Tile) -> tuple[Array, Array]:
        """Return the sums for each column, and those over the later columns for each row."""
        rows, height, width = tile.rows, tile.rows.stop - tile.rows.start, n - tile.rows.start
        if source.can_fuse:
            points, (reduction,) = source.packed_columns, source.prepared.metric.reductions
            x = SegmentedSlice(points, members.segments, rows)
            y = SegmentedSlice(points, tiles, tile.columns)
            return differences.sum_segment_tiles(
                backend, reduction, members.weights, x, y, is_symmetric=True
            )
        column_sums = members.sum_rows(tile.values, width, members.segments, rows)
        if rows.stop == n:
            return column_sums, column_sums
        by_member = clusters.transpose_block(backend, tile.values, slice(height, width))
        return column_sums, members.sum_rows(by_member, height, tiles, slice(rows.stop, n))

    def add_sums(sums: tuple[Array, Array], rows: slice) -> None:
        clusters.add_segment_sums(backend, sums[0], members.segments, rows, totals, rows.start)
        clusters.add_segment_sums(backend, sums[1], tiles, slice(rows.stop, n), totals, rows.start)

    value_bytes = 1 if source.can_fuse else 1 + source.bytes_per_value
    consumer = Consumer(sum_tile, add_sums, bytes_per_value=value_bytes, is_fused=source.can_fuse)
    limit = settings.memory_limit and settings.memory_limit - total_bytes
    schedule = UpperTriangle(panel_rows=_get_triangle_rows(source))
    schedule.run(source, {"": consumer}, replace(settings, memory_limit=limit), "silhouette")
    if not to_means:
        return totals.T
    return make_mean_finder(source.prepared, clusterings)(totals.T, slice(None))[:, 0, :2]


def _get_triangle_rows(source: DeviceSource) -> int:
    return min(2 * source.preferred_rows, max(MAX_SEGMENT_LENGTH, source.n_rows // _MIN_PANELS))


def make_tile_summer(source: DeviceSource, clusterings: Clusterings) -> TileSummer:
    sum_segments = _make_segment_summer(source, _Members(source, clusterings), source.can_fuse)
    max_size, xp = int(clusterings.items[0].sizes.max()), source.backend.xp
    return TileSummer(
        lambda tile, *_: xp.sum(sum_segments(tile, tile.columns), axis=0),
        panel_rows=source.preferred_rows * (source.n_columns // max_size),
        can_mirror=False,
        is_fused=source.can_fuse,
        bytes_per_value=0 if source.can_fuse else source.bytes_per_value,
        bytes_per_row=8 * (2 + max_size // MAX_SEGMENT_LENGTH),
    )


def should_use_centroids(points: PreparedPoints, cluster_count: int) -> bool:
    is_slow = points.dtype == "float32" and is_slow_in_float64(points.backend)
    min_size = _CENTROID_MIN_SIZE_SLOW_FLOAT64 if is_slow else array_api.CENTROID_MIN_SIZE_TUNED
    return points.shape[1] >= cluster_count * min_size


def should_use_sorting(points: PreparedPoints, cluster_count: int) -> bool:
    return points.shape[0] >= cluster_count * _SORTING_MIN_SIZE


def search_bounds(source: Any, rank_ranges: Sequence[tuple[int, int]]) -> RowReducer:
    backend, n, diagonal = source.backend, source.n_columns, source.prepared.diagonal_indices
    ranks = backend.from_host(np.array(rank_ranges))

    def search_tile(tile: Tile) -> Array:
        operands = tile.values, n, diagonal[tile.rows], ranks, source.dtype
        return sorting.convert_to_bounds(source, search.find_min_quotients(backend, *operands))

    value_bytes = 1 + (source.dtype == "float64")
    return RowReducer(search_tile, (len(rank_ranges),), bytes_per_value=value_bytes)


def summarize_rows(source: Any, settings: Settings) -> RowReducer:
    backend, n, diagonal = source.backend, source.n_columns, source.prepared.diagonal_indices
    dtype = bins.get_summary_dtype(source.dtype, n)

    def summarize_tile(tile: Tile) -> Array:
        return summaries.summarize_rows(backend, tile.values, n, diagonal[tile.rows], dtype)

    return RowReducer(summarize_tile, (bins.SUMMARY_LENGTH,), dtype, 0, summaries.BYTES_PER_ROW)
