"""Deciding whether an array is a dissimilarity matrix, and finding its first invalid entry."""

from dataclasses import dataclass

import numpy as np

from gpubound.engine import Settings
from gpubound.validation.arrays import Input
from gpubound.validation.preparation.matrix import graphs, scan
from gpubound.validation.preparation.matrix.rows import StoredMatrix
from gpubound.validation.preparation.matrix.tolerance import Tolerance


@dataclass(frozen=True)
class MatrixValidation:
    """The result of one pass over a square or condensed array."""

    max_entry: float
    has_negatives: bool  # possibly, and then only at the level of rounding
    is_exactly_symmetric: bool
    resembles_matrix: bool  # it is condensed, or symmetric, or a graph, or its diagonal is zero
    is_graph: bool
    error: str | None

    def raise_if_invalid(self, data: Input, is_declared: bool) -> None:
        if self.is_graph:
            raise graphs.make_graph_error(data.name, is_declared)
        if self.error is None:
            return
        if is_declared:
            raise ValueError(f"{data.name} is not a dissimilarity matrix: {self.error}")
        is_condensed = data.array.ndim == 1
        advice = "reshape it to (-1, 1)" if is_condensed else "name a metric, such as 'euclidean'"
        raise ValueError(
            f"{data.name} looks like a dissimilarity matrix, but {self.error}. "
            f"Fix the matrix or, if it holds features, {advice}"
        )


def inspect_matrix(
    data: Input, matrix: StoredMatrix, dtype: str, use_numba: bool, settings: Settings
) -> MatrixValidation:
    """Validate ``matrix``, which holds the values of ``data``."""
    entries, backend = matrix.entries, matrix.backend
    if entries.ndim == 1:
        return _inspect_condensed(data, matrix, dtype, settings)
    minima, maxima, asymmetries = scan.scan_square(matrix, dtype, use_numba, settings)

    index = backend.arange(0, matrix.n)
    diagonal = np.abs(backend.to_host(entries[index, index]).astype(np.float64))
    largest = float(np.max(maxima, where=np.isfinite(maxima), initial=0))
    tolerance = Tolerance(data, matrix, largest)
    resembles_matrix = any(x.max() <= tolerance.maximum for x in (diagonal, asymmetries))
    may_be_graph = resembles_matrix or graphs.has_self_loops(diagonal)
    is_graph = may_be_graph and graphs.is_dense_graph(matrix, largest)

    error, errors = None, np.maximum(np.maximum(asymmetries, -minima), diagonal)
    may_be_invalid = ~np.isfinite(asymmetries)
    if not may_be_invalid.any() and errors.any():
        may_be_invalid = errors > tolerance.base_tolerance
    for i in np.flatnonzero(may_be_invalid).tolist():
        row = backend.to_host(entries[i, :]).astype(np.float64)
        column = backend.to_host(entries[:, i]).astype(np.float64)
        if error := _describe_row_error(i, row, column, tolerance):
            break
    is_symmetric = bool(asymmetries.max() == 0)
    has_negatives = bool(minima.min() < 0) or not is_symmetric
    return MatrixValidation(
        largest, has_negatives, is_symmetric, resembles_matrix or is_graph, is_graph, error
    )


def _inspect_condensed(
    data: Input, matrix: StoredMatrix, dtype: str, settings: Settings
) -> MatrixValidation:
    minima, maxima, nan_flags = scan.scan_condensed(matrix, dtype, settings)
    largest = float(np.max(maxima, where=np.isfinite(maxima), initial=0))
    error, has_negatives = None, bool(minima.min() < 0)
    tolerance = Tolerance(data, matrix, largest).base_tolerance if has_negatives else 0.0
    for i in np.flatnonzero(~((nan_flags == 0) & (minima >= -tolerance))).tolist():
        chunk = scan.get_condensed_slice(matrix.n, slice(i, i + 1))
        values = matrix.backend.to_host(matrix.entries[chunk]).astype(np.float64)
        if invalid := _find_invalid_entry(values, tolerance):
            error = f"entry {chunk.start + invalid[0]} is {invalid[1]}"
            break
    is_graph = bool(minima.min() <= 0) and graphs.is_dense_graph(matrix, largest)
    return MatrixValidation(largest, has_negatives, True, True, is_graph, error)


def _describe_row_error(
    i: int, row: np.ndarray, column: np.ndarray, tolerances: Tolerance
) -> str | None:
    tolerance = np.full(len(row), np.inf)
    if np.isfinite(row).all() and np.isfinite(column).all():
        tolerance = tolerances.compute_entry_tolerances(i, row, column)
    if abs(row[i]) > tolerance[i]:
        is_peak = row[i] + tolerance[i] >= row.max()
        hint = ", the largest in its row, as in a matrix of similarities" if is_peak else ""
        return f"the diagonal must be 0, but entry ({i}, {i}) is {row[i]:.6g}{hint}"
    if invalid := _find_invalid_entry(row, tolerance):
        return f"entry ({i}, {invalid[0]}) is {invalid[1]}"
    if invalid := _find_invalid_entry(column, tolerance):
        return f"entry ({invalid[0]}, {i}) is {invalid[1]}"
    j = int(np.argmax(np.abs(row - column) - tolerance))
    if abs(row[j] - column[j]) > tolerance[j]:
        is_triangular = not row[i:].any() or not column[i:].any()
        return (
            f"it is not symmetric: entry ({i}, {j}) is {row[j]:.6g} but entry ({j}, {i}) is "
            f"{column[j]:.6g}{', as if only one triangle were filled' if is_triangular else ''}"
        )
    return None


def _find_invalid_entry(
    values: np.ndarray, tolerance: float | np.ndarray
) -> tuple[int, str] | None:
    invalid = np.flatnonzero(~np.isfinite(values) | (values < -tolerance))
    if not invalid.size:
        return None
    value = values[invalid[0]]
    cause = f"negative ({value:.6g})" if np.isfinite(value) else str(value).replace("nan", "NaN")
    return int(invalid[0]), cause
