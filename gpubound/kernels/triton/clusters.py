"""Sums of distances over clusters, in a fixed order and a fixed number of launches.

The members of all clusters form one sequence, which is split into segments that each lie within a
cluster. One kernel sums each segment, and another adds the segments of each cluster. Every array
has a row for each member, segment or cluster and a column for each point, so accesses are
contiguous.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpubound.backends import Array, CudaBackend
from gpubound.kernels.triton.functions import add_to_sum, finish_sum, start_sum
from gpubound.kernels.triton.launch import get_dtype_name, kernel

MAX_SEGMENT_LENGTH = 1024
_POINTS = 128  # in a program, one for each thread
_UNROLL = tl.constexpr(16)  # rows that are read at once
_SIDE = 64  # of a tile that is transposed
_CLUSTERS, _ROWS = 128, 8  # of a tile in which the nearest cluster is sought


class Members(NamedTuple):
    indices: Array  # of the points, cluster after cluster
    weights: Array  # by point index


class Segments:
    """Consecutive clusters of these sizes, each split into segments of at most ``max_length``."""

    def __init__(self, backend: CudaBackend, sizes: np.ndarray, max_length: int) -> None:
        counts, self._ends = -(-sizes // max_length), np.cumsum(sizes)
        cluster_offsets = np.append(0, np.cumsum(counts))
        segment_indices = np.arange(cluster_offsets[-1]) - np.repeat(cluster_offsets[:-1], counts)
        self._boundaries = np.append(
            np.repeat(self._ends - sizes, counts) + segment_indices * max_length, sizes.sum()
        )
        self.count = int(cluster_offsets[-1])
        self.boundaries = backend.from_host(self._boundaries)  # segment starts, then the last end
        # Each cluster's first segment, then the segment count.
        self.cluster_offsets = backend.from_host(cluster_offsets)

    def find_overlapping(self, member_slice: slice) -> range:
        """Return the segments that overlap ``member_slice``."""
        return _find_overlap(self._boundaries[1:], member_slice)

    def find_clusters(self, member_slice: slice) -> range:
        return _find_overlap(self._ends, member_slice)


def _find_overlap(ends: np.ndarray, member_slice: slice) -> range:
    first, last = np.searchsorted(
        ends, [member_slice.start, member_slice.stop - 1], side="right"
    ).tolist()
    return range(first, last + 1 if member_slice.start < member_slice.stop else first)


def transpose_block(backend: CudaBackend, block: Array, columns: slice) -> Array:
    """Return ``columns`` of a C-ordered block as padded rows."""
    (height, width), count = block.shape, columns.stop - columns.start
    member_rows = backend.empty((count, triton.cdiv(height, 8) * 8), get_dtype_name(block))
    program_count = triton.cdiv(height, _SIDE) * triton.cdiv(count, _SIDE)
    arguments = (block, height, width, columns.start, member_rows, *member_rows.shape)
    _transpose_tiles(backend, program_count, *arguments, SIDE=_SIDE)
    return member_rows


def sum_member_rows(
    backend: CudaBackend,
    member_rows: Array,
    n_points: int,
    members: Members,
    segments: Segments,
    member_slice: slice,
) -> Array:
    """Sum each segment in ``member_slice``. Member k has row indices[k] - member_slice.start."""
    overlapping = segments.find_overlapping(member_slice)
    sums = backend.empty((len(overlapping), n_points), "float64")
    segment_range = segments.boundaries, overlapping.start, member_slice.start, member_slice.stop
    arguments = (member_rows, member_rows.shape[1], *members, *segment_range)
    program_count = len(overlapping) * triton.cdiv(n_points, _POINTS)
    _sum_rows(backend, program_count, *arguments, sums, n_points, POINTS=_POINTS)
    return sums


def add_segment_sums(
    backend: CudaBackend,
    segment_sums: Array,
    segments: Segments,
    member_slice: slice,
    totals: Array,
    left: int,
) -> None:
    """Add the sums of the segments in ``member_slice`` to ``totals``, from column ``left`` on."""
    overlapping = segments.find_overlapping(member_slice)
    clusters, n_points = segments.find_clusters(member_slice), segment_sums.shape[1]
    if program_count := len(clusters) * triton.cdiv(n_points, _POINTS):
        ranges = segments.cluster_offsets, overlapping.start, overlapping.stop, clusters.start
        arguments = (segment_sums, n_points, *ranges, totals, totals.shape[1], left)
        _add_segments(backend, program_count, *arguments, POINTS=_POINTS)


def find_means(
    backend: CudaBackend,
    totals: Array,
    cluster_weights: Array,
    cluster_offsets: Array,
    row_codes: Array,
    other_weights: Array,
) -> Array:
    """Return a, b and the nearest other cluster, for each point and clustering.

    Clusters are numbered consecutively across clusterings, each of which starts at its entry in
    ``cluster_offsets``. ``row_codes`` has such a number for each point and clustering.
    """
    n_points, count = row_codes.shape
    means = backend.empty((n_points, count, 3), "float64")
    tables = cluster_weights, cluster_offsets, row_codes, other_weights
    arguments = (totals, n_points, *tables, count, means)
    program_count = count * triton.cdiv(n_points, _ROWS)
    _find_means(backend, program_count, *arguments, CLUSTERS=_CLUSTERS, ROWS=_ROWS)
    return means


@triton.jit
def get_segment_ends(
    boundaries: tl.tensor, segment: tl.tensor, start: tl.tensor, stop: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return a segment's start and stop, clipped to [start, stop)."""
    start = tl.maximum(tl.load(boundaries + segment), start)
    return start, tl.minimum(tl.load(boundaries + segment + 1), stop)


