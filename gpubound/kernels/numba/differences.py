"""Distances directly from coordinate differences, in tiles that stay in registers.

The functions with no decorator are a template, which is compiled anew for each reduction.
"""

import functools
from typing import Any

import numpy as np

from gpubound.kernels.formulas.coordinate_reduction import CoordinateReduction
from gpubound.kernels.formulas.rebinding import rebind_globals
from gpubound.kernels.formulas.tolerances import COORDINATES_PER_PARTIAL_SUM as _CHUNK_LENGTH
from gpubound.kernels.numba import simd
from gpubound.kernels.numba.jit import inline, kernel
from gpubound.kernels.numba.layout import STRIDE, allocate_aligned, get_padded_length
from gpubound.kernels.numba.tile_sums import sum_tile

# A tile is 5 rows by 2 vectors: its 10 sums and their operands fill the 16 registers of AVX2.
_TILE_ROWS = 5
_STRIPE_BYTES = 16 * 1024  # of panels, to stay in the first-level cache across all rows

# The fields of a CoordinateReduction, which each compilation rebinds.
term: Any = None
finish: Any = None
largest = is_second = False
_FUNCTIONS = {
    name: getattr(simd, name) for name in ("absolute", "maximum", "power", "sqrt", "where")
}


def pack_panels(points: np.ndarray) -> np.ndarray:
    """Pack the points into panels of one tile's width, each stored coordinate by coordinate."""
    n, d = points.shape
    width = 2 * simd.VECTOR_BYTES // points.itemsize
    panels = allocate_aligned((get_padded_length(n) // width, d, width), points.dtype)
    full, rest = divmod(n, width)
    panels[:full] = points[: n - rest].reshape(full, width, d).transpose(0, 2, 1)
    if rest:
        panels[full, :, :rest] = points[n - rest :].T
    return panels


@functools.cache
def compile_difference_kernel(reduction: CoordinateReduction) -> Any:
    """Compile a kernel for rows against panels. A second reduction reads the first's block."""
    return _compile_template(_fill_block, reduction)


@functools.cache
def compile_sum_kernel(reduction: CoordinateReduction) -> Any:
    """Compile a kernel that applies `sum_tile` to each small block of distances, in the cache."""
    return _compile_template(_sum_block, reduction)


def allocate_sum_block(dtype: str) -> np.ndarray:
    return allocate_aligned((12 * _TILE_ROWS, 3 * STRIDE), dtype)


def _compile_template(template: Any, reduction: CoordinateReduction) -> Any:
    functions = reduction._asdict() | dict(
        zip(("term", "finish"), reduction.rebind_globals(_FUNCTIONS, inline), strict=True)
    )
    return kernel(rebind_globals(template, functions, inline).py_func, reduction.name)


def _sum_block(rows: Any, panels: Any, block: Any, stop: int, arguments: Any) -> None:
    (height, length), width, (start, is_mirrored, _, _) = block.shape, panels.shape[2], arguments
    for top in range(0, len(rows), height):
        points = rows[top : top + height]
        for left in range((start + top * is_mirrored) // width * width, stop, length):
            right = min(left + length, stop)
            _fill_block(points, panels[left // width : -(-right // width)], block)
            sum_tile(block[: len(points)], top, left, right, arguments)


def _fill_block(rows: Any, panels: Any, block: Any) -> None:
    n_panels, d, width = panels.shape
    stripe = max(1, _STRIPE_BYTES // (d * width * panels.itemsize))
    for first_panel in range(0, n_panels, stripe):
        for row in range(0, len(rows), _TILE_ROWS):
            points = _get_row_pointers(rows, row, len(rows))
            targets = _get_row_pointers(block, row, len(rows))
            for index in range(first_panel, min(first_panel + stripe, n_panels)):
                panel, offset = simd.get_pointer(panels, index * d * width), index * width
                previous = _load_tile(targets, offset, panel)
                sums = _reduce_coordinates(points, panel, 0, min(_CHUNK_LENGTH, d), previous)
                for k in range(_CHUNK_LENGTH, d, _CHUNK_LENGTH):
                    sums = _combine_tiles(
                        sums,
                        _reduce_coordinates(points, panel, k, min(k + _CHUNK_LENGTH, d), previous),
                    )
                for i in range(_TILE_ROWS):
                    simd.store(targets[i], offset, finish(sums[i][0], previous[i][0]))
                    simd.store(targets[i], offset + width // 2, finish(sums[i][1], previous[i][1]))


def _load_tile(rows: Any, offset: int, panel: Any) -> Any:
    first, second = _load_pair(rows[0], offset, panel), _load_pair(rows[1], offset, panel)
    third, fourth = _load_pair(rows[2], offset, panel), _load_pair(rows[3], offset, panel)
    return first, second, third, fourth, _load_pair(rows[4], offset, panel)


def _load_pair(row: Any, offset: int, panel: Any) -> Any:
    if is_second:
        return simd.load(row, offset), simd.load(row, offset + simd.count_lanes(row))
    return simd.splat(panel, 0.0), simd.splat(panel, 0.0)


def _reduce_coordinates(points: Any, panel: Any, k: int, stop: int, previous: Any) -> Any:
    lanes, zero = simd.count_lanes(panel), simd.splat(panel, 0.0)
    s0 = s1 = s2 = s3 = s4 = (zero, zero)
    while True:  # with the test on top, LLVM copies every sum in every iteration
        columns = (simd.load(panel, 2 * k * lanes), simd.load(panel, (2 * k + 1) * lanes))
        s0 = _add_terms(s0, simd.splat(panel, points[0][k]), columns, previous[0])
        s1 = _add_terms(s1, simd.splat(panel, points[1][k]), columns, previous[1])
        s2 = _add_terms(s2, simd.splat(panel, points[2][k]), columns, previous[2])
        s3 = _add_terms(s3, simd.splat(panel, points[3][k]), columns, previous[3])
        s4 = _add_terms(s4, simd.splat(panel, points[4][k]), columns, previous[4])
        k += 1
        if k == stop:
            return s0, s1, s2, s3, s4


def _add_terms(sums: Any, x: Any, columns: Any, previous: Any) -> Any:
    return _combine_pairs(
        sums, (term(columns[0], x, previous[0]), term(columns[1], x, previous[1]))
    )


def _combine_pairs(a: Any, b: Any) -> Any:
    if largest:
        return simd.maximum(b[0], a[0]), simd.maximum(b[1], a[1])
    return simd.fence_register(a[0]) + b[0], simd.fence_register(a[1]) + b[1]


def _combine_tiles(a: Any, b: Any) -> Any:
    first = _combine_pairs(a[0], b[0])
    return (
        first,
        _combine_pairs(a[1], b[1]),
        _combine_pairs(a[2], b[2]),
        _combine_pairs(a[3], b[3]),
        _combine_pairs(a[4], b[4]),
    )


@inline
def _get_row_pointers(array: Any, first: int, count: int) -> Any:
    """Return pointers to a tile's rows. A tile that extends past the block repeats its last row."""
    width, last = array.shape[1], count - 1
    return (
        simd.get_pointer(array, first * width),
        simd.get_pointer(array, min(first + 1, last) * width),
        simd.get_pointer(array, min(first + 2, last) * width),
        simd.get_pointer(array, min(first + 3, last) * width),
        simd.get_pointer(array, min(first + 4, last) * width),
    )
