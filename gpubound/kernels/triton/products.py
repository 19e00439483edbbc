"""Distances from a cuBLAS product, with the cancelled ones recomputed from differences."""

from typing import NamedTuple

import triton
import triton.language as tl

from gpubound.backends import Array, CudaBackend
from gpubound.kernels.triton.launch import kernel

# One warp takes a chunk of one row, so that a repair holds up no other warp.
_BLOCK_N = 512
_COORDINATES = tl.constexpr(128)


class CenteredPoints(NamedTuple):
    points: Array  # centered and rounded
    norms: Array  # their squared lengths
    exact: Array  # for repairs: the original points or, if split, the rounding residuals
    is_split: bool

    def select_points(self, indices: slice | Array) -> "CenteredPoints":
        return CenteredPoints(
            self.points[indices], self.norms[indices], self.exact[indices], self.is_split
        )


def fill_block(
    backend: CudaBackend,
    rows: CenteredPoints,
    columns: CenteredPoints,
    cancellation_threshold: float,
    has_root: bool,
    dtype: str,
) -> Array:
    """Return |x - y|² for each row and column, or its root if ``has_root``."""
    (height, d), n = rows.points.shape, columns.points.shape[0]
    block = backend.empty((height, n), dtype)
    backend.multiply_transposed(rows.points, columns.points, block)
    constants = {"THRESHOLD": cancellation_threshold, "ROOT": has_root, "SPLIT": rows.is_split}
    program_count = height * triton.cdiv(n, _BLOCK_N)
    _finish_products(
        backend, program_count, block, *rows[:3], *columns[:3], n, d, **constants, BLOCK_N=_BLOCK_N
    )
    return block


@kernel(warps=1)
def _finish_products(
    block: tl.tensor,
    rows: tl.tensor,
    row_norms: tl.tensor,
    exact_rows: tl.tensor,
    columns: tl.tensor,
    column_norms: tl.tensor,
    exact_columns: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    THRESHOLD: tl.constexpr,
    ROOT: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    program, chunk_count = tl.program_id(0), tl.cdiv(n, BLOCK_N).to(tl.int32)
    i, first = (program // chunk_count).to(tl.int64), (program % chunk_count).to(tl.int64) * BLOCK_N
    j = tl.arange(0, BLOCK_N)
    inside = j < (n - first).to(tl.int32)
    values = block + i * n + first + j
    norm_sums = tl.load(row_norms + i) + tl.load(column_norms + first + j, inside, 0.0)
    squares = norm_sums - 2 * tl.load(values, inside, 0.0)
    cancelled = tl.where(inside & (squares < THRESHOLD * norm_sums), j, BLOCK_N)
    index = tl.min(cancelled)
    while index < BLOCK_N:
        x, y = i * d, (first + index) * d
        pairs = (exact_rows + x, exact_columns + y, rows + x, columns + y)
        squares = tl.where(j == index, _compute_squared_distance(pairs, d, SPLIT), squares)
        cancelled = tl.where(j == index, BLOCK_N, cancelled)
        index = tl.min(cancelled)
    tl.store(values, tl.sqrt(squares) if ROOT else squares, inside)


@triton.jit
def _compute_squared_distance(pairs: tl.tuple, d: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    x, y, rounded_x, rounded_y = pairs
    sums, done = tl.zeros((_COORDINATES,), x.dtype.element_ty), 0
    while done < d:
        k = done + tl.arange(0, _COORDINATES)
        difference = tl.load(x + k, k < d, 0.0) - tl.load(y + k, k < d, 0.0)
        if SPLIT:
            difference += tl.load(rounded_x + k, k < d, 0.0) - tl.load(rounded_y + k, k < d, 0.0)
        sums += difference * difference
        done += _COORDINATES
    return tl.sum(sums)
