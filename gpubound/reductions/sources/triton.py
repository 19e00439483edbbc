"""Distances between feature vectors by Triton's kernels. Importing this module imports Triton.

The points are read in chunks, directly into the layout of the kernels. If a transform has upcast
float32 points, each coordinate is split into two float32 values, whose sum has 48 bits, since most
GPUs are 32 or 64 times slower in float64.
"""

from typing import Any

import numpy as np

from gpubound.backends import Array, CudaBackend
from gpubound.backends.arithmetic import compute_squared_norms, estimate_center, split_chunks
from gpubound.engine import Reader
from gpubound.engine.schedules import MIN_GPU_ROWS
from gpubound.kernels.formulas.tolerances import CANCELLATION_THRESHOLDS
from gpubound.kernels.triton import differences, products
from gpubound.kernels.triton.differences import PointSlice
from gpubound.reductions.sources.base import FeatureSource, has_upcast_points, should_use_blas

# Coordinates compared in one launch: about 20 ms on a fast GPU, so a slow one still cancels soon.
_WORK_PER_LAUNCH = 2**38
_WORK_PER_PAIR = 32  # besides its coordinates
_MAX_FLOAT32_PRODUCT_LENGTH = 4096  # cuBLAS adds terms sequentially, so their errors accumulate


class DeviceSource(FeatureSource):
    backend: CudaBackend

    def prepare_columns(self) -> None:
        prepared, self.bytes_per_value = self.prepared, np.dtype(self.dtype).itemsize
        self.center = estimate_center(self.backend, prepared.columns)
        self.is_split = has_upcast_points(prepared, self.center)
        is_long = (
            self.dtype == "float32" and prepared.columns.shape[1] > _MAX_FLOAT32_PRODUCT_LENGTH
        )
        self.uses_blas = not is_long and should_use_blas(prepared, self.center)
        self.packed_columns = self._pack_points(prepared.columns)

    def prepare_rows(self) -> None:
        prepared, self._packed_rows = self.prepared, self.packed_columns
        if prepared.diagonal_indices is None:
            self._packed_rows = self._pack_points(prepared.rows)

    def read_rows(self, rows: slice) -> PointSlice:
        prepared = self.prepared
        if prepared.diagonal_indices is None or prepared.rows is prepared.columns:
            return PointSlice(self._packed_rows, rows)
        # Rows that are columns too are not read again, since a transform may round differently.
        selected = self.packed_columns.select_points(prepared.diagonal_indices[rows])
        return PointSlice(selected, slice(0, rows.stop - rows.start))

    @property
    def can_fuse(self) -> bool:
        """Whether one kernel computes a whole distance, and so can also sum it."""
        return not self.uses_blas and len(self.prepared.metric.reductions) == 1

    @property
    def preferred_rows(self) -> int:
        work_per_row = self.n_columns * (self.prepared.columns.shape[1] + _WORK_PER_PAIR)
        step = differences.BLOCK_N
        return max(MIN_GPU_ROWS, int(_WORK_PER_LAUNCH // work_per_row) // step * step)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        return self._compute_tile

    def _compute_tile(self, rows: slice, columns: slice) -> Array:
        """Each tile is a new allocation, so that one that is too large can be halved."""
        backend, metric = self.backend, self.prepared.metric
        x, y = self.read_rows(rows), PointSlice(self.packed_columns, columns)
        if self.uses_blas:
            points: list[Any] = [packed.select_points(indices) for packed, indices in (x, y)]
            repair = CANCELLATION_THRESHOLDS[self.dtype, self.dtype], metric.has_root
            return products.fill_block(backend, points[0], points[1], *repair, self.dtype)
        return differences.fill_block(backend, metric.reductions, x, y)

    def _pack_points(self, points: Array) -> Any:
        if self.uses_blas:
            return self._center_points(points)
        backend, xp = self.backend, self.backend.xp
        n, d = points.shape
        packed = differences.allocate_packed(backend, n, d, self.dtype, self.is_split)
        for chunk in split_chunks(points):
            values = points[chunk, :]
            if self.is_split:
                high = backend.cast(values, "float32")
                pairs = xp.stack([high, backend.cast(values - high, "float32")], axis=2)
                values = xp.reshape(pairs, (values.shape[0], -1))
            differences.pack_points(backend, values, packed, chunk)
        return packed

    def _center_points(self, points: Array) -> products.CenteredPoints:
        backend, shape = self.backend, tuple(points.shape)
        centered, exact = backend.empty(shape, self.dtype), backend.empty(shape, self.dtype)
        norms = backend.empty(shape[:1], self.dtype)
        for chunk in split_chunks(points):
            values = points[chunk, :]
            centered[chunk] = offsets = values - self.center
            exact[chunk] = offsets - centered[chunk] if self.is_split else values
            norms[chunk] = compute_squared_norms(backend, centered[chunk])
        return products.CenteredPoints(centered, norms, exact, self.is_split)
