"""Distances between feature vectors on the array API, for every backend.

The arithmetic is float64 for any input, so no TF32 or autocast setting affects it.
"""

from abc import abstractmethod

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import compute_squared_norms, estimate_center
from gpubound.engine import Reader, Settings, UpperTriangle, open_progress
from gpubound.engine.schedules import split_range
from gpubound.kernels.formulas.tolerances import CANCELLATION_THRESHOLDS
from gpubound.reductions.sources.base import FeatureSource
from gpubound.validation.preparation.prepared import PreparedPoints

_SINGLE_TILE_VALUES = 2**18  # distances, which BLAS then divides among its own threads
# Points are wide if they have more features than this, or than this fraction of their number.
# Copying them then costs more than a few passes over the distances.
_MIN_WIDE_FEATURES, _MIN_WIDE_FRACTION = 128, 1 / 8
_CENTERING_SAMPLE = 8


class ArraySource(FeatureSource):
    """Each tile is a new array."""

    min_threaded_work = 2**19

    @abstractmethod
    def compute_tile(self, rows: slice, columns: slice) -> Array:
        """Return the distances in float64."""

    @abstractmethod
    def get_triangle_rows(self) -> int: ...

    @property
    def triangle_schedule(self) -> UpperTriangle:
        min_work = 2**28 // (64 + self.prepared.rows.shape[1])
        return UpperTriangle(panel_rows=self.get_triangle_rows(), min_threaded_work=min_work)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        return lambda rows, columns: self.backend.cast(self.compute_tile(rows, columns), self.dtype)


