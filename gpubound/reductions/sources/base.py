"""The base classes of the sources of distances, and the source for a precomputed matrix."""

import copy
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpubound.backends import Array
from gpubound.backends.arithmetic import scale_by_power_of_two
from gpubound.engine import (
    Reader,
    RowPanels,
    RowReducer,
    Settings,
    Source,
    Tile,
    UpperTriangle,
    allocate_array,
)
from gpubound.kernels.formulas.tolerances import CANCELLATION_THRESHOLDS
from gpubound.kernels.numba.layout import STRIDE, allocate_block
from gpubound.validation.preparation.matrix.rows import expand_condensed
from gpubound.validation.preparation.prepared import PreparedMatrix, PreparedPoints
from gpubound.validation.preparation.subnormals import downcast_to_float32

_MAX_SAFE_EXPONENT = 60  # up to it, no float32 distance is subnormal in the caller's units
_MIN_MIRRORED_FEATURES = 32  # with fewer, a kernel computes a distance faster than it is copied
_MIN_MIRRORED_VALUES = 3 * 2**13
_MAX_DIFFERENCE_FEATURES = 64  # up to here differences are as fast as BLAS, and need no repair
_MAX_CANCELLED_FRACTION = 1 / 16  # above it, repairs cost more than BLAS saves
_CANCELLATION_SAMPLE = 64


class DistanceSource[Prepared: PreparedPoints | PreparedMatrix](Source):
    """The tiles of a prepared input's distances.

    A tile is finite and not negative, and a point's distance to itself is exactly 0. Its units are
    those of ``prepared``. For the kernels it is C-ordered, and may have padding after each row.
    """

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.backend, self.dtype = prepared, prepared.backend, prepared.dtype
        self.n_rows, self.n_columns = prepared.shape
        self.prepare_columns()
        self.prepare_rows()

    def prepare_columns(self) -> None:
        """Do the work that does not depend on the rows."""

    def prepare_rows(self) -> None:
        """Do the work that `replace_rows` must repeat."""

    def replace_rows(self, prepared: Prepared) -> Self:
        """Return a source for an input with the same columns."""
        other = copy.copy(self)
        other.prepared, other.n_rows = prepared, prepared.shape[0]
        other.prepare_rows()
        return other

    @property
    def row_schedule(self) -> RowPanels:
        """The schedule that visits every column of each row."""
        return RowPanels()

    def compute_symmetric(self, dtype: str, settings: Settings) -> Array | None:
        """Return all the distances, if half of them can be mirrored."""
        return None


def copy_distances(source: DistanceSource[Any], dtype: str) -> RowReducer:
    """Return an accumulator of the distances themselves, in the caller's units."""
    backend, prepared, n = source.backend, source.prepared, source.n_columns
    may_be_tiny = prepared.dtype == "float64" or prepared.exponent > _MAX_SAFE_EXPONENT
    may_flush = backend.flushes_subnormals and dtype == "float32" and may_be_tiny

    def convert_tile(tile: Tile) -> Array:
        values = backend.cast(tile.values[:, :n], "float64") if may_flush else tile.values[:, :n]
        values = prepared.rescale_to_input_units(values)
        return downcast_to_float32(backend, values) if may_flush else backend.cast(values, dtype)

    return RowReducer(convert_tile, (n,), dtype, 48 if may_flush else 12)


