"""Coordinate reductions over sparse rows.

A sum of terms is each point's sum against zero, corrected for the coordinates that both have. An
inverted index finds those. Where that cancels, and for other reductions, the two rows are merged.
The functions with no decorator are a template, which is compiled for each reduction.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpubound.kernels.formulas.coordinate_reduction import CoordinateReduction
from gpubound.kernels.formulas.rebinding import rebind_globals
from gpubound.kernels.numba.jit import SCALAR_FUNCTIONS, inline, kernel

# The fields of a CoordinateReduction, which each compilation rebinds.
term: Any = None
finish: Any = None
largest = is_second = by_index = False


class CompressedMatrix(NamedTuple):
    """A CSR or CSC matrix. Unsigned indices spare Numba the test for a negative one."""

    offsets: np.ndarray
    indices: np.ndarray
    values: np.ndarray


def pack_sparse(matrix: Any) -> CompressedMatrix:
    offsets, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
    return CompressedMatrix(offsets, indices, matrix.data)


def make_sparse_kernel(
    reduction: CoordinateReduction,
    rows: CompressedMatrix,
    columns: CompressedMatrix,
    index: CompressedMatrix,
    cancellation_threshold: float,
) -> Callable[[slice, slice, np.ndarray], None]:
    """Return a function that fills a tile. A second reduction reads the first's results there."""
    sum_against_zero, fill = _compile_kernels(reduction)
    totals = sum_against_zero(rows), sum_against_zero(columns)

    def fill_tile(row_slice: slice, column_slice: slice, block: np.ndarray) -> None:
        corner = (row_slice.start, column_slice.start)
        shared = np.empty(column_slice.stop - column_slice.start)
        fill(rows, columns, index, totals, corner, cancellation_threshold, shared, block)

    return fill_tile


@functools.cache
def _compile_kernels(reduction: CoordinateReduction) -> tuple[Any, Any]:
    functions = reduction._asdict() | {"by_index": not reduction.largest and reduction.p == 1}
    functions["term"], functions["finish"] = reduction.rebind_globals(SCALAR_FUNCTIONS, inline)
    sum_against_zero, fill = (
        rebind_globals(function, functions, inline).py_func
        for function in (_sum_against_zero, _fill_block)
    )
    return kernel(sum_against_zero, reduction.name), kernel(fill, reduction.name)


def _sum_against_zero(matrix: CompressedMatrix) -> np.ndarray:
    totals = np.zeros(len(matrix.offsets) - 1)
    for i in range(len(totals)):
        for value in matrix.values[matrix.offsets[i] : matrix.offsets[i + 1]]:
            totals[i] += term(value, 0.0, 0.0)
    return totals


def _fill_block(
    rows: CompressedMatrix,
    columns: CompressedMatrix,
    index: CompressedMatrix,
    totals: tuple[np.ndarray, np.ndarray],
    corner: tuple[int, int],
    cancellation_threshold: float,
    shared: np.ndarray,
    block: np.ndarray,
) -> None:
    (top, left), width = corner, len(shared)
    column_totals = totals[1][left : left + width]
    for row in range(len(block)):
        i, target, repairs = top + row, block[row], 0
        if by_index:
            _correct_shared_coordinates(rows, i, index, left, shared)
            row_term = totals[0][i]
            for j in range(width):
                total = row_term + column_totals[j] + shared[j]
                is_cancelled = total < cancellation_threshold * (row_term + column_totals[j])
                shared[j] = -1.0 if is_cancelled else total
                repairs += is_cancelled
        if repairs or not by_index:
            for j in range(width):
                if shared[j] < 0 or not by_index:
                    shared[j] = _merge_rows(rows, i, columns, left + j, _load_previous(target, j))
        for j in range(width):
            target[j] = finish(shared[j], _load_previous(target, j))


def _load_previous(target: np.ndarray, j: int) -> float:
    return np.float64(target[j]) if is_second else 0.0


def _correct_shared_coordinates(
    rows: CompressedMatrix, i: int, index: CompressedMatrix, left: int, shared: Any
) -> None:
    shared[:] = 0
    for entry in range(rows.offsets[i], rows.offsets[i + 1]):
        x, k = rows.values[entry], rows.indices[entry]
        column_indices = index.indices[index.offsets[k] : index.offsets[k + 1]]
        first = np.searchsorted(column_indices, left)
        stop = np.searchsorted(column_indices, left + len(shared))
        values, row_term = index.values[index.offsets[k] + first :], term(x, 0.0, 0.0)
        column_indices = column_indices[first:stop]
        for offset in range(len(column_indices)):
            y = values[offset]
            shared[np.uint32(column_indices[offset] - left)] += (
                term(x, y, 0.0) - row_term - term(y, 0.0, 0.0)
            )


def _merge_rows(
    rows: CompressedMatrix, i: int, columns: CompressedMatrix, j: int, previous_result: float
) -> float:
    a, b, total = rows.offsets[i], columns.offsets[j], 0.0
    while a < rows.offsets[i + 1] or b < columns.offsets[j + 1]:
        row_feature = np.int64(rows.indices[a]) if a < rows.offsets[i + 1] else 2**62
        column_feature = np.int64(columns.indices[b]) if b < columns.offsets[j + 1] else 2**62
        x = rows.values[a] if row_feature <= column_feature else 0.0
        y = columns.values[b] if column_feature <= row_feature else 0.0
        a, b = a + (row_feature <= column_feature), b + (column_feature <= row_feature)
        total = (
            max(total, term(x, y, previous_result))
            if largest
            else total + term(x, y, previous_result)
        )
    return total