class DifferenceSource(ArraySource):
    bytes_per_value = 64

    def prepare_columns(self) -> None:
        backend, xp = self.backend, self.backend.xp
        self._reductions = [
            (*reduction.rebind_globals(backend.functions), reduction.largest)
            for reduction in self.prepared.metric.reductions
        ]
        flat = xp.reshape(self.prepared.columns.T, (-1,))  # a copy, contiguous by coordinate
        self._by_coordinate = xp.reshape(backend.cast(flat, "float64"), (-1, 1, self.n_columns))

    def get_triangle_rows(self) -> int:
        """The temporaries favor small tiles, until threads need longer steps."""
        n = self.n_columns
        return max(self.backend.block_values // 2 // n, min(n // 64, 80), 1)

    def compute_tile(self, rows: slice, columns: slice) -> Array:
        xp, points = self.backend.xp, self.backend.cast(self.prepared.rows[rows, :], "float64")
        (height, d), points, result = points.shape, points.T[:, :, None], None
        step = max(1, 2**13 // (height * self.n_columns))  # coordinates for each call
        for term, finish, is_maximum in self._reductions:
            total = None
            for k in split_range(slice(0, d), step):
                terms = term(points[k, ...], self._by_coordinate[k, :, columns], result)
                reduce_terms = xp.max if is_maximum else xp.sum
                terms = reduce_terms(terms, axis=0) if step > 1 else terms[0, ...]
                if total is None or is_maximum:
                    total = terms if total is None else xp.maximum(total, terms)
                else:
                    total += terms
            result = finish(total, result)
        return result


class ProductSource(ArraySource):
    """|x|² + |y|² - 2x·y, with the entries that cancel recomputed from differences."""

    bytes_per_value = 56  # if every entry of a tile needs repair

    def __init__(self, prepared: PreparedPoints, shifts: Array = None) -> None:
        """Column j stands for the unrounded sum of ``prepared.columns[j]`` and ``shifts[j]``."""
        self._shifts = shifts
        super().__init__(prepared)

    def prepare_columns(self) -> None:
        backend, columns, (n, d) = self.backend, self.prepared.columns, self.prepared.columns.shape
        self._is_wide, self._center = d > min(_MIN_WIDE_FEATURES, _MIN_WIDE_FRACTION * n), None
        if self._is_wide and self._shifts is None and _surrounds_origin(backend, columns):
            self._centered = backend.cast(columns, "float64")
        else:
            self._center = backend.cast(estimate_center(backend, columns), "float64")
            self._centered = columns - self._center
        if self._shifts is not None:
            self._centered += self._shifts
        self._norms = compute_squared_norms(backend, self._centered)
        if not self._is_wide:  # with two more coordinates, the product adds the norms too
            norms = self._norms[:, None]
            parts = [self._centered, norms, backend.xp.ones_like(norms)]
            self._augmented = backend.xp.concat(parts, axis=1)
            self._centered = self._augmented[:, :d]

    @property
    def preferred_rows(self) -> int:
        is_wide = self.prepared.rows.shape[1] > _MIN_WIDE_FEATURES
        is_single_tile = is_wide and self.value_count <= _SINGLE_TILE_VALUES
        return self.n_rows if is_single_tile else super().preferred_rows

    def get_triangle_rows(self) -> int:
        min_rows = min(128, 32 + self.prepared.rows.shape[1])  # BLAS repacks the columns each time
        return max(min_rows, _SINGLE_TILE_VALUES * 3 // 5 // self.n_columns)

    def compute_symmetric(self, dtype: str, settings: Settings) -> Array | None:
        """A small result is one tile, which is returned without a copy."""
        is_small = self.value_count <= _SINGLE_TILE_VALUES and not settings.memory_limit
        if not (is_small and self.backend.name == "numpy" and dtype == "float64"):
            return super().compute_symmetric(dtype, settings)
        with open_progress(settings.progress, "distances", self.n_rows, self.value_count) as show:
            tile = self.compute_tile(slice(0, self.n_rows), slice(0, self.n_columns))
            show(self.n_rows)
        return self.prepared.rescale_to_input_units(tile, in_place=True)

    def compute_tile(self, rows: slice, columns: slice) -> Array:
        backend, xp, prepared = self.backend, self.backend.xp, self.prepared
        points, width = prepared.rows[rows, :], columns.stop - columns.start
        if prepared.rows is prepared.columns:  # BLAS halves the work of an array times itself
            centered, norms = self._centered[rows, :], self._norms[rows][:, None]
        else:
            is_centered = self._center is None
            centered = backend.cast(points, "float64") if is_centered else points - self._center
            norms = compute_squared_norms(backend, centered)[:, None]
        if self._is_wide:
            squares = centered @ self._centered[columns, :].T
            squares *= -2.0
            squares += self._norms[columns]
            squares += norms
        else:
            augmented = xp.concat([-2.0 * centered, xp.ones_like(norms), norms], axis=1)
            squares = augmented @ self._augmented[columns, :].T
        # The norms of two points that cancel differ by under a fifth, so one stands for both.
        is_cancelled = squares < 2.25 * CANCELLATION_THRESHOLDS["float64", self.dtype] * norms
        # Part of a row may lack the diagonal, which is then repaired like any cancelled entry.
        has_diagonal = prepared.rows is prepared.columns or width == self.n_columns
        if has_diagonal and prepared.diagonal_indices is not None:
            diagonal = prepared.diagonal_indices[rows] - columns.start
            backend.put_in_rows(squares, diagonal, 0.0)
            backend.put_in_rows(is_cancelled, diagonal, False)
        (indices,) = xp.nonzero(xp.reshape(is_cancelled, (-1,)))  # the only device synchronization
        if indices.shape[0]:
            exact = self._recompute_squares(
                points, indices // width, indices % width + columns.start
            )
            backend.put_masked(squares, is_cancelled, indices, exact)
        if prepared.metric.has_root:
            backend.sqrt_in_place(squares)
        return squares

    def _recompute_squares(self, points: Array, i: Array, j: Array) -> Array:
        backend, exact = self.backend, self.backend.empty((i.shape[0],), "float64")
        step = max(1, points.shape[0] * max(1, self.n_columns // (2 * points.shape[1])))
        for chunk in split_range(slice(0, i.shape[0]), step):
            differences = backend.cast(backend.take_rows(points, i[chunk]), "float64")
            differences -= backend.take_rows(self.prepared.columns, j[chunk])
            if self._shifts is not None:
                differences -= backend.take_rows(self._shifts, j[chunk])
            exact[chunk] = compute_squared_norms(backend, differences)
        return exact


def _surrounds_origin(backend: Backend, points: Array) -> bool:
    """Return whether sampled points are about as far from each other as from the origin.

    Centering would then avoid no repairs. A wrong answer costs time, never accuracy.
    """
    sample = backend.cast(points[:: -(-points.shape[0] // _CENTERING_SAMPLE), :], "float64")
    products = backend.to_host(sample @ sample.T)
    norms = products.diagonal()
    return bool((norms[1:] + norms[:-1] > 2.25 * products.diagonal(1)).all())
