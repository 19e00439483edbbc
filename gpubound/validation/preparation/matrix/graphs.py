"""Distinguishing a complete matrix from a graph, whose zeros stand for missing distances."""

from typing import Any

import numpy as np

from gpubound.engine import allocate_array
from gpubound.validation.arrays import Input
from gpubound.validation.preparation.matrix.rows import StoredMatrix, sample_indices
from gpubound.validation.preparation.matrix.tolerance import get_relative_tolerance

_SAMPLE_ROWS, _ZEROS_PER_ROW = 16, 4
_MIN_ROW_ZEROS = 2  # in a row; with fewer, zeros must be most of the entries to make a graph
_MAX_IGNORED_PAIRS = 2  # at 0, which make no graph however small the matrix


def make_graph_error(name: str, is_declared: bool) -> ValueError:
    advice = "" if is_declared else ". If it holds features, name a metric"
    return ValueError(
        f"{name} is a sparse graph, such as an adjacency or nearest-neighbour matrix: it has 0 "
        "between points that differ, so it lacks their dissimilarities; pass the embedding that "
        f"it was built from{advice}"
    )


def has_self_loops(diagonal: np.ndarray) -> bool:
    """Return whether each point might be its own neighbour, which features would not imitate."""
    return bool(diagonal[0] > 0 and (diagonal == diagonal[0]).all())


def is_dense_graph(matrix: StoredMatrix, largest: float) -> bool:
    """Return whether many entries are 0 between rows that differ, in a sample of rows."""
    n, indices = matrix.n, sample_indices(matrix.n, _SAMPLE_ROWS)
    rows = matrix.read_rows(indices)
    is_zero = rows == 0
    is_zero[np.arange(len(indices)), indices] = False
    if not (largest and is_zero.any()):
        return False
    zeros = is_zero.sum() / len(indices)
    if ((rows == 0) | (rows == largest)).all():  # an adjacency matrix, however dense
        limit = zeros / 2
    else:
        limit = min((n - 1) / 2, max(_MIN_ROW_ZEROS, n / 4))
    limit = max(limit, 2 * _MAX_IGNORED_PAIRS / n)
    if zeros <= limit:
        return False
    missing_counts = [
        _count_missing_edges(matrix, *args)
        for args in zip(indices.tolist(), rows, is_zero, strict=True)
    ]
    return bool(np.mean(missing_counts) > limit)


def _count_missing_edges(
    matrix: StoredMatrix, i: int, row: np.ndarray, is_zero: np.ndarray
) -> float:
    """Estimate how many of a row's symmetric zeros are not between duplicate points."""
    zeros = np.flatnonzero(is_zero)
    if not zeros.size:
        return 0.0
    others = matrix.read_rows(zeros[sample_indices(len(zeros), _ZEROS_PER_ROW)])
    # Rounding may set duplicates' rows a little apart, but an edge that one lacks differs entirely.
    magnitudes = np.maximum(np.abs(others).max(axis=1), np.abs(row).max())
    differs = (np.abs(others - row).max(axis=1) > magnitudes / 2) | (magnitudes == 0)
    return float(len(zeros) * np.mean(differs & (others[:, i] == 0)))


def densify_matrix(data: Input, is_declared: bool) -> Input | None:
    """Densify a square sparse array, or return None if it should be read as features."""
    matrix = data.array
    diagonal = matrix.diagonal()
    is_mostly_full = 2 * matrix.nnz > len(diagonal) ** 2
    resembles_matrix = (
        is_declared or not diagonal.any() or (has_self_loops(diagonal) and not is_mostly_full)
    )
    resembles_matrix = resembles_matrix or not (matrix != matrix.T).nnz
    if not (resembles_matrix or is_mostly_full):  # a full one may be a matrix with rounding noise
        return None
    if not _are_zeros_duplicates(matrix, get_relative_tolerance(data)):
        if resembles_matrix:
            raise make_graph_error(data.name, is_declared)
        return None
    dense = allocate_array(data.source_backend, matrix.shape, matrix.dtype.name)
    return Input(data.name, matrix.toarray(out=dense), data.source_backend)


def _are_zeros_duplicates(matrix: Any, relative_error: float) -> bool:
    """Return whether all zeros are between duplicates. Each stored entry is read about once."""
    n = matrix.shape[0]

    def read_dense_row(i: int) -> np.ndarray:
        stored = slice(matrix.indptr[i], matrix.indptr[i + 1])
        row = np.bincount(matrix.indices[stored], matrix.data[stored], n)
        row[i] = 0
        return row

    is_seen = np.zeros(n, bool)
    for i in range(n):
        if is_seen[i]:
            continue
        row = read_dense_row(i)
        for j in np.flatnonzero(row == 0).tolist():
            if j != i and (np.abs(read_dense_row(j) - row) > relative_error * np.abs(row)).any():
                return False
            is_seen[j] = True
    return True
