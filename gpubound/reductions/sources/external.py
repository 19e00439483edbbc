"""Distances that SciPy, a function of two arrays, or the caller's function computes."""

import numpy as np

from gpubound.engine import UpperTriangle
from gpubound.engine.schedules import split_range
from gpubound.metrics.external import get_pairwise_function
from gpubound.reductions.sources.base import BufferedSource

_MAX_DENSIFIED_VALUES = 2**20  # of sparse features, at a time
_NEGATIVE_TOLERANCE = 1e-6  # 1 - x·y may be this far below 0


class ExternalSource(BufferedSource):
    bytes_per_value, max_tile_rows = 32, 64

    def prepare_columns(self) -> None:
        metric, columns = self.prepared.metric, self.prepared.columns
        self._compute, self.is_thread_safe = get_pairwise_function(metric), metric.function is None
        self.min_threaded_work = 2**24 // (32 + columns.shape[1])
        # SciPy would otherwise upcast the columns again for every tile.
        self._columns = columns.astype(np.float64, copy=False) if metric.reductions else columns

    @property
    def preferred_rows(self) -> int:
        metric, d = self.prepared.metric, self.prepared.columns.shape[1]
        if metric.reductions:  # a small square is one tile, in which each distance is computed once
            return self.n_rows if self.value_count <= 2**18 and d > 8 else super().preferred_rows
        if metric.accepts_missing:  # it centers the columns again for each tile
            return max(128, 2**17 // self.n_columns)
        return 1 if metric.function else max(1, 2**22 // self.n_columns // d)

    @property
    def triangle_schedule(self) -> UpperTriangle:
        return UpperTriangle(panel_rows=min(240, self.preferred_rows, super().preferred_rows))

    def fill_tile(self, rows: slice, columns: slice, block: np.ndarray) -> None:
        prepared, metric = self.prepared, self.prepared.metric
        tile, others = block[:, : columns.stop - columns.start], self._columns[columns]
        is_square = rows == columns and metric.reductions and prepared.is_symmetric
        points = others if is_square else prepared.rows[rows]
        if isinstance(points, np.ndarray) or metric.function:
            tile[:] = self._compute(points, others)
        else:
            step = max(1, _MAX_DENSIFIED_VALUES // points.shape[1])
            for i in split_range(slice(0, tile.shape[0]), step):
                dense = points[i].toarray()
                for j in split_range(slice(0, tile.shape[1]), step):
                    tile[i, j] = self._compute(dense, others[j].toarray())
        if (diagonal := prepared.diagonal_indices) is not None:
            offsets = diagonal[rows] - columns.start
            (inside,) = np.nonzero((offsets >= 0) & (offsets < tile.shape[1]))
            tile[inside, offsets[inside]] = 0
        if metric.reductions:  # its points were validated when they were prepared
            return
        if not (is_valid := (tile >= -_NEGATIVE_TOLERANCE) & (tile < np.inf)).all():
            i, j = np.argwhere(~is_valid)[0]
            pair = [rows.start + i if diagonal is None else diagonal[rows][i], columns.start + j]
            first, second = pair if prepared.input_indices is None else prepared.input_indices[pair]
            raise ValueError(
                f"metric {metric.name!r} gives {tile[i, j]:.6g} for rows {first} and "
                f"{second}, but a distance must be finite and not negative"
            )
        np.maximum(tile, 0, out=tile)
