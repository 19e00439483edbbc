"""Validated points or a validated matrix, with the backend and implementation to use."""

import operator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import scale_by_power_of_two
from gpubound.metrics.table import Metric
from gpubound.validation.preparation.dense import select_points

type ImplementationName = Literal["array_api", "numba", "triton"]


@dataclass(frozen=True)
class PreparedInput:
    """The distances from some points (the rows) to all the points (the columns)."""

    backend: Backend
    implementation: ImplementationName
    metric: Metric
    dtype: str
    exponent: int  # a tile holds the distances times 2 ** exponent, and times the divisor
    divisor: float
    diagonal_indices: Array  # the column of each row's own point; None for a second set of points

    @property
    def is_tuned(self) -> bool:
        return self.implementation != "array_api"

    def rescale_to_input_units(self, distances: Array, in_place: bool = False) -> Array:
        """Return the distances in the caller's units. The result may be ``distances`` itself."""
        safe_exponent = self.exponent if abs(self.exponent) < 90 else 0
        if (self.exponent, self.divisor) != (0, 1):
            divide: Any = operator.itruediv if in_place else operator.truediv
            distances = divide(distances, self.divisor * 2.0**safe_exponent)
            scale_by_power_of_two(distances, safe_exponent - self.exponent)
        return distances


@dataclass(frozen=True)
class PreparedPoints(PreparedInput):
    """Features that are validated, transformed and scaled.

    For Triton, or if streamed, they are not copied but held by a `PointReader`. So index them only
    as ``points[rows, :]``, or by `select_points`.
    """

    rows: Array  # the same object as ``columns``, if all the points are rows
    columns: Array
    input_indices: np.ndarray | None  # of the columns in the caller's array, if they differ
    is_streamed: bool = False  # whether the columns are loaded a chunk at a time

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.columns.shape[0]

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.columns, "nnz")

    @property
    def is_symmetric(self) -> bool:
        """A caller's function may be asymmetric."""
        return self.rows is self.columns and self.metric.function is None

    def select_rows(self, indices: np.ndarray) -> Self:
        diagonal = self.backend.from_host(indices)
        rows = select_points(self.backend, self.columns, diagonal)
        return replace(self, diagonal_indices=diagonal, rows=rows)

    def select_subset(self, indices: np.ndarray) -> Self:
        points = select_points(self.backend, self.columns, self.backend.from_host(indices))
        return replace(
            self,
            diagonal_indices=self.backend.arange(0, len(indices)),
            rows=points,
            columns=points,
            input_indices=indices if self.input_indices is None else self.input_indices[indices],
        )


@dataclass(frozen=True)
class PreparedMatrix(PreparedInput):
    """Precomputed distances: a square, or its condensed upper triangle.

    The entries stay on ``source_backend``, and are transferred a tile at a time.
    """

    entries: Array
    source_backend: Backend
    size: int  # of the whole matrix
    has_negatives: bool  # possibly, and then only from rounding
    row_indices: np.ndarray
    input_indices: np.ndarray | None = None  # of the columns; None for all, in order

    @property
    def shape(self) -> tuple[int, int]:
        columns = self.input_indices
        return len(self.row_indices), self.size if columns is None else len(columns)

    def select_rows(self, indices: np.ndarray) -> Self:
        rows = indices if self.input_indices is None else self.input_indices[indices]
        return replace(self, diagonal_indices=self.backend.from_host(indices), row_indices=rows)

    def select_subset(self, indices: np.ndarray) -> Self:
        rows, diagonal = self.select_rows(indices).row_indices, self.backend.arange(0, len(indices))
        return replace(self, diagonal_indices=diagonal, row_indices=rows, input_indices=rows)

    def select_stored_rows(self, rows: np.ndarray) -> Self:
        """Return these rows of the whole matrix with all its columns, which are read fastest."""
        return replace(self, input_indices=None).select_rows(rows)
