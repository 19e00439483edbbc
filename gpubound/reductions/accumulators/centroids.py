"""Sources whose tiles are sums of squared distances to each cluster, from its moments.

The mean squared distance from x to a cluster is |x - centroid|² plus the cluster's variance. Both
are positive, so nothing cancels. The points must be sorted by cluster.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import compute_squared_norms, get_chunk_rows, sum_segments
from gpubound.engine import Consumer, Reader, RowPanels, RowReducer, Settings, Source, Tile
from gpubound.kernels.formulas.tolerances import CANCELLATION_THRESHOLDS
from gpubound.reductions.sources.array_api import ProductSource
from gpubound.validation.labels import Clusters
from gpubound.validation.preparation.dense import select_points
from gpubound.validation.preparation.prepared import PreparedPoints
from gpubound.validation.preparation.sparse import is_centred

_MIN_THREADED_WORK = 2**21  # coordinates


class CentroidSums(Source):
    def __init__(self, points: PreparedPoints, clusters: Clusters, settings: Settings) -> None:
        backend, settings = points.backend, replace(settings, progress=False, memory_limit=None)
        sizes, self._cluster_weights = clusters.sizes, backend.from_host(clusters.cluster_weights)
        weights = None if clusters.weights is None else backend.from_host(clusters.weights)
        # A centroid is stored as one member (the anchor) plus a shift, so that it loses no digits
        # however tight the cluster is and however far from the origin.
        first_members = backend.from_host(np.cumsum(sizes) - sizes)
        anchors = backend.cast(
            select_points(backend, points.columns, first_members)[:, :], "float64"
        )
        offsets = _Offsets(backend, points.columns, anchors, clusters.codes)
        shifts = offsets.sum_by_cluster(weights, settings) / self._cluster_weights[:, None]
        squares = offsets.compute_squared_deviations(shifts, settings)
        squares = squares if weights is None else squares * weights
        self._variances = sum_segments(backend, squares[None, :], sizes, 1) / self._cluster_weights

        centroids = replace(points, columns=anchors, diagonal_indices=None, dtype="float64")
        self._to_centroids, d = ProductSource(centroids, shifts), anchors.shape[1]
        self.backend, self.n_rows, self.n_columns = backend, points.shape[0], len(sizes)
        self.bytes_per_value = self._to_centroids.bytes_per_value + 24 * d // len(sizes)
        self.min_threaded_work = _MIN_THREADED_WORK * len(sizes) // (len(sizes) + d)
        self._max_rows = min(
            2 * backend.block_values // (len(sizes) + d), get_chunk_rows(points.rows)
        )

    @property
    def preferred_rows(self) -> int:
        return max(64, self._max_rows)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        read = self._to_centroids.open_reader(max_rows, max_columns)
        return lambda rows, columns: (read(rows, columns) + self._variances) * self._cluster_weights


@dataclass
class _Offsets(Source):
    """Each point minus its cluster's anchor."""

    backend: Backend
    points: Array
    anchors: Array
    codes: np.ndarray
    bytes_per_value, min_threaded_work = 32, _MIN_THREADED_WORK

    def __post_init__(self) -> None:
        self.n_rows, self.n_columns = self.points.shape
        self._device_codes = self.backend.from_host(self.codes)

    @property
    def preferred_rows(self) -> int:
        return min(super().preferred_rows, get_chunk_rows(self.points))

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        return lambda rows, _: self.points[rows, :] - self._gather_rows(self.anchors, rows)

    def sum_by_cluster(self, weights: Array, settings: Settings) -> Array:
        totals = self.backend.xp.zeros_like(self.anchors)

        def sum_tile(tile: Tile) -> Array:
            values = tile.values if weights is None else tile.values * weights[tile.rows][:, None]
            lengths = np.bincount(self.codes[tile.rows] - self.codes[tile.rows.start])
            return sum_segments(self.backend, values, lengths, 0)

        def add_sums(sums: Array, rows: slice) -> None:
            first = int(self.codes[rows.start])
            totals[first : first + sums.shape[0], :] += sums

        RowPanels(is_ordered=True).run(self, {"": Consumer(sum_tile, add_sums)}, settings)
        return totals

    def compute_squared_deviations(self, shifts: Array, settings: Settings) -> Array:
        def square_tile(tile: Tile) -> Array:
            tile.values -= self._gather_rows(shifts, tile.rows)  # no other accumulator reads it
            return compute_squared_norms(self.backend, tile.values)

        return RowPanels().run(self, {"": RowReducer(square_tile)}, settings)[""]

    def _gather_rows(self, by_cluster: Array, rows: slice) -> Array:
        if (first := int(self.codes[rows.start])) == self.codes[rows.stop - 1]:
            return by_cluster[first, :]
        return self.backend.take_rows(by_cluster, self._device_codes[rows])


class SparseCentroidSums(Source):
    """Centering would make the points dense, so these sums can cancel."""

    bytes_per_value = 48

    def __init__(self, points: PreparedPoints, clusters: Clusters, settings: Settings) -> None:
        from scipy import sparse

        (n, d), sizes = points.columns.shape, clusters.sizes
        weights = np.ones(n) if clusters.weights is None else clusters.weights
        membership = sparse.csr_array((weights, np.arange(n), np.cumsum([0, *sizes])))
        self._rows, self._cluster_weights = points.rows, clusters.cluster_weights
        self._totals = (membership @ points.columns).T.tocsr()
        # Correlation excludes each point's component along (1, 1, ...), which is its mean.
        both, scale = (points.rows, points.columns), is_centred(points.metric) / np.sqrt(d)
        self._means, means = (matrix.sum(axis=1) * scale for matrix in both)
        self._norms, norms = (matrix.multiply(matrix).sum(axis=1) for matrix in both)
        self._mean_totals, self._norm_totals = membership @ means, membership @ (norms - means**2)
        self.backend, self.n_rows, self.n_columns = points.backend, points.shape[0], len(sizes)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        def read_tile(rows: slice, columns: slice) -> Array:
            means = self._means[rows, None]
            products = (self._rows[rows] @ self._totals).toarray() - means * self._mean_totals
            row_terms = (self._norms[rows, None] - means**2) * self._cluster_weights
            return np.maximum(row_terms + self._norm_totals - 2 * products, 0)

        return read_tile

    def find_cancelled_rows(self, means: np.ndarray) -> np.ndarray:
        """Return the rows whose a and b are both too small to be accurate."""
        threshold = 2 * CANCELLATION_THRESHOLDS["float64", "float64"] * self._norms
        return np.flatnonzero(means[:, :2].max(axis=1) < threshold)
