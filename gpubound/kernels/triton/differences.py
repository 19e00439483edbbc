"""Distances directly from coordinate differences, in tiles that stay in registers.

A tile pairs BLOCK_M points x with BLOCK_N points y. Each thread holds all x against some y, so x is
read once for a whole warp, and a sum over x stays within the thread. Points are packed in vectors
of 16 bytes, so that one load reads several coordinates of a point.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from array_api_compat import array_namespace, device

from gpubound.backends import Array, CudaBackend
from gpubound.kernels.formulas.coordinate_reduction import CoordinateReduction
from gpubound.kernels.formulas.tolerances import COORDINATES_PER_PARTIAL_SUM
from gpubound.kernels.triton.clusters import Segments, get_segment_ends
from gpubound.kernels.triton.functions import (
    add_to_sum,
    compile_reduction,
    finish_sum,
    select_max,
    start_sum,
)
from gpubound.kernels.triton.launch import get_dtype_name, kernel

BLOCK_N = 512
_MAX_BLOCK_M = 16  # from 32, Triton would pass them through shared memory
_VECTOR_BYTES = 16
_WARPS = 4
_PARTIAL_SUM_LENGTH = tl.constexpr(COORDINATES_PER_PARTIAL_SUM)
_BLOCK_N = tl.constexpr(BLOCK_N)


class PackedPoints(NamedTuple):
    vectors: Array  # by group of coordinates, then point, then coordinate
    is_split: bool  # whether each coordinate is two float32 values, to be added

    def select_points(self, points: Array) -> "PackedPoints":
        xp = array_namespace(points)
        # No tile may read out of bounds.
        padding = xp.zeros(BLOCK_N, dtype=points.dtype, device=device(points))
        return PackedPoints(
            xp.take(self.vectors, xp.concat([points, padding]), axis=1), self.is_split
        )


class PointSlice(NamedTuple):
    points: Any  # `PackedPoints`, for the kernels of this module
    indices: slice


class SegmentedSlice(NamedTuple):
    points: PackedPoints
    segments: Segments  # of all the points
    indices: slice


def allocate_packed(
    backend: CudaBackend, n: int, d: int, dtype: str, is_split: bool
) -> PackedPoints:
    """Allocate zeros, with enough padding points that no tile reads out of bounds."""
    xp, element_type = backend.xp, getattr(backend.xp, dtype)
    length = _VECTOR_BYTES * 8 // xp.finfo(element_type).bits
    shape = (triton.cdiv(d * (1 + is_split), length), triton.cdiv(n + BLOCK_N, 32) * 32, length)
    return PackedPoints(xp.zeros(shape, dtype=element_type, device=backend.device), is_split)


def pack_points(
    backend: CudaBackend, values: Array, packed: PackedPoints, point_slice: slice
) -> None:
    """Write the values of some points, a row for each."""
    xp, (height, count), length = backend.xp, values.shape, packed.vectors.shape[2]
    full_count, rest = divmod(count, length)
    groups = xp.reshape(values[:, : full_count * length], (height, full_count, length))
    packed.vectors[:full_count, point_slice] = xp.permute_dims(groups, (1, 0, 2))
    if rest:
        packed.vectors[full_count, point_slice, :rest] = values[:, count - rest :]


def fill_block(
    backend: CudaBackend, reductions: tuple[CoordinateReduction, ...], x: PointSlice, y: PointSlice
) -> Array:
    """Return the distances from ``x`` to ``y``, with padding after each row."""
    (x_points, rows), (y_points, columns) = x, y
    height, tile_count = rows.stop - rows.start, triton.cdiv(columns.stop - columns.start, BLOCK_N)
    block = backend.empty((height, tile_count * BLOCK_N), get_dtype_name(y_points.vectors))
    points = _get_point_arguments(x_points, y_points)
    arguments = (*points, rows.start, columns.start, block, *block.shape)
    for reduction in reductions:
        constants = _get_constants(reduction, y_points)
        program_count = triton.cdiv(height, constants["BLOCK_M"]) * tile_count
        _fill_distances(
            backend, program_count, *arguments, **constants, IS_SECOND=reduction.is_second
        )
    return block


def sum_segment_tiles(
    backend: CudaBackend,
    reduction: CoordinateReduction,
    weights: Array,
    x: SegmentedSlice,
    y: SegmentedSlice,
    *,
    is_symmetric: bool,
) -> tuple[Array, Array]:
    """Return the column sums and the row sums of the distances from ``x`` to ``y``.

    ``weights`` are those of ``x``. The column sums have a row for each segment of ``x``, with its
    sum for each point of ``y``. A segment of ``y`` is a tile, of at most BLOCK_N points. If
    ``is_symmetric``, both slices are of the same points, and the row sums have a row for each tile
    after ``x``, with its sum for each point of ``x``.
    """
    rows, columns = x.indices, y.indices
    height, width = rows.stop - rows.start, columns.stop - columns.start
    segments, tiles = x.segments.find_overlapping(rows), y.segments.find_overlapping(columns)
    later_columns = slice(rows.stop, columns.stop)
    later_tiles = y.segments.find_overlapping(later_columns) if is_symmetric else range(0)
    column_sums = backend.empty((len(segments), width), "float64")
    row_sums = backend.empty((max(1, len(later_tiles)), height), get_dtype_name(y.points.vectors))
    _sum_distances(
        backend,
        len(segments) * len(tiles),
        *_get_point_arguments(x.points, y.points),
        weights,
        *(x.segments.boundaries, segments.start, len(segments), rows.start, rows.stop),
        *(y.segments.boundaries, tiles.start, columns.start, columns.stop),
        *(column_sums, row_sums, later_tiles.start),
        **_get_constants(reduction, y.points),
        IS_SYMMETRIC=is_symmetric,
    )
    return column_sums, row_sums


def _get_point_arguments(x: PackedPoints, y: PackedPoints) -> tuple[Any, ...]:
    return x.vectors, x.vectors.shape[1], y.vectors, *y.vectors.shape[1::-1]


def _get_constants(reduction: CoordinateReduction, packed: PackedPoints) -> dict[str, Any]:
    groups, _, length = packed.vectors.shape
    coordinates = groups * length // (1 + packed.is_split)
    is_long = coordinates > COORDINATES_PER_PARTIAL_SUM and not reduction.largest
    # A second reduction holds the first's result, and a division or a power needs more registers.
    registers_per_pair = 4 // length * (4 if reduction.is_costly else 1 + reduction.is_second)
    return {
        "TERM": compile_reduction(reduction)[0],
        "FINISH": compile_reduction(reduction)[1],
        "LARGEST": reduction.largest,
        "USE_PARTIAL_SUMS": is_long,
        "SPLIT": packed.is_split,
        "BLOCK_M": _MAX_BLOCK_M // registers_per_pair,
    }


@kernel(_WARPS, aligned=("x_ptr", "y_ptr", "block", "width"))
def _fill_distances(
    x_ptr: tl.tensor,
    x_count: tl.tensor,
    y_ptr: tl.tensor,
    y_count: tl.tensor,
    groups: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    block: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    TERM: tl.constexpr,
    FINISH: tl.constexpr,
    LARGEST: tl.constexpr,
    USE_PARTIAL_SUMS: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    IS_SECOND: tl.constexpr,
) -> None:
    # Neighbouring programs share their columns, which are then read from memory only once.
    program, row_tiles = tl.program_id(0), tl.cdiv(height, BLOCK_M).to(tl.int32)
    top = (program % row_tiles).to(tl.int64) * BLOCK_M
    left = (program // row_tiles).to(tl.int64) * _BLOCK_N
    i, j = top + tl.arange(0, BLOCK_M)[:, None], left + tl.arange(0, _BLOCK_N)[None, :]
    # One value to a thread, as in the tile: wider accesses would go through shared memory.
    block_ptr = block + tl.max_contiguous(i * width + j, (1, 1))
    previous_result = tl.load(block_ptr, i < height, 0.0) if IS_SECOND else 0.0
    points = (x_ptr, x_count, first_row + top, y_ptr, y_count, first_column + left)
    tile = _compute_tile(
        points, groups, previous_result, TERM, FINISH, LARGEST, USE_PARTIAL_SUMS, SPLIT, BLOCK_M
    )
    tl.store(block_ptr, tile, i < height)


@kernel(_WARPS, aligned=("x_ptr", "y_ptr"))
def _sum_distances(
    x_ptr: tl.tensor,
    x_count: tl.tensor,
    y_ptr: tl.tensor,
    y_count: tl.tensor,
    groups: tl.tensor,
    weights: tl.tensor,
    segment_boundaries: tl.tensor,
    first_segment: tl.tensor,
    segment_count: tl.tensor,
    top: tl.tensor,
    bottom: tl.tensor,
    tile_boundaries: tl.tensor,
    first_tile: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    column_sums: tl.tensor,
    row_sums: tl.tensor,
    first_later_tile: tl.tensor,
    TERM: tl.constexpr,
    FINISH: tl.constexpr,
    LARGEST: tl.constexpr,
    USE_PARTIAL_SUMS: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    IS_SYMMETRIC: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    segment, tile = program % segment_count, first_tile + program // segment_count
    row, stop = get_segment_ends(segment_boundaries, first_segment + segment, top, bottom)
    start, end = get_segment_ends(tile_boundaries, tile, left, right)
    i, j = tl.arange(0, BLOCK_M)[:, None], tl.arange(0, _BLOCK_N)[None, :]
    is_inside = j < (end - start).to(tl.int32)
    # A pair within the x range occurs twice, so it is summed in one direction each time.
    is_later = is_inside & (start + j >= bottom)
    later_weights = tl.load(weights + start + j, is_later, 0.0) if IS_SYMMETRIC else 0.0
    total = start_sum(tl.zeros((1, _BLOCK_N), x_ptr.dtype.element_ty))
    while row < stop:
        points = (x_ptr, x_count, row, y_ptr, y_count, start)
        distances = _compute_tile(
            points, groups, 0.0, TERM, FINISH, LARGEST, USE_PARTIAL_SUMS, SPLIT, BLOCK_M
        )
        x_weights = tl.load(weights + row + i, i < (stop - row).to(tl.int32), 0.0)
        total = add_to_sum(total, tl.sum(distances * x_weights, 0, keep_dims=True))
        if IS_SYMMETRIC:
            sums = tl.sum(distances * later_weights, 1, keep_dims=True)
            row_sums_ptr = row_sums + (tile - first_later_tile) * (bottom - top)
            tl.store(
                row_sums_ptr + (row - top) + i, sums, i < tl.where(end > bottom, stop - row, 0)
            )
        row += BLOCK_M
    tl.store(
        column_sums + segment * (right - left) + (start - left) + j, finish_sum(total), is_inside
    )


@triton.jit
def _compute_tile(
    points: tl.tuple,
    groups: tl.tensor,
    previous_result: tl.tensor,
    TERM: tl.constexpr,
    FINISH: tl.constexpr,
    LARGEST: tl.constexpr,
    USE_PARTIAL_SUMS: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_M: tl.constexpr,
) -> tl.tensor:
    x_ptr, x_count, x_start, y_ptr, y_count, y_start = points
    LENGTH: tl.constexpr = 2 if x_ptr.dtype.element_ty == tl.float64 else 4
    COORDINATES: tl.constexpr = 2 if SPLIT else LENGTH
    x_ptr, y_ptr = x_ptr + x_start * LENGTH, y_ptr + y_start * LENGTH
    total = tl.zeros((BLOCK_M, _BLOCK_N), x_ptr.dtype.element_ty)
    remaining = groups.to(tl.int32)
    while remaining > 0:
        steps = (
            tl.minimum(remaining, _PARTIAL_SUM_LENGTH // COORDINATES)
            if USE_PARTIAL_SUMS
            else remaining
        )
        remaining -= steps
        partial_sum = tl.zeros_like(total) if USE_PARTIAL_SUMS else total
        while steps > 0:
            # Loop-carried tensors of pointers would route the loads through shared memory.
            coordinate = tl.arange(0, LENGTH)[None, None, :]
            x = _unpack_vectors(
                tl.load(x_ptr + tl.arange(0, BLOCK_M)[:, None, None] * LENGTH + coordinate)
            )
            y = _unpack_vectors(
                tl.load(y_ptr + tl.arange(0, _BLOCK_N)[None, :, None] * LENGTH + coordinate)
            )
            for k in tl.static_range(COORDINATES):
                if SPLIT:  # the term depends only on the difference of its two values
                    term = TERM(x[2 * k] - y[2 * k], y[2 * k + 1] - x[2 * k + 1], previous_result)
                else:
                    term = TERM(x[k], y[k], previous_result)
                partial_sum = select_max(partial_sum, term) if LARGEST else partial_sum + term
            x_ptr += x_count * LENGTH
            y_ptr += y_count * LENGTH
            steps -= 1
        total = total + partial_sum if USE_PARTIAL_SUMS else partial_sum
    return FINISH(total, previous_result)


@triton.jit
def _unpack_vectors(vectors: tl.tensor) -> tl.tuple:
    """Split the last axis into one tensor for each of its values."""
    if vectors.shape[2] == 2:
        values = tl.split(vectors)
    else:
        even, odd = tl.split(tl.reshape(vectors, (vectors.shape[0], vectors.shape[1], 2, 2)))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        values = (first, second, third, fourth)
    return values
