"""Each point's weighted sums of distances to the clusters, by the fastest exact method.

The silhouette's a, b and neighbor all follow from these sums.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Accumulator, RowPanels, RowReducer
from gpubound.metrics.table import ABSOLUTES, SQUARES, Metric
from gpubound.reductions.accumulators.centroids import CentroidSums, SparseCentroidSums
from gpubound.reductions.accumulators.clusterings import MEAN_BYTES, Clusterings
from gpubound.reductions.accumulators.coordinates import reduce_coordinates
from gpubound.reductions.distances import Distances
from gpubound.reductions.implementations import array_api, get_implementation
from gpubound.reductions.silhouette.pruning import compute_pruned_means
from gpubound.reductions.sources.base import DistanceSource
from gpubound.validation.labels import NOISE, Clusters
from gpubound.validation.preparation.prepared import PreparedMatrix, PreparedPoints


def compute_cluster_sums(distances: Distances, clusters: Clusters) -> Array:
    """Return a column for each cluster, in the units of a tile. ``clusters`` has no noise."""
    return _reduce_clusters(distances, clusters, to_means=False)


def compute_cluster_means(distances: Distances, clusters: Clusters) -> Array:
    """Return each row's a and b, in memory that does not grow with the cluster count."""
    return _reduce_clusters(distances, clusters, to_means=True)


def compute_means_and_neighbours(distances: Distances, clusters: Clusters) -> Array:
    means = distances.reduce_rows("silhouette", lambda source: accumulate_means(source, [clusters]))
    return means[:, 0, :]


def accumulate_sums(
    source: DistanceSource[Any], clusters: Clusters, may_fuse: bool = False
) -> Accumulator[Any]:
    return get_implementation(source.prepared).sum_clusters(
        source, Clusterings([clusters]), may_fuse
    )


def accumulate_means(
    source: DistanceSource[Any], items: Sequence[Clusters], may_fuse: bool = False
) -> Accumulator[Any]:
    """Accumulate each row's a, b and neighbor in each clustering."""
    implementation, clusterings = get_implementation(source.prepared), Clusterings(items)
    find_means = implementation.make_mean_finder(source.prepared, clusterings)
    sums = implementation.sum_clusters(source, clusterings, may_fuse)
    return sums.map_results(find_means, (len(items), 3))


def estimate_shortcut_fraction(
    metric: Metric | None, cluster_count: int, n_rows: int, n_columns: int
) -> float:
    """Return the cost of a shortcut on the CPU, relative to visiting every pair."""
    reductions = metric.reductions if metric else ()
    if reductions == SQUARES:
        return min(1.0, cluster_count * array_api.CENTROID_MIN_SIZE_TUNED / n_columns)
    if reductions == ABSOLUTES:
        return min(1.0, cluster_count * array_api.SORTING_MIN_SIZE_CPU / n_rows)
    return 1.0


def _reduce_clusters(distances: Distances, clusters: Clusters, to_means: bool) -> Array:
    prepared, backend = distances.prepared, distances.backend
    with backend.activate_device():
        if isinstance(prepared, PreparedMatrix):
            return _reduce_matrix(distances, prepared, clusters, to_means)
        if clusters.is_sorted:
            return _reduce_sorted_points(distances, prepared, clusters, to_means)
        ordered, positions = distances.select_subset(clusters.members), np.argsort(clusters.members)
        if prepared.rows is prepared.columns:
            result = _reduce_clusters(ordered, clusters.sort_by_cluster(), to_means)
            return backend.take_rows(result, backend.from_host(positions))
        same_rows = ordered.select_rows(positions[backend.to_host(prepared.diagonal_indices)])
        return _reduce_clusters(same_rows, clusters.sort_by_cluster(), to_means)


def _reduce_matrix(
    distances: Distances, matrix: PreparedMatrix, clusters: Clusters, to_means: bool
) -> Array:
    """A matrix is read fastest in its stored order, whichever points are selected."""
    if matrix.input_indices is not None:
        codes, weights = np.full(matrix.size, NOISE), np.zeros(matrix.size)
        codes[matrix.input_indices] = clusters.codes
        weights[matrix.input_indices] = 1 if clusters.weights is None else clusters.weights
        clusters = replace(
            clusters, codes=codes, weights=None if clusters.weights is None else weights
        )
    rows, positions = np.unique(matrix.row_indices, return_inverse=True)
    result = _reduce_whole_rows(
        distances.create_view("select_stored_rows", rows), clusters, to_means
    )
    return matrix.backend.take_rows(result, matrix.backend.from_host(positions))


def _reduce_sorted_points(
    distances: Distances, points: PreparedPoints, clusters: Clusters, to_means: bool
) -> Array:
    implementation, reductions = get_implementation(points), points.metric.reductions
    settings, workers, count = distances.settings, distances.request.workers, len(clusters.sizes)
    if workers and workers.client and (workers.backend != "auto" or workers.devices[0] is not None):
        return _reduce_whole_rows(distances, clusters, to_means)  # a shortcut would run locally
    if reductions == SQUARES and implementation.should_use_centroids(points, count):
        return _reduce_centroids(distances, points, clusters, to_means)
    if (
        reductions == ABSOLUTES
        and not points.is_sparse
        and implementation.should_use_sorting(points, count)
    ):
        kernel = implementation.COORDINATE_KERNEL
        return reduce_coordinates(points, Clusterings([clusters]), kernel, to_means, settings)
    if points.is_symmetric and distances.is_local:
        if to_means and (means := compute_pruned_means(distances, points, clusters)) is not None:
            return means
        result = implementation.reduce_triangle(
            distances.source, Clusterings([clusters]), to_means, settings
        )
        if result is not None:
            return result
    return _reduce_whole_rows(distances, clusters, to_means)


def _reduce_centroids(
    distances: Distances, points: PreparedPoints, clusters: Clusters, to_means: bool
) -> Array:
    find_means = array_api.make_mean_finder(points, Clusterings([clusters]))
    source_type = SparseCentroidSums if points.is_sparse else CentroidSums
    source = source_type(points, clusters, distances.settings)
    sums = RowReducer(
        lambda tile: tile.values, (source.n_columns,), "float64", MEAN_BYTES * to_means
    )
    accumulator = sums.map_results(find_means, (1, 3)) if to_means else sums
    result = RowPanels().run(source, {"": accumulator}, distances.settings, "silhouette")[""]
    result = result[:, 0, :2] if to_means else result
    if isinstance(source, SparseCentroidSums):
        means = result if to_means else find_means(result, slice(None))[:, 0, :2]
        if len(rows := source.find_cancelled_rows(means)):
            view = distances.select_rows(points.diagonal_indices[rows])
            result[rows] = _reduce_whole_rows(view, clusters, to_means)
    return result


def _reduce_whole_rows(distances: Distances, clusters: Clusters, to_means: bool) -> Array:
    if not to_means:
        return distances.reduce_rows(
            "silhouette", lambda source: accumulate_sums(source, clusters, True)
        )
    means = distances.reduce_rows(
        "silhouette", lambda source: accumulate_means(source, [clusters], True)
    )
    return means[:, 0, :2]