@triton.jit
def _locate_program(n_points: tl.tensor, POINTS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return this program's row index and its point indices."""
    program, tiles = tl.program_id(0), tl.cdiv(n_points, POINTS).to(tl.int32)
    first = (program % tiles).to(tl.int64) * POINTS
    return (program // tiles).to(tl.int64), first + tl.arange(0, POINTS)


@kernel(warps=4)
def _transpose_tiles(
    block: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    left: tl.tensor,
    member_rows: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    tile, i = _locate_program(height, SIDE)
    i, j = i[:, None], tile * SIDE + tl.arange(0, SIDE)[None, :]
    is_inside = (i < height) & (j < count)
    tl.store(
        member_rows + j * length + i, tl.load(block + i * width + left + j, is_inside), is_inside
    )


@kernel(warps=4)
def _sum_rows(
    member_rows: tl.tensor,
    length: tl.tensor,
    members: tl.tensor,
    weights: tl.tensor,
    boundaries: tl.tensor,
    first_segment: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    sums: tl.tensor,
    n_points: tl.tensor,
    POINTS: tl.constexpr,
) -> None:
    segment, i = _locate_program(n_points, POINTS)
    index, end = get_segment_ends(boundaries, first_segment + segment, start, stop)
    total = start_sum(tl.zeros((POINTS,), member_rows.dtype.element_ty))
    while index < end:
        partial_sum = tl.zeros_like(total[0])
        remaining = tl.where(i < n_points, end - index, 0).to(tl.int32)
        for k in tl.static_range(_UNROLL):
            member = tl.load(members + tl.minimum(index + k, end - 1))
            values = tl.load(member_rows + (member - start) * length + i, k < remaining, 0.0)
            partial_sum += values * tl.load(weights + member)
        total = add_to_sum(total, partial_sum)
        index += _UNROLL
    tl.store(sums + segment * n_points + i, finish_sum(total), i < n_points)


@kernel(warps=4)
def _add_segments(
    sums: tl.tensor,
    n_points: tl.tensor,
    cluster_offsets: tl.tensor,
    first_segment: tl.tensor,
    segment_stop: tl.tensor,
    first_cluster: tl.tensor,
    totals: tl.tensor,
    width: tl.tensor,
    left: tl.tensor,
    POINTS: tl.constexpr,
) -> None:
    cluster, i = _locate_program(n_points, POINTS)
    cluster += first_cluster
    index, end = get_segment_ends(cluster_offsets, cluster, first_segment, segment_stop)
    total = tl.load(totals + cluster * width + left + i, i < n_points)
    while index < end:
        remaining = tl.where(i < n_points, end - index, 0).to(tl.int32)
        for k in tl.static_range(_UNROLL // 2):
            row_ptr = sums + (index + k - first_segment) * n_points
            total += tl.load(row_ptr + i, k < remaining, 0.0).to(tl.float64)
        index += _UNROLL // 2
    tl.store(totals + cluster * width + left + i, total, i < n_points)


@kernel(warps=4)
def _find_means(
    totals: tl.tensor,
    n_points: tl.tensor,
    cluster_weights: tl.tensor,
    cluster_offsets: tl.tensor,
    row_codes: tl.tensor,
    other_weights: tl.tensor,
    count: tl.tensor,
    means: tl.tensor,
    CLUSTERS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    clustering, rows = _locate_program(n_points, ROWS)
    i = tl.minimum(rows, n_points - 1)[None, :]
    first, stop = tl.load(cluster_offsets + clustering), tl.load(cluster_offsets + clustering + 1)
    own_cluster, index = tl.load(row_codes + i * count + clustering), first
    min_means = tl.full((CLUSTERS, ROWS), float("inf"), tl.float64)
    nearest = tl.zeros((CLUSTERS, ROWS), tl.int32)
    while index < stop:
        cluster = tl.minimum(index + tl.arange(0, CLUSTERS), stop - 1)[:, None]
        cluster_weight = tl.load(tl.broadcast_to(cluster_weights + cluster, (CLUSTERS, ROWS)))
        mean = tl.load(totals + cluster * n_points + i) / cluster_weight
        is_nearer = (mean < min_means) & (cluster != own_cluster)
        min_means = tl.where(is_nearer, mean, min_means)
        nearest = tl.where(is_nearer, (cluster - first).to(tl.int32), nearest)
        index += CLUSTERS
    a = tl.load(totals + own_cluster * n_points + i) / tl.load(
        other_weights + i * count + clustering
    )
    b = tl.min(min_means, 0, keep_dims=True)
    neighbour = tl.min(tl.where(min_means == b, nearest, 2**31 - 1), 0, keep_dims=True)
    means_ptr, is_inside = means + (i * count + clustering) * 3, rows[None, :] < n_points
    tl.store(means_ptr, a, is_inside)
    tl.store(means_ptr + 1, b, is_inside)
    tl.store(means_ptr + 2, neighbour.to(tl.float64), is_inside)
