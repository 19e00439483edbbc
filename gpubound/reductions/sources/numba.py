"""Distances by Numba's kernels. Importing this module imports Numba."""

from dataclasses import replace
from typing import Self

import numpy as np

from gpubound.backends.arithmetic import (
    compute_squared_norms,
    estimate_center,
    scale_by_power_of_two,
)
from gpubound.engine import ColumnChunks, Reader, RowPanels
from gpubound.kernels.formulas.tolerances import CANCELLATION_THRESHOLDS
from gpubound.kernels.numba import differences, products
from gpubound.kernels.numba.layout import STRIDE, allocate_block
from gpubound.kernels.numba.sparse import make_sparse_kernel, pack_sparse
from gpubound.reductions.sources.base import BufferedSource, MatrixSource, should_use_blas
from gpubound.validation.preparation.sparse import is_centred

_CHUNK_VALUES, _MAX_CHUNK_COLUMNS = 2**23, 2**16  # of streamed columns


class DenseSource(BufferedSource):
    def prepare_columns(self) -> None:
        prepared, self.bytes_per_value = self.prepared, np.dtype(self.dtype).itemsize
        if prepared.is_streamed:
            self._uses_blas = False
            return
        self._columns = np.ascontiguousarray(prepared.columns)
        self._center = estimate_center(self.backend, self._columns)
        self._uses_blas = should_use_blas(prepared, self._center)
        if self._uses_blas:
            self._centered = np.empty(self._columns.shape, self.dtype)
            np.subtract(self._columns, self._center, out=self._centered)
            self._norms = allocate_block(1, self.n_columns + STRIDE, self.dtype)[0]
            self._norms[: self.n_columns] = compute_squared_norms(self.backend, self._centered)
            self.alignment = 1
        else:
            self.panels = differences.pack_panels(self._columns)
            self.alignment = self.panels.shape[2]
            reductions = prepared.metric.reductions
            self._kernels = list(map(differences.compile_difference_kernel, reductions))

    def prepare_rows(self) -> None:
        rows = self.prepared.rows
        self._rows = rows[:, :] if self.prepared.is_streamed else rows

    @property
    def can_fuse(self) -> bool:
        """Whether one kernel computes a whole distance, and so can also sum it."""
        return not self._uses_blas and len(self.prepared.metric.reductions) == 1

    def read_rows(self, rows: slice) -> np.ndarray:
        return np.ascontiguousarray(self._rows[rows, :])

    @property
    def preferred_rows(self) -> int:
        # BLAS repacks all the columns for each tile, which only a tall tile amortizes.
        step = 240 if self._uses_blas else 60
        return max(step, 2**19 // self.n_columns // step * step)

    @property
    def row_schedule(self) -> RowPanels:
        if not self.prepared.is_streamed:
            return RowPanels()
        width = max(1, min(_MAX_CHUNK_COLUMNS, _CHUNK_VALUES // self._rows.shape[1]))
        return ColumnChunks(chunk_columns=width, panel_rows=240 if width < 2**16 else 60)

    def load_columns(self, columns: slice) -> Self:
        points = {"rows": self._rows, "columns": self.prepared.columns[columns, :]}
        return type(self)(
            replace(self.prepared, is_streamed=False, diagonal_indices=None, **points)
        )

    def fill_tile(self, rows: slice, columns: slice, block: np.ndarray) -> None:
        points = self.read_rows(rows)
        if self._uses_blas:
            centered = (points - self._center).astype(self.dtype, copy=False)
            tile = block[:, : columns.stop - columns.start]
            norms = compute_squared_norms(self.backend, centered), self._norms[columns.start :]
            centered *= -2
            np.matmul(centered, self._centered[columns].T, out=tile)
            repair = CANCELLATION_THRESHOLDS[self.dtype, self.dtype], self.prepared.metric.has_root
            products.finish_products(block, *norms, points, self._columns[columns], *repair)
        else:
            width = self.alignment
            panels = self.panels[columns.start // width : -(-columns.stop // width)]
            for kernel in self._kernels:
                kernel(points, panels, block)


class SparseSource(BufferedSource):
    tile_width, max_tile_rows = 16_384, 64  # each tile searches the index for its first column

    def prepare_columns(self) -> None:
        columns, self._is_centered = self.prepared.columns, is_centred(self.prepared.metric)
        self._columns, self._index = pack_sparse(columns), pack_sparse(columns.tocsc())
        self.bytes_per_value = 24 if self._is_centered else 8
        if self._is_centered:
            self._column_means = columns.sum(axis=1) / np.sqrt(columns.shape[1])
            self.dtype = "float64"  # for the subtraction in `fill_tile`

    def prepare_rows(self) -> None:
        prepared, threshold = self.prepared, CANCELLATION_THRESHOLDS["float64", self.prepared.dtype]
        rows = self._columns if prepared.rows is prepared.columns else pack_sparse(prepared.rows)
        self._kernels = [
            make_sparse_kernel(reduction, rows, self._columns, self._index, threshold)
            for reduction in prepared.metric.reductions
        ]
        if self._is_centered:
            self._row_means = prepared.rows.sum(axis=1) / np.sqrt(prepared.rows.shape[1])

    @property
    def preferred_rows(self) -> int:
        return max(16, 2**19 // self.n_columns)

    def fill_tile(self, rows: slice, columns: slice, block: np.ndarray) -> None:
        for kernel in self._kernels:
            kernel(rows, columns, block)
        if self._is_centered:  # remove the part of the squared distance that the means contribute
            tile = block[:, : columns.stop - columns.start]
            tile -= (self._row_means[rows, None] - self._column_means[columns]) ** 2
            np.maximum(tile, 0, out=tile)


class PaddedMatrixSource(MatrixSource):
    """Rows of a matrix, copied to the padded buffer that the kernels require."""

    def prepare_rows(self) -> None:
        super().prepare_rows()
        if self.rows_are_views and self.prepared.source_backend.name == "numpy":
            self.bytes_per_value = 8

    @property
    def preferred_rows(self) -> int:
        return max(8, 2**18 // self.prepared.size)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        matrix, buffer = self.prepared, allocate_block(max_rows, self.n_columns, self.dtype)

        def read_tile(rows: slice, columns: slice) -> np.ndarray:
            block = buffer[: rows.stop - rows.start]
            block[:, : self.n_columns] = self.fetch_rows(rows)
            if matrix.has_negatives:
                np.maximum(block, 0, out=block)
            scale_by_power_of_two(block, matrix.exponent)
            block[np.arange(len(block)), matrix.diagonal_indices[rows]] = 0
            return block

        return read_tile
