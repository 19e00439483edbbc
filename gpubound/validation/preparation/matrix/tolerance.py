"""The rounding error that is tolerated in a dissimilarity matrix."""

import functools
import math

import numpy as np

from gpubound.validation.arrays import Input
from gpubound.validation.preparation.matrix.rows import StoredMatrix, sample_indices

_SAMPLE_ROWS = 9
_MAX_ENTRY_RATIO = 8  # of an ordinary matrix's largest entry to a typical one


def get_relative_tolerance(data: Input) -> float:
    """Return the relative error of a distance from a matrix product: half its digits."""
    return max(8 * math.sqrt(np.finfo(data.precision).eps), 2 * data.epsilon)


class Tolerance:
    """Proportional to typical entries, so that outliers do not increase it for the rest."""

    def __init__(self, data: Input, matrix: StoredMatrix, largest: float) -> None:
        self._matrix, self._largest, self._relative = matrix, largest, get_relative_tolerance(data)
        # The noise in 1 - cosine is that of numbers near 1, however small the entries are.
        self._minimum = 32 * float(np.finfo(data.precision).eps) * min(1.0, largest)
        self._row_tolerances = np.full(matrix.n, np.nan)
        self.maximum = self._relative * largest

    @functools.cached_property
    def base_tolerance(self) -> float:
        """The error that is allowed in any entry."""
        tolerances = np.sort(
            self._compute_row_tolerances(sample_indices(self._matrix.n, _SAMPLE_ROWS))
        )
        return float(tolerances[(len(tolerances) - 1) // 2])

    def compute_entry_tolerances(self, i: int, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Return the allowed error in each entry of a finite row and of its transposed column."""
        allowed: np.ndarray = np.maximum(
            self.base_tolerance, self._relative * np.minimum(row, column)
        )
        errors = np.maximum(np.abs(row - column), -np.minimum(row, column))
        errors[i] = abs(row[i])
        # Points that are far from the rest have more noise among themselves.
        violations = np.flatnonzero(errors > allowed)
        if (
            violations.size
            and (limit := self._compute_row_tolerances(np.array([i]))[0])
            >= errors[violations].max()
        ):
            allowed[violations] = np.maximum(
                allowed[violations], np.minimum(limit, self._compute_row_tolerances(violations))
            )
        return allowed

    def _compute_row_tolerances(self, rows: np.ndarray) -> np.ndarray:
        for i in rows[np.isnan(self._row_tolerances[rows])]:
            typical = _compute_typical_entry(np.delete(self._matrix.read_rows(np.array([i]))[0], i))
            self._row_tolerances[i] = max(
                self._minimum, self._relative * min(self._largest, _MAX_ENTRY_RATIO * typical)
            )
        return np.asarray(self._row_tolerances[rows])


def _compute_typical_entry(entries: np.ndarray) -> float:
    """Return the median distinct magnitude, since duplicates repeat their rounding error."""
    magnitudes = np.sort(np.abs(entries[np.isfinite(entries) & (entries != 0)]))
    distinct = np.unique(
        magnitudes[: max(1, len(magnitudes) - 1)]
    )  # the largest may be to a far point
    return float(distinct[len(distinct) // 2]) if distinct.size else 0.0
