"""Each chosen point's weighted sum of distances to one chosen cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Consumer, RowGroups, Settings, Tile
from gpubound.reductions.sources.base import FeatureSource
from gpubound.validation.labels import Clusters
from gpubound.validation.preparation.dense import PointReader, select_points


class TileSummer(NamedTuple):
    """How an implementation sums a tile whose columns are the members of one cluster."""

    # From a tile, its first column without alignment, and whether it is mirrored, to the row sums.
    # A mirrored tile starts at the diagonal, and the sums of its later columns follow.
    sum_tile: Callable[[Tile, int, bool], Array]
    panel_rows: int
    can_mirror: bool
    alignment: int = 1  # of a tile's first column
    is_fused: bool = False
    bytes_per_value: int = 0
    bytes_per_row: int = 0


@dataclass(frozen=True)
class ClusterPairs:
    """The points are sorted by cluster, and each is paired with its own cluster too."""

    clusters: Clusters
    candidates: list[np.ndarray]  # for each cluster, the points of others that are paired with it

    def sum_distances(
        self, source: Any, make_summer: Callable[[FeatureSource], TileSummer], settings: Settings
    ) -> tuple[Array, Array]:
        """Return the sums over each point's own cluster, and those for `candidates` in order."""
        backend, points, n, sizes = (
            source.backend,
            source.prepared,
            source.n_columns,
            self.clusters.sizes,
        )
        indices = backend.from_host(np.concatenate([np.arange(n), *self.candidates]))
        if isinstance(points.columns, PointReader):
            rows = select_points(backend, points.columns, indices)
        else:  # a copy would be several times the size of the points
            dtype = "float32" if points.columns.dtype == backend.xp.float32 else "float64"
            rows = PointReader("X", backend, points.columns, indices, dtype, None)
        source = source.replace_rows(replace(points, rows=rows, diagonal_indices=indices))
        summer, ends = make_summer(source), np.cumsum(sizes).tolist()
        schedule = RowGroups(
            panel_rows=summer.panel_rows,
            min_threaded_work=0,
            row_ends=np.cumsum([*sizes, *map(len, self.candidates)]).tolist(),
            columns=2 * list(map(slice, [0, *ends], ends)),
            triangular_rows=n * summer.can_mirror,
            alignment=summer.alignment,
        )
        totals = backend.xp.zeros(source.n_rows, dtype=backend.xp.float64, device=backend.device)

        def sum_tile(tile: Tile) -> Array:
            is_mirrored = tile.rows.start < schedule.triangular_rows
            return summer.sum_tile(tile, schedule.get_columns(tile.rows).start, is_mirrored)

        def add_sums(sums: Array, rows: slice) -> None:
            totals[rows.start : rows.start + sums.shape[0]] += sums

        consumer = Consumer(
            sum_tile,
            add_sums,
            is_fused=summer.is_fused,
            bytes_per_value=summer.bytes_per_value,
            bytes_per_row=summer.bytes_per_row + 16 * points.columns.shape[1],  # a panel's points
        )
        schedule.run(source, {"": consumer}, settings, "silhouette")
        return totals[:n], totals[n:]
