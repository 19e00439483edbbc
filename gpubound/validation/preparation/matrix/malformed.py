"""Detecting a dissimilarity matrix with the wrong shape or row order, which is not features."""

import numpy as np

from gpubound.validation.arrays import Input
from gpubound.validation.preparation.matrix.rows import StoredMatrix, sample_indices
from gpubound.validation.preparation.matrix.tolerance import get_relative_tolerance

_SAMPLE_ROWS, _ZEROS_PER_ROW = 24, 6
_MIN_MIRRORED_ROWS = 3  # rows that mirror each other; two may well do so by chance
_MAX_SHAPE_DIFFERENCE = 5  # rows or columns too many, besides a tenth of them all


def validate_not_malformed_matrix(data: Input) -> None:
    n, d = data.array.shape
    if min(n, d) < _MIN_MIRRORED_ROWS or abs(n - d) > _MAX_SHAPE_DIFFERENCE + min(n, d) // 10:
        return
    indices = sample_indices(n, _SAMPLE_ROWS)
    if not data.is_sparse:
        with data.source_backend.activate_device():
            rows = StoredMatrix(data.array, data.source_backend, n).read_rows(indices)
    elif 2 * data.array.nnz > n * d:
        rows = data.array[indices].toarray().astype(np.float64)
    else:
        return
    min_count = max(_MIN_MIRRORED_ROWS, len(indices) * min(n, d) / n * 2 / 3)
    with np.errstate(all="ignore"):
        if _count_mirrored(rows, get_relative_tolerance(data)) < min_count:
            return
    cause = (
        "its rows are not in the order of its columns"
        if n == d
        else f"it has {n} rows and {d} columns"
    )
    raise ValueError(
        f"{data.name} looks like a dissimilarity matrix, but {cause}. Fix the matrix, so that it "
        "has one row and one column for each point, in the same order, or, if it holds features, "
        "name a metric, such as 'euclidean'"
    )


def _count_mirrored(rows: np.ndarray, relative_error: float) -> int:
    """Count the rows that are mutually symmetric, taking a zero in each as its diagonal."""
    magnitudes = np.abs(rows)
    tolerance = relative_error * np.sort(magnitudes, axis=1)[:, rows.shape[1] // 2]
    is_zero = magnitudes <= tolerance[:, None]
    is_zero &= tolerance[:, None] > 0  # a row of counts or indicators is mostly zeros
    # A row may have other zeros, for its duplicates or in a column of labels, so each is tried.
    zero_rows, columns = np.nonzero(is_zero & (is_zero.cumsum(axis=1) <= _ZEROS_PER_ROW))
    if len(columns) < _MIN_MIRRORED_ROWS:
        return 0
    square, is_blank = rows[np.ix_(zero_rows, columns)], is_zero[np.ix_(zero_rows, columns)]
    mirrors = np.abs(square - square.T) <= relative_error * square
    mirrors &= ~is_blank
    agrees, selected = mirrors | (is_blank & is_blank.T), list[int]()
    for k in np.argsort(-mirrors.sum(axis=1), kind="stable").tolist():
        if zero_rows[k] not in zero_rows[selected] and agrees[k, selected].all():
            selected.append(k)
    # Small integers mirror each other by chance, so few values are no evidence.
    values = square[np.ix_(selected, selected)][mirrors[np.ix_(selected, selected)]]
    is_varied = len(np.unique(values)) >= min(3, len(selected) - 1)
    return len(selected) if is_varied and 2 * len(values) > len(selected) ** 2 else 0