class FeatureSource(DistanceSource[PreparedPoints]):
    """Distances between feature vectors, for any rectangle of rows and columns."""

    @property
    def triangle_schedule(self) -> UpperTriangle:
        return UpperTriangle(panel_rows=min(240, self.preferred_rows))

    def compute_symmetric(self, dtype: str, settings: Settings) -> Array | None:
        prepared, n, schedule = self.prepared, self.n_rows, self.triangle_schedule
        if not (
            prepared.is_symmetric and prepared.metric.reductions and self.backend.name == "numpy"
        ):
            return None
        if prepared.is_tuned and prepared.rows.shape[1] < _MIN_MIRRORED_FEATURES:
            return None
        square = allocate_array(self.backend, prepared.shape, dtype)

        def mirror_tile(tile: Tile) -> None:
            # Only the sole accumulator of a pass may overwrite tile.values, as this one does.
            rows, upper = tile.rows, tile.values[:, : n - tile.rows.start]
            square[rows, rows.start :] = upper = prepared.rescale_to_input_units(
                upper, in_place=True
            )
            square[rows.stop :, rows] = upper[:, len(upper) :].T

        # Temporaries that are larger than the result make the heap shrink after each call, and
        # page faults then dominate the next call.
        height = min(schedule.panel_rows or n, max(n // 8, _MIN_MIRRORED_VALUES // n))
        schedule = replace(schedule, panel_rows=height, is_ordered=False)
        mirror = RowReducer(mirror_tile, None, bytes_per_value=8)
        schedule.run(self, {"": mirror}, settings, "distances")
        return square


class BufferedSource(FeatureSource):
    """Distances on the CPU, written to a padded buffer that each thread reuses."""

    # For the upper triangle. Each kernel's row step divides 320.
    tile_width, max_tile_rows = 2048, 320
    alignment = STRIDE  # of the first column that `fill_tile` accepts

    @abstractmethod
    def fill_tile(self, rows: slice, columns: slice, block: np.ndarray) -> None:
        """Write to the start of each row of ``block``. ``columns`` must be aligned."""

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        buffer = allocate_block(max_rows, max_columns, self.dtype)

        def read_tile(rows: slice, columns: slice) -> np.ndarray:
            block, offset = buffer[: rows.stop - rows.start], columns.start % self.alignment
            self.fill_tile(rows, slice(columns.start - offset, columns.stop), block)
            is_padded = self.prepared.is_tuned and not offset
            return block if is_padded else block[:, offset : offset + columns.stop - columns.start]

        return read_tile


def has_upcast_points(prepared: PreparedPoints, center: Array) -> bool:
    """Return whether a transform has left float32 points in float64, which halves their speed."""
    return bool(center.dtype.itemsize > np.dtype(prepared.dtype).itemsize)


def should_use_blas(prepared: PreparedPoints, center: Array) -> bool:
    """Return whether a product of centered points, with repairs, is faster than differences."""
    backend, (n, d), dtype = prepared.backend, prepared.columns.shape, prepared.dtype
    slowdown = 1 + has_upcast_points(prepared, center)
    if not prepared.metric.is_quadratic or d * slowdown <= _MAX_DIFFERENCE_FEATURES:
        return False
    indices = backend.from_host(np.random.default_rng(0).permutation(n)[:_CANCELLATION_SAMPLE])
    sample = backend.to_host(prepared.columns[indices, :] - center).astype(np.float64)
    products = np.einsum("ik,jk->ij", sample, sample)  # matmul would leave BLAS threads spinning
    norm_sums = products.diagonal()[:, None] + products.diagonal()
    is_cancelled = norm_sums - 2 * products < CANCELLATION_THRESHOLDS[dtype, dtype] * norm_sums
    return bool(2 * np.triu(is_cancelled, 1).mean() <= _MAX_CANCELLED_FRACTION * slowdown)


class MatrixSource(DistanceSource[PreparedMatrix]):
    """Whole rows of a precomputed matrix."""

    min_threaded_work = 2**19

    def prepare_columns(self) -> None:
        indices = self.prepared.input_indices
        self._columns = None if indices is None else self.backend.from_host(indices)

    def prepare_rows(self) -> None:
        matrix = self.prepared
        has_all_rows = np.array_equal(matrix.row_indices, np.arange(matrix.size))
        self.rows_are_views = has_all_rows and self._columns is None and matrix.entries.ndim == 2
        self.bytes_per_value = 48 * -(-matrix.size // self.n_columns)
        with matrix.source_backend.activate_device():
            self._rows = matrix.source_backend.from_host(matrix.row_indices)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        backend, matrix = self.backend, self.prepared
        zero = backend.from_host(np.zeros(1, self.dtype))

        def read_tile(rows: slice, columns: slice) -> Array:
            block = backend.cast(self.fetch_rows(rows), self.dtype)
            block = backend.make_contiguous(backend.xp.maximum(block, zero))
            backend.put_in_rows(block, matrix.diagonal_indices[rows], 0.0)
            scale_by_power_of_two(block, matrix.exponent)
            return block

        return read_tile

    def fetch_rows(self, rows: slice) -> Array:
        """Return rows as they are stored, with any rounding error."""
        origin, entries, xp = self.prepared.source_backend, self.prepared.entries, self.backend.xp
        with origin.activate_device():
            if entries.ndim == 1:
                block = expand_condensed(origin, entries, self.prepared.size, self._rows[rows])
            elif self.rows_are_views:
                block = entries[rows, :]
            else:
                block = origin.take_rows(entries, self._rows[rows])
        block = self.backend.transfer_array(block, origin)
        return block if self._columns is None else xp.take(block, self._columns, axis=1)
