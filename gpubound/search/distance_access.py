"""The distance queries of a search, and a count of the work that they cost.

Work is counted and not timed, so that a seed gives the same result on a busy machine. Its unit is
about a nanosecond of one core.
"""

from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.engine import RowReducer, Tile, limit_blas_threads
from gpubound.reductions import silhouette
from gpubound.reductions.distances import Distances
from gpubound.search.partition import Moves, Partition
from gpubound.validation.labels import Clusters, remap_codes
from gpubound.validation.preparation.prepared import PreparedInput, PreparedPoints

_MAX_CACHED_BYTES = 2**27
_CHUNK_VALUES = 2**22

_PER_STEP, _PER_PASS = 50_000, 500_000
_PER_SUM = 6  # in each step, for each point and cluster
_PER_READ, _PER_COPY = 0.3, 2  # of a distance
_PER_UNTUNED_PAIR = 8  # in addition to the cost in a tuned implementation
_PER_PRODUCT = 0.04
_PER_FUNCTION_CALL = 1000
_ROWS_PER_ROW_SENT = 400  # rows that a GPU sums while one is transferred to the host


class OnDemandDistances:
    """Computes the distances for each query. Results are on the host."""

    def __init__(self, distances: Distances, cluster_count: int) -> None:
        self.distances, self.n, self.work = distances.with_progress(False), distances.n_columns, 0.0
        self.per_pair, self.per_call = estimate_pair_cost(distances.prepared), _PER_PASS
        self.per_pair += 0 if distances.prepared.is_tuned else _PER_UNTUNED_PAIR
        self.cluster_count, on_gpu = cluster_count, distances.backend.on_gpu
        self._max_updated_rows = self.n // _ROWS_PER_ROW_SENT if on_gpu else self.n

    @property
    def row_cost(self) -> float:
        """The work of one row in `compute_weighted_sums`."""
        return self.n * (self.per_pair + _PER_PRODUCT * self.cluster_count)

    def add_step_work(self, values: float = 0) -> None:
        """Count the work of a step that also processes ``values`` further values."""
        self.work += _PER_STEP + _PER_SUM * (self.n * self.cluster_count + values)

    def read_rows(self, points: np.ndarray) -> np.ndarray:
        self.work += self.per_call + len(points) * self.n * (self.per_pair + _PER_COPY)
        return self._read_rows(points)

    def compute_weighted_sums(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted distance sum for each row of ``weights`` and each of ``points``."""
        self.work += self.per_call + len(points) * self.row_cost
        weights = weights.astype(self.distances.prepared.dtype, copy=False)
        return self._multiply_weights(points, weights)

    def make_partition(self, labels: np.ndarray) -> Partition:
        """Compute the sums exactly, and not by updating earlier ones."""
        self.work += self._estimate_sum_cost()
        self.add_step_work()
        return Partition(labels, self._sum_clusters(labels))

    def apply_moves(self, current: Partition, moves: Moves) -> Partition:
        labels, move_count = current.relabel_points(moves), len(moves.points)
        update_cost = move_count * (self.row_cost + self.n * _PER_COPY)
        recompute_cost, step = self._estimate_sum_cost(), max(1, _CHUNK_VALUES // self.n)
        self.work += min(recompute_cost, update_cost + self.per_call * -(-move_count // step))
        self.add_step_work()
        # The work is counted as on a CPU, so that a GPU takes the same steps.
        if update_cost > recompute_cost or move_count > self._max_updated_rows:
            return Partition(labels, self._sum_clusters(labels))
        sums = current.sums
        for start in range(0, move_count, step):
            points, targets = moves.select_moves(slice(start, start + step))
            signs, columns = np.zeros((self.cluster_count, len(points))), np.arange(len(points))
            signs[targets, columns], signs[current.labels[points], columns] = 1, -1
            sums = sums + _multiply_serially(signs, self._read_rows(points))
        return Partition(labels, sums)

    def _read_rows(self, points: np.ndarray) -> np.ndarray:
        return _copy_to_host(self.distances.select_rows(points))

    def _multiply_weights(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        (cluster_count, n), dtype = weights.shape, weights.dtype.name

        def make_reducer(source: Any) -> RowReducer:
            backend, device_weights = source.backend, source.backend.from_host(weights)

            def sum_tile(tile: Tile) -> Array:
                block = tile.values
                sums = backend.empty((block.shape[0], cluster_count), dtype)
                backend.multiply_transposed(block[:, :n], device_weights, sums)
                return backend.cast(sums, "float64")

            return RowReducer(sum_tile, (cluster_count,), bytes_per_value=weights.itemsize)

        view = self.distances.select_rows(points)
        return view.backend.to_host(view.reduce_rows("search", make_reducer)).T

    def _sum_clusters(self, labels: np.ndarray) -> np.ndarray:
        clusters = make_clusters(labels, self.cluster_count)
        sums = silhouette.compute_cluster_sums(self.distances, clusters)
        return np.ascontiguousarray(
            self.distances.backend.to_host(sums).T[np.argsort(clusters.names)]
        )

    def _estimate_sum_cost(self) -> float:
        metric = self.distances.prepared.metric
        fraction = silhouette.estimate_shortcut_fraction(metric, self.cluster_count, self.n, self.n)
        return self.per_call + fraction * self.n**2 * self.per_pair / 2


class CachedDistances(OnDemandDistances):
    """Caches the matrix, which takes no more memory than the tiles of a pass may."""

    def __init__(self, distances: Distances, cluster_count: int) -> None:
        super().__init__(distances, cluster_count)
        self.matrix, self.per_pair, self.per_call = _copy_to_host(self.distances), _PER_READ, 0
        self._max_updated_rows = self.n

    def _read_rows(self, points: np.ndarray) -> np.ndarray:
        return self.matrix.take(points, axis=0)

    def _multiply_weights(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        rows = self.matrix if len(points) == self.n else self._read_rows(points)
        return _multiply_serially(weights, rows.T).astype(np.float64, copy=False)

    def _sum_clusters(self, labels: np.ndarray) -> np.ndarray:
        members = np.zeros((self.cluster_count, self.n))
        step = max(1, _CHUNK_VALUES // 16 // self.n)
        members[labels, np.arange(self.n)] = 1
        chunks = (self.matrix[start : start + step] for start in range(0, self.n, step))
        return np.concatenate([_multiply_serially(members, chunk.T) for chunk in chunks], axis=1)

    def _estimate_sum_cost(self) -> float:
        return self.n * (self.row_cost + self.n * _PER_READ)


def open_distance_access(distances: Distances, cluster_count: int) -> OnDemandDistances:
    size = distances.n_columns**2 * np.dtype(distances.prepared.dtype).itemsize
    fits = size <= min(_MAX_CACHED_BYTES, distances.settings.memory_limit or size)
    return (CachedDistances if fits else OnDemandDistances)(distances, cluster_count)


def estimate_pair_cost(prepared: PreparedInput) -> float:
    if not isinstance(prepared, PreparedPoints):
        return _PER_COPY
    if prepared.metric.function:
        return _PER_FUNCTION_CALL
    n, features = prepared.columns.shape
    features = prepared.columns.nnz / n if prepared.is_sparse else features
    metric = prepared.metric
    per_feature = 0.004 if metric.is_quadratic else 0.008 if metric.reductions else 0.1
    return float(_PER_READ + features * per_feature * np.dtype(prepared.dtype).itemsize)


def _multiply_serially(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply on one thread, so that the result does not depend on the core count."""
    with limit_blas_threads():
        return np.asarray(left @ right)


def make_clusters(labels: np.ndarray, cluster_count: int) -> Clusters:
    sizes = np.bincount(labels, None, cluster_count)
    by_size = np.argsort(sizes, kind="stable")
    return Clusters(remap_codes(labels, by_size, len(sizes)), sizes[by_size], by_size)


def _copy_to_host(distances: Distances) -> np.ndarray:
    """Return the distances as a host array, in the units of a tile."""
    n, dtype = distances.n_columns, distances.prepared.dtype
    reducer = RowReducer(lambda tile: tile.values[:, :n], (n,), dtype)
    return distances.backend.to_host(distances.reduce_rows("search", lambda source: reducer))
